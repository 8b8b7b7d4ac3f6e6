"""Covariate balance between two treatment groups, before and after weighting."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from hbnlib.causal.aipw import Study
from hbnlib.data.encoding import EncodedTable


def tabulate_balance(
    table: EncodedTable, names: Sequence[Hashable], study: Study, inverse_weights: np.ndarray
) -> pd.DataFrame:
    """Return the standardized mean differences of the columns `names`, without and with `inverse_weights`.

    A discrete column has a row for each state, or only for the second of two. Both differences are divided by the
    pooled standard deviation before weighting, so that they differ only through the means.
    """
    group_weights = [study.weights.total * (study.treatment.values == value) for value in study.values]
    differences = {}
    for name in names:
        variable = table.index[name]
        codes = table.codes[variable]
        states = list(enumerate(table.states[variable]))
        features: dict[Hashable, np.ndarray] = {
            f"{name} = {state}": codes == code for code, state in states[len(states) == 2 :]
        }
        observed = codes >= 0
        before = np.array(group_weights)[:, observed]
        after = before * inverse_weights[observed]
        for label, feature in (features or {name: table.values[variable]}).items():
            values = feature[observed]
            with np.errstate(divide="ignore", invalid="ignore"):  # NaN if a group lacks the column or it is constant
                means = np.array([weights @ values / weights.sum(axis=1) for weights in (before, after)])
                variances = (before * (values - means[0, :, None]) ** 2).sum(axis=1) / before.sum(axis=1)
                differences[label] = (means[:, 1] - means[:, 0]) / np.sqrt(variances.mean())
    index = pd.Index(list(differences), name="covariate", tupleize_cols=False)
    return pd.DataFrame(list(differences.values()), index, ["unadjusted", "adjusted"], float)
