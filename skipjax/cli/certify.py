"""`skipjax certify` and `skipjax verify`: a bound on a network's error, and its check."""

import dataclasses
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from skipjax.cli.output import err, print_answers, print_json, print_table, say, say_next, warn
from skipjax.cli.studies import command_as_typed, showing_warnings, use_compilation_cache
from skipjax.errors import SkipjaxError

_Data = Annotated[Path | None, typer.Option(help="Read the data from this file or folder.")]


def _certify_study(file: Path | None, folder: Path | None, data: Path | None) -> tuple[dict[str, Any], Path]:
    from skipjax.certificates.certifying import certify_study
    from skipjax.certificates.study import CertificateStudy
    from skipjax.studies.study_file import with_data_at

    spec = CertificateStudy.from_toml(file) if file else CertificateStudy.quick()
    if data:
        spec = with_data_at(spec, data)
    folder = folder or Path("certificates", file.stem if file else spec.name)
    columns = TextColumn("{task.description}"), BarColumn(), TimeRemainingColumn()
    with Progress(*columns, console=err, transient=True, disable=not err.is_terminal) as bar:
        task, stages = bar.add_task("loading", total=None), [""]

        def show(stage: str, done: int, steps: int) -> None:
            if stage != stages[-1]:
                stages.append(stage)
                bar.reset(task, description=stage, total=steps)
                if not err.is_terminal:
                    warn(stage)
            bar.update(task, completed=done)

        return certify_study(spec, folder, progress=show), folder


def _conclude(result: dict[str, Any], folder: Path, as_json: bool) -> None:
    from skipjax.certificates import page as certificates
    from skipjax.certificates.folder import PAGE, RECORD
    from skipjax.store.files import write_bytes

    # The command goes on the page alone, so that the record stays the same wherever it is made.
    write_bytes(folder / PAGE, certificates.page(result, command_as_typed()).encode())
    for warning in certificates.warnings(result):
        warn(f"warning: {warning}")
    if as_json:
        print_json(result)
        return
    print_answers(certificates.answers(result))
    for table in certificates.tables(result):
        print_table(table)
    say()
    for line in (*result["reading"], result["class_counts"]):
        say(line)
    say(f"Wrote {folder / RECORD} and {folder / PAGE}")
    if certificates.is_fixed(result):
        say_next("To check the bound from those files", "verify", folder)
    else:
        say_next("For a bound on one network that you can ship, start from", "init", "certify")


def certify(
    study: Annotated[
        Path | None, typer.Argument(help="A TOML file, or a sweep's folder. Without one: a quick, offline study.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="Folder for the results.", show_default="certificates/NAME")] = None,
    data: _Data = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print certificate.json.")] = False,
    run: Annotated[str | None, typer.Option(help="Of a sweep: the run to certify.", show_default="the best")] = None,
    delta: Annotated[
        float | None, typer.Option(help="Of a sweep: the chance that the bound is false.", show_default="0.05")
    ] = None,
    attempts: Annotated[
        int | None, typer.Option(help="Of a sweep: how many sweeps you compare on its test set.", show_default="1")
    ] = None,
    file: Annotated[Path | None, typer.Option("--study", help="Of a sweep: its file, if it has code of yours.")] = None,
) -> None:
    """Bound a classifier's error on new inputs: a sweep's run, a compressed network or a stochastic one."""
    from skipjax.certificates.held_out import certify_run

    of_a_sweep: dict[str, Any] = {"run": run, "delta": delta, "attempts": attempts, "study": file}
    given = {name: value for name, value in of_a_sweep.items() if value is not None}
    use_compilation_cache()
    with showing_warnings():
        if study and study.is_dir():
            folder = out or Path("certificates", "-".join(filter(None, [study.resolve().name, run])))
            result = certify_run(study, folder, data=data, **given)
        elif given:
            raise SkipjaxError(
                f"--{next(iter(given))} is for a sweep's folder; name one, or set it in the study's file"
            )
        else:
            result, folder = _certify_study(study, out, data)
    _conclude(result, folder, as_json)


def verify(
    folder: Annotated[Path, typer.Argument(help="A folder that `skipjax certify` wrote.")],
    data: _Data = None,
    code: Annotated[str | None, typer.Option(help="module:name of the network's own code, which may then run.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the terms as JSON.")] = False,
) -> None:
    """Compute a certificate again from its network and the data. Any difference is an error."""
    from skipjax.certificates import verifying

    use_compilation_cache()
    with showing_warnings():
        found = verifying.verify(folder, data=data, code=code).certificate
    if as_json:
        terms = {name: value for name, value in dataclasses.asdict(found).items() if name != "sketch"}
        print_json(terms | {"statement": found.statement})
        return
    say(f"Verified: {found.errors:,} errors in {found.examples:,} examples, and {found.bits:,.1f} bits.")
    say(found.statement)
