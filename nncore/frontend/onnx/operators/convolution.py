"""Convolutions. The core's are channels-last; the transposes between neighbours cancel later."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from nncore.errors import ModelError
from nncore.frontend.onnx.registry import operator
from nncore.frontend.onnx.windows import channels_first, channels_last, windows_of
from nncore.ir import Value
from nncore.ops import Builder


def biased(b: Builder, total: Value, bias: Value | None, like: Value) -> Value:
    """An accumulator plus the bias along its last axis, narrowed to the type of `like`."""
    if bias is None:
        return b.cast(total, like.dtype)
    return b.map(lambda total, bias: (total + bias.cast(total.dtype)).cast(like.dtype), total, bias)


def convolve(
    b: Builder,
    x: Value,
    w: Value,
    x_zero: int = 0,
    w_zero: int = 0,
    *,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    **geometry: Any,
) -> Value:
    """The channels-last accumulator of a convolution whose operands and attributes are as ONNX has them."""
    if x.rank < 3 or x.rank != w.rank or (kernel_shape and tuple(kernel_shape) != w.shape[2:]):
        raise ModelError(f"the weights {w.type} do not fit the input {x.type} and the kernel's shape")
    windows = windows_of(x.shape[2:], w.shape[2:], **geometry)
    return b.conv(channels_last(b, x), channels_last(b, w), windows, group, x_zero, w_zero)


@operator("Conv")
def conv(
    b: Builder,
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    auto_pad: str = "NOTSET",
) -> Value:
    geometry = {"strides": strides, "dilations": dilations, "pads": pads, "auto_pad": auto_pad}
    total = convolve(b, x, w, 0, 0, group=group, kernel_shape=kernel_shape, **geometry)
    return channels_first(b, biased(b, total, bias, x))
