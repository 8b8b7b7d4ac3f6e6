"""The stages of the default learner, and the plan that selects them. docs/ablation.md measures each one."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from hbnlib.cpds.scoring.family_scorer import ApproximateFamilyScorer
from hbnlib.cpds.scoring.ranks import Ranking, compute_bic_penalty, compute_rankings
from hbnlib.data.encoding import EncodedTable
from hbnlib.data.time_types import Lag
from hbnlib.graphs.interventions import constrain_by_interventions
from hbnlib.graphs.knowledge import Constraints
from hbnlib.methods.base import Found, Problem
from hbnlib.methods.scored import HillClimbing, Tabu, run_order_search
from hbnlib.scores import Adaptive
from hbnlib.search.context_parents import extend_with_context_parents
from hbnlib.search.correlation_forest import build_correlation_forest
from hbnlib.search.graph_prior import estimate_sparsity_penalty
from hbnlib.search.noise_orientation import compute_reversal_losses
from hbnlib.search.overdispersion import prune_overdispersed_family
from hbnlib.search.refinement import Refinement
from hbnlib.statistics.interventional_score import create_interventional_scorer
from hbnlib.statistics.scorer import Scorer, family_score, graph_score
from hbnlib.utils.constants import (
    MAX_REFINEMENT_COLUMNS,
    MAX_REFINEMENT_TARGET_CELLS,
    MAX_SEARCH_ROWS,
    MAX_SELECTION_ROWS,
    REFINEMENT_BUDGET,
)
from hbnlib.utils.control import Stop


@dataclass(frozen=True)
class Plan:
    """The inputs of one search of a complete table. Scorers are built on first use."""

    problem: Problem
    score: Adaptive
    max_parents: int | None
    patience: int
    needs_cpds: bool  # False for a nominal or a linear Gaussian table, which `scorer` scores exactly
    start: np.ndarray | None  # the graph of the previous round of structural EM
    is_provisional: bool  # the graph is used only to impute for the next round

    @cached_property
    def rankings(self) -> dict[int, Ranking]:
        return compute_rankings(self.problem.table)

    def get_rankings(self, table: EncodedTable) -> dict[int, Ranking]:
        """Return the rankings of `table`, which is the problem's table or a subset of its rows."""
        return self.rankings if table is self.problem.table else compute_rankings(table)

    @cached_property
    def scorer(self) -> Scorer:
        def create_linear_scorer(table: EncodedTable) -> Scorer:
            return self.score.create_linear_scorer(table, self.get_rankings(table))

        create_scorer = create_linear_scorer if self.needs_cpds else self.score.create_simple_scorer
        return create_interventional_scorer(self.problem.table, create_scorer)

    @cached_property
    def family_scorers(self) -> list[ApproximateFamilyScorer]:
        """The scorer of each child."""
        return self.problem.table.map_unintervened_tables(
            lambda table: self.score.create_family_scorer(table, self.get_rankings(table), self.problem.control)
        )

    @cached_property
    def arc_penalty(self) -> float:
        return self.score.compute_arc_penalty(self.problem.table)

    def score_cpd(self, child: int, parents: tuple[int, ...]) -> float:
        """Return the penalized score of the CPD of `child` given `parents`."""
        return self.family_scorers[child].compute_gain(child, parents) - self.arc_penalty * len(parents)

    def score_cpds(self, arcs: np.ndarray) -> float:
        """Return the sum of `score_cpd` over the families of the graph `arcs`."""
        return sum(self.score_cpd(child, tuple(np.flatnonzero(column).tolist())) for child, column in enumerate(arcs.T))


@dataclass
class State:
    """The mutable state that the stages update."""

    found: Found
    sparsity_penalty: float = 0.0  # added to the penalty of an arc from `prune_sparse_graph` on
    refinement: Refinement = field(init=False)  # set by `refine_with_cpds`; later stages reuse its cached scores


type Stage = Callable[[Plan, State], None]


def select_stages(plan: Plan) -> list[Stage]:
    """The stages that apply to `plan`, in the order in which they run."""
    table = plan.problem.table
    is_discrete = not plan.needs_cpds and not table.values
    has_many_rows = table.n_rows > MAX_SEARCH_ROWS
    is_first_search = plan.start is None and not plan.is_provisional
    target_cell_count = len(table.interventions) * table.codes.size
    is_refinable = table.n_variables <= MAX_REFINEMENT_COLUMNS and target_cell_count <= MAX_REFINEMENT_TARGET_CELLS
    uses_cpds = plan.needs_cpds and not plan.is_provisional and is_refinable
    conditions: dict[Stage, bool] = {
        search_all_rows: not (is_discrete and has_many_rows),
        search_subsample: is_discrete and has_many_rows,
        refine_on_all_rows: is_discrete and has_many_rows,
        refine_with_cpds: uses_cpds,
        prune_sparse_graph: uses_cpds or not (plan.needs_cpds or plan.is_provisional),
        perturb_graph: uses_cpds and is_first_search and not table.timeline,
        add_context_parents: is_discrete and is_first_search and not has_many_rows,
        prune_overdispersed_families: is_discrete and not plan.is_provisional and table.is_intervened is not None,
        orient_by_noise_model: uses_cpds,
    }
    return [stage for stage, applies in conditions.items() if applies]


def run_stages(plan: Plan) -> Found:
    """Run the selected stages until they end or the time limit passes."""
    problem = plan.problem
    required = problem.constraints.required
    state = State(Found(required.copy()))
    for stage in select_stages(plan):
        if not problem.control.expired:
            stage(plan, state)
    if not problem.control.expired:
        return state.found
    if (state.found.arcs == required).all() and plan.max_parents != 0:
        # No stage had time to add an arc, so return a cheap graph instead of an empty one.
        arcs = build_correlation_forest(problem.table, problem.constraints) if plan.start is None else plan.start
        state.found = Found(arcs)
    return replace(state.found, stopped=Stop.TIME_LIMIT)


def draw_subsample(problem: Problem, score: Adaptive, row_count: int) -> tuple[Problem, Adaptive]:
    """The problem on at most `row_count` rows, and the score with `arc_penalty` scaled like the gain of an arc."""
    table = problem.table.representative(min(row_count, math.ceil(problem.table.size)))
    arc_penalty = score.arc_penalty * table.size / problem.table.size
    return replace(problem, table=table), replace(score, arc_penalty=arc_penalty)


def search_all_rows(plan: Plan, state: State) -> None:
    """Order search. A linear Gaussian table gets an empirical Bayes prior over graphs."""
    table = plan.problem.table
    is_linear = not plan.needs_cpds and bool(table.values) and not table.timeline
    problem = plan.problem
    start = plan.start
    if table.timeline and plan.max_parents is None and refine_with_cpds in select_stages(plan):
        problem = _require_own_lags(problem)
        start = None
    state.found = run_order_search(plan.scorer, problem, start, plan.max_parents, plan.patience, is_linear)


def _require_own_lags(problem: Problem) -> Problem:
    """Require the arc from each column's first lag, where it is allowed. The refinement may delete it again.

    Any drifting column mimics another, and no single move leads from such parents to the column's own past.
    """
    table = problem.table
    allowed, required = problem.constraints
    required = required.copy()
    for child, name in enumerate(table.names):
        if (lag := table.index.get(Lag(name, 1))) is not None:
            required[lag, child] = allowed[lag, child]
    return replace(problem, constraints=Constraints(allowed, required))


def search_subsample(plan: Plan, state: State) -> None:
    """Order search on a subsample, as a warm start for `refine_on_all_rows`."""
    problem, score = draw_subsample(plan.problem, plan.score, MAX_SEARCH_ROWS // 2)
    scorer = create_interventional_scorer(problem.table, score.create_simple_scorer)
    state.found = run_order_search(scorer, problem, plan.start, plan.max_parents, plan.patience)


def refine_on_all_rows(plan: Plan, state: State) -> None:
    """Tabu search, which adds the arcs that are too weak for the subsample."""
    state.found = Tabu(max_parents=plan.max_parents, patience=20).search(plan.scorer, plan.problem, state.found.arcs)


def refine_with_cpds(plan: Plan, state: State) -> None:
    """Local search on the penalized likelihood of the CPDs, from the better of the graph and `plan.start`."""
    if plan.start is not None:
        state.found.arcs = max(state.found.arcs, plan.start, key=plan.score_cpds)
    _run_refinement(plan, state)


def _run_refinement(plan: Plan, state: State) -> None:
    problem = plan.problem
    state.refinement = Refinement(
        plan.family_scorers,
        plan.arc_penalty + state.sparsity_penalty,
        state.found.arcs,
        problem.constraints,
        problem.control,
        seed=problem.seed,
        max_parents=plan.max_parents,
    )
    child_count = int(problem.constraints.allowed.any(axis=0).sum())  # roots, such as lags, need no fit
    state.refinement.run_to_local_optimum(REFINEMENT_BUDGET * child_count)
    state.found = Found(state.refinement.arcs, history=state.found.history)


def prune_sparse_graph(plan: Plan, state: State) -> None:
    """Repeat the local search with a higher arc penalty if the graph is far sparser than the prior expects."""
    score_family = plan.score_cpd if plan.needs_cpds else partial(family_score, plan.scorer)
    state.sparsity_penalty = estimate_sparsity_penalty(score_family, state.found.arcs)
    if not state.sparsity_penalty:
        return
    if plan.needs_cpds:
        _run_refinement(plan, state)
        return
    score = replace(plan.score, arc_penalty=plan.score.arc_penalty + state.sparsity_penalty)
    scorer = create_interventional_scorer(plan.problem.table, score.create_simple_scorer)
    arcs = HillClimbing(max_parents=plan.max_parents).search(scorer, plan.problem, state.found.arcs).arcs
    state.found = replace(state.found, arcs=arcs, score=graph_score(plan.scorer, arcs))


def perturb_graph(plan: Plan, state: State) -> None:
    """Iterated local search, with a budget that grows with the density of the graph and shrinks with many rows."""
    arcs = state.found.arcs
    density = min(4 * arcs.sum() / (len(arcs) * (len(arcs) - 1)), 1)
    row_factor = min(MAX_SELECTION_ROWS / plan.problem.table.n_rows, 1)
    state.refinement.run_perturbations(plan.patience * REFINEMENT_BUDGET * density**2 * row_factor)
    state.found.arcs = state.refinement.arcs


def add_context_parents(plan: Plan, state: State) -> None:
    """Add the parents that change a child's distribution in one context only."""
    problem = plan.problem
    arc_penalty = plan.arc_penalty + state.sparsity_penalty
    allowed = problem.constraints.allowed
    arcs = extend_with_context_parents(
        problem.table, plan.scorer, state.found.arcs, allowed, arc_penalty, problem.control, plan.max_parents
    )
    state.found = replace(state.found, arcs=arcs, score=graph_score(plan.scorer, arcs))


def prune_overdispersed_families(plan: Plan, state: State) -> None:
    """Delete the parents that only account for differences between experiments, such as off-target effects."""
    arcs = np.zeros_like(state.found.arcs)
    for child, table in enumerate(plan.problem.table.map_unintervened_tables(lambda table: table)):
        parents = np.flatnonzero(state.found.arcs[:, child]).tolist()
        is_required = plan.problem.constraints.required[:, child]
        kept = prune_overdispersed_family(table, child, parents, is_required, plan.score.create_simple_scorer)
        arcs[kept, child] = True
    state.found = replace(state.found, arcs=arcs, score=graph_score(plan.scorer, arcs))


def orient_by_noise_model(plan: Plan, state: State) -> None:
    """Record the final score, and the undirected edges of the CPDAG whose reversal the CPDs reject."""
    table = plan.problem.table
    found = state.found
    margin = 2 * compute_bic_penalty(table)  # ln(rows), because the CPDs only approximate the true distributions
    constraints = constrain_by_interventions(plan.problem.constraints, found.arcs, table.is_intervened)
    losses = compute_reversal_losses(plan.score_cpd, found.arcs, constraints)
    found.directed_by_shape = [arc for arc, loss in losses.items() if loss > margin and table.values.keys() & arc]
    found.score = plan.score_cpds(found.arcs)
    found.history.append({"edges": int(found.arcs.sum()), "score": found.score})
