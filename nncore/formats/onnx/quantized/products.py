"""Convolutions and matrix products that are given their integers, scales and zero points as inputs."""

from __future__ import annotations

from typing import Any

import numpy as np

from nncore.formats.onnx.operators.convolution import convolve
from nncore.formats.onnx.quantized.linear import RUNTIME, quantize_dynamically
from nncore.formats.onnx.registry import operator
from nncore.formats.onnx.windows import channels_first, channels_last
from nncore.formats.shared.axes import along
from nncore.ir import Value
from nncore.ir.types import F32, I32
from nncore.ops import Builder, Scalar
from nncore.ops.requantize import scale_float
from nncore.ops.scalar import literal
from nncore.transform.integer.products import centred
from nncore.transform.integer.requantization import quantized


def _flat_if_single(b: Builder, parameter: Value) -> Value:
    return b.reshape(parameter, ()) if parameter.rank and parameter.type.size == 1 else parameter


def _by_row(b: Builder, parameter: Value) -> Value:
    """A vector that belongs to the left operand has an entry for each row."""
    parameter = _flat_if_single(b, parameter)
    return b.unsqueeze(parameter, 1) if parameter.rank == 1 else parameter


def _zero_point(b: Builder, zero: Value | None) -> int | None:
    """The zero point as one number, if it is one."""
    known = np.zeros(1) if zero is None else b.known(zero)
    return int(known.flat[0]) if known is not None and (known.size == 1 or np.all(known == known.flat[0])) else None


def _without_zero(b: Builder, x: Value, zero: Value | None, axis: int) -> tuple[Value, int]:
    number = _zero_point(b, zero)
    if number is not None:
        return x, number
    assert zero is not None
    zero = along(b, zero, axis, x.rank)
    if (known := b.known(zero)) is not None:
        return centred(b, x, known.astype(I32))
    return b.map(lambda x, zero: x.cast(np.int16) - zero.cast(np.int16), x, zero), 0


def _convolved(b: Builder, x: Value, w: Value, x_zero: Value | None, w_zero: Value | None, **geometry: Any) -> Value:
    (x, x_number), (w, w_number) = _without_zero(b, x, x_zero, 1), _without_zero(b, w, w_zero, 0)
    return convolve(b, x, w, x_number, w_number, **geometry)


def _requantized(b: Builder, total: Value, bias: Value | None, scale: Value, zero: Value) -> Value:
    number = _zero_point(b, zero)

    def result(total: Scalar, scale: Scalar, bias: Scalar, offset: Scalar) -> Scalar:
        biased = total if bias.name == "literal" and not bias.value else total + bias
        if number is not None:
            return scale_float(biased, scale, number, zero.dtype)
        return quantized(biased.cast(F32) * scale, literal(1, F32), offset, zero.dtype)

    return b.map(result, total, scale, bias or b.constant(0, I32), _flat_if_single(b, zero))


def _ratio(b: Builder, x_scale: Value, w_scale: Value, y_scale: Value) -> Value:
    scales = [_flat_if_single(b, each) for each in (x_scale, w_scale, y_scale)]
    x, w, y = map(b.known, scales)
    if x is None or w is None or y is None:
        return b.map(lambda x, w, y: x.cast(F32) * w.cast(F32) / y.cast(F32), *scales)
    return b.constant(np.divide(np.multiply(x, w, dtype=F32), y, dtype=F32))


@operator("ConvInteger")
def conv_integer(
    b: Builder, x: Value, w: Value, x_zero: Value | None = None, w_zero: Value | None = None, **geometry: Any
) -> Value:
    return channels_first(b, _convolved(b, x, w, x_zero, w_zero, **geometry))


@operator("QLinearConv")
@operator("QLinearConv", domain=RUNTIME)
def conv(b: Builder, x: Value, *inputs: Value, **geometry: Any) -> Value:
    x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, *bias = inputs
    already_last = geometry.pop("channels_last", 0)
    total = _convolved(b, channels_first(b, x) if already_last else x, w, x_zero, w_zero, **geometry)
    y = channels_first(b, _requantized(b, total, next(iter(bias), None), _ratio(b, x_scale, w_scale, y_scale), y_zero))
    return channels_last(b, y) if already_last else y


@operator("MatMulInteger")
@operator("MatMulInteger16", domain=RUNTIME)
def matmul_integer(b: Builder, x: Value, w: Value, x_zero: Value | None = None, w_zero: Value | None = None) -> Value:
    """Zero points that are not one known number are taken out after the product, so that it stays an 8-bit one."""
    x_number, w_number = _zero_point(b, x_zero), _zero_point(b, w_zero)
    rows, columns = b.with_rank(x, 2), b.unsqueeze(w, 1) if w.rank == 1 else w
    total = b.matmul(rows, columns, x_number or 0, w_number or 0)

    def corrected(total: Value, zero: Value, other: Value, axis: int, other_zero: Value) -> Value:
        depth = b.reshape(b.sizes([x.shape[-1]], I32), [])
        operands = total, zero, b.reduce("add", other, [axis], dtype=I32), other_zero, depth
        return b.map(lambda t, z, sums, other, n: t - z.cast(I32) * (sums - other.cast(I32) * n), *operands)

    if x_zero and x_number is None:
        total = corrected(total, _by_row(b, x_zero), columns, -2, b.constant(w_number or 0, I32))
    if w_zero and w_number is None:
        total = corrected(total, _flat_if_single(b, w_zero), rows, -1, _by_row(b, x_zero or b.constant(0, I32)))
    return b.squeeze(total, *[-2] * (x.rank == 1), *[-1] * (w.rank == 1))


@operator("QLinearMatMul")
def matmul(b: Builder, x: Value, *inputs: Value) -> Value:
    x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero = inputs
    ratio = _ratio(b, _by_row(b, x_scale), w_scale, _by_row(b, y_scale))
    return _requantized(b, matmul_integer(b, x, w, x_zero, w_zero), None, ratio, _by_row(b, y_zero))


@operator("QGemm", domain=RUNTIME)
def gemm(
    b: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    w: Value,
    w_scale: Value,
    w_zero: Value | None = None,
    bias: Value | None = None,
    y_scale: Value | None = None,
    y_zero: Value | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    x, w = (b.transpose(each, [1, 0]) if swapped else each for each, swapped in ((x, transA), (w, transB)))
    total = matmul_integer(b, x, w, x_zero, w_zero)
    scale = _ratio(b, b.map(lambda scale: scale * alpha, x_scale), w_scale, y_scale or b.constant(1, F32))
    if y_scale is not None:
        return _requantized(b, total, bias, scale, y_zero or b.constant(0, x.dtype))
    return b.map(lambda total, bias, scale: (total + bias).cast(F32) * scale, total, bias or b.constant(0, I32), scale)


@operator("MatMulIntegerToFloat", domain=RUNTIME)
def matmul_to_float(
    b: Builder,
    x: Value,
    w: Value,
    x_scale: Value,
    w_scale: Value,
    x_zero: Value | None = None,
    w_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    scale = _ratio(b, x_scale, w_scale, b.constant(1, F32))
    y = b.map(
        lambda t, scale: (t.cast(F32) * scale).cast(w_scale.dtype), matmul_integer(b, x, w, x_zero, w_zero), scale
    )
    return y if bias is None else b.apply("add", y, bias)


@operator("DynamicQuantizeMatMul", domain=RUNTIME)
def dynamic_matmul(
    b: Builder, x: Value, w: Value, w_scale: Value, w_zero: Value | None = None, bias: Value | None = None
) -> Value:
    stored, scale, zero = quantize_dynamically(b, x)
    return matmul_to_float(b, stored, w, scale, w_scale, zero, w_zero, bias)
