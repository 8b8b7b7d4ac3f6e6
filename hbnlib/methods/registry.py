"""The registry of the method names that `hb.learn` accepts."""

from collections.abc import Callable

from hbnlib import methods
from hbnlib.methods.base import Method
from hbnlib.utils.validation import check_choice

# Factories, so that resolving a name imports only the module of that method.
_METHOD_FACTORIES: dict[str, Callable[[], Method]] = {
    "auto": lambda: methods.Auto(),
    "order": lambda: methods.Order(),
    "hc": lambda: methods.HillClimbing(),
    "tabu": lambda: methods.Tabu(),
    "exhaustive": lambda: methods.Exhaustive(),
    "chow-liu": lambda: methods.ChowLiu(),
    "pc": lambda: methods.PC(stable=False),
    "pc-stable": lambda: methods.PC(),
    "mmhc": lambda: methods.MMHC(),
    "bnsvo": lambda: methods.BNSvo(),
    "ibnsvo": lambda: methods.BNSvo(improved=True),
    "wang2007": lambda: methods.Wang2007(),
    "wang2007-repaired": lambda: methods.Wang2007.repaired(),
}
NAMES = tuple(_METHOD_FACTORIES)


def resolve_method(method: str | Method) -> Method:
    """Return `method` if it is an instance, or else the method of that name with its default options."""
    if isinstance(method, Method):
        return method
    if isinstance(method, type) and issubclass(method, Method):
        raise ValueError(f"Pass an instance, {method.__name__}(), and not the class.")
    check_choice("method", method, NAMES)
    return _METHOD_FACTORIES[method]()
