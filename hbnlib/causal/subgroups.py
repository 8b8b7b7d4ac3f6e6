"""Effects within the subgroups of `by`, and a test of their equality.

References
----------
Welch (1951), "On the comparison of several mean values: an alternative approach", Biometrika 38.
"""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np
import pandas as pd
from scipy.special import fdtrc

from hbnlib.causal.aipw import AdjustedEffect
from hbnlib.cpds.glm import solve_symmetric


def tabulate_subgroups(by: Hashable, effects: Mapping[Hashable, AdjustedEffect | None], level: float) -> pd.DataFrame:
    """Return a row for each state of `by`. A state whose effect is None gets NaN, and is omitted from the test."""
    records = [
        {
            "estimate": effect.difference.value,
            "standard_error": effect.difference.standard_error,
            **dict(zip(("low", "high"), effect.difference.compute_interval(level), strict=True)),
            "p_value": effect.difference.compute_p_value(),
            "rows": effect.outcome_count,
        }
        if effect
        else {"estimate": np.nan}
        for effect in effects.values()
    ]
    subgroups = pd.DataFrame(records, pd.Index(list(effects), name=by, tupleize_cols=False))
    columns = ["estimate", "standard_error", "low", "high", "p_value", "rows"]
    p_value = _test_equality([effect for effect in effects.values() if effect])
    return subgroups.reindex(columns=columns).assign(interaction_p_value=p_value)


def _test_equality(effects: Sequence[AdjustedEffect]) -> float:
    """Return the p-value of a Wald test with Welch's F approximation. Subgroups that share clusters are correlated."""
    if (count := len(effects)) < 2:
        return np.nan
    values, errors, dofs = np.array(
        [(effect.difference.value, effect.difference.standard_error, effect.difference.df) for effect in effects]
    ).T
    covariance = np.diag(errors**2)
    max_dof = np.inf
    if effects[0].deviations is not None:
        deviations = np.array([effect.deviations for effect in effects])
        covariance = deviations @ deviations.T
        np.fill_diagonal(covariance, errors**2)
        max_dof = deviations.shape[1] - 1
    contrasts = np.diff(np.eye(count), axis=0)
    statistic = contrasts @ values @ solve_symmetric(contrasts @ covariance @ contrasts.T, contrasts @ values)
    correction = ((1 - errors**-2 / (errors**-2).sum()) ** 2 / dofs).sum() / (count**2 - 1)
    f_statistic = statistic / (count - 1) / (1 + 2 * (count - 2) * correction)
    return float(fdtrc(count - 1, min(1 / (3 * correction), max_dof), f_statistic))
