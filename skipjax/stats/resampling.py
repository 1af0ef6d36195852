"""Kendall, Spearman and distance correlation for many bootstrap resamples at once.

A resample is a column of counts saying how often each row was drawn. The rows are sorted once, and every statistic
becomes matrix products with the counts, in O(n^1.5) time and O(n) memory for each resample.
"""

import math
from collections.abc import Iterator

import numpy as np
from scipy import sparse

BLOCK = 128


def draw_counts(groups: np.ndarray, resamples: int, seed: int | list[int]) -> Iterator[np.ndarray]:
    """Chunks of shape (rows, resamples): how often each row's group was drawn. `groups` counts from 0."""
    rng = np.random.default_rng(seed)
    size = int(groups.max()) + 1
    step = max(32, 1_000_000 // len(groups))
    for start in range(0, resamples, step):
        width = min(step, resamples - start)
        cells = rng.integers(size, size=(width, size)) * width + np.arange(width)[:, None]
        yield np.bincount(cells.ravel(), minlength=size * width).reshape(size, width).astype(float)[groups]


def codes(values: np.ndarray) -> np.ndarray:
    """Dense ranks from 0: equal values share one."""
    return np.unique(values, return_inverse=True)[1]


def rescale(values: np.ndarray) -> np.ndarray:
    """Centre on the median and bring the largest value to 1e60, where neither its square nor the others' is lost."""
    values = np.ldexp(values, -np.frexp(np.abs(values).max())[1])
    values = values - np.median(values)
    return np.ldexp(values, 200 - np.frexp(np.abs(values).max())[1])


def _summing(labels: np.ndarray, data: np.ndarray | None = None, size: int | None = None) -> sparse.csr_array:
    """The matrix that sums rows with equal labels, each times its `data`."""
    rows = len(labels)
    entries = np.ones(rows) if data is None else data
    return sparse.csr_array((entries, (labels, np.arange(rows))), shape=(size or labels.max() + 1, rows))


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("ib,ib->b", a, b)


class _Margin:
    """One variable under a chunk of resamples."""

    def __init__(self, values: np.ndarray, ranks: np.ndarray, counts: np.ndarray) -> None:
        self.ranks = ranks
        self.levels = np.empty(ranks.max() + 1)
        self.levels[ranks] = values
        self.mass = _summing(ranks) @ counts
        self.total = self.mass.sum(0)
        self.untied_pairs = (self.total**2 - _dot(self.mass, self.mass)) / 2

    def moments(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """For each level, its centred midrank and its summed distance to all rows; then the sums of x and of x^2."""
        midranks = np.cumsum(self.mass, axis=0) - self.mass / 2 - self.total / 2
        weighted = self.mass * self.levels[:, None]
        first = weighted.sum(0)
        distances = 2 * self.levels[:, None] * midranks + first - 2 * np.cumsum(weighted, axis=0) + weighted
        return midranks, distances, first, self.levels @ weighted


class Pairs:
    """Two finite variables, sorted once for any number of resamples."""

    def __init__(self, x: np.ndarray, y: np.ndarray) -> None:
        self.x = rescale(x)
        self.y = rescale(y)
        self.x_ranks = codes(x)
        self.y_ranks = codes(y)
        # Each order breaks ties by the other variable, so a tied pair is never out of order.
        self.by_x, self.by_y = np.lexsort((y, x)), np.lexsort((x, y))
        self.x_place, self.y_place = np.argsort(self.by_x), np.argsort(self.by_y)
        self.block = max(BLOCK, math.isqrt(len(x)))
        self.joint = _summing(codes(self.x_ranks * len(x) + self.y_ranks))

    def _discordant(self, counts: np.ndarray, with_areas: bool) -> tuple[np.ndarray, np.ndarray]:
        """The number of discordant pairs, and the sum of (x_i - x_j)(y_i - y_j) over them."""
        number, area = np.zeros(counts.shape[1]), np.zeros(counts.shape[1])
        x_block, y_block = self.x_place // self.block, self.y_place // self.block
        side = int(x_block.max()) + 1
        # Pairs that share a block of either order are visited one by one.
        for order in (self.by_x, self.by_y)[: min(side, 2)]:
            for start in range(0, len(order), self.block):
                rows = order[start : start + self.block]
                left = self.x_place[rows] if order is self.by_x else x_block[rows]
                mask = np.less.outer(left, left) & np.greater.outer(self.y_place[rows], self.y_place[rows])
                w, x, y = counts[rows], self.x[rows], self.y[rows]
                number += _dot(w, mask.astype(float) @ w)
                if with_areas:
                    area += _dot(w, (mask * np.subtract.outer(x, x) * np.subtract.outer(y, y)) @ w)
        if side == 1:
            return number, area
        # For the rest, the two cells of the grid of blocks settle the order, so sums over cells are enough.
        cell = x_block * side + (side - 1 - y_block)
        terms = (None, self.x, self.y, self.x * self.y) if with_areas else (None,)
        sums = [(_summing(cell, term, side * side) @ counts).reshape(side, side, -1) for term in terms]
        before = [total[:-1, :-1].cumsum(0).cumsum(1) for total in sums]

        def across(a: int, b: int) -> np.ndarray:
            return np.einsum("ijb,ijb->b", sums[a][1:, 1:], before[b])

        if with_areas:
            area += across(3, 0) + across(0, 3) - across(1, 2) - across(2, 1)
        return number + across(0, 0), area

    def _tau(self, counts: np.ndarray, x: _Margin, y: _Margin, discordant: np.ndarray) -> np.ndarray:
        joint = self.joint @ counts
        untied = x.untied_pairs + y.untied_pairs - (x.total**2 - _dot(joint, joint)) / 2
        with np.errstate(invalid="ignore"):
            return (untied - 2 * discordant) / np.sqrt(x.untied_pairs * y.untied_pairs)

    def kendall(self, counts: np.ndarray) -> np.ndarray:
        """Tau-b of each resample; NaN where a variable is constant."""
        x, y = _Margin(self.x, self.x_ranks, counts), _Margin(self.y, self.y_ranks, counts)
        return self._tau(counts, x, y, self._discordant(counts, with_areas=False)[0])

    @np.errstate(invalid="ignore", divide="ignore")
    def statistics(self, counts: np.ndarray) -> np.ndarray:
        """Tau-b, Spearman's rho and distance correlation, of shape (3, resamples)."""
        x, y = _Margin(self.x, self.x_ranks, counts), _Margin(self.y, self.y_ranks, counts)
        discordant, area = self._discordant(counts, with_areas=True)
        tau = self._tau(counts, x, y, discordant)
        n = x.total
        (rank_x, far_x, sum_x, square_x), (rank_y, far_y, sum_y, square_y) = x.moments(), y.moments()
        mean_x, mean_y = _dot(x.mass, far_x) / n, _dot(y.mass, far_y) / n

        def both(a: np.ndarray, b: np.ndarray) -> np.ndarray:
            return np.einsum("ib,ib,ib->b", counts, a[x.ranks], b[y.ranks])

        # n^2 dCov^2 = sum |dx||dy| - 2 sum(a_i b_i) / n + sum(a) sum(b) / n^2, with a and b the summed distances.
        products = 2 * (n * ((self.x * self.y) @ counts) - sum_x * sum_y) - 4 * area
        covariance = products - 2 * both(far_x, far_y) / n + mean_x * mean_y
        variance_x = 2 * (n * square_x - sum_x**2) - 2 * _dot(x.mass * far_x, far_x) / n + mean_x**2
        variance_y = 2 * (n * square_y - sum_y**2) - 2 * _dot(y.mass * far_y, far_y) / n + mean_y**2
        rho = both(rank_x, rank_y) / np.sqrt(_dot(x.mass * rank_x, rank_x) * _dot(y.mass * rank_y, rank_y))
        dcor = np.sqrt(np.maximum(covariance, 0) / np.sqrt(variance_x) / np.sqrt(variance_y))
        values = np.stack([tau, rho, dcor])
        return np.where(np.isfinite(tau) & np.isfinite(values), np.clip(values, -1, 1), np.nan)
