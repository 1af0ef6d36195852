"""One reader for each format. Each gives a flat dict from names to arrays that are read on demand."""

import argparse
import ast
import dataclasses
import json
import pickle
import types
import warnings
import zipfile
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from pathlib import Path, PosixPath
from typing import Any

import jax.numpy as jnp
import numpy as np
from safetensors import safe_open

from skipjax._common import npz
from skipjax._common.extras import library
from skipjax.checkpoints.arrays import Arrays, FileArray, reading
from skipjax.checkpoints.keras import ARCHIVED_WEIGHTS, read_keras
from skipjax.checkpoints.onnx import read_onnx
from skipjax.checkpoints.peft import scaled_by_header
from skipjax.errors import SkipjaxError
from skipjax.layers import Statement, load

_SMALL_FILE = 2**25
_SAFETENSORS_TYPES = {"F64": "float64", "F32": "float32", "F16": "float16", "BF16": "bfloat16"}


def _from_tree(path: Path, node: Any, prefix: str = "") -> Arrays:
    """The arrays in nested mappings and lists. `jax.tree` would sort the keys, which fails if they mix types."""
    if isinstance(node, Mapping | list | tuple):
        items = node.items() if isinstance(node, Mapping) else enumerate(node)
        return {name: array for key, item in items for name, array in _from_tree(path, item, f"{prefix}{key}/").items()}
    if hasattr(node, "shape") and hasattr(node, "dtype"):
        return {prefix[:-1]: FileArray(path, tuple(node.shape), str(node.dtype), partial(load, node))}
    return {}


@lru_cache(maxsize=4)
def _kept_open(opener: Callable[[], Any]) -> Any:
    """Keep the last few files open. Each opening reads the list of all arrays, which is slow if there are thousands."""
    return opener()


def _with_header(arrays: Arrays, header: Mapping[str, str], path: Path) -> Arrays:
    """The arrays of a safetensors file, with what its header says of them."""
    # save_model keeps a tied array under one name, and notes the others here.
    arrays = {name: arrays[kept] for name, kept in header.items() if kept in arrays and "." in name} | arrays
    if header.get("format") == "mlx":
        # MLX puts a convolution's inputs last. With three axes, the array may be a stack of experts instead.
        for name, array in arrays.items():
            if (rank := len(array.shape)) > 2 and name.endswith("weight"):
                stated = Statement("header", "o" + "t" * (rank - 2) + "i", others=("soi",) * (rank == 3))
                arrays[name] = dataclasses.replace(array, stated=stated)
    return scaled_by_header(arrays, header, path)


def _safetensors(path: Path) -> Arrays:
    opener = partial(safe_open, path, "np")
    is_small = path.stat().st_size < _SMALL_FILE

    def fetch(name: str) -> np.ndarray:
        if is_small:
            return _kept_open(opener).get_tensor(name)
        # Opening anew for each array unmaps the file again, so its pages do not pile up in memory.
        with opener() as file:
            return file.get_tensor(name)

    with safe_open(path, "np") as file:
        slices = {name: file.get_slice(name) for name in file.keys()}  # noqa: SIM118
        kinds = {name: (tuple(piece.get_shape()), piece.get_dtype()) for name, piece in slices.items()}
        header = file.metadata() or {}
    arrays = {
        name: FileArray(path, shape, _SAFETENSORS_TYPES.get(dtype, dtype), partial(fetch, name))
        for name, (shape, dtype) in kinds.items()
    }
    return _with_header(arrays, header, path)


def _npz(path: Path, archive: zipfile.ZipFile) -> Arrays:
    opener = partial(zipfile.ZipFile, path)

    def fetch(member: str) -> np.ndarray:
        with _kept_open(opener).open(member) as file:
            array = np.lib.format.read_array(file, allow_pickle=False)
        # NumPy stores bfloat16 as two raw bytes, and another machine's byte order as it is.
        return array.view(jnp.bfloat16) if array.dtype == "V2" else array.astype(array.dtype.name, copy=False)

    arrays = {}
    for member in archive.namelist():
        shape, dtype = npz.header(archive, member)
        if dtype.hasobject:
            raise SkipjaxError(
                f"{path} holds pickled objects under {member[:-4]!r}, and loading those could run code; "
                "save each array under a name of its own, such as layer_0/kernel"
            )
        arrays[member[:-4]] = FileArray(
            path, shape, "bfloat16" if dtype == "V2" else dtype.name, partial(fetch, member)
        )
    return arrays


def _plain_data() -> list[Any]:
    """The types that training checkpoints hold beside tensors. Unpickling them only stores values."""
    of_numpy = {"scalar": np.float64(0).__reduce__()[0], "_reconstruct": np.zeros(0).__reduce__()[0]}
    renamed = [
        (made, f"numpy.{core}.multiarray.{name}") for name, made in of_numpy.items() for core in ("core", "_core")
    ]
    dtypes = {type(np.dtype(code)) for code in np.typecodes["AllInteger"] + np.typecodes["Float"] + "?U"}
    return [argparse.Namespace, types.SimpleNamespace, PosixPath, np.ndarray, np.dtype, *dtypes, *renamed]


def _torch(path: Path, zipped: bool) -> Arrays:
    torch = library("torch", "torch", f"{path} is a PyTorch file or a pickle; to read it")
    try:
        # PyTorch's warnings about pickle protocols would bury the message below.
        with warnings.catch_warnings(action="ignore"), torch.serialization.safe_globals(_plain_data()):
            return _from_tree(path, torch.load(path, map_location="cpu", weights_only=True, mmap=zipped))
    except pickle.UnpicklingError as error:
        raise SkipjaxError(
            f"{path} is a pickle of more than PyTorch weights, and loading it could run code; "
            "save only the state_dict(), or use safetensors"
        ) from error


def is_msgpack(start: bytes) -> bool:
    """Whether a file starts with a map whose first key is text."""
    return len(start) > 1 and ((0x80 < start[0] < 0x90 and 0xA0 < start[1] < 0xDB) or start[0] in (0xDE, 0xDF))


def _msgpack(path: Path) -> Arrays:
    from flax.serialization import msgpack_restore

    return _from_tree(path, msgpack_restore(path.read_bytes()))


def _zip(path: Path) -> Arrays:
    with zipfile.ZipFile(path) as archive:
        members = archive.namelist()
        if all(member.endswith(".npy") for member in members):
            return _npz(path, archive)
    if ARCHIVED_WEIGHTS in members:
        return read_keras([path], archived=True)
    if any(member.endswith("/constants.pkl") for member in members):
        raise SkipjaxError(f"{path} is a TorchScript program; save its state_dict() instead")
    if any(member.endswith("/data.pkl") for member in members):
        return _torch(path, zipped=True)
    raise SkipjaxError(
        f"{path} is a zip archive but no npz, Keras or PyTorch file; unpack it and name the weights inside"
    )


def read_file(path: Path) -> Arrays:
    """The arrays of one file. Its first bytes tell the format: endings such as .bin and .ckpt do not."""
    with path.open("rb") as file:
        start = file.read(64)
    with reading(path):
        if start[8:9] == b"{" and start[4:8] == bytes(4):
            return _safetensors(path)
        if start.startswith(b"PK"):
            return _zip(path)
        if start.startswith(b"\x89HDF"):
            return read_keras([path], archived=False)
        # ONNX has no signature, but begins with its version and then its producer, graph or operator sets.
        if start[:1] == b"\x08" and (path.suffix == ".onnx" or start[2:3] in (b"\x12", b":", b"B")):
            return read_onnx(path)
        if start[:1] == b"\x80" and len(start) > 1:
            return _torch(path, zipped=False)
        if is_msgpack(start):
            return _msgpack(path)
    if start.startswith(b"GGUF"):
        raise SkipjaxError(
            f"{path} is a GGUF file, which skipjax does not read; measure the model that it was made from"
        )
    if start.startswith(b"version https://git-lfs"):
        raise SkipjaxError(f"{path} is a Git LFS pointer, not the weights; run git lfs pull")
    raise SkipjaxError(
        f"{path} is {'not a checkpoint' if start else 'empty'}; give safetensors, npz, Flax msgpack, "
        "a PyTorch, Keras or ONNX file, an Orbax folder or a model folder"
    )


def read_orbax(folder: Path) -> Arrays:
    """The arrays of one Orbax pytree. Each is a Zarr array, which TensorStore reads alone and on any device count."""
    import tensorstore

    with reading(folder):
        metadata = json.loads((folder / "_METADATA").read_bytes())
        store = tensorstore.KvStore.open({"driver": "file", "path": f"{folder.resolve()}/"}).result()
        if (folder / "manifest.ocdbt").exists():
            store = tensorstore.KvStore.open({"driver": "ocdbt", "base": store.spec()}).result()
        spec = {
            "driver": "zarr3" if metadata.get("use_zarr3") else "zarr",
            # Where Orbax wrote every chunk, a missing one is damage and must not be read as zeros.
            "fill_missing_data_reads": not metadata.get("store_array_data_equal_to_fill_value"),
        }
        arrays = {}
        for key, entry in metadata["tree_metadata"].items():
            value = entry["value_metadata"]
            if value["skip_deserialize"] or value["value_type"] == "string":
                continue
            parts = [str(part) for part in ast.literal_eval(key)]
            array = tensorstore.open(spec | {"kvstore": (store / ".".join(parts)).spec()}, read=True).result()
            arrays["/".join(parts)] = FileArray(folder, array.shape, array.dtype.name, array.__array__)
    return arrays
