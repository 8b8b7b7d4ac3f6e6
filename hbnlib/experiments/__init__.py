"""Experiments over grids of data sets, learners and seeds, with time and memory limits."""

from hbnlib.experiments.generators import clustered, simulated, with_gaps
from hbnlib.experiments.grid import run
from hbnlib.experiments.learners import Learner
from hbnlib.experiments.samples import disguise, hardware, mistakes, sampled
from hbnlib.experiments.summaries import means, plot, speedups, summary, verdict

__all__ = [
    "Learner",
    "clustered",
    "disguise",
    "hardware",
    "means",
    "mistakes",
    "plot",
    "run",
    "sampled",
    "simulated",
    "speedups",
    "summary",
    "verdict",
    "with_gaps",
]
