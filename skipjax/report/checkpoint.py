"""The tables and sentences of `skipjax measure` and `skipjax diff`. Nothing here draws, so it loads quickly."""

import math
import statistics
from collections import Counter
from collections.abc import Sequence
from typing import Any

from skipjax._common.shown_tables import Table
from skipjax._common.wording import counted, significant
from skipjax.measures import WITHHELD, Diff, PathShares, Summary

# Each column's format. One that ends in "g" gives the number of significant digits.
_LAYER_COLUMNS = {
    "axes": "",
    "units": "",
    "fan_in": "",
    "rho": ".3f",
    "rho_standard_error": ".1g",
    "chance": ".3f",
    "frobenius": ".3g",
    "spectral": ".3g",
    "stable_rank": ".3g",
    "move": ".3g",
    "power_law_alpha": ".3g",
    "heads": "",
    "rho_within_heads": ".3f",
    "basis": "",
}
_DIFF_COLUMNS = {
    "relative_move": ".3g",
    "cosine": ".5f",
    "rho_before": ".4f",
    "rho_after": ".4f",
    "spectral_before": ".4g",
    "spectral_after": ".4g",
}
_HEADINGS = {
    "rho_standard_error": "its error",
    "power_law_alpha": "alpha",
    "rho_within_heads": "rho in a head",
    "stable_rank": "rank",
}
LEGEND = (
    "rho: how alike a layer's units are (mean |cos|); chance: the same for random weights; frobenius: the weights' "
    "length; spectral: the most that the layer stretches an input; rank: how many directions it uses in effect; "
    "fan_in: the inputs of each unit; basis: the evidence for its axes."
)
NO_VERDICT = (
    "None of these tells how well a network does on new inputs. To compare networks, score them on validation data, "
    "or give their predictions to skipjax.stats.Pool."
)
DIFF_LEGEND = (
    "relative_move is |after - before| / |before|; cosine is 1 if the weights only changed in scale; rho is how alike "
    "a layer's units are; spectral is the most that it stretches an input."
)


def _digits(values: list[float]) -> int:
    """How many digits tell these values apart: at least four, and at most the six that float32 holds."""
    distinct = len(set(map(str, values)))
    for digits in (4, 5):
        if len({f"{value:.{digits}g}" for value in values}) == distinct:
            return digits
    return 6


def _cell(value: Any, spec: str) -> str:
    if value is None:
        return ""
    return significant(value, int(spec[1])) if spec.endswith("g") else format(value, spec)


def _by_layer(name: str, rows: Sequence[dict[str, Any]], columns: dict[str, str], caption: str) -> Table:
    shown = [key for key in columns if any(row.get(key) is not None for row in rows)]
    cells = [[row["name"], *(_cell(row.get(key), columns[key]) for key in shown)] for row in rows]
    return Table(name, ["layer", *(_HEADINGS.get(key, key) for key in shown)], cells, caption)


def layer_table(summary: Summary) -> Table:
    rows = [row | {"axes": row["axes"] or " or ".join(row["alternatives"])} for row in summary.layers]
    return _by_layer("layers", rows, _LAYER_COLUMNS, LEGEND)


def diff_table(diff: Diff) -> Table:
    return _by_layer("moves", diff.layers, _DIFF_COLUMNS, DIFF_LEGEND)


def skipped_table(summary: Summary) -> Table:
    rows = [[entry.name, str(entry.shape), entry.reason] for entry in summary.inventory.skipped]
    return Table("skipped", ["not a layer", "shape", "reason"], rows)


def _measure_cells(summary: Summary, digits: dict[str, int]) -> dict[str, str]:
    """Each measure's value as text, with the standard error of a sampled one. The chance level follows wc."""
    errors = summary.sampled["standard_errors"] if summary.sampled else {}
    cells = {}
    for name, value in summary.measures.items():
        cells[name] = f"{value:,}" if isinstance(value, int) else significant(value, digits[name])
        if summary.reasons.get(name) == WITHHELD:
            cells[name] = "withheld"
        elif errors.get(name):
            cells[name] += f" +- {significant(errors[name], 2)}"
        if name == "wc" and not summary.inventory.doubts:
            cells["wc by chance"] = significant(statistics.fmean(row["chance"] for row in summary.layers), 4)
    return cells


def measure_table(summaries: Sequence[tuple[str, Summary]]) -> Table:
    """A column for each checkpoint or, for more than three, a row. One alone has the meanings beside it."""
    _, first = summaries[0]
    digits = {name: _digits([summary.measures[name] for _, summary in summaries]) for name in first.measures}
    sources = [source for source, _ in summaries]
    cells = [_measure_cells(summary, digits) for _, summary in summaries]
    if len(summaries) == 1:
        meanings = first.meanings | {"wc by chance": "wc of random weights of these shapes"}
        meanings |= {name: f"not finite: {why}" for name, why in first.reasons.items() if why != WITHHELD}
        header = ["measure", "value", "meaning"]
        rows = [[name, value, meanings[name]] for name, value in cells[0].items()]
    elif len(summaries) <= 3:
        header = ["measure", *sources]
        rows = [[name, *(column.get(name, "") for column in cells)] for name in cells[0]]
    else:
        header = ["checkpoint", *cells[0]]
        rows = [[source, *(row.get(name, "") for name in cells[0])] for source, row in zip(sources, cells, strict=True)]
    return Table("measures", header, rows, NO_VERDICT)


def finding(source: str, summary: Summary) -> tuple[str, str, str]:
    """Three sentences: its size, the verdict, and what that cannot see."""
    count = len({name for name, _ in summary.unusual})
    unusual = f"{counted(count, 'layer stands', 'layers stand')} out" if count else "No layer stands out"
    size = counted(len(summary.layers), "layer")
    if doubted := sum(row["units"] is None for row in summary.layers):
        size = f"up to {size}, {doubted} of them in doubt,"
    if isinstance(parameters := summary.measures["parameters"], int):
        size += f" and {parameters:,} parameters"
    size = size.rstrip(",")
    return (
        f"{source} has {size}.",
        f"{unusual} for empty, duplicate or strongly correlated units, or a collapsed rank.",
        "Weights do not show which units never fire; skipjax diagnose does.",
    )


def remarks(summary: Summary) -> list[str]:
    """How the checkpoint was read."""
    inventory = summary.inventory
    kinds = ("tied" if entry.tied_to else entry.reason.partition(" of ")[0] for entry in inventory.skipped)
    others = ", ".join(f"{reason} ({count})" for reason, count in Counter(kinds).most_common())
    lines = []
    if not inventory.ordered:
        lines.append("Layers are listed by name, which may not be their order in the network.")
    if others:
        lines.append(f"Not layers: {others}.")
    return lines + [f"Note: {note}." for note in inventory.notes]


def path_table(paths: PathShares) -> Table:
    """For each sublayer, the three that it reads most."""
    rows = []
    for reader, name in list(enumerate(paths.sublayers))[1:]:
        writers = sorted(range(reader), key=lambda writer: -paths.shares[writer, reader])[:3]
        cells = [f"{paths.sublayers[writer]} ({paths.shares[writer, reader]:.0%})" for writer in writers]
        rows.append([name, *cells, *[""] * (3 - len(cells))])
    caption = "Whose output each sublayer reads through the residual stream, with its share, from the weights alone."
    return Table("paths", ["sublayer", "reads most", "second", "third"], rows, caption)


def diff_finding(diff: Diff) -> str:
    if any(row["relative_move"] is None for row in diff.layers):
        return "How far the layers moved is withheld, since their weights are in doubt."
    most = max(diff.layers, key=lambda row: row["relative_move"])
    if any(row["rho_after"] is None for row in diff.layers) and math.isnan(diff.relative_move):
        return f"Of the shared arrays, {most['name']} moved most, by {significant(100 * most['relative_move'])}%."
    if diff.relative_move == 0:
        return f"The {len(diff.layers)} shared layers are identical."
    return (
        f"The {len(diff.layers)} shared layers moved by {significant(100 * diff.relative_move)}% of their length. "
        f"{most['name']} moved most, by {significant(100 * most['relative_move'])}%."
    )


def unshared(diff: Diff) -> list[str]:
    lists = {"Only before": diff.only_before, "Only after": diff.only_after, "In different shapes": diff.reshaped}
    return [f"{title}: {', '.join(names)}" for title, names in lists.items() if names]
