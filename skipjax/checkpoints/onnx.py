"""ONNX models. The graph says how each array is used, and in what order."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from skipjax._common.extras import library
from skipjax.checkpoints.arrays import Arrays, FileArray
from skipjax.layers import BATCH_NORM_EPSILON, Statement

BASIS = "graph"
_PASSING = ("Identity", "Cast", "Transpose", "DequantizeLinear")
_NORMS = ("BatchNormalization", "LayerNormalization", "InstanceNormalization", "GroupNormalization", "RMSNormalization")


class Alias(NamedTuple):
    """A value of the graph that is the stored array `name`, with its axes in this `order`."""

    name: str
    order: tuple[int, ...]


def _graphs(graph: Any) -> Iterator[Any]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _graphs(attribute.g)


def _setting(node: Any, name: str, default: int) -> int:
    return next((attribute.i for attribute in node.attribute if attribute.name == name), default)


def _axes(node: Any, slot: int, rank: int) -> str | None:
    """The axes of a node's input, if that is its kernel."""
    kind = node.op_type
    taps = "t" * (rank - 2)
    if rank < 2:
        return None
    if kind in ("Conv", "ConvTranspose", "ConvInteger") and slot == 1:
        return ("io" if kind == "ConvTranspose" else "oi") + taps
    if kind in ("MatMul", "Gemm", "MatMulInteger") and slot < 2:
        # A kernel on the right is (in, out) and one on the left (out, in), unless the node transposes it.
        transposes = _setting(node, "transB" if slot else "transA", 0)
        letters = "oi" if slot == transposes else "io"
        return letters.rjust(rank, "s")
    return "soi" if kind in ("LSTM", "GRU", "RNN") and slot in (1, 2) else None


def _role(node: Any, slot: int, rank: int) -> Statement | None:
    """What a node's input is, if that is no kernel."""
    if node.op_type == "BatchNormalization" and slot > 2:
        epsilon = next((attribute.f for attribute in node.attribute if attribute.name == "epsilon"), BATCH_NORM_EPSILON)
        return Statement(BASIS, role="running statistic", trainable=False, epsilon=epsilon)
    if node.op_type in _NORMS:
        return Statement(BASIS, role="norm parameter")
    if node.op_type == "Gather" and slot == 0 and rank > 1:
        return Statement(BASIS, role="embedding")
    if node.op_type in ("Add", "Gemm", "Conv", "ConvTranspose", "LSTM", "GRU", "RNN") and rank:
        return Statement(BASIS, role="bias" if rank == 1 or node.op_type != "Add" else "embedding")
    if rank == 0 or node.op_type == "Resize":
        return Statement(BASIS, role="constant", trainable=False)
    return Statement(BASIS, role="norm parameter") if node.op_type == "Mul" else None


def read_onnx(path: Path) -> Arrays:
    onnx = library("onnx", "onnx", f"{path} is an ONNX model; to read it")
    graphs = list(_graphs(onnx.load_model(path, "protobuf", load_external_data=False).graph))
    nodes = [node for graph in graphs for node in graph.node]
    tensors = {tensor.name: tensor for graph in graphs for tensor in graph.initializer}
    # Some exporters keep weights in nodes. Most such constants are no weights, and count only as kernels.
    constants = {node.output[0]: node.attribute[0].t for node in nodes if node.op_type == "Constant"}
    stored = constants | tensors
    aliases = {name: Alias(name, tuple(range(len(tensor.dims)))) for name, tensor in stored.items()}
    said: dict[str, Statement | None] = {}
    names = {}
    for place, node in enumerate(nodes):
        given = [(slot, aliases[name]) for slot, name in enumerate(node.input) if name in aliases]
        if node.op_type in _PASSING and given and given[0][0] == 0:
            name, order = given[0][1]
            if node.op_type == "Transpose":
                moves = next((list(a.ints) for a in node.attribute if a.name == "perm"), range(len(order))[::-1])
                order = tuple(order[axis] for axis in moves)
            aliases[node.output[0]] = Alias(name, order)
            continue
        for slot, (name, order) in given:
            if said.get(name):
                continue
            if letters := _axes(node, slot, len(order)):
                axes = "".join(letters[order.index(axis)] for axis in range(len(order)))
                said[name] = Statement(BASIS, axes, groups=_setting(node, "group", 1), place=place)
                tensors[name] = stored[name]
                # PyTorch's exporter leaves a transposed weight unnamed, but names the node after its module.
                if name.startswith("onnx::") and (module := node.name.rpartition("/")[0].strip("/")):
                    names[name] = f"{module.replace('/', '.')}.{'weight' if slot < 2 else 'recurrent_weight'}"
            else:
                said[name] = _role(node, slot, len(order))
    are_distinct = len({*names.values()} - {*tensors}) == len(names)
    return {
        names.get(name, name) if are_distinct else name: FileArray(
            path,
            tuple(tensor.dims),
            onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).name,
            partial(onnx.numpy_helper.to_array, tensor, str(path.parent)),
            said.get(name),
        )
        for name, tensor in tensors.items()
    }
