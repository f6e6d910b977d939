"""SciPy's BLAS and LAPACK, callable from kernels without the GIL.

The routines take Fortran's arguments by value, and an array stands for its first element.
Symbols are bound by name, not by address, so that the kernels can be cached.
"""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic

UPPER, LEFT, RIGHT, PLAIN, TRANSPOSED, NON_UNIT = (ord(letter) for letter in "ULRNTN")


def _routine(library: str, name: str) -> Any:
    symbol = f"geneval_{name}"
    binding.add_symbol(symbol, get_cython_function_address(f"scipy.linalg.cython_{library}", name))

    def generate(context: Any, builder: Any, signature: Any, packed: Any) -> None:
        pointers = []
        values = cgutils.unpack_tuple(builder, packed[0])
        for kind, value in zip(signature.args[0], values, strict=True):
            if isinstance(kind, types.Array):
                pointer = context.make_array(kind)(context, builder, value).data
            else:
                wanted = types.float64 if isinstance(kind, types.Float) else types.int32
                pointer = cgutils.alloca_once_value(
                    builder, context.cast(builder, value, kind, wanted)
                )
            pointers.append(builder.bitcast(pointer, cgutils.voidptr_t))
        prototype = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t] * len(pointers))
        builder.call(cgutils.get_or_insert_function(builder.module, prototype, symbol), pointers)

    @intrinsic
    def call(typing_context: Any, *arguments: Any) -> Any:
        return types.void(types.StarArgTuple.from_types(arguments)), generate

    return call


dgemm = _routine("blas", "dgemm")
dtrsm = _routine("blas", "dtrsm")
dpotrf = _routine("lapack", "dpotrf")
dpotri = _routine("lapack", "dpotri")
