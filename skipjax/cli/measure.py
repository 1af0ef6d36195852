"""`skipjax measure`: the measures of checkpoints."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from skipjax.cli import weights
from skipjax.cli.output import err, print_json, print_table, say, warn
from skipjax.errors import SkipjaxError

if TYPE_CHECKING:
    from skipjax.measures import Network, PathShares, Summary

_MOST_UNUSUAL = 12
_NO_INIT = "Add --init with the weights from before training, for the measures of how far they moved."


class Measured(NamedTuple):
    source: str
    path: Path
    network: "Network"
    summary: "Summary"
    paths: "PathShares | None"


def _record(measured: Measured) -> dict[str, Any]:
    summary, paths = measured.summary, measured.paths
    return {
        "checkpoint": measured.source,
        "path": str(measured.path),
        "measures": summary.measures,
        "reasons": summary.reasons,
        "layers": summary.layers,
        "unusual": [{"layer": name, "finding": text} for name, text in summary.unusual],
        "skipped": [entry._asdict() for entry in summary.inventory.skipped],
        "pairing": measured.network.pairing,
        "ordered": summary.inventory.ordered,
        "R": summary.R.tolist(),
        "chance": summary.chance.tolist(),
        "sampled": summary.sampled,
        "paths": paths and {"sublayers": paths.sublayers, "shares": paths.shares.tolist()},
        "notes": summary.inventory.notes,
        "warnings": summary.warnings,
    }


def _print(results: list[Measured], skipped: bool) -> None:
    from skipjax.report import checkpoint

    for _, path, _, summary, _ in results:
        say(checkpoint.finding(str(path), summary))
        for name, text in summary.unusual[:_MOST_UNUSUAL]:
            say(f"Unusual: {name}: {text}.", indent=2)
        if len(summary.unusual) > _MOST_UNUSUAL:
            say(f"There are {len(summary.unusual) - _MOST_UNUSUAL} more such findings; --html and --json list all.")
    print_table(checkpoint.measure_table([(result.source, result.summary) for result in results]))
    for _, _, _, summary, paths in results:
        tables = [checkpoint.layer_table(summary)] * (len(results) == 1) + [checkpoint.skipped_table(summary)] * skipped
        for table in tables + ([checkpoint.path_table(paths)] if paths else []):
            print_table(table)
    for line in checkpoint.remarks(results[0].summary) if len(results) == 1 else ():
        say(line)


def _warnings(results: list[Measured]) -> list[str]:
    from skipjax.measures import have_same_layers

    found = [f"{result.source}: {warning}" for result in results for warning in result.summary.warnings]
    for source, _, _, summary, _ in results if len(results) > 1 else ():
        found += [f"{source}: {name} is not finite: {reason}" for name, reason in summary.reasons.items()]
        if not have_same_layers(results[0].summary.inventory, summary.inventory):
            found.append(
                f"{source} and {results[0].source} have different layers, which by itself makes their measures "
                "differ; skipjax diff compares the layers that they share"
            )
    return found


def _draw(folder: Path, results: list[Measured]) -> None:
    from skipjax import plots
    from skipjax.plots import filter_figure, filter_maps

    for number, result in enumerate(results, 1):
        ending = ".png" if len(results) == 1 else f"-{number}.png"
        if result.paths:
            plots.paths(result.paths).savefig(folder / f"paths{ending}", dpi=150)
        plots.correlation(result.summary, title=result.source).savefig(folder / f"R{ending}", dpi=150)
    maps = {result.source: filter_maps(result.network) for result in results}
    filter_figure(maps).savefig(folder / "filters.png", dpi=150)
    warn(f"Figures are in {folder}")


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
) -> None:
    """Measure the weight correlations and norms of any checkpoint, and point out unusual layers."""
    from skipjax._common.user_code import loader
    from skipjax.checkpoints import open_checkpoint
    from skipjax.measures import Network, affordable, path_shares, refuse_too_many, resolve, summary_of

    if init and len(init) not in (1, len(checkpoints)):
        raise SkipjaxError(f"{len(init)} --init for {len(checkpoints)} checkpoints; give one, or one for each")
    if exact and sample is not None:
        raise SkipjaxError("--exact and --sample contradict each other; give one of them")
    weights.check_target("csv", csv_file)
    weights.check_target("html", html)
    selection = {"include": include, "exclude": exclude, "order": order, "untied": untied}
    layout = weights.layout_of(axes=axes, split=split, groups=groups, qkv=qkv, fold_norms=fold_norms, **selection)
    settings: dict[str, Any] = {"pairing": pairing, "sample": sample, "seed": seed, "cap": cap}
    added = [resolve(name, loader(Path.cwd())) for name in dict.fromkeys(extra or ())]
    starts: list[Any] = [open_checkpoint(source).tree for source in init or ()] or [None]
    opened, networks, shares = [open_checkpoint(source, base=base) for source in checkpoints], [], []
    for position, (source, checkpoint) in enumerate(zip(checkpoints, opened, strict=True)):
        start = starts[position % len(starts)]
        network = Network(checkpoint.tree, start, layout=layout, image_size=image_size, **settings)
        try:
            network.check()
            refuse_too_many(len(network.inventory.layers))
            shares.append(path_shares(checkpoint.tree) if paths else None)
        except SkipjaxError as error:
            raise SkipjaxError(f"{source}: {error}") from error
        networks.append(network if exact else affordable(network, is_aside=paths))
    if plot:
        plot.mkdir(parents=True, exist_ok=True)

    results = []
    for source, checkpoint, network, found in zip(checkpoints, opened, networks, shares, strict=True):
        with err.status(f"Measuring {len(network.inventory.layers)} layers"):
            results.append(Measured(source, checkpoint.path, network, summary_of(network, added), found))
    warnings = _warnings(results)
    if as_json:
        records = list(map(_record, results))
        print_json(records[0] if len(records) == 1 else {"checkpoints": records, "warnings": warnings})
    else:
        _print(results, skipped)
        say()
        for hint in [_NO_INIT] * (not init) + ["Add --html FILE.html for a page with figures."] * (not html):
            say(hint)
    for warning in warnings:
        warn(f"warning: {warning}")
    if csv_file:
        rows = ([result.source, *result.summary.measures.values()] for result in results)
        weights.write_csv(csv_file, ["checkpoint", *results[0].summary.measures], rows)
    if plot:
        _draw(plot, results)
    if html:
        from skipjax.report.checkpoint_pages import write_summaries

        write_summaries(html, [(result.source, result.summary) for result in results], shares, warnings)
        warn(f"The page is {html}")
