"""Tests of CPDAGs, background knowledge, graph comparison and d-separation."""

from types import SimpleNamespace
from xml.etree import ElementTree

import networkx as nx
import numpy as np
import pygraphviz
import pytest
from naive.graphs import (
    enumerate_orientations,
    find_v_structures,
    generate_random_dag,
    is_acyclic,
    list_equivalent_dags,
    to_digraph,
)

import hbnlib as hb
from hbnlib.graphs.equivalence import compute_cpdag, extend_pdag
from hbnlib.graphs.knowledge import build_empty_constraints
from hbnlib.graphs.matrices import as_dag, sort_topologically, to_matrix, to_networkx

CHAIN = [("a", "b"), ("b", "c")]


@pytest.mark.parametrize("forbidden_proportion", [0, 0.15, 0.4])
def test_compute_cpdag_matches_union_of_allowed_equivalent_dags(forbidden_proportion):
    rng = np.random.default_rng(0)
    for _ in range(120):
        arcs = generate_random_dag(rng, 5, rng.uniform(0.3, 0.9))
        constraints = build_empty_constraints(5)
        constraints.allowed[~arcs & (rng.random((5, 5)) < forbidden_proportion)] = False
        members = [dag for dag in list_equivalent_dags(arcs) if constraints.allowed[dag].all()]
        cpdag = compute_cpdag(arcs, constraints)
        assert (cpdag == np.any(members, axis=0)).all()
        member = extend_pdag(cpdag, constraints)
        assert any((member == dag).all() for dag in members)


def test_equivalence_class_applies_meek_rule_4():
    dag = [("a", "b"), ("a", "c"), ("a", "d"), ("d", "c"), ("c", "b")]
    cpdag = hb.equivalence_class(dag, knowledge=hb.Knowledge(required=[("d", "c")]))
    assert not cpdag.has_edge("b", "a")
    assert cpdag.has_edge("d", "a")


def test_extend_pdag_satisfies_constraints_for_arbitrary_input():
    rng = np.random.default_rng(1)
    for _ in range(300):
        allowed, required = constraints = build_empty_constraints(7)
        required |= generate_random_dag(rng, 7, 0.1)
        allowed &= (required | (rng.random((7, 7)) < 0.8)) & ~required.T
        pdag = (required | (rng.random((7, 7)) < 0.4)) & ~np.eye(7, dtype=bool)
        arcs = extend_pdag(pdag, constraints)
        assert is_acyclic(arcs) and allowed[arcs].all() and arcs[required].all() and (pdag | pdag.T)[arcs].all()


def test_extend_to_dag_fails_exactly_when_no_extension_exists():
    rng = np.random.default_rng(2)
    outcomes = set()
    for _ in range(150):
        pdag = (rng.random((5, 5)) < 0.4) & ~np.eye(5, dtype=bool)
        directed = pdag & ~pdag.T
        v_structures = {(a, c, b) for a, c, b in find_v_structures(directed) if not pdag[a, b]}
        extensions = [
            dag for dag in enumerate_orientations(pdag) if pdag[dag].all() and find_v_structures(dag) == v_structures
        ]
        outcomes.add(bool(extensions))
        if extensions:
            actual = to_matrix(hb.extend_to_dag(to_digraph(pdag)), range(5))
            assert any((actual == dag).all() for dag in extensions)
        else:
            with pytest.raises(ValueError, match=r"cycle|new collider"):
                hb.extend_to_dag(to_digraph(pdag))
    assert outcomes == {True, False}


def test_sort_topologically_orders_parents_first_and_omits_cycles():
    arcs = generate_random_dag(np.random.default_rng(3), 30, 0.2)
    order = sort_topologically(arcs)
    assert sorted(order) == list(range(30)) and not np.tril(arcs[np.ix_(order, order)]).any()
    assert sort_topologically(np.array([[0, 1, 0], [1, 0, 0], [0, 0, 0]], bool)).tolist() == [2]


def test_matrix_round_trip_preserves_names_and_isolated_nodes():
    names = [1, "1", ("x", 2), "血糖"]
    arcs = generate_random_dag(np.random.default_rng(4), 4, 0.8)
    graph = to_networkx(arcs, names, nodes=["lone", *names])
    assert list(hb.extend_to_dag(hb.equivalence_class(graph))) == ["lone", *names]
    assert (to_matrix(graph, names) == arcs).all()


@pytest.mark.parametrize(
    ("source", "message"),
    [([("a", "a")], "'a' -> 'a'"), ([("a", "b"), ("b", "a")], "extend_to_dag"), ("ab", "pairs"), (None, "pairs")],
)
def test_as_dag_rejects_invalid_input(source, message):
    with pytest.raises(ValueError, match=message):
        as_dag(source)


def test_build_constraints_returns_expected_masks():
    knowledge = hb.Knowledge(
        roots="r", leaves=["l", "id"], required=[("a", "b")], forbidden=[("r", "a")], tiers=["b", "c"]
    )
    allowed, required = knowledge.build_constraints("abclr", ignored={"id": "it is an identifier"})
    assert {a + b for a, b in to_networkx(allowed, "abclr").edges} == set("ab ac al bc bl ca cl rb rc rl".split())  # noqa: SIM905
    assert list(to_networkx(required, "abclr").edges) == [("a", "b")]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"required": CHAIN, "forbidden": [("a", "b")]}, "'a' -> 'b' is required, but also forbidden"),
        ({"required": CHAIN, "roots": ["c"]}, "'c' is a root"),
        ({"required": CHAIN, "leaves": ["a"]}, "'a' is a leaf"),
        ({"required": CHAIN, "tiers": [["b"], ["a"]]}, "tier 2 back to tier 1"),
        ({"required": [*CHAIN, ("c", "a")]}, "cycle: .*'a' -> 'b'"),
        ({"tiers": [["a"], ["a", "b"]]}, "tier 1 and in tier 2"),
        ({"required": ("ab", "cd")}, "pairs"),
        ({"roots": [["a"]]}, "must be hashable"),
        ({"root": ["a"]}, "Did you mean 'roots'"),
        ({"roots": ["A"]}, "Did you mean 'a'"),
        ({"required": [("id", "a")]}, "'id' is ignored: it is constant"),
    ],
)
def test_knowledge_rejects_invalid_constraints(options, message):
    with pytest.raises(ValueError, match=message):
        hb.Knowledge(**options).build_constraints("abc", ignored={"id": "it is constant"})


def test_compare_matches_enumerated_classes():
    rng = np.random.default_rng(5)
    for _ in range(40):
        dags = [generate_random_dag(rng, 5, 0.5) for _ in range(2)]
        learned_cpdag, true_cpdag = (np.any(list_equivalent_dags(dag), axis=0) for dag in dags)
        learned_edges, true_edges, differs = (
            np.triu(m | m.T) for m in (learned_cpdag, true_cpdag, learned_cpdag != true_cpdag)
        )
        expected = (
            (true_edges & ~learned_edges).sum(),
            (learned_edges & ~true_edges).sum(),
            (learned_edges & true_edges & differs).sum(),
            differs.sum(),
        )
        for learned in (to_digraph(dags[0]), to_digraph(learned_cpdag), SimpleNamespace(dag=to_digraph(dags[0]))):
            errors = hb.compare(learned, to_digraph(dags[1]))
            assert (errors.missing, errors.extra, errors.reversed, errors.shd) == expected


def test_compare_accepts_directions_from_knowledge():
    knowledge = hb.Knowledge(required=[("b", "c")])
    cpdag = hb.equivalence_class(CHAIN, knowledge=knowledge)
    assert hb.compare(cpdag, CHAIN).reversed_edges == [("b", "c")]
    assert hb.compare(cpdag, CHAIN, knowledge=knowledge).shd == 0
    fully_directed = hb.equivalence_class(CHAIN, knowledge=hb.Knowledge(roots=["a"]))
    assert hb.compare(fully_directed, CHAIN).shd == 0


def test_compare_accepts_cycles_only_by_skeleton_or_arcs():
    cycle = [*CHAIN, ("c", "a")]
    learned = [("b", "a"), ("b", "c"), ("c", "d")]
    with pytest.raises(ValueError, match="by='skeleton'"):
        hb.compare(learned, cycle)
    assert hb.compare(learned, cycle, by="skeleton").shd == 2
    comparison = hb.compare(learned, cycle, by="arcs")
    assert [comparison.missing_edges, comparison.extra_edges, comparison.reversed_edges] == [
        [("c", "a")],
        [("c", "d")],
        [("b", "a")],
    ]


def test_compare_rejects_disjoint_nodes():
    with pytest.raises(ValueError, match="no common node"):
        hb.compare(CHAIN, [("A", "B")])


def test_d_separated_conditioning_on_collider_descendant():
    dag = [("a", "c"), ("b", "c"), ("c", "d")]
    assert hb.d_separated(dag, "a", "b") and hb.d_separated(dag, "a", "d", given="c")
    assert not hb.d_separated(dag, "a", "b", given=["d"])
    with pytest.raises(ValueError, match="Did you mean 'a'"):
        hb.d_separated(dag, "A", "b")


def test_to_dot_escapes_names():
    names = ['a"b', "<b>", "back\\", "\\N", "&lt;", "血糖", 1, "1"]
    graph = nx.path_graph(names, nx.DiGraph)
    graph.add_edge("1", 1)
    parsed = pygraphviz.AGraph(string=hb.to_dot(graph))
    svg = ElementTree.fromstring(parsed.draw(format="svg", prog="dot"))
    assert sorted(text.text for text in svg.iterfind(".//{*}text")) == sorted(map(str, names))
    assert [edge.attr["dir"] == "none" for edge in parsed.edges()] == [False] * 6 + [True]
