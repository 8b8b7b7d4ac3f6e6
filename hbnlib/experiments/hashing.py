"""Hashes of code and data, used as cache keys for the results of trials."""

import hashlib
import pickle
import sys
import sysconfig
from collections.abc import Iterator
from importlib.metadata import distributions
from pathlib import Path
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import pandas as pd

from hbnlib.utils.provenance import PACKAGE_DIRECTORY, hash_source_code


def hash_table(table: pd.DataFrame) -> str:
    """Hash the values, column names, dtypes and category order of `table`."""
    schema = [(name, str(dtype), list(getattr(dtype, "categories", ()))) for name, dtype in table.dtypes.items()]
    row_hashes = pd.util.hash_pandas_object(table, index=False).to_numpy().tobytes()
    return hashlib.sha256(repr(schema).encode() + row_hashes).hexdigest()[:16]


def hash_installed_code() -> str:
    """Hash hbnlib's source files and the versions of all installed packages."""
    versions = sorted({f"{package.name} {package.version}" for package in distributions()})
    return hash_object([hash_source_code(), versions])


def hash_object(obj: Any) -> str:
    """Hash `obj`, including the bytecode of user-defined functions and the globals that they reference.

    Installed code is hashed by name only. Files that a function reads, or imports in its body, are not included.

    >>> def scaled(factor):
    ...     return lambda x: factor * x
    >>> hash_object(scaled(2)) == hash_object(scaled(2)), hash_object(scaled(2)) == hash_object(scaled(3))
    (True, False)
    """
    hasher = hashlib.sha256()
    _CodePickler(SimpleNamespace(write=hasher.update)).dump(obj)
    return hasher.hexdigest()[:32]


class _CodePickler(pickle.Pickler):
    """A pickler that serializes user code by value, not by reference. Its output is hashed and never loaded."""

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, CodeType):  # omit co_filename, which differs between notebook sessions
            state: Any = obj.co_code, obj.co_consts, obj.co_names, obj.co_varnames, obj.co_exceptiontable
        elif isinstance(obj, ModuleType):
            state = obj.__name__ if _is_installed(obj) else Path(str(obj.__file__)).read_bytes()
        elif isinstance(obj, FunctionType):
            state = _get_function_state(obj)
        elif isinstance(obj, type) and not _is_installed(sys.modules.get(obj.__module__)):
            state = obj.__bases__, _get_class_state(obj)
        else:
            return NotImplemented
        # pickle memoizes an object before it serializes the state, so this form supports recursive functions.
        return list, (), [state]


def _get_function_state(function: FunctionType) -> tuple[Any, ...]:
    closure_values = [cell.cell_contents for cell in function.__closure__ or ()]
    if _is_installed(sys.modules.get(function.__globals__.get("__name__", ""))):
        return function.__module__, function.__qualname__, closure_values
    referenced_globals = {
        name: function.__globals__[name]
        for name in _iter_referenced_names(function.__code__)
        if name in function.__globals__
    }
    return function.__code__, function.__defaults__, function.__kwdefaults__, closure_values, referenced_globals


def _get_class_state(cls: type) -> dict[str, Any]:
    """Return the methods and data attributes of `cls`, without the metadata that Python and dataclasses add."""
    members = {
        name: getattr(member, "__func__", getattr(member, "fget", member))
        for name, member in vars(cls).items()
        if name != "__annotate_func__"  # its closure holds the entire class namespace
    }
    return {
        name: member
        for name, member in members.items()
        if isinstance(member, FunctionType) or not (name.startswith(("__", "_abc")) or hasattr(member, "__get__"))
    }


def _iter_referenced_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_referenced_names(constant)


def _is_installed(module: ModuleType | None) -> bool:
    if module is None or module.__name__ == "__main__":
        return False
    if not (file := getattr(module, "__file__", None)):
        return True  # built into Python
    path = Path(file)
    library_directories = (PACKAGE_DIRECTORY, Path(sysconfig.get_path("stdlib")))
    return bool({"site-packages", "dist-packages"} & set(path.parts)) or any(
        map(path.is_relative_to, library_directories)
    )
