"""The default learner, with no options, against each peer's best method for the kind of table."""

import hbnlib as hb
from benchmarks.harness import Bench
from hbnlib.experiments import clustered, disguise, sampled, simulated, with_gaps

SEED = 100  # not used to tune the defaults

NETWORKS = ("asia", "sachs", "child", "alarm", "insurance", "hepar2", "win95pts", "hailfinder", "andes", "pigs")
MIXED_DATASETS = {
    "alarm, clusters of noise 0.25": clustered("alarm", 5000, sd=0.25),
    "alarm, clusters of noise 0.5": clustered("alarm", 5000, sd=0.5),
    "insurance, unequal clusters": clustered("insurance", 5000),
    "linear": simulated(5000, discrete=0.3),
    "curved": simulated(5000, discrete=0.3, effects="curved"),
    "joint effects": simulated(5000, discrete=0.3, effects="joint"),
    "heavy tails": simulated(5000, discrete=0.3, noise="heavy"),
    "exponentiated": simulated(5000, discrete=0.3, recorded="exponential"),
    "rounded": simulated(5000, discrete=0.3, recorded="rounded"),
}
LITERATURE_DATASETS = {  # model classes that other authors use to evaluate their methods
    "wavy": simulated(1000, columns=20, effects="wavy"),
    "wavy, uneven noise": simulated(1000, columns=10, effects="wavy", noise="uneven"),
    "linear, skewed noise": simulated(2000, columns=15, noise="skewed"),
    "curved, exponentiated": simulated(1000, columns=10, effects="curved", recorded="exponential"),
    "counts, ratings and costs": simulated(2000, columns=16, effects="joint", recorded="survey"),
}
SUITES = {
    "discrete": (
        {name: sampled(name, 5000) for name in NETWORKS} | {"alarm, 500 rows": sampled("alarm", 500)},
        {"bnlearn tabu": 2, "tetrad boss-bdeu": None, "tetrad fges-bdeu": None, "pyagrum miic": None},
    ),
    "mixed": (
        MIXED_DATASETS,
        {"tetrad boss-dg": 1, "tetrad boss-basis": None, "bnlearn tabu-binned": None, "pyagrum miic-binned": None},
    ),
    "outside": (LITERATURE_DATASETS, {"tetrad boss-basis": 1, "tetrad boss-sem": None, "causalchange topic": 10}),
    "gaussian": (
        {f"{columns} columns": simulated(2000, columns=columns) for columns in (40, 100)},
        {"flop search": 1, "tetrad boss-sem": None, "bnlearn tabu": None},
    ),
    "missing values": (
        {name: with_gaps(sampled(name, 5000), 0.1) for name in ("child", "insurance")},
        {"bnlearn structural-em": 20},
    ),
}


def run(bench: Bench) -> None:
    for suite, (datasets, peers) in SUITES.items():
        for name, dataset in datasets.items():
            if bench.is_selected(case := f"{suite}: {name}"):
                bench.benchmark_learner(case, *disguise(*dataset(SEED), seed=SEED), peers=peers)

    loaders = {"Tennessee Eastman": hb.datasets.tennessee_eastman, "refinery": hb.datasets.refinery}
    for name, load_table in loaders.items():
        if bench.is_selected(case := f"series: {name}"):
            bench.benchmark_learner(case, load_table(), None, peers={})
    if bench.is_selected(case := "tall: alarm, 1,000,000 rows"):
        bench.benchmark_learner(case, *disguise(*sampled("alarm", 1_000_000)(SEED)), peers={"bnlearn hc": 10})
    if bench.is_selected(case := "tall: curved, 1,000,000 rows"):
        bench.benchmark_learner(case, *disguise(*simulated(1_000_000, effects="curved")(SEED)), peers={})
    if bench.is_selected(case := "wide: curved, 200 columns"):
        bench.benchmark_learner(case, *disguise(*simulated(5000, columns=200, effects="curved")(SEED)), peers={})
    if bench.is_selected(case := "wide: alarm tiled to 1,998 columns"):
        tiled = hb.tile(hb.datasets.network("alarm"), copies=54)
        bench.benchmark_learner(case, *disguise(*sampled(tiled, 5000)(SEED)), peers={})
