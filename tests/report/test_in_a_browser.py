import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from skipjax import measures
from skipjax.certificates.page import page as certificate_page
from skipjax.certificates.record import Record
from skipjax.sweep import Study, certify_run, search, sweep

pytestmark = pytest.mark.slow
RESULTS = Path(__file__).parents[2] / "experiments/results"
TINY = {
    "data": {"name": "fashion-mnist-sample", "train_size": 200, "test_size": 100, "resize": 4},
    "model": {"width": 4},
    "training": {"batch_size": 50, "epochs": 4, "tail_epochs": 1},
    "seeds": 2,
}
PHONE, DESKTOP, PAPER = 390, 1280, 700
KINDS = ["sweep", "search", "posterior", "measure", "diff", "held-out", "compression", "stochastic"]


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not shutil.which("chromium"):
        pytest.skip("needs chromium on the PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def visit(browser):
    """Open a page. Any error in its scripts, and any request for more than itself, fails the test."""
    context, faults = browser.new_context(), []

    def opened(path, width, height=700):
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": height})
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda sent: sent.url.startswith(("data:", path.as_uri())) or faults.append(sent.url))
        page.goto(path.as_uri())
        return page

    yield opened
    assert not faults and not any(page.evaluate("window.hit") for page in context.pages)
    context.close()


@pytest.fixture
def report(folder):
    return folder / "report.html"


def page_of(kind, folder, results, out, cli):
    path, first = out / "report.html", folder / "runs" / results.table.run[0]
    if kind == "sweep":
        return folder / "report.html"
    if kind == "search":
        search(Study(**TINY, search={"budget": 8}), out)
    elif kind == "posterior":
        sweep(Study(**TINY, posterior={"snapshots": 120, "window": 10, "full": True, "laplace": True}), out)
    elif kind == "measure":
        cli("measure", first / "final.safetensors", "--init", first / "init.safetensors", "--html", path)
    elif kind == "diff":
        cli("diff", first / "init.safetensors", first / "final.safetensors", "--html", path)
    elif kind == "held-out":
        certify_run(folder, out)
    else:
        name = {"compression": "certificate-compression", "stochastic": "certificate-posteriors"}[kind]
        stored = {"method": kind} | json.loads((RESULTS / name / "certificate.json").read_text())
        records = [Record.from_json(stored | row, b"") for row in stored["certificates"]]
        path.write_text(certificate_page(records[0], records, ""), "utf-8")
    return path


def wider_than_the_page(page, selector):
    return page.eval_on_selector_all(
        selector,
        "all => all.filter(one => one.getBoundingClientRect().right > innerWidth + 1).map(one => one.id)",
    )


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_page_on_a_phone_a_desktop_and_paper(visit, kind, folder, results, tmp_path, cli):
    page = visit(page_of(kind, folder, results, tmp_path, cli), PHONE)
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert page.locator("details:not([open])").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE
    assert not wider_than_the_page(page, "img:not(.heatmap), .facts, #certificate-terms")
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.evaluate("[...document.querySelectorAll('[href^=\"#\"]')].every(a => document.querySelector(a.hash))")

    page.eval_on_selector_all(".scroll", "all => all.forEach(one => one.scrollLeft = one.scrollWidth)")
    names = page.eval_on_selector_all("tbody th", "all => all.map(one => one.getBoundingClientRect())")
    assert names and all(name["left"] >= 0 and name["right"] < 0.8 * PHONE for name in names)
    assert not wider_than_the_page(page, "tr > :last-child")

    for width, media in ((DESKTOP, "screen"), (PAPER, "print")):
        page.set_viewport_size({"width": width, "height": 700})
        page.emulate_media(media=media)
        assert not wider_than_the_page(page, "table, img")
        assert page.eval_on_selector_all(".scroll", "all => all.every(one => one.scrollHeight <= one.clientHeight + 1)")


def test_the_first_screen_says_what_was_run_and_terms_are_defined(visit, report, hostile):
    page = visit(report, DESKTOP)
    assert page.inner_text("h1") == f"skipjax: {hostile}"
    opening = page.locator(".answers dd").first
    assert opening.bounding_box()["y"] < 300
    assert all(fact in opening.inner_text() for fact in ("fashion-mnist-sample", "5 layers", "2 random seeds"))
    defined = page.locator("#terms dt").all_inner_texts()
    assert {"pbgc", "R", "dCor", "1,1,1(4) and the like", "the papers", "loss gap"} < set(defined)
    assert "test examples" in page.locator("a.term", has_text="loss gap").first.get_attribute("title")


def column(page, place):
    return page.eval_on_selector_all(f"#cells td:nth-child({place})", "all => all.map(one => +one.dataset.value)")


def test_every_numeric_column_sorts_from_the_top(visit, report, results):
    page = visit(report, DESKTOP, height=300)
    headings = page.locator("#cells thead button")
    names = headings.all_inner_texts()
    for place in range(1, len(names)):
        page.locator("#cells tbody tr").last.scroll_into_view_if_needed()
        headings.nth(place).click()
        assert (np.diff(column(page, place + 1)) >= 0).all()
        assert 0 <= page.locator("#cells tbody tr").first.bounding_box()["y"] < 300
    means = results.table.groupby(["variant", "topology"]).mean(numeric_only=True)
    for name, values in {"skips": means.skips, "test error": means.test_error, "loss gap": means.gap}.items():
        headings.nth(names.index(name)).dblclick()
        np.testing.assert_allclose(column(page, names.index(name) + 1), values.sort_values(ascending=False))


@pytest.mark.parametrize("width", [PHONE, DESKTOP])
def test_two_ticked_rows_are_compared_in_view_and_survive_a_reload(visit, report, hostile, width):
    page = visit(report, width, height=500)
    assert page.locator("#cells input:checked").count() == 0
    for row in (2, 0, 1):
        page.locator("#cells input").nth(row).check()
    box = page.locator("#compared").bounding_box()
    assert box["y"] > 0 and box["y"] + box["height"] <= 501
    page.reload()
    assert page.locator("#compared b").all_inner_texts() == [f"A: {hostile} 0,0,0", f"B: {hostile} 1,0,0(3)"]
    assert page.locator("#cells input:checked").count() == 2 and page.locator("#compared figure").count() == 7
    assert "layer" in page.locator("#compared svg").first.text_content()
    page.click("#compared button")
    page.reload()
    assert page.locator("#compared").is_hidden()


def test_downloads_hold_what_the_page_shows(visit, report, results, hostile):
    page = visit(report, DESKTOP)

    def downloaded(name):
        with page.expect_download() as download:
            page.click(f'a[download="{name}"]')
        return download.value.path()

    cells = pd.read_csv(downloaded("cells.csv"))
    assert cells.configuration[0] == f"'{hostile} 0,0,0" and list(cells.skips) == [0, 1, 2, 6, 6]
    assert downloaded("cells.tex").read_text().startswith("\\begin{tabular}")
    page.locator("#cells input").last.check()
    for name in ("ranking.svg", "R-flow-A.svg", "loss.svg"):
        assert ElementTree.parse(downloaded(name)).getroot().tag == "{http://www.w3.org/2000/svg}svg"
    runs = results.table[results.table.variant == "penalised"]
    R = np.mean([measures.correlation_matrix(results.weights(run), "flow") for run in runs.run], axis=0)
    matrix = pd.read_csv(downloaded("R-flow-A.csv")).pivot(index="row", columns="column", values="R")
    np.testing.assert_allclose(matrix, R, atol=1e-4)
    losses = pd.read_csv(downloaded("loss.csv")).groupby("line").value.last()
    assert losses["A test_loss"] == pytest.approx(runs.test_loss.mean(), abs=1e-4)
