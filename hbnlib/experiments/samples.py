"""Sampling from networks, column anonymization, and structural errors of a learned graph."""

import platform
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd

import hbnlib as hb
from hbnlib.utils.validation import check_integer, format_items

Sample = tuple[pd.DataFrame, nx.DiGraph | None]
Dataset = Callable[[int], Sample]  # maps a seed to a sample


def sampled(network: str | hb.Network, rows: int) -> Dataset:
    """Create a data set for `run` that draws rows from a network by forward sampling.

    Parameters
    ----------
    network
        A `Network`, or the name of a bundled one.
    rows
        The number of rows to draw.

    Returns
    -------
    function
        Maps a seed to a table and its true DAG.

    Examples
    --------
    >>> table, truth = sampled("asia", 100)(0)
    >>> table.shape, truth.number_of_edges()
    ((100, 8), 8)
    """
    check_integer("rows", rows, minimum=1)
    source = hb.datasets.network(network) if isinstance(network, str) else network
    return lambda seed: (source.sample(rows, seed=seed), source.dag)


def disguise(table: pd.DataFrame, truth: nx.DiGraph | None, *, seed: int = 0) -> Sample:
    """Anonymize a table: permute and rename its columns, and relabel the true DAG to match.

    In some networks the order of the columns, or of their names, leaks the topological order.

    Parameters
    ----------
    table, truth
        A table, and its true DAG or None.
    seed
        The seed of the column permutation.

    Returns
    -------
    DataFrame, DiGraph or None
        The columns are called c0000, c0001 and so on.

    Examples
    --------
    >>> table, truth = disguise(*sampled("asia", 100)(0))
    >>> list(table)[:2], set(truth) == set(table)
    (['c0000', 'c0001'], True)
    """
    if truth is not None and (unknown_nodes := set(truth) - set(table.columns)):
        raise ValueError(f"The true graph has nodes that are not columns: {format_items(unknown_nodes)}.")
    shuffled = table.iloc[:, np.random.default_rng(seed).permutation(table.shape[1])]
    names = [f"c{position:04}" for position in range(table.shape[1])]
    renamed = None if truth is None else nx.relabel_nodes(truth, dict(zip(shuffled.columns, names, strict=True)))
    return shuffled.set_axis(names, axis="columns"), renamed


def mistakes(arcs: Iterable[tuple[Hashable, Hashable]], truth: nx.DiGraph) -> dict[str, int]:
    """Count the missing, extra and reversed edges between CPDAGs, and their sum, the structural Hamming distance.

    Arcs that form a DAG are converted to its CPDAG, so that unidentifiable directions do not count as errors.

    Parameters
    ----------
    arcs
        The learned arcs. An undirected edge is listed in both directions.
    truth
        The true DAG.

    Returns
    -------
    dict
        The counts "missing", "extra", "reversed" and "shd".

    Examples
    --------
    >>> mistakes([("b", "a")], nx.DiGraph([("a", "b"), ("b", "c")]))
    {'missing': 1, 'extra': 0, 'reversed': 0, 'shd': 1}
    """
    learned = nx.DiGraph(list(arcs))
    if nx.is_directed_acyclic_graph(learned):
        comparison = hb.compare(learned, truth)
    else:  # a PDAG; one from another library may contain a directed cycle
        comparison = hb.compare(learned, hb.equivalence_class(truth), by="arcs")
    return {kind: getattr(comparison, kind) for kind in ("missing", "extra", "reversed", "shd")}


def hardware() -> str:
    """Return the processor model and the operating system, to be recorded with timings.

    Returns
    -------
    str
        Such as "AMD EPYC, Linux".

    Examples
    --------
    >>> hardware().endswith(platform.system())
    True
    """
    processor = platform.processor() or platform.machine()
    with suppress(OSError, StopIteration):  # on Linux, platform.processor() omits the model name
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        processor = next(line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return f"{processor}, {platform.system()}"
