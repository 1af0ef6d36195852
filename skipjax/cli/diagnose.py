"""`skipjax diagnose`: a trained network's signal, and what it needs of its skips and blocks."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from skipjax.cli import weights
from skipjax.cli.output import print_answers, print_json, print_table, say, warn
from skipjax.cli.process import command_as_typed, progress_bar, showing_warnings, use_compilation_cache
from skipjax.errors import SkipjaxError

if TYPE_CHECKING:
    from skipjax.diagnosis import Diagnosis

_MOST_ROWS = 64
_BATCH, _USUAL_EXAMPLES = 64, 2048


def _refuse_unused(kind: str, **options: Any) -> None:
    if given := [name for name, value in options.items() if value is not None]:
        raise SkipjaxError(f"--{given[0]} does not apply to {kind}; leave it out")


def _batches(data: Path, examples: int | None) -> list[tuple[Any, Any]]:
    """Evenly spaced examples of a file of arrays, as they are."""
    import numpy as np

    from skipjax.checkpoints import open_checkpoint

    arrays = open_checkpoint(data).tree
    ending = next((end for end in ("_test", "_val", "") if {f"x{end}", f"y{end}"} <= arrays.keys()), None)
    if ending is None:
        raise SkipjaxError(
            f"{data} has no arrays x and y, or x_test and y_test; save the inputs as the model takes them"
        )
    x, y = (arrays[name + ending].read() for name in "xy")
    if not x.ndim or x.shape[:1] != y.shape[:1]:
        raise SkipjaxError(
            f"{data} has inputs of shape {x.shape} and targets of {y.shape}; give a row for each example"
        )
    rows = np.linspace(0, len(y) - 1, min(len(y), examples or _USUAL_EXAMPLES)).astype(int)
    count = max(1, -(-len(rows) // _BATCH))
    return [(x[rows[first::count]], y[rows[first::count]]) for first in range(count)]


def _of_own_model(source: str, model: str, data: Path, examples: int | None, **options: Any) -> "Diagnosis":
    from skipjax.checkpoints import open_checkpoint
    from skipjax.diagnosis import diagnose

    batches = _batches(data, examples)
    loaded = weights.model_named(model).holding(open_checkpoint(source).tree, batches[0][0])
    return diagnose(loaded.apply, loaded.variables, batches, **options)


def _print(found: "Diagnosis", subject: str, has_page: bool) -> None:
    from skipjax.report import diagnosis

    say(f"A diagnosis of {subject}")
    print_answers(diagnosis.answers(found))
    tables = [diagnosis.cut_table(found), diagnosis.state_table(found), diagnosis.layer_table(found)]
    for table in tables:
        if 0 < len(table.rows) <= _MOST_ROWS:
            print_table(table)
    if not has_page:
        say()
        say("Add --html FILE.html for a page with figures and every table.")


def diagnose(
    source: Annotated[
        str,
        typer.Argument(
            metavar="DIR-OR-MODEL", help="A sweep's folder, a Hugging Face language model, or a checkpoint for --model."
        ),
    ],
    data: Annotated[
        Path | None,
        typer.Option(
            help="A text for a language model; an npz file of x and y for --model; a sweep's data if it moved."
        ),
    ] = None,
    as_json: weights.AsJson = False,
    html: weights.Html = None,
    tolerance: Annotated[
        float | None, typer.Option(help="How far the loss may rise without the spare parts.", show_default="2% of it")
    ] = None,
    cut: Annotated[
        list[str] | None, typer.Option(metavar="KIND", help="Cut each block, or each skip. May be given twice.")
    ] = None,
    examples: Annotated[int | None, typer.Option(min=4, help="How many examples, or passages of text, to use.")] = None,
    run: Annotated[
        str | None, typer.Option(help="Of a sweep: a topology, a label or a run.", show_default="the recommended")
    ] = None,
    study: Annotated[Path | None, typer.Option(help="Of a sweep: its file, if it has code or paths of yours.")] = None,
    context: Annotated[
        int | None, typer.Option(help="Of a language model: the tokens in a passage.", show_default="64")
    ] = None,
    model: weights.Model = None,
    task: Annotated[
        str | None, typer.Option(help="For --model: classification, regression or language.", show_default=False)
    ] = None,
) -> None:
    """Say why a network trains badly, what each of its skips and blocks is worth, and which it can spare."""
    from skipjax.store import is_sweep_folder

    weights.check_target("html", html)
    given = {"tolerance": tolerance, "kinds": cut or None, "task": task, "context": context}
    options: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    use_compilation_cache()
    with showing_warnings(), progress_bar() as options["on_progress"]:
        if is_sweep_folder(Path(source)):
            from skipjax.sweep import Results

            _refuse_unused("a sweep", context=context, model=model, task=task)
            found = Results(source, study, data=data).diagnose(run, examples=examples, **options)
        elif data is None:
            raise SkipjaxError(f"{source} is no sweep's folder; to diagnose a model, give its examples with --data")
        elif model:
            _refuse_unused("a model of your own", context=context, run=run, study=study)
            found = _of_own_model(source, model, data, examples, **options)
        elif Path(source).is_file():
            raise SkipjaxError(
                f"the weights in {source} cannot be run alone; name their code with --model module:Class"
            )
        else:
            from skipjax.diagnosis import diagnose_language_model

            _refuse_unused("a language model", run=run, study=study, task=task)
            options |= {"passages": examples} if examples else {}
            found = diagnose_language_model(source, data, **options)
    subject = f"{found.subject} in {source}" if found.subject else source
    if as_json:
        print_json(dataclasses.asdict(found) | {"subject": subject})
    else:
        _print(found, subject, html is not None)
    if html:
        from skipjax.report.checkpoint_pages import write_diagnosis

        write_diagnosis(html, subject, found, command_as_typed())
        warn(f"The page is {html}")
