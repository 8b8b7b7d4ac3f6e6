"""pyAgrum's tasks."""

import pyagrum as gum
from timing import MAX_REPEATS

gum.setNumberOfThreads(1)


def _build_learning_task(table, configure, *template):
    """Construct the learners outside the timed call, which excludes pyAgrum's CSV round trip from its timing."""
    # A learner keeps its scores between calls, so each timed call gets a new one.
    learners = [gum.BNLearner(table, *template) for _ in range(MAX_REPEATS)]

    def learn():
        learner = learners.pop()
        configure(learner)
        return [(learner.nameFromId(a), learner.nameFromId(b)) for a, b in learner.learnDAG().arcs()]

    return learn


def hc(table):
    return _build_learning_task(table, lambda learner: (learner.useGreedyHillClimbing(), learner.useScoreBIC()))


def tabu(table):
    return _build_learning_task(table, lambda learner: (learner.useLocalSearchWithTabuList(), learner.useScoreBIC()))


def miic(table):
    return _build_learning_task(table, lambda learner: learner.useMIIC())


def miic_binned(table):
    """MIIC after k-means has cut each continuous column into three."""
    from pyagrum.lib.discreteTypeProcessor import DiscreteTypeProcessor

    template = DiscreteTypeProcessor("kmeans", 3).discretizedTemplate(table)
    return _build_learning_task(table, lambda learner: learner.useMIIC(), template)


def pc_stable(table):
    learners = [gum.BNLearner(table) for _ in range(MAX_REPEATS)]

    def learn():
        learner = learners.pop()
        learner.usePC()
        graph = learner.learnPDAG()
        arcs = [*graph.arcs(), *graph.edges(), *((b, a) for a, b in graph.edges())]
        return [(learner.nameFromId(a), learner.nameFromId(b)) for a, b in arcs]

    return learn


def load(table, path):
    return lambda: gum.loadBN(path).size()


def save(table, path):
    model = gum.loadBN(path)
    return lambda: gum.saveBN(model, "saved.bif")


def sample(table, path, rows):
    model = gum.loadBN(path)
    return lambda: len(gum.generateSample(model, rows, with_labels=True)[0])


def _create_smoothed_learner(table, model):
    learner = gum.BNLearner(table, model, ["?"])
    learner.useSmoothingPrior(1)
    return learner


def fit(table, path):
    model = gum.loadBN(path)
    return lambda: _create_smoothed_learner(table, model).learnParameters(model.dag()).size()


def fit_read_already(table, path):
    """Without the time that it takes to read the DataFrame."""
    model = gum.loadBN(path)
    learners = [_create_smoothed_learner(table, model) for _ in range(MAX_REPEATS)]
    return lambda: learners.pop().learnParameters(model.dag()).size()


def predict(table, path, target):
    """Predict row by row, as pyAgrum has no batch inference. Evidence on the Markov blanket alone is fastest."""
    model = gum.loadBN(path)
    labels = model.variable(target).labels()

    def predict_rows():
        blanket = [model.variable(node).name() for node in gum.MarkovBlanket(model, target).nodes()]
        engine = gum.LazyPropagation(model)
        predictions = []
        engine.addTarget(target)
        for row in table[blanket].drop(columns=target).to_dict("records"):
            engine.updateEvidence(row)
            predictions.append(labels[engine.posterior(target).toarray().argmax()])
        return predictions

    return predict_rows


def _build_inference_task(path, evidence, run_query, target=None):
    """Each timed call gets a new engine. Without a target it prepares for every node."""
    model = gum.loadBN(path)

    def run_inference():
        engine = gum.LazyPropagation(model)
        engine.setEvidence(evidence)
        if target is not None:
            engine.addTarget(target)
        return run_query(engine, model)

    return run_inference


def query(table, path, target, evidence):
    return _build_inference_task(path, evidence, lambda engine, model: engine.posterior(target).tolist(), target)


def marginals(table, path, evidence):
    return _build_inference_task(
        path, evidence, lambda engine, model: [engine.posterior(node).tolist() for node in model.nodes()]
    )


def probability(table, path, evidence):
    return _build_inference_task(
        path, evidence, lambda engine, model: engine.evidenceProbability(), next(iter(evidence))
    )


def em(table, path, rounds):
    """Returns each node's parents and table, with the last parent varying fastest."""
    model = gum.loadBN(path)
    rows = table.astype(object).fillna("?")

    def fit_model():
        learner = _create_smoothed_learner(rows, model)
        learner.useEM(1e-5)
        learner.EMsetMaxIter(rounds)
        fitted_model = learner.learnParameters(model.dag())
        return {
            name: [fitted_model.cpt(name).names[:0:-1], fitted_model.cpt(name).tolist()]
            for name in fitted_model.names()
        }

    return fit_model
