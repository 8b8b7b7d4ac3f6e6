from hbnlib.methods.registry import METHOD_NAMES as METHOD_NAMES
from hbnlib.papers.qi2018 import BNSvo as BNSvo
from hbnlib.papers.wang2007 import Wang2007 as Wang2007

from .auto import Auto as Auto
from .base import Found as Found
from .base import Method as Method
from .base import Problem as Problem
from .base import Stop as Stop
from .constraint import MMHC as MMHC
from .constraint import PC as PC
from .scored import ChowLiu as ChowLiu
from .scored import Exhaustive as Exhaustive
from .scored import HillClimbing as HillClimbing
from .scored import Order as Order
from .scored import ScoredMethod as ScoredMethod
from .scored import Tabu as Tabu
