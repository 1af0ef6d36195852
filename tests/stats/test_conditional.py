import collections
import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import entropy

from skipjax.errors import SkipjaxError
from skipjax.stats import Design


def by_loops(x, y, settings):
    """The three definitions, pair by pair."""
    pairs = list(itertools.permutations(np.flatnonzero(np.isfinite(x)), 2))
    signs = {(i, j): (np.sign(x[i] - x[j]), np.sign(y[i] - y[j])) for i, j in pairs}
    granulated, environments, shares = [], collections.defaultdict(list), []
    for axis in range(3):
        groups = collections.defaultdict(list)
        for i, j in pairs:
            if list(np.flatnonzero(settings[i] != settings[j])) == [axis]:
                groups[tuple(np.delete(settings[i], axis))].append(np.prod(signs[i, j]))
                environments[frozenset(map(tuple, settings[[i, j]]))].append((1 - np.prod(signs[i, j])) / 2)
        granulated.append(np.mean([np.mean(group) for group in groups.values()]))
    for subset in itertools.chain(*(itertools.combinations(range(3), size) for size in range(3))):
        tables = collections.defaultdict(lambda: np.zeros((3, 3)))
        for i, j in pairs:
            if all(settings[i, axis] == settings[j, axis] for axis in subset):
                tables[tuple(settings[i, list(subset)])][tuple(np.int_(signs[i, j]) + 1)] += 1
        information = sum(entropy(t.ravel(), np.outer(t.sum(1), t.sum(0)).ravel()) for t in tables.values())
        shares.append(information / sum(entropy(t.sum(0)) for t in tables.values()))
    errors = [np.mean(values) for values in environments.values()]
    return [np.mean(granulated), min(shares), np.mean(errors), max(errors), len(errors)]


@given(st.integers(0, 1000))
def test_scores_equal_their_definitions_with_ties_repeats_and_holes(seed):
    rng = np.random.default_rng(seed)
    settings = rng.integers(0, (2, 3, 2), (30, 3))
    y = (settings.sum(1) + rng.normal(size=30)).round(1)
    x = (y + rng.normal(size=30)).round()
    x[:2] = np.nan
    found = Design(dict(zip("abc", settings.T, strict=True))).score(x, y)
    scores = [found.granulated_kendall, found.cmi, found.sign_error_mean, found.sign_error_max, found.environments]
    assert scores == pytest.approx(by_loops(x, y, settings))


def test_tracking_one_hyperparameter_earns_credit_for_that_one_only():
    depth, width, rate = np.array(list(itertools.product(range(3), repeat=3))).T
    design, gap = Design({"depth": depth, "width": width, "rate": rate}), 9 * depth + 3 * width + rate
    lazy, perfect = design.score(depth, gap), design.score(gap, gap)
    assert lazy.granulated_by_hyperparameter == {"depth": 1, "width": 0, "rate": 0}
    assert (lazy.cmi, lazy.sign_error_max) == pytest.approx((0, 0.5))
    assert (perfect.granulated_kendall, perfect.cmi, perfect.sign_error_max) == pytest.approx((1, 1, 0))


def test_gaps_within_test_noise_do_not_count():
    design = Design({"depth": np.repeat([1, 2, 3], 4)})
    gap, values = np.repeat([0.1, 0.101, 0.3], 4), np.repeat([2, 1, 3], 4)
    assert design.score(values, gap).sign_error_max == 1
    weighed = design.score(values, gap, test_size=10_000)
    assert (weighed.sign_error_max, weighed.environments) == (0, 2)


def test_too_many_pairs_are_refused():
    with pytest.raises(SkipjaxError, match="25,000,000 pairs"):
        Design({"half": np.arange(10_000) % 2})
