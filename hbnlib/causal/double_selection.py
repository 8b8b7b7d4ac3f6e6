"""Double selection: adjust for the pre-treatment columns that predict the treatment or the outcome.

An omitted column is weakly associated with both, so the remaining bias is the product of two small coefficients.

References
----------
Belloni, Chernozhukov and Hansen (2014), "Inference on treatment effects after selection among high-dimensional
controls", Review of Economic Studies 81.
"""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from hbnlib.causal.aipw import Study
from hbnlib.causal.covariates import Covariate, build_indicator, take_rows
from hbnlib.causal.mean_models import select_predictors

PARAMETER_PENALTY = 1.35  # a test at the 10% level: a redundant column adds little variance, an omitted one adds bias
BATCH_SIZE = 60  # columns. The cost of their Gram matrix is quadratic in their number


def select_confounders(
    study: Study, required: Sequence[Covariate], optional: Mapping[Hashable, Covariate]
) -> set[Hashable]:
    """Return the names of the `optional` columns that predict the treatment or the outcome, given `required`."""
    given = [column for covariate in required for column in covariate.add_missing_indicator()]
    candidates = [
        (name, column) for name, covariate in optional.items() for column in covariate.add_missing_indicator()
    ]
    treatment = study.treatment
    selected: set[Hashable] = set()
    treatment_targets = [treatment]
    if treatment.variable.n_states > 2:
        treatment_targets = [build_indicator(treatment.values == value) for value in study.values]
    regressions = [(column.values.astype(float), given, treatment.observed) for column in treatment_targets]
    regressions.append((study.outcome, [*given, treatment], treatment.observed & ~np.isnan(study.outcome)))
    for target, fixed, rows in regressions:
        weights = study.weights.take(rows).scale_to_effective_size()
        for start in range(0, len(candidates), BATCH_SIZE):
            names, columns = zip(*candidates[start : start + BATCH_SIZE], strict=True)
            indices = select_predictors(
                target[rows], take_rows(fixed, rows), take_rows(columns, rows), weights, PARAMETER_PENALTY
            )
            selected.update(names[index] for index in indices)
    return selected
