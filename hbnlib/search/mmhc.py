"""MMPC, the skeleton phase of max-min hill climbing (Tsamardinos, Brown and Aliferis, 2006).

Each variable builds a set of candidate parents and children. The max-min heuristic selects the variable whose minimum
association with it, over all subsets of the selected variables, is largest. A variable that such a subset separates
from it is discarded. The paper's backward phase is interleaved with the forward phase: each new subset is also tested
on the selected variables, which reuses its stratification of the rows.
"""

import numpy as np

from hbnlib.search.skeleton import Skeleton, Workspace, find_separating_sets, make_workspace, select_by_strength
from hbnlib.statistics.independence import CachedTest, run_in_parallel
from hbnlib.utils.control import Control
from hbnlib.utils.jit import jit


def find_mmpc_skeleton(
    testers: list[CachedTest], skeleton: Skeleton, limits: np.ndarray, control: Control
) -> np.ndarray:
    """Return the edges that both endpoints keep. `limits` is the result of `compute_candidate_limits`."""
    n = len(skeleton.adjacent)

    def process_batch(tester: CachedTest, variables: np.ndarray) -> None:
        _find_parents_and_children(tester, skeleton, make_workspace(n), variables, limits, np.empty(n, bool))

    run_in_parallel(process_batch, n, testers, control, "columns")
    return skeleton.adjacent & skeleton.adjacent.T


@jit()
def _find_parents_and_children(
    tester: CachedTest,
    skeleton: Skeleton,
    workspace: Workspace,
    variables: np.ndarray,
    limits: np.ndarray,
    is_pending: np.ndarray,
) -> None:
    """Run MMPC for each x in `variables`, and update `skeleton.adjacent[x]`. `is_pending` is a work buffer."""
    for x in variables:
        adjacent = skeleton.adjacent[x]
        log_p = skeleton.log_p[x]
        selected = workspace.conditioning_candidates
        n_selected = 0
        targets = workspace.targets[: select_by_strength(skeleton, x, adjacent, workspace.targets)]
        for y in targets:
            is_pending[y] = True
        while not tester.cancelled[0]:
            newest = -1
            for y in targets:
                if is_pending[y] and adjacent[y] and (newest < 0 or log_p[y] < log_p[newest]):
                    newest = y
            if newest < 0:
                break
            # The subsets without the newest member have already been tested.
            for order in range(1, len(limits)):
                workspace.given[order - 1] = newest
                if n_selected >= limits[order] or not find_separating_sets(
                    tester, skeleton, workspace, x, targets, selected[:n_selected], adjacent, order - 1, order
                ):
                    break
            selected[n_selected] = newest
            is_pending[newest] = False
            n_kept = 0
            for y in selected[: n_selected + 1]:
                selected[n_kept] = y
                n_kept += adjacent[y]
            n_selected = n_kept
