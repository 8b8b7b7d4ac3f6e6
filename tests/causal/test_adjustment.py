"""Adjustment sets and orientations, compared with exhaustive enumeration on linear models."""

from collections import Counter

import networkx as nx
import numpy as np
import pytest
from naive import adjustment as naive
from naive.graphs import generate_random_dag, list_equivalent_dags, to_digraph

import hbnlib as hb
from hbnlib.causal.orientations import enumerate_orientations


def generate_case(seed, n_nodes, density):
    rng = np.random.default_rng(seed)
    dag = to_digraph(generate_random_dag(rng, n_nodes, density))
    treatment, outcome, *others = rng.permutation(n_nodes).tolist()
    return dag, treatment, outcome, others, *naive.generate_linear_model(dag, rng)


def test_adjustment_set_matches_enumeration():
    case_counts = Counter()
    for seed in range(400):
        dag, treatment, outcome, others, *model = generate_case(seed, 7, 0.45)
        latent = others[: seed % 3]
        valid = naive.find_valid_sets(*model, treatment, outcome, latent)
        case_counts[bool(valid), bool(latent), nx.has_path(dag, treatment, outcome)] += 1
        if not valid:
            for efficient in (False, True):
                with pytest.raises(ValueError, match="No set"):
                    hb.adjustment_set(dag, treatment, outcome, latent=latent, efficient=efficient)
            continue
        minimal = frozenset(hb.adjustment_set(dag, treatment, outcome, latent=latent))
        efficient = frozenset(hb.adjustment_set(dag, treatment, outcome, latent=latent, efficient=True))
        assert minimal in valid and efficient in valid
        assert not any(given < minimal for given in valid)
        if nx.has_path(dag, treatment, outcome) and not latent:
            assert valid[efficient] == pytest.approx(min(valid.values()))
    assert (
        len(case_counts) == 7 and min(case_counts.values()) >= 3
    )  # without a latent node, a causal path always has a set


def test_enumerate_orientations_covers_equivalence_class():
    n_ambiguous = 0
    for seed in range(120):
        dag, treatment, outcome, _, _, covariance = generate_case(seed, 5, 0.55)
        members = list(map(to_digraph, list_equivalent_dags(nx.to_numpy_array(dag) > 0)))
        cpdag = hb.equivalence_class(dag)
        effects = [naive.compute_total_effect(member, covariance, treatment, outcome) for member in members]
        for orientation in (orientations := enumerate_orientations(cpdag, treatment, outcome)):
            member_effects = [
                e
                for e, m in zip(effects, members, strict=True)
                if all(m.has_edge(*arc) for arc in orientation.assumed_arcs)
            ]
            assert member_effects == pytest.approx(
                [naive.compute_total_effect(orientation.dag, covariance, treatment, outcome)] * len(member_effects)
            )
        assert sum(
            all(m.has_edge(*arc) for arc in orientation.assumed_arcs) for m in members for orientation in orientations
        ) == len(members)
        assert (len(orientations) > 1) == (np.ptp(effects) > 1e-9)
        n_ambiguous += len(orientations) > 1
        if len(orientations) == 1 and not cpdag.has_edge(outcome, treatment):
            for efficient in (False, True):
                given = hb.adjustment_set(cpdag, treatment, outcome, efficient=efficient)
                assert naive.fit_regression(covariance, treatment, outcome, given)[0] == pytest.approx(
                    effects[0], abs=1e-9
                )
    assert n_ambiguous > 20


@pytest.mark.parametrize(
    ("arcs", "options", "message"),
    [
        (["zt", "tz", "zy", "ty"], {}, "direction of 't' - 'z'"),
        (["ut", "uy", "ty"], {"latent": "u"}, "Measuring 'u' would"),
        (["ty"], {"latent": "y"}, "must be measured"),
        (["tY"], {}, "Did you mean 'Y'"),
        (["tm", "my", "yt"], {}, "cycle"),
    ],
)
def test_adjustment_set_invalid_input_raises(arcs, options, message):
    with pytest.raises(ValueError, match=message):
        hb.adjustment_set(list(map(tuple, arcs)), "t", "y", **options)
