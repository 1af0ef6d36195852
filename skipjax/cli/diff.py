"""`skipjax diff`: how two checkpoints differ, layer by layer."""

import dataclasses
from pathlib import Path
from typing import Annotated

import typer

from skipjax.cli import weights
from skipjax.cli.output import err, print_json, print_table, say, warn
from skipjax.errors import SkipjaxError


def diff(
    before: Annotated[str, typer.Argument(help="A checkpoint, named as for skipjax measure.")],
    after: Annotated[str, typer.Argument(help="Another state of that model, or a LoRA adapter of it.")],
    as_json: weights.AsJson = False,
    csv_file: Annotated[Path | None, typer.Option("--csv", help="Also write a row for each shared layer.")] = None,
    html: weights.Html = None,
    include: weights.Include = None,
    exclude: weights.Exclude = None,
    axes: weights.Axes = None,
    split: weights.Split = None,
    groups: weights.Groups = None,
    untied: weights.Untied = False,
    qkv: weights.QKV = False,
    fold_norms: weights.FoldNorms = False,
) -> None:
    """Compare the layers that two checkpoints share, and list the rest."""
    from skipjax.checkpoints import open_checkpoint
    from skipjax.layers import is_adapter
    from skipjax.measures import diff_of, networks_of
    from skipjax.report import checkpoint

    weights.check_target("csv", csv_file)
    weights.check_target("html", html)
    selection = {"include": include, "exclude": exclude, "untied": untied}
    layout = weights.layout_of(axes=axes, split=split, groups=groups, qkv=qkv, fold_norms=fold_norms, **selection)
    trees = [open_checkpoint(source).tree for source in (before, after)]
    if is_adapter(trees[1]) and not is_adapter(trees[0]):
        trees[1] = open_checkpoint(after, base=before).tree
    networks = networks_of(trees, layout)
    for source, network in zip((before, after), networks, strict=True):
        try:
            _ = network.inventory
        except SkipjaxError as error:
            raise SkipjaxError(f"{source}: {error}") from error
    with err.status("Comparing"):
        found = diff_of(*networks)
    if as_json:
        print_json({"before": before, "after": after} | dataclasses.asdict(found))
    else:
        for line in (checkpoint.diff_finding(found), *checkpoint.unshared(found)):
            say(line)
        print_table(checkpoint.diff_table(found))
        if not html:
            say("Add --html FILE.html for a page with figures.")
    for warning in found.warnings:
        warn(f"warning: {warning}")
    if csv_file:
        weights.write_csv(csv_file, found.layers[0], (list(row.values()) for row in found.layers))
    if html:
        from skipjax.report.checkpoint_pages import write_diff

        write_diff(html, before, after, found)
        warn(f"The page is {html}")
