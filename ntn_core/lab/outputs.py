"""A table or figure, the files that it is saved as, and its form in a notebook."""

import base64
import hashlib
import io
import re
import textwrap
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import matplotlib.figure
import pandas as pd

from ntn_core.files import replacing, write_text

_LATEX = {
    **{c: rf"\{c}" for c in "&%$#_{}"},
    **{c: f"${c}$" for c in "<>|"},
    **{"\\": r"\textbackslash{}", "^": r"\^{}", "~": r"\~{}", "–": "--", "−": "$-$"},
    **{"±": r"$\pm$", "×": r"$\times$", "²": "$^2$", "µ": r"$\mu$", "≥": r"$\geq$"},
    **{"λ": r"$\lambda$", "ξ": r"$\xi$", "⊂": r"$\subset$", "⊃": r"$\supset$", "≠": r"$\neq$"},
    **{"∩": r"$\cap$", "∪": r"$\cup$", "∅": r"$\emptyset$"},
}


def markdown_text(text: object) -> str:
    """Text that no Markdown renderer takes for markup or maths."""
    entities = {c: f"&#{ord(c)};" for c in "&<>|`*~"} | {"\n": " ", "\r": " "}
    entities |= {c: f"<span>&#{ord(c)};</span>" for c in "$\\"}  # MathJax stops at an element.
    escaped = str(text).translate(str.maketrans(entities))
    return re.sub(r"(?<![^\W_])_|_(?![^\W_])|\](?=[(\[:])", lambda m: f"&#{ord(m[0])};", escaped)


def markdown_table(table: pd.DataFrame) -> str:
    rows = [map(markdown_text, row) for row in [table.columns, *table.to_numpy(object)]]
    rows.insert(1, map(str, ["---"] * table.shape[1]))
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def beside_notebooks(markdown: str) -> str:
    """Markdown from a notebook, with its links to the others as they lead from `figures/`."""
    return re.sub(r"\]\((?=\w+\.ipynb)", "](../notebooks/", markdown)


def png(figure: matplotlib.figure.Figure) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=110, metadata={"Software": None})
    return buffer.getvalue()


def _latex_text(text: object) -> str:
    return str(text).translate(str.maketrans(_LATEX))


def csv(data: pd.DataFrame) -> str:
    return data.to_csv(index=False, float_format="%.6g", lineterminator="\n")


def _numbers(data: pd.DataFrame, profile: str, notice: str) -> str:
    """An output's CSV file. "custom" alone would not tell two files apart, so they say more."""
    data = data.drop(columns="key", errors="ignore").assign(profile=profile)
    return csv(data.assign(made_with=notice) if profile == "custom" else data)


@dataclass(frozen=True)
class Table:
    """`data` goes to CSV. `view`, the same as text for people, goes to Markdown and LaTeX."""

    name: str
    caption: str
    data: pd.DataFrame
    view: pd.DataFrame
    markdown: str | None = None  # In place of the view's.

    def save(self, folder: Path | None, profile: str, notice: str = "") -> list[dict[str, Any]]:
        """Write the files, unless `folder` is None, and return what a notebook should display."""
        caption = f"{notice} {self.caption}".strip()
        markdown = f"{markdown_text(caption)}\n\n{self.markdown or markdown_table(self.view)}\n"
        if folder is None:
            return [{"text/markdown": markdown, "text/plain": "<unsaved table>"}]
        lines = [self.view.columns, *self.view.to_numpy(object)]
        head, *body = (" & ".join(map(_latex_text, line)) + r" \\" for line in lines)
        latex = [r"\begin{table}", rf"\caption{{{_latex_text(caption)}}}"]
        latex += [rf"\begin{{tabular}}{{{'l' * self.view.shape[1]}}}", r"\hline", head, r"\hline"]
        latex += [*body, r"\hline", r"\end{tabular}", r"\end{table}", ""]
        write_text(folder / f"{self.name}.csv", _numbers(self.data, profile, notice))
        write_text(folder / f"{self.name}.md", beside_notebooks(markdown))
        write_text(folder / f"{self.name}.tex", "\n".join(latex))
        return [{"text/markdown": markdown, "text/plain": f"<table {self.name}>"}]


@dataclass(frozen=True)
class Figure:
    """`figure` goes to PNG and PDF, and the numbers in it, `data`, to CSV."""

    name: str
    caption: str
    data: pd.DataFrame
    figure: matplotlib.figure.Figure

    def save(self, folder: Path | None, profile: str, notice: str = "") -> list[dict[str, Any]]:
        """Write the files, unless `folder` is None, and return what a notebook should display."""
        if profile != "paper":  # A picture travels without its caption.
            lines = textwrap.fill(notice, int(14 * self.figure.get_figwidth()))
            self.figure.suptitle(lines, fontsize=9, color="firebrick", parse_math=False)
        numbers, picture = _numbers(self.data, profile, notice), png(self.figure)
        if folder is not None:
            write_text(folder / f"{self.name}.csv", numbers)
            with replacing(folder / f"{self.name}.png") as path:
                path.write_bytes(picture)
            with replacing(folder / f"{self.name}.pdf") as path:
                self.figure.savefig(path, format="pdf", metadata={"CreationDate": None})
        # nbval ignores pictures, so the text form carries a hash of the numbers drawn.
        digest = hashlib.sha256(numbers.encode()).hexdigest()[:12]
        caption = markdown_text(f"{notice} {self.caption}".strip())
        name = "<unsaved figure>" if folder is None else f"<figure {self.name}>"
        return [
            {"text/markdown": caption, "text/plain": name},
            {"image/png": base64.b64encode(picture).decode(), "text/plain": f"<numbers {digest}>"},
        ]


Output: TypeAlias = Table | Figure
