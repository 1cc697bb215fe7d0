"""All that can change what a layer does, beside its arguments and its weights.

Only kinds of things whose value is in plain sight are let through.
"""

import builtins
import dis
import inspect
import pickle
import sys
from collections.abc import Iterator
from numbers import Number
from types import CodeType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ntn_core.layers import PairLayer

LIBRARIES = ("math", "ntn_core", "numpy", "torch")
_VALUES = (Number, str, bytes, type(None), range, slice, torch.dtype, torch.device)
_ONLY_AT_THE_START = ("__init__", "extra_repr", "reset_parameters", "shapes")


class OpaqueError(ValueError):
    """Something's state is out of sight."""


def dice() -> object:
    """The state of the random generators that a layer could draw from."""
    return torch.get_rng_state().tolist(), pickle.dumps(np.random.get_state())


def state(layer: PairLayer) -> object:
    """The value of all that the layer's code can read, but for its weights and its mode."""
    seen: set[int] = set()

    def read(code: CodeType, scope: dict[str, Any]) -> Iterator[Any]:
        for step in dis.get_instructions(code):
            if step.opname == "LOAD_GLOBAL":
                yield scope.get(step.argval)
            elif step.opname == "IMPORT_NAME":
                yield sys.modules.get(step.argval, step)
            elif isinstance(step.argval, CodeType):
                yield from read(step.argval, scope)

    def value(thing: Any) -> object:
        if isinstance(thing, _VALUES) or thing is ...:
            return thing
        if isinstance(thing, Tensor | np.ndarray | np.generic):
            return (thing.to_dense() if isinstance(thing, Tensor) else thing).tolist()
        if isinstance(thing, dict):
            return [(key, value(item)) for key, item in thing.items()]
        if isinstance(thing, list | tuple | set | frozenset):
            return [value(item) for item in thing]
        if isinstance(thing, property):
            return value(thing.fget)
        if isinstance(thing, staticmethod | classmethod):
            return value(thing.__func__)
        if id(thing) in seen:
            return id(thing)
        seen.add(id(thing))
        if isinstance(thing, nn.Module):
            own = {k: v for k, v in vars(thing).items() if k not in ("_parameters", "training")}
            return value([type(thing), own])
        home = thing.__name__ if inspect.ismodule(thing) else getattr(thing, "__module__", None)
        name = getattr(thing, "__name__", "")
        if name and (str(home).split(".")[0] in LIBRARIES or vars(builtins).get(name) is thing):
            return id(thing)
        if inspect.isclass(thing):
            own = {k: v for k, v in vars(thing).items() if k not in _ONLY_AT_THE_START}
            return value([thing.__bases__, [v for k, v in own.items() if not k.startswith("__")]])
        if inspect.isfunction(thing):
            cells = [cell.cell_contents for cell in thing.__closure__ or ()]
            defaults = [thing.__defaults__, thing.__kwdefaults__, vars(thing)]
            return id(thing), value([*read(thing.__code__, thing.__globals__), cells, defaults])
        raise OpaqueError(name or f"a {type(thing).__name__}")

    return value(layer)
