"""An NNX module as a linen one, so that it is trained, stored and measured like any other."""

import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import nnx, traverse_util
from jax import Array

from skipjax.models.calling import mode_arguments, switches
from skipjax.models.outputs import names_a_loss

Path = tuple[str, ...]
_SET_BY_NNX = ("deterministic", "use_running_average")


def _collection(variable: Any) -> str:
    if isinstance(variable, nnx.Param):
        return "params"
    return "batch_stats" if isinstance(variable, nnx.BatchStat) else "state"


def _arrays(state: Any) -> dict[Path, Array]:
    """Each array of a module's state, under its collection and its path."""
    found = {}
    for path, variable in nnx.to_flat_state(state):
        for inner, array in jax.tree.leaves_with_path(variable):
            # The first step of `inner` leads from the variable to its value, and is no part of the name.
            names = (*path, *(jax.tree_util.keystr((step,), simple=True) for step in inner[1:]))
            found[_collection(variable), *map(str, names)] = array
    return found


def _fresh(key: Array, index: int, stream: Any) -> Array:
    """A new key for one of the module's random streams, or 0 for its count."""
    if jnp.issubdtype(stream.dtype, jax.dtypes.prng_key):
        return jax.random.split(jax.random.fold_in(key, index), stream.shape)
    return jnp.zeros(stream.shape, stream.dtype)


@functools.lru_cache(maxsize=64)
def _skeleton(make: Callable[[nnx.Rngs], nnx.Module]) -> tuple[Any, Any]:
    """The module's structure and its state's shapes. Making it takes longer to trace than calling it does."""
    return nnx.split(nnx.eval_shape(lambda: make(nnx.Rngs(0))))


def _own_switches(module: nnx.Module) -> Iterator[tuple[nnx.Module, list[str]]]:
    """Each module's attributes such as `training`, which NNX's `train` and `eval` do not set."""
    for _, inner in nnx.iter_graph(module):
        if isinstance(inner, nnx.Module):
            flags = [name for name, value in vars(inner).items() if isinstance(value, bool)]
            yield inner, [name for name in switches(flags, True) if name not in _SET_BY_NNX]


class FromNNX(nn.Module):
    """Keeps the parameters of `make(rngs)` in "params", its batch statistics in "batch_stats", the rest in "state".

    Its random streams are not kept. Each call draws them anew from the "dropout" key, as a linen module's are.
    """

    make: Callable[[nnx.Rngs], nnx.Module]

    @nn.nowrap
    def _keep(self, arrays: dict[Path, Array]) -> None:
        for collection, tree in traverse_util.unflatten_dict(arrays).items():
            if self.is_mutable_collection(collection):
                for name, branch in tree.items():
                    self.put_variable(collection, name, branch)

    @nn.nowrap
    def _sow(self, state: Any, earlier: set[Any]) -> None:
        """Hand on what a call sowed, and any variable of a type such as AuxLoss, under the name of its type."""
        for path, variable in nnx.to_flat_state(state):
            kind = "intermediates" if type(variable) is nnx.Intermediate else type(variable).__name__
            if path not in earlier or names_a_loss(kind):
                for array in jax.tree.leaves(variable):
                    self.sow(kind, "_".join(map(str, path)), array)

    @property
    def mode_names(self) -> list[str]:
        """The names by which the NNX module has its mode set, besides `train()` and `eval()`."""
        module = nnx.merge(*_skeleton(self.make))
        return [*mode_arguments(module, True), *(f".{name}" for _, names in _own_switches(module) for name in names)]

    @nn.compact
    def __call__(self, x: Array, train: bool = False) -> Array:
        if self.is_initializing():
            self._keep(_arrays(nnx.state(self.make(nnx.Rngs(self.make_rng("params"))), nnx.Not(nnx.RngState))))
        structure, whole = _skeleton(self.make)
        streams, state = nnx.split_state(whole, nnx.RngState, ...)
        kept = traverse_util.flatten_dict(dict(self.variables))
        # NNX would write into a NumPy array in place.
        state = jax.tree.unflatten(jax.tree.structure(state), [jnp.asarray(kept[path]) for path in _arrays(state)])
        key = self.make_rng("dropout") if train else jax.random.key(0)
        keys = [_fresh(key, index, stream) for index, stream in enumerate(jax.tree.leaves(streams), 1)]
        module = nnx.merge(structure, jax.tree.unflatten(jax.tree.structure(streams), keys), state)
        if train:
            module.train()
        else:
            module.eval()
        for inner, names in _own_switches(module):
            for name, value in switches(names, train).items():
                setattr(inner, name, value)
        options = mode_arguments(module, train)
        if "rngs" in inspect.signature(module.__call__).parameters:
            options["rngs"] = nnx.Rngs(jax.random.fold_in(key, 0))
        outputs = module(x, **options)
        if train:
            after = nnx.state(module, nnx.Not(nnx.RngState))
            self._keep({path: array for path, array in _arrays(after).items() if path in kept and path[0] != "params"})
            self._sow(after, {path for path, _ in nnx.to_flat_state(whole)})
        return outputs
