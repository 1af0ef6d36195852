"""The layers' order from input to output, which dicts and files lose."""

import itertools
import re
from collections.abc import Sequence

from skipjax.errors import SkipjaxError
from skipjax.layers.layout import match, require_matches


def is_numbered_family(names: Sequence[str]) -> bool:
    """Whether the names differ in one number alone, as Dense_0 to Dense_11 do."""
    # Haiku leaves the first of a family without a number: linear, linear_1, linear_2.
    names = [f"{name}_0" if f"{name}_1" in names else name for name in names]
    pieces = [re.split(r"([0-9]+)", name) for name in names]
    if len({tuple(piece[::2]) for piece in pieces}) > 1:
        return False
    return sum(len(set(numbers)) > 1 for numbers in zip(*(piece[1::2] for piece in pieces), strict=True)) <= 1


def arrange(names: Sequence[str], patterns: Sequence[str]) -> list[int]:
    """The positions of `names` in the order that `patterns` give."""
    require_matches("order", patterns, names)
    starts: list[int] = []  # a run of neighbouring patterns with a number shares its first pattern's place
    for numbered, run in itertools.groupby(range(len(patterns)), key=lambda place: "#" in patterns[place]):
        places = list(run)
        starts += [places[0]] * len(places) if numbered else places

    def rank(position: int) -> tuple[int, list[int], int]:
        for place, pattern in enumerate(patterns):
            if found := match(pattern, names[position]):
                return starts[place], [int(number) for number in found.groups()], place
        raise SkipjaxError(
            f"the order does not place the layer {names[position]!r}; add it to the order, or exclude it"
        )

    return sorted(range(len(names)), key=rank)
