"""Structure learning from clustered rows, with any method: edges that fail a cluster-robust test are forbidden."""

from dataclasses import replace
from functools import cache

import numpy as np

from hbnlib.methods.base import Found, Method, Problem
from hbnlib.statistics.design_effects import ClusteredArcTest
from hbnlib.utils.constants import CLUSTER_SIGNIFICANCE_LEVEL, MAX_CLUSTER_SEARCHES
from hbnlib.utils.control import Stop


def run_clustered_search(problem: Problem, method: Method) -> Found:
    """Repeat the search until every arc passes the test, given its child's other parents.

    After MAX_CLUSTER_SEARCHES, only edges that passed remain candidates, so the number of edges decreases.
    """
    compute_p_value = cache(ClusteredArcTest(problem.table).compute_p_value)
    alpha = CLUSTER_SIGNIFICANCE_LEVEL / (problem.table.n_variables - 1)
    required = problem.constraints.required
    found = method.run(problem)
    search_count = 1
    while True:
        arcs = found.arcs.copy()
        for child in range(len(arcs)):
            # Backward elimination, because two correlated parents can each fail given the other.
            while optional_parents := np.flatnonzero(arcs[:, child] & ~required[:, child]).tolist():
                parents = frozenset(np.flatnonzero(arcs[:, child]).tolist())
                p_value, weakest = max(
                    (compute_p_value(child, parent, tuple(sorted(parents - {parent})), alpha), parent)
                    for parent in optional_parents
                )
                if p_value <= alpha:
                    break
                arcs[weakest, child] = False
        failed = found.arcs & ~arcs
        if not failed.any():
            return found
        candidates = ~(failed | failed.T) if search_count < MAX_CLUSTER_SEARCHES else arcs | arcs.T
        problem = replace(problem, constraints=problem.constraints.restrict_to(candidates))
        pruned = replace(found, arcs=arcs, directed_by_shape=[], stopped=Stop.TIME_LIMIT)
        found = method.run(problem)
        if found.stopped is Stop.TIME_LIMIT:
            return pruned
        search_count += 1
