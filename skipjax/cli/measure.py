"""`skipjax measure`: the measures of checkpoints."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from skipjax.cli import weights
from skipjax.cli.output import print_json, print_table, say, warn
from skipjax.cli.process import command_as_typed, progress_bar
from skipjax.errors import SkipjaxError

if TYPE_CHECKING:
    from skipjax.checkpoints import Checkpoint
    from skipjax.measures import PathShares, Summary

_MOST_UNUSUAL = 12
# Exact R takes about three minutes on two cores at this many multiplications.
EXACT_UP_TO = 1e13


class _CheckpointResult(NamedTuple):
    """`source` is the checkpoint as the user named it."""

    source: str
    checkpoint: "Checkpoint"
    summary: "Summary"
    paths: "PathShares | None"


def _record(result: _CheckpointResult, pairing: str) -> dict[str, Any]:
    summary, paths = result.summary, result.paths
    return {
        "checkpoint": result.source,
        "path": str(result.checkpoint.path),
        "measures": summary.measures,
        "reasons": summary.reasons,
        "layers": summary.layers,
        "unusual": [{"layer": name, "finding": text} for name, text in summary.unusual],
        "skipped": [entry._asdict() for entry in summary.inventory.skipped],
        "pairing": pairing,
        "ordered": summary.inventory.ordered,
        "R": summary.R.tolist(),
        "chance": summary.chance.tolist(),
        "sampled": summary.sampled,
        "paths": {"sublayers": paths.sublayers, "shares": paths.shares.tolist()} if paths else None,
        "notes": summary.inventory.notes,
        "warnings": summary.warnings,
    }


def _print(results: list[_CheckpointResult], with_skipped: bool) -> None:
    from skipjax.report import checkpoint

    for result in results:
        unusual = result.summary.unusual
        say(" ".join(checkpoint.finding(str(result.checkpoint.path), result.summary)))
        for name, text in unusual[:_MOST_UNUSUAL]:
            say(f"Unusual: {name}: {text}.", indent=2)
        if len(unusual) > _MOST_UNUSUAL:
            say(f"There are {len(unusual) - _MOST_UNUSUAL} more such findings; --html and --json list all.")
    print_table(checkpoint.measure_table([(result.source, result.summary) for result in results]))
    if len(results) == 1:
        print_table(checkpoint.layer_table(results[0].summary))
    for result in results:
        if with_skipped:
            print_table(checkpoint.skipped_table(result.summary))
        if result.paths:
            print_table(checkpoint.path_table(result.paths))
    if len(results) == 1:
        for line in checkpoint.remarks(results[0].summary):
            say(line)


def _warnings(results: list[_CheckpointResult]) -> list[str]:
    from skipjax.measures import WITHHELD, have_same_layers

    warnings = [f"{result.source}: {warning}" for result in results for warning in result.summary.warnings]
    # The table of a single checkpoint has room for the reasons.
    if len(results) == 1:
        return warnings
    for result in results:
        reasons = result.summary.reasons
        warnings += [
            f"{result.source}: {name} is not finite: {why}" for name, why in reasons.items() if why != WITHHELD
        ]
        if not have_same_layers(results[0].summary.inventory, result.summary.inventory):
            warnings.append(
                f"{result.source} and {results[0].source} have different layers, which by itself makes their measures "
                "differ; skipjax diff compares the layers that they share"
            )
    return warnings


def _draw(folder: Path, results: list[_CheckpointResult]) -> None:
    from skipjax import plots

    for number, result in enumerate(results, 1):
        ending = ".png" if len(results) == 1 else f"-{number}.png"
        if result.paths:
            plots.paths(result.paths).savefig(folder / f"paths{ending}", dpi=150)
        plots.correlation(result.summary, title=result.source).savefig(folder / f"R{ending}", dpi=150)
    maps = {result.source: plots.filter_maps(result.checkpoint.tree, result.summary.inventory) for result in results}
    plots.filter_figure(maps).savefig(folder / "filters.png", dpi=150)
    warn(f"Figures are in {folder}")


def _initial_trees(sources: list[str] | None, count: int) -> list[Any]:
    """The initial weights of each of `count` checkpoints, or None for each."""
    from skipjax.checkpoints import open_checkpoint

    if not sources:
        return [None] * count
    if len(sources) not in (1, count):
        raise SkipjaxError(f"{len(sources)} --init for {count} checkpoints; give one, or one for each")
    trees = [open_checkpoint(source).tree for source in sources]
    return trees * count if len(trees) == 1 else trees


def _budget(exact: bool, paths: bool) -> float | None:
    """The multiplications that exact R may take. Someone who asks for paths should not wait long for R."""
    if exact:
        return None
    return EXACT_UP_TO / 10 if paths else EXACT_UP_TO


@contextlib.contextmanager
def _naming(source: str) -> Iterator[None]:
    """Say in an error which checkpoint it is about."""
    try:
        yield
    except SkipjaxError as error:
        raise SkipjaxError(f"{source}: {error}") from error


def measure(
    checkpoints: Annotated[
        list[str],
        typer.Argument(
            metavar="CHECKPOINT...",
            help="A weights file, a model or Orbax folder, or a Hugging Face model. Add ::PREFIX for a part of one.",
        ),
    ],
    init: Annotated[
        list[str] | None,
        typer.Option(metavar="CHECKPOINT", help="The initial weights: one for all checkpoints, or one for each."),
    ] = None,
    base: weights.Base = None,
    model: weights.Model = None,
    example: weights.Input = None,
    as_json: weights.AsJson = False,
    html: weights.Html = None,
    csv_file: Annotated[Path | None, typer.Option("--csv", help="Also write a row for each checkpoint.")] = None,
    plot: Annotated[Path | None, typer.Option(metavar="DIR", help="Draw R and the per-filter correlations.")] = None,
    paths: Annotated[
        bool, typer.Option("--paths", help="Which sublayer of a transformer reads which. --plot and --html draw it.")
    ] = False,
    skipped: Annotated[bool, typer.Option("--skipped", help="List each array that is not a layer.")] = False,
    extra: Annotated[
        list[str] | None,
        typer.Option("--measure", metavar="NAME", help="Add power_law_alpha, log_pon or your own module:function."),
    ] = None,
    pairing: Annotated[str, typer.Option(help="Which vectors of two layers meet: inputs or flow.")] = "inputs",
    sample: Annotated[
        int | None, typer.Option(metavar="UNITS", help="Estimate R from 16 draws of this many units per layer.")
    ] = None,
    exact: Annotated[bool, typer.Option("--exact", help="Never sample, however large the model.")] = False,
    seed: Annotated[int, typer.Option(help="The seed for sampling.")] = 0,
    cap: Annotated[float | None, typer.Option(help="A limit on each layer's part of wc_term.")] = None,
    image_size: Annotated[int, typer.Option(help="The side of the inputs, for log_pon.")] = 32,
    include: weights.Include = None,
    exclude: weights.Exclude = None,
    axes: weights.Axes = None,
    split: weights.Split = None,
    groups: weights.Groups = None,
    order: weights.Order = None,
    untied: weights.Untied = False,
    qkv: weights.QKV = False,
    fold_norms: weights.FoldNorms = False,
    lora_scale: weights.LoraScale = None,
) -> None:
    """Measure the weight correlations and norms of any checkpoint, and point out unusual layers."""
    from skipjax._common.user_code import loader
    from skipjax.checkpoints import open_checkpoint
    from skipjax.measures import check_weights, path_shares, resolve, summarise

    if exact and sample is not None:
        raise SkipjaxError("--exact and --sample contradict each other; give one of them")
    weights.check_target("csv", csv_file)
    weights.check_target("html", html)
    selection = {"include": include, "exclude": exclude, "order": order, "untied": untied, "lora_scale": lora_scale}
    layout = weights.layout_of(axes=axes, split=split, groups=groups, qkv=qkv, fold_norms=fold_norms, **selection)
    settings: dict[str, Any] = {
        "extra": [resolve(name, loader(Path.cwd())) for name in dict.fromkeys(extra or ())],
        "pairing": pairing,
        "sample": sample,
        "budget": _budget(exact, paths),
        "seed": seed,
        "cap": cap,
        "image_size": image_size,
    }
    starts = _initial_trees(init, len(checkpoints))
    opened = [open_checkpoint(source, base=base) for source in checkpoints]
    own, x = weights.model_named(model) if model else None, weights.example_of(example)
    starts = [start and weights.read_in(start, own, x, layout)[0] for start in starts]
    shares, layouts = [], []
    # A fault in any checkpoint should show before minutes are spent on another. `summarise` checks the first at once.
    for position, source in enumerate(checkpoints):
        with _naming(source):
            tree, own_layout = weights.read_in(opened[position].tree, own, x, layout)
            opened[position] = opened[position]._replace(tree=tree)
            layouts.append(own_layout)
            if position > 0:
                check_weights(tree, starts[position], pairing, own_layout)
            shares.append(path_shares(tree, lora_scale=layout.lora_scale) if paths else None)
    if plot:
        plot.mkdir(parents=True, exist_ok=True)

    results = []
    with progress_bar() as show_progress, weights.without_log():
        for position, source in enumerate(checkpoints):
            show_progress(position / len(checkpoints))
            with _naming(source):
                summary = summarise(opened[position].tree, starts[position], layout=layouts[position], **settings)
            results.append(_CheckpointResult(source, opened[position], summary, shares[position]))
    warnings = _warnings(results)
    if as_json:
        records = [_record(result, pairing) for result in results]
        print_json(records[0] if len(records) == 1 else {"checkpoints": records, "warnings": warnings})
    else:
        _print(results, skipped)
        say()
        if not init:
            say("Add --init with the weights from before training, for the measures of how far they moved.")
        if not html:
            say("Add --html FILE.html for a page with figures.")
    for warning in warnings:
        warn(f"warning: {warning}")
    if csv_file:
        rows = ([result.source, *result.summary.measures.values()] for result in results)
        weights.write_csv(csv_file, ["checkpoint", *results[0].summary.measures], rows)
    if plot:
        _draw(plot, results)
    if html:
        from skipjax.report.checkpoint_pages import write_summaries

        write_summaries(
            html, [(result.source, result.summary) for result in results], shares, warnings, command_as_typed()
        )
        warn(f"The page is {html}")
