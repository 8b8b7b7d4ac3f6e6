"""The kernels of the approximate score, against numpy, scipy and finite differences."""

import numba
import numpy as np
import pytest
from scipy.special import logsumexp, ndtr

import hbnlib as hb
from hbnlib.cpds.scoring.arithmetic import approximate_exp, approximate_log
from hbnlib.cpds.scoring.multinomial_logit import _evaluate_logit
from hbnlib.cpds.scoring.ordered_probit import _evaluate_probit
from hbnlib.experiments import simulated
from hbnlib.utils.constants import COEFFICIENT_PRIOR_PRECISION

ROW_COUNT = 1500
rng = np.random.default_rng(0)
COLUMNS = np.vstack([np.ones(ROW_COUNT), rng.normal(size=(2, ROW_COUNT))]).astype(np.float32)
WEIGHTS = rng.uniform(0.5, 2, ROW_COUNT).astype(np.float32)
CODES = rng.integers(4, size=ROW_COUNT)


def test_approximate_log_and_exp_match_numpy():
    evaluate = numba.njit(lambda x: (approximate_exp(x), approximate_log(np.float32(np.exp(x)))))
    points = np.linspace(-50, 50, 999, dtype=np.float32)
    exponentials, logarithms = np.transpose([evaluate(x) for x in points])
    assert exponentials == pytest.approx(np.exp(points.astype(float)), rel=1e-5, abs=0)
    assert logarithms == pytest.approx(points, abs=1e-5)


def compute_logit_log_posterior(point):
    logits = np.vstack([point.reshape(3, 3) @ COLUMNS, np.zeros(ROW_COUNT)])
    return (
        WEIGHTS @ (logits[CODES, range(ROW_COUNT)] - logsumexp(logits, axis=0))
        - COEFFICIENT_PRIOR_PRECISION / 2 * point @ point
    )


def compute_probit_log_posterior(point):
    cdf = ndtr(np.r_[-np.inf, point[:3], np.inf][:, None] - point[3:] @ COLUMNS[1:])
    return (
        WEIGHTS @ np.log(np.diff(cdf, axis=0)[CODES, range(ROW_COUNT)])
        - COEFFICIENT_PRIOR_PRECISION / 2 * point[3:] @ point[3:]
    )


@pytest.mark.parametrize(
    ("kernel", "child", "naive", "estimates"),
    [
        (
            _evaluate_logit,
            (np.arange(3)[:, None] == CODES).astype(np.float32),
            compute_logit_log_posterior,
            rng.normal(0, 0.3, (3, 3)),
        ),
        (
            _evaluate_probit,
            CODES.astype(np.uint32),
            compute_probit_log_posterior,
            np.array([[-0.9, 0.1, 0.6, 0.3, -0.2]]),
        ),
    ],
)
def test_newton_step_matches_finite_differences(kernel, child, naive, estimates):
    point = estimates.ravel()
    offsets = 1e-4 * np.eye(estimates.size)

    def compute_gradient(parameters):
        return np.array([naive(parameters + offset) - naive(parameters - offset) for offset in offsets]) / 2e-4

    information = (
        np.array([compute_gradient(point - offset) - compute_gradient(point + offset) for offset in offsets]) / 2e-4
    )
    value, _, (step, decrements) = kernel(child, 0.0, WEIGHTS, COLUMNS, estimates)
    assert value == pytest.approx(naive(point), abs=0.02)
    assert step == pytest.approx(np.linalg.solve(information, compute_gradient(point)), abs=1e-3)
    assert decrements.sum() == pytest.approx(step @ compute_gradient(point), rel=1e-3)


def test_learn_refinement_is_independent_of_n_jobs():
    table = simulated(6000, columns=10, effects="curved", discrete=0.4)(0)[0]
    serial, parallel = (hb.learn(table, n_jobs=n_jobs) for n_jobs in (1, 3))
    assert serial.edges.equals(parallel.edges) and serial.stats.score == parallel.stats.score
