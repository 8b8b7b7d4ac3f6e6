"""Penalties for the terms of group-level covariates, as in the quasi-likelihood AIC (QAIC).

A covariate such as a school's budget has one value for each group of rows. If the groups have random levels of their
own, AIC mistakes those for a nonlinear effect. The spline that it selects then interpolates the groups, and absorbs a
treatment that is assigned by group. The groups are derived from the covariates, so `cluster=` changes no estimate.

References
----------
Burnham and Anderson (2002), Model Selection and Multimodel Inference.
Gasser, Sroka and Jennen-Steinmetz (1986), "Residual variance and residual pattern in nonlinear regression",
Biometrika 73.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import chdtrc

from hbnlib.causal.covariates import Covariate
from hbnlib.utils.constants import SIGNIFICANCE_LEVEL

MIN_FACTOR = 1.5  # heteroscedasticity can explain a smaller one
MIN_MEAN_GROUP_SIZE = 1.5
MIN_GROUP_LEVEL_R_SQUARED = 0.75  # a covariate whose variance is mostly between groups is a group-level one


def estimate_overdispersion(
    covariates: Sequence[Covariate], residuals: np.ndarray, weights: np.ndarray, variances: np.ndarray
) -> np.ndarray:
    """Return the variance inflation factor of each covariate's terms. `variances` are those of the `residuals`."""
    factors = np.ones(len(covariates))
    for covariate in covariates:
        if covariate.variable.n_states:
            continue
        groups = np.unique(covariate.values, return_inverse=True)[1]
        sizes = np.bincount(groups, weights)
        if not 3 < len(sizes) <= weights.sum() / MIN_MEAN_GROUP_SIZE:
            continue
        # Second differences of the group means cancel any smooth effect of the covariate.
        differences = np.diff(np.bincount(groups, weights * residuals) / sizes, 2)
        mean_variances = np.bincount(groups, weights * variances) / sizes**2
        precisions = 1 / np.convolve(mean_variances, [1, 4, 1], "valid")
        factor = np.average(differences**2 * precisions, weights=precisions)  # small groups' means are not normal
        dof = precisions.sum() ** 2 / (precisions @ precisions) / 2  # halved: adjacent differences are correlated
        if factor > MIN_FACTOR and chdtrc(dof, dof * factor) < SIGNIFICANCE_LEVEL:
            for index, other in enumerate(covariates):
                centered = other.values - np.average(other.values, weights=weights)
                between_squares = (np.bincount(groups, weights * centered) ** 2 / sizes).sum()
                if between_squares > MIN_GROUP_LEVEL_R_SQUARED * (weights @ centered**2):
                    factors[index] = max(factors[index], factor)
    return factors
