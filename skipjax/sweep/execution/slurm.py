"""Work as a Slurm job array. Every job does the same on a shared folder, and the locks divide it among them."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import PositiveInt

from skipjax._common.extras import library
from skipjax._common.settings import Settings
from skipjax.errors import SkipjaxError

_MOST_REQUEUES = 1000


class Slurm(Settings):
    """The job array that `skipjax sweep --slurm` submits."""

    jobs: PositiveInt = 4
    partition: str | None = None
    account: str | None = None
    minutes: PositiveInt = 240
    cpus: PositiveInt = 2
    gpus: PositiveInt | None = None
    memory_gb: PositiveInt | None = None
    setup: list[str] = []
    options: dict[str, str | int | bool] = {}


@dataclass(frozen=True)
class _ArrayJob:
    work: Callable[[], None]

    def __call__(self) -> None:
        self.work()

    def checkpoint(self) -> Any:
        """On pre-emption or time-out submitit queues this again and exits, on which the runner saves its batches."""
        import submitit

        return submitit.helpers.DelayedSubmission(self)


def require_slurm() -> None:
    library("submitit", "slurm", "--slurm needs submitit; to get it")
    if not (shutil.which("sbatch") and shutil.which("srun")):
        raise SkipjaxError("sbatch is not on the PATH; run this on the cluster's login node, or leave out --slurm")


def submit(work: Callable[[], None], settings: Slurm, out: Path) -> list[str]:
    """Queue the array and return its job ids. Logs go to the folder's slurm/."""
    import submitit

    parameters = {
        "job_name": "skipjax",
        "partition": settings.partition,
        "account": settings.account,
        "time": settings.minutes,
        "cpus_per_task": settings.cpus,
        "gpus_per_node": settings.gpus,
        "mem": settings.memory_gb and f"{settings.memory_gb}G",
        # Since Slurm 22.05, srun no longer takes the job's number of CPUs for its own.
        "setup": ['export SRUN_CPUS_PER_TASK="$SLURM_CPUS_PER_TASK"', *settings.setup],
        # A switch is off when it is left out; sbatch does not understand --exclusive=False.
        "additional_parameters": {name: value for name, value in settings.options.items() if value is not False},
    }
    executor = submitit.SlurmExecutor(out / "slurm", max_num_timeout=_MOST_REQUEUES)
    executor.update_parameters(**{name: value for name, value in parameters.items() if value is not None})
    try:
        with executor.batch():
            queued = [executor.submit(_ArrayJob(work)) for _ in range(settings.jobs)]
    except submitit.core.utils.FailedJobError as error:
        cause = " ".join(str(error).split())
        raise SkipjaxError(f"Slurm refused the jobs ({cause}); correct the study's [slurm] table") from None
    return [entry.job_id for entry in queued]
