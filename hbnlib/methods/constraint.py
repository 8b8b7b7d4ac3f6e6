"""Constraint-based and hybrid structure learners, which find edges by conditional independence tests."""

from abc import abstractmethod
from dataclasses import dataclass, field, replace
from typing import Literal, get_args

import numpy as np

from hbnlib.data.encoding import EncodedTable
from hbnlib.methods.base import Found, Method, Problem
from hbnlib.methods.scored import Tabu
from hbnlib.scores import ScoreLike, resolve_score
from hbnlib.search.mmhc import find_mmpc_skeleton
from hbnlib.search.orientation import filter_colliders, find_colliders, orient_skeleton
from hbnlib.search.pc import find_pc_skeleton
from hbnlib.search.separating_sets import SeparatingSets
from hbnlib.search.skeleton import Skeleton, compute_candidate_limits, initialize_skeleton
from hbnlib.statistics.independence import MAX_ORDER, CachedTest, IndependenceTest, create_cached_tests
from hbnlib.statistics.partial_correlation import create_independence_test
from hbnlib.statistics.scorer import Scorer
from hbnlib.utils.control import Control, Stop
from hbnlib.utils.validation import check_between, check_choice, check_integer

Statistic = Literal["g-squared", "chi-squared"]
Dof = Literal["adjusted", "nominal"]
Orientation = Literal["separating-sets", "checked-sets", "score"]

_SKELETON_TIME_PROPORTION = 0.8  # of the time limit; the remainder is for orienting the edges
# An unfinished skeleton can be nearly complete, so each variable keeps only this many of its strongest edges.
_MAX_EDGES_AFTER_TIMEOUT = 8


def create_test_from_options(
    table: EncodedTable, test: Statistic, dof: Dof, rows_per_dof: float | None = 0
) -> IndependenceTest:
    """Create the conditional independence test that the public options `test`, `dof` and `rows_per_dof` specify."""
    return create_independence_test(
        table, pearson=test == "chi-squared", adjusted=dof == "adjusted", rows_per_dof=rows_per_dof
    )


def check_test_options(test: Statistic, dof: Dof) -> None:
    """Raise ValueError unless `test` and `dof` are valid choices."""
    check_choice("test", test, get_args(Statistic))
    check_choice("dof", dof, get_args(Dof))


@dataclass(frozen=True, kw_only=True)
class ConstraintMethod(Method):
    """The base class of learners that find the skeleton by conditional independence tests and then orient it.

    `result.history` has a row for each conditioning set size (`order`), with the number of `tests`, of `removed` edges
    and of remaining `edges`. `result.details` holds the "separating_sets", "tests_by_order", and the "colliders" or the
    search's "moves".

    Parameters
    ----------
    alpha
        The significance level: two columns are considered independent if the p-value exceeds it.
    test, dof
        As in `hb.independence_test`.
    rows_per_dof
        The minimum number of rows per nominal degree of freedom. Below it, a conditional test is skipped and the edge
        is kept. None requires 0.5 rows per contingency table cell in a discrete test, and otherwise 1 per coefficient.
    """

    alpha: float = 0.01
    test: Statistic = "g-squared"
    dof: Dof = "adjusted"
    rows_per_dof: float | None = None

    def __post_init__(self) -> None:
        check_between("alpha", self.alpha, 0, 1)
        check_test_options(self.test, self.dof)
        if self.rows_per_dof is not None:
            check_between("rows_per_dof", self.rows_per_dof, include_low=True)

    @abstractmethod
    def find_edges(self, testers: list[CachedTest], skeleton: Skeleton, control: Control) -> np.ndarray:
        """Internal. Remove edges from `skeleton`, and return the symmetric adjacency matrix of the remaining ones."""

    @abstractmethod
    def orient_edges(self, testers: list[CachedTest], skeleton: Skeleton, edges: np.ndarray, problem: Problem) -> Found:
        """Internal. Return a DAG whose skeleton is a subset of `edges`."""

    def run(self, problem: Problem) -> Found:
        return self.run_with_test(
            create_test_from_options(problem.table, self.test, self.dof, self.rows_per_dof), problem
        )

    def run_with_test(self, test: IndependenceTest, problem: Problem) -> Found:
        """Internal. Learn a graph with an arbitrary independence `test`."""
        allowed, required = problem.constraints
        control = problem.control
        if control.time_limit is not None:
            control = replace(control, time_limit=_SKELETON_TIME_PROPORTION * control.time_limit)
        testers = create_cached_tests(test, self.alpha, control.n_jobs)
        skeleton = initialize_skeleton(testers, required, control)
        # A variable that can have no child separates no pair. If all its parents are required, it needs no test.
        is_fixed_leaf = ~allowed.any(axis=1) & ~(allowed & ~required).any(axis=0) & required.any(axis=0)
        skeleton.adjacent[is_fixed_leaf] = False
        skeleton.adjacent[:, is_fixed_leaf] = False
        # A forbidden edge is tested like any other, because its separating set is needed to identify colliders.
        edges = (self.find_edges(testers, skeleton, control) & (allowed | allowed.T)) | skeleton.required
        if testers[0].cancelled[0]:
            edges = _select_strongest_edges(skeleton, edges)
        skeleton_test_counts = _count_tests_by_order(testers)
        found = self.orient_edges(testers, skeleton, edges, problem)

        test_counts = _count_tests_by_order(testers)
        separating_sets = SeparatingSets(skeleton, edges, problem.table.names)
        final_edge_count = int(edges.sum()) // 2
        # edge_counts[k] is the number of edges before the tests of order k.
        edge_counts = [
            final_edge_count + separating_sets.count_pairs_from_order(order)
            for order in range(len(skeleton_test_counts) + 1)
        ]
        found.history = [
            {
                "order": order,
                "tests": test_count,
                "removed": edge_counts[order] - edge_counts[order + 1],
                "edges": edge_counts[order + 1],
            }
            for order, test_count in enumerate(skeleton_test_counts)
        ]
        found.tests = sum(test_counts)
        found.highest_order = max(len(test_counts) - 1, 0)
        found.details |= {"separating_sets": separating_sets, "tests_by_order": test_counts}
        found.read_as = dict.fromkeys(problem.table.values, "tested by its ranks") | found.read_as
        if testers[0].cancelled[0]:
            found.stopped = Stop.TIME_LIMIT
        return found


def _count_tests_by_order(testers: list[CachedTest]) -> list[int]:
    """Return the number of tests for each conditioning set size, summed over the threads."""
    return np.trim_zeros(np.sum([tester.test_counts for tester in testers], axis=0), "b").tolist()


def _select_strongest_edges(skeleton: Skeleton, edges: np.ndarray) -> np.ndarray:
    """Return the required edges, and the edges that are among the strongest of either endpoint."""
    ranked_edges = np.take_along_axis(edges, skeleton.ranked, axis=1)
    selected = np.zeros_like(edges)
    np.put_along_axis(
        selected, skeleton.ranked, ranked_edges & (ranked_edges.cumsum(axis=1) <= _MAX_EDGES_AFTER_TIMEOUT), axis=1
    )
    return selected | selected.T | skeleton.required


@dataclass(frozen=True, kw_only=True)
class _TwoStartTabu(Tabu):
    """Tabu search from both `extra_start` and the default start. It returns the higher-scoring result."""

    extra_start: np.ndarray = field(repr=False)

    def search(self, scorer: Scorer, problem: Problem, start: np.ndarray | None) -> Found:
        runs = [Tabu.search(self, scorer, problem, arcs) for arcs in (self.extra_start, start)]
        best = max(runs, key=lambda found: found.score or 0.0)
        return replace(best, stopped=runs[-1].stopped)


def _search_within_skeleton(edges: np.ndarray, search: Tabu, problem: Problem) -> Found:
    """Run `search` with the allowed arcs restricted to `edges`."""
    found = search.run(replace(problem, constraints=problem.constraints.restrict_to(edges)))
    found.details["moves"] = found.history
    return found


@dataclass(frozen=True, kw_only=True)
class OrientedMethod(ConstraintMethod):
    """A constraint-based learner with a choice of orientation rule.

    Parameters
    ----------
    orientation
        "separating-sets": a - c - b is a collider if c is in no set that separated a from b; Meek's rules follow.
        "checked-sets": and only if adding c to those sets makes a and b dependent.
        "score": tabu search on BIC within the skeleton, which may also drop edges.
    """

    orientation: Orientation = "separating-sets"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("orientation", self.orientation, get_args(Orientation))

    def orient_edges(self, testers: list[CachedTest], skeleton: Skeleton, edges: np.ndarray, problem: Problem) -> Found:
        colliders = find_colliders(skeleton, edges)
        if self.orientation == "checked-sets":
            colliders = filter_colliders(testers, skeleton, colliders, problem.control)
        arcs = orient_skeleton(edges, colliders, problem.constraints)
        if self.orientation == "score":
            return _search_within_skeleton(edges, _TwoStartTabu(extra_start=arcs), problem)
        names = problem.table.names
        return Found(arcs, details={"colliders": [(names[a], names[c], names[b]) for a, c, b in colliders.tolist()]})


def _check_limits(max_order: int | None, max_sets: int | None) -> None:
    if max_order is not None:
        check_integer("max_order", max_order)
        check_between("max_order", max_order, 0, MAX_ORDER + 1, include_low=True)
    if max_sets is not None:
        check_integer("max_sets", max_sets, minimum=1)


@dataclass(frozen=True, kw_only=True)
class PC(OrientedMethod):
    """The PC algorithm: remove each edge whose endpoints are independent given a subset of one endpoint's neighbors.

    Conditioning sets are tested in order of increasing size.

    The test's options are `alpha`, `test`, `dof` and `rows_per_dof`; `orientation` is as in `BNSvo`.

    Parameters
    ----------
    stable
        PC-stable: fix the neighbors at the start of each order, so that the skeleton does not depend on column names.
    max_order
        The maximum size of a conditioning set; at most 20.
    max_sets
        The maximum number of conditioning sets of one size. A column whose neighbors would give more draws its sets
        from its strongest neighbors only. None tests all sets, which takes exponential time.

    Examples
    --------
    >>> import hbnlib as hb
    >>> result = hb.learn(hb.datasets.network("earthquake").sample(20_000), method=PC())
    >>> result.details["separating_sets"]["JohnCalls", "MaryCalls"]
    ('Alarm',)
    >>> result.history[["order", "removed", "edges"]].head(2)
       order  removed  edges
    0      0        1      9
    1      1        5      4

    References
    ----------
    Spirtes and Glymour (1991), "An algorithm for fast recovery of sparse causal graphs", Social Science Computer
    Review 9(1). Colombo and Maathuis (2014), "Order-independent constraint-based causal structure learning", JMLR 15.
    """

    orientation: Orientation = "checked-sets"
    stable: bool = True
    max_order: int | None = None
    max_sets: int | None = 1000

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("value of stable", self.stable, (True, False))
        _check_limits(self.max_order, self.max_sets)

    @property
    def merges_duplicate_columns(self) -> bool:
        return True

    def find_edges(self, testers: list[CachedTest], skeleton: Skeleton, control: Control) -> np.ndarray:
        limits = compute_candidate_limits(len(skeleton.adjacent), self.max_order, self.max_sets)
        return find_pc_skeleton(testers, skeleton, limits, control, stable=self.stable)


@dataclass(frozen=True, kw_only=True)
class MMHC(ConstraintMethod):
    """Max-min hill climbing: tests find each column's candidate neighbors, and tabu search selects arcs among them.

    The test's options are `alpha`, `test`, `dof` and `rows_per_dof`.

    Parameters
    ----------
    score
        The score of the search.
    max_order, max_sets
        As in `PC`. Few sets suffice, because the search omits the false edges that the tests retain.

    Examples
    --------
    >>> import hbnlib as hb
    >>> result = hb.learn(hb.datasets.college_plans(), method=MMHC())
    >>> result.stats.stopped
    'converged'

    References
    ----------
    Tsamardinos, Brown and Aliferis (2006), "The max-min hill-climbing Bayesian network structure learning algorithm",
    Machine Learning 65(1).
    """

    alpha: float = 0.05
    rows_per_dof: float | None = 5
    score: ScoreLike = "bic"
    max_order: int | None = None
    max_sets: int | None = 10

    def __post_init__(self) -> None:
        super().__post_init__()
        resolve_score(self.score)
        _check_limits(self.max_order, self.max_sets)

    @property
    def merges_duplicate_columns(self) -> bool:
        return True

    def find_edges(self, testers: list[CachedTest], skeleton: Skeleton, control: Control) -> np.ndarray:
        limits = compute_candidate_limits(len(skeleton.adjacent), self.max_order, self.max_sets)
        return find_mmpc_skeleton(testers, skeleton, limits, control)

    def orient_edges(self, testers: list[CachedTest], skeleton: Skeleton, edges: np.ndarray, problem: Problem) -> Found:
        return _search_within_skeleton(edges, Tabu(score=self.score), problem)
