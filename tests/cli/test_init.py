import shlex

import numpy as np
import pandas as pd
import pytest

from skipjax.cli.init import TEMPLATES
from skipjax.sweep import CertificateStudy, Study


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_each_job_gets_a_valid_study_that_says_how_to_run_it(cli, tmp_path):
    assert cli("init").code == 0
    for name, job in TEMPLATES.items():
        file = tmp_path / "studies" / f"{name}.toml"
        (CertificateStudy if job.command == "certify" else Study).from_toml(file)
        assert f"skipjax {job.command} {name}.toml" in file.read_text()


def test_a_file_that_exists_is_kept(cli, tmp_path):
    (tmp_path / "my_model.py").write_text("mine")
    assert "kept as it was" in cli("init", "model", "--out", ".").out
    assert (tmp_path / "my_model.py").read_text() == "mine" and (tmp_path / "model.toml").exists()


def test_an_unknown_job_writes_nothing(cli, tmp_path):
    outcome = cli("init", "serch")
    assert outcome.code == 1 and "did you mean 'search'" in outcome.err and not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize(("name", "words"), [("table", "Then 15 runs"), ("decorrelate", "15 runs: 0 stored")])
def test_the_suggested_command_works(cli, name, words):
    command = shlex.split(cli("init", name).out.splitlines()[-1])
    size = np.random.default_rng(0).uniform(20, 200, 1000)
    pd.DataFrame({"size": size, "price": 3 * size}).to_csv("studies/table.csv", index=False)
    outcome = cli(*command[1:], "--dry-run")
    assert outcome.code == 0 and words in outcome.out
