"""The table of configurations: each drawn, beside its scores and its R, with any two compared."""

import io
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.colors import LinearSegmentedColormap
from PIL import Image

from skipjax._common.shown_tables import Table, rows_to_csv
from skipjax._common.strict_json import plain
from skipjax._common.wording import number, significant, some, with_interval
from skipjax.analysis import CellRuns, Findings
from skipjax.measures import PAIRINGS
from skipjax.plots import COLOURS
from skipjax.report.page import Section, Widget, data_uri
from skipjax.report.scores import format_of, headline, scores_of, spoken

_MEASURES = ("wc", "pbc", "pbgc", "cross_term")
_RAMP = LinearSegmentedColormap.from_list("chance", [COLOURS[0], "#f7f7f7", COLOURS[1]])
_MOST_NUMBERED_LAYERS, _MOST_POINTS, _MOST_SKIPS_SPELT = 8, 100, 10
Matrices = dict[str, tuple[np.ndarray, np.ndarray]]


def _matrices(cell: CellRuns) -> Matrices:
    return {pairing: found for pairing in PAIRINGS if (found := cell.correlation(pairing))}


def _heatmap(excess: np.ndarray, reach: float) -> str:
    """A PNG with a pixel for each entry, transparent where it is undefined."""
    buffer = io.BytesIO()
    Image.fromarray(_RAMP(np.clip(excess / reach, -1, 1) / 2 + 0.5, bytes=True)).save(buffer, "png")
    return data_uri(buffer.getvalue(), "image/png")


def _curves(cell: CellRuns, scores: list[str]) -> dict[str, np.ndarray]:
    names = ["epoch", *(f"{split}_{score}" for score in scores for split in ("train", "test"))]
    return {name: cell.curve(name) for name in names} | {"rho": cell.mean_rho()}


def _details(cell: CellRuns, matrices: Matrices, scores: list[str]) -> dict[str, Any]:
    """What the page needs to compare a row with another."""
    graph, curves = cell.entry.graph, None
    if cell.runs:
        points = np.unique(np.geomspace(1, len(cell.curve("epoch")) - 1, _MOST_POINTS).round().astype(int))
        curves = {name: plain(values[points].round(4)) for name, values in _curves(cell, scores).items()}
    skips = some((f"{source}>{target}" for source, target in graph.skips), _MOST_SKIPS_SPELT) if graph else None
    return {
        "name": cell.label,
        "cell": rows_to_csv([[cell.label]]).removesuffix("\n"),
        "skips": "" if skips is None else f"skips: {skips or 'none'}",
        "curves": curves,
        "matrices": {
            pairing: {"R": plain(R.round(4)), "chance": plain(chance.round(4))}
            for pairing, (R, chance) in matrices.items()
            if len(R) <= _MOST_NUMBERED_LAYERS
        },
    }


def _columns(cell: CellRuns, findings: Findings) -> dict[str, tuple[float, str]]:
    """Under each heading, the number to sort by and the text to show."""
    manifest, skips = findings.manifest, np.nan if cell.entry.skips is None else cell.entry.skips
    columns = {"skips": (skips, number(skips, "d"))}
    for name in (headline(manifest), "gap", *(f"{score}_gap" for score in scores_of(manifest)[1:])):
        columns[spoken(name)] = cell.metric(name).value, with_interval(cell.metric(name), format_of(name))
    for name in _MEASURES:
        value = cell.measure(manifest.measures[name])
        columns[name] = value, significant(value, 4) if np.isfinite(value) else "n/a"
    counts = {"seeds": len(cell.runs)} | ({"diverged": cell.diverged} if findings.cautions.diverged else {})
    return columns | {name: (count, str(count)) for name, count in counts.items()}


def section(findings: Findings) -> Section:
    cells, scores = findings.cells, scores_of(findings.manifest)
    matrices, columns = list(map(_matrices, cells)), [_columns(cell, findings) for cell in cells]
    # The entries between layers set the scale: the first layer's own correlation would drown them.
    between = [(R / chance - 1)[np.triu_indices(len(R), 1)] for entry in matrices for R, chance in entry.values()]
    reach = max(0.01, float(np.nanquantile(np.abs(np.concatenate([[0.01], *between])), 0.95)))
    rows, details = [], {}
    for cell, own, figures in zip(cells, matrices, columns, strict=True):
        heatmaps = {pairing: _heatmap(R / chance - 1, reach) for pairing, (R, chance) in own.items()}
        layers = max((len(R) for R, _ in own.values()), default=0)
        drawn = {"graph": cell.entry.graph, "heatmaps": heatmaps, "layers": layers}
        rows.append({"id": cell.entry.id, "label": cell.label, "columns": list(figures.values())} | drawn)
        details[cell.entry.id] = _details(cell, own, scores)
    header = ["configuration", *columns[0]]
    texts = [[cell.label, *(text for _, text in own.values())] for cell, own in zip(cells, columns, strict=True)]
    text = (
        "Figures are means over seeds, with a 95% interval in brackets. In a drawing, each dot is the value between "
        "two layers, from the input on the left, and each arc is a skip. The pictures show R under its two pairings."
    )
    if named := next((cell.entry.topology for cell in cells if cell.entry.topology.endswith(")")), None):
        text += f" A name such as {named} counts the skips that leave the first three dots."
    hint = "Click a heading to sort. Tick two rows to compare their R and their training."
    data = {"header": header, "rows": rows, "details": details, "pairings": PAIRINGS, "reach": reach, "scores": scores}
    return Section("Every configuration", [text, hint, Widget("explorer.html", data, Table("cells", header, texts))])


def _matrix_rows(cell: CellRuns) -> Iterator[list[Any]]:
    for pairing, (R, chance) in _matrices(cell).items():
        names = cell.runs[0].measured.layers or range(1, len(R) + 1)
        for row, column in np.argwhere(np.isfinite(R + chance)):
            yield [cell.label, pairing, names[row], names[column], R[row, column], chance[row, column]]


def data_files(findings: Findings) -> dict[str, str]:
    """The numbers behind every comparison, unrounded, as the texts of two CSV files."""
    matrices = [["configuration", "pairing", "row", "column", "R", "chance"]]
    curves: list[list[Any]] = [["configuration", "curve", "epoch", "value"]]
    for cell in findings.trained:
        matrices += _matrix_rows(cell)
        lines = _curves(cell, scores_of(findings.manifest))
        lines |= {f"rho_{layer}": values for layer, values in enumerate(cell.curve("rho").T, 1)}
        epochs = lines.pop("epoch")
        points = ((name, *point) for name in lines for point in zip(epochs, lines[name], strict=True))
        curves += [[cell.label, *point] for point in points if not np.isnan(point[-1])]
    return {"matrices.csv": rows_to_csv(matrices), "curves.csv": rows_to_csv(curves)}
