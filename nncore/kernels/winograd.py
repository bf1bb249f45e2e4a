"""Winograd's method, which turns a convolution of stride 1 into fewer products: for 3x3 taps, 36 give 4x4 outputs.

Each *patch* of inputs is transformed. Each of its *entries* is multiplied, as a matrix product over the channels, by
the same entry of the transformed weights. The sums are then transformed into the outputs. With integers the weights'
transform is scaled to whole numbers, so all is exact, and gives a known multiple of each total, modulo 2**32.

On one axis, the products are those of two polynomials' values at 0, at pairs of opposite points, and at infinity.
With `P(x)` the polynomial that is 0 at the finite points, the inputs are weighed by the coefficients of
`P(x) / (x - p)` for each point `p`, and by those of `P` for infinity. Opposite points share their even and odd parts.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache, cached_property, partial, reduce
from typing import Protocol, TypeVar

import numpy as np
from numpy.polynomial.polynomial import polyfromroots

from nncore.ir import Array
from nncore.ir.dims import ceil_div
from nncore.ir.types import F32, F64, row_major_strides
from nncore.kernels.choice import Unfit
from nncore.kernels.contraction import Contraction
from nncore.kernels.index import Int, smaller
from nncore.kernels.window import Axis, Geometry, coordinates
from nncore.kernels.writer import Writer

_WHOLE_POINTS = {4: (1,), 6: (1, 2)}
_FLOAT_POINTS = {4: (1,), 6: (5 / 8, 3 / 2), 8: (1, 1 / 2, 2)}
"""By the number of products. Points whose product is near 1 lose the least precision."""
_MOST_ENTRIES = 36
"""Larger patches lose too much precision."""

Term = TypeVar("Term")


class Arithmetic(Protocol[Term]):
    """In which a back end writes the transforms."""

    def plus(self, a: Term, factor: float, b: Term) -> Term:
        """`a + factor * b`."""

    def times(self, factor: float, a: Term) -> Term: ...


@dataclass(frozen=True)
class Interpolation:
    """One axis: `outputs` results from `size` products."""

    taps: int
    points: tuple[float, ...]
    """One of each pair. Without any, the axis has one tap and is left as it is."""

    @staticmethod
    @cache
    def choices(taps: int, whole: bool) -> list[Interpolation]:
        """If `whole`, the transforms of inputs and outputs keep to whole numbers."""
        table = _WHOLE_POINTS if whole else _FLOAT_POINTS
        return [Interpolation(1, ())] if taps == 1 else [Interpolation(taps, table[n]) for n in table if n > taps]

    @property
    def size(self) -> int:
        return 2 * len(self.points) + 2 if self.points else 1

    @property
    def outputs(self) -> int:
        return self.size - self.taps + 1

    @cached_property
    def _roots(self) -> list[float]:
        return [0, *(sign * point for point in self.points for sign in (1, -1))]

    @cached_property
    def weights(self) -> Array:
        """The matrix that transforms the taps, as fractions."""
        if not self.points:
            return np.array([[Fraction(1)]])
        roots = list(map(Fraction, self._roots))
        rows = [[p**tap / math.prod(p - q for q in roots if q != p) for tap in range(self.taps)] for p in roots]
        return np.array([*rows, [Fraction(0)] * (self.taps - 1) + [roots[-2] ** (1 - self.outputs)]])

    @cached_property
    def scale(self) -> int:
        """Makes whole numbers of `weights`."""
        return math.lcm(*(weight.denominator for weight in self.weights.flat))

    @cached_property
    def growth(self) -> int:
        """By how much the transform may enlarge the inputs."""
        others = [[q for q in self._roots if q != p] for p in self._roots]
        return math.ceil(max(np.abs(polyfromroots(roots)).sum() for roots in others))

    @property
    def row_factors(self) -> Array:
        """What `transform_weights` leaves out of each row of `weights`: its first tap that is not 0."""
        return np.array([next(filter(None, row)) for row in self.weights])

    @cached_property
    def weight_growth(self) -> int:
        """By how much `transform_weights` may enlarge them."""
        return int(sum(max(self.points, default=0) ** tap for tap in range(self.taps)))

    def transform_weights(self, numbers: Arithmetic[Term], g: Sequence[Term]) -> list[Term]:
        """Without `row_factors`: the taps' polynomial at each point."""
        if not self.points:
            return list(g)
        results = [g[0]]
        for point in self.points:
            powers = [point**tap for tap in range(0, self.taps, 2)]
            even, odd = (_weigh(numbers, half[::-1], powers[: len(half)][::-1]) for half in (g[::2], g[1::2]))
            results += [numbers.plus(even, point, odd), numbers.plus(even, -point, odd)]
        return [*results, g[-1]]

    def transform_inputs(self, numbers: Arithmetic[Term], d: Sequence[Term]) -> list[Term]:
        if not self.points:
            return list(d)
        squares = [point * point for point in self.points]

        def outer(terms: Sequence[Term]) -> Term:
            """By `P`, whose last factor comes last, since the rest is shared with a pair of points."""
            low, high = (_weigh(numbers, part, polyfromroots(squares[:-1])) for part in (terms[:-1], terms[1:]))
            return numbers.plus(high, -squares[-1], low)

        results = [outer(d[0:-1:2])]
        for point in self.points:
            factors = polyfromroots([square for square in squares if square != point * point])
            even, odd = _weigh(numbers, d[2:-1:2], factors), _weigh(numbers, d[1:-1:2], factors)
            results += [numbers.plus(even, point, odd), numbers.plus(even, -point, odd)]
        return [*results, outer(d[1::2])]

    def transform_outputs(self, numbers: Arithmetic[Term], m: Sequence[Term]) -> list[Term]:
        if not self.points:
            return list(m)
        parts = [[numbers.plus(m[i], sign, m[i + 1]) for i in range(1, self.size - 1, 2)] for sign in (1, -1)]
        results = []
        for power in range(self.outputs):
            terms, factors = list(parts[power % 2]), [point**power for point in self.points]
            if power == self.outputs - 1:  # infinity's weight is divided by this factor
                terms[-1] = numbers.plus(terms[-1], 1, m[-1])
            if power == 0:
                terms, factors = [*terms, m[0]], [*factors, 1]
            results.append(_weigh(numbers, terms[::-1], factors[::-1]))
        return results


def _weigh(numbers: Arithmetic[Term], terms: Sequence[Term], factors: Sequence[float] | Array) -> Term:
    """The sum of products. With integers, the last factor is 1."""
    total = terms[-1] if factors[-1] == 1 else numbers.times(factors[-1], terms[-1])
    for term, factor in zip(terms[:-1], factors[:-1], strict=True):
        total = numbers.plus(total, factor, term)
    return total


@dataclass(frozen=True, eq=False)
class Winograd:
    problem: Contraction
    axes: tuple[Interpolation, ...]

    @staticmethod
    def choices(problem: Contraction) -> list[Winograd]:
        axes = problem.geometry.axes
        if len(axes) > 2 or problem.groups > 1 or any((axis.stride, axis.dilation) != (1, 1) for axis in axes):
            raise Unfit("it has strides, dilation, groups or three axes")
        if problem.geometry.taps == 1 or not np.isfinite(problem.matrix).all():
            raise Unfit("it has one tap, or its weights are not finite")
        if problem.w.has_nibbles:
            raise Unfit("weights of 4 bits stay small")
        every = itertools.product(*(Interpolation.choices(axis.size, problem.accumulator != F32) for axis in axes))
        return [each for each in map(partial(Winograd, problem), every) if each.entries <= _MOST_ENTRIES]

    @property
    def entries(self) -> int:
        return math.prod(axis.size for axis in self.axes)

    @property
    def outputs(self) -> list[int]:
        """Of a patch, on each axis."""
        return [axis.outputs for axis in self.axes]

    @cached_property
    def scale(self) -> int:
        """The multiple of each total that comes out."""
        return 1 if self.problem.accumulator == F32 else math.prod(axis.scale for axis in self.axes)

    @property
    def twos(self) -> int:
        """The factors of two in `scale`."""
        return (self.scale & -self.scale).bit_length() - 1

    @property
    def inverse(self) -> int:
        """Of the odd rest of `scale`, modulo 2**32."""
        return pow(self.scale >> self.twos, -1, 2**32)

    @property
    def input_growth(self) -> int:
        return math.prod(axis.growth for axis in self.axes)

    @cached_property
    def patches(self) -> Contraction:
        """The same layer with a pixel for each patch."""
        source = self.problem.geometry
        axes = [
            Axis(axis.length, way.size, way.outputs, 1, axis.before, ceil_div(axis.positions, way.outputs))
            for axis, way in zip(source.axes, self.axes, strict=True)
        ]
        return replace(self.problem, geometry=Geometry(source.images, tuple(axes), source.channels))

    def transformed_weights(self) -> Array:
        """`[channel, entry, input channel]`, as float64."""
        matrix = (reduce(np.kron, [axis.weights for axis in self.axes]) * self.scale).astype(F64)
        return matrix @ self.problem.matrix.reshape(self.problem.columns, self.problem.geometry.taps, -1).astype(F64)

    @property
    def entry_factors(self) -> Array:
        """What `Interpolation.transform_weights`, on every axis, leaves out of each entry of `transformed_weights`."""
        return (reduce(np.kron, [axis.row_factors for axis in self.axes]) * self.scale).astype(F64)

    def place(self, writer: Writer, image: Int, patch: Int) -> tuple[Int, list[Int]]:
        """The row of a patch's first output among all, and how many of its outputs exist on each axis."""
        geometry = self.problem.geometry
        row, extents = image * geometry.pixels, []
        places = coordinates(patch, self.patches.geometry.positions), row_major_strides(geometry.positions)
        for at, stride, size, length in zip(*places, self.outputs, geometry.positions, strict=True):
            corner = writer.integer("corner", at * size)
            row += corner * stride
            extents.append(writer.integer("present", smaller(size, length - corner)) if length % size else size)
        return row, extents

    def __str__(self) -> str:
        return "x".join(map(str, self.outputs)) + " outputs"
