"""Which networks are worth timing. Each takes a compilation of its own, so a large study times only its best."""

import math
from collections import defaultdict
from collections.abc import Hashable

from skipjax.store import MOST_COSTED, Run, StoredStudy
from skipjax.sweep.execution.jobs import Job
from skipjax.sweep.planning.grid import Grid
from skipjax.sweep.planning.tasks import contest_key


def leaders(grid: Grid, stored: StoredStudy) -> list[Job]:
    """Wherever topologies compete on validation data, the best few, the baseline and every design.

    Each is at its best rate. In a study of sizes that is so at every size, even if only the baseline has it.
    """
    manifest = stored.manifest
    if manifest.search:
        return grid.jobs
    runs: dict[str, list[Run]] = defaultdict(list)
    for run in stored.runs:
        runs[run.cell.id].append(run)

    def faults_and_score(job: Job) -> tuple[int, float]:
        scores = [run.metric(f"validation_{manifest.score}") for run in runs[job.id] if run.ok]
        finite = [-score if manifest.prefers_highest else score for score in scores if math.isfinite(score)]
        return len(manifest.seeds) - len(finite), sum(finite) / max(1, len(finite))

    named = {cell.id for cell in manifest.cells if cell.is_baseline or cell.is_compared}
    is_scaled = bool(named and manifest.size_keys) and len({cell.topology for cell in manifest.cells}) > 1
    contests: dict[Hashable, dict[str, Job]] = defaultdict(dict)
    for cell, job in sorted(zip(grid.cells, grid.jobs, strict=True), key=lambda pair: faults_and_score(pair[1])):
        if is_scaled or job.static.data.validation is not None:
            contests[contest_key(cell), cell.settings.get("model.merge")].setdefault(cell.topology, job)
    return [
        job
        for rivals in contests.values()
        if len(rivals) > 1 or is_scaled
        for place, job in enumerate(rivals.values())
        if place < MOST_COSTED or job.id in named or job.graph is None
    ]
