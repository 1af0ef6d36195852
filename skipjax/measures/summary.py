"""Everything that the weights of one network show: what `skipjax measure` prints."""

import dataclasses
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from skipjax._common.wording import some
from skipjax.layers import Inventory, Layout
from skipjax.measures import correlation, host, reasons, sampling, unusual
from skipjax.measures.catalogue import SUMMARISED, possible
from skipjax.measures.computing import Name, resolve_all, values_of
from skipjax.measures.display import Row, as_frame, as_html, withheld
from skipjax.measures.function import Model
from skipjax.measures.network import Network
from skipjax.measures.options import MeasureOptions
from skipjax.measures.weights import Weights

if TYPE_CHECKING:
    import pandas as pd

# The units that are drawn from each layer when exact R is over the budget.
SAMPLE = 64
# A factor above this changes nothing that a reader would see.
NOTABLE_SHRINKAGE = 0.99
SHRUNK_MEASURES = "gwc_term, cross_term and the measures made of them, such as pbgc_total"
# The columns of a layer's row that come from its `Layer`, and are no figures.
_DESCRIBING = ("name", "shape", "axes", "basis", "alternatives", "role", "heads", "units", "fan_in", "taps", "channels")


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """What one network's weights show. It displays as tables in a notebook.

    Attributes:
        measures: each measure's value by its name.
        meanings: what each of them means, in a line.
        reasons: why, for any that is not finite.
        layers: a dict for each layer, with its shape and its figures. One that depends on a doubt is None.
        unusual: a layer's name and what stands out in it, for each such finding.
        R: the correlation between each pair of layers.
        chance: what each entry of R would be for random weights, and NaN where its pair is not defined.
        inventory: how the weights were read.
        sampled: None, or how R was estimated.
        warnings: what to know before trusting the figures.
    """

    measures: dict[str, float]
    meanings: dict[str, str]
    reasons: dict[str, str]
    layers: list[Row]
    unusual: list[tuple[str, str]]
    R: np.ndarray
    chance: np.ndarray
    inventory: Inventory
    sampled: dict[str, Any] | None
    warnings: list[str]

    def table(self) -> "pd.DataFrame":
        """`layers` as a table.

        Returns:
            A pandas row for each layer, under its name.
        """
        return as_frame(self.layers).set_index("name")

    def scalars(self, prefix: str = "") -> dict[str, float]:
        """Every figure in one flat dict, for a training log.

        Args:
            prefix: goes before each key.

        Returns:
            The finite measures as `NAME`, and each layer's figures as `layers/FIGURE/LAYER`.
        """
        values = self.measures | {
            f"layers/{key}/{row['name']}": value
            for row in self.layers
            for key, value in row.items()
            if key not in (*_DESCRIBING, "chance") and value is not None
        }
        return {prefix + key: float(value) for key, value in values.items() if math.isfinite(value)}

    def __repr__(self) -> str:
        return f"Summary of {len(self.layers)} layers: {self.measures}"

    def _repr_html_(self) -> str:
        measures = [
            {
                "measure": name,
                "value": f"{value:,}" if isinstance(value, int) else f"{value:.4g}",
                "meaning": self.reasons.get(name, self.meanings[name]),
            }
            for name, value in self.measures.items()
        ]
        findings = [{"layer": name, "unusual": text} for name, text in self.unusual]
        return as_html([{"warning": text} for text in self.warnings], measures, findings, self.layers)


def _within_heads(kernel: Any, size: int) -> float | None:
    """rho among the units of one head, averaged over the heads. None if a head has one unit."""
    units: np.ndarray = np.asarray(kernel, np.float32).T.reshape(-1, size, len(kernel))
    if size < 2:
        return None
    lengths = np.linalg.norm(units, axis=2, keepdims=True)
    units = units / np.where(lengths == 0, 1, lengths)
    return float(np.abs(units @ units.swapaxes(1, 2))[:, ~np.eye(size, dtype=bool)].mean())


def _unit_figures(weights: Weights, position: int) -> Row:
    kernel = np.asarray(weights.kernel(position))
    figures: Row = unusual.faulty_units(kernel)._asdict()
    if size := weights.inventory.layers[position].head_size:
        figures["rho_within_heads"] = _within_heads(kernel, size)
    return figures


@np.errstate(invalid="ignore", divide="ignore")
def _layer_rows(network: Network, with_exponents: bool) -> list[Row]:
    weights, correlations = network.weights, network.correlations
    frobenius, spectral = map(np.asarray, weights.norms)
    columns = {
        "rho": np.diag(correlations.R),
        "chance": np.diag(correlations.chance),
        "frobenius": frobenius,
        "spectral": spectral,
        "stable_rank": np.square(frobenius / spectral),
    }
    if network.options.sample is not None:
        columns["rho_standard_error"] = np.diag(correlations.standard_errors)
    if weights.init is not None:
        columns["move"] = np.asarray(weights.move_norms.frobenius)
    if with_exponents:
        columns["power_law_alpha"] = weights.exponents
    of_units = host.each(lambda position: _unit_figures(weights, position), weights.depth, weights.inventory.parameters)
    return [
        withheld(
            layer,
            {key: getattr(layer, key) for key in _DESCRIBING}
            | {key: column[position].item() for key, column in columns.items()}
            | of_units[position],
        )
        for position, layer in enumerate(weights.inventory.layers)
    ]


def _warnings(network: Network, shrinkage: float, rows: list[Row]) -> list[str]:
    inventory, options = network.weights.inventory, network.options
    warnings = []
    if broken := reasons.broken_arrays(network.weights):
        warnings.append(f"NaN or infinite values in {some(broken, 3)}; every measure that depends on them is NaN")
    if zero := [row["name"] for row in rows if row["frobenius"] == 0]:
        warnings.append(f"all weights are zero in {some(zero, 3)}, so the log norms are infinite")
    if parallel := [row["name"] for row in rows if (row["rho"] or 0) > reasons.PARALLEL]:
        warnings.append(
            f"all units are parallel in {some(parallel, 3)}, so the correlation terms are infinite or rest on rounding"
        )
    if tied := [entry.name for entry in inventory.skipped if entry.tied_to]:
        warnings.append(f"counted once, as repeats of other arrays: {some(tied, 3)}; --untied counts them apart")
    if shrinkage < NOTABLE_SHRINKAGE:
        warnings.append(
            "the layers are more alike than the skip paper's formula allows, so only "
            f"{shrinkage:.1%} of the likeness between layers counts in {SHRUNK_MEASURES}; read those as rough"
        )
    if options.sample is not None:
        warnings.append(
            f"R is estimated from {sampling.REPLICATES} draws of {options.sample} units per layer (seed {options.seed})"
        )
    return [*warnings, *inventory.warnings]


def _how_sampled(network: Network) -> dict[str, Any]:
    correlations, options = network.correlations, network.options
    of_terms = sampling.jackknife(correlations.replicates, correlations.terms_of)
    errors = {name: float(error) for name, error in of_terms.items()}
    if network.weights.init is not None:
        for score, term in (("pbc", "wc_term"), ("pbgc", "gwc_term")):
            errors[score] = errors[term]
            errors[f"{score}_total"] = network.weights.depth * errors[term]
    return {"units": options.sample, "draws": sampling.REPLICATES, "seed": options.seed, "standard_errors": errors}


def _within_budget(network: Network, budget: float | None) -> Network:
    """The network, set to sample R if comparing all its units would take more multiplications than `budget`."""
    if budget is None or network.options.sample is not None:
        return network
    if correlation.multiplications(network.correlations.plan) <= budget:
        return network
    return dataclasses.replace(network, options=dataclasses.replace(network.options, sample=SAMPLE))


def _checked_network(weights: Weights, options: MeasureOptions) -> Network:
    network = Network(Model(weights), options)
    correlation.refuse_too_many(weights.depth)
    network.check()
    return network


def check_weights(variables: Any, init: Any, pairing: str, layout: Layout | Inventory) -> None:
    """Raise what `summarise` would raise for these weights, and measure nothing."""
    _checked_network(Weights(variables, init, layout), MeasureOptions(pairing))


def summarise(
    variables: Any,
    init: Any = None,
    *,
    extra: Name | Iterable[Name] = (),
    pairing: str = "inputs",
    layout: Layout | Inventory | None = None,
    sample: int | None = None,
    budget: float | None = None,
    seed: int = 0,
    cap: float | None = None,
    image_size: int = 32,
) -> Summary:
    """What `skipjax measure` reports: the measures that need only weights, each layer's figures and what stands out.

    Call it outside `jit`.

    Args:
        variables: any pytree of weights, or an NNX or PyTorch module.
        init: the same tree before training, for the measures of how far the weights moved.
        extra: further measures, named as for `compute`.
        pairing: which weight vectors of two layers are compared: `"inputs"` or `"flow"`. See `correlation_matrix`.
        layout: only for weights whose layers are in doubt: a `Layout`, or the result of `skipjax.layers.trace`.
        sample: estimate R from draws of this many units of each layer.
        budget: without `sample`, draw 64 units if exact R would take more multiplications than this.
        seed: for the draws.
        cap: an upper limit on each layer's part of `wc_term`.
        image_size: the side of the inputs for which `log_pon` takes convolutions' operator norms.

    Returns:
        The figures, which display as tables in a notebook.

    Examples:
        >>> import numpy as np
        >>> summary = summarise({"head": {"kernel": 3 * np.eye(4)}})
        >>> summary.layers[0]["name"], round(summary.layers[0]["spectral"], 2)
        ('head', 3.0)
    """
    weights = Weights(variables, init, layout)
    weights.log_doubts()
    network = _within_budget(_checked_network(weights, MeasureOptions(pairing, sample, seed, cap, image_size)), budget)
    asked = {measure.name: measure for measure in possible(SUMMARISED, has_init=init is not None) + resolve_all(extra)}
    values = values_of(list(asked.values()), network)
    # As a whole number, it prints in full.
    if math.isfinite(values["parameters"]):
        values["parameters"] = weights.inventory.parameters
    not_finite = [name for name in asked if not math.isfinite(values[name])]
    rows = _layer_rows(network, with_exponents="power_law_alpha" in values)
    layers = zip(weights.inventory.layers, rows, strict=True)
    return Summary(
        measures=values,
        meanings={name: measure.summary for name, measure in asked.items()},
        reasons={name: reasons.why_not_finite(asked[name], network) for name in not_finite},
        layers=rows,
        unusual=[(layer.name, text) for layer, row in layers if row["units"] for text in unusual.findings(layer, row)],
        R=np.asarray(network.correlations.R),
        chance=network.correlations.chance,
        inventory=weights.inventory,
        sampled=None if network.options.sample is None else _how_sampled(network),
        warnings=_warnings(network, values["shrinkage"], rows),
    )
