"""New inputs that are already numbers: feature vectors, pixels or rows of tokens."""

from pathlib import Path
from typing import Any

import numpy as np

from skipjax._common.wording import counted
from skipjax.data.array_files import lone_array
from skipjax.data.arrays import checked_inputs, checked_tokens
from skipjax.data.encoding import Encoding
from skipjax.data.images import resize
from skipjax.data.new_inputs.encoded import Encoded
from skipjax.errors import SkipjaxError, blaming

_INPUTS = "the array of inputs"
# ITU-R 601, as Pillow makes grey.
_BRIGHTNESS = np.array([[0.299], [0.587], [0.114]], np.float32)
_LEVELS = {"uint8": 255, "uint16": 65535}
# Pixels from 0 to 1 and from 0 to 255 are that far apart, and a dark or a bright picture is not.
_OTHER_SCALE = 32


def array_in(file: Path) -> np.ndarray:
    return lone_array(file, ("x", "X", "x_test", "X_test", "tokens"))


def as_array(inputs: Any, wanted: str) -> np.ndarray:
    """`wanted` says what the network takes."""
    if isinstance(inputs, Path):
        raise SkipjaxError(f"this network takes {wanted}, and {inputs} is no array; save them with numpy.save")
    with blaming("the inputs are no array", f"give {wanted}"):
        return np.asarray(inputs.detach().cpu() if hasattr(inputs, "detach") else inputs)


def _without_offset(x: np.ndarray, encoding: Encoding) -> np.ndarray:
    """An offset is thousands of deviations, so it is plain whether the caller has already taken it off."""
    if encoding.offset is None:
        return x
    offset, mean = np.array(encoding.offset), np.array(encoding.mean)
    if x.dtype.kind in "iu":
        offset = offset.astype(np.int64)
    typical = np.median(x.reshape(-1, x.shape[-1]), axis=0)
    return x - np.where(np.abs(typical - offset - mean) < np.abs(typical - mean), offset, 0)


def _in_float32(x: np.ndarray, encoding: Encoding) -> np.ndarray:
    with np.errstate(over="ignore"):
        return _without_offset(x, encoding).astype(np.float32, copy=False)


def _on_the_trained_scale(x: np.ndarray, encoding: Encoding) -> np.ndarray:
    trained, given = encoding.notation.stored_type, x.dtype.name
    if trained in _LEVELS and given in _LEVELS:
        return x if trained == given == "uint8" else x * np.float32(_LEVELS[trained] / _LEVELS[given])
    x = _in_float32(x, encoding)
    usual = np.sqrt(np.mean(np.square(encoding.mean) + np.square(encoding.std)))
    size = np.sqrt(np.mean([np.square(image, dtype=float).mean() for image in x]))
    if size and not usual / _OTHER_SCALE < size < usual * _OTHER_SCALE:
        raise SkipjaxError(
            f"these pixels are about {size:.3g} in size, and those that the network was trained on {usual:.3g}; "
            "scale them as those were, and give them as an array"
        )
    return x


def fitted_images(x: np.ndarray, encoding: Encoding) -> np.ndarray:
    """NHWC images with the size, the channels and the scale of the training images."""
    height, width, channels = encoding.input_shape
    if (x.shape[1:3] != (height, width) and height != width) or {x.shape[3], channels} not in ({channels}, {1, 3}):
        raise SkipjaxError(f"an image has shape {x.shape[1:]}; make it {encoding.input_shape}, as in training")
    x = _on_the_trained_scale(x, encoding)
    x = resize(x, height) if height == width else x
    if x.shape[3] > channels:
        grey = x @ _BRIGHTNESS
        return grey.round().astype(x.dtype) if x.dtype == np.uint8 else grey
    return np.broadcast_to(x, (len(x), *encoding.input_shape))


def _tokens(x: np.ndarray, encoding: Encoding) -> Encoded:
    tokens = checked_tokens(x, _INPUTS, (2,))
    if tokens.shape[1:] != encoding.input_shape or tokens.max() >= encoding.vocabulary:
        raise SkipjaxError(
            f"the inputs have shape {tokens.shape} and tokens up to {tokens.max()}; give rows of "
            f"{counted(encoding.input_shape[0], 'token')}, each below {encoding.vocabulary:,}"
        )
    return Encoded(tokens)


def read_array(inputs: Any, encoding: Encoding) -> Encoded:
    wanted = f"inputs of shape (examples, {', '.join(map(str, encoding.input_shape))})"
    if encoding.kind == "table":
        wanted = "a pandas table with named columns, or the features that were made of them as " + wanted
    elif all(isinstance(name, str) for name in getattr(inputs, "columns", [0])):
        raise SkipjaxError(
            f"this network knows no names of columns, so it cannot tell which is which; give an array of {wanted}"
        )
    x = as_array(inputs, wanted)
    if encoding.kind == "tokens":
        return _tokens(x, encoding)
    if x.dtype.kind not in "biuf" or x.shape == encoding.input_shape:
        raise SkipjaxError(f"the inputs are {x.dtype} of shape {x.shape}; give {wanted}")
    x, left_out = checked_inputs(x, _INPUTS), encoding.notation.left_out
    if encoding.kind == "images" and x.ndim == 4:
        return Encoded(fitted_images(x, encoding))
    if left_out and x.shape[1:] == (encoding.input_shape[0] + len(left_out),):
        x = np.delete(x, left_out, axis=1)
    if x.shape[1:] != encoding.input_shape:
        raise SkipjaxError(f"the inputs have shape {x.shape}; give {wanted}")
    return Encoded(_in_float32(x, encoding))
