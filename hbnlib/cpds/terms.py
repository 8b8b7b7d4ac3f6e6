"""Regression terms, which map a parent or a pair of parents to columns of a design matrix.

Columns are stacked along the first axis. `compute_predictor` returns their weighted sum without building them.

References
----------
Hastie, Tibshirani and Friedman (2009), The Elements of Statistical Learning (natural cubic splines).
"""

from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

import numpy as np
from scipy.interpolate import CubicSpline, PPoly

from hbnlib.cpds.base import Parents, round_to_state


class TermShape(StrEnum):
    LINEAR = "linear"
    RANK = "rank"
    LOG = "log"
    SPLINE = "spline"
    INDICATORS = "indicators"
    POOLED = "pooled"


@dataclass(frozen=True, eq=False)
class Term:
    """The main effect of one parent. `center` and `unit` standardize its column, for numerical precision."""

    parent: int
    shape: TermShape
    center: float = 0.0
    unit: float = 1.0
    low: float = 0.0  # the range of the training values
    high: float = 0.0
    n_states: int = 0
    ordered: bool = False
    knots: np.ndarray | None = None  # of a spline, standardized; a column is 1 at one knot and 0 at the others
    pooled: np.ndarray | None = None  # [column, state]: a target encoding that replaces too many indicators
    pooling_dof: float = 0.0  # the effective degrees of freedom of the target encoding

    def __post_init__(self) -> None:
        if self.shape == TermShape.SPLINE and (self.knots is None or self.knots.ndim != 1 or len(self.knots) < 3):
            raise ValueError("A spline needs at least three knots.")
        if self.shape == TermShape.POOLED and (self.pooled is None or self.pooled.shape[1:] != (self.n_states,)):
            raise ValueError("A pooled term needs scores for each state.")
        if not self.unit > 0 or self.parent < 0:
            raise ValueError("A term needs a parent and a positive unit.")

    @property
    def parents(self) -> tuple[int, ...]:
        return (self.parent,)

    @cached_property
    def width(self) -> int:
        if self.pooled is not None:
            return len(self.pooled)
        if self.knots is not None:
            return len(self.knots) - 1
        return self.n_states - 1 if self.shape == TermShape.INDICATORS else 1

    @property
    def is_linear(self) -> bool:
        return self.shape in (TermShape.LINEAR, TermShape.RANK)

    @property
    def log_reference(self) -> float:
        """The training value nearest to zero, for a parent of one sign."""
        return self.low if self.low > 0 else self.high

    @property
    def penalty(self) -> np.ndarray:
        """The precision of a unit prior on the coefficients, invariant to the choice of the reference state or knot."""
        has_reference_level = self.shape in (TermShape.INDICATORS, TermShape.SPLINE)
        return np.eye(self.width) - has_reference_level / (self.width + 1)

    def build_columns(self, parents: Parents) -> np.ndarray:
        x = parents[self.parent]
        if self.shape == TermShape.INDICATORS:
            states = np.arange(1, self.n_states).reshape(-1, *[1] * x.ndim)
            if x.dtype.kind != "f":
                return (x == states).astype(float)
            return np.maximum(1 - abs(x.clip(0, self.n_states - 1) - states), 0)
        if self.pooled is not None:
            return self.pooled[:, round_to_state(x, self.n_states)]
        if self.shape == TermShape.SPLINE:
            return np.moveaxis(self._spline_basis(self._standardize(x)), -1, 0)
        return self._standardize(x)[None]

    def compute_predictor(self, parents: Parents, estimates: np.ndarray) -> np.ndarray:
        x = parents[self.parent]
        if self.shape == TermShape.INDICATORS:
            state_effects = np.append(0.0, estimates)
            return (
                np.interp(x, np.arange(self.n_states), state_effects) if x.dtype.kind == "f" else state_effects.take(x)
            )
        if self.pooled is not None:
            return (estimates @ self.pooled).take(round_to_state(x, self.n_states))
        if self.shape == TermShape.SPLINE:
            return PPoly.construct_fast(self._spline_basis.c @ estimates, self._spline_basis.x)(self._standardize(x))
        return self._standardize(x) * estimates[0]

    def compute_excess(self, parents: Parents) -> np.ndarray:
        """Return the signed distance of a linear term's column beyond the training range."""
        x = parents[self.parent]
        return (x - x.clip(self.low, self.high)) / self.unit

    def _standardize(self, x: np.ndarray) -> np.ndarray:
        if self.shape == TermShape.LOG:  # below the training range: the tangent down to zero, then constant
            ratio = x / self.log_reference
            x = np.log(np.maximum(ratio, 1)) + np.clip(ratio, 0, 1) - 1
        return (x - self.center) / self.unit

    @cached_property
    def _spline_basis(self) -> PPoly:
        """The cardinal natural spline basis, with a linear segment at each end for extrapolation."""
        assert self.knots is not None
        values = np.eye(len(self.knots))[:, 1:]
        ends = self.knots[[0, -1]]
        spline = CubicSpline(self.knots, values, bc_type="natural")
        coefficients = np.zeros((4, len(self.knots) + 1, self.width))
        coefficients[:, 1:-1] = spline.c
        coefficients[2, [0, -1]] = spline(ends, 1)
        coefficients[3, 0] = -coefficients[2, 0]
        coefficients[3, -1] = values[-1]
        return PPoly.construct_fast(coefficients, np.concatenate([ends[:1] - 1, self.knots, ends[1:] + 1]))


@dataclass(frozen=True, eq=False)
class Product:
    """An interaction: the products of the columns of two terms. It is linear beyond the training range of both."""

    first: Term
    second: Term

    @property
    def parents(self) -> tuple[int, ...]:
        return self.first.parent, self.second.parent

    @property
    def width(self) -> int:
        return self.first.width * self.second.width

    @property
    def penalty(self) -> np.ndarray:
        return np.kron(self.first.penalty, self.second.penalty)

    def build_columns(self, parents: Parents) -> np.ndarray:
        pairs = self.first.build_columns(parents)[:, None] * self.second.build_columns(parents)[None]
        return pairs.reshape(self.width, *pairs.shape[2:]) - self._compute_excess(parents)

    def compute_predictor(self, parents: Parents, estimates: np.ndarray) -> np.ndarray:
        estimates_by_column = estimates.reshape(self.first.width, -1).T
        pairs = zip(self.second.build_columns(parents), estimates_by_column, strict=True)
        contributions = (
            column * self.first.compute_predictor(parents, column_estimates) for column, column_estimates in pairs
        )
        return sum(contributions, -estimates[0] * self._compute_excess(parents))

    def _compute_excess(self, parents: Parents) -> np.ndarray:
        if self.first.is_linear and self.second.is_linear:
            return self.first.compute_excess(parents) * self.second.compute_excess(parents)
        return np.zeros(())


@dataclass(frozen=True)
class Design:
    """The structure of a design matrix: an intercept and a tuple of terms. Terms compare by identity."""

    terms: tuple[Term | Product, ...]

    @cached_property
    def term_slices(self) -> list[tuple[Term | Product, slice]]:
        """Each term with the slice of its columns."""
        starts = np.cumsum([1, *(term.width for term in self.terms)]).tolist()
        return [(term, slice(start, start + term.width)) for term, start in zip(self.terms, starts, strict=False)]

    @cached_property
    def width(self) -> int:
        return 1 + sum(term.width for term in self.terms)

    @cached_property
    def main_terms(self) -> list[Term]:
        """The terms of single parents, in the parents' order."""
        return [term for term in self.terms if isinstance(term, Term)]

    @property
    def pooling_dof(self) -> float:
        return sum(term.pooling_dof for term in self.main_terms)

    @cached_property
    def penalty(self) -> np.ndarray:
        penalty = np.zeros((self.width, self.width))
        for term, indices in self.term_slices:
            penalty[indices, indices] = term.penalty
        return penalty

    def has_interaction(self, parent: int) -> bool:
        return any(parent in term.parents for term in self.terms if isinstance(term, Product))

    def describe_shapes(self) -> list[str]:
        return [
            f"{term.shape} with interaction" if self.has_interaction(term.parent) else str(term.shape)
            for term in self.main_terms
        ]

    def build_columns(self, parents: Parents, shape: tuple[int, ...]) -> np.ndarray:
        """Return the design matrix [column, ...], for parents that all have this `shape`."""
        columns = np.empty((self.width, *shape))
        columns[0] = 1
        for term, indices in self.term_slices:
            columns[indices] = term.build_columns(parents)
        return columns

    def compute_predictor(self, parents: Parents, estimates: np.ndarray) -> np.ndarray:
        effects = [term.compute_predictor(parents, estimates[indices]) for term, indices in self.term_slices]
        return sum(sorted(effects, key=np.size), np.asarray(estimates[0]))  # add small arrays before they broadcast
