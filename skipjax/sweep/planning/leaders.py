"""Which networks are worth timing. Each takes a compilation of its own, so a large study times only its best."""

import math
from collections import defaultdict
from collections.abc import Hashable

from skipjax.store import MOST_COSTED, Run, StoredStudy
from skipjax.sweep.execution.jobs import Job
from skipjax.sweep.planning.grid import Grid
from skipjax.sweep.planning.tasks import contest_key


def leaders(grid: Grid, stored: StoredStudy) -> list[Job]:
    """Wherever topologies compete on validation data, the best few and the baseline, each at its best rate."""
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

    contests: dict[Hashable, dict[str, Job]] = defaultdict(dict)
    for cell, job in sorted(zip(grid.cells, grid.jobs, strict=True), key=lambda pair: faults_and_score(pair[1])):
        if job.static.data.validation is not None:
            contests[contest_key(cell), cell.settings.get("model.merge")].setdefault(cell.topology, job)
    baselines = {cell.id for cell in manifest.cells if cell.is_baseline}
    return [
        job
        for rivals in contests.values()
        if len(rivals) > 1
        for place, job in enumerate(rivals.values())
        if place < MOST_COSTED or job.id in baselines
    ]
