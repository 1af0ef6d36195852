"""A stored kernel as its layers: one for each index of a stack, and for each part of a fused projection."""

import itertools
import math
from collections.abc import Iterator

from skipjax.errors import SkipjaxError
from skipjax.layers import transformers
from skipjax.layers.layout import Layout, lookup
from skipjax.layers.leaves import Leaf
from skipjax.layers.readings import Reading
from skipjax.layers.records import Layer, folded_groups, sizes

_QKV = (transformers.QUERY, transformers.KEY, transformers.VALUE)


def _shares(leaf: Leaf, role: str | None, outputs: int, layout: Layout) -> tuple[int, ...]:
    """The sizes of the parts, in proportion."""
    given, heads = lookup(layout.split, leaf.name), transformers.head_counts(leaf)
    if given is None:
        return tuple(heads.values()) if layout.qkv and role == transformers.FUSED and heads else (1,)
    if isinstance(given, int):
        return (1,) * given if given <= outputs else (outputs + 1,)
    if sum(given) != outputs:
        raise SkipjaxError(f"{leaf.name!r} has {outputs} units, not {sum(given)}; give sizes that add up to that")
    return tuple(given)


def layers_of(leaf: Leaf, reading: Reading, layout: Layout) -> Iterator[Layer]:
    named_by_module = leaf.last in ("kernel", "weight", "w") and leaf.name.lower() != leaf.last
    name = leaf.name[: -len(leaf.last) - 1] if named_by_module else leaf.name or "kernel"
    axes, groups = reading.axes, lookup(layout.groups, leaf.name) or reading.groups
    place, folded = transformers.place_of(leaf), folded_groups(axes, groups)
    role = place.role if place and not (place.is_cross and place.role == transformers.FUSED) else None
    outputs = math.prod(sizes(leaf.shape, axes, "o")) * folded
    shares = _shares(leaf, role, outputs, layout)
    if outputs % sum(shares) or outputs % groups or math.prod(sizes(leaf.shape, axes, "i")) % folded:
        raise SkipjaxError(
            f"{leaf.name!r} of shape {leaf.shape} cannot be cut into {lookup(layout.split, leaf.name) or len(shares)} "
            f"parts and {groups} groups; correct the count, or narrow the pattern"
        )
    heads, ends = transformers.head_counts(leaf), [0, *itertools.accumulate(shares)]
    heads |= {transformers.FUSED: sum(heads.values())} if heads else {}
    roles = (
        [role] if len(shares) == 1 else _QKV if (role, len(shares)) == (transformers.FUSED, 3) else [None] * len(shares)
    )
    for *stack, part in itertools.product(*map(range, sizes(leaf.shape, axes, "s")), range(len(shares))):
        suffix = "".join(f"[{index}]" for index in stack + [part] * (len(shares) > 1))
        count = heads.get(roles[part] or "")
        yield Layer(
            *(name + suffix, leaf.name, leaf.shape, axes, groups, leaf.position),
            *(tuple(stack), (ends[part], ends[part + 1]), sum(shares), leaf.formula),
            basis=reading.basis,
            alternatives=reading.others,
            role=roles[part],
            heads=count if count and outputs * shares[part] // sum(shares) % count == 0 else None,
        )
