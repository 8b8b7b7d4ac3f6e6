"""pgmpy's tasks."""

from pgmpy.causal_discovery import PC, HillClimbSearch


def hc(table):
    search = HillClimbSearch(scoring_method="bic-d", return_type="dag", show_progress=False)
    return lambda: list(search.fit(table).causal_graph_.edges())


def pc_stable(table):
    search = PC(variant="stable", ci_test="chi_square", n_jobs=1, show_progress=False)
    return lambda: list(search.fit(table).causal_graph_.edges())


def _read_bif(path):
    from pgmpy.readwrite import BIFReader

    return BIFReader(path).get_model()


def load(table, path):
    _read_bif(path)  # the import is not timed
    return lambda: len(_read_bif(path))


def sample(table, path, rows):
    from pgmpy.sampling import BayesianModelSampling

    model = _read_bif(path)
    return lambda: len(BayesianModelSampling(model).forward_sample(rows, seed=0, show_progress=False, n_jobs=1))


def fit(table, path):
    from pgmpy.models import DiscreteBayesianNetwork

    truth = _read_bif(path)

    def fit_model():
        model = DiscreteBayesianNetwork(truth.edges())
        model.add_nodes_from(truth)
        return len(model.fit(table))

    return fit_model


def predict(table, path, target):
    model = _read_bif(path)
    rows = table.drop(columns=target)
    return lambda: model.predict(rows, n_jobs=1)[target].sort_index().tolist()


def query(table, path, target, evidence):
    from pgmpy.inference import VariableElimination

    engine = VariableElimination(_read_bif(path))
    return lambda: engine.query([target], evidence, show_progress=False).values.tolist()
