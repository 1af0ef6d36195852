import numpy as np
import pytest
from PIL import Image

from skipjax.data import DataSpec
from skipjax.data.images import resize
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
        ({"y_train": np.eye(4)[Y]}, {}, "one class number for each"),
        ({"y_train": Y - 1}, {}, "not class numbers"),
        ({"y_train": Y + 0.5}, {}, "not class numbers"),
        ({"y_train": 0 * Y}, {}, "one class only"),
        ({"y_train": np.array([print] * 100)}, {}, "not an npz file of numbers"),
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
    with pytest.raises(SkipjaxError, match="more than 8 bits"):
        DataSpec(path=str(tmp_path)).load()


def test_class_folders_alone_hold_out_every_fifth_image(tmp_path):
    save_images(tmp_path / "a", X[:5])
    save_images(tmp_path / "b", X[5:10])
    np.testing.assert_array_equal(DataSpec(path=str(tmp_path)).load().test.x, X[[4, 9]])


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
