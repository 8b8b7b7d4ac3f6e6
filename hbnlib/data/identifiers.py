"""Detection of the columns that identify clusters: groups of rows that are correlated, such as a school's pupils.

An identifier has a significant intraclass correlation with another column, by one-way analysis of variance. So has a
measurement, but as a smooth function of its value, which von Neumann's ratio of successive differences detects.
So has a nominal variable with many states, so an identifier also needs a typical name, or evidence of a study design.
"""

import re
from collections.abc import Collection, Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import fdtrc

from hbnlib.data.sampling_design import encode_labels, get_column_or_level
from hbnlib.data.schema import MISSING, parse_floats
from hbnlib.data.type_inference import MAX_DISCRETE_VALUES
from hbnlib.utils.constants import (
    MAX_CLUSTER_TEST_COLUMNS,
    MIN_ARBITRARY_CODES,
    MIN_EFFECTIVE_CLUSTERS,
    MIN_INTRACLASS_CORRELATION,
    MIN_MEAN_CLUSTER_SIZE,
    MIN_VON_NEUMANN_RATIO,
    SIGNIFICANCE_LEVEL,
)

_UNITS = (
    "cluster|psu|unit|subj|subject|patient|participant|respondent|person|individual|child|student|pupil|mother|mom|"
    "family|household|hh|pair|sch|school|classroom|teacher|doctor|physician|clinic|hospital|ward|site|center|centre|"
    "firm|company|store|customer|user|village|community|district|county|city|state|country|litter|herd|animal"
)
_UNIT_NAME = re.compile(rf"(id ?)?({_UNITS}) ?(no|nr|num|number|code|name)?")
_IDENTIFIER_NAME = re.compile(
    r"(?!.*(acid|lipid|aid|fluid|liquid|roid|solid|humid|covid)$).*id ?\d?|id( .*|code|no|num)|(.* )?nr"
)
# These variables are often balanced, and their effects are rarely smooth.
_FACTOR_NAME = re.compile(r"year|yr|month|week|day|date|time|hour|minute|period|quarter|wave|\bage|dose")
_MAX_SCREENED_GROUPS = 64


class _Candidate(NamedTuple):
    codes: np.ndarray  # in the order of the values
    is_named: bool
    is_numeric: bool
    is_balanced: bool  # serial codes, in groups too equal in size to be the states of a random variable


def find_identifiers(table: pd.DataFrame, names: Collection[Hashable]) -> list[Hashable]:
    """Return the columns or index levels among `names` that identify clusters, by decreasing design effect.

    The first of nested identifiers is therefore the outermost one whose rows are correlated.
    """
    if not names:
        return []
    tested_names = sorted(table.columns, key=repr)[:: 1 + table.shape[1] // MAX_CLUSTER_TEST_COLUMNS]
    candidates = {
        name: candidate
        for name in sorted(names, key=repr)
        if (candidate := _build_candidate(table, name, tested_names))
    }
    if not candidates:
        return []
    ranks = pd.DataFrame(np.transpose([encode_labels(table[name]) for name in tested_names])).rank()
    is_float = np.array([table[name].dtype.kind == "f" for name in tested_names])
    design_effects: dict[Hashable, float] = {}
    # A variable of the clusters, such as a patient's age, also groups correlated rows, but into fewer groups.
    for name, candidate in sorted(candidates.items(), key=lambda item: (not item[1].is_named, -item[1].codes.max())):
        if candidate.is_named or not design_effects:
            is_other = [other != name for other in tested_names]
            if design_effect := _estimate_design_effect(ranks.loc[:, is_other], is_float[is_other], candidate):
                design_effects[name] = design_effect
    return sorted(design_effects, key=lambda name: -design_effects[name])


def has_fraction(numbers: np.ndarray) -> bool:
    """Return whether any of `numbers` is neither an integer nor NaN."""
    return bool((numbers % 1 > 0).any())


def _build_candidate(table: pd.DataFrame, name: Hashable, tested_names: list[Hashable]) -> _Candidate | None:
    """Return None unless the name, the values and the group sizes of column `name` can be those of an identifier."""
    labels = get_column_or_level(table, name)
    if labels.dtype.kind in "mM" or (labels.dtype.kind == "f" and has_fraction(parse_floats(pd.Series(labels[:64])))):
        return None
    codes = encode_labels(labels)
    sizes = np.bincount(codes[codes != MISSING])
    if not MAX_DISCRETE_VALUES < len(sizes) <= sizes.sum() / MIN_MEAN_CLUSTER_SIZE:
        return None
    effective_count = sizes.sum() ** 2 / (sizes @ sizes)
    first_rows, last_rows = np.empty((2, len(sizes) + 1), np.intp)  # the extra element is for MISSING
    first_rows[codes[::-1]] = np.arange(len(codes))[::-1]
    last_rows[codes] = np.arange(len(codes))
    values = pd.Series(labels[first_rows[:-1]])
    numbers = parse_floats(values)
    is_numeric = bool(np.isfinite(numbers).mean() > 0.5)
    if effective_count < MIN_EFFECTIVE_CLUSTERS or (is_numeric and has_fraction(numbers)):
        return None
    words = " ".join(re.findall(r"[^\W_]+", re.sub(r"([a-z])([A-Z])", r"\1 \2", str(name)).casefold()))
    is_unit = bool(_UNIT_NAME.fullmatch(words))
    # A count, such as years in "school" or visits to a "doctor", is concentrated on a few values.
    is_dispersed = effective_count > 2 * MIN_EFFECTIVE_CLUSTERS
    if _IDENTIFIER_NAME.fullmatch(words) or (is_unit and (is_dispersed or not is_numeric)):
        return _Candidate(codes, True, is_numeric, False)
    if is_numeric:  # from 0, 1 or 101
        is_serial = np.ptp(numbers) < 1.2 * len(sizes) and numbers.min() % 100 <= 1
    else:
        is_serial = values.astype(str).str.replace(r"\d+$", "", regex=True).nunique() == 1
    is_arbitrary = effective_count > MIN_ARBITRARY_CODES and (not is_numeric or numbers.min() >= 1000)
    if _FACTOR_NAME.search(words) or not (is_unit or (is_serial and is_dispersed) or is_arbitrary):
        return None
    is_balanced = bool(is_serial and sizes.var() < sizes.mean() / 4)
    # Two rows of some groups rule out a constant column in most tables, far faster than the analysis of variance.
    step = 1 + len(sizes) // _MAX_SCREENED_GROUPS
    rows = np.append(first_rows[:-1:step], last_rows[:-1:step])
    cells = table.iloc[rows][[other for other in tested_names if other != name]].to_numpy(object, na_value=None)
    first, last = np.split(cells, 2)
    may_have_constant = ((first == last).all(axis=0) & (first != first[0]).any(axis=0)).any()
    return _Candidate(codes, False, is_numeric, is_balanced) if is_balanced or may_have_constant else None


def _estimate_design_effect(ranks: pd.DataFrame, is_float: np.ndarray, candidate: _Candidate) -> float:
    """Return the sum of the design effects of the columns of `ranks`, or 0 if `candidate` is not an identifier."""
    is_grouped = (candidate.codes != MISSING) & pd.Index(candidate.codes).duplicated(keep=False)
    ranks = ranks[is_grouped]
    groups = ranks.groupby(candidate.codes[is_grouped])
    sizes = groups.size()
    means = groups.mean()
    within_dof = len(ranks) - len(sizes)
    within = groups.var().mul(sizes - 1, axis=0).sum() / within_dof
    between = sizes @ (means - ranks.mean()) ** 2 / (len(sizes) - 1)
    # The mean square of successive differences equals `between` unless the means have a trend.
    successive = (means.diff() ** 2).div(1 / sizes + 1 / sizes.shift(), axis=0).mean()
    mean_square = np.minimum(between, successive) if candidate.is_numeric else between
    p_values = fdtrc(len(sizes) * 2 / 3, within_dof, mean_square / within)
    is_correlated = (
        (p_values * len(within) < SIGNIFICANCE_LEVEL)
        & (mean_square > MIN_VON_NEUMANN_RATIO / 2 * between)
        & (mean_square - within > MIN_INTRACLASS_CORRELATION * sizes.mean() * within)
    )
    is_constant = (within == 0) & (between > 0)
    if candidate.is_named:
        is_identifier = (is_correlated | is_constant).any()
    else:
        # A recoding of a nominal variable, or a transform of a measurement, is constant within its groups too.
        is_recoding = (means.nunique() == len(sizes)) & ~is_float
        has_transform = candidate.is_numeric and (means.diff().iloc[1:] > 0).all().any()
        is_identifier = (
            not has_transform and (is_correlated & (is_constant & ~is_recoding | candidate.is_balanced)).any()
        )
    # If no column varies within the groups, their rows are duplicates.
    return (between / ranks.var()).sum() if is_identifier and within.any() else 0.0
