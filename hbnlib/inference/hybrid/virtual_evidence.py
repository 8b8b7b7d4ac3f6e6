"""The log-likelihood of virtual evidence on a continuous node."""

from collections.abc import Callable

import numpy as np

type ArrayFunction = Callable[[np.ndarray], np.ndarray]

EXTERIOR_PENALTY = 1e9  # in nats; a log-likelihood below -EXTERIOR_PENALTY / 2 represents probability zero
_SCAN_POINT_COUNT = 2**16 + 1
_SCAN_RADIUS = 1e4  # in standard deviations of the node


def build_log_likelihood(likelihood: ArrayFunction, prior_draws: np.ndarray) -> ArrayFunction:
    """The logarithm of `likelihood`, with an exterior penalty in place of -inf.

    A narrow or distant likelihood is zero, or underflows, at every point that a solver starts from. The penalty grows
    with the distance to the support, which a scan around `prior_draws` locates, and so leads the solver there.
    """

    def evaluate(values: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.log(np.broadcast_to(np.asarray(likelihood(values), float), values.shape))

    scale = prior_draws.std() or 1.0
    grid = prior_draws.mean() + scale * np.sinh(np.linspace(-1, 1, _SCAN_POINT_COUNT) * np.arcsinh(_SCAN_RADIUS))
    grid = np.union1d(grid, prior_draws)  # the draws include the node's point masses
    support = grid[evaluate(grid) > -np.inf]
    if not len(support):
        return evaluate
    midpoints = (support[1:] + support[:-1]) / 2

    def evaluate_with_penalty(values: np.ndarray) -> np.ndarray:
        log_likelihoods = evaluate(values)
        distances = abs(values - support[midpoints.searchsorted(values)]) / scale
        return np.where(log_likelihoods > -np.inf, log_likelihoods, -EXTERIOR_PENALTY * (1 + distances))

    return evaluate_with_penalty
