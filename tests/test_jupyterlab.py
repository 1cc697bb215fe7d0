"""The widgets, in a real JupyterLab under a headless Chromium."""

import os
import secrets
import shutil
import socket
import subprocess
import sys

import pytest

from ntn_core.files import NOTEBOOKS

playwright = pytest.importorskip("playwright.sync_api")
CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium on the PATH")


@pytest.fixture(scope="module")
def run_all(tmp_path_factory):
    """Open a copy of a notebook, choose "Run All Cells", and return the page."""
    folder, token = tmp_path_factory.mktemp("lab"), secrets.token_hex()
    shutil.copytree(NOTEBOOKS, folder / "notebooks")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [
        *(sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1"),
        *(f"--port={port}", f"--IdentityProvider.token={token}", "--LabApp.news_url=None"),
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
    ]
    private = {**os.environ, "JUPYTER_CONFIG_DIR": str(folder / "config")}
    server = subprocess.Popen(command, cwd=folder, env=private, stderr=subprocess.PIPE, text=True)
    try:
        next(line for line in server.stderr if "is running at" in line)
        with playwright.sync_playwright() as driver:
            browser = driver.chromium.launch(executable_path=CHROMIUM)

            def run_all(name):
                page = browser.new_page(viewport={"width": 1400, "height": 1000})
                page.set_default_timeout(180_000)
                path = f"lab/workspaces/{name}/tree/notebooks/{name}.ipynb"
                page.goto(f"http://127.0.0.1:{port}/{path}?token={token}")
                page.locator("#jp-main-statusbar", has_text="Idle").wait_for()
                page.get_by_role("menuitem", name="Run", exact=True).click()
                page.get_by_text("Run All Cells", exact=True).click()
                return page

            yield run_all
    finally:
        server.terminate()
        server.communicate()


def test_moving_a_slider_changes_the_parameter_counts(run_all):
    page = run_all("01_layers")
    counts = page.locator(".widget-html table")
    counts.get_by_text("324 [324]").wait_for()
    page.locator(".noUi-handle").first.press("ArrowRight")
    counts.get_by_text("400 [400]").wait_for()  # NTN at n = 9 and k = 4.
    assert "324" not in counts.inner_text()


def test_asking_a_trained_graph(run_all):
    page = run_all("07_your_own_graph")
    name = page.locator(".widget-text input")
    name.fill("<b>oter")
    name.press("Enter")
    page.get_by_text("unknown entity '<b>oter'").wait_for()
    name.fill("heron")
    name.press("Enter")
    page.locator(".widget-html td", has_text="heron").first.wait_for()
    assert page.locator(".widget-html tbody tr").count() == 5
