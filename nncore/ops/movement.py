"""Ops that move elements to fixed places."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from nncore.errors import ModelError
from nncore.ir import Array, Dim, Expr, Shape, Type
from nncore.ir.access import WHOLE, ZERO, Access, Index, Read, Write, loop
from nncore.ir.dims import product
from nncore.ir.types import row_major_strides
from nncore.ops.base import Op, differ
from nncore.ops.scalar import Scalar


class Pick(NamedTuple):
    """One axis of a view: `size` elements of the operand's axis `source`. A step of 0 repeats one."""

    source: int
    size: Dim
    start: Dim = 0
    step: int = 1

    def __repr__(self) -> str:
        return f"{self.source}:{self.size}" + f"@{self.start}" * (self.start != 0) + f"*{self.step}" * (self.step != 1)


@dataclass(frozen=True)
class View(Op):
    """Transpose, slice, reverse and broadcast at once. Each of the operand's axes is picked exactly once."""

    kind = "view"
    picks: tuple[Pick, ...]

    @property
    def order(self) -> tuple[int, ...]:
        return tuple(pick.source for pick in self.picks)

    def access(self, *operands: Type) -> Access:
        (x,) = operands
        if sorted(self.order) != list(range(x.rank)):
            raise ModelError(f"{list(self.order)} is not an order of the axes of {x}")
        loops = [loop(pick.size) for pick in self.picks]
        index = [ZERO] * x.rank
        for pick, at in zip(self.picks, loops, strict=True):
            ends = (pick.start, pick.start + (pick.size - 1) * pick.step) if pick.size != 0 else ()
            margins = [pick.size, *ends, *(x.shape[pick.source] - 1 - end for end in ends)]
            if any(isinstance(margin, int) and margin < 0 for margin in margins):
                raise ModelError(f"{pick.size} elements from {pick.start} on do not fit axis {pick.source} of {x}")
            index[pick.source] = at * pick.step + pick.start
        return Access([Read(index)], Write(loops, x.dtype))

    def dense_offset(self, x: Type) -> int | None:
        """If the view is one unbroken run of the operand's elements, in order: where that run starts."""
        strides, shape = row_major_strides(x.fixed), [operator.index(pick.size) for pick in self.picks]
        for pick, stride in zip(self.picks, row_major_strides(shape), strict=True):
            if pick.size != 1 and pick.step * strides[pick.source] != stride:
                return None
        return sum(operator.index(pick.start) * strides[pick.source] for pick in self.picks)

    def reference(self, *operands: Array) -> Array:
        x = operands[0].transpose(self.order)
        for axis, pick in enumerate(self.picks):
            if pick[1:] != (x.shape[axis], 0, 1):
                x = np.take(x, operator.index(pick.start) + np.arange(operator.index(pick.size)) * pick.step, axis)
        return x


def matching_axes(old: Shape, new: Shape) -> Iterator[tuple[list[int], list[int]]]:
    """Splits two shapes of one size into the shortest runs of axes with equal products. Axes of 1 are left out."""
    left, right = ([axis for axis, size in enumerate(shape) if size != 1] for shape in (old, new))
    while left or right:
        runs = ((a, b) for a in range(1, len(left) + 1) for b in range(1, len(right) + 1))
        a, b = next(
            ((a, b) for a, b in runs if product(old[i] for i in left[:a]) == product(new[i] for i in right[:b]) != 0),
            (len(left), len(right)),
        )
        yield left[:a], right[:b]
        left, right = left[a:], right[b:]


@lru_cache(maxsize=4096)
def _reshaped(x: Type, shape: Shape) -> tuple[Type]:
    negative = any(not isinstance(size, Expr) and size < 0 for size in shape)
    if negative or (x.dims is not None and differ(x.size, product(shape))):
        raise ModelError(f"cannot reshape {x} to {list(shape)}")
    return (Type(x.dtype, shape),)


@dataclass(frozen=True)
class Reshape(Op):
    """The same elements in row-major order, under another shape."""

    kind = "reshape"
    shape: Shape

    def infer(self, *operands: Type) -> tuple[Type, ...]:
        return _reshaped(operands[0], self.shape)

    def access(self, *operands: Type) -> Access:
        (x,) = operands
        read: list[Index | None] = [ZERO] * x.rank
        write = [ZERO] * len(self.shape)
        for old, new in matching_axes(x.shape, self.shape):
            if len(new) == 1 and len(old) > 1 and product(x.shape[axis] for axis in old) == self.shape[new[0]]:
                for axis in old:
                    read[axis] = at = loop(x.shape[axis])
                    write[new[0]] = write[new[0]] * x.shape[axis] + at
                continue
            flat = ZERO
            for axis in new:
                write[axis] = loop(self.shape[axis])
                flat = flat * self.shape[axis] + write[axis]
            for axis in old:
                read[axis] = flat if len(old) == 1 else WHOLE
        return Access([Read(read)], Write(write, x.dtype))

    def reference(self, *operands: Array) -> Array:
        return operands[0].reshape([operator.index(size) for size in self.shape])


@dataclass(frozen=True)
class Pad(Op):
    """Surround the operand with a literal: `widths` has (before, after) for each axis."""

    kind = "pad"
    widths: tuple[tuple[Dim, Dim], ...]
    fill: Scalar

    def access(self, *operands: Type) -> Access:
        (x,) = operands
        negative = any(isinstance(width, int) and width < 0 for pair in self.widths for width in pair)
        if negative or len(self.widths) != x.rank or self.fill.dtype != x.dtype:
            raise ModelError(f"cannot pad {x} by {list(self.widths)} with {self.fill.dtype}")
        loops = [loop(before + size + after) for size, (before, after) in zip(x.shape, self.widths, strict=True)]
        index = [at - before for at, (before, _) in zip(loops, self.widths, strict=True)]
        return Access([Read(index, self.fill.value)], Write(loops, x.dtype))

    def reference(self, *operands: Array) -> Array:
        (x,) = operands
        widths: list[Any] = list(self.widths)
        result = np.full([a + n + b for n, (a, b) in zip(x.shape, widths, strict=True)], self.fill.value, x.dtype)
        result[tuple(slice(a, a + n) for n, (a, _) in zip(x.shape, widths, strict=True))] = x
        return result


@dataclass(frozen=True)
class Concat(Op):
    kind = "concat"
    axis: int

    def access(self, *operands: Type) -> Access:
        first = operands[0]
        for x in operands:
            fits = x.dtype == first.dtype and x.rank == first.rank > self.axis >= 0
            if not fits or any(differ(x.shape[i], first.shape[i]) for i in range(x.rank) if i != self.axis):
                raise ModelError(f"cannot join {first} and {x} on axis {self.axis}")
        loops = [
            loop(sum(sizes) if axis == self.axis else min(sizes, key=lambda size: isinstance(size, Expr)))
            for axis, sizes in enumerate(zip(*(x.shape for x in operands), strict=True))
        ]
        reads = []
        start: Dim = 0
        for x in operands:
            reads.append(Read([at - start if axis == self.axis else at for axis, at in enumerate(loops)]))
            start += x.shape[self.axis]
        return Access(reads, Write(loops, first.dtype))

    def reference(self, *operands: Array) -> Array:
        return np.concatenate(operands, self.axis)
