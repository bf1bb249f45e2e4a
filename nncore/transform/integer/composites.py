"""Softmax and the norms on integers. Each gives an int32 tensor that is far finer than any grid that follows it."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nncore.ir import Array, Value
from nncore.ir.dims import bounds
from nncore.ir.types import I32, I64, bits
from nncore.ops import Builder, Rounding, Scalar
from nncore.ops.scalar import apply
from nncore.transform.integer.marks import Grid
from nncore.transform.integer.tables import KNOTS, interpolated, log2

_HIGH = 33
"""A product that is shifted this far needs only its high half, which is one instruction on most cores."""


class Fine(NamedTuple):
    """Integers whose real value is `stored * scale`, and the greatest magnitude among them."""

    stored: Value
    scale: float
    bound: float


class _Powers(NamedTuple):
    """Each row's peak, `exp(x - peak) * 2**(precision - lost)`, and each row's sum of those."""

    peak: Value
    powers: Value
    total: Value
    precision: int
    lost: Value
    """The bits that a length given at run time costs, as it would if it were fixed; or else the constant 0."""


def _precision(length: float) -> int:
    return min(24, 30 - (max(int(length), 1) - 1).bit_length())


def _plus(number: Any, lost: Scalar, times: int = 1) -> Any:
    return number if lost.name == "literal" else lost * times + number


def _powers(b: Builder, x: Value, grid: Grid, axis: int) -> _Powers:
    precision, least = map(_precision, bounds(x.shape[axis]))
    decay, lost = np.arange(256) * -float(grid.scale), b.constant(0, I32)
    if least < precision:
        length = b.reshape(b.sizes([x.shape[axis]], I32), [1] * x.rank)
        lost = b.map(lambda length: (precision + 2 - apply("clz", length - 1)).max(0), length)

    def table(exponents: Array, fraction_bits: int, rows: int = precision - least + 1) -> Array:
        return np.rint(np.exp(exponents) * 2.0 ** (fraction_bits - np.arange(rows))[:, None]).astype(I32).ravel()

    def power(x: Scalar, peak: Scalar, lost: Scalar) -> Scalar:
        below = peak.cast(I32) - x.cast(I32)
        if bits(x.dtype) <= 8:
            return _plus(below, lost, 256).lookup(table(decay, precision))
        fine = _plus(below & 255, lost, 256).lookup(table(decay, precision + _HIGH - 30))
        return fine.rescale((below >> 8).lookup(table(decay * 256, 30, 1)), _HIGH, Rounding.HALF_UP)

    peak = b.reduce("max", x, [axis])
    powers = b.map(power, x, peak, lost)
    return _Powers(peak, powers, b.reduce("add", powers, [axis]), precision, lost)


def softmax(b: Builder, x: Value, grid: Grid, axis: int) -> Fine:
    _, powers, total, precision, lost = _powers(b, x, grid, axis)

    def inverse(total: Scalar, lost: Scalar) -> Scalar:
        wide = total.cast(I64) if lost.name == "literal" else total.cast(I64) << lost.cast(I64)
        return (2 ** (30 + precision) / wide).cast(I32)

    def share(power: Scalar, by: Scalar, lost: Scalar) -> Scalar:
        return (power << _plus(30 - precision, lost)).rescale(by, _HIGH, Rounding.HALF_UP)

    return Fine(b.map(share, powers, b.map(inverse, total, lost), lost), 2.0 ** (_HIGH - 60), 2.0 ** (60 - _HIGH))


def log_softmax(b: Builder, x: Value, grid: Grid, axis: int) -> Fine:
    peak, _, total, precision, _ = _powers(b, x, grid, axis)
    span = 2.0 ** bits(x.dtype) * float(grid.scale) + math.log(operator.index(x.shape[axis]))
    shift = max(math.floor(math.log2(2.0**29 * float(grid.scale) / span)), 0)
    unit = float(grid.scale) / 2**shift
    mantissa, exponent = math.frexp(math.log(2) / 2**22 / unit)

    scaling = int(mantissa * 2**31), min(31 - exponent, 62), Rounding.HALF_UP
    offset = b.map(lambda total: (log2(total) - (precision << 22)).rescale(*scaling), total)
    result = b.map(lambda x, peak, offset: ((x.cast(I32) - peak.cast(I32)) << shift) - offset, x, peak, offset)
    return Fine(result, unit, span / unit + 1)


def _normalize(b: Builder, x: Value, grid: Grid, axes: tuple[int, ...], epsilon: float, centre: bool) -> Fine:
    """`(n * x - sum) / sqrt(n * sum_of_squares - sum**2 + n**2 * epsilon)`, in which the scale has cancelled."""
    count = math.prod(operator.index(x.shape[axis]) for axis in axes)
    levels, zero = 2 ** bits(x.dtype), int(grid.zero)
    wide, widest = (I32 if count * reach < 2**31 else I64 for reach in (levels, levels**2))
    floor = int(min(max(epsilon * (count / float(grid.scale)) ** 2, 1), 2.0**60))
    fraction_bits = 29 - math.ceil(math.log2(count) / 2)
    inverse_bits = min(30, 61 - (count * levels).bit_length())

    def square(x: Scalar) -> Scalar:
        centred = x.cast(I32 if levels <= 256 or (zero == 0 and x.dtype.kind == "i") else I64) - zero
        return centred * centred

    squares = b.reduce("add", b.map(square, x), axes, dtype=widest)
    if centre:
        total = b.map(lambda total: total - zero * count, b.reduce("add", x, axes, dtype=wide))
        spread = b.map(lambda sq, total: sq.cast(I64) * count - total.cast(I64) ** 2 + floor, squares, total)
    else:
        total, spread = b.constant(0, wide), b.map(lambda sq: sq.cast(I64) * count + floor, squares)

    def half_length(spread: Scalar) -> Scalar:
        return (65 - apply("clz", spread)) >> 1

    def inverse_root(spread: Scalar) -> Scalar:
        """Of `spread / 4**half_length`, which lies in [1/4, 1)."""
        fraction = ((spread << (62 - 2 * half_length(spread))) >> 44).cast(I32)
        knots = np.rint(2.0**19 / np.sqrt(np.maximum(KNOTS, 0.25))).astype(I32)
        return interpolated(fraction, knots, 10) >> (30 - inverse_bits)

    inverse = b.map(inverse_root, spread)

    def centred(x: Scalar, total: Scalar) -> Scalar:
        return (x.cast(wide) - zero) * count - total

    if (count * levels) ** 2 + floor < 4 ** (fraction_bits + 1):  # every row can be lifted to 30 bits
        lift = b.map(lambda spread: 1 << (fraction_bits + 1 - half_length(spread).cast(I32)), spread)
        stored = b.map(
            lambda x, total, lift, by: (centred(x, total) * lift).rescale(by, _HIGH, Rounding.HALF_UP),
            *(x, total, lift, inverse),
        )
        return Fine(stored, 2.0 ** (_HIGH - 30 - fraction_bits), 2.0 ** (59 - _HIGH) * 1.01)
    shift = b.map(lambda spread: (half_length(spread).cast(I32) + (inverse_bits - 1 - fraction_bits)).max(0), spread)
    stored = b.map(
        lambda x, total, by, shift: centred(x, total).rescale(by, shift, Rounding.HALF_UP).cast(I32),
        *(x, total, inverse, shift),
    )
    return Fine(stored, 2.0**-fraction_bits, 2.0**29 * 1.01)


def layer_norm(b: Builder, x: Value, grid: Grid, **attributes: Any) -> Fine:
    return _normalize(b, x, grid, centre=True, **attributes)


def rms_norm(b: Builder, x: Value, grid: Grid, **attributes: Any) -> Fine:
    return _normalize(b, x, grid, centre=False, **attributes)


COMPOSITES: dict[str, Callable[..., Fine]] = {
    function.__name__: function for function in (softmax, log_softmax, layer_norm, rms_norm)
}
"""By the name of the `Call` that each stands in for."""
LONGEST_ROW = 2**15
"""Beyond this many elements in a row, the sums above could overflow or lose their precision."""
