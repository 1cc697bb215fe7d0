"""For copies of the first release's notebooks: another name for `legacy.widgets`."""

from ntn_core.legacy import alias

alias(__name__)
