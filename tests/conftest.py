import os
import subprocess
import sys

import pytest
import torch
from hypothesis import settings

from ntn_core import kgc, logic

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")
torch.set_num_threads(1)
os.environ["NTN_PROGRESS"] = "0"


def pytest_collection_modifyitems(items):
    """Start the longest file first, so that a second worker does the others meanwhile."""
    items.sort(key=lambda item: item.path.name != "test_notebooks.py")


def pytest_runtest_setup(item):
    if item.get_closest_marker("real_data") and not os.environ.get("NTN_DATA_DIR"):
        pytest.skip("set NTN_DATA_DIR to test on the real data")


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


def pytest_make_parametrize_id(val, argname):
    """Keep bytes out of test ids: gzip's and zip's hold the time, and workers must agree on ids."""
    return argname if isinstance(val, bytes) else None
