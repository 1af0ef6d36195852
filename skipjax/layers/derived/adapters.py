"""LoRA: a weight W that is used as W + scale x B A, for two thin matrices A and B."""

import dataclasses
import re
from collections import defaultdict
from typing import Any, NamedTuple

from skipjax._common.wording import some
from skipjax.errors import SkipjaxError
from skipjax.layers.core.formulas import Formula, of_reals
from skipjax.layers.core.leaves import Leaf
from skipjax.layers.core.records import FACTOR_OF
from skipjax.layers.core.values import Statement
from skipjax.layers.evidence.flattening import flatten

# A factor's name in PEFT, loralib, Diffusers, kohya or NNX. The groups are the module, "embedding_" if that is one,
# which factor it is, the adapter's own name, and ".bias" for a bias of B.
FACTOR = re.compile(
    r"(.*?)(?:^|[./])(?:lora/)?lora[._](embedding_)?(A|B|a|b|down|up)"
    r"(?:\.(?!(?:weight|bias)$)(\w+))?(?:\.weight|(\.bias))?"
)


class Adapter(NamedTuple):
    """`down` is A and `up` is B. PyTorch stores them as (rank, in) and (out, rank), and NNX the other way round.

    B may have a `bias`. `given_scale` is the user's, which counts where the adapter has none.
    """

    down: Leaf
    up: Leaf
    alpha: Leaf | None
    bias: Leaf | None
    given_scale: float | None

    @property
    def factors(self) -> tuple[Leaf, ...]:
        return tuple(factor for factor in (self.down, self.up, self.alpha, self.bias) if factor)

    @property
    def start(self) -> str | None:
        return self.down.stated.start if self.down.stated else None

    @property
    def is_flax(self) -> bool:
        return self.down.parts[-1] == "lora_a"

    @property
    def scale(self) -> float | None:
        """The number that multiplies the update, beside the array `alpha` if there is one. None if it is unknown."""
        if self.alpha:
            return 1 / self.down.shape[0]
        if self.is_flax:
            return 1.0
        stated = self.down.stated.scale if self.down.stated else None
        return self.given_scale if stated is None else stated

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the update, as (out, in, taps...)."""
        return (self.up.shape[1], self.down.shape[0]) if self.is_flax else (self.up.shape[0], *self.down.shape[1:])

    def update(self) -> Formula:
        def product(down: Any, up: Any, alpha: Any = 1) -> Any:
            matrix = (down @ up).T if self.is_flax else up.reshape(len(up), -1) @ down.reshape(len(down), -1)
            return matrix.reshape(self.shape) * (alpha * (1.0 if self.scale is None else self.scale))

        return Formula(of_reals(product), tuple(a.term for a in self.factors if a is not self.bias), self.shape)


class AdapterSplit(NamedTuple):
    """The leaves without the adapters' factors, and each adapter under the name of its weight.

    `alone` names the weights that the tree lacks. For each of them, the update itself stands among the leaves.
    """

    leaves: list[Leaf]
    adapters: dict[str, Adapter]
    alone: set[str]
    warnings: list[str]
    notes: list[str]


def _fits(adapter: Adapter) -> bool:
    """Whether the two factors can be multiplied into the update of one dense layer or convolution."""
    down, up = (factor.shape[::-1] if adapter.is_flax else factor.shape for factor in (adapter.down, adapter.up))
    most_axes = 2 if adapter.is_flax else 5
    return 2 <= len(down) == len(up) <= most_axes and down[0] == up[1] and set(up[2:]) <= {1}


def _adapter(module: str, factors: dict[str, list[Leaf]], alpha: Leaf | None, scale: float | None) -> Adapter:
    if any(len(alike) > 1 for alike in factors.values()):
        raise SkipjaxError(f"{module} has several LoRA adapters; save the one that you use, or merge it")
    if factors["down"] and factors["up"]:
        adapter = Adapter(factors["down"][0], factors["up"][0], alpha, next(iter(factors["bias"]), None), scale)
        if _fits(adapter):
            return adapter
    raise SkipjaxError(f"the LoRA factors of {module} are incomplete, stacked or do not fit; merge them before saving")


def _unwrapped(leaves: list[Leaf]) -> list[Leaf]:
    """The leaves under the names that they had before PEFT wrapped the model.

    PEFT moves an adapted layer into `base_layer`, and NNX into `base_module`. A module that PEFT trains whole is a
    copy, whose original is dropped.
    """
    names = {leaf: re.sub(r"base_layer\.|base_module/|modules_to_save\.\w+\.", "", leaf.name) for leaf in leaves}
    replaced = {name for leaf, name in names.items() if "modules_to_save" in leaf.name}
    return [
        leaf if name == leaf.name else leaf.renamed(name)
        for leaf, name in names.items()
        if "original_module." not in name or name.replace("original_module.", "") not in replaced
    ]


def _factors_by_module(leaves: list[Leaf]) -> dict[str, dict[str, list[Leaf]]]:
    """For each adapted module, its factors under "down", "up" and "bias"."""
    modules: dict[str, dict[str, list[Leaf]]] = defaultdict(lambda: defaultdict(list))
    for leaf in leaves:
        if "lora_magnitude" in leaf.name or leaf.last == "dora_scale":
            raise SkipjaxError(
                f"{leaf.name!r} belongs to a DoRA adapter; merge it with merge_and_unload() and save that"
            )
        # A trace may have found the array in its weight's formula already.
        is_merged = leaf.stated and (leaf.stated.role or "").startswith(FACTOR_OF)
        if (found := FACTOR.fullmatch(leaf.name)) and not is_merged:
            modules[found[1]]["bias" if found[5] else "down" if found[3] in ("A", "a", "down") else "up"].append(leaf)
    return modules


def _update_as_leaf(adapter: Adapter, name: str) -> Leaf:
    if "embedding_" in adapter.down.name:
        said = Statement("LoRA", role="embedding")
    else:
        said = Statement("LoRA", "oi" + "t" * (len(adapter.shape) - 2))
    return dataclasses.replace(adapter.down, stated=said, formula=adapter.update()).renamed(name)


def _with_bias(adapter: Adapter, bias: Leaf, own: Leaf | None, name: str) -> Leaf:
    """The layer's `own` bias, if it has one, plus the scaled bias of B."""
    scale, terms = adapter.scale or 0.0, (bias.term, *([own.term] if own else []))
    formula = Formula(of_reals(lambda added, base=0: base + scale * added), terms, bias.shape, name)
    return dataclasses.replace(own or bias, formula=formula).renamed(name)


def detached(leaves: list[Leaf], scale: float | None = None) -> AdapterSplit:
    """Take the adapters' factors out of the leaves. `adapted` adds an update once its weight's axes are known."""
    modules = _factors_by_module(leaves)
    if not modules:
        return AdapterSplit(leaves, {}, set(), [], [])
    leaves = _unwrapped(leaves)
    named = {leaf.name: leaf for leaf in leaves}
    adapters = {}
    for module, factors in modules.items():
        adapter = _adapter(module, factors, named.get(f"{module}.alpha"), scale)
        if adapter.bias:
            named[f"{module}.bias"] = _with_bias(adapter, adapter.bias, named.get(f"{module}.bias"), f"{module}.bias")
        name = f"{module}/kernel" if adapter.is_flax else f"{module}.weight"
        adapters[name.lstrip("./")] = adapter
    alone = [name for name in adapters if name not in named]
    warnings = []
    if starts := {adapters[name].start for name in alone} - {None}:
        raise SkipjaxError(
            f"this adapter was started by {starts.pop()}, from a part of its model's weights, and means nothing "
            "without them; give that model with --base"
        )
    if alone:
        warnings.append(
            f"{some(alone, 3)} are LoRA updates without their weights; to measure the adapted model, give --base"
        )
    added = [name for name in adapters if name in named]
    notes = [f"the LoRA update is added to {some(added, 3)}"] if added else []
    used = {factor for adapter in adapters.values() for factor in adapter.factors}
    kept = [leaf for leaf in named.values() if leaf not in used] + [
        _update_as_leaf(adapters[name], name) for name in alone
    ]
    return AdapterSplit(kept, adapters, set(alone), warnings, notes)


def _taken_out(weight: Any, adapter: Adapter) -> Any:
    """What PEFT takes out of a weight (out, in) to start an adapter of rank r with.

    For PiSSA that is the weight's best approximation of rank r. For OLoRA it is scale x Q[:, :r] R[:r], where W = Q R.
    """
    rank, linalg = adapter.down.shape[0], weight.__array_namespace__().linalg
    if adapter.start == "olora":
        # Those columns of Q depend on the weight's first r alone.
        q, _ = linalg.qr(weight[:, :rank])
        return (adapter.scale or 0.0) * q @ (q.T @ weight)
    left, values, right = linalg.svd(weight, full_matrices=False)
    return left[:, :rank] * values[:rank] @ right[:rank]


def adapted(leaf: Leaf, adapter: Adapter, axes: str | None) -> Leaf:
    """The weight plus its adapter's update. A weight without `axes` is an embedding, which is stored as (in, out)."""
    is_flipped = len(leaf.shape) == 2 and axes != "oi"
    if (adapter.shape[::-1] if is_flipped else adapter.shape) != leaf.shape:
        raise SkipjaxError(
            f"the LoRA update of shape {adapter.shape} does not fit {leaf.name!r} of shape {leaf.shape}; "
            "give the model that the adapter was trained on"
        )

    def add(weight: Any, update: Any) -> Any:
        if adapter.start and axes and weight.ndim == 2:
            update = update - _taken_out(weight.T if is_flipped else weight, adapter)
        return weight + (update.T if is_flipped else update)

    return dataclasses.replace(
        leaf, formula=Formula(of_reals(add), (leaf.term, adapter.update()), leaf.shape, leaf.name)
    )


def is_adapter(tree: Any) -> bool:
    """Whether a tree holds LoRA's factors without the weights that they adapt."""
    leaves = flatten(tree)
    names = {leaf.name for leaf in _unwrapped(leaves)}
    return any(names.isdisjoint([f"{one}.weight", f"{one}/kernel", "kernel"]) for one in _factors_by_module(leaves))
