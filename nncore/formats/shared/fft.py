"""Discrete Fourier transforms of any length, in O(n log n).

Complex numbers lie along a last axis of size 2; a last axis of size 1 holds real ones.
"""

from __future__ import annotations

import math
import operator

import numpy as np

from nncore.formats.shared.axes import pad_along
from nncore.ir import Array, Dim, Value
from nncore.ir.types import I32
from nncore.ops import Builder, Fourier
from nncore.ops.fourier import FLOAT_PRIMES, factors, roots_of_unity

_LONGEST_DIRECT = 96
"""Up to here, one matrix product takes less than the two longer transforms of a convolution."""


def fft(b: Builder, x: Value, inverse: bool = False) -> Value:
    """Transforms axis -2 of `x[..., n, 1 or 2]`, giving `[..., n, 2]`. An inverse is not divided by n."""
    n, sign = operator.index(x.shape[-2]), 1 if inverse else -1
    if factors(n, FLOAT_PRIMES):
        return b.add(Fourier(n, inverse), pad_along(b, x, -1, 0, 2 - x.shape[-1]))
    return _directly(b, x, sign) if n <= _LONGEST_DIRECT else _by_convolution(b, x, sign)


def one_sided(b: Builder, x: Value) -> Value:
    """The first `n // 2 + 1` bins of `fft(x)`."""
    n = operator.index(x.shape[-2])
    if x.shape[-1] == 1 and _halves(n):
        return b.add(Fourier(n, real=True), x)
    return b.pick(fft(b, x), -2, 0, n // 2 + 1)


def half_spectrum(b: Builder, x: Value, n: int) -> Value:
    """`[..., n // 2 + 1, 2]`, of a real signal along the last axis that is cut or filled with zeros to n."""
    return one_sided(b, with_length(b, b.unsqueeze(x, -1), n))


def inverse_real_fft(b: Builder, half: Value, n: int) -> Value:
    """The real signal `[..., n, 1]` whose spectrum starts with `half[..., n // 2 + 1, 2]`; not divided by n."""
    if half.shape[-1] == 2 and _halves(n):
        return b.add(Fourier(n, inverse=True, real=True), half)
    # A bin and its mirror image add up to twice the real part of that bin's own term.
    counts = np.where(2 * np.arange(n // 2 + 1) % n == 0, 1, 2)
    doubled = b.apply("mul", half, b.constant(counts[:, None], half.dtype))
    return b.pick(fft(b, with_length(b, doubled, n), inverse=True), -1, 0, 1)


def frames_of(b: Builder, x: Value, length: Dim, hop: int) -> Value:
    """Axis 1 as `[frames, length]`, a frame starting every `hop` elements."""
    starts = b.unsqueeze(b.iota((x.shape[1] - length) // hop + 1, I32), 1)
    return b.take(x, b.map(lambda frame, i: frame * hop + i, starts, b.iota(length, I32)), 1)


def with_length(b: Builder, x: Value, n: int) -> Value:
    """Axis -2, cut or filled with zeros."""
    missing = n - operator.index(x.shape[-2])
    return b.pick(x, -2, 0, n) if missing <= 0 else pad_along(b, x, -2, 0, missing)


def _halves(n: int) -> bool:
    return n % 2 == 0 and bool(factors(n // 2, FLOAT_PRIMES))


def _directly(b: Builder, x: Value, sign: int) -> Value:
    n, parts = map(operator.index, x.shape[-2:])
    roots = roots_of_unity(sign * np.outer(np.arange(n), np.arange(n)), n)
    rows = np.stack([roots, roots * 1j][:parts], 1)
    matrix = np.stack([rows.real, rows.imag], -1).reshape(n * parts, n * 2)
    flat = b.reshape(x, [math.prod(x.shape[:-2]), n * parts])
    return b.reshape(b.matmul(flat, b.constant(matrix, x.dtype)), [*x.shape[:-2], n, 2])


def _times(b: Builder, x: Value, by: Array) -> Value:
    if x.shape[-1] == 1:
        return b.apply("mul", x, b.constant(np.stack([by.real, by.imag], -1), x.dtype))
    straight = b.constant(by.real[..., None], x.dtype)
    crossed = b.constant(np.stack([-by.imag, by.imag], -1), x.dtype)
    return b.map(lambda x, swapped, p, q: x * p + swapped * q, x, b.flip(x, -1), straight, crossed)


def _by_convolution(b: Builder, x: Value, sign: int) -> Value:
    """Bluestein's way, for a length with a large prime factor: a convolution with a chirp, at a power of two."""
    n = operator.index(x.shape[-2])
    length = 1 << (2 * n - 2).bit_length()
    chirp = roots_of_unity(sign * np.arange(n) ** 2, 2 * n)
    kernel = np.zeros(length, complex)
    kernel[np.arange(1 - n, n)] = chirp[abs(np.arange(1 - n, n))].conj()
    spectrum = _times(b, fft(b, with_length(b, _times(b, x, chirp), length)), np.fft.fft(kernel) / length)
    return _times(b, with_length(b, fft(b, spectrum, inverse=True), n), chirp)
