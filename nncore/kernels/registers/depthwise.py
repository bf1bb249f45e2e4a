"""Depthwise convolutions: the choice of a row function, and the C that calls it for each line of the output."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace

import numpy as np

from nncore.ir.dims import ceil_div, round_up
from nncore.ir.types import I8, I16, I32, I64, limits
from nncore.kernels.choice import Unfit, cheapest, refined, scratch_factor
from nncore.kernels.contraction import Contraction
from nncore.kernels.driver import Blocking, Microkernel, drive
from nncore.kernels.index import Int, even_part
from nncore.kernels.inputs import Inputs, PixelBlock
from nncore.kernels.panels import Panels
from nncore.kernels.registers.accumulators import bursts
from nncore.kernels.registers.assembler import Machine
from nncore.kernels.registers.epilogues import RegisterEpilogue
from nncore.kernels.registers.fallback import convert_sums, epilogue_for
from nncore.kernels.registers.fitting import MOST_GAIN, FittedEpilogue
from nncore.kernels.registers.pricing import COPY_CYCLES, HELD, loop_price, price
from nncore.kernels.registers.strips import NIBBLE_GAIN, RowKernel, row_function
from nncore.kernels.spans import headroom, within
from nncore.kernels.staging import Staging
from nncore.kernels.window import inside
from nncore.kernels.writer import Pointer, Writer
from nncore.target import Code, Context, Layer

_MOST_TAPS = 256
_MOST_UNROLLED_TAPS = 20
_MOST_EDGES = 8
_LEAST_ROWS = 16


def generate(machine: Machine, layer: Layer, context: Context) -> Code:
    problem = Contraction.of_integers(layer, context, most_bits=16)
    if problem.outputs > 1 or problem.channels > 1:
        problem.require_depthwise(math.inf)
    if problem.depth > _MOST_TAPS:
        raise Unfit(f"the window has more than {_MOST_TAPS} taps")
    problem = replace(problem, geometry=problem.geometry.planar())
    gain = min(MOST_GAIN, headroom(problem.matrix, problem.matrix) - 16)
    if gain < 0:
        raise Unfit("the weights, less their zero point, do not fit 16 bits")
    fitted = epilogue_for(layer, problem, machine, gain)
    writer = Writer(context.target.isa)
    plan = _choose(machine, problem, fitted.epilogue, context)
    return drive(writer, layer, context, _RegisterDepthwise(writer, layer, plan, fitted, context))


@dataclass(frozen=True)
class _DepthwisePlan:
    machine: Machine
    problem: Contraction
    kernel: RowKernel
    """For lines whose windows may meet the padding above or below."""
    copied: bool = False
    """The weights are first copied to scratch."""

    def inner(self, byte_price: float) -> RowKernel | None:
        """For the other lines, if they are many enough to have a faster function of their own."""
        geometry, kernel = self.problem.geometry, self.kernel
        rows = geometry.axes[0]
        fixed = replace(kernel, row_bytes=rows.dilation * geometry.strides[0] * kernel.x_type.itemsize)
        calls = geometry.images * len(rows.inner) * kernel.multiplier
        saved = row_function(self.machine, kernel).cycles * calls if rows.padded else math.inf
        return fixed if price(row_function(self.machine, fixed), calls, byte_price) < saved else None

    def line_cycles(self) -> float:
        kernel, strips = self.kernel, ceil_div(self.kernel.columns.positions, self.kernel.strip)
        waits = self.machine.flash.read_waits(kernel.packing.nbytes(self.problem.outputs), strips) * (not self.copied)
        return row_function(self.machine, kernel).cycles * kernel.multiplier + waits

    def cost(self, context: Context, lines: int) -> float:
        kernel, flash, byte_price = self.kernel, self.machine.flash, context.byte_price
        if not self.problem.geometry.axes[0].padded:
            kernel = self.inner(byte_price) or kernel
        nbytes = kernel.packing.nbytes(self.problem.outputs)
        total = loop_price(self.machine, lines, byte_price, (row_function(self.machine, kernel), kernel.multiplier))
        passes = 1 if self.copied else lines * ceil_div(kernel.columns.positions, kernel.strip)
        total += flash.read_waits(nbytes, passes) + nbytes * (byte_price + COPY_CYCLES * self.copied)
        return total * scratch_factor(nbytes * self.copied, context)


def _choose(machine: Machine, problem: Contraction, epilogue: RegisterEpilogue, context: Context) -> _DepthwisePlan:
    geometry, x = problem.geometry, problem.x
    rows, columns = geometry.axes
    plain = RowKernel(epilogue, x.dtype, x.zero, geometry.channels, problem.columns, rows.size, columns, None, I16, 3)
    copies = (False, True) if machine.flash.waits else (False,)

    def plans(kernels: Iterable[RowKernel]) -> Iterator[_DepthwisePlan]:
        return (_DepthwisePlan(machine, problem, kernel, copied) for kernel in kernels for copied in copies)

    def cost(plan: _DepthwisePlan) -> float:
        return plan.cost(context, geometry.images * rows.positions)

    # The layout is chosen as for a square image, so that all the bands of a split layer share their weights.
    square = max(columns.positions, _LEAST_ROWS) if rows.size > 1 else geometry.images * rows.positions
    loops = rows.size * columns.size > _MOST_UNROLLED_TAPS and rows.size > 1 and machine.flash.waits > 0
    typical = (
        replace(each, strip=strip, loops_rows=loops)
        for each in _layouts(machine, problem, plain)
        for strip in (1, 3, 5)
    )
    layout = cheapest(plans(typical), lambda plan: plan.cost(context, square)).kernel
    room = min(len(machine.registers) + len(machine.parking) - 5, 12)
    widths = sorted({even_part(columns.positions, strip) for strip in range(1, room + 1)})
    shapes = itertools.product(widths, {False, rows.size > 3})
    best = cheapest(plans(replace(layout, strip=width, loops_rows=loops) for width, loops in shapes), cost)
    if columns.padded and columns.positions - len(columns.inner) <= _MOST_EDGES and not layout.bias_comes_last:
        best = cheapest([best, *plans([replace(best.kernel, edge_biases=True)])], cost)
    return refined(best, cost, kernel=[replace(best.kernel, held=count) for count in HELD])


def _layouts(machine: Machine, problem: Contraction, plain: RowKernel) -> list[RowKernel]:
    columns, span = plain.columns, problem.w.centred_span
    held = sorted({min(columns.size, taps) for taps in (3, 5, 8)})
    nibbles = problem.w.has_nibbles and within(span, (-8, 7))
    types = [I8] * within(span, limits(I8))
    if not (machine.has_halves or problem.w.has_nibbles):
        types += [I16] + [I32] * (not machine.cheap_signed_loads)
    layouts = [replace(plain, w_type=dtype, taps_held=taps, nibbles=nibbles) for dtype in types for taps in held]
    x_size = max(map(abs, limits(problem.x.dtype)))
    if machine.has_halves and (
        not problem.w.has_nibbles or (nibbles and x_size * 8 * problem.depth < 2**31 >> NIBBLE_GAIN)
    ):
        pairs = (False, True) if columns.dilation == 1 and columns.size > 1 else (False,)
        layouts += [
            replace(plain, taps_held=taps, halves=True, pairs=pair, nibbles=nibbles) for taps in held for pair in pairs
        ]
    return layouts


class _RegisterDepthwise(Microkernel):
    """A block is one line."""

    def __init__(
        self, writer: Writer, layer: Layer, plan: _DepthwisePlan, fitted: FittedEpilogue, context: Context
    ) -> None:
        self.rows, self.columns = plan.problem.geometry.axes
        self.most_positions = self.columns.positions
        """Of one call, so that a slice has room for it with one channel."""
        if (share := context.longest_call * plan.kernel.inputs / plan.line_cycles()) < 1:
            self.most_positions = max(int(share * self.columns.positions), 1)
            plan = replace(plan, kernel=replace(plan.kernel, edge_biases=False))  # so that all pieces share weights
        self.writer, self.layer, self.plan, self.fitted, self.kernel = writer, layer, plan, fitted, plan.kernel
        self.problem, self.inner, self.narrowest = plan.problem, plan.inner(context.byte_price), plan.kernel.multiplier
        inputs = replace(Inputs.of(self.problem), groups=1)
        self.blocking = Blocking(inputs, self.problem.outputs, self.problem.outputs, self.columns.positions)
        self.variant = f"{'paired ' * self.kernel.pairs}{'4-bit ' * self.kernel.nibbles}strips of {self.kernel.strip}"
        self.variant += f"{', weights in RAM' * plan.copied}, {fitted.epilogue.name}"

    @property
    def disorder(self) -> int:
        in_strips = self.kernel.multiplier == 1 and self.blocking.width == self.problem.outputs
        return self.kernel.strip if in_strips and not self.kernel.epilogue.is_plain else self.columns.positions

    def panel_cycles(self) -> float:
        return self.plan.line_cycles() * self.most_positions / self.columns.positions

    def start(self) -> None:
        writer, problem, kernel, fitted = self.writer, self.problem, self.kernel, self.fitted
        order = np.arange(problem.outputs).reshape(problem.groups, -1).T.ravel()
        bias, table = fitted.numbers(problem, problem.x.zero)
        bias, table = bias[order, None], table[order]
        by_tap = problem.matrix[order].reshape(problem.outputs, kernel.rows, -1).sum(1, I64)
        elements = np.add.outer(
            [self.columns.element(edge, 0) for edge in kernel.edges],
            range(0, self.columns.reach, self.columns.dilation),
        )
        skipped = by_tap @ ((elements < 0) | (elements >= self.columns.length)).T
        edges = bias + (problem.x.zero * skipped << kernel.epilogue.gain)
        ends = ([], [bias, table]) if kernel.bias_comes_last else ([edges, bias], [table])
        packed = kernel.packing.pack(kernel.encoded(problem.matrix[order]), 1, None, *ends)
        self.panels = Panels(
            writer, kernel.packing, packed, problem.outputs, "copied" if self.plan.copied else "in place"
        )
        if kernel.epilogue.is_plain:
            self.sums = writer.scratch("sums", I32, self.columns.positions * problem.outputs)
        if self.rows.padded:
            size = round_up(problem.geometry.strides[0], 4)
            self.padding = writer.scratch("padding", problem.x.dtype, size)
            Staging(problem.x.dtype, fill=problem.x.zero, by_words=True).write_fill(writer, self.padding, size)

    def multiply(self, block: PixelBlock, column: Int, count: int) -> None:
        writer, columns, outputs = self.writer, self.columns, self.problem.outputs
        top = block.inputs.corner(writer, block.start)[0]
        results = Pointer("out", self.layer.output.dtype) + (block.row * outputs + column)
        results = self.sums if self.kernel.epilogue.is_plain else results
        channel, others = column // self.kernel.multiplier, (outputs - count) // self.kernel.multiplier
        for first, width, repeats in columns.strips([*map(len, bursts(range(columns.positions), self.most_positions))]):
            part, start = columns.part(first, width)
            with writer.loop("piece", 0, repeats) as piece:
                offset = (piece * width * columns.stride + start) * self.kernel.inputs + channel
                for kernel, rows in self._windows(block, top, offset, part != columns or others > 0):
                    target = results + (piece * width + first) * outputs
                    self._call(replace(kernel, columns=part, skipped=others), rows, channel, target)
        if self.kernel.epilogue.is_plain:
            convert_sums(writer, self.layer, self.sums, (block.row, columns.positions), (column, count), outputs)

    def _windows(
        self, block: PixelBlock, top: Int, offset: Int, is_part: bool
    ) -> Iterator[tuple[RowKernel, Pointer | str]]:
        """Inside the test for each kind of line: its kernel, and its rows from `offset` elements on."""
        writer, rows, both = self.writer, self.rows, self.inner and self.rows.padded
        if self.inner:
            with writer.block(f"if ({inside(top, rows.length - rows.reach + 1)})") if both else nullcontext():
                yield self.inner, block.x + (top * self.problem.geometry.strides[0] + offset)
        if rows.padded:
            with writer.block("else" if both else "") if both or is_part else nullcontext():
                starts = (str(row + offset) for row in block.window_rows(self.padding))
                writer.line(f"const void *const window[] = {{{', '.join(starts)}}};")
                yield self.kernel, "window"

    def _call(self, kernel: RowKernel, rows: Pointer | str, channel: Int, target: Pointer) -> None:
        with self.writer.loop("m", 0, kernel.multiplier) as member:
            weights = self.panels.at(0, member * kernel.inputs + channel, kernel.inputs - kernel.skipped)
            self.writer.call(row_function(self.plan.machine, kernel).helper, rows, weights, target + member)
