"""Sequences that are known beforehand, such as an average's counts or a frame's indices.

One streams if it repeats, apart from some frames at either end.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from nncore.ir import Array, Dim, Value
from nncore.ir.dims import ceil_div
from nncore.ir.streaming import length_at
from nncore.ir.types import I32, I64
from nncore.ops import Scalar, scalar
from nncore.transform.stream.flow import Clock, Flow, NeedsAxis, require_multiple

MOST_PERIOD = 16384


class Pattern(NamedTuple):
    """Between `head` and `tail` frames, `rows[i + period] == rows[i] + rise`."""

    period: int
    rise: int
    head: int
    tail: int


def find_pattern(rows: Array, rises: bool = False) -> Pattern:
    """The shortest period that holds over the middle, for at least half of the rows."""
    flat = rows.reshape(len(rows), -1)
    flat = flat.astype(I64) if rises else np.ascontiguousarray(flat).view(np.uint8)
    for period in range(1, min(len(rows) // 2, MOST_PERIOD) + 1):
        middle = (len(rows) - period) // 2
        rise = int(flat[middle + period, 0] - flat[middle, 0]) if rises else 0
        quarter = middle + (len(rows) - period) // 8
        if (rises and rise <= 0) or (flat[quarter + period] != flat[quarter] + rise).any():
            continue
        breaks = np.flatnonzero((flat[period:] != flat[:-period] + rise).any(1))
        head, end = (
            breaks[breaks <= middle].max(initial=-1) + 1,
            breaks[breaks >= middle].min(initial=len(rows) - period),
        )
        if end - head >= period and 2 * (end + period - head) >= len(rows):
            return Pattern(period, rise, int(head), int(len(rows) - period - end))
    raise NeedsAxis("what it does to a frame depends on that frame's position in the whole sequence")


def pulse_of(clock: Clock, array: Array, pattern: Pattern, like: Flow) -> Value:
    """The frames of `array` that go with a chunk of `like`, which is late enough for the pattern's tail."""
    period, _, head, tail = pattern
    frames, axis, length = like.frames, like.axis, array.shape[like.axis]
    require_multiple(frames, period)
    steady = head + (np.arange(frames) - like.delay - head) % period
    if not (head or tail):
        return clock.b.constant(np.take(array, steady, axis))
    clock.require_edges("it treats the ends of the time axis specially")

    def row(place: Scalar, start: Scalar, end: Scalar) -> Scalar:
        late = scalar.select(place >= end - tail, (place - end).min(-1) + (head + frames + tail), place + head)
        return scalar.select(place < start + head, (place - start).max(0), late if tail else place + head)

    table = np.take(array, np.concatenate([np.arange(head), steady, np.arange(length - tail, length)]), axis)
    return clock.b.gather(clock.b.constant(table), clock.by_place(like, row, head=head), axis)


def rearranged(clock: Clock, x: Flow, indices: Array, size: int, pattern: Pattern) -> Flow:
    """The frames of `x` at `indices`, a vector that was made for `size` of them."""
    period, rise, _, tail = pattern
    require_multiple(x.frames, rise)
    frames, spare = x.frames // rise * period, (size - 1 - int(indices.max())) % rise
    length: Dim = len(indices) + (x.length - size + spare) // rise * period
    offsets = indices - np.arange(len(indices)) // period * rise
    periods_late = max(int(ceil_div(int(offsets.max()) + x.delay + 1, rise)) - 1, 0)
    if tail:
        periods_late = max(periods_late, int(ceil_div(tail - length_at(length, 0), period)))
    back = max(periods_late * rise - int(offsets.min()) - x.delay, 0)
    shape = [-1 if axis == x.axis else 1 for axis in range(x.chunk.rank)]
    starts = (np.arange(frames) // period - periods_late) * rise + x.delay + back
    like = Flow(clock.b.constant(starts.reshape(shape), I32), x.axis, periods_late * period, length, None)
    places = clock.b.apply("add", like.chunk, pulse_of(clock, offsets.astype(I32).reshape(shape), pattern, like))
    return like.but(chunk=clock.b.gather(clock.recent(x, back, back + x.frames), places, x.axis))
