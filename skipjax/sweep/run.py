"""Running a study from start to report."""

from collections.abc import Callable
from pathlib import Path

from skipjax.errors import SkipjaxError
from skipjax.report.contents import Report
from skipjax.store.files import is_disk_full
from skipjax.store.results import Results
from skipjax.sweep.session import Session
from skipjax.sweep.study import Study

FROM_PYTHON = "skipjax.sweep.sweep(...), from Python"


def complete(session: Session, on_progress: Callable[[float], None], processes: int = 1) -> Report:
    """Do a session's work, and write the table and the report once no run is left."""
    try:
        session.work(on_progress, processes)
        with session.store.lock():
            # Another version of the study may have run here in the meantime.
            session.store.write_manifest(session.manifest)
            report = Report(Results(session.store.root))
            if not session.unfinished():
                report.write()
        return report
    except OSError as error:
        if not is_disk_full(error):
            raise
        raise SkipjaxError(
            f"cannot write to {session.store.root} ({error.strerror}); free some space and run the same command again, "
            "which resumes"
        ) from None


def sweep(study: Study | str | Path, out: str | Path, *, on_progress: Callable[[float], None] | None = None) -> Results:
    """Train and measure whichever of a study's runs `out` lacks, and write results.csv and report.html there.

    `study` is a `Study` or the path of its TOML file. `on_progress` is called with the share of the work done.
    Warnings, such as of a damaged run, go to the logger "skipjax".
    """
    session = Session(study if isinstance(study, Study) else Study.from_toml(study), out, FROM_PYTHON)
    return complete(session, on_progress or (lambda _: None)).results
