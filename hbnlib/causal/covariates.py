"""Columns, row weights and estimates: the data types that the estimators share."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr, stdtrit

from hbnlib.cpds.base import Variable
from hbnlib.data.encoding import EncodedTable
from hbnlib.data.interventions import label_distinct_rows


@dataclass(frozen=True, eq=False)
class Covariate:
    """A column: continuous values with NaN where missing, or state codes that are negative where missing."""

    values: np.ndarray
    variable: Variable = Variable()  # noqa: RUF009 (it is frozen)

    @classmethod
    def from_table(cls, table: EncodedTable, name: Hashable) -> Covariate:
        index = table.index[name]
        if index in table.values:
            return cls(table.values[index])
        return cls(
            table.codes[index].astype(np.intp), Variable(len(table.states[index]), bool(table.schema[name].order))
        )

    @property
    def observed(self) -> np.ndarray:
        return self.values >= 0 if self.variable.n_states else ~np.isnan(self.values)

    def take(self, rows: np.ndarray) -> Covariate:
        return Covariate(self.values[rows], self.variable)

    def add_missing_indicator(self) -> list[Covariate]:
        """Return the column imputed with its median, and a missingness indicator if any value is missing."""
        observed = self.observed
        if observed.all():
            return [self]
        median = np.sort(self.values[observed])[observed.sum() // 2] if observed.any() else 0
        return [Covariate(np.where(observed, self.values, median), self.variable), build_indicator(observed)]


def build_indicator(mask: np.ndarray) -> Covariate:
    return Covariate(mask.astype(np.intp), Variable(2))


def take_rows(covariates: Sequence[Covariate], rows: np.ndarray) -> list[Covariate]:
    return [covariate.take(rows) for covariate in covariates]


def find_complete_rows(covariates: Sequence[Covariate], n_rows: int) -> np.ndarray:
    return np.logical_and.reduce([np.ones(n_rows, bool), *(covariate.observed for covariate in covariates)])


def assign_strata(covariates: Sequence[Covariate], n_rows: int) -> np.ndarray:
    """Return the index of each row's configuration of `covariates`, which must be complete and discrete."""
    codes = np.array([covariate.values for covariate in covariates], np.intp)
    return label_distinct_rows(codes.reshape(len(covariates), n_rows))


@dataclass(frozen=True, eq=False)
class Weights:
    """Row weights. Row i represents `frequencies[i]` independent observations, each with weight `sampling[i]`."""

    frequencies: np.ndarray
    sampling: np.ndarray

    @classmethod
    def from_table(cls, table: EncodedTable) -> Weights:
        ones = np.ones(table.n_rows)
        weights = table.weights
        if weights is None:
            return cls(ones, ones)
        return cls(ones, weights) if (weights % 1).any() else cls(weights, ones)

    @property
    def total(self) -> np.ndarray:
        return self.frequencies * self.sampling

    def take(self, rows: np.ndarray | slice) -> Weights:
        return Weights(self.frequencies[rows], self.sampling[rows])

    def multiply(self, factors: np.ndarray) -> Weights:
        return Weights(self.frequencies, self.sampling * factors)

    def scale_to_effective_size(self) -> Weights:
        """Return the weights scaled to sum to Kish's effective sample size."""
        return self.multiply(self.total.sum() / (self.total @ self.sampling))

    def mean(self, x: np.ndarray) -> np.ndarray:
        """Return the weighted mean of `x` over its last axis."""
        return x @ self.total / self.total.sum()


@dataclass(frozen=True)
class Estimate:
    """A point estimate with a standard error that has `df` degrees of freedom."""

    value: float
    standard_error: float = 0.0
    df: float = np.inf

    def compute_interval(self, level: float) -> tuple[float, float]:
        return self.compute_limits((1 - level) / 2)

    def compute_limits(self, tail: float) -> tuple[float, float]:
        """Return the Student's t confidence limits, each with the error probability `tail`."""
        half_width = -float(stdtrit(self.df, tail)) * self.standard_error
        return self.value - half_width, self.value + half_width

    def compute_p_value(self) -> float:
        """Return the two-sided p-value of the hypothesis that the true value is 0."""
        return float(2 * stdtr(self.df, -abs(self.value) / self.standard_error))
