"""The cumulative logit: a regression for a variable with ordered states.

References
----------
McCullagh (1980), Regression models for ordinal data, Journal of the Royal Statistical Society B 42.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import expit, log_ndtr

from hbnlib.cpds.base import Parents, round_to_state
from hbnlib.cpds.coefficients import Coefficient, Slopes, tabulate_coefficients
from hbnlib.cpds.family_data import FamilyData
from hbnlib.cpds.glm import Derivatives, compute_gram, maximize_newton
from hbnlib.cpds.logit import LOGIT_PRIOR_PRECISION, LogitModel, log_expit
from hbnlib.cpds.terms import Design


@dataclass(frozen=True, eq=False)
class CumulativeLogit(LogitModel):
    """A proportional odds model: the log odds of a state above k are the linear predictor minus `thresholds[k]`.

    The linear predictor has no intercept.
    """

    design: Design
    thresholds: np.ndarray
    estimates: np.ndarray
    precision: np.ndarray  # of the thresholds and then the estimates
    slopes: Slopes | None = None
    design_effect: np.ndarray | None = None

    def __post_init__(self) -> None:
        size = self.thresholds.size + self.design.width - 1
        if self.estimates.shape != (self.design.width - 1,) or self.precision.shape != (size, size):
            raise ValueError("A cumulative logit needs an estimate for each column, and a precision matrix.")
        if self.thresholds.ndim != 1 or not (np.diff(self.thresholds) > 0).all():
            raise ValueError(f"`thresholds` must be a strictly increasing 1-D array; got {self.thresholds}.")

    @classmethod
    def fit(cls, design: Design, n_states: int, rows: FamilyData) -> Self:
        cumulative_counts = (np.bincount(rows.child, rows.weights, n_states) + 0.5).cumsum()
        prior = np.zeros((n_states + design.width - 2,) * 2)
        prior[n_states - 1 :, n_states - 1 :] = LOGIT_PRIOR_PRECISION * design.penalty[1:, 1:]
        initial = cls(
            design,
            np.log(cumulative_counts[:-1] / (cumulative_counts[-1] - cumulative_counts[:-1])),
            np.zeros(design.width - 1),
            prior,
        )
        return initial.update(rows, pseudocount=1 / n_states)

    @property
    def n_states(self) -> int:
        return len(self.thresholds) + 1

    def log_probabilities(self, parents: Parents) -> np.ndarray:
        return self.log_density(np.arange(self.n_states), [parent[..., None] for parent in parents])

    def log_density(self, child: np.ndarray, parents: Parents) -> np.ndarray:
        """Return log(F(b) - F(a)) for the logistic CDF F and each state's interval [a, b].

        The factorization F(b) (1 - F(a)) (1 - exp(a - b)) is accurate in both tails.
        """
        states = round_to_state(child, self.n_states)
        predictor = self._compute_predictor(parents)
        bounds = _pad_thresholds(self.thresholds)
        log_width_terms = np.log(-np.expm1(-np.diff(bounds)))[states]
        return log_expit(bounds[states + 1] - predictor) + log_expit(predictor - bounds[states]) + log_width_terms

    def from_noise(self, noise: np.ndarray, parents: Parents) -> np.ndarray:
        return np.searchsorted(self.thresholds, self._compute_predictor(parents) + (log_ndtr(noise) - log_ndtr(-noise)))

    def describe(self) -> str:
        return "cumulative logit"

    @property
    def slope_parameters(self) -> tuple[np.ndarray, np.ndarray]:
        """The parameters of the log odds of a higher state, and their covariance."""
        return self._get_binary_logit(0)

    def coefficients(self) -> list[Coefficient]:
        tables = [
            tabulate_coefficients("log odds of a higher state", self.design, *self._get_binary_logit(k), k)
            for k in range(self.n_states - 1)
        ]
        return [table[0] for table in tables] + [replace(coefficient, state=None) for coefficient in tables[0][1:]]

    def refit(self, rows: FamilyData) -> Self:
        return self.fit(self.design, self.n_states, rows)

    def update(self, rows: FamilyData, pseudocount: float = 0.0) -> Self:
        """Return the model at the posterior mode, with the current estimates and precision as the prior.

        Each state gets a pseudo-observation of weight `pseudocount` at the parents' mean, to separate the thresholds.
        """
        threshold_count = self.n_states - 1
        columns = rows.get_design_columns(self.design)[1:]
        column_means = columns @ rows.weights / max(rows.total_weight, 1e-300)
        columns = np.hstack([columns, np.outer(column_means, np.ones(self.n_states))])
        states = np.append(rows.child, range(self.n_states))
        weights = np.append(rows.weights, np.full(self.n_states, pseudocount))

        def differentiate(parameters: np.ndarray) -> Derivatives:
            scores, curvatures = _differentiate(
                parameters[:threshold_count], parameters[threshold_count:], states, columns
            )
            grams = [compute_gram(jacobian, weights * curvature) for jacobian, curvature in curvatures]
            return scores @ weights, np.sum(grams, axis=0)

        start = np.append(self.thresholds, self.estimates)
        parameters, precision = maximize_newton(differentiate, start, start, self.precision)
        return replace(
            self, thresholds=parameters[:threshold_count], estimates=parameters[threshold_count:], precision=precision
        )

    def scores(self, child: np.ndarray, parents: Parents) -> np.ndarray:
        columns = self.design.build_columns(parents, child.shape)[1:]
        return _differentiate(self.thresholds, self.estimates, child, columns)[0]

    def compute_working_response(self, rows: FamilyData) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the linear predictor, working residuals and weights of an IRLS approximation at these estimates."""
        predictor = self._compute_predictor(rows.parents)
        lower, upper = _compute_cdfs(self.thresholds, rows.child, predictor)
        irls_weights = np.maximum(lower * (1 - lower) + upper * (1 - upper), 1e-3)
        return predictor[None], ((lower + upper - 1) / irls_weights)[None], irls_weights

    def _compute_predictor(self, parents: Parents) -> np.ndarray:
        return self.design.compute_predictor(parents, np.append(0, self.estimates))

    def _get_binary_logit(self, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the estimates and covariance of the implied logistic regression for the states above `k`."""
        indices = [k, *range(self.n_states - 1, len(self.precision))]
        signs = np.append(-1, np.ones(len(self.estimates)))
        covariance = self.covariance[np.ix_(indices, indices)] * np.outer(signs, signs)
        return np.append(-self.thresholds[k], self.estimates), covariance


def _compute_cdfs(thresholds: np.ndarray, states: np.ndarray, predictor: np.ndarray) -> np.ndarray:
    """Return [2, row]: the probability of a lower state than each of `states`, and of a state that is not higher."""
    return expit(_pad_thresholds(thresholds)[[states, states + 1]] - predictor)


def _pad_thresholds(thresholds: np.ndarray) -> np.ndarray:
    return np.concatenate([[-np.inf], thresholds, [np.inf]])


def _differentiate(
    thresholds: np.ndarray, estimates: np.ndarray, states: np.ndarray, columns: np.ndarray
) -> tuple[np.ndarray, list[tuple[np.ndarray, np.ndarray]]]:
    """Return the scores [parameter, row], which are NaN unless `thresholds` increase, and the parts of the Hessian.

    The log-probability is a sum of functions of the lower bound, the upper bound and the width of a state's interval.
    Each is linear in the parameters. Its part is its Jacobian [parameter, row] and negative second derivative [row].
    """
    lower, upper = _compute_cdfs(thresholds, states, estimates @ columns)
    indices = np.arange(len(thresholds))[:, None]
    lower_jacobian = np.vstack([states == indices + 1, -columns])
    upper_jacobian = np.vstack([states == indices, -columns])
    widths = np.diff(_pad_thresholds(thresholds))
    width_derivatives = 1 / np.expm1(np.where(widths > 0, np.minimum(widths, 500), np.nan))[states]
    scores = upper_jacobian * (1 - upper + width_derivatives) - lower_jacobian * (lower + width_derivatives)
    return scores, [
        (lower_jacobian, lower * (1 - lower)),
        (upper_jacobian, upper * (1 - upper)),
        (upper_jacobian - lower_jacobian, width_derivatives * (1 + width_derivatives)),
    ]
