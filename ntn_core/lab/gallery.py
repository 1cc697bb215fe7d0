"""`figures/README.md`: every table and figure that the executed notebooks show."""

import re
from collections.abc import Iterable
from pathlib import Path

import nbformat

_SAVED = r"<(table|figure) (?!claims_)(\w+)>(.*)"  # The overview has all the claims.
_FORMATS = {
    "table": {"CSV": "csv", "Markdown": "md", "LaTeX": "tex"},
    "figure": {"CSV": "csv", "PNG": "png", "PDF": "pdf"},
}


def gallery(notebooks: Iterable[Path]) -> str:
    parts = [
        "# Tables and figures",
        "Generated from the run records. The PDF and LaTeX files fit a two-column paper, and the "
        "CSV files hold the numbers.",
    ]
    for path in notebooks:
        cells = nbformat.read(path, 4).cells
        title = cells[0].source.splitlines()[0].lstrip("# ")
        parts += [f"## {title}", f"See [{path.name}](../notebooks/{path.name})."]
        for data in (out.get("data", {}) for cell in cells for out in cell.get("outputs", [])):
            if match := re.fullmatch(_SAVED, data.get("text/plain", "")):
                kind, name, title = match.groups()
                files = [f"[{form}]({name}.{suffix})" for form, suffix in _FORMATS[kind].items()]
                parts += [f"### {title or name}", data["text/markdown"].strip()]
                parts += [f"![{name}]({name}.png)"] * (kind == "figure")
                parts += [", ".join(files)]
    return "\n\n".join(parts) + "\n"
