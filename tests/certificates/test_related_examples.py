"""Certificates of studies whose examples are related, or were seen by a network's design."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from skipjax.certificates.design import BITS, design_bits
from skipjax.certificates.priors import divide
from skipjax.data import DataSpec
from skipjax.errors import SkipjaxError
from skipjax.sweep import certify_run, certify_study, sweep, verify

COMPRESSION = 'method = "compression"\nmodel = { width = 4, depth = 3 }\ncompression.steps = 50\n'
SAMPLE = DataSpec(name="fashion-mnist-sample")


@pytest.fixture(autouse=True)
def visits(tmp_path, monkeypatch):
    """Each of 150 patients has four identical visits, some missing values, and a label that is a coin flip."""
    monkeypatch.chdir(tmp_path)
    generator = np.random.default_rng(0)
    table = pd.DataFrame(generator.normal(size=(150, 12)).round(3)).assign(label=generator.integers(2, size=150))
    table.iloc[::10, 0] = np.nan
    table = pd.concat([table] * 4).rename_axis("patient")
    table.to_csv("copies.csv", index=False)
    table[1] += generator.normal(size=600) / 100
    table.to_csv("visits.csv")


@pytest.mark.slow
@pytest.mark.parametrize("data", ['path = "copies.csv"', 'path = "visits.csv", group = "patient"'])
def test_coin_flips_are_not_certified_below_a_half(data):
    Path("study.toml").write_text(
        f'seeds = 1\ndata = {{ {data}, target = "label" }}\nmodel = {{ width = 48, depth = 3 }}\n'
        'training = { optimizer = "adamw", rate = 0.01, steps = 300 }'
    )
    (run,) = sweep("study.toml", "runs", page=False).table.itertuples()
    assert run.train_error < 0.02 and run.test_error > 0.3
    record = certify_run("runs", "out")
    assert record["examples"] == 30 and record["bound"] > 0.5
    assert verify("out").certificate.statement == record["statement"]


def test_a_table_is_verified_in_any_order_and_so_is_what_the_page_says(cli):
    Path("study.toml").write_text(COMPRESSION + 'data = { path = "visits.csv", target = "label", group = "patient" }')
    record = certify_study("study.toml", "out")
    assert (record["examples"], record["set_aside"]) == (120, 360) and "one of a new group" in record["statement"]
    assert [column["name"] for column in record["encoding"]["columns"] if column["fill"] is not None] == ["0"]
    assert record["bits"] == record["codeword_bits"] + record["description_bits"]
    pd.read_csv("visits.csv", dtype=str).sample(frac=1, random_state=0).to_csv("shuffled.csv", index=False)
    assert cli("verify", "out", "--data", "shuffled.csv").code == 0
    page = Path("out/report.html")
    page.write_text(page.read_text().replace("at least 0.95", "at least 0.99"))
    assert "does not state what is certified" in cli("verify", "out").err


def test_examples_in_time_get_no_certificate():
    Path("study.toml").write_text(COMPRESSION + 'data = { path = "visits.csv", target = "label", time = "patient" }')
    with pytest.raises(SkipjaxError, match="needs independent draws"):
        certify_study("study.toml", "out")
    assert not Path("out").exists()


def test_a_prior_sees_no_relative_of_an_example_that_carries_the_bound():
    own, unseen = divide(DataSpec(path="copies.csv", target="label").load(), 0.5, seed=0)
    seen, carrying = ({row.tobytes() for row in x} for x in (own.train.x, unseen.x))
    assert not seen & carrying and len(carrying) == len(unseen.y) == 120 - len(seen)


def test_the_design_of_compact_is_charged_on_its_data_under_any_name():
    data = SAMPLE.load()
    assert BITS["train"] > 60 * np.log2(60_001) and BITS["test"] > 60 * np.log2(10_001)
    assert design_bits("compact", SAMPLE, data, "train") == BITS["train"]
    assert design_bits("mlp", SAMPLE, data, "train") == 0
    x, y = data.train.x[:1000], data.train.y[:1000]
    for inputs, resize, bits in ((x / 255, None, BITS["test"]), (x, 14, BITS["test"]), (x[:, ::-1], None, 0)):
        spec = DataSpec(arrays=(inputs, y), resize=resize)
        assert design_bits("compact", spec, spec.load(), "test") == bits


@pytest.mark.slow
def test_a_run_of_compact_and_its_stochastic_classifier_pay_for_the_design():
    shared = 'data = { name = "fashion-mnist-sample", resize = 8 }\nmodel = { name = "compact", width = 4 }\n'
    Path("sweep.toml").write_text(shared + "seeds = 1\ntune = false\ntraining.steps = 100")
    sweep("sweep.toml", "runs", page=False)
    record = certify_run("runs", "held-out")
    tail = stats.binom.logcdf(record["errors"], record["examples"], record["bound"])
    assert tail == pytest.approx(np.log(0.05) - BITS["test"] * np.log(2), rel=1e-3)
    Path("study.toml").write_text(shared + "training.steps = 20\nposterior.steps = 2\nmonte_carlo.draws = 10")
    assert certify_study("study.toml", "stochastic")["choices"] == 2 ** BITS["train"]
    assert json.loads(Path("stochastic/certificate.json").read_text())["held_out"]["bound"] > 0.5
