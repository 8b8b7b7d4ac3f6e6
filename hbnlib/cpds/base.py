"""The interface of a conditional probability distribution (CPD).

A CPD works on arrays and has no column names. `parents` holds one array per parent: continuous values in the column's
units, or state indices. No value is missing. All arrays of one call broadcast together, so a parent that is constant
along an axis is evaluated only once. A result broadcasts with them, and may have fewer axes.

Given its parents, every variable is a non-decreasing function of its own standard normal *noise*. Sampling, quadrature
and quantiles all use that function, so inference does not depend on the type of a CPD.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtr

Parents = Sequence[np.ndarray]


@dataclass(frozen=True)
class Variable:
    """The type of a CPD's child or of one of its parents."""

    n_states: int = 0  # 0 for a continuous variable
    ordered: bool = False
    is_lagged: bool = False  # whether it is a lagged value of a time series


@dataclass(frozen=True)
class ArcSummary:
    """The functional form and average slope of one parent's effect. The slope is NaN where it is undefined."""

    shape: str
    slope: float = np.nan
    standard_error: float = np.nan


class NodeModel(ABC):
    """A conditional probability distribution (CPD). Each subclass is a frozen dataclass, saved field by field."""

    @property
    def n_states(self) -> int:
        """The number of states of the child, or 0 if it is continuous."""
        return 0

    @property
    @abstractmethod
    def n_parameters(self) -> int:
        """The number of free parameters."""

    @property
    def linear_in(self) -> tuple[bool, ...] | None:
        """For each parent, whether it affects only the mean, and linearly. None unless the child is exactly normal."""
        return None

    @abstractmethod
    def log_density(self, child: np.ndarray, parents: Parents) -> np.ndarray:
        """Return the log-density of `child`, or its log-probability at a discrete value or a point mass."""

    @abstractmethod
    def from_noise(self, noise: np.ndarray, parents: Parents) -> np.ndarray:
        """Return the child's conditional quantile at the level that is the standard normal CDF of `noise`."""

    @abstractmethod
    def log_tail(self, child: np.ndarray, parents: Parents) -> np.ndarray:
        """Return the logarithm of the two-sided tail probability (p-value) of `child`."""

    @abstractmethod
    def describe(self) -> str:
        """Return a short description of the model type."""

    @abstractmethod
    def arcs(self) -> list[ArcSummary]:
        """Return a summary of each parent's effect."""

    @abstractmethod
    def refitted(self, child: np.ndarray, parents: Parents, weights: np.ndarray | None = None) -> Self:
        """Refit: return a model of the same form, fitted to these rows only."""

    @abstractmethod
    def updated(self, child: np.ndarray, parents: Parents, weights: np.ndarray | None = None) -> Self:
        """Update: return a model of the same form, fitted to its earlier rows and these.

        A model stores summary statistics of its rows, and never the rows.
        """

    def scores(self, child: np.ndarray, parents: Parents) -> np.ndarray:
        """Return the score function [parameter, row], the gradient of the log-density.

        A parameter that is omitted is treated as known.
        """
        return np.empty((0, len(child)))

    def less_sure(self, inflation: np.ndarray, earlier: Self | None = None) -> Self:
        """Inflate the covariance of the estimates, for rows that carry less information than independent ones.

        `inflation` is the covariance of the parameters of `scores`, in the whitened coordinates in which their nominal
        covariance is the identity. If this model is an update of `earlier`, it applies only to the new rows.
        """
        return self


class ContinuousModel(NodeModel):
    """The CPD of a continuous variable."""

    @abstractmethod
    def compute_mean(self, parents: Parents) -> np.ndarray:
        """Return the child's conditional mean, in its original units."""

    @abstractmethod
    def to_noise(self, child: np.ndarray, parents: Parents) -> np.ndarray:
        """Invert `from_noise`. Where an interval of noise maps to the same value, return its upper bound."""


class DiscreteModel(NodeModel):
    """The CPD of a discrete variable."""

    @abstractmethod
    def log_probabilities(self, parents: Parents) -> np.ndarray:
        """Return the log-probability of each state, with shape [..., state]."""

    def log_density(self, child: np.ndarray, parents: Parents) -> np.ndarray:
        return _take_by_state(self.log_probabilities(parents), child)

    def from_noise(self, noise: np.ndarray, parents: Parents) -> np.ndarray:
        return select_state(noise, np.exp(self.log_probabilities(parents)))

    def compute_state_residuals(self, child: np.ndarray, parents: Parents) -> np.ndarray:
        """Return [state - 1, row]: the indicator of each state except the first, minus its probability."""
        return ((child[:, None] == np.arange(self.n_states)) - np.exp(self.log_probabilities(parents))).T[1:]

    def log_tail(self, child: np.ndarray, parents: Parents) -> np.ndarray:
        """Return the logarithm of the total probability of the states that are no more probable than `child`."""
        log_probabilities = self.log_probabilities(parents)
        is_as_extreme = log_probabilities <= _take_by_state(log_probabilities, child)[..., None] + 1e-12
        return np.logaddexp.reduce(np.where(is_as_extreme, log_probabilities, -np.inf), axis=-1)


def round_to_state(position: np.ndarray, n_states: int) -> np.ndarray:
    """Return the nearest state index. An ordinal value that was not observed in training has a fractional position."""
    return position if position.dtype.kind == "i" else np.rint(position).clip(0, n_states - 1).astype(np.intp)


def select_state(noise: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Sample a state by inverse transform of `noise`, with probabilities proportional to `weights` [..., state]."""
    cumulative_weights = weights.cumsum(axis=-1)
    threshold = ndtr(noise).clip(1e-300, 1 - 1e-15) * cumulative_weights[..., -1]
    return sum(
        (cumulative_weights[..., state] < threshold for state in range(weights.shape[-1] - 1)),
        np.zeros(threshold.shape, np.intp),
    )


def _take_by_state(state_values: np.ndarray, child: np.ndarray) -> np.ndarray:
    """Return the entry of `state_values` [..., state] at each state in `child`, with broadcasting."""
    shape = np.broadcast_shapes(state_values.shape[:-1], child.shape)
    n_states = state_values.shape[-1]
    states = np.broadcast_to(round_to_state(child, n_states), shape)[..., None]
    return np.take_along_axis(np.broadcast_to(state_values, (*shape, n_states)), states, axis=-1)[..., 0]
