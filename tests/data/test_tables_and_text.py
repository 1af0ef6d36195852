import numpy as np
import pandas as pd
import pytest

from skipjax.data import DataSpec
from skipjax.errors import SkipjaxError
from skipjax.objectives import PADDING

FRAME = pd.DataFrame(
    {
        "size": np.arange(20) + 0.5,
        "kind": ["flat", "house", "barn", "flat"] * 5,
        "price": 1000.25 + np.arange(20) ** 2,
        "sold": ["yes", "no"] * 10,
    }
)
TEXT = "".join(np.random.default_rng(0).choice(list("ab é\n"), 200))


def table(tmp_path, frame=FRAME, saving=None, **settings):
    frame.to_csv(tmp_path / "t.csv", **{"index": False} | (saving or {}))
    return DataSpec(**{"path": str(tmp_path / "t.csv"), "task": "regression", "target": "price"} | settings).load()


def text(tmp_path, content=TEXT, **settings):
    (tmp_path / "t.txt").write_bytes(content.encode() if isinstance(content, str) else content)
    return DataSpec(path=str(tmp_path / "t.txt"), task="language", **{"context": 8} | settings).load()


def test_a_table_keeps_its_rows_together_and_text_becomes_categories(tmp_path):
    data = table(tmp_path, ignore="sold")
    assert data.feature_names == ("size", "kind = barn", "kind = flat", "kind = house")
    assert (len(data.train.y), len(data.test.y)) == (16, 4)
    x, y = (np.concatenate(parts) for parts in zip(data.train, data.test, strict=True))
    rows = FRAME.iloc[x[:, 0].astype(int)]
    assert sorted(rows.index) == list(range(20))
    np.testing.assert_array_equal(y[:, 0], rows.price)
    np.testing.assert_array_equal(x[:, 1:], pd.get_dummies(rows.kind))
    np.testing.assert_allclose(data.unscale(np.zeros((1, 1))), data.train.y.mean(), rtol=1e-6)


def test_the_split_follows_the_seed(tmp_path):
    assert table(tmp_path).digest == table(tmp_path).digest != table(tmp_path, seed=1).digest
    assert len(table(tmp_path, test_share=0.5).test.y) == 10


def test_a_table_gives_the_same_examples_however_it_was_saved(tmp_path):
    FRAME.to_parquet(tmp_path / "t.parquet")
    FRAME.to_csv(tmp_path / "t.csv.gz", index=False)
    FRAME.set_index(FRAME.index * 3 % 7).to_parquet(tmp_path / "indexed.parquet")
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        pd.DataFrame({"notes": ["none"]}).to_excel(book, sheet_name="About")
        FRAME.to_excel(book, sheet_name="Houses", index=False, startrow=2, startcol=1)
    common = {"task": "regression", "target": "price"}
    found = [
        *(
            DataSpec(path=str(tmp_path / name), **common).load()
            for name in ("t.parquet", "indexed.parquet", "t.csv.gz", "t.xlsx")
        ),
        DataSpec(arrays=FRAME, **common).load(),
        table(tmp_path, saving={"sep": ";", "decimal": ",", "encoding": "utf-8-sig", "lineterminator": "\r\n"}),
        table(tmp_path, saving={"sep": "\t", "index": True}),
    ]
    assert {data.digest for data in found} == {table(tmp_path).digest}


def test_a_class_or_several_quantities_as_the_target(tmp_path):
    assert table(tmp_path, task="classification", target="sold").class_names == ("no", "yes")
    both = table(tmp_path, target=["price", "size"])
    assert (both.class_names, both.train.y.shape, len(both.feature_names)) == (("price", "size"), (16, 2), 5)


def spoilt(column, value):
    frame = FRAME.astype(object)
    frame.loc[5, column] = value
    return frame


def test_one_category_in_two_spellings(tmp_path, caplog):
    accented = spoilt("kind", "cafe\N{COMBINING ACUTE ACCENT}").replace("house", "café")
    assert table(tmp_path, accented).feature_names[1:4] == ("kind = barn", "kind = café", "kind = flat")
    assert not caplog.text
    table(tmp_path, spoilt("kind", "House."))
    assert "'House.' and 'house' in column 'kind' count as different" in caplog.text


@pytest.mark.parametrize(
    ("frame", "settings", "message"),
    [
        (spoilt("size", "inf"), {}, "'size' on line 7 is not finite"),
        (spoilt("sold", "Yes"), {"task": "classification", "target": "sold"}, "'Yes' and 'yes' .* may be one class"),
        (spoilt("size", "large"), {}, "'large' in column 'size' on line 7"),
        (FRAME, {"target": "prize"}, "'prize'.*price"),
        (FRAME, {"ignore": "colour"}, "no column 'colour'"),
        (FRAME, {"target": None}, "name the column"),
        (FRAME, {"target": "sold"}, "column 'sold' on line 2"),
        (FRAME, {"context": 4}, "data.context does not apply"),
        (spoilt("kind", None), {"group": "kind"}, "'kind' has no value on line 7"),
    ],
)
def test_bad_tables(tmp_path, frame, settings, message):
    with pytest.raises(SkipjaxError, match=message):
        table(tmp_path, frame, **settings)


def test_text_is_held_out_in_spans_and_each_token_is_predicted_once(tmp_path):
    data = text(tmp_path, validation_size=3)

    def spelt(tokens):
        return "".join(data.class_names[token] for token in tokens.ravel() if token != PADDING)

    assert [spelt(split.y) for split in (data.train, data.validation, data.test)] == [
        TEXT[1:161],
        TEXT[161:180],
        TEXT[181:],
    ]
    assert spelt(data.train.x) == TEXT[:160]


def test_text_as_windows_saves_it_and_as_bytes(tmp_path):
    assert text(tmp_path, TEXT.replace("\n", "\r\n").encode("utf-8-sig")).digest == text(tmp_path).digest
    data = text(tmp_path, unit="bytes")
    assert (data.vocabulary, bytes(data.train.x[0].tolist())) == (256, TEXT.encode()[:8])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("short", "has 5 tokens, and a context of 8 needs 9"),
        (TEXT[:50], "the test part of t.txt has 5 tokens"),
        (TEXT.encode("utf-16"), "not UTF-8"),
        (TEXT.encode("latin-1"), "not UTF-8"),
    ],
)
def test_bad_text(tmp_path, content, message):
    with pytest.raises(SkipjaxError, match=message):
        text(tmp_path, content)


def test_rows_of_tokens_with_padding_on_either_side(tmp_path):
    rows = np.array([[5, 6, 7, 0], [0, 0, 3, 4]])
    np.savez(tmp_path / "t.npz", x_train=rows, x_test=rows)
    data = DataSpec(path=str(tmp_path / "t.npz"), task="language", pad=0).load()
    assert data.train.x.tolist() == [[5, 6, 7], [3, 4, 0]]
    assert data.train.y.tolist() == [[6, 7, PADDING], [4, PADDING, PADDING]]
    assert data.vocabulary == 8


def test_an_end_token_that_doubles_as_padding_stays_a_target():
    rows = np.array([[1, 2, 9, 3, 9, 9, 9], [4, 9, 5, 6, 7, 8, 9]])
    for arrays in ({"x_train": rows}, {"x_train": rows[:, :-1], "y_train": rows[:, 1:]}):
        both = arrays | {name.replace("train", "test"): array for name, array in arrays.items()}
        data = DataSpec(arrays=both, task="language", pad=9).load()
        assert data.train.y.tolist() == [[2, 9, 3, 9, PADDING, PADDING], [9, 5, 6, 7, 8, 9]]
    alone = {"x_train": np.array([[1, 2, 9, 9], [1, 9, 9, 9]]), "x_test": np.array([[2, 1, 9, 9]])}
    assert DataSpec(arrays=alone, task="language", pad=9, pad_ends=True).load().train.y[0].tolist() == [2, 9, PADDING]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (np.ones(100), "give whole numbers"),
        (np.array([[1, 2], [3, -1], [1, 2]]), "row 1 .* no token to predict"),
        (np.array([1, 2, 10**9] * 50), "row 2 .* holds the token 1000000000"),
        (dict.fromkeys(["x_train", "y_train", "x_test", "y_test"], np.eye(3, dtype=int)), "y is x itself"),
    ],
)
def test_bad_tokens(arrays, message):
    with pytest.raises(SkipjaxError, match=message):
        DataSpec(arrays=arrays, task="language").load()


def test_a_changed_copy_of_shakespeare_is_refused(tmp_path):
    (tmp_path / "input.txt").write_text(TEXT * 10, encoding="utf-8")
    with pytest.raises(SkipjaxError, match="checksum"):
        DataSpec(name="tiny-shakespeare", path=str(tmp_path)).load()
