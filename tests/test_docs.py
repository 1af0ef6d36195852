import importlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *ROOT.glob("ex*/README.md"), *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(blocks(page, "python")), page.name, "exec"), {"__name__": "example"})


@pytest.mark.parametrize(
    "name", ["studies", "data", "models", "topologies", "training", "choosing", "search", "clusters"]
)
def test_toml_examples_are_valid_studies(name, tmp_path):
    from skipjax.sweep import Study

    examples = blocks(ROOT / f"docs/{name}.md", "toml")
    assert examples
    for example in examples:
        (tmp_path / "study.toml").write_text(example, encoding="utf-8")
        Study.from_toml(tmp_path / "study.toml")


def test_the_compression_example_is_a_valid_study(tmp_path):
    from skipjax.sweep import CertificateStudy

    (tmp_path / "study.toml").write_text(blocks(ROOT / "docs/compression.md", "toml")[0], encoding="utf-8")
    assert CertificateStudy.from_toml(tmp_path / "study.toml").method == "compression"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    targets = re.findall(
        r"\]\((?!https?:|#)([^)#]+)", re.sub(r"(?s)```.*?```|`[^`]*`", "", page.read_text(encoding="utf-8"))
    )
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_ci_runs_the_readmes_test_command():
    (command,) = [line for block in blocks(ROOT / "README.md", "sh") for line in block.splitlines() if "pytest" in line]
    assert command in (ROOT / ".ci/run").read_text().splitlines()


def test_the_api_page_lists_exactly_the_public_names():
    rows = re.findall(r"^\| `(skipjax\.\w+)` \| (.*?) \|", (ROOT / "docs/api.md").read_text(), re.MULTILINE)
    assert len(rows) == 15
    for module, names in rows:
        assert re.findall(r"`(\w+)`", names) == importlib.import_module(module).__all__
