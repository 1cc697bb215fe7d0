"""Photograph the widgets of the named notebooks, or of all, for the site. It needs Chromium."""

import sys
import tempfile
from pathlib import Path

import nbformat
from jupyterlab_driver import finish, jupyterlab

from ntn_core.lab import notebooks

STILLS = Path(__file__).parent / "stills"


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, jupyterlab(Path(folder)) as run_all:
        for path in notebooks.select(sys.argv[1:]):
            cells = nbformat.read(path, 4).cells
            if not any("skip-execution" in cell.metadata.get("tags", []) for cell in cells):
                continue
            finish(page := run_all(path.stem))
            for number, widget in enumerate(page.locator(".widget-vbox").all(), 1):
                widget.screenshot(path=STILLS / f"{path.stem}-{number}.png")
            page.close()


if __name__ == "__main__":
    main()
