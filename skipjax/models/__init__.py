"""Pure functional Flax networks with the skip graph as a static field, and wirings for your own."""

from skipjax.models.activations import layer_outputs
from skipjax.models.architecture import Architecture
from skipjax.models.batch_norm import BatchNorm
from skipjax.models.calling import mode_arguments
from skipjax.models.catalogue import Inputs, stacking_of
from skipjax.models.compact import CompactCNN, fixed_features
from skipjax.models.from_nnx import FromNNX
from skipjax.models.naming import LabelledGraph
from skipjax.models.skip import SkipCNN, SkipMLP
from skipjax.models.spec import ModelSpec, architecture_of
from skipjax.models.stack import Graph, connect
from skipjax.models.stacking import OWN_BLOCK, Stacking
from skipjax.models.transformer import GPT, PATCH
from skipjax.models.wirings.attention_residual import AttentionResidual
from skipjax.models.wirings.base import Wiring
from skipjax.models.wirings.denseformer import DenseFormer
from skipjax.models.wirings.graph import Merge, SkipGraph
from skipjax.models.wirings.hyper import HyperConnections
from skipjax.models.wirings.manifold import ManifoldHyperConnections
from skipjax.models.wirings.scaled import LayerScale, ReZero
from skipjax.models.wirings.unet import UNetSkips
from skipjax.models.wirings.value_residual import ValueResidual

__all__ = [
    "AttentionResidual",
    "DenseFormer",
    "HyperConnections",
    "LayerScale",
    "ManifoldHyperConnections",
    "ModelSpec",
    "ReZero",
    "SkipCNN",
    "SkipGraph",
    "SkipMLP",
    "UNetSkips",
    "ValueResidual",
    "Wiring",
    "connect",
]
# For skipjax's other packages only.
__all__ += [
    "GPT",
    "OWN_BLOCK",
    "PATCH",
    "Architecture",
    "BatchNorm",
    "CompactCNN",
    "FromNNX",
    "Graph",
    "Inputs",
    "LabelledGraph",
    "Merge",
    "Stacking",
    "architecture_of",
    "fixed_features",
    "layer_outputs",
    "mode_arguments",
    "stacking_of",
]
