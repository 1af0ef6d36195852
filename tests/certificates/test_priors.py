import dataclasses

import jax
import numpy as np
import pytest

from skipjax.certificates.priors import divide, make_prior
from skipjax.certificates.study import CertificateStudy
from skipjax.data import DataSpec
from skipjax.data.dataset import Split
from skipjax.training.steps import Task


@pytest.fixture(scope="module")
def data():
    return DataSpec(name="fashion-mnist-sample", resize=4, train_size=64, test_size=16).load()


def replaced(data, rows):
    """The data with other examples in these rows, in the test set, and behind its scaling."""
    x, y = data.train.x.copy(), data.train.y.copy()
    x[rows], y[rows] = 255 - x[rows], 9 - y[rows]
    return dataclasses.replace(data, train=Split(x, y), test=Split(x, y), mean=data.mean + 9, std=data.std * 2)


def seen_by_the_prior(data, share):
    own = divide(data, share, seed=0)[0]
    return np.hstack([np.ravel(leaf) for leaf in jax.tree.leaves((own.splits, own.mean, own.std))])


@pytest.mark.parametrize("share", [0, 0.25])
def test_nothing_that_the_prior_is_given_depends_on_the_bounds_examples(data, share):
    numbered = dataclasses.replace(data, train=Split(data.train.x, np.arange(64)))
    for_bound = divide(numbered, share, seed=0)[1].y
    assert len(set(for_bound)) == 64 * (1 - share)
    np.testing.assert_array_equal(seen_by_the_prior(replaced(data, for_bound), share), seen_by_the_prior(data, share))
    moved = seen_by_the_prior(replaced(data, np.arange(64)), share) != seen_by_the_prior(data, share)
    assert moved.any() == bool(share)


def test_norm_parameters_are_in_the_prior_and_batch_statistics_are_frozen(data):
    study = CertificateStudy.from_dict({"model": {"width": 4, "depth": 2, "batch_norm": True}, "prior": {"share": 0}})
    task = Task(study.model.build(10), divide(data, 0, 0)[0], study.training)
    classifier, prior = make_prior(study, task, 1, None)
    assert prior.std == {
        "layer_0": {"kernel": 0.25, "bias": 0.25},
        "layer_1": {"kernel": 0.5, "bias": 0.25},
        "norm_0": {"scale": 0.25, "bias": 0.25},
    }
    forward = jax.jit(classifier)
    np.testing.assert_allclose(forward(prior.mean, data.train.x)[:1], forward(prior.mean, data.train.x[:1]), atol=1e-6)
