"""The multinomial logit, fitted by Newton's method or, for very many states, by linear discriminant analysis.

References
----------
Gelman, Jakulin, Pittau and Su (2008), A weakly informative default prior distribution for logistic and other
regression models, Annals of Applied Statistics 2.
Hastie, Tibshirani and Friedman (2009), The Elements of Statistical Learning (linear discriminant analysis).
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from hbnlib.cpds.base import ArcSummary, DiscreteModel, Parents, round_to_state
from hbnlib.cpds.coefficients import Coefficient, SlopeModel, Slopes, tabulate_coefficients
from hbnlib.cpds.family_data import FamilyData
from hbnlib.cpds.glm import (
    Derivatives,
    compute_gram,
    compute_whitening_matrix,
    discount_precision,
    estimate_design_effect,
    invert_symmetric,
    maximize_newton,
    solve_symmetric,
)
from hbnlib.cpds.terms import Design
from hbnlib.statistics.robust_variance import SamplingUnits, compute_deviations

# One standard deviation of a parent rarely changes the log odds by 5. The prior keeps separated states finite.
LOGIT_PRIOR_PRECISION = 1 / 2.5**2
_INTERCEPT_PRIOR_PRECISION = 1 / 10**2  # an unobserved state keeps a fractional expected count
_MAX_SCORE_CELLS = 2**24
_BLOCK_SIZE = 2**22  # the maximum number of probabilities in memory at once


class LogitModel(DiscreteModel, SlopeModel):
    """A regression of a discrete child, with a normal approximation to the posterior of its parameters."""

    precision: np.ndarray
    design_effect: np.ndarray | None

    @property
    def n_parameters(self) -> int:
        return len(self.precision) + round(self.design.pooling_dof)

    @cached_property
    def covariance(self) -> np.ndarray:
        if self.design_effect is None:
            return invert_symmetric(self.precision)
        return self.covariance_root @ self.design_effect @ self.covariance_root.T

    @property
    def covariance_root(self) -> np.ndarray:
        return compute_whitening_matrix(self.precision).T

    def fit_design_effect(self, rows: FamilyData, units: SamplingUnits) -> tuple[Self, np.ndarray]:
        """The information is the expected outer product of the scores over the child's states.

        If that takes too much memory, the observed states stand in for the expectation, which overstates leverages.
        """
        row_indices = np.arange(len(rows.child))
        states = rows.child
        probabilities = np.ones(len(states))
        if self.n_states * len(self.precision) * len(states) <= _MAX_SCORE_CELLS:
            states, row_indices = np.divmod(np.arange(self.n_states * len(states)), len(states))
            probabilities = np.exp(self.log_density(states, rows.take(row_indices).parents))
        expanded = rows.take(row_indices)
        scores = self.scores(states, expanded.parents)
        regressors = scores * np.sqrt(expanded.weights * probabilities)
        scores *= expanded.weights * (states == expanded.child)
        deviations = compute_deviations(scores, units.take(row_indices), regressors)
        deviations *= units.compute_t_factor(rows.weights)
        # Under separation the scores vanish, and the variance is that of the prior.
        prior_root = LOGIT_PRIOR_PRECISION**0.5 * np.eye(len(scores))
        deviations = np.linalg.solve(self.precision @ self.covariance_root, np.hstack([deviations, prior_root]))
        model = replace(self, design_effect=estimate_design_effect(deviations))  # type: ignore[type-var]
        return model, deviations[:, : -len(scores)]

    def less_sure(self, inflation: np.ndarray, earlier: Self | None = None) -> Self:
        precision = discount_precision(self.precision, inflation, earlier.precision if earlier else 0)
        return replace(self, precision=precision)  # type: ignore[type-var]


@dataclass(frozen=True, eq=False)
class Logit(LogitModel):
    """A multinomial logit. `estimates` [state - 1, column] give each state's log odds against the first.

    `slopes` is defined only for two states.
    """

    design: Design
    estimates: np.ndarray
    precision: np.ndarray
    slopes: Slopes | None = None
    textbook: bool = False
    design_effect: np.ndarray | None = None

    def __post_init__(self) -> None:
        if self.estimates.shape[1:] != (self.design.width,) or self.precision.shape != (self.estimates.size,) * 2:
            raise ValueError("A logit needs an estimate for each state and column, and their precision matrix.")

    @classmethod
    def fit(
        cls, design: Design, n_states: int, rows: FamilyData, textbook: bool = False, start: np.ndarray | None = None
    ) -> Self:
        """Fit the posterior mode or, if `textbook` is set, the maximum likelihood estimate where it exists.

        Newton's method begins at the estimates `start`, by default those of the child's marginal distribution.
        """
        counts = np.bincount(rows.child, rows.weights, n_states) + 0.5
        prior_mean = np.zeros((n_states - 1, design.width))
        prior_mean[:, 0] = np.log(counts[1:] / counts[0])
        penalty = LOGIT_PRIOR_PRECISION * design.penalty
        penalty[0, 0] = _INTERCEPT_PRIOR_PRECISION
        prior = np.kron(2 * (np.eye(n_states - 1) - 1 / n_states), penalty)  # invariant to the reference state
        initial = cls(design, prior_mean if start is None else start, prior, textbook=textbook)
        model = initial._maximize_posterior(rows, prior, prior_mean.ravel())
        if textbook:
            unpenalized = model._maximize_posterior(rows, 1e-9 * prior, prior_mean.ravel(), 1e-13)
            if np.diag(unpenalized.covariance).max() < 1e5:
                model = unpenalized
        return model

    @property
    def n_states(self) -> int:
        return len(self.estimates) + 1

    def log_probabilities(self, parents: Parents) -> np.ndarray:
        logits = [self.design.compute_predictor(parents, estimates) for estimates in self.estimates]
        return np.moveaxis(log_softmax(np.array(np.broadcast_arrays(0.0, *logits))), 0, -1)

    def log_density(self, child: np.ndarray, parents: Parents) -> np.ndarray:
        if self.n_states != 2:
            return super().log_density(child, parents)
        log_odds = self.design.compute_predictor(parents, self.estimates[0])
        return log_expit(log_odds * (2.0 * round_to_state(child, 2) - 1))

    def describe(self) -> str:
        return "logistic regression" if self.n_states == 2 else "multinomial logit"

    @property
    def slope_parameters(self) -> tuple[np.ndarray, np.ndarray]:
        return self.estimates[0], self.covariance

    def estimate_slopes(self, rows: FamilyData) -> Self:
        return super().estimate_slopes(rows) if self.n_states == 2 else self

    def coefficients(self) -> list[Coefficient]:
        blocks = self.covariance.reshape(self.estimates.shape * 2)
        tables = (
            tabulate_coefficients("log odds", self.design, estimates, blocks[index, :, index], index + 1)
            for index, estimates in enumerate(self.estimates)
        )
        return [coefficient for table in tables for coefficient in table]

    def refit(self, rows: FamilyData) -> Self:
        return self.fit(self.design, self.n_states, rows, self.textbook, self.estimates)

    def update(self, rows: FamilyData) -> Self:
        return self._maximize_posterior(rows, self.precision, self.estimates.ravel(), 1e-4)

    def scores(self, child: np.ndarray, parents: Parents) -> np.ndarray:
        residuals = self.compute_state_residuals(child, parents)
        return (residuals[:, None] * self.design.build_columns(parents, child.shape)).reshape(-1, len(child))

    def compute_working_response(self, rows: FamilyData) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the linear predictors, working residuals and weights of an IRLS approximation at these estimates."""
        logits = self.estimates @ rows.get_design_columns(self.design)
        probabilities = _compute_probabilities(logits)
        irls_weights = np.maximum(1 - (probabilities * probabilities).sum(axis=0), 1e-3)
        mean_covariance = (
            np.diag(probabilities[1:] @ rows.weights) - compute_gram(probabilities[1:], rows.weights)
        ) / (irls_weights @ rows.weights)
        root = np.linalg.cholesky(mean_covariance + 1e-6 * np.eye(len(logits)))
        residuals = (rows.child == np.arange(1, self.n_states)[:, None]) - probabilities[1:]
        return root.T @ logits, np.linalg.inv(root) @ residuals / irls_weights, irls_weights

    def _maximize_posterior(
        self, rows: FamilyData, prior_precision: np.ndarray, prior_mean: np.ndarray, tolerance: float = 1e-2
    ) -> Self:
        """Return the model at the posterior mode under a normal prior, starting from the current estimates."""
        columns = rows.get_design_columns(self.design)
        logit_count, width = self.estimates.shape
        weighted = (columns * rows.weights).T
        observed = rows.child == np.arange(1, logit_count + 1)[:, None]

        def differentiate(estimates: np.ndarray) -> Derivatives:
            probabilities = _compute_probabilities(estimates.reshape(logit_count, width) @ columns)[1:]
            scaled = probabilities[:, None] * columns
            information = -compute_gram(scaled.reshape(logit_count * width, -1), rows.weights).reshape(
                logit_count, width, logit_count, width
            )
            information[range(logit_count), :, range(logit_count)] += scaled @ weighted
            return ((observed - probabilities) @ weighted).ravel(), information.reshape(prior_precision.shape)

        estimates, precision = maximize_newton(
            differentiate, self.estimates.ravel(), prior_mean, prior_precision, tolerance
        )
        return replace(self, estimates=estimates.reshape(logit_count, width), precision=precision)


def _compute_probabilities(logits: np.ndarray) -> np.ndarray:
    """Return the probabilities [state, row], given the log odds [state - 1, row] against the first state."""
    return np.exp(log_softmax(np.vstack([np.zeros(logits.shape[1]), logits])))


def log_softmax(logits: np.ndarray) -> np.ndarray:
    """Return the log-softmax over the first axis."""
    logits = logits - logits.max(axis=0)
    return logits - np.log(np.exp(logits).sum(axis=0))


def log_expit(logits: np.ndarray) -> np.ndarray:
    """Return the log of the logistic function, several times as fast as `scipy.special.log_expit`."""
    return np.minimum(logits, 0) - np.log1p(np.exp(-abs(logits)))


@dataclass(frozen=True, eq=False)
class Discriminant(DiscreteModel):
    """A multinomial logit estimated in closed form by linear discriminant analysis, from sufficient statistics."""

    design: Design
    sums: np.ndarray  # [state, column]; the first column counts the rows
    products: np.ndarray

    def __post_init__(self) -> None:
        if self.sums.shape[1:] != (self.design.width,) or self.products.shape != (self.design.width,) * 2:
            raise ValueError("A discriminant needs each state's sum of each column, and the columns' products.")

    @classmethod
    def fit(cls, design: Design, n_states: int, rows: FamilyData) -> Self:
        initial = cls(design, np.zeros((n_states, design.width)), np.zeros((design.width,) * 2))
        return initial.updated(rows.child, rows.parents, rows.weights)

    @property
    def n_states(self) -> int:
        return len(self.sums)

    @property
    def n_parameters(self) -> int:
        return self.sums.size - self.design.width

    def log_probabilities(self, parents: Parents) -> np.ndarray:
        parents = np.broadcast_arrays(*parents)
        columns = self.design.build_columns(parents, parents[0].shape if parents else ())
        return np.moveaxis(log_softmax(np.tensordot(self._estimates, columns, 1)), 0, -1)

    def log_density(self, child: np.ndarray, parents: Parents) -> np.ndarray:
        variables = np.broadcast_arrays(child, *parents)
        log_densities = np.empty(variables[0].size)
        block_size = max(_BLOCK_SIZE // self.n_states, 1)
        for start in range(0, len(log_densities), block_size):
            states, *block = (variable.flat[start : start + block_size] for variable in variables)
            log_densities[start : start + block_size] = super().log_density(states, block)
        return log_densities.reshape(variables[0].shape)

    def describe(self) -> str:
        return "multinomial logit by discriminant analysis"

    def arcs(self) -> list[ArcSummary]:
        return list(map(ArcSummary, self.design.describe_shapes()))

    def coefficients(self) -> list[Coefficient]:
        """Return no coefficients, because there can be thousands and they have no standard errors."""
        return []

    def refitted(self, child: np.ndarray, parents: Parents, weights: np.ndarray | None = None) -> Self:
        return self.fit(self.design, self.n_states, FamilyData.from_arrays(child, parents, weights))

    def updated(self, child: np.ndarray, parents: Parents, weights: np.ndarray | None = None) -> Self:
        rows = FamilyData.from_arrays(round_to_state(child, self.n_states), parents, weights)
        columns = rows.get_design_columns(self.design)
        sums = np.transpose([np.bincount(rows.child, x * rows.weights, self.n_states) for x in columns])
        return replace(self, sums=self.sums + sums, products=self.products + compute_gram(columns, rows.weights))

    @cached_property
    def _estimates(self) -> np.ndarray:
        """The coefficients [state, column], with each state's mean shrunk to the overall mean as a random effect."""
        counts = self.sums[:, :1]
        total_weight = max(self.products[0, 0], 1e-9)
        center = self.products[0, 1:] / total_weight
        observed_count = np.count_nonzero(counts)
        sums = self.sums[:, 1:] - counts * center
        total_covariance = self.products[1:, 1:] / total_weight - np.outer(center, center) + 1e-9 * np.eye(len(center))
        within_covariance = (
            total_weight * total_covariance - (sums / np.maximum(counts, 1e-300)).T @ sums + total_covariance
        ) / (max(total_weight - observed_count, 0) + 1)
        within_covariance += 1e-4 * np.diag(np.diag(total_covariance))
        between_variances = np.maximum(np.diag(total_covariance - within_covariance), 1e-12)
        means = sums / (counts + np.diag(within_covariance) / between_variances)
        mean_uncertainty = np.diag(
            np.mean(1 / (counts / np.diag(within_covariance) + 1 / between_variances), axis=0, where=counts > 0)
        )
        slopes = solve_symmetric(within_covariance + mean_uncertainty, means.T).T if len(center) else means
        return np.column_stack([np.log(counts[:, 0] + 0.5) - (slopes * (center + means / 2)).sum(axis=1), slopes])
