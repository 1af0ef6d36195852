"""The report's sections on posteriors."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from skipjax._common.wording import interval, number, with_interval
from skipjax.analysis.cells import summary
from skipjax.analysis.posterior import agreement
from skipjax.plots import COLOURS, literal
from skipjax.report.page import Plot, Section
from skipjax.report.scores import format_of, spoken
from skipjax.report.tables import Table
from skipjax.store.folder import Store
from skipjax.store.results import Run

MOST_DRAWN = 8
SOURCES = {"snapshots": "snapshots", "laplace": "dense Laplace"}
Cells = list[tuple[str, list[dict[str, Any]]]]


def _mean(values: Iterable[Any], spec: str) -> str:
    return number(summary(values).value, spec)


def _spread(values: Iterable[Any], spec: str) -> str:
    return with_interval(summary(values), spec)


def _record(run: Run) -> dict[str, Any]:
    return run.result.posterior or {}


def _diagnostics(cells: Cells, score: str) -> Table:
    columns = {
        "snapshots": ("snapshots", ".0f"),
        "components": ("components", ".0f"),
        "mean ESS": ("mean_ess", ".1f"),
        "min ESS": ("min_ess", ".1f"),
        "left after thinning": ("thinned", ".0f"),
        "Shapiro-Wilk rejections": ("shapiro_rejection_rate", ".1%"),
        "mean Anderson-Darling": ("anderson_darling", ".3f"),
    }
    rows = [
        [label, f"{records[0]['weights']:,}", str(len(records)), _mean((r[score] for r in records), format_of(score))]
        + [_mean((record["diagnostics"][key] for record in records), spec) for key, spec in columns.values()]
        for label, records in cells
    ]
    caption = (
        "Means over the runs, on principal components of the snapshots less their rolling mean. The tests see the "
        "chain thinned by its slowest component, and need 20 snapshots. A Gaussian gives about 5% and 0.38. Leading "
        "components mix many weights, so passing is weak evidence that the weights themselves are Gaussian."
    )
    if any(record["sketched"] for _, records in cells for record in records):
        caption += " Large networks' components are those of a random sketch of the weights."
    return Table("posterior-diagnostics", ["network", "weights", "runs", spoken(score), *columns], rows, caption)


def _streamed(cells: Cells) -> Table:
    rows = []
    for label, records in cells:
        chance = np.array(records[0]["chance"]["inputs"], float)
        within = np.eye(len(chance), dtype=bool)
        row = [label]
        for entries in (within, ~within & np.isfinite(chance)):
            cosines = [np.array(record["cosines"]["inputs"], float)[entries] for record in records]
            sampled = [np.array(record["streamed"], float)[entries] for record in records]
            row += [_mean(cosines, ".3f"), _mean(chance[entries], ".3f"), _mean(sampled, "+.4f")]
        rows.append(row)
    header = [f"{part}: {kind}" for part in ("within", "across") for kind in ("cosines", "chance", "snapshots")]
    caption = (
        "Mean entries of R within and across layers. The snapshots' R is the running mean correlation of weights that "
        "read the same input, with drift left in."
    )
    return Table("posterior-layers", ["network", *header], rows, caption)


def _draw_matrix(axes: Axes, matrix: np.ndarray, modules: list[tuple[str, int]]) -> Any:
    image = axes.imshow(matrix, cmap="RdBu_r", vmin=-1, vmax=1)
    names, counts = zip(*modules, strict=True)
    ends = np.cumsum(counts) - 0.5
    for border in ends[:-1]:
        axes.axhline(border, color="black", linewidth=0.5)
        axes.axvline(border, color="black", linewidth=0.5)
    axes.set_yticks(ends - np.array(counts) / 2, [literal(name) for name in names], fontsize=7)
    axes.set_xticks([])
    return image


def _matrix_figure(drawn: list[Run], store: Store, source: str, columns: int) -> Figure:
    columns = min(columns, len(drawn))
    rows = -(-len(drawn) // columns)
    figure = Figure(figsize=(4.4 * columns + 0.8, 4.1 * rows), layout="compressed")
    for place, run in enumerate(drawn, 1):
        record, axes = _record(run), figure.add_subplot(rows, columns, place)
        image = _draw_matrix(axes, store.arrays(run.name, "posterior")[source], record["modules"])
        dropped = f"{record['constant']} of {record['weights']} constant, left out"
        axes.set_title(literal(f"{run.cell.label}, seed {run.result.seed}") + f"\n{dropped}", fontsize=9)
    figure.colorbar(image, ax=figure.axes, shrink=0.6, label="correlation")
    return figure


def _matrices(runs: list[Run], store: Store, source: str) -> Plot:
    firsts = [next(group) for _, group in itertools.groupby(runs, lambda run: run.cell.id)]
    wide, narrow = (_matrix_figure(firsts[:MOST_DRAWN], store, source, columns) for columns in (2, 1))
    caption = f"Correlation of every pair of weights, from {SOURCES[source]}. Lines mark the layers, biases first."
    more = f" These are the first {MOST_DRAWN} of {len(firsts)} networks." if len(firsts) > MOST_DRAWN else ""
    return Plot(f"posterior-{source}", wide, caption + more, narrow)


def _volumes(cells: Cells, source: str) -> Table:
    rows = [
        [label, layer, *(_spread((record[name]["log_volumes"][k] for record in records), ".0f") for name in names)]
        for label, records in cells
        for names in [("snapshots", "laplace") if source == "laplace" else ("snapshots",)]
        for k, layer in enumerate(records[0]["layers"])
    ]
    caption = (
        "log det of each kernel's correlation matrix, over its weights that moved: 0 if they are independent, and n/a "
        "if the matrix is singular. Few or autocorrelated snapshots push it down. Intervals are 95%, over seeds."
    )
    return Table(
        "posterior-volumes",
        ["network", "layer", "snapshots", *["dense Laplace"] * (source == "laplace")],
        rows,
        caption,
    )


def _agreement(records: list[dict[str, Any]], sources: list[str]) -> list[Table | Plot]:
    figure, rows = Figure(figsize=(4.8, 3.6 * len(sources)), layout="constrained"), []
    kinds = [("within layers", "inputs", True), ("across, inputs", "inputs", False), ("across, flow", "flow", False)]
    for axes, source in zip(figure.subplots(len(sources), squeeze=False)[:, 0], sources, strict=True):
        for colour, (kind, pairing, within) in zip(COLOURS, kinds, strict=False):
            found = agreement(records, source, pairing, within)
            means = [_mean(column, ".3f") for column in (found.cosine, found.chance, found.absolute, found.signed)]
            tau = found.association
            rows.append(
                [SOURCES[source], kind, str(tau.n), *means, interval(tau.kendall, tau.kendall_low, tau.kendall_high)]
            )
            axes.scatter(
                found.cosine, found.absolute, s=10, color=colour, alpha=0.7, label=kind, rasterized=tau.n > 2000
            )
        axes.axline((0, 0), slope=1, color="grey", linewidth=0.8, label="equal")
        axes.set(xlabel="R from weight cosines", ylabel="mean |correlation|", title=SOURCES[source])
    figure.axes[0].legend(fontsize=8)
    header = [
        "posterior",
        "entries of R",
        "n",
        "cosines",
        "chance",
        "mean |correlation|",
        "mean correlation",
        "Kendall tau",
    ]
    caption = (
        "Each entry of R beside the posterior's correlation between the same layers' weights that read one input, "
        "which is what R stands for. Tau is against the mean |correlation|, with a 95% interval over runs."
    )
    return [Table("posterior-agreement", header, rows, caption), Plot("posterior-agreement", figure)]


def _fit(cells: Cells, sources: list[str]) -> Table:
    rows = [
        [
            label,
            SOURCES[source],
            _mean((record[source]["explained"] for record in records), ".2%"),
            _spread((record[source]["unit_pairs"] for record in records), "+.2f"),
            _spread((record[source].get("against_snapshots") for record in records), "+.2f"),
            _spread((record[source].get("precision_against_snapshots") for record in records), "+.2f"),
            _spread((record[source].get("kronecker_log_volume") for record in records), ".0f"),
        ]
        for label, records in cells
        for source in sources
        if source in records[0]
    ]
    header = [
        "network",
        "posterior",
        "explained by any R",
        "unit pairs' tau",
        "against snapshots",
        "its precision against snapshots",
        "Kronecker log volume",
    ]
    caption = (
        "Explained: the share of the kernels' squared correlation that the best R accounts for. Unit pairs: Kendall's "
        "tau between two units' signed cosine and their weights' mean correlation. Against snapshots: Pearson's r of "
        "the two full matrices at unit diagonal; snapshots that follow the precision rather than the covariance show "
        "gradient noise, not a posterior. The last column is the Kronecker-factored posterior's, over all weights."
    )
    return Table("posterior-structure", header, rows, caption)


def _cells(runs: list[Run]) -> Cells:
    groups = (list(group) for _, group in itertools.groupby(runs, lambda run: run.cell.id))
    return [(group[0].cell.label, [run.result.metrics | _record(run) for run in group]) for group in groups]


def sections(runs: list[Run], store: Store, score: str) -> list[Section]:
    """Nothing, unless the study has a [posterior] table. `score` is the task's metric, or else "loss"."""
    having = {key: [run for run in runs if key in _record(run)] for key in ("note", "diagnostics", *SOURCES)}
    notes = [f"{run.cell.label}, seed {run.result.seed}: {_record(run)['note']}" for run in having["note"]]
    found = [Section("Posteriors that could not be analysed", notes)] if notes else []
    if sources := [source for source in SOURCES if having[source]]:
        plots = [_matrices(having[source], store, source) for source in sources]
        found.append(Section("Posterior correlations", [*plots, _volumes(_cells(having[sources[-1]]), sources[-1])]))
        records = [_record(run) for run in having["snapshots"]]
        blocks = [*_agreement(records, sources), _fit(_cells(having["snapshots"]), sources)]
        found.append(Section("Do weight cosines measure the posterior's correlation?", blocks))
    if cells := _cells(having["diagnostics"]):
        found.append(Section("Is the posterior Gaussian?", [_diagnostics(cells, f"test_{score}")]))
        found.append(Section("Correlation by layer, from streaming moments", [_streamed(cells)]))
    return found
