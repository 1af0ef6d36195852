"""What an npz file holds, read from its headers alone."""

import math
import zipfile
from typing import NamedTuple

import numpy as np


class ArrayHeader(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def header(archive: zipfile.ZipFile, member: str) -> ArrayHeader:
    """The shape and type of one array. Raises ValueError if the member is too small for them."""
    with archive.open(member) as file:
        first_version = np.lib.format.read_magic(file) == (1, 0)
        read = np.lib.format.read_array_header_1_0 if first_version else np.lib.format.read_array_header_2_0
        shape, _, dtype = read(file)
    found = ArrayHeader(shape, dtype)
    size = archive.getinfo(member).file_size
    # NumPy allocates what the header claims before it reads, so a damaged one could exhaust the memory.
    if not dtype.hasobject and found.bytes > size:
        raise ValueError(f"{member} claims {math.prod(shape):,} values but has {size:,} bytes")
    return found
