"""QuantizeLinear and its kin. With constant float32 scales they are marks, which later become integer kernels."""

from __future__ import annotations

import numpy as np

from nncore.errors import ModelError
from nncore.formats.onnx.importer import Source
from nncore.formats.onnx.operators.casts import convert
from nncore.formats.onnx.registry import operator
from nncore.formats.onnx.tensors import dtype_of
from nncore.formats.shared.axes import along
from nncore.ir import DType, Value
from nncore.ir.dims import ceil_div
from nncore.ir.types import F32, I32, U8, bits, is_float, is_integer
from nncore.ops import Builder, Scalar, constant_of
from nncore.ops.base import differ
from nncore.ops.builder import axis_of
from nncore.ops.composites import BLOCK_WEIGHTS
from nncore.ops.scalar import apply, select
from nncore.transform.integer import Dequantize, Grid, Quantize
from nncore.transform.integer.requantization import quantized

RUNTIME = "com.microsoft"


def spread(b: Builder, parameter: Value, x: Value, axis: int, block_size: int = 0) -> Value:
    """A scale or a zero point for the whole tensor, for each index of `axis` or for each block, ready to broadcast."""
    if parameter.type.size == 1:
        return b.reshape(parameter, ())
    axis = axis_of(axis, x.rank)
    size = x.shape[axis]
    if not block_size:
        if parameter.rank != 1 or differ(parameter.shape[0], size):
            raise ModelError(f"a scale or zero point of {parameter.type} does not fit axis {axis} of {x.type}")
        return along(b, parameter, axis, x.rank)
    if block_size < 0 or parameter.rank != x.rank or differ(parameter.shape[axis], ceil_div(size, block_size)):
        raise ModelError(f"a scale or zero point of {parameter.type} does not fit {x.type} in blocks of {block_size}")
    return b.take(parameter, b.map(lambda index: index // block_size, b.iota(size, I32)), axis)


def _grid(b: Builder, scale: Value, zero: Value, real: DType) -> Grid | None:
    if real != F32 or scale.dtype != F32 or not is_integer(zero.dtype):
        return None
    scales, zeros = b.known(scale), b.known(zero)
    return None if scales is None or zeros is None else Grid.of(zero.dtype, scales, zeros)


@operator("QuantizeLinear")
@operator("QuantizeLinear", domain=RUNTIME)
def quantize(
    b: Builder,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    dtype = dtype_of(output_dtype) if output_dtype else U8 if zero is None else zero.dtype
    if zero is not None and zero.dtype != dtype:
        raise ModelError(f"the zero point is {zero.dtype}, but output_dtype says {dtype}")
    scale, zero = (spread(b, each, x, axis, block_size) for each in (scale, zero or b.constant(0, dtype)))
    real = dtype_of(precision) if precision else scale.dtype if is_float(scale.dtype) and bits(scale.dtype) > 8 else F32
    grid = _grid(b, scale, zero, real)
    if grid is not None and bits(dtype) <= 16:
        return b.add(Quantize(grid), b.cast(x, F32))

    def stored(x: Scalar, scale: Scalar, zero: Scalar) -> Scalar:
        if is_integer(dtype):
            return quantized(x.cast(real), scale.cast(real), zero, dtype)
        steps = (x.cast(real) / scale.cast(real)).cast(F32)
        return convert(select(zero.cast(F32).eq(0), steps, steps + zero.cast(F32)), dtype, bool(saturate))

    return b.map(stored, x, scale, zero)


@operator("DequantizeLinear")
@operator("DequantizeLinear", domain=RUNTIME)
def dequantize(
    b: Builder,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    node: Source | None = None,
) -> Value:
    if zero is not None and zero.dtype != x.dtype:
        raise ModelError(f"the zero point is {zero.dtype}, but the input is {x.dtype}")
    real = dtype_of(output_dtype) if output_dtype else scale.dtype if bits(scale.dtype) > 8 else F32
    zero = zero or b.constant(0, x.dtype)
    is_matrix = block_size and node is not None and node.proto.output[0] in node.model.matrix_weights and x.rank == 2
    if is_matrix and real == F32 and axis in (0, -2) and _has_constant_blocks(x, scale, zero, block_size):
        # MatMul takes this apart, and so a scale for every weight is never worked out.
        def body(b: Builder, x: Value, scale: Value, zero: Value) -> list[Value]:
            return [_real(b, x, spread(b, scale, x, 0, block_size), spread(b, zero, x, 0, block_size), F32)]

        return b.call(BLOCK_WEIGHTS, body, x, scale, zero, size=block_size)[0]
    scale, zero = (spread(b, each, x, axis, block_size) for each in (scale, zero))
    grid = _grid(b, scale, zero, real)
    return _real(b, x, scale, zero, real) if grid is None else b.add(Dequantize(grid), x)


def _has_constant_blocks(x: Value, scale: Value, zero: Value, size: int) -> bool:
    if size < 2 or not is_integer(x.dtype) or any(constant_of(each) is None for each in (x, scale, zero)):
        return False
    blocks = ceil_div(x.shape[0], size), x.shape[1]
    return blocks[0] != 1 and scale.shape == blocks and zero.shape in ((), blocks) and x.type.size != 0


def _real(b: Builder, x: Value, scale: Value, zero: Value, real: DType) -> Value:
    return b.map(lambda x, scale, zero: ((x.cast(F32) - zero.cast(F32)) * scale.cast(F32)).cast(real), x, scale, zero)


@operator("DynamicQuantizeLinear")
def quantize_dynamically(b: Builder, x: Value) -> tuple[Value, Value, Value]:
    low, high = (b.reduce(how, x, range(x.rank), keep=False) for how in ("min", "max"))

    def step(low: Scalar, high: Scalar) -> Scalar:
        width = high.max(0) - low.min(0)
        return select(width.eq(0), 1, width / np.float32(255))

    scale = b.map(step, low, high)
    zero = b.map(lambda low, scale: apply("round_even", (-low / scale).clamp(0, 255)).cast(U8), low, scale)
    return quantize(b, x, scale, zero), scale, zero
