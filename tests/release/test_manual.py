"""The examples in the latest release's manual keep working, but for the upgrade steps that the changelog gives."""

import importlib
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer.main

from skipjax.cli import app
from skipjax.sweep import CertificateStudy, Study

ROOT, MANUAL = Path(__file__).parents[2], Path(__file__).with_name("0.2.0") / "manual"
PAGES = sorted(page.relative_to(MANUAL) for page in MANUAL.rglob("*.md"))
# What a released example needs in place of what, and the words by which the changelog says so.
UPGRADES = {
    "(x, y), draws=2000)": ("(x, y), draws=2000, prior_is_independent=True)", "`prior_is_independent=True`"),
    'name = "net:Net"\ndepth = 8\n': ('name = "net:Net"\ndepth = 8\nmerge = "sum"\n', '`merge = "sum"`'),
}
RENAMED = {("skipjax.measures", "Estimate"): "SampledMatrix"}


def blocks(page, language):
    found = re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
    for before, (after, _) in UPGRADES.items():
        found = [block.replace(before, after) for block in found]
    return found


def test_the_changelog_gives_every_upgrade_step():
    changelog = (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")
    assert [words for _, words in UPGRADES.values() if words not in changelog] == []
    assert [name for name in RENAMED.values() if name not in changelog] == []


def test_every_released_name_can_be_imported():
    rows = [line.split() for line in (MANUAL / "names.txt").read_text().splitlines()]
    today = [(module, RENAMED.get((module, name), name)) for module, *names in rows for name in names]
    assert [name for module, name in today if not hasattr(importlib.import_module(module), name)] == []


def test_every_released_study_is_valid(tmp_path):
    studies = [study for page in PAGES for study in blocks(MANUAL / page, "toml")]
    assert len(studies) > 10
    for study in studies:
        (tmp_path / "study.toml").write_text(study, encoding="utf-8")
        (CertificateStudy if "method =" in study else Study).from_toml(tmp_path / "study.toml")


def test_every_released_command_is_understood():
    lines = [line for page in PAGES for block in blocks(MANUAL / page, "sh") for line in block.splitlines()]
    commands = [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("skipjax ")]
    assert len(commands) > 30
    for name, *arguments in commands:
        typer.main.get_command(app).commands[name].make_context(name, arguments)


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(MANUAL / page, "python")], ids=str)
def test_released_examples_run(page, tmp_path, monkeypatch):
    """Code that today's manual still shows is run by that manual's tests, and not a second time here."""
    is_tutorial = "tutorials" in page.parts
    languages = ("python", "toml", "sh") if is_tutorial else ("python",)
    released = [blocks(MANUAL / page, language) for language in languages]
    if (ROOT / page).exists() and released == [blocks(ROOT / page, language) for language in languages]:
        pytest.skip("today's manual has the same code")
    monkeypatch.chdir(tmp_path)
    if is_tutorial:
        monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
        subprocess.run([sys.executable, ROOT / ".ci/tutorial", MANUAL / page], check=True)
    else:
        exec(compile("\n".join(released[0]), page.name, "exec"), {"__name__": "example"})
