"""Linear algebra, Newton's method and quasi-likelihood estimation, shared by the CPDs and the effect estimators.

The quasi-likelihood estimating equations make the residuals, in the target's units, orthogonal to every design column.
The fitted mean therefore reproduces the target's average, overall and in each group that has an indicator, for any
noise distribution.

References
----------
Wedderburn (1974), Quasi-likelihood functions, generalized linear models, and the Gauss-Newton method, Biometrika 61.
"""

from collections.abc import Callable

import numpy as np
from scipy.linalg.lapack import dposv

from hbnlib.statistics.robust_variance import MAX_LEVERAGE

type Derivatives = tuple[np.ndarray, np.ndarray]  # the gradient and the negative Hessian of a log-likelihood
type InverseLink = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]  # linear predictor -> mean, its derivative

_MAX_ITERATIONS = 50
_MAX_STEP_HALVINGS = 30
_MIN_DESIGN_EFFECT = 1e-3  # a smaller one is the rounding error of a direction in which the unit totals cannot vary


def compute_gram(columns: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the weighted Gram matrix of `columns` [column, row]."""
    scaled = columns * np.sqrt(weights)
    return scaled @ scaled.T


def solve_symmetric(matrix: np.ndarray, right_hand_side: np.ndarray) -> np.ndarray:
    """Solve a symmetric positive definite system by Cholesky factorization, or by least squares if that fails."""
    _, solution, failed = dposv(matrix, right_hand_side)
    return np.linalg.lstsq(matrix, right_hand_side)[0] if failed else solution


def invert_symmetric(matrix: np.ndarray) -> np.ndarray:
    return solve_symmetric(matrix, np.eye(len(matrix)))


def compute_whitening_matrix(information: np.ndarray) -> np.ndarray:
    """Return the lower triangular W with W @ information @ W.T = I, regularized for unidentified parameters."""
    diagonal = np.diag(information)
    return np.linalg.inv(np.linalg.cholesky(information + np.diag(1e-6 * diagonal + (diagonal == 0))))


def discount_precision(
    precision: np.ndarray, inflation: np.ndarray, prior_precision: np.ndarray | float = 0.0
) -> np.ndarray:
    """Return `precision` with the part in excess of `prior_precision` discounted by `inflation`.

    `inflation` is the covariance in the coordinates of `compute_whitening_matrix`, in which the nominal covariance is
    the identity. It may have additional parameters at the end, which are ignored.
    """
    size = len(precision)
    eigenvalues, eigenvectors = np.linalg.eigh(precision - prior_precision)
    root = np.linalg.cholesky(eigenvectors * eigenvalues.clip(1e-12 * abs(eigenvalues).max() + 1e-300) @ eigenvectors.T)
    return prior_precision + root @ solve_symmetric(inflation[:size, :size], root.T)


def estimate_design_effect(deviations: np.ndarray) -> np.ndarray:
    """Return the covariance of `deviations` [parameter, unit], in coordinates in which the nominal one is the identity.

    The nominal variance stays in the directions that the units do not measure, as with more parameters than clusters.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(deviations @ deviations.T)
    return compute_gram(eigenvectors, np.where(eigenvalues < _MIN_DESIGN_EFFECT, 1, eigenvalues))


def maximize_newton(
    differentiate: Callable[[np.ndarray], Derivatives],
    start: np.ndarray,
    prior_mean: np.ndarray | float,
    prior_precision: np.ndarray,
    tolerance: float = 1e-2,
) -> tuple[np.ndarray, np.ndarray]:
    """Maximize a concave log-likelihood with a normal prior, until a step would gain less than `tolerance`.

    Returns the mode and the posterior precision. The line search reads only the gradient, because a quasi-likelihood
    has no closed form. `differentiate` marks infeasible estimates by a gradient of NaN.
    """

    def differentiate_posterior(estimates: np.ndarray) -> Derivatives:
        gradient, information = differentiate(estimates)
        return gradient - prior_precision @ (estimates - prior_mean), information + prior_precision

    estimates = start
    gradient, precision = differentiate_posterior(estimates)
    for _ in range(_MAX_ITERATIONS):
        step = solve_symmetric(precision, gradient)
        if step @ gradient < 2 * tolerance:
            break
        for _ in range(_MAX_STEP_HALVINGS):
            next_gradient, precision = differentiate_posterior(estimates + step)
            if step @ next_gradient > -0.5 * step @ gradient:
                break
            step = step / 2
        estimates = estimates + step
        gradient = next_gradient
    return estimates, precision


def fit_quasi_likelihood(
    columns: np.ndarray,
    target: np.ndarray,
    weights: np.ndarray,
    inverse_link: InverseLink,
    prior_mean: np.ndarray,
    prior_precision: np.ndarray,
    tolerance: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Solve `columns @ (weights * (target - mean)) = prior_precision @ (estimates - prior_mean)` by Newton's method.

    `inverse_link` must be non-decreasing, which makes the quasi-likelihood concave. The iteration begins at
    `prior_mean`, and stops when a step would gain less than `tolerance`. It returns the estimates
    and the negative Hessian, which includes the prior.
    """

    def differentiate(estimates: np.ndarray) -> Derivatives:
        means, derivatives = inverse_link(estimates @ columns)
        return columns @ (weights * (target - means)), compute_gram(columns, weights * derivatives)

    return maximize_newton(differentiate, prior_mean, prior_mean, prior_precision, tolerance)


def compute_leverages(columns: np.ndarray, information: np.ndarray, working_weights: np.ndarray) -> np.ndarray:
    """Return the diagonal of the hat matrix. `residual / (1 - leverage)` approximates the leave-one-out residual."""
    return np.minimum(working_weights * (columns * solve_symmetric(information, columns)).sum(axis=0), MAX_LEVERAGE)
