"""A study as a Slurm job array. Every job runs the same sweep on a shared folder, and the locks divide the work."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from skipjax.errors import SkipjaxError
from skipjax.sweep.run import complete
from skipjax.sweep.session import Session
from skipjax.sweep.study import Study

_MOST_REQUEUES = 1000


@dataclass(frozen=True)
class ArrayJob:
    study: Study
    out: Path
    command: str
    prepare: Callable[[], None]

    def __call__(self) -> None:
        self.prepare()
        complete(Session(self.study, self.out, self.command), lambda _: None, processes=self.study.slurm.jobs)

    def checkpoint(self) -> Any:
        """On pre-emption or time-out submitit queues this again and exits, on which the session saves its batches."""
        import submitit

        return submitit.helpers.DelayedSubmission(self)


def require_slurm() -> None:
    try:
        import submitit  # noqa: F401
    except ImportError:
        raise SkipjaxError("--slurm needs submitit; install skipjax with its slurm extra") from None
    if not (shutil.which("sbatch") and shutil.which("srun")):
        raise SkipjaxError("sbatch is not on the PATH; run this on the cluster's login node, or leave out --slurm")


def submit(job: ArrayJob) -> list[str]:
    """Queue the array and return its job ids. Logs go to the folder's slurm/."""
    import submitit

    settings = job.study.slurm
    parameters = {
        "job_name": "skipjax",
        "partition": settings.partition,
        "account": settings.account,
        "time": settings.minutes,
        "cpus_per_task": settings.cpus,
        "gpus_per_node": settings.gpus,
        "mem": settings.memory_gb and f"{settings.memory_gb}G",
        "setup": settings.setup or None,
        "additional_parameters": settings.options or None,
    }
    executor = submitit.SlurmExecutor(job.out / "slurm", max_num_timeout=_MOST_REQUEUES)
    executor.update_parameters(**{name: value for name, value in parameters.items() if value is not None})
    try:
        with executor.batch():
            queued = [executor.submit(job) for _ in range(settings.jobs)]
    except submitit.core.utils.FailedJobError as error:
        cause = " ".join(str(error).split())
        raise SkipjaxError(f"Slurm refused the jobs ({cause}); correct the study's [slurm] table") from None
    return [entry.job_id for entry in queued]
