"""The assembly function that sums a strip of a depthwise convolution, for one vector of channels.

It first interleaves the strip's inputs, column by column, so that each word has neighbouring *places* of one channel.
A gather then fills a vector with a window of places, and an output is the dot product of one window, or of a few,
with its channel's weights. Those are stored once, between zeros, and loaded from an offset that suits the output.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nncore.ir import Array, DType
from nncore.ir.types import I8, I32
from nncore.kernels.choice import remembered
from nncore.kernels.index import even_part
from nncore.kernels.registers.assembler import Function, Register
from nncore.kernels.summed.assembler import Machine, SummingAssembler


class Dot(NamedTuple):
    window: int
    """Its first place."""
    plane: int
    shift: int
    """The tap that meets the first place."""
    output: int


@dataclass(frozen=True)
class Strip:
    """Place `column * height + row` is read at `row * row_stride + column * column_stride`."""

    dtype: DType
    lanes: int
    height: int
    row_stride: int
    column_stride: int
    taps: tuple[int, ...]
    """The places that an output at place 0 reads."""
    outputs: tuple[int, ...]
    """Their places, in the order of their sums."""
    grid: int
    """Each output's first window starts at a multiple of this."""
    planes: int
    """So many bytes add up to one weight."""
    multiplier: int
    """Output channels for each input channel."""

    @property
    def ways(self) -> int:
        """Places in a word."""
        return 4 // self.dtype.itemsize

    @cached_property
    def dots(self) -> list[Dot]:
        found = []
        for number, place in enumerate(self.outputs):
            first = place - place % self.grid
            windows = sorted({first + (place + tap - first) // self.lanes * self.lanes for tap in self.taps})
            found += [Dot(window, plane, window - place, number) for window in windows for plane in range(self.planes)]
        return found

    @property
    def columns(self) -> int:
        """That are interleaved. A window may go on beyond them, where its weights are 0."""
        return (max(self.outputs) + max(self.taps)) // self.height + 1

    @property
    def words(self) -> int:
        """Of scratch memory, for each channel."""
        return max(self.columns * self.height, max(dot.window for dot in self.dots) + self.lanes) // self.ways

    @cached_property
    def gap(self) -> int:
        """The zeros before and after a plane of weights."""
        shifts = [dot.shift for dot in self.dots]
        return max(-min(shifts), max(shifts) + self.lanes - max(self.taps) - 1, 0)

    @property
    def plane_bytes(self) -> int:
        return max(self.taps) + 1 + self.gap

    @property
    def places(self) -> Array:
        """For `Packing.pack`: the gap, and then each tap at its place."""
        places = np.full(self.plane_bytes, -1)
        places[self.gap + np.array(self.taps)] = range(len(self.taps))
        return places


@remembered
def strip_function(machine: Machine, strip: Strip, channels: int, aligned: bool) -> Function:
    """If `aligned`, all pixels start on a word."""
    asm = machine(4)
    _interleave(asm, strip, aligned)
    asm.spread(addresses := asm.take(1, asm.vectors)[0], asm.given[1], 4 * strip.lanes)
    x, words, weights, sums = asm.reserve_sums()
    asm.release(x, words)
    for _ in asm.times(channels):
        for _ in asm.times(strip.multiplier):
            _sum_channel(asm, strip, addresses, weights, sums)
            asm.advance(weights, strip.planes * strip.plane_bytes)
        asm.advance(addresses, 4)
    comment = f"Sums {len(strip.outputs)} pixels in each of {channels * strip.multiplier} channels."
    return asm.function("strip", comment, ["const void *x", "void *words", "const int8_t *weights", "int32_t *sums"])


def _interleave(asm: SummingAssembler, strip: Strip, aligned: bool) -> None:
    size, word_bytes, layers = strip.dtype.itemsize, 4 * strip.lanes, strip.height // strip.ways
    element = (I32, asm.vector_bytes // 4) if aligned else (strip.dtype, strip.lanes)
    vectors, loop = asm.take(strip.ways, asm.vectors), asm.take(1, [asm.counter])
    with asm.borrow(strip.ways + 2) as (*rows, target, count):
        asm.move(count, strip.columns)
        for layer in range(layers):
            for way, row in enumerate(rows):
                asm.compute("add", row, asm.given[0], (layer * strip.ways + way) * strip.row_stride * size)
            asm.compute("add", target, asm.given[1], layer * word_bytes)
            for _ in asm.each(count, strip.columns):
                for vector, row in zip(vectors, rows, strict=True):
                    asm.load_vector(vector, row, *element, strip.column_stride * size)
                asm.interleave(vectors, target)
                asm.advance(target, (layers - 1) * word_bytes)
    asm.release(*vectors, *loop)


def _sum_channel(asm: SummingAssembler, strip: Strip, addresses: Register, weights: Register, sums: Register) -> None:
    room = len(asm.sums)
    size = even_part(len(strip.outputs), room)
    dots = sorted(strip.dots, key=lambda dot: (dot.output // size, dot))
    cache = _RegisterCache(asm.vectors[1:], [key for dot in dots for key in (dot.window, (dot.plane, dot.shift))])
    for _, tile in itertools.groupby(dots, lambda dot: dot.output // size):
        started = set()
        for dot in tile:
            x, missing = cache.next()
            if missing:
                offset = dot.window // strip.ways * 4 * strip.lanes
                asm.advance(addresses, offset)
                asm.gather(x, addresses)
                asm.advance(addresses, -offset)
            w, missing = cache.next()
            if missing:
                offset = strip.gap + dot.plane * strip.plane_bytes + dot.shift
                asm.advance(weights, offset)
                asm.load_vector(w, weights, I8, strip.lanes, -offset)
            asm.dot_across(asm.sums[dot.output % size], x, w, strip.lanes, first=dot.output not in started)
            started.add(dot.output)
        asm.store_sums(asm.sums[: len(started)], sums)


class _RegisterCache:
    """Gives each use in turn a register, and evicts what is needed again last."""

    def __init__(self, registers: Sequence[Register], uses: Sequence[Hashable]) -> None:
        self.free, self.uses, self.done = list(registers), uses, 0
        self.holders: dict[Hashable, Register] = {}

    def next(self) -> tuple[Register, bool]:
        """And whether it must be loaded."""
        key, ahead = self.uses[self.done], self.uses[max(self.done - 1, 0) :]
        self.done += 1
        if key in self.holders:
            return self.holders[key], False
        distance = {held: ahead.index(held) if held in ahead else len(ahead) for held in self.holders}
        victim = max(distance, key=distance.__getitem__, default=None)
        reuses = not self.free or distance.get(victim) == len(ahead)
        self.holders[key] = self.holders.pop(victim) if reuses else self.free.pop(0)
        return self.holders[key], True
