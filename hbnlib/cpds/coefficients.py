"""Regression coefficients in the original units, and average marginal effects with delta method standard errors."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Self

import numpy as np

from hbnlib.cpds.base import ArcSummary, NodeModel, Parents, round_to_state
from hbnlib.cpds.family_data import FamilyData
from hbnlib.cpds.terms import Design, Product, Term, TermShape
from hbnlib.statistics.robust_variance import SamplingUnits

_MAX_AVERAGED_ROWS = 10_000
_RELATIVE_STEP = 0.001  # of a central difference


@dataclass(frozen=True)
class Factor:
    """One parent's factor in a design column. `level` is a state, a spline knot, or the center used in a product."""

    parent: int
    shape: TermShape
    level: float = 0.0

    def label(self, name: str, states: Sequence[object] | None) -> str:
        match self.shape:
            case TermShape.INDICATORS:
                return f"{name}[{states[int(self.level)] if states is not None else int(self.level)}]"
            case TermShape.SPLINE:
                return f"spline({name}) at {self.level:.6g}"
            case TermShape.LOG:
                return f"log|{name}|"
            case TermShape.POOLED:
                return f"score {int(self.level) + 1} of {name}"
        name = f"rank({name})" if self.shape == TermShape.RANK else name
        return f"({name} {'-' if self.level > 0 else '+'} {abs(self.level):.6g})" if self.level else name


@dataclass(frozen=True)
class Coefficient:
    """A row of a coefficient table. `part` names the linear predictor, and `state` the child's state that it is for."""

    part: str
    factors: tuple[Factor, ...]  # none for an intercept, two for a product
    estimate: float
    standard_error: float
    state: int | None = None

    def label(self, names: Sequence[object], states: Sequence[Sequence[object] | None]) -> str:
        """Return the term's name, given each parent's name and states."""
        labels = (factor.label(str(names[factor.parent]), states[factor.parent]) for factor in self.factors)
        return " * ".join(labels) or "intercept"


@np.errstate(over="ignore", invalid="ignore")  # a ratio of units can overflow
def tabulate_coefficients(
    part: str,
    design: Design,
    estimates: np.ndarray,
    covariance: np.ndarray,
    state: int | None = None,
    unit: float = 1.0,
) -> list[Coefficient]:
    """Convert the `estimates` for standardized columns to coefficients in the original units.

    `unit` is the scale by which the child was standardized.
    """
    conversion = unit * np.eye(design.width)
    factors: list[tuple[Factor, ...]] = [()]
    for term, indices in design.term_slices:
        if isinstance(term, Product):
            conversion[indices, indices] = conversion[indices, indices] / term.first.unit / term.second.unit
            factors += product(_list_factors(term.first, centered=True), _list_factors(term.second, centered=True))
            continue
        factors += [(factor,) for factor in _list_factors(term, centered=False)]
        if term.is_linear or term.shape == TermShape.LOG:
            origin = term.center + (np.log(abs(term.log_reference)) if term.shape == TermShape.LOG else 0)
            conversion[indices, indices] = unit / term.unit
            conversion[0, indices] = -origin / term.unit * unit
    values = (conversion @ estimates).tolist()
    errors = compute_standard_errors(conversion, covariance).tolist()
    return [Coefficient(part, *row, state) for row in zip(factors, values, errors, strict=True)]


def _list_factors(term: Term, centered: bool) -> list[Factor]:
    """Return one factor for each column of `term`."""
    if term.knots is not None:
        levels = term.center + term.unit * term.knots[1:]
    elif term.n_states and not term.is_linear:
        levels = np.arange(term.width) + (term.shape == TermShape.INDICATORS)
    else:
        levels = np.array([term.center * centered])
    return [Factor(term.parent, term.shape, level) for level in levels.tolist()]


def compute_standard_errors(combinations: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Return the standard error of each linear combination of the parameters, given as [combination, parameter]."""
    scales = abs(combinations).max(axis=1, initial=1e-300)  # so that no square overflows
    scaled = combinations / scales[:, None]
    return scales * np.sqrt(np.maximum(((scaled @ covariance) * scaled).sum(axis=1), 0))


@dataclass(frozen=True, eq=False)
class Slopes:
    """Each parent's average slope, linearized in the parameters: `(gradients @ parameters + offsets) / units`."""

    gradients: np.ndarray  # [parent, parameter]
    offsets: np.ndarray
    units: np.ndarray | float = 1.0  # the parents' scales, stored separately so that no product overflows

    def __post_init__(self) -> None:
        if self.gradients.ndim != 2 or self.offsets.shape != self.gradients.shape[:1]:
            raise ValueError("Slopes need a gradient and an offset for each parent.")


class SlopeModel(NodeModel):
    """A regression with a scalar *response*: the mean of a continuous child, or the log odds of a discrete one."""

    design: Design
    slopes: Slopes | None

    @property
    @abstractmethod
    def slope_parameters(self) -> tuple[np.ndarray, np.ndarray]:
        """The estimates that the response depends on, and their covariance."""

    @property
    @abstractmethod
    def covariance_root(self) -> np.ndarray:
        """A matrix R such that R @ R.T is the nominal covariance of all estimates, that of independent rows.

        A model with a `design_effect` matrix D has the covariance R @ D @ R.T. An update changes R and keeps D.
        """

    @abstractmethod
    def fit_design_effect(self, rows: FamilyData, units: SamplingUnits) -> tuple[Self, np.ndarray]:
        """Return the model with the sandwich covariance for the `units` of its training `rows`.

        The array has the deviations [parameter, unit] of the estimates, in the coordinates of `covariance_root`.
        """

    @abstractmethod
    def refit(self, rows: FamilyData) -> Self:
        """Return a model of the same form, fitted to `rows`, which are not empty. Its `slopes` are not estimated."""

    @abstractmethod
    def update(self, rows: FamilyData) -> Self:
        """Return the model fitted to `rows`, with the current estimates and their precision as the prior."""

    def refitted(self, child: np.ndarray, parents: Parents, weights: np.ndarray | None = None) -> Self:
        rows = FamilyData.from_arrays(child, parents, weights)
        if not rows.total_weight:
            return self
        model = self.refit(rows)
        return model.estimate_slopes(rows) if self.slopes else model

    def updated(self, child: np.ndarray, parents: Parents, weights: np.ndarray | None = None) -> Self:
        child = round_to_state(child, self.n_states) if self.n_states else child
        return self.update(FamilyData.from_arrays(child, parents, weights))

    @property
    def has_identity_link(self) -> bool:
        """Whether the response is an affine function of the design's columns."""
        return True

    @property
    def has_stepped_mean(self) -> bool:
        """Whether the child is rounded so coarsely, relative to its noise, that its mean rises in steps."""
        return False

    def compute_response(self, parents: Parents) -> tuple[np.ndarray, np.ndarray]:
        """Return the response [row] and its gradient [parameter, row], for parents of equal length."""
        columns = self.design.build_columns(parents, parents[0].shape)
        return self.slope_parameters[0] @ columns, columns

    def estimate_slopes(self, rows: FamilyData) -> Self:
        """Return the model with each parent's central difference of the response, averaged over `rows`."""
        parameters = self.slope_parameters[0]
        terms = self.design.main_terms
        rows = rows.subsample(_MAX_AVERAGED_ROWS)
        values = np.zeros(len(terms))
        gradients = np.zeros((len(terms), len(parameters)))
        units = np.array([abs(term.log_reference) if term.shape == TermShape.LOG else term.unit for term in terms])
        for term in filter(_has_slope, terms):
            index = term.parent
            is_constant = self.has_identity_link and term.is_linear and not self.design.has_interaction(index)
            averaged = rows.take(slice(1)) if is_constant else rows
            lower, upper = _bracket_values(term, averaged.parents[index], self.has_stepped_mean)
            parents = [np.concatenate([parent, parent]) for parent in averaged.parents]
            parents[index] = np.concatenate([lower, upper])
            weights = averaged.weights / averaged.total_weight / ((upper - lower) / units[index])
            responses, response_gradients = self.compute_response(parents)
            values[index] = (responses[len(lower) :] - responses[: len(lower)]) @ weights
            gradients[index] = response_gradients @ np.concatenate([-weights, weights])
        return replace(self, slopes=Slopes(gradients, values - gradients @ parameters, units))  # type: ignore[type-var]

    def arcs(self) -> list[ArcSummary]:
        terms = self.design.main_terms
        shapes = self.design.describe_shapes()
        if not self.slopes:
            return list(map(ArcSummary, shapes))
        parameters, covariance = self.slope_parameters
        with np.errstate(over="ignore"):
            slopes = (self.slopes.gradients @ parameters + self.slopes.offsets) / self.slopes.units
            errors = compute_standard_errors(self.slopes.gradients, covariance) / self.slopes.units
        return [
            ArcSummary(shape, float(slope), float(error)) if _has_slope(term) else ArcSummary(shape)
            for term, shape, slope, error in zip(terms, shapes, slopes, errors, strict=True)
        ]


def _has_slope(term: Term) -> bool:
    return term.n_states in (0, 2) or (term.ordered and term.n_states > 2)


def _bracket_values(term: Term, values: np.ndarray, has_stepped_mean: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the lower and upper point of each value's central difference."""
    if term.n_states:  # a step of one state, so that the slope of a binary parent is its contrast
        return np.maximum(values - 1, 0), np.minimum(values + 1, term.n_states - 1)
    scale = np.maximum(abs(values), abs(term.log_reference)) if term.shape == TermShape.LOG else term.unit
    step = _RELATIVE_STEP * scale + 4 * abs(np.spacing(values))
    if has_stepped_mean:  # every value of a rounded parent may lie on a flat part
        resolution = np.diff(np.unique(values)).min(initial=np.inf)
        step = np.maximum(step, np.where(resolution < scale / 2, resolution, 0))
    return values - step, values + step
