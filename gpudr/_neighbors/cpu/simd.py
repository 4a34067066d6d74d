"""SIMD vectors as numba values, so that a kernel can keep its sums in registers.

numba's auto-vectorizer spills a loop nest like the filter's to memory, at a third of the speed.
"""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

_VOID = ir.VoidType()


class Vector(types.Type):
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Vector({dtype}, {count})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: Vector) -> None:
        element = manager.lookup(vector_type.dtype).get_value_type()
        super().__init__(manager, vector_type, ir.VectorType(element, vector_type.count))


def get_lane_count(dtype: Any) -> int:
    """Return 8 for float64, and otherwise 32, which keeps four AVX2 registers busy."""
    return 8 if dtype == types.float64 else 32


def _get_pointer(builder: Any, context: Any, array_type: Any, array: Any, offset: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [offset])


def _emit_broadcast(builder: Any, value: Any, count: int) -> Any:
    empty = ir.VectorType(value.type, count)(None)
    first = builder.insert_element(empty, value, cgutils.int32_t(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(cgutils.int32_t, count)(None))


@intrinsic
def load_scalar(typing_context: Any, array: Any, offset: Any) -> Any:
    """Load from a flat `offset` into a contiguous array, with no check for a negative one."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_get_pointer(builder, context, array, *values))

    return array.dtype(array, types.intp), generate_code


@intrinsic
def store_scalar(typing_context: Any, array: Any, offset: Any, value: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        converted = context.cast(builder, values[2], signature.args[2], array.dtype)
        builder.store(converted, _get_pointer(builder, context, array, *values[:2]))

    return types.void(array, types.intp, value), generate_code


@intrinsic
def load_vector(typing_context: Any, array: Any, offset: Any) -> Any:
    vector_type = Vector(array.dtype, get_lane_count(array.dtype))

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = context.get_value_type(vector_type)
        pointer = _get_pointer(builder, context, array, *values)
        return builder.load(builder.bitcast(pointer, vector.as_pointer()), align=2, typ=vector)

    return vector_type(array, types.intp), generate_code


@intrinsic
def store_vector(typing_context: Any, array: Any, offset: Any, vector: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = _get_pointer(builder, context, array, *values[:2])
        builder.store(values[2], builder.bitcast(pointer, values[2].type.as_pointer()), align=2)

    return types.void(array, types.intp, vector), generate_code


@intrinsic
def store_lanes(typing_context: Any, array: Any, offset: Any, vector: Any, count: Any) -> Any:
    """Store up to `count` lanes of a float64 `vector`, converted if `array` holds integers."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes = ir.VectorType(cgutils.intp_t, vector.count)(list(range(vector.count)))
        mask = builder.icmp_signed("<", lanes, _emit_broadcast(builder, values[3], vector.count))
        stored = ir.VectorType(context.get_value_type(array.dtype), vector.count)
        value = values[2] if array.dtype == vector.dtype else builder.fptosi(values[2], stored)
        pointer = _get_pointer(builder, context, array, *values[:2])
        _call_llvm(builder, "masked.store", _VOID, value, pointer, cgutils.int32_t(4), mask)

    return types.void(array, types.intp, vector, types.intp), generate_code


@intrinsic
def prefetch(typing_context: Any, array: Any, offset: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = _get_pointer(builder, context, array, *values)
        _call_llvm(builder, "prefetch", _VOID, pointer, *map(cgutils.int32_t, (0, 3, 1)))

    return types.void(array, types.intp), generate_code


@intrinsic
def load_pair(typing_context: Any, array: Any, offset: Any) -> Any:
    """Fill a uint16 vector with the halves of one uint32. A 16-bit broadcast needs a shuffle."""
    vector_type = Vector(types.uint16, get_lane_count(types.uint16))

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pair = builder.load(_get_pointer(builder, context, array, *values))
        pairs = _emit_broadcast(builder, pair, vector_type.count // 2)
        return builder.bitcast(pairs, context.get_value_type(vector_type))

    return vector_type(array, types.intp), generate_code


@intrinsic
def broadcast(typing_context: Any, value: Any) -> Any:
    """Return a vector with `value` in every lane."""
    count = get_lane_count(value)
    return Vector(value, count)(value), lambda _, builder, __, values: _emit_broadcast(
        builder, values[0], count
    )


@intrinsic
def select_lanes(typing_context: Any, mask: Any, if_true: Any, if_false: Any) -> Any:
    return if_true(mask, if_true, if_false), lambda _, builder, __, values: builder.select(*values)


@intrinsic
def get_lane(typing_context: Any, vector: Any, lane: Any) -> Any:
    return vector.dtype(vector, lane), lambda _, builder, __, values: builder.extract_element(
        *values
    )


@intrinsic
def pack_mask(typing_context: Any, mask: Any) -> Any:
    """Return the mask as an integer, with lane 0 in the lowest bit."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.zext(builder.bitcast(values[0], ir.IntType(mask.count)), ir.IntType(64))

    return types.int64(mask), generate_code


@intrinsic
def find_lowest_bit(typing_context: Any, number: Any) -> Any:
    return number(number), lambda _, builder, __, values: builder.cttz(values[0], cgutils.true_bit)


def _call_llvm(builder: Any, name: str, return_type: Any, *values: Any) -> Any:
    """Call the overload of an LLVM intrinsic for the type of its first operand."""
    first = values[0].type
    is_vector = isinstance(first, ir.VectorType)
    suffix = f"v{first.count}{first.element.intrinsic_name}" if is_vector else first.intrinsic_name
    function_type = ir.FunctionType(return_type, [value.type for value in values])
    function = cgutils.get_or_insert_function(
        builder.module, function_type, f"llvm.{name}.{suffix}"
    )
    return builder.call(function, values)


def _is_integer(value: Any) -> bool:
    return isinstance(value.type.element, ir.IntType)


@intrinsic
def square_root(typing_context: Any, value: Any) -> Any:
    return value(value), lambda _, builder, __, values: _call_llvm(
        builder, "sqrt", values[0].type, *values
    )


@intrinsic
def compute_term(typing_context: Any, delta: Any, manhattan: Any) -> Any:
    """Return the absolute values of `delta`, or its squares if `manhattan` is None.

    Integer lanes are read as signed, and keep the upper 16 bits of their squares.
    """

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value, is_square = values[0], manhattan == types.none
        if not _is_integer(value):
            return (
                builder.fmul(value, value)
                if is_square
                else _call_llvm(builder, "fabs", value.type, value)
            )
        if not is_square:
            return _call_llvm(builder, "abs", value.type, value, cgutils.false_bit)
        wide = builder.sext(value, ir.VectorType(cgutils.int32_t, delta.count))
        upper = builder.lshr(builder.mul(wide, wide), wide.type([16] * delta.count))
        return builder.trunc(upper, value.type)

    return delta(delta, manhattan), generate_code


@intrinsic
def compare_pairs(
    typing_context: Any, key: Any, index: Any, other_key: Any, other_index: Any
) -> Any:
    """Return the mask of `(key, index) < (other_key, other_index)`."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        is_tied = builder.fcmp_ordered("==", values[0], values[2])
        # Selections, as logic on masks is slow on AVX2.
        left, right = (builder.select(is_tied, values[i + 1], values[i]) for i in (0, 2))
        return builder.fcmp_ordered("<", left, right)

    return Vector(types.boolean, key.count)(key, key, key, key), generate_code


@intrinsic
def sum_other_lanes(typing_context: Any, vector: Any) -> Any:
    """Return each lane's prefix sum plus its suffix sum, the latter added from the end."""
    lanes = range(vector.count)

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def spread_lane(source: int, targets: range) -> Any:
            indices = [source if lane in targets else vector.count for lane in lanes]
            mask = ir.VectorType(cgutils.int32_t, vector.count)(indices)
            return builder.shuffle_vector(values[0], values[0].type(None), mask)

        before = reduce(builder.fadd, (spread_lane(i, lanes[i + 1 :]) for i in lanes[:-1]))
        after = reduce(builder.fadd, (spread_lane(i, lanes[:i]) for i in lanes[:0:-1]))
        return builder.fadd(before, after)

    return vector(vector), generate_code


def _emit_compare(symbol: str, builder: Any, left: Any, right: Any) -> Any:
    return (builder.icmp_unsigned if _is_integer(left) else builder.fcmp_ordered)(
        symbol, left, right
    )


def _emit_add(builder: Any, left: Any, right: Any) -> Any:
    """Add lane by lane. Integers saturate."""
    return (
        _call_llvm(builder, "uadd.sat", left.type, left, right)
        if _is_integer(left)
        else builder.fadd(left, right)
    )


def _emit_subtract(builder: Any, left: Any, right: Any) -> Any:
    """Subtract lane by lane. Integers wrap around."""
    return (builder.sub if _is_integer(left) else builder.fsub)(left, right)


def _overload_operator(symbol: Any, emit: Callable[..., Any], returns_mask: bool = False) -> None:
    """Lower an operator straight to LLVM IR. `overload` would compile a function for each type."""

    def infer_type(left, right):  # type: ignore[no-untyped-def]  # numba reads the signature
        if isinstance(left, Vector) and left == right:
            return Vector(types.boolean, left.count) if returns_mask else left
        return None

    type_callable(symbol)(lambda context: infer_type)
    lower_builtin(symbol, Vector, Vector)(lambda _, builder, __, values: emit(builder, *values))


_overload_operator(operator.add, _emit_add)
_overload_operator(operator.sub, _emit_subtract)
_overload_operator(operator.mul, ir.IRBuilder.fmul)
_overload_operator(operator.lt, partial(_emit_compare, "<"), returns_mask=True)
_overload_operator(operator.le, partial(_emit_compare, "<="), returns_mask=True)


@intrinsic
def maximum(typing_context: Any, left: Any, right: Any) -> Any:
    return left(left, right), lambda _, builder, __, values: builder.select(
        _emit_compare(">", builder, *values), *values
    )


@intrinsic
def minimum(typing_context: Any, left: Any, right: Any) -> Any:
    """For floats. Storing a `select_lanes` over its operand would be a slow masked store."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        result = _call_llvm(builder, "minnum", values[0].type, *values)
        result.fastmath.add("nnan")
        return result

    return left(left, right), generate_code
