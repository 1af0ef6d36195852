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


def test_the_best_of_many_columns_is_not_called_clear_for_its_interval_alone(cli):
    said = cli("rank", TABLES / "jin-cifar10.csv", "--gap", "gap").said
    assert said.startswith("No column clearly rises with gap; the best is pbc, with Kendall tau +0.61 [+0.")
    assert "Among 7 columns, one may do that well by luck." in said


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


def varied_sweep(rate="training.rate", extra="status,run"):
    """Within each rate the measure falls as the gap rises, but the rate moves both far more."""
    rows = [
        f"t{k},{seed},{level},{10 * level - k + seed},{10 * level + k},{10 * level + k},ok,r"
        for level in range(4)
        for k in range(3)
        for seed in (0, 1)
    ]
    return "\n".join([f"topology,seed,{rate},pb,gap,test_loss,{extra}", *rows])


def test_averaging_a_sweep_keeps_its_settings_apart_and_ranks_no_outcome(rank):
    found = json.loads(rank(varied_sweep(), "--json", "--average").out)
    assert list(found["measures"]) == ["pb"] and found["settings"] == ["training.rate"]
    # 12 of the 66 pairs of cells share a rate, and those are the discordant ones.
    assert (found["measures"]["pb"]["n"], found["measures"]["pb"]["kendall"]) == (12, pytest.approx(42 / 66))
    assert "held-out" in found["skipped"]["test_loss"]
    assert list(json.loads(rank(varied_sweep(), "--json", "--measure", "test_loss").out)["measures"]) == ["test_loss"]


def test_a_setting_that_nobody_named_is_not_averaged_away(rank):
    table = varied_sweep("lr", "a,b")
    assert "--hyper" in rank(table, "--average").err and "too narrow" in rank(table).err
    for options, tau in ((("--hyper", "lr"), 42 / 66), (("--group", "topology"), -1)):
        found = json.loads(rank(table, "--average", "--json", *options).out)
        assert found["measures"]["pb"]["kendall"] == pytest.approx(tau)


@pytest.mark.parametrize(("column", "options"), [("topology", ()), ("mask", ("--group", "mask"))])
def test_names_that_are_equal_as_numbers_stay_apart(rank, column, options):
    rows = [f"{name},{seed},{k},{k}" for k, name in enumerate(["1", "01", "001", "10", "010"]) for seed in (0, 1)]
    found = json.loads(rank("\n".join([f"{column},seed,m,gap", *rows]), "--average", "--json", *options).out)
    assert found["measures"]["m"]["n"] == 5


@pytest.mark.parametrize("delimiter", ";\t|")
def test_a_point_before_three_digits_is_ambiguous_wherever_commas_could_be_decimal(rank, delimiter):
    assert "'1.050' on line 3" in rank("m,gap\n950,1\n1.050,2\n1.150,3\n".replace(",", delimiter)).err


@pytest.mark.parametrize("label", ["Mean of all", "Average (n = 5)", "avg", "Overall mean", "TOTAL:"])
def test_a_summary_row_is_named(rank, label):
    assert f"line 7 ({label!r})" in rank(CLEAN + f"{label},1,7,0.4\n").err


def test_a_mean_in_place_of_a_seed_is_a_summary(rank):
    assert "line 4" in rank("topology,seed,m,gap\n" + "a,0,1,1\na,1,2,2\na,mean,1.5,1.5\n" * 3).err


def test_avg_can_be_a_value_and_an_index_is_no_measure(rank):
    rows = [f"{pooling},{k},{k},{k}" for k, pooling in enumerate(["max", "avg", "max", "avg", "max"])]
    found = json.loads(rank("\n".join(["pooling,Unnamed: 0,m,gap", *rows]), "--json").out)
    assert (found["rows"], list(found["measures"]), found["skipped"]["Unnamed: 0"]) == (5, ["m"], "index")


def test_a_sparse_column_does_not_hide_a_clear_one(rank):
    rows = [f"{at if at < 4 else ''},{at + 2 * (at % 2)},{at}" for at in range(30)]
    assert "full rises most surely" in rank("\n".join(["sparse,full,gap", *rows])).out
