import json
from pathlib import Path

import pytest

TABLES = Path(__file__).parents[1] / "stats" / "tables"  # rows as printed in the two papers
CLEAN = "name,norm,flat,gap\na,1.5,7,0.1\nb,1200.25,7,0.4\nc,2.5e3,7,0.3\nd,,7,0.2\ne,9e170,7,0.9\n"


@pytest.fixture
def rank(cli, tmp_path):
    def run(content, *options):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return cli("rank", path, "--gap", "gap", "--resamples", 50, *options)

    return run


@pytest.mark.parametrize(
    ("name", "published"),
    [
        # Concordant less discordant pairs, of 36. Rounding ties two parameter counts, so that column is left out.
        ("jin-cifar10", {"pfn": 6 / 36, "psn": 6 / 36, "sosp": 16 / 36, "pb": 12 / 36, "pbc": 22 / 36, "wc": 12 / 36}),
        ("architectures", {"pfn": 2 / 3, "psn": 2 / 3, "parameters": -1, "pb": -1 / 3, "pbc": 0, "pbgc": 2 / 3}),
    ],
)
def test_published_tau_is_reproduced(rank, name, published):
    measures = json.loads(rank((TABLES / f"{name}.csv").read_text(), "--json").out)["measures"]
    assert {column: measures[column]["kendall"] for column in published} == pytest.approx(published)
    assert all(0 < scores["dcor"] < 1 for scores in measures.values())


def test_each_column_reports_its_own_holes_and_constants(rank):
    found = json.loads(rank(CLEAN, "--json").out)
    norm, flat = found["measures"]["norm"], found["measures"]["flat"]
    assert (norm["n"], norm["dropped"], norm["kendall"]) == (4, 1, pytest.approx(2 / 3))
    assert (flat["ties"], flat["kendall"], flat["note"]) == (5, None, "constant")
    assert found["skipped"] == {"name": "text"}


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t").replace("gap", "GAP"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
        "Results, March\n,,,\n" + CLEAN.replace("\nc", "\n\n,,,\nc"),
        CLEAN.replace("1200.25", '"1,200.25"').replace("d,,", "d,#N/A,").replace("0.9", "90%"),
        CLEAN.replace(",", " , ").replace("\n", ",\n"),
    ],
)
def test_a_table_as_a_spreadsheet_saves_it_gives_the_same_result(rank, saved):
    assert rank(saved, "--json") == rank(CLEAN, "--json")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.replace("gap", "gaps"), "did you mean 'gaps'"),
        (CLEAN.replace("flat", "norm"), "two columns 'norm'"),
        (CLEAN.replace("0.4", "oops"), "'oops' in column 'gap' on line 3"),
        (CLEAN.replace("1.5", "1,5"), "line 2 has 5 cells"),
        (CLEAN.replace("1.5", '"1,5"'), "decimal comma"),
        (CLEAN + "Total,1,35,1.9\n", "line 7"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        ("norm;gap\n1.200;1\n950;2\n3;3\n", "--decimal"),
        ("norm,gap\n", "no rows"),
        ("", "no row names"),
    ],
)
def test_a_table_that_cannot_be_read_gets_one_line_with_the_cause(rank, content, cause):
    outcome = rank(content)
    assert outcome.code == 1 and cause in outcome.err and outcome.err.count("\n") == 1


def test_the_user_settles_an_ambiguous_mark(rank):
    for mark, tau in (("point", 1 / 3), ("comma", -1)):
        found = json.loads(rank("norm;gap\n1.200;1\n950;2\n3;3\n", "--decimal", mark, "--json").out)
        assert found["measures"]["norm"]["kendall"] == pytest.approx(tau)


def test_a_stray_word_is_named_and_markup_stays_text(rank):
    outcome = rank(CLEAN.replace("1.5", "oops").replace("flat", "[red]x[/red]"))
    assert "'oops' in column 'norm' on line 2" in outcome.out and "[red]x[/red]" in outcome.out


def test_a_sweeps_results_are_grouped_and_diverged_runs_left_out(rank):
    names = ["0,0,0", "1,0,0(3)", "1,1,1(2)", "3,2,1"]
    rows = [f'"{name}",{seed},ok,{k + seed / 4},{k + seed / 8}' for k, name in enumerate(names) for seed in (0, 1)]
    table = "\n".join(["topology,seed,status,gap,pb", *rows, '"0,0,0",2,diverged,99.0,-5.0'])
    found = json.loads(rank(table, "--json").out)
    assert (found["group"], found["diverged"], list(found["measures"])) == ("topology", 1, ["pb"])
    assert (found["measures"]["pb"]["n"], found["measures"]["pb"]["kendall"]) == (8, 1)
    assert json.loads(rank(table, "--json", "--average").out)["measures"]["pb"]["n"] == 4


def test_named_hyperparameters_add_the_conditional_scores(rank):
    table = "hp.a,hp.b,m,gap\n0.1,x,1,1\n0.10,y,1,2\n0.2,x,2,3\n0.2,y,2,4\n"
    found = json.loads(rank(table, "--hyper", "hp.*", "--json").out)["measures"]
    assert list(found) == ["m"]
    assert (found["m"]["granulated_kendall"], found["m"]["sign_error_mean"], found["m"]["cmi"]) == (0.5, 0.25, 0)
    assert "granulated Kendall" in rank(table, "--hyper", "hp.a,hp.b").out
