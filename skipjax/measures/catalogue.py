"""The built-in measures. Each is one function of a `Network`; docs/reference/measures.md has the formulas."""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from skipjax.measures import (
    calibration,
    clusters,
    compressibility,
    flatness,
    function,
    paths,
    responses,
    sums,
    unlabelled,
    untrained,
)
from skipjax.measures.needs import GRAPH, HELD_OUT, TRAINING, UNLABELLED, WEIGHTS, Sees
from skipjax.measures.network import Network


@dataclass(frozen=True)
class Measure:
    """A measure and what it needs besides the weights: `init`, or `apply` and `batches`, and any further `needs`.

    `sees` is the most that it may look at: "graph", "weights", "training data", "unlabelled inputs" or "held-out
    labels". A `slow` one makes dozens of passes over the examples. `revision` is 0 until a release corrects the
    measure, and then rises, so that stored values are taken again.
    """

    name: str
    summary: str
    needs_init: bool
    needs_data: bool
    _function: Callable[[Network], Any]
    revision: int = 0
    needs: frozenset[str] = frozenset()
    sees: Sees = WEIGHTS
    slow: bool = False


CATALOGUE: dict[str, Measure] = {}


def value_of(measure: Measure, network: Network) -> Any:
    with jax.disable_jit() if network.foreign and measure.needs_data else contextlib.nullcontext():
        return measure._function(network)


def _add(
    name: str,
    summary: str,
    of: Callable[[Network], Any],
    *needs: str,
    init: bool = False,
    sees: Sees = WEIGHTS,
    revision: int = 0,
    slow: bool = False,
) -> None:
    needs_data = sees not in (GRAPH, WEIGHTS)
    CATALOGUE[name] = Measure(name, summary, init, needs_data, of, revision, frozenset(needs), sees, slow)


_add("log_pfn", "size of the weights: log of the product of the layers' lengths (Frobenius norms)", sums.log_pfn)
_add("log_psn", "the most that the layers together stretch an input, as a log (spectral norms)", sums.log_psn)
_add("parameters", "number of trainable values", sums.parameters)
_add(
    "sosp",
    "parameters x the most that training changed each layer's output, summed",
    lambda net: float(sums.parameters(net)) * net.move_norms.spectral.sum(),
    init=True,
)
_add(
    "wc",
    "how alike a layer's units are: 0 if at right angles, 1 if parallel; mean over layers",
    lambda net: net.terms["wc"],
)
_add(
    "wc_term",
    "what that likeness adds to the papers' bound on the gap; mean over layers",
    lambda net: net.terms["wc_term"],
)
_add(
    "gwc_term",
    "as wc_term, counting every input of a unit and the likeness between layers",
    lambda net: net.terms["gwc_term"],
)
_add("cross_term", "the part of gwc_term that comes from likeness between layers", lambda net: net.terms["cross_term"])
_add(
    "shrinkage",
    "1, unless the likeness between layers had to be scaled down by this to be possible",
    lambda net: net.terms["shrinkage"],
)
_add("pb", "half the squared distance that training moved the weights", lambda net: net.squared_move / 2, init=True)
_add(
    "pbc",
    "pb + wc_term: the weight-correlation paper's measure",
    lambda net: net.squared_move / 2 + net.terms["wc_term"],
    init=True,
)
_add(
    "pbgc",
    "pb + gwc_term: the skip paper's measure",
    lambda net: net.squared_move / 2 + net.terms["gwc_term"],
    init=True,
)
_add("pbc_total", "pbc with the layers' terms summed, not averaged", lambda net: sums.total(net, "wc_term"), init=True)
_add(
    "pbgc_total", "pbgc with the layers' terms summed, not averaged", lambda net: sums.total(net, "gwc_term"), init=True
)

PAPERS = tuple(CATALOGUE)

_add("distance", "how far training moved the weights", lambda net: jnp.sqrt(net.squared_move), init=True)
_add(
    "fro_distance",
    "the squared distance that each kernel moved, summed",
    lambda net: jnp.square(net.move_norms.frobenius).sum(),
    init=True,
)
_add(
    "spec_distance",
    "the most that training changed each layer's output, squared and summed",
    lambda net: jnp.square(net.move_norms.spectral).sum(),
    init=True,
)
for _name, _summary in {
    "param_norm": "sum of the squares of all kernels' weights",
    "log_sum_fro": "log of param_norm, were the layers rescaled to equal lengths",
    "log_sum_spec": "as log_sum_fro, with each layer's largest stretch for its length",
    "fro_over_spec": "how many directions each layer uses in effect (its stable rank), summed",
    "stable_rank": "how many directions a layer uses in effect, averaged over layers",
}.items():
    _add(_name, _summary, functools.partial(sums.of_norms, _name))

# These cost nothing beyond the papers' measures.
FROM_NORMS = tuple(CATALOGUE)

_add("log_pon", "as log_psn, with each convolution's true stretch of a whole image", sums.log_pon)
_add(
    "power_law_alpha", "how fast the layers' singular values fall off; lower means a few dominate", sums.power_law_alpha
)

_add(
    "wc_excess",
    "how much more alike a layer's units are than random ones: wc over its chance level, less 1",
    sums.wc_excess,
)
for _term in ("wc_term", "gwc_term", "cross_term"):
    _add(f"{_term}_excess", f"{_term} less its value for random weights", functools.partial(sums.excess, _term))

_OF_PATHS = ("real inputs", "jax", "plain weights")
_add_with_data = functools.partial(_add, sees=TRAINING)


def _add_with_logits(name: str, summary: str, of: Callable[[Network], Any], *needs: str, **more: Any) -> None:
    _add_with_data(name, summary, of, "logits", *needs, **more)


_add_with_logits(
    "margin",
    "how far the right class's logit leads the next; nine training examples in ten lead by more",
    lambda net: net.once(function.margin),
)
_add_with_logits(
    "inverse_margin",
    "1 / margin^2, which is large for a network that barely fits",
    lambda net: np.exp(-2 * sums.log_margin(net)),
)
_add_with_logits(
    "log_pfn_over_margin",
    "log_pfn, were the network rescaled to a margin of 1",
    lambda net: sums.log_pfn(net) - sums.log_margin(net),
)
_add_with_logits(
    "log_psn_over_margin",
    "log_psn, were the network rescaled to a margin of 1",
    lambda net: sums.log_psn(net) - sums.log_margin(net),
)
_add_with_logits(
    "log_sum_fro_over_margin",
    "log_sum_fro, were the network rescaled to a margin of 1",
    lambda net: sums.log_sum(len(net.inventory.layers), sums.log_pfn(net) - sums.log_margin(net)),
)
_add_with_logits(
    "log_sum_spec_over_margin",
    "log_sum_spec, were the network rescaled to a margin of 1",
    lambda net: sums.log_sum(len(net.inventory.layers), sums.log_psn(net) - sums.log_margin(net)),
)
_add_with_logits(
    "log_spec_orig",
    "log of a classic bound from the layers' largest stretches, their lengths and the margin",
    lambda net: sums.log_spectral_bound(net, net.norms.frobenius),
)
_add_with_logits(
    "log_spec_init",
    "as log_spec_orig, with how far each layer moved for its length",
    lambda net: sums.log_spectral_bound(net, net.move_norms.frobenius),
    init=True,
)
_add_with_data(
    "path_norm",
    "size of the weights along all paths from input to output",
    lambda net: net.once(paths.path_norm),
    *_OF_PATHS,
    revision=1,
)
_add_with_logits(
    "path_norm_over_margin",
    "path_norm, were the network rescaled to a margin of 1",
    lambda net: net.once(paths.path_norm) * np.exp(-sums.log_margin(net)),
    *_OF_PATHS,
    revision=1,
)
_add_with_data(
    "fisher_rao", "how much the examples' losses change when all weights grow in proportion", function.fisher_rao, "jax"
)
_add_with_data(
    "hessian_trace",
    "how sharply the training loss curves, summed over the weights",
    function.hessian_trace,
    "jax",
    slow=True,
)


def _add_search(name: str, summary: str, of: Callable[[Network], Any], init: bool = False) -> None:
    _add_with_logits(name, summary, of, "jax", init=init, slow=True)


_add_search(
    "pacbayes_flatness",
    "1 / variance of the noise on the weights that adds 10 points of error",
    lambda net: net.once(flatness.sigma) ** -2,
)
_add_search(
    "pacbayes_orig",
    "the weights' squared length x pacbayes_flatness, as in a PAC-Bayes bound",
    lambda net: flatness.pacbayes(net, False),
)
_add_search(
    "pacbayes_init",
    "as pacbayes_orig, with how far the weights moved for their length",
    lambda net: flatness.pacbayes(net, True),
    init=True,
)
_add_search(
    "pacbayes_mag_flatness",
    "as pacbayes_flatness, with noise in proportion to each weight",
    lambda net: net.once(flatness.sigma_by_magnitude) ** -2,
)
_add_search(
    "pacbayes_mag_orig",
    "as pacbayes_orig, with noise in proportion to each weight",
    lambda net: flatness.pacbayes_by_magnitude(net, False),
    init=True,
)
_add_search(
    "pacbayes_mag_init",
    "as pacbayes_init, with noise in proportion to each weight",
    lambda net: flatness.pacbayes_by_magnitude(net, True),
    init=True,
)
_add_search(
    "sharpness",
    "1 / square of the least change to each weight that can add 10 points of error",
    lambda net: flatness.alpha(net) ** -2,
)
_add_search(
    "sharpness_mag",
    "as sharpness, with changes in proportion to each weight",
    lambda net: flatness.alpha_by_magnitude(net) ** -2,
)
_add_search(
    "compressed_bits",
    "the bits needed to store the weights, rounded until the error rises by a point",
    compressibility.compressed_bits,
)


def _add_response(name: str, change: str, of: Callable[[Network], responses.Scores], *needs: str) -> None:
    _add_with_data(f"{name}_response", f"rise in loss {change}", lambda net: of(net).loss, *needs)
    _add_with_logits(f"{name}_error_response", f"rise in error {change}", lambda net: of(net).error, *needs)


_add_response("shift", "when images move by a pixel", responses.shift, "images")
_add_response("mixup", "midway between examples of a class", responses.mixup, "classes", "numbers")
_add_response("noise", "under noise that is shaped like the class", responses.noise, "classes", "numbers")
_add_with_data(
    "remix_loss",
    "how much predictions change on blends of two training examples of one class",
    lambda net: responses.remix(net).loss,
    "classes",
    "numbers",
)
_add_with_data(
    "remix_error",
    "how much the error rises on blends of two training examples of one class",
    lambda net: responses.remix(net).error,
    "classes",
    "numbers",
)
_add_with_data(
    "dbi_mixup",
    "how much the classes overlap after the first layer x the error on blended examples",
    clusters.dbi_mixup,
    "classes",
    "numbers",
    "activations",
)

_add(
    "effective_depth",
    "the mean number of layers on a path from input to output",
    lambda net: untrained.routes(net).mean_depth,
    "graph",
    sees=GRAPH,
)
_add(
    "path_count",
    "the number of paths from input to output",
    lambda net: untrained.routes(net).number,
    "graph",
    sees=GRAPH,
)
_add_untrained = functools.partial(_add_with_data, init=True)
_add_untrained(
    "naswot", "how differently examples switch the units on, before training", untrained.naswot, "activations", "jax"
)
_add_untrained(
    "synflow",
    "log of how much signal the weights carry from input to output, before training",
    untrained.synflow,
    *_OF_PATHS,
)
_add_untrained(
    "jacobian_covariance",
    "how unlike the examples' gradients in the input are, before training",
    untrained.jacobian_covariance,
    "numbers",
    "jax",
)


def _add_unlabelled(name: str, summary: str, of: Callable[[Network], Any], *needs: str) -> None:
    _add(name, summary, of, "logits", "unlabelled", *needs, sees=UNLABELLED)


_add_unlabelled("confidence_drop", "confidence on training inputs less that on new ones", unlabelled.confidence_drop)
_add_unlabelled(
    "local_inconsistency",
    "the most that a small move of the weights changes predictions on new inputs",
    unlabelled.local_inconsistency,
    "jax",
)
_add_unlabelled(
    "inconsistency",
    "how far its probabilities on new inputs are from those of other seeds",
    lambda net: net.once(unlabelled.from_peers).inconsistency,
    "peers",
)
_add_unlabelled(
    "disagreement",
    "the share of new inputs that another seed puts in another class",
    lambda net: net.once(unlabelled.from_peers).disagreement,
    "peers",
)


def _add_held_out(name: str, summary: str, of: Callable[[calibration.Calibrated], float]) -> None:
    _add(name, summary, lambda net: of(net.once(calibration.calibrate)), "cross-entropy", "held out", sees=HELD_OUT)


_add_held_out(
    "temperature",
    "the number by which to divide the logits for the lowest loss on new examples",
    lambda found: found.temperature,
)
_add_held_out("calibrated_gap", "loss gap after dividing by the temperature", lambda found: found.gap)
CALIBRATION = ("temperature", "calibrated_gap")
