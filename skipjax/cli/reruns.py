"""Answering a finished sweep's command again without loading JAX, if nothing that it rests on has changed."""

import os
import time
from collections.abc import Iterable
from pathlib import Path

import skipjax
from skipjax.cli.output import Transcript, replay
from skipjax.store import files

_RECORD = "printed.json"
_STORED = ("skipjax.json", "study.json", "results.csv", "report.html", "choice.json", "costs.json", "runs/*/*")


def _stamps(inputs: Iterable[str]) -> dict[str, tuple[int, int, int]]:
    """The size and times of each file in `inputs` and in this package. No edit can keep the time of last change."""
    paths = []
    for root in (*inputs, *skipjax.__path__):
        walked = [
            (folder, names) for folder, _, names in os.walk(root, followlinks=True) if "__pycache__" not in folder
        ]
        paths += [Path(root), *(Path(folder, name) for folder, names in walked for name in names)]
    found = {str(path): path.stat() for path in paths if path.is_file()}
    return {path: (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for path, stat in found.items()}


class Rerun:
    """A command and its output folder. Make it before reading any input, so that a later edit is noticed."""

    def __init__(self, command: str, out: Path) -> None:
        self._command, self._out, self._began = command, out, time.time_ns()

    def _key(self, stamps: dict[str, tuple[int, int, int]]) -> str:
        """Stored files are read whole, since a failing disk changes no time."""
        stored = [path for pattern in _STORED for path in self._out.glob(pattern) if path.is_file()]
        contents = {str(path): files.digest(path.read_bytes()) for path in stored}
        return files.digest([self._command, str(Path.cwd()), stamps, contents])

    def answered(self) -> bool:
        """Print what the command printed last, if that still holds."""
        try:
            record = files.read_record(self._out / _RECORD)
            if record["key"] != self._key(_stamps(record["inputs"])):
                return False
        except (files.DamagedError, OSError):
            # The sweep itself will say what is wrong.
            return False
        replay(record["printed"])
        return True

    def remember(self, inputs: list[str], printed: Transcript) -> None:
        """`inputs` are the files and folders that the study was read from."""
        stamps = _stamps(inputs)
        if all(changed < self._began for _, _, changed in stamps.values()):
            files.write_record(self._out / _RECORD, {"inputs": inputs, "key": self._key(stamps), "printed": printed})
