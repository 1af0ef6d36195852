"""skipjax status"""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from skipjax.cli.output import print_json, say, say_next

_STATES = ("done", "running", "waiting", "diverged", "failed", "damaged")


def status(
    folder: Annotated[Path, typer.Argument(help="A sweep's output folder.")],
    json: Annotated[bool, typer.Option("--json", help="Print every run's state as JSON.")] = False,
) -> None:
    """Show which of a sweep's runs are done, running, waiting, diverged, failed or damaged."""
    from skipjax.store import Store, run_states

    store = Store(folder)
    runs, stage = run_states(store), store.manifest().stage
    found = Counter(run.state for run in runs)
    counts = {state: found[state] for state in _STATES}
    if json:
        print_json({"counts": counts, "runs": [run._asdict() for run in runs]} | ({"stage": stage} if stage else {}))
        return
    if stage:
        say(f"Stage: {stage}")
    say(f"{len(runs)} runs: " + ", ".join(f"{count} {state}" for state, count in counts.items()))
    for run in runs:
        if run.state in ("diverged", "failed", "damaged"):
            say(f"{run.state}: {run.label} seed {run.seed} ({run.run}) {run.cause}".rstrip())
    if any(counts[state] for state in ("waiting", "failed", "damaged")) and not counts["running"]:
        say("Nothing is running here. Give the study's command again to train what is left.")
    elif not stage and counts["done"]:
        say_next("To see what the finished runs show", "report", folder)
