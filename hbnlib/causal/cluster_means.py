"""Adjustment for confounding by cluster, through the cluster means of the treatment and the covariates.

A learned graph has no node for the cluster, which can still be a common cause. In a linear model these means give the
fixed-effects estimate, without a parameter for each cluster.

References
----------
Mundlak (1978), "On the pooling of time series and cross section data", Econometrica 46.
Arkhangelsky and Imbens (2024), "Fixed effects and the generalized Mundlak estimator", Review of Economic Studies 91.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import fdtrc

from hbnlib.causal.aipw import Study
from hbnlib.causal.covariates import Covariate

SIGNIFICANCE_LEVEL = 0.1  # as in double selection: a redundant adjustment adds variance, an omitted one adds bias


def varies_within_clusters(study: Study) -> bool:
    """Return whether more than one cluster has several values of the treatment."""
    values = pd.Series(study.treatment.values).where(study.treatment.observed)
    return bool((values.groupby(study.units.indices).nunique() > 1).sum() > 1)


def depends_on_cluster(study: Study) -> bool:
    """Return whether a one-way analysis of variance finds that the treatment's mean differs between clusters."""
    values = _encode_numerically([study.treatment])
    means = values.groupby(study.units.indices).transform("mean").where(values.notna())
    between_dof = len(np.unique(study.units.indices[study.treatment.observed])) - 1
    within_dof = study.treatment.observed.sum() - between_dof - 1
    ratios = ((means - values.mean()) ** 2).sum() * within_dof / (((values - means) ** 2).sum() * between_dof)
    return bool((fdtrc(between_dof, within_dof, ratios) < SIGNIFICANCE_LEVEL).any())


def compute_cluster_means(study: Study, covariates: Sequence[Covariate]) -> list[Covariate]:
    """Return the cluster means of the treatment, and of those `covariates` that vary within clusters."""
    groups = _encode_numerically([study.treatment, *covariates]).groupby(study.units.indices)
    means = groups.transform("mean").loc[:, (groups.max() > groups.min()).any()]
    return [Covariate(column) for column in means.to_numpy().T]


def _encode_numerically(covariates: Sequence[Covariate]) -> pd.DataFrame:
    """Return the values, or indicators of all nominal states but the first. Missing values are NaN."""
    columns = []
    for covariate in covariates:
        n_states, is_ordered = covariate.variable.n_states, covariate.variable.ordered
        is_nominal = n_states and not is_ordered
        features = [covariate.values == state for state in range(1, n_states)] if is_nominal else [covariate.values]
        columns += [np.where(covariate.observed, feature, np.nan) for feature in features]
    return pd.DataFrame(np.transpose(columns))
