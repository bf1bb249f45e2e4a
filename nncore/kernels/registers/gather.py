"""The function that converts a block's windows, and interleaves them in scratch, tile by tile (im2col)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nncore.ir import Array
from nncore.ir.types import I32
from nncore.kernels.choice import remembered
from nncore.kernels.inputs import Reads
from nncore.kernels.registers.assembler import Function, Machine
from nncore.kernels.registers.macs import GatherLane, Mac


@dataclass(frozen=True)
class Gathering:
    mac: Mac
    reads: Reads
    lanes: int
    """The pixels that a tile is laid out for."""
    pixels: int
    """That each tile gets."""
    tiles: int
    stride: int | None
    """Elements from one window to the next; None if the caller lists where each begins."""
    aligned: bool
    unroll: int = 8
    """It prints at most about so many steps in a row."""


def gathered_order(reads: Reads, step: int) -> Array:
    """Which input comes at each place: every run's whole steps, then what they leave over."""
    numbers, whole = np.arange(reads.size).reshape(-1, reads.run), reads.run - reads.run % step
    return np.concatenate([numbers[:, :whole].ravel(), numbers[:, whole:].ravel()])


@remembered
def gather_function(machine: Machine, gathering: Gathering) -> Function:
    """If the MAC has a pixel term, it also stores the sum of each pixel's activations."""
    mac, reads, unroll = gathering.mac, gathering.reads, gathering.unroll
    parameters = ["void *tiles", "const void *windows", *["uint32_t *totals"] * mac.has_pixel_term]
    asm, size = machine(len(parameters)), mac.x_type.itemsize
    totals = [asm.variable(register, held=not asm.parking) for register in asm.given[2:]]
    windows = asm.variable(asm.given[1], held=not asm.parking) if gathering.stride is None else None
    together, pixel_bytes = mac.gathered_together, (gathering.stride or 0) * size
    pointers = asm.take(together) if windows else [asm.given[1]]
    sources = [(each, 0) for each in pointers] if windows else [(pointers[0], n * pixel_bytes) for n in range(together)]
    lane = GatherLane(sources, asm.given[0], gathering.lanes, asm.take(1)[0] if totals else None, gathering.aligned)
    whole, step_bytes = reads.run // mac.step, mac.step * size
    left_over = [(start + k) * size for start in reads.starts for k in range(whole * mac.step, reads.run)]
    step_count = -(-reads.size // mac.step)
    tile_bytes = step_count * mac.step_bytes(gathering.lanes)

    def advance(nbytes: int) -> None:
        for pointer in pointers:
            asm.advance(pointer, nbytes)

    def steps(count: int) -> None:
        gather([range(start, start + step_bytes, size) for start in range(0, count * step_bytes, step_bytes)])
        advance(count * step_bytes)

    def walk(taps: Sequence[tuple[int, int]]) -> None:
        if not taps:
            for _ in asm.times(whole // unroll):
                steps(unroll)
            steps(whole % unroll)
            advance(-whole * step_bytes)
            return
        count, stride = taps[0]
        unrolled = whole * math.prod(each for each, _ in taps) <= unroll
        for _ in asm.times(count, held=asm.free > 3, unrolled=unrolled):
            walk(taps[1:])
            advance(stride * size)
        advance(-count * stride * size)

    def gather_pixel() -> None:
        if windows:
            with asm.opened(windows, changes=True) as pointer:
                asm.load_words((pointer, pointers))
        if lane.total:
            asm.move(lane.total, 0)
        walk(reads.taps if whole else ())
        gather([left_over[start : start + mac.step] for start in range(0, len(left_over), mac.step)])
        if lane.total:
            with asm.opened(totals[0], changes=True) as pointer:
                asm.store(lane.total, pointer, 0, I32)
                asm.advance(pointer, 4)
        advance(together * pixel_bytes)
        for pointer in pointers if windows else ():
            del asm.ahead[pointer]

    with mac.gathering(asm, lane) as gather:
        for _ in asm.times(gathering.tiles, held=asm.free > 6):
            for _ in asm.times(
                gathering.pixels // together, held=asm.free > 4, unrolled=gathering.pixels * step_count <= unroll
            ):
                gather_pixel()
                asm.advance(lane.target, mac.lane_bytes - tile_bytes)
            asm.advance(lane.target, tile_bytes - gathering.pixels // together * mac.lane_bytes)
    return asm.function(
        "gather", f"Prepares {gathering.tiles * gathering.pixels} by {reads.size} activations.", parameters
    )
