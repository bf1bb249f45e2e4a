"""Pools."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from nncore.frontend.tflite.node import Node, Tensor, operator, unsupported_type
from nncore.frontend.tflite.operators.windows import as_in_file, image, windows_of
from nncore.frontend.tflite.quantization import activated, clamp_of
from nncore.ir import Array, Expr, Value
from nncore.ir.types import I32, I64, limits
from nncore.ops import Rounding, Scalar, Window
from nncore.ops.requantize import finish
from nncore.ops.scalar import apply, select

_OPTIONS = "padding:int8 stride_w:int32 stride_h:int32 size_w:int32 size_h:int32 activation:int8"
_TYPES = "float, int8, uint8, int16"


def _windows(node: Node, x: Value) -> list[Window]:
    options = node.options
    sizes, strides = (options.size_h, options.size_w), (options.stride_h, options.stride_w)
    return [Window(), *windows_of(node, x.shape[1:3], sizes, strides), Window()]


def _counts(x: Value, windows: list[Window]) -> Array:
    """How many real elements each window covers. An axis on which that is constant has size 1."""
    counts = []
    for window, length in zip(windows, x.shape, strict=True):
        if isinstance(length, Expr) or not (window.before or window.after):
            counts.append(np.array([window.size]))
        else:
            starts = np.arange(int(window.positions(length))) * window.stride - int(window.before)
            counts.append(np.minimum(starts + int(window.size), length) - np.maximum(starts, 0))
    return functools.reduce(np.multiply.outer, counts)


@operator("AVERAGE_POOL_2D", options=_OPTIONS, types=_TYPES)
def average_pool(node: Node, operand: Tensor) -> Value:
    b, x, activation = node.b, image(node, operand), node.options.activation
    windows = _windows(node, x)
    total = b.pool("add", x, windows, None if operand.is_float else I32)
    counts = _counts(x, windows)
    if operand.is_float:
        return as_in_file(node, b.map(lambda t, n: activated(t / n, activation), total, counts.astype(x.dtype)))
    if x.dtype.itemsize > 2:
        raise unsupported_type(operand)
    ending: Any = 0, x.dtype, *clamp_of(node.output, activation)
    largest = int(counts.max(initial=1))
    shift = 29 + int(counts.min(initial=largest)).bit_length()
    if 2 * largest**2 * 256**x.dtype.itemsize < 2**shift:
        # A factor just above 1 / count pushes each tie away from zero, and is too close to move anything else.
        factors = (2**shift // counts.astype(I64) + 1).astype(I32)
        result = b.map(lambda t, factor: finish(t.rescale(factor, shift, Rounding.HALF_UP), *ending), total, factors)
    else:
        result = b.map(
            lambda t, n: finish(select(t > 0, t + (n >> 1), t - (n >> 1)) / n, *ending), total, counts.astype(I32)
        )
    return as_in_file(node, result)


@operator("MAX_POOL_2D", options=_OPTIONS, types=_TYPES)
def max_pool(node: Node, operand: Tensor) -> Value:
    b, x, activation = node.b, image(node, operand), node.options.activation
    result = b.pool("max", x, _windows(node, x))
    if operand.is_float:
        result = b.map(lambda peak: activated(peak, activation), result) if activation else result
    elif (clamp := clamp_of(node.output, activation)) != limits(x.dtype):
        result = b.map(lambda peak: peak.clamp(*clamp), result)
    return as_in_file(node, result)


@operator("L2_POOL_2D", options=_OPTIONS, types="float")
def l2_pool(node: Node, operand: Tensor) -> Value:
    b, x = node.b, image(node, operand)
    windows = _windows(node, x)

    def root_mean(total: Scalar, count: Scalar) -> Scalar:
        return activated(apply("sqrt", total / count), node.options.activation)

    total = b.pool("add", b.map(lambda x: x * x, x), windows)
    return as_in_file(node, b.map(root_mean, total, _counts(x, windows).astype(x.dtype)))
