"""The estimates of the marginal likelihood, against exact enumeration and closed forms."""

from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from naive.bayesian import compute_exact_marginal_likelihood, generate_dependent_table
from scipy.special import gammaln

import hbnlib as hb
from hbnlib.fitting.em import IncompleteFamilies
from hbnlib.inference.factors import Factors
from hbnlib.papers.heckerman import compute_laplace

METHODS = ("cheeseman-stutz", "laplace", "annealing")
SMALL_TABLE = generate_dependent_table(0, n_columns=3, n_rows=6)


def fit_latent_class_model(table, n_states, prior):
    return hb.fit([("H", column) for column in table], table, hidden={"H": n_states}, prior=prior)


def make_separated_table():
    """Return two classes of 60 and 40 rows, which twelve columns identify with near certainty."""
    rng = np.random.default_rng(0)
    classes = np.repeat([0, 1], [60, 40])
    return pd.DataFrame((rng.random((100, 12)) < 0.04) ^ classes[:, None].astype(bool)).add_prefix("x"), classes


@pytest.mark.parametrize(
    ("n_states", "prior", "missing_rate"),
    [(2, hb.priors.BDeu(0.5), 0), (3, hb.priors.BDeu(5), 0), (2, hb.priors.K2(), 0.1), (1, hb.priors.BDeu(1), 0.3)],
)
def test_annealing_matches_enumeration(n_states, prior, missing_rate):
    table = SMALL_TABLE.mask(np.random.default_rng(0).random(SMALL_TABLE.shape) < missing_rate)
    network = hb.fit([("H", "a"), ("H", "b"), ("b", "c")], table, hidden={"H": n_states}, prior=prior)
    estimate = hb.estimate_marginal_likelihood(network, table, runs=200, steps=100)
    assert estimate.standard_error < 0.1
    assert estimate.score == pytest.approx(
        compute_exact_marginal_likelihood(network, table), abs=3 * estimate.standard_error
    )


def test_annealing_standard_error_matches_variation_over_seeds():
    network = fit_latent_class_model(SMALL_TABLE, 2, hb.priors.BDeu(4))
    estimates = [hb.estimate_marginal_likelihood(network, SMALL_TABLE, steps=30, seed=seed) for seed in range(20)]
    scores, errors = np.transpose(estimates)
    assert scores.std() / errors.mean() == pytest.approx(1, abs=0.4)


def test_annealing_warns_if_weights_degenerate():
    table, _ = make_separated_table()
    with pytest.warns(RuntimeWarning, match="Increase steps=2"):
        hb.estimate_marginal_likelihood(fit_latent_class_model(table, 2, "k2"), table, steps=2)


@pytest.mark.parametrize("method", ["cheeseman-stutz", "annealing"])
def test_estimate_counts_both_labelings_of_separated_classes(method):
    table, classes = make_separated_table()
    network = fit_latent_class_model(table, 2, "k2")
    one_labeling = hb.score(network.dag, table.assign(H=classes), score="k2")
    estimate = hb.estimate_marginal_likelihood(network, table, method=method, steps=500)
    assert estimate.score == pytest.approx(one_labeling + np.log(2), abs=0.01 + 3 * estimate.standard_error)


@pytest.mark.parametrize("method", ["cheeseman-stutz", "laplace"])
def test_estimate_does_not_count_permutations_of_identical_states(method):
    network = fit_latent_class_model(SMALL_TABLE, 3, hb.priors.BDeu(2000))  # so strong that the mode is symmetric
    estimate = hb.estimate_marginal_likelihood(network, SMALL_TABLE, method=method)
    assert estimate.score == pytest.approx(compute_exact_marginal_likelihood(network, SMALL_TABLE), abs=0.05)


def test_annealing_escapes_empty_states_under_sparse_prior():
    table = hb.datasets.college_plans()[["SES", "IQ", "PE", "CP"]]
    network = fit_latent_class_model(table, 2, hb.priors.BDeu(0.1))
    expected = hb.estimate_marginal_likelihood(network, table, method="laplace")
    assert hb.estimate_marginal_likelihood(network, table, runs=16).score == pytest.approx(expected.score, abs=1.5)


def test_estimate_does_not_count_permutations_that_change_prior():
    table, _ = make_separated_table()
    network = fit_latent_class_model(table, 2, hb.priors.BDe(fit_latent_class_model(table, 2, "k2"), ess=5))
    estimate = hb.estimate_marginal_likelihood(network, table, method="cheeseman-stutz")
    assert estimate.score == pytest.approx(network.posterior.score, abs=0.01)


def test_laplace_matches_stirling_series_for_one_distribution():
    counts = np.array([30, 12, 0])
    prior = np.array([0.5, 2, 0.3])
    codes = np.repeat([0, 1, 2], counts)[None].astype(np.int16)
    data = IncompleteFamilies(Factors.from_families([3], [[0]]), codes, None, 100)
    posterior = prior + counts

    def compute_stirling(x):
        return (x - 0.5) * np.log(x) - x + np.log(2 * np.pi) / 2

    log_beta = gammaln(prior).sum() - gammaln(prior.sum())
    expected = compute_stirling(posterior).sum() - compute_stirling(posterior.sum()) - log_beta
    assert compute_laplace(data, prior, posterior / posterior.sum()) == pytest.approx(expected, abs=1e-6)


def test_laplace_matches_annealing_on_identifiable_model():
    table = hb.datasets.college_plans()[["SES", "IQ", "PE", "CP"]].sample(500, random_state=0)
    network = fit_latent_class_model(table, 2, "k2")
    expected = hb.estimate_marginal_likelihood(network, table, steps=600)
    assert expected.standard_error < 0.3
    actual = hb.estimate_marginal_likelihood(network, table, method="laplace")
    assert actual.score == pytest.approx(expected.score, abs=0.1 + 3 * expected.standard_error)


@pytest.mark.parametrize("method", METHODS)
def test_estimate_is_exact_for_complete_weighted_rows(method):
    students = hb.datasets.college_plans()
    network = hb.fit([("PE", "CP")], students, prior="bdeu")
    actual = hb.estimate_marginal_likelihood(
        network, students.value_counts().reset_index(), weights="count", method=method
    )
    assert actual == pytest.approx((hb.score([("PE", "CP")], students, score="bdeu"), 0))


@pytest.mark.parametrize(
    ("fit_options", "options", "message"),
    [
        ({"prior": None}, {}, "pseudocount of 0"),
        ({"nodes": "linear"}, {}, "fitted CPT at every node"),
        ({}, {"method": "laplas"}, "Did you mean 'laplace'"),
        ({}, {"runs": 1}, "runs"),
        ({}, {"steps": 0}, "steps"),
    ],
)
def test_estimate_rejects_invalid_arguments(fit_options, options, message):
    network = hb.fit([("a", "b")], SMALL_TABLE, **fit_options)
    with pytest.raises(ValueError, match=message):
        hb.estimate_marginal_likelihood(network, SMALL_TABLE, **options)


def test_laplace_rejects_too_many_parameters():
    network = hb.fit([("H", "a"), ("H", "b"), ("a", "b")], SMALL_TABLE, hidden={"H": 30}, restarts=1)
    with patch("hbnlib.api.marginal_likelihood._MAX_LAPLACE_CELLS", 100), pytest.raises(ValueError, match="annealing"):
        hb.estimate_marginal_likelihood(network, SMALL_TABLE, method="laplace")
