"""Covariate adjustment in linear models: a set is valid if regression on it recovers the total effect."""

from itertools import combinations

import networkx as nx
import numpy as np


def generate_linear_model(dag, rng):
    """Return total effects [cause, outcome] and covariance for random slopes. Nodes must be 0, 1, ..."""
    slopes = nx.to_numpy_array(dag, range(len(dag))) * rng.uniform(0.5, 1.5, (len(dag),) * 2)
    effects = np.linalg.inv(np.eye(len(dag)) - slopes)
    return effects, effects.T @ np.diag(rng.uniform(0.5, 1.5, len(dag))) @ effects


def fit_regression(covariance, treatment, outcome, given):
    """Return the regression coefficient of `treatment` and its asymptotic variance."""
    regressors = [treatment, *given]
    inverse = np.linalg.inv(covariance[np.ix_(regressors, regressors)])
    slopes = inverse @ covariance[regressors, outcome]
    return slopes[0], (covariance[outcome, outcome] - slopes @ covariance[regressors, outcome]) * inverse[0, 0]


def find_valid_sets(effects, covariance, treatment, outcome, latent=()):
    """Map each valid adjustment set to the asymptotic variance of its estimate."""
    others = [v for v in range(len(effects)) if v not in (treatment, outcome, *latent)]
    candidate_sets = (given for size in range(len(others) + 1) for given in combinations(others, size))
    fits = {frozenset(given): fit_regression(covariance, treatment, outcome, given) for given in candidate_sets}
    return {given: fit[1] for given, fit in fits.items() if abs(fit[0] - effects[treatment, outcome]) < 1e-9}


def compute_total_effect(dag, covariance, treatment, outcome):
    """Return the total effect in the linear model on `dag` that is fitted to `covariance`."""
    slopes = np.zeros(covariance.shape)
    for child in dag:
        parents = list(dag.pred[child])
        slopes[parents, child] = np.linalg.solve(covariance[np.ix_(parents, parents)], covariance[parents, child])
    return np.linalg.inv(np.eye(len(dag)) - slopes)[treatment, outcome]
