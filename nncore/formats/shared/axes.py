"""Work along one axis, or all."""

from __future__ import annotations

from typing import Any

from nncore.ir import Dim, Value
from nncore.ir.types import BOOL, I32
from nncore.ops import Builder
from nncore.ops.builder import axis_of
from nncore.ops.reductions import How
from nncore.ops.scalar import select


def along(b: Builder, x: Value, axis: int, rank: int) -> Value:
    """A vector, shaped so that it broadcasts along one axis of a tensor of `rank`."""
    return b.reshape(x, [x.type.size if each == axis % rank else 1 for each in range(rank)])


def positions_along(b: Builder, size: Dim, axis: int, rank: int, dtype: Any = I32) -> Value:
    return along(b, b.iota(size, dtype), axis, rank)


def pad_along(b: Builder, x: Value, axis: int, before: Dim, after: Dim, fill: Any = 0) -> Value:
    return b.pad(x, [(before, after) if each == axis_of(axis, x.rank) else (0, 0) for each in range(x.rank)], fill)


def any_of(b: Builder, flags: Value) -> Value:
    return b.reduce("max", flags, range(flags.rank), keep=False, dtype=BOOL)


def running_total(b: Builder, how: How, x: Value, axis: int, exclusive: bool, reverse: bool) -> Value:
    """Of sums or products. An exclusive total leaves out its own element."""
    y = b.flip(x, axis) if reverse else x
    if exclusive:
        y = b.pick(pad_along(b, y, axis, 1, 0, int(how == "mul")), axis, 0, x.shape[axis])
    y = b.cumulate(how, y, axis)
    return b.flip(y, axis) if reverse else y


def reverse_prefixes(b: Builder, x: Value, lengths: Value, batch_axis: int, time_axis: int) -> Value:
    """Reverses the first `lengths[i]` steps of sequence i."""
    times = positions_along(b, x.shape[time_axis], time_axis, x.rank)
    ends = along(b, b.cast(lengths, I32), batch_axis, x.rank)
    return b.gather(x, b.map(lambda time, end: select(time < end, end - 1 - time, time), times, ends), time_axis)
