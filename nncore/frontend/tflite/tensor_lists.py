"""Lists of tensors, as the converter writes them in a loop's body.

It stores item `i` of a list by joining `list[:i]`, the item and `list[i + 1:]`. The sizes of those slices depend on
data, but the whole is a scatter.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nncore.errors import NeedsValue, Unsupported
from nncore.ir import Value, symbol
from nncore.ir.types import is_integer
from nncore.ops import Builder
from nncore.ops.builder import axis_of
from nncore.ops.known import Knowledge


@dataclass(frozen=True)
class OpenSlice:
    """A slice whose size is known only while the model runs. A size of -1 reaches the end of its axis."""

    source: Value
    starts: Value
    sizes: Value
    error: NeedsValue

    def __str__(self) -> str:
        return "a slice whose size depends on data; export it with a fixed size"


def updated_list(b: Builder, parts: Sequence[Any], axis: int) -> Value:
    """The concatenation of `parts`, if they are the head of a list, new items and the rest of that list."""
    match parts:
        case [OpenSlice() as head, Value() as items, OpenSlice() as tail] if head.source is tail.source:
            axis = axis_of(axis, items.rank)
            if _leave_a_gap(b, head, tail, axis, items.shape[axis]):
                places = b.pick(head.sizes, 0, axis, 1)
                if items.shape[axis] != 1:
                    places = b.apply("add", places, b.iota(items.shape[axis], places.dtype))
                spread = [-1 if each == axis else 1 for each in range(items.rank)]
                return b.scatter(head.source, b.reshape(places, spread), items, axis)
    raise Unsupported("it joins slices whose sizes depend on data; export them with fixed sizes")


def _leave_a_gap(b: Builder, head: OpenSlice, tail: OpenSlice, axis: int, gap: Any) -> bool:
    """Works out the slices' bounds with a symbol for each number that comes from data."""
    bounds = head.starts, head.sizes, tail.starts, tail.sizes
    algebra = Knowledge()
    algebra.same_as = b.knowledge.same_as
    roots = dict.fromkeys(root for value in bounds for root in algebra.roots(value) if root.producer is None)
    algebra.values = {
        root: np.full(root.type.fixed, symbol(f"#{place}"), object)
        for place, root in enumerate(roots)
        if is_integer(root.dtype) and root.type.size == 1
    }
    known: list[Any] = [algebra.of(value) for value in bounds]
    if any(each is None for each in known):
        return False
    for each, (length, start, size, later_start, later_size) in enumerate(zip(head.source.shape, *known, strict=True)):
        is_split = later_start == size + gap if each == axis else later_start == 0 and size in (-1, length)
        if start != 0 or not is_split or later_size not in (-1, length - later_start):
            return False
    return True
