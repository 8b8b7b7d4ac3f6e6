"""Inference and EM by enumeration of all joint assignments. Nothing here imports hbnlib."""

from itertools import product
from math import lgamma, prod

import numpy as np


def generate_network_parameters(rng, n_nodes, zeros=False):
    """Generate the states, parents and tables of a network, with the nodes in random order."""
    states = {f"v{v}": [f"s{k}" for k in range(rng.choice([1, 2, 2, 3, 3]))] for v in rng.permutation(n_nodes)}
    parents = {f"v{v}": [f"v{p}" for p in rng.permutation(v)[: rng.integers(4)]] for v in range(n_nodes)}
    tables = {}
    for node in states:
        table = rng.dirichlet(np.ones(len(states[node])), [len(states[parent]) for parent in parents[node]])
        table = np.where(zeros & (table < 0.15), 0, table)
        tables[node] = table / table.sum(axis=-1, keepdims=True)
    return states, parents, tables


def get_cell_index(network, node, assignment):
    return tuple(network.states[member].index(assignment[member]) for member in (*network.parents[node], node))


def enumerate_assignments(network, evidence, do=()):
    """Yield each joint assignment that is consistent with `evidence` and `do`, with its probability."""
    fixed = evidence | dict(do)
    choices = [[fixed[node]] if node in fixed else states for node, states in network.states.items()]
    for values in product(*choices):
        assignment = dict(zip(network.states, values, strict=True))
        yield (
            assignment,
            prod(
                network.tables[node][get_cell_index(network, node, assignment)] for node in assignment if node not in do
            ),
        )


def compute_joint(network, targets, evidence, do=()):
    """Return P(targets, evidence) as a flat array, with the last target varying fastest."""
    totals = dict.fromkeys(product(*(network.states[node] for node in targets)), 0.0)
    for assignment, probability in enumerate_assignments(network, evidence, do):
        totals[tuple(assignment[node] for node in targets)] += probability
    return np.array(list(totals.values()))


def compute_expected_counts(network, cases):
    """Return the expected counts of each table and the log-likelihood, for possibly incomplete `cases`."""
    counts = {node: np.zeros(table.shape) for node, table in network.tables.items()}
    log_likelihood = 0.0
    for case in cases:
        completions = list(enumerate_assignments(network, case))
        total = sum(probability for _, probability in completions)
        log_likelihood += np.log(total)
        for (assignment, probability), node in product(completions, counts):
            counts[node][get_cell_index(network, node, assignment)] += probability / total
    return counts, log_likelihood


def compute_marginal_likelihood(prior, counts):
    total = 0.0
    for node, table in counts.items():
        for a, n in zip(prior[node].reshape(-1, table.shape[-1]), table.reshape(-1, table.shape[-1]), strict=True):
            total += lgamma(sum(a)) - lgamma(sum(a + n)) + sum(map(lgamma, a + n)) - sum(map(lgamma, a))
    return total


def to_records(table):
    return [row.dropna().to_dict() for _, row in table.iterrows()]
