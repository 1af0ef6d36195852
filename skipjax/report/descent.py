"""Training with the decorrelation penalty against training without, seed by seed."""

import json
from typing import cast

import numpy as np

from skipjax.report.cells import CellRuns
from skipjax.report.page import Section, Table, interval
from skipjax.stats import mean_interval
from skipjax.store.results import Run

STRENGTH = "training.decorrelation"
_PENALTY_KEYS = (STRENGTH, "training.decorrelation_every", "training.cross_layer", "variant")
_MOST_IN_A_SENTENCE = 3
_QUANTITIES = {"test_error": ".2%", "test_loss": ".3f", "rho": ".3f", "train_loss": ".3f"}


def _series(run: Run) -> dict[str, np.ndarray]:
    return {name: run.history(name) for name in _QUANTITIES} | {"rho": run.history("rho").mean(axis=1)}


def at_end(run: Run) -> dict[str, float]:
    return {name: run.result["metrics"].get(name, values[-1]) for name, values in _series(run).items()}


def at_train_loss(run: Run, target: float) -> dict[str, float]:
    """Each quantity when the training loss first fell to `target`, interpolated between the logged epochs."""
    series = _series(run)
    loss = series["train_loss"]
    after = int(np.argmax(loss <= target))
    before = max(after - 1, 0)
    share = (loss[before] - target) / (loss[before] - loss[after]) if after else 0.0
    return {name: float(values[before] + share * (values[after] - values[before])) for name, values in series.items()}


def _comparison(plain: CellRuns, penalised: CellRuns) -> list[list[str]]:
    by_seed = {run.result["seed"]: run for run in plain.runs}
    pairs = [(by_seed[run.result["seed"]], run) for run in penalised.runs if run.result["seed"] in by_seed]
    targets = [max(run.history("train_loss").min() for run in pair) for pair in pairs]
    moments = {
        "end": [[at_end(run) for run in pair] for pair in pairs],
        "matched": [[at_train_loss(run, target) for run in pair] for pair, target in zip(pairs, targets, strict=True)],
    }
    rows = []
    for moment, values in moments.items():
        for name, spec in _QUANTITIES.items():
            if (moment, name) != ("matched", "train_loss"):
                without, with_it = (np.array([pair[side][name] for pair in values]) for side in (0, 1))
                found = zip(
                    map(mean_interval, (without, with_it, with_it - without)), (spec, spec, f"+{spec}"), strict=True
                )
                texts = [interval(entry.value, entry.low, entry.high, form) for entry, form in found]
                quantity = "correlation" if name == "rho" else name.replace("_", " ")
                rows.append([penalised.label, moment, quantity, *texts, str(len(pairs))])
    return rows


def sections(cells: list[CellRuns]) -> list[Section]:
    """Present when a study has the same setup with and without the penalty."""
    setups: dict[str, list[CellRuns]] = {}
    for cell in cells:
        if cell.runs and STRENGTH in cell.entry["settings"]:
            rest = {key: value for key, value in cell.entry["settings"].items() if key not in _PENALTY_KEYS}
            setups.setdefault(json.dumps([cell.entry["topology"], rest]), []).append(cell)
    rows, choices = [], []
    for setup in setups.values():
        plain = next((cell for cell in setup if not cell.entry["settings"][STRENGTH]), None)
        penalised = [cell for cell in setup if cell.entry["settings"][STRENGTH]]
        if plain is None or not penalised:
            continue
        if "validation_error" in plain.runs[0].result["metrics"]:
            penalised = [min(penalised, key=lambda cell: (cell.diverged, cell.metric("validation_error").value))]
            for cell in setup:
                error = cell.metric("validation_error")
                mark = "chosen" if cell is penalised[0] else ""
                choices.append(
                    [cell.label, interval(error.value, error.low, error.high, ".2%"), str(cell.diverged), mark]
                )
        rows += [row for cell in penalised for row in _comparison(plain, cell)]
    if not rows:
        return []
    header = ["configuration", "when", "quantity", "without", "with", "difference", "pairs"]
    caption = (
        "Means with 95% t intervals over seeds. A pair shares its initial weights and data order. 'Matched' is when "
        "each run first reached the lowest training loss that both did."
    )
    blocks: list[str | Table] = [Table("descent", header, rows, caption)]
    if choices:
        why = "The penalty compared above is the one with the lowest validation error, of those that diverged least."
        blocks.append(Table("strengths", ["configuration", "validation error", "diverged", ""], choices, why))
    else:
        blocks.append("The study has no validation split, so every strength is shown and none is chosen.")
    return [Section("Weight-correlation descent", blocks)]


def finding(section: Section) -> str:
    """The change in test error, for the first few comparisons."""
    rows = cast(Table, section.blocks[0]).rows
    changes = [f"{row[5]} with {row[0]}" for row in rows if list(row[1:3]) == ["end", "test error"]]
    more = ", and more below" if len(changes) > _MOST_IN_A_SENTENCE else ""
    return f"Weight-correlation descent changes test error by {'; '.join(changes[:_MOST_IN_A_SENTENCE])}{more}."
