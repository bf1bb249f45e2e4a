"""The assembly function that takes sums from scratch memory through a program to the output."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from nncore.ir.dims import ceil_div
from nncore.ir.types import I32
from nncore.kernels.choice import Unfit
from nncore.kernels.index import Int
from nncore.kernels.registers.assembler import Function, OutOfRegisters, Register
from nncore.kernels.summed.assembler import SummingAssembler
from nncore.kernels.summed.lane_program import SUMS, LaneProgram, LaneStep
from nncore.kernels.writer import Pointer


@dataclass(frozen=True)
class SumStrides:
    """The strides of the sums, in elements. A call finishes up to `pixels` neighbours in each of `rows` lines."""

    lane: int
    vector: int
    pixel: int
    pixels: int
    row: int = 0
    rows: int = 1
    line: int = 0
    """The pixels in a line of the output."""


def write_epilogue(
    program: LaneProgram,
    layout: SumStrides,
    sums: Pointer,
    pixels: Int,
    row: Int,
    group: tuple[Int, int],
    columns: tuple[Int, int],
) -> None:
    """From `row` of the output on. `group` is its number and size, and `columns` the first in it and their count."""
    writer, (number, size), (first, count) = program.writer, group, columns
    lanes = writer.lanes
    for start, length in ((0, count - count % lanes), (count - count % lanes, count % lanes)):
        if not length:
            continue
        at = writer.integer("at", row * program.epilogue.shape[-1] + number * size + first + start)
        places = [tensor + at for tensor in (program.epilogue.out, *program.tensors)] + program.lookups
        if program.tables:
            table = writer.constant("finish", program.table(lanes, size))
            places.append(table + (number * ceil_div(size, lanes) * lanes + first + start) * len(program.tables))
        listed = f"(const void *const[]){{{', '.join(map(str, places))}}}"
        function = _epilogue_function(program, layout, length)
        writer.call(function.helper, sums + start // lanes * layout.vector, Pointer(listed, I32), pixels)


def fits(program: LaneProgram, layout: SumStrides) -> bool:
    try:
        _epilogue_function(program, layout, 2 * program.writer.lanes)
    except Unfit:
        return False
    return True


def _epilogue_function(program: LaneProgram, layout: SumStrides, columns: int) -> Function:
    """Holds as many constants in vectors as the steps leave room for."""
    for held in range(len(program.machine.vectors), -1, -1):
        try:
            return _EpiloguePrinter(program.machine(3), program, layout, columns).function(held)
        except OutOfRegisters:
            continue
    raise Unfit("the maps need too many registers")


class _EpiloguePrinter:
    def __init__(self, asm: SummingAssembler, program: LaneProgram, layout: SumStrides, columns: int) -> None:
        self.asm, self.program, self.layout, self.columns = asm, program, layout, columns
        self.lanes, self.stride = program.writer.lanes, program.epilogue.shape[-1]
        self.dtypes = [program.dtype, *(tensor.dtype for tensor in program.tensors)]
        self.scalars: dict[int, Register] = {}
        self.held: dict[int, Register] = {}

    def function(self, held: int) -> Function:
        asm, program, layout = self.asm, self.program, self.layout
        self.sums, places, pixels = asm.given
        asm.take(1, [asm.counter])
        self.rows = [asm.take(layout.rows) for _ in self.dtypes]
        """For the output and each tensor, a pointer to each row."""
        self.lookups, self.table = asm.take(len(program.lookups)), asm.take(bool(program.tables))
        for number, register in enumerate([rows[0] for rows in self.rows] + self.lookups + self.table):
            asm.load(register, places, 4 * number, I32)
        asm.release(places)
        for rows, dtype in zip(self.rows, self.dtypes, strict=True):
            for before, register in pairwise(rows):
                asm.compute("add", register, before, layout.line * self.stride * dtype.itemsize)
        if layout.lane != 1:
            self._spread_sums()
        self._hold_constants(held)
        if self.columns < self.lanes:
            asm.keep_lanes(count := asm.constant(self.columns))
            asm.release(count)
        vectors = ceil_div(self.columns, self.lanes)
        if layout.pixels == 1:
            self._write_one_pixel(pixels, vectors)
        else:
            self._write_pixels(pixels, vectors)
        parameters = ["const int32_t *sums", "const void *const *places", "int pixels"]
        return asm.function("finish", f"Finishes {self.columns} channels of some pixels.", parameters)

    def _spread_sums(self) -> None:
        """A gather leaves the addresses where it read, so they start where a pixel before the first would end."""
        asm, layout = self.asm, self.layout
        behind = 4 * (layout.pixel - (layout.rows - 1) * layout.row)
        asm.compute("sub", self.sums, self.sums, behind)
        asm.spread(addresses := asm.take(1, asm.vectors)[0], self.sums, 4 * layout.lane)
        asm.release(self.sums)
        asm.advance(addresses, behind)
        self.sums = addresses

    def _scalar_word(self, step: LaneStep) -> str | None:
        """The form that takes the last operand from a general register."""
        fits = len(step.operands) == 2 and step.operands[1] in self.program.literals
        return step.word + "s" if fits and step.word + "s" in self.asm.lane_words else None

    def _hold_constants(self, count: int) -> None:
        asm, program = self.asm, self.program
        in_vectors = [x for step in program.steps for x in step.operands[: 1 if self._scalar_word(step) else None]]
        wanted = [x for x in program.literals if x in in_vectors] + list(program.tables) * (self.layout.pixels > 1)
        self.held = dict(zip(wanted, asm.take(min(count, len(wanted)), asm.vectors), strict=False))
        for number, value in program.literals.items():
            self.scalars[number] = asm.constant(value)
            if number in self.held:
                asm.splat(self.held[number], self.scalars[number], self.lanes)
                asm.release(self.scalars.pop(number))

    def _write_one_pixel(self, count: Register, vectors: int) -> None:
        self.asm.move(count, vectors)
        for _ in self.asm.each(count, vectors):
            self._write_rows(self.layout.vector, self.lanes)
            for table in self.table:
                self.asm.advance(table, len(self.program.tables) * self.asm.vector_bytes)

    def _write_pixels(self, pixels: Register, vectors: int) -> None:
        asm, layout = self.asm, self.layout
        moves = [([self.sums], 4 * layout.pixel, 4 * layout.vector)]
        for size in sorted({dtype.itemsize for dtype in self.dtypes}):
            alike = (rows for rows, dtype in zip(self.rows, self.dtypes, strict=True) if dtype.itemsize == size)
            moves.append(([row for rows in alike for row in rows], size * self.stride, size * self.lanes))
        returns = []
        for pointers, pixel_step, vector_step in moves if vectors > 1 else ():
            asm.multiply(back := asm.constant(-pixel_step), back, pixels)
            asm.compute("add", back, back, vector_step)
            returns += [(pointer, back) for pointer in pointers]
        for _ in asm.times(vectors):
            for number in self.program.tables:
                if number in self.held:
                    self._load_constant(self.held[number], number)
            for _ in asm.each(pixels, layout.pixels):
                self._write_rows(layout.pixel, self.stride)
            for pointer, back in returns:
                asm.compute("add", pointer, pointer, back)
            for table in self.table:
                asm.advance(table, len(self.program.tables) * asm.vector_bytes)

    def _load_constant(self, register: Register, number: int) -> None:
        asm = self.asm
        if number in self.scalars:
            asm.splat(register, self.scalars[number], self.lanes)
            return
        offset = list(self.program.tables).index(number) * asm.vector_bytes
        asm.advance(self.table[0], offset)
        asm.load_vector(register, self.table[0], I32, self.lanes, -offset)

    def _write_rows(self, sums_step: int, step: int) -> None:
        """One vector in each row. The pointers then advance by these many elements."""
        asm, layout = self.asm, self.layout
        for row in range(layout.rows):
            (total,) = asm.take(1, asm.vectors)
            advance = 4 * (layout.row if row < layout.rows - 1 else sums_step - row * layout.row)
            if layout.lane == 1:
                asm.load_vector(total, self.sums, I32, self.lanes, advance)
            else:
                asm.gather(total, self.sums)
                asm.advance(self.sums, advance)
            self._write_steps(total, [rows[row] for rows in self.rows], step)

    def _write_steps(self, total: Register, pointers: Sequence[Register], advance: int) -> None:
        asm, program, live = self.asm, self.program, {SUMS: total}
        for index, step in enumerate(program.steps):
            scalar_word = self._scalar_word(step) if step.operands[-1:] and step.operands[-1] in self.scalars else None
            vectors = step.operands[: 1 if scalar_word else None]
            for number in vectors:
                if number not in live and number not in self.held:
                    (live[number],) = asm.take(1, asm.vectors)
                    self._load_constant(live[number], number)
            operands = [live.get(x) or self.held[x] for x in vectors] + [
                self.scalars[x] for x in step.operands[len(vectors) :]
            ]
            later = {x for each in program.steps[index + 1 :] for x in each.operands} | {program.result}
            spent = [live.pop(x) for x in list(live) if x not in later]
            asm.release(*spent * (step.word != "lookup"))
            (result,) = asm.take(1, asm.vectors)
            live[step.result] = result
            if step.word == "lookup":
                asm.look_up(
                    result, self.lookups[step.detail or 0], program.lookups[step.detail or 0].dtype, operands[0]
                )
                asm.release(*spent)
            elif step.word == "load":
                pointer, dtype = pointers[1 + (step.detail or 0)], self.dtypes[1 + (step.detail or 0)]
                asm.load_vector(result, pointer, dtype, self.lanes, advance * dtype.itemsize, kept=True)
            else:
                asm.emit(asm.lane_words[scalar_word or step.word].format(result, *operands, step.detail))
        if program.saturates:
            asm.saturate(live[program.result], program.dtype)
        asm.store_vector(live[program.result], pointers[0], program.dtype, advance * program.dtype.itemsize)
        asm.release(*live.values())
