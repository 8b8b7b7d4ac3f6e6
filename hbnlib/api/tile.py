"""`hb.tile`: large networks built from copies of a small one (Tsamardinos, Statnikov, Brown and Aliferis, 2006)."""

from collections.abc import Hashable
from math import prod

import numpy as np

from hbnlib.api.network import Network, create_rng
from hbnlib.inference.exact.categorical import sample_categorical
from hbnlib.inference.limits import check_table_size
from hbnlib.inference.validation import LabelsByNode, sort_topologically
from hbnlib.utils.validation import check_integer

_N_DRAWS = 50_000  # the sample size for estimating the joint distribution of a root's new parents


def tile(network: Network, *, copies: int, connectivity: int = 2, seed: int = 0) -> Network:
    """Join `copies` of a network, whose nodes get the suffixes _1, _2 and so on.

    Each root of a later copy gets 0 to `connectivity` parents from earlier copies, with a random CPT that preserves its
    marginal. Independent roots can become dependent, so a copy's joint distribution is preserved only approximately.

    Parameters
    ----------
    network
        A network of CPTs. Its discretized columns keep their cut points or latent states in every copy.
    copies, connectivity, seed
        The number of copies, the maximum number of parents that a root gets, and the random seed.

    Returns
    -------
    Network

    Examples
    --------
    >>> coin = Network.from_tables({"coin": ["heads", "tails"]}, {}, {"coin": [0.3, 0.7]})
    >>> tile(coin, copies=3).nodes
    ('coin_1', 'coin_2', 'coin_3')
    """
    if not isinstance(network, Network):
        raise ValueError(f"network must be an hb.Network, not {type(network).__name__}.")
    if not network.has_only_tables:
        raise ValueError("network must have a CPT for every node. Convert it with Network.discretized.")
    check_integer("copies", copies, minimum=1)
    check_integer("connectivity", connectivity)
    rng = create_rng(seed)
    n_nodes = len(network.nodes)
    node_indices = {node: index for index, node in enumerate(network.nodes)}
    originals = network.nodes * copies
    names: list[Hashable] = [f"{node}_{index // n_nodes + 1}" for index, node in enumerate(originals)]
    if len(set(names)) < len(names):
        raise ValueError("Two nodes of network have the same name as strings, so their copies would have equal names.")
    original_by_name = dict(zip(names, originals, strict=True))
    states = {name: network.states[node] for name, node in original_by_name.items()}
    parents: LabelsByNode = dict.fromkeys(names, ())
    tables = dict.fromkeys(names, np.empty(0))
    codes = np.zeros((len(names), _N_DRAWS), np.int16)
    for offset in range(0, len(names), n_nodes):
        for node in sort_topologically(network.parents):
            child = offset + node_indices[node]
            table = network.tables[node]
            parent_indices = [offset + node_indices[parent] for parent in network.parents[node]]
            if not parent_indices and (n_new_parents := min(int(rng.integers(connectivity + 1)), offset)):
                parent_indices = sorted(rng.choice(offset, n_new_parents, replace=False))
                shape = [len(states[names[parent]]) for parent in parent_indices]
                check_table_size(names[child], prod(shape) * len(table))
                configurations = np.ravel_multi_index(tuple(codes[parent_indices]), shape)
                parent_probabilities = np.bincount(configurations, minlength=prod(shape)) / _N_DRAWS
                table = _sample_cpt_with_marginal(table, parent_probabilities, rng).reshape(*shape, -1)
            parents[names[child]] = tuple(names[parent] for parent in parent_indices)
            tables[names[child]] = table
            sample_categorical(table, codes, [*parent_indices, child], rng)
    discretizers = {name: network.readings[node] for name, node in original_by_name.items() if node in network.readings}
    notes = {name: network.notes[node] for name, node in original_by_name.items() if node in network.notes}
    return Network.from_validated_tables(states, parents, tables, discretizers, notes)


def _sample_cpt_with_marginal(
    marginal: np.ndarray, parent_probabilities: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draw a CPT whose rows, weighted by `parent_probabilities`, average to `marginal`.

    A random table is scaled by iterative proportional fitting.
    """
    table = rng.random((len(parent_probabilities), len(marginal))) * (marginal > 0)
    for _ in range(10_000):
        table /= table.sum(axis=1, keepdims=True)
        current_marginal = parent_probabilities @ table
        if abs(current_marginal - marginal).max() < 1e-10:
            break
        table *= marginal / np.maximum(current_marginal, 1e-300)
    return table / table.sum(axis=1, keepdims=True)
