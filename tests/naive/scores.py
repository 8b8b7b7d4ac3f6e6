"""Reference implementations of scores and mutual information, on DataFrames."""

import math
from collections import Counter

import numpy as np
import pandas as pd
from scipy.special import logsumexp
from scipy.stats import norm


def count_configurations(table, names, weights=None):
    counts = Counter()
    for row, weight in zip(table[list(names)].to_numpy().tolist(), weights or [1] * len(table), strict=True):
        counts[tuple(row)] += weight
    return counts


def compute_log_likelihood(table, child, parents, weights=None):
    given = count_configurations(table, parents, weights)
    return sum(
        n * math.log(n / given[cell[:-1]])
        for cell, n in count_configurations(table, [*parents, child], weights).items()
    )


def compute_dirichlet_score(table, child, parents, prior, weights=None):
    """Return the log marginal likelihood with pseudocount `prior[state]` in every parent configuration."""
    total_pseudocount = sum(prior.values())
    cell_counts = count_configurations(table, [*parents, child], weights)
    given = count_configurations(table, parents, weights)
    cell_terms = sum(math.lgamma(prior[cell[-1]] + n) - math.lgamma(prior[cell[-1]]) for cell, n in cell_counts.items())
    return cell_terms - sum(math.lgamma(total_pseudocount + n) - math.lgamma(total_pseudocount) for n in given.values())


def score_family(score, table, child, parents, weights=None):
    size = sum(weights or [len(table)])
    states = count_configurations(table, [child], weights)
    r = len(states)
    q = math.prod(table[parent].nunique() for parent in parents)
    if score in ("loglik", "aic", "bic"):
        penalty = {"loglik": 0, "aic": 1, "bic": math.log(size) / 2}[score]
        return compute_log_likelihood(table, child, parents, weights) - penalty * q * (r - 1)
    if score in ("k2", "bdeu"):
        return compute_dirichlet_score(
            table, child, parents, {s: 1 if score == "k2" else 1 / (q * r) for (s,) in states}, weights
        )
    priors = [{s: pseudocount for (s,) in states} for pseudocount in (1 / 32, 1 / 4, 1)]
    priors.append({s: 8 * r * (n + 1) / (size + r) for (s,), n in states.items()})
    average = logsumexp(
        [compute_dirichlet_score(table, child, parents, prior, weights) for prior in priors]
    ) - math.log(4)
    return average - len(parents) * math.log(table.shape[1]) - (q - 1) * (0.2 + 3 * (q - 1) / size)


def score_graph(score, dag, table, weights=None):
    return sum(score_family(score, table, child, list(dag.pred[child]), weights) for child in dag)


def compute_information(table, a, b, given=()):
    return (compute_log_likelihood(table, a, [*given, b]) - compute_log_likelihood(table, a, given)) / len(table)


def compute_rank_linear_gain(table, child, parents):
    """Return the log-likelihood gain of regressing `child` on `parents`, after rank-based inverse normal transforms."""

    def build_features(column):
        if column.dtype == "category":
            return pd.get_dummies(column, drop_first=True).to_numpy(float)
        return norm.ppf((column.rank() - 0.5) / len(column))[:, None]

    y = build_features(table[child])[:, 0]
    design = np.hstack([np.ones((len(y), 1)), *(build_features(table[parent]) for parent in parents)])
    residuals = y - design @ np.linalg.lstsq(design, y)[0]
    return -len(y) / 2 * math.log(residuals.var() / y.var())
