"""A store that the first release wrote, stopped in the middle of its last batch. Never regenerate it."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from skipjax.sweep import Results, sweep
from skipjax.training.trainer import Trainer

FIXTURE = Path(__file__).with_name("format-1")


@pytest.fixture
def out(tmp_path):
    return shutil.copytree(FIXTURE / "store", tmp_path / "store")


def test_it_opens_whole(out, cli):
    results, written = Results(out), pd.read_csv(FIXTURE / "store/results.csv")
    pd.testing.assert_frame_equal(results.table[written.columns], written)
    for row in written.itertuples():
        final, init = (results.weights(row.run, initial=initial)["params"] for initial in (False, True))
        moves = (final[layer][name] - init[layer][name] for layer in final for name in final[layer])
        assert sum((move**2).sum() for move in moves) / 2 == pytest.approx(row.pb, rel=1e-5)
    assert "2 done, 0 running, 2 waiting" in cli("status", out).out
    assert cli("report", out).code == 0


def test_its_study_keeps_the_stored_runs_and_resumes_the_checkpoint(out, monkeypatch):
    steps, advance = [], Trainer.advance
    monkeypatch.setattr(Trainer, "advance", lambda *given: (steps.append(given[2]), advance(*given))[1])
    before = {path: path.read_bytes() for path in out.glob("runs/*/result.json")}
    table = sweep(FIXTURE / "study.toml", out).table
    assert table.status.tolist() == ["ok"] * 4
    assert {out / "runs" / run / "result.json" for run in table.run[:2]} == before.keys()
    assert all(path.read_bytes() == content for path, content in before.items())
    assert steps[0] == 4
