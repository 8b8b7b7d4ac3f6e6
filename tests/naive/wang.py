"""Literal reference implementation of the method of Wang, Li and Hou. Rows are tuples; -1 is a missing value."""

from collections import Counter
from itertools import combinations
from math import log, log2, prod
from statistics import NormalDist, fmean, pstdev

import networkx as nx


def run_gibbs_sweep(values, configurations, labels, n_states, shared, draws):
    """Equations 1 to 3, with every statistic recomputed for every row. `draws=None` takes the most probable label."""
    labels = list(labels)
    n = len(values)
    marginal_normal = NormalDist(fmean(values), pstdev(values))
    for row, (x, u) in enumerate(zip(values, configurations, strict=True)):
        weights = []
        for k in range(n_states):
            n_u = list(configurations).count(u)
            prior = list(zip(configurations, labels, strict=True)).count((u, k)) / n_u
            prior = prior or (1 / n) / (n_u + labels.count(k) / n)
            cell = [values[r] for r in range(n) if labels[r] == k and (shared or configurations[r] == u)]
            normal = (
                NormalDist(fmean(cell), max(pstdev(cell), 0.05 * marginal_normal.stdev))
                if len(cell) > 1
                else marginal_normal
            )
            weights.append(prior * normal.pdf(x))
        if draws is None:
            labels[row] = max(range(n_states), key=lambda k: (weights[k], k == labels[row]))
        else:
            labels[row] = next(k for k in range(n_states) if draws[row] <= sum(weights[: k + 1]) / sum(weights))
    return labels


def select_complete_rows(rows, variables):
    return [row for row in rows if all(row[v] >= 0 for v in variables)]


def count_configurations(rows, variables):
    return Counter(tuple(row[v] for v in variables) for row in rows)


def compute_entropy(rows, variables):
    return -sum(count / len(rows) * log2(count / len(rows)) for count in count_configurations(rows, variables).values())


def compute_information(rows, i, j, given=()):
    rows = select_complete_rows(rows, [i, j, *given])
    return (
        compute_entropy(rows, [i, *given])
        + compute_entropy(rows, [j, *given])
        - compute_entropy(rows, [i, j, *given])
        - compute_entropy(rows, given)
    )


def n_states(rows, v):
    return max(row[v] for row in rows) + 1


def compute_corrected_information(rows, i, j, given=()):
    rows = select_complete_rows(rows, [i, j, *given])
    dof = 0
    for configuration in count_configurations(rows, given):
        stratum = [row for row in rows if tuple(row[v] for v in given) == configuration]
        dof += (len(count_configurations(stratum, [i])) - 1) * (len(count_configurations(stratum, [j])) - 1)
    return compute_information(rows, i, j, given) - dof / (2 * len(rows) * log(2))


def compute_description_length(rows, child, parents):
    """Equation 4 for one family, in natural logarithms."""
    parameter_count = (n_states(rows, child) - 1) * prod(n_states(rows, v) for v in parents)
    negative_log_likelihood = (
        len(rows) * log(2) * (compute_entropy(rows, [child, *parents]) - compute_entropy(rows, parents))
    )
    return log(len(rows)) / 2 * parameter_count + negative_log_likelihood


def compute_predictive_power(rows, source, target, given):
    def count_correct(predictors):
        counts = count_configurations(rows, [*predictors, target])
        return sum(
            max(n for cell, n in counts.items() if cell[:-1] == c) for c in count_configurations(rows, predictors)
        )

    rows = select_complete_rows(rows, [source, target, *given])
    return count_correct([*given, source]) / count_correct(given) - 1


def learn_skeleton(rows, edges, epsilon, measure, order):
    graph = nx.Graph(edges)
    graph.add_nodes_from(range(len(rows[0])))
    graph.add_edges_from([(i, j) for i, j in combinations(graph, 2) if measure(rows, i, j) > epsilon])

    def find_cut_set(i, j):
        paths = [path for path in nx.all_simple_paths(graph, i, j) if len(path) > 2]
        return sorted(min({path[1] for path in paths}, {path[-2] for path in paths}, key=len))

    def sort_edges():
        by_column = sorted(map(sorted, graph.edges))
        return by_column if order == "columns" else sorted(by_column, key=lambda edge: measure(rows, *edge))

    for i, j in sort_edges():
        cut = find_cut_set(i, j)
        best = min(cut, key=lambda s: measure(rows, i, j, [s]), default=None)
        if any(measure(rows, i, j, given) < epsilon for s in cut for given in ([s], list({best, s}))):
            graph.remove_edge(i, j)
    for i, j in sort_edges():
        if measure(rows, i, j, find_cut_set(i, j)) < epsilon:
            graph.remove_edge(i, j)
    return graph


def orient_edges(rows, graph, delta, rule, break_tie):
    """Orient colliders, then the remaining edges by `rule`, which is "mdl" or "power"."""
    dag = nx.empty_graph(graph, nx.DiGraph)
    for i, j in combinations(sorted(graph), 2):
        if graph.has_edge(i, j):
            continue
        for m in sorted(nx.common_neighbors(graph, i, j)):
            is_acyclic = nx.is_directed_acyclic_graph(nx.DiGraph([*dag.edges, (i, m), (j, m)]))
            if is_acyclic and compute_information(rows, i, j, [m]) / compute_information(rows, i, j) > 1 + delta:
                dag.add_edges_from([(i, m), (j, m)])

    def score_direction(a, b):
        if rule == "mdl":
            return -compute_description_length(rows, b, [*dag.pred[b], a]) - compute_description_length(
                rows, a, [*dag.pred[a]]
            )
        blankets = {*graph[a], *graph[b], *(p for child in [*dag[a], *dag[b]] for p in dag.pred[child])}
        return compute_predictive_power(rows, a, b, sorted(blankets - {a, b}))

    for i, j in sorted(map(sorted, graph.edges)):
        if not dag.has_edge(i, j) and not dag.has_edge(j, i):
            score_difference = score_direction(i, j) - score_direction(j, i)
            a, b = (i, j) if (score_difference > 0 if abs(score_difference) > 1e-9 else break_tie()) else (j, i)
            dag.add_edge(*((b, a) if nx.has_path(dag, b, a) else (a, b)))
    return dag
