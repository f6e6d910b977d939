"""Compiled kernels: one signature each, taken from the annotations, and cached on disk."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from importlib import import_module
from pathlib import Path
from pkgutil import walk_packages
from typing import Annotated, Any, ParamSpec, TypeVar, get_args

import numba
import numpy as np
from numba import types
from numba.core import event
from numpy.typing import NDArray

Floats = Annotated[NDArray[np.float64], types.float64[::1]]
Floats2 = Annotated[NDArray[np.float64], types.float64[:, ::1]]
Floats3 = Annotated[NDArray[np.float64], types.float64[:, :, ::1]]
Ints = Annotated[NDArray[np.int32], types.int32[::1]]
Longs = Annotated[NDArray[np.int64], types.int64[::1]]
Longs2 = Annotated[NDArray[np.int64], types.int64[:, ::1]]
# Unsigned indices spare the hottest loops numba's test for a negative index.
Indices = Annotated[NDArray[np.uint32], types.uint32[::1]]
Indices2 = Annotated[NDArray[np.uint32], types.uint32[:, ::1]]
Flags = Annotated[NDArray[np.bool_], types.boolean[::1]]
Flags2 = Annotated[NDArray[np.bool_], types.boolean[:, ::1]]
Flags3 = Annotated[NDArray[np.bool_], types.boolean[:, :, ::1]]

_P = ParamSpec("_P")
_R = TypeVar("_R")
_OPTIONS = {"error_model": "numpy", "fastmath": {"contract", "reassoc", "nsz", "arcp"}}
_PLAIN_TYPES = {
    int: types.int64,
    float: types.float64,
    bool: types.boolean,
    np.random.Generator: types.NumPyRandomGeneratorType("NumPyRandomGeneratorType"),
}

log = logging.getLogger(__name__)
_sources: list[Callable[..., Any]] = []
_loaded: dict[Callable[..., Any], Any] = {}
_loading = threading.Lock()


def kernel(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Compile a function that Python calls. It releases the GIL."""
    _sources.append(function)

    @wraps(function)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        if function not in _loaded:
            _load(function)
        return _loaded[function](*args, **kwargs)

    return call


def helper(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Compile a function that only kernels call, into each of its callers."""
    # A helper allocates nothing, so it can go without reference counts, which are atomic.
    options = {"forceinline": True, "_nrt": False, "no_cpython_wrapper": True}
    return numba.njit(no_cfunc_wrapper=True, **options, **_OPTIONS)(function)


class _CompilationNotice(event.Listener):
    compiling = False

    def on_start(self, _: object) -> None:
        if not self.compiling:
            log.info("Compiling the numerical kernels. This takes under a minute, and only once.")
        self.compiling = True

    def on_end(self, _: object) -> None:
        pass


def _load(function: Callable[..., Any]) -> None:
    notice = _CompilationNotice()
    with _loading, event.install_listener("numba:compile", notice):
        _compile(function)
        # Do them all now, so that a later run with another method does not wait again.
        if notice.compiling:
            for module in walk_packages([str(Path(__file__).parent)], f"{__package__}."):
                import_module(module.name)
            for other in _sources:
                _compile(other)


def _compile(function: Callable[..., Any]) -> None:
    if function in _loaded:
        return
    dispatcher = numba.njit(nogil=True, no_cfunc_wrapper=True, **_OPTIONS)(function)
    with suppress(RuntimeError):  # Raised when no folder can be written.
        dispatcher.enable_caching()
    hints = function.__annotations__
    dispatcher.compile(tuple(_numba_type(hints[name]) for name in hints if name != "return"))
    dispatcher.disable_compile()
    _loaded[function] = dispatcher


def _numba_type(hint: Any) -> Any:
    if hint in _PLAIN_TYPES:
        return _PLAIN_TYPES[hint]
    if hasattr(hint, "_fields"):
        fields = [_numba_type(field) for field in hint.__annotations__.values()]
        return types.BaseTuple.from_types(fields, hint)
    return get_args(hint)[1]
