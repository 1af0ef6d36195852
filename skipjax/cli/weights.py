"""What `skipjax measure` and `skipjax diff` share: the options that say how to read a checkpoint, and their outputs."""

import contextlib
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from skipjax._common.shown_tables import rows_to_csv
from skipjax.errors import SkipjaxError

if TYPE_CHECKING:
    from skipjax.checkpoints import OwnModel
    from skipjax.layers import Inventory, Layout


def _patterns(text: str, metavar: str = "PATTERN") -> Any:
    return typer.Option(help=f"{text} May be repeated.", metavar=metavar, show_default=False)


Patterns = list[str] | None
Include = Annotated[Patterns, _patterns("Measure only these arrays. * stands for any text.")]
Exclude = Annotated[Patterns, _patterns("Leave these arrays out.")]
Axes = Annotated[
    Patterns, _patterns("A letter for each axis (i in, o out, t tap, s stack), or flax, torch or none.", "PATTERN=AXES")
]
Split = Annotated[Patterns, _patterns("Cut a fused projection into layers: 3 equal ones, or 32,8,8.", "PATTERN=COUNT")]
Groups = Annotated[Patterns, _patterns("The groups of a convolution.", "PATTERN=COUNT")]
Order = Annotated[Patterns, _patterns("The layers from input to output.")]
Untied = Annotated[bool, typer.Option("--untied", help="Count arrays with equal values apart.")]
QKV = Annotated[bool, typer.Option("--qkv", help="Cut a transformer's fused attention into query, key and value.")]
FoldNorms = Annotated[bool, typer.Option("--fold-norms", help="Count each norm's gain as part of its layer.")]
Base = Annotated[str | None, typer.Option(metavar="CHECKPOINT", help="The model that a LoRA adapter adapts.")]
Model = Annotated[
    str | None,
    typer.Option(metavar="MODULE:NAME", help="Your model's class, or a function that makes it. This code is run."),
]
LoraScale = Annotated[float | None, typer.Option(help="alpha / rank, for a LoRA adapter that does not state it.")]
Input = Annotated[
    str | None,
    typer.Option("--input", metavar="SHAPE", help="For a JAX --model: one example's shape, as 32,32,3, or 128:int."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Html = Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a page with tables and figures.")]


def _by_pattern(flag: str, entries: Patterns, form: str) -> dict[str, str]:
    """A flag's PATTERN=VALUE entries as a dict. Each value must match the regular expression `form`."""
    table = {}
    for entry in entries or ():
        pattern, _, value = entry.rpartition("=")
        if not pattern or not re.fullmatch(form, value):
            raise SkipjaxError(f"cannot read --{flag} {entry}; write PATTERN={'AXES' if flag == 'axes' else 'COUNT'}")
        table[pattern] = value
    return table


def layout_of(*, axes: Patterns, split: Patterns, groups: Patterns, **others: Any) -> "Layout":
    """The layout that the flags give. `others` are passed to `Layout` as they are."""
    from skipjax.layers import Layout

    sizes = {
        key: tuple(map(int, text.split(",")))
        for key, text in _by_pattern("split", split, r"\d{1,9}(,\d{1,9})*").items()
    }
    return Layout(
        axes=_by_pattern("axes", axes, ".*"),
        split={key: parts if len(parts) > 1 else parts[0] for key, parts in sizes.items()},
        groups={key: int(text) for key, text in _by_pattern("groups", groups, r"\d{1,9}").items()},
        **{key: value for key, value in others.items() if value or value == 0},
    )


@contextlib.contextmanager
def without_log() -> Iterator[None]:
    """Silence what `summarise` and `diff` log. Their results hold the same warnings, which the commands print."""
    logger = logging.getLogger("skipjax")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


def model_named(name: str) -> "OwnModel":
    """The model that --model names. Its module may lie in the current folder."""
    from skipjax._common.user_code import loader
    from skipjax.checkpoints import OwnModel

    if ":" not in name:
        raise SkipjaxError(f"--model {name} names no code; write module:Class, with module.py in this folder")
    return OwnModel(name, loader(Path.cwd())(name).value)


def example_of(shape: str | None) -> Any:
    """A batch of one example, of the shape that --input gives."""
    import numpy as np

    if shape is None:
        return None
    if not (found := re.fullmatch(r"(\d{1,6}(?:[,x] ?\d{1,6}){0,5})(:int)?", shape)):
        raise SkipjaxError(f"cannot read --input {shape}; write one example's shape, as 32,32,3, or 128:int for tokens")
    return np.broadcast_to(
        np.zeros((), np.int32 if found[2] else np.float32), (1, *map(int, re.findall(r"\d+", found[1])))
    )


def read_in(tree: Any, model: "OwnModel | None", x: Any, layout: "Layout") -> tuple[Any, "Layout | Inventory"]:
    """A checkpoint's arrays inside any model of the user's, and how to read them: by its trace, if it can be run."""
    from skipjax.layers import is_a, traced

    if model is None:
        if x is not None:
            raise SkipjaxError("--input is for a model's code; name that with --model module:Class")
        return tree, layout
    apply, variables = model.holding(tree, x)
    return variables, layout if x is None or is_a(variables, "torch") else traced(apply, variables, x, layout)


def check_target(flag: str, path: Path | None) -> None:
    """Refuse an output file with another ending than the flag's, so that a slip cannot overwrite a checkpoint."""
    if path and (path.suffix.lower() != f".{flag}" or not path.parent.is_dir()):
        raise SkipjaxError(f"cannot write to {path}; give --{flag} a name ending in .{flag}, in a folder that exists")


def write_csv(path: Path, header: Iterable[str], rows: Iterable[Sequence[Any]]) -> None:
    path.write_text(rows_to_csv([header, *rows]), encoding="utf-8")
