"""`skipjax predict` and `skipjax export`: a trained network's answers for new inputs, here or without skipjax."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from skipjax._common.shown_tables import frame_to_csv
from skipjax._common.wording import counted
from skipjax.cli.output import say, say_next
from skipjax.cli.process import showing_warnings, use_compilation_cache
from skipjax.errors import SkipjaxError

if TYPE_CHECKING:
    from skipjax.prediction import Predictor

Inputs = Annotated[
    Path, typer.Argument(help="A table, a folder of images, an npy or npz file, or a text on each line.")
]
Run = Annotated[
    str | None,
    typer.Option(help="A topology or a label, for its seeds together, or one run.", show_default="the recommended"),
]
StudyFile = Annotated[Path | None, typer.Option("--study", help="The sweep's file, if it has code of yours.")]
TrainingData = Annotated[
    Path | None, typer.Option(help="Where the training data lies, if release 0.2 made the folder.")
]
Decimal = Annotated[str | None, typer.Option(help="point or comma, for a table that could be read either way.")]
_Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A sweep's folder, or a certificate's.")]
_Code = Annotated[str | None, typer.Option(help="Of a certificate: module:name of its own code, which may then run.")]


def _predictor(folder: Path, run: str | None, study: Path | None, data: Path | None, code: str | None) -> "Predictor":
    from skipjax.certificates import RECORD, load_certified
    from skipjax.sweep import Results

    use_compilation_cache()
    if (folder / RECORD).exists():
        if run or study or data:
            raise SkipjaxError(f"{folder} holds one certified network; leave out --run, --study and --data")
        return load_certified(folder, code=code).predictor
    if code:
        raise SkipjaxError("--code is for a certificate; for a sweep's own code, name its file with --study")
    return Results(folder, study, data=data).predictor(run)


def _refuse_to_replace(out: Path, inputs: Path) -> None:
    """Only earlier predictions are written over."""
    if out.suffix.lower() != ".csv":
        raise SkipjaxError(f"the predictions are a CSV file; end the name {out.name} in .csv")
    if out.exists():
        with out.open("rb") as file:
            header = file.readline(1 << 20)
        headings = [heading.strip(b'"\r\n') for heading in header.split(b",")]
        is_ours = any(heading == b"prediction" or heading.startswith(b"prediction of ") for heading in headings)
        if (header and not is_ours) or (inputs.exists() and out.samefile(inputs)):
            raise SkipjaxError(f"{out} holds something other than predictions; name another file with --out")


def predict(
    folder: _Folder,
    inputs: Inputs,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The CSV file to write.")] = Path("predictions.csv"),
    run: Run = None,
    decimal: Decimal = None,
    study: StudyFile = None,
    data: TrainingData = None,
    code: _Code = None,
) -> None:
    """Apply a trained network to new rows, images or texts."""
    from skipjax.store import is_sweep_folder, write_bytes

    _refuse_to_replace(out, inputs)
    with showing_warnings():
        predictor = _predictor(folder, run, study, data, code)
        table = predictor.predict(inputs, decimal=decimal).table
    out.parent.mkdir(parents=True, exist_ok=True)
    write_bytes(out, frame_to_csv(table).encode())
    say(f"Wrote {counted(len(table), 'prediction')} of {predictor.label} to {out}")
    if predictor.encoding.task == "classification" and is_sweep_folder(folder):
        given = {"--run": run, "--decimal": decimal, "--study": study, "--data": data}
        options = [part for option in given.items() if option[1] for part in option]
        say_next("To learn how often they are wrong", "estimate", folder, inputs, *options)


def export(
    folder: _Folder,
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="A new or empty folder.")] = Path("exported"),
    run: Run = None,
    study: StudyFile = None,
    data: TrainingData = None,
    code: _Code = None,
) -> None:
    """Save a trained network, with the encoding of its inputs, in a form that works without skipjax."""
    with showing_warnings():
        predictor = _predictor(folder, run, study, data, code)
        files = predictor.export(out)
    say(f"Wrote {predictor.label} to {out}: {', '.join(file.name for file in files)}")
    say("In that folder, `from predict import predict` gives a function from inputs to answers.")
