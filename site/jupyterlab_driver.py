"""Drives a real JupyterLab under a headless Chromium, for the site's stills and for the tests."""

import os
import secrets
import shutil
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright import sync_api as playwright
from playwright.sync_api import Page

from ntn_core.files import ROOT

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")


def menu(page: Page, name: str, item: str) -> None:
    page.get_by_role("menuitem", name=name, exact=True).click()
    page.locator(".lm-Menu").get_by_text(item, exact=True).click()


@contextmanager
def jupyterlab(folder: Path) -> Iterator[Callable[[str], Page]]:
    """Serve copies of the notebooks from `folder`. Yields a function that runs one, by its name."""
    token = secrets.token_hex()
    for name in ("notebooks", "docs", "figures"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("build"))
    settings = folder / "config/lab/user-settings/@jupyterlab/notebook-extension"
    settings.mkdir(parents=True)  # So that cells off the screen are in the page too.
    (settings / "tracker.jupyterlab-settings").write_text('{"windowingMode": "none"}')
    (settings := settings.with_name("apputils-extension")).mkdir()
    (settings / "notification.jupyterlab-settings").write_text('{"fetchNews": "false"}')
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [
        *(sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1"),
        *(f"--port={port}", f"--IdentityProvider.token={token}", "--LabApp.news_url=None"),
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
    ]
    private = {**os.environ, "JUPYTER_CONFIG_DIR": str(folder / "config"), "NTN_PROGRESS": "1"}
    server = subprocess.Popen(command, cwd=folder, env=private, stderr=subprocess.PIPE, text=True)
    assert server.stderr is not None
    try:
        next(line for line in server.stderr if "is running at" in line)
        threading.Thread(target=server.stderr.read, daemon=True).start()  # Or the pipe fills.
        with playwright.sync_playwright() as driver:
            browser = driver.chromium.launch(executable_path=CHROMIUM)

            def run_all(name: str) -> Page:
                page = browser.new_page(viewport={"width": 1280, "height": 1000})
                page.set_default_timeout(120_000)
                path = f"lab/workspaces/{name}/tree/notebooks/{name}.ipynb"
                page.goto(f"http://127.0.0.1:{port}/{path}?token={token}")
                page.locator("#jp-main-statusbar", has_text="Idle").wait_for()
                menu(page, "Run", "Run All Cells")
                return page

            yield run_all
    finally:
        server.terminate()
        server.wait()


def finish(page: Page) -> None:
    """Wait until no cell is running."""
    page.wait_for_timeout(1000)
    playwright.expect(page.locator(".jp-InputPrompt", has_text="[*]")).to_have_count(
        0, timeout=180_000
    )
