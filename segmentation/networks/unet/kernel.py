"""Sparse convolution on the CPU, without PyTorch. Its sums run in one fixed order, whatever the thread count."""

from collections.abc import Callable
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from phytoscan.core.jit import kernel
from phytoscan.core.threads import parallel_map, parallel_ranges

LANES = 16  # Output widths are multiples of this.
_ROWS = 6  # Six sums of 16 lanes fit the registers of AVX2 as well as those of AVX-512.
_COLUMNS, _TILE = 8, 192


def convolve(
    x: np.ndarray,
    table: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray | None = None,
    add: np.ndarray | None = None,
    floor: float = -np.inf,
) -> np.ndarray:
    """`bias + add + sum of x[table[:, k]] @ weight[k]`, leaving out entries of -1, and no less than `floor`.

    `x` is (M, A) and `table` (N, K) int32; `weight` (K, A, B), `bias` (B,), `add` and the result (N, B) are float32.
    """
    if weight.shape[:2] != (table.shape[1], x.shape[1]) or weight.shape[2] % LANES:
        raise ValueError(f"weights {weight.shape} do not fit features {x.shape} and a table {table.shape}")
    result = np.empty((len(table), weight.shape[2]), np.float32)
    arrays = _plain(x, weight, np.zeros(result.shape[1]) if bias is None else bias, result[:0] if add is None else add)
    table = np.ascontiguousarray(table)
    parallel_ranges(_convolve, len(table), table, *arrays, np.float32(floor), result, grain=2 * _TILE)
    return result


def weight_gradient(x: np.ndarray, table: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """(K, A, B): the gradient of `convolve`'s weight, from that of its result (N, B). A is a multiple of 8."""
    if x.shape[1] % _COLUMNS or gradient.shape[1] % LANES or len(gradient) != len(table):
        raise ValueError(f"features {x.shape} and a gradient {gradient.shape} do not fit a table {table.shape}")
    table = np.ascontiguousarray(table)
    arrays, edges = _plain(x, gradient), np.linspace(0, len(table), min(8, 1 + len(table) // 3000) + 1).astype(int)
    return reduce(np.add, parallel_map(lambda span: _weight_gradient(*span, table, *arrays), pairwise(edges)))


def _plain(*arrays: np.ndarray) -> list[np.ndarray]:
    return [np.require(array, np.float32, ["C", "W"]) for array in arrays]


def _accumulate(builder: Any, targets: list[Any], count: Any, operands: Callable[[Any], tuple[Any, list[Any]]]) -> None:
    """Emit `count` steps that each add a number times one vector to each of the 16-lane vectors at `targets`.

    `operands(step)` gives the addresses of that vector and of the numbers. Numba's vectoriser would keep such sums in
    memory; spelt as LLVM vectors, they stay in registers.
    """
    vector, zero = ir.VectorType(ir.FloatType(), LANES), ir.IntType(32)(0)
    signature = ir.FunctionType(vector, [vector] * 3)
    fused = cgutils.get_or_insert_function(builder.module, signature, f"llvm.fmuladd.v{LANES}f32")
    targets = [builder.bitcast(target, vector.as_pointer()) for target in targets]
    totals = [cgutils.alloca_once_value(builder, builder.load(target, align=4)) for target in targets]
    with cgutils.for_range(builder, count) as loop:
        shared, numbers = operands(loop.index)
        shared = builder.load(builder.bitcast(shared, vector.as_pointer()), align=4)
        for number, total in zip(numbers, totals, strict=True):
            value = builder.insert_element(vector(None), builder.load(number), zero)
            spread = builder.shuffle_vector(value, value, ir.VectorType(zero.type, LANES)(None))
            builder.store(builder.call(fused, [spread, shared, builder.load(total)]), total)
    for target, total in zip(targets, totals, strict=True):
        builder.store(builder.load(total), target, align=4)


def _address(builder: Any, matrix: Any, row: Any, column: Any, skip: int = 0) -> Any:
    """Of `matrix[row, column + skip]`, for a C-contiguous one."""
    start = builder.add(builder.mul(row, builder.extract_value(matrix.shape, 1)), column)
    return builder.gep(builder.gep(matrix.data, [start]), [row.type(skip)])


def _arrays(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    return [
        context.make_array(kind)(context, builder, value)
        for kind, value in zip(signature.args[:4], values, strict=False)
    ]


@intrinsic
def _add_products(typing: Any, sums: Any, x: Any, weight: Any, pairs: Any, first: Any, lane: Any) -> Any:
    """`sums[i, lane:lane + 16] += x[j] @ weight[:, lane:lane + 16]` for the six pairs (i, j) from `first` on."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        (sums, x, weight, pairs), (first, lane) = _arrays(context, builder, signature, values), values[4:]
        rows = [builder.load(_address(builder, pairs, first, first.type(0), skip)) for skip in range(2 * _ROWS)]

        def operands(step: Any) -> tuple[Any, list[Any]]:
            return _address(builder, weight, step, lane), [_address(builder, x, row, step) for row in rows[1::2]]

        targets = [_address(builder, sums, row, lane) for row in rows[::2]]
        _accumulate(builder, targets, builder.extract_value(x.shape, 1), operands)

    return types.void(sums, x, weight, pairs, types.intp, types.intp), build


@intrinsic
def _add_outer(typing: Any, sums: Any, x: Any, gradient: Any, pairs: Any, count: Any, column: Any, lane: Any) -> Any:
    """Add `outer(x[j], gradient[i])` over `count` pairs (i, j) to `sums[column:column + 8, lane:lane + 16]`."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        (sums, x, gradient, pairs), (count, column, lane) = _arrays(context, builder, signature, values), values[4:]

        def operands(step: Any) -> tuple[Any, list[Any]]:
            i, j = (builder.load(_address(builder, pairs, step, step.type(side))) for side in (0, 1))
            return _address(builder, gradient, i, lane), [_address(builder, x, j, column, n) for n in range(_COLUMNS)]

        targets = [_address(builder, sums, builder.add(column, column.type(n)), lane) for n in range(_COLUMNS)]
        _accumulate(builder, targets, count, operands)

    return types.void(sums, x, gradient, pairs, types.intp, types.intp, types.intp), build


@kernel(inline="always")
def _list_pairs(table: np.ndarray, offset: int, pairs: np.ndarray) -> int:
    """Fill `pairs` with each row that has an entry in one column of the table, and that entry. Give their number."""
    count = 0
    for row in range(len(table)):
        pairs[count, 0], pairs[count, 1] = row, table[row, offset]
        count += table[row, offset] >= 0
    return count


@kernel
def _convolve(
    start: int,
    stop: int,
    table: np.ndarray,
    x: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray,
    add: np.ndarray,
    floor: np.float32,
    result: np.ndarray,
) -> None:
    width = len(bias)
    # The extra row of sums takes the pairs that fill up the last six.
    sums, pairs = np.zeros((_TILE + 1, width), np.float32), np.empty((_TILE + _ROWS, 2), np.intp)
    for top in range(start, stop, _TILE):
        rows = min(_TILE, stop - top)
        tile = table[top : top + rows]
        for row in range(rows):
            for column in range(width):
                sums[row, column] = bias[column]
        for offset in range(table.shape[1]):
            count, matrix = _list_pairs(tile, offset, pairs), weight[offset]
            for spare in range(count, count + _ROWS):
                pairs[spare, 0], pairs[spare, 1] = _TILE, 0
            for first in range(0, count, _ROWS):
                for lane in range(0, width, LANES):
                    _add_products(sums, x, matrix, pairs, first, lane)
        flat, out, extra = sums.reshape(-1), result[top : top + rows].reshape(-1), add[top : top + rows].reshape(-1)
        for index in range(len(extra)):
            flat[index] += extra[index]
        for index in range(len(out)):
            out[index] = max(flat[index], floor)


@kernel
def _weight_gradient(start: int, stop: int, table: np.ndarray, x: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    sums, pairs = np.zeros((table.shape[1], x.shape[1], gradient.shape[1]), np.float32), np.empty((_TILE, 2), np.intp)
    for top in range(start, stop, _TILE):
        tile, part = table[top : min(top + _TILE, stop)], gradient[top:]
        for offset in range(table.shape[1]):
            count, matrix = _list_pairs(tile, offset, pairs), sums[offset]
            for column in range(0, x.shape[1], _COLUMNS):
                for lane in range(0, gradient.shape[1], LANES):
                    _add_outer(matrix, x, part, pairs, count, column, lane)
    return sums
