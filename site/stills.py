"""Photograph each notebook's widgets in JupyterLab, for the site. It needs Chromium."""

import tempfile
from pathlib import Path

import nbformat
from jupyterlab_driver import finish, jupyterlab

from ntn_core.files import NOTEBOOKS

STILLS = Path(__file__).parent / "stills"


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, jupyterlab(Path(folder)) as run_all:
        for path in sorted(NOTEBOOKS.glob("*.ipynb")):
            cells = nbformat.read(path, 4).cells
            live = [cell.id for cell in cells if "skip-execution" in cell.metadata.get("tags", [])]
            if not live:
                continue
            finish(page := run_all(path.stem))
            for name, widget in zip(live, page.locator(".widget-vbox").all(), strict=True):
                widget.screenshot(path=STILLS / f"{path.stem}-{name}.png")
            page.close()


if __name__ == "__main__":
    main()
