"""Synthetic data sets with a known DAG, and with Gaussian mixture, continuous or incomplete columns."""

from collections.abc import Callable
from typing import Literal

import networkx as nx
import numpy as np
import pandas as pd

import hbnlib as hb
from hbnlib.experiments.samples import Dataset, Sample, sampled
from hbnlib.statistics.normality import standardize
from hbnlib.utils.validation import check_between, check_choice, check_integer

_NONLINEAR_FUNCTIONS: list[Callable[[np.ndarray], np.ndarray]] = [
    lambda x: np.cos(1.5 * x),
    lambda x: np.arctan(3 * x),
    lambda x: np.maximum(x, 0),
    lambda x: np.log1p(x * x),
]
_NOISE_SAMPLERS: dict[str, Callable[[np.random.Generator, int], np.ndarray]] = {
    "normal": lambda rng, rows: rng.normal(size=rows),
    "heavy": lambda rng, rows: rng.standard_t(3, rows),
    "skewed": lambda rng, rows: rng.gamma(2, size=rows),
    "uneven": lambda rng, rows: rng.normal(size=rows),
}
_OUTPUT_TRANSFORMS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "plain": lambda x: x,
    "exponential": np.exp,
    "rounded": lambda x: np.round(3 * x),
}
_SURVEY_TRANSFORMS: list[Callable[[np.ndarray], np.ndarray]] = [
    lambda x: x,
    lambda x: np.floor(np.exp(1 + 0.7 * x.clip(max=4))),
    lambda x: 1 + np.digitize(x, [-1.2, -0.4, 0.3, 1.1]),
    lambda x: np.where(x > 0.4, 100 * np.exp(x / 2), 0),
]


def clustered(network: str | hb.Network, rows: int, *, sd: float | None = None) -> Dataset:
    """Create a data set that replaces every second variable of a network by a Gaussian mixture over its states.

    Parameters
    ----------
    network, rows
        As in `sampled`.
    sd
        As in `hb.datasets.blur`. By default the components have unequal standard deviations and unordered means.

    Returns
    -------
    function
        Maps a seed to a table and its true DAG. It can be passed to `run` as a data set.

    Examples
    --------
    >>> table, truth = clustered("asia", 100)(0)
    >>> int((table.dtypes == float).sum())
    4
    """
    source = sampled(network, rows)

    def generate_sample(seed: int) -> Sample:
        table, true_dag = source(seed)
        if sd is not None:
            return hb.datasets.blur(table, sd=sd, seed=seed), true_dag
        rng = np.random.default_rng([seed, 1])
        for name in sorted(table, key=str)[1::2]:
            codes = table[name].cat.codes.to_numpy()
            n_states = len(table[name].cat.categories)
            means = rng.permutation(rng.uniform(0.8, 1.6, n_states).cumsum())
            table[name] = rng.normal(means[codes], rng.uniform(0.15, 0.5, n_states)[codes])
        return table, true_dag

    return generate_sample


def simulated(
    rows: int,
    *,
    columns: int = 25,
    effects: Literal["linear", "curved", "joint", "wavy"] = "linear",
    noise: Literal["normal", "heavy", "skewed", "uneven"] = "normal",
    recorded: Literal["plain", "exponential", "rounded", "survey"] = "plain",
    discrete: float = 0,
) -> Dataset:
    """Create a data set from a random additive noise model with at most three parents per variable.

    Parameters
    ----------
    rows, columns
        The size of each table.
    effects
        "curved" applies a random nonlinear function to each parent. "joint" adds the product of the first two parents.
        "wavy" is one random function of all parents, close to a draw from a Gaussian process.
    noise
        "heavy" is Student's t with 3 degrees of freedom, and "skewed" a gamma distribution. "uneven" is normal, with
        a standard deviation that depends on the first parent (heteroscedastic noise).
    recorded
        The transform applied to the continuous columns. Children depend on the untransformed values, except with
        "survey", which cycles through a measurement, a count, a rating from 1 to 5 and a zero-inflated cost.
    discrete
        The proportion of columns that are discretized into three states. Children depend only on the state.

    Returns
    -------
    function
        Maps a seed to a table and its true DAG. It can be passed to `run` as a data set.

    Examples
    --------
    >>> table, truth = simulated(100, columns=6, discrete=0.5)(0)
    >>> table.shape, int((table.dtypes == "category").sum())
    ((100, 6), 3)
    """
    check_integer("rows", rows, minimum=2)
    check_integer("columns", columns, minimum=1)
    check_choice("effects", effects, ("linear", "curved", "joint", "wavy"))
    check_choice("noise", noise, _NOISE_SAMPLERS)
    check_choice("recorded", recorded, [*_OUTPUT_TRANSFORMS, "survey"])
    check_between("discrete", discrete, high=1, include_low=True)

    def generate_sample(seed: int) -> Sample:
        rng = np.random.default_rng(seed)
        true_dag = nx.DiGraph()
        table = {}
        is_discrete = rng.permutation(columns) < discrete * columns
        values = np.empty((columns, rows))
        for child in range(columns):
            parents = rng.permutation(child)[: rng.binomial(3, 0.55)]
            terms = [values[parent] for parent in parents]
            if effects == "curved":
                terms = [_NONLINEAR_FUNCTIONS[rng.integers(len(_NONLINEAR_FUNCTIONS))](term) for term in terms]
            elif effects == "joint" and len(terms) > 1:
                terms.append(np.clip(terms[0] * terms[1], -4, 4))
            elif effects == "wavy" and terms:
                projections = rng.normal(size=(30, len(terms))) @ np.array(terms)
                fourier_features = np.cos(projections + rng.uniform(0, 7, (30, 1)))
                terms = [rng.normal(size=30) @ fourier_features]
            total = standardize(_NOISE_SAMPLERS[noise](rng, rows))
            if noise == "uneven" and len(parents):
                total = standardize(total * np.exp(np.tanh(values[parents[0]])))
            for term in terms:
                total += rng.choice([-1, 1]) * rng.uniform(0.5, 1.2) * standardize(term)
            values[child] = standardize(total)
            name = f"x{child}"
            if is_discrete[child]:
                codes = np.digitize(values[child], [rng.uniform(-0.9, -0.2), rng.uniform(0.2, 0.9)])
                table[name] = pd.Categorical(codes)
                values[child] = standardize(rng.permutation(3)[codes])
            elif recorded == "survey":
                table[name] = _SURVEY_TRANSFORMS[child % len(_SURVEY_TRANSFORMS)](values[child].copy())
                values[child] = standardize(table[name])
            else:
                table[name] = _OUTPUT_TRANSFORMS[recorded](values[child])
            true_dag.add_node(name)
            true_dag.add_edges_from((f"x{parent}", name) for parent in parents)
        return pd.DataFrame(table), true_dag

    return generate_sample


def with_gaps(dataset: Dataset, share: float) -> Dataset:
    """Wrap a data set so that its values are missing completely at random (MCAR).

    Parameters
    ----------
    dataset
        A data set from `sampled`, `clustered` or `simulated`.
    share
        The probability that a value is missing.

    Returns
    -------
    function
        Maps a seed to a table and its true DAG. It can be passed to `run` as a data set.

    Examples
    --------
    >>> table, truth = with_gaps(simulated(1000), 0.2)(0)
    >>> round(float(table.isna().mean(axis=None)), 1)
    0.2
    """
    check_between("share", share, high=1, include_low=True)

    def generate_sample(seed: int) -> Sample:
        table, true_dag = dataset(seed)
        return table.mask(np.random.default_rng([seed, 2]).random(table.shape) < share), true_dag

    return generate_sample
