"""Tensors that arrive a pulse at a time, and what it takes to hold them back and to know where they start and end."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nncore.ir import Dim, Value
from nncore.ir.dims import LARGEST, ceil_div, round_up
from nncore.ir.streaming import length_at
from nncore.ir.types import I32
from nncore.ops import Builder, Check, History, ReadState, Scalar, Variable, WriteState, scalar

HISTORY_PER_SLACK = 4
"""A history has a quarter of its size to slide into, so it is moved back at a cost of 4 frames for each new one."""


class NeedsAxis(Exception):
    """The node cannot work on a pulse alone. `collapses`: its result has no time axis left."""

    def __init__(self, reason: str, collapses: bool = False) -> None:
        self.reason, self.collapses = reason, collapses


class NeedsMultiple(Exception):
    """The pulse must be `factor` times as long."""

    def __init__(self, factor: int) -> None:
        self.factor = factor


def require_multiple(frames: int, unit: int) -> None:
    if frames % unit:
        raise NeedsMultiple(unit // math.gcd(frames, unit))


@dataclass(frozen=True)
class Flow:
    """In run k, `chunk` has the frames from `k * frames - delay` on. Those outside `0..length` are garbage."""

    chunk: Value
    axis: int
    delay: int
    length: Dim
    key: Hashable
    """Stands for the chunk's contents, in every attempt at one graph."""
    outer: int = 1
    """The axis is this many runs of frames, as when a batch is merged into it."""
    leftover: Dim = 0
    """The frames at the end that the latest strided window did not reach."""

    @property
    def frames(self) -> int:
        return self.chunk.type.fixed[self.axis] // self.outer

    def but(self, **changes: Any) -> Flow:
        return dataclasses.replace(self, **changes)


def history_of(b: Builder, rows: Value, depth: int, fill: Any) -> Value:
    """`rows`, behind the `depth` that earlier runs gave last. What came before the first run reads as `fill`."""
    count, *row = rows.type.fixed
    capacity = depth + count + round_up(int(ceil_div(depth, HISTORY_PER_SLACK)), count)
    buffer = Variable("history", np.broadcast_to(np.asarray(fill).astype(rows.dtype), [capacity, *row]))
    return b.add(History(buffer, Variable("cursor", np.zeros(1, I32)), depth), rows)


@dataclass
class Needs:
    """What one attempt learns for the next: only at its end is it known how much each buffer must hold."""

    depths: dict[Hashable, int] = field(default_factory=dict)
    flushes: int = 0


class Clock:
    """Counts a stream's start and end. Both counters stop, so a stream may go on for ever."""

    def __init__(self, b: Builder, pulse: int, needs: Needs, has_edges: bool) -> None:
        self.b, self.pulse, self.needs, self.has_edges = b, pulse, needs, has_edges
        self.left_variable = Variable("frames left", np.array([pulse], I32))
        self._runs_variable = Variable("runs", np.zeros(1, I32))
        self.left, self.runs = b.add(ReadState(self.left_variable)), b.add(ReadState(self._runs_variable))
        self._last_run = 0
        self._histories: dict[Hashable, dict[Any, Value]] = {}
        self.effects = 0

    def finish(self) -> None:
        pulse, floor = self.pulse, -self.pulse * (self.needs.flushes + 1)
        left = self.b.map(lambda left: scalar.select(left < pulse, (left - pulse).max(floor), pulse), self.left)
        self.b.node(WriteState(self.left_variable), left)
        if self._last_run:
            runs = self.b.map(lambda runs: (runs + 1).min(self._last_run), self.runs)
            self.b.node(WriteState(self._runs_variable), runs)

    def check_end(self, remainders: Sequence[int], period: int) -> None:
        """The run with the last input fails, unless the stream's length leaves one of these remainders."""
        allowed = np.isin(np.arange(period), remainders)
        fits = self.b.map(
            lambda left: (left < 0) | (left >= self.pulse) | (left.max(0) % period).lookup(allowed), self.left
        )
        self.b.node(Check("the stream cannot end at this length"), fits)

    def positions(self, frames: int) -> Value:
        """Of this run's frames in the whole sequence. They stop at the greatest length that a sequence may have."""
        self.require_edges("it counts frames from the start of the sequence")
        variable = Variable("position", np.zeros(1, I32))
        first = self.b.add(ReadState(variable))
        self.b.node(WriteState(variable), self.b.map(lambda first: first.min(LARGEST - 2 * frames) + frames, first))
        return self.b.apply("add", first, np.arange(frames, dtype=I32))

    def require_edges(self, reason: str = "it pads the time axis") -> None:
        """A sliding window has its edges in a new place on every run."""
        self.effects += 1
        if not self.has_edges:
            raise NeedsAxis(reason)

    def drain(self, x: Flow, at_least: int = 0) -> None:
        """Flushing must go on until the last frame of `x` has passed."""
        runs = int(ceil_div(length_at(x.length, 0) + x.delay, x.frames))
        self.needs.flushes = max(self.needs.flushes, runs, at_least)

    def bounds(self, x: Flow, runs: Scalar, left: Scalar, head: int = 0) -> tuple[Scalar, Scalar]:
        """Where frame 0 lies in this run's chunk, up to `head` frames before it, and where the frames end."""
        self.effects += 1
        self._last_run = max(self._last_run, int(ceil_div(x.delay + head, x.frames)))
        return x.delay - runs * x.frames, left * 0 + length_at(x.length + x.delay, left)

    def by_place(self, x: Flow, function: Callable[..., Scalar], *operands: Value, head: int = 0) -> Value:
        """A map of `function(place in the chunk, start, end, *operands)` along the time axis."""
        places = np.tile(np.arange(x.frames, dtype=I32), x.outer)
        places = places.reshape([-1 if axis == x.axis else 1 for axis in range(x.chunk.rank)])

        def mapped(place: Scalar, runs: Scalar, left: Scalar, *rest: Scalar) -> Scalar:
            return function(place, *self.bounds(x, runs, left, head), *rest)

        return self.b.map(mapped, places, self.runs, self.left, *operands)

    def certain(self, x: Flow) -> Flow:
        """Late enough that no frame comes before it is sure to exist."""
        return self.delayed(x, max(x.delay, -length_at(x.length, 0)))

    def masked(self, x: Flow, fill: Any, start: bool, end: bool) -> Flow:
        """With `fill` in place of the garbage before the start, or after the end."""
        x = self.certain(x) if end else x
        start = start and x.delay > 0
        if not (start or end):
            return x

        def real(place: Scalar, first: Scalar, last: Scalar) -> Scalar:
            return (place >= first) & (place < last) if start and end else place >= first if start else place < last

        literal = scalar.literal(fill, x.chunk.dtype)
        chunk = self.b.map(lambda keep, value: scalar.select(keep, value, literal), self.by_place(x, real), x.chunk)
        return x.but(chunk=chunk, key=(x.key, x.delay, x.length, literal, start, end))

    def delayed(self, x: Flow, delay: int) -> Flow:
        if delay == x.delay:
            return x
        chunk = self.recent(x, delay - x.delay, x.frames)
        return x.but(chunk=chunk, delay=delay, key=(x.key, delay - x.delay))

    def recent(self, x: Flow, back: int, count: int, fill: Any = None) -> Value:
        """`count` frames, from `back` before this run's chunk on. What came before the first run reads as `fill`."""
        b, shape, axis = self.b, x.chunk.type.fixed, x.axis
        frames = b.move_axis(b.reshape(x.chunk, [*shape[:axis], x.outer, x.frames, *shape[axis + 1 :]]), axis + 1, 0)
        if back > 0:
            held = self._history(x.key, frames, back, fill)
            frames = b.reshape(held, [held.shape[0], *frames.shape[1:]])
        frames = b.pick(frames, 0, frames.type.fixed[0] - x.frames - back, count)
        return b.reshape(b.move_axis(frames, 0, axis + 1), [*shape[:axis], x.outer * count, *shape[axis + 1 :]])

    def _history(self, key: Hashable, frames: Value, depth: int, fill: Any) -> Value:
        """All readers of one chunk share a history."""
        self.effects += 1
        by_fill, count = self._histories.setdefault(key, {}), frames.type.fixed[0]
        literal = next(iter(by_fill)) if fill is None and by_fill else scalar.literal(fill or 0, frames.dtype)
        depth = self.needs.depths[key, literal] = max(self.needs.depths.get((key, literal), 0), depth)
        if literal not in by_fill or by_fill[literal].type.fixed[0] < depth + count:
            by_fill[literal] = history_of(self.b, frames, depth, literal.value)
        return by_fill[literal]

    def state(self, name: str, initial: Value, known: Any) -> tuple[Variable, Value]:
        """A variable, and what it holds. `known` is the contents of `initial`, or None if only a run has them."""
        variable = Variable(name, np.zeros(initial.type.fixed, initial.dtype) if known is None else np.array(known))
        held = self.b.add(ReadState(variable))
        if known is None:
            self._last_run = max(self._last_run, 1)
            held = self.b.map(
                lambda runs, first, later: scalar.select(runs.eq(0), first, later), self.runs, initial, held
            )
            held = self.b.reshape(held, initial.shape)
        return variable, held
