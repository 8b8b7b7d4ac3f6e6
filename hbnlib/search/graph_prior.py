"""An empirical Bayes prior over graphs, estimated from a preliminary graph.

A penalty of ln(n_variables) per arc corresponds to n_variables / 2 expected edges, distributed uniformly. Real
networks deviate in three ways, and the prior models each to the extent that the preliminary graph shows it:

- Density: they have more edges.
- Hubs, such as a regulator of many genes or a trait with many causes. Each variable has gamma-distributed rates of
  children and of parents. Its posterior mean rate is linear in the number of its other arcs.
- Transitivity: two variables with a common neighbor are more likely to be adjacent.
"""

import math
from collections.abc import Callable

import numpy as np


def estimate_graph_prior(arcs: np.ndarray, allowed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the log prior terms of a family score: one per arc [child, parent], and one per number of parents."""
    n = len(arcs)
    n_children = arcs.sum(axis=1)
    out_log_rates = _compute_log_rate_ratios(n_children[allowed.any(axis=1)], n)
    in_log_rates = _compute_log_rate_ratios(arcs.sum(axis=0)[allowed.any(axis=0)], n)
    log_density = np.log(max(2 * arcs.sum() / n, 1))
    arc_log_prior = log_density + out_log_rates[n_children - arcs.T] + _compute_transitivity_log_ratios(arcs)
    size_log_prior = np.append(0, in_log_rates.cumsum())
    return arc_log_prior, size_log_prior


def _compute_transitivity_log_ratios(arcs: np.ndarray) -> np.ndarray:
    """Return the log ratio of the edge probability to its average for pairs with a common neighbor, and else 0."""
    edges = arcs | arcs.T
    has_common_neighbor = np.array([edges[neighbors].any(axis=0) for neighbors in edges])
    np.fill_diagonal(has_common_neighbor, False)
    # smoothed by one pseudo-edge in both the observed and the expected count
    ratio = ((edges & has_common_neighbor).sum() + 2) / (has_common_neighbor.sum() * edges.mean() + 2)
    return has_common_neighbor * np.float32(np.log(max(ratio, 1)))


def _compute_log_rate_ratios(degrees: np.ndarray, n: int) -> np.ndarray:
    """Return the log ratio of a variable's arc rate to the average rate, given 0 to `n` - 1 other arcs."""
    if not degrees.any():
        return np.zeros(n)
    mean = degrees.mean()
    overdispersion = max(degrees.var() - mean, 0) / mean**2  # relative to a Poisson distribution
    return np.log((1 + overdispersion * np.arange(n)) / (1 + overdispersion * mean))


def estimate_sparsity_penalty(score_family: Callable[[int, tuple[int, ...]], float], arcs: np.ndarray) -> float:
    """Return the increase of the arc penalty ln(n_variables): 0, unless the graph is sparser than it assumes.

    The total penalty is the log odds against an edge, counting only the arcs whose gain exceeds that penalty.
    """
    if arcs.sum() >= len(arcs):  # not sparse, so no family needs to be scored
        return 0.0
    gains = []
    for parent, child in np.argwhere(arcs).tolist():
        parents = tuple(np.flatnonzero(arcs[:, child]).tolist())
        other_parents = tuple(v for v in parents if v != parent)
        gains.append(score_family(child, parents) - score_family(child, other_parents))
    for kept_count, gain in enumerate(sorted(gains, reverse=True)):
        penalty = math.log((len(arcs) - 1) / (2 * kept_count + 1))
        if gain <= penalty:
            return max(penalty, 0.0)
    return 0.0
