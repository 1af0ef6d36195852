"""An array in a file, and the errors of reading one."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from skipjax.errors import SkipjaxError, first_line
from skipjax.layers import Statement, Stored


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever a library raises for a damaged file into one `SkipjaxError`."""
    try:
        yield
    except (SkipjaxError, OSError, MemoryError):
        raise
    except Exception as error:
        cause = first_line(error)[:120]
        raise SkipjaxError(f"{path} is damaged or cut short ({cause}); download or save it again") from error


@dataclass(frozen=True, eq=False)
class FileArray(Stored):
    path: Path
    shape: tuple[int, ...]
    dtype: str
    fetch: Callable[[], Any]
    stated: Statement | None = None
    config: Mapping[str, Any] | None = None

    def read(self) -> np.ndarray:
        with reading(self.path):
            return np.asarray(self.fetch())


Arrays = dict[str, FileArray]
