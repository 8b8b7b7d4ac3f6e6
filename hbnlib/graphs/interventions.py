"""Interventional Markov equivalence.

References
----------
Hauser and Bühlmann (2012), Characterization and greedy learning of interventional Markov equivalence classes of
directed acyclic graphs, Journal of Machine Learning Research 13, Theorem 10.
"""

import numpy as np

from hbnlib.graphs.knowledge import Constraints


def constrain_by_interventions(
    constraints: Constraints, arcs: np.ndarray, is_intervened: np.ndarray | None
) -> Constraints:
    """Forbid the reversal of each of `arcs` of which some row of `is_intervened` [variable, row] sets exactly one end.

    `compute_cpdag` with the result is the interventional equivalence class, if no variable is set in every row.
    """
    if is_intervened is None:
        return constraints
    pattern_indices: dict[bytes, int] = {}
    patterns = np.array([pattern_indices.setdefault(mask.tobytes(), len(pattern_indices)) for mask in is_intervened])
    return constraints._replace(allowed=constraints.allowed & ~(arcs.T & (patterns != patterns[:, None])))
