"""Getting examples to the devices, in each run's order."""

import functools
import itertools
import math
import threading
import weakref
from collections.abc import Callable, Sequence

import jax
import numpy as np
from jax import Array
from jax.sharding import NamedSharding

from skipjax.data import Dataset, Split, Stream, permuted
from skipjax.training.shaped_model import ORDER
from skipjax.training.steps import Task


class _Examples:
    """A data set on every device, from when it is first used."""

    def __init__(self, data: Dataset, sharding: NamedSharding) -> None:
        self._data, self._sharding = data, sharding

    @functools.cached_property
    def splits(self) -> dict[str, Split]:
        return jax.device_put(self._data.splits, self._sharding)


# Feeders of one data set share one copy of it.
_EXAMPLES: "weakref.WeakValueDictionary[tuple[Dataset, NamedSharding], _Examples]" = weakref.WeakValueDictionary()


class Feeder:
    """Examples go to every device under `whole`. `stacked` puts a row for each group of runs on that group's device.

    The runs are divided into `shares` over the devices. Without `vmap`, each run is a group by itself.
    """

    def __init__(
        self, task: Task, whole: NamedSharding, stacked: Callable[..., Array], shares: int, vmap: bool
    ) -> None:
        self._task, self._whole, self._stacked, self._shares, self._vmap = task, whole, stacked, shares, vmap
        self._examples = _EXAMPLES.setdefault((task.data, whole), _Examples(task.data, whole))
        self._last = threading.local()

    @property
    def splits(self) -> dict[str, Split]:
        return self._examples.splits

    def feed(self, seeds: tuple[int, ...], number: int) -> tuple[Split, Array]:
        """Examples on the device, and their order for `steps_per_feed` steps. Each thread keeps its last."""
        if getattr(self._last, "drawn_for", None) != (seeds, number):
            if stream := self._task.data.stream:
                feed = self._read(stream, seeds, number)
            else:
                feed = self.splits["train"], self.shuffle(seeds, number)
            self._last.drawn_for, self._last.feed = (seeds, number), feed
        return self._last.feed

    def _read(self, stream: Stream, seeds: tuple[int, ...], number: int) -> tuple[Split, Array]:
        """The batches of some steps, for each group. They follow from its seed and those steps alone."""
        task, groups = self._task, seeds[:: self._group_size(seeds)]
        epochs, batches = divmod(number * task.steps_per_feed + np.arange(task.steps_per_feed), task.steps_per_epoch)
        places = batches[:, None] * task.batch_size + np.arange(task.batch_size)
        rows = [
            permuted(places[epochs == epoch], len(stream), [seed, ORDER, epoch])
            for seed in groups
            for epoch in np.unique(epochs).tolist()
        ]
        examples = stream.take(np.concatenate(rows).ravel())
        order = np.arange(len(examples.y), dtype=np.min_scalar_type(len(examples.y)))
        return jax.device_put(examples, self._whole), self._stacked(order.reshape(len(groups), *places.shape))

    def _group_size(self, seeds: Sequence[int]) -> int:
        """The most runs for which every group has one seed and lies on one device."""
        stretches = [len(list(alike)) for _, alike in itertools.groupby(seeds)]
        return math.gcd(len(seeds) // self._shares, *stretches) if self._vmap else 1

    def shuffle(self, seeds: tuple[int, ...], epoch: int) -> Array:
        """Example numbers, as (groups, steps, batch). NumPy shuffles far faster than a sort on the device."""
        task, examples = self._task, len(self._task.data.train.y)

        @functools.cache
        def order(seed: int) -> np.ndarray:
            used = np.random.default_rng([seed, ORDER, epoch]).permutation(examples)[
                : task.steps_per_epoch * task.batch_size
            ]
            return used.astype(np.min_scalar_type(examples)).reshape(-1, task.batch_size)

        return self._stacked([order(seed) for seed in seeds[:: self._group_size(seeds)]])
