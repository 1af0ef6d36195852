"""A study from end to end: its runs, then their findings, then the page."""

from pathlib import Path

from skipjax._common.progress import OnProgress, unwatched
from skipjax.analysis import Findings
from skipjax.report.contents import Report
from skipjax.sweep.planning.study import Study
from skipjax.sweep.results import Results
from skipjax.sweep.searching import Search
from skipjax.sweep.session import Session
from skipjax.sweep.sweeping import Sweep


def write_report(session: Session, page: bool = True) -> Report:
    """The report on the session's runs. It is written to their folder only once no run is left."""
    with session.stored_runs() as stored:
        report = Report(Findings(stored))
        if not session.unfinished():
            report.write(page=page)
    return report


def sweep(
    study: Study | str | Path, out: str | Path, *, on_progress: OnProgress | None = None, page: bool = True
) -> Results:
    """Tune, train and measure whatever of a study `out` lacks, and write results.csv and report.html there.

    Warnings, such as of a damaged run, go to the logger "skipjax".

    Args:
        study: a `Study`, or the path of its TOML file.
        out: the output folder. The same call resumes there.
        on_progress: is called with the share of the work done.
        page: False draws no report.html, and removes an earlier one. `skipjax report` can write it later.

    Returns:
        The runs: their `table`, with a row for each, and each one's `weights` and `model`.

    Examples:
        >>> import tempfile
        >>> data = {"name": "fashion-mnist-sample", "train_size": 200, "test_size": 100}
        >>> study = Study(topologies=["none", "1>3"], seeds=1, data=data, model={"width": 8}, training={"steps": 10})
        >>> with tempfile.TemporaryDirectory() as out:
        ...     sweep(study, out).table.status.tolist()
        ['ok', 'ok']
    """
    study = study if isinstance(study, Study) else Study.from_toml(study)
    sweeping = Sweep(study, out, "skipjax.sweep.sweep(...), from Python")
    sweeping.begin()
    sweeping.complete(on_progress or unwatched)
    write_report(sweeping.session, page)
    return Results(out, study)


def search(
    study: Study | str | Path, out: str | Path, *, on_progress: OnProgress | None = None, page: bool = True
) -> Results:
    """Search for a skip graph within the study's `search.budget`, and write choice.json and report.html in `out`.

    Args:
        study: a `Study`, or the path of its TOML file.
        out: the output folder. The same call resumes there.
        on_progress: is called with the share of the work done.
        page: False draws no report.html, and removes an earlier one. `skipjax report` can write it later.

    Returns:
        The runs of the topology "winner" and of the baseline, on fresh seeds. The column `edges` spells the winner out.
    """
    study = study if isinstance(study, Study) else Study.from_toml(study)
    searching = Search(study, out, "skipjax.sweep.search(...), from Python")
    searching.complete(on_progress or unwatched)
    write_report(searching.session, page)
    return Results(out, study)
