"""Fourier transforms."""

from __future__ import annotations

import math
from collections.abc import Sequence

from nncore.errors import Unsupported
from nncore.formats.shared import fft
from nncore.formats.tflite.node import (
    Complex,
    TfliteNode,
    TfliteTensor,
    flex_operator,
    operator,
    require,
    unsupported_type,
)
from nncore.formats.tflite.operators.complex_numbers import complex_of
from nncore.ir import Dim, Value
from nncore.ir.types import F32, I16, I32
from nncore.ops import Builder, Fourier
from nncore.ops.fourier import FIXED_POINT_RADICES, factors

LONGEST = 2**20


def _checked(length: int) -> int:
    require(0 < length <= LONGEST, f"it cannot have the length {length}")
    return length


def _parts(b: Builder, pairs: Value) -> Complex:
    return Complex(*(b.squeeze(part, -1) for part in b.split(pairs, -1, [1, 1])))


def _pairs(b: Builder, x: TfliteTensor) -> Value:
    return b.stack([complex_of(x).real, complex_of(x).imaginary], -1)


def _outer_axes(b: Builder, pairs: Value, lengths: Sequence[Dim], inverse: bool) -> Value:
    """Transforms the axes before the innermost, each cut or filled to its length."""
    for axis, length in enumerate(lengths, -len(lengths) - 2):
        rows = fft.with_length(b, b.move_axis(pairs, axis, -2), int(length))
        pairs = b.move_axis(fft.fft(b, rows, inverse) if length != 1 else rows, -2, axis)
    return pairs


@operator("RFFT2D", types="float")
@flex_operator("RFFT", "RFFT2D", "RFFT3D", types="float")
def real_fft(node: TfliteNode, x: TfliteTensor, lengths: TfliteTensor) -> Complex:
    *outer, width = map(_checked, node.integers(lengths, "the FFT's length"))
    return _parts(node.b, _outer_axes(node.b, fft.half_spectrum(node.b, x.value, width), outer, inverse=False))


@flex_operator("IRFFT", "IRFFT2D", "IRFFT3D", types="complex")
def inverse_real_fft(node: TfliteNode, x: TfliteTensor, lengths: TfliteTensor) -> Value:
    b = node.b
    *outer, width = map(_checked, node.integers(lengths, "the FFT's length"))
    half = _outer_axes(b, fft.with_length(b, _pairs(b, x), width // 2 + 1), outer, inverse=True)
    count = math.prod(outer) * width
    return b.map(lambda total: total / count, b.squeeze(fft.inverse_real_fft(b, half, width), -1))


@flex_operator("FFT", "FFT2D", "FFT3D", "IFFT", "IFFT2D", "IFFT3D", types="complex")
def complex_fft(node: TfliteNode, x: TfliteTensor) -> Complex:
    b, inverse = node.b, node.operator.startswith("I")
    pairs = _pairs(b, x)
    axes = int(node.operator[-2]) if node.operator.endswith("D") else 1
    lengths = [_checked(int(length)) for length in pairs.shape[-axes - 1 : -1]]
    pairs = _outer_axes(b, fft.fft(b, pairs, inverse), lengths[:-1], inverse)
    return _parts(b, b.map(lambda total: total / math.prod(lengths), pairs) if inverse else pairs)


def _signal_length(node: TfliteNode, x: TfliteTensor) -> int:
    if x.dtype not in (F32, I16, I32):
        raise unsupported_type(x)
    length = _checked(node.custom["fft_length"])
    require(length % 2 == 0 and length >= 4, f"its length, {length}, must be even and at least 4")
    if not x.is_float and not factors(length // 2, FIXED_POINT_RADICES):
        raise Unsupported(f"an integer FFT of length {length} has a prime factor above 5; choose a power of two")
    return length


@operator("SignalRfft", types="float, int16, int32")
def signal_fft(node: TfliteNode, x: TfliteTensor) -> Value:
    b, length = node.b, _signal_length(node, x)
    pairs = fft.half_spectrum(b, b.reshape(x.value, [-1, x.shape[-1]]), length)
    return b.reshape(pairs, [*x.shape[:-1], length + 2])


@operator("SignalIrfft", types="float, int16, int32")
def signal_inverse_fft(node: TfliteNode, x: TfliteTensor) -> Value:
    b, length = node.b, _signal_length(node, x)
    pairs = b.reshape(x.value, [-1, length // 2 + 1, 2])
    if x.is_float:
        samples = b.map(lambda total: total / length, fft.inverse_real_fft(b, pairs, length))
    else:
        samples = b.add(Fourier(length, inverse=True, real=True), pairs)
    return b.reshape(samples, [*x.shape[:-1], length])
