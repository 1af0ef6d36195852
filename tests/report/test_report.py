import csv
import errno
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from skipjax import measures
from skipjax._common import shown_tables as tables
from skipjax._common.shown_tables import Table
from skipjax.analysis.descent import at_train_loss
from skipjax.analysis.findings import Findings
from skipjax.analysis.ranking import TargetRanking, normalised, ok_runs
from skipjax.analysis.trust import trust_in
from skipjax.report import descent, figures, opening, papers
from skipjax.report.contents import Report
from skipjax.report.ranking import finding, trust_section
from skipjax.store.records import RunResult
from skipjax.store.results import Run, StoredStudy


def test_the_ranking_is_scipys_on_the_seed_means(results, findings):
    means = results.table.groupby(["variant", "topology"]).mean(numeric_only=True)
    ranking = findings.ranking
    assert ranking.measures["pbgc"].kendall == pytest.approx(stats.kendalltau(means.pbgc, means.gap).statistic)
    assert ranking.measures["wc"].spearman == pytest.approx(stats.spearmanr(means.wc, means.gap).statistic)
    assert ranking.yardsticks["skip count"].kendall == pytest.approx(stats.kendalltau(means.skips, means.gap).statistic)
    first, second = (results.table[results.table.seed == seed].gap for seed in (0, 1))
    assert ranking.halves.value == pytest.approx(stats.kendalltau(first, second).statistic)
    assert "parameters" in ranking.undefined


def test_skips_are_no_yardstick_if_some_networks_have_none_to_count(findings):
    runs = ok_runs(findings.study)
    assert "counting the skips" in finding(TargetRanking.of(runs, {"pbgc": "weights"}))
    runs = runs.assign(skips=runs.skips.where(runs.topology != "0,0,0"))
    assert "counting the skips" not in finding(TargetRanking.of(runs, {"pbgc": "weights"}))


def tables_in(blocks):
    for block in blocks:
        yield from [block] if isinstance(block, Table) else tables_in(getattr(block, "blocks", ()))


def table_named(findings, name):
    return {
        row[0]: row[1:] for table in tables_in(Report(findings).sections) if table.name == name for row in table.rows
    }


def test_the_opening_names_every_measure_that_is_clearly_right_or_backwards():
    gap = np.arange(20.0)
    runs = pd.DataFrame({"topology": gap.astype(str), "gap": gap, "seed": 0, "setup": "", "skips": 1, "train_loss": 0})
    runs = runs.assign(
        test_loss=gap, best=gap, good=gap + 3 * (gap % 2), coin=abs(gap - 9.4), bad=3 * (gap % 2) - gap, worst=-gap
    )
    said = finding(TargetRanking.of(runs, dict.fromkeys(["bad", "best", "coin", "good", "worst"], "weights")))
    assert "loss gap is best, with Kendall tau +1.00" in said and "Also clearly right: good." in said
    assert "the gap is smaller: worst, bad." in said and "coin" not in said


def test_the_answer_on_gaps_covers_both_and_the_test_error(findings):
    answer = " ".join(opening.gap_answer(findings))
    assert all(f"by their {target}" in answer for target in ("loss gap", "error gap", "test error"))
    assert "never by a predicted gap" in answer


@pytest.mark.parametrize("other", [{"task": "regression"}, {"name": "mine:mlp"}, {"name": "vit"}, {"block": "mine:B"}])
def test_the_papers_claims_are_tested_only_on_networks_like_theirs(folder, findings, with_model, other):
    manifest = findings.manifest
    changed = Findings(
        StoredStudy(folder, manifest.model_copy(update=other) if "task" in other else with_model(manifest, other))
    )
    assert papers.sections(findings) and not papers.sections(changed)


def test_the_paired_tests_subtract_the_rivals_tau(results, findings):
    means = results.table.groupby(["variant", "topology"]).mean(numeric_only=True)
    ours, rival = (stats.kendalltau(means[name], means.error_gap).statistic for name in ("pbgc", "log_psn"))
    assert table_named(findings, "claims")["tau of pbgc less tau of log_psn"][2].startswith(f"{ours - rival:+.2f}")


def test_the_reports_recovery_is_that_of_the_stored_weights(results, findings):
    evidence = [measures.skip_evidence(results.weights(run)) for run in results.table.run]
    expected = measures.skip_recovery(evidence, results.table.topology)
    assert table_named(findings, "skip-recovery")["all pairs"][0].startswith(f"{expected:.3f} [")


def test_the_normalised_plot_runs_from_the_smallest_gap_to_the_largest():
    means = pd.DataFrame(1.0, ["a", "b", "c"], list(measures.available())).assign(gap=[3, 1, 2], pbc=[10, 50, 20])
    upper, lower = figures.normalised_figure(normalised(means), {"a": "A", "b": "B", "c": "$C"}).axes
    assert {line.get_label(): list(line.get_ydata()) for line in upper.lines} == {
        "loss gap": [0, 0.5, 1],
        "pbc": [1, 0.25, 0],
    }
    assert [label.get_text() for label in lower.get_xticklabels()] == ["B", "\\$C", "A"]


def test_trust_leaves_out_incomplete_cells_and_undefined_measures():
    cell, seed = np.divmod(np.arange(40), 4)
    runs = pd.DataFrame(
        {"topology": cell.astype(str), "seed": seed, "skips": -cell, "gap": cell, "error_gap": -cell}, cell
    )
    runs = runs.assign(
        setup="",
        train_loss=0,
        train_error=0,
        test_error=cell,
        rising=cell + 0.1 * seed,
        falling=-cell,
        patchy=np.where(seed, cell, np.nan),
    ).iloc[1:]
    text, by_loss, by_error, by_test_error = trust_section(trust_in(runs, ["patchy", "falling", "rising"])).blocks
    assert "the 9 configurations" in text and "the 2 measures" in text
    assert by_loss.rows[1:3] == [
        ["rising", "+1.00 [+1.00, +1.00]", "100.0%"],
        ["counting the skips", "-1.00 [-1.00, -1.00]", "simple rival"],
    ]
    assert (by_error.rows[1][0], by_test_error.rows[1][0]) == ("falling", "rising")
    assert trust_in(runs[runs.seed == 1], ["rising"]) is None


def test_the_page_is_offline_and_names_stay_text(folder, hostile):
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert not re.search(r'(src|href)="(?!data:|#)', page)
    assert "<img src=x" not in page
    assert "fashion-mnist-sample" in page
    with (folder / "results.csv").open(newline="", encoding="utf-8") as file:
        assert next(csv.DictReader(file))["variant"] == f"'{hostile}"


def test_the_penalty_is_compared_seed_by_seed(results, findings, hostile):
    table = results.table[results.table.topology == "3,2,1"]
    plain, penalised = (table[table.variant == name].wc.to_numpy() for name in (hostile, "penalised"))
    section = descent.section(findings.descent)
    (row,) = [row for row in section.blocks[0].rows if row[1:3] == ["end", "correlation"]]
    low, high = stats.ttest_rel(penalised, plain).confidence_interval()
    assert row[5] == f"{(penalised - plain).mean():+.3f} [{low:+.3f}, {high:+.3f}]"
    assert (penalised < plain).all()
    errors = table.groupby("variant").test_error.mean()
    assert f"changes test error by {errors['penalised'] - errors[hostile]:+.2%}" in Report(findings).opening.headline


def test_matched_training_loss_interpolates_at_the_first_crossing(findings):
    history = {"train_loss": [2, 1, 0.5, 0.9], "test_loss": [2, 3, 5, 7], "test_error": [1] * 4, "rho": [[0, 2]] * 4}
    found = at_train_loss(
        Run("", findings.manifest.cells[0], RunResult.model_construct(history=history), None), "error", 0.75
    )
    assert found == {"train_loss": 0.75, "test_loss": 4, "test_error": 1, "rho": 1}


@pytest.mark.slow
def test_export_writes_every_format(cli, folder, results, hostile, tmp_path):
    assert cli("report", folder, "--export", tmp_path).code == 0
    assert (tmp_path / "ranking.pdf").read_bytes().startswith(b"%PDF")
    assert "$\\oops$" in (tmp_path / "curves.svg").read_text(encoding="utf-8")
    assert pd.read_csv(tmp_path / "cells.csv").configuration[0] == f"'{hostile} 0,0,0"
    assert {path.suffix for path in tmp_path.glob("ranking.*")} == {".csv", ".md", ".tex", ".svg", ".pdf", ".png"}

    runs = results.table[results.table.variant == "penalised"]
    matrices = pd.read_csv(tmp_path / "matrices.csv").query("configuration == 'penalised 3,2,1' and pairing == 'flow'")
    R = np.mean([measures.correlation_matrix(results.weights(run), "flow") for run in runs.run], axis=0)
    np.testing.assert_allclose(matrices.pivot(index="row", columns="column", values="R"), R, rtol=1e-5)
    curves = pd.read_csv(tmp_path / "curves.csv").query("configuration == 'penalised 3,2,1' and epoch == 6")
    ends = curves.set_index("curve").value
    assert (ends.test_loss, ends.rho_2) == pytest.approx((runs.test_loss.mean(), R[1, 1]), rel=1e-4)


def test_names_stay_text_in_each_export():
    table = Table("t", ["a_b", "n"], [["[x](y) <b>|\n\\input{z} 5%", "-1"]])
    assert tables.to_markdown(table).splitlines()[2] == r"| [x\](y) \<b\>\| \\input{z} 5% | -1 |"
    assert tables.to_latex(table).splitlines()[6] == (
        r"{[}x{]}(y) \textless{}b\textgreater{}\textbar{} \textbackslash{}input\{z\} 5\% & -1 \\"
    )
    frame = pd.DataFrame({"@name": ["=A1", "-0.5", "-2+3", None], "value": [-1.0, np.nan, 2, 3]})
    assert tables.frame_to_csv(frame) == "'@name,value\n'=A1,-1.0\n-0.5,\n'-2+3,2.0\n,3.0\n"


@pytest.mark.slow
def test_a_read_only_store_is_reported_elsewhere(cli, folder, tmp_path, monkeypatch):
    root, opened = folder, Path.open

    def refusing(path, mode="r", *rest, **options):
        # Permissions would not stop a test that runs as root.
        if "w" in mode and path.is_relative_to(root):
            raise OSError(errno.EROFS, "Read-only file system")
        return opened(path, mode, *rest, **options)

    monkeypatch.setattr(Path, "open", refusing)
    assert "--export" in cli("report", root).err
    assert cli("report", root, "--export", tmp_path).code == 0
    assert (tmp_path / "results.csv").read_bytes() == (root / "results.csv").read_bytes()
    assert "What predicts the gap" in (tmp_path / "report.html").read_text(encoding="utf-8")
