"""Convolutions, matrix products and pools, all as windows that slide over pixels of channels."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import overload

from nncore.ir.types import row_major_strides
from nncore.kernels.choice import Unfit
from nncore.kernels.index import Int, quotient
from nncore.ops import Pool, Window
from nncore.target import Layer


@dataclass(frozen=True)
class Axis:
    """A window with fixed sizes, on an axis of `length`."""

    length: int = 1
    size: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    positions: int = 1

    @staticmethod
    def of(length: int, window: Window = Window()) -> Axis:  # noqa: B008
        size, stride, dilation, before, positions = map(operator.index, (*window[:4], window.positions(length)))
        return Axis(length, size, stride, dilation if size > 1 else 1, before, positions)

    def span(self, positions: int) -> int:
        """The elements that so many neighbouring windows cover."""
        return (positions - 1) * self.stride + (self.size - 1) * self.dilation + 1

    @property
    def reach(self) -> int:
        return self.span(1)

    @property
    def inner(self) -> range:
        """The positions that touch no padding."""
        first = min(-(-self.before // self.stride), self.positions)
        end = min((self.length + self.before - self.reach) // self.stride + 1, self.positions)
        return range(first, max(first, end))

    @property
    def padded(self) -> bool:
        return self.before > 0 or self.span(self.positions) - self.before > self.length

    @property
    def passes_through(self) -> bool:
        return (
            self.size == 1
            and self.positions == self.length
            and (self.stride == 1 or self.length == 1)
            and not self.padded
        )

    @overload
    def element(self, position: int, tap: int) -> int: ...
    @overload
    def element(self, position: Int, tap: Int) -> Int: ...
    def element(self, position: Int, tap: Int) -> Int:
        return position * self.stride + tap * self.dilation - self.before

    def leaves(self, tap: int) -> tuple[bool, bool]:
        """Whether that tap reads padding before the axis at some position, and whether after it."""
        return self.element(0, tap) < 0, self.element(self.positions - 1, tap) >= self.length

    def part(self, first: int, positions: int) -> tuple[Axis, int]:
        """Some positions as an axis of their own, and the element of this one at which that starts."""
        if positions == self.positions:
            return self, 0
        left = self.element(first, 0)
        start, end = max(left, 0), min(left + self.span(positions), self.length)
        return replace(self, length=max(end - start, 0), before=start - left, positions=positions), start

    def strips(self, widths: Sequence[int]) -> Iterator[tuple[int, int, int]]:
        """Cuts the positions into strips, as (first, width, repeats). Neighbours that touch no padding are alike."""

        def kind(strip: tuple[int, int]) -> tuple[int, int]:
            first, width = strip
            return -1 if first in self.inner and first + width - 1 in self.inner else first, width

        firsts = itertools.accumulate(widths, initial=0)
        for _, alike in itertools.groupby(zip(firsts, widths, strict=False), kind):
            strips = list(alike)
            yield *strips[0], len(strips)

    def readers(self, first: int, count: int) -> Iterator[tuple[int, list[tuple[int, int]]]]:
        """Each element under `count` windows from `first` on, with the (window among those, tap) that read it."""
        uses = sorted((self.element(first + i, tap), i, tap) for i in range(count) for tap in range(self.size))
        for element, group in itertools.groupby(uses, key=operator.itemgetter(0)):
            yield element, [(i, tap) for _, i, tap in group]


@dataclass(frozen=True)
class Geometry:
    """`images` of one or more axes, with `channels` at each pixel."""

    images: int
    axes: tuple[Axis, ...]
    channels: int

    @staticmethod
    def of(images: int, axes: Sequence[Axis], channels: int) -> Geometry:
        """Without the axes that make no difference."""
        axes = [axis for axis in axes if not (axis.passes_through and axis.length == 1)]
        if all(axis.passes_through for axis in axes):
            return Geometry(1, (Axis.of(images * math.prod(axis.length for axis in axes)),), channels)
        return Geometry(images, tuple(axes), channels)

    @staticmethod
    def of_pool(layer: Layer) -> Geometry:
        """Or of a reduction. The axes after the last that slides are its channels."""
        op, shape = layer.op, layer.inputs[0].type.fixed
        if isinstance(op, Pool):
            windows: Sequence[Window] = op.windows
        else:
            windows = [Window(size if axis in op.axes else 1) for axis, size in enumerate(shape)]
        axes = list(map(Axis.of, shape, windows))
        sliding = [number for number, axis in enumerate(axes) if not axis.passes_through] or [0]
        first, end = sliding[0], sliding[-1] + 1
        return Geometry.of(math.prod(shape[:first]), axes[first:end], math.prod(shape[end:]))

    def planar(self) -> Geometry:
        """With just two axes, rows and columns. Outer ones that have no window count as images."""
        images, axes = self.images, list(self.axes)
        while len(axes) > 2 and axes[0].passes_through:
            images *= axes.pop(0).length
        if len(axes) > 2:
            raise Unfit("it has more than two axes of windows")
        return Geometry(images, (Axis(), *axes)[-2:], self.channels)

    @cached_property
    def positions(self) -> tuple[int, ...]:
        return tuple(axis.positions for axis in self.axes)

    @property
    def pixels(self) -> int:
        """Of one output image."""
        return math.prod(self.positions)

    @property
    def slab(self) -> int:
        """The pixels at one position of the outermost axis."""
        return self.pixels // self.positions[0]

    @property
    def taps(self) -> int:
        return math.prod(axis.size for axis in self.axes)

    @property
    def padded(self) -> bool:
        return any(axis.padded for axis in self.axes)

    @property
    def image_size(self) -> int:
        return math.prod(axis.length for axis in self.axes) * self.channels

    @property
    def strides(self) -> list[int]:
        return strides_of([axis.length for axis in self.axes], self.channels)


def strides_of(lengths: Sequence[int], channels: int) -> list[int]:
    return row_major_strides([*lengths, channels])[:-1]


def coordinates(position: Int, sizes: Sequence[int]) -> list[Int]:
    """Of element number `position`, in row-major order."""
    places = [quotient(position, stride, math.prod(sizes) - 1) for stride in row_major_strides(sizes)]
    return [place - outer * size for outer, place, size in zip([0, *places], places, sizes, strict=False)]


def inside(element: Int, length: int) -> str:
    return f"(unsigned)({element}) < {length}u" if length > 0 else "0"
