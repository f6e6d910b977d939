"""Dense algebra for kernels, on the leading corner of small work arrays."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from genevalcli.compiled import Floats2, helper


@intrinsic(prefer_literal=True)
def stack_space(typing_context: Any, size: Any) -> Any:
    """Room for a constant number of floats, which the compiler can keep in registers."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return cgutils.alloca_once(
            builder, context.get_data_type(types.float64), size.literal_value
        )

    return types.CPointer(types.float64)(size), generate


@intrinsic
def short_loops(typing_context: Any) -> Any:
    """Keep the compiler from vectorising the calling function, whose loops are short."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.function.attributes.add("optsize")

    return types.void(), generate


@intrinsic
def _add_four(typing_context: Any, to: Any, at: Any, scale: Any, source: Any, other: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        four = ir.VectorType(ir.DoubleType(), 4)

        def address(array: int) -> Any:
            data = context.make_array(signature.args[array])(
                context, builder, arguments[array]
            ).data
            return builder.bitcast(builder.gep(data, [arguments[array + 1]]), four.as_pointer())

        scales = four(None)
        for lane in range(4):
            scales = builder.insert_element(scales, arguments[2], ir.IntType(32)(lane))
        fused = ("contract",)
        product = builder.fmul(scales, builder.load(address(3), align=8), flags=fused)
        total = builder.fadd(builder.load(address(0), align=8), product, flags=fused)
        builder.store(total, address(0), align=8)

    return types.void(to, types.int64, types.float64, source, types.int64), generate


@helper
def add_row(to: Floats2, row: int, scale: float, source: Floats2, other: int) -> None:
    """to[row] += scale * source[other], four at a time. The compiler's own way needs sixteen."""
    short_loops()
    count = to.shape[1]
    for at in range(0, count - 3, 4):
        _add_four(to, row * count + at, scale, source, other * count + at)
    for at in range(count & -4, count):
        to[np.uint64(row), np.uint64(at)] += scale * source[np.uint64(other), np.uint64(at)]


@helper
def cholesky_in_place(matrix: Floats2, size: int) -> None:
    """Replace the lower triangle by its factor, with each diagonal entry's reciprocal."""
    for i in range(size):
        for j in range(i + 1):
            total = matrix[i, j]
            for k in range(j):
                total -= matrix[i, k] * matrix[j, k]
            matrix[i, j] = total * matrix[j, j] if j < i else 1 / np.sqrt(total)


@helper
def forward_in_place(factor: Floats2, rows: Floats2, row: int, size: int) -> None:
    """Apply L⁻¹ to one row of `rows`."""
    for i in range(size):
        total = rows[row, i]
        for j in range(i):
            total -= factor[i, j] * rows[row, j]
        rows[row, i] = total * factor[i, i]


@helper
def backward_in_place(factor: Floats2, rows: Floats2, row: int, size: int) -> None:
    """Apply L'⁻¹ to one row of `rows`."""
    for i in range(size - 1, -1, -1):
        total = rows[row, i]
        for j in range(i + 1, size):
            total -= factor[j, i] * rows[row, j]
        rows[row, i] = total * factor[i, i]


@helper
def invert_into(matrix: Floats2, size: int, inverse: Floats2) -> None:
    """Invert a positive definite matrix, which is left holding its factor."""
    cholesky_in_place(matrix, size)
    for row in range(size):
        for column in range(size):
            inverse[row, column] = 1.0 if row == column else 0.0
        forward_in_place(matrix, inverse, row, size)
        backward_in_place(matrix, inverse, row, size)
