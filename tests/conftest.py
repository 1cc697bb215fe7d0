import os
import subprocess
import sys

import nbformat
import pandas as pd
import pytest
import torch
from hypothesis import settings
from IPython.core.interactiveshell import InteractiveShell

from ntn_core import kgc, logic
from ntn_core.files import NOTEBOOKS, ROOT

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")
torch.set_num_threads(1)
os.environ["NTN_PROGRESS"] = "0"


def pytest_collection_modifyitems(items):
    """Start the longest file first, so that a second worker does the others meanwhile."""
    items.sort(key=lambda item: item.path.name != "test_quick_profile.py")


def pytest_runtest_setup(item):
    if item.get_closest_marker("real_data") and not os.environ.get("NTN_DATA_DIR"):
        pytest.skip("set NTN_DATA_DIR to test on the real data")
    if item.get_closest_marker("posix") and os.name != "posix":
        pytest.skip("needs POSIX")


@pytest.fixture(autouse=True)
def _same_random_numbers():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def corpus():
    return logic.generate(4000)


@pytest.fixture(scope="session")
def graph():
    return kgc.family_graph(4)


@pytest.fixture(scope="session")
def ntn():
    """Run the command line as a user would."""

    def run(*arguments, **options):
        command = [sys.executable, "-m", "ntn_core", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, check=False, **options)

    return run


@pytest.fixture
def shell(tmp_path, monkeypatch):
    """An IPython session in this process, which runs in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / ".ipython"))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # IPython replaces it.
    yield InteractiveShell.instance()
    InteractiveShell.clear_instance()


@pytest.fixture
def run_cells(shell):
    """Run a notebook's cells in this process. Returns its variables, and its `widgets` if asked."""

    def run(name, folder=NOTEBOOKS, widgets=False, **parameters):
        shell.reset()
        made = []
        for cell in nbformat.read(folder / f"{name}.ipynb", 4).cells:
            tags = cell.metadata.get("tags", [])
            if cell.cell_type == "code" and (widgets or "skip-execution" not in tags):
                (outcome := shell.run_cell(cell.source, store_history=True)).raise_error()
                if "parameters" in tags:
                    shell.push(parameters)
                if "skip-execution" in tags:
                    made.append(outcome.result)
        return shell.user_ns | {"widgets": made}

    return run


@pytest.fixture
def planned():
    """The label and key of each run behind any output in a folder."""

    def read(out):
        runs = pd.concat(pd.read_csv(path, dtype=str) for path in out.glob("results/*.csv"))
        runs["model"] = runs.model.str.removeprefix(
            "'"
        )  # Which keeps "+ tied" from being a formula.
        return set(zip(runs.model, runs.key, strict=True))

    return read


@pytest.fixture
def released():
    """The same for a profile's pinned runs, whose keys users' records have."""
    runs = pd.read_csv(ROOT / "tests/fixtures/released_runs.csv", dtype=str)

    def read(profile):
        chosen = runs[runs.profile == profile]
        return set(zip(chosen.model, chosen.key, strict=True))

    return read


def pytest_make_parametrize_id(val, argname):
    """Keep bytes out of test ids: gzip's and zip's hold the time, and workers must agree on ids."""
    return argname if isinstance(val, bytes) else None


@pytest.fixture(scope="session")
def unrestricted():
    return logic.generate(3000, unrestricted=True)
