"""The IPython session around a notebook: showing text, reading its variables, and short errors."""

import inspect
from collections.abc import Callable
from typing import Any

import pandas as pd
from IPython import get_ipython
from IPython.display import Code, Image, Markdown, display
from matplotlib.figure import Figure

from ntn_core.lab.outputs import markdown_table, png

_INTERRUPTED = "Interrupted. Finished runs are kept: run the cell again to resume."


class StaleError(ValueError):
    """The parameters have changed since the results were made."""


def say(content: str | pd.DataFrame | Figure) -> None:
    """Display Markdown, such as a sentence computed from results, a small frame or a figure."""
    if isinstance(content, Figure):
        display(Image(png(content)))
        return
    if isinstance(content, pd.DataFrame):
        cells = content.map(lambda cell: f"{cell:.4g}" if isinstance(cell, float) else cell)
        content = markdown_table(cells.where(content.notna(), "–"))
    display(Markdown(content))


def source(function: Callable[..., Any]) -> Code:
    """A function's code, to display."""
    return Code(inspect.getsource(function), language="python")


def variables() -> dict[str, Any]:
    """The notebook's variables. Outside IPython there are none."""
    shell = get_ipython()
    return {} if shell is None else shell.user_ns


def shorten_errors() -> None:
    """Report an interrupt, or stale results, in one line. Either still stops "Run All"."""

    def report(shell: Any, kind: type, error: Any, traceback: Any, **_: Any) -> None:
        line = str(error) if isinstance(error, StaleError) else _INTERRUPTED
        error._render_traceback_ = lambda: [line]
        shell.showtraceback((kind, error, traceback))

    if (shell := get_ipython()) is not None:
        shell.set_custom_exc((KeyboardInterrupt, StaleError), report)
