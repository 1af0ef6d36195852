"""Norms folded into the weights. A norm's gain scales a layer as much as the layer's own weights do."""

import dataclasses
import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from skipjax._common.wording import some
from skipjax.errors import SkipjaxError
from skipjax.layers.core.formulas import Formula, of_reals
from skipjax.layers.core.leaves import Leaf, Parts
from skipjax.layers.core.readings import Reading, folded_groups, sizes
from skipjax.layers.evidence import transformers

BATCH_NORM_EPSILON = 1e-5
_GAINS = ("weight", "scale", "gamma")
_VARIANCES = ("running_var", "var", "moving_variance")


class Fold(NamedTuple):
    """The vectors of a norm, to be applied along the kernel's axes that have `letter`."""

    norm: str
    letter: str
    gain: Leaf | None
    variance: Leaf | None


def _batch_norm_names(module: Parts) -> list[Parts]:
    """The paths that the batch norm after a layer usually has."""
    if not module:
        return []
    *around, own = module
    if own.isdecimal():
        return [(*around, str(int(own) + 1))]
    words = ("bn", "norm", "BatchNorm", "batch_norm", "batch_normalization", "normalization")
    names = [re.sub(r"conv(olution|\dd)?|dense|linear|fc|layer", word, own, count=1, flags=re.I) for word in words]
    return [(*around, name) for name in names if name != own]


class NormMatcher:
    """Finds the norm that goes with each kernel."""

    def __init__(self, leaves: Sequence[Leaf]) -> None:
        self._modules: dict[Parts, dict[str, Leaf]] = defaultdict(dict)
        for leaf in leaves:
            self._modules[leaf.module_path][leaf.last] = leaf
        self.batch_norms = {path for path in self._modules if self._vector(path, _VARIANCES)}

    def _vector(self, module: Parts, names: Sequence[str]) -> Leaf | None:
        return next((leaf for name, leaf in self._modules.get(module, {}).items() if name in names), None)

    def _pre_norm(self, leaf: Leaf) -> Fold | None:
        """The norm that feeds this layer, in a known transformer."""
        place = transformers.place_of(leaf)
        norms = transformers.PRE_NORMS.get(transformers.family_of(leaf.config) or "")
        if not place or not norms or place.role in transformers.WRITERS or place.is_cross:
            return None
        name = norms.mlp if place.role in (transformers.GATE, transformers.UP) else norms.attention
        module = (*(part for part in place.block.split(".") if part != "params"), name)
        gain = self._vector(module, _GAINS)
        return Fold(".".join(module), "i", gain, None) if gain else None

    def _batch_norm(self, leaf: Leaf) -> Fold | None:
        """The batch norm that follows this layer, by a trace or else by its name."""
        if leaf.stated and leaf.is_traced:
            modules = [leaf.stated.normed_by]
        else:
            modules = list(_batch_norm_names(leaf.module_path))
        module = next((path for path in modules if path in self.batch_norms), None)
        if module is None:
            return None
        return Fold(".".join(module), "o", self._vector(module, _GAINS), self._vector(module, _VARIANCES))

    def folds(self, kernels: Sequence[Leaf]) -> dict[Leaf, Fold]:
        return {leaf: fold for leaf in kernels if (fold := self._pre_norm(leaf) or self._batch_norm(leaf))}


def folded(leaf: Leaf, reading: Reading, fold: Fold) -> Leaf:
    """W times the gain along its inputs or, for a batch norm, gain / sqrt(variance + epsilon) along its outputs."""
    shape = tuple(
        size if axis in (fold.letter, "s") else 1 for size, axis in zip(leaf.shape, reading.axes, strict=True)
    )
    vectors = [vector for vector in (fold.variance, fold.gain) if vector]
    expected = sizes(leaf.shape, reading.axes, "s") + sizes(leaf.shape, reading.axes, fold.letter)
    is_plain = folded_groups(reading.axes, reading.groups) == 1 and "s" not in reading.axes.lstrip("s")
    if not is_plain or any(vector.shape != expected for vector in vectors):
        raise SkipjaxError(
            f"the norm {fold.norm} does not fit {leaf.name!r}, so it may come before that layer; measure without "
            "folding or, for a JAX model, use skipjax.layers.trace"
        )

    stated = fold.variance.stated.epsilon if fold.variance and fold.variance.stated else None
    if math.isnan(epsilon := BATCH_NORM_EPSILON if stated is None else stated):
        raise SkipjaxError(
            f"a file of Keras's weights alone does not hold the settings of {fold.norm}, so that cannot be folded; "
            "save the whole model, as .keras"
        )

    def scaled(kernel: Any, first: Any, gain: Any = 1) -> Any:
        return kernel * (gain * (first + epsilon) ** -0.5 if fold.variance else first).reshape(shape)

    inputs = (leaf.term, *(vector.term for vector in vectors))
    return dataclasses.replace(leaf, formula=Formula(of_reals(scaled), inputs, leaf.shape))


def remarks(norms: NormMatcher, folds: Mapping[Leaf, Fold], is_folding: bool) -> tuple[list[str], list[str]]:
    """The warnings and the notes about folding, or about leaving the norms unfolded."""
    if not is_folding:
        if not folds:
            return [], []
        # A batch norm scales whole units, which changes no cosine between them.
        scales_inputs = any(fold.letter == "i" for fold in folds.values())
        changed = "norm and correlation" if scales_inputs else "norm, and `flow`,"
        note = f"{len(folds)} layers have a norm beside them, whose gain changes every {changed} if it is counted"
        return [], [f"{note}; --fold-norms counts it"]
    if not folds:
        raise SkipjaxError(
            "no norm is known to belong to a layer, so none can be folded; that takes batch norms, or the config.json "
            f"of one of these transformers: {', '.join(transformers.PRE_NORMS)}"
        )
    guessed = [f"{fold.norm} after {leaf.name}" for leaf, fold in folds.items() if fold.variance and not leaf.is_traced]
    left = sorted({".".join(path) for path in norms.batch_norms} - {fold.norm for fold in folds.values()})
    warnings = []
    if guessed:
        warnings.append(f"batch norms are matched to layers by their names: {some(guessed, 3)}")
    if left:
        warnings.append(f"no layer is known to come just before {some(left)}, which stay unfolded")
    notes = [f"norms are folded into {len(folds)} layers"]
    if any(fold.variance and not (fold.variance.stated and fold.variance.stated.epsilon) for fold in folds.values()):
        notes.append(
            f"no epsilon is stored, so it is PyTorch's and Flax's usual {BATCH_NORM_EPSILON}; --model reads it"
        )
    return warnings, notes
