"""Selection of the adjustment set for a given or a learned graph, and cached estimation of the effect with it."""

from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import compress

import networkx as nx
import numpy as np

from hbnlib.causal.adjustment import find_efficient_set, is_valid_set
from hbnlib.causal.aipw import AdjustedEffect, TooFewRowsError, estimate_adjusted_effect
from hbnlib.causal.cluster_means import compute_cluster_means, depends_on_cluster, varies_within_clusters
from hbnlib.causal.covariates import Covariate, take_rows
from hbnlib.causal.derived_columns import is_function_of
from hbnlib.causal.double_selection import select_confounders
from hbnlib.causal.effect_query import EffectQuery
from hbnlib.causal.effect_result import OrientationEffect
from hbnlib.causal.orientations import (
    Orientation,
    TooManyAlternativesError,
    enumerate_orientations,
    find_causal_path_parents,
)
from hbnlib.data.encoding import EncodedTable
from hbnlib.graphs.paths import build_successor_sets, find_reachable
from hbnlib.methods.base import Problem


@dataclass(frozen=True)
class AdjustmentPlan:
    """Adjust for the `required` columns, and for those `optional` ones that predict the treatment or the outcome."""

    required: frozenset[Hashable] = frozenset()
    optional: frozenset[Hashable] = frozenset()


@dataclass(frozen=True)
class TemporalOrder:
    """The temporal order of the columns relative to the treatment, as implied by prior knowledge."""

    earlier: frozenset[Hashable]  # in an earlier tier, or an ancestor of the treatment through required arcs
    forbidden_children: frozenset[Hashable]  # the arc from the treatment is forbidden; an indirect effect is possible
    later: frozenset[Hashable]  # the arc from the treatment is allowed, and its reverse is forbidden

    @classmethod
    def from_knowledge(
        cls, problem: Problem, tiers: Sequence[Sequence[Hashable]], treatment: Hashable
    ) -> TemporalOrder:
        allowed, required = problem.constraints
        names = problem.table.names
        index = problem.table.index[treatment]
        tier_index = next((k for k, tier in enumerate(tiers) if treatment in tier), 0)
        required_ancestors = {names[v] for v in find_reachable(build_successor_sets(required.T), index)}
        earlier = required_ancestors.union(*tiers[:tier_index]) & set(names)
        forbidden_children = compress(names, ~allowed[index])
        later = compress(names, allowed[index] > allowed[:, index])
        return cls(frozenset(earlier - {treatment}), frozenset(forbidden_children) - {treatment}, frozenset(later))

    def find_pre_treatment(self, pattern: nx.DiGraph, treatment: Hashable) -> frozenset[Hashable]:
        return self.earlier | (self.forbidden_children - nx.descendants(pattern, treatment))

    def determines_adjustment(
        self, pattern: nx.DiGraph, treatment: Hashable, outcome: Hashable, names: Collection[Hashable]
    ) -> bool:
        """Return whether the outcome is pre-treatment or all columns are ordered, so that the graph is irrelevant."""
        pre_treatment = self.find_pre_treatment(pattern, treatment)
        return outcome in pre_treatment or len(pre_treatment | self.later) == len(names) - 1


def build_given_graph_plan(
    orientation: Orientation, treatment: Hashable, outcome: Hashable, latent: Collection[Hashable], by: Hashable
) -> AdjustmentPlan | None:
    """Return a plan with the optimal adjustment set, or None if no directed path leads to `outcome`."""
    dag = orientation.dag
    if not nx.has_path(dag, treatment, outcome):
        return None
    selected = find_efficient_set(dag, treatment, outcome, latent)
    is_pre_treatment = by in dag and not nx.has_path(dag, treatment, by)
    if is_pre_treatment and not is_valid_set(dag, treatment, outcome, selected | {by}):
        raise ValueError(f"Conditioning on by={by!r} opens a back-door path from {treatment!r} to {outcome!r}.")
    return AdjustmentPlan(frozenset(selected))


def build_learned_graph_plan(
    orientation: Orientation, treatment: Hashable, outcome: Hashable, temporal_order: TemporalOrder
) -> AdjustmentPlan | None:
    """Return a plan that allows for omitted weak arcs, or None if `outcome` is pre-treatment.

    The parents of the treatment block every back-door path, and given them no other pre-treatment column can open one.
    """
    pattern = orientation.pattern
    dag = orientation.dag.copy()
    directed = nx.subgraph_view(pattern, filter_edge=lambda a, b: not pattern.has_edge(b, a))
    pre_treatment = nx.ancestors(directed, treatment) | temporal_order.find_pre_treatment(pattern, treatment)
    if outcome in pre_treatment:
        return None
    if not nx.has_path(dag, outcome, treatment):
        dag.add_edge(treatment, outcome)
    excluded = temporal_order.later | nx.descendants(pattern, outcome) | {treatment}
    causes = find_causal_path_parents(dag, treatment, outcome) - excluded
    required = causes | set(directed.pred[treatment])
    return AdjustmentPlan(frozenset(required), frozenset(pre_treatment - required))


def merge_into_treatment(
    plan: AdjustmentPlan, dag: nx.DiGraph, treatment: Hashable, derived: Collection[Hashable]
) -> AdjustmentPlan:
    """Return the plan for an intervention that also sets the `derived` columns, which are functions of the treatment.

    They and their descendants in `dag` are post-treatment, and their parents count as parents of the treatment.
    """
    merged = {treatment, *(name for name in derived if name in dag)}
    post_treatment = merged.union(derived, *(nx.descendants(dag, name) for name in merged))
    if not derived or post_treatment.isdisjoint(plan.required | plan.optional):
        return plan
    required = plan.required.union(*(dag.pred[name] for name in merged)) - post_treatment
    return AdjustmentPlan(required, plan.optional - post_treatment - required)


class EffectEstimator:
    """Estimates the effect of one query, with a cache by adjustment set.

    `cluster_may_confound` says that the graph was learned without a node for the cluster.
    """

    def __init__(self, table: EncodedTable, query: EffectQuery, level: float, cluster_may_confound: bool) -> None:
        self.query = query
        self.adjusts_for_cluster = (
            cluster_may_confound and varies_within_clusters(query.study) and depends_on_cluster(query.study)
        )
        self.level = level
        self.columns = {
            name: Covariate.from_table(table, name)
            for name in table.names
            if name not in (query.treatment, query.outcome)
        }
        self.column_order = list(table.schema)
        treatment = query.study.treatment
        self.derived_columns = [name for name, column in self.columns.items() if is_function_of(column, treatment)]
        self._resolve_plan_cached = cache(self._resolve_plan)
        self._estimate_adjusted_cached = cache(self._estimate_adjusted)

    def estimate_orientation(
        self, orientation: Orientation, plan: AdjustmentPlan | None, with_curve: bool = True
    ) -> OrientationEffect:
        if plan is None:
            return OrientationEffect(orientation, [], None, (0.0, 0.0))
        plan = merge_into_treatment(plan, orientation.dag, self.query.treatment, self.derived_columns)
        mandatory, incomplete = self._resolve_plan_cached(plan)
        adjusted = self._estimate_adjusted_cached(mandatory, incomplete, self.query.grid if with_curve else ())
        names = [name for name in self.column_order if name in mandatory | incomplete]
        return OrientationEffect(
            orientation, names, adjusted, adjusted.difference.compute_interval(self.level), incomplete
        )

    def estimate_across_graphs(
        self, patterns: Iterable[nx.DiGraph], build_plan: Callable[[Orientation], AdjustmentPlan | None]
    ) -> list[list[OrientationEffect]]:
        """Return the full-data estimate under each orientation of each graph that permits one."""
        estimates = []
        for pattern in patterns:
            with suppress(TooManyAlternativesError, TooFewRowsError):
                orientations = enumerate_orientations(pattern, self.query.treatment, self.query.outcome)
                estimates.append(
                    [
                        self.estimate_orientation(orientation, build_plan(orientation), with_curve=False)
                        for orientation in orientations
                    ]
                )
        return estimates

    def estimate_unadjusted(self) -> AdjustedEffect:
        study = self.query.study
        rows = study.treatment.observed & ~np.isnan(study.outcome)
        return estimate_adjusted_effect(replace(study, estimand="ate").take(rows), [], grid=self.query.grid)

    def estimate_subgroups(self, effect: OrientationEffect) -> dict[Hashable, AdjustedEffect | None]:
        """Fit the models of `effect` separately in each state of `query.by`. A state with too few rows gets None."""
        query = self.query
        by = query.by
        dag = effect.orientation.dag
        if by in self.derived_columns or (by in dag and nx.has_path(dag, query.treatment, by)):
            raise ValueError(
                f"by={by!r} is a descendant or a function of the treatment {query.treatment!r}, so its subgroups are "
                "not comparable. If it precedes the treatment, state that in the graph or in tiers."
            )
        covariates, auxiliary = self._split_columns(
            frozenset(effect.adjustment) - effect.incomplete - {by}, effect.incomplete - {by}
        )
        subgroups: dict[Hashable, AdjustedEffect | None] = {}
        for code, state in enumerate(query.table.states[query.table.index[by]]):
            rows = self.columns[by].values == code
            subgroups[state] = None
            with suppress(TooFewRowsError):
                subgroups[state] = estimate_adjusted_effect(
                    query.study.take(rows), take_rows(covariates, rows), take_rows(auxiliary, rows)
                )
        return subgroups

    def _resolve_plan(self, plan: AdjustmentPlan) -> tuple[frozenset[Hashable], frozenset[Hashable]]:
        """Return the columns that must be observed in a row, and those that get a missing indicator.

        Dropping the incomplete rows would cost more than adjusting for a weak confounder gains.
        """
        required = {name: column for name, column in self.columns.items() if name in plan.required}
        optional = {name: column for name, column in self.columns.items() if name in plan.optional}
        added = select_confounders(self.query.study, list(required.values()), optional)
        incomplete = frozenset(name for name in added if not optional[name].observed.all())
        return frozenset({*required, *added} - incomplete), incomplete

    def _estimate_adjusted(
        self, mandatory: frozenset[Hashable], incomplete: frozenset[Hashable], grid: tuple[float, ...]
    ) -> AdjustedEffect:
        return estimate_adjusted_effect(self.query.study, *self._split_columns(mandatory, incomplete), grid)

    def _split_columns(
        self, mandatory: frozenset[Hashable], incomplete: frozenset[Hashable]
    ) -> tuple[list[Covariate], list[Covariate]]:
        """Return the covariates, and the other columns, which may predict missingness."""
        covariates = [column for name, column in self.columns.items() if name in mandatory]
        covariates += [
            column
            for name in self.columns
            if name in incomplete
            for column in self.columns[name].add_missing_indicator()
        ]
        if self.adjusts_for_cluster:
            covariates += compute_cluster_means(self.query.study, covariates)
        auxiliary = [column for name, column in self.columns.items() if name not in mandatory | incomplete]
        return covariates, auxiliary
