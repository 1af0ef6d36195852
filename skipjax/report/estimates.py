"""What `skipjax estimate` prints. `usual` names the network that `skipjax predict` applies."""

from typing import Any

from skipjax._common.shown_tables import Table
from skipjax._common.wording import counted, with_interval
from skipjax.stats import Errors, Pool, ends

# In points of error, from docs/results/estimates.md: on average over ten sweeps, and under the far shift.
GUESS_MISSED_BY = (3, 34)
_MOST_ROWS = 12


def _ranking(errors: Errors, usual: str) -> str:
    if len(errors.tied) == 1:
        return f"The best is {'that one' if errors.best == usual else errors.best}: the labels rule out all the others."
    leader = "That one" if errors.best == usual else errors.best
    kept = "" if usual in errors.tied else f", and {usual} is not among them"
    return f"{leader} looks best, but the labels leave {len(errors.tied)} of the {len(errors)} in the running{kept}."


def answer(pool: Pool, errors: Errors | None, usual: str) -> list[str]:
    inputs = counted(pool.inputs, "input")
    if errors is None:
        first, (usually, far) = next(iter(pool.guess)), GUESS_MISSED_BY
        return [
            f"Without labels there is only a guess: {usual} is wrong on {pool.guess[usual]:.0%} of these {inputs}. In "
            f"our tests such guesses missed by {usually} points on average, but by {far} on inputs far from the "
            "training data: no guess sees a mistake that all the networks share.",
            *(
                [f"{'That one' if first == usual else first} looks best of the {len(pool.names)}."]
                * (len(pool.names) > 1)
            ),
        ]
    own = errors[usual]
    found = (
        f"{usual} is wrong on {own.value:.1%} of inputs like these, with a 95% interval from {own.low:.1%} to "
        f"{own.high:.1%}. That rests on the labels of {own.n:,} of the {inputs}."
    )
    return [found, _ranking(errors, usual)] if len(errors) > 1 else [found]


def table(pool: Pool, errors: Errors | None, usual: str) -> Table:
    order = list(errors or pool.guess)
    shown = [name for place, name in enumerate(order) if place < _MOST_ROWS or name == usual]
    caption = f"--json has all {len(order)}." if len(shown) < len(order) else ""
    if errors is None:
        rows = [[name, f"{pool.guess[name]:.1%}", f"{pool.consensus_error[name]:.1%}"] for name in shown]
        return Table("estimates", ["network", "guess at the error", "differs from the pooled vote"], rows, caption)
    rows = [[name, with_interval(errors[name], ".1%"), "" if name in errors.tied else "ruled out"] for name in shown]
    return Table("estimates", ["network", "error, with its 95% interval", "verdict"], rows, caption)


def as_record(pool: Pool, errors: Errors | None, usual: str) -> dict[str, Any]:
    def entry(name: str) -> dict[str, Any]:
        error = errors and ends(errors[name])
        return {"error": error, "guess": pool.guess[name], "consensus_error": pool.consensus_error[name]}

    return {
        "inputs": pool.inputs,
        "labels": errors[usual].n if errors else 0,
        "predicts": usual,
        "best": errors.best if errors else None,
        "tied": errors.tied if errors else None,
        "networks": {name: entry(name) for name in errors or pool.guess},
    }
