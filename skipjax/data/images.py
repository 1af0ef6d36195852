"""Decoding, resizing and stacking images."""

from collections.abc import Sequence
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageOps

from skipjax.data.limits import refuse_if_huge
from skipjax.errors import SkipjaxError

_DEEPEST = 2**16 - 1


def _overlaps(old: int, new: int) -> np.ndarray:
    cell, pixel = np.ogrid[:new, :old]
    shared = np.minimum((cell + 1) * old, (pixel + 1) * new) - np.maximum(cell * old, pixel * new)
    return (np.maximum(shared, 0) / old).astype(np.float32)


def resize(images: np.ndarray, side: int) -> np.ndarray:
    """NHWC images at side x side: each new pixel is the mean of the area that it covers."""
    count, height, width, channels = images.shape
    if (height, width) == (side, side):
        return images
    refuse_if_huge(count, side * side * channels * images.itemsize)
    rows, columns = _overlaps(height, side), _overlaps(width, side)
    resized = np.empty((count, side, side, channels), images.dtype)
    for start in range(0, count, 1024):
        planes = np.ascontiguousarray(images[start : start + 1024].transpose(0, 3, 1, 2), np.float32)
        means = (rows @ planes @ columns.T).transpose(0, 2, 3, 1)
        resized[start : start + 1024] = means if images.dtype.kind == "f" else means.round()
    return resized


def _on_background(image: Image.Image) -> Image.Image:
    """On white, or on black if all that is drawn is white."""
    on_white = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    if np.asarray(on_white).min() < 255 or not image.getbbox():
        return on_white
    return Image.alpha_composite(Image.new("RGBA", image.size, "black"), image)


def _has_deep_colour(stored: Image.Image) -> bool:
    """Pillow opens such a file, but keeps only the top 8 of its 16 bits."""
    return stored.format in ("PNG", "TIFF") and any(";16" in str(tile[3]) for tile in getattr(stored, "tile", ()))


def _deep_pixels(file: Path | IO[bytes], stored: Image.Image) -> np.ndarray:
    """An image of more than 8 bits a channel, upright and on white."""
    if stored.mode.startswith(("I", "F")):
        grey = np.asarray(ImageOps.exif_transpose(stored))
        return np.atleast_3d(grey.astype(np.uint16 if stored.mode.startswith("I;16") else np.float32))
    import imagecodecs

    if not isinstance(file, Path):
        file.seek(0)
    content = file.read_bytes() if isinstance(file, Path) else file.read()
    pixels = (imagecodecs.png_decode if stored.format == "PNG" else imagecodecs.tiff_decode)(content)
    channels = []
    for plane in np.moveaxis(np.atleast_3d(pixels), -1, 0):
        channel = Image.fromarray(plane)
        channel.getexif().update(stored.getexif())
        channels.append(np.asarray(ImageOps.exif_transpose(channel)))
    upright = np.stack(channels, axis=-1)
    if len(channels) not in (2, 4):
        return upright
    opacity = upright[..., -1:] / _DEEPEST
    return np.rint(upright[..., :-1] * opacity + _DEEPEST * (1 - opacity)).astype(np.uint16)


def decode(file: Path | IO[bytes], name: str, side: int | None) -> np.ndarray:
    """One image of shape (height, width, 1 or 3), upright and without transparency, with all its levels."""
    try:
        with Image.open(file) as stored:
            if stored.mode.startswith(("I", "F")) or _has_deep_colour(stored):
                pixels = _deep_pixels(file, stored)
            else:
                grey, upright = stored.mode in ("1", "L", "LA"), ImageOps.exif_transpose(stored)
                opaque = _on_background(upright.convert("RGBA")) if stored.has_transparency_data else upright
                pixels = np.atleast_3d(np.asarray(opaque.convert("L" if grey else "RGB")))
    except (OSError, SyntaxError, RuntimeError, Image.DecompressionBombError) as error:
        raise SkipjaxError(f"{name} is not a readable image ({error}); replace or remove it") from None
    if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
        raise SkipjaxError(f"{name} holds NaN or infinity; fill those pixels in, or remove it")
    return resize(pixels[None], side)[0] if side else pixels


def stack(images: Sequence[np.ndarray]) -> np.ndarray:
    """Images of one size as one array, in colour if any is, and with 16 bits if any has them."""
    sizes, kinds = sorted({image.shape[:2] for image in images}), {image.dtype for image in images}
    if len(sizes) > 1:
        raise SkipjaxError(f"the images differ in size, from {sizes[0]} to {sizes[-1]}; set data.resize")
    if len(kinds) > 1 and np.dtype(np.float32) in kinds:
        raise SkipjaxError("some images have 32 bits a pixel and others fewer, so their scales differ; save all alike")
    if len(kinds) > 1:
        images = [image * np.uint16(_DEEPEST // 255) if image.dtype == np.uint8 else image for image in images]
    shape = (*sizes[0], max(image.shape[2] for image in images))
    return np.stack([np.broadcast_to(image, shape) for image in images])
