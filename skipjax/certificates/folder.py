"""The folder that `skipjax certify` fills. It belongs to one study, and is never given to another."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock

from skipjax._common.defaults import FIRST_EDITION, LATEST_EDITION
from skipjax.errors import SkipjaxError
from skipjax.store.files import TEMPORARY, contents, write_bytes

# Format 2 added folders that hold one fixed network, and format 3 the counting of related examples and the edition.
FIRST_FIXED_FORMAT, FORMAT = 2, 3
RECORD, PAGE = "certificate.json", "report.html"
_MARKER, _LOCK = "certificate-study.json", "certificate.lock"


class _Marker(NamedTuple):
    edition: int
    identity: Any


def _marker(out: Path) -> _Marker | None:
    """None for a folder that is new or empty."""
    if not (out / _MARKER).exists():
        held = [name for name in contents(out) if name != _LOCK and not name.endswith(TEMPORARY)]
        if held or out.is_file():
            raise SkipjaxError(f"{out} holds something else; choose a new or empty folder with --out")
        return None
    try:
        earlier = json.loads((out / _MARKER).read_bytes())
        edition = int(earlier.get("edition", FIRST_EDITION))
        newer = earlier["format"] > FORMAT or not FIRST_EDITION <= edition <= LATEST_EDITION
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise SkipjaxError(f"{out / _MARKER} is damaged; choose another folder with --out") from None
    if newer:
        raise SkipjaxError(f"{out} has format {earlier['format']}, newer than this skipjax reads; upgrade skipjax")
    return _Marker(edition, earlier.get("identity"))


def edition_of(out: Path) -> int | None:
    """The edition of the defaults that made the folder, or None if it is new."""
    marker = _marker(out)
    return marker.edition if marker else None


def _check_folder(out: Path, identity: dict[str, Any]) -> None:
    if (marker := _marker(out)) and marker.identity != identity:
        raise SkipjaxError(
            f"{out} holds certificates for other settings, data or code, or ones that counted their examples by older "
            "rules; choose another folder with --out, and if you will "
            "report the better study, count both in `tried` or --attempts"
        )


@contextlib.contextmanager
def claimed(out: Path, identity: dict[str, Any], edition: int) -> Iterator[None]:
    """Hold the lock of a folder that is new, or that was made for the same `identity`."""
    _check_folder(out, identity)
    out.mkdir(parents=True, exist_ok=True)
    with FileLock(out / _LOCK):
        _check_folder(out, identity)
        write_bytes(out / _MARKER, json.dumps({"format": FORMAT, "edition": edition, "identity": identity}).encode())
        yield
