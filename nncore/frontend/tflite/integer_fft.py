"""The fixed-point FFT of TFLite Micro's signal library, which is KISS FFT's, bit for bit.

Each stage divides by its radix, so the transform is divided by its length. Complex arrays here have their real
and imaginary parts along axis 0.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from nncore.errors import Unsupported
from nncore.ir import Array, DType, Value
from nncore.ir.types import I8, I16, I32, I64, limits
from nncore.ops import Builder, Scalar
from nncore.ops.scalar import select

_SIGNS = np.array([1, -1], I8)


def real_fft(b: Builder, x: Value) -> Value:
    """`x[rows, n]` to `[2, rows, n / 2 + 1]`, through a complex transform of its even and odd samples."""
    rows, half = x.shape[0], int(x.shape[1]) // 2
    z = _complex_fft(b, b.move_axis(b.reshape(x, [rows, half, 2]), -1, 0), -1)
    even, odd = _mirror_parts(b, z, half, -1)
    signs = _SIGNS.reshape(2, 1, 1)
    low = b.map(lambda e, o: (_wide(e) + _wide(o) >> 1).cast(x.dtype), even, odd)
    high = b.map(lambda e, o, sign: ((_wide(e) - _wide(o)) * _wide(sign, e) >> 1).cast(x.dtype), even, odd, signs)

    def edge(real: Scalar, imaginary: Scalar, sign: Scalar) -> Scalar:
        return (_divided(real, 2) + _divided(imaginary, 2) * _wide(sign, real)).cast(x.dtype)

    edges = b.map(edge, *b.split(b.pick(z, 2, 0, 1), 0, [1, 1]), _SIGNS)
    first, last = b.split(b.pad(edges, [(0, 1), (0, 0), (0, 0)]), 2, [1, 1])
    return b.concat([first, b.pick(low, 2, 0, (half - 1) // 2), b.flip(high, 2), last], 2)


def inverse_real_fft(b: Builder, spectrum: Value) -> Value:
    """`spectrum[2, rows, n / 2 + 1]` to `[rows, n]`."""
    dtype, half, signs = spectrum.dtype, int(spectrum.shape[2]) - 1, _SIGNS.reshape(2, 1, 1)
    even, odd = _mirror_parts(b, spectrum, half, 1)
    low = b.apply("add", even, odd)
    high = b.map(lambda e, o, sign: (e - o) * sign.cast(dtype), even, odd, signs)
    ends = (b.pick(b.pick(spectrum, 0, 0, 1), 2, place, 1) for place in (0, half))
    first = b.map(lambda a, z, sign: _divided(a + z * sign.cast(dtype), 2).cast(dtype), *ends, signs)
    z = _complex_fft(b, b.concat([first, b.pick(low, 2, 0, (half - 1) // 2), b.flip(high, 2)], 2), 1)
    return b.reshape(b.move_axis(z, 0, -1), [spectrum.shape[1], 2 * half])


def _wide(x: Scalar, like: Scalar | None = None) -> Scalar:
    """In the type that holds the product of two samples."""
    return x.cast(I32 if (like or x).dtype == I16 else I64)


def _rounded(product: Scalar) -> Scalar:
    fraction = 4 * product.dtype.itemsize - 1
    return product + 2 ** (fraction - 1) >> fraction


def _divided(x: Scalar, divisor: int) -> Scalar:
    return _rounded(_wide(x) * (limits(x.dtype)[1] // divisor))


def _roots(turns: Array, dtype: DType) -> tuple[Array, Array]:
    most = limits(dtype)[1]
    return np.floor(0.5 + most * np.cos(2 * np.pi * turns)), np.floor(0.5 + most * np.sin(2 * np.pi * turns))


def _rotated(b: Builder, z: Value, cosines: Array, sines: Array, divisor: int | None = None) -> Value:
    """Times a root of unity. The factors are stored negated, so that an exact 1 fits the sample's type."""

    def rotate(own: Scalar, other: Scalar, straight: Scalar, crossed: Scalar) -> Scalar:
        own, other = (_divided(each, divisor) if divisor else _wide(each) for each in (own, other))
        return _rounded(-(own * _wide(straight) + other * _wide(crossed))).cast(z.dtype)

    crossed = np.stack([sines, -sines]).reshape(2, *[1] * (z.rank - 1 - sines.ndim), *sines.shape)
    return b.map(rotate, z, b.flip(z, 0), (-cosines).astype(z.dtype), crossed.astype(z.dtype))


def _mirror_parts(b: Builder, z: Value, half: int, sign: int) -> tuple[Value, Value]:
    """For bins 1 to `half / 2`: the sum of each with its mirror image's conjugate, and their rotated difference."""
    count = half // 2
    pair = b.pick(z, 2, 1, count), b.pick(z, 2, half - 1, count, -1)

    conjugate = b.map(lambda x, sign: x * sign.cast(z.dtype), pair[1], _SIGNS.reshape(2, 1, 1))
    even = b.map(lambda x, y: (_divided(x, 2) + _divided(y, 2)).cast(z.dtype), pair[0], conjugate)
    odd = b.map(lambda x, y: (_divided(x, 2) - _divided(y, 2)).cast(z.dtype), pair[0], conjugate)
    return even, _rotated(b, odd, *_roots(sign * (np.arange(1, count + 1) / half + 0.5) / 2, z.dtype))


def _complex_fft(b: Builder, z: Value, sign: int) -> Value:
    """Decimation in time. After each stage, `z` holds the spectra, `done` long, of ever fewer interleaved sequences."""
    rows, n = z.shape[1], int(z.shape[2])
    radices: list[int] = []
    rest = n
    for radix in 4, 2, 3, 5:
        while rest % radix == 0:
            radices, rest = [radix, *radices], rest // radix
    if rest != 1:
        raise Unsupported(f"an integer FFT of length {2 * n} has a prime factor above 5; choose a power of two")
    done = 1
    for radix in radices:
        cosines, sines = _roots(sign * np.outer(np.arange(radix), np.arange(done))[:, None] / (radix * done), z.dtype)
        cosines[0] += 1  # the first sequence is not rotated at all
        z = _rotated(b, b.reshape(z, [2, rows, radix, n // (radix * done), done]), cosines, sines, radix)
        parts = [b.move_axis(part, 2, 3) for part in b.split(z, 2, [1] * radix)]
        z = (_odd_butterfly if radix % 2 else _even_butterfly)(b, parts, sign)
        done *= radix
    return b.reshape(z, [2, rows, n])


def _by_output(factors: Any, with_parts: bool = False) -> Array:
    """Small constants along a butterfly's axis of outputs, and maybe with opposite signs for the two parts."""
    column = np.asarray(factors)[:, None]
    return np.multiply.outer(_SIGNS, column).reshape(2, 1, 1, -1, 1) if with_parts else column


def _even_butterfly(b: Builder, parts: list[Value], sign: int) -> Value:
    dtype = parts[0].dtype
    if len(parts) == 2:
        return b.map(lambda x, y, factor: x + y * factor, *parts, _by_output([1, -1]).astype(dtype))

    def outputs(*operands: Scalar) -> Scalar:
        x0, x1, x2, x3, y1, y3, is_odd, factor = operands
        return select(is_odd, x0 - x2 + (y1 - y3) * factor, x0 + x2 + (x1 + x3) * factor)

    factors = _by_output([1, 0, -1, 0]) + _by_output([0, -sign, 0, sign], with_parts=True)
    swapped = b.flip(parts[1], 0), b.flip(parts[3], 0)
    return b.map(outputs, *parts, *swapped, _by_output([False, True, False, True]), factors.astype(dtype))


def _odd_butterfly(b: Builder, parts: list[Value], sign: int) -> Value:
    """Opposite inputs pair up: their sum meets a cosine, and their difference a sine."""
    radix, total = len(parts), parts[0]
    dtype, unit = total.dtype, limits(total.dtype)[1] + 1

    def add_pair(total: Scalar, x: Scalar, y: Scalar, u: Scalar, v: Scalar, *factors: Scalar) -> Scalar:
        cosine, sine, side = (_wide(factor, x) for factor in factors)
        return total + (_rounded(_wide(x + y) * cosine) + _rounded(_wide(u - v) * sine) * side).cast(dtype)

    for place in range(1, radix // 2 + 1):
        powers = np.arange(radix) * place % radix
        cosines, sines = _roots(sign * np.minimum(powers, radix - powers) / radix, dtype)
        cosines = np.where(powers == 0, unit, -unit / 2 if radix == 3 else cosines)
        sides = _by_output(np.where(2 * powers < radix, -1, 1), with_parts=True)
        pair = parts[place], parts[radix - place]
        factors = _by_output(cosines).astype(I64), _by_output(sines).astype(I64), sides.astype(I8)
        total = b.map(add_pair, total, *pair, *map(functools.partial(b.flip, axis=0), pair), *factors)
    return total
