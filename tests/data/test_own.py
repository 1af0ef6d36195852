import importlib.util
import zipfile

import imagecodecs
import numpy as np
import pytest
from PIL import Image

from skipjax.data import DataSpec
from skipjax.data.dataset import describe_targets
from skipjax.data.images import decode, resize
from skipjax.errors import SkipjaxError

X = np.random.default_rng(0).integers(0, 256, (100, 6, 6, 3), np.uint8)
Y = np.arange(100) % 4


@pytest.fixture
def load(tmp_path):
    def load(arrays=(), **settings):
        stored = {"x_train": X, "y_train": Y, "x_test": X[:20] // 2, "y_test": Y[:20]} | dict(arrays)
        np.savez(tmp_path / "own.npz", **{name: array for name, array in stored.items() if array is not None})
        return DataSpec(path=str(tmp_path / "own.npz"), **settings).load()

    return load


def rows(split):
    return {image.tobytes() for image in split.x}


def test_scaling_comes_from_the_training_examples_alone(load):
    data = load(train_size=50, validation_size=10)
    np.testing.assert_allclose(data.scale(data.train.x).mean(axis=(0, 1, 2)), 0, atol=1e-5)
    np.testing.assert_allclose(data.scale(data.train.x).std(axis=(0, 1, 2)), 1, atol=1e-5)
    assert data.description == "own.npz: 50 train, 10 validation, 20 test"


def test_subsets_nest_and_never_meet_validation(load):
    small, large = (load(train_size=size, validation_size=30) for size in (20, 70))
    assert rows(small.train) < rows(large.train)
    assert rows(small.validation) == rows(large.validation)
    assert not rows(large.train) & rows(large.validation)
    assert rows(load(train_size=20, seed=1).train) != rows(small.train)
    assert small.digest != large.digest


def test_label_noise_makes_that_share_of_training_labels_wrong(load):
    clean, noisy = load(validation_size=20), load(validation_size=20, label_noise=0.25)
    assert (clean.train.y != noisy.train.y).sum() == 20
    np.testing.assert_array_equal(clean.validation.y, noisy.validation.y)
    np.testing.assert_array_equal(clean.test.y, noisy.test.y)


def test_resizing_averages_areas(load):
    np.testing.assert_allclose(load(resize=2).train.x, X.reshape(100, 2, 3, 2, 3, 3).mean(axis=(2, 4)), atol=0.501)
    stripes = np.array([0, 3, 6], "f").reshape(1, 1, 3, 1)
    np.testing.assert_allclose(resize(stripes, 2)[0, :, :, 0], [[1, 5], [1, 5]], rtol=1e-6)


def test_other_ways_of_saving_the_same_data(load):
    assert load({"y_train": Y[:, None].astype(float), "x_train": np.asfortranarray(X)}).digest == load().digest
    assert load({"x_train": X[..., 0], "x_test": X[:20, ..., 0]}).train.x.shape == (100, 6, 6, 1)


@pytest.mark.parametrize(
    ("arrays", "settings", "message"),
    [
        ({"y_test": None}, {}, "no array 'y_test'"),
        ({"y_train": Y[:99]}, {}, "one label for each of the 100"),
        ({"y_train": np.eye(4)[Y] * 0.9 + 0.025}, {}, "row 0 of y_train .* is not one-hot"),
        ({"y_train": np.where(Y == 2, np.nan, Y)}, {}, "row 2 of y_train"),
        ({"y_test": Y[:20] + 1}, {}, r"the test label 4, but its training labels are \[0, 1, 2, 3\]"),
        ({"y_test": Y[:20].astype(str)}, {}, "y_test .* <U.* make them alike"),
        ({"y_train": np.linspace(0, 1, 100)}, {}, "quantities and not classes"),
        ({"y_train": 0 * Y, "y_test": 0 * Y[:20]}, {}, "one class only"),
        ({"y_train": np.array([print] * 100)}, {}, r"save y_train.astype\(float\)"),
        ({"x_train": X[:, 0, 0] * 1e-60, "x_test": X[:20, 0, 0] * 1e-60}, {}, "too small for float32"),
        ({"x_train": X[:, 0, 0] * 1e60, "x_test": X[:20, 0, 0] * 1e60}, {}, "too large"),
        ({"x_train": X.transpose(0, 3, 1, 2)}, {}, "channels first"),
        ({"x_train": np.where(X, X, np.nan)}, {}, "NaN"),
        ({"x_train": X / 255}, {}, "scales may differ"),
        ({"x_train": X[:, :4]}, {}, "make them alike"),
        ({"x_train": X[:, 0, 0], "x_test": X[:20, 0, 0]}, {"augment": True}, "not images"),
        ({}, {"train_size": 95, "validation_size": 10}, "more than the 100 train examples"),
        ({}, {"resize": 100_000}, "past the limit"),
    ],
)
def test_bad_arrays_are_refused(load, arrays, settings, message):
    with pytest.raises(SkipjaxError, match=message):
        load(arrays, **settings)


@pytest.mark.parametrize(
    "names",
    [
        [1, 2, 3, 4],
        [-1, 0, 1, 70_000_000],
        ["ant", "bee", "cat", "éland"],
        [0.5, 1.0, 1.5, 2.0],
        [b"a", b"b", b"c", b"d"],
    ],
)
def test_labels_of_any_kind_give_the_same_classes(load, names):
    data = load({"y_train": np.array(names)[Y], "y_test": np.array(names)[Y[:20]]})
    assert (data.classes, data.digest) == (4, load().digest)
    shown = [name.decode() if isinstance(name, bytes) else str(name).removesuffix(".0") for name in names]
    assert describe_targets(data) == f"4 classes (train + test examples): {', '.join(f'{n} 25 + 5' for n in shown)}"


def test_one_hot_labels_and_a_test_split_that_lacks_a_class(load):
    data = load({"y_train": np.eye(4, dtype=bool)[Y], "y_test": np.full(20, 3.0)})
    assert (data.train.y.tolist(), data.test.y.tolist()) == (Y.tolist(), [3] * 20)


def test_a_class_that_a_subset_loses_is_named(load, caplog):
    kept = load(train_size=3).train.y
    assert f"no training example here, such as '{min({0, 1, 2, 3} - set(kept.tolist()))}'" in caplog.text


@pytest.mark.parametrize(("start", "dtype"), [(1.7e9, float), (1.7e9, np.uint32), (1.7e18, np.int64), (-3e12, float)])
def test_a_feature_far_from_zero_keeps_its_variation(load, start, dtype):
    small = np.stack([np.arange(100) % 7 + 1, np.arange(100)], axis=1)
    x, test = ((rows.astype(dtype) + np.array([start, 0]).astype(dtype)) for rows in (small, small[:20] - [1, 0]))
    data = load({"x_train": x, "x_test": test})
    np.testing.assert_allclose(data.scale(data.test.x), (small[:20] - [1, 0] - small.mean(0)) / small.std(0), atol=1e-5)
    np.testing.assert_array_equal(data.train.x.astype(dtype) + data.offset, x)


def test_ordinary_float64_features_are_only_rounded(load):
    x = np.stack([np.linspace(900, 1100, 100), np.full(100, 0.1)], axis=1)
    data = load({"x_train": x, "x_test": x[:20]})
    assert data.offset is None
    np.testing.assert_array_equal(data.train.x, x.astype(np.float32))


def test_an_npz_header_that_claims_too_much_is_refused_before_anything_is_allocated(cli, tmp_path):
    with zipfile.ZipFile(tmp_path / "lying.npz", "w") as archive:
        for name in ("x_train", "y_train", "x_test", "y_test"):
            with archive.open(f"{name}.npy", "w") as file:
                np.lib.format.write_array_header_1_0(
                    file, {"descr": "<f4", "fortran_order": False, "shape": (10**6,) * 2}
                )
    (tmp_path / "study.toml").write_text('data.path = "lying.npz"')
    for outcome in (cli("sweep", tmp_path / "study.toml"), cli("measure", tmp_path / "lying.npz")):
        assert outcome.code == 1 and "claims 1,000,000,000,000 values" in outcome.err


def test_a_truncated_npz_is_refused(load, tmp_path):
    load()
    file = tmp_path / "own.npz"
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(SkipjaxError, match="damaged"):
        DataSpec(path=str(file)).load()


def save_images(folder, images):
    folder.mkdir(parents=True)
    for index, image in enumerate(images):
        Image.fromarray(image).save(folder / f"{index}.PNG")
    (folder / "._0.PNG").write_bytes(b"a macOS resource fork")
    (folder / "notes.txt").write_text("not an image")


def test_a_folder_of_images(tmp_path):
    for name, images in {"train/cat": X[:3], "train/ant": X[3:5], "test/cat": X[5:6]}.items():
        save_images(tmp_path / name, images)
    data = DataSpec(path=str(tmp_path)).load()
    np.testing.assert_array_equal(data.train.x, X[[3, 4, 0, 1, 2]])
    assert (data.train.y.tolist(), data.test.y.tolist()) == ([0, 0, 1, 1, 1], [1])

    Image.fromarray(X[0, :4, :, 0]).save(tmp_path / "test/cat/grey.png")
    with pytest.raises(SkipjaxError, match="differ in size"):
        DataSpec(path=str(tmp_path)).load()
    assert DataSpec(path=str(tmp_path), resize=3).load().test.x.shape == (2, 3, 3, 3)

    (tmp_path / "test/cat/grey.png").write_bytes(b"broken")
    with pytest.raises(SkipjaxError, match=r"grey\.png is not a readable image"):
        DataSpec(path=str(tmp_path)).load()
    Image.fromarray(np.full((6, 6), 1000, np.uint16)).save(tmp_path / "test/cat/grey.png")
    mixed = DataSpec(path=str(tmp_path)).load()
    np.testing.assert_array_equal(mixed.test.x, [257.0 * X[5], np.full((6, 6, 3), 1000)])


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_an_image_of_16_bits_keeps_every_level(tmp_path, channels, suffix):
    pixels = np.random.default_rng(0).integers(0, 1024, (5, 7, channels), np.uint16)
    pixels[..., 3:] = 65535
    encode = imagecodecs.png_encode if suffix == "png" else imagecodecs.tiff_encode
    (tmp_path / f"deep.{suffix}").write_bytes(encode(pixels.squeeze()))
    np.testing.assert_array_equal(decode(tmp_path / f"deep.{suffix}", "deep", None), pixels[..., :3])


def test_class_folders_alone_are_split_at_random_and_in_the_first_edition_by_fifths(tmp_path):
    save_images(tmp_path / "a", X[:5])
    save_images(tmp_path / "b", X[5:10])
    np.testing.assert_array_equal(DataSpec(path=str(tmp_path), edition=1).load().test.x, X[[4, 9]])
    drawn = [DataSpec(path=str(tmp_path), seed=seed).load().test.y.tolist() for seed in range(8)]
    assert {tuple(labels) for labels in drawn} > {(0, 1)}


@pytest.mark.parametrize(
    ("train", "test", "other"),
    [
        ("training_set", "test_set", None),
        ("seg_train/seg_train", "seg_test/seg_test", "seg_pred/seg_pred"),
        ("TrainSet", "Validation data", None),
        ("archive/train", "archive/val", "archive/test"),
    ],
)
def test_splits_under_their_usual_names(tmp_path, train, test, other):
    layout = {f"{train}/ant": X[:2], f"{train}/cat": X[2:5], f"{test}/ant": X[5:6], f"{test}/cat": X[6:7]}
    for name, images in (layout | ({other: X[7:9]} if other else {})).items():
        save_images(tmp_path / name, images)
    data = DataSpec(path=str(tmp_path)).load()
    assert describe_targets(data) == "2 classes (train + test examples): ant 2 + 1, cat 3 + 1"
    np.testing.assert_array_equal(data.test.x, X[5:7])


@pytest.mark.parametrize("classes", [("bus", "car", "train"), ("car", "test_tube", "train")])
def test_a_class_may_be_called_train(tmp_path, classes):
    for name in classes:
        save_images(tmp_path / name, X[:5])
    assert DataSpec(path=str(tmp_path)).load().class_names == classes


@pytest.mark.parametrize(
    "folders", [("train", "test"), ("train/a", "train/b", "test"), ("train_1/a", "train_1/b", "train_2/a", "test/a")]
)
def test_splits_without_classes_or_in_doubt_are_refused(tmp_path, folders):
    for name in folders:
        save_images(tmp_path / name, X[:5])
    with pytest.raises(SkipjaxError, match="not one training and one test folder"):
        DataSpec(path=str(tmp_path)).load()


def test_nothing_that_might_be_an_image_or_a_split_goes_unremarked(tmp_path, caplog):
    for name in ("first/a", "first/b", "second/a", "second/b"):
        save_images(tmp_path / name, X[:5])
    (tmp_path / "first/a/photo.heic").write_bytes(b"x")
    (tmp_path / "third").mkdir()
    assert DataSpec(path=str(tmp_path)).load().classes == 2
    assert all(text in caplog.text for text in ("photo.heic", "third holds no images", "each holds the folders a, b"))
    (tmp_path / "third/photo.heic").write_bytes(b"x")
    with pytest.raises(SkipjaxError, match="the class 'third' has no image that can be read"):
        DataSpec(path=str(tmp_path)).load()


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
@pytest.mark.parametrize(("ink", "expected"), [(0, [255, 0]), (255, [0, 255])])
def test_a_drawing_on_transparency_stays_visible(tmp_path, mode, ink, expected):
    drawing = Image.fromarray(np.array([[[ink] * 3 + [0], [ink] * 3 + [255]]], np.uint8))
    if mode == "P":
        drawing = Image.fromarray(np.array([[0, 1]], np.uint8)).convert("P")
        drawing.putpalette([ink] * 6)
    drawing.convert(mode).save(tmp_path / "drawing.png", **({"transparency": 0} if mode == "P" else {}))
    assert decode(tmp_path / "drawing.png", "drawing", None)[0, :, 0].tolist() == expected


@pytest.mark.slow
def test_an_unprepared_tfds_set_says_that_it_needs_tensorflow(tmp_path):
    pytest.importorskip("tensorflow_datasets")
    if importlib.util.find_spec("tensorflow"):
        pytest.skip("with TensorFlow it would be downloaded")
    with pytest.raises(SkipjaxError, match="preparing it needs TensorFlow"):
        DataSpec(name="tfds:mnist", path=str(tmp_path)).load()


@pytest.mark.slow
def test_a_prepared_tfds_set(tmp_path):
    tfds = pytest.importorskip("tensorflow_datasets")
    from array_record.python.array_record_module import ArrayRecordWriter

    folder = tmp_path / "tiny_images" / "1.0.0"
    folder.mkdir(parents=True)
    features = tfds.features.FeaturesDict(
        {"image": tfds.features.Image(shape=(6, 6, 3)), "label": tfds.features.ClassLabel(num_classes=4)}
    )
    splits = {"train": slice(8), "test": slice(8, 12)}
    for split, part in splits.items():
        writer = ArrayRecordWriter(str(folder / f"tiny_images-{split}.array_record-00000-of-00001"), "group_size:1")
        for image, label in zip(X[part], Y[part], strict=True):
            Image.fromarray(image).save(tmp_path / "image.png")
            writer.write(features.serialize_example({"image": tmp_path / "image.png", "label": int(label)}))
        writer.close()
    infos = [tfds.core.SplitInfo(split, [len(Y[part])], 0) for split, part in splits.items()]
    tfds.folder_dataset.write_metadata(
        data_dir=folder, features=features, split_infos=infos, supervised_keys=("image", "label"), check_data=False
    )
    data = DataSpec(name="tfds:tiny_images", path=str(tmp_path)).load()
    np.testing.assert_array_equal(data.train.x, X[:8])
    np.testing.assert_array_equal(data.test.y, Y[8:12])
    assert data.description == "tfds:tiny_images: 8 train, 4 test"
