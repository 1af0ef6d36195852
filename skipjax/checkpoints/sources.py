"""From what a user names (a file, a folder or a Hugging Face model) to the files that hold its weights."""

import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from skipjax.checkpoints import configs, hub, keras
from skipjax.checkpoints.arrays import Arrays, reading
from skipjax.checkpoints.formats import is_msgpack, read_file, read_orbax
from skipjax.errors import SkipjaxError, suggest

_ENDINGS = (
    ".safetensors",
    ".npz",
    ".msgpack",
    ".pt",
    ".pth",
    ".bin",
    ".ckpt",
    hub.INDEX,
    ".keras",
    ".h5",
    ".onnx",
    ".gguf",
)
_SHARD = re.compile(r"(.*)-(\d+)-of-(\d+)(\.\w+)")
_STEP = re.compile(r"(.*?)(\d+(?:\.\d+)?)")


class Checkpoint(NamedTuple):
    """`tree` maps names to arrays that `skipjax.measures` loads as needed. `path` is the file or folder chosen."""

    tree: dict[str, Any]
    path: Path


def _merged(shards: list[Path]) -> Arrays:
    arrays: Arrays = {}
    for shard in shards:
        if not shard.is_file():
            raise SkipjaxError(f"the shard {shard} is missing; download it too")
        found = read_file(shard)
        if repeated := found.keys() & arrays.keys():
            raise SkipjaxError(f"{min(repeated)!r} is in more than one shard; merge the shards with their own library")
        arrays |= found
    return arrays


def _indexed(index: Path) -> Arrays:
    files = configs.shards_in(index)
    arrays = _merged([index.parent / name for name in sorted(set(files.values()))])
    if missing := files.keys() - arrays.keys():
        raise SkipjaxError(f"no shard holds {min(missing)!r}, which {index} lists; download the shards again")
    return arrays


def _arrays(path: Path) -> Arrays:
    if path.name.endswith(hub.INDEX):
        return _indexed(path)
    if shards := keras.shards_of(path):
        with reading(path):
            return keras.read_keras(shards, archived=False)
    # One shard alone would give plausible numbers for a part of the model.
    if shard := _SHARD.fullmatch(path.name):
        stem, number, count, ending = shard.groups()
        if (index := path.with_name(stem + ending + hub.INDEX)).is_file():
            return _indexed(index)
        first = 0 if path.with_name(f"{stem}-{0:0{len(number)}}-of-{count}{ending}").exists() else 1
        numbers = range(first, first + min(int(count), 10_000))
        return _merged([path.with_name(f"{stem}-{n:0{len(number)}}-of-{count}{ending}") for n in numbers])
    return read_file(path)


def _file(path: Path) -> Checkpoint:
    return Checkpoint(configs.described(_arrays(path), path), path)


def _is_step(path: Path) -> bool:
    """Whether this is one saved step: a folder of Orbax's, or a file of Flax's older `save_checkpoint`."""
    if "orbax-checkpoint-tmp" in path.name or not _STEP.fullmatch(path.name):
        return False
    if path.is_file():
        with path.open("rb") as file:
            return is_msgpack(file.read(2))
    return (path / "_CHECKPOINT_METADATA").exists() or any(path.glob("_METADATA")) or any(path.glob("*/_METADATA"))


def _latest_step(children: list[Path]) -> Path | None:
    steps = {child: found for child in filter(_is_step, children) if (found := _STEP.fullmatch(child.name))}
    if len(prefixes := sorted({found[1] for found in steps.values()})) > 1:
        raise SkipjaxError(f"{children[0].parent} holds several series of steps ({', '.join(prefixes)}); name one step")
    return max(steps, key=lambda child: float(steps[child][2]), default=None)


def _whole_name(file: Path) -> str:
    """The same for all shards of one model, and their index."""
    return keras.SHARD.sub(r"\1", _SHARD.sub(r"\1\4", file.name)).removesuffix(hub.INDEX)


def _folder(folder: Path) -> Checkpoint:
    if (folder / "_METADATA").exists():
        return Checkpoint(read_orbax(folder), folder)
    for stem in hub.STEMS:
        for path in (folder / stem, folder / (stem + hub.INDEX)):
            if path.exists():
                return _file(path)
    children = sorted(child for child in folder.iterdir() if not child.name.startswith("."))
    if step := _latest_step(children):
        return _folder(step) if step.is_dir() else _file(step)
    if (folder / "_CHECKPOINT_METADATA").exists() or (folder / "default" / "_METADATA").exists() or _is_step(folder):
        items = {child.name: read_orbax(child) for child in children if (child / "_METADATA").exists()}
        named = {f"{item}/{name}": array for item, arrays in items.items() for name, array in arrays.items()}
        return Checkpoint(next(iter(items.values())) if len(items) == 1 else named, folder)
    files = [child for child in children if child.name.endswith(_ENDINGS) and child.is_file()]
    models = {_whole_name(file): file for file in files}
    if len(models) == 1:
        return _file(*models.values())
    if models:
        raise SkipjaxError(f"{folder} holds several checkpoints ({', '.join(list(models)[:5])}); name the one to read")
    raise SkipjaxError(f"{folder} holds no checkpoint; name a weights file, or the folder that has one")


def open_checkpoint(source: str | os.PathLike[str], *, base: str | os.PathLike[str] | None = None) -> Checkpoint:
    """Open saved weights of any common format. No code in a file is run.

    Args:
        source: a weights file, a model or Orbax folder, or a Hugging Face model (`owner/name` or
            `owner/name@revision`). A local path wins over a model of that name, unless it is written `hf://owner/name`,
            which may go on with a subfolder or a file. A folder of steps gives the latest. `source::prefix` takes only
            the arrays under that prefix.
        base: the model that `source` adapts, if that is a LoRA adapter.

    Returns:
        The weights as a tree that any measure accepts, and the path that was read. Arrays are loaded when needed.

    Examples:
        >>> import pathlib, tempfile
        >>> import numpy as np
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     np.savez(pathlib.Path(folder, "net.npz"), kernel=np.ones((4, 3)))
        ...     list(open_checkpoint(f"{folder}/net.npz").tree)
        ['kernel']
    """
    name, _, prefix = os.fspath(source).partition("::")
    path = Path(name).expanduser()
    if name.startswith("hf://"):
        tree, path = _file(hub.download(name.removeprefix("hf://")))
    elif name and path.exists():
        tree, path = _folder(path) if path.is_dir() else _file(path)
    elif re.fullmatch(r"\w[\w.-]*/[\w.-]+(@\S+)?", name) and not (name.endswith(_ENDINGS) or path.parent.exists()):
        tree, path = _file(hub.download(name))
    else:
        raise SkipjaxError(
            f"there is no file or folder {name!r}; give a path, or a Hugging Face model as hf://owner/name"
        )
    # NNX saves each array inside a box with the one field `value`.
    if tree and all(key.endswith("/value") for key, array in tree.items() if len(array.shape) > 1):
        tree = {key.removesuffix("/value"): array for key, array in tree.items()}
    if prefix:
        roots = sorted({re.split(r"[./]", key)[0] for key in tree})
        tree = {
            key[len(prefix) + 1 :]: array for key, array in tree.items() if key.startswith((f"{prefix}/", f"{prefix}."))
        }
        if not tree:
            raise SkipjaxError(f"{path} has no arrays under {prefix!r}; {suggest(prefix, roots[:10])}")
    if not tree:
        raise SkipjaxError(f"{path} holds no arrays; name a file of weights")
    return Checkpoint(tree if base is None else configs.on_base(tree, open_checkpoint(base).tree), path)
