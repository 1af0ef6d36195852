"""What the types of Equinox and NNX modules say of their arrays."""

import dataclasses

from skipjax.layers.core.leaves import Leaf
from skipjax.layers.core.values import Statement
from skipjax.layers.evidence.pytorch import MODULE_TYPE

_NORMS = ("LayerNorm", "RMSNorm", "GroupNorm", "BatchNorm", "InstanceNorm")


def _axes(leaf: Leaf) -> str | None:
    if leaf.last.startswith("weight") and leaf.owner("equinox", "Linear", "GRUCell", "LSTMCell") is not None:
        return "oi"
    if leaf.last == "weight" and (module := leaf.owner("equinox", "Conv", "ConvTranspose")) is not None:
        return "oi" + "t" * module.num_spatial_dims
    if leaf.last != "kernel":
        return None
    if leaf.owner("flax", "Linear") is not None:
        return "io"
    if (module := leaf.owner("flax", "LinearGeneral")) is not None:
        return "i" * len(module.in_features) + "o" * len(module.out_features)
    if (module := leaf.owner("flax", "Conv", "ConvTranspose")) is not None:
        return "t" * (len(module.kernel_shape) - 2) + ("oi" if getattr(module, "transpose_kernel", False) else "io")
    return None


def _statement(leaf: Leaf) -> Statement | None:
    if leaf.owner("flax", "Variable") is not None and leaf.owner("flax", "Param") is None:
        epsilon = getattr(leaf.owner("flax", "BatchNorm"), "epsilon", None)
        return Statement(MODULE_TYPE, role="state, not a Param", trainable=False, epsilon=epsilon)
    if leaf.owner("equinox", "StateIndex", "State") is not None:
        return Statement(MODULE_TYPE, role="running statistic", trainable=False)
    if axes := _axes(leaf):
        module = leaf.owner("equinox", "Conv", "ConvTranspose") or leaf.owner("flax", "Conv")
        groups = getattr(module, "groups", None) or getattr(module, "feature_group_count", 1)
        # Any further leading axes come from vmap or scan.
        return Statement(MODULE_TYPE, axes.rjust(len(leaf.shape), "s"), groups=groups)
    if leaf.owner("equinox", "Embedding") is not None or leaf.owner("flax", "Embed") is not None:
        return Statement(MODULE_TYPE, role="embedding")
    if leaf.owner("equinox", *_NORMS) is not None or leaf.owner("flax", *_NORMS) is not None:
        return Statement(MODULE_TYPE, role="norm parameter")
    return None


def with_module_types(leaf: Leaf) -> Leaf:
    """The leaf with what its module's type says of it, unless other evidence has spoken already."""
    if leaf.stated or all(type(node) in (dict, list, tuple) for node in leaf.owners):
        return leaf
    return dataclasses.replace(leaf, stated=_statement(leaf))
