"""The user's own module, linen or NNX, as a whole model or as a block."""

import dataclasses
import functools
import inspect
import logging
from collections.abc import Callable
from typing import Any

import flax.linen as nn
from flax import nnx

from skipjax._common.user_code import Loaded
from skipjax.errors import SkipjaxError
from skipjax.models.calling import switches
from skipjax.models.catalogue import Family, Inputs
from skipjax.models.from_nnx import FromNNX
from skipjax.models.parts import MakeBlock
from skipjax.models.stack import Graph, wiring_of
from skipjax.models.wirings.base import Wiring
from skipjax.models.wirings.graph import Merge
from skipjax.topology import Topology

logger = logging.getLogger("skipjax")
_USUAL_DEPTH = 5


def _maker(name: str, value: Any) -> tuple[Callable[..., Any], dict[str, inspect.Parameter]]:
    """A function that makes the module, and the arguments that it takes. A module that is made already is copied."""
    if isinstance(value, nn.Module):
        wired = ["topology"] if isinstance(getattr(value, "topology", None), Topology) else []
        return value.clone, {key: inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY) for key in wired}
    if isinstance(value, nnx.Module):
        return functools.partial(nnx.clone, value), {}
    if not callable(value):
        raise SkipjaxError(f"{name!r} is not callable; name a Flax module's class, or a function that returns a module")
    # NNX's metaclass hides the constructor's signature.
    is_nnx = inspect.isclass(value) and issubclass(value, nnx.Module)
    return value, dict(inspect.signature(value.__init__ if is_nnx else value).parameters)


def _module(name: str, value: Any, arguments: dict[str, Any], sizes: dict[str, Any]) -> nn.Module:
    """Make the user's module from `arguments`, and from those of `sizes` that it has no default for."""
    make, accepted = _maker(name, value)
    needed = [key for key, argument in accepted.items() if argument.default is argument.empty]
    # Flax modules are hashed by their fields, so TOML's lists become tuples.
    given = {key: tuple(item) if isinstance(item, list) else item for key, item in arguments.items()}
    given = switches(needed, False) | {key: size for key, size in sizes.items() if key in needed and size} | given

    def seeded(rngs: nnx.Rngs) -> Any:
        return make(**given, rngs=rngs) if "rngs" in accepted else make(**given)

    try:
        module = nnx.eval_shape(lambda: seeded(nnx.Rngs(0))) if "rngs" in accepted else make(**given)
    except TypeError as error:
        raise SkipjaxError(f"cannot build {name!r} ({error}); give its arguments under [model.args]") from None
    if isinstance(module, nnx.Module):
        if "rngs" not in accepted:
            _warn_of_one_start(name)
        return FromNNX(seeded)
    if not isinstance(module, nn.Module):
        raise SkipjaxError(f"{name!r} gives a {type(module).__name__}; name a flax.linen.Module or a flax.nnx.Module")
    return module


@functools.cache
def _warn_of_one_start(name: str) -> None:
    logger.warning(
        f"{name} is given no `rngs`, so every seed starts from the same weights; to vary them, name a class or "
        "function that takes `rngs`"
    )


def _takes_wiring(accepted: dict[str, inspect.Parameter], args: dict[str, Any]) -> bool:
    """Whether the module's argument `wiring` is for one of skipjax's wirings.

    It is not if the study gives it a value under args, or if it has a default and is not annotated as a `Wiring`.
    """
    argument = accepted.get("wiring")
    if argument is None or "wiring" in args:
        return False
    return argument.default is argument.empty or Wiring.__name__ in str(argument.annotation)


def own_family(name: str, code: Loaded, args: dict[str, Any]) -> Family:
    """The user's class, factory or module. It gets the number of outputs and a topology or wiring, if it asks."""
    accepted = _maker(name, code.value)[1]
    takes_wiring = _takes_wiring(accepted, args)

    def build(
        classes: int,
        inputs: Inputs,
        args: dict[str, Any] | None = None,
        topology: Graph | None = None,
        merge: Merge = "sum",
        **options: Any,
    ) -> nn.Module:
        offered = {"classes": classes, "num_classes": classes}
        graph: dict[str, Any] = {"topology": topology}
        if topology is not None and takes_wiring:
            graph |= {"wiring": wiring_of(topology, merge), "depth": topology.depth}
        graph = {key: value for key, value in graph.items() if key in accepted}
        sizes = {"outputs": classes, "out_features": classes, "input_shape": inputs.shape}
        sizes |= {"in_features": inputs.shape and inputs.shape[-1]}
        sizes |= dict.fromkeys(("vocabulary", "vocab_size"), inputs.vocabulary)
        counts = {key: value for key, value in offered.items() if key in accepted}
        return _module(name, code.value, counts | (args or {}) | options | graph, sizes)

    def usual(depth: int | None) -> Topology:
        is_made = isinstance(code.value, nn.Module) and depth is None
        return code.value.topology if is_made else Topology((), depth or _USUAL_DEPTH)

    wired = "topology" in accepted or takes_wiring
    return Family(
        build, {}, usual if wired else None, designs=takes_wiring, reads=None, shapes=None, source=code.digest
    )


def own_block(name: str, code: Loaded, width: int, args: dict[str, Any] | None) -> MakeBlock:
    """A function that makes the user's block under any name. The block gets the stack's width if it takes it."""
    accepted = _maker(name, code.value)[1]
    widths = {key: width for key in ("width", "features") if key in accepted}
    template = _module(name, code.value, widths | (args or {}), {"in_features": width, "out_features": width})
    fields = [
        field.name for field in dataclasses.fields(template) if field.init and field.name not in ("parent", "name")
    ]
    return functools.partial(type(template), **{field: getattr(template, field) for field in fields})
