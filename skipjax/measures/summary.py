"""Everything that the weights of one network show: what `skipjax measure` prints."""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from skipjax._common.wording import some
from skipjax.layers import Inventory, Layout
from skipjax.measures import catalogue, correlation, host, reasons, sampling, sums, unusual
from skipjax.measures.network import Network
from skipjax.measures.registry import Name, resolve, values_of

if TYPE_CHECKING:
    import pandas as pd

# Exact R takes about three minutes on two cores at this many multiplications.
EXACT_UP_TO = 1e13
SAMPLE = 64
_DESCRIBING = ("name", "shape", "axes", "basis", "alternatives", "role", "heads", "units", "fan_in", "taps", "channels")
Row = dict[str, Any]


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """What one network's weights show. It displays as tables in a notebook.

    Attributes:
        measures: each measure's value by its name.
        meanings: what each of them means, in a line.
        reasons: why, for any that is not finite.
        layers: a dict for each layer, with its shape and its figures.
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
        found = [{"layer": name, "unusual": text} for name, text in self.unusual]
        return as_html([{"warning": text} for text in self.warnings], measures, found, self.layers)


def as_frame(rows: Sequence[Row]) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(rows)


def as_html(*tables: Sequence[Row]) -> str:
    return "".join(as_frame(rows).dropna(axis=1, how="all").to_html(index=False) for rows in tables if rows)


def affordable(network: Network, is_aside: bool = False) -> Network:
    """The network, set to sample R if comparing all units would take too long. As an aside, R gets a tenth as long."""
    limit = EXACT_UP_TO / 10 if is_aside else EXACT_UP_TO
    too_costly = network.sample is None and correlation.multiplications(network.plan) > limit
    return dataclasses.replace(network, sample=SAMPLE) if too_costly else network


def _within_heads(kernel: Any, heads: int) -> float | None:
    """rho among the units of one head, averaged over the heads."""
    units: np.ndarray = np.asarray(kernel, np.float32).T.reshape(heads, -1, len(kernel))
    size = units.shape[1]
    lengths = np.linalg.norm(units, axis=2, keepdims=True)
    units = units / np.where(lengths == 0, 1, lengths)
    return float(np.abs(units @ units.swapaxes(1, 2))[:, ~np.eye(size, dtype=bool)].mean()) if size > 1 else None


def _of_units(network: Network, position: int) -> Row:
    kernel, heads = np.asarray(network.kernel(position)), network.inventory.layers[position].heads
    return unusual.units_of(kernel)._asdict() | ({"rho_within_heads": _within_heads(kernel, heads)} if heads else {})


@np.errstate(invalid="ignore", divide="ignore")
def _layer_rows(network: Network, with_exponents: bool) -> list[Row]:
    frobenius, spectral = map(np.asarray, network.norms)
    columns = {"rho": np.diag(network.R), "chance": np.diag(network.chance), "frobenius": frobenius}
    columns |= {"spectral": spectral, "stable_rank": np.square(frobenius / spectral)}
    if network.sample is not None:
        columns["rho_standard_error"] = np.diag(sampling.jackknife(network.replicates, lambda R: R))
    if network.init is not None:
        columns["move"] = np.asarray(network.move_norms.frobenius)
    if with_exponents:
        columns["power_law_alpha"] = network.once(sums.exponents)
    values = {name: np.asarray(column).tolist() for name, column in columns.items()}
    layers = network.inventory.layers
    of_units = host.each(lambda position: _of_units(network, position), len(layers), network.inventory.parameters)
    return [
        {key: getattr(layer, key) for key in _DESCRIBING}
        | {key: column[at] for key, column in values.items()}
        | of_units[at]
        for at, layer in enumerate(layers)
    ]


def _warnings(network: Network, measures: dict[str, float], layers: list[Row]) -> list[str]:
    findings = {
        "NaN or infinite values in {}; every measure that depends on them is NaN": reasons.broken_arrays(network),
        "all weights are zero in {}, so the log norms are infinite": [
            layer["name"] for layer in layers if layer["frobenius"] == 0
        ],
        "all units are parallel in {}, so the correlation terms are infinite or rest on rounding": [
            layer["name"] for layer in layers if layer["rho"] > reasons.PARALLEL
        ],
    }
    warnings = [text.format(some(names, 3)) for text, names in findings.items() if names]
    if tied := [entry.name for entry in network.inventory.skipped if entry.tied_to]:
        warnings.append(f"counted once, as repeats of other arrays: {some(tied, 3)}; --untied counts them apart")
    if measures["shrinkage"] < 1:
        factor = measures["shrinkage"]
        warnings.append(
            "the layers are more alike than the skip paper's formula allows, so gwc_term, cross_term and pbgc count "
            f"only {factor:.1%} of the likeness between layers; read those as rough. No other measure is affected"
        )
    if network.sample is not None:
        warnings.append(
            f"R is estimated from {sampling.REPLICATES} draws of {network.sample} units per layer (seed {network.seed})"
        )
    return [*warnings, *network.inventory.warnings]


def _sampling(network: Network) -> dict[str, Any]:
    errors = {name: float(error) for name, error in sampling.jackknife(network.replicates, network.terms_of).items()}
    for score, term in (("pbc", "wc_term"), ("pbgc", "gwc_term")) if network.init is not None else ():
        errors |= {score: errors[term], f"{score}_total": len(network.inventory.layers) * errors[term]}
    return {"units": network.sample, "draws": sampling.REPLICATES, "seed": network.seed, "standard_errors": errors}


def summary_of(network: Network, extra: Iterable[Name] = ()) -> Summary:
    usual = [
        name for name in catalogue.FROM_NORMS if network.init is not None or not catalogue.CATALOGUE[name].needs_init
    ]
    asked = {measure.name: measure for measure in map(resolve, [*usual, *extra])}
    measures = values_of(asked.values(), network) | {"parameters": network.inventory.parameters}
    rows = _layer_rows(network, "power_law_alpha" in measures)
    layers = zip(network.inventory.layers, rows, strict=True)
    return Summary(
        measures,
        {name: measure.summary for name, measure in asked.items()},
        {name: reasons.why_not_finite(asked[name], network) for name in asked if not math.isfinite(measures[name])},
        rows,
        [(layer.name, text) for layer, row in layers for text in unusual.findings(layer, row)],
        np.asarray(network.R),
        network.chance,
        network.inventory,
        None if network.sample is None else _sampling(network),
        _warnings(network, measures, rows),
    )


def summarise(
    variables: Any,
    init: Any = None,
    *,
    extra: Iterable[Name] = (),
    pairing: str = "inputs",
    layout: Layout | Inventory | None = None,
    sample: int | None = None,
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

    Returns:
        The figures, which display as tables in a notebook.

    Examples:
        >>> import numpy as np
        >>> summary = summarise({"head": {"kernel": 3 * np.eye(4)}})
        >>> summary.layers[0]["name"], round(summary.layers[0]["spectral"], 2)
        ('head', 3.0)
    """
    network = Network(variables, init, pairing=pairing, layout=layout, sample=sample).warned()
    return summary_of(network, [extra] if isinstance(extra, str) else extra)
