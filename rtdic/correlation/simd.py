"""A float32 SIMD vector type for compiled code, which LLVM lowers to AVX-512, AVX2 or NEON.

Vectors support addition, subtraction and multiplication with vectors and scalars. A lane mask is an
integer with one bit for each lane. Loads and stores have no bounds checks: the caller must guarantee the
bounds.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, models, overload, register_model

from rtdic.arrays import Floats
from rtdic.compiled import FAST_MATH

WIDTH = 16 if "+avx512f" in (numba.config.CPU_FEATURES or get_host_cpu_features()) else 8
"""The number of float32 lanes in a vector."""
ALL_LANES = 2**WIDTH - 1
"""The lane mask that selects every lane."""
CACHE_LINE_FLOATS = 16
"""The number of float32 values in a 64-byte cache line."""

Vector: TypeAlias = Any
_Value: TypeAlias = Any  # an LLVM IR value

_FLOAT = ir.FloatType()
_INT = ir.IntType(32)
_VECTOR = ir.VectorType(_FLOAT, WIDTH)


def allocate_aligned(*shape: int) -> Floats:
    """Allocate a zeroed float32 array that starts on a cache line, so that no vector spans two lines."""
    count = math.prod(shape)
    buffer = np.zeros(count + CACHE_LINE_FLOATS, np.float32)
    start = -buffer.ctypes.data // buffer.itemsize % CACHE_LINE_FLOATS
    return buffer[start : start + count].reshape(shape)


class _VectorType(types.Type):  # type: ignore[misc]
    pass


class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


register_model(_VectorType)(_VectorModel)
_vector_type = _VectorType("simd_vector")
_array_type = types.float32[::1]


def _define_intrinsic(signature: Any) -> Callable[[Callable[..., _Value]], Callable[..., Any]]:
    """Make a decorator that turns `emit(builder, *arguments)` into a numba intrinsic with `signature`.

    `emit` receives arrays as pointers, and scalars broadcast where `signature` has a vector.
    """

    def define(emit: Callable[..., _Value]) -> Callable[..., Any]:
        def generate(context: Any, builder: Any, call: Any, packed: Any) -> _Value:
            arguments = []
            values = cgutils.unpack_tuple(builder, packed[0])
            for value, actual_type, expected_type in zip(values, call.args[0], signature.args, strict=True):
                if isinstance(expected_type, types.Array):
                    arguments.append(context.make_array(actual_type)(context, builder, value).data)
                elif expected_type == _vector_type and actual_type != _vector_type:
                    arguments.append(
                        _emit_broadcast(builder, context.cast(builder, value, actual_type, types.float32))
                    )
                else:
                    arguments.append(context.cast(builder, value, actual_type, expected_type))
            return emit(builder, *arguments)

        def resolve(_: Any, *actual_type: Any) -> Any:
            return signature.return_type(types.StarArgTuple.from_types(actual_type)), generate

        return intrinsic(resolve)  # type: ignore[no-any-return]

    return define


def _emit_shuffle(builder: Any, left: _Value, right: _Value, indices: list[int]) -> _Value:
    return builder.shuffle_vector(left, right, ir.Constant(ir.VectorType(_INT, len(indices)), indices))


def _emit_broadcast(builder: Any, scalar: _Value) -> _Value:
    vector = builder.insert_element(ir.Constant(_VECTOR, None), scalar, _INT(0))
    return _emit_shuffle(builder, vector, vector, [0] * WIDTH)


def _emit_load(builder: Any, data: _Value, index: _Value, vector: Any = _VECTOR) -> _Value:
    return builder.load(builder.bitcast(builder.gep(data, [index]), vector.as_pointer()), align=1)


def _emit_call(
    builder: Any, name: str, return_type: Any, arguments: list[_Value], flags: tuple[str, ...] = ()
) -> _Value:
    function_type = ir.FunctionType(return_type, [argument.type for argument in arguments])
    return builder.call(
        cgutils.get_or_insert_function(builder.module, function_type, name), arguments, fastmath=flags
    )


@_define_intrinsic(_vector_type(_vector_type))
def splat(builder: Any, value: _Value) -> _Value:
    """Return a vector with `value` in every lane."""
    return value


@_define_intrinsic(_vector_type(types.float32))
def make_ramp(builder: Any, first: _Value) -> _Value:
    """Return the vector (first, first + 1, ..., first + WIDTH - 1)."""
    return builder.fadd(
        _emit_broadcast(builder, first), ir.Constant(_VECTOR, [float(i) for i in range(WIDTH)])
    )


@_define_intrinsic(_vector_type(_array_type, types.intp))
def load(builder: Any, data: _Value, index: _Value) -> _Value:
    """Load WIDTH consecutive values of the flat array `data`, starting at `index`."""
    return _emit_load(builder, data, index)


@_define_intrinsic(types.none(_array_type, types.intp, _vector_type))
def store(builder: Any, data: _Value, index: _Value, value: _Value) -> None:
    builder.store(value, builder.bitcast(builder.gep(data, [index]), _VECTOR.as_pointer()), align=4)


@_define_intrinsic(types.none(_array_type, types.intp))
def prefetch(builder: Any, data: _Value, index: _Value) -> None:
    """Request the cache line that contains `data[index]`. An index outside the array is harmless."""
    address = builder.bitcast(builder.gep(data, [index]), cgutils.voidptr_t)
    _emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), [address, _INT(0), _INT(3), _INT(1)])


@_define_intrinsic(types.UniTuple(_vector_type, 4)(_array_type, types.intp, _vector_type))
def gather_four(builder: Any, data: _Value, index: _Value, offsets: _Value) -> _Value:
    """Load four vectors. Lane i of vector n is `data[index + offsets[i] + n]`.

    One four-wide load for each lane and a transpose are several times faster than the gather instruction.
    """
    integer_offsets = builder.fptosi(offsets, ir.VectorType(_INT, WIDTH))
    start = builder.gep(data, [index])
    quad = ir.VectorType(_FLOAT, 4)
    parts = [
        _emit_load(builder, start, builder.extract_element(integer_offsets, _INT(i)), quad)
        for i in range(WIDTH)
    ]
    while len(parts) > 4:  # concatenate the loads of lanes i, i + 4, ... into vector i
        half = len(parts) // 2
        all_indices = list(range(2 * parts[0].type.count))
        pairs = [(i // 4 * 8 + i % 4, i // 4 * 8 + i % 4 + 4) for i in range(half)]
        parts = [_emit_shuffle(builder, parts[left], parts[right], all_indices) for left, right in pairs]

    def shuffle_quads(left: _Value, right: _Value, indices: tuple[int, ...]) -> _Value:
        return _emit_shuffle(
            builder, left, right, [first + index for first in range(0, WIDTH, 4) for index in indices]
        )

    low = (0, WIDTH, 1, WIDTH + 1)
    high = (2, WIDTH + 2, 3, WIDTH + 3)
    front = (0, 1, WIDTH, WIDTH + 1)
    back = (2, 3, WIDTH + 2, WIDTH + 3)
    halves = [
        (shuffle_quads(parts[0], parts[1], indices), shuffle_quads(parts[2], parts[3], indices))
        for indices in (low, high)
    ]
    return cgutils.pack_array(
        builder, [shuffle_quads(*pair, indices) for pair in halves for indices in (front, back)]
    )


@_define_intrinsic(types.float32(_vector_type))
def reduce_sum(builder: Any, value: _Value) -> _Value:
    return _emit_call(
        builder, f"llvm.vector.reduce.fadd.v{WIDTH}f32", _FLOAT, [_FLOAT(-0.0), value], ("reassoc",)
    )


@_define_intrinsic(types.float32(_vector_type, types.int32))
def extract_lane(builder: Any, value: _Value, index: _Value) -> _Value:
    return builder.extract_element(value, index)


@_define_intrinsic(_vector_type(_vector_type))
def floor(builder: Any, value: _Value) -> _Value:
    return _emit_call(builder, f"llvm.floor.v{WIDTH}f32", _VECTOR, [value])


@_define_intrinsic(_vector_type(_vector_type))
def reciprocal(builder: Any, value: _Value) -> _Value:
    return builder.fdiv(_emit_broadcast(builder, _FLOAT(1)), value)


@_define_intrinsic(_vector_type(_vector_type, _vector_type, _vector_type))
def clamp(builder: Any, value: _Value, low: _Value, high: _Value) -> _Value:
    """Limit each lane to [low, high]. NaN becomes `low`, so the result is always within the bounds."""
    value = builder.select(builder.fcmp_ordered(">", value, low), value, low)
    return builder.select(builder.fcmp_ordered("<", value, high), value, high)


@_define_intrinsic(types.intp(_vector_type, _vector_type))
def compare_equal(builder: Any, left: _Value, right: _Value) -> _Value:
    """Return the mask of the lanes in which `left` equals `right`."""
    bits = builder.bitcast(builder.fcmp_ordered("==", left, right), ir.IntType(WIDTH))
    return builder.zext(bits, cgutils.intp_t)


@_define_intrinsic(_vector_type(types.intp, _vector_type, _vector_type))
def select(builder: Any, bits: _Value, inside: _Value, outside: _Value) -> _Value:
    """Return `inside` in the lanes of the mask `bits`, and `outside` in the other lanes."""
    mask = builder.bitcast(builder.trunc(bits, ir.IntType(WIDTH)), ir.VectorType(ir.IntType(1), WIDTH))
    return builder.select(mask, inside, outside)


def _define_operator(name: str, *operators: Callable[..., Any]) -> None:
    @_define_intrinsic(_vector_type(_vector_type, _vector_type))
    def apply(builder: Any, left: _Value, right: _Value) -> _Value:
        return getattr(builder, name)(left, right, flags=FAST_MATH)

    def resolve(left, right):  # type: ignore[no-untyped-def]  # numba needs the lambda's signature
        return (lambda left, right: apply(left, right)) if _vector_type in (left, right) else None

    for python_operator in operators:
        overload(python_operator)(resolve)


_define_operator("fadd", operator.add, operator.iadd)
_define_operator("fsub", operator.sub, operator.isub)
_define_operator("fmul", operator.mul, operator.imul)
