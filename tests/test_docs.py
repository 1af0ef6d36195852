import functools
import http.server
import importlib
import re
import runpy
import shutil
import subprocess
import sys
import threading
import tomllib
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *ROOT.glob("ex*/README.md"), *sorted(ROOT.glob("docs/**/*.md"))]
TUTORIALS = sorted(ROOT.glob("docs/tutorials/*.md"))
GUIDES = sorted(ROOT.glob("docs/guides/*.md"))
WITH_PYTHON = [page for page in PAGES if page not in TUTORIALS and "```python" in page.read_text(encoding="utf-8")]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.slow
@pytest.mark.parametrize("page", WITH_PYTHON, ids=lambda page: page.name)
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(blocks(page, "python")), page.name, "exec"), {"__name__": "example"})


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "toml")], ids=lambda page: page.name)
def test_toml_examples_are_valid_studies(page, tmp_path):
    from skipjax.sweep import CertificateStudy, Study

    for example in blocks(page, "toml"):
        (tmp_path / "study.toml").write_text(example, encoding="utf-8")
        (CertificateStudy if "method =" in example else Study).from_toml(tmp_path / "study.toml")


def pasted_studies(page):
    """The page's TOML snippets pasted in order, and the same again for each snippet that stands in for a table.

    A later snippet whose first line names a file, as in `# other.toml`, is another study, and is left out.
    """
    first, *later = blocks(page, "toml")
    main = [first, *(snippet for snippet in later if not re.match(r"# (instead of |\S+\.toml\n)", snippet))]
    studies = ["\n".join(main)]
    for snippet in later:
        if table := re.match(r"# instead of the (\[\w+\]) above\n", snippet):
            replaced, count = re.subn(rf"(?m)^{re.escape(table[1])}\n(.+\n)*", snippet, studies[0])
            assert count == 1, f"{page.name} has no {table[1]} to replace"
            studies.append(replaced)
    return studies


@pytest.mark.parametrize("page", [page for page in GUIDES if blocks(page, "toml")], ids=lambda page: page.name)
def test_a_guides_snippets_make_one_study(page):
    from skipjax.sweep import CertificateStudy, Study

    for study in map(tomllib.loads, pasted_studies(page)):
        (CertificateStudy if "method" in study else Study).from_dict(study)


@pytest.mark.slow
@pytest.mark.parametrize("model", [0, 1], ids=["own-work.md-block", "own-work.md-module"])
def test_the_pasted_study_of_your_own_work_trains(model, tmp_path, monkeypatch):
    from skipjax.sweep import sweep

    page = ROOT / "docs/guides/own-work.md"
    monkeypatch.chdir(tmp_path)
    for code in blocks(page, "python"):
        Path(re.match(r"# (\w+\.py)\n", code)[1]).write_text(code, encoding="utf-8")
    x = np.random.default_rng(0).normal(size=(200, 2))
    np.savetxt("houses.csv", np.c_[x, x.sum(axis=1)], "%.4f", ",", header="area,age,price", comments="")

    text = page.read_text(encoding="utf-8")
    (top,) = re.findall(r"`([^`]+)` at the top of the study", text)
    study = f"{top}\nseeds = 1\ntune = false\n{pasted_studies(page)[model]}"
    additions = re.findall(r"Add `([^`]+)` under `(\[\w+\])`", text)
    assert len(additions) == 2
    for line, table in [*additions, ("steps = 10", "[training]")]:
        study = study.replace(f"\n{table}\n", f"\n{table}\n{line}\n")
    Path("study.toml").write_text(study, encoding="utf-8")

    table = sweep("study.toml", "runs", page=False).table
    assert sorted(table.topology) == sorted(tomllib.loads(study)["topologies"])
    assert (table.status == "ok").all() and np.isfinite(table.test_mae).all()


@pytest.mark.parametrize("table", ["data", "model", "training", "search", "execution", "slurm"])
def test_each_key_has_one_row_under_its_full_name(table):
    from skipjax.sweep import Study

    names = ["study-file", "data", "tables", "splits", "models", "training"]
    text = "".join((ROOT / f"docs/reference/{name}.md").read_text(encoding="utf-8") for name in names)
    first_cells = " ".join(re.findall(r"^\| ([^|]*) \|", text, re.MULTILINE))
    keys = Study.model_fields[table].annotation.model_fields
    assert sorted(re.findall(rf"`{table}\.(\w+)`", first_cells)) == sorted(keys)


def test_the_glossary_is_that_of_the_reports():
    glossary = runpy.run_path(ROOT / "docs/glossary.py")
    assert glossary["PAGE"].read_text(encoding="utf-8") == glossary["text"](), "run python docs/glossary.py"


def test_every_page_that_the_source_names_exists():
    sources = [path.read_text(encoding="utf-8") for path in ROOT.glob("skipjax/**/*.py")]
    named = {page for source in sources for page in re.findall(r"docs/[\w/-]+\.md", source)}
    assert named and [page for page in named if not (ROOT / page).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    targets = re.findall(
        r"\]\((?!https?:|#)([^)#]+)", re.sub(r"(?s)```.*?```|`[^`]*`", "", page.read_text(encoding="utf-8"))
    )
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_ci_runs_the_readmes_test_command():
    (command,) = [line for block in blocks(ROOT / "README.md", "sh") for line in block.splitlines() if "pytest" in line]
    assert command in (ROOT / ".ci/run").read_text().splitlines()


@pytest.mark.slow
def test_the_site_finds_a_name_at_its_entry_and_shows_the_held_out_columns():
    playwright = pytest.importorskip("playwright.sync_api")
    pytest.importorskip("zensical")
    if not shutil.which("chromium"):
        pytest.skip("needs chromium on the PATH")
    subprocess.run([sys.executable, ROOT / "docs/publish.py"], check=True)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=ROOT / "build/site")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server, playwright.sync_playwright() as driver:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        site = f"http://127.0.0.1:{server.server_port}"
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_viewport_size({"width": 1280, "height": 800})
        entries = {"measures.compute": "#skipjax.measures.compute", "data.validation_size": "#datavalidation_size"}
        for name, anchor in entries.items():
            page.goto(f"{site}/index.html")
            page.click(".md-search__button")
            page.get_by_role("combobox").fill(name)
            assert page.locator("ol a[href*='.html']").first.get_attribute("href").endswith(anchor)
        page.goto(f"{site}/docs/reference/api.html")
        page.locator("table a", has_text="compute").click()
        assert page.locator("[id='skipjax.measures.compute']").is_visible()
        page.goto(f"{site}/docs/results/leaderboard.html")
        assert page.locator("th").all_inner_texts()[1:4] == ["MNIST", "CIFAR-10", "wide"]
        assert page.eval_on_selector_all(
            ".md-typeset__scrollwrap", "all => all.every(one => one.scrollWidth <= one.clientWidth)"
        )
        server.shutdown()


def test_the_api_page_lists_the_public_names():
    rows = re.findall(r"^\| `(skipjax\.\w+)` \| (.*?) \|", (ROOT / "docs/reference/api.md").read_text(), re.MULTILINE)
    assert len(rows) == 17
    for module, names in rows:
        documented = re.findall(r"`(\w+)`", names)
        # The export list goes on with the names that only skipjax's other packages use.
        assert documented == importlib.import_module(module).__all__[: len(documented)]
