"""Operators that make a tensor from a few numbers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from nncore.errors import ModelError, Unsupported
from nncore.formats.onnx.arguments import dim
from nncore.formats.onnx.registry import operator
from nncore.formats.onnx.run_time_sizes import sampled_size
from nncore.formats.onnx.tensors import dtype_of
from nncore.formats.shared.axes import positions_along
from nncore.ir import Array, Value
from nncore.ir.dims import limited_symbols, maximum
from nncore.ir.types import F32, F64, I32, I64, arithmetic_type, is_float
from nncore.ops import Builder, Scalar
from nncore.ops.builder import axis_of
from nncore.ops.scalar import apply, select

if TYPE_CHECKING:
    from nncore.formats.onnx.importer import Source


@operator("Constant")
def constant(
    b: Builder,
    *,
    value: Array | None = None,
    sparse_value: Array | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
    value_string: Any = None,
    value_strings: Any = None,
) -> Value:
    choices = (
        (value, None),
        (sparse_value, None),
        (value_float, F32),
        (value_floats, F32),
        (value_int, I64),
        (value_ints, I64),
    )
    for given, dtype in choices:
        if given is not None:
            return b.constant(given, dtype)
    if value_string is None and value_strings is None:
        raise ModelError("it has no value")
    raise Unsupported("string tensors are not supported; keep that part of the model outside the export")


@operator("ConstantOfShape")
def constant_of_shape(b: Builder, shape: Value, *, value: Array | None = None, node: Source) -> Value:
    fill, shape = np.zeros((), F32) if value is None else value.reshape(()), b.reshape(shape, [shape.type.size])
    if b.known(shape) is not None:
        return b.full(b.dims(shape), fill, fill.dtype)
    sizes = [sampled_size(b, node.model, b.pick(shape, 0, axis, 1), "the shape") for axis in range(shape.shape[0])]
    return b.full(sizes, fill, fill.dtype)


@operator("Range")
def range_(b: Builder, start: Value, limit: Value, delta: Value, *, stash_type: int = 1, node: Source) -> Value:
    dtype, wide = start.dtype, arithmetic_type(start.dtype)
    start, limit, delta = (b.reshape(each, []) for each in (start, limit, delta))

    def steps(start: Scalar, limit: Scalar, delta: Scalar) -> Scalar:
        if not is_float(dtype):
            return -((start.cast(I64) - limit.cast(I64)) // delta.cast(I64))
        span = limit.cast(F64) - start.cast(F64)
        return apply("ceil", span if delta.name == "literal" and delta.value == 1 else span / delta.cast(F64)).cast(I64)

    count = sampled_size(b, node.model, b.map(steps, start, limit, delta), "the length of the range")
    positions = b.iota(maximum(count, 0) if isinstance(count, int) or limited_symbols([count]) else count, wide)
    if b.known(start) == 0 and b.known(delta) == 1:
        return b.cast(positions, dtype)
    return b.map(lambda i, start, delta: (start.cast(wide) + i * delta.cast(wide)).cast(dtype), positions, start, delta)


@operator("EyeLike")
def eye_like(b: Builder, x: Value, *, dtype: int | None = None, k: int = 0) -> Value:
    height, width = x.shape
    result = x.dtype if dtype is None else dtype_of(dtype)
    rows, columns = b.unsqueeze(b.iota(height, I32), 1), b.iota(width, I32)
    return b.map(lambda row, column: (column - row).eq(k).cast(result), rows, columns)


@operator("OneHot")
def one_hot(b: Builder, indices: Value, depth: Value, values: Value, *, axis: int = -1) -> Value:
    size, axis = dim(b, b.cast(depth, I64), "the depth"), axis_of(axis, indices.rank + 1)

    def chosen(index: Scalar, at: Scalar, size: Scalar, off: Scalar, on: Scalar) -> Scalar:
        index = index.cast(I64)
        return select(select(index < 0, index + size, index).eq(at), on, off)

    places = positions_along(b, size, axis, indices.rank + 1, I64)
    return b.map(chosen, b.unsqueeze(indices, axis), places, b.sizes([size]), *b.split(values, 0, [1, 1]))
