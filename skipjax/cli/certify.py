"""`skipjax certify` and `skipjax verify`: a bound on a network's error, and its check."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from skipjax.cli.output import print_answers, print_json, print_table, say, say_next, warn
from skipjax.cli.process import command_as_typed, resumable, showing_warnings, use_compilation_cache
from skipjax.errors import SkipjaxError

if TYPE_CHECKING:
    from skipjax.certificates import Issued

_Data = Annotated[Path | None, typer.Option(help="Read the data from this file or folder.")]


def _certify_study(file: Path | None, folder: Path | None, data: Path | None) -> tuple["Issued", Path]:
    from skipjax.certificates import CertificateStudy, issue_study
    from skipjax.studies import with_data_at

    spec = CertificateStudy.from_toml(file) if file else CertificateStudy.quick()
    if data:
        spec = with_data_at(spec, data)
    folder = folder or Path("certificates", file.stem if file else spec.name)
    with resumable() as show:
        return issue_study(spec, folder, show, command_as_typed()), folder


def _conclude(issued: "Issued", folder: Path, as_json: bool) -> None:
    from skipjax.certificates import PAGE, RECORD, account_of

    record = issued.tightest
    account = account_of(record, issued.records)
    for warning in account.warnings:
        warn(f"warning: {warning}")
    if as_json:
        print_json(issued.written)
        return
    print_answers(account.answers)
    print_table(account.terms)
    if account.comparison:
        print_table(account.comparison)
    say()
    for line in (*record.about.reading, record.about.class_counts):
        say(line)
    say(f"Wrote {folder / RECORD} and {folder / PAGE}")
    if record.terms.method == "stochastic":
        say_next("For a bound on one network that you can ship, start from", "init", "certify")
    else:
        say_next("To check the bound from those files", "verify", folder)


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
    from skipjax.certificates import issue_run

    of_a_sweep: dict[str, Any] = {"run": run, "delta": delta, "attempts": attempts, "study": file}
    given = {name: value for name, value in of_a_sweep.items() if value is not None}
    use_compilation_cache()
    with showing_warnings():
        if study and study.is_dir():
            folder = out or Path("certificates", "-".join(filter(None, [study.resolve().name, run])))
            issued = issue_run(study, folder, data=data, command=command_as_typed(), **given)
        elif given:
            raise SkipjaxError(
                f"--{next(iter(given))} is for a sweep's folder; name one, or set it in the study's file"
            )
        else:
            issued, folder = _certify_study(study, out, data)
    _conclude(issued, folder, as_json)


def verify(
    folder: Annotated[Path, typer.Argument(help="A folder that `skipjax certify` wrote.")],
    data: _Data = None,
    code: Annotated[str | None, typer.Option(help="module:name of the network's own code, which may then run.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the terms as JSON.")] = False,
) -> None:
    """Compute a certificate again from its network and the data. Any difference is an error."""
    from skipjax import certificates

    use_compilation_cache()
    with showing_warnings():
        found = certificates.verify(folder, data=data, code=code).certificate
    if as_json:
        terms = {name: value for name, value in dataclasses.asdict(found).items() if name != "sketch"}
        print_json(terms | {"statement": found.statement})
        return
    say(f"Verified: {found.errors:,} errors in {found.examples:,} examples, and {found.bits:,.1f} bits.")
    say(found.statement)
