"""The weight that a network uses, where a tree stores its factors: weight norm, spectral norm and pruning masks."""

import dataclasses
import math
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from skipjax._common.wording import some
from skipjax.layers.formulas import Formula, of_reals
from skipjax.layers.leaves import Leaf

_FLAX_EPSILON = 1e-12


class Product(NamedTuple):
    """The weight `name` is `compute` of the `factors`. The first has its shape, and the first `trained` are trained."""

    kind: str
    name: str
    compute: Callable[..., Any]
    factors: tuple[Leaf, ...]
    trained: int


class Merged(NamedTuple):
    """The leaves with each weight in place of its factors. `factors` names each one's weight, and if it is trained."""

    leaves: list[Leaf]
    factors: dict[Leaf, tuple[str, bool]]
    notes: list[str]


def _weight_norm(v: Any, g: Any) -> Any:
    """g v / |v|, with the norm over the axes that g lacks."""
    g = g.reshape((1,) * (v.ndim - g.ndim) + g.shape)
    return g * v / (v * v).sum(tuple(axis for axis in range(v.ndim) if g.shape[axis] == 1), keepdims=True) ** 0.5


def _spectral_norm(weight: Any, u: Any, v: Any) -> Any:
    """W / (u^T W v). A transposed convolution has u along its second axis, where that product is then the larger."""
    axes = [axis for axis in ((0, 1) if weight.ndim > 2 else (0,)) if weight.shape[axis] == len(u)]
    first, *other = (u @ weight.swapaxes(0, axis).reshape(len(u), -1) @ v for axis in axes)
    return weight / (first + sum((abs(sigma) > abs(first)) * (sigma - first) for sigma in other))


def _flax_spectral_norm(kernel: Any, u: Any) -> Any:
    """W / |v W|, with v the direction of W u: one step of the power method, as Flax takes on each call."""
    matrix = kernel.reshape(-1, kernel.shape[-1])
    v = matrix @ u.reshape(-1)
    return kernel / (((v / ((v * v).sum() + _FLAX_EPSILON) ** 0.5) @ matrix) ** 2).sum() ** 0.5


def _scales(g: Leaf, v: Leaf) -> bool:
    fits = all(size in (1, whole) for size, whole in zip(g.shape[::-1], v.shape[::-1], strict=False))
    return fits and len(g.shape) <= len(v.shape) and g.size < max(v.size, 2)


def _is_pair(u: Leaf, v: Leaf, weight: Leaf) -> bool:
    return len(u.shape) == len(v.shape) == 1 and u.size * v.size == weight.size and u.size in weight.shape[:2]


def _pytorch(leaf: Leaf, named: Mapping[str, Leaf]) -> Product | None:
    if found := re.fullmatch(r"(.*?)parametrizations\.(\w+)\.original(1?)", leaf.name):
        name, stem = found[1] + found[2], leaf.name.rpartition(".")[0]
        g, u, v = (named.get(f"{stem}.{last}") for last in ("original0", "0._u", "0._v"))
        mask, is_direction = None, bool(found[3])
    elif found := re.fullmatch(r"(.*)_(orig|v)", leaf.name):
        name, is_direction = found[1], found[2] == "v"
        g, u, v, mask = (named.get(f"{name}_{last}") for last in ("g", "u", "v", "mask"))
    else:
        return None
    if name in named:
        return None
    if is_direction:
        return Product("weight norm", name, _weight_norm, (leaf, g), 2) if g and _scales(g, leaf) else None
    if mask and mask.shape == leaf.shape:
        return Product("pruning mask", name, operator.mul, (leaf, mask), 1)
    return Product("spectral norm", name, _spectral_norm, (leaf, u, v), 1) if u and v and _is_pair(u, v, leaf) else None


def _masked(leaf: Leaf, named: Mapping[str, Leaf]) -> Product | None:
    if not re.search(r"weight|kernel|^w$|^bias$", leaf.last) or "mask" in leaf.last:
        return None
    module = leaf.name[: -len(leaf.last)]
    names = [f"{leaf.name}_mask", *([f"{module}mask", f"masks/{leaf.name}"] if len(leaf.shape) > 1 else [])]
    mask = next((named[name] for name in names if name in named and named[name].shape == leaf.shape), None)
    return Product("pruning mask", leaf.name, operator.mul, (leaf, mask), 1) if mask else None


def _wrapped(leaf: Leaf, named: Mapping[str, Leaf]) -> Product | None:
    """Linen's wrappers name their array after the kernel's path, and Equinox's holds `g` beside its layer."""
    if leaf.last == "g" and (v := named.get(f"{leaf.name[:-1]}layer/weight")) and _scales(leaf, v):
        return Product("weight norm", v.name, _weight_norm, (v, leaf), 2)
    found = re.fullmatch(r"(?:batch_stats/)?(.*kernel)/(scale|u)", leaf.name)
    if not found:
        return None
    parts = found[1].split("/")
    paths = [parts, *(parts[:depth] + parts[depth + 1 :] for depth in range(len(parts) - 3, -1, -1))]
    kernel = next((named["/".join(path)] for path in paths if "/".join(path) in named), None)
    if kernel is None or math.prod(leaf.shape) != kernel.shape[-1]:
        return None
    if found[2] == "u":
        return Product("spectral norm", kernel.name, _flax_spectral_norm, (kernel, leaf), 1)
    return Product("weight norm", kernel.name, _weight_norm, (kernel, leaf), 2)


def merged(leaves: list[Leaf]) -> Merged:
    """A trace has seen how each array is used, so no rule about names applies to its arrays."""
    named = {leaf.name: leaf for leaf in leaves if not (leaf.stated and leaf.stated.basis == "trace")}
    products = {}
    for leaf in named.values():
        if product := _pytorch(leaf, named) or _masked(leaf, named) or _wrapped(leaf, named):
            products[product.factors[0]] = product
    factors = {
        factor: (product.name, place < product.trained)
        for product in products.values()
        for place, factor in enumerate(product.factors)
    }

    def weight(main: Leaf) -> Leaf:
        _, name, compute, parts, _ = products[main]
        formula = Formula(of_reals(compute), tuple(part.term for part in parts), main.shape, name)
        return dataclasses.replace(main, formula=formula).renamed(name)

    kept = [weight(leaf) if leaf in products else leaf for leaf in leaves if leaf in products or leaf not in factors]
    notes = [
        f"the {kind} is applied to {some([product.name for product in products.values() if product.kind == kind], 3)}"
        for kind in np.unique([product.kind for product in products.values()])
    ]
    return Merged(kept, factors, notes)
