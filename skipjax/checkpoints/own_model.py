"""A checkpoint's arrays inside the user's own model, which then says what each of them is."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from skipjax._common.wording import some
from skipjax.errors import SkipjaxError, blaming
from skipjax.layers import counterparts, flatten, is_a, load


class LoadedModel(NamedTuple):
    """`apply(variables, x)` runs it. A module runs by itself, and has none."""

    apply: Callable[[Any, Any], Any] | None
    variables: Any


class OwnModel:
    """`code` is a PyTorch, linen, NNX or Equinox module, its class, or a function that returns one."""

    def __init__(self, name: str, code: Any) -> None:
        self._name, self._code = name, code

    def _made(self) -> Any:
        if any(is_a(self._code, library, "Module") for library in ("torch", "flax", "equinox")):
            return self._code
        fix = "name a class that needs no arguments, or a function that makes the model"
        with blaming(f"cannot make {self._name}", fix):
            # NNX's metaclass hides the constructor's signature.
            takes = inspect.signature(self._code.__init__ if inspect.isclass(self._code) else self._code).parameters
            if "rngs" in takes:
                from flax import nnx

                return self._code(rngs=nnx.Rngs(0))
            return self._code(key=jax.random.key(0)) if "key" in takes else self._code()

    def _matched(self, shapes: Mapping[str, tuple[int, ...]], arrays: Mapping[str, Any]) -> dict[str, Any]:
        """The file's array for each name that it has one for."""
        pairs = counterparts(list(shapes), list(arrays))
        for name, other in pairs.items():
            if tuple(arrays[other].shape) != shapes[name]:
                raise SkipjaxError(
                    f"{name!r} has shape {shapes[name]} in {self._name}, but {tuple(arrays[other].shape)} in the "
                    "checkpoint; make the model as it was when it was saved"
                )
        return {name: load(arrays[other]) for name, other in pairs.items()}

    def _refuse_missing(self, missing: list[str]) -> None:
        if missing:
            raise SkipjaxError(f"the checkpoint lacks {some(missing, 3)} of {self._name}; give that model's weights")

    def _in_pytorch(self, module: Any, arrays: Mapping[str, Any]) -> Any:
        import copy

        import torch

        module = copy.deepcopy(module) if module is self._code else module
        own = module.state_dict(keep_vars=True)
        found = self._matched({name: tuple(tensor.shape) for name, tensor in own.items()}, arrays)
        # A file may keep a tied array under one of its names only.
        filled = {id(own[name]) for name in found}
        self._refuse_missing([name for name in own if id(own[name]) not in filled and own[name].is_floating_point()])
        widened = {name: a.astype(np.float32) if a.dtype.name == "bfloat16" else a for name, a in found.items()}
        module.load_state_dict({name: torch.tensor(array) for name, array in widened.items()}, strict=False)
        return module.eval()

    def _in_tree(self, tree: Any, arrays: Mapping[str, Any]) -> Any:
        values, structure = jax.tree.flatten(tree)
        leaves = [leaf for leaf in flatten(tree) if "float" in leaf.dtype]
        found = self._matched({leaf.name: leaf.shape for leaf in leaves}, arrays)
        self._refuse_missing([leaf.name for leaf in leaves if leaf.name not in found])
        placed = {leaf.position: found[leaf.name] for leaf in leaves}
        return jax.tree.unflatten(structure, [placed.get(place, value) for place, value in enumerate(values)])

    def holding(self, arrays: Mapping[str, Any], x: Any = None) -> LoadedModel:
        """The model with these weights, in evaluation mode. A linen module needs a batch of inputs `x`."""
        made = self._made()
        if is_a(made, "torch", "Module"):
            return LoadedModel(None, self._in_pytorch(made, arrays))
        if is_a(made, "equinox", "Module"):
            import equinox

            # Such a module takes one example at a time.
            return LoadedModel(
                lambda model, x: jax.vmap(model)(x), equinox.nn.inference_mode(self._in_tree(made, arrays))
            )
        if not is_a(made, "flax", "Module"):
            raise SkipjaxError(f"{self._name} gives a {type(made).__name__}; name a PyTorch, Flax or Equinox module")
        if is_a(made, "flax", "Pytree", "Object"):
            module = self._in_tree(made, arrays)
            module.eval()
            return LoadedModel(None, module)
        return self._in_linen(made, arrays, x)

    def _in_linen(self, module: Any, arrays: Mapping[str, Any], x: Any) -> LoadedModel:
        from skipjax.models import in_mode, mode_arguments

        if x is None:
            raise SkipjaxError(
                f"{self._name} is a linen module, whose layers exist only as it runs; give --input SHAPE"
            )
        module = in_mode(module, False)
        mode = mode_arguments(module, False)
        with blaming(f"{self._name} fails on inputs of shape {x.shape[1:]}", "give the shape of one example"):
            shapes = jax.eval_shape(lambda x: module.init(jax.random.key(0), x, **mode), x)
        kept = {name: collection for name, collection in shapes.items() if name != "intermediates"}
        return LoadedModel(lambda variables, x: module.apply(variables, x, **mode), self._in_tree(kept, arrays))
