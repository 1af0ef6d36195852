"""The user's own data: an npz file, a folder of images, or a tensorflow-datasets set."""

import zipfile
import zlib
from pathlib import Path

import numpy as np
from PIL import Image

from skipjax.data.dataset import Split
from skipjax.data.images import decode, hold_out, refuse_if_huge, resize, stack
from skipjax.errors import SkipjaxError, first_line

MAX_CLASSES = 100_000
_ARRAYS = ("x_train", "y_train", "x_test", "y_test")


def read_npz(file: Path) -> tuple[Split, Split]:
    """Arrays x_train, y_train, x_test and y_test. Inputs are feature vectors, or images with any channels last."""
    try:
        with file.open("rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as stored:
            arrays = {name: stored[name] for name in _ARRAYS if name in stored}
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise SkipjaxError(
            f"{file} is damaged or not an npz file of numbers ({error}); save it with numpy.savez"
        ) from None
    if missing := [name for name in _ARRAYS if name not in arrays]:
        raise SkipjaxError(f"{file} has no array {missing[0]!r}; it needs {', '.join(_ARRAYS)}")
    splits = []
    for part in ("train", "test"):
        x = _inputs(arrays[f"x_{part}"], f"x_{part} in {file}")
        splits.append(Split(x, _labels(arrays[f"y_{part}"], len(x), f"y_{part} in {file}")))
    if arrays["x_train"].dtype.kind != arrays["x_test"].dtype.kind:
        kinds = f"{arrays['x_train'].dtype} and x_test {arrays['x_test'].dtype}"
        raise SkipjaxError(f"in {file} x_train is {kinds}, so their scales may differ; save both alike")
    return splits[0], splits[1]


def _inputs(x: np.ndarray, name: str) -> np.ndarray:
    if x.dtype.kind not in "buif" or not 2 <= x.ndim <= 4 or x.size == 0:
        raise SkipjaxError(
            f"{name} is {x.dtype} of shape {x.shape}; give numbers shaped (n, features) or (n, h, w[, c])"
        )
    if x.ndim == 4 and x.shape[1] in (1, 3) and x.shape[3] > 4:
        raise SkipjaxError(f"{name} has shape {x.shape}, with channels first; save x.transpose(0, 2, 3, 1)")
    if x.dtype != np.uint8:
        x = x.astype(np.float32)
        if not np.isfinite(x).all():
            raise SkipjaxError(f"{name} holds NaN or infinity; fill in or remove those examples")
    return x[..., None] if x.ndim == 3 else x


def _labels(y: np.ndarray, count: int, name: str) -> np.ndarray:
    if y.shape not in ((count,), (count, 1)):
        raise SkipjaxError(f"{name} has shape {y.shape}; give one class number for each of the {count} examples")
    if y.dtype.kind not in "buif" or not np.isin(y, np.arange(MAX_CLASSES)).all():
        raise SkipjaxError(f"{name} are not class numbers; use whole numbers from 0 to at most {MAX_CLASSES - 1}")
    return y.ravel().astype(np.int32)


def _visible(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.iterdir() if not entry.name.startswith((".", "__MACOSX")))


def _image_files(folder: Path) -> dict[str, list[Path]]:
    suffixes = Image.registered_extensions()

    def images(inside: Path) -> list[Path]:
        nested = (images(entry) if entry.is_dir() else [entry] for entry in _visible(inside))
        return [file for files in nested for file in files if suffixes.get(file.suffix.lower()) in Image.OPEN]

    classes = {entry.name: files for entry in _visible(folder) if entry.is_dir() and (files := images(entry))}
    if not classes:
        raise SkipjaxError(f"{folder} has no images in class folders; lay them out as CLASS/image.png")
    return classes


def read_folder(folder: Path, side: int | None) -> tuple[Split, Split]:
    """Images as train/CLASS/* and test/CLASS/* (or val/), or as CLASS/* alone. Classes are numbered by sorted name."""
    inside = {entry.name.lower(): entry for entry in _visible(folder) if entry.is_dir()}
    trains = [inside[name] for name in ("train", "training") if name in inside]
    tests = [inside[name] for name in ("test", "testing", "val", "valid", "validation") if name in inside]
    if bool(trains) != bool(tests):
        raise SkipjaxError(f"{folder} has only one of train/ and test/; add the other, or name the folder of classes")
    parts = [_image_files(part) for part in (trains[:1] + tests[:1] or [folder])]
    number = {name: index for index, name in enumerate(parts[0])}
    if unknown := sorted(parts[-1].keys() - number.keys()):
        raise SkipjaxError(f"the test class {unknown[0]!r} in {folder} has no training images; name the folders alike")
    listed = [(file, number[name]) for part in parts for name, files in part.items() for file in files]
    refuse_if_huge(len(listed), decode(listed[0][0], str(listed[0][0]), side).nbytes)
    images = stack([decode(file, str(file), side) for file, _ in listed])
    examples = Split(images, np.array([label for _, label in listed], np.int32))
    if not tests:
        return hold_out(examples)
    count = sum(map(len, parts[0].values()))
    return examples.take(slice(count)), examples.take(slice(count, None))


def read_tfds(name: str, folder: Path | None, side: int | None) -> tuple[Split, Split]:
    """An image classification set of tensorflow-datasets. One that is already prepared needs no TensorFlow."""
    try:
        import tensorflow_datasets as tfds
    except ImportError:
        raise SkipjaxError(f"tfds:{name} needs tensorflow-datasets; install skipjax with its tfds extra") from None
    try:
        builder = tfds.builder(name, data_dir=folder)
        if not builder.is_prepared():
            builder.download_and_prepare(file_format="array_record")
        features, splits = builder.info.features, builder.info.splits
        image, label = builder.info.supervised_keys or ("image", "label")
        if not isinstance(features[image], tfds.features.Image) or not isinstance(
            features[label], tfds.features.ClassLabel
        ):
            raise TypeError("it does not pair images with class labels")
        # Some sets withhold their test labels, as -1.
        held = [split for split in ("test", "validation") if split in splits]
        held = [split for split in held if builder.as_data_source(split=split)[0][label] >= 0]
        sources = [builder.as_data_source(split=split) for split in ["train", *held[:1]]]
    except Exception as error:
        # tensorflow-datasets raises many kinds, from its own code and from each set's builder.
        raise SkipjaxError(
            f"cannot read tfds:{name} ({first_line(error)}); name an image classification set, and prepare it with "
            f"`tfds build {name} --file_format=array_record` under data.path or $TFDS_DATA_DIR"
        ) from None

    def sized(pixels: np.ndarray) -> np.ndarray:
        return resize(pixels[None], side)[0] if side else pixels

    refuse_if_huge(sum(map(len, sources)), sized(sources[0][0][image]).nbytes)
    read = []
    for source in sources:
        images, labels = zip(*((sized(example[image]), example[label]) for example in source), strict=True)
        read.append(Split(stack(images), _labels(np.array(labels), len(labels), f"the labels of tfds:{name}")))
    return (read[0], read[1]) if held else hold_out(read[0])
