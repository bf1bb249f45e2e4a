"""The function that makes one line of a depthwise convolution: strip by strip, and in a strip channel by channel.

A strip's sums stay in registers while each row of its input is read once, straight from the tensor.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from nncore.ir import Array, DType
from nncore.ir.dims import round_up
from nncore.ir.types import I8, I32, U8
from nncore.kernels.choice import remembered
from nncore.kernels.packing import Packing
from nncore.kernels.registers.accumulators import Accumulators, bursts
from nncore.kernels.registers.assembler import Assembler, Function, Local, Machine, Register
from nncore.kernels.registers.epilogues import RegisterEpilogue
from nncore.kernels.registers.pricing import holding
from nncore.kernels.window import Axis

NIBBLE_GAIN = 12
"""A pair of nibbles is masked out at the top of each half."""


@dataclass(frozen=True)
class RowKernel:
    """What the row function depends on."""

    epilogue: RegisterEpilogue
    x_type: DType
    x_zero: int
    inputs: int
    multiplier: int
    rows: int
    """Of the window."""
    columns: Axis
    row_bytes: int | None
    """From one row of the window to the next; None if the caller lists each distance, so that one may be padding."""
    w_type: DType
    taps_held: int
    """How many of a row's weights are in registers at once."""
    pairs: bool = False
    """Two adjacent activations are packed, for one multiply."""
    strip: int = 1
    halves: bool = False
    """Weights are loaded two at a time."""
    nibbles: bool = False
    edge_biases: bool = False
    """A position whose window meets the padding at an end of the line has its own bias, and skips those taps."""
    loops_rows: bool = False
    """The rows of the window are a loop, which keeps a large one within the cache."""
    held: int = 1
    skipped: int = 0
    """Of `inputs`, those that are left to other calls."""

    @property
    def gain(self) -> int:
        """The shift that the weights carry."""
        if self.nibbles and self.halves:
            return NIBBLE_GAIN
        return 0 if self.w_type == I8 else self.epilogue.gain

    def chunks(self) -> list[list[tuple[int, ...]]]:
        """The taps of a row, in each register, for each time that registers are filled."""
        chunks: list[list[tuple[int, ...]]] = []
        for taps in bursts(range(self.columns.size), self.taps_held):
            if not self.halves:
                chunks.append([(tap,) for tap in taps])
            else:
                step = 1 if self.pairs and self.columns.stride % 2 else 2
                starts = range(0, max(len(taps) - (step == 1), 1), step)
                chunks.append([tuple(taps[start : start + 2]) for start in starts])
        return chunks

    @property
    def slots(self) -> list[int]:
        """The taps of a row, as they are stored; -1 for none."""
        return [tap for chunk in self.chunks() for taps in chunk for tap in (*taps, -1)[: 1 + self.halves]]

    @property
    def row_weight_bytes(self) -> int:
        if self.nibbles:
            return round_up(len(self.slots), 8 if self.halves else 2) // 2
        return len(self.slots) * self.w_type.itemsize

    @property
    def bias_comes_last(self) -> bool:
        return self.gain != self.epilogue.gain

    @property
    def edges(self) -> list[int]:
        """The positions that have their own bias."""
        inner = self.columns.inner
        return [*range(inner.start), *range(inner.stop, self.columns.positions)] if self.edge_biases else []

    @property
    def packing(self) -> Packing:
        """Of `encoded` weights."""
        last = self.bias_comes_last
        return Packing(
            U8,
            1,
            self.rows * self.row_weight_bytes,
            head_words=(not last) + len(self.edges),
            tail_words=last + self.epilogue.row_words,
        )

    def encoded(self, matrix: Array) -> Array:
        """The bytes of each channel's weights."""
        weights = np.pad(matrix.reshape(len(matrix), self.rows, -1).astype(I32), ((0, 0), (0, 0), (0, 1)))[
            ..., self.slots
        ]
        if not self.nibbles:
            return np.ascontiguousarray(weights << self.gain, self.w_type).view(U8).reshape(len(matrix), -1)
        codes = np.pad(weights & 15, ((0, 0), (0, 0), (0, 2 * self.row_weight_bytes - len(self.slots)))).astype(U8)
        if self.halves:  # the two of a pair lie in the same place of each half
            codes = codes.reshape(len(matrix), -1, 4, 2).swapaxes(2, 3)
        return codes.reshape(len(matrix), -1, 2) @ np.array([1, 16], U8)

    def strips(self) -> Iterator[tuple[int, int, int]]:
        widths = map(len, bursts(range(self.columns.positions), self.strip))
        return self.columns.strips(sorted(widths, reverse=True))


@remembered
def row_function(machine: Machine, kernel: RowKernel) -> Function:
    return holding(lambda held: _print_row(machine, kernel, held), kernel.held)


def _print_row(machine: Machine, kernel: RowKernel, held: int) -> Function:
    asm, columns, size = machine(3), kernel.columns, kernel.x_type.itemsize
    x, w = asm.given[:2]
    out = asm.variable(asm.given[2], held > 0)
    jumps: list[Local] = []
    if kernel.row_bytes is None:
        # The last jump leads back to the first row, and on to the next channel.
        for row in reversed(range(kernel.rows)):
            jump, start = asm.take(2)
            asm.load(start, x, 4 * row, I32)
            asm.load(jump, x, 4 * ((row + 1) % kernel.rows), I32)
            asm.compute("sub", jump, jump, start)
            if row == kernel.rows - 1:
                asm.compute("add", jump, jump, size)
            asm.release(start)
            jumps.insert(0, asm.variable(jump, held > 2 and not kernel.loops_rows))
        asm.load(x, x, 0, I32)
    pixel, outputs = kernel.inputs * size, kernel.inputs * kernel.multiplier
    origin, channels = 0, kernel.inputs - kernel.skipped
    for first, width, repeats in kernel.strips():
        left = first * columns.stride - columns.before
        asm.advance(x, (max(left, 0) - origin) * pixel)
        asm.settle(x)
        origin = max(left, 0) + repeats * width * columns.stride
        for _ in asm.times(repeats, held > 3):
            for _ in asm.times(channels, held > 1):
                sums = Accumulators(asm, width, 1)
                _sum_window(asm, kernel, sums, jumps, first)
                with asm.opened(out, changes=True) as pointer:
                    kernel.epilogue.emit(asm, sums.by_channel, w, pointer, outputs)
                    asm.advance(pointer, kernel.multiplier * kernel.epilogue.dtype.itemsize)
                sums.release()
            asm.advance(x, width * columns.stride * pixel - channels * size)
            asm.advance(w, -kernel.packing.nbytes(channels))
            asm.settle(w)
            with asm.opened(out, changes=True) as pointer:
                asm.advance(pointer, (width * outputs - channels * kernel.multiplier) * kernel.epilogue.dtype.itemsize)
                asm.settle(pointer)
    comment = f"A row of {columns.positions} by {channels} results of a {kernel.rows} by {columns.size} window."
    return asm.function("depthwise", comment, ["const void *rows", "const void *weights", "void *out"])


def _sum_window(asm: Assembler, kernel: RowKernel, sums: Accumulators, jumps: Sequence[Local], position: int) -> None:
    """For one channel of a strip, with its bias. The pointers end at the next channel, and at this one's epilogue."""
    (x, w), left = asm.given[:2], kernel.columns.element(position, 0)
    if kernel.bias_comes_last:
        sums.start_at_zero()
    else:
        by_position = dict(enumerate(sums.registers, position))
        for edge in kernel.edges:
            if edge in by_position:
                sums.start_from(w, [[by_position.pop(edge)]])
            else:
                asm.advance(w, 4)
        sums.start_from(w, [list(by_position.values())] if by_position else [])
        asm.advance(w, 4 * (not by_position))
    if kernel.loops_rows:
        sums.settle()
    for row, counter in enumerate(asm.times(kernel.rows, held=asm.free > 5, unrolled=not kernel.loops_rows)):
        first = 0
        for chunk in kernel.chunks():
            with asm.borrow(len(chunk)) as weights:
                _load_weights(asm, kernel, w, weights, first)
                _multiply(asm, kernel, sums, x, dict(zip(chunk, weights, strict=True)), left)
            first += len(chunk)
        asm.advance(w, kernel.row_weight_bytes * kernel.nibbles)
        asm.advance(x, kernel.row_bytes or 0)
        if jumps and counter:  # they lie in the frame from the last to the first
            with asm.borrow(1) as (jump,):
                with asm.opened(counter) as remaining:
                    asm.compute("shl", jump, remaining, 2)
                asm.compute("add", jump, jump, asm.frame)
                asm.load(jump, jump, jumps[-1].slot - 4, I32)
                asm.compute("add", x, x, jump)
        elif jumps:
            with asm.opened(jumps[row]) as jump:
                asm.compute("add", x, x, jump)
    asm.advance(w, kernel.packing.sizes(1)[1] - kernel.rows * kernel.row_weight_bytes)
    if kernel.bias_comes_last:
        sums.add_bias(w, kernel.epilogue.gain - kernel.gain)
    if kernel.row_bytes is not None:
        asm.advance(x, kernel.x_type.itemsize - kernel.rows * kernel.row_bytes)


def _load_weights(asm: Assembler, kernel: RowKernel, w: Register, weights: Sequence[Register], first: int) -> None:
    """A row's registers of weights from number `first` on. The pointer stays at the start of a row of nibbles."""
    if not kernel.nibbles:
        if kernel.halves or kernel.w_type == I32:
            asm.load_words((w, weights), then_loads=True)
            return
        for register in weights:
            asm.load(register, w, 0, kernel.w_type)
            asm.advance(w, kernel.w_type.itemsize)
        return
    for number, register in enumerate(weights, first):
        asm.load(register, w, *((number // 4 * 4, I32) if kernel.halves else (number // 2, U8)))
    for number, register in enumerate(weights, first):
        if shift := NIBBLE_GAIN - 4 * (number % 4) if kernel.halves else 28 - 4 * (number % 2):
            asm.compute("shl", register, register, shift)
        asm.compute(*(("and", register, register, 0xF000F000) if kernel.halves else ("sar", register, register, 28)))


def _multiply(
    asm: Assembler,
    kernel: RowKernel,
    sums: Accumulators,
    x: Register,
    held: Mapping[tuple[int, ...], Register],
    left: int,
) -> None:
    """Adds some taps of one row to a strip, whose window begins at column `left`. `x` points there, or at column 0."""
    columns, pixel = kernel.columns, kernel.inputs * kernel.x_type.itemsize
    uses: dict[int, dict[Register, int]] = {}
    for position, total in enumerate(sums.registers):
        for tap in sorted({tap for taps in held for tap in taps}):
            column = left + position * columns.stride + tap * columns.dilation
            if 0 <= column < columns.length or not kernel.edge_biases:
                uses.setdefault(column, {})[total] = tap
    needed = sorted(uses)

    def inside(column: int) -> bool:
        return 0 <= column < columns.length

    weight = {tap: (register, half) for taps, register in held.items() for half, tap in enumerate(taps)}

    def dots(low: int, high: int) -> dict[Register, Register]:
        both = {total: (tap, uses[high].get(total, -1)) for total, tap in uses[low].items()}
        return {total: held[taps] for total, taps in both.items() if taps in held}

    units: list[tuple[int, ...]] = []
    for column in needed:
        if kernel.pairs and units and len(units[-1]) == 1 and len(dots(units[-1][0], column)) > 1:
            units[-1] += (column,)
        else:
            units.append((column,))
    while units:
        room = max(min(asm.free - (not asm.has_multiply_add), asm.pipelined_loads), len(units[0]))
        values: dict[tuple[int, ...], list[Register]] = {}
        # A pair needs a second register only until it is packed, which ends the run of loads.
        while units and len(units[0]) <= room:
            room -= len(units[0])
            values[units[0]] = asm.take(len(units[0]))
            units.pop(0)
        loads = [pair for unit, registers in values.items() for pair in zip(unit, registers, strict=True)]
        for column, register in sorted(loads, key=lambda pair: not inside(pair[0])):
            if inside(column):
                asm.load(register, x, (column - max(left, 0)) * pixel, kernel.x_type)
            else:
                asm.move(register, kernel.x_zero)
        for unit, (value, *other) in values.items():
            paired = dots(*unit) if other else {}
            if other:
                asm.pack_halves(value, value, other[0])
            products = [
                (total, half, tap)
                for half, column in enumerate(unit)
                for total, tap in uses[column].items()
                if half == 0 or total not in paired
            ]
            for index, (total, half, tap) in enumerate(products, 1):
                if total in paired:
                    asm.dot(total, value, paired[total], sums.addend(total))
                elif kernel.halves:
                    asm.multiply_halves(total, (value, half), weight[tap], sums.addend(total))
                else:
                    asm.multiply(total, value, weight[tap][0], sums.addend(total), index == len(products))
            asm.release(value, *other)
