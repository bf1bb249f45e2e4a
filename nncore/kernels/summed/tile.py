"""The assembly function that sums some pixels by a panel of channels, and the layout of its weights."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nncore.ir import Array, DType
from nncore.ir.dims import ceil_div
from nncore.ir.types import I32
from nncore.kernels.choice import remembered
from nncore.kernels.inputs import Reads
from nncore.kernels.packing import Packing
from nncore.kernels.registers.assembler import Function, Register
from nncore.kernels.summed.assembler import Machine, SummingAssembler


@dataclass(frozen=True)
class Depth:
    """How a pixel's inputs are read: `lanes` at a time along each run."""

    lanes: int
    reads: Reads

    @property
    def run(self) -> int:
        return self.reads.run

    @property
    def starts(self) -> list[int]:
        """Of the steps of a run. The last overlaps the one before, so only a run below `lanes` reads too far."""
        return [max(min(start, self.run - self.lanes), 0) for start in range(0, self.run, self.lanes)]

    @property
    def steps(self) -> int:
        return len(self.starts) * self.reads.runs

    @property
    def places(self) -> Array:
        """For `Packing.pack`. What a step reads again meets zeros."""
        places = np.array(self.starts)[:, None] + np.arange(self.lanes)
        is_new = (places >= np.arange(len(places))[:, None] * self.lanes) & (places < self.run)
        return np.where(is_new, places + np.arange(self.reads.runs)[:, None, None] * self.run, -1).ravel()


@dataclass(frozen=True)
class SummedPanel:
    """`tiles` tiles side by side, each of one or two `pixels` by `channels`."""

    depth: Depth
    x_type: DType
    w_type: DType
    w_zero: int
    pixels: int
    channels: int
    tiles: int
    pixel_stride: int
    most_pixels: int
    """Of one call. The sums are laid out `[tile, most_pixels, channel]`."""
    unroll: int
    nibbles: bool = False
    """Two channels share each byte of weights, and their sums are 16 times too large until they are stored."""

    @property
    def packing(self) -> Packing:
        """Its panels are the tiles here. Each starts with the first values of all its sums."""
        steps, lanes = self.depth.steps, self.depth.lanes
        return Packing(self.w_type, self.channels, steps, lanes, nibbles=self.nibbles, head_words=self.pixels)


@remembered
def panel_function(machine: Machine, panel: SummedPanel) -> Function:
    return _PanelPrinter(machine(4), panel).function()


class _PanelPrinter:
    def __init__(self, asm: SummingAssembler, panel: SummedPanel) -> None:
        self.asm, self.panel, self.depth = asm, panel, panel.depth
        self.sums = asm.sums[: panel.pixels * panel.channels]
        self.vectors = list(asm.vectors)
        self.constant = self.vectors.pop() if panel.w_zero or panel.nibbles else ""
        self.low_nibbles = self.vectors.pop() if panel.nibbles else ""
        self.passing, self.weight = self.vectors[: panel.pixels], self.vectors[panel.pixels]
        self.held: dict[tuple[int, int], Register] = {}
        """By pixel and place, the inputs that stay in registers for all the tiles."""

    def function(self) -> Function:
        asm, panel = self.asm, self.panel
        count, first, self.w, self.out = asm.reserve_sums()
        remaining = asm.variable(count, held=False)
        self.x = [first, *asm.take(panel.pixels - 1)]
        if self.constant:
            asm.splat(self.constant, value := asm.constant(panel.w_zero or 0xF0), self.depth.lanes)
            asm.release(value)
        stride = panel.pixel_stride * panel.x_type.itemsize
        again, done = asm.new_label(), asm.new_label()
        asm.place(again)
        if panel.pixels > 1:  # a last pixel without a partner is its own
            with asm.opened(remaining) as left, asm.borrow(1) as (two,):
                asm.move(self.x[1], first)
                asm.move(two, 2)
                asm.branch("below", left, two, alone := asm.new_label())
                asm.compute("add", self.x[1], first, stride)
                asm.place(alone)
        self._write_tiles()
        if panel.most_pixels > panel.pixels:
            asm.advance(self.w, -panel.packing.nbytes(panel.tiles * panel.channels))
            asm.advance(self.out, 4 * panel.channels * (panel.pixels - panel.tiles * panel.most_pixels))
            asm.advance(first, panel.pixels * stride)
            for pointer in (self.w, self.out, first):
                asm.settle(pointer)
            with asm.opened(remaining) as left, asm.borrow(1) as (least,):
                asm.move(least, panel.pixels + 1)
                asm.branch("below", left, least, done)
                asm.compute("sub", left, left, panel.pixels - 1)
                asm.count_down(left)
                asm.store(left, asm.frame, remaining.slot, I32)
                asm.repeat(left, again, asm.size)
            asm.place(done)
        comment = f"Sums {panel.tiles * panel.channels} channels of some pixels, in {self.depth.steps} steps each."
        return asm.function("sums", comment, ["int pixels", "const void *x", "const void *weights", "int32_t *sums"])

    @property
    def _weight_step(self) -> int:
        return self.depth.lanes * self.panel.w_type.itemsize

    def _write_tiles(self) -> None:
        asm, panel, depth = self.asm, self.panel, self.depth
        places = (
            [run + start for run in depth.reads.starts for start in depth.starts] if depth.steps <= panel.unroll else []
        )
        if places and panel.tiles > 1:
            wanted = [(pixel, place) for place in places for pixel in range(panel.pixels)]
            free = self.vectors[panel.pixels + 1 :] + self.passing * (len(wanted) < len(self.vectors))
            self.held = dict(zip(wanted, free, strict=False))
            for (pixel, place), register in self.held.items():
                self._load(register, pixel, place, 0)
        for _ in asm.times(panel.tiles):
            asm.load_sums(self.sums, self.w)
            if places:
                self._write_steps(places, 0)
            else:
                self._write_taps(depth.reads.taps)
            for total in self.sums if panel.nibbles else ():
                asm.compute("sar", total, total, 4)
            asm.store_sums(self.sums, self.out)
            asm.advance(self.out, 4 * panel.channels * (panel.most_pixels - panel.pixels))

    def _advance(self, elements: int) -> None:
        for pointer in self.x:
            self.asm.advance(pointer, elements * self.panel.x_type.itemsize)

    def _write_taps(self, taps: Sequence[tuple[int, int]]) -> None:
        asm, depth, unroll = self.asm, self.depth, self.panel.unroll
        if taps:
            (count, stride), *inner = taps
            for _ in asm.times(count, held=not inner and len(depth.starts) <= unroll):
                self._write_taps(inner)
                self._advance(stride)
            self._advance(-count * stride)
            return
        starts, whole = depth.starts, depth.run // depth.lanes
        if len(starts) <= unroll:
            self._write_steps(starts, 0)
            return
        size = min(range(ceil_div(unroll, 2), unroll + 1), key=lambda size: (whole % size, -size))
        looped = whole - whole % size
        for _ in asm.times(whole // size):
            self._write_steps(starts[:size], size * depth.lanes)
        self._write_steps([start - looped * depth.lanes for start in starts[looped:]], 0)
        self._advance(-looped * depth.lanes)

    def _load(self, register: Register, pixel: int, place: int, step: int) -> None:
        """From `place`, after which the pointer has moved by `step`."""
        pointer, size = self.x[pixel], self.panel.x_type.itemsize
        self.asm.advance(pointer, place * size)
        self.asm.load_vector(register, pointer, self.panel.x_type, self.depth.lanes, (step - place) * size)

    def _next_weight(self, channel: int) -> Register:
        asm, panel, lanes = self.asm, self.panel, self.depth.lanes
        if panel.nibbles and channel % 2:
            return self.weight
        asm.load_vector(self.weight, self.w, panel.w_type, lanes, self._weight_step)
        if panel.w_zero:
            asm.subtract_vector(self.weight, self.constant, lanes)
        if panel.nibbles:
            asm.split_nibbles(self.low_nibbles, self.weight, self.constant)
        return self.low_nibbles or self.weight

    def _write_steps(self, places: Sequence[int], step: int) -> None:
        asm, panel, lanes = self.asm, self.panel, self.depth.lanes
        for number, place in enumerate(places):
            for channel in range(panel.channels):
                weight = self._next_weight(channel)
                for pixel, passing in enumerate(self.passing):
                    if not channel and (pixel, place) not in self.held:
                        self._load(passing, pixel, place, step * (number == len(places) - 1))
                    x = self.held.get((pixel, place), passing)
                    asm.dot_across(self.sums[pixel * panel.channels + channel], x, weight, lanes)
