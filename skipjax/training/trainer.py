"""A task's functions, jitted, vmapped over runs and spread over devices."""

import functools
import operator
import threading
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from skipjax._common.counting import evenly_spaced
from skipjax._common.devices import machine, on_cpu
from skipjax.data import Split
from skipjax.diagnosis import Outline, Signal
from skipjax.training.correlations import layer_correlations
from skipjax.training.feeding import Feeder
from skipjax.training.optimizer import schedule_free_in
from skipjax.training.placement import knows_its_step, loop_length, step_options
from skipjax.training.signals import SignalMeter, watched_examples
from skipjax.training.steps import State, Task
from skipjax.training.timeline import Rates

Observer = Callable[[Any, Any, Array], Any]
# A state, and what an observer carries.
Run = tuple[State, Any]
_QUICK_TO_COMPILE = {"xla_backend_optimization_level": 1}


def _sample(split: Split, size: int) -> Split:
    """Evenly spaced examples."""
    return split.take(evenly_spaced(len(split.y), size))


def _rows(runs: Any) -> int:
    return len(jax.tree.leaves(runs)[0])


class Trainer:
    """Trains a batch of runs at once. Every array of its `State` has the runs as its first axis.

    `scan` and `vmap` are as in `Profile`. Neighbouring runs with one seed form a group: they see the same examples, so
    they share one gather and one wide product in the first layer. Where the devices do not divide the runs, the last
    run is repeated to fill them. With `splits_batch`, every device has every run instead, and a share of its examples.
    """

    def __init__(
        self,
        task: Task,
        *,
        scan: bool = True,
        vmap: bool = True,
        devices: Sequence[Any] | None = None,
        splits_batch: bool = False,
    ) -> None:
        self.task, self.loop_length, self._vmap = task, loop_length(task, scan, vmap), vmap
        self._mesh = Mesh(np.array(devices or machine().devices[:1]), ("runs",))
        self._whole, divided = (NamedSharding(self._mesh, PartitionSpec(*axes)) for axes in ((), ("runs",)))
        self._by_run = self._whole if splits_batch else divided
        self._by_example = divided if splits_batch else None
        # The number of parts that the runs are divided into.
        self._shares = 1 if splits_batch else self._mesh.size
        self.feeder = Feeder(task, self._whole, self._stacked, self._shares, vmap)
        self._start = jax.jit(task.start)
        self._score = self.over_runs(lambda split, state: task.score(state, split, self._spread))
        # One run at a time, since all runs' cosines at once would take more memory than training does.
        self._correlations = self._over_devices(
            lambda _, state: lax.map(lambda run: layer_correlations(task, run.variables), state)
        )
        self._advancer = functools.cache(self._compile_advance)
        self._lock = threading.Lock()
        self._meters: dict[bool, tuple[SignalMeter, Callable[[State], Any]]] = {}

    def _spread(self, batch: Split) -> Split:
        """XLA then divides all that follows from the examples, and sums the gradients over the devices."""
        return lax.with_sharding_constraint(batch, self._by_example) if self._by_example else batch

    def _each(self, function: Callable[..., Any], *runs: Any) -> Any:
        """Apply a function of one row to every row."""
        if _rows(runs) == 1:
            # A vmap of one would still turn convolutions into slow grouped ones.
            alone = function(*jax.tree.map(lambda array: array[0], runs))
            return jax.tree.map(lambda array: array[None], alone)
        return jax.vmap(function)(*runs) if self._vmap else lax.map(lambda row: function(*row), runs)

    def _over_devices(self, function: Callable[..., Any], **jit_options: Any) -> Any:
        """Compile function(shared arrays, *one device's rows)."""

        def on_device(shared: Any, runs: Any) -> Any:
            return function(shared, *runs)

        mapped = on_device
        if self._shares > 1:
            split, whole = self._by_run.spec, self._whole.spec
            mapped = jax.shard_map(
                on_device, mesh=self._mesh, in_specs=(whole, split), out_specs=split, check_vma=False
            )
        return jax.jit(lambda shared, *runs: mapped(shared, runs), **jit_options)

    def over_runs(self, function: Callable[..., Any]) -> Any:
        """Compile function(shared arrays, *one run's arrays) for a batch of runs."""
        return self._over_devices(lambda shared, *runs: self._each(functools.partial(function, shared), *runs))

    def _stacked(self, rows: Sequence[np.ndarray] | np.ndarray) -> Array:
        """The host holds only one device's share of one array at a time."""
        filled = [*rows, *[rows[-1]] * (-len(rows) % self._shares)]

        def share(index: Any) -> np.ndarray:
            return np.stack(filled[index[0]])

        return jax.make_array_from_callback((len(filled), *np.shape(rows[0])), self._by_run, share)

    def place(self, runs: Any) -> Any:
        """Put arrays with a row for each run on the devices. This undoes `stored`."""
        return jax.tree.map(self._stacked, self.task.as_state(runs, functools.partial(np.stack, axis=1)))

    def initial(self, seed: int) -> State:
        """One run's first state, on the host. It is drawn alone, so it is the same in any batch."""
        return jax.device_get(self._start(np.uint32(seed), self.task.as_state(self.task.drawing(seed), np.stack)))

    def stored(self, runs: Any) -> Any:
        """A copy on the host of a `State` or a part of one, with each layer under its own name."""
        return self.task.as_stored(jax.tree.map(np.array, runs), lambda array: array.swapaxes(0, 1))

    def variables(self, state: State) -> dict[str, Any]:
        """`stored`, for the variables that each run is scored with."""
        is_plain = schedule_free_in(state.optimizer) is None
        return self.stored(state.variables if is_plain else jax.jit(jax.vmap(lambda run: run.variables))(state))

    def start(self, seeds: Sequence[int], gates: Any = None, rates: Sequence[Rates] | None = None) -> State:
        """A run for each seed, each with its own `gates` and `rates` if those are given."""
        first = {seed: self.initial(seed) for seed in set(seeds)}
        states = [first[seed] for seed in seeds]
        if rates is not None:
            states = [state._replace(rates=own) for state, own in zip(states, rates, strict=True)]
        return jax.tree.map(lambda *rows: self._stacked(rows), *states)._replace(gates=self.place(gates))

    @functools.cached_property
    def _samples(self) -> dict[str, Split]:
        samples = {name: _sample(split, self.task.sample_size) for name, split in self.task.data.splits.items()}
        return jax.device_put(samples, self._whole)

    def score(self, state: State, sampled: bool = False) -> dict[str, np.ndarray]:
        """Each run's loss and metrics on every split or a sample of it, under names such as "test_error"."""
        scores: dict[str, np.ndarray] = {}
        for name, split in (self._samples if sampled else self.feeder.splits).items():
            found, count = jax.device_get(self._score(split, state))
            means = {key: v.astype(float) if v.dtype.kind == "f" else v / count for key, v in found.items()}
            scores |= {f"{name}_{key}": values for key, values in self.task.objective.summarise(means).items()}
        return scores

    def correlations(self, state: State) -> np.ndarray:
        """rho of every layer, as (runs, layers)."""
        return np.asarray(self._correlations(None, state), np.float64)

    def signal(self, state: State) -> tuple[Outline, Signal]:
        """The signal on some training examples, with a row for each run."""
        with self._lock:
            is_gated = state.gates is not None
            if is_gated not in self._meters:
                examples = _sample(self.task.data.train, watched_examples(self.task))
                one = jax.tree.map(lambda array: jax.ShapeDtypeStruct(array.shape[1:], array.dtype), state)
                meter = SignalMeter(self.task, one, examples)
                # One run at a time is traced and compiled sooner, and this program seldom runs.
                readings = self._over_devices(
                    lambda shared, runs: lax.map(functools.partial(meter.readings, shared), runs),
                    compiler_options=_QUICK_TO_COMPILE if on_cpu() else None,
                )
                self._meters[is_gated] = meter, functools.partial(readings, jax.device_put(examples, self._whole))
        meter, read = self._meters[is_gated]
        return meter.outline, meter.signals(jax.device_get(read(state)))

    def advance(self, state: State, step: int, count: int) -> State:
        """Take `count` steps, the first being number `step`. This uses up `state`."""
        return self.observe(state, step, count, None, None)[0]

    def observe(self, state: State, step: int, count: int, observer: Observer | None, carry: Any) -> tuple[State, Any]:
        """As `advance`, with carry = observer(carry, params, step) for each run after each step, inside jit.

        Steps past the end of the recipe go on at the small rate. This uses up `state` and `carry`.
        """
        seeds, end, per_feed = tuple(np.array(state.seed).tolist()), step + count, self.task.steps_per_feed
        while step < end:
            left = min(end - step, per_feed - step % per_feed)
            length = 1 if left < (self.loop_length or 0) else self.loop_length
            examples, order = self.feeder.feed(seeds, step // per_feed)
            decorrelates = step % self.task.recipe.decorrelation_every == 0 if knows_its_step(self.task) else None
            advance = self._advancer(observer, length, decorrelates)
            state, carry = advance((examples, np.int32(step), np.int32(left)), (state, carry), order)
            step += length or left
        # The next examples are drawn while the device is still busy.
        self.feeder.feed(seeds, step // per_feed)
        return state, carry

    def _compile_advance(self, observer: Observer | None, length: int | None, decorrelates: bool | None) -> Any:
        """A call takes `length` steps, or if that is None as many as it is told."""

        def one_group(train: Split, first: Array, count: Array, runs: Run, order: Array) -> Run:
            # With one seed for the group, its augmented examples are shared too.
            seed = runs[0].seed[0]

            def one_run(batch: Split, step: Array, state: State, carry: Any) -> Run:
                moved = self.task.step(state._replace(seed=seed), batch, step, decorrelates)
                carry = carry if observer is None else observer(carry, self.task.as_stored(moved.params), step)
                return moved._replace(seed=state.seed), carry

            def loop(each: Callable[..., Run], *runs: Any) -> Run:
                def one_step(step: Array, runs: Any) -> Run:
                    rows = order[step % len(order)].astype(jnp.int32)
                    batch = jax.tree.map(lambda array: jnp.take(array, rows, axis=0, mode="clip"), train)
                    return each(functools.partial(one_run, self._spread(batch), step), *runs)

                if length == 1:
                    return one_step(first, runs)
                return lax.fori_loop(0, length or count, lambda taken, runs: one_step(first + taken, runs), runs)

            if _rows(runs) == 1:
                # Dropping a lone run's axis at every step would keep XLA from updating its weights in place.
                return self._each(functools.partial(loop, operator.call), *runs)
            return loop(self._each, *runs)

        def advance(shared: tuple[Split, Array, Array], runs: Run, orders: Array) -> Run:
            groups = jax.tree.map(
                lambda array: array.reshape(len(orders), len(array) // len(orders), *array.shape[1:]), runs
            )
            moved = self._each(functools.partial(one_group, *shared), groups, orders)
            return jax.tree.map(lambda array: lax.collapse(array, 0, 2), moved)

        return self._over_devices(advance, donate_argnums=1, compiler_options=step_options(self.task))

    def programs(self, runs: int, group_size: int = 1) -> dict[str, jax.stages.Lowered]:
        """What a batch of so many runs would execute. This needs shapes only, so the devices need not exist."""
        task, train, examples = self.task, self.task.data.train, len(self.task.data.train.y)
        if task.data.stream:
            examples = runs // group_size * task.steps_per_feed * task.batch_size
            train = jax.tree.map(lambda array: jax.ShapeDtypeStruct((examples, *array.shape[1:]), array.dtype), train)

        def shapes(tree: Any, sharding: NamedSharding, *rows: int) -> Any:
            return jax.tree.map(lambda a: jax.ShapeDtypeStruct((*rows, *a.shape), a.dtype, sharding=sharding), tree)

        state = shapes(task.state_shapes, self._by_run, runs)
        order = jax.ShapeDtypeStruct((task.steps_per_feed, task.batch_size), np.min_scalar_type(examples))
        shared = shapes((train, np.int32(0), np.int32(0)), self._whole)
        advance = self._advancer(None, self.loop_length, knows_its_step(task) or None)
        return {
            "advance": advance.lower(shared, (state, None), shapes(order, self._by_run, runs // group_size)),
            "score": self._score.lower(shared[0], state),
            "correlations": self._correlations.lower(None, state),
        }
