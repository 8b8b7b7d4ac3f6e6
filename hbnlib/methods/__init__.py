"""The structure learners, each a frozen dataclass of typed options. Pass one as `hb.learn(table, method=...)`."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
