"""Adjustment sets for total effects, by the adjustment criterion.

A set is *valid* if it contains no mediator or descendant of one, and blocks every non-causal path from the treatment
to the outcome.

References
----------
Shpitser, VanderWeele and Robins (2010), "On the validity of covariate adjustment for estimating causal effects", UAI.
Henckel, Perković and Maathuis (2022), "Graphical criteria for efficient total effect estimation via adjustment in
causal linear models", Journal of the Royal Statistical Society B 84 (the efficient set, and pruning).
"""

from collections.abc import Collection, Hashable, Iterable
from typing import Any

import networkx as nx

from hbnlib.causal.orientations import (
    as_cpdag,
    describe_ambiguous_edges,
    enumerate_orientations,
    find_causal_path_parents,
)
from hbnlib.graphs.knowledge import as_names
from hbnlib.utils.validation import check_choice, format_items


def adjustment_set(
    graph: Any, treatment: Hashable, outcome: Hashable, *, efficient: bool = False, latent: Iterable[Hashable] = ()
) -> list[Hashable]:
    """A valid set of variables to adjust for, in estimating the total effect of `treatment` on `outcome`.

    The graph is assumed to be correct. A learned graph omits weak confounders, which `hb.effect` adds.

    Parameters
    ----------
    graph
        A DAG or a CPDAG, as a networkx graph or a list of arcs; or a result or a network.
    treatment, outcome
        Two of its nodes.
    efficient
        If False, return a minimal set. If True, return the set with the smallest asymptotic variance; if that has a
        latent member, return a set that is at least as efficient as the set of all observed ancestors.
    latent
        Nodes that were not measured.

    Returns
    -------
    list
        The nodes, in the graph's order. It is empty if nothing needs adjusting.

    Raises
    ------
    ValueError
        If no set is valid, or if validity depends on the orientation of an undirected edge.

    Examples
    --------
    >>> arcs = [("age", "quit"), ("age", "gain"), ("diet", "gain"), ("quit", "appetite"), ("appetite", "gain")]
    >>> adjustment_set(arcs, "quit", "gain"), adjustment_set(arcs, "quit", "gain", efficient=True)
    (['age'], ['age', 'diet'])
    """
    pattern = as_cpdag(graph)
    latent = as_names(latent)
    check_choice("value of efficient", efficient, (False, True))
    check_treatment_and_outcome(pattern, treatment, outcome, latent)
    orientations = enumerate_orientations(pattern, treatment, outcome)
    if len(orientations) > 1:
        raise ValueError(f"No single adjustment set is valid. {describe_ambiguous_edges(orientations)}")
    dag = orientations[0].dag
    find_set = find_efficient_set if efficient and nx.has_path(dag, treatment, outcome) else find_minimal_set
    selected = find_set(dag, treatment, outcome, latent)
    return [node for node in pattern if node in selected]


def check_treatment_and_outcome(
    graph: nx.DiGraph, treatment: Hashable, outcome: Hashable, latent: Collection[Hashable] = ()
) -> None:
    """Raise ValueError unless `treatment` and `outcome` are distinct, observed nodes of `graph`."""
    for node in (treatment, outcome, *latent):
        check_choice("node", node, list(graph))
    if treatment == outcome:
        raise ValueError(f"The treatment and the outcome are both {treatment!r}.")
    if treatment in latent or outcome in latent:
        raise ValueError(
            f"The treatment and the outcome must be measured, but latent contains: {format_items(latent)}."
        )


def find_minimal_set(
    dag: nx.DiGraph, treatment: Hashable, outcome: Hashable, latent: Collection[Hashable]
) -> set[Hashable]:
    """Return a minimal d-separator of `treatment` and `outcome` in the proper back-door graph."""
    back_door, candidates = _build_back_door_graph(dag, treatment, outcome, latent)
    return nx.find_minimal_d_separator(back_door, {treatment}, {outcome}, restricted=candidates)


def find_efficient_set(
    dag: nx.DiGraph, treatment: Hashable, outcome: Hashable, latent: Collection[Hashable] = ()
) -> set[Hashable]:
    """Return the optimal adjustment set: the other parents of the nodes on the causal paths.

    If it has a latent member, prune the observed ancestors instead. `outcome` must be a descendant of `treatment`.
    """
    selected = set(find_causal_path_parents(dag, treatment, outcome)) - {treatment}
    if selected.isdisjoint(latent):
        return selected
    selected = _build_back_door_graph(dag, treatment, outcome, latent)[1]
    for node in dag:  # a variable that is conditionally independent of the outcome only adds variance
        if node in selected and nx.is_d_separator(dag, {node}, {outcome}, selected - {node} | {treatment}):
            selected.remove(node)
    return selected


def is_valid_set(dag: nx.DiGraph, treatment: Hashable, outcome: Hashable, adjustment: set[Hashable]) -> bool:
    """Return whether `adjustment`, which has no descendant of `treatment`, blocks every back-door path."""
    return nx.is_d_separator(_build_back_door_graph(dag, treatment, outcome, ())[0], {treatment}, {outcome}, adjustment)


def _build_back_door_graph(
    dag: nx.DiGraph, treatment: Hashable, outcome: Hashable, latent: Collection[Hashable]
) -> tuple[nx.DiGraph, set[Hashable]]:
    """Return the proper back-door graph and the observed ancestors, which are a valid set if any set is.

    The proper back-door graph is `dag` without the first arc of each causal path.
    """
    outcome_ancestors = nx.ancestors(dag, outcome) | {outcome}
    back_door = dag.copy()
    back_door.remove_edges_from((treatment, child) for child in dag.succ[treatment] if child in outcome_ancestors)
    ancestors = (
        (outcome_ancestors | nx.ancestors(dag, treatment)) - nx.descendants(dag, treatment) - {treatment, outcome}
    )
    candidates = ancestors - set(latent)
    if dag.has_edge(outcome, treatment):
        raise ValueError(f"No set is valid: {outcome!r} is a parent of {treatment!r}, so the effect is zero.")
    if not nx.is_d_separator(back_door, {treatment}, {outcome}, candidates):
        unobserved = [node for node in dag if node in ancestors - candidates]
        sufficient = [
            node for node in unobserved if nx.is_d_separator(back_door, {treatment}, {outcome}, candidates | {node})
        ]
        suggestion = (
            f"any one of {format_items(sufficient)}" if sufficient[1:] else format_items(sufficient or unobserved)
        )
        raise ValueError(
            f"No set of measured variables is valid: {treatment!r} and {outcome!r} are confounded through a latent "
            f"variable, so no adjustment gives the effect. Measuring {suggestion} would make a set valid."
        )
    return back_door, candidates
