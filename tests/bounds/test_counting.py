"""No certificate counts copies or one group's rows as independent, or carries a bound over a plain shift."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

from skipjax import codec
from skipjax.bounds import Prior, certify, certify_compressed, certify_disagreement, certify_held_out
from skipjax.errors import SkipjaxError
from skipjax.posterior import Diagonal


def points(count, seed=0, width=3):
    x = np.random.default_rng(seed).normal(size=(count, width)).astype("f")
    return x, (x[:, 0] + x[:, 1] / 4 > 0).astype(int)


def first_feature(x):
    return np.asarray(x)[:, 0] > 0


def linear(params, x):
    return x @ params[0]


def certified(route, x, y, **options):
    kernel = np.array([[-1, 1], [0, 0], [0, 0]])
    if route == "held-out":
        return certify_held_out(first_feature, (x, y), **options)
    if route == "compression":
        codeword = codec.encode([codec.Quantised(0, 1.0, kernel.astype(np.int8))])
        return certify_compressed(linear, codeword, [kernel], (x, y), **options)
    if route == "disagreement":
        reference = certify_held_out(first_feature, points(500, seed=1))
        return certify_disagreement(lambda x: x[:, 0] > 0.1, first_feature, reference, x, **options)
    mean = [jnp.asarray(kernel, float)]
    return certify(
        linear, Diagonal(mean, 0.1), Prior(mean, 0.1), (x, y), draws=20, prior_is_independent=True, **options
    )


@pytest.mark.parametrize("route", ["held-out", "compression", "disagreement", "stochastic"])
def test_copies_and_groups_count_once(route):
    (x, y), rows = points(100), np.repeat(np.arange(100), 6)
    once, copied = certified(route, x, y), certified(route, x[rows], y[rows])
    assert (copied.bound, copied.examples, copied.set_aside) == (once.bound, 100, 500)
    assert "Copies count once" in copied.statement and "Copies" not in once.statement
    visits = x[rows] + points(600, seed=2)[0] / 1000
    grouped = certified(route, visits, y[rows], groups=[f"patient {row}" for row in rows])
    assert grouped.examples == 100 and "one of a new group" in grouped.statement
    assert certified(route, x[rows], y[rows], repeats="independent").examples == 600


@pytest.mark.parametrize("kind", [list, pd.DataFrame])
def test_copies_of_texts_and_of_a_tables_rows_count_once(kind):
    texts = [f"text {row % 50}" for row in range(300)]
    assert certify_held_out(lambda batch: [0] * len(batch), (kind(texts), [0] * 300)).examples == 50


def test_coarse_inputs_that_repeat_by_chance_all_count():
    x = np.random.default_rng(0).integers(3, size=(1000, 3))
    assert certify_held_out(first_feature, (x, x[:, 0] > 0)).examples == 1000


def test_one_very_common_input_is_asked_about():
    """Counted once, it would hide that the classifier errs on a third of all inputs."""
    x, y = points(900)
    x[:300], y[:300] = 0, 1
    with pytest.raises(SkipjaxError, match="33% of the examples have one and the same input"):
        certify_held_out(first_feature, (x, y))
    assert certify_held_out(first_feature, (x, y), repeats="independent").bound > 1 / 3


@pytest.mark.parametrize("kind", ["generator", "two batches", "with groups", "loader"])
def test_batches_give_what_one_pair_gives(kind):
    x, y = points(300)
    pairs = [(x[start : start + 150], y[start : start + 150]) for start in (0, 150)]
    if kind == "loader":
        torch = pytest.importorskip("torch")
        examples = torch.utils.data.TensorDataset(torch.tensor(x), torch.tensor(y))
        batches = torch.utils.data.DataLoader(examples, batch_size=64, shuffle=True)
    else:
        grouped = [(*pair, np.arange(150) + 150 * number) for number, pair in enumerate(pairs)]
        batches = {"generator": iter(pairs * 2), "two batches": pairs, "with groups": grouped}[kind]
    found, whole = certify_held_out(first_feature, batches), certify_held_out(first_feature, (x, y))
    assert (found.bound, found.errors, found.examples) == (whole.bound, whole.errors, 300)


@pytest.mark.parametrize(("batches", "cause"), [(iter(()), "used up"), ([{"x": 1, "y": 2}] * 3, "a batch is a dict")])
def test_what_is_no_batches_is_refused(batches, cause):
    with pytest.raises(SkipjaxError, match=cause):
        certify_held_out(first_feature, batches)


@pytest.mark.parametrize("width", [3, 200])
@pytest.mark.parametrize(
    "shift",
    [lambda x: x + 0.5, lambda x: 1.6 * x, lambda x: x[x[:, 0] > -0.3], lambda x: np.c_[x[:, :1], x[:, 1:] + 2]],
)
def test_disagreement_refuses_inputs_from_elsewhere(shift, width):
    reference, inputs = certify_held_out(first_feature, points(1000, width=width)), points(2000, 1, width)[0]
    same = certify_disagreement(first_feature, first_feature, reference, inputs)
    assert "labelled examples come from that same distribution too" in same.statement
    with pytest.raises(SkipjaxError, match="not from the distribution of the reference's examples"):
        certify_disagreement(first_feature, first_feature, reference, shift(inputs))


def test_disagreement_raises_no_false_alarm():
    for seed in range(100):
        reference = certify_held_out(first_feature, points(30 + 3 * seed, seed))
        assert certify_disagreement(first_feature, first_feature, reference, points(200, seed + 100)[0]).errors == 0
