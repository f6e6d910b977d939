"""Compiled kernels, and the types of arrays that give each its one signature.

numba takes a third of a second to import, so it waits until something needs it.
"""

from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any, ParamSpec, TypeVar

import numpy as np
from numpy.typing import NDArray

# Each is contiguous, with the number of axes given.
Floats = Annotated[NDArray[np.float64], 1]
Floats2 = Annotated[NDArray[np.float64], 2]
Floats3 = Annotated[NDArray[np.float64], 3]
Singles = Annotated[NDArray[np.float32], 1]
Singles2 = Annotated[NDArray[np.float32], 2]
Bytes2 = Annotated[NDArray[np.uint8], 2]
Ints = Annotated[NDArray[np.int32], 1]
Longs = Annotated[NDArray[np.int64], 1]
Longs2 = Annotated[NDArray[np.int64], 2]
# Unsigned indices spare the hottest loops numba's test for a negative index.
Indices = Annotated[NDArray[np.uint32], 1]
Indices2 = Annotated[NDArray[np.uint32], 2]
Flags = Annotated[NDArray[np.bool_], 1]
Flags2 = Annotated[NDArray[np.bool_], 2]
Flags3 = Annotated[NDArray[np.bool_], 3]

_P = ParamSpec("_P")
_R = TypeVar("_R")

_sources: list[Callable[..., Any]] = []
_loaded: dict[Callable[..., Any], Any] = {}


def kernel(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Compile a function that Python calls. It releases the GIL."""
    _sources.append(function)

    @wraps(function)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        if function not in _loaded:
            from genevalcli.compiler import load

            load(function, _sources, _loaded)
        return _loaded[function](*args, **kwargs)

    return call


def helper(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Compile a function that only kernels call, into each of its callers."""
    return inner(function, forceinline=True)


def inner(function: Callable[_P, _R], forceinline: bool = False) -> Callable[_P, _R]:
    """Like `helper`, but left as a call, which is quicker to compile."""
    from genevalcli.compiler import without_allocation

    return without_allocation(function, forceinline)
