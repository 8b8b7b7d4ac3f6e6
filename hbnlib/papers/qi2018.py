"""BNSvo and IBNSvo: Algorithms 1 and 2 of Qi et al. (2018), with the paper's step numbers.

The paper numbers no equation, and its pseudocode is not executable as printed. Notebook 03 states our interpretation.
Steps 19 and 20 orient the edges as PC does, in `OrientedMethod.orient_edges`.
"""

from dataclasses import dataclass

import numpy as np

from hbnlib.methods.constraint import Dof, OrientedMethod
from hbnlib.search.skeleton import Skeleton, Workspace, make_workspace, remove_edge_if_separated
from hbnlib.statistics.independence import MAX_ORDER, CachedTest, run_in_parallel
from hbnlib.utils.control import Control
from hbnlib.utils.jit import jit
from hbnlib.utils.validation import check_choice, check_integer


@dataclass(frozen=True, kw_only=True)
class BNSvo(OrientedMethod):
    """Qi et al.'s method: test each column's neighbors by increasing mutual information, given the strongest ones.

    The defaults are an interpretation of the paper, which names no test. An edge remains if either endpoint keeps it.

    Parameters
    ----------
    improved
        IBNSvo: if x removes its edge to y and is in the weaker half of y's ranking, y removes it without a test.
    depth
        All conditioning sets up to this size are tested. Of each larger size, only the strongest set is tested.
    rows_per_dof
        The minimum number of rows per degree of freedom of a test. The paper's text implies 1; 10 is customary.
    orientation
        "separating-sets": a - c - b is a collider if c is in no set that separated a from b; Meek's rules follow.
        "checked-sets": and only if adding c to those sets makes a and b dependent.
        "score": tabu search on BIC within the skeleton, which may also drop edges.

    Examples
    --------
    >>> import hbnlib as hb
    >>> result = hb.learn(hb.datasets.network("earthquake").sample(20_000), method=BNSvo(improved=True))
    >>> sorted(result.dag.predecessors("Alarm"))
    ['Burglary', 'Earthquake']

    References
    ----------
    Qi, Gao, Wang, Song, Zhou and Zhang (2018), Journal of Computer Research and Development 55(8),
    DOI 10.7544/issn1000-1239.2018.20180197: Algorithm 1 (BNSvo), Algorithm 2 (IBNSvo), and Theorems 3 and 4.
    """

    alpha: float = 0.05
    dof: Dof = "nominal"
    rows_per_dof: float | None = 10
    improved: bool = False
    depth: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("value of improved", self.improved, (True, False))
        check_integer("depth", self.depth)

    @property
    def detects_clusters(self) -> bool:
        return False

    def find_edges(self, testers: list[CachedTest], skeleton: Skeleton, control: Control) -> np.ndarray:
        n = len(skeleton.adjacent)
        depth = min(int(self.depth), MAX_ORDER)
        in_row = ~np.eye(n, dtype=bool)  # Step 1: every y starts in the row of every x.
        m = skeleton.ranked[:, ::-1]  # Step 2: m[x] lists the other variables by increasing mutual information with x.
        accepts_removal = np.zeros((n, n), bool)
        if self.improved:  # Algorithm 2, steps 2 and 3: [y, x] is whether x has a 1-based index below n / 2 in m[y].
            np.put_along_axis(accepts_removal, m[:, : (n - 1) // 2], True, axis=1)
        if not testers[0].cancelled[0]:
            for tester in testers:
                tester.test_counts[0] = 0  # The marginal tests of step 2 are counted where step 7 requests them.

        def prune_batch(tester: CachedTest, variables: np.ndarray) -> None:
            prune_rows(tester, skeleton, make_workspace(n), variables, m, in_row, accepts_removal, depth)

        # The rows are independent of each other, except in Algorithm 2.
        run_in_parallel(prune_batch, n, testers[:1] if self.improved else testers, control, "columns")
        return skeleton.adjacent | skeleton.adjacent.T  # Step 18. If two rows disagree (Definition 1), the edge stays.


@jit(allocates=True)
def prune_rows(
    tester: CachedTest,
    skeleton: Skeleton,
    workspace: Workspace,
    variables: np.ndarray,
    m: np.ndarray,
    in_row: np.ndarray,
    accepts_removal: np.ndarray,
    depth: int,
) -> None:
    """Steps 3 to 17: for each x in `variables`, remove from row x of G every y that a test separates from x."""
    G = skeleton.adjacent
    for x in variables:
        row = np.array([y for y in m[x] if in_row[x, y]])
        weaker = row[:0]  # Step 10: only a y that keeps its edge can be in a later conditioning set.
        for j, y in enumerate(row):  # Step 3: the weakest first.
            stronger = row[j + 1 :]
            for order in range(MAX_ORDER + 1):  # Steps 4, 6 and 14.
                candidates = select_candidates(weaker, stronger, order, depth)  # Step 5.
                # Steps 7 to 11: if a subset S of this size separates x from y, set G[x, y] = 0 and Sepset(x, y) = S.
                was_tested = remove_edge_if_separated(tester, skeleton, workspace, x, y, candidates, order)
                if not G[x, y] or (order > 1 and not was_tested):  # Step 12, or too few variables or rows remain.
                    break
            if G[x, y]:
                weaker = np.append(weaker, y)
            elif accepts_removal[y, x]:  # Algorithm 2, steps 4 and 5.
                in_row[y, x] = False
                G[y, x] = False


@jit(allocates=True, internal=True)
def select_candidates(weaker: np.ndarray, stronger: np.ndarray, order: int, depth: int) -> np.ndarray:
    """Step 5: return the variables whose subsets of size `order` are tested, the strongest first."""
    # Theorem 3: a weaker variable cannot separate x from y on its own.
    candidates = stronger if order <= 1 else np.concatenate((weaker, stronger))
    strongest_first = candidates[::-1]
    # The "lazy" heuristic: if the strongest set of a size does not separate x from y, no other set is tested.
    return strongest_first if order <= depth else strongest_first[:order]
