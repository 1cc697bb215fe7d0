"""Executing the notebooks with papermill, and publishing what they render."""

import json
import logging
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import nbformat
import papermill
from nbclient.exceptions import DeadKernelError

from ntn_core.checks import one_of
from ntn_core.files import FIGURES, NOTEBOOKS, replacing, write_text
from ntn_core.lab import protocol
from ntn_core.lab.gallery import gallery
from ntn_core.lab.runner import SWEEP

EXPERIMENTS = {  # For `ntn sweep`: the notebooks that declare an experiment's runs, and its tasks.
    "statistics": ("02 03", "graph_statistics logic_statistics"),
    "link_prediction": ("02 08", "kgc"),
    "logic": ("03", "logic"),
    "theorems": ("05", "theorems rank_bounds"),
    "imdb": ("05", "sequence"),
    "beyond": ("06", "leakage exact_logic tied_logic"),
    "modern": ("06", "modern kgc"),
    "authors_code": ("02 08", "logic kgc"),
    "other_tasks": ("09", "sentiment logic tied_logic"),
    "answers": ("06", "fact_classification planted_facts"),
    "whole_graph": ("06", "whole_graph_timing"),
    "scaling": ("06", "scaling"),
    "timing": ("04", "logic_timing kgc_timing"),
    "speed": ("04", "speed layer_timing"),
}


def select(only: Sequence[str] = ()) -> list[Path]:
    """Notebooks by name or number, or else all of them. The overview sums up, so it comes last."""
    paths = {path.stem: path for path in sorted(NOTEBOOKS.glob("*.ipynb"))}
    aliases = {alias: name for name in paths for alias in (*name.split("_", 1), f"{name}.ipynb")}
    names = {one_of("notebook", aliases.get(name, name), paths) for name in only} or paths
    return [paths[name] for name in sorted(names, key=lambda name: (name[:2] == "00", name))]


@contextmanager
def _own_kernel() -> Iterator[None]:
    """Make the kernel `python3` mean this interpreter, whatever the user has registered."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        spec = {"argv": [*command, "--log-level=CRITICAL"], "language": "python"}
        text = json.dumps(spec | {"display_name": "Python 3"})
        write_text(Path(folder, "kernels/python3/kernel.json"), text)
        with patch.dict(os.environ, JUPYTER_PATH=folder):
            yield


def _literal(path: Path) -> str:
    """papermill fills a path in with its parameters, as `str.format` does."""
    return str(path).replace("{", "{{").replace("}", "}}")


def execute(source: Path, target: Path, cwd: Path | None = None, **parameters: Any) -> None:
    """Run a notebook and write it, without clock times or progress bars, to `target`."""
    for name in ("papermill", "asyncio"):  # On Ctrl-C they log the cell's whole traceback.
        logging.getLogger(name).setLevel(logging.CRITICAL)
    with _own_kernel():
        try:
            notebook = papermill.execute_notebook(
                _literal(source),
                None,
                parameters,
                kernel_name="python3",
                cwd=cwd,
                progress_bar=False,
                stderr_file=sys.stderr,
                start_timeout=300,
            )
        except papermill.PapermillExecutionError as error:
            if error.ename == "KeyboardInterrupt":
                raise KeyboardInterrupt from None
            raise ValueError(f"{source.stem} failed: {error.ename}: {error.evalue}") from None
        except DeadKernelError:  # Also how Ctrl-C arrives, as nbclient answers it by a shutdown.
            raise ValueError(f"{source.stem} was stopped. The same command resumes") from None
    notebook.metadata = nbformat.read(source, 4).metadata
    for cell in notebook.cells:
        cell.metadata = {k: v for k, v in cell.metadata.items() if k in ("tags", "jupyter") and v}
        if cell.cell_type == "code":
            # papermill swallows Ctrl-C and returns the notebook half run.
            if cell.execution_count is None and "skip-execution" not in cell.metadata.get(
                "tags", []
            ):
                raise KeyboardInterrupt
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
    write_text(target, nbformat.writes(notebook) + "\n")


def reproduce(out: Path, only: Sequence[str] = (), **parameters: Any) -> None:
    """Execute notebooks into `out/notebooks`. They write `out/figures` and `out/runs`."""
    paths = select(only)
    (out / "notebooks").mkdir(parents=True, exist_ok=True)
    for number, path in enumerate(paths, 1):
        print(f"[{number}/{len(paths)}] {path.stem}", file=sys.stderr, flush=True)
        declared = papermill.inspect_notebook(_literal(path), {})
        own = {name: value for name, value in parameters.items() if name in declared}
        execute(path, out / "notebooks" / path.name, out=str(out), **own)
    write_text(out / "figures/README.md", gallery(sorted((out / "notebooks").glob("*.ipynb"))))


def sweep(experiments: Sequence[str], out: Path, **parameters: Any) -> None:
    """Train the missing runs of the named experiments, or of all, into `out/runs`."""
    plans = [EXPERIMENTS[one_of("experiment", name, EXPERIMENTS)] for name in experiments]
    with tempfile.TemporaryDirectory() as folder:
        for numbers, tasks in plans or EXPERIMENTS.values():
            with patch.dict(os.environ, {SWEEP: tasks}):
                for path in select(numbers.split()):
                    execute(path, Path(folder, path.name), out=str(out), train=True, **parameters)


def publish(only: Sequence[str] = ()) -> None:
    """Render `notebooks/` in place, and `figures/`, from the records, and note the protocol."""
    for path in select(only):
        print(path.stem, file=sys.stderr, flush=True)
        with tempfile.TemporaryDirectory() as folder:
            with patch.dict(os.environ, {protocol.DEFINING: "1"}):
                execute(path, path, cwd=Path(folder))
            protocol.note(path, Path(folder, "build/paper"))
            for made in Path(folder).glob("build/paper/figures/*"):
                with replacing(FIGURES / made.name) as temporary:
                    shutil.copyfile(made, temporary)
    write_text(FIGURES / "README.md", gallery(sorted(select())))
