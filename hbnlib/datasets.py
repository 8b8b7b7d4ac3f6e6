"""Networks and data sets bundled with hbnlib. `data/README.md` gives the source and license of each."""

from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from hbnlib.bundled import DATA
from hbnlib.utils.validation import check_between, check_choice, check_integer

if TYPE_CHECKING:
    import networkx as nx

    from hbnlib.api.network import Network

__all__ = [
    "NETWORKS",
    "blur",
    "college_plans",
    "lalonde",
    "network",
    "nhefs",
    "pima",
    "refinery",
    "sachs",
    "sachs_arcs",
    "tennessee_eastman",
    "wind_mast",
]

NETWORKS = tuple(sorted(path.name.removesuffix(".bif.gz") for path in (DATA / "networks").glob("*.bif.gz")))

_PIMA_NONZERO_COLUMNS = ["glucose", "pressure", "triceps", "insulin", "mass"]  # in which 0 means missing


def network(name: str) -> Network:
    """Load a benchmark network from the bnlearn repository.

    Parameters
    ----------
    name
        One of `NETWORKS`.

    Returns
    -------
    Network
        Its graph and its conditional probability tables.

    Examples
    --------
    >>> network("alarm").dag.number_of_edges()
    46
    """
    check_choice("network", name, NETWORKS)
    from hbnlib.api.load import load

    return load(DATA / "networks" / f"{name}.bif.gz")


def pima(*, gaps: bool = False) -> pd.DataFrame:
    """Eight measurements of 768 Pima women, and whether each developed diabetes (Smith et al. 1988).

    Parameters
    ----------
    gaps
        Whether to mark missing values as NaN. As published, a missing glucose, pressure, triceps, insulin or mass is 0.

    Returns
    -------
    DataFrame
        A row for each woman. `diabetes` is "neg" or "pos".

    Examples
    --------
    >>> int(pima(gaps=True).isna().sum().sum())
    652
    """
    table = pd.read_csv(DATA / "pima.csv.gz", dtype={"diabetes": "category"})
    if gaps:
        measurements = table[_PIMA_NONZERO_COLUMNS]
        table[_PIMA_NONZERO_COLUMNS] = measurements.where(measurements != 0)
    return table


def college_plans() -> pd.DataFrame:
    """One row for each of 10,318 Wisconsin high-school seniors (Sewell and Shah 1968).

    Returns
    -------
    DataFrame
        Categories of SEX, socio-economic status (SES), IQ, parental encouragement (PE) and college plans (CP).

    Examples
    --------
    >>> college_plans().CP.value_counts().to_dict()
    {'no': 6942, 'yes': 3376}
    """
    configurations = pd.read_csv(DATA / "college_plans.csv")
    counts = configurations.pop("students")
    dtypes = {name: pd.CategoricalDtype(configurations[name].unique()) for name in configurations}
    return configurations.astype(dtypes).loc[configurations.index.repeat(counts)].reset_index(drop=True)


def nhefs() -> pd.DataFrame:
    """1,629 smokers of the NHANES I Epidemiologic Follow-up Study, examined in 1971 and again in 1982.

    `qsmk` is 1 for those who quit in between, and `wt82_71` is the gain in weight, in kg. Hernán and Robins, in
    *Causal Inference: What If*, adjust for sex, race, age, education, smokeintensity, smokeyrs, exercise, active and
    wt71. `data/README.md` describes these columns.

    Returns
    -------
    DataFrame
        A row for each smoker, with all 67 columns as numbers.

    Examples
    --------
    >>> nhefs().groupby("qsmk").wt82_71.mean().round(2).tolist()
    [1.98, 4.53]
    """
    return pd.read_csv(DATA / "nhefs.csv.gz")


def lalonde() -> pd.DataFrame:
    """Men in a randomized job training program, and a comparison group from a survey (LaLonde 1986).

    `source` is "nsw" for the 445 men of the experiment, and "cps" for 15,992 untreated men of the Current Population
    Survey. `treat` is 1 for the trained, and `re78` is the outcome. `data/README.md` describes the other columns.

    Returns
    -------
    DataFrame
        A row for each man, in the samples of Dehejia and Wahba (1999).

    Examples
    --------
    >>> lalonde().query("source == 'nsw'").groupby("treat").re78.mean().round().tolist()
    [4555.0, 6349.0]
    """
    return pd.read_csv(DATA / "lalonde.csv.gz")


def sachs() -> pd.DataFrame:
    """Eleven proteins and lipids in 7,466 cells, pooled over several interventions (Sachs et al. 2005).

    Returns
    -------
    DataFrame
        A row of measurements for each cell.

    Examples
    --------
    >>> sachs().shape
    (7466, 11)
    """
    return pd.read_csv(DATA / "sachs.csv.gz")


def sachs_arcs() -> nx.DiGraph:
    """The reference graph for `sachs`. It has a cycle, so compare skeletons.

    Returns
    -------
    DiGraph
        On the columns of `sachs`.

    Examples
    --------
    >>> sachs_arcs().number_of_edges()
    18
    """
    import networkx as nx

    return nx.from_pandas_edgelist(pd.read_csv(DATA / "sachs_arcs.csv"), "Cause", "Effect", create_using=nx.DiGraph)


def tennessee_eastman() -> pd.DataFrame:
    """A simulated chemical plant: 52 sensors and valves, in 44 runs with and without faults, indexed by run and sample.

    Returns
    -------
    DataFrame
        A row for each sample, in chronological order within each run.

    Examples
    --------
    >>> tennessee_eastman().shape
    (31700, 52)
    """
    return pd.read_parquet(DATA / "tennessee_eastman.parquet")


def wind_mast() -> pd.DataFrame:
    """Ten-minute records of a real weather mast, as modified by their publisher, indexed by time.

    Returns
    -------
    DataFrame
        A row for each record, in chronological order.

    Examples
    --------
    >>> wind_mast().shape
    (95629, 29)
    """
    return pd.read_parquet(DATA / "wind_mast.parquet")


def refinery() -> pd.DataFrame:
    """Raw data of real process sensors, indexed by time, with constant and duplicate columns and non-numeric values.

    Returns
    -------
    DataFrame
        The values as recorded, without cleaning.

    Examples
    --------
    >>> refinery().tag2.iloc[:2].tolist()
    ['Inp OutRange', '-0.047']
    """
    return pd.read_csv(DATA / "refinery.csv.gz", index_col=0, parse_dates=True, low_memory=False)


def blur(table: pd.DataFrame, columns: Iterable[Hashable] | None = None, *, sd: float, seed: int = 0) -> pd.DataFrame:
    """Return a copy of `table` in which each of `columns` is replaced by its state index plus Gaussian noise.

    States are numbered from 0, in the order of a column's categories or else of its sorted values.

    Parameters
    ----------
    table
        Discrete columns.
    columns
        The columns to replace. By default every second column, in the order of the sorted names.
    sd
        The standard deviation of the noise. Adjacent states are 1 apart.
    seed
        The random seed of the noise.

    Returns
    -------
    DataFrame
        Missing values stay missing.

    Examples
    --------
    >>> table = pd.DataFrame({"rain": ["no", "yes"], "wet": ["dry", "soaked"]})
    >>> blur(table, sd=0.01).round(1).wet.abs().tolist()
    [0.0, 1.0]
    """
    check_between("sd", sd, include_low=True)
    check_integer("seed", seed)
    if columns is None:
        columns = sorted(table.columns, key=str)[1::2]
    # Use a separate stream: `table` is often sampled with the same seed, and the noise must be independent of it.
    rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=tuple(b"blur")))
    blurred = table.copy()
    for name in sorted([columns] if isinstance(columns, str) else columns, key=str):
        check_choice("column", name, table.columns.tolist())
        codes = table[name].astype("category").cat.codes
        blurred[name] = codes.where(codes >= 0).astype(float) + rng.normal(0, sd, len(table))
    return blurred
