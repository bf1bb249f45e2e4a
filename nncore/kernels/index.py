"""Integer C expressions, for loop bounds and offsets."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from nncore.ir.dims import ceil_div
from nncore.ir.types import row_major_strides


@dataclass(unsafe_hash=True, slots=True)  # never changed, but a frozen one takes three times as long to make
class Sum:
    """`constant + sum(factor * term)`, where a term is C text. Arithmetic gives a plain int once no term is left."""

    terms: tuple[tuple[str, int], ...]
    constant: int = 0

    def __add__(self, other: Int) -> Int:
        if not isinstance(other, Sum):
            return Sum(self.terms, self.constant + other)
        factors = dict(self.terms)
        for term, factor in other.terms:
            factors[term] = factors.get(term, 0) + factor
        terms = tuple(pair for pair in factors.items() if pair[1])
        return Sum(terms, self.constant + other.constant) if terms else self.constant + other.constant

    def __mul__(self, scale: int) -> Int:
        return Sum(tuple((term, factor * scale) for term, factor in self.terms), self.constant * scale) if scale else 0

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Int) -> Int:
        return self + other * -1

    def __rsub__(self, other: int) -> Int:
        return self * -1 + other

    def is_multiple_of(self, divisor: int) -> bool:
        return all(factor % divisor == 0 for factor in (self.constant, *(factor for _, factor in self.terms)))

    def __floordiv__(self, divisor: int) -> Int:
        """Of a value that is not negative."""
        if self.is_multiple_of(divisor):
            return Sum(tuple((term, factor // divisor) for term, factor in self.terms), self.constant // divisor)
        return named(f"({bracketed(self)} / {divisor})")

    def __mod__(self, divisor: int) -> Int:
        return 0 if divisor == 1 else named(f"({bracketed(self)} % {divisor})")

    def __str__(self) -> str:
        parts = [(factor, term if abs(factor) == 1 else f"{term} * {abs(factor)}") for term, factor in self.terms]
        parts += [(self.constant, str(abs(self.constant)))] if self.constant else []
        text = " ".join(f"{'-' if sign < 0 else '+'} {part}" for sign, part in parts)
        return text[2:] if text[0] == "+" else "-" + text[2:]


Int: TypeAlias = Sum | int


def named(text: str) -> Sum:
    return Sum(((text, 1),))


def bracketed(value: Int) -> str:
    is_compound = isinstance(value, Sum) and (value.constant or len(value.terms) > 1 or value.terms[0][1] != 1)
    return f"({value})" if is_compound else str(value)


def times(a: Int, b: Int) -> Int:
    if isinstance(b, int):
        return a * b
    return b * a if isinstance(a, int) else named(f"({bracketed(a)} * {bracketed(b)})")


def smaller(a: Int, b: Int) -> Int:
    difference = a - b
    if isinstance(difference, int):
        return a if difference < 0 else b
    return named(f"({a} < {b} ? {a} : {b})")


def larger(a: Int, b: Int) -> Int:
    difference = a - b
    if isinstance(difference, int):
        return a if difference > 0 else b
    return named(f"({a} > {b} ? {a} : {b})")


def quotient(value: Int, divisor: int, most: int) -> Int:
    """Of a value from 0 to `most`. Small ones take a product and a shift, since some cores cannot divide."""
    if most < divisor:
        return 0
    if isinstance(value, int) or value.is_multiple_of(divisor):
        return value // divisor
    for shift in range(32):
        factor = ceil_div(1 << shift, divisor)
        if most * factor < 2**31 and most * (factor * divisor - (1 << shift)) < 1 << shift:
            return named(f"({bracketed(value)}{f' * {factor}' * (factor > 1)} >> {shift})")
    return value // divisor


def even_part(total: int, most: int) -> int:
    """The size of the fewest parts of at most `most` that are as equal as can be."""
    return ceil_div(total, ceil_div(total, most))


def dense_strides(shape: Sequence[int]) -> tuple[int, ...]:
    """Row-major, and 0 on an axis of size 1, so that it broadcasts."""
    return tuple(stride * (size != 1) for size, stride in zip(shape, row_major_strides(shape), strict=True))


def merged(sizes: Sequence[int], strides: Sequence[int]) -> list[tuple[int, int]]:
    """The fewest (size, stride) pairs that walk the same offsets in the same order."""
    axes: list[tuple[int, int]] = []
    for size, stride in zip(sizes, strides, strict=True):
        if axes and axes[-1][1] == size * stride and size != 1:
            axes[-1] = axes[-1][0] * size, stride
        elif size != 1:
            axes.append((size, stride))
    return axes


def offset_of(position: Int, sizes: Sequence[int], strides: Sequence[int]) -> Int:
    """Where element number `position`, in row-major order over `sizes`, lies."""
    offset: Int = 0
    inner, axes = 1, merged(sizes, strides)
    for axis, (size, stride) in reversed(list(enumerate(axes))):
        offset = (position // inner % size if axis else position // inner) * stride + offset
        inner *= size
    return offset
