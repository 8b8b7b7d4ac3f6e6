"""Reference implementations of conditional independence tests and constraint-based skeleton searches."""

from functools import cache
from itertools import combinations

import numpy as np
from scipy import stats


def compute_test_statistic(rows, x, y, given=(), pearson=False, adjusted=False):
    """Return the statistic and degrees of freedom. `rows` is an integer array [row, variable]; -1 is missing."""
    n_states = [len(set(column) - {-1}) for column in rows.T.tolist()]
    rows = rows[(rows[:, [x, y, *given]] >= 0).all(axis=1)]
    strata = np.unique(rows[:, list(given)], axis=0, return_inverse=True)[1] if given else np.zeros(len(rows))
    statistic = dof = 0
    for stratum in np.unique(strata):
        counts = stats.contingency.crosstab(*rows[strata == stratum][:, [x, y]].T).count
        expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
        ratios = np.where(counts, counts / expected, 1)
        statistic += ((counts - expected) ** 2 / expected if pearson else 2 * counts * np.log(ratios)).sum()
        dof += (counts.shape[0] - 1) * (counts.shape[1] - 1)
    return statistic, dof if adjusted else (n_states[x] - 1) * (n_states[y] - 1) * np.prod([n_states[z] for z in given])


def build_p_value_function(rows, rows_per_dof, adjusted=False):
    """Return a function (x, y, given) -> G-squared p-value, or None if the sample is too small for the test."""
    n_states = rows.max(axis=0) + 1

    @cache
    def p_value(x, y, given):
        if given and len(rows) < rows_per_dof * (n_states[x] - 1) * (n_states[y] - 1) * n_states[list(given)].prod():
            return None
        statistic, dof = compute_test_statistic(rows, x, y, given, adjusted=adjusted)
        return stats.chi2.sf(statistic, dof) if dof else 1.0

    return lambda x, y, given=(): p_value(min(x, y), max(x, y), tuple(sorted(given)))


def list_subsets(members, sizes):
    return [subset for size in sizes for subset in combinations(members, size)]


def run_bnsvo(rows, p_value, alpha, depth, improved):
    """Return the BNSVO skeleton and the conditioning set size of each test performed."""
    n = rows.shape[1]
    orders = []
    information = [
        [compute_test_statistic(rows, *sorted((x, y)))[0] if x != y else 0 for y in range(n)] for x in range(n)
    ]
    rankings = [sorted(set(range(n)) - {x}, key=lambda y, x=x: (information[x][y], y)) for x in range(n)]
    adjacent = [list(row) for row in rankings]
    for x in range(n):
        for y in list(adjacent[x]):
            index = adjacent[x].index(y)
            stronger = adjacent[x][index + 1 :][::-1]
            weaker = adjacent[x][:index][::-1]
            candidates = stronger + weaker
            conditioning_sets = [(), *list_subsets(stronger if depth else stronger[:1], [1])]
            for size in range(2, len(candidates) + 1):
                conditioning_sets += list_subsets(candidates if size <= depth else candidates[:size], [size])
            for given in conditioning_sets:
                if (p := p_value(x, y, given)) is not None:
                    orders.append(len(given))
                    if p > alpha:
                        adjacent[x].remove(y)
                        if improved and rankings[y].index(x) + 1 < n / 2 and x in adjacent[y]:
                            adjacent[y].remove(x)
                        break
    return {frozenset((x, y)) for x in range(n) for y in adjacent[x]}, orders


def run_mmpc(n, p_value, alpha):
    """Return the MMPC skeleton. Each step retests every subset, also against variables already selected."""

    def find_neighbors(x):
        selected = []
        max_p_values = dict.fromkeys(set(range(n)) - {x}, 0.0)
        while True:
            for given in list_subsets(selected, range(len(selected) + 1)):
                if not set(given) <= set(max_p_values):
                    continue
                for y in set(max_p_values) - set(given):
                    max_p_values[y] = max(max_p_values[y], p_value(x, y, given) or 0)
                    if max_p_values[y] > alpha:
                        del max_p_values[y]
            selected = [y for y in selected if y in max_p_values]
            if not (remaining := set(max_p_values) - set(selected)):
                return selected
            selected.append(min(remaining, key=max_p_values.get))

    neighbor_lists = [find_neighbors(x) for x in range(n)]
    return {frozenset((x, y)) for x in range(n) for y in neighbor_lists[x] if x in neighbor_lists[y]}
