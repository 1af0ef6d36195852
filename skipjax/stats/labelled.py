"""Networks' errors on many inputs, from the labels of a few that were drawn with unequal chances."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import optimize, stats

from skipjax.stats.estimate import Estimate

_LEVEL = 0.05
# The share of the guesses' own spread by which they are taken to miss, at the least.
_LEAST_DOUBT = 0.3
_FARTHEST_PULL = 2.0


@dataclass(frozen=True, eq=False)
class Errors(Mapping[str, Estimate]):
    """Each network's error with its 95% interval, by its name, from the lowest error up.

    Attributes:
        estimates: the same, as a dict.
        tied: the networks that the labels do not rule out. The truly best is among them with probability 0.95.
    """

    estimates: dict[str, Estimate]
    tied: list[str]

    def __getitem__(self, name: str) -> Estimate:
        return self.estimates[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.estimates)

    def __len__(self) -> int:
        return len(self.estimates)

    @property
    def best(self) -> str:
        """The network with the lowest estimate."""
        return next(iter(self.estimates))


def chances_of(weights: np.ndarray, inputs: int) -> np.ndarray:
    """The drawn inputs' chances min(1, c x weight), for the c at which they stand for all: sum(1 / chance) = inputs."""
    if len(weights) == inputs:
        return np.ones(inputs)

    def chances(log_scale: float) -> np.ndarray:
        return np.minimum(1, np.exp(log_scale) * weights)

    least, most = np.log((1 / weights).sum() / inputs) - 1, 1 - np.log(weights.min())
    return chances(optimize.brentq(lambda log_scale: (1 / chances(log_scale)).sum() - inputs, least, most))


@dataclass(frozen=True, eq=False)
class LabelledInputs:
    """The labelled inputs. Arrays of two axes have a row for each network.

    Attributes:
        wrong: whether a network has an input wrong.
        expected: g, the probability of that as judged without the label.
        chances: each input's chance of being drawn.
        expected_mean: the mean of g over all the inputs, labelled or not.
        expected_variance: its variance there.
    """

    wrong: np.ndarray
    expected: np.ndarray
    chances: np.ndarray
    expected_mean: np.ndarray
    expected_variance: np.ndarray

    @cached_property
    def _inputs(self) -> float:
        return float((1 / self.chances).sum())

    @cached_property
    def _shares(self) -> np.ndarray:
        """v_i: the share of all inputs that each labelled one stands for."""
        return 1 / (self.chances * self._inputs)

    @cached_property
    def _correction(self) -> np.ndarray:
        return (self.wrong - self.expected) @ self._shares

    @cached_property
    def direct(self) -> np.ndarray:
        """mean(g) + sum of v_i (wrong_i - g_i). Its bias falls as 1 / labels, however poor g is."""
        return self.expected_mean + self._correction

    def _pulls(self, wrong: np.ndarray | float) -> np.ndarray:
        """How far each labelled input would move `direct`, with this outcome."""
        return (wrong - self.expected - self._correction[:, None]) * self._shares

    def _end(self, side: int) -> np.ndarray:
        """A quantile of the Bayesian bootstrap, with half an input more that has the worst outcome for this side.

        With equal chances and a constant g this is close to the mid-p binomial interval. The mean under Dirichlet
        weights of total A has variance m2 / (A + 1) and third moment 2 m3 / ((A + 1) (A + 2)), to which a gamma
        distribution is fitted.
        """
        count = len(self.chances)
        worst = side * (side * self._pulls(float(side > 0))).max(axis=1, keepdims=True)
        values = count * np.hstack([self._pulls(self.wrong), worst])
        mass = np.append(np.ones(count), 0.5) / (count + 0.5)
        shift = values @ mass
        second, third = ((values - shift[:, None]) ** power @ mass for power in (2, 3))
        variance = second / (count + 1.5) + self._sampling_of_inputs + np.finfo(float).eps ** 2
        skew = 2 * third / ((count + 1.5) * (count + 2.5)) / variance**1.5
        return self.direct + shift + np.sqrt(variance) * stats.pearson3.ppf(0.5 + side * (1 - _LEVEL) / 2, skew)

    @cached_property
    def _sampling_of_inputs(self) -> np.ndarray:
        """The inputs are themselves a sample. The labels' variance has wrong - g; this adds var(wrong) - var(that)."""
        explained = 2 * ((self.expected - self.expected_mean[:, None]) * self._pulls(self.wrong)).sum(axis=1)
        return np.maximum(self.expected_variance + explained, 0) / self._inputs

    def shrunk(self, guess: np.ndarray) -> np.ndarray:
        """`direct`, with the differences between networks drawn toward those of `guess` (James and Stein).

        For d the labels' differences less the guesses', and V the sum of their variances, d is scaled by T / (T + V),
        where T = max(|d|^2 - V, 0.3 |guesses' differences|^2). No network moves by over two standard errors, and the
        mean over the networks does not move.
        """
        pulls = self._pulls(self.wrong)
        noise = (pulls - pulls.mean(axis=0)) ** 2 @ (1 - self.chances)
        prior = guess - guess.mean()
        surprise = self.direct - self.direct.mean() - prior
        signal = max(surprise @ surprise - noise.sum(), _LEAST_DOUBT * prior @ prior)
        pull = surprise * (noise.sum() / (signal + noise.sum()) if noise.sum() else 0)
        reach = _FARTHEST_PULL * np.sqrt(noise)
        pull = np.clip(pull, -reach, reach)
        return self.direct - pull + pull.mean()

    def contenders(self) -> np.ndarray:
        """Which networks no other clearly beats, by one-sided tests that share the level among its rivals (Gupta).

        Each difference's variance counts half an input more, of the greatest weight, on which the two differ.
        """
        pulls, count = self._pulls(self.wrong), len(self.chances)
        centred = (self.expected - self.expected_mean[:, None]) * np.sqrt(self._shares / self._inputs)
        covariance = pulls @ pulls.T + centred @ centred.T
        own = np.diag(covariance)
        error = np.sqrt(np.maximum(own[:, None] + own - 2 * covariance, 0) + self._shares.max() ** 2 / 2)
        limit = stats.t.isf(_LEVEL / max(1, len(own) - 1), max(1, count - 1))
        return (self.direct[:, None] - self.direct <= limit * error).all(axis=1)

    def errors(self, names: list[str], guess: np.ndarray) -> Errors:
        value = np.clip(self.shrunk(guess), 0, 1)
        low, high = np.clip(self._end(-1), 0, value), np.clip(self._end(1), value, 1)
        order, is_tied, count = np.argsort(value, kind="stable"), self.contenders(), len(self.chances)
        estimates = {names[at]: Estimate(count, float(value[at]), float(low[at]), float(high[at])) for at in order}
        return Errors(estimates, [names[at] for at in order if is_tied[at] or at == order[0]])
