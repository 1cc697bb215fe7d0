"""A table or figure, the files that it is saved as, and its form in a notebook."""

import base64
import hashlib
import io
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import matplotlib.figure
import pandas as pd

from ntn_core.files import replacing, write_text

_NOTICES = {
    "paper": "",
    "quick": "Quick profile: small models on generated data, not the paper's protocol.",
    "custom": "Custom settings, not the paper's protocol.",
}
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


def png(figure: matplotlib.figure.Figure) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=110, metadata={"Software": None})
    return buffer.getvalue()


def _latex_text(text: object) -> str:
    return str(text).translate(str.maketrans(_LATEX))


def _write_csv(path: Path, data: pd.DataFrame, profile: str) -> str:
    text = data.assign(profile=profile).to_csv(
        index=False, float_format="%.6g", lineterminator="\n"
    )
    write_text(path, text)
    return text


@dataclass(frozen=True)
class Table:
    """`data` goes to CSV. `view`, the same as text for people, goes to Markdown and LaTeX."""

    name: str
    caption: str
    data: pd.DataFrame
    view: pd.DataFrame

    def save(self, folder: Path, profile: str) -> list[dict[str, Any]]:
        """Write the files, and return what a notebook should display."""
        caption = f"{self.caption} {_NOTICES[profile]}".strip()
        markdown = f"{markdown_text(caption)}\n\n{markdown_table(self.view)}\n"
        lines = [self.view.columns, *self.view.to_numpy(object)]
        head, *body = (" & ".join(map(_latex_text, line)) + r" \\" for line in lines)
        latex = [r"\begin{table}", rf"\caption{{{_latex_text(caption)}}}"]
        latex += [rf"\begin{{tabular}}{{{'l' * self.view.shape[1]}}}", r"\hline", head, r"\hline"]
        latex += [*body, r"\hline", r"\end{tabular}", r"\end{table}", ""]
        _write_csv(folder / f"{self.name}.csv", self.data, profile)
        write_text(folder / f"{self.name}.md", markdown)
        write_text(folder / f"{self.name}.tex", "\n".join(latex))
        return [{"text/markdown": markdown, "text/plain": f"<table {self.name}>"}]


@dataclass(frozen=True)
class Figure:
    """`figure` goes to PNG and PDF, and the numbers in it, `data`, to CSV."""

    name: str
    caption: str
    data: pd.DataFrame
    figure: matplotlib.figure.Figure

    def save(self, folder: Path, profile: str) -> list[dict[str, Any]]:
        """Write the files, and return what a notebook should display."""
        numbers = _write_csv(folder / f"{self.name}.csv", self.data, profile)
        if _NOTICES[profile]:
            self.figure.suptitle(_NOTICES[profile], fontsize=9, color="firebrick")
        with replacing(folder / f"{self.name}.png") as path:
            path.write_bytes(picture := png(self.figure))
        with replacing(folder / f"{self.name}.pdf") as path:
            self.figure.savefig(path, format="pdf", metadata={"CreationDate": None})
        # nbval ignores pictures, so the text form carries a hash of the numbers drawn.
        digest = hashlib.sha256(numbers.encode()).hexdigest()[:12]
        return [
            {"text/markdown": markdown_text(self.caption), "text/plain": f"<figure {self.name}>"},
            {"image/png": base64.b64encode(picture).decode(), "text/plain": f"<numbers {digest}>"},
        ]


Output: TypeAlias = Table | Figure
