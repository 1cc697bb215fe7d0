"""The site, built and then read in a real browser."""

import re
import runpy
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urldefrag

import pandas as pd
import pytest

from ntn_core.files import FIGURES, NOTEBOOKS, ROOT

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def builder():
    return runpy.run_path(str(ROOT / "site/build.py"))["main"]


@pytest.fixture(scope="module")
def site(builder, tmp_path_factory):
    builder(folder := tmp_path_factory.mktemp("site") / "out")
    return folder


def test_every_link_finds_its_file_and_its_anchor(site):
    pages = {path.resolve(): path.read_text("utf-8") for path in site.rglob("*.html")}
    anchors = {path: {"", *re.findall(r' id="([^"]+)', text)} for path, text in pages.items()}
    for path, text in pages.items():
        for link in re.findall(r'(?:href|src)="(?!https?:)([^"]*)"', text):
            name, anchor = urldefrag(unquote(link))
            target = (path.parent / name.partition("?")[0]).resolve() if name else path
            assert target.exists(), (path, link)
            assert anchor in anchors.get(target, {""}), (path, link)


def test_each_verdict_is_linked_and_each_file_can_be_downloaded(site):
    claims = len(pd.read_csv(FIGURES / "claims.csv"))
    front = (site / "index.html").read_text("utf-8")
    assert len(re.findall(r'href="figures/README.html#output-[^\n]{0,99}See it', front)) == claims
    offered = {path.name for path in site.glob("_downloads/*/*")}
    parts = {path.name for path in FIGURES.glob("claims_*.csv")}  # Of claims.csv.
    assert {path.name for path in FIGURES.iterdir()} - offered == {"README.md", *parts}


def test_a_broken_link_fails_the_build(builder, tmp_path, monkeypatch):
    for name in ("docs", "figures", "notebooks"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("build"))
    (tmp_path / "data").mkdir()
    for name in ("README.md", "CITATION.cff", "data/README.md"):
        shutil.copy(ROOT / name, tmp_path / name)
    with (tmp_path / "README.md").open("a", encoding="utf-8") as readme:
        readme.write("\n[Lost](docs/speed.md#no-such-heading)\n")
    monkeypatch.setitem(builder.__globals__, "ROOT", tmp_path)
    with pytest.raises(SystemExit, match="not built"):
        builder(tmp_path / "out")


def test_on_a_phone_it_fits_renders_maths_and_searches_with_no_other_host(site):
    playwright = pytest.importorskip("playwright.sync_api")
    from jupyterlab_driver import CHROMIUM

    if CHROMIUM is None:
        pytest.skip("needs Chromium on the PATH")
    handler = partial(SimpleHTTPRequestHandler, directory=site)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        home, foreign = f"http://127.0.0.1:{server.server_port}/", []
        with playwright.sync_playwright() as driver:
            browser = driver.chromium.launch(executable_path=CHROMIUM)
            page = browser.new_page(viewport={"width": 375, "height": 800}, color_scheme="dark")
            page.route(
                lambda url: not url.startswith(home),
                lambda route: (foreign.append(route.request.url), route.abort()),
            )
            for path in sorted(site.rglob("*.html")):
                if path.parent.name != "_static":
                    page.goto(home + path.relative_to(site).as_posix())
                    assert page.evaluate("document.documentElement.scrollWidth") <= 375, path
            page.goto(f"{home}notebooks/{sorted(NOTEBOOKS.glob('01*'))[0].stem}.html")
            page.locator("mjx-container").first.wait_for()
            assert page.get_by_alt_text("The widget").evaluate("image => image.naturalWidth") > 0
            page.goto(f"{home}search.html?q=predict_many")
            page.locator(".search a", has_text="kgc.Model.predict_many").wait_for()
        server.shutdown()
    assert foreign == []
