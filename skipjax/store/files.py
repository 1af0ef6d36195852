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


def _flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, np.ndarray]:
    flat = {}
    for key, value in tree.items():
        if isinstance(value, Mapping):
            flat.update(_flatten(value, f"{prefix}{key}/"))
        else:
            # safetensors writes the buffer as it lies in memory, whatever its strides.
            flat[prefix + key] = np.asarray(value, order="C")
    return flat


def write_arrays(path: Path, tree: Mapping[str, Any]) -> str:
    """Save nested dicts of arrays as safetensors, with names joined by "/". Returns the file's checksum."""
    content = safetensors.numpy.save(_flatten(tree))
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
    tree: dict[str, Any] = {}
    for name, array in safetensors.numpy.load(checked_bytes(path, checksum)).items():
        *parents, last = name.split("/")
        node = tree
        for parent in parents:
            node = node.setdefault(parent, {})
        node[last] = array
    return tree
