"""A task's functions, jitted, vmapped over runs and spread over devices."""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from skipjax.data.dataset import Split
from skipjax.layers import Inventory
from skipjax.layers.inventory import listed_by_name, read_layers
from skipjax.measures import weight_correlation
from skipjax.training.placement import step_options
from skipjax.training.steps import ORDER, State, Task
from skipjax.training.timeline import Rates

_SAMPLED_BATCHES = 16
Observer = Callable[[Any, Any, Array], Any]


def _ignore(carry: Any, params: Any, step: Array) -> Any:
    return carry


def _layer_correlations(variables: Any, layers: Inventory) -> Array:
    """Kernels of one shape share their code, since a deep network has hundreds."""
    kernels = [layer.kernel(variables) for layer in listed_by_name(read_layers(variables, layers)).layers]
    found = jnp.zeros(len(kernels))
    for shape in dict.fromkeys(kernel.shape for kernel in kernels):
        alike = np.flatnonzero([kernel.shape == shape for kernel in kernels])
        found = found.at[alike].set(lax.map(weight_correlation, jnp.stack([kernels[index] for index in alike])))
    return found


def _sample(split: Split, size: int) -> Split:
    """Evenly spaced examples."""
    return split.take(np.linspace(0, len(split.y) - 1, min(size, len(split.y))).astype(int))


class Trainer:
    """Trains a batch of runs at once. Every array of its `State` has the runs as its first axis.

    With `scan` many steps run in one compiled call; without it each step is a call. Where the devices do not
    divide the runs, the last run is repeated to fill them.
    """

    def __init__(self, task: Task, *, scan: bool = True, devices: Sequence[Any] | None = None) -> None:
        self.task, self.scan = task, scan
        self._mesh = Mesh(np.array(devices or jax.local_devices()[:1]), ("runs",))
        self._splits = jax.device_put(task.data.splits, NamedSharding(self._mesh, PartitionSpec()))
        # Optimising the random generators takes far longer than running them once.
        unoptimised = {"xla_backend_optimization_level": 0} if jax.default_backend() == "cpu" else None
        self._start = jax.jit(task.start, compiler_options=unoptimised)
        self._score = self.over_runs(lambda split, state: task.score(state, split))
        self._correlations = self.over_runs(lambda _, state: _layer_correlations(state.variables, task.layers))
        self._advancer = functools.cache(self._compile_advance)
        self._last = threading.local()

    def over_runs(self, function: Callable[..., Any], **jit_options: Any) -> Callable[..., Any]:
        """Compile function(shared arrays, *one run's arrays) for a batch of runs."""

        def on_device(shared: Any, runs: Any) -> Any:
            if len(jax.tree.leaves(runs)[0]) > 1:
                return jax.vmap(functools.partial(function, shared))(*runs)
            # A vmap of one would still turn convolutions into slow grouped ones.
            alone = function(shared, *jax.tree.map(lambda array: array[0], runs))
            return jax.tree.map(lambda array: array[None], alone)

        mapped = on_device
        if self._mesh.size > 1:
            split, whole = PartitionSpec("runs"), PartitionSpec()
            mapped = jax.shard_map(
                on_device, mesh=self._mesh, in_specs=(whole, split), out_specs=split, check_vma=False
            )
        return jax.jit(lambda shared, *runs: mapped(shared, runs), **jit_options)

    def place(self, runs: Any) -> Any:
        """Put arrays with a row for each run on the devices."""

        def filled(array: np.ndarray) -> np.ndarray:
            return np.concatenate([array, np.repeat(array[-1:], -len(array) % self._mesh.size, axis=0)])

        return jax.device_put(jax.tree.map(filled, runs), NamedSharding(self._mesh, PartitionSpec("runs")))

    def initial(self, seed: int) -> State:
        """One run's first state, on the host. It is drawn alone, so it is the same in any batch."""
        return jax.device_get(self._start(np.uint32(seed)))

    def start(self, seeds: Sequence[int], gates: Any = None, rates: Sequence[Rates] | None = None) -> State:
        """A run for each seed, each with its own `gates` and `rates` if those are given."""
        first = {seed: self.initial(seed) for seed in set(seeds)}
        states = [first[seed] for seed in seeds]
        if rates is not None:
            states = [state._replace(rates=own) for state, own in zip(states, rates, strict=True)]
        return self.place(jax.tree.map(lambda *rows: np.stack(rows), *states)._replace(gates=gates))

    @functools.cached_property
    def _samples(self) -> dict[str, Split]:
        size = _SAMPLED_BATCHES * self.task.batch_size
        samples = {name: _sample(split, size) for name, split in self.task.data.splits.items()}
        return jax.device_put(samples, NamedSharding(self._mesh, PartitionSpec()))

    def score(self, state: State, sampled: bool = False) -> dict[str, np.ndarray]:
        """Each run's loss and metrics on every split or a sample of it, under names such as "test_error"."""
        scores: dict[str, np.ndarray] = {}
        for name, split in (self._samples if sampled else self._splits).items():
            found, count = jax.device_get(self._score(split, state))
            means = {key: v.astype(float) if v.dtype.kind == "f" else v / count for key, v in found.items()}
            scores |= {f"{name}_{key}": values for key, values in self.task.objective.summarise(means).items()}
        return scores

    def correlations(self, state: State) -> np.ndarray:
        """rho of every layer, as (runs, layers)."""
        return np.asarray(self._correlations(None, state), np.float64)

    def advance(self, state: State, step: int, count: int) -> State:
        """Take `count` steps, the first being number `step`. This uses up `state`."""
        return self.observe(state, step, count, _ignore, None)[0]

    def observe(self, state: State, step: int, count: int, observer: Observer, carry: Any) -> tuple[State, Any]:
        """As `advance`, with carry = observer(carry, params, step) for each run after each step, inside jit.

        Steps past the end of the recipe go on at the small rate. This uses up `state` and `carry`.
        """
        advance, per_epoch = self._advancer(observer), self.task.steps_per_epoch
        seeds, end = tuple(np.array(state.seed).tolist()), step + count
        while step < end:
            taken = min(end - step, per_epoch - step % per_epoch) if self.scan else 1
            shared = (self._splits["train"], np.int32(step), np.int32(taken))
            state, carry = advance(shared, (state, carry), self._order(seeds, step // per_epoch))
            step += taken
        # The next shuffle is drawn while the device is still busy.
        self._order(seeds, step // per_epoch)
        return state, carry

    def _order(self, seeds: tuple[int, ...], epoch: int) -> Array:
        """Each thread keeps the shuffle of the epoch that its batch is in."""
        if getattr(self._last, "drawn_for", None) != (seeds, epoch):
            self._last.drawn_for, self._last.order = (seeds, epoch), self.shuffle(seeds, epoch)
        return self._last.order

    def shuffle(self, seeds: tuple[int, ...], epoch: int) -> Array:
        """Example numbers, as (runs, steps, batch). NumPy shuffles far faster than a sort on the device."""
        task = self.task
        orders = {
            seed: np.random.default_rng([seed, ORDER, epoch]).permutation(len(task.data.train.y)) for seed in set(seeds)
        }
        used = task.steps_per_epoch * task.batch_size
        order = np.stack([orders[seed][:used] for seed in seeds], dtype=np.int32)
        return self.place(order.reshape(len(seeds), task.steps_per_epoch, task.batch_size))

    def _compile_advance(self, observer: Observer) -> Callable[..., Any]:
        def advance(shared: tuple[Split, Array, Array], run: tuple[State, Any], order: Array) -> tuple[State, Any]:
            train, first, count = shared

            def one_step(step: Array, carried: tuple[State, Any]) -> tuple[State, Any]:
                rows = order[step % len(order)]
                batch = jax.tree.map(lambda array: jnp.take(array, rows, axis=0, mode="clip"), train)
                moved = self.task.step(carried[0], batch, step)
                return moved, observer(carried[1], moved.params, step)

            return lax.fori_loop(first, first + count, one_step, run) if self.scan else one_step(first, run)

        options = step_options(self.task)
        return self.over_runs(advance, donate_argnums=1, compiler_options=options)
