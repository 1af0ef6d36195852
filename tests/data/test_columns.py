"""What is made of each column of a table."""

import jax
import numpy as np
import pandas as pd
import pytest

from skipjax.data import DataSpec, one_hot
from skipjax.data.dataset import describe_reading
from skipjax.data.one_hot import OneHot
from skipjax.errors import SkipjaxError
from skipjax.models import ModelSpec
from skipjax.training import Recipe, train

ROWS = 120
NOISE = np.random.default_rng(0).normal(size=ROWS)
LABELS = np.random.default_rng(1).integers(2, size=ROWS)


@pytest.fixture
def load(tmp_path):
    """A table with one more column, "c", which is given as its cells. The first feature tells the rows apart."""

    def load(cells, labels=LABELS, name="c", **settings):
        rows = {
            "row": np.arange(ROWS) + 0.5,
            name: np.resize(np.array(cells, object), ROWS),
            "y": np.resize(labels, ROWS),
        }
        pd.DataFrame(rows).to_csv(tmp_path / "t.csv", index=False)
        return DataSpec(path=str(tmp_path / "t.csv"), target="y", **settings).load()

    return load


def in_file_order(data):
    """The features after the first."""
    x = np.concatenate([data.train.x, data.test.x]).astype(float) + (0 if data.offset is None else data.offset)
    return x[np.argsort(x[:, 0]), 1:]


@pytest.mark.parametrize(
    ("cells", "values", "settings"),
    [
        (["$1,200.50", "-$3", "($40)", "$1,000"], [1200.5, -3, -40, 1000], {}),
        (["$1,200", "$950"], [1200, 950], {}),
        (["1.200,50 €", "3 €"], [1200.5, 3], {"decimal": "comma", "ignore": []}),
        (["12 kg", "0.5kg", "7"], [12, 0.5, 7], {}),
        (["36 months", "60 months"], [36, 60], {}),
        (["12.5%", "3%"], [0.125, 0.03], {}),
        (["1970-01-03", "1970-01-02T12:00:00", "1970-01-02 01:00+01:00"], [2, 1.5, 1], {}),
        (["13/01/1970", "02/01/1970"], [12, 1], {}),
        (["01/13/70", "02/01/70"], [12, 31], {}),
        (["02.01.1970", "01.02.1970"], [1, 31], {}),
        (["02/01/1970", "01/02/1970 6:00 PM"], [31, 1.75], {"dates": "month-first"}),
        (["3 Jan 1970", "February 1, 1970"], [2, 31], {}),
        (["06:30", "18:00:00"], [6.5, 18], {}),
        (["007", "012"], [7, 12], {"numbers": ["c"]}),
    ],
)
def test_prices_units_and_dates_become_numbers(tmp_path, cells, values, settings):
    table = pd.DataFrame({"row": np.arange(ROWS) + 0.5, "c": np.resize(cells, ROWS), "y": LABELS})
    data = DataSpec(arrays=table, target="y", **settings).load()
    assert data.feature_names == ("row", "c")
    np.testing.assert_allclose(in_file_order(data)[: len(values), 0], values, rtol=1e-6)


@pytest.mark.parametrize(
    ("cells", "values", "settings"),
    [
        (["NA", "EU", "AS"], ("AS", "EU", "NA"), {}),
        (["+", "-"], ("+", "-"), {}),
        (["None", "NA"], ("NA", "None"), {}),
        (["01", "1", "001"], ("001", "01", "1"), {}),
        (["1.10", "1.1", "10", "9", "9.0"], ("1.1", "1.10", "9", "10"), {"categories": ["c"]}),
        (["1st", "2nd", "3rd"], ("1st", "2nd", "3rd"), {}),
        (["10-19", "20-29"], ("10-19", "20-29"), {}),
        (["a", "", "?", "N/A", "unknown"], ("", "a"), {"missing": ["unknown"]}),
    ],
)
def test_codes_keep_their_spelling(load, cells, values, settings):
    data = load(cells, **settings)
    assert data.columns[1].values == values
    assert (in_file_order(data).sum(axis=1) == 1).all()


@pytest.mark.parametrize(
    ("marker", "settings"), [("", {}), ("?", {}), ("NA", {}), (-999, {"missing": [-999]}), (0, {"missing": {"c": [0]}})]
)
def test_a_missing_number_is_the_training_median_and_sets_an_indicator(load, marker, settings):
    data = load([marker if row % 3 else 1 + row**2 / 7 for row in range(ROWS)], train_size=60, **settings)
    assert data.feature_names == ("row", "c", "c is missing")
    for split in (data.train, data.test):
        np.testing.assert_array_equal(split.x[:, 2], split.x[:, 0] // 1 % 3 > 0)
        present = data.train.x[data.train.x[:, 2] == 0, 1]
        np.testing.assert_allclose(split.x[split.x[:, 2] == 1, 1], np.median(present), rtol=1e-6)
    assert f"c (80 missing, filled with {np.median(present):.4g}"[:-1] in describe_reading(data)[0]


@pytest.mark.parametrize(
    ("labels", "classes", "settings"),
    [
        (["0", "1", "?"], ("0", "1"), {}),
        (["0", "1", "NA"], ("0", "1"), {}),
        (["no", "yes", ""], ("no", "yes"), {}),
        (["no", "yes", "NA"], ("no", "yes"), {"missing": ["NA"]}),
        (["no", "yes", "NA"], ("NA", "no", "yes"), {"categories": ["y"]}),
        (["EU", "APAC", "NA"], ("APAC", "EU", "NA"), {}),
        (["+", "-", "0"], ("+", "-", "0"), {}),
    ],
)
def test_a_missing_label_is_no_class(load, caplog, labels, classes, settings):
    data = load(NOISE, labels, **settings)
    assert (data.class_names, len(in_file_order(data))) == (classes, 40 * len(classes))
    assert ("left out 40 rows" in caplog.text) == (len(classes) == 2)


@pytest.mark.parametrize(
    ("cells", "labels", "message"),
    [
        ([31, 45, -999, 52], LABELS, "'-999' in column 'c' on line 4 .* add -999 to data.missing"),
        ([3.1, 4.5, 9999], LABELS, "add 9999 to data.missing"),
        (NOISE, [0, 1, -99], "'-99' in column 'y'"),
        (NOISE, ["no", "yes", "NA"], "'NA' in column 'y' on line 4 may be a class or a missing label"),
        (["01/02/2024", "03/04/2024"], LABELS, "may have its day or its month first"),
        (["2024-01-02", "2024-01-03", "2024-13-01"], LABELS, "'2024-13-01' in column 'c' on line 4 is not a date"),
        ([f"{k} {'kg' if k % 2 else 'lb'}" for k in range(40)], LABELS, "different units"),
        (["unknown" if k % 3 else k / 7 for k in range(ROWS)], LABELS, "'unknown' in column 'c' .* data.missing"),
        (np.cumsum(np.arange(ROWS) % 7 + 5), np.sort(LABELS), "runs in order down a table that is sorted"),
    ],
)
def test_what_is_ambiguous_is_asked_about(load, cells, labels, message):
    with pytest.raises(SkipjaxError, match=message):
        load(cells, labels)


def test_a_large_value_among_other_large_ones_is_no_sentinel(load):
    assert in_file_order(load([0, 41310, 99999])).max() == 99999
    assert in_file_order(load([31, 45, -999], numbers=["c"])).min() == -999


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("Id", np.arange(ROWS) + 1),
        ("n", np.random.default_rng(0).permutation(ROWS) + 5000),
        ("kept", np.sort(np.random.default_rng(0).permutation(3 * ROWS)[:ROWS])),
        ("tens", 10 * np.random.default_rng(0).permutation(ROWS)),
        ("flawed", ["", 2, 2, *range(3, ROWS)]),
        ("CustomerID", np.random.default_rng(0).integers(10**8, size=ROWS)),
        ("name", [f"case {k}x" for k in range(ROWS)]),
        ("Unnamed: 0", np.arange(ROWS) % 60),
    ],
)
def test_an_identifier_is_left_out_and_named(load, caplog, name, cells):
    data = load(cells, np.sort(LABELS), name)
    assert data.feature_names == ("row",) and f"{name!r} (it only tells the rows apart)" in caplog.text
    assert f"Left out: {name} (it only tells the rows apart)" in describe_reading(data)


@pytest.mark.parametrize("cells", [NOISE, np.arange(ROWS) % 5, np.random.default_rng(0).integers(10**6, size=ROWS)])
def test_a_real_feature_called_index_stays(load, cells):
    assert load(cells, name="index").feature_names == ("row", "index")


def test_a_counter_among_arrays_is_left_out_only_if_it_gives_the_target_away():
    x = np.column_stack([np.arange(ROWS), NOISE])
    assert DataSpec(arrays=(x, np.sort(LABELS))).load().train.x.shape[1] == 1
    assert DataSpec(arrays=(x, np.sort(LABELS)), numbers=["0"]).load().train.x.shape[1] == 2
    assert DataSpec(arrays=(x, LABELS)).load().train.x.shape[1] == 2


def test_the_first_edition_also_loses_a_counter_that_gives_the_target_away(load):
    assert load(np.arange(ROWS), np.sort(LABELS), edition=1).feature_names == ("row",)
    assert load(np.arange(ROWS), edition=1).feature_names == ("row", "c")


@pytest.mark.parametrize(
    ("text", "outcome"),
    [
        ('a,note,y\n1.5,"1 High St, Flat 2\nLeeds, UK",0\n2.5,b,1\n3.5,b,0\n4.5,b,1\n5.5,b,0\n', 5),
        ('a, note, y\n1.5, "x, y", 0\n2.5, "x, y", 1,,\n\n3.5, "b", 0\n4.5, b, 1\na,note,y\n5.5, b, 0', 5),
        ('a,note,y\n1.5,"b,0\n2.5,b",1\n3.5,b,0\n4.5,b,1\n5.5,b,0\n', "quoted cell on line 2 holds whole rows"),
        ('a,note,y\n1.5,"x\ny",0\n\n2.5,b,1\n3.5,b\n', "line 6 has 2 cells"),
        ("a,note,y\n1.5,b,1\n2.5,b,2\n,Subtotal,3\n3.5,b,1\n4.5,b,2\n5.5,b,1\n6.5,b,2\n", r"line 4 \('Subtotal'\)"),
        ("a,note,y\n1.5,b,1\n2.5,b,2\n3.5,b,4\n,,7\n", "line 5 holds the sum"),
    ],
)
def test_quotes_ragged_rows_and_totals(tmp_path, text, outcome):
    (tmp_path / "t.csv").write_text(text)
    spec = DataSpec(path=str(tmp_path / "t.csv"), target="y", task="regression")
    if isinstance(outcome, str):
        with pytest.raises(SkipjaxError, match=outcome):
            spec.load()
    else:
        data = spec.load()
        assert (len(in_file_order(data)), len(data.columns[1].values)) == (outcome, 2)


def test_a_wide_category_is_held_packed_and_trains_as_if_it_were_not(load, monkeypatch):
    cells, settings = [f"t{k % 30}" for k in range(ROWS)], {"categories": ["c"], "validation_size": 20}
    plain = load(cells, **settings)
    monkeypatch.setattr(one_hot, "_MOST_BYTES_SPELT_OUT", 0)
    packed = load(cells, **settings)
    assert isinstance(packed.train.x, OneHot) and packed.train.x.packed.shape[1] == 2
    assert packed.digest == plain.digest
    np.testing.assert_array_equal(packed.train.x[3], plain.train.x[3])
    np.testing.assert_allclose(jax.jit(packed.scale)(packed.test.x), plain.scale(plain.test.x), rtol=1e-5)
    model, recipe = ModelSpec(width=4, depth=3).build(2), Recipe(steps=3, batch_size=8)
    first, second = (train(model, data, recipe, [0])[0].metrics for data in (plain, packed))
    assert first == pytest.approx(second, rel=1e-5, nan_ok=True)
