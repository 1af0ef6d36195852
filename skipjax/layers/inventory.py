"""A pytree as an ordered list of layers, with everything else accounted for."""

import dataclasses
import logging
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from skipjax._common.wording import some
from skipjax.errors import SkipjaxError
from skipjax.layers import adapters, copies, factors, folding, transformers
from skipjax.layers.classes import Classes
from skipjax.layers.cutting import layers_of
from skipjax.layers.formulas import holds, sources_of
from skipjax.layers.layout import Layout, match, require_matches
from skipjax.layers.leaves import Leaf, flatten, natural_key
from skipjax.layers.modules import with_module_types
from skipjax.layers.order import arrange, is_numbered_family
from skipjax.layers.readings import Reading
from skipjax.layers.records import Inventory, Layer, Skipped, terms_of
from skipjax.layers.roles import Family, Role
from skipjax.layers.ties import find_ties

logger = logging.getLogger("skipjax")
FACTOR = "factor of "


class Effective(NamedTuple):
    """The weights that a network uses, the adapters still to be added to them, and the arrays that they come from."""

    leaves: list[Leaf]
    adapters: dict[str, adapters.Adapter]
    factors: dict[Leaf, tuple[str, bool]]
    warnings: list[str]
    notes: list[str]


def effective(stored: list[Leaf]) -> Effective:
    leaves, warnings = copies.without_replicas(stored)
    merged = factors.merged(leaves)
    lora = adapters.detached(merged.leaves)
    of_adapters = {
        factor: (name, factor is not adapter.alpha)
        for name, adapter in lora.adapters.items()
        for factor in adapter.factors
    }
    return Effective(
        sorted(map(transformers.with_config, lora.leaves), key=lambda leaf: natural_key(leaf.name)),
        {name: adapter for name, adapter in lora.adapters.items() if name not in lora.alone},
        merged.factors | of_adapters,
        warnings + lora.warnings,
        merged.notes + lora.notes,
    )


def deselected(leaf: Leaf, layout: Layout) -> Role | None:
    if any(match(pattern, leaf.name) for pattern in layout.exclude):
        return Role("excluded", False)
    is_left = layout.include and not any(match(pattern, leaf.name) for pattern in layout.include)
    return Role("not included", False) if is_left else None


def _check(stored: Sequence[Leaf], leaves: Sequence[Leaf], layout: Layout) -> None:
    if not stored:
        raise SkipjaxError("no layers: there are no arrays here at all; pass the model's weights")
    if repeated := [name for name, count in Counter(leaf.name for leaf in stored).items() if count > 1]:
        raise SkipjaxError(f"two arrays are both named {repeated[0]!r}; rename one, or pass a part of the tree")
    for setting in ("include", "exclude", "axes", "split", "groups"):
        require_matches(setting, getattr(layout, setting), [leaf.name for leaf in leaves])


def _left_as_they_are(stored: list[Leaf], layout: Layout) -> Effective:
    """A factor that the layout names is measured as it is stored, or left out, and is part of no other weight."""
    whole = effective(stored)
    names = {leaf.name for leaf in whole.leaves}
    patterns = [
        pattern
        for pattern in (*layout.include, *layout.exclude, *layout.axes, *layout.split, *layout.groups)
        if whole.factors and not any(match(pattern, name) for name in names)
    ]
    named = {whole.factors[leaf][0] for leaf in whole.factors if any(match(p, leaf.name) for p in patterns)}
    kept = [leaf for leaf, (name, _) in whole.factors.items() if name in named]
    if not kept:
        return whole
    rest = effective([leaf for leaf in stored if leaf not in kept])
    return rest._replace(leaves=sorted(rest.leaves + kept, key=lambda leaf: natural_key(leaf.name)))


def _in_order(kernels: dict[Leaf, Reading], layout: Layout) -> tuple[tuple[Layer, ...], bool]:
    """The layers, and whether they are known to run from input to output."""
    places = {leaf: leaf.stated.place for leaf in kernels if leaf.stated and leaf.stated.place is not None}
    known = sorted(places, key=places.__getitem__) if len(places) == len(kernels) else transformers.in_order([*kernels])
    layers = [layer for leaf in known or kernels for layer in layers_of(leaf, kernels[leaf], layout)]
    if layout.order or not known:
        layers.sort(key=lambda layer: natural_key(layer.name))
    names = [layer.name for layer in layers]
    if layout.order:
        return tuple(layers[position] for position in arrange(names, layout.order)), True
    # The parts of a fused projection are numbered too, but they stand side by side.
    return tuple(layers), bool(known) or (is_numbered_family(names) and not layout.split)


def _copy_warnings(readings: dict[Leaf, Reading]) -> list[str]:
    """Whether this may be several networks. A trace has seen one network use them all."""
    if any(reading.basis == "trace" for reading in readings.values()):
        return []
    counts = {leaf.shape[0] if reading.axes[0] == "s" else 1 for leaf, reading in readings.items()}
    if len(readings) < 2 or len(counts) > 1 or counts == {1}:
        return copies.twin_warnings(list(readings))
    return [
        f"every kernel is a stack of {min(counts)}, and all are measured as one network; if they are seeds or "
        "replicas, take one of them first"
    ]


def read_leaves(
    stored: list[Leaf], layout: Layout, *, as_stored: bool = False, trained: Sequence[str] = ()
) -> Inventory:
    """`find_layers` of a tree's leaves. With `as_stored`, no weight is computed from its factors.

    `trained` names the trained factors of any formulas that the leaves have already.
    """
    stored = list(map(with_module_types, stored))
    found = Effective(stored, {}, {}, [], []) if as_stored else _left_as_they_are(stored, layout)
    _check(stored, found.leaves, layout)
    classes = Classes(found.leaves, layout)
    roles = {leaf: role for leaf in found.leaves if (role := deselected(leaf, layout) or classes.role(leaf))}
    # Embeddings come first, so an output head tied to one counts as that embedding, whether or not a file repeats it.
    trainable = [leaf for leaf in found.leaves if leaf not in roles or roles[leaf].trainable]
    unadapted = sorted((leaf for leaf in trainable if leaf.name not in found.adapters), key=lambda a: a not in roles)
    ties = {} if layout.untied else find_ties(unadapted, classes.family)
    roles |= {leaf: Role(f"tied to {ties[leaf.name]}", False) for leaf in trainable if leaf.name in ties}
    readings = {leaf: classes.reading(leaf) for leaf in trainable if leaf not in roles}
    if not readings:
        example = max(roles, key=lambda leaf: len(leaf.shape))
        raise SkipjaxError(
            f"no layers among the {len(stored)} arrays ({example.name!r}: {roles[example].reason}); pass the model's "
            "weights, or give a kernel's axes under its full name"
        )
    norms = folding.Norms(found.leaves)
    folds = norms.folds(list(readings))
    of_folding, on_norms = folding.remarks(norms, folds, layout.fold_norms)

    def as_used(leaf: Leaf) -> Leaf:
        used, reading = leaf, readings.get(leaf)
        if leaf.name in found.adapters:
            used = adapters.adapted(leaf, found.adapters[leaf.name], reading and reading.axes)
        return folding.folded(used, readings[leaf], folds[leaf]) if layout.fold_norms and leaf in folds else used

    used = {leaf: as_used(leaf) for leaf in trainable}
    layers, ordered = _in_order({used[leaf]: reading for leaf, reading in readings.items()}, layout)
    if layout.qkv and not any(layer.role for layer in layers):
        raise SkipjaxError("no layer is known to be attention; give the folder with its config.json, or use --split")
    names = {leaf.name for leaf in found.leaves}
    skipped = [Skipped(leaf.name, leaf.shape, *role[:2], ties.get(leaf.name)) for leaf, role in roles.items()]
    skipped += [
        Skipped(leaf.name, leaf.shape, FACTOR + name, False)
        for leaf, (name, _) in found.factors.items()
        if leaf.name not in names
    ]
    formulas = tuple((leaf.name, leaf.formula) for leaf in used.values() if leaf.formula)
    mains = {id(leaf.value) for leaf in trainable if leaf.formula}
    in_formulas = [leaf.name for leaf in stored if id(leaf.value) in mains]
    in_formulas += [leaf.name for leaf, (_, is_trained) in found.factors.items() if is_trained]
    warnings = found.warnings + classes.doubts(readings, roles) + of_folding
    return Inventory(
        layers,
        tuple(sorted(skipped, key=lambda entry: natural_key(entry.name))),
        ordered,
        (*warnings, *_copy_warnings(readings)),
        (*found.notes, *on_norms),
        _formulas=formulas,
        _factors=(*trained, *in_formulas),
    )


def _reused(inventory: Inventory, leaves: list[Leaf]) -> Inventory:
    """The inventory for another tree of the same model, in which the arrays may stand in other places."""
    arrays, family = {leaf.name: leaf.value for leaf in leaves}, Family(leaves)
    needed = {source for term in terms_of(inventory).values() for source in sources_of(term)}
    known = {source.name for source in needed} | {entry.name for entry in inventory.skipped}
    strangers = [leaf.name for leaf in leaves if leaf.name not in known and not family.untrained(leaf)]
    if unfit := sorted(source.name for source in needed if not holds(arrays, source)) or strangers:
        raise SkipjaxError(f"these weights differ from those that were read, in {some(unfit, 3)}; trace this model")
    positions = {leaf.name: leaf.position for leaf in leaves}
    terms = terms_of(inventory)

    def moved(layer: Layer) -> Layer:
        main = positions.get(layer.array, positions[sources_of(terms[layer.array])[0].name])
        return dataclasses.replace(layer, _position=main)

    layers = map(moved, inventory.layers)
    return dataclasses.replace(inventory, layers=tuple(layers))


def read_layers(tree: Any, layout: Layout | Inventory | None = None) -> Inventory:
    """`find_layers`, without logging its warnings."""
    if isinstance(layout, Inventory):
        return _reused(layout, flatten(tree))
    return read_leaves(flatten(tree), layout or Layout())


def stored_layers(tree: Any) -> Inventory:
    """The layers as they are stored, for code that changes the arrays themselves."""
    return read_leaves(flatten(tree), Layout(), as_stored=True)


def listed_by_name(inventory: Inventory) -> Inventory:
    """The same layers, in the order that their names alone give."""
    layers = sorted(inventory.layers, key=lambda layer: natural_key(layer.name))
    return dataclasses.replace(inventory, layers=tuple(layers), ordered=is_numbered_family([a.name for a in layers]))


def logged(inventory: Inventory) -> Inventory:
    for warning in inventory.warnings:
        logger.warning(warning)
    return inventory


def find_layers(tree: Any, layout: Layout | Inventory | None = None) -> Inventory:
    """Name the layers of a model, and list every other array with the reason.

    This goes by module types, configurations, shapes and names, so the tree may hold tracers. What stays in doubt is in
    the result's `warnings`, which also go to the logger "skipjax". For a JAX model, `trace` leaves no doubt.

    Args:
        tree: any pytree of weights, or an NNX or PyTorch module.
        layout: settles what the tree does not, or selects a part of it.

    Returns:
        The layers, and the arrays that are none.

    Raises:
        SkipjaxError: there is no layer, or a kernel has several readings and nothing favours one.

    Examples:
        >>> import numpy as np
        >>> found = find_layers({"head": {"kernel": np.ones((8, 3)), "bias": np.zeros(3)}})
        >>> [(layer.name, layer.fan_in, layer.units) for layer in found.layers]
        [('head', 8, 3)]
    """
    return logged(read_layers(tree, layout))
