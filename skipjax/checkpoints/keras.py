"""Keras files: `.keras`, `.weights.h5` and the older `.h5`. Keras itself is not needed, and no layer is built."""

import io
import json
import math
import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from skipjax._common.extras import library
from skipjax.checkpoints.arrays import Arrays, FileArray, reading
from skipjax.errors import SkipjaxError
from skipjax.layers import Statement

ARCHIVED_WEIGHTS = "model.weights.h5"
BASIS = "layer type"
SHARD = re.compile(r"(.*)_\d{5}\.weights\.h5")
_INDEX = ".weights.json"
_STATISTICS = ["moving_mean", "moving_variance", "moving_stddev", "renorm_mean", "renorm_stddev"]
_OF_INPUTS = ["mean", "variance", "count"]
# By the start of a layer's type, in lower case and without underscores: the names of its arrays of two axes or more.
_KERNELS = {
    "embedding": ["embeddings"],
    "separable": ["depthwise_kernel", "pointwise_kernel"],
    "depthwise": ["depthwise_kernel"],
    "cell": ["kernel", "recurrent_kernel", "bias"],
}
# The parts of one layer, in the order in which they run.
_IN_A_LAYER = ("query", "key", "value", "output", "forward", "backward")


class KerasLayer(NamedTuple):
    """A layer as the model's configuration lists it. `place` counts from the input."""

    kind: str
    settings: Mapping[str, Any]
    place: int


def shards_of(path: Path) -> list[Path]:
    """All shards of the model, if this is one of them or their index."""
    shard = SHARD.fullmatch(path.name)
    if not shard and not path.name.endswith(_INDEX):
        return []
    index = path.with_name(shard[1] + _INDEX) if shard else path
    if shard and not index.is_file():
        # A file may end in a number for another reason, such as its epoch. Keras numbers shards from 0.
        if (
            path.with_name(f"{shard[1]}_00000.weights.h5").exists()
            and path.with_name(f"{shard[1]}_00001.weights.h5").exists()
        ):
            raise SkipjaxError(f"{path} may be one shard of a model; keep {index.name} beside it, or else rename it")
        return []
    with reading(index):
        listed = json.loads(index.read_bytes())["weight_map"].values()
        names = sorted({Path(name).name for one in listed for name in ([one] if isinstance(one, str) else one)})
    if missing := [name for name in names if not index.with_name(name).is_file()]:
        raise SkipjaxError(f"the shard {index.with_name(missing[0])} is missing; download it too")
    return [index.with_name(name) for name in names]


def _opened(path: Path, archived: bool) -> tuple[Any, str | bytes | None]:
    """The HDF5 file, which stays open while its arrays are held, and the model's configuration."""
    h5py = library("h5py", "keras", f"{path} is a Keras or HDF5 file; to read it")
    source = config = None
    if archived:
        # HDF5 is read out of order, which inside a zip archive would mean reading it anew each time.
        with zipfile.ZipFile(path) as archive:
            source = io.BytesIO(archive.read(ARCHIVED_WEIGHTS))
            config = archive.read("config.json")
    try:
        file = h5py.File(source or path, locking=False)
    except OSError as error:
        raise SkipjaxError(f"{path} is damaged or cut short ({error}); save the model again") from error
    return file, config or file.attrs.get("model_config")


def _kind(name: str) -> str:
    return re.sub(r"_\d+$", "", name).replace("_", "").lower()


def _configured(model: Any) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """The name, type and settings of each layer, from input to output."""
    settings = model.get("config") or {}
    for layer in settings.get("layers", ()):
        if "layers" in layer["config"]:
            yield from _configured(layer)
        else:
            yield layer["config"].get("name"), _kind(layer["class_name"]), layer["config"]


def _layers_by_name(config: str | bytes | None) -> dict[str, KerasLayer]:
    """The configuration's layers. Those that share a name are left out, since their arrays cannot be told apart."""
    layers = list(_configured(json.loads(config or "{}")))
    names = [name for name, _, _ in layers]
    return {
        name: KerasLayer(kind, settings, place)
        for place, (name, kind, settings) in enumerate(layers)
        if names.count(name) == 1
    }


def _of_batch_norm(count: int, settings: Mapping[str, Any] | None) -> list[str]:
    """Without its settings, one trained array may be the gain or the shift."""
    if settings is not None:
        return ["gamma"] * settings.get("scale", True) + ["beta"] * settings.get("center", True) + _STATISTICS
    return [[], ["gamma_or_beta"], ["gamma", "beta"]][(count - 2) % 3] + _STATISTICS


def _names(kind: str, shapes: list[tuple[int, ...]], settings: Mapping[str, Any] | None) -> list[str]:
    """Names for a layer's arrays of these shapes. Keras 3 only numbers them, in the order in which it makes them."""
    if kind == "normalization" or (len(shapes) == 3 and shapes[0] == shapes[1] != shapes[2] == ()):
        names = _OF_INPUTS
    elif len(shapes[0]) < 2 and (kind == "batchnormalization" or len(shapes) == 4):
        names = _of_batch_norm(len(shapes), settings)
    elif len(shapes[0]) < 2 or kind.endswith("normalization"):
        names = ["gamma", "beta"]
    else:
        names = [*next((names for start, names in _KERNELS.items() if kind.startswith(start)), ["kernel"]), "bias"]
        # In a layer of the user's own, a second matrix is no bias.
        if names[1] == "bias" and len(shapes) > 1 and len(shapes[1]) >= len(shapes[0]):
            names = names[:1]
    return [names[place] if place < len(names) else f"variable_{place}" for place in range(len(shapes))]


def _axes(kind: str, name: str, module: str, rank: int) -> str | None:
    if "kernel" not in name:
        return None
    if kind in ("multiheadattention", "groupedqueryattention", "groupquery"):
        return "iio" if "output" in module else "ioo"
    if re.fullmatch(r"conv\ddtranspose", kind):
        return "t" * (rank - 2) + "oi"
    is_plain = re.fullmatch(r"dense|(separable|depthwise)?conv(lstm)?\dd|cell|lstm|gru|simplernn|bidirectional", kind)
    return "t" * (rank - 2) + "io" if is_plain else None


def _array(path: Path, dataset: Any, full_name: str, kind: str, configured: KerasLayer | None) -> FileArray:
    if dataset.external or dataset.is_virtual:
        raise SkipjaxError(f"{path} keeps {dataset.name} in another file; save the model again, whole")
    module, _, name = full_name.rpartition("/")
    shape = dataset.shape
    groups = configured.settings.get("groups", 1) if configured else 1
    axes = _axes(kind, name, module.rpartition("/")[2], len(shape))
    if axes and (name == "depthwise_kernel" or kind.startswith("depthwise")):
        # (taps..., channels, multiplier) is a grouped convolution with one input in each group.
        groups = shape[-2]
        shape = (*shape[:-2], 1, groups * shape[-1])
    inner = next((place for place, word in enumerate(_IN_A_LAYER) if word in module.partition("/")[2]), 0)
    place = configured.place * len(_IN_A_LAYER) + inner if configured else None
    stated = Statement(BASIS, axes, groups=groups, place=place) if axes else None
    if kind == "prelu":
        stated = Statement(BASIS, role="slope of an activation")
    if name in _STATISTICS + _OF_INPUTS:
        epsilon = configured.settings.get("epsilon", math.nan) if configured else math.nan
        stated = Statement(BASIS, role="running statistic", trainable=False, epsilon=epsilon)
    # A subclassed model names its layers as it likes, so there a lone matrix may be an embedding.
    if not stated and name == "kernel" and len(shape) == 2 and len(dataset.parent) == 1:
        stated = Statement("convention", "io", others=("none",))
    return FileArray(path, shape, dataset.dtype.name, lambda: dataset[()].reshape(shape), stated)


def _numbered(
    groups: Sequence[Any], names: tuple[str, ...], kinds: tuple[str, ...], configured: Mapping[str, KerasLayer]
) -> Iterator[tuple[Any, tuple[str, ...], str]]:
    """Keras 3's arrays, each with the names around it and its layer's type. `groups` are one module, in each shard.

    A list names its layers by their types.
    """
    own = {key: dataset for group in groups for key, dataset in group.get("vars", {}).items()}
    datasets = [own[key] for key in sorted(own, key=lambda key: (len(key), key))]
    kind = next((kind for kind in kinds if "attention" in kind and "dense" in kinds[-1]), kinds[-1] if kinds else "")
    if datasets:
        settings = configured[names[-1]].settings if names and names[-1] in configured else None
        for dataset, name in zip(datasets, _names(kind, [array.shape for array in datasets], settings), strict=True):
            yield dataset, (*names, name), kind
    for key in dict.fromkeys(key for group in groups for key in group):
        children = [group[key] for group in groups if key in group]
        attributes = [child["vars"].attrs for child in children if "vars" in child]
        if key == "layers" or (key.startswith("_") and not attributes):
            yield from _numbered(children, names, kinds, configured)
        elif key not in ("vars", "optimizer", "metrics"):
            given = next((own["name"] for own in attributes if "name" in own), key)
            is_listed = groups[0].name.endswith("layers") or key == "cell" or key.endswith("_dense")
            yield from _numbered(children, (*names, given), (*kinds, _kind(key) if is_listed else ""), configured)


def _named(group: Any) -> Iterator[tuple[Any, tuple[str, ...], str]]:
    """The older format's arrays, which have names of their own."""
    datasets: list[Any] = []
    group.visititems(lambda _, node: datasets.append(node) if hasattr(node, "dtype") else None)
    for dataset in datasets:
        layer, *inner = dataset.name.removeprefix(group.name).strip("/").removesuffix(":0").split("/")
        # A weight's own name repeats its layer's, after the model's.
        if layer in inner[:-1]:
            inner = inner[inner.index(layer) + 1 :]
        yield dataset, (layer, *inner), ""


def read_keras(shards: Sequence[Path], archived: bool) -> Arrays:
    files, configs = zip(*(_opened(shard, archived) for shard in shards), strict=True)
    path, file, configured = shards[0], files[0], _layers_by_name(configs[0])
    arrays = {}
    is_numbered = "vars" in file or "layers" in file
    datasets = _numbered(files, (), (), configured) if is_numbered else _named(file.get("model_weights", file))
    for dataset, names, kind in datasets:
        layer = next((configured[name] for name in names if name in configured), None)
        name = "/".join(names)
        if name in arrays:
            raise SkipjaxError(f"two layers of {path} are both named {name!r}; give them names of their own")
        arrays[name] = _array(path, dataset, name, kind or (layer.kind if layer else ""), layer)
    return arrays
