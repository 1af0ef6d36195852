"""The networks that a study can name, with the papers' sizes as defaults."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple

import flax.linen as nn

from skipjax.models.compact import CompactCNN
from skipjax.models.plain import FCN, VGG, DenseNet
from skipjax.models.residual import ResNet, projections
from skipjax.models.scaling import CompleteP
from skipjax.models.skip import SkipCNN, SkipMLP
from skipjax.models.stacking import Stacking
from skipjax.models.transformer import GPT, ViT
from skipjax.topology import Mask, Topology

# The masks of the skip paper's Table 8.
RESNET18_MASKS = (
    *("00-00-00-00", "00-00-00-10", "00-00-11-11", "00-11-11-00", "00-11-11-11", "01-01-01-01"),
    *("01-11-11-11", "10-00-00-00", "10-01-10-01", "10-10-10-10", "11-00-00-11", "11-00-11-11"),
    *("11-01-10-11", "11-11-00-00", "11-11-00-11", "11-11-11-00", "11-11-11-10", "11-11-11-11"),
)


class Inputs(NamedTuple):
    """One example's shape, and how many different tokens there are if it holds tokens. None where unknown."""

    shape: tuple[int, ...] | None = None
    vocabulary: int | None = None


def stacking_of(model: nn.Module) -> Stacking | None:
    """How the model's blocks are stacked, if it is one of the built-in stacks of like blocks."""
    # A user's subclass may name its layers otherwise.
    return model.stacking if type(model) in (SkipMLP, SkipCNN, ViT, GPT) and model.stacking.blocks else None


def scaling_of(model: nn.Module) -> CompleteP | None:
    """CompleteP's factors, if the model is a built-in one that follows its rules."""
    return model.scaling if isinstance(model, SkipMLP | SkipCNN | ViT | GPT) else None


def _all_alike(graph: Any) -> Hashable:
    return None


@dataclass(frozen=True)
class Family:
    """How to build a network, the settings it takes with their defaults, and its usual topology at a depth.

    `designs` says whether it takes the published wirings, and `span` how many blocks make one of its layers. It
    `reads` numbers, images or text. Graphs with equal `shapes` have the same parameters and can share a program; with
    no such function, none can.

    Raise `revision` whenever a change alters what the network computes, so that its stored runs are trained again.
    `source` is the digest of a user's code, which does that by itself.
    """

    build: Callable[..., nn.Module]
    defaults: dict[str, Any]
    usual: Callable[[Any], Topology] | None = None
    designs: bool = False
    span: int = 1
    reads: Literal["numbers", "images", "text"] | None = "images"
    shapes: Callable[[Any], Hashable] | None = _all_alike
    revision: int = 0
    source: str | None = None


def _fcn(hidden: list[int], width: int | None = None, **rest: Any) -> FCN:
    scale = width / hidden[0] if width else 1
    return FCN(tuple(max(1, round(units * scale)) for units in hidden), **rest)


def _vgg(convolutions: tuple[int, ...], width: int, head: str, **rest: Any) -> VGG:
    channels = tuple(width * factor for factor in (1, 2, 4, 8, 8))
    if head == "imagenet":
        return VGG(convolutions, channels, 64 * width, grid=7, **rest)
    return VGG(convolutions, channels, 8 * width, **rest)


def _narrow_vgg(convolutions: tuple[int, ...], width: int, **rest: Any) -> VGG:
    return VGG(convolutions, tuple(width * factor for factor in (1, 1, 1, 2, 2)), 3 * width, **rest)


def _resnet(blocks: tuple[int, ...], bottleneck: int) -> Family:
    build, shapes = partial(ResNet, bottleneck=bottleneck), partial(projections, bottleneck=bottleneck)
    return Family(build, {"width": 64, "init": "uniform"}, lambda _: Mask.full(blocks), shapes=shapes)


def _published_fcn(hidden: list[int], batch_norm: bool, init: str) -> Family:
    return Family(partial(_fcn, hidden), {"width": hidden[0], "batch_norm": batch_norm, "init": init}, reads="numbers")


_STACK_DEFAULTS = {"init": "uniform", "merge": "sum", "gates": "fixed", "block": None, "args": None}
_SCALABLE_DEFAULTS = _STACK_DEFAULTS | {"base_width": None, "base_depth": None}
_SKIP_DEFAULTS = {"width": 256, "depth": 5, "batch_norm": False} | _SCALABLE_DEFAULTS
_TRANSFORMER_DEFAULTS = {"width": 128, "depth": 4, "heads": 4, "dropout": 0.0} | _SCALABLE_DEFAULTS
_VGG_STAGES = {"vgg11": (1, 1, 2, 2, 2), "vgg16": (2, 2, 3, 3, 3), "vgg19": (2, 2, 4, 4, 4)}

FAMILIES = {
    "mlp": Family(SkipMLP, _SKIP_DEFAULTS, partial(Topology, ()), designs=True, reads="numbers"),
    "cnn": Family(SkipCNN, _SKIP_DEFAULTS, partial(Topology, ()), designs=True),
    "compact": Family(
        CompactCNN, {"width": 16, "depth": 3} | _STACK_DEFAULTS, partial(Topology.parse, "residual"), designs=True
    ),
    "resnet18": _resnet((2, 2, 2, 2), 0),
    "resnet34": _resnet((3, 4, 6, 3), 0),
    "resnet50": _resnet((3, 4, 6, 3), 1),
    "wide-resnet50": _resnet((3, 4, 6, 3), 2),
    "vit": Family(ViT, _TRANSFORMER_DEFAULTS, lambda depth: Mask.full((2,) * depth), designs=True, span=2),
    "gpt": Family(
        GPT,
        _TRANSFORMER_DEFAULTS | {"style": "gpt"},
        lambda depth: Topology.parse("residual", 2 * depth + 2),
        designs=True,
        span=2,
        reads="text",
    ),
    "densenet121": Family(DenseNet, {"width": 32, "init": "uniform"}),
    "fcn": Family(_fcn, {"hidden": [256, 256], "batch_norm": False, "init": "he"}, reads="numbers"),
    "fcn1": _published_fcn([5000, 2500, 2500, 1250], True, "uniform"),
    "fcn2": _published_fcn([10000, 1000, 1000, 1000], True, "uniform"),
    "fcn3": _published_fcn(list(range(52, 12, -4)), False, "he"),
    **{
        name: Family(partial(_vgg, stages), {"width": 64, "head": "small", "batch_norm": False, "init": "he"})
        for name, stages in _VGG_STAGES.items()
    },
    **{
        f"{name}*": Family(partial(_narrow_vgg, stages), {"width": 4, "batch_norm": False, "init": "he"})
        for name, stages in _VGG_STAGES.items()
    },
}
