"""What produced a record: the machine, the libraries, the commit and a user's own code."""

import dis
import hashlib
import inspect
import platform
import subprocess
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from types import CodeType
from typing import Any

from ntn_core import __version__

_PACKAGE = Path(__file__).parents[1]


@cache
def processor() -> str:
    with suppress(OSError, KeyError):
        lines = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
        cpu = {name.strip(): value.strip() for name, _, value in lines}
        return f"{cpu['model name']} (family {cpu['cpu family']}, model {cpu['model']})"
    return _output("sysctl", "-n", "machdep.cpu.brand_string") or (
        platform.processor() or platform.machine()
    )


@cache
def environment() -> dict[str, Any]:
    versions = {"python": platform.python_version(), "ntn-core": __version__}
    versions |= {name: metadata.version(name) for name in ("torch", "numpy", "numba")}
    commit = None
    git = ("git", "-C", str(_PACKAGE))
    if _output(*git, "ls-files", "layers.py"):  # Not some repository that holds an install of us.
        commit = _output(*git, "rev-parse", "--short=12", "HEAD")
        commit += "+changes" if _output(*git, "status", "--porcelain", ".") else ""
    return {"processor": processor(), "versions": versions, "commit": commit}


def _output(*command: str) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return ""


def fingerprint(layer: type) -> str:
    """The name of a user's class, and a hash of its code and of the helpers and values it uses.

    Compiled code stands in for the source, which a class typed into a notebook does not keep.
    """
    seen: set[int] = set()

    def theirs(thing: Any) -> bool:
        return (thing.__module__ or "").split(".")[0] not in ("builtins", "torch", _PACKAGE.name)

    def names(code: CodeType) -> set[str]:
        inner = (names(c) for c in code.co_consts if isinstance(c, CodeType))
        read = {step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"}
        return read.union(*inner)

    def describe(thing: Any) -> Any:
        if isinstance(thing, property):
            return describe(thing.fget)
        if isinstance(thing, staticmethod | classmethod):
            return describe(thing.__func__)
        if isinstance(thing, CodeType):
            return thing.co_code, thing.co_names, describe(thing.co_consts)
        if isinstance(thing, tuple | list):
            return [describe(item) for item in thing]
        if isinstance(thing, set | frozenset):
            return sorted(repr(describe(item)) for item in thing)
        if isinstance(thing, dict):
            return describe(list(thing.items()))
        if not (inspect.isclass(thing) or inspect.isfunction(thing)):
            if inspect.ismodule(thing):
                return thing.__name__
            if hasattr(thing, "tolist"):
                return thing.tolist()
            return type(thing).__name__ if " at 0x" in repr(thing) else repr(thing)
        if id(thing) in seen or not theirs(thing):
            return thing.__qualname__
        seen.add(id(thing))
        if inspect.isclass(thing):
            own = {k: v for k, v in vars(thing).items() if callable(v) or not k.startswith("__")}
            return describe(thing.__bases__), describe(sorted(own.items()))
        code, scope = thing.__code__, thing.__globals__
        used = [scope[name] for name in sorted(names(code)) if name in scope]
        cells = [cell.cell_contents for cell in thing.__closure__ or ()]
        return describe([code, thing.__defaults__, thing.__kwdefaults__, used, cells])

    return f"{layer.__name__}:{hashlib.sha256(repr(describe(layer)).encode()).hexdigest()[:16]}"
