"""`skipjax estimate`: how often a sweep's networks are wrong on new inputs, from a few labels or none."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from skipjax._common.wording import counted
from skipjax.cli.output import print_json, print_table, say, warn
from skipjax.cli.predict import Decimal, Inputs, Run, StudyFile, TrainingData
from skipjax.cli.process import progress_bar, showing_warnings, use_compilation_cache
from skipjax.cli.weights import AsJson

if TYPE_CHECKING:
    from skipjax.prediction import LabelFiles

_USUAL_LABELS = 100


def _next_step(files: "LabelFiles", written: Path | None, inputs: int) -> str:
    from skipjax.prediction import NO_CLASS

    asked, answered = len(files.lines), len(files.answered)
    if written:
        return (
            f'Fill in the column "label" of {written} from the top, and give this command again. You may stop early, '
            f'but skip none. For an input of another class, write "{NO_CLASS}".'
        )
    if answered < asked:
        unused = f" The {counted(files.unused, 'label')} after it cannot count until then." if files.unused else ""
        return f"The next label to fill in is on {files.lines[answered].place}.{unused}"
    more = f"To halve the intervals, label about four times as many: add --ask {min(4 * asked, inputs)}."
    return more if 0 < asked < inputs else ""


def estimate(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder of a sweep of classifiers.")],
    inputs: Inputs,
    labels: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="The file to label: written if new, else read.", show_default="NAME-labels.csv"
        ),
    ] = None,
    ask: Annotated[
        int | None, typer.Option(min=1, help="How many labels to ask for in all.", show_default="100")
    ] = None,
    run: Run = None,
    runs: Annotated[bool, typer.Option("--runs", help="Compare single runs, and not seeds together.")] = False,
    as_json: AsJson = False,
    decimal: Decimal = None,
    study: StudyFile = None,
    data: TrainingData = None,
) -> None:
    """Estimate the networks' errors on new inputs. This writes the inputs to label, and reads the labels back."""
    from skipjax.prediction import LabelFiles, own_labels
    from skipjax.report import estimates
    from skipjax.sweep import Results

    use_compilation_cache()
    with showing_warnings(), progress_bar() as show:
        panel = Results(folder, study, data=data).panel(inputs, run, runs=runs, decimal=decimal)
        files = LabelFiles(labels or Path(f"{inputs.resolve().stem}-labels.csv"), panel.inputs, panel.classes)
        pool = panel.pool(show)
    complete = None if files.paths or labels or ask else own_labels(panel.inputs, panel.classes)
    wanted = min(ask or (0 if files.paths or complete is not None else _USUAL_LABELS), pool.inputs)
    written = files.ask(pool, wanted) if wanted > len(files.lines) else None
    errors = files.errors(pool) if complete is None else pool.estimate(range(pool.inputs), complete, 1)
    step = _next_step(files, written, pool.inputs)
    if as_json:
        print_json(estimates.as_record(pool, errors, panel.usual) | {"to_label": str(written) if written else None})
        if step:
            warn(step)
        return
    for paragraph in estimates.answer(pool, errors, panel.usual):
        say(paragraph)
    print_table(estimates.table(pool, errors, panel.usual))
    if step:
        say()
        say(step)
