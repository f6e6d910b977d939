"""What numba is told of the kernels, and when they are compiled."""

import logging
import os
import pickle
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from pkgutil import walk_packages
from typing import Any, get_args

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, event
from numba.extending import intrinsic

from genevalcli.kernel_cache import cache_folder, enable_caching, sole_compiler

Function = Callable[..., Any]

_OPTIONS = {"error_model": "numpy", "fastmath": {"contract", "reassoc", "nsz", "arcp"}}
_PLAIN_TYPES = {
    int: types.int64,
    float: types.float64,
    bool: types.boolean,
    np.random.Generator: types.NumPyRandomGeneratorType("NumPyRandomGeneratorType"),
}

# Kernels in packages of these names wait for their first use, which keeps the first run short.
ON_DEMAND = {"genomic", "markers", "selection", "nonlinear", "serial", "segregation", "qtl"}

log = logging.getLogger(__name__)
_loading = threading.Lock()


def without_allocation(function: Function, forceinline: bool) -> Any:
    """It can then go without reference counts, which are atomic."""
    options = {"forceinline": forceinline, "_nrt": False, "no_cpython_wrapper": True}
    return numba.njit(no_cfunc_wrapper=True, **options, **_OPTIONS)(function)


@intrinsic
def prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    """Start fetching an entry, counted along the array's memory. It may lie outside the array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        offset = context.cast(builder, arguments[1], signature.args[1], types.int64)
        address = builder.bitcast(builder.gep(data, [offset]), cgutils.voidptr_t)
        options = [cgutils.int32_t(one) for one in (0, 3, 1)]  # to read, to keep, of data
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        fetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(fetch, [address, *options])

    return types.void(array, index), generate


class _FirstCompilation(event.Listener):
    """Says that compiling has begun, and takes turns with other processes that share the cache."""

    def __init__(self, turn: ExitStack) -> None:
        self.begun, self._turn = False, turn

    def on_start(self, _: object) -> None:
        if self.begun:
            return
        self.begun = True
        _announce_compiling()
        self._turn.enter_context(sole_compiler())

    def on_end(self, _: object) -> None:
        pass


@cache
def _announce_compiling() -> None:
    log.info(
        "Compiling the numerical kernels. This takes under a minute, %s.",
        "and only once"
        if cache_folder()
        else "on every run until NUMBA_CACHE_DIR names a folder that can be written",
    )


def load(function: Function, sources: list[Function], loaded: dict[Function, Any]) -> None:
    """Add a kernel to `loaded`. Importing a module adds its kernels to `sources`."""
    turn = ExitStack()
    compilation = _FirstCompilation(turn)
    with _loading, turn, event.install_listener("numba:compile", compilation):
        _compile(function, loaded)
        # Do the others now, so that a later run with another method does not wait again.
        if compilation.begun and cache_folder() and not os.environ.get("GENEVAL_DEBUG"):
            for module in walk_packages([str(Path(__file__).parent)], f"{__package__}."):
                if _compiled_at_once(module.name):
                    import_module(module.name)
            for other in sources:
                if _compiled_at_once(other.__module__):
                    _compile(other, loaded)


def _compiled_at_once(module: str) -> bool:
    return ON_DEMAND.isdisjoint(module.split("."))


def _compile(function: Function, loaded: dict[Function, Any]) -> None:
    if function in loaded:
        return
    hints = function.__annotations__
    signature = tuple(_numba_type(hints[name]) for name in hints if name != "return")
    jit = numba.njit(nogil=True, no_cfunc_wrapper=True, **_OPTIONS)
    dispatcher = jit(function)
    enable_caching(dispatcher)
    try:
        dispatcher.compile(signature)
    except (OSError, EOFError, pickle.UnpicklingError):  # The cache is full, or damaged.
        if not dispatcher.signatures:
            with suppress(OSError):
                dispatcher.recompile()  # With nothing compiled, this only empties its cache.
            dispatcher = jit(function)
            dispatcher.compile(signature)
    dispatcher.disable_compile()
    loaded[function] = dispatcher


def _numba_type(hint: Any) -> Any:
    if hint in _PLAIN_TYPES:
        return _PLAIN_TYPES[hint]
    if hasattr(hint, "_fields"):
        fields = [_numba_type(field) for field in hint.__annotations__.values()]
        return types.BaseTuple.from_types(fields, hint)
    array, axes, *marks = get_args(hint)
    entry = numba.from_dtype(get_args(get_args(array)[1])[0])
    return types.Array(entry, axes, "C", readonly="read-only" in marks)
