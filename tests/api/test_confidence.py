import _thread
import signal
import threading
from collections import Counter
from dataclasses import dataclass, field

import joblib
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from naive.bayesian import generate_dependent_table
from naive.graphs import generate_random_dag

import hbnlib as hb
from hbnlib.data.encoding import encode
from hbnlib.data.resampling import resample
from hbnlib.methods.base import Found


@dataclass(frozen=True)
class StubMethod(hb.methods.Method):
    """Return the next item of `graphs` on each call, regardless of the data."""

    graphs: list = field(default_factory=list)

    def run(self, problem):
        arcs = np.zeros_like(problem.constraints.allowed)
        for parent, child in self.graphs.pop(0):
            arcs[problem.table.index[parent], problem.table.index[child]] = True
        return Found(arcs)


def bootstrap_stub_graphs(graphs, n_columns=4, **options):
    table = generate_dependent_table(0, n_columns, 50)
    return hb.bootstrap(table, method=StubMethod(list(graphs)), resamples=len(graphs), **options)


def test_bootstrap_averages_over_equivalence_classes():
    edges = bootstrap_stub_graphs([["ca", "ba"], ["ca", "ba"], ["ab"], []])
    assert edges.table.to_numpy().tolist() == [["b", "a", 0.75, 2.5 / 3], ["c", "a", 0.5, 1.0]]
    assert set(edges.consensus.edges) == {("b", "a"), ("c", "a")}
    assert set(edges.consensus) == set("abcd")
    assert list(edges.dag(0.75).edges(data="presence")) == [("b", "a", 0.75)]


def test_pattern_keeps_reversible_edges_undirected():
    edges = bootstrap_stub_graphs([["ab", "bc"]] * 3)
    assert edges.table["direction"].tolist() == [0.5, 0.5]
    assert edges.pattern().number_of_edges() == 4
    assert max(dict(edges.consensus.in_degree).values()) == 1


@pytest.mark.parametrize("knowledge", [None, hb.Knowledge(forbidden=[("b", "a"), ("c", "b"), ("a", "c")])])
def test_consensus_breaks_cycle_at_weakest_arc(knowledge):
    edges = bootstrap_stub_graphs([["ab", "bc"]] * 3 + [["bc", "ca"], ["ca", "ab"]] * 2, knowledge=knowledge)
    assert nx.is_directed_acyclic_graph(edges.consensus)
    assert edges.consensus.number_of_edges() == (3 if knowledge is None else 2)
    assert knowledge is None or set(edges.consensus.edges) == {("a", "b"), ("b", "c")}


@pytest.mark.parametrize("seed", range(20))
def test_dag_is_acyclic_and_respects_knowledge(seed):
    rng = np.random.default_rng(seed)
    names = np.array(list("abcdef"))
    knowledge = hb.Knowledge(required=[("a", "b")], forbidden=[("c", "d"), ("e", "f"), ("f", "a")])
    allowed, required = knowledge.build_constraints(names)
    candidates = ((generate_random_dag(rng, 6, 0.7) & allowed) | required for _ in range(30))
    graphs = [
        names[np.argwhere(arcs)].tolist() for arcs in candidates if nx.is_directed_acyclic_graph(nx.DiGraph(arcs))
    ]
    for threshold in (0, 0.5, 1):
        dag = bootstrap_stub_graphs(graphs[:3], 6, knowledge=knowledge).dag(threshold)
        assert nx.is_directed_acyclic_graph(dag)
        assert dag.has_edge("a", "b")
        assert not set(knowledge.forbidden) & set(dag.edges)


@pytest.mark.parametrize("method", hb.methods.NAMES)
def test_bootstrap_accepts_resamples_with_absent_levels_or_constant_columns(method):
    rng = np.random.default_rng(0)
    coin = rng.integers(2, size=120)
    table = pd.DataFrame({"coin": coin, "copy": coin ^ (rng.random(120) < 0.03), "rare": np.arange(120) == 0})
    table["level"] = rng.normal(size=120)
    table["spike"] = np.where(np.arange(120) == 1, 2.5, 0)
    edges = hb.bootstrap(table, method=method, resamples=6, kinds={"spike": "continuous"})
    assert edges.table.loc[0, ["source", "target"]].sort_values().tolist() == ["coin", "copy"]
    assert edges.table.loc[0, "presence"] > 0.8


def test_bootstrap_randomizes_ties_broken_by_column_order():
    table = generate_dependent_table(0, 2, 500, noise=0.1).assign(twin=lambda table: table["a"])
    edges = hb.bootstrap(table, method="chow-liu", resamples=60, clean=False).table
    assert edges["presence"].round(2).tolist() == pytest.approx([1, 0.5, 0.5], abs=0.2)


def test_bootstrap_permutes_knowledge_and_values_with_columns():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.integers(2, size=400), "c": rng.integers(3, size=400), "d": rng.normal(size=400)})
    table["b"] = 2 * table["a"] + rng.normal(size=400)
    edges = hb.bootstrap(table, method="hc", resamples=20, knowledge=hb.Knowledge(roots="b", required=[("d", "c")]))
    assert sorted(edges.dag(1).edges(data="direction")) == [("b", "a", 1), ("d", "c", 1)]


def test_bootstrap_depends_only_on_seed():
    table = generate_dependent_table(1, 7, 150)
    first = hb.bootstrap(table, method="hc", resamples=30).table
    shuffled = table.sample(frac=1, random_state=0).iloc[:, ::-1]
    assert first.equals(hb.bootstrap(shuffled, method="hc", resamples=30, n_jobs=2).table)
    assert not first.equals(hb.bootstrap(table, method="hc", resamples=30, seed=1).table)


def test_bootstrap_matches_serial_result_on_local_dask_cluster():
    distributed = pytest.importorskip("distributed")
    table = generate_dependent_table(1, 7, 150)
    expected = hb.bootstrap(table, method="hc", resamples=12).table
    cluster_options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**cluster_options) as cluster, distributed.Client(cluster) as client:
        with joblib.parallel_config(backend="dask"):
            assert expected.equals(hb.bootstrap(table, method="hc", resamples=12).table)
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) > 0


def test_resample_draws_half_of_rows_without_replacement():
    table = encode(generate_dependent_table(0, 3, 100))
    rng = np.random.default_rng(0)
    assert list(Counter(resample(table, 0.5, False, rng).rows).values()) == [1] * 50
    bootstrap_rows = resample(table, 1, True, rng).rows
    assert len(set(bootstrap_rows)) < len(bootstrap_rows) == 100


@pytest.mark.parametrize(("with_replacement", "variance"), [(False, 0.25), (True, 0.5)])
def test_resample_treats_weights_as_frequencies(with_replacement, variance):
    table = encode(pd.DataFrame({"a": [0, 1]}), weights=[400, 3])
    rng = np.random.default_rng(0)
    draws = [resample(table, 0.5, with_replacement, rng) for _ in range(1000)]
    weights = np.array([np.bincount(draw.rows, draw.weights, 2) for draw in draws])
    assert weights.mean(axis=0) == pytest.approx([200, 1.5], rel=0.1)
    assert weights[:, 0].var() == pytest.approx(400 * variance, rel=0.15)


@pytest.mark.parametrize("name", ["alarm", "child", "insurance"])
def test_bootstrap_high_presence_edges_have_high_precision_and_recall(name):
    network = hb.datasets.network(name)
    edges = hb.bootstrap(network.sample(3000, seed=5), resamples=20).table.query("presence >= 0.9")
    true_positive_count = sum(map(network.dag.to_undirected().has_edge, edges["source"], edges["target"], strict=True))
    assert true_positive_count >= 0.9 * len(edges)
    assert true_positive_count >= 0.5 * network.dag.number_of_edges()


def test_bootstrap_selects_edge_at_threshold_in_half_of_resamples():
    def make_table(slope):
        frame = pd.DataFrame(noise, columns=list("abcde"))
        return frame.assign(b=frame.b + slope * frame.a, c=frame.c + frame.a, d=frame.d + frame.c, e=frame.e + frame.d)

    noise = np.random.default_rng(0).normal(size=(1000, 5))
    low = 0.0
    high = 0.5
    for _ in range(10):
        middle = (low + high) / 2
        if hb.learn(make_table(middle)).dag.degree("b"):
            high = middle
        else:
            low = middle
    edges = hb.bootstrap(make_table(high), resamples=100)
    assert 0.38 < edges.table.query("source == 'b' or target == 'b'").presence.sum() < 0.68
    assert edges.method == hb.methods.Auto()


def test_bootstrap_detects_mixtures_once_on_full_table():
    row_counts = []
    mixture_columns = []

    class SpyMethod(hb.methods.Auto):
        def find_mixtures(self, problem):
            row_counts.append(problem.table.n_rows)
            return super().find_mixtures(problem)

        def run(self, problem):
            result = super().run(problem)
            mixture_columns.append([problem.table.names[v] for v in result.labels])
            return result

    table = hb.datasets.blur(hb.datasets.network("asia").sample(1000)[["smoke", "bronc", "dysp"]], ["bronc"], sd=0.2)
    hb.bootstrap(table, method=SpyMethod(), resamples=4)
    assert row_counts == [1000]
    assert mixture_columns == [["bronc"]] * 4


def test_bootstrap_with_replacement_adds_false_edges():
    noise = pd.DataFrame(np.random.default_rng(0).integers(2, size=(500, 15)))
    subsamples, bootstrap_samples = (
        hb.bootstrap(noise, method="hc", resamples=40, with_replacement=with_replacement).table
        for with_replacement in (False, True)
    )
    assert bootstrap_samples["presence"].sum() > 2 * subsamples["presence"].sum()


def test_bootstrap_cancels_worker_threads_on_keyboard_interrupt(request):
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore SIGINT
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous_handler))
    stopped = threading.Event()
    interrupt_lock = threading.Lock()

    class BlockingMethod(hb.methods.Method):
        def run(self, problem):
            if interrupt_lock.acquire(blocking=False):
                _thread.interrupt_main()
            problem.control.drive(lambda budget: stopped.wait(0.01), "steps")
            stopped.set()
            return Found(problem.constraints.required)

    with pytest.raises(KeyboardInterrupt):
        hb.bootstrap(generate_dependent_table(0, 3, 20), method=BlockingMethod(), n_jobs=2)
    assert stopped.wait(60)


def test_bootstrap_progress_counts_resamples(capsys, monkeypatch):
    monkeypatch.setattr("hbnlib.utils.control.PROGRESS_DELAY_SECONDS", 0)
    bootstrap_stub_graphs([[]] * 7)
    assert not any(capsys.readouterr())
    bootstrap_stub_graphs([[]] * 7, progress=True)
    assert "/7" in capsys.readouterr().out


def test_plot_scales_edge_width_by_presence():
    ax = bootstrap_stub_graphs([["ab", "cd"], ["ab"]]).plot(legend=False)
    uniform_ax = bootstrap_stub_graphs([["ab", "cd"]] * 2).plot(legend=False)
    widths = [
        {float(width) for artist in [*axes.patches, *axes.collections] for width in np.ravel(artist.get_linewidth())}
        for axes in (ax, uniform_ax)
    ]
    assert len(widths[0] - widths[1]) == 1
    assert max(widths[0] - widths[1]) < max(widths[1])


def test_bootstrap_keeps_nodes_without_edges():
    with pytest.warns(UserWarning, match="constant"):
        edges = hb.bootstrap(pd.DataFrame({"a": [0, 1, 0], "b": 1}), resamples=3)
    assert edges.table.empty
    assert list(edges.consensus) == ["a", "b"]


@pytest.mark.parametrize(
    "option", [{"resamples": 0}, {"fraction": 1}, {"fraction": 0}, {"n_jobs": 0}, {"with_replacement": "no"}]
)
def test_bootstrap_rejects_invalid_options(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        hb.bootstrap(generate_dependent_table(0, 3, 20), **option)


def test_bootstrap_applies_time_limit_per_resample():
    timers = []

    @dataclass(frozen=True)
    class SpyMethod(hb.methods.Method):
        def run(self, problem):
            timers.append((problem.control.time_limit, problem.control.started))
            return Found(problem.constraints.required)

    table = generate_dependent_table(0, 4, 200)
    assert hb.bootstrap(table, method=SpyMethod(), resamples=3, time_limit=5).cut_short == 0
    assert [limit for limit, _ in timers] == [5] * 3
    assert len(set(timers)) == 3
    timed_out = hb.bootstrap(table, method="hc", resamples=3, time_limit=1e-12)
    assert timed_out.cut_short == 3
    assert "3 timed out" in repr(timed_out)
