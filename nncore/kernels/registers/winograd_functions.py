"""The assembly functions of Winograd's method: its passes over inputs, weights and sums, and its products.

Transformed inputs lie `[tile, step, entry, patch]`, transformed weights `[step, entry, channel]`, and the sums of one
tile `[entry, patch, channel]`. A step is one input channel, or two in the halves of a word.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from nncore.ir import DType
from nncore.ir.types import I8, I16, I32
from nncore.kernels.choice import remembered
from nncore.kernels.registers.accumulators import Accumulators
from nncore.kernels.registers.assembler import Assembler, Function, Machine, Register
from nncore.kernels.registers.epilogues import RegisterEpilogue
from nncore.kernels.registers.macs import MacStep
from nncore.kernels.registers.pricing import holding
from nncore.kernels.registers.tile import sum_steps
from nncore.kernels.registers.transforms import Pass, Side, pass_of, take_value
from nncore.kernels.registers.wide_macs import wide_mac
from nncore.kernels.winograd import Interpolation


@dataclass(frozen=True)
class Layout16:
    """Transformed values of 16 bits: `lanes` patches or channels side by side."""

    axes: tuple[Interpolation, ...]
    depth: int
    lanes: int
    members: int

    @property
    def steps(self) -> int:
        return self.depth // self.members

    @property
    def lane_bytes(self) -> int:
        return 2 * self.members

    @property
    def entry_bytes(self) -> int:
        return self.lanes * self.lane_bytes

    @property
    def row_bytes(self) -> int:
        return self.axes[-1].size * self.entry_bytes

    @property
    def step_bytes(self) -> int:
        return math.prod(axis.size for axis in self.axes) * self.entry_bytes

    @property
    def nbytes(self) -> int:
        return self.steps * self.step_bytes


def _load_values(asm: Assembler, count: int, load: Callable[[Register, int], None]) -> list[Register]:
    values = [take_value(asm) for _ in range(count)]
    for index, value in enumerate(values):
        with asm.borrow(value in asm.parking) as low:
            load(low[0] if low else value, index)
            if low:
                asm.move(value, low[0])
    return values


def _parked(asm: Assembler, register: Register) -> Register:
    if not asm.parking or register in asm.parking:
        return register
    (parked,) = asm.take(1, asm.parking)
    asm.move(parked, register)
    asm.release(register)
    return parked


def _store(asm: Assembler, pointer: Register, stride: int, dtype: DType) -> Callable[[int, Register], None]:
    def store(index: int, register: Register) -> None:
        with asm.unparked(register) as value:
            asm.store(value, pointer, index * stride, dtype)

    return store


@remembered
def across_function(
    machine: Machine, layout: Layout16, side: Side, dtype: DType, strides: tuple[int, int, int], unroll: int
) -> Function:
    """The first pass, along each row of one patch or of one channel's taps. It reads bytes, and fills one lane.

    `strides` lead to the next row, to the next column, and to the next step or, with halves, to the next two.
    """
    asm, halves = machine(2), layout.members == 2
    (target, source), (row_stride, column_stride, depth_stride) = asm.given, strides
    across = pass_of(layout.axes[-1], side, not halves)
    rows = math.prod(axis.taps if side == "weights" else axis.size for axis in layout.axes[:-1])

    def load(value: Register, index: int) -> None:
        if halves and (row_stride | column_stride) % 4:
            asm.load_unaligned(value, source, index * column_stride)
        else:
            asm.load(value, source, index * column_stride, I32 if halves else dtype)

    for _ in asm.times(layout.steps // layout.members, held=asm.free > 10):
        for half in range(layout.members):
            for _ in asm.times(rows // unroll, held=not asm.parking):
                for _ in range(unroll):
                    values = _load_values(asm, across.count, load)
                    for value in values if halves else ():
                        asm.widen_bytes(value, value, half, dtype == I8)
                    across.emit(asm, values, halves, _store(asm, target, layout.entry_bytes, I32 if halves else I16))
                    asm.advance(source, row_stride)
                    asm.advance(target, layout.row_bytes)
            asm.advance(source, -rows * row_stride)
            asm.advance(target, layout.step_bytes - rows * layout.row_bytes)
        asm.advance(source, depth_stride)
    return asm.function(
        "across", f"Transforms the rows of {layout.depth} channels of {side}.", ["void *to", "const void *from"]
    )


@remembered
def down_function(
    machine: Machine, down: Pass, dtype: DType, halves: bool, shape: tuple[int, int, int], unroll: int
) -> Function:
    """A pass in place down the columns. `shape` counts the planes, and the bytes of a plane and of a row."""
    asm, (planes, plane_bytes, row_bytes) = machine(1), shape
    (place,), columns = asm.given, row_bytes // dtype.itemsize
    unroll = math.gcd(unroll, columns)
    store = _store(asm, place, row_bytes, dtype)

    def changed(index: int, register: Register) -> None:
        if down.results[index] != index:
            store(index, register)

    for _ in asm.times(planes, held=not asm.parking):
        for _ in asm.times(columns // unroll, held=not asm.parking):
            for _ in range(unroll):
                values = _load_values(
                    asm, down.count, lambda value, row: asm.load(value, place, row * row_bytes, dtype)
                )
                down.emit(asm, values, halves, changed)
                asm.advance(place, dtype.itemsize)
        asm.advance(place, plane_bytes - row_bytes)
    return asm.function("down", f"Transforms {planes * columns} columns.", ["void *values"])


@remembered
def sums_function(machine: Machine, inputs: Layout16, weights: Layout16, unroll: int, most_held: int) -> Function:
    def printed(held: int) -> Function:
        asm = machine(3)
        x, w = asm.given[:2]
        target = asm.variable(asm.given[2], held > 1)
        mac = wide_mac(machine, inputs.lanes, weights.lanes)
        step = MacStep(mac.step, inputs.lanes, inputs.step_bytes, weights.step_bytes)
        entries = inputs.step_bytes // inputs.entry_bytes
        for _ in asm.times(entries, held > 2):
            sums = Accumulators(asm, inputs.lanes, weights.lanes)
            sums.start_at_zero()
            sum_steps(asm, mac, sums, (x, w), step, inputs.depth, unroll, held > 0)
            asm.advance(x, inputs.entry_bytes - inputs.nbytes)
            asm.advance(w, weights.entry_bytes - weights.nbytes)
            with asm.opened(target, changes=True) as pointer:
                asm.store_words(pointer, sums.registers)
            sums.release()
        comment = f"Sums {entries} entries of {inputs.lanes} patches by {weights.lanes} channels."
        return asm.function("entries", comment, ["const void *inputs", "const void *weights", "int32_t *sums"])

    return holding(printed, most_held)


@dataclass(frozen=True)
class LastPass:
    """The last pass over a patch's sums, which also requantises them."""

    across: Interpolation
    epilogue: RegisterEpilogue
    inverse: int
    twos: int
    entry_bytes: int
    channels: int
    rows: int
    columns: int
    """That exist."""
    pixel_stride: int
    line_stride: int


@remembered
def ending_function(machine: Machine, ending: LastPass, most_held: int) -> Function:
    epilogue, across = ending.epilogue, pass_of(ending.across, "outputs", True)
    size, row_bytes = epilogue.dtype.itemsize, across.count * ending.entry_bytes
    spare_gain = epilogue.gain - ending.twos

    def printed(held: int) -> Function:
        asm = machine(3)
        sums = asm.given[0]
        out, table = asm.variable(asm.given[2], held > 0), asm.variable(asm.given[1], held > 1)
        for _ in asm.times(ending.channels, held > 3):
            for _ in asm.times(ending.rows, held > 2):
                values = _load_values(
                    asm, across.count, lambda value, n: asm.load(value, sums, n * ending.entry_bytes, I32)
                )
                results = [_parked(asm, each) for each in across.keeping(asm, values)]
                with asm.opened(table) as numbers:
                    _unscale(asm, results[: ending.columns], numbers, ending.inverse > 1, spare_gain)
                    with asm.opened(out, changes=True) as pointer:
                        epilogue.emit(asm, [results[: ending.columns]], numbers, pointer, ending.pixel_stride)
                        asm.advance(pointer, ending.line_stride * size)
                    asm.advance(numbers, -4 * (2 + epilogue.row_words))
                asm.release(*results)
                asm.advance(sums, row_bytes)
            asm.advance(sums, 4 - ending.rows * row_bytes)
            for variable, step in (
                (out, (1 - ending.rows * ending.line_stride) * size),
                (table, 4 * (2 + epilogue.row_words)),
            ):
                with asm.opened(variable, changes=True) as pointer:
                    asm.advance(pointer, step)
        comment = f"Finishes {ending.rows} by {ending.columns} pixels of {ending.channels} channels."
        return asm.function("outputs", comment, ["const int32_t *sums", "const void *numbers", "void *out"])

    return holding(printed, most_held)


def _unscale(asm: Assembler, values: Sequence[Register], numbers: Register, multiplies: bool, spare_gain: int) -> None:
    """Turns multiples of totals into what the epilogue takes. The next two numbers are a factor and the bias."""
    with asm.borrow(2) as (factor, bias):
        asm.load_words((numbers, [factor, bias]))
        for value in values:
            if spare_gain >= 0 and asm.has_multiply_add:
                asm.multiply(value, value, factor, bias)
                continue
            with asm.unparked(value) as low:
                if multiplies or spare_gain > 0:
                    asm.multiply(low, low, factor)
                if spare_gain < 0:
                    asm.compute("sar", low, low, -spare_gain)
                asm.compute("add", low, low, bias)
                if low != value:
                    asm.move(value, low)
