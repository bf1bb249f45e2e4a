"""Integer convolutions and matrix products. Assembly sums a few pixels by a panel of channels into scratch memory,
and vector code finishes them from there."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from nncore.ir import Array
from nncore.ir.dims import ceil_div, round_up
from nncore.ir.types import I8, I16, I32, I64, U8, limits
from nncore.kernels.choice import Unfit, cheapest
from nncore.kernels.contraction import Contraction
from nncore.kernels.driver import Blocking, Microkernel
from nncore.kernels.index import Int, even_part
from nncore.kernels.inputs import Inputs, PixelBlock, Reads
from nncore.kernels.panels import Panels, Route
from nncore.kernels.spans import within
from nncore.kernels.staging import widest_copy
from nncore.kernels.summed.assembler import Machine
from nncore.kernels.summed.epilogue import SumStrides, fits, write_epilogue
from nncore.kernels.summed.lane_program import LaneProgram, plan_sums
from nncore.kernels.summed.tile import Depth, SummedPanel, panel_function
from nncore.kernels.vector.epilogue import Epilogue
from nncore.kernels.writer import Writer
from nncore.target import Context, Goal, Layer

_MOST_PIXELS = 16
_MOST_SUMS = 512
_MOST_PATCH_BYTES = 2048
_MOST_PIXELS_FOR_NIBBLES = 64
"""Up to here, the flash that they save is worth more than the instructions that split them."""
_MOST_WIDENED_BYTES = 4096
_STEP_COST = 1.75
"""Instructions for one step of one result: a dot product, and its share of the loads."""
_UNROLL = {"speed": 12, "ram": 12, "flash": 2}


@dataclass(frozen=True)
class _Reading:
    """Where the assembly reads the inputs."""

    depth: Depth
    inputs: Inputs
    patch: Depth | None = None
    """If each pixel's short runs are first joined into one."""

    def cost(self, columns: int) -> float:
        copies = 2.5 * self.patch.steps + 3 if self.patch else 0
        staging = self.depth.run / 4 + 1 if self.inputs.method == "band" else 0
        return self.depth.steps * columns * _STEP_COST + copies + staging


class SummedDense(Microkernel):
    reads_operands_in_order = True

    def __init__(self, machine: Machine, writer: Writer, layer: Layer, context: Context, problem: Contraction) -> None:
        if problem.groups > 1 and problem.columns == problem.channels == 1:
            raise Unfit("it is depthwise")
        self.machine, self.writer, self.problem = machine, writer, problem
        geometry = problem.geometry
        self.byte_weights = within(problem.w.centred_span, limits(I8))
        reading = cheapest(self._readings(), lambda reading: reading.cost(problem.columns))
        self.inputs, self.depth, self.patch = reading.inputs, reading.depth, reading.patch
        line, step, most = self.inputs.line, self.inputs.pixel_step, _MOST_PIXELS
        in_lines = not self.patch or line >= _MOST_PIXELS
        if self.patch:
            line, step = line if in_lines else geometry.pixels, self.depth.run
            most = min(most, max(2, _MOST_PATCH_BYTES // (step * self.inputs.dtype.itemsize)))
        band = min(max(most // geometry.slab, 1) * geometry.slab, geometry.pixels)
        if self.inputs.method == "band":
            line = min(line, band)
        pixels = min(round_up(even_part(line, most), 2), line)
        self.epilogue = Epilogue.of(writer, layer, context, problem.outputs)
        self.starts = plan_sums(self.epilogue, problem, self.inputs.staging.fill)
        self.panel = panel = self._choose_panel(pixels, step, context.goal)
        self.blocking = Blocking(
            self.inputs, problem.columns, panel.tiles * panel.channels, pixels, band, in_lines=in_lines
        )
        self.strides = SumStrides(1, writer.lanes * panel.most_pixels, writer.lanes, panel.most_pixels)
        self.program = self._program()
        self.variant = f"{panel.pixels}x{panel.channels}, {panel.depth.lanes} lanes{', nibbles' * panel.nibbles}"
        self.variant += ", patches" * bool(self.patch) + (self.epilogue.note or ", finished in C" * (not self.program))

    def _readings(self) -> Iterator[_Reading]:
        problem, x, size = self.problem, self.problem.x, self.machine.vector_bytes
        direct = Inputs.of(problem)
        for lanes in [size] * (self.byte_weights and x.dtype != I16) + [size // 2]:
            offset = -128 * (lanes == size and x.dtype == U8)
            staged = Inputs.of(problem, "band", I8 if offset else x.dtype, offset, size)
            if not (direct.guarded or offset) and direct.reads.run >= lanes:
                yield _Reading(Depth(lanes, direct.reads), direct)
            yield _Reading(Depth(lanes, staged.reads), staged)
            if staged.reads.taps and Depth(lanes, staged.reads).steps <= 64:
                patch = Depth(size // staged.dtype.itemsize, staged.reads)
                yield _Reading(Depth(lanes, Reads((), problem.depth)), staged, patch)

    def _choose_panel(self, block: int, pixel_stride: int, goal: Goal) -> SummedPanel:
        problem, rows = self.problem, min(block, 2)
        channels = min(len(self.machine.sums) // rows, round_up(problem.columns, self.writer.lanes))
        count, pixels = ceil_div(problem.columns, channels), round_up(block, rows)
        room = max(_MOST_SUMS // (channels * max(pixels, 4)), 1)
        tiles = cheapest(range(1, room + room // 4 + 1), lambda n: ceil_div(count, n) * (n + 0.25))
        subtracts = problem.w.dtype == U8 and not self.byte_weights and 0 <= problem.w.zero < 256
        w_type = I8 if self.byte_weights else U8 if subtracts else I16
        few_pixels = problem.geometry.pixels <= _MOST_PIXELS_FOR_NIBBLES
        nibbles = (
            within(problem.w.centred_span, (-8, 7))
            and self.depth.lanes == self.machine.vector_bytes
            and (goal == "flash" or few_pixels or (problem.w.has_nibbles and not self._holds_all))
            and int(np.abs(self.starts, dtype=I64).max()) + 1024 * problem.depth < 2**27
        )
        factors = self.inputs.dtype, w_type, problem.w.zero * subtracts
        return SummedPanel(self.depth, *factors, rows, channels, tiles, pixel_stride, pixels, _UNROLL[goal], nibbles)

    @property
    def _holds_all(self) -> bool:
        """Whether 4-bit weights are few enough to be widened into scratch all at once."""
        return self.problem.outputs * self.depth.steps * self.depth.lanes <= _MOST_WIDENED_BYTES

    def _program(self) -> LaneProgram | None:
        """None if C must finish the sums."""
        with suppress(Unfit):
            program = LaneProgram(self.machine, self.writer, self.epilogue)
            return program if fits(program, self.strides) else None
        return None

    def start(self) -> None:
        writer, problem, panel, width = self.writer, self.problem, self.panel, self.blocking.width

        def filled(table: Array, fill: int = 0) -> Array:
            """The assembly always takes a whole panel."""
            missing = (0, 0), (0, -problem.columns % width), (0, 0)
            by_group = np.pad(table.reshape(problem.groups, problem.columns, -1), missing, constant_values=fill)
            return by_group.reshape(-1, by_group.shape[-1])

        weights, starts = filled(problem.matrix + panel.w_zero, panel.w_zero), filled(self.starts << 4 * panel.nibbles)
        packed = panel.packing.pack(
            weights, problem.groups, self.depth.places, [starts] * panel.pixels, fill=panel.w_zero
        )
        route: Route = "widened" if problem.w.has_nibbles and not panel.nibbles else "in place"
        self.panels = Panels(
            writer, panel.packing, packed, round_up(problem.columns, width), route, width * (not self._holds_all)
        )
        self.sums = writer.scratch("sums", I32, width * panel.most_pixels)
        if self.patch:
            size = self.blocking.block * problem.depth + self.machine.vector_bytes
            self.patches = writer.scratch("patches", self.inputs.dtype, size)

    def gather(self, block: PixelBlock) -> None:
        """What a copy writes beyond its run, the next one replaces."""
        writer, patch = self.writer, self.patch
        self.count, self.row = writer.integer("count", block.count), writer.integer("first_row", block.row)
        self.x = block.window(block.start)
        if patch is None:
            return
        carrier = widest_copy(writer, self.inputs.dtype)
        with writer.loop("i", 0, self.count) as index:
            evenly = self.x + index * self.inputs.pixel_step
            source = evenly if self.blocking.in_lines else block.window(block.start + index)
            target = writer.pointer("to", self.patches + index * self.problem.depth, writable=True)
            for (number, run), start in itertools.product(enumerate(patch.reads.starts), patch.starts):
                writer.word("store", target + (number * patch.run + start), writer.load(source + run + start, carrier))
        self.x = self.patches

    def multiply(self, block: PixelBlock, column: Int, count: int) -> None:
        writer, problem = self.writer, self.problem
        weights = self.panels.at(block.group, column, self.blocking.width)
        writer.call(panel_function(self.machine, self.panel).helper, self.count, self.x, weights, self.sums)
        if self.program:
            place = (block.group, problem.columns), (column, count)
            write_epilogue(self.program, self.strides, self.sums, self.count, self.row, *place)
            return
        with writer.block():
            for first, present in writer.pieces(count, writer.lanes, name="c"):
                sums, channel = (
                    self.sums + first * self.panel.most_pixels,
                    block.group * problem.columns + column + first,
                )
                self.epilogue.finish_rows(sums, writer.lanes, self.row, self.count, channel, present)
