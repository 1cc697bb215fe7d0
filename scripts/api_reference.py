"""Print docs/api.md, from the signatures and docstrings of the public names."""

import inspect
import re
import textwrap
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any, get_args

PACKAGES = ("ntn_core", *(f"ntn_core.{x}" for x in ("kgc", "logic", "sequence", "trees", "lab")))
STYLES = ("OURS", "PAPER")  # Keywords for matplotlib, which `legend` describes.
OF_SUBMODULES = {
    "modern": ["Settings"],
    "paper": ["Settings"],
}


def signature(name: str, function: Callable[..., Any]) -> str:
    """`name(arguments)`, with defaults but without types."""
    parameters = [
        p.replace(annotation=p.empty)
        for p in inspect.signature(function).parameters.values()
        if p.name != "self"
    ]
    arguments = str(inspect.Signature(parameters))
    return name + re.sub(r"<built-in method (\w+) [^>]*>", r"\1", arguments)


def description(thing: Any) -> str:
    """The thing's own docstring, with its arguments as a list."""
    text = inspect.cleandoc(thing.__doc__ or "")
    if text.startswith(f"{getattr(thing, '__name__', '')}("):  # Made up for a dataclass.
        return ""
    text = re.sub(r"^ {4}([\w, *]+):", r"- `\1`:", text.replace("Args:\n", ""), flags=re.M)
    return re.sub(r"^ {8}", "  ", text, flags=re.M)


def members(kind: type) -> Iterator[str]:
    for name, member in vars(kind).items():
        found = getattr(kind, name)
        callable_or_property = inspect.isroutine(found) or isinstance(member, property)
        if name[0] != "_" and callable_or_property and found.__doc__:
            shown = signature(name, found) if callable(found) else name
            summary = textwrap.indent(description(found), "  ").strip()
            yield f"- `{shown}`: {summary}"


def entry(name: str, thing: Any) -> Iterator[str]:
    if inspect.ismodule(thing):
        own = [n for n, x in vars(thing).items() if callable(x) and inspect.getmodule(x) is thing]
        for member in OF_SUBMODULES.get(name, [n for n in own if n[0] != "_"]):
            yield from entry(f"{name}.{member}", getattr(thing, member))
    elif inspect.isfunction(thing) or inspect.isclass(thing):
        yield f"### {name}"
        if inspect.isfunction(thing) or not issubclass(thing, Exception):
            yield f"`{signature(name, thing)}`"
        yield description(thing)
        if inspect.isclass(thing):
            yield "\n".join(members(thing))
    elif name not in STYLES:
        yield f"### {name}"
        options = [kind.__name__ for kind in get_args(thing)] or thing
        yield "One of " + ", ".join(f"`{option}`" for option in options) + "."


def page() -> str:
    parts = ["# API reference", "Generated from the docstrings by `make docs`."]
    for package in map(import_module, PACKAGES):
        parts += [f"## {package.__name__}", description(package).split("\n\n")[0]]
        for name in sorted(package.__all__, key=str.lower):
            if f"{package.__name__}.{name}" not in PACKAGES:
                parts += entry(name, getattr(package, name))
    return "\n\n".join(filter(None, parts))


if __name__ == "__main__":
    print(page())
