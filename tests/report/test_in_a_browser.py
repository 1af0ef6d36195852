import base64
import json
import re
import shutil
import subprocess
import tomllib
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from skipjax import measures
from skipjax.certificates.page import page as certificate_page
from skipjax.certificates.record import Record
from skipjax.sweep import Results, Study, certify_run, search, sweep
from skipjax.sweep.planning.grid import Grid

pytestmark = pytest.mark.slow
RESULTS = Path(__file__).parents[2] / "experiments/results"
TINY = {
    "data": {"name": "fashion-mnist-sample", "train_size": 200, "test_size": 100, "resize": 4},
    "model": {"width": 4},
    "training": {"batch_size": 50, "epochs": 4, "tail_epochs": 1},
    "seeds": 2,
}
PHONE, DESKTOP, PAPER = 390, 1280, 700
SAYS_IF_CUT_OFF = """async all => {
  await new Promise(requestAnimationFrame); await new Promise(requestAnimationFrame);
  return all.every(one => one.previousSibling.hidden === one.scrollWidth <= one.clientWidth + 1);
}"""
SORTS = """all => all.every(head => [...head.querySelectorAll("button")].every(button => {
  button.click();
  const rows = [...head.parentNode.tBodies[0].rows];
  const values = rows.map(row => +row.cells[button.parentNode.cellIndex].dataset.value).filter(Number.isFinite);
  return !location.hash && values.every((value, at) => !at || values[at - 1] <= value);
}) && head.querySelector("[aria-sort]"))"""
KINDS = ["sweep", "search", "posterior", "measure", "diff", "diagnosis", "held-out", "compression", "stochastic"]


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
    elif kind == "diagnosis":
        cli("diagnose", folder, "--html", path)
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
    assert page.locator(".headline").bounding_box()["y"] < 300
    assert {"What was run", "What to do next"} < set(page.locator("h2").all_inner_texts())
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert page.eval_on_selector_all(".scroll", SAYS_IF_CUT_OFF)
    assert page.eval_on_selector_all("thead", SORTS)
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
    opening = page.locator(".answers dd").last
    assert opening.bounding_box()["y"] < 700
    assert all(fact in opening.inner_text() for fact in ("fashion-mnist-sample", "5 layers", "2 random seeds"))
    defined = page.locator("#terms dt").all_inner_texts()
    assert {"pbgc", "R", "dCor", "study", "1,1,1(4) and the like", "the papers", "loss gap"} < set(defined)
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
    names = [f"{hostile} 0,0,0", f"{hostile} 1,0,0(3)"]
    assert page.locator("#compared b").all_inner_texts() == names
    assert "".join(page.locator("#compared figure").last.locator(".key").all_text_contents()) == "".join(names)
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
    assert downloaded("cells.tex").read_text().count("\\begin{tabular}") == 1
    numbers = cells.drop(columns="configuration")
    assert all(kind.kind in "if" for kind in numbers.dtypes) and (cells["loss gap low"] < cells["loss gap"]).all()
    means = results.table.groupby(["variant", "topology"], sort=False).test_error.mean()
    np.testing.assert_allclose(cells["test error"], means, atol=1e-4)
    page.locator("#cells input").last.check()
    for name in ("curves.svg", "R-flow-penalised-3-2-1-1.svg", "loss.svg"):
        assert ElementTree.parse(downloaded(name)).getroot().tag == "{http://www.w3.org/2000/svg}svg"
    runs = results.table[results.table.variant == "penalised"]
    R = np.mean([measures.correlation_matrix(results.weights(run), "flow") for run in runs.run], axis=0)
    matrix = pd.read_csv(downloaded("R-flow-penalised-3-2-1-1.csv")).pivot(index="row", columns="column", values="R")
    np.testing.assert_allclose(matrix, R, atol=1e-4)
    losses = pd.read_csv(downloaded("loss.csv")).groupby(["configuration", "curve"]).value.last()
    assert losses["penalised 3,2,1", "test_loss"] == pytest.approx(runs.test_loss.mean(), abs=1e-4)
    page.locator("#cells input").first.check()
    assert set(pd.read_csv(downloaded("loss.csv")).configuration) == {"penalised 3,2,1", f"'{hostile} 0,0,0"}


@pytest.mark.parametrize("scale", [1e-4, 1, 1900, 3e8])
def test_a_charts_numbers_are_whole_at_any_size(visit, report, tmp_path, scale):
    text = report.read_text("utf-8")
    before, opening, rest = text.partition('id="details">')
    details, closing, after = rest.partition("</script>")
    scaled = json.loads(details)
    for one in scaled.values():
        one["curves"] |= {
            name: [scale * value for value in one["curves"][name]] for name in ("test_loss", "train_loss")
        }
    (tmp_path / "page.html").write_text(
        before + opening + json.dumps(scaled).replace("<", "\\u003c") + closing + after, "utf-8"
    )
    page = visit(tmp_path / "page.html", PHONE)
    page.locator("#cells input").first.check()
    inside = "all => all.every(text => text.getBBox().x >= 0 && text.getBBox().x + text.getBBox().width <= 201)"
    assert page.eval_on_selector_all("#compared text[text-anchor=end]", inside)
    ticks = page.locator("#compared figure", has=page.locator('[download="loss.csv"]')).locator("[text-anchor=end]")
    low, middle, high = (float(tick.replace(",", "")) for tick in ticks.all_text_contents()[:3])
    assert 0.1 * scale < low < middle < high < 10 * scale


@pytest.fixture(scope="module")
def chosen(tmp_path_factory):
    """A study in steps that chooses among many topologies, of which one blows up."""
    out = tmp_path_factory.mktemp("chosen")
    study = {
        "topologies": ["residual", "dense", "random:12"],
        "seeds": 2,
        "tune": False,
        "data": {"name": "fashion-mnist-sample", "train_size": 1000, "test_size": 600, "resize": 7},
        "model": {"width": 12, "depth": 9, "merge": "sum"},
        "training": {"steps": 200, "batch_size": 16, "optimizer": "sgd", "rate": 0.05},
    }
    sweep(Study.from_dict(study), out)
    return out, study


@pytest.mark.parametrize("width", [PHONE, DESKTOP])
def test_a_choice_opens_with_its_verdict_its_drawing_and_its_figure(visit, chosen, width):
    page, choice = visit(chosen[0] / "report.html", width), json.loads((chosen[0] / "choice.json").read_text())
    assert page.inner_text(".headline") == choice["recommendation"]
    assert page.locator(".lead .drawing").bounding_box()["y"] < page.locator(".lead pre").first.bounding_box()["y"]
    assert page.locator(".lead img").bounding_box()["y"] < 450
    shown = page.evaluate("document.body.innerText").partition("Which topology to use")[0]
    assert "gap" not in shown and "seed 0" not in page.content() and not page.locator(".warnings li:visible").count()


def test_the_lines_to_paste_work_as_pasted(visit, chosen):
    out, study = chosen
    for_a_study, for_a_model = visit(out / "report.html", DESKTOP).locator(".lead pre").all_inner_texts()
    results, names = Results(out), {}
    exec(for_a_model, names)
    (cell,) = Grid(Study.from_dict(study | tomllib.loads(for_a_study))).cells
    trained = results.model(next(iter(results.predictor().weights)))
    assert names["wiring"].topology == cell.graph == trained.topology and names["wiring"].merge == trained.merge


def test_what_was_run_has_each_fact_once_and_only_settings_that_applied(visit, chosen):
    page = visit(chosen[0] / "report.html", DESKTOP)
    names, text = page.locator("#provenance th").all_inner_texts(), page.inner_text("#provenance")
    assert len(set(names)) == len(names) and "steps = 200" in text and text.count("x cpu") <= 1
    assert not [key for key in ("epochs", "log_every", "beta2", "decorrelation") if key in text]


def test_each_tau_and_its_p_are_one_test(visit, chosen):
    rows = visit(chosen[0] / "report.html", DESKTOP).eval_on_selector_all(
        "table[id^=ranking] tbody tr", "all => all.map(row => [2, 3].map(at => row.cells[at].textContent))"
    )
    tested = [(*map(float, re.findall(r"[+-][\d.]+", tau)[1:]), float(p)) for tau, p in rows if p]
    # At 0.00 an end may have been rounded from either side.
    assert len(tested) > 20 and all((low * high > 0) == (p < 0.05) for low, high, p in tested if low * high)


def test_downloads_fit_a_latex_article(visit, chosen, tmp_path):
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex on the PATH")
    links = visit(chosen[0] / "report.html", DESKTOP).eval_on_selector_all(
        "a[download$='.tex'], a[download$='.pdf']", "all => all.map(link => [link.download, link.href])"
    )
    body = []
    for name, address in links:
        (tmp_path / name).write_bytes(base64.b64decode(address.partition(",")[2]))
        body.append(
            rf"\input{{{name}}}" if name.endswith("tex") else rf"\noindent\includegraphics[width=\linewidth]{{{name}}}"
        )
    article = [r"\documentclass{article}\usepackage{graphicx}\begin{document}", *body, r"\end{document}"]
    (tmp_path / "article.tex").write_text("\n\n".join(article))
    log = subprocess.check_output(["pdflatex", "-interaction=nonstopmode", "article"], cwd=tmp_path, text=True)
    assert {"choice.tex", "verdict.pdf"} < {name for name, _ in links} and r"Overfull \hbox" not in log
