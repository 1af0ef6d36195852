"""Libraries that only an extra installs."""

import importlib
from typing import Any

from skipjax.errors import SkipjaxError


def library(name: str, extra: str, why: str) -> Any:
    """Import an optional dependency. If it is missing, say `why` it is needed and which extra installs it."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise SkipjaxError(f"{why}, pip install 'skipjax[{extra}]'") from error
