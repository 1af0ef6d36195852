"""Files that are whole or absent, and that show when they are damaged."""

import errno
import hashlib
import json
import os
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from flax.traverse_util import flatten_dict, unflatten_dict

from skipjax._common.strict_json import plain

TEMPORARY = ".partial"
_LITTER = {".DS_Store", "Thumbs.db", "desktop.ini", ".gitkeep", ".ipynb_checkpoints", "lost+found"}


class DamagedError(Exception):
    """A stored file is missing or is not what was written."""


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def is_read_only(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.EACCES, errno.EPERM, errno.EROFS)


def contents(folder: Path) -> set[str]:
    """The names in a folder, less what operating systems and editors leave there. Empty if there is no such folder."""
    names = {entry.name for entry in folder.iterdir()} if folder.is_dir() else set()
    return {name for name in names - _LITTER if not name.startswith("._")}


def digest(value: Any) -> str:
    """The sha256 of bytes, or of a JSON value with sorted keys."""
    content = value if isinstance(value, bytes) else json.dumps(value, sort_keys=True, default=str).encode()
    return hashlib.sha256(content).hexdigest()


def write_bytes(path: Path, content: bytes) -> None:
    """Write beside `path`, flush to disk and rename, so that a crash or a full disk leaves the old file."""
    temporary = path.with_name(f"{path.name}.{uuid.uuid4().hex[:8]}{TEMPORARY}")
    try:
        with temporary.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_record(path: Path, record: Mapping[str, Any], indent: int | None = None) -> dict[str, Any]:
    """Save JSON with its own checksum. Returns what the file holds."""
    content = plain(record)
    content["sha256"] = digest(content)
    write_bytes(path, json.dumps(content, default=str, indent=indent).encode())
    return content


def read_record(path: Path) -> dict[str, Any]:
    try:
        record = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError, RecursionError):
        raise DamagedError(f"{path.name} is missing or unreadable") from None
    if not isinstance(record, dict) or record.pop("sha256", None) != digest(record):
        raise DamagedError(f"{path.name} does not match its checksum")
    return record


def as_safetensors(tree: Mapping[str, Any]) -> bytes:
    """Nested dicts of arrays, with their names joined by "/"."""
    # safetensors writes a buffer as it lies in memory, whatever its strides.
    arrays = {name: np.asarray(array, order="C") for name, array in flatten_dict(dict(tree), sep="/").items()}
    return safetensors.numpy.save(arrays)


def arrays_in(content: bytes) -> dict[str, Any]:
    return unflatten_dict(safetensors.numpy.load(content), sep="/")


def write_arrays(path: Path, tree: Mapping[str, Any]) -> str:
    """Returns the file's checksum."""
    content = as_safetensors(tree)
    write_bytes(path, content)
    return digest(content)


def checked_bytes(path: Path, checksum: str) -> bytes:
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        raise DamagedError(f"{path.name} is missing") from None
    if digest(content) != checksum:
        raise DamagedError(f"{path.name} does not match its checksum")
    return content


def read_arrays(path: Path, checksum: str) -> dict[str, Any]:
    return arrays_in(checked_bytes(path, checksum))
