"""Fitting a network in which at least one CPD is a regression."""

from collections import UserDict
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cache, partial
from math import prod

import numpy as np

from hbnlib.cpds.base import NodeModel, Variable
from hbnlib.cpds.coefficients import SlopeModel
from hbnlib.cpds.cpt import CPT, SparseCPT
from hbnlib.cpds.family_data import FamilyData
from hbnlib.cpds.model_selection import fit_cpd
from hbnlib.data.schema import Column, Order
from hbnlib.fitting.dependent_rows import estimate_selection_design_effects
from hbnlib.fitting.monte_carlo_em import FamilyArrays, IncompleteRows
from hbnlib.fitting.training_data import TrainingData
from hbnlib.inference.dispatch import sample_posterior
from hbnlib.inference.evidence import Evidence
from hbnlib.inference.limits import MAX_TABLE_CELLS
from hbnlib.inference.local_effects import compute_local_effects
from hbnlib.inference.network_parts import NetworkParts
from hbnlib.utils.control import Control

_MIN_ROWS_PER_MEMBER = 5  # complete rows per family member that a complete-case initialization needs
_CURVE_ROW_COUNT = 1000
_SLOPE_ROW_COUNT = 4000
_MAX_CURVE_STATES = 20  # a curve over more states is costly, so it is computed on request


@dataclass(frozen=True)
class ModelSelector:
    """Selects and fits the CPD of a family."""

    linear: bool = False
    pseudocount: float = 1.0  # the equivalent sample size of each CPT's BDeu prior
    is_graph_learned: bool = False  # whether the graph was learned from the same rows

    def uses_cpt(self, family: list[Column]) -> bool:
        """Return whether the family gets a CPT.

        Numeric labels may be arbitrary codes, so in a discrete family only a declared order leads to a regression.
        """
        if not all(column.states for column in family):
            return False
        return len(family) == 1 or not (self.linear or any(column.order is Order.DECLARED for column in family))

    def find_regression_nodes(self, training: TrainingData) -> set[Hashable]:
        """Return the nodes that are the child or a parent in some regression."""
        families = (
            [training.columns[member] for member in (*parents, node)] for node, parents in training.parents.items()
        )
        return {column.name for family in families if not self.uses_cpt(family) for column in family}

    def fit(
        self,
        family: list[Column],
        child: np.ndarray,
        parents: list[np.ndarray],
        weights: np.ndarray | None,
        design_effect: float = 1.0,
    ) -> NodeModel:
        shape = tuple(len(column.states) for column in family)
        if not self.uses_cpt(family):
            variables = [Variable(len(column.states), column.order is not None, column.is_past) for column in family]
            # Lagged values are seldom missing, so a linear model suffices.
            is_linear = self.linear or variables[-1].is_lagged
            return fit_cpd(
                child,
                parents,
                variables,
                weights,
                linear=is_linear,
                design_effect=design_effect,
                parents_selected=self.is_graph_learned,
            )
        if prod(shape) > MAX_TABLE_CELLS:
            return SparseCPT.fit(shape, child, parents, weights)
        return CPT.fitted(np.full(shape, self.pseudocount / prod(shape)), child, parents, weights)


def fit_models(training: TrainingData, selector: ModelSelector, seed: int, control: Control) -> NetworkParts:
    """Select and fit the CPD of each node, by Monte Carlo EM if values are missing."""
    unfitted = training.build_network({})
    rng = np.random.default_rng(seed)
    order = unfitted.numbering.order
    evidence = training.build_evidence(unfitted)
    weights = training.weights
    columns = [[training.columns[order[member]] for member in family] for family in unfitted.numbering.families]
    design_effects = estimate_selection_design_effects(unfitted, training) if training.is_serial else {}

    def select_model(variable: int, family: FamilyArrays) -> NodeModel:
        return selector.fit(columns[variable], *family, design_effects.get(variable, 1.0))

    models = {
        node: select_model(variable, _build_initial_data(unfitted, evidence, variable, weights, rng))
        for variable, node in enumerate(order)
    }
    rows = IncompleteRows(unfitted, evidence, weights, rng)
    imputations = []
    if rows.complete_proportions:
        with control.bar("EM rounds", rows.n_iterations) as report:
            for iteration in range(rows.n_iterations):
                imputations = rows.draw_imputations(training.build_network(models))
                # Selection costs several fits. Halfway, the imputations are good and the new form can still converge.
                should_select = iteration == rows.n_iterations // 2
                for variable in rows.complete_proportions:
                    family = rows.build_family_data(unfitted, variable, imputations)
                    node = order[variable]
                    models[node] = select_model(variable, family) if should_select else models[node].refitted(*family)
                report(1)
    for variable, node in enumerate(order):
        if training.units and isinstance(model := models[node], SlopeModel):
            family_data = FamilyData.from_arrays(*rows.build_family_data(unfitted, variable, imputations))
            units = training.units.take(rows.find_source_rows(unfitted, variable, imputations))
            models[node] = model.fit_design_effect(family_data, units)[0]
    models = rows.correct_uncertainty(training.build_network(models), {}, is_sandwich=bool(training.units))
    network = training.build_network(models)
    curves = _LazyCurves()
    for variable, node in enumerate(order):
        if not isinstance(models[node], CPT) and node not in training.discretizers:
            training.add_note(node, models[node].describe())
        if not isinstance(models[node], CPT | SparseCPT):
            family_data = FamilyData.from_arrays(*rows.build_family_data(unfitted, variable, imputations))
            models[node] = _estimate_slopes(models[node], family_data)
            curves.add_arcs(network, variable, family_data, rng)
    return replace(training.build_network(models), curves=curves)  # type: ignore[arg-type]


def _estimate_slopes(model: NodeModel, rows: FamilyData) -> NodeModel:
    return model.estimate_slopes(rows) if isinstance(model, SlopeModel) else model


class _LazyCurves(UserDict):
    """Accumulated local effects by arc, computed from a sample of the training rows on first access."""

    def __getitem__(self, arc: tuple[Hashable, Hashable]) -> np.ndarray:
        return self.data[arc]()

    def __reduce__(self) -> tuple[type, tuple[dict]]:
        """Pickle the curves, so that no training row is serialized."""
        return dict, (dict(self),)

    def add_arcs(self, network: NetworkParts, child: int, rows: FamilyData, rng: np.random.Generator) -> None:
        """Add the arcs into `child` if their curves depend on the parents' joint distribution.

        The training `rows` are used because a given graph need not model the dependence among a node's parents.
        """
        numbering = network.numbering
        model = numbering.models[child]
        if len(rows.parents) < 2 or all(model.linear_in or [False]):
            return
        rows = rows.take(rng.choice(len(rows.child), _CURVE_ROW_COUNT, p=rows.weights / rows.total_weight))
        for parent in numbering.families[child][:-1]:
            if max(numbering.n_states[parent], model.n_states) <= _MAX_CURVE_STATES:
                compute_curve = partial(compute_local_effects, network, parent, child, [*rows.parents, rows.child])
                self.data[numbering.order[parent], numbering.order[child]] = cache(compute_curve)


def update_models(
    network: NetworkParts, evidence: Evidence, weights: np.ndarray | None, rng: np.random.Generator
) -> NetworkParts:
    """Update each CPD with new rows. With missing values, every EM iteration updates the same previous CPDs."""
    rows = IncompleteRows(network, evidence, weights, rng)
    order = network.numbering.order
    previous_models = network.models
    for _ in range(rows.n_iterations):
        imputations = rows.draw_imputations(network)
        families = (
            (node, rows.build_family_data(network, variable, imputations)) for variable, node in enumerate(order)
        )
        models = previous_models | {
            node: previous_models[node].updated(*family) for node, family in families if len(family[0])
        }
        network = replace(network, models=models)
    models = rows.correct_uncertainty(network, previous_models)
    # The training rows are not stored, so slopes and local effects are averaged over the updated network's
    # distribution.
    network = replace(network, models=models, curves={})
    draws = list(sample_posterior(network, Evidence.create_empty(network, 1), _SLOPE_ROW_COUNT, rng))
    for node, family in zip(order, network.numbering.families, strict=True):
        *parents, child = (draws[member] for member in family)
        models[node] = _estimate_slopes(models[node], FamilyData.from_arrays(child, parents, None))
    return replace(network, models=models)


def _build_initial_data(
    network: NetworkParts, evidence: Evidence, variable: int, weights: np.ndarray | None, rng: np.random.Generator
) -> FamilyArrays:
    """Return the complete cases of the family of `variable`.

    If they are too few, return all rows in which the child is observed, with missing parents drawn from their observed
    marginal distributions.
    """
    family = network.numbering.families[variable]
    family_values = [evidence.get_observed(network, member, as_child=member == variable) for member in family]
    observed = evidence.codes[family] >= 0
    rows = evidence.get_complete_mask(family)
    if rows.sum() < _MIN_ROWS_PER_MEMBER * len(family):
        rows = evidence.get_child_mask(variable)
        family_values = [
            np.where(is_observed, cells, rng.choice(cells[is_observed], len(cells)) if is_observed.any() else 0)
            for cells, is_observed in zip(family_values, observed, strict=True)
        ]
    return (
        family_values[-1][rows],
        [cells[rows] for cells in family_values[:-1]],
        None if weights is None else weights[rows],
    )
