import numpy as np
import pytest
from scipy import optimize, special, stats

from hbnlib.statistics.mixtures import build_histogram, fit_mixture


def select_mixture_by_bic(bins):
    return max((fit_mixture(bins, n_components) for n_components in range(1, 7)), key=lambda mixture: mixture.bic)


def sample_mixture(weights, means, standard_deviations, n_rows=4000, seed=0):
    rng = np.random.default_rng(seed)
    component = rng.choice(len(weights), n_rows, p=weights)
    return rng.normal(np.take(means, component), np.broadcast_to(standard_deviations, len(weights))[component])


def compute_log_likelihood(values, weights, means, standard_deviations):
    return special.logsumexp(stats.norm.logpdf(values[:, None], means, standard_deviations), b=weights, axis=1).sum()


def test_fit_mixture_single_component_matches_moments():
    values = sample_mixture([0.3, 0.7], [0, 4], 1)
    mixture = fit_mixture(build_histogram(values), 1)
    assert (mixture.means[0], mixture.spreads[0]) == pytest.approx((values.mean(), values.std()))
    assert mixture.bic == pytest.approx(
        compute_log_likelihood(values, 1, values.mean(), values.std()) - np.log(len(values))
    )


@pytest.mark.parametrize("shared", [True, False])
def test_fit_mixture_matches_direct_optimization(shared):
    values = sample_mixture([0.3, 0.7], [0, 4], [0.6, 1.2])

    def compute_loss(parameters):
        weight = special.expit(parameters[0])
        return -compute_log_likelihood(values, [weight, 1 - weight], parameters[1:3], np.exp(parameters[3:]))

    optimum = optimize.minimize(compute_loss, [0, 0, 4, 0] if shared else [0, 0, 4, 0, 0])
    mixture = fit_mixture(build_histogram(values), 2, shared_variance=shared)
    exact = compute_log_likelihood(values, mixture.shares, mixture.means, mixture.spreads)
    assert exact - 1 < mixture.log_likelihood <= exact
    assert exact == pytest.approx(-optimum.fun, abs=0.1)
    assert mixture.means == pytest.approx(optimum.x[1:3], abs=0.01)
    assert mixture.log_likelihood - mixture.bic == pytest.approx(len(optimum.x) * np.log(len(values)) / 2)


@pytest.mark.parametrize("weights", [[1], [0.98, 0.02], [0.05, 0.9, 0.05], [0.25, 0.7, 0.02, 0.03], [0.2] * 5])
def test_fit_mixture_bic_selects_true_component_count(weights):
    assert select_mixture_by_bic(
        build_histogram(sample_mixture(weights, range(len(weights)), 0.22))
    ).n_components == len(weights)


@pytest.mark.parametrize(("factor", "shift"), [(2.54, -40), (1e-200, 0), (1e200, 0), (0.1, 1e4)])
def test_fit_mixture_affine_equivariance(factor, shift):
    values = sample_mixture([0.2, 0.5, 0.3], [0, 30, 70], 6).round()
    original = select_mixture_by_bic(build_histogram(values))
    scaled = select_mixture_by_bic(build_histogram(values * factor + shift))
    assert (scaled.means - shift) / factor == pytest.approx(original.means, abs=1e-6)
    assert scaled.separation == pytest.approx(original.separation)
    assert (scaled.most_probable(values * factor + shift) == original.most_probable(values)).all()


def test_build_histogram_with_weights_and_missing_values():
    values = sample_mixture([0.4, 0.6], [0, 3], 1, n_rows=300)
    repeats = np.arange(300) % 3 + 1
    repeated = fit_mixture(build_histogram(values.repeat(repeats)), 2)
    weighted = fit_mixture(build_histogram(np.append(values, np.nan), np.append(repeats, 5.0)), 2)
    assert weighted.bic == pytest.approx(repeated.bic)
    assert weighted.means == pytest.approx(repeated.means)


def test_compute_posteriors_matches_bayes_rule():
    mixture = fit_mixture(build_histogram(sample_mixture([0.4, 0.6], [0, 3], [0.5, 1])), 2, shared_variance=False)
    joint = mixture.shares * stats.norm.pdf(1.1, mixture.means, mixture.spreads)
    expected = np.array([joint / joint.sum(), mixture.shares, [0, 1]])
    assert mixture.posteriors(np.array([1.1, np.nan, 1e6])) == pytest.approx(expected)


@pytest.mark.parametrize("values", [[3.0], [3.0, 3.0], [0.0, 1.0], [0.0] * 99 + [1e9]])
@pytest.mark.parametrize("shared", [True, False])
def test_fit_mixture_finite_for_repeated_values(values, shared):
    mixture = fit_mixture(build_histogram(np.array(values)), 4, shared_variance=shared)
    assert np.isfinite([*mixture.means, *np.log(mixture.spreads), *np.log(mixture.shares), mixture.bic]).all()


def test_build_histogram_rejects_all_missing():
    with pytest.raises(ValueError, match="at least one value"):
        build_histogram(np.array([np.nan]))
