"""LoRA: a weight W that is used as W + scale x B A, for two thin matrices A and B."""

import dataclasses
import re
from collections import defaultdict
from typing import Any, NamedTuple

from skipjax._common.wording import some
from skipjax.errors import SkipjaxError
from skipjax.layers.formulas import Formula, of_reals
from skipjax.layers.leaves import Leaf, flatten
from skipjax.layers.values import Statement

# PEFT's, loralib's, Diffusers', kohya's and NNX's names: the module, which factor it is, and the adapter's own name.
FACTOR = re.compile(
    r"(.*?)(?:^|[./])(?:lora/)?lora[._](embedding_)?(A|B|a|b|down|up)(?:\.(?!weight$)(\w+))?(?:\.weight)?"
)


class Adapter(NamedTuple):
    """`down` is A and `up` is B. PyTorch stores them as (rank, in) and (out, rank), and NNX the other way round."""

    down: Leaf
    up: Leaf
    alpha: Leaf | None

    @property
    def factors(self) -> tuple[Leaf, ...]:
        return (self.down, self.up, self.alpha) if self.alpha else (self.down, self.up)

    @property
    def is_flax(self) -> bool:
        return self.down.parts[-1] == "lora_a"

    @property
    def scale(self) -> float | None:
        """None if the tree does not say. An array `alpha` is divided by the rank."""
        if self.alpha:
            return 1 / self.down.shape[0]
        return 1.0 if self.is_flax else self.down.stated.scale if self.down.stated else None

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the update, as (out, in, taps...)."""
        return (self.up.shape[1], self.down.shape[0]) if self.is_flax else (self.up.shape[0], *self.down.shape[1:])

    def update(self) -> Formula:
        def product(down: Any, up: Any, alpha: Any = 1) -> Any:
            matrix = (down @ up).T if self.is_flax else up.reshape(len(up), -1) @ down.reshape(len(down), -1)
            return matrix.reshape(self.shape) * (alpha * (1.0 if self.scale is None else self.scale))

        return Formula(of_reals(product), tuple(factor.term for factor in self.factors), self.shape)


class Detached(NamedTuple):
    """The leaves without the adapters' factors, and each adapter by the name of its weight.

    An adapter without a weight is `alone`: its update stands among the leaves, in the weight's place.
    """

    leaves: list[Leaf]
    adapters: dict[str, Adapter]
    alone: set[str]
    warnings: list[str]
    notes: list[str]


def _checked(module: str, factors: dict[str, list[Leaf]], alpha: Leaf | None) -> Adapter:
    if any(len(alike) > 1 for alike in factors.values()):
        raise SkipjaxError(f"{module} has several LoRA adapters; save the one that you use, or merge it")
    if len(factors) == 2:
        adapter = Adapter(factors["down"][0], factors["up"][0], alpha)
        down, up = (factor.shape[::-1] if adapter.is_flax else factor.shape for factor in adapter.factors[:2])
        if (
            len(down) == len(up) > 1
            and down[0] == up[1]
            and set(up[2:]) <= {1}
            and len(down) <= 5 - 3 * adapter.is_flax
        ):
            return adapter
    raise SkipjaxError(f"the LoRA factors of {module} are incomplete, stacked or do not fit; merge them before saving")


def _unwrapped(leaves: list[Leaf]) -> list[Leaf]:
    """PEFT moves an adapted layer into `base_layer`, and keeps a module that it trains whole beside its original."""
    names = {leaf: re.sub(r"base_layer\.|modules_to_save\.\w+\.", "", leaf.name) for leaf in leaves}
    replaced = {name for leaf, name in names.items() if "modules_to_save" in leaf.name}
    return [
        leaf if name == leaf.name else leaf.renamed(name)
        for leaf, name in names.items()
        if "original_module." not in name or name.replace("original_module.", "") not in replaced
    ]


def detached(leaves: list[Leaf]) -> Detached:
    modules: dict[str, dict[str, list[Leaf]]] = defaultdict(lambda: defaultdict(list))
    for leaf in leaves:
        if "lora_magnitude" in leaf.name or leaf.last == "dora_scale":
            raise SkipjaxError(
                f"{leaf.name!r} belongs to a DoRA adapter; merge it with merge_and_unload() and save that"
            )
        is_merged = leaf.stated and (leaf.stated.role or "").startswith("factor")
        if (found := FACTOR.fullmatch(leaf.name)) and not is_merged:
            modules[found[1]]["down" if found[3] in ("A", "a", "down") else "up"].append(leaf)
    if not modules:
        return Detached(leaves, {}, set(), [], [])
    leaves = _unwrapped(leaves)
    named, adapters, alone = {leaf.name: leaf for leaf in leaves}, {}, {}
    for module, factors in modules.items():
        adapter = _checked(module, factors, named.get(f"{module}.alpha"))
        name = (f"{module}/kernel" if adapter.is_flax else f"{module}.weight").lstrip("./")
        adapters[name] = adapter
        if name not in named:
            axes = "oi" + "t" * (len(adapter.shape) - 2)
            said = Statement("LoRA", role="embedding") if "embedding_" in adapter.down.name else Statement("LoRA", axes)
            alone[name] = dataclasses.replace(adapter.down, stated=said, formula=adapter.update()).renamed(name)
    used = {factor for adapter in adapters.values() for factor in adapter.factors}
    remarks = {
        "the LoRA update is added to {}": [name for name in adapters if name not in alone],
        "{} are LoRA updates without their weights; to measure the adapted model, give --base": list(alone),
        "nothing gives LoRA's scale (alpha / rank) for {}, so it is taken as 1; keep adapter_config.json beside the "
        "weights, or measure the live model": [name for name, adapter in adapters.items() if adapter.scale is None],
    }
    added, *warnings = ([text.format(some(names, 3))] * bool(names) for text, names in remarks.items())
    kept = [leaf for leaf in leaves if leaf not in used] + list(alone.values())
    return Detached(kept, adapters, set(alone), warnings[0] + warnings[1], added)


def adapted(leaf: Leaf, adapter: Adapter, axes: str | None) -> Leaf:
    """The weight with its update. Without `axes` it is an embedding, stored as (in, out)."""
    is_flipped = len(leaf.shape) == 2 and axes != "oi"
    if (adapter.shape[::-1] if is_flipped else adapter.shape) != leaf.shape:
        raise SkipjaxError(
            f"the LoRA update of shape {adapter.shape} does not fit {leaf.name!r} of shape {leaf.shape}; "
            "give the model that the adapter was trained on"
        )

    def add(weight: Any, update: Any) -> Any:
        return weight + (update.T if is_flipped else update)

    return dataclasses.replace(
        leaf, formula=Formula(of_reals(add), (leaf.term, adapter.update()), leaf.shape, leaf.name)
    )


def is_adapter(tree: Any) -> bool:
    """Whether a tree holds LoRA's factors without the weights that they adapt."""
    return bool(detached(flatten(tree)).alone)
