"""The experiments of Qi et al. (2018): data sets, learners, confidence intervals, and the recorded long run.

Notebooks 03 to 06 import this module from their working directory.
"""

import textwrap
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

import hbnlib as hb
from hbnlib.bundled import DATA
from hbnlib.experiments import run, sampled, summary, verdict
from hbnlib.experiments.worker import FINISHED, TIMED_OUT
from hbnlib.search.skeleton import Skeleton
from hbnlib.statistics.independence import MAX_ORDER, CachedTest
from hbnlib.utils.control import Control

type Pair = tuple[str, str]  # the names of a learner and its baseline

RECORD = DATA / "qi2018_recorded.csv"
COMMAND = "./run_all.sh record"
RECORD_TIME_LIMIT = 120  # seconds per trial
PROVENANCE = ["versions", "hardware", "command"]
NOT_RECORDED = "not recorded"
ERROR_COLUMNS = {"missing": "missing", "extra": "extra", "reversed": "reversed", "total": "shd"}
TEST_COLUMNS = {"all tests": "tests", "conditional": "conditional_tests", "high order": "high_order_tests"}

ROWS_PER_DOF = 10, 1  # the paper's c: the customary value, and the one that its words give
DEFAULTS: dict[str, Any] = {  # but PC keeps the paper's c = 1
    "PC": hb.methods.PC(stable=False, rows_per_dof=1),
    "PC-stable": hb.methods.PC(rows_per_dof=1),
    "MMHC": "mmhc",
    "hill climbing": "hc",
}
PGMPY = {"pgmpy PC": "pgmpy-pc", "pgmpy hill climbing": "pgmpy-hc"}
LIKE_PGMPY = {
    "PC like pgmpy's": hb.methods.PC(
        stable=False, test="chi-squared", rows_per_dof=0, max_order=5, max_sets=None, orientation="separating-sets"
    )
}
COUNTERPARTS = ("pgmpy PC", "PC like pgmpy's"), ("pgmpy PC", "PC"), ("pgmpy hill climbing", "hill climbing")
PLANT_ROWS = 44_000

# The comparisons that the verdicts state. Each pair has the same test, unless its baseline is hill climbing.
PC_PAIRS = [(f"BNSvo, c={c}", f"PC, c={c}") for c in ROWS_PER_DOF]
ERROR_PAIRS = [
    *PC_PAIRS,
    ("BNSvo all subsets, c=10", "PC, c=10"),
    ("BNSvo, c=10", "PC-stable, c=10"),
    ("BNSvo by score, c=10", "MMHC, c=10"),
    ("BNSvo, c=10", "hill climbing"),
    ("BNSvo, adjusted", "sorted PC, adjusted"),
    ("BNSvo depth 2, adjusted", "sorted PC, adjusted"),
]
COST_PAIRS = [
    *PC_PAIRS,
    ("BNSvo all subsets, c=10", "PC, c=10"),
    *(("BNSvo, c=10", f"{name}, c=10") for name in ("PC-stable", "MMHC", "sorted PC")),
]

_SMALL = ["Asia", "Sachs", "Child", "Alarm"]
_INSURANCE = ["Insurance x3", "Insurance x5"]
_ALARM = ["Alarm x10, 500", "Alarm x10, 1,000", "Alarm x10, 5,000"]
_PLANTS = ["Wind mast", "Tennessee Eastman"]
_ALL = [*_SMALL, *_INSURANCE, *_ALARM, *_PLANTS, "Pigs"]


@dataclass(frozen=True, kw_only=True)
class TextbookPC(hb.methods.PC):
    """PC that visits neighbors in column order. hbnlib's own sorts them by mutual information, as Qi et al. propose."""

    def find_edges(self, testers: list[CachedTest], skeleton: Skeleton, control: Control) -> np.ndarray:
        return super().find_edges(testers, skeleton._replace(ranked=np.sort(skeleton.ranked, axis=1)), control)


def as_in_the_paper(
    *names: str, test: str = "g-squared", alpha: float = 0.05, dof: str = "nominal", depth: int = 1
) -> dict[str, hb.methods.Method]:
    """Return the named methods under each c, with the same test and no limit on the baselines' conditioning sets.

    c is the number of rows that a test needs for each degree of freedom. "MMHC" and "BNSvo by score" orient by BIC,
    and the others by separating sets. `depth` applies to the variants of BNSvo whose name gives none.

    >>> list(as_in_the_paper("BNSvo"))
    ['BNSvo, c=10', 'BNSvo, c=1']
    """
    pc_options = {"max_sets": None, "orientation": "separating-sets"}
    methods = {
        "BNSvo": hb.methods.BNSvo(depth=depth),
        "IBNSvo": hb.methods.BNSvo(depth=depth, improved=True),
        "BNSvo depth 2": hb.methods.BNSvo(depth=2),
        "BNSvo all subsets": hb.methods.BNSvo(depth=MAX_ORDER),
        "BNSvo by score": hb.methods.BNSvo(depth=depth, orientation="score"),
        "PC": TextbookPC(stable=False, **pc_options),
        "PC-stable": TextbookPC(**pc_options),
        "sorted PC": hb.methods.PC(stable=False, **pc_options),
        "MMHC": hb.methods.MMHC(max_sets=None),
    }
    if unknown_names := set(names) - set(methods):
        raise ValueError(f"names must be among {list(methods)}; got {sorted(unknown_names)}.")
    return {
        f"{name}, c={c}": replace(methods[name], test=test, alpha=alpha, dof=dof, rows_per_dof=c)
        for c in ROWS_PER_DOF
        for name in names
    }


def build_learners(**settings: Any) -> dict[str, Any]:
    """Return the learners of Tables 2 and 3. `settings` are the keyword arguments of `as_in_the_paper`.

    Those labeled "adjusted" have the default test and orientation of hbnlib's PC, whatever the test in `settings`.
    """
    readings = ["BNSvo", "BNSvo depth 2", "BNSvo all subsets"]
    learners = as_in_the_paper(*readings, "PC", "PC-stable", "sorted PC", "BNSvo by score", "MMHC", **settings)
    pc = hb.methods.PC()
    test_options = {"test": pc.test, "alpha": pc.alpha, "dof": pc.dof, "rows_per_dof": pc.rows_per_dof}
    for name in "BNSvo", "BNSvo depth 2", "sorted PC":
        learners[f"{name}, adjusted"] = replace(learners[f"{name}, c=10"], orientation=pc.orientation, **test_options)
    for name in "BNSvo by score", "MMHC":
        learners[f"{name}, adjusted"] = replace(learners[f"{name}, c=10"], **test_options)
    return learners | {"hill climbing": "hc"}


# The learners whose time is exponential in the number of neighbors. On Pigs they run only in the record.
EXPONENTIAL = as_in_the_paper("BNSvo all subsets", "PC", "PC-stable", "MMHC")
_TRACTABLE = {name: EXPONENTIAL[name] for name in ("PC, c=10", "PC-stable, c=10", "MMHC, c=10")}
# The stages of the recorded run, each a list of data sets and their learners. "intractable" is expected to time out.
STAGES: dict[str, list[tuple[list[str], Mapping[str, Any]]]] = {
    "hbnlib": [
        (_ALL, {"BNSvo": "bnsvo", "IBNSvo": "ibnsvo", "hill climbing": "hc"}),
        ([*_SMALL, *_INSURANCE, *_ALARM, "Pigs"], {name: DEFAULTS[name] for name in ("PC", "PC-stable", "MMHC")}),
        (_SMALL + _INSURANCE + _ALARM, LIKE_PGMPY),
        (["Pigs"], _TRACTABLE),
    ],
    "intractable": [(["Pigs"], {name: method for name, method in EXPONENTIAL.items() if name not in _TRACTABLE})],
    "pgmpy": [(_ALL, PGMPY)],
}


def networks() -> dict[str, hb.Network]:
    """Table 1. The paper's own tilings are not available, so those of Insurance are generated.

    Returns
    -------
    dict
        The seven networks by name.

    Examples
    --------
    >>> len(networks()["Insurance x3"].nodes)
    81
    """
    insurance = hb.datasets.network("insurance")
    tilings = {f"Insurance x{copies}": hb.tile(insurance, copies=copies) for copies in (3, 5)}
    small = {name: hb.datasets.network(name.lower()) for name in _SMALL}
    return small | tilings | {"Pigs": hb.datasets.network("pigs")}


def network_samples() -> dict[str, Any]:
    """The data sets of Tables 2 and 4.

    Returns
    -------
    dict
        The first argument of `experiments.run`.

    Examples
    --------
    >>> table, truth = network_samples()["Asia"](0)
    >>> table.shape
    (10000, 8)
    """
    return {name: sampled(network, 10_000 if name in _SMALL else 5000) for name, network in networks().items()}


def tiled_alarm_samples() -> dict[str, Any]:
    """The data sets of Table 3: 370 variables and few rows.

    Returns
    -------
    dict
        The first argument of `experiments.run`.

    Examples
    --------
    >>> table, truth = tiled_alarm_samples()["Alarm x10, 500"](0)
    >>> table.shape
    (500, 370)
    """
    network = hb.tile(hb.datasets.network("alarm"), copies=10)
    return {f"Alarm x10, {rows:,}": sampled(network, rows) for rows in (500, 1000, 5000)}


def plant_samples() -> dict[str, Any]:
    """Substitutes for the private data of Table 6, in ten bins of equal width. A seed picks a window of rows.

    Returns
    -------
    dict
        The first argument of `experiments.run`.

    Examples
    --------
    >>> list(plant_samples())
    ['Tennessee Eastman', 'Wind mast']
    """

    def make_window_sampler(table: pd.DataFrame) -> Callable[[int], pd.DataFrame]:
        def sample_window(seed: int) -> pd.DataFrame:
            start = np.random.default_rng(seed).integers(max(len(table) - PLANT_ROWS, 0) + 1)
            window = table.iloc[start : start + PLANT_ROWS].reset_index(drop=True)
            return hb.discretize(window, bins=10, method="uniform")

        return sample_window

    plants = {"Tennessee Eastman": hb.datasets.tennessee_eastman(), "Wind mast": hb.datasets.wind_mast()}
    return {name: make_window_sampler(table) for name, table in plants.items()}


def select_learners(trials: pd.DataFrame, names: Iterable[str]) -> pd.DataFrame:
    """Return the trials of the learners in `names`, in that order."""
    return pd.concat([trials[trials.learner == name] for name in names], ignore_index=True)


def compute_margin(values: pd.Series) -> float:
    """Return the half-width of Student's 95% confidence interval for the mean, or NaN for a single value."""
    return stats.t.ppf(0.975, len(values) - 1) * values.sem()


def tabulate(trials: pd.DataFrame, columns: Mapping[str, str]) -> pd.DataFrame:
    """Format "mean ± margin" over the seeds, with a row per data set and measure and a column per learner.

    `columns` maps the title of each measure to a column of `trials`. An unfinished trial is shown by its status.
    """

    def format_interval(values: pd.Series) -> str:
        decimals = 0 if values.mean() >= 100 else 1
        mean = f"{values.mean():,.{decimals}f}"
        return f"{mean} ± {compute_margin(values):,.{decimals}f}" if len(values) > 1 else mean

    tables = {}
    for title, column in columns.items():
        table = summary(trials, column)
        for (learner, dataset), values in trials.groupby(["learner", "dataset"])[column]:
            if values.notna().all():
                table.loc[learner, dataset] = format_interval(values.astype(float))
        tables[title] = table.T
    index = pd.MultiIndex.from_product([trials.dataset.unique(), list(columns)], names=["data set", "measure"])
    return pd.concat(tables).swaplevel().reindex(index)


def compare_learners(trials: pd.DataFrame, learner: str, baseline: str, column: str = "shd") -> pd.Series:
    """Return, by data set, the sign of the mean difference in `column` between `learner` and `baseline`.

    The differences are paired by seed. The sign is 0 if their 95% confidence interval contains 0, and NaN if a
    trial did not finish or there is a single seed.
    """
    values = trials.pivot(index=["dataset", "seed"], columns="learner", values=column).astype(float)
    differences = (values[learner] - values[baseline]).groupby("dataset")
    mean = differences.mean(skipna=False)
    margin = differences.agg(compute_margin)
    return (np.sign(mean) * (mean.abs() > margin)).where(margin.notna()).reindex(trials.dataset.unique())


def count_outcomes(trials: pd.DataFrame) -> pd.DataFrame:
    """Count the data sets on which each variant of BNSvo has fewer errors than each baseline, as many, and more.

    Only learners with the same suffix, and so the same test, are compared. Hill climbing has no test. "BNSvo by score"
    is not compared with PC, which has no such advantage.
    """
    names = list(trials.learner.unique())
    rows: dict[str, dict[str, str]] = {name: {} for name in names if name.startswith("BNSvo")}
    for learner, row in rows.items():
        for baseline in names:
            algorithm, _, suffix = baseline.partition(", ")
            is_unfair = "by score" in learner and "PC" in algorithm
            if baseline not in rows and learner.endswith(suffix) and not is_unfair:
                signs = compare_learners(trials, learner, baseline)
                row[algorithm] = " / ".join(str((signs == sign).sum()) for sign in (-1, 0, 1))
    return pd.DataFrame.from_dict(rows, orient="index").fillna("-")


def describe_claims(trials: pd.DataFrame, claims: Mapping[str, tuple[str, str, Iterable[Pair]]]) -> pd.DataFrame:
    """State the results of `compare_learners` as sentences, with one row per claim and pair of learners.

    `claims` maps each claim to a column of `trials`, the plural noun that it counts, and (learner, baseline) pairs.
    """
    rows = []
    for claim, (column, noun, pairs) in claims.items():
        for learner, baseline in pairs:
            signs = compare_learners(trials, learner, baseline, column)
            outcomes = {f"fewer {noun}": -1, "no clear difference": 0, f"more {noun}": 1}
            clauses = [
                f"{text} on {', '.join(signs.index[signs == sign])}"
                for text, sign in outcomes.items()
                if (signs == sign).any()
            ]
            description = "; ".join(clauses) or "too few finished trials for an interval"
            rows.append((claim, f'Compared with "{baseline}", "{learner}" has {description}.'))
    return pd.DataFrame(rows, columns=["claim", "verdict"]).set_index("claim")


def print_verdicts(table: pd.DataFrame) -> None:
    """Print the result of `describe_claims`, grouped by claim."""
    for claim, sentences in table.groupby("claim", sort=False).verdict:
        print(f"Claim: {claim}")
        for sentence in sentences:
            print(textwrap.fill(sentence, 120, initial_indent="  - ", subsequent_indent="    "))


def verdicts(claims: Callable[[int], Mapping[str, pd.Series]]) -> pd.DataFrame:
    """A column of verdicts for each c.

    Parameters
    ----------
    claims
        Maps c to a boolean Series for each claim, indexed by data set.

    Returns
    -------
    DataFrame
        A row for each claim, in the words of `experiments.verdict`.

    Examples
    --------
    >>> verdicts(lambda c: {"c is large": pd.Series({"Asia": c > 5})}).iloc[0].tolist()
    ['holds', 'fails']
    """
    columns = {f"c={c}": {claim: verdict(holds) for claim, holds in claims(c).items()} for c in ROWS_PER_DOF}
    return pd.DataFrame(columns).rename_axis("claim")


def read_cells(file: Path) -> pd.DataFrame:
    """The rows of `file` with the dtypes of `experiments.run`; no rows if `file` does not exist."""
    empty_grid = run({}, {}, progress=False)
    if not file.exists():
        return empty_grid.assign(**dict.fromkeys(PROVENANCE))
    return pd.read_csv(file, dtype={"table": str}).astype(empty_grid.select_dtypes("number").dtypes)


def recorded(datasets: Iterable[str], file: Path = RECORD) -> pd.DataFrame:
    """The long run's trials for these data sets. Those that it has not reached have the status "not recorded".

    Parameters
    ----------
    datasets
        Their names.
    file
        The record. By default the one that comes with hbnlib.

    Returns
    -------
    DataFrame
        Rows as from `experiments.run`, with the versions and the hardware behind each.

    Examples
    --------
    >>> "pgmpy PC" in set(recorded(["Asia"]).learner)
    True
    """
    grids = [grid for stage in STAGES.values() for grid in stage]
    trials = [(name, key, 0) for name in datasets for names, learners in grids if name in names for key in learners]
    requested = pd.DataFrame(trials, columns=["dataset", "learner", "seed"])
    return requested.merge(read_cells(file), how="left").fillna({"status": NOT_RECORDED})


def rerun_pgmpy(datasets: Mapping[str, Any], *, seed: int, max_seconds: float, store: str | None) -> pd.DataFrame:
    """Run each of pgmpy's trials that did not take more than `max_seconds` in the record.

    The record selects the trials, and the timeout is long, so the same trials run on a fast and on a slow machine.
    """
    record = recorded(datasets)
    is_slow = record.seconds.fillna(record.time_limit) > max_seconds
    options = {"seeds": [seed], "time_limit": max(max_seconds, RECORD_TIME_LIMIT), "store": store}
    grids = []
    for name, learner in PGMPY.items():
        selected = {dataset: datasets[dataset] for dataset in record.dataset[(record.learner == name) & ~is_slow]}
        grids.append(run(selected, {name: learner}, **options))
    return pd.concat(grids, ignore_index=True)


def compare_with_record(live: pd.DataFrame, record: pd.DataFrame) -> str:
    """Describe each trial of `live` whose edge or error counts differ from the same finished trial of `record`.

    A live timeout is no difference, so the text does not depend on the speed of the machine. A crash is one.
    """
    keys = ["dataset", "learner", "seed", "table"]
    columns = ["status", "edges", "missing", "extra", "reversed"]
    expected = record[record.status == FINISHED].set_index(keys)[columns]
    actual = live[live.status != TIMED_OUT].set_index(keys)[columns]
    differences = []
    for key in actual.index.intersection(expected.index):
        dataset, learner, *_ = key
        for column in columns:
            actual_value = str(actual.at[key, column])
            expected_value = str(expected.at[key, column])
            if actual_value != expected_value:
                differences.append(f"{learner} on {dataset}: {column} is {actual_value}, recorded {expected_value}")
    return "\n".join(differences) or "No live trial differs from its recorded counterpart."


def provenance(record: pd.DataFrame, live: pd.DataFrame) -> str:
    """How the recorded trials were run, which are absent, and which used another table than the live run.

    Parameters
    ----------
    record
        What `recorded` returned.
    live
        What `experiments.run` returned for the same data sets.

    Returns
    -------
    str
        A few lines to print.

    Examples
    --------
    >>> record = recorded(["Asia"])
    >>> provenance(record, live=record).startswith("Recorded with a limit of")
    True
    """
    is_absent = record.status == NOT_RECORDED
    if is_absent.all():
        return f"Nothing is recorded for these data sets. To record them: {COMMAND}"
    present = record[~is_absent]
    lines = [
        f"Recorded with a limit of {limit:g} seconds a trial\n  on {hardware}\n  with {versions}"
        for versions, hardware, limit in present[["versions", "hardware", "time_limit"]].drop_duplicates().to_numpy()
    ]
    lines += [f"Not recorded: {trial.learner} on {trial.dataset}" for trial in record[is_absent].itertuples()]
    mismatched = present.dataset[~present.table.isin(live.table)].unique()
    return "\n".join(lines + [f"Recorded on another sample than any of this run: {name}" for name in mismatched])


def side_by_side(ours: pd.DataFrame, pgmpy: pd.DataFrame, record: pd.DataFrame) -> pd.DataFrame:
    """One grid of hbnlib's live trials and pgmpy's live and recorded trials, the last two labeled as such.

    Parameters
    ----------
    ours, pgmpy
        What `experiments.run` returned for each library.
    record
        What `recorded` returned.

    Returns
    -------
    DataFrame
        A grid for `experiments.summary` and `experiments.plot`.

    Examples
    --------
    >>> record = recorded(["Asia"])
    >>> side_by_side(record[:1], record[:0], record).learner.tolist()
    ['BNSvo', 'pgmpy PC, recorded', 'pgmpy hill climbing, recorded']
    """
    pgmpy_trials = {
        "live": pgmpy,
        "recorded": pd.concat(record.loc[record.learner == name, list(pgmpy)] for name in PGMPY),
    }
    labeled = [trials.assign(learner=trials.learner + f", {label}") for label, trials in pgmpy_trials.items()]
    return pd.concat([ours, *labeled], ignore_index=True)
