"""Matrix products for operands too small to repay a BLAS call's packing.

A matrix is a pointer and the distance between its rows. Each product is cut into tiles whose
sums stay in registers.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ntn_core.compiled.simd import (
    I32,
    LANES,
    VECTOR,
    Pointer,
    emit_fma,
    emit_load,
    emit_splat,
    emit_store,
    helper,
    instruction,
    pointer,
    shuffle,
)

_ZERO = ir.Constant(VECTOR, None)
_ROWS = 6 if LANES == 16 else 3  # Of a tile that is four wide. AVX-512 has twice the registers.
_DOTS_BLOCK = 768  # A tile's rows of this length fit the first-level cache.


def _tiles(emit: Any, shapes: list[tuple[int, int]]) -> Any:
    """An intrinsic `tile(rows, columns, operands)` that jumps to the code for that shape."""

    @intrinsic
    def tile(_: Any, rows: Any, columns: Any, operands: Any) -> Any:
        kinds = types.Tuple([pointer if kind == pointer else types.intp for kind in operands])

        def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
            index = values[0].type
            given = cgutils.unpack_tuple(builder, values[2])

            def at(p: Any, *terms: tuple[Any, Any]) -> Any:
                for count, stride in terms:
                    a, b = (index(x) if isinstance(x, int) else x for x in (count, stride))
                    p = builder.gep(p, [builder.mul(a, b)])
                return p

            done = builder.append_basic_block()
            switch = builder.switch(builder.add(builder.shl(values[0], index(3)), values[1]), done)
            for height, width in shapes:
                block = builder.append_basic_block()
                switch.add_case(index(8 * height + width), block)
                builder.position_at_end(block)
                sums = {
                    (i, j): cgutils.alloca_once_value(builder, _ZERO)
                    for i in range(height)
                    for j in range(width)
                }
                emit(builder, at, sums, height, width, *given)
                builder.branch(done)
            builder.position_at_end(done)
            return context.get_dummy_value()

        return types.void(types.intp, types.intp, kinds), generate

    return tile


def _emit_product(builder: Any, at: Any, sums: Any, height: int, width: int, *given: Any) -> None:
    C, ldc, A, a_row, a_column, B, ldb, K, accumulate = given
    with builder.if_then(builder.icmp_signed("!=", accumulate, accumulate.type(0))):
        for (i, j), total in sums.items():
            builder.store(emit_load(builder, at(C, (i, ldc), (j, LANES))), total)
    with cgutils.for_range(builder, K) as loop:
        b = [emit_load(builder, at(B, (loop.index, ldb), (j, LANES))) for j in range(width)]
        for i in range(height):
            a = emit_splat(builder, builder.load(at(A, (loop.index, a_column), (i, a_row))))
            for j in range(width):
                builder.store(emit_fma(builder, a, b[j], builder.load(sums[i, j])), sums[i, j])
    for (i, j), total in sums.items():
        emit_store(builder, at(C, (i, ldc), (j, LANES)), builder.load(total))


def _emit_dots(builder: Any, at: Any, sums: Any, height: int, width: int, *given: Any) -> None:
    C, ldc, A, lda, B, ldb, vectors = given
    with cgutils.for_range(builder, vectors) as loop:
        a = [emit_load(builder, at(A, (i, lda), (loop.index, LANES))) for i in range(height)]
        for j in range(width):
            b = emit_load(builder, at(B, (j, ldb), (loop.index, LANES)))
            for i in range(height):
                builder.store(emit_fma(builder, a[i], b, builder.load(sums[i, j])), sums[i, j])

    def fold(x: Any, y: Any, lanes: list[int], step: int) -> Any:
        partners = [lane + step for lane in lanes]
        return builder.fadd(shuffle(builder, x, y, lanes), shuffle(builder, x, y, partners))

    for i in range(height):  # Four vectors fold into the four lanes of one.
        v = [builder.load(sums[i, min(j, width - 1)]) for j in range(4)]
        if LANES == 16:  # Its halves are added first.
            v = [fold(x, x, list(range(8)), 8) for x in v]
        pairs = [fold(v[j], v[j + 1], [0, 8, 1, 9, 4, 12, 5, 13], 2) for j in (0, 2)]
        halves = fold(pairs[0], pairs[1], [0, 1, 8, 9, 4, 5, 12, 13], 2)
        four, row = fold(halves, halves, [0, 1, 2, 3], 4), at(C, (i, ldc))
        if width == 4:
            emit_store(builder, row, builder.fadd(emit_load(builder, row, four.type), four))
        else:
            for j in range(width):
                cell, value = at(row, (j, 1)), builder.extract_element(four, I32(j))
                builder.store(builder.fadd(builder.load(cell), value), cell)


_product_tile = _tiles(
    _emit_product, [(i, j) for i in range(1, 7) for j in range(1, 5) if i <= _ROWS or j <= 2]
)
_dots_tile = _tiles(_emit_dots, [(i, j) for i in range(1, _ROWS + 1) for j in range(1, 5)])


@helper
def product(
    C: Pointer, ldc: int, A: Pointer, a_row: int, a_column: int, B: Pointer, ldb: int,
    M: int, N: int, K: int, accumulate: int,
) -> None:  # fmt: skip
    """C (M, N) = A (M, K) B (K, N), added to C if `accumulate`. N is a multiple of LANES.

    A has a stride for its columns too, so swapping its strides transposes it.
    """
    if M == 0:
        return
    bands = (M + 5) // 6  # Of nearly equal height: a lone last row would wait on its own sums.
    height, taller = M // bands, M % bands
    step = (4 if M <= _ROWS or _ROWS == 6 else 2) * LANES
    i = 0
    for band in range(bands):
        rows = height + (band < taller)
        for j in range(0, N, step):
            operands = (C + (i * ldc + j), ldc, A + i * a_row, a_row, a_column, B + j, ldb)
            _product_tile(rows, min(step, N - j) // LANES, operands + (K, accumulate))
        i += rows


@helper
def dots(
    C: Pointer, ldc: int, A: Pointer, lda: int, B: Pointer, ldb: int, M: int, N: int, K: int
) -> None:
    """C (M, N) += A (M, K) B (N, K)ᵀ. K is a multiple of LANES."""
    for start in range(0, K, _DOTS_BLOCK):
        vectors = min(_DOTS_BLOCK, K - start) // LANES
        for j in range(0, N, 4):
            for i in range(0, M, _ROWS):
                a, b = A + (i * lda + start), B + (j * ldb + start)
                operands = (C + (i * ldc + j), ldc, a, lda, b, ldb, vectors)
                _dots_tile(min(_ROWS, M - i), min(4, N - j), operands)


@instruction(types.void(pointer, types.intp, pointer, types.intp, types.intp))
def _transpose_tile(builder: Any, B: Any, ldb: Any, A: Any, lda: Any, rows: Any) -> None:
    """Of a square of LANES rows, of which only the first `rows` are read."""
    index, half, v = rows.type, LANES // 2, []
    for i in range(LANES):
        inside = builder.icmp_signed("<", index(i), rows)
        offset = builder.select(inside, builder.mul(index(i), lda), index(0))
        v.append(builder.select(inside, emit_load(builder, builder.gep(A, [offset])), _ZERO))
    zips = [[start + lane // 2 + lane % 2 * LANES for lane in range(LANES)] for start in (0, half)]
    for _ in range(half.bit_length()):  # So many perfect shuffles swap rows and lanes.
        v = [shuffle(builder, v[i], v[half + i], lanes) for i in range(half) for lanes in zips]
    for i in range(LANES):
        emit_store(builder, builder.gep(B, [builder.mul(index(i), ldb)]), v[i])


@helper
def transpose(B: Pointer, ldb: int, A: Pointer, lda: int, M: int, N: int) -> None:
    """B (N, M) = A (M, N)ᵀ, with its rows padded by zeros. N is a multiple of LANES."""
    for i in range(0, M, LANES):
        for j in range(0, N, LANES):
            _transpose_tile(B + (j * ldb + i), ldb, A + (i * lda + j), lda, M - i)
