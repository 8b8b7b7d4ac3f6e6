"""DoWhy's tasks: a backdoor-adjusted effect, with its bootstrap interval at DoWhy's default number of resamples."""

import networkx as nx
from dowhy import CausalModel


def regression(table, **options):
    return _build_task(table, "backdoor.linear_regression", **options)


def weighting(table, **options):
    return _build_task(table, "backdoor.propensity_score_weighting", **options)


def _build_task(table, method, arcs, treatment, outcome):
    def estimate():
        model = CausalModel(table.copy(), treatment, outcome, graph=nx.DiGraph(map(tuple, arcs)))
        effect = model.estimate_effect(model.identify_effect(), method_name=method, confidence_intervals="bootstrap")
        return [float(effect.value), *map(float, effect.get_confidence_intervals(method="bootstrap"))]

    return estimate
