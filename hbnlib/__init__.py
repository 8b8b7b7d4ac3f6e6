"""Learn Bayesian networks from tables of mixed discrete and continuous columns."""

import lazy_loader

__version__ = "0.3.0"

# The public names are listed in __init__.pyi. Each is imported on first use, to keep the import time short.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
