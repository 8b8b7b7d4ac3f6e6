"""Pruning of discrete families whose CPT differs between experiments, by quasi-likelihood.

A perfect intervention changes no other CPT. Off-target and batch effects do, and any variable that correlates with
the experiment then improves the likelihood as a parent. Such a family's counts are divided by its dispersion.

References
----------
Wedderburn (1974), Quasi-likelihood functions, generalized linear models, and the Gauss-Newton method, Biometrika 61.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from hbnlib.data.encoding import EncodedTable
from hbnlib.data.interventions import label_distinct_rows
from hbnlib.statistics.scorer import Scorer, family_score
from hbnlib.utils.constants import SIGNIFICANCE_LEVEL


def estimate_dispersion(table: EncodedTable, child: int, parents: list[int]) -> float:
    """Return Pearson's statistic per degree of freedom, for `child` against the experiment given `parents`.

    Return 1 if it is not significant.
    """
    if table.is_intervened is None:
        return 1.0
    rows = pd.DataFrame(
        {
            "stratum": label_distinct_rows(table.codes[parents]),
            "experiment": label_distinct_rows(table.is_intervened),
            "state": table.codes[child],
            "weight": 1.0 if table.weights is None else table.weights,
        }
    )
    counts = rows.groupby(["stratum", "experiment", "state"]).weight.sum()
    stratum_totals, experiment_totals, state_totals = (
        counts.groupby(["stratum", *levels]).transform("sum") for levels in ([], ["experiment"], ["state"])
    )
    statistic = (counts**2 * stratum_totals / (experiment_totals * state_totals)).sum() - table.size
    dof = (rows.groupby("stratum")[["experiment", "state"]].nunique() - 1).prod(axis=1).sum()
    return float(statistic / dof) if dof and chdtrc(dof, max(statistic, 0)) < SIGNIFICANCE_LEVEL else 1.0


def prune_overdispersed_family(
    table: EncodedTable,
    child: int,
    parents: list[int],
    is_required: np.ndarray,
    create_scorer: Callable[[EncodedTable], Scorer],
) -> list[int]:
    """Return the `parents` that remain after backward elimination on the score of the discounted counts."""
    dispersion = estimate_dispersion(table, child, parents)
    if dispersion == 1:
        return parents
    weights = np.ones(table.n_rows) if table.weights is None else table.weights
    scorer = create_scorer(replace(table, weights=weights / dispersion))
    while True:
        subsets = [[v for v in parents if v != deleted] for deleted in parents if not is_required[deleted]]
        best = max([parents, *subsets], key=lambda subset: family_score(scorer, child, subset))
        if best is parents:
            return parents
        parents = best
