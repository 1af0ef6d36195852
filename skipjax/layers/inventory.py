"""A pytree as an ordered list of layers, with everything else accounted for."""

import dataclasses
import logging
from collections import Counter
from collections.abc import Sequence
from typing import Any

from skipjax._common.wording import some
from skipjax.errors import SkipjaxError
from skipjax.layers.core.formulas import holds, sources_of
from skipjax.layers.core.layout import Layout, require_matches, why_deselected
from skipjax.layers.core.leaves import Leaf, natural_key
from skipjax.layers.core.readings import Known
from skipjax.layers.core.records import FACTOR_OF, Inventory, Layer, Skipped, at_position, settled, terms_of
from skipjax.layers.derived import adapters, folding
from skipjax.layers.derived.weights import EffectiveWeights, effective_under
from skipjax.layers.evidence.classification import ArrayClassifier, surprises
from skipjax.layers.evidence.copies import copy_warnings
from skipjax.layers.evidence.flattening import flatten
from skipjax.layers.evidence.modules import with_module_types
from skipjax.layers.evidence.roles import Neighbourhood, Role
from skipjax.layers.evidence.ties import Tie, find_ties
from skipjax.layers.order import ordered_layers

logger = logging.getLogger("skipjax")


def _refuse_bad_names(stored: Sequence[Leaf], leaves: Sequence[Leaf], layout: Layout) -> None:
    if not stored:
        raise SkipjaxError("no layers: there are no arrays here at all; pass the model's weights")
    if repeated := [name for name, count in Counter(leaf.name for leaf in stored).items() if count > 1]:
        raise SkipjaxError(f"two arrays are both named {repeated[0]!r}; rename one, or pass a part of the tree")
    for setting in ("include", "exclude", "axes", "split", "groups"):
        require_matches(setting, getattr(layout, setting), [leaf.name for leaf in leaves])


def _roles(leaves: list[Leaf], classifier: ArrayClassifier, layout: Layout) -> dict[Leaf, Role]:
    """Why each array that is no kernel, or that the layout leaves out, gives no layer."""
    roles = {}
    for leaf in leaves:
        if reason := why_deselected(layout, leaf.name):
            roles[leaf] = Role(reason, False)
        elif role := classifier.role(leaf):
            roles[leaf] = role
    return roles


def _skipped(weights: EffectiveWeights, roles: dict[Leaf, Role], ties: dict[str, Tie]) -> tuple[Skipped, ...]:
    skipped = [
        Skipped(leaf.name, leaf.shape, role.reason, role.trainable, *ties.get(leaf.name, ()))
        for leaf, role in roles.items()
    ]
    names = {leaf.name for leaf in weights.leaves}
    skipped += [
        Skipped(leaf.name, leaf.shape, FACTOR_OF + role.weight, False)
        for leaf, role in weights.factors.items()
        if leaf.name not in names
    ]
    return tuple(sorted(skipped, key=lambda entry: natural_key(entry.name)))


def _trained_factors(stored: list[Leaf], weights: EffectiveWeights, trainable: list[Leaf]) -> list[str]:
    """The names of the stored arrays that training changes, among those that weights are computed from."""
    # A computed weight has the value of its main factor, though it may have another name.
    main_factors = {id(leaf.value) for leaf in trainable if leaf.formula}
    names = [leaf.name for leaf in stored if id(leaf.value) in main_factors]
    return names + [leaf.name for leaf, role in weights.factors.items() if role.is_trained]


def read_leaves(
    stored: list[Leaf], layout: Layout, *, as_stored: bool = False, trained: Sequence[str] = ()
) -> Inventory:
    """`find_layers` of a tree's leaves. With `as_stored`, no weight is computed from its factors.

    `trained` names the trained factors of any formulas that the leaves have already.
    """
    stored = [with_module_types(leaf) for leaf in stored]
    weights = EffectiveWeights(stored, {}, {}, [], []) if as_stored else effective_under(layout, stored)
    _refuse_bad_names(stored, weights.leaves, layout)
    classifier = ArrayClassifier(weights.leaves, layout)
    roles = _roles(weights.leaves, classifier, layout)
    trainable = [leaf for leaf in weights.leaves if leaf not in roles or roles[leaf].trainable]

    unadapted = [leaf for leaf in trainable if leaf.name not in weights.adapters]
    # Embeddings come first, so an output head tied to one counts as that embedding, whether or not a file repeats it.
    unadapted.sort(key=lambda leaf: leaf not in roles)
    ties = {} if layout.untied else find_ties(unadapted, classifier.family)
    roles |= {leaf: Role(f"tied to {ties[leaf.name].original}", False) for leaf in trainable if leaf.name in ties}

    readings = {leaf: classifier.reading(leaf) for leaf in trainable if leaf not in roles}
    if not readings:
        example = max(roles, key=lambda leaf: len(leaf.shape))
        raise SkipjaxError(
            f"no layers among the {len(stored)} arrays ({example.name!r}: {roles[example].reason}); pass the model's "
            "weights, or give a kernel's axes under its full name"
        )

    norms = folding.NormMatcher(weights.leaves)
    folds = norms.folds(list(readings))
    norm_warnings, norm_notes = folding.remarks(norms, folds, layout.fold_norms)
    for leaf, reading in readings.items():
        # An update cannot be added without its scale, and neither it nor a norm along an axis that is in doubt.
        is_changed = leaf.name in weights.adapters or (layout.fold_norms and leaf in folds)
        if leaf.name in weights.unscaled or (is_changed and reading.others):
            readings[leaf] = reading._replace(at_most=min(reading.at_most, Known.COUNT))
    used = {leaf: leaf for leaf in trainable}
    for leaf in trainable:
        if leaf.name in weights.adapters:
            axes = readings[leaf].axes if leaf in readings else None
            used[leaf] = adapters.adapted(leaf, weights.adapters[leaf.name], axes)
        if layout.fold_norms and leaf in folds and not readings[leaf].others:
            used[leaf] = folding.folded(used[leaf], readings[leaf], folds[leaf])

    layers, ordered = ordered_layers({used[leaf]: reading for leaf, reading in readings.items()}, layout)
    if layout.qkv and not any(layer.role for layer in layers):
        raise SkipjaxError("no layer is known to be attention; give the folder with its config.json, or use --split")
    doubts = (*weights.doubts, *classifier.doubts(readings))
    return Inventory(
        layers,
        _skipped(weights, roles, ties),
        ordered,
        warnings=(*weights.warnings, *doubts, *surprises(roles), *norm_warnings, *copy_warnings(readings)),
        doubts=doubts,
        notes=(*weights.notes, *norm_notes),
        _formulas=tuple((leaf.name, leaf.formula) for leaf in used.values() if leaf.formula),
        _factors=(*trained, *_trained_factors(stored, weights, trainable)),
    )


def _reused(inventory: Inventory, leaves: list[Leaf]) -> Inventory:
    """The inventory for another tree of the same model, in which the arrays may stand in other places."""
    arrays = {leaf.name: leaf.value for leaf in leaves}
    family = Neighbourhood(leaves)
    terms = terms_of(inventory)
    needed = {source for term in terms.values() for source in sources_of(term)}
    known = {source.name for source in needed} | {entry.name for entry in inventory.skipped}
    missing = sorted(source.name for source in needed if not holds(arrays, source))
    extra = [leaf.name for leaf in leaves if leaf.name not in known and not family.untrained(leaf)]
    if missing or extra:
        raise SkipjaxError(
            f"these weights differ from those that were read, in {some(missing or extra, 3)}; trace this model"
        )
    positions = {leaf.name: leaf.position for leaf in leaves}

    def moved(layer: Layer) -> Layer:
        main_factor = sources_of(terms[layer.array])[0]
        return at_position(layer, positions.get(layer.array, positions[main_factor.name]))

    return dataclasses.replace(inventory, layers=tuple(map(moved, inventory.layers)))


def read_layers(tree: Any, layout: Layout | Inventory | None = None) -> Inventory:
    """`find_layers`, without logging its warnings."""
    if isinstance(layout, Inventory):
        return _reused(layout, flatten(tree))
    return read_leaves(flatten(tree), layout or Layout())


def stored_layers(tree: Any) -> Inventory:
    """The layers as they are stored, for code that changes the arrays themselves."""
    return settled(read_leaves(flatten(tree), Layout(), as_stored=True))


def logged(inventory: Inventory) -> Inventory:
    """Send the inventory's warnings to the logger "skipjax", and return it."""
    for warning in inventory.warnings:
        logger.warning(warning)
    return inventory


def find_layers(tree: Any, layout: Layout | Inventory | None = None) -> Inventory:
    """Name the layers of a model, and list every other array with the reason.

    This goes by module types, configurations, shapes and names, so the tree may hold tracers. What stays in doubt is in
    the result's `warnings`, which also go to the logger "skipjax". A measure that depends on it is NaN. For a JAX
    model, `trace` leaves no doubt.

    Args:
        tree: any pytree of weights, or an NNX or PyTorch module.
        layout: settles what the tree does not, or selects a part of it.

    Returns:
        The layers, and the arrays that are none.

    Raises:
        SkipjaxError: there is no layer, or no reading of a kernel fits its bias.

    Examples:
        >>> import numpy as np
        >>> found = find_layers({"head": {"kernel": np.ones((8, 3)), "bias": np.zeros(3)}})
        >>> [(layer.name, layer.fan_in, layer.units) for layer in found.layers]
        [('head', 8, 3)]
    """
    return logged(read_layers(tree, layout))
