"""Pure functional Flax networks with the skip graph as a static field, and wirings for your own."""

from skipjax.models.activations import layer_outputs
from skipjax.models.architecture import Architecture
from skipjax.models.batch_norm import BatchNorm
from skipjax.models.calling import apply_in_training, in_mode, mode_arguments, mode_fields
from skipjax.models.catalogue import Inputs, scaling_of, stacking_of
from skipjax.models.compact import CompactCNN, fixed_features
from skipjax.models.from_nnx import FromNNX
from skipjax.models.naming import LabelledGraph
from skipjax.models.outputs import HOW_TO_SOW, names_a_loss, predictions_in
from skipjax.models.scaling import CompleteP
from skipjax.models.skip import SkipCNN, SkipMLP
from skipjax.models.spec import ModelSpec, architecture_of
from skipjax.models.stack import Graph, connect
from skipjax.models.stacking import OWN_BLOCK, Stacking
from skipjax.models.transformer import GPT, PATCH
from skipjax.models.wirings.attention_residual import AttentionResidual
from skipjax.models.wirings.base import Wiring
from skipjax.models.wirings.denseformer import DenseFormer
from skipjax.models.wirings.designs import ResidualDesign
from skipjax.models.wirings.graph import SkipGraph
from skipjax.models.wirings.hyper import HyperConnections
from skipjax.models.wirings.manifold import ManifoldHyperConnections
from skipjax.models.wirings.mudd import MUDD
from skipjax.models.wirings.normed import DeepNorm, LayerNormScaling, SandwichNorm
from skipjax.models.wirings.own import CheckedWiring
from skipjax.models.wirings.scaled import LayerScale, ReZero
from skipjax.models.wirings.unet import UNetSkips
from skipjax.models.wirings.value_residual import ValueResidual

__all__ = [
    "MUDD",
    "AttentionResidual",
    "DeepNorm",
    "DenseFormer",
    "HyperConnections",
    "LayerNormScaling",
    "LayerScale",
    "ManifoldHyperConnections",
    "ModelSpec",
    "ReZero",
    "SandwichNorm",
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
    "HOW_TO_SOW",
    "OWN_BLOCK",
    "PATCH",
    "Architecture",
    "BatchNorm",
    "CheckedWiring",
    "CompactCNN",
    "CompleteP",
    "FromNNX",
    "Graph",
    "Inputs",
    "LabelledGraph",
    "ResidualDesign",
    "Stacking",
    "apply_in_training",
    "architecture_of",
    "fixed_features",
    "in_mode",
    "layer_outputs",
    "mode_arguments",
    "mode_fields",
    "names_a_loss",
    "predictions_in",
    "scaling_of",
    "stacking_of",
]
