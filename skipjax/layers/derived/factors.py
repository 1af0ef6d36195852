"""The weight that a network uses, where a tree stores its factors: weight norm, spectral norm and pruning masks."""

import dataclasses
import math
import operator
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from skipjax._common.wording import some
from skipjax.layers.core.formulas import Formula, of_reals
from skipjax.layers.core.leaves import Leaf

_FLAX_EPSILON = 1e-12


class Factorisation(NamedTuple):
    """The weight `name` is `compute` of the `factors`.

    The first factor has the weight's shape. `trained` counts the factors, from the first, that training changes.
    """

    kind: str
    name: str
    compute: Callable[..., Any]
    factors: tuple[Leaf, ...]
    trained: int

    def weight(self) -> Leaf:
        main = self.factors[0]
        formula = Formula(of_reals(self.compute), tuple(factor.term for factor in self.factors), main.shape, self.name)
        return dataclasses.replace(main, formula=formula).renamed(self.name)


class FactorRole(NamedTuple):
    """The name of the `weight` that an array is a factor of, and whether training changes the array."""

    weight: str
    is_trained: bool


class MergedWeights(NamedTuple):
    """The leaves with each weight in place of its factors, and the factors that were taken out."""

    leaves: list[Leaf]
    factors: dict[Leaf, FactorRole]
    notes: list[str]


def _weight_norm(v: Any, g: Any) -> Any:
    """g v / |v|, with the norm over the axes that g lacks."""
    g = g.reshape((1,) * (v.ndim - g.ndim) + g.shape)
    return g * v / (v * v).sum(tuple(axis for axis in range(v.ndim) if g.shape[axis] == 1), keepdims=True) ** 0.5


def _spectral_norm(weight: Any, u: Any, v: Any) -> Any:
    """W / (u^T W v).

    u runs along the first axis, or the second of a transposed convolution. If both fit, the larger product is right.
    """
    axes = [axis for axis in ((0, 1) if weight.ndim > 2 else (0,)) if weight.shape[axis] == len(u)]
    first, *other = (u @ weight.swapaxes(0, axis).reshape(len(u), -1) @ v for axis in axes)
    # Arithmetic makes the choice, since it works on NumPy arrays and on JAX's tracers alike.
    return weight / (first + sum((abs(sigma) > abs(first)) * (sigma - first) for sigma in other))


def _flax_spectral_norm(kernel: Any, u: Any) -> Any:
    """W / |v W|, with v the direction of W u: one step of the power method, as Flax takes on each call."""
    matrix = kernel.reshape(-1, kernel.shape[-1])
    v = matrix @ u.reshape(-1)
    return kernel / (((v / ((v * v).sum() + _FLAX_EPSILON) ** 0.5) @ matrix) ** 2).sum() ** 0.5


def _scales(g: Leaf, v: Leaf) -> bool:
    """Whether g has the shape of a weight norm's lengths for the directions v."""
    fits = all(size in (1, whole) for size, whole in zip(g.shape[::-1], v.shape[::-1], strict=False))
    return fits and len(g.shape) <= len(v.shape) and g.size < max(v.size, 2)


def _is_pair(u: Leaf, v: Leaf, weight: Leaf) -> bool:
    """Whether u and v have the shapes of the weight's singular vectors."""
    return len(u.shape) == len(v.shape) == 1 and u.size * v.size == weight.size and u.size in weight.shape[:2]


def _pytorch(leaf: Leaf, named: Mapping[str, Leaf]) -> Factorisation | None:
    """The weight whose main factor this is, by the names of PyTorch's parametrisations or of its older hooks."""
    if found := re.fullmatch(r"(.*?)parametrizations\.(\w+)\.original(1?)", leaf.name):
        name = found[1] + found[2]
        is_direction = bool(found[3])
        stem = leaf.name.rpartition(".")[0]
        g, u, v = (named.get(f"{stem}.{last}") for last in ("original0", "0._u", "0._v"))
        mask = None
    elif found := re.fullmatch(r"(.*)_(orig|v)", leaf.name):
        name = found[1]
        is_direction = found[2] == "v"
        g, u, v, mask = (named.get(f"{name}_{last}") for last in ("g", "u", "v", "mask"))
    else:
        return None
    if name in named:
        return None
    if is_direction:
        return Factorisation("weight norm", name, _weight_norm, (leaf, g), 2) if g and _scales(g, leaf) else None
    if mask and mask.shape == leaf.shape:
        return Factorisation("pruning mask", name, operator.mul, (leaf, mask), 1)
    if u and v and _is_pair(u, v, leaf):
        return Factorisation("spectral norm", name, _spectral_norm, (leaf, u, v), 1)
    return None


def _masked(leaf: Leaf, named: Mapping[str, Leaf]) -> Factorisation | None:
    """The leaf times its pruning mask, if the tree holds one."""
    if not re.search(r"weight|kernel|^w$|^bias$", leaf.last) or "mask" in leaf.last:
        return None
    module = leaf.name[: -len(leaf.last)]
    names = [f"{leaf.name}_mask"]
    if len(leaf.shape) > 1:
        names += [f"{module}mask", f"masks/{leaf.name}"]
    mask = next((named[name] for name in names if name in named and named[name].shape == leaf.shape), None)
    return Factorisation("pruning mask", leaf.name, operator.mul, (leaf, mask), 1) if mask else None


def _wrapped(leaf: Leaf, named: Mapping[str, Leaf]) -> Factorisation | None:
    """The weight that a wrapper of linen or Equinox normalises, if this leaf is the wrapper's own array.

    Linen names that array after the kernel's path, and Equinox keeps `g` beside the layer.
    """
    if leaf.last == "g" and (v := named.get(f"{leaf.name[:-1]}layer/weight")) and _scales(leaf, v):
        return Factorisation("weight norm", v.name, _weight_norm, (v, leaf), 2)
    found = re.fullmatch(r"(?:batch_stats/)?(.*kernel)/(scale|u)", leaf.name)
    if not found:
        return None
    parts = found[1].split("/")
    paths = [parts, *(parts[:depth] + parts[depth + 1 :] for depth in range(len(parts) - 3, -1, -1))]
    kernel = next((named["/".join(path)] for path in paths if "/".join(path) in named), None)
    if kernel is None or math.prod(leaf.shape) != kernel.shape[-1]:
        return None
    if found[2] == "u":
        return Factorisation("spectral norm", kernel.name, _flax_spectral_norm, (kernel, leaf), 1)
    return Factorisation("weight norm", kernel.name, _weight_norm, (kernel, leaf), 2)


def merged(leaves: list[Leaf]) -> MergedWeights:
    """Put each weight in the place of its factors, which are known by their names."""
    # A trace has seen how its arrays are used, so names do not decide for those.
    named = {leaf.name: leaf for leaf in leaves if not leaf.is_traced}
    by_main_factor = {}
    for leaf in named.values():
        if found := _pytorch(leaf, named) or _masked(leaf, named) or _wrapped(leaf, named):
            by_main_factor[found.factors[0]] = found
    roles: dict[Leaf, FactorRole] = {}
    by_kind = defaultdict(list)
    for found in by_main_factor.values():
        roles |= {factor: FactorRole(found.name, place < found.trained) for place, factor in enumerate(found.factors)}
        by_kind[found.kind].append(found.name)
    kept = []
    for leaf in leaves:
        if leaf in by_main_factor:
            kept.append(by_main_factor[leaf].weight())
        elif leaf not in roles:
            kept.append(leaf)
    notes = [f"the {kind} is applied to {some(by_kind[kind], 3)}" for kind in sorted(by_kind)]
    return MergedWeights(kept, roles, notes)
