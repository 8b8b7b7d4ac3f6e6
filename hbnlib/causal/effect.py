"""`hb.effect`: the average causal effect of one column on another, with a confidence interval."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import networkx as nx
import numpy as np

from hbnlib.api.bootstrap import learn_resample, prepare_resampling
from hbnlib.api.confidence import Confidence
from hbnlib.api.problem import run_search
from hbnlib.api.result import Result
from hbnlib.causal.adjustment import check_treatment_and_outcome
from hbnlib.causal.aipw import Estimand
from hbnlib.causal.covariate_selection import (
    EffectEstimator,
    TemporalOrder,
    build_given_graph_plan,
    build_learned_graph_plan,
)
from hbnlib.causal.effect_query import build_effect_query
from hbnlib.causal.effect_result import Effect, OrientationEffect
from hbnlib.causal.graph_data import check_no_lags, find_latent_nodes, prepare_graph_data
from hbnlib.causal.orientations import as_cpdag, describe_ambiguous_edges, enumerate_orientations
from hbnlib.causal.sensitivity import compute_mixture_interval, compute_mixture_p_value
from hbnlib.causal.subgroups import tabulate_subgroups
from hbnlib.data.encoding import EncodedTable, check_columns
from hbnlib.data.preparation import DataOptions, NaValues, TableOrPath
from hbnlib.data.schema import Kind
from hbnlib.graphs.equivalence import compute_cpdag
from hbnlib.graphs.knowledge import Constraints
from hbnlib.graphs.matrices import to_networkx
from hbnlib.methods.base import Method, Problem
from hbnlib.utils.validation import check_between, check_integer, emit_data_warning, format_items

DEFAULT_EFFECT_RESAMPLES = 20  # a graph with a frequency below 1 in 20 does not affect a 95% interval


def effect(
    graph: Any,
    table: TableOrPath,
    treatment: Hashable,
    outcome: Hashable,
    *,
    values: Sequence[Any] | None = None,
    state: Hashable | None = None,
    estimand: Estimand = "ate",
    by: Hashable = None,
    level: float = 0.95,
    resamples: int = DEFAULT_EFFECT_RESAMPLES,
    kinds: Mapping[Hashable, Kind] | None = None,
    weights: Any = None,
    sampling_weights: Any = None,
    cluster: Hashable = "auto",
    strata: Hashable = None,
    clean: bool = True,
    na_values: NaValues = None,
) -> Effect:
    """Estimate the average treatment effect: the difference in the outcome's mean between two interventions.

    For a given graph it adjusts for the most efficient valid set. For a result it also adjusts for every pre-treatment
    variable that predicts the treatment or the outcome. With a discrete treatment the estimate is doubly robust (AIPW).

    Parameters
    ----------
    graph
        A DAG or a CPDAG, as a networkx graph or a list of arcs; or a result or a network. A node that has no column
        is latent. Pass a result itself, not its `dag`, which hides that it was learned.
    table
        A DataFrame, or the path of a file that `read_table` can read.
    treatment, outcome
        Two columns, each discrete or continuous.
    values
        The reference value and the comparison value of the treatment. By default its two states, or its quartiles.
    state
        The outcome's state whose probability is compared. By default the last; a numeric outcome uses its mean.
    estimand
        The target population: all rows ("ate"), those with the treatment's second value ("att"), or all rows weighted
        by the product of their two propensities ("overlap"). A continuous treatment has only "ate".
    by
        A discrete pre-treatment column. `Effect.subgroups` then has the effect in each of its states, and a test of
        their equality.
    level
        The confidence level of the intervals.
    resamples
        For a result: the number of subsamples on which the graph is relearned, so that the interval covers structural
        uncertainty. Skipped if prior knowledge orders every column relative to the treatment.
    kinds, weights, sampling_weights, clean, na_values
        As in `hb.fit`.
    cluster
        The column or index level that identifies groups of dependent rows, for cluster-robust standard errors. "auto"
        uses a result's cluster, or detects one; None treats the rows as independent. It never changes a given graph's
        estimate. A result has no node for its cluster, so its estimate adjusts for cluster means where they matter.
    strata
        The column or index level of a survey's strata, for design-based standard errors by Taylor linearization.

    Returns
    -------
    Effect
        The estimate with its interval. It has alternatives instead if the effect depends on the orientation of an
        undirected edge, or if only learned arcs place the outcome before the treatment.

    Raises
    ------
    ValueError
        If a latent variable leaves no valid set, or too few rows have the columns.

    Examples
    --------
    >>> import hbnlib as hb
    >>> arcs = [("age", "qsmk"), ("age", "wt82_71"), ("qsmk", "wt82_71")]
    >>> table = hb.datasets.nhefs()[["age", "qsmk", "wt82_71"]]
    >>> result = effect(arcs, table, "qsmk", "wt82_71", values=(0, 1))
    >>> round(result.unadjusted, 1), round(result.estimate, 1), result.adjustment
    (2.5, 3.1, ['age'])
    """
    if isinstance(graph, Confidence):
        raise ValueError(
            "graph must be the result of hb.learn, not of hb.bootstrap: a consensus graph omits weak confounders, "
            "and effect does its own resampling."
        )
    variables = [treatment, outcome] if by is None else [treatment, outcome, by]
    options = DataOptions(kinds, weights, sampling_weights, clean, na_values, cluster, strata, variables=variables)
    encoded = prepare_graph_data(graph, table, options)
    return estimate_effect(graph, encoded, treatment, outcome, values, state, level, resamples, estimand, by)


def estimate_effect(
    graph: Any,
    table: EncodedTable,
    treatment: Hashable,
    outcome: Hashable,
    values: Sequence[Any] | None = None,
    state: Hashable | None = None,
    level: float = 0.95,
    resamples: int = DEFAULT_EFFECT_RESAMPLES,
    estimand: Estimand = "ate",
    by: Hashable = None,
) -> Effect:
    """Implement `effect` for an encoded `table`."""
    check_between("level", level, high=1)
    check_integer("resamples", resamples)
    check_no_lags(graph)
    pattern = as_cpdag(graph)
    check_treatment_and_outcome(pattern, treatment, outcome)
    # The order determines the rows that select terms, so it must not depend on the clusters.
    table = replace(replace(table, design=None).in_canonical_order(), design=table.design)
    query = build_effect_query(table, treatment, outcome, values, state, estimand, by)
    cluster = getattr(graph, "cluster", None)
    cluster_may_confound = query.study.units.is_clustered and cluster is not None and cluster not in table.index
    estimator = EffectEstimator(table, query, level, cluster_may_confound)
    if hasattr(graph, "rebuild_problem"):
        effects, notes = _estimate_for_learned_graph(graph, table, estimator, resamples)
    else:
        effects, notes = _estimate_for_given_graph(pattern, find_latent_nodes(pattern, table), estimator)
    if estimator.adjusts_for_cluster:
        notes.append(
            f"{treatment!r} varies within and between the clusters of {cluster!r}, which may be a confounder. The "
            "estimate therefore also adjusts for the cluster means of the treatment and the covariates (Mundlak)."
        )
    if derived := estimator.derived_columns:
        notes.append(
            f"These columns are functions of {treatment!r}, so they are not adjusted for: {format_items(derived)}."
        )
    subgroups = None
    if by is not None and len(effects) == 1 and effects[0].adjusted_estimate:
        subgroups = tabulate_subgroups(by, estimator.estimate_subgroups(effects[0]), level)
        if by not in pattern:
            notes.append(f"{by!r} is not in the graph. The subgroups assume that it precedes {treatment!r}.")
        if len(empty_states := subgroups.index[subgroups["estimate"].isna()]):
            notes.append(f"These states of {by!r} have too few rows for an estimate: {format_items(empty_states)}.")
    elif by is not None:
        notes.append(f"There are no subgroups by {by!r}, because the graph gives no single estimate.")
    return Effect(query, effects, estimator.estimate_unadjusted(), level, notes, subgroups)


def _estimate_for_given_graph(
    pattern: nx.DiGraph, latent: list[Hashable], estimator: EffectEstimator
) -> tuple[list[OrientationEffect], list[str]]:
    """Return the effect under each orientation of `pattern`, and notes."""
    endpoints = estimator.query.treatment, estimator.query.outcome
    effects = [
        estimator.estimate_orientation(
            orientation, build_given_graph_plan(orientation, *endpoints, latent, estimator.query.by)
        )
        for orientation in enumerate_orientations(pattern, *endpoints)
    ]
    notes = [f"These nodes have no usable column, and are treated as latent: {format_items(latent)}."] if latent else []
    if note := _explain_missing_estimate(effects, *endpoints):
        notes.append(note)
    elif not effects[0].adjustment:
        notes.append(
            "This graph needs no adjustment. If it was learned, pass the result itself: it may lack weak confounders."
        )
    return effects, notes


def _explain_missing_estimate(effects: list[OrientationEffect], treatment: Hashable, outcome: Hashable) -> str | None:
    """Return a note if there are several `effects`, or if the graph implies a zero effect."""
    if len(effects) > 1:
        return describe_ambiguous_edges([alternative.orientation for alternative in effects])
    if not effects[0].adjusted_estimate:
        return f"No directed path leads from {treatment!r} to {outcome!r}. The zero is assumed, not estimated."
    return None


def _estimate_for_learned_graph(
    result: Result, table: EncodedTable, estimator: EffectEstimator, resamples: int
) -> tuple[list[OrientationEffect], list[str]]:
    """Return the effect under each orientation of the learned CPDAG, and notes."""
    treatment = estimator.query.treatment
    outcome = estimator.query.outcome
    problem, tiers = result.rebuild_problem()
    pattern = result.cpdag
    check_columns(problem.table.names, table.schema)
    if problem.table.weights is not None and table.weights is None:
        emit_data_warning(
            ["The graph was learned with weights, but this table has none. result.effect uses the training weights."]
        )
    for name in treatment, outcome:
        if name not in problem.table.index:
            raise ValueError(f"The graph was learned without {name!r}: it was {problem.table.notes[name]}.")
    temporal_order = TemporalOrder.from_knowledge(problem, tiers, treatment)
    is_determined = temporal_order.determines_adjustment(pattern, treatment, outcome, problem.table.names)
    build_plan = partial(build_learned_graph_plan, treatment=treatment, outcome=outcome, temporal_order=temporal_order)
    orientations = enumerate_orientations(pattern, treatment, outcome)
    reverse_effects = []

    # One omitted weak arc can place the outcome before the treatment, so that order is only one alternative.
    outcome_first = len(orientations) == 1 and build_plan(orientations[0]) is None
    is_determined = is_determined or (outcome_first and outcome in temporal_order.forbidden_children)
    if outcome_first and not is_determined:
        reverse_effects = [
            estimator.estimate_orientation(replace(orientations[0], assumed_arcs=((outcome, treatment),)), None)
        ]
        problem = _require_arc(problem, treatment, outcome)
        arcs = compute_cpdag(run_search(problem, result.method).arcs, problem.constraints)
        orientations = enumerate_orientations(to_networkx(arcs, problem.table.names, list(pattern)), treatment, outcome)
        orientations = [
            replace(orientation, assumed_arcs=((treatment, outcome), *orientation.assumed_arcs))
            for orientation in orientations
        ]

    effects = [estimator.estimate_orientation(orientation, build_plan(orientation)) for orientation in orientations]
    if reverse_effects:
        note = (
            f"The search ordered {outcome!r} before {treatment!r}, which implies no effect. One undetected weak arc "
            f"could have caused that, so the graph was also learned with an arc from {treatment!r} to "
            f"{outcome!r}. Learn with tiers if you know which comes first."
        )
    else:
        note = _explain_missing_estimate(effects, treatment, outcome) or (
            "The graph was learned, so the estimate adjusts for every pre-treatment variable that is associated with "
            f"{treatment!r} or {outcome!r}."
        )
    if is_determined:
        return effects, [note]
    resampled = []
    if len(orientations) == 1:
        resampled = estimator.estimate_across_graphs(
            _learn_subsample_graphs(problem, result.method, resamples, pattern), build_plan
        )
    if not resampled:
        return effects + reverse_effects, [
            note,
            "The intervals do not include the uncertainty of the graph's other arcs.",
        ]
    weights = [1 / len(alternatives) for alternatives in resampled for _ in alternatives]
    intervals = np.array([alternative.interval for alternative in chain(*resampled)])
    limits = *effects[0].interval, *compute_mixture_interval(intervals, weights, estimator.level)
    coverage_note = f"The interval also covers the graphs of {len(resampled)} resamples. Knowledge of tiers narrows it."
    differences = [alternative.difference for alternative in chain(*resampled)]
    p_value = compute_mixture_p_value(differences, weights, effects[0].estimate)
    widened = replace(effects[0], interval=(min(limits), max(limits)), min_p_value=p_value)
    return [widened, *reverse_effects], [note, coverage_note]


def _require_arc(problem: Problem, parent: Hashable, child: Hashable) -> Problem:
    """Return `problem` with the arc from `parent` to `child` required."""
    allowed, required = map(np.copy, problem.constraints)
    parent_index = problem.table.index[parent]
    child_index = problem.table.index[child]
    required[parent_index, child_index] = True
    allowed[child_index, parent_index] = False
    return replace(problem, constraints=Constraints(allowed, required))


def _learn_subsample_graphs(
    problem: Problem, method: Method, resamples: int, template: nx.DiGraph
) -> Iterator[nx.DiGraph]:
    """Yield CPDAGs learned on random half-samples, whose variability approximates that of independent tables."""
    subproblem = prepare_resampling(replace(problem, control=problem.control.inner()), method)
    with problem.control.bar("resamples", resamples) as advance:
        for index in range(resamples):
            pattern, _ = learn_resample(subproblem, method, fraction=0.5, with_replacement=False, resample_index=index)
            yield to_networkx(pattern, problem.table.names, template)
            advance(1)
