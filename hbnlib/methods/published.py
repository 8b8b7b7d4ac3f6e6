"""Re-exports the papers' methods, because a lazily loaded package can export only from its own modules."""

from hbnlib.papers.qi2018 import BNSvo as BNSvo
from hbnlib.papers.wang2007_method import Wang2007 as Wang2007
