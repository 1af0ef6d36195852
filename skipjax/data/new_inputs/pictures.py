"""New images: files, a folder of them, or Pillow's."""

import io
import math
import os
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from skipjax._common.wording import counted
from skipjax.data.encoding import Encoding
from skipjax.data.folders import files_below, is_image
from skipjax.data.images import decode
from skipjax.data.limits import refuse_if_huge
from skipjax.data.new_inputs.arrays import fitted_images
from skipjax.data.new_inputs.encoded import Encoded
from skipjax.errors import SkipjaxError


def holds_pictures(inputs: Any) -> bool:
    first = inputs[0] if isinstance(inputs, list | tuple) and inputs else inputs
    return isinstance(first, str | os.PathLike | Image.Image)


def _pixels(picture: Any) -> np.ndarray:
    if not isinstance(picture, Image.Image):
        return decode(Path(picture), str(picture), None)
    # As a file, it is turned upright and loses its transparency as the training images did.
    file = io.BytesIO()
    picture.save(file, "TIFF", exif=picture.getexif())
    return decode(file, "an image", None)


def read_pictures(inputs: Any, encoding: Encoding) -> Encoded:
    """A folder's images come in the order of their paths, at any depth."""
    notes = []
    if isinstance(inputs, Path) and inputs.is_dir():
        files = files_below(inputs)
        pictures = list(filter(is_image, files))
        if not pictures:
            raise SkipjaxError(f"{inputs} holds no images; name a folder of them, or one file")
        if others := [file for file in files if not is_image(file)]:
            notes.append(f"Left out {counted(len(others), 'file')} such as {others[0]}; convert any image to PNG.")
        names = [file.relative_to(inputs).as_posix() for file in pictures]
    else:
        pictures = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
        names = [str(getattr(one, "filename", "") if isinstance(one, Image.Image) else one) for one in pictures]
    refuse_if_huge(len(pictures), 4 * math.prod(encoding.input_shape))
    images = [fitted_images(_pixels(picture)[None], encoding)[0] for picture in pictures]
    return Encoded(np.stack(images), {"file": names}, ("file",), notes=tuple(notes))
