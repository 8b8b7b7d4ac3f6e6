"""`hb.structure_posterior`: the posterior distribution over DAGs, by enumeration or by MCMC."""

import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import networkx as nx
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from hbnlib.api.expected_table import build_expected_table
from hbnlib.api.graph_result import GraphResult
from hbnlib.api.problem import build_problem, create_control
from hbnlib.data.encoding import EncodedTable
from hbnlib.data.preparation import DataOptions, NaValues, TableOrPath
from hbnlib.data.schema import Kind
from hbnlib.graphs.knowledge import Knowledge
from hbnlib.graphs.matrices import to_networkx
from hbnlib.io.tables.sources import to_dataframe
from hbnlib.methods.base import Problem
from hbnlib.papers.heckerman import compute_structure_posterior
from hbnlib.scores import Score, ScoreLike, resolve_score
from hbnlib.search.enumeration import can_enumerate
from hbnlib.search.gibbs_sampler import NEGLIGIBLE_LOG_RATIO, sample_graphs
from hbnlib.search.parent_sets import MAX_VARIABLES, bitmasks_to_adjacency, count_parent_sets, score_parent_sets
from hbnlib.statistics.mcmc_diagnostics import compute_monte_carlo_error, compute_split_r_hat
from hbnlib.utils.validation import check_between, check_choice, check_integer, format_items

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from hbnlib.api.model_averaging import ModelAverager

DEFAULT_PARENT_SET_BUDGET = 500_000  # determines the default of `max_parents`
_MAX_PARENT_SETS = 20_000_000
_MAX_LISTED_GRAPHS = 30_000  # enough for every DAG on five variables
_MAX_R_HAT = 1.05


@dataclass(frozen=True)
class Diagnostics:
    """Convergence diagnostics of the Markov chains.

    Attributes
    ----------
    r_hat : float
        The largest split R-hat of any arc or of the score. It is 1 where the chains agree.
    error : float
        The largest Monte Carlo standard error of an arc's probability.
    trace : ndarray
        The score of each draw, with a row for each chain.
    """

    r_hat: float
    error: float
    trace: np.ndarray

    @property
    def converged(self) -> bool:
        """Whether `r_hat` is at most 1.05. Chains that all missed the same mode pass too."""
        return self.r_hat <= _MAX_R_HAT

    def __repr__(self) -> str:
        return f"Diagnostics(converged={self.converged}, r_hat={self.r_hat:.3f}, error={self.error:.3f})"


class StructurePosterior(GraphResult):
    """The posterior probability of each graph, given a table.

    Attributes
    ----------
    exact : bool
        Whether every permitted graph was enumerated. Otherwise the probabilities are proportions of the MCMC draws.
    diagnostics : Diagnostics or None
        The convergence diagnostics of MCMC; None if exact.
    n_graphs : int
        The number of permitted graphs, or of distinct graphs drawn.
    max_parents : int or None
        The maximum number of parents of a variable.
    """

    def __init__(
        self,
        table: EncodedTable,
        score: Score,
        max_parents: int | None,
        graphs: np.ndarray,
        scores: np.ndarray,
        weights: np.ndarray,
        diagnostics: Diagnostics | None,
    ) -> None:
        """`graphs` has parent set bitmasks, indexed [graph, child]. `weights` are unnormalized probabilities."""
        super().__init__(table)
        self._graphs = graphs
        self._scores = scores
        self._probabilities = weights / weights.sum()
        self.score = score
        self.max_parents = max_parents
        self.exact = diagnostics is None
        self.diagnostics = diagnostics
        self.n_graphs = len(graphs)

    @cached_property
    def graphs(self) -> pd.DataFrame:
        """The `arcs`, `score` and `probability` of each graph, the most probable first; at most 30,000 rows."""
        names = self._table.names
        indices = self._find_top_graphs(_MAX_LISTED_GRAPHS)
        arcs = [
            tuple((names[parent], names[child]) for parent, child in np.argwhere(bitmasks_to_adjacency(graph)).tolist())
            for graph in self._graphs[indices]
        ]
        return pd.DataFrame({"arcs": arcs, "score": self._scores[indices], "probability": self._probabilities[indices]})

    @cached_property
    def arcs(self) -> pd.DataFrame:
        """The `probability` of the arc from `source` to `target`, for every ordered pair, the most probable first."""
        names = self._table.names
        rows = [
            (source, target, self._arc_probabilities[parent, child])
            for parent, source in enumerate(names)
            for child, target in enumerate(names)
            if parent != child
        ]
        rows.sort(key=lambda row: -round(row[2], 9))
        frame = pd.DataFrame(rows, columns=["source", "target", "probability"], dtype=object)
        return frame.astype({"probability": float})

    def dag(self, rank: int = 0) -> nx.DiGraph:
        """Return the graph in row `rank` of `graphs`; by default the most probable."""
        check_integer("rank", rank)
        check_between("rank", rank, high=self.n_graphs, include_low=True)
        graph = self._graphs[self._find_top_graphs(rank + 1)[-1]]
        return to_networkx(bitmasks_to_adjacency(graph), self._table.names, list(self.kinds))

    def query(
        self,
        target: Hashable | list[Hashable],
        *,
        evidence: Mapping[Any, Any] | None = None,
        do: Mapping[Any, Any] | None = None,
        best: int | None = None,
    ) -> pd.Series:
        """Average `Network.query` over all graphs, or over the `best` most probable. `best=1` is model selection.

        `target`, `evidence` and `do` are as in `Network.query`.
        Each graph is fitted with the score's prior, or with BDeu(1) if it has none. If over 2,000 graphs give
        different results, a systematic sample of 2,000 is used. All columns must be discrete.
        """
        if best is not None:
            check_integer("best", best, minimum=1)
        indices = slice(None) if best is None else self._find_top_graphs(best)
        weights = self._probabilities[indices]
        return self._averager.query(self._graphs[indices], weights, target, evidence or {}, do or {})

    def plot(self, threshold: float = 0.5, **options: Any) -> Axes:
        """Plot the edges whose probability is at least `threshold`, with probability as line width.

        An edge has an arrowhead if one direction is at least three times as probable as the other.
        The `options` are those of `hb.plots.graph`.
        """
        from hbnlib import plots

        check_between("threshold", threshold, high=1)
        names = self._table.names
        arc_probabilities = self._arc_probabilities
        edge_probabilities = np.minimum(arc_probabilities + arc_probabilities.T, 1)
        is_shown = (edge_probabilities >= threshold) & (arc_probabilities > edge_probabilities / 4)
        widths = {(names[a], names[b]): edge_probabilities[a, b] for a, b in np.argwhere(is_shown)}
        options = {"kinds": self.kinds, "widths": widths, "widths_mean": "probability of the edge", **options}
        return plots.graph(to_networkx(is_shown, names, list(self.kinds)), **options)

    def _find_top_graphs(self, count: int) -> np.ndarray:
        """Return the indices of the `count` most probable graphs, in order.

        Six variables have millions of graphs, so only the selected ones are sorted.
        """
        scores = self._scores.round(6)  # so that rounding errors do not break ties among equivalent graphs
        sort_keys = scores if self.exact else self._probabilities
        cutoff_index = max(self.n_graphs - count, 0)
        cutoff = np.partition(sort_keys, cutoff_index)[cutoff_index]
        indices = np.flatnonzero(sort_keys >= cutoff)
        return indices[np.lexsort([-scores[indices], -sort_keys[indices]])[:count]]

    @cached_property
    def _arc_probabilities(self) -> np.ndarray:
        """The posterior probability of each arc, indexed [parent, child]."""
        n_variables = self._table.n_variables
        probabilities = np.empty((n_variables, n_variables))
        for child, parent_sets in enumerate(self._graphs.T):
            set_indices, distinct_sets = pd.factorize(parent_sets)
            has_parent = distinct_sets >> np.arange(n_variables)[:, None] & 1
            probabilities[:, child] = has_parent @ np.bincount(set_indices, self._probabilities)
        return np.minimum(probabilities, 1)

    @cached_property
    def _averager(self) -> ModelAverager:
        from hbnlib.api.model_averaging import ModelAverager

        return ModelAverager(self._table, self.score)

    def __repr__(self) -> str:
        limit = "" if self.max_parents is None else f" with at most {self.max_parents} parents"
        method = "exact" if self.diagnostics is None else f"sampled, R-hat {self.diagnostics.r_hat:.2f}"
        return f"<StructurePosterior of {self.n_graphs:,} graphs{limit}: {method}>"


def structure_posterior(
    table: TableOrPath,
    *,
    score: ScoreLike | None = None,
    knowledge: Knowledge | None = None,
    max_parents: int | None = None,
    method: str = "auto",
    draws: int = 4000,
    chains: int = 4,
    kinds: Mapping[Hashable, Kind] | None = None,
    weights: ArrayLike | Hashable = None,
    sampling_weights: ArrayLike | Hashable = None,
    clean: bool = True,
    na_values: NaValues = None,
    seed: int = 0,
    n_jobs: int = 1,
    progress: bool | None = None,
) -> StructurePosterior:
    """Compute the posterior over DAGs, under a uniform prior on those that `knowledge` permits.

    The table may have up to 63 columns. Missing values are imputed as in `score` and then treated as observed, so with
    many of them the probabilities are overconfident.

    Parameters
    ----------
    table
        As in `hb.learn`.
    score
        The log marginal likelihood. By default BDeu, or with continuous columns BIC, which approximates one.
        A score's `arc_penalty` is a prior that favors sparse graphs.
    max_parents
        The maximum number of parents of a variable. By default there is no limit up to 15 columns. Beyond that it is
        the largest number that gives at most 500,000 parent sets, and at least 3.
    method
        "exact" enumerates every graph, which is feasible for six columns, or for more with enough knowledge.
        "mcmc" samples graphs. "auto" is exact if feasible.
    draws, chains
        The number of graphs that each Markov chain draws after burn-in, and the number of chains.
    knowledge, kinds, weights, sampling_weights, clean, na_values, seed, n_jobs, progress
        As in `learn`.

    Returns
    -------
    StructurePosterior
        The probability of each graph and arc, and queries averaged over them.

    Warns
    -----
    RuntimeWarning
        If the chains have not converged, or if a variable reaches the default `max_parents` in most draws.

    Examples
    --------
    >>> import hbnlib as hb
    >>> knowledge = hb.Knowledge(roots=["SEX", "SES"], leaves=["CP"])
    >>> posterior = hb.structure_posterior(hb.datasets.college_plans(), knowledge=knowledge, score=hb.scores.BDeu(5))
    >>> posterior
    <StructurePosterior of 768 graphs: exact>
    >>> posterior.graphs["score"].head(2).round(2).tolist()
    [-45652.73, -45698.6]
    """
    control = create_control(None, n_jobs, progress)
    check_choice("method", method, ("auto", "exact", "mcmc"))
    check_integer("draws", draws, minimum=4)
    check_integer("chains", chains, minimum=2)
    options = DataOptions(kinds, weights, sampling_weights, clean, na_values)
    problem = build_problem(to_dataframe(table), control, options, knowledge=knowledge, seed=seed)
    encoded = problem.table
    constraints = problem.constraints
    if not 1 <= encoded.n_variables <= MAX_VARIABLES:
        raise ValueError(
            f"hb.structure_posterior takes 1 to {MAX_VARIABLES} usable columns, and this table has "
            f"{encoded.n_variables}. hb.bootstrap takes any number."
        )
    if score is None:
        score = "bic" if encoded.values else "bdeu"
    resolved_score = resolve_score(score)
    parent_limit = _choose_max_parents(problem) if max_parents is None else max_parents
    if parent_limit is not None:
        _check_max_parents(problem, parent_limit)
    is_exact = method != "mcmc" and can_enumerate(constraints, count_parent_sets(constraints, parent_limit))
    if method == "exact" and not is_exact:
        raise ValueError(
            "There are too many graphs to enumerate. Pass fewer columns, more knowledge, or method='mcmc'."
        )

    encoded = build_expected_table(problem)
    scorer = resolved_score.scorer(encoded.collapsed())
    if problem.data is not None:  # parameters are estimated from the unmodified table
        encoded = build_expected_table(replace(problem, table=problem.data))
    slack = np.inf if is_exact else NEGLIGIBLE_LOG_RATIO
    candidates, _ = score_parent_sets(scorer, constraints, control, max_parents=parent_limit, slack=slack)
    if is_exact:
        return StructurePosterior(encoded, resolved_score, parent_limit, *compute_structure_posterior(candidates), None)

    set_indices = sample_graphs(candidates, chains, draws, problem.seed, control)
    graphs = np.stack([families.sets[set_indices[..., child]] for child, families in enumerate(candidates)], axis=-1)
    scores = np.sum([families.scores[set_indices[..., child]] for child, families in enumerate(candidates)], axis=0)
    diagnostics = _diagnose_chains(graphs, scores)
    if max_parents is None and parent_limit is not None:
        _warn_if_limit_reached(graphs, parent_limit, encoded.names)
    distinct_graphs, first_indices, counts = np.unique(
        np.concatenate(graphs), axis=0, return_index=True, return_counts=True
    )
    graph_scores = scores.ravel()[first_indices]
    return StructurePosterior(encoded, resolved_score, parent_limit, distinct_graphs, graph_scores, counts, diagnostics)


def _choose_max_parents(problem: Problem) -> int | None:
    """Return the default of `max_parents`, which is None if all parent sets are within the budget."""
    if sum(count_parent_sets(problem.constraints, None)) <= DEFAULT_PARENT_SET_BUDGET:
        return None
    max_parents = max(3, int(problem.constraints.required.sum(axis=0).max()))
    while sum(count_parent_sets(problem.constraints, max_parents + 1)) <= DEFAULT_PARENT_SET_BUDGET:
        max_parents += 1
    return max_parents


def _check_max_parents(problem: Problem, max_parents: int) -> None:
    check_integer("max_parents", max_parents)
    counts = count_parent_sets(problem.constraints, max_parents)
    if infeasible := [name for name, count in zip(problem.table.names, counts, strict=True) if not count]:
        raise ValueError(f"max_parents is {max_parents}, but more parents are required of {format_items(infeasible)}.")
    if sum(counts) > _MAX_PARENT_SETS:
        raise ValueError(
            f"max_parents={max_parents} leaves {sum(counts):,} parent sets; the limit is {_MAX_PARENT_SETS:,}."
        )


def _diagnose_chains(graphs: np.ndarray, scores: np.ndarray) -> Diagnostics:
    """Compute the diagnostics of `graphs`, indexed [chain, draw, child], and warn if the chains have not converged."""
    r_hat = float(compute_split_r_hat(scores.round(4)))
    error = 0.0
    for parent in range(graphs.shape[-1]):
        arcs = graphs >> parent & 1
        r_hat = max(r_hat, float(compute_split_r_hat(arcs).max()))
        error = max(error, float(compute_monte_carlo_error(arcs).max()))
    diagnostics = Diagnostics(r_hat, error, scores)
    if not diagnostics.converged:
        message = f"The chains disagree (R-hat {r_hat:.2f}), so the probabilities are not reliable. Pass more draws."
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    return diagnostics


def _warn_if_limit_reached(graphs: np.ndarray, max_parents: int, names: Sequence[Hashable]) -> None:
    """Warn about the variables that have `max_parents` parents in most draws."""
    proportions_at_limit = (np.bitwise_count(graphs) == max_parents).mean(axis=(0, 1))
    if variables := np.flatnonzero(proportions_at_limit > 0.5).tolist():
        columns = format_items(names[variable] for variable in variables)
        message = f"Most draws give {columns} all {max_parents} parents that max_parents allows. Increase it."
        warnings.warn(message, RuntimeWarning, stacklevel=3)
