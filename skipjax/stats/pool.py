"""Which of many classifiers is best on some inputs, and how often each is wrong, from few labels or none."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from skipjax.errors import SkipjaxError, suggest
from skipjax.stats.labelled import Errors, LabelledInputs, chances_of
from skipjax.stats.votes import Votes

# How much of the drawing is blind to the networks. It alone can find a mistake that they all make with confidence.
_FLOOR = 0.4
_OWN_ERROR = 0.3
# Rows that were asked for are refused in under 1 of 10,000 draws.
_LEAST_LOG_RATIO = -9.3
_NO_CLASS = -1


def _flat(values: Any) -> np.ndarray:
    return np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)


class Pool:
    """Many classifiers' predictions on the same inputs, whose labels are unknown.

    Attributes:
        names: the networks' names, in the order given.
        classes: what each column of the probabilities stands for.
        inputs: the number of inputs.
    """

    def __init__(
        self, probabilities: Mapping[str, Any] | Iterable[tuple[str, Any]], classes: Sequence[Any] | None = None
    ) -> None:
        """Pool the predictions. Three bytes are kept for each network and input, and a few arrays of one's size.

        Args:
            probabilities: for each network's name, an array of shape (inputs, classes) from NumPy, JAX or PyTorch.
                A generator of (name, array) pairs needs only one array in memory at a time.
            classes: the columns' names, such as scikit-learn's `classes_`. Labels are then given as those.
        """
        self._votes = Votes.of(probabilities.items() if isinstance(probabilities, Mapping) else probabilities)
        self.names = self._votes.names
        self.inputs, columns = self._votes.mean.shape
        self.classes = list(range(columns)) if classes is None else _flat(classes).tolist()
        if len(set(self.classes)) != columns or len(self.classes) != columns:
            raise SkipjaxError(f"the probabilities have {columns} columns; give as many different classes")

    @cached_property
    def consensus_error(self) -> dict[str, float]:
        """For each network, the share of inputs on which its class is not the likeliest by the mean probabilities."""
        consensus = self._votes.mean.argmax(axis=1)
        return {
            name: float(np.mean(said != consensus)) for name, said in zip(self.names, self._votes.said, strict=True)
        }

    @cached_property
    def _weighted_vote(self) -> np.ndarray:
        return self._votes.weighted()

    @cached_property
    def _belief(self) -> np.ndarray:
        """Q[i, c]: how likely class c is for input i, as far as the networks can tell."""
        return (self._weighted_vote + self._votes.mean) / 2

    def _expected(self, belief: np.ndarray) -> Iterable[np.ndarray]:
        return (1 - self._votes.backing(belief, at).astype(float) for at in range(len(self.names)))

    @cached_property
    def guess(self) -> dict[str, float]:
        """A guess at each network's error that uses no label, from the lowest up. Its order is the ranking.

        It is 1 - mean of W[i, the network's class], for the weighted vote W, moved so that its mean over the networks
        is what the mean probabilities give. It cannot see a mistake that the networks share.
        """
        weighted, plain = (
            np.array([each.mean() for each in self._expected(belief)])
            for belief in (self._weighted_vote, self._votes.mean)
        )
        guesses = np.clip(weighted - weighted.mean() + plain.mean(), 0, 1)
        return {self.names[at]: float(guesses[at]) for at in np.argsort(weighted, kind="stable")}

    @cached_property
    def weights(self) -> np.ndarray:
        """How readily `ask` draws each input: 0.4 + 0.6 s / mean(s), so that the mean is 1.

        With a[c] the share of networks that say class c, s^2 = sum over c of Q a (1 - a) + 0.3 a Q (1 - Q). The first
        term is large where a label tells networks apart, and the second where it is in doubt.
        """
        belief, shares = self._belief, self._votes.shares()
        squares = (belief * shares * ((1 - shares) + _OWN_ERROR * (1 - belief))).sum(axis=1, dtype=float)
        worth = np.sqrt(np.maximum(squares, 0))
        return _FLOOR + (1 - _FLOOR) * worth / worth.mean() if worth.any() else np.ones(self.inputs)

    def ask(self, count: int, seed: int = 0) -> np.ndarray:
        """Draw the inputs whose labels are worth most, none twice.

        Args:
            count: how many labels you can get. If there are fewer inputs, all are asked for.
            seed: for the draw. With the same seed, a larger count gives the same rows first and then more.

        Returns:
            The inputs' rows, from 0. You may stop labelling them at any point, but skip none.
        """
        if not isinstance(count, int | np.integer) or count < 1:
            raise SkipjaxError(f"cannot ask for {count!r} labels; give a whole number of at least 1")
        # Sequential Poisson sampling (Ohlsson, 1998).
        return np.argsort(np.random.default_rng(seed).random(self.inputs) / self.weights, kind="stable")[:count]

    def estimate(self, rows: ArrayLike, labels: ArrayLike, weights: ArrayLike | None = None) -> Errors:
        """Estimate every network's error on these inputs, and on others that come about as they did.

        Args:
            rows: from `ask`, or the first part of that.
            labels: the true class of each of those rows. -1 is a class that no network knows.
            weights: how readily each row was drawn, if not by this pool: 1 for rows that were drawn at random, or
                another pool's `weights` at those rows.

        Returns:
            A mapping from each name to its error with a 95% interval, which also has `best` and `tied`.
        """
        rows = self._rows(rows)
        truth, drawn = self._positions(labels, len(rows)), self._drawn_by(rows, weights)
        expected = [(each[rows], each.mean(), each.var()) for each in self._expected(self._belief)]
        on_rows, means, variances = map(np.array, zip(*expected, strict=True))
        wrong = np.array([said[rows] != truth for said in self._votes.said])
        sample = LabelledInputs(wrong, on_rows, chances_of(drawn, self.inputs), means, variances)
        return sample.errors(self.names, np.array([self.guess[name] for name in self.names]))

    def _rows(self, given: ArrayLike) -> np.ndarray:
        rows = _flat(given)
        if (
            rows.ndim != 1
            or not rows.size
            or rows.dtype.kind not in "iu"
            or rows.min() < 0
            or rows.max() >= self.inputs
        ):
            raise SkipjaxError(f"the rows must be whole numbers from 0 to {self.inputs - 1}; give those from `ask`")
        if len(np.unique(rows)) < len(rows):
            raise SkipjaxError("a row is there twice; give each once, as `ask` does")
        return rows

    def _positions(self, given: ArrayLike, count: int) -> np.ndarray:
        # As objects, since NumPy would make text of a -1 among names.
        labels = np.array(given, object) if isinstance(given, list | tuple) else _flat(given)
        if labels.shape != (count,):
            raise SkipjaxError(
                f"there are {count} rows and labels of shape {labels.shape}; give one class for each row"
            )
        named = [label.item() if hasattr(label, "item") else label for label in labels.tolist()]
        position = {_NO_CLASS: -1} | {name: at for at, name in enumerate(self.classes)}
        if unknown := [label for label in named if label not in position]:
            known = suggest(str(unknown[0]), map(str, self.classes[:200]))
            raise SkipjaxError(f"the label {unknown[0]!r} is none of the pool's `classes`, and not -1; {known}")
        return np.array([position[label] for label in named])

    def _drawn_by(self, rows: np.ndarray, given: ArrayLike | None) -> np.ndarray:
        if given is None:
            # Random rows would be weighted as if they had been asked for, and the errors would come out too low.
            chances = self._chances(len(rows))[rows]
            if np.log(chances * self.inputs / len(rows)).sum() < _LEAST_LOG_RATIO:
                raise SkipjaxError("these rows do not come from this pool's `ask`; if they are random, pass weights=1")
            return self.weights[rows]
        weights = np.asarray(given, float)
        if weights.shape not in ((), rows.shape) or not (np.isfinite(weights) & (weights > 0)).all():
            raise SkipjaxError("the weights must be positive numbers; give one for each row, or 1 for random rows")
        return np.broadcast_to(weights, rows.shape)

    def _chances(self, count: int) -> np.ndarray:
        """Each input's chance min(1, c x weight) of being among the first `count`."""
        falling = np.sort(self.weights)[::-1]
        scales = (count - np.arange(count)) / np.cumsum(falling[::-1])[::-1][:count]
        return np.minimum(1, scales.max() * self.weights)
