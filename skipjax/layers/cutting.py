"""A stored kernel as its layers: one for each index of a stack, and for each part of a fused projection."""

import itertools
import math
from collections.abc import Iterator, Sequence

from skipjax.errors import SkipjaxError
from skipjax.layers.core.layout import Layout, lookup
from skipjax.layers.core.leaves import Leaf
from skipjax.layers.core.readings import Reading, agreement, folded_groups, sizes
from skipjax.layers.core.records import Layer
from skipjax.layers.evidence import transformers

_QKV = (transformers.QUERY, transformers.KEY, transformers.VALUE)


def _shares(leaf: Leaf, role: str | None, outputs: int, layout: Layout) -> tuple[int, ...]:
    """The proportions in which the kernel's outputs are cut into parts."""
    given = lookup(layout.split, leaf.name)
    if given is None:
        heads = transformers.head_counts(leaf)
        return tuple(heads.values()) if layout.qkv and role == transformers.FUSED and heads else (1,)
    if isinstance(given, int):
        # The caller refuses more parts than outputs, so a huge count need not be spelt out.
        return (1,) * min(given, outputs + 1)
    if sum(given) != outputs:
        raise SkipjaxError(f"{leaf.name!r} has {outputs} units, not {sum(given)}; give sizes that add up to that")
    return tuple(given)


def _layer_name(leaf: Leaf) -> str:
    """The name of the kernel's module or, if the array has a name of its own, that."""
    if leaf.last in ("kernel", "weight", "w") and leaf.name.lower() != leaf.last:
        return leaf.name[: -len(leaf.last) - 1]
    return leaf.name or "kernel"


def _role(leaf: Leaf) -> str | None:
    place = transformers.place_of(leaf)
    # The fused projection of cross-attention holds no query.
    return None if place is None or (place.is_cross and place.role == transformers.FUSED) else place.role


def _roles_of_parts(role: str | None, parts: int) -> Sequence[str | None]:
    if parts == 1:
        return [role]
    return _QKV if role == transformers.FUSED and parts == 3 else [None] * parts


def _heads(leaf: Leaf, role: str | None, units: int) -> tuple[int, int] | tuple[None, None]:
    """How many heads a layer with this role serves, and the units of one, if the configuration says."""
    counts = transformers.head_counts(leaf)
    parts = sum(counts.values()) if role == transformers.FUSED else counts.get(role or "")
    if not parts or units % parts:
        return None, None
    return counts[transformers.QUERY] if role == transformers.FUSED else parts, units // parts


def layers_of(leaf: Leaf, reading: Reading, layout: Layout) -> Iterator[Layer]:
    axes = reading.axes
    groups = lookup(layout.groups, leaf.name) or reading.groups
    folded = folded_groups(axes, groups)
    outputs = math.prod(sizes(leaf.shape, axes, "o")) * folded
    role = _role(leaf)
    shares = _shares(leaf, role, outputs, layout)
    if outputs % sum(shares) or outputs % groups or math.prod(sizes(leaf.shape, axes, "i")) % folded:
        raise SkipjaxError(
            f"{leaf.name!r} of shape {leaf.shape} cannot be cut into {lookup(layout.split, leaf.name) or len(shares)} "
            f"parts and {groups} groups; correct the count, or narrow the pattern"
        )
    ends = [0, *itertools.accumulate(shares)]
    for stack in itertools.product(*map(range, sizes(leaf.shape, axes, "s"))):
        for part, part_role in enumerate(_roles_of_parts(role, len(shares))):
            indices = (*stack, part) if len(shares) > 1 else stack
            heads, head_size = _heads(leaf, part_role, outputs * shares[part] // ends[-1])
            yield Layer(
                name=_layer_name(leaf) + "".join(f"[{index}]" for index in indices),
                array=leaf.name,
                shape=leaf.shape,
                axes=axes,
                groups=groups,
                _position=leaf.position,
                _stack=stack,
                _part=(ends[part], ends[part + 1]),
                _shares=ends[-1],
                _formula=leaf.formula,
                basis=reading.basis,
                alternatives=reading.others,
                role=part_role,
                heads=heads,
                head_size=head_size,
                _known=min(reading.at_most, agreement([axes, *reading.others], leaf.shape)),
            )
