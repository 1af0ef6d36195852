"""The weights that a network uses, from the arrays that its tree stores."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from skipjax._common.wording import some
from skipjax.layers.core.layout import Layout, match
from skipjax.layers.core.leaves import Leaf, natural_key
from skipjax.layers.derived.adapters import Adapter, detached
from skipjax.layers.derived.factors import FactorRole, merged
from skipjax.layers.derived.replicas import without_replicas
from skipjax.layers.evidence import transformers


class EffectiveWeights(NamedTuple):
    """The weights as `leaves`, the `adapters` that are still to be added to them, and the `factors` of both.

    `unscaled` names the weights whose adapters have no known scale, and `doubts` says so.
    """

    leaves: list[Leaf]
    adapters: dict[str, Adapter]
    factors: dict[Leaf, FactorRole]
    warnings: list[str]
    notes: list[str]
    unscaled: Collection[str] = ()
    doubts: Sequence[str] = ()


def effective(stored: list[Leaf], lora_scale: float | None = None) -> EffectiveWeights:
    """Keep one replica, multiply out weight norms, spectral norms and masks, and set LoRA's adapters aside."""
    leaves, warnings = without_replicas(stored)
    products = merged(leaves)
    lora = detached(products.leaves, lora_scale)
    of_adapters = {
        factor: FactorRole(name, factor is not adapter.alpha)
        for name, adapter in lora.adapters.items()
        for factor in adapter.factors
    }
    unscaled = [name for name, adapter in lora.adapters.items() if adapter.scale is None]
    doubt = (
        f"nothing gives LoRA's scale for {some(unscaled, 3)}, so the figures that depend on it are withheld; keep "
        "adapter_config.json beside the weights, or give alpha / rank as --lora-scale (Layout.lora_scale)"
    )
    return EffectiveWeights(
        sorted(map(transformers.with_config, lora.leaves), key=lambda leaf: natural_key(leaf.name)),
        {name: adapter for name, adapter in lora.adapters.items() if name not in lora.alone},
        products.factors | of_adapters,
        warnings + lora.warnings,
        products.notes + lora.notes,
        unscaled,
        [doubt] if unscaled else [],
    )


def effective_under(layout: Layout, stored: list[Leaf]) -> EffectiveWeights:
    """As `effective`, but if the layout names a factor, all factors of that weight stay as they are stored."""
    whole = effective(stored, layout.lora_scale)
    if not whole.factors:
        return whole
    patterns = (*layout.include, *layout.exclude, *layout.axes, *layout.split, *layout.groups)
    unmatched = [pattern for pattern in patterns if not any(match(pattern, leaf.name) for leaf in whole.leaves)]
    taken_apart = {
        role.weight for leaf, role in whole.factors.items() if any(match(pattern, leaf.name) for pattern in unmatched)
    }
    kept = [leaf for leaf, role in whole.factors.items() if role.weight in taken_apart]
    if not kept:
        return whole
    rest = effective([leaf for leaf in stored if leaf not in kept], layout.lora_scale)
    return rest._replace(leaves=sorted(rest.leaves + kept, key=lambda leaf: natural_key(leaf.name)))
