"""Posteriors of continuous networks, by Gaussian conditioning and by numerical integration on a grid."""

import numpy as np


def fit_joint_normal(table, parents, do=()):
    """Return the means and covariance of a linear network fitted by least squares, in column order."""
    names = list(table)
    do = dict(do)
    slopes = np.zeros((len(names), len(names)))
    intercepts = np.zeros(len(names))
    variances = np.zeros(len(names))
    for i, name in enumerate(names):
        if name in do:
            intercepts[i] = do[name]
            continue
        design = np.column_stack([np.ones(len(table)), table[list(parents[name])]])
        estimates = np.linalg.lstsq(design, table[name])[0]
        intercepts[i] = estimates[0]
        slopes[i, [names.index(parent) for parent in parents[name]]] = estimates[1:]
        variances[i] = ((table[name] - design @ estimates) ** 2).sum() / (len(table) - design.shape[1])
    total_effects = np.linalg.inv(np.eye(len(names)) - slopes)
    return total_effects @ intercepts, total_effects * variances @ total_effects.T


def condition_normal(means, covariance, evidence):
    """Return the conditional means, covariance and log-density for `evidence`, a mapping from index to value."""
    indices = list(evidence)
    values = np.array(list(evidence.values()), float)
    observed_covariance = covariance[np.ix_(indices, indices)]
    gain = covariance[:, indices] @ np.linalg.inv(observed_covariance)
    residuals = values - means[indices]
    log_density = (
        -(
            residuals @ np.linalg.solve(observed_covariance, residuals)
            + np.linalg.slogdet(2 * np.pi * observed_covariance)[1]
        )
        / 2
    )
    return means + gain @ residuals, covariance - gain @ covariance[indices], log_density


def compute_grid_posterior(network, grids, evidence):
    """Return the posterior on a grid with one axis per unobserved node, and the log-density of `evidence`.

    Only the densities of the CPDs are used. An integer grid holds state indices.
    """
    node_values = dict(zip(grids, np.meshgrid(*grids.values(), indexing="ij", sparse=True), strict=True))
    for node, value in evidence.items():
        node_values[node] = np.array([network.states[node].index(value) if network.states[node] else float(value)])
    log_densities = sum(
        network.models[node].log_density(node_values[node], [node_values[parent] for parent in network.parents[node]])
        for node in node_values
    )
    weights = np.exp(log_densities - log_densities.max())
    volume = np.prod([grid[1] - grid[0] for grid in grids.values()])
    return weights / weights.sum(), log_densities.max() + np.log(weights.sum() * volume)


def compute_moments(weights, grid, axis):
    marginal = np.moveaxis(weights, axis, 0).reshape(len(grid), -1).sum(axis=1)
    mean = marginal @ grid
    return mean, np.sqrt(marginal @ (grid - mean) ** 2)
