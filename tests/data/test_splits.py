"""Nothing related ends up on two sides of a split."""

import numpy as np
import pandas as pd
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

from skipjax.data import DataSpec
from skipjax.errors import SkipjaxError


def rng(seed=0):
    return np.random.default_rng(seed)


def inputs(data):
    """Each split's different inputs."""
    return {name: {row.tobytes() for row in np.asarray(split.x)} for name, split in data.splits.items()}


def assert_apart(sides):
    assert sum(map(len, sides.values())) == len(set.union(*sides.values()))


def save_images(folder, images, labels, names=None):
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        file = folder / f"class{label}" / f"{names[index] if names else ''}{index}.png"
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(file)


def visits(patients=100, each=6):
    """A patient's visits are alike, and share a label."""
    who = np.repeat(np.arange(patients), each)
    x = rng().normal(size=(patients, 4))[who] + rng(1).normal(size=(len(who), 4)) / 10
    return pd.DataFrame(x, columns=list("abcd")).assign(who=who, label=rng(2).integers(2, size=patients)[who])


@pytest.mark.parametrize("edition", [1, 2])
@pytest.mark.parametrize("kind", ["table", "table with ids", "coarse table", "arrays", "images", "tokens"])
def test_copies_stay_on_one_side(tmp_path, kind, edition):
    rows, labels = rng().permutation(np.tile(np.arange(60), 4)), rng().integers(2, size=60)
    numbers, pixels = rng().normal(size=(60, 5)), rng().integers(0, 256, (60, 4, 4), np.uint8)
    table = pd.DataFrame(numbers[rows]).assign(label=labels[rows])
    if kind == "images":
        save_images(tmp_path, pixels[rows], labels[rows])
    settings = {
        "table": {"arrays": table, "target": "label"},
        "table with ids": {"arrays": table.assign(key=[f"k{row}" for row in range(240)]), "target": "label"},
        "coarse table": {"arrays": (rng().integers(2, size=(60, 7))[rows], labels[rows])},
        "arrays": {"arrays": (numbers[rows], labels[rows])},
        "images": {"path": str(tmp_path)},
        "tokens": {"arrays": pixels.reshape(60, -1)[rows], "task": "language"},
    }[kind]
    data = DataSpec(**settings, validation_size=30, edition=edition).load()
    assert_apart(inputs(data))
    assert sum(len(split.y) for split in data.splits.values()) == 240
    assert 30 <= len(data.validation.y) < 45 and 20 < len(data.test.y) < 80
    assert data.sampling.counted["test"].sum() == len(inputs(data)["test"])


def test_rows_that_repeat_by_chance_are_split_as_any_others():
    x = np.column_stack([rng().integers(3, size=2000), rng(1).random(2000) < 0.3, rng(2).integers(7, size=2000)])
    y = (x.sum(axis=1) + (rng(3).random(2000) < 0.1)) % 2
    data = DataSpec(arrays=(x, y)).load()
    assert len(data.test.y) == data.sampling.counted["test"].sum() == 400
    assert inputs(data)["test"] <= inputs(data)["train"] and "independent observations" in data.sampling.notes[0]
    assert_apart(inputs(DataSpec(arrays=(x, y), repeats="copies").load()))


def test_an_old_folders_split_stays_if_its_leak_is_slight():
    x = rng().normal(size=(2000, 3))
    x[1000:1006] = x[:6]
    kept, clean = (
        DataSpec(arrays=(a, a[:, 0]), task="regression", edition=1).load()
        for a in (x, x + np.arange(2000)[:, None] * 1e-4)
    )
    np.testing.assert_allclose(kept.test.x, clean.test.x, atol=0.21)
    assert_apart(inputs(DataSpec(arrays=(x, x[:, 0]), task="regression").load()))


def test_the_order_of_a_tables_rows_changes_no_split():
    table = visits().drop(columns="who")
    loaded = [
        DataSpec(arrays=rows, target="label", validation_size=50, train_size=200).load()
        for rows in (table, table.sample(frac=1, random_state=0), table.sort_values("label"))
    ]
    assert inputs(loaded[0]) == inputs(loaded[1]) == inputs(loaded[2])


def test_validation_is_stratified_and_the_test_set_only_on_request():
    x, y = rng().normal(size=(1000, 3)), (np.arange(1000) < 50).astype(int)
    usual, both = (
        [DataSpec(arrays=(x, y), validation_size=200, seed=seed, **more).load() for seed in range(8)]
        for more in ({}, {"stratify": "all"})
    )
    assert all(abs(data.validation.y.sum() - (50 - data.test.y.sum()) / 4) <= 1 for data in usual)
    assert len({data.test.y.sum() for data in usual}) > 2 and not usual[0].sampling.is_stratified
    assert {data.test.y.sum() for data in both} == {10} and both[0].sampling.is_stratified


def test_a_class_of_one_row_does_not_stop_a_split():
    x, y = rng().normal(size=(30, 3)), np.r_[2, np.arange(29) % 2]
    assert {DataSpec(arrays=(x, y), seed=seed).load().classes for seed in range(12)} == {3}


@pytest.mark.parametrize("kind", ["table", "arrays", "unnamed arrays", "images"])
def test_a_group_stays_on_one_side(tmp_path, kind):
    table = visits()
    x = np.column_stack([table.who, table.a])
    if kind == "images":
        pixels = np.column_stack([table.who, np.arange(600) % 6]).astype(np.uint8)[:, None]
        save_images(tmp_path, pixels, table.label, [f"patient{who}_" for who in table.who])
    settings = {
        "table": {
            "arrays": table.assign(a=table.who + 0.5)[["a", "b", "who", "label"]],
            "target": "label",
            "group": "who",
        },
        "arrays": {"arrays": {"x": x, "y": table.label, "ward": table.who}, "group": "ward"},
        "unnamed arrays": {"arrays": {"x": x, "y": table.label, "groups": table.who}},
        "images": {"path": str(tmp_path), "group": r"patient(\d+)"},
    }[kind]
    data = DataSpec(**settings, validation_size=60).load()
    groups = {name: set(split.x.reshape(len(split.x), -1)[:, 0].tolist()) for name, split in data.splits.items()}
    assert_apart(groups)
    assert [len(groups[name]) for name in ("train", "validation", "test")] == [70, 10, 20]
    assert data.sampling.counted["test"].sum() == 20


@pytest.mark.parametrize("spelt", [str, "P{:03}".format, int])
@pytest.mark.parametrize("name", ["who", "patient_id"])
def test_a_column_that_looks_like_groups_is_asked_about(name, spelt):
    table = visits(400).assign(who=lambda rows: rows.who.map(spelt)).rename(columns={"who": name})
    with pytest.raises(SkipjaxError, match=f"400 values in 2,400 rows.*data.group = '{name}'"):
        DataSpec(arrays=table.sample(frac=1, random_state=0), target="label").load()
    assert len(DataSpec(arrays=table, target="label", categories=[name]).load().feature_names) == 404


def test_whole_numbers_that_are_real_features_are_not_asked_about():
    age = rng().integers(18, 90, 600)
    table = pd.DataFrame({"age": age, "born": 2020 - age, "pay": 900 * age + rng().normal(size=600), "label": age > 50})
    assert DataSpec(arrays=table, target="label").load().feature_names == ("age", "born", "pay")


def test_the_latest_rows_are_held_out():
    day = rng().permutation(np.repeat(np.arange(50), 4))
    table = pd.DataFrame(
        {"date": (np.datetime64("2024-01-01") + day).astype(str), "day": day + 0.5, "y": rng().random(200)}
    )
    data = DataSpec(arrays=table, target="y", task="regression", time="date", validation_size=18).load()
    spans = [(split.x.min(), split.x.max()) for split in (data.train, data.validation, data.test)]
    assert spans == [(0.5, 34.5), (35.5, 39.5), (40.5, 49.5)] and data.feature_names == ("day",)
    assert data.sampling.in_sequence


@pytest.mark.parametrize("stride", [1, 5])
@pytest.mark.parametrize("task", ["language", "regression"])
def test_overlapping_windows_hold_out_their_end(task, stride):
    windows = sliding_window_view(rng().permutation(3000), 17)[::stride]
    arrays = windows if task == "language" else (windows[:, :-1], windows[:, -1])
    data = DataSpec(arrays=arrays, task=task, validation_size=40).load()
    assert_apart({name: set(split.x.ravel().tolist()) for name, split in data.splits.items()})
    np.testing.assert_array_equal(data.test.x, windows[-round(0.2 * len(windows)) :, :-1])
    assert len(data.train.y) > 0.8 * len(windows) - 40 - 34


def test_shuffled_windows_are_refused_and_unrelated_rows_are_not():
    windows = rng().permutation(sliding_window_view(rng().integers(20, size=3000), 17))
    with pytest.raises(SkipjaxError, match=r"overlapping windows .* out of order"):
        DataSpec(arrays=windows, task="language").load()
    for vocabulary in (2, 20):
        assert (
            not DataSpec(arrays=rng().integers(vocabulary, size=(3000, 33)), task="language")
            .load()
            .sampling.in_sequence
        )


def test_a_passage_that_the_end_of_a_text_repeats_is_not_trained_on():
    tokens = rng().permutation(4000)
    data = DataSpec(arrays=np.tile(tokens, 3), task="language", context=32).load()
    assert np.isin(data.test.x, data.train.x).mean() < 0.03 and data.train.x.size > 7000
    with pytest.raises(SkipjaxError, match="repeats nearly all"):
        DataSpec(arrays=np.tile(tokens, 12), task="language").load()
    assert len(DataSpec(arrays=np.tile(tokens[:40], 100), task="language", context=8).load().train.y) == 450


@pytest.mark.parametrize("kind", ["npz", "npz files", "images", "tables", "folder of tables", "named tables", "texts"])
def test_the_users_own_validation_and_test_sets_are_used(tmp_path, kind):
    sizes, arrays = {"train": 30, "val": 20, "test": 10}, {}
    for number, (part, size) in enumerate(sizes.items()):
        x, y = np.column_stack([np.full(size, number), rng(number).integers(256, size=(size, 3))]), np.arange(size) % 2
        arrays |= {f"x_{part}": x, f"y_{part}": y}
        np.savez(tmp_path / f"{part}.npz", x=x, y=y)
        save_images(tmp_path / "images" / part, x.astype(np.uint8)[:, None], y)
        for name in (f"{part}.csv", f"{number}.csv"):
            pd.DataFrame(x + 0.0).assign(label=y).to_csv(tmp_path / name, index=False)
        (tmp_path / f"{part}.txt").write_text("012"[number] + "".join(rng(number).choice(list("abc"), 4 * size)))
    np.savez(tmp_path / "all.npz", **arrays)
    settings = {
        "npz": {"path": "all.npz"},
        "npz files": {"path": "train.npz"},
        "images": {"path": "images"},
        "tables": {"path": "train.csv", "target": "label"},
        "folder of tables": {"path": ".", "target": "label"},
        "named tables": {"path": "0.csv", "validation_path": "1.csv", "test_path": "2.csv", "target": "label"},
        "texts": {"path": "train.txt", "task": "language", "context": 4},
    }[kind]
    settings |= {key: str(tmp_path / value) for key, value in settings.items() if "path" in key}
    data = DataSpec(**settings).load()
    found = [(len(split.y), split.x.ravel()[0]) for split in (data.train, data.validation, data.test)]
    assert found == [(30, 0), (20, 1), (10, 2)]
    assert DataSpec(**settings, validation_size=0).load().validation is None
    assert DataSpec(**settings, validation_size=5).load().validation.x.shape[0] == 5


def test_a_test_file_without_the_target_is_passed_over(tmp_path, caplog):
    table = visits().drop(columns="who")
    table.to_csv(tmp_path / "train.csv", index=False)
    table.drop(columns="label").to_csv(tmp_path / "test.csv", index=False)
    assert len(DataSpec(path=str(tmp_path / "train.csv"), target="label").load().test.y) == 120
    assert "test.csv has no column 'label'" in caplog.text


def test_a_group_on_both_sides_of_the_users_own_split_is_refused(tmp_path):
    visits()[:303].to_csv(tmp_path / "train.csv", index=False)
    visits()[303:].to_csv(tmp_path / "test.csv", index=False)
    with pytest.raises(SkipjaxError, match=r"3 test examples .* groups that are also trained on"):
        DataSpec(path=str(tmp_path), target="label", group="who").load()


def labelled(part, rows):
    return {f"x_{part}": rng(rows).normal(size=(rows, 3)), f"y_{part}": np.arange(rows) % 2}


def sizes(data):
    return {name: len(split.y) for name, split in data.splits.items()}


@pytest.mark.parametrize(("inside", "key"), [("val", "test_path"), ("eval", "test_path"), ("test", "validation_path")])
def test_a_named_file_joins_the_parts_of_a_divided_one(tmp_path, inside, key):
    held, other = (20, 30) if key == "test_path" else (30, 20)
    np.savez(tmp_path / "data.npz", **labelled("train", 100), **labelled(inside, held))
    np.savez(tmp_path / "other.npz", **labelled("train", other))
    data = DataSpec(path=str(tmp_path / "data.npz"), **{key: str(tmp_path / "other.npz")}).load()
    assert sizes(data) == {"train": 100, "validation": 20, "test": 30}


def test_a_named_test_folder_leaves_val_for_validation(tmp_path):
    for folder, count in (("data/train", 20), ("data/val", 4), ("other", 6)):
        save_images(tmp_path / folder, rng(count).integers(0, 256, (count, 4, 4), np.uint8), np.arange(count) % 2)
    data = DataSpec(path=str(tmp_path / "data"), test_path=str(tmp_path / "other")).load()
    assert sizes(data) == {"train": 20, "validation": 4, "test": 6}


def test_a_lone_validation_array_stays_one_if_the_test_set_is_drawn():
    data = DataSpec(arrays=labelled("train", 100) | labelled("val", 20), test_share=0.3).load()
    assert sizes(data) == {"train": 70, "validation": 20, "test": 30}


def test_groups_for_some_parts_only_are_refused():
    arrays = labelled("train", 100) | labelled("test", 20) | {"groups_train": np.arange(100) // 4}
    with pytest.raises(SkipjaxError, match=r"groups_train .* but x_test .* has none"):
        DataSpec(arrays=arrays).load()
