"""The folder that `skipjax certify` fills. It belongs to one study, and is never given to another.

Its top holds the tightest certificate. If there are several, each also lies in topologies/N, laid out the same way.
"""

import dataclasses
import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock

from skipjax._common.defaults import refuse_unknown_edition
from skipjax.certificates.claim import RESTORE, portable
from skipjax.certificates.page import page
from skipjax.certificates.record import FORMAT, WEIGHTS, FixedTerms, Json, Record
from skipjax.data import DataSpec
from skipjax.errors import SkipjaxError
from skipjax.store import (
    TEMPORARY,
    DamagedError,
    checked_bytes,
    contents,
    read_record,
    upgrades,
    write_bytes,
    write_record,
)

RECORD, PAGE = "certificate.json", "report.html"
_MARKER, _LOCK = "certificate-study.json", "certificate.lock"
# Takes the certificates that a folder has, with None for each that it lacks, and gives them all.
Issuer = Callable[[list[Record | None]], Iterable[Record]]


class _Marker(NamedTuple):
    edition: int
    identity: Any


class Issued(NamedTuple):
    """What a folder holds: the `tightest` of its `records`, and certificate.json as it was `written`."""

    tightest: Record
    records: list[Record]
    written: Json


def _marker(out: Path) -> _Marker | None:
    """None for a folder that is new or empty."""
    if not (out / _MARKER).exists():
        held = [name for name in contents(out) if name != _LOCK and not name.endswith(TEMPORARY)]
        if held or out.is_file():
            raise SkipjaxError(f"{out} holds something else; choose a new or empty folder with --out")
        return None
    try:
        stored = upgrades.marker(json.loads((out / _MARKER).read_bytes()))
        edition = int(stored["edition"])
        is_newer = stored["format"] > FORMAT
        identity = upgrades.certificate_identity(stored.get("identity", {}))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise SkipjaxError(f"{out / _MARKER} is damaged; choose another folder with --out") from None
    if is_newer:
        raise SkipjaxError(f"{out} has format {stored['format']}, newer than this skipjax reads; upgrade skipjax")
    refuse_unknown_edition(edition, out)
    return _Marker(edition, identity)


def edition_of(out: Path) -> int | None:
    """The edition of the defaults that made the folder, or None if it is new."""
    marker = _marker(out)
    return marker.edition if marker else None


def read(folder: Path) -> tuple[Record, Json]:
    """The certificate at a folder's top, and its certificate.json as stored. Raises `DamagedError`."""
    try:
        stored = read_record(folder / RECORD)
    except DamagedError:
        if older := upgrades.stochastic_certificate(folder, 0):
            return Record.from_json(*older), older[0]
        raise
    if stored.get("format") not in range(1, FORMAT + 1):
        raise SkipjaxError(f"{folder} has format {stored.get('format')!r}, and not {FORMAT}; upgrade skipjax")
    if (file := WEIGHTS.get(str(stored.get("method")))) is None:
        raise SkipjaxError(f"{folder / RECORD} names no method that skipjax has; {RESTORE}")
    return Record.from_json(stored, checked_bytes(folder / file, stored.get("weights_sha256", ""))), stored


@dataclasses.dataclass(frozen=True)
class Folder:
    """The place `out` for a study's certificates, of which there are `count`.

    `identity` has all that decides them, `source` says where their data lies, and `command` goes on their pages.
    """

    out: Path
    count: int
    identity: dict[str, Any]
    edition: int
    source: DataSpec
    command: str

    def fill(self, issue: Issuer) -> Issued:
        """Store each certificate as soon as it is issued, so that an interrupted study resumes after the last."""
        self._refuse_another_study()
        self.out.mkdir(parents=True, exist_ok=True)
        with FileLock(self.out / _LOCK):
            # Another process may have begun here while this one waited for the lock.
            self._refuse_another_study()
            marker = {"format": FORMAT, "edition": self.edition, "identity": self.identity}
            write_bytes(self.out / _MARKER, json.dumps(marker).encode())
            records = []
            for index, record in enumerate(issue([self._stored(index) for index in range(self.count)])):
                records.append(record)
                if self.count > 1:
                    self._write(self._place(index), record, [])
            tightest = min(records, key=lambda record: record.bound)
            return Issued(tightest, records, self._write(self.out, tightest, records))

    def _refuse_another_study(self) -> None:
        if (marker := _marker(self.out)) and marker.identity != self.identity:
            raise SkipjaxError(
                f"{self.out} holds certificates for other settings, data or code, or ones that counted their examples "
                "by older rules; choose another folder with --out, and if you will report the better study, count "
                "both in `attempts`"
            )

    def _place(self, index: int) -> Path:
        return self.out / "topologies" / str(index) if self.count > 1 else self.out

    def _stored(self, index: int) -> Record | None:
        try:
            return read(self._place(index))[0]
        except DamagedError:
            older = upgrades.stochastic_certificate(self.out, index)
            return Record.from_json(*older) if older else None

    def _write(self, place: Path, record: Record, records: list[Record]) -> Json:
        """The record comes last, since it marks the certificate as finished. It lists the study's `records`."""
        if isinstance(record.terms, FixedTerms):
            claim = record.terms.claim.model_copy(update={"data_settings": portable(self.source, place)})
            record = dataclasses.replace(record, terms=dataclasses.replace(record.terms, claim=claim))
        rows = []
        for index, other in enumerate(records):
            within = self._place(index).relative_to(self.out)
            rows.append(
                other.summary() | {"folder": within.as_posix(), "weights": (within / other.weights_file).as_posix()}
            )
        place.mkdir(parents=True, exist_ok=True)
        write_bytes(place / record.weights_file, record.weights)
        write_bytes(place / PAGE, page(record, records, self.command).encode())
        return write_record(place / RECORD, record.as_json() | ({"certificates": rows} if rows else {}), indent=2)
