"""Compilation and caching of numba kernels.

Kernels are serial (numba's parallel mode crashes after a fork) and release the GIL, so threads can share them.
"""

import ctypes
import hashlib
import os
import pickle
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import wraps
from pathlib import Path
from typing import Any, Literal, NoReturn

import numba
import numpy as np
import platformdirs
from llvmlite import ir
from numba.core import caching, cgutils, event
from numba.core.cpu import CPUContext
from numba.core.types import Type
from numba.core.typing import Signature

from hbnlib.utils.control import get_progress_stream, is_interactive

_numba: Any = numba  # its type stubs lack the settings and options used here

type _Intrinsic = tuple[Signature, Callable[..., ir.Value]]  # a signature and its code generator
# Subpackages that hold no kernel and no constant of one, so that an edit to them recompiles nothing.
UNCOMPILED_PACKAGES = {"api", "causal", "cli", "experiments", "io", "plots", "reports", "timeseries"}


def _create_cache_directory() -> str | None:
    """Create a directory named after a hash of the source code. Return None if it is not writable.

    numba's own key covers only a kernel's file, so it would miss an edit to a callee or a constant in another file.
    """
    package = Path(__file__).parents[1]
    key = hashlib.sha256()
    for path in sorted(package.rglob("*.py")):
        if path.relative_to(package).parts[0] not in UNCOMPILED_PACKAGES:
            key.update(path.read_bytes())
    directory = Path(_numba.config.CACHE_DIR or platformdirs.user_cache_dir("hbnlib"), key.hexdigest()[:16])
    with suppress(OSError):
        directory.mkdir(parents=True, exist_ok=True)
    return str(directory) if os.access(directory, os.W_OK) else None


CACHE_DIRECTORY = _create_cache_directory()


class _RecoveringCache(caching.FunctionCache):
    """Treats an empty or truncated cache file, as left by a crash or a full disk, as a cache miss."""

    def load_overload(self, sig: object, target_context: object) -> object:
        try:
            return super().load_overload(sig, target_context)
        except EOFError, pickle.UnpicklingError:
            self.flush()  # rewrites the index, which is read again when the recompiled kernel is saved
            return None


def jit[Function: Callable[..., Any]](
    *,
    allocates: bool = False,
    reassociate: bool = False,
    internal: bool = False,
    inline: Literal["llvm", "numba"] | None = None,
) -> Callable[[Function], Function]:
    """Return a decorator that compiles a serial kernel, which releases the GIL and is cached on disk.

    Parameters
    ----------
    allocates
        Whether the function creates arrays. Otherwise reference counting, which would outweigh a short loop, is off.
    reassociate
        Whether floating-point sums may be reordered, which lets them be vectorized.
    internal
        Whether only compiled code calls it. That saves compiling the conversion of Python arguments.
    inline
        "llvm" inlines a small function whose call would cost more than its work. "numba" inlines before type
        inference, for a function that returns a view, or that would compile its callees twice.
    """
    options = {
        "nogil": True,
        "error_model": "numpy",
        "fastmath": {"reassoc"} if reassociate else False,
        "inline": "always" if inline == "numba" else "never",
        "forceinline": inline == "llvm",  # always given, or a callee would inherit it from its caller
        "_nrt": allocates,
        "no_cfunc_wrapper": True,
        "no_cpython_wrapper": internal,
    }

    def decorate(function: Function) -> Any:
        if _numba.config.DISABLE_JIT:
            return function
        dispatcher = _numba.njit(function, **options)
        if CACHE_DIRECTORY is not None:
            _enable_cache(dispatcher)
        return _forbid_python_calls(dispatcher) if internal else dispatcher

    return decorate


def _enable_cache(dispatcher: Any) -> None:
    # numba reads the setting when it creates a cache; other libraries' kernels keep their own directory.
    original_directory = _numba.config.CACHE_DIR
    _numba.config.CACHE_DIR = CACHE_DIRECTORY
    try:
        dispatcher._cache = _RecoveringCache(dispatcher.py_func)  # `cache=True` sets this attribute to the base class
    finally:
        _numba.config.CACHE_DIR = original_directory


def _forbid_python_calls(dispatcher: Any) -> Callable[..., NoReturn]:
    """Return a proxy that numba types as `dispatcher`. A call from Python raises TypeError instead of crashing."""

    @wraps(dispatcher.py_func)
    def raise_type_error(*arguments: object) -> NoReturn:
        raise TypeError(f"{dispatcher.__name__} is compiled with internal=True, so only compiled code can call it.")

    # The type holds only a weak reference to the dispatcher.
    vars(raise_type_error).update(compiled=dispatcher, _numba_type_=_numba.typeof(dispatcher))
    return raise_type_error


def _generate_noinline(typing_context: object) -> _Intrinsic:
    def generate(
        context: CPUContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        builder.function.attributes.add("noinline")
        return context.get_dummy_value()

    return _numba.types.none(), generate


# A kernel that calls this is never inlined. Inside a large caller, its loops would spill registers.
prevent_inlining: Any = (lambda: None) if _numba.config.DISABLE_JIT else _numba.extending.intrinsic(_generate_noinline)


def _call_python_uncompiled(address: int) -> None:
    ctypes.cast(int(address), ctypes.py_object).value()


def _generate_python_call(typing_context: object, address: Type) -> _Intrinsic:
    def generate(
        context: CPUContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        python = context.get_python_api(builder)
        gil = python.gil_ensure()
        result = python.call_function_objargs(builder.inttoptr(arguments[0], python.pyobj), [])
        python.decref(result)  # a no-op for NULL
        python.gil_release(gil)
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, result)):
            context.call_conv.return_exc(builder)
        return context.get_dummy_value()

    return _numba.types.none(_numba.types.intp), generate


# Calls the Python object at an address from a kernel, without arguments. Exceptions, including KeyboardInterrupt,
# propagate. A ctypes callback would print and ignore them, and `objmode` warns in a `nogil` kernel.
call_python: Any = (
    _call_python_uncompiled if _numba.config.DISABLE_JIT else _numba.extending.intrinsic(_generate_python_call)
)


def to_numpy_scalar[Value](constant: Value) -> Value:
    """Convert `constant` to a numpy scalar, because numba compiles a specialization for each Python literal."""
    return np.array(constant)[()]  # type: ignore[return-value]


class Operation:
    """Single dispatch in compiled code: `call(owner, variable, given, candidates, out)` dispatches on `type(owner)`.

    A search that calls it is written once for all scores, and only the implementation in use is compiled.
    """

    def __init__(self) -> None:
        self._implementations: dict[type, Callable[..., Any]] = {}

        def call(*arguments: Any) -> Any:
            return self._implementations[type(arguments[0])](*arguments)

        def get_implementation_type(types: tuple[Any, ...]) -> Any:
            return _numba.typeof(self._implementations[types[0].instance_class])

        # An `overload` would be shorter, but would compile the body a second time, inside a function of its own.
        @_numba.extending.type_callable(call)
        def create_typer(context: Any) -> Any:
            def typer(owner: Type, variable: Type, given: Type, candidates: Type, out: Type) -> Signature:
                types = tuple(map(_numba.types.unliteral, (owner, variable, given, candidates, out)))
                return get_implementation_type(types).get_call_type(context, types, {})

            return typer

        @_numba.extending.lower_builtin(call, _numba.types.VarArg(_numba.types.Any))
        def generate(
            context: CPUContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
        ) -> ir.Value:
            return context.get_function(get_implementation_type(signature.args), signature)(builder, arguments)

        self.call: Callable[..., Any] = call

    def register[Function: Callable[..., Any]](self, owner: type) -> Callable[[Function], Function]:
        """Return a decorator that registers an internal kernel as the implementation for the `NamedTuple` `owner`."""
        if not owner.__module__.startswith("hbnlib."):
            # The disk cache pickles the class by name, so a process that cannot import it could load no kernel.
            raise ValueError(f"{owner.__name__} must be defined inside the hbnlib package, not in {owner.__module__}.")

        def add_implementation(implementation: Function) -> Function:
            self._implementations[owner] = implementation
            return implementation

        return add_implementation


class _CompilationNotice(event.Listener):
    """Prints a notice at the first compilation in an interactive session, to explain the delay."""

    has_compiled = False

    def on_start(self, compile_event: event.Event) -> None:
        if not self.has_compiled and compile_event.data["dispatcher"].py_func.__module__.startswith("hbnlib."):
            self.has_compiled = True
            if is_interactive():
                notice = "hbnlib is compiling what this call needs. Later calls load it from disk."
                print(notice, file=get_progress_stream())

    def on_end(self, compile_event: event.Event) -> None:
        pass


event.register("numba:compile", _CompilationNotice())
