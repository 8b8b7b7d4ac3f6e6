"""The skeleton phase of PC (Spirtes and Glymour, 1991) and of PC-stable (Colombo and Maathuis, 2014).

Starting from the complete graph, for conditioning sets of size 0, 1, 2, ..., remove each edge whose endpoints are
independent given a subset of the neighbors of one endpoint. PC-stable freezes the neighbors at the start of each
size, so its skeleton is independent of the variable order. PC applies each removal immediately.
"""

from functools import partial

import numpy as np

from hbnlib.search.skeleton import Skeleton, Workspace, find_separating_sets, make_workspace, select_by_strength
from hbnlib.statistics.independence import CachedTest, run_in_parallel
from hbnlib.utils.control import Control
from hbnlib.utils.jit import jit


def find_pc_skeleton(
    testers: list[CachedTest], skeleton: Skeleton, limits: np.ndarray, control: Control, *, stable: bool
) -> np.ndarray:
    """Return the edges that no test removes. `limits` is the result of `compute_candidate_limits`."""
    n = len(skeleton.adjacent)

    def process_batch(
        order: int, neighbors: np.ndarray, edge_mask: np.ndarray, tester: CachedTest, variables: np.ndarray
    ) -> None:
        _remove_edges(tester, skeleton, make_workspace(n), variables, order, limits[order], neighbors, edge_mask)

    for order in range(1, len(limits)):
        unit = f"columns at order {order}"
        if stable:
            # Each pass assigns an edge to one endpoint, which prevents data races. The endpoint with fewer conditioning
            # sets is processed first.
            neighbors = skeleton.adjacent.copy()
            priority = neighbors.sum(axis=1) * n + np.arange(n)
            for edge_mask in (priority[:, None] < priority, priority[:, None] > priority):
                run_in_parallel(
                    partial(process_batch, order, neighbors, edge_mask & skeleton.adjacent), n, testers, control, unit
                )
        else:
            run_in_parallel(
                partial(process_batch, order, skeleton.adjacent, skeleton.adjacent), n, testers[:1], control, unit
            )
        if not any(tester.test_counts[order] for tester in testers):
            break
    return skeleton.adjacent.copy()


@jit()
def _remove_edges(
    tester: CachedTest,
    skeleton: Skeleton,
    workspace: Workspace,
    variables: np.ndarray,
    order: int,
    limit: int,
    neighbors: np.ndarray,
    edge_mask: np.ndarray,
) -> None:
    """Test each edge x - y in `edge_mask`, for x in `variables`, given subsets of `neighbors[x]` of size `order`."""
    for x in variables:
        n_neighbors = select_by_strength(skeleton, x, neighbors[x], workspace.conditioning_candidates)
        conditioning_candidates = workspace.conditioning_candidates[: min(n_neighbors, limit)]
        targets = workspace.targets[: select_by_strength(skeleton, x, edge_mask[x], workspace.targets)]
        find_separating_sets(
            tester, skeleton, workspace, x, targets, conditioning_candidates, neighbors[x], order, order
        )
        for y in targets:
            skeleton.adjacent[y, x] = skeleton.adjacent[x, y]
