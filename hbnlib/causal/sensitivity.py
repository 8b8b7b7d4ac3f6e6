"""Sensitivity to unmeasured confounding, and intervals that cover structural uncertainty.

References
----------
Cinelli and Hazlett (2020), "Making sense of sensitivity: extending omitted variable bias", Journal of the Royal
Statistical Society B 82.
VanderWeele and Ding (2017), "Sensitivity analysis in observational research: introducing the E-value", Annals of
Internal Medicine 167.
"""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr, ndtri

from hbnlib.causal.covariates import Estimate

LOG_RISK_PER_SD = 0.91  # VanderWeele and Ding's conversion of a difference in means into a risk ratio


def compute_robustness_value(effect: Estimate, residual_dof: float) -> float:
    """Return the partial R² with both treatment and outcome at which a confounder reduces `effect` to zero.

    >>> round(compute_robustness_value(Estimate(0.0973, 0.0233), 783), 3)
    0.139
    """
    cohens_f_squared = (effect.value / effect.standard_error) ** 2 / residual_dof
    return float(2 / (1 + np.sqrt(1 + 4 / cohens_f_squared))) if cohens_f_squared else 0.0


def compute_e_value(log_risk_ratio: float) -> float:
    """Return the E-value: the risk ratio with both treatment and outcome that a confounder needs to cancel the effect.

    >>> round(compute_e_value(np.log(3.9)), 2)
    7.26
    """
    ratio = np.exp(min(abs(log_risk_ratio), 300))
    return float(ratio + np.sqrt(ratio * (ratio - 1)))


def compute_mixture_interval(bounds: np.ndarray, weights: Sequence[float], level: float) -> tuple[float, float]:
    """Return the central interval of a Gaussian mixture whose components have the intervals `bounds` [component, 2]."""
    if not (span := np.ptp(bounds)):
        return tuple(bounds[0])
    means = bounds.mean(axis=1)
    standard_deviations = np.maximum(np.ptp(bounds, axis=1) / 2 / ndtri(0.5 + level / 2), 1e-12 * span)

    def compute_cdf_error(x: float, probability: float) -> float:
        return float(np.average(ndtr((x - means) / standard_deviations), weights=weights)) - probability

    low, high = (
        brentq(compute_cdf_error, bounds.min() - span, bounds.max() + span, (probability,), xtol=1e-10 * span)
        for probability in (0.5 - level / 2, 0.5 + level / 2)
    )
    # A bound at a point mass at zero is exactly zero; remove the root finder's error.
    return (low if abs(low) > 1e-9 * span else 0.0), (high if abs(high) > 1e-9 * span else 0.0)


def compute_mixture_p_value(effects: Sequence[Estimate | None], weights: Sequence[float], estimate: float) -> float:
    """Return twice the probability that a mixture of `effects` lacks the sign of `estimate`. None is exactly zero."""
    tails = [
        abs((effect.value * estimate <= 0) - effect.compute_p_value() / 2) if effect else 1.0 for effect in effects
    ]
    return min(2 * float(np.average(tails, weights=weights)), 1.0)
