"""Score-based structure learners."""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from hbnlib.data.encoding import EncodedTable
from hbnlib.methods.base import Found, Method, Problem
from hbnlib.methods.stochastic_em import run_structural_em
from hbnlib.scores import Score, ScoreLike, resolve_score
from hbnlib.search.chow_liu import find_chow_liu_tree
from hbnlib.search.exhaustive import MAX_VARIABLES, find_optimal_graph
from hbnlib.search.hill_climbing import MOVE_NAMES, run_hill_climbing
from hbnlib.search.order_search import search_orders
from hbnlib.search.structural_em.imputation import GibbsImputer
from hbnlib.statistics.interventional_score import create_interventional_scorer
from hbnlib.statistics.mixtures import Mixture
from hbnlib.statistics.scorer import Scorer, graph_score
from hbnlib.utils.control import Stop
from hbnlib.utils.validation import check_integer, format_items


@dataclass(frozen=True, kw_only=True)
class ScoredMethod(Method):
    """The base class of score-based learners. It imputes missing values and latent states around `search`."""

    score: ScoreLike = "bic"

    def __post_init__(self) -> None:
        resolve_score(self.score)

    @property
    def supports_interventions(self) -> bool:
        return True

    @abstractmethod
    def search(self, scorer: Scorer, problem: Problem, start: np.ndarray | None) -> Found:
        """Search one complete table, and return a `Found`. Subclasses implement it.

        Pass `scorer` to `hb.scores.family_score`. `start` is None, or the graph of the previous round of imputation,
        which the search may use as a warm start.
        """

    def run(self, problem: Problem) -> Found:
        table = problem.table
        mixtures_by_name = problem.clusters
        if mixtures_by_name is None:
            mixtures = self.find_mixtures(problem)
        else:
            mixtures = {v: mixtures_by_name[name] for v, name in enumerate(table.names) if name in mixtures_by_name}
        if not mixtures and not table.has_missing.any():
            found = self.search_table(resolve_score(self.score), problem, None)
        else:
            found = self._search_with_imputation(problem, mixtures)
        found.read_as = dict.fromkeys(table.values, "modelled by regression")
        found.read_as |= {v: f"{mixture.n_components} latent states" for v, mixture in mixtures.items()}
        return found

    def search_table(
        self, score: Score, problem: Problem, start: np.ndarray | None, is_provisional: bool = False
    ) -> Found:
        """Internal. Search one complete table. If `is_provisional`, the graph is used only for the next imputation."""
        return self.search(create_interventional_scorer(problem.table, score.scorer), problem, start)

    def find_mixtures(self, problem: Problem) -> dict[int, Mixture]:
        """Internal. Return the Gaussian mixture of each continuous variable that gets latent states."""
        return {}

    def _search_with_imputation(self, problem: Problem, mixtures: dict[int, Mixture]) -> Found:
        """Run `search_table` inside stochastic structural EM."""
        score = resolve_score(self.score)
        seeds = count(problem.seed)
        control = replace(problem.control, progress=False)

        def search(imputed: EncodedTable, start: np.ndarray | None, extra_penalty: float) -> Found:
            round_score = replace(score, arc_penalty=score.arc_penalty + extra_penalty)
            round_problem = Problem(imputed, problem.constraints, next(seeds), control)
            return self.search_table(round_score, round_problem, start, is_provisional=extra_penalty > 0)

        imputer = GibbsImputer(problem.table, mixtures, problem.seed)
        found = run_structural_em(imputer, search, problem.control)
        return replace(found, labels=imputer.get_labels(), mixtures=imputer.mixtures)


@dataclass(frozen=True, kw_only=True)
class BoundedMethod(ScoredMethod):
    """A score-based learner with an optional limit on the in-degree."""

    max_parents: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_parents is not None:
            check_integer("max_parents", self.max_parents)

    @property
    def merges_duplicate_columns(self) -> bool:
        return self.max_parents != 0

    def run(self, problem: Problem) -> Found:
        if self.max_parents is not None:
            violating_variables = np.flatnonzero(problem.constraints.required.sum(axis=0) > self.max_parents)
            if len(violating_variables):
                names = format_items(problem.table.names[variable] for variable in violating_variables)
                raise ValueError(f"max_parents is {self.max_parents}, but more parents are required of {names}.")
        return super().run(problem)


@dataclass(frozen=True, kw_only=True)
class HillClimbing(BoundedMethod):
    """Greedy search: apply the arc addition, deletion or reversal that most improves the score, until none does.

    `result.history` lists the moves.

    Parameters
    ----------
    score
        A name, one of `hb.scores`, or a function as in `hb.scores.Custom`.
    max_parents
        The maximum number of parents of a column.

    Examples
    --------
    >>> import hbnlib as hb
    >>> result = hb.learn(hb.datasets.college_plans(), method=HillClimbing(max_parents=1))
    >>> result.history["move"].tolist()
    ['add', 'add', 'add', 'add']

    References
    ----------
    Heckerman, Geiger and Chickering (1995), "Learning Bayesian networks: the combination of knowledge and statistical
    data", Machine Learning 20(3).
    """

    def search(self, scorer: Scorer, problem: Problem, start: np.ndarray | None) -> Found:
        return _run_local_search(scorer, problem, start, self.max_parents)


@dataclass(frozen=True, kw_only=True)
class Tabu(BoundedMethod):
    """Tabu search: hill climbing that continues past a local optimum, and returns the best graph visited.

    Parameters
    ----------
    score
        A name, one of `hb.scores`, or a function as in `hb.scores.Custom`.
    max_parents
        The maximum number of parents of a column.
    length
        The length of the tabu list: the number of recently visited graphs that the search may not revisit.
    patience
        The number of moves without an improvement of the best score after which the search stops.

    Examples
    --------
    >>> import hbnlib as hb
    >>> result = hb.learn(hb.datasets.college_plans(), method=Tabu(score="bdeu"))
    >>> result.dag.number_of_edges()
    6

    References
    ----------
    Glover (1989), "Tabu search, part I", ORSA Journal on Computing 1(3).
    """

    length: int = 100
    patience: int = 100

    def __post_init__(self) -> None:
        super().__post_init__()
        check_integer("length", self.length, minimum=1)
        check_integer("patience", self.patience)

    def search(self, scorer: Scorer, problem: Problem, start: np.ndarray | None) -> Found:
        return _run_local_search(
            scorer, problem, start, self.max_parents, tabu_length=self.length, patience=self.patience
        )


def _run_local_search(
    scorer: Scorer, problem: Problem, start: np.ndarray | None, max_parents: int | None, **tabu_options: int
) -> Found:
    """Run hill climbing or tabu search, and record its moves by column name."""
    optimum = run_hill_climbing(
        scorer, problem.constraints, problem.control, start=start, max_parents=max_parents, **tabu_options
    )
    names = problem.table.names
    history = [
        {"move": MOVE_NAMES[kind], "source": names[parent], "target": names[child], "score": score}
        for kind, parent, child, score in optimum.moves.tolist()
    ]
    return Found(optimum.arcs, optimum.score, stopped=Stop.after(optimum.converged), history=history)


@dataclass(frozen=True, kw_only=True)
class Order(BoundedMethod):
    """Ordering-based search: local search over topological orders, with parents chosen among the predecessors.

    Parameters
    ----------
    score
        A name, one of `hb.scores`, or a function as in `hb.scores.Custom`.
    max_parents
        The maximum number of parents of a column.
    patience
        The number of perturbations per variable without an improvement of the score after which the search stops.

    Examples
    --------
    >>> import hbnlib as hb
    >>> result = hb.learn(hb.datasets.college_plans(), method=Order(score="bdeu"))
    >>> result.dag.number_of_edges()
    6

    References
    ----------
    Teyssier and Koller (2005), "Ordering-based search: a simple and effective algorithm for learning Bayesian
    networks", UAI.
    """

    patience: int = 10

    def __post_init__(self) -> None:
        super().__post_init__()
        check_integer("patience", self.patience)

    def search(self, scorer: Scorer, problem: Problem, start: np.ndarray | None) -> Found:
        return run_order_search(scorer, problem, start, self.max_parents, self.patience)


def run_order_search(
    scorer: Scorer,
    problem: Problem,
    start: np.ndarray | None,
    max_parents: int | None,
    patience: int,
    is_linear: bool = False,
) -> Found:
    """Run order search. With a `start`, `patience` is divided by 4, because structural EM repeats the search."""
    best = search_orders(
        scorer,
        problem.constraints,
        problem.control,
        seed=problem.seed,
        start=start,
        max_parents=max_parents,
        patience=patience if start is None else math.ceil(patience / 4),
        use_graph_prior=is_linear,
    )
    return Found(best.arcs, best.score, stopped=Stop.after(best.finished), history=best.history)


@dataclass(frozen=True, kw_only=True)
class Exhaustive(BoundedMethod):
    """Exact search by dynamic programming: the highest-scoring DAG that satisfies the knowledge, for up to 20 columns.

    The run time doubles with each column. BIC and AIC allow most large parent sets to be pruned without scoring them;
    BDeu and K2 do not, and need `max_parents` beyond about 15 columns. At a time limit, the result is the best graph
    with smaller parent sets.

    Parameters
    ----------
    score
        A name, one of `hb.scores`, or a function as in `hb.scores.Custom`.
    max_parents
        The maximum number of parents of a column.

    Examples
    --------
    >>> import hbnlib as hb
    >>> result = hb.learn(hb.datasets.college_plans(), method=Exhaustive(score="bdeu"))
    >>> result.dag.number_of_edges()
    6

    References
    ----------
    Silander and Myllymäki (2006), "A simple approach for finding the globally optimal Bayesian network structure", UAI.
    """

    def run(self, problem: Problem) -> Found:
        if problem.table.n_variables > MAX_VARIABLES:
            raise ValueError(
                f"Exhaustive search takes at most {MAX_VARIABLES} columns, and this table has "
                f"{problem.table.n_variables}. Pass fewer, or use method='order'."
            )
        return super().run(replace(problem, table=problem.table.collapsed()))

    def search(self, scorer: Scorer, problem: Problem, start: np.ndarray | None) -> Found:
        arcs, finished = find_optimal_graph(scorer, problem.constraints, problem.control, self.max_parents)
        score = graph_score(scorer, arcs)
        if not finished and start is not None and (start_score := graph_score(scorer, start)) > score:
            arcs = start
            score = start_score
        return Found(arcs, score, stopped=Stop.after(finished))


@dataclass(frozen=True, kw_only=True)
class ChowLiu(ScoredMethod):
    """The Chow-Liu tree: the highest-scoring tree. Knowledge can make it a forest, or require a second parent.

    With K2, the adaptive score or a function, an arc's gain can depend on its direction, so the tree is the maximum
    spanning arborescence (Chu-Liu/Edmonds algorithm).

    Parameters
    ----------
    score
        A name, one of `hb.scores`, or a function as in `hb.scores.Custom`.

    Examples
    --------
    >>> import hbnlib as hb
    >>> result = hb.learn(hb.datasets.college_plans(), method=ChowLiu())
    >>> result.dag.number_of_edges()
    4

    References
    ----------
    Chow and Liu (1968), "Approximating discrete probability distributions with dependence trees", IEEE Transactions on
    Information Theory 14(3).
    """

    score: ScoreLike = "loglik"

    @property
    def merges_duplicate_columns(self) -> bool:
        return True

    def search(self, scorer: Scorer, problem: Problem, start: np.ndarray | None) -> Found:
        is_symmetric = resolve_score(self.score)._is_score_equivalent and problem.table.is_intervened is None
        arcs, finished = find_chow_liu_tree(scorer, problem.constraints, problem.control, is_symmetric)
        return Found(arcs, graph_score(scorer, arcs), stopped=Stop.after(finished))
