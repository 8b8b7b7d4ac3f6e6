"""Confidence intervals for two estimated proportions and their contrasts, which remain valid with few or no events.

Each proportion gets a mid-p binomial interval at its effective sample size. The method of variance estimates recovery
(MOVER) combines the two intervals. With many events the result approaches the Wald interval.

References
----------
Korn and Graubard (1998), "Confidence intervals for proportions with small expected number of positive counts estimated
from survey data", Survey Methodology 24.
Zou and Donner (2008), "Construction of confidence limits about effect measures: a general approach", Statistics in
Medicine 27.
Donner and Zou (2012), "Closed-form confidence intervals for functions of the normal mean and standard deviation",
Statistical Methods in Medical Research 21.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.optimize import brentq
from scipy.special import betainc, ndtr, ndtri, stdtrit

from hbnlib.causal.covariates import Estimate

Z_SCORE_BRACKETS = 1e-3, 2, 3, 5, 10, 30  # searched in order for the p-value, which is reported as 0 below 1e-197
MAX_RISK = 1 - 1e-15  # keeps the odds finite
MAX_FINITE_RATIO = 1e11  # a larger ratio is a rounded division by zero


@dataclass(frozen=True)
class Proportion(Estimate):
    """A proportion that is as precise as a binomial one with `effective_size` trials."""

    effective_size: float = 1.0

    def compute_limits(self, tail: float) -> tuple[float, float]:
        size = self.effective_size * (ndtri(tail) / stdtrit(self.df, tail)) ** 2
        return _compute_lower_limit(self.value, size, tail), 1 - _compute_lower_limit(1 - self.value, size, tail)


@dataclass(frozen=True)
class RiskDifference(Estimate):
    """The second of two `risks` minus the first."""

    risks: tuple[Estimate, ...] = ()

    def compute_limits(self, tail: float) -> tuple[float, float]:
        first, second = (abs(np.array(risk.compute_limits(tail)) - risk.value) for risk in self.risks)
        first = first[::-1]
        correlation = _compute_correlation(self, *self.risks)
        below, above = np.sqrt((first - second) ** 2 + 2 * (1 - correlation) * first * second).tolist()
        return self.value - below, self.value + above

    def compute_p_value(self) -> float:
        """Return the smallest significance level at which the interval excludes 0."""

        def compute_margin(z_score: float) -> float:
            low, high = self.compute_limits(ndtr(-z_score))
            return max(low, -high)

        if compute_margin(Z_SCORE_BRACKETS[0]) <= 0:
            return 1.0
        for start, stop in pairwise(Z_SCORE_BRACKETS):
            if compute_margin(stop) <= 0:
                return float(2 * ndtr(-brentq(compute_margin, start, stop, xtol=1e-6)))
        return 0.0


def build_risk_estimates(
    difference: Estimate, means: Sequence[Estimate], sizes: Sequence[float], has_design: bool
) -> tuple[Estimate, list[Estimate]]:
    """Convert the Wald estimates of two risks and their difference. `sizes` are Kish's sizes of the two groups.

    Few events cannot estimate a variance, so one pseudocount shrinks each design effect toward 1. Without clusters or
    strata, the binomial interval already accounts for the uncertainty of the variance, and `df` is infinite.
    """
    risks: list[Estimate] = []
    variance = difference.standard_error**2
    for mean, size in zip(means, sizes, strict=True):
        design_effect = ((size * mean.standard_error) ** 2 + 1) / (size * mean.value * (1 - mean.value) + 1)
        standard_error = max(mean.standard_error, 1 / size)  # at least that of one event
        variance += standard_error**2 - mean.standard_error**2
        risks.append(
            Proportion(mean.value, standard_error, difference.df if has_design else np.inf, size / design_effect)
        )
    return RiskDifference(difference.value, variance**0.5, difference.df, tuple(risks)), risks


def compute_ratio(
    difference: Estimate, first: Estimate, second: Estimate, level: float, use_odds: bool = False
) -> tuple[float, tuple[float, float]]:
    """Return the ratio of the `second` risk to the `first`, or of their odds, and its MOVER-R interval."""
    risks = np.clip([(risk.value, *risk.compute_interval(level)) for risk in (first, second)], 0, MAX_RISK)
    values, lows, highs = (risks / (1 - risks) if use_odds else risks).T
    # Element 1 is the lower limit of the ratio, and element 0 that of its reciprocal.
    linear = values.prod() - _compute_correlation(difference, first, second) * (values - lows) * (highs - values)[::-1]
    constant = lows * (2 * values - lows)
    quadratic = (highs * (2 * values - highs))[::-1]
    root = np.sqrt(np.maximum(linear**2 - constant * quadratic, 0))
    with np.errstate(divide="ignore", invalid="ignore"):  # a risk of 0 gives a ratio or a limit of infinity
        limits = np.where(lows > 0, constant / (linear + root), 0)
        ratios = np.array([values[1] / values[0], limits[1], 1 / limits[0]])
    ratio, low, high = np.where(ratios > MAX_FINITE_RATIO, [np.inf, MAX_FINITE_RATIO, np.inf], ratios).tolist()
    return ratio, (low, high)


def _compute_correlation(difference: Estimate, first: Estimate, second: Estimate) -> float:
    covariance = (first.standard_error**2 + second.standard_error**2 - difference.standard_error**2) / 2
    return float(np.clip(covariance / (first.standard_error * second.standard_error), -1, 1))


def _compute_lower_limit(proportion: float, size: float, tail: float) -> float:
    """Return the probability at which the mid-p value of `proportion * size` or more events equals `tail`."""
    events = proportion * size
    others = max(size - events, 1e-9)

    def compute_excess(probability: float) -> float:
        return (betainc(events, others + 1, probability) + betainc(events + 1, others, probability)) / 2 - tail

    if events < 1e-9:
        return 0.0
    return brentq(compute_excess, 0, proportion) if compute_excess(proportion) > 0 else proportion
