"""Access maps: an op's loops, and the element of each operand that one iteration touches.

Shapes, cost, tiles, streaming history, in-place overlap and the plain loop nest all follow from one.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from nncore.ir.dims import Dim, product
from nncore.ir.types import DType, Type

Box: TypeAlias = tuple[tuple[int, int], ...]
"""A half-open range on each axis."""


@dataclass(frozen=True)
class Index:
    """`offset + sum(step * loop)`."""

    terms: tuple[tuple[Loop, Dim], ...] = ()
    offset: Dim = 0

    def __add__(self, other: Index | Dim) -> Index:
        if isinstance(other, Index):
            return Index(self.terms + other.terms, self.offset + other.offset)
        return Index(self.terms, self.offset + other)

    def __sub__(self, other: Dim) -> Index:
        return self + -other

    def __mul__(self, factor: Dim) -> Index:
        terms = tuple((loop, step * factor) for loop, step in self.terms) if factor != 0 else ()
        return Index(terms, self.offset * factor)

    def span(self, ranges: dict[Loop, tuple[int, int]] | None = None) -> tuple[int, int]:
        """The half-open range reached when each loop runs over `ranges`, or else over all of its size."""
        low = high = operator.index(self.offset)
        for loop, step in self.terms:
            start, stop = (ranges or {}).get(loop) or (0, operator.index(loop.size))
            ends = operator.index(step) * start, operator.index(step) * (stop - 1)
            low, high = low + min(ends), high + max(ends)
        return low, high + 1


@dataclass(frozen=True, eq=False)
class Loop:
    """One loop of an op. Two loops are the same only if they are one object."""

    size: Dim
    kind: Literal["parallel", "reducing", "sequential"] = "parallel"


def loop(size: Dim, kind: Literal["parallel", "reducing", "sequential"] = "parallel") -> Index:
    """The index of a new loop."""
    return Index(((Loop(size, kind), 1),))


ZERO = Index()
WHOLE = None
"""In place of an index: any element of that axis may be read."""


@dataclass(frozen=True)
class Read:
    index: Sequence[Index | None]
    outside: Any = None
    """The value read beyond the operand's bounds. None: such iterations do not read it."""


@dataclass(frozen=True)
class Write:
    """Each index counts its axis from 0 without gaps, with its loops in order of falling step."""

    index: Sequence[Index]
    dtype: DType

    @property
    def type(self) -> Type:
        return Type(self.dtype, tuple(product(each.size for each, _ in index.terms) for index in self.index))


@dataclass(frozen=True)
class Access:
    reads: Sequence[Read]
    write: Write

    @property
    def loops(self) -> list[Loop]:
        """The output's loops, outermost first, then those that only the operands have."""
        indices = [*self.write.index, *(index for read in self.reads for index in read.index)]
        return list(dict.fromkeys(each for index in indices if index is not WHOLE for each, _ in index.terms))

    @property
    def iterations(self) -> Dim:
        return product(each.size for each in self.loops)

    def boxes(self, operands: Sequence[Type], tile: Box) -> list[Box]:
        """The box of each operand that a tile of the output reads. Boxes reach past the bounds into padding."""
        ranges: dict[Loop, tuple[int, int]] = {}
        for index, (start, stop) in zip(self.write.index, tile, strict=True):
            first, last = start, stop - 1
            for each, stride in index.terms:
                step = operator.index(stride)
                ranges[each] = 0 if each.kind == "sequential" else first // step, last // step + 1
                if first // step != last // step:
                    break  # the inner loops of this axis run in full
                first, last = first % step, last % step
        return [
            tuple(
                (0, size) if index is WHOLE else index.span(ranges)
                for index, size in zip(read.index, operand.fixed, strict=True)
            )
            for read, operand in zip(self.reads, operands, strict=True)
        ]
