"""`figures/README.md`: every table and figure that the executed notebooks show."""

import re
from collections.abc import Iterable
from pathlib import Path

import nbformat

from ntn_core.lab.outputs import beside_notebooks


def gallery(notebooks: Iterable[Path]) -> str:
    parts = [
        "# Tables and figures",
        "Generated from the run records. Tables are also here as CSV and LaTeX, and figures as "
        "PDF with their numbers in a CSV.",
    ]
    for path in notebooks:
        cells = nbformat.read(path, 4).cells
        title = cells[0].source.splitlines()[0].lstrip("# ")
        parts += [f"## {title}", f"See [{path.name}](../notebooks/{path.name})."]
        for data in (out.get("data", {}) for cell in cells for out in cell.get("outputs", [])):
            if match := re.fullmatch(r"<(table|figure) (\w+)>", data.get("text/plain", "")):
                kind, name = match.groups()
                other = "[LaTeX]({}.tex)" if kind == "table" else "[PDF]({}.pdf)"
                parts += [f"### {name}", beside_notebooks(data["text/markdown"].strip())]
                parts += [f"![{name}]({name}.png)"] * (kind == "figure")
                parts += [f"[CSV]({name}.csv), {other.format(name)}"]
    return "\n\n".join(parts) + "\n"
