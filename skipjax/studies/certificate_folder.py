"""The folder that `skipjax certify` fills. It belongs to one study, and is never given to another."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from filelock import FileLock

from skipjax.errors import SkipjaxError
from skipjax.store.files import TEMPORARY, contents, write_bytes

# Format 2 adds folders that hold one fixed network. A stochastic classifier's folder is still in format 1.
STOCHASTIC_FORMAT, FORMAT = 1, 2
RECORD, PAGE = "certificate.json", "report.html"
_MARKER, _LOCK = "certificate-study.json", "certificate.lock"


def _check_folder(out: Path, identity: dict[str, Any]) -> None:
    if not (out / _MARKER).exists():
        held = [name for name in contents(out) if name != _LOCK and not name.endswith(TEMPORARY)]
        if held or out.is_file():
            raise SkipjaxError(f"{out} holds something else; choose a new or empty folder with --out")
        return
    try:
        earlier = json.loads((out / _MARKER).read_bytes())
        newer, same = earlier["format"] > FORMAT, earlier.get("identity") == identity
    except (ValueError, KeyError, TypeError, RecursionError):
        raise SkipjaxError(f"{out / _MARKER} is damaged; choose another folder with --out") from None
    if newer:
        raise SkipjaxError(f"{out} has format {earlier['format']}, newer than this skipjax reads; upgrade skipjax")
    if not same:
        raise SkipjaxError(
            f"{out} holds certificates for other settings, data or code; choose another folder with --out, "
            "and if you will report the better study, count both in `tried` or --attempts"
        )


@contextlib.contextmanager
def claimed(out: Path, identity: dict[str, Any], version: int) -> Iterator[None]:
    """Hold the lock of a folder that is new, or that was made for the same `identity`."""
    _check_folder(out, identity)
    out.mkdir(parents=True, exist_ok=True)
    with FileLock(out / _LOCK):
        _check_folder(out, identity)
        write_bytes(out / _MARKER, json.dumps({"format": version, "identity": identity}).encode())
        yield
