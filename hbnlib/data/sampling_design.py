"""The sampling design of a table: which rows belong to one cluster, and which clusters to one stratum."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from hbnlib.data.schema import MISSING
from hbnlib.utils.validation import create_unknown_name_error


@dataclass(frozen=True, eq=False)
class SamplingDesign:
    """The names of the cluster and the strata, and their codes in each row of the DataFrame. Either may be None."""

    cluster: Hashable
    strata: Hashable
    cluster_codes: np.ndarray | None  # MISSING in a row that is its own cluster
    stratum_codes: np.ndarray | None
    is_detected: bool

    @property
    def note(self) -> str:
        """A sentence that describes the clusters, or "" without clusters."""
        if self.cluster_codes is None:
            return ""
        note = f"The rows are treated as {self.cluster_codes.max() + 1:,} clusters, by {self.cluster!r}"
        if missing_count := np.count_nonzero(self.cluster_codes == MISSING):
            note += f" (and {missing_count:,} independent rows in which it is missing)"
        if self.is_detected:
            note += ", because rows with the same value are correlated. cluster=None treats them as independent"
        return f"{note}."


def build_design(
    table: pd.DataFrame, cluster: Hashable, strata: Hashable, is_detected: bool = False
) -> SamplingDesign | None:
    """Encode the columns or index levels `cluster` and `strata`. Return None if both are None."""
    if cluster is None and strata is None:
        return None
    if not isinstance(cluster, Hashable) or not isinstance(strata, Hashable):
        raise ValueError("cluster and strata must each be the name of one column or index level.")
    cluster_codes, stratum_codes = (
        None if name is None else encode_labels(get_column_or_level(table, name)) for name in (cluster, strata)
    )
    if stratum_codes is not None and stratum_codes.min() == MISSING:
        raise ValueError(f"strata={strata!r} is missing in some rows. Every row needs a stratum.")
    if cluster_codes is not None:
        if stratum_codes is not None:  # surveys number their sampling units within each stratum
            nested_codes = pd.Series(stratum_codes * len(table) + cluster_codes).mask(cluster_codes == MISSING)
            cluster_codes = encode_labels(nested_codes)
        if cluster_codes.max() < 1:
            raise ValueError(f"cluster={cluster!r} must have at least 2 distinct values.")
    return SamplingDesign(cluster, strata, cluster_codes, stratum_codes, is_detected)


def encode_labels(labels: pd.Index | pd.Series) -> np.ndarray:
    """Return each label's index among the sorted distinct labels, or MISSING."""
    return pd.factorize(labels.astype("str") if labels.dtype == object else labels, sort=True)[0]


def get_column_or_level(table: pd.DataFrame, name: Hashable) -> pd.Index:
    """Return the column or the index level called `name`."""
    levels = [level for level in table.index.names if level is not None]
    if not isinstance(name, Hashable) or (name not in table.columns and name not in levels):
        raise create_unknown_name_error("column", name, [*levels, *table.columns])
    return (
        pd.Index(table[name]) if name in table.columns else table.index.get_level_values(table.index.names.index(name))
    )
