"""Scores that hold hyperparameters fixed, so that a measure gets no credit for merely tracking one of them.

Granulated Kendall and conditional mutual information follow Jiang et al. 2020, sign error Dziugaite et al. 2020.
"""

import itertools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import entr

from skipjax.errors import SkipjaxError
from skipjax.stats.resampling import codes
from skipjax.stats.rows import Labels, columns_of, label_codes

MAX_PAIRS = 20_000_000
MAX_HYPERPARAMETERS = 32
FEWEST_EFFECTIVE_PAIRS = 12


@dataclass(frozen=True)
class Conditional:
    """One measure's scores given the hyperparameters; NaN where no pair of rows defines one."""

    granulated_kendall: float
    granulated_by_hyperparameter: dict[str, float]
    cmi: float
    sign_error_mean: float
    sign_error_max: float
    environments: int


def _combine(columns: Iterable[np.ndarray], rows: int) -> np.ndarray:
    """One dense code for each combination of the columns' codes, in lexical order."""
    combined = np.zeros(rows, dtype=int)
    for column in columns:
        combined = codes(combined * (column.max(initial=0) + 1) + column)
    return combined


def _earlier_and_larger(ranks: np.ndarray) -> np.ndarray:
    """For each position, how many earlier values are larger: a radix sort that counts, one bit at a time."""
    found = np.zeros(len(ranks), dtype=int)
    order = np.arange(len(ranks))
    for bit in reversed(range(int(ranks.max()).bit_length())):
        keys = ranks[order] >> bit
        ones = keys & 1
        prefixes = keys >> 1
        before = np.cumsum(ones) - ones
        found[order] += (1 - ones) * (before - before[np.searchsorted(prefixes, prefixes)])
        order = order[np.argsort(keys, kind="stable")]
    return found


def _information(x: np.ndarray, y: np.ndarray, group: np.ndarray) -> float:
    """I(sign dx; sign dy | group) / H(sign dy | group) over ordered pairs within a group, each group weighing alike."""
    rows = len(x)

    def pairs_sharing(*columns: np.ndarray) -> np.ndarray:
        cell = _combine((group, *columns), rows)
        return np.bincount(group, np.bincount(cell)[cell] - 1) / 2

    order = np.lexsort((y, x, group))
    discordant = np.bincount(group[order], _earlier_and_larger(_combine((group, y), rows)[order]))
    total, tied_x, tied_y, tied = pairs_sharing(), pairs_sharing(x), pairs_sharing(y), pairs_sharing(x, y)
    concordant = total - tied_x - tied_y + tied - discordant
    only_x = tied_x - tied
    only_y = tied_y - tied
    table = np.array([[concordant, only_y, discordant], [only_x, 2 * tied, only_x], [discordant, only_y, concordant]])
    joint = table[..., total > 0] / (2 * total[total > 0])
    entropy = entr(joint.sum(0)).sum()
    information = entropy + entr(joint.sum(1)).sum() - entr(joint).sum()
    return float(np.clip(information / entropy, 0, 1)) if entropy > 0 else math.nan


def _means(labels: np.ndarray, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weighted mean for each label that has any weight."""
    mass = np.bincount(labels, weights)
    return np.bincount(labels, values * weights)[mass > 0] / mass[mass > 0]


def _mean(values: ArrayLike) -> float:
    finite = np.asarray(values)[np.isfinite(values)]
    return float(finite.mean()) if len(finite) else math.nan


class Design:
    """A table's hyperparameters, and its pairs of rows that differ in exactly one of them."""

    def __init__(self, hyperparameters: Mapping[str, Labels]) -> None:
        """Find the pairs.

        Args:
            hyperparameters: under each one's name, its value in each row.
        """
        if not 1 <= len(hyperparameters) <= MAX_HYPERPARAMETERS:
            raise SkipjaxError(f"{len(hyperparameters)} hyperparameters were named; name 1 to {MAX_HYPERPARAMETERS}")
        self._rows = len(next(iter(hyperparameters.values())))
        self._columns = {name: label_codes(labels, self._rows) for name, labels in hyperparameters.items()}
        self._pairs: dict[str, tuple[np.ndarray, ...]] = {}
        for name in self._columns:
            self._pairs[name] = self._couple(name)

    def _couple(self, name: str) -> tuple[np.ndarray, ...]:
        """Both rows of each pair that differs only in `name`, its setting of the others, and its environment."""
        others = _combine((column for key, column in self._columns.items() if key != name), self._rows)
        setting = _combine((others, self._columns[name]), self._rows)
        order = np.argsort(setting, kind="stable")
        start = np.searchsorted(setting[order], setting[order], side="right")
        partners = np.searchsorted(others[order], others[order], side="right") - start
        total = int(partners.sum()) + sum(len(pairs[0]) for pairs in self._pairs.values())
        if total > MAX_PAIRS:
            raise SkipjaxError(
                f"{total:,} pairs of rows differ in just one hyperparameter, over the limit of {MAX_PAIRS:,}; "
                "name every hyperparameter that varies, or average over seeds"
            )
        first = np.repeat(order, partners)
        second = order[np.arange(len(first)) + np.repeat(start - np.cumsum(partners) + partners, partners)]
        return first, second, others[first], codes(setting[first] * self._rows + setting[second])

    def _cmi(self, x: np.ndarray, y: np.ndarray, keep: np.ndarray) -> float:
        if keep.sum() < 2:
            return math.nan
        columns = [column[keep] for column in self._columns.values()]
        x = codes(x[keep])
        y = codes(y[keep])
        subsets = (subset for size in range(3) for subset in itertools.combinations(columns, size))
        scores = [_information(x, y, _combine(subset, len(x))) for subset in subsets]
        return min((score for score in scores if not math.isnan(score)), default=math.nan)

    def score(self, values: ArrayLike, gap: ArrayLike, *, test_size: int | None = None) -> Conditional:
        """Granulated Kendall, conditional mutual information and sign error of one measure.

        With s = sign(d value) sign(d gap) for a pair of rows: granulated Kendall averages s within each setting of
        the other hyperparameters, then over settings, then over hyperparameters. An environment is two settings
        that differ in one hyperparameter, and its sign error is the mean of (1 - s) / 2. CMI is the smallest share of
        the entropy of sign(d gap) that sign(d value) explains, given any two or fewer hyperparameters.

        If the gap is an error rate measured on `test_size` examples, sign error weighs a pair by how far Hoeffding's
        confidence that its gaps differ exceeds 0.5, and leaves out environments of under 12 effective pairs.

        Args:
            values: the measure, with a number for each network.
            gap: each network's gap.
            test_size: the number of test examples, if the gap is one of error rates.

        Returns:
            The three scores.
        """
        x, y, _ = columns_of(values, gap, np.empty(self._rows))
        keep = np.isfinite(x) & np.isfinite(y)
        if test_size is not None and (test_size < 1 or np.abs(y[keep]).max(initial=0) > 1):
            raise SkipjaxError(
                "a test size must be positive and needs a gap of error rates within [-1, 1]; leave it out"
            )
        granulated = {}
        errors = []
        for name, pairs in self._pairs.items():
            complete = keep[pairs[0]] & keep[pairs[1]]
            first, second, others, environment = (column[complete] for column in pairs)
            change = y[first] - y[second]
            agreement = np.sign(x[first] - x[second]) * np.sign(change)
            weights = np.ones(len(first))
            granulated[name] = _mean(_means(others, agreement, weights))
            if test_size is not None:
                weights = np.maximum(0, 1 - 2 * np.exp(-test_size * change**2 / 2)) ** 2
                weights = np.maximum(weights - 0.5, 0)
                mass, squares = np.bincount(environment, weights), np.bincount(environment, weights**2)
                weights *= (mass**2 >= FEWEST_EFFECTIVE_PAIRS * squares)[environment]
            errors.append(_means(environment, (1 - agreement) / 2, weights))
        error = np.concatenate(errors)
        worst = float(error.max()) if len(error) else math.nan
        return Conditional(
            _mean(list(granulated.values())), granulated, self._cmi(x, y, keep), _mean(error), worst, len(error)
        )
