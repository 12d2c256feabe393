"""Eight float64 values as one, for the kernels: a lane for each query of a group, or for each of eight neighbours.

numba turns only simple loops into vector instructions. This type states them outright, and LLVM compiles it for
whatever vector registers the processor has. Lanes add, subtract and multiply with each other and with numbers, and
round exactly as numbers do.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

WIDTH = 8
BATCH = 8  # Lanes that are sorted or merged at once
LOW_BITS = 2**32 - 1
CACHE_LINE = 64
Lanes = Any
Batch = tuple[Lanes, ...]

_FLOATS, _INTEGERS = ir.VectorType(ir.DoubleType(), WIDTH), ir.VectorType(ir.IntType(64), WIDTH)


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _LanesType) -> None:
        super().__init__(manager, kind, _FLOATS)


_LANES = _LanesType()
_BATCH = types.UniTuple(_LANES, BATCH)


def lanes_array(rows: int) -> np.ndarray:
    """Room for that many Lanes, none of which straddles two cache lines."""
    values = np.empty(rows * WIDTH + CACHE_LINE // 8)
    return values[-values.ctypes.data % CACHE_LINE // 8 :][: rows * WIDTH].reshape(rows, WIDTH)


def _in_every_lane(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    if isinstance(value.type, ir.VectorType):
        return value
    first = builder.insert_element(ir.VectorType(value.type, WIDTH)(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), WIDTH)(None))


def _lane_by_lane(emit: Callable[..., ir.Value], operands: Sequence[types.Type], result: Any = None) -> Any:
    """The signature and code of an intrinsic whose operands are numbers or Lanes. It gives Lanes if any of them is."""
    kinds = [kind if kind == _LANES else types.float64 for kind in operands]
    wide = _LANES in kinds or result == _LANES

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[ir.Value]) -> ir.Value:
        return emit(builder, *(_in_every_lane(builder, value) if wide else value for value in values))

    return (result or (_LANES if wide else types.float64))(*kinds), generate


def _define(operation: Callable[..., Any], emit: Callable[..., ir.Value]) -> None:
    @intrinsic
    def instruction(typing: Any, a: Any, b: Any) -> Any:
        return _lane_by_lane(emit, (a, b))

    @overload(operation)
    def for_lanes(a, b):  # type: ignore[no-untyped-def]  # numba wants the signature of the lambda
        return (lambda a, b: instruction(a, b)) if _LANES in (a, b) else None


_define(operator.add, ir.IRBuilder.fadd)
_define(operator.sub, ir.IRBuilder.fsub)
_define(operator.mul, ir.IRBuilder.fmul)


def _lesser(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def _greater(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@intrinsic
def lesser(typing: Any, a: Any, b: Any) -> Any:
    """Of numbers or Lanes. One instruction, where min() would also look for NaN."""
    return _lane_by_lane(_lesser, (a, b))


@intrinsic
def greater(typing: Any, a: Any, b: Any) -> Any:
    return _lane_by_lane(_greater, (a, b))


@intrinsic
def spread(typing: Any, number: Any) -> Any:
    """The number in every lane."""
    return _lane_by_lane(lambda builder, lanes: lanes, (number,), _LANES)


@intrinsic
def counting_from(typing: Any, first: Any) -> Any:
    steps = _FLOATS([float(lane) for lane in range(WIDTH)])
    return _lane_by_lane(lambda builder, lanes: builder.fadd(lanes, steps), (first,), _LANES)


def _joined(builder: ir.IRBuilder, numbers: Sequence[ir.Value]) -> ir.Value:
    lanes = _FLOATS(None)
    for lane, number in enumerate(numbers):
        lanes = builder.insert_element(lanes, number, ir.IntType(32)(lane))
    return lanes


@intrinsic
def points_at(typing: Any, points: Any, places: Any, first: Any) -> Any:
    """The x, y and z of the points at `places[first : first + WIDTH]`. Both arrays are contiguous."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[ir.Value]) -> ir.Value:
        xyz, listed = (context.make_array(signature.args[i])(context, builder, values[i]).data for i in (0, 1))
        whole = ir.IntType(64)
        listed = builder.gep(listed, [values[2]])
        chosen = [builder.zext(builder.load(builder.gep(listed, [whole(lane)])), whole) for lane in range(WIDTH)]
        starts = [builder.gep(xyz, [builder.mul(place, whole(3))]) for place in chosen]
        axes = [[builder.load(builder.gep(start, [whole(axis)])) for start in starts] for axis in range(3)]
        return context.make_tuple(builder, signature.return_type, [_joined(builder, axis) for axis in axes])

    return types.UniTuple(_LANES, 3)(points, places, types.int64), generate


def _across(builder: ir.IRBuilder, combine: Callable[..., ir.Value], lanes: ir.Value) -> ir.Value:
    span = WIDTH // 2
    while span:
        partners = ir.VectorType(ir.IntType(32), WIDTH)([lane ^ span for lane in range(WIDTH)])
        lanes = combine(builder, lanes, builder.shuffle_vector(lanes, lanes, partners))
        span //= 2
    return builder.extract_element(lanes, ir.IntType(32)(0))


@intrinsic
def total(typing: Any, lanes: Any) -> Any:
    return _lane_by_lane(lambda builder, lanes: _across(builder, ir.IRBuilder.fadd, lanes), (_LANES,), types.float64)


@intrinsic
def greatest(typing: Any, lanes: Any) -> Any:
    return _lane_by_lane(lambda builder, lanes: _across(builder, _greater, lanes), (_LANES,), types.float64)


@intrinsic
def if_within(typing: Any, value: Any, limit: Any, then: Any, otherwise: Any) -> Any:
    def emit(builder: ir.IRBuilder, value: ir.Value, limit: ir.Value, *choices: ir.Value) -> ir.Value:
        return builder.select(builder.fcmp_ordered("<=", value, limit), *choices)

    return _lane_by_lane(emit, (value, limit, then, otherwise))


@intrinsic
def any_within(typing: Any, value: Any, limit: Any) -> Any:
    def emit(builder: ir.IRBuilder, value: ir.Value, limit: ir.Value) -> ir.Value:
        bits = builder.bitcast(builder.fcmp_ordered("<=", value, limit), ir.IntType(WIDTH))
        return cgutils.is_not_null(builder, bits)

    return _lane_by_lane(emit, (value, limit), types.boolean)


@intrinsic
def with_low_bits(typing: Any, lanes: Any, bits: Any) -> Any:
    """Replaces the low half of each lane's bits."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[ir.Value]) -> ir.Value:
        high = builder.and_(builder.bitcast(values[0], _INTEGERS), _INTEGERS([~LOW_BITS] * WIDTH))
        return builder.bitcast(builder.or_(high, _in_every_lane(builder, values[1])), _FLOATS)

    return _LANES(lanes, types.uint64), generate


@intrinsic
def trailing_zeros(typing: Any, marks: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[ir.Value]) -> ir.Value:
        return builder.cttz(values[0], cgutils.false_bit)

    return types.int64(types.int64), generate


def _addresses(context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[ir.Value]) -> list[ir.Value]:
    """Of a batch of rows. The first two arguments are an array from `lanes_array`, and a row of it."""
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    first = builder.gep(builder.bitcast(data, _FLOATS.as_pointer()), [values[1]])
    return [builder.gep(first, [ir.IntType(64)(row)]) for row in range(BATCH)]


@intrinsic
def load(typing: Any, array: Any, row: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[ir.Value]) -> ir.Value:
        return builder.load(_addresses(context, builder, signature, values)[0], align=8)

    return _LANES(array, types.int64), generate


@intrinsic
def store(typing: Any, array: Any, row: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[ir.Value]) -> None:
        builder.store(values[2], _addresses(context, builder, signature, values)[0], align=8)

    return types.void(array, types.int64, _LANES), generate


@intrinsic
def load_batch(typing: Any, array: Any, first_row: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[ir.Value]) -> ir.Value:
        rows = [builder.load(address, align=8) for address in _addresses(context, builder, signature, values)]
        return context.make_tuple(builder, _BATCH, rows)

    return _BATCH(array, types.int64), generate


@intrinsic
def store_batch(typing: Any, array: Any, first_row: Any, batch: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[ir.Value]) -> None:
        for row, address in enumerate(_addresses(context, builder, signature, values)):
            builder.store(builder.extract_value(values[2], row), address, align=8)

    return types.void(array, types.int64, _BATCH), generate


def _merge_runs(builder: ir.IRBuilder, rows: list[ir.Value], run: int) -> None:
    """Batcher's odd-even merge of each two sorted runs of that length, in every lane at once."""
    span = run
    while span:
        for low, high in zip(range(len(rows)), range(span, len(rows)), strict=False):
            if low // (2 * run) == high // (2 * run) and (span == run or low & span):
                rows[low], rows[high] = (
                    _lesser(builder, rows[low], rows[high]),
                    _greater(builder, rows[low], rows[high]),
                )
        span //= 2


@intrinsic
def sorted_batch(typing: Any, batch: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[ir.Value]) -> ir.Value:
        rows = cgutils.unpack_tuple(builder, values[0])
        for doublings in range(BATCH.bit_length() - 1):
            _merge_runs(builder, rows, 1 << doublings)
        return context.make_tuple(builder, _BATCH, rows)

    return _BATCH(_BATCH), generate


@intrinsic
def merged(typing: Any, batch: Any, other: Any) -> Any:
    """The lower and the upper half of two sorted batches."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[ir.Value]) -> ir.Value:
        rows = [row for value in values for row in cgutils.unpack_tuple(builder, value)]
        _merge_runs(builder, rows, BATCH)
        halves = [context.make_tuple(builder, _BATCH, half) for half in (rows[:BATCH], rows[BATCH:])]
        return context.make_tuple(builder, signature.return_type, halves)

    return types.UniTuple(_BATCH, 2)(_BATCH, _BATCH), generate
