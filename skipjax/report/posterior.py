"""The report's sections on posteriors."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from skipjax._common.shown_tables import Table
from skipjax._common.wording import interval, number, with_interval
from skipjax.analysis import CellPosterior, Posteriors
from skipjax.plots import COLOURS, literal
from skipjax.report.page import Plot, Section
from skipjax.report.scores import format_of, spoken
from skipjax.store import Store

MOST_DRAWN = 8
SOURCES = {"snapshots": "snapshots", "laplace": "dense Laplace"}
_DIAGNOSTICS = {
    "snapshots": ("snapshots", ".0f"),
    "components": ("components", ".0f"),
    "mean ESS": ("mean_ess", ".1f"),
    "min ESS": ("min_ess", ".1f"),
    "left after thinning": ("thinned", ".0f"),
    "Shapiro-Wilk rejections": ("shapiro_rejection_rate", ".1%"),
    "mean Anderson-Darling": ("anderson_darling", ".3f"),
}


def _diagnostics(found: Posteriors) -> Table:
    rows = [
        [cell.label, f"{cell.result.weights:,}", str(cell.runs), number(cell.score, format_of(found.score))]
        + [number(cell.diagnostics[key], spec) for key, spec in _DIAGNOSTICS.values()]
        for cell in found.cells
    ]
    caption = (
        "Means over the runs, on principal components of the snapshots less their rolling mean. The tests see the "
        "chain thinned by its slowest component, and need 20 snapshots. A Gaussian gives about 5% and 0.38. Leading "
        "components mix many weights, so passing is weak evidence that the weights themselves are Gaussian."
    )
    if found.any_sketched:
        caption += " Large networks' components are those of a random sketch of the weights."
    return Table(
        "posterior-diagnostics", ["network", "weights", "runs", spoken(found.score), *_DIAGNOSTICS], rows, caption
    )


def _streamed(cells: list[CellPosterior]) -> Table:
    rows = []
    for cell in cells:
        row = [cell.label]
        for means in (cell.within, cell.across):
            row += [number(means.cosines, ".3f"), number(means.chance, ".3f"), number(means.snapshots, "+.4f")]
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


def _matrix_figure(drawn: list[CellPosterior], store: Store, source: str, columns: int) -> Figure:
    columns = min(columns, len(drawn))
    rows = -(-len(drawn) // columns)
    figure = Figure(figsize=(4.4 * columns + 0.8, 4.1 * rows), layout="compressed")
    for place, cell in enumerate(drawn, 1):
        run = cell.first
        axes = figure.add_subplot(rows, columns, place)
        image = _draw_matrix(axes, store.arrays(run.name, "posterior")[source], cell.result.modules)
        dropped = f"{cell.result.constant} of {cell.result.weights} constant, left out"
        axes.set_title(literal(f"{run.cell.label}, seed {run.result.seed}") + f"\n{dropped}", fontsize=9)
    figure.colorbar(image, ax=figure.axes, shrink=0.6, label="correlation")
    return figure


def _matrices(cells: list[CellPosterior], store: Store, source: str) -> Plot:
    firsts = [cell for cell in cells if source in cell.fit]
    wide, narrow = (_matrix_figure(firsts[:MOST_DRAWN], store, source, columns) for columns in (2, 1))
    caption = f"Correlation of every pair of weights, from {SOURCES[source]}. Lines mark the layers, biases first."
    more = f" These are the first {MOST_DRAWN} of {len(firsts)} networks." if len(firsts) > MOST_DRAWN else ""
    return Plot(f"posterior-{source}", wide, caption + more, narrow)


def _volumes(cells: list[CellPosterior], sources: list[str]) -> Table:
    rows = [
        [cell.label, layer, *(with_interval(cell.log_volumes[source][place], ".0f") for source in sources)]
        for cell in cells
        if sources[-1] in cell.log_volumes
        for place, layer in enumerate(cell.result.layers)
    ]
    caption = (
        "log det of each kernel's correlation matrix, over its weights that moved: 0 if they are independent, and n/a "
        "if the matrix is singular. Few or autocorrelated snapshots push it down. Intervals are 95%, over seeds."
    )
    return Table("posterior-volumes", ["network", "layer", *(SOURCES[source] for source in sources)], rows, caption)


def _agreement(posteriors: Posteriors) -> list[Table | Plot]:
    sources = posteriors.sources
    figure = Figure(figsize=(4.8, 3.6 * len(sources)), layout="constrained")
    rows = []
    for axes, source in zip(figure.subplots(len(sources), squeeze=False)[:, 0], sources, strict=True):
        for colour, found in zip(COLOURS, [one for one in posteriors.agreements if one.source == source], strict=False):
            means = [number(mean, ".3f") for mean in found.means]
            tau = found.association
            kendall = interval(tau.kendall, tau.kendall_low, tau.kendall_high)
            rows.append([SOURCES[source], found.kind, str(tau.n), *means, kendall])
            axes.scatter(
                found.cosine, found.absolute, s=10, color=colour, alpha=0.7, label=found.kind, rasterized=tau.n > 2000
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


def _fit(cells: list[CellPosterior]) -> Table:
    rows = [
        [
            cell.label,
            SOURCES[source],
            number(fit["explained"].value, ".2%"),
            with_interval(fit["unit_pairs"], "+.2f"),
            with_interval(fit["against_snapshots"], "+.2f"),
            with_interval(fit["precision_against_snapshots"], "+.2f"),
            with_interval(fit["kronecker_log_volume"], ".0f"),
        ]
        for cell in cells
        for source, fit in cell.fit.items()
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


def sections(posteriors: Posteriors, store: Store) -> list[Section]:
    """Nothing, unless the study has a [posterior] table. `store` has the full matrices to draw."""
    cells = posteriors.cells
    notes = [f"{run.cell.label}, seed {run.result.seed}: {run.result.posterior_fault}" for run in posteriors.faults]
    found = [Section("Posteriors that could not be analysed", notes)] if notes else []
    if sources := posteriors.sources:
        plots = [_matrices(cells, store, source) for source in sources]
        found.append(Section("Posterior correlations", [*plots, _volumes(cells, sources)]))
        blocks = [*_agreement(posteriors), _fit(cells)]
        found.append(Section("Do weight cosines measure the posterior's correlation?", blocks))
    if cells:
        found.append(Section("Is the posterior Gaussian?", [_diagnostics(posteriors)]))
        found.append(Section("Correlation by layer, from streaming moments", [_streamed(cells)]))
    return found
