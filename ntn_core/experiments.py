"""For copies of the first release's notebooks: another name for `legacy.experiments`."""

from ntn_core.legacy import alias

alias(__name__)
