"""The validation share, and which held-out examples count as related."""

import numpy as np
import pandas as pd
import pytest

from skipjax.data import DataSpec
from skipjax.errors import SkipjaxError

X = np.random.default_rng(0).normal(size=(1000, 3))
Y = (X[:, 0] > 0).astype(int)
TABLE = pd.DataFrame(X, columns=list("abc")).assign(label=Y)


@pytest.mark.parametrize(("train_size", "sizes"), [(None, (720, 80)), (100, (100, 80)), (800, (720, 80))])
def test_auto_sets_a_tenth_aside(train_size, sizes):
    data = DataSpec(arrays=(X, Y), validation_size="auto", train_size=train_size).load()
    assert (len(data.train.y), len(data.validation.y)) == sizes
    assert any("come out of data.train_size" in note for note in data.sampling.notes) == (train_size == 800)


def test_auto_takes_your_own_validation_set_whole():
    parts = {"train": slice(500), "val": slice(500, 800), "test": slice(800, None)}
    arrays = {f"{name}_{part}": array[rows] for part, rows in parts.items() for name, array in (("x", X), ("y", Y))}
    data = DataSpec(arrays=arrays, validation_size="auto").load()
    assert (len(data.train.y), len(data.validation.y)) == (500, 300)


def test_a_group_is_one_unit():
    data = DataSpec(arrays=TABLE.assign(patient=np.arange(1000) % 200), target="label", group="patient").load()
    assert np.bincount(data.sampling.units["test"]).tolist() == [5] * 40


def test_rows_in_time_form_spans_whatever_their_order_in_the_file():
    day = np.random.default_rng(1).permutation(1000)
    data = DataSpec(arrays=TABLE.assign(day=day), target="label", time="day").load()
    assert data.sampling.units["test"].tolist() == ((day[day >= 800] - 800) // 14).tolist()


def test_rows_of_text_form_spans():
    data = DataSpec(arrays=np.random.default_rng(0).integers(50, size=9000), task="language", context=9).load()
    units = data.sampling.units["test"]
    assert (np.diff(units) >= 0).all() and 8 <= units.max() <= 12


@pytest.mark.parametrize("size", ["AUTO", 0.1, -1])
def test_a_bad_validation_size_names_what_it_takes(size):
    with pytest.raises(SkipjaxError, match=r'validation_size.* is no size; give a number of examples, .* or "auto"'):
        DataSpec.from_dict({"validation_size": size})
