import importlib
import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *ROOT.glob("ex*/README.md"), *sorted(ROOT.glob("docs/**/*.md"))]
TUTORIALS = sorted(ROOT.glob("docs/tutorials/*.md"))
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


def test_the_api_page_lists_the_public_names():
    rows = re.findall(r"^\| `(skipjax\.\w+)` \| (.*?) \|", (ROOT / "docs/reference/api.md").read_text(), re.MULTILINE)
    assert len(rows) == 17
    for module, names in rows:
        documented = re.findall(r"`(\w+)`", names)
        # The export list goes on with the names that only skipjax's other packages use.
        assert documented == importlib.import_module(module).__all__[: len(documented)]
