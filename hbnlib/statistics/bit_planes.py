"""Bit planes: bitsets over the rows, one for each state of each variable."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils, config
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic

VECTOR_WORDS = 8  # 64-bit words per SIMD vector; LLVM splits the vector on narrower processors
HAS_VECTOR_POPCOUNT = bool(binding.get_host_cpu_features().get("avx512vpopcntdq"))  # one instruction counts their bits


def allocate_planes(n_planes: int, n_rows: int) -> np.ndarray:
    """Allocate uninitialized planes that are aligned to a cache line and padded to a multiple of VECTOR_WORDS."""
    n_words = -(-n_rows // (64 * VECTOR_WORDS)) * VECTOR_WORDS
    words = np.empty(n_planes * n_words + VECTOR_WORDS, np.uint64)
    offset = -words.ctypes.data % 64 // 8
    return words[offset : offset + n_planes * n_words].reshape(n_planes, n_words)


def _count_intersection(left: np.ndarray, i: int, right: np.ndarray, j: int) -> int:
    """Return the population count of the intersection of the planes `left[i]` and `right[j]`."""
    return int(np.bitwise_count(left[i] & right[j]).sum())


def _count_intersection_simd(
    typing_context: object, left: types.Array, i: types.Integer, right: types.Array, j: types.Integer
) -> tuple[Signature, Callable[..., ir.Value]]:
    """Generate `_count_intersection` with explicit vectors. LLVM's own code leaves up to 31 words to a scalar loop."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        vector = ir.VectorType(ir.IntType(64), VECTOR_WORDS)
        starts = []
        for position in (0, 2):
            planes = context.make_array(signature.args[position])(context, builder, arguments[position])
            n_words = builder.extract_value(planes.shape, 1)
            start = builder.gep(planes.data, [builder.mul(arguments[position + 1], n_words)])
            starts.append(builder.bitcast(start, vector.as_pointer()))

        def call_intrinsic(name: str, return_type: ir.Type, value: ir.Value) -> ir.Value:
            function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(return_type, [vector]), name)
            return builder.call(function, [value])

        total = cgutils.alloca_once_value(builder, vector(None))
        with cgutils.for_range(builder, builder.udiv(n_words, n_words.type(VECTOR_WORDS))) as loop:
            intersection = builder.and_(*(builder.load(builder.gep(start, [loop.index]), align=8) for start in starts))
            bit_counts = call_intrinsic(f"llvm.ctpop.v{VECTOR_WORDS}i64", vector, intersection)
            builder.store(builder.add(builder.load(total), bit_counts), total)
        return call_intrinsic(f"llvm.vector.reduce.add.v{VECTOR_WORDS}i64", ir.IntType(64), builder.load(total))

    return types.int64(left, types.intp, right, types.intp), generate


count_common_bits: Any = _count_intersection if config.DISABLE_JIT else intrinsic(_count_intersection_simd)  # type: ignore[attr-defined]


def fill_planes(planes: np.ndarray, indicators: np.ndarray) -> None:
    """Pack the boolean matrix `indicators` [plane, row] into `planes`, padded with zeros."""
    packed = np.packbits(indicators, axis=1, bitorder="little")
    planes[:, -VECTOR_WORDS:] = 0
    planes.view(np.uint8)[:, : packed.shape[1]] = packed
