"""`skipjax diff`: how two checkpoints differ, layer by layer."""

import dataclasses
from pathlib import Path
from typing import Annotated

import typer

from skipjax.cli import weights
from skipjax.cli.output import err, print_json, print_table, say, warn
from skipjax.cli.process import command_as_typed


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
    lora_scale: weights.LoraScale = None,
    model: weights.Model = None,
    example: weights.Input = None,
) -> None:
    """Compare the layers that two checkpoints share, and list the rest."""
    from skipjax import measures
    from skipjax.checkpoints import open_checkpoint
    from skipjax.layers import is_adapter
    from skipjax.report import checkpoint

    weights.check_target("csv", csv_file)
    weights.check_target("html", html)
    selection = {"include": include, "exclude": exclude, "untied": untied, "lora_scale": lora_scale}
    layout = weights.layout_of(axes=axes, split=split, groups=groups, qkv=qkv, fold_norms=fold_norms, **selection)
    old, new = open_checkpoint(before).tree, open_checkpoint(after).tree
    if is_adapter(new) and not is_adapter(old):
        new = open_checkpoint(after, base=before).tree
    own, x = weights.model_named(model) if model else None, weights.example_of(example)
    (old, _), (new, read) = (weights.read_in(tree, own, x, layout) for tree in (old, new))
    with err.status("Comparing"), weights.without_log():
        changes = measures.diff(old, new, layout=read)
    if as_json:
        print_json({"before": before, "after": after} | dataclasses.asdict(changes))
    else:
        for line in (checkpoint.diff_finding(changes), *checkpoint.unshared(changes)):
            say(line)
        print_table(checkpoint.diff_table(changes))
        if not html:
            say("Add --html FILE.html for a page with figures.")
    for warning in changes.warnings:
        warn(f"warning: {warning}")
    if csv_file:
        weights.write_csv(csv_file, changes.layers[0], (list(row.values()) for row in changes.layers))
    if html:
        from skipjax.report.checkpoint_pages import write_diff

        write_diff(html, before, after, changes, command_as_typed())
        warn(f"The page is {html}")
