"""What a user may say about a tree's arrays, by patterns of their names."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from skipjax.errors import SkipjaxError

T = TypeVar("T")

NOT_A_LAYER = "none"
PRESETS = ("flax", "torch")


@dataclass(frozen=True, kw_only=True)
class Layout:
    """Settings for the arrays whose meaning the pytree does not settle. Hashable, so it can be a static argument.

    A pattern matches an array's name, or the name of any module around it. `*` stands for any text, `?` for one
    character and `#` for a number; `.` and `/` are the same. The first pattern that matches wins, and a pattern that
    matches nothing is an error.

    Attributes:
        include: measure only these arrays.
        exclude: leave these arrays out of every measure.
        axes: one letter for each axis of a stored kernel: `i` input, `o` output, `t` tap of a convolution, `s` stack
            of separate layers. `"flax"` means (taps..., in, out), `"torch"` (out, in, taps...), and `"none"` a
            trainable array that is not a layer.
        split: cut a fused projection along its outputs: into this many equal layers, or into layers of these sizes.
        groups: the number of groups of a convolution.
        order: the layers from input to output. Those that match one pattern stay in natural order, and neighbouring
            patterns that hold a `#` repeat for each number.
        untied: count every array, even one that shares memory with another or, in a file, has the same values.
        qkv: cut a known transformer's fused attention into its query, key and value.
        fold_norms: multiply each layer by the gain of the batch norm after it or, in a known transformer, of the norm
            before it.
        lora_scale: the number that multiplies a LoRA update, alpha / rank, where nothing else gives it.
    """

    include: Sequence[str] = ()
    exclude: Sequence[str] = ()
    axes: Mapping[str, str] = field(default_factory=dict)
    split: Mapping[str, int | Sequence[int]] = field(default_factory=dict)
    groups: Mapping[str, int] = field(default_factory=dict)
    order: Sequence[str] = ()
    untied: bool = False
    qkv: bool = False
    fold_norms: bool = False
    lora_scale: float | None = None

    def __post_init__(self) -> None:
        for setting in ("include", "exclude", "order"):
            patterns = getattr(self, setting)
            object.__setattr__(self, setting, (patterns,) if isinstance(patterns, str) else tuple(patterns))
        for pattern, axes in self.axes.items():
            if axes not in (*PRESETS, NOT_A_LAYER) and not (set("io") <= set(axes) <= set("iots")):
                raise SkipjaxError(
                    f"axes {axes!r} for {pattern!r} are not valid; give one letter for each axis (i input, o output, "
                    "t tap, s stack; at least one i and one o), or flax, torch or none"
                )
        split = {key: tuple(parts) if isinstance(parts, list) else parts for key, parts in self.split.items()}
        object.__setattr__(self, "split", split)
        for pattern, parts in split.items():
            _require_counts(pattern, parts if isinstance(parts, tuple) else [parts])
        for pattern, groups in self.groups.items():
            _require_counts(pattern, [groups])

    def __hash__(self) -> int:
        tables = (frozenset(table.items()) for table in (self.axes, self.split, self.groups))
        return hash(
            (self.include, self.exclude, self.order, self.untied, self.qkv, self.fold_norms, self.lora_scale, *tables)
        )


def _require_counts(pattern: str, counts: Iterable[Any]) -> None:
    for count in counts:
        if not isinstance(count, int) or count < 1:
            raise SkipjaxError(f"{count!r} is not a count for {pattern!r}; give a whole number of 1 or more")


def match(pattern: str, name: str) -> re.Match[str] | None:
    """Whether `pattern` covers `name` or a module around it. The match's groups are the numbers under `#`."""
    wildcards = {"*": ".*?", "?": ".", "#": r"(\d+)", ".": "[./]", "/": "[./]"}
    body = "".join(wildcards.get(char) or re.escape(char) for char in pattern)
    return re.fullmatch(rf"{body}(?:[./\[].*)?", name, flags=re.DOTALL)


def lookup(table: Mapping[str, T], name: str) -> T | None:
    """The value of the first pattern in `table` that matches."""
    return next((value for pattern, value in table.items() if match(pattern, name)), None)


def require_matches(setting: str, patterns: Iterable[str], names: Sequence[str]) -> None:
    """Refuse a pattern that matches no name: a typing slip would otherwise change the numbers silently."""
    for pattern in patterns:
        if not any(match(pattern, name) for name in names):
            raise SkipjaxError(
                f"the {setting} pattern {pattern!r} matches nothing; patterns start at the beginning of names "
                f"such as {names[-1]!r}, and * stands for any text"
            )


def narrowed(layout: Layout, names: Sequence[str], others: Sequence[str]) -> Layout:
    """The layout for a tree that has these `names`: patterns that match only some of the `others` are dropped."""

    def is_kept(pattern: str) -> bool:
        return any(match(pattern, name) for name in names) or not any(match(pattern, name) for name in others)

    tables: dict[str, Any] = {
        setting: {pattern: value for pattern, value in getattr(layout, setting).items() if is_kept(pattern)}
        for setting in ("axes", "split", "groups")
    }
    include = tuple(filter(is_kept, layout.include)) or layout.include
    return replace(layout, include=include, exclude=tuple(filter(is_kept, layout.exclude)), **tables)


def why_deselected(layout: Layout, name: str) -> str | None:
    """Why the layout leaves this array out, or None if it keeps it."""
    if any(match(pattern, name) for pattern in layout.exclude):
        return "excluded"
    if layout.include and not any(match(pattern, name) for pattern in layout.include):
        return "not included"
    return None
