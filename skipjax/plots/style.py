"""What all figures share."""

import math
from typing import Any

# Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
# Arguments for text that holds a user's names, in which a $ must not start a formula.
NO_MATH: dict[str, Any] = {"parse_math": False}
_MOST_LABELS = 80


def labelled_places(count: int) -> range:
    """Which of `count` rows get a label, so that labels do not overlap."""
    return range(0, count, math.ceil(count / _MOST_LABELS))


def shortened(label: str, most: int = 40) -> str:
    """Without its middle if it is long, since the end of a label names its topology."""
    return label if len(label) <= most else f"{label[: most // 2 - 2]}...{label[1 - most // 2 :]}"


def literal(text: str) -> str:
    """Text that matplotlib draws as it is, and never as mathematics."""
    return "".join(char if char.isprintable() else " " for char in text).replace("$", r"\$")
