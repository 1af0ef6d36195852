"""skipjax report"""

from pathlib import Path
from typing import Annotated

import typer

from skipjax.cli.output import say
from skipjax.cli.studies import conclude


def report(
    folder: Annotated[Path, typer.Argument(help="A sweep's output folder.")],
    export: Annotated[Path | None, typer.Option(help="Also write each table and figure to this folder.")] = None,
) -> None:
    """Write results.csv and report.html from the runs that a sweep has finished so far."""
    from skipjax.analysis import Findings
    from skipjax.report.contents import Report
    from skipjax.store import StoredStudy

    found = Report(Findings(StoredStudy(folder)))
    written = found.write(export)
    conclude(found, written[0], folder)
    if export:
        say(f"The tables and figures are in {export}")
