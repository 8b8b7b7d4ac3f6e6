"""Graph plots: layout, styles, text handling and export."""

import os
import re
import subprocess
import sys
from itertools import combinations, pairwise
from xml.etree import ElementTree

import matplotlib.pyplot as plt
import nbformat
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import to_hex
from matplotlib.path import Path

import hbnlib as hb
from hbnlib import plots
from hbnlib.plots.layout import compute_layout
from hbnlib.utils.notebook_runner import execute_notebook

plt.switch_backend("agg")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def alarm():
    return hb.datasets.network("alarm").dag


def get_text_positions(ax):
    return {label.get_text(): label.get_position() for label in ax.texts}


def get_edge_collections(ax):
    """Map the two nodes nearest to the endpoints of each edge to its line collection."""
    names = list(get_text_positions(ax))
    centers = np.array(list(get_text_positions(ax).values()))
    return {
        "".join(sorted(names[np.hypot(*(centers - end).T).argmin()] for end in line[[0, -1]])): collection
        for collection in ax.collections
        if isinstance(collection, LineCollection)
        for line in collection.get_segments()
    }


def count_arrowheads(ax):
    return sum(len(collection.get_paths()) for collection in ax.collections if isinstance(collection, PolyCollection))


@pytest.mark.parametrize("figsize", [None, (5, 2.5), (16, 12)])
def test_graph_labels_fit_disjoint_boxes(alarm, figsize):
    ax = plots.graph(alarm, ax=figsize and plt.subplots(1, 2, figsize=figsize, dpi=200)[1][0])
    ax.figure.draw_without_rendering()
    labels = [label.get_window_extent() for label in ax.texts]
    boxes = [box.get_window_extent() for box in ax.patches]
    assert len(labels) == 37
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
    for label, box in zip(labels, boxes, strict=True):
        assert box.contains(*label.p0) and box.contains(*label.p1)
        assert ax.bbox.contains(*box.p0) and ax.bbox.contains(*box.p1)


def test_graph_draws_parents_above_children(alarm):
    positions = get_text_positions(plots.graph(alarm))
    assert all(positions[parent][1] > positions[child][1] for parent, child in alarm.edges)


def test_graph_is_invariant_to_arc_order(alarm):
    assert plots.png(plots.graph(alarm)) == plots.png(plots.graph(list(alarm.edges)[::-1]))


def test_save_is_reproducible_across_processes(tmp_path):
    arcs = [*zip("abcabfg", "cdeffeb", strict=True), ("b", "g")]
    script = f"import hbnlib.plots as p; p.save(p.graph({arcs}), {str(tmp_path)!r}, 'subprocess')"
    subprocess.run([sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": "7"}, check=True)
    plots.save(plots.graph(arcs), tmp_path, "parent")
    assert (tmp_path / "parent.png").read_bytes() == (tmp_path / "subprocess.png").read_bytes()


def test_graph_layout_fixes_positions():
    first = nx.DiGraph(["ab", "bc"])
    second = nx.DiGraph(["ca", "ba"])
    assert get_text_positions(plots.graph(first)) != get_text_positions(plots.graph(second))
    aligned = plots.graph(second, layout=first)
    assert get_text_positions(aligned) == get_text_positions(plots.graph(first))
    assert set(get_edge_collections(aligned)) == {"ab", "ac"}


def test_graph_undirected_edge_has_no_arrowhead():
    ax = plots.graph([("a", "b"), ("b", "a"), ("b", "c")])
    assert (len(get_edge_collections(ax)), count_arrowheads(ax)) == (2, 1)
    assert count_arrowheads(plots.graph(nx.path_graph(3))) == 0


def test_graph_kinds_differ_in_shape():
    ax = plots.graph([("a", "b")], kinds={"b": "continuous"})
    assert [box.get_boxstyle().rounding_size > 5 for box in ax.patches] == [False, True]


def test_graph_line_width_increases_with_widths():
    collections = get_edge_collections(plots.graph([("a", "b"), ("b", "c")], widths={("a", "b"): 0.4, ("c", "b"): 0.9}))
    assert collections["bc"].get_linewidth()[0] > 2 * collections["ab"].get_linewidth()[0]


def test_graph_legend_explains_width_and_color():
    ax = plots.graph(
        nx.DiGraph(["ab", "bc"]), widths={("a", "b"): 1, ("b", "c"): 0.5}, widths_mean="votes", reliable=[("b", "a")]
    )
    legend = ax.get_legend()
    collections = get_edge_collections(ax)
    assert (legend.get_title().get_text(), legend.get_texts()[-1].get_text()) == ("Width: votes", "reliable")
    assert [
        to_hex(collections[edge].get_color()[0]) == to_hex(legend.get_lines()[-1].get_color()) for edge in ("ab", "bc")
    ] == [
        True,
        False,
    ]


@pytest.mark.parametrize("title", [None, "A title that is far wider than the two small boxes under it"])
def test_graph_figure_fits_legend_and_title(title):
    options = {"widths": {("a", "b"): 1}, "widths_mean": "share of resamples with the edge", "reliable": [("a", "b")]}
    ax = plots.graph([("a", "b")], kinds={"a": "continuous"}, title=title, **options)
    ax.figure.canvas.draw()
    for artist in ax.title, ax.get_legend():
        assert all(ax.figure.bbox.contains(*corner) for corner in artist.get_window_extent().get_points())
    assert parse_font_sizes(plots.svg(ax))["a"] == pytest.approx(10, abs=0.1)


def test_comparison_is_readable_without_color():
    truth = nx.DiGraph([("a", "c"), ("b", "c"), ("c", "d"), ("d", "e")])
    learned = nx.DiGraph([("a", "c"), ("b", "c"), ("d", "c"), ("a", "e")])
    ax = plots.comparison(learned, truth, by="arcs")
    styles = {
        edge: (line.get_linewidth()[0], str(line.get_linestyle())) for edge, line in get_edge_collections(ax).items()
    }
    assert styles["ac"] == styles["bc"]
    assert len({styles[edge] for edge in ("ac", "cd", "de", "ae")}) == 4
    legend = [entry.get_text() for entry in ax.get_legend().get_texts()]
    assert legend == ["right (2)", "missing (1)", "extra (1)", "reversed (1)"]


@pytest.mark.filterwarnings("ignore:Glyph")  # not every machine has a Chinese font
def test_graph_renders_names_literally():
    names = ["$x$", r"$\nosuchcommand$", "<b>", 'a"b', "血压", "a -> b; }", "=1+1", 3, ("a", 1)]
    graph = nx.path_graph(names, nx.DiGraph)
    ax = plots.graph(graph, title=names[1])
    assert set(get_text_positions(ax)) == set(map(str, names))
    assert plots.png(ax).startswith(b"\x89PNG")
    bars = plots.marginals(graph, dict.fromkeys(names, pd.Series([0.5, 0.5], names[:2])))
    assert plots.png(bars).startswith(b"\x89PNG")


@pytest.mark.parametrize(("n_nodes", "n_arcs"), [(0, 0), (1, 0), (60, 5), (450, 500), (450, 4000)])
def test_compute_layout_has_no_overlapping_boxes(n_nodes, n_arcs):
    arcs = [tuple(sorted(edge)) for edge in nx.gnm_random_graph(n_nodes, n_arcs, seed=0).edges]
    layout = compute_layout(dict.fromkeys(range(n_nodes), (40, 22)), arcs)
    centers = np.array(list(layout.centers.values())).reshape(n_nodes, 2)
    assert (abs(centers[:, None] - centers) < (40, 22)).all(axis=2).sum() == n_nodes
    assert all(len(layout.get_route(*arc)) > 1 for arc in arcs)


def test_marginals_bar_lengths_match_probabilities():
    many_states = pd.Series([0.001, 0.001, 0.008, *[0.11] * 9])
    ax = plots.marginals([("a", "b")], {"a": pd.Series({"no": 0.004, "yes": 0.996}), "b": many_states}, observed=["a"])
    texts = [label.get_text() for label in ax.texts]
    assert texts[:5] == ["a", "no", "<1%", "yes", ">99%"] and texts[-2:] == ["3 others", "1%"]
    lengths = np.array([path.get_extents().width for path in ax.collections[-2].get_paths()])
    assert lengths[1::2] / lengths[::2] == pytest.approx([0.004, 0.996])
    assert ax.patches[0].get_linewidth() > ax.patches[1].get_linewidth()


def test_save_writes_nothing_without_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plots.save(plt.figure(), None, "t")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: plots.graph([("a", "b")], around="c"), "'c'"),
        (lambda: plots.graph([("a", "b")], tiers=["a", "b"]), "list of lists"),
        (lambda: plots.graph(3), "networkx graph"),
        (lambda: plots.graph([("a", "a")]), "itself"),
        (lambda: plots.graph([("a", "b")], kinds={"a": "smooth"}), "smooth"),
        (lambda: plots.graph([("a", "b")], widths={("a", "b"): 90}), "from 0 to 1"),
        (lambda: plots.graph([("a", "b")], layout=nx.DiGraph([("a", "c")])), "'b'"),
        (lambda: plots.marginals([("a", "b")], {"a": pd.Series([1.0])}), "'b'"),
        (lambda: plots.save(pd.Series([1]), None, "t"), "hb.save_table"),
    ],
)
def test_plots_reject_invalid_input_without_creating_figure(call, message):
    with pytest.raises(ValueError, match=message):
        call()
    assert not plt.get_fignums()


def test_marginals_layout_fixes_positions():
    full_graph = nx.DiGraph([("a", "b"), ("a", "c"), ("b", "c")])
    distributions = dict.fromkeys("abc", pd.Series({"no": 0.5, "yes": 0.5}))

    def get_marginal_positions(arcs, **options):
        return [text.get_position() for text in hb.plots.marginals(arcs, distributions, **options).texts]

    remaining_arcs = [("a", "c"), ("b", "c")]
    assert (
        get_marginal_positions(full_graph)
        == get_marginal_positions(remaining_arcs, layout=full_graph)
        != get_marginal_positions(remaining_arcs)
    )


def parse_font_sizes(svg):
    """Map each text element of `svg` to its displayed font size in points."""
    root = ElementTree.fromstring(svg)
    zoom = float(root.get("width").removesuffix("pt")) / float(root.get("viewBox").split()[2])
    texts = root.iter("{http://www.w3.org/2000/svg}text")
    return {text.text: zoom * float(re.search(r"([\d.]+)px", text.get("style"))[1]) for text in texts}


@pytest.mark.parametrize(("name", "max_width"), [("hailfinder", 1000), ("pigs", 4000)])
def test_graph_large_network_is_compact_at_full_font_size(name, max_width):
    dag = hb.datasets.network(name).dag
    ax = plots.graph(dag)
    positions = get_text_positions(ax)
    sizes = parse_font_sizes(plots.svg(ax))
    assert ax.viewLim.width < max_width
    assert all(positions[parent][1] > positions[child][1] for parent, child in dag.edges)
    assert set(sizes) == set(dag) and min(sizes.values()) > 9.5


def test_marginals_large_network_keeps_font_size():
    dag = hb.datasets.network("hailfinder").dag
    sizes = parse_font_sizes(plots.svg(plots.marginals(dag, dict.fromkeys(dag, pd.Series({"no": 0.5, "yes": 0.5})))))
    assert sizes["yes"] > 7.5


@pytest.mark.filterwarnings("error")
def test_svg_escapes_names_without_warnings():
    names = ["血压血压血压", "ความดัน", "</text><script>", "$x$", "a & b"]
    ax = plots.graph([*pairwise(names), ("$x$", "bell\a")], title="血压")
    assert ax.patches[-1].get_width() > 60  # six CJK characters of 10 points each
    assert set(parse_font_sizes(plots.svg(ax))) == {*names, "血压", "bell\ufffd"}


def test_graph_aligns_tiers():
    graph = nx.DiGraph(["ab", "bc", "cd", "ae", "xd"])
    graph.add_node("f")
    height = {
        name: y
        for name, (_, y) in get_text_positions(plots.graph(graph, tiers=[["a", "b"], ["f", "c"], ["d", "e"]])).items()
    }
    assert height["a"] == height["b"] > height["c"] == height["f"] > height["d"] == height["e"] < height["x"]


@pytest.mark.parametrize("seed", range(5))
def test_graph_orders_tiers_with_backward_path(seed):
    graph = nx.DiGraph(edge for edge in nx.gnp_random_graph(12, 0.3, seed).edges)
    nx.add_path(graph, [0, 1, 2, 3, 4, 5, 6, 7, 8])
    height = {
        int(name): y for name, (_, y) in get_text_positions(plots.graph(graph, tiers=[[6, 8], [0, 4], [2]])).items()
    }
    assert height[6] == height[8] > height[0] == height[4] > height[2]


def test_graph_label_avoids_other_edges():
    ax = plots.graph([(a, b) for a in "ab" for b in "cd"], labels={("a", "d"): "+10", ("b", "c"): "+20"})
    ax.figure.draw_without_rendering()
    paths = [Path(ax.transData.transform(line)) for line in ax.collections[0].get_segments()]
    for label in ax.texts[-2:]:
        assert sum(line.intersects_bbox(label.get_window_extent(), filled=False) for line in paths) == 1


def test_graph_reserves_label_space_within_tier():
    ax = plots.graph([("a", "b"), ("b", "c")], tiers=[["a", "b", "c"]], labels={("a", "b"): "+0.03 per unit"})
    ax.figure.draw_without_rendering()
    assert not any(ax.texts[-1].get_window_extent().overlaps(box.get_window_extent()) for box in ax.patches)


def test_result_plot_aligns_knowledge_tiers():
    table = hb.datasets.college_plans()
    positions = get_text_positions(
        hb.learn(table, method="hc", knowledge=hb.Knowledge(tiers=[["SEX", "SES"], ["IQ", "PE"], ["CP"]])).plot()
    )
    assert positions["SEX"][1] == positions["SES"][1] > positions["IQ"][1] == positions["PE"][1] > positions["CP"][1]


def test_graph_wraps_wide_tier():
    early = [f"early {i}" for i in range(30)]
    late = [f"late {i}" for i in range(30)]
    graph = nx.empty_graph(early + late, nx.DiGraph)
    nx.add_path(graph, [*early[:3], late[0]])
    ax = plots.graph(graph, tiers=[early, late])
    assert min(get_text_positions(ax)[name][1] for name in early) > max(
        get_text_positions(ax)[name][1] for name in late
    )
    assert ax.viewLim.width < 1000


def test_graph_around_selects_markov_blanket():
    arcs = [("grandparent", "parent"), ("parent", "me"), ("me", "child"), ("spouse", "child"), ("child", "grandchild")]
    assert set(get_text_positions(plots.graph(arcs, around="me"))) == {"parent", "me", "child", "spouse"}


def test_graph_labels_lie_on_edges_without_overlap():
    arcs = [(a, b) for a in "ab" for b in "cd"]
    ax = plots.graph(arcs, labels={(b, a): f"+1,000 {a}{b}" for a, b in arcs})
    ax.figure.draw_without_rendering()
    positions = get_text_positions(ax)
    assert all(positions[a][1] > positions[f"+1,000 {a}{b}"][1] > positions[b][1] for a, b in arcs)
    assert not any(a.overlaps(b) for a, b in combinations([text.get_window_extent() for text in ax.texts], 2))


def test_graph_wide_label_is_not_clipped():
    ax = hb.plots.graph([("a", "b")], labels={("a", "b"): "survived: +30 points if treated"})
    ax.figure.canvas.draw()
    label = ax.texts[-1].get_window_extent()
    assert ax.bbox.x0 <= label.x0 < label.x1 <= ax.bbox.x1


def test_ipython_display_shows_one_figure_without_stderr(tmp_path):
    draw = "hb.plots.graph([('a', '血压')])"
    bar = "control.PROGRESS_DELAY_SECONDS = 0\nwith control.Control(progress=True).bar('steps', 1) as step: step(1)"
    start = "import hbnlib as hb, matplotlib.pyplot as plt\nfrom hbnlib.utils import control"
    start += (
        "\ntable = hb.datasets.college_plans().rename(columns={'PE': '鼓励', 'CP': '计划'})\narcs = [('鼓励', '计划')]"
    )
    charts = ["hb.fit(arcs, table).plot_curves()", "hb.effect(arcs, table, '鼓励', '计划').plot()"]
    charts.append("hb.fit([], hb.datasets.pima()[['mass']].set_axis(['体重'], axis=1)).query('体重').plot()")
    cells = map(nbformat.v4.new_code_cell, [start, draw, f"ax = {draw}", f"{draw}\nplt.show()", *charts, bar])
    nbformat.write(nbformat.v4.new_notebook(cells=list(cells)), tmp_path / "in.ipynb")
    _, *figure_cells, progress = execute_notebook(tmp_path / "in.ipynb", tmp_path / "out.ipynb", {}).cells
    for cell in figure_cells:
        (output,) = cell.outputs
        assert "image/svg+xml" in output.data["text/html"] and "Axes" not in output.data["text/plain"]
    assert [output.name for output in progress.outputs] == ["stdout"]
