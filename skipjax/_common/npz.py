"""What an npz file holds, read from its headers alone."""

import math
import zipfile
from typing import NamedTuple

import numpy as np


class Header(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def header(archive: zipfile.ZipFile, member: str) -> Header:
    """Raises ValueError if it claims more than the member holds, since NumPy would allocate that before reading."""
    with archive.open(member) as file:
        first_version = np.lib.format.read_magic(file) == (1, 0)
        read = np.lib.format.read_array_header_1_0 if first_version else np.lib.format.read_array_header_2_0
        shape, _, dtype = read(file)
    found, size = Header(shape, dtype), archive.getinfo(member).file_size
    if not dtype.hasobject and found.bytes > size:
        raise ValueError(f"{member} claims {math.prod(shape):,} values but has {size:,} bytes")
    return found
