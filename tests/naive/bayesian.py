"""DAG enumeration, the BDeu score in prequential form, and a generator of dependent discrete data."""

import math
from collections import Counter
from itertools import combinations, product

import networkx as nx
import numpy as np
import pandas as pd


def enumerate_dags(names, required=(), forbidden=(), max_parents=math.inf):
    for choice in product(*([(), [(a, b)], [(b, a)]] for a, b in combinations(names, 2))):
        dag = nx.DiGraph([arc for arcs in choice for arc in arcs])
        dag.add_nodes_from(names)
        satisfies_constraints = all(arc in dag.edges for arc in required) and not any(
            arc in dag.edges for arc in forbidden
        )
        if (
            satisfies_constraints
            and max(dict(dag.in_degree).values()) <= max_parents
            and nx.is_directed_acyclic_graph(dag)
        ):
            yield dag


def compute_bdeu(table, child, parents, ess):
    """Return the BDeu score as the sum of each row's log predictive probability given the preceding rows."""
    r = table[child].nunique()
    q = math.prod(table[parent].nunique() for parent in parents)
    cell_counts = Counter()
    configuration_counts = Counter()
    total = 0.0
    for *given, state in table[[*parents, child]].to_numpy().tolist():
        total += math.log((cell_counts[*given, state] + ess / q / r) / (configuration_counts[*given,] + ess / q))
        cell_counts[*given, state] += 1
        configuration_counts[*given,] += 1
    return total


def generate_dependent_table(seed, n_columns, n_rows, noise=0.4):
    """Generate columns of two or three states, each a noisy function of up to three preceding columns."""
    rng = np.random.default_rng(seed)
    columns = []
    for index in range(n_columns):
        n_states = rng.integers(2, 4)
        total = sum(columns[parent] for parent in rng.permutation(index)[: rng.integers(1, 4)])
        columns.append(
            np.where(
                rng.random(n_rows) < (noise if index else 1), rng.integers(n_states, size=n_rows), total % n_states
            )
        )
    return pd.DataFrame({chr(ord("a") + index): pd.Categorical(values) for index, values in enumerate(columns)})


def compute_exact_marginal_likelihood(network, table):
    """Return ln p(table), summed over all completions of the missing and latent values by the Polya urn scheme."""
    prior = network.posterior.prior
    probabilities = {frozenset(): 1.0}  # by the counts of all cells, which merges equivalent completions
    for row in table.to_dict("records"):
        choices = [
            range(len(states)) if pd.isna(row.get(node)) else [states.index(row[node])]
            for node, states in network.states.items()
        ]
        updated = Counter()
        for (key, probability), values in product(probabilities.items(), product(*choices)):
            counts = Counter(dict(key))
            completion = dict(zip(network.states, values, strict=True))
            for node, state in completion.items():
                given = tuple(completion[parent] for parent in network.parents[node])
                weights = [alpha + counts[node, given, k] for k, alpha in enumerate(prior[node][given])]
                probability *= weights[state] / sum(weights)
                counts[node, given, state] += 1
            updated[frozenset(counts.items())] += probability
        probabilities = updated
    return math.log(sum(probabilities.values()))
