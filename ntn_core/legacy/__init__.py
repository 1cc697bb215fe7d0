"""What copies of the first release's notebooks call. It gains no feature, and never grows."""

import pkgutil
import sys
from importlib import import_module


def alias(name: str) -> None:
    """Make `ntn_core.x`, and each module in it, the very module of `ntn_core.legacy.x`."""
    module = import_module(name.replace("ntn_core", __name__))
    sys.modules[name] = module
    for child in pkgutil.iter_modules(getattr(module, "__path__", [])):
        sys.modules[f"{name}.{child.name}"] = import_module(f"{module.__name__}.{child.name}")
