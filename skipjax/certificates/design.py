"""What a certificate pays because `compact` was designed by looking at results on three public data sets.

Each try was chosen in the light of those before it, so the tries are no list that was fixed beforehand. But the design
is a function of the figures that they showed. A bound that holds for every possible record of those figures holds for
the design, and costs the record's length in bits.
"""

import contextlib
import functools
import math
from pathlib import Path

import numpy as np

from skipjax.data import Dataset, DataSpec, fingerprints
from skipjax.errors import SkipjaxError

_NAMES = ("fashion-mnist", "fashion-mnist-sample", "mnist", "cifar10")
_SHAPES = ((28, 28, 1), (32, 32, 3))
_TRIES = 60
# A try showed its errors on up to 60,000 training and 10,000 test images, and a codeword of under 1,024 words.
_TRAINING_ERRORS, _TEST_ERRORS, _LENGTHS = 60_001, 10_001, 1024
# All three depend on the training images. Only the test errors depend on the test images.
BITS = {
    "train": math.ceil(_TRIES * math.log2(_TRAINING_ERRORS * _TEST_ERRORS * _LENGTHS)),
    "test": math.ceil(_TRIES * math.log2(_TEST_ERRORS)),
}
LANDMARKS = Path(__file__).with_name("design-landmarks.npy")
_ONE_IN, _IMAGES_AT_A_TIME = 64, 2048


def landmarks(images: np.ndarray) -> np.ndarray:
    """Fingerprints of about one image in 64, by which pixels are brighter than the middle of that image's range.

    They stay the same if the pixels are rescaled, and the same images are picked from any subset.
    """
    found = []
    for start in range(0, len(images), _IMAGES_AT_A_TIME):
        block = images[start : start + _IMAGES_AT_A_TIME].astype(np.float32)
        pixels = block.reshape(len(block), -1)
        # Just off the middle, which a pixel may equal.
        threshold = 0.497 * pixels.min(axis=1, keepdims=True) + 0.503 * pixels.max(axis=1, keepdims=True)
        found.append(fingerprints(np.packbits(pixels > threshold, axis=1)))
    prints = np.concatenate(found)
    return prints[prints % _ONE_IN == 0]


@functools.cache
def _known_landmarks() -> np.ndarray:
    return np.load(LANDMARKS, allow_pickle=False)


def _is_design_data(spec: DataSpec, data: Dataset | None) -> bool:
    if spec.is_public and (spec.name or "fashion-mnist") in _NAMES:
        return True
    if data is None or data.stored_shape not in _SHAPES:
        return False
    if spec.resize and not spec.source:
        # Images that differ in size are no copy of these sets.
        with contextlib.suppress(SkipjaxError):
            data = spec.model_copy(update={"resize": None}).load()
    prints = np.concatenate([landmarks(split.x) for split in data.splits.values()])
    # Different collections of photographs have the odd image in common.
    return bool(len(prints) and np.isin(prints, _known_landmarks()).mean() > 0.1)


def design_bits(model: str, spec: DataSpec, data: Dataset | None, split: str) -> int:
    """The charge for a bound on that split of the data. Without the `data`, only its name is looked at."""
    if model != "compact":
        return 0
    return BITS[split] if _is_design_data(spec, data) else 0
