"""An image classification set of tensorflow-datasets."""

import importlib.util
from pathlib import Path
from typing import Any

import numpy as np

from skipjax._common.extras import library
from skipjax.data.dataset import Split
from skipjax.data.images import resize, stack
from skipjax.data.limits import refuse_if_huge
from skipjax.data.source import TEST, TRAIN, VALIDATION, Source, pooled
from skipjax.errors import SkipjaxError, first_line


def _prepare(builder: Any, name: str) -> None:
    if importlib.util.find_spec("tensorflow") is None:
        raise SkipjaxError(
            f"tfds:{name} is not prepared in {builder.data_dir}, and preparing it needs TensorFlow; pip install "
            f"tensorflow and run this again, or copy that folder from a machine that has TensorFlow and has run "
            f"`tfds build {name} --file_format=array_record`"
        )
    builder.download_and_prepare(file_format="array_record")


def read_tfds(name: str, folder: Path | None, side: int | None, with_validation: bool) -> Source:
    """One that is already prepared needs no TensorFlow."""
    tfds = library("tensorflow_datasets", "tfds", f"tfds:{name} needs tensorflow-datasets; to get it")
    try:
        builder = tfds.builder(name, data_dir=folder)
        if not builder.is_prepared():
            _prepare(builder, name)
        features, splits = builder.info.features, builder.info.splits
        image, label = builder.info.supervised_keys or ("image", "label")
        if not isinstance(features[image], tfds.features.Image) or not isinstance(
            features[label], tfds.features.ClassLabel
        ):
            raise TypeError("it does not pair images with class labels")
        # Some sets withhold their test labels, as -1.
        held = [split for split in ("test", "validation") if split in splits]
        held = [split for split in held if builder.as_data_source(split=split)[0][label] >= 0]
        # A lone held-out split is the test set, whatever its name.
        named = zip((TRAIN, TEST, VALIDATION), ["train", *held[: 2 if with_validation else 1]], strict=False)
        sources = {part: builder.as_data_source(split=split) for part, split in named}
    except SkipjaxError:
        raise
    except Exception as error:
        # tensorflow-datasets raises many kinds, from its own code and from each set's builder.
        raise SkipjaxError(
            f"cannot read tfds:{name} ({first_line(error)}); name an image classification set, and prepare it under "
            f"data.path or $TFDS_DATA_DIR with `tfds build {name} --file_format=array_record`, which needs TensorFlow"
        ) from None

    def sized(pixels: np.ndarray) -> np.ndarray:
        return resize(pixels[None], side)[0] if side else pixels

    refuse_if_huge(sum(map(len, sources.values())), sized(sources[TRAIN][0][image]).nbytes)
    read = {}
    for part, source in sources.items():
        images, labels = zip(*((sized(example[image]), example[label]) for example in source), strict=True)
        if min(labels) < 0:
            raise SkipjaxError(f"tfds:{name} has examples without a label; save the labelled ones as an npz file")
        read[part] = Split(stack(images), np.array(labels, np.int32))
    return Source(*pooled(read), f"tfds:{name}", tuple(features[label].names), takes_fifths=not held)
