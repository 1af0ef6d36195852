import jax
import numpy as np
import pytest
from scipy import ndimage, stats

from skipjax import measures
from skipjax.errors import SkipjaxError


def with_singular_values(values, rows, seed=0):
    generator = np.random.default_rng(seed)
    left, right = (np.linalg.qr(generator.standard_normal((size, len(values))))[0] for size in (rows, len(values)))
    return (left * values) @ right.T


SPECTRA = {
    "dense edge": np.linspace(0, 1, 200) ** 0.2,
    "close pair": np.r_[1, 0.9995, np.linspace(0, 0.99, 198)],
    "orthogonal": np.ones(200),
    "rank one": np.r_[3, np.zeros(199)],
    "tiny": np.linspace(0, 1e-25, 200),
    "huge": np.linspace(0, 1e25, 200),
    "zero": np.zeros(200),
}


@pytest.mark.parametrize("norm", [measures.spectral_norm, jax.jit(measures.spectral_norm)], ids=["host", "jit"])
@pytest.mark.parametrize("name", SPECTRA)
def test_spectral_norm_is_right_to_four_digits(norm, name):
    kernel = with_singular_values(SPECTRA[name], 300).astype(np.float32)
    assert float(norm(kernel)) == pytest.approx(SPECTRA[name].max(), rel=1e-4, abs=0)


def test_spectral_norms_gradient_is_the_top_singular_pair():
    kernel = with_singular_values(np.r_[2, np.linspace(0, 1, 39)], 50).astype(np.float32).T
    left, _, right = np.linalg.svd(np.float64(kernel))
    np.testing.assert_allclose(
        jax.jit(jax.grad(measures.spectral_norm))(kernel), np.outer(left[:, 0], right[0]), atol=1e-4
    )


@pytest.mark.parametrize(("shape", "size", "groups"), [((3, 2, 2, 4), (5, 4), 2), ((3, 34, 35), (4,), 1)])
def test_operator_norm_is_the_norm_of_the_convolutions_matrix(shape, size, groups, random):
    kernel, (channels, units) = random(*shape), shape[-2:]
    images = np.eye(np.prod(size)).reshape(-1, *size)

    def block(channel, unit):
        if channel // channels != unit // (units // groups):
            return np.zeros((len(images),) * 2)
        taps = np.float64(kernel[..., channel % channels, unit])
        return np.array([ndimage.correlate(image, taps, mode="wrap").ravel() for image in images])

    matrix = np.block([[block(channel, unit) for unit in range(units)] for channel in range(channels * groups)])
    assert measures.operator_norm(kernel, size, groups) == pytest.approx(np.linalg.norm(matrix, 2), rel=1e-4)


def test_operator_norm_refuses_what_does_not_fit(random):
    with pytest.raises(SkipjaxError, match="window"):
        measures.operator_norm(random(3, 3, 2, 2), (8,))
    with pytest.raises(SkipjaxError, match="groups"):
        measures.operator_norm(random(3, 3, 2, 2), 8, groups=3)


@pytest.mark.parametrize("alpha", [2.5, 4.0])
def test_power_law_exponent_recovers_a_planted_tail(alpha):
    tail = stats.pareto(alpha - 1).ppf((np.arange(150) + 0.5) / 150)
    kernel = with_singular_values(np.sqrt(np.r_[tail, np.linspace(0.01, 0.99, 100)]), 260)
    assert measures.power_law_exponent(kernel) == pytest.approx(alpha, rel=0.03)


def test_power_law_exponent_matches_scipys_fit(random):
    kernel = random(2, 30, 20) * random(30, 1)
    values = np.sort(np.linalg.svd(np.float64(kernel), compute_uv=False) ** 2, axis=None)
    fits = []
    for start, smallest in enumerate(values[:-1]):
        shape = stats.pareto.fit(values[start:], floc=0, fscale=smallest)[0]
        below = np.arange(len(values) - start) / (len(values) - start)
        fits.append((np.abs(stats.pareto.cdf(values[start:], shape, scale=smallest) - below).max(), shape + 1))
    assert measures.power_law_exponent(kernel) == pytest.approx(min(fits)[1])


def test_power_law_exponent_is_nan_where_there_is_nothing_to_fit(random):
    assert np.isnan([measures.power_law_exponent(k) for k in (random(50, 3), np.eye(20), np.zeros((20, 20)))]).all()
