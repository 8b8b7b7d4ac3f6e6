import networkx as nx
import pytest

import hbnlib as hb


def test_tile_preserves_arcs_tables_and_root_marginals():
    asia = hb.datasets.network("asia")
    tiled = hb.tile(asia, copies=4, connectivity=2, seed=1)
    assert len(tiled.nodes) == 32
    assert nx.is_directed_acyclic_graph(tiled.dag)
    assert len(tiled.dag.edges) > 32
    for node in asia.nodes:
        for copy_number in range(1, 5):
            name = f"{node}_{copy_number}"
            if asia.parents[node]:
                assert tiled.parents[name] == tuple(f"{parent}_{copy_number}" for parent in asia.parents[node])
                assert (tiled.tables[name] == asia.tables[node]).all()
            else:
                assert len(tiled.parents[name]) <= 2
                assert all(int(parent[-1]) < copy_number for parent in tiled.parents[name])
                assert tiled.query(name).to_numpy() == pytest.approx(asia.tables[node], abs=0.01)


def test_tile_preserves_discretizers():
    arcs = [("glucose", "diabetes")]
    pima = hb.datasets.pima()[["glucose", "diabetes"]]
    network = hb.fit(arcs, pima, prior="bdeu")
    tiled = hb.tile(network, copies=2)
    assert tiled.query("diabetes_2", {"glucose_2": 150}).tolist() == pytest.approx(
        network.query("diabetes", {"glucose": 150}).tolist()
    )
    with pytest.raises(ValueError, match="discretized"):
        hb.tile(hb.fit(arcs, pima), copies=2)
