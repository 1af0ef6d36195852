"""The user's own code, named by import path."""

import hashlib
import importlib
import inspect
from pathlib import Path
from typing import Any

from skipjax.errors import SkipjaxError

__all__: list[str] = []


def import_object(path: str) -> Any:
    """The object that "package.module:name" names."""
    module, _, name = path.partition(":")
    try:
        return getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError, SyntaxError, TypeError, ValueError) as error:
        raise SkipjaxError(
            f"cannot import {path!r} ({error}); write 'module:name', with the module installed or beside the study"
        ) from None


def source_digest(path: str) -> str:
    """A digest of the file that defines the object, so that what an older version computed is not reused."""
    found = import_object(path)
    module = inspect.getmodule(found) or importlib.import_module(path.partition(":")[0])
    file = getattr(module, "__file__", None)
    if file is None:
        raise SkipjaxError(f"{path!r} has no source file, so a change to it would go unseen; move it into a .py file")
    return hashlib.sha256(Path(file).read_bytes()).hexdigest()[:16]
