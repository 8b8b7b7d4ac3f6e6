"""pgmpy's learners in their fastest single-core configuration. Their cache keys hash no other hbnlib file."""

from collections.abc import Hashable
from functools import cache

import pandas as pd


def run_pc(table: pd.DataFrame) -> list[tuple[Hashable, Hashable]]:
    """Run PC with the chi-squared test and pgmpy's defaults: level 0.01, at most five conditioning variables."""
    from pgmpy.causal_discovery import PC

    # Only this variant stops at an edge's first separating set. The other two test every set.
    search = PC(variant="orig", ci_test="chi_square", n_jobs=1, show_progress=False)
    return list(search.fit(_as_text_categories(table)).causal_graph_.edges())


def run_hill_climbing(table: pd.DataFrame) -> list[tuple[Hashable, Hashable]]:
    """Run hill climbing with the BIC score."""
    from pgmpy.causal_discovery import HillClimbSearch
    from pgmpy.structure_score import BIC

    table = _as_text_categories(table)
    score = BIC(table)
    # pgmpy's own cache holds 10,000 families. Above 100 variables, every move would rescore all families.
    score.local_score = cache(score.local_score)  # type: ignore[method-assign]
    search = HillClimbSearch(scoring_method=score, return_type="dag", show_progress=False)
    return list(search.fit(table).causal_graph_.edges())


def _as_text_categories(table: pd.DataFrame) -> pd.DataFrame:
    """Convert to string categories: pgmpy treats integers as continuous, and fails on booleans mixed with strings."""
    if table.isna().any(axis=None) or len(table.select_dtypes("floating").columns):
        raise ValueError("pgmpy's learners are run on complete discrete tables only; see hb.discretize.")
    states = {name: table[name].astype("category").cat.remove_unused_categories() for name in table}
    renamed = {name: column.cat.rename_categories(lambda state: f"s{state}") for name, column in states.items()}
    return pd.DataFrame(renamed)
