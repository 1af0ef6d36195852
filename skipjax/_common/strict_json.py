"""Values that any JSON reader accepts."""

import math
from collections.abc import Mapping
from typing import Any


def plain(value: Any) -> Any:
    """NumPy arrays become lists, and numbers that are not finite become None."""
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
