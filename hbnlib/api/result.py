"""The result of `hb.learn`."""

import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hbnlib.api.graph_result import GraphResult
from hbnlib.api.lagged_arcs import drop_lag_keys, plot_lagged_graph, select_lagged_arcs, tabulate_arcs
from hbnlib.api.problem import run_search
from hbnlib.api.score import compute_graph_score
from hbnlib.data.time_types import is_past
from hbnlib.graphs.equivalence import compute_cpdag
from hbnlib.graphs.interventions import constrain_by_interventions
from hbnlib.graphs.knowledge import Arc, Knowledge, build_empty_constraints
from hbnlib.methods.base import Method, Problem
from hbnlib.methods.constraint import MMHC
from hbnlib.methods.scored import ScoredMethod
from hbnlib.utils.control import Control, Stop

if TYPE_CHECKING:
    import networkx as nx
    from matplotlib.axes import Axes

    from hbnlib.api.network import Network
    from hbnlib.causal.effect_result import Effect
    from hbnlib.causal.pag import PAG


@dataclass(frozen=True)
class Stats:
    """Statistics of a search. A statistic that does not apply to the method is None."""

    seconds: float
    _score: float | Callable[[], float] | None
    tests: int | None
    highest_order: int | None
    stopped: str

    @cached_property
    def score(self) -> float | None:
        """For a score-based method, `hb.score` of the graph on the full table. It is computed on first access."""
        return self._score() if callable(self._score) else self._score

    def __repr__(self) -> str:
        names = "seconds", "score", "tests", "highest_order", "stopped"
        return f"Stats({', '.join(f'{name}={getattr(self, name)!r}' for name in names)})"


class Result(GraphResult):
    """A learned graph, the statistics of its search, and the network fitted to the table.

    Attributes
    ----------
    method : Method
        The method, with all its options.
    kinds : dict
        Each column's type: "discrete", "continuous" or "ignored".
    notes : dict
        Why a column was ignored, what was changed in it, and how a continuous one was modeled.
    read_as : dict
        A description of each column's method-specific treatment, such as a discretization.
    row_notes : list
        Which rows were excluded or are influential, and how the weights were interpreted.
    cluster : Hashable
        The name of the column or index level that identifies the clusters, or None if the rows are independent.
    intervention_targets : list
        The columns that an experiment set in some rows.
    data_changes : tuple of DataChange
        The values treated as missing, any excluded row, and the changes that apply only to the graph search.
    na_values : dict
        The declared or detected values that count as missing, by column. `hb.effect` and `hb.check` reuse them.
    stats : Stats
        The elapsed seconds, the score, the number and highest order of the independence tests, and the stop reason.
    details : dict
        Method-specific outputs.
    """

    def __init__(self, problem: Problem, method: Method, index: pd.Index, knowledge: Knowledge | None) -> None:
        """Run `method` on `problem`. `index` has the row labels of the input table."""
        encoded = problem.data or problem.table
        super().__init__(encoded)
        search_result = self._search_result = run_search(problem, method)
        self._search_table = problem.table
        self._constraints = problem.constraints
        self._control = problem.control.inner()
        self._index = index
        self._tiers = () if knowledge is None else knowledge.tiers
        self.method = method
        self.seed = problem.seed
        self.details = search_result.details
        self.read_as = drop_lag_keys(
            {encoded.names[variable]: text for variable, text in search_result.read_as.items()}
        )
        notes = {name: filter(None, [self.read_as.get(name), self.notes.get(name)]) for name in self.kinds}
        self.notes = {name: note for name, parts in notes.items() if (note := "; ".join(parts))}
        self.na_values = {name: list(values) for name, values in encoded.na_values.items()}
        score: float | Callable[[], float] | None = search_result.score
        if isinstance(method, ScoredMethod | MMHC) and score is not None:
            # The search may have scored a subsample, one imputation or winsorized values.
            score = partial(compute_graph_score, method.score, encoded, search_result.arcs)
        self.stats = Stats(
            problem.control.seconds, score, search_result.tests, search_result.highest_order, search_result.stopped
        )

    @property
    def dag(self) -> nx.DiGraph:
        """A copy of one DAG of the learned equivalence class, with every column and any orientations by "shape"."""
        return self._to_networkx(self._search_result.arcs)

    @property
    def cpdag(self) -> nx.DiGraph:
        """The (interventional) equivalence class. An edge that neither data nor knowledge orients appears both ways."""
        return self._to_networkx(self._cpdag_matrix)

    @property
    def lagged(self) -> pd.DataFrame:
        """For a time series, the `source`, `target` and `lag` of each lagged arc. `dag` has the other arcs."""
        arcs_by_child = np.argwhere(self._search_result.arcs.T)[:, ::-1]
        return select_lagged_arcs(tabulate_arcs(self._table.names, arcs_by_child))

    @property
    def edges(self) -> pd.DataFrame:
        """The arcs of `dag` as `source` and `target`, with the reason for each orientation in `directed_by`.

        "independence" is a collider, or is implied by one. "knowledge" was given, or is implied by what was given.
        "intervention" is an arc with one end set in an experiment, or is implied only by such arcs.
        "shape" is nonlinearity, heteroscedasticity or non-Gaussian noise, as in an additive noise model, and assumes
        that the conditional distributions are correctly specified. The value is missing if the direction is arbitrary.

        `directed_by` assumes that every common cause is in the table. `if_confounded` is what `pag` says without that
        assumption: "cause", "cause or confounded", "confounded", or else "undetermined", as for a tentative edge.
        It is missing for a table with interventions.
        """
        edges = self._oriented_arcs
        return edges.assign(if_confounded=self.classify_arcs(list(zip(edges.source, edges.target, strict=True))))

    def classify_arcs(self, arcs: Sequence[Arc]) -> pd.api.extensions.ExtensionArray:
        """Internal. Return `if_confounded` for each of `arcs`, whose source may be a `Lag`."""
        return pd.array([None] * len(arcs) if self._table.interventions else self.pag.classify_arcs(arcs), "str")

    @cached_property
    def _oriented_arcs(self) -> pd.DataFrame:
        """`edges` without `if_confounded`, which needs further tests."""
        arcs = self._search_result.arcs
        names = self._table.names
        is_present = ~is_past(names)
        unconstrained = build_empty_constraints(len(arcs))
        # Temporal order does not count as knowledge.
        temporal_constraints = unconstrained._replace(allowed=unconstrained.allowed & is_present)
        cpdag_without_knowledge = compute_cpdag(arcs, temporal_constraints)
        experimental_constraints = constrain_by_interventions(temporal_constraints, arcs, self._table.is_intervened)
        interventional_cpdag = compute_cpdag(arcs, experimental_constraints)
        oriented_by_shape = set(self._search_result.directed_by_shape)

        def get_reason(parent: int, child: int) -> str | None:
            if self._cpdag_matrix[child, parent]:
                return "shape" if (parent, child) in oriented_by_shape else None
            if not self._constraints.allowed[child, parent] or interventional_cpdag[child, parent]:
                return "knowledge"
            is_implied = not cpdag_without_knowledge[child, parent] and experimental_constraints.allowed[child, parent]
            return "independence" if is_implied else "intervention"

        contemporaneous_arcs = np.argwhere(arcs & is_present[:, None])
        reasons = pd.array([get_reason(*arc) for arc in contemporaneous_arcs], "str")
        return tabulate_arcs(names, contemporaneous_arcs).assign(directed_by=reasons)

    @cached_property
    def pag(self) -> PAG:
        """What remains of the graph if common causes may be unmeasured: the result of `hb.learn_pag`.

        It is computed on first access, in the part of `time_limit` that the search left.
        """
        from hbnlib.causal.pag import PAG

        control = replace(self._control, started=time.perf_counter() - self.stats.seconds)
        problem = Problem(self._search_table, self._constraints, self.seed, control)
        return PAG(self._table, problem, self._search_result, self._tiers)

    @cached_property
    def _cpdag_matrix(self) -> np.ndarray:
        arcs = self._search_result.arcs
        return compute_cpdag(arcs, constrain_by_interventions(self._constraints, arcs, self._table.is_intervened))

    @cached_property
    def history(self) -> pd.DataFrame:
        """One row for each move, sweep or round of the search."""
        return pd.DataFrame(self._search_result.history)

    @cached_property
    def labels(self) -> pd.DataFrame:
        """The latent state (mixture component) of each row, for the continuous columns that were modeled with some."""
        order = self._table.rows.argsort()
        labels = {self._table.names[variable]: codes[order] for variable, codes in self._latent_states.items()}
        return pd.DataFrame(drop_lag_keys(labels), index=self._index[self._table.rows[order]])

    @cached_property
    def _latent_states(self) -> dict[int, np.ndarray]:
        """The search's latent states, aligned with the rows of the unmodified table."""
        if self._search_table is self._table:
            return self._search_result.labels
        indices = pd.Index(self._search_table.rows).get_indexer(self._table.rows)
        labels = {}
        for variable, codes in self._search_result.labels.items():
            # A row that the search skipped gets the state of the nearest value.
            code_by_value = pd.Series(codes, self._search_table.values[variable]).groupby(level=0).first()
            nearest_codes = code_by_value.reindex(np.nan_to_num(self._table.values[variable]), method="nearest")
            labels[variable] = np.where(indices < 0, nearest_codes, codes[indices])
        return labels

    @cached_property
    def network(self) -> Network:
        """The network fitted to the table. Its queries use the table's units."""
        from hbnlib.api.fit import fit_learned_graph
        from hbnlib.timeseries.dynamic_network import fit_dynamic_network

        table = self._table
        if table.timeline:
            return fit_dynamic_network(table, replace(self._search_result, labels=self._latent_states), self.seed)
        refit = self._search_table is not table
        return fit_learned_graph(
            table,
            self._search_result.arcs,
            self._latent_states,
            self._search_result.mixtures,
            self.seed,
            refit_mixtures=refit,
        )

    def effect(self, treatment: Hashable, outcome: Hashable, **options: Any) -> Effect:
        """Estimate the causal effect of `treatment` on `outcome` from the training data, as `hb.effect` does.

        The `options` are `values`, `state`, `estimand`, `by`, `level` and `resamples`.
        """
        from hbnlib.causal.effect import estimate_effect
        from hbnlib.causal.graph_data import check_no_interventions

        check_no_interventions(self)
        return estimate_effect(self, self._table, treatment, outcome, **options)

    def rebuild_problem(self) -> tuple[Problem, Sequence[Sequence[Hashable]]]:
        """Internal. Return the problem with a new timer, and the tiers.

        If the search timed out, the new time limit is its elapsed time.
        """
        time_limit = self.stats.seconds if self._search_result.stopped is Stop.TIME_LIMIT else None
        return Problem(self._search_table, self._constraints, self.seed, Control(time_limit)), self._tiers

    def plot(self, *, unrolled: bool = False, **options: Any) -> Axes:
        """Plot the CPDAG, with the reason for each orientation and any tiers. `options` go to `hb.plots.graph`.

        The arcs of a time series show their lags. `unrolled` plots it over time, with a row for each column, and
        takes only the options `around`, `title` and `ax`.
        """
        if not unrolled:
            edges = self._oriented_arcs.itertuples(index=False)
            reasons = {(source, target): reason for source, target, reason in edges if pd.notna(reason)}
            options = {"kinds": self.kinds, "tiers": self._tiers, "directed_by": reasons} | options
        return plot_lagged_graph(self.cpdag, self.lagged, unrolled, options)

    def __repr__(self) -> str:
        n_edges = self.dag.number_of_edges()
        method_name = type(self.method).__name__
        lagged = f", {len(self.lagged)} lagged arcs" if self._table.timeline else ""
        stop_reason = self.stats.stopped
        if stop_reason is Stop.ROUND_LIMIT:
            stop_reason = f"{stop_reason}, so use hb.bootstrap to find the stable edges"
        return f"<Result of {method_name}: {len(self.kinds)} columns, {n_edges} edges{lagged}; {stop_reason}>"
