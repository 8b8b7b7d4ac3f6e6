from . import datasets as datasets
from . import experiments as experiments
from . import methods as methods
from . import plots as plots
from . import priors as priors
from . import scores as scores
from .graphs.distance import compare as compare
from .graphs.dot import to_dot as to_dot
from .graphs.equivalence import equivalence_class as equivalence_class
from .graphs.equivalence import extend_to_dag as extend_to_dag
from .graphs.knowledge import Knowledge as Knowledge
from .graphs.separation import d_separated as d_separated
from .learning.dependence import independence_test as independence_test
from .learning.dependence import mutual_information as mutual_information
from .learning.fitting import fit as fit
from .learning.posterior import structure_posterior as structure_posterior
from .learning.result import Result as Result
from .learning.scoring import score as score
from .learning.structure import learn as learn
from .networks.files import load as load
from .networks.network import Network as Network
from .networks.tiling import tile as tile
from .resampling import bootstrap as bootstrap
from .tables.binning import discretize as discretize
from .tables.reading import read_table as read_table

__version__: str
