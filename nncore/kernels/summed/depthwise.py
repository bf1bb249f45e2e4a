"""Integer depthwise convolutions. A few lines are staged with their padding, and then go strip by strip."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from nncore.ir import Array
from nncore.ir.dims import ceil_div
from nncore.ir.types import I8, I32, U8
from nncore.kernels.choice import Unfit, cheapest
from nncore.kernels.contraction import Contraction
from nncore.kernels.driver import Blocking, Microkernel
from nncore.kernels.index import Int, even_part, quotient, smaller
from nncore.kernels.inputs import Inputs, PixelBlock
from nncore.kernels.packing import Packing
from nncore.kernels.panels import Panels, Route
from nncore.kernels.summed.assembler import Machine
from nncore.kernels.summed.epilogue import SumStrides, write_epilogue
from nncore.kernels.summed.lane_program import LaneProgram, plan_sums
from nncore.kernels.summed.strip import Strip, strip_function
from nncore.kernels.vector.epilogue import Epilogue
from nncore.kernels.writer import Pointer, Writer
from nncore.ops import Map
from nncore.target import Context, Layer

_MOST_SUMS = 512
_MOST_DOTS = {"speed": 160, "ram": 160, "flash": 24}
"""That are printed in a row."""
_MOST_ROWS = 4
_MOST_MULTIPLIER = 8
_LONGEST_PLANE = 256


def _byte_planes(weights: Array) -> Array:
    """`[channel, plane, tap]`: bytes that add up to the weights."""
    planes = [weights.clip(-128, 127)]
    while (weights := weights - planes[-1]).any():
        if len(planes) == 3:
            raise Unfit("the weights are much wider than bytes")
        planes.append(weights.clip(-128, 127))
    return np.stack(planes, 1)


class SummedDepthwise(Microkernel):
    """A block is a whole band."""

    reads_operands_in_order = True

    def __init__(self, machine: Machine, writer: Writer, layer: Layer, context: Context, problem: Contraction) -> None:
        problem.require_depthwise(_MOST_MULTIPLIER)
        if len(problem.geometry.axes) > 2:
            raise Unfit("it has more than two axes of windows")
        follower = layer.output.sole_user
        if len(layer.nodes) == 1 and follower and isinstance(follower.op, Map):
            raise Unfit("the assembler cannot spell the map that follows")
        self.machine, self.writer, self.problem = machine, writer, problem
        self.geometry, x = problem.geometry, problem.x
        offset = -128 * (x.dtype == U8)
        self.inputs = replace(Inputs.of(problem, "band", I8 if offset else x.dtype, offset), groups=1)
        self.lanes = machine.vector_bytes // x.dtype.itemsize
        self.aligned = self.geometry.channels * x.dtype.itemsize % 4 == 0
        self.planes = _byte_planes(problem.matrix)
        epilogue = Epilogue.of(writer, layer, context, problem.outputs)
        self.program = LaneProgram(machine, writer, epilogue, plan_sums(epilogue, problem, self.inputs.staging.fill))
        candidates = [each for each in self._strips(_MOST_DOTS[context.goal]) if each[0].plane_bytes <= _LONGEST_PLANE]
        if not candidates:
            raise Unfit("the taps lie too far apart")
        self.strip, self.layout = cheapest(candidates, lambda pair: self._cost(*pair))
        self.blocking = self._blocking()
        self.variant = f"{self.layout.rows}x{self.layout.pixels}"

    def _strips(self, most_dots: int) -> Iterator[tuple[Strip, SumStrides]]:
        *down, across = self.geometry.axes
        dtype, lanes, channels = self.inputs.dtype, self.lanes, self.geometry.channels
        ways, multiplier = 4 // dtype.itemsize, self.problem.columns
        for extra in (0, 1) if down else (0,):
            if down:
                (axis,) = down
                height = (ceil_div(axis.reach, ways) + extra) * ways
                rows = min((height - axis.reach) // axis.stride + 1, axis.positions, _MOST_ROWS)
                strides, column, row_step = (self.inputs.strides[0], channels), height, axis.stride
                below = range(0, axis.reach, axis.dilation)
            else:  # the line is folded into columns of one word
                height, rows, strides, column, row_step, below = ways, 1, (channels, ways * channels), 1, 0, range(1)
            taps = tuple(y + x * column for y in below for x in range(0, across.reach, across.dilation))
            dots = len({tap // lanes for tap in taps}) * self.planes.shape[1]
            most = max(min(_MOST_SUMS // (lanes * multiplier), most_dots // dots) // rows, 1)
            width = even_part(across.positions, most)
            places = np.arange(rows)[:, None] * row_step + np.arange(width) * across.stride * column
            size = rows * width
            orders = [(places, width, 1), (places.T, 1, rows)][: 1 + (rows > 1)]
            for (order, row, pixel), grid in itertools.product(orders, (ways, 2 * ways, 3 * ways, lanes)):
                outputs = tuple(order.ravel().tolist())
                strip = Strip(dtype, lanes, height, *strides, taps, outputs, grid, self.planes.shape[1], multiplier)
                yield strip, SumStrides(size, size * self.writer.lanes, pixel, width, row, rows, across.positions)

    def _cost(self, strip: Strip, layout: SumStrides) -> float:
        """For a vector of channels of one image. A byte of weights counts as an instruction."""
        strips = ceil_div(layout.line, layout.pixels) * ceil_div(self.geometry.pixels // layout.line, layout.rows)
        function = strip_function(self.machine, strip, self.lanes, self.aligned)
        return strips * (function.cycles + 3 * strip.columns * strip.height + 100) + self.lanes * strip.plane_bytes

    def _blocking(self) -> Blocking:
        """Whole strips are read, however little of the last is there."""
        geometry, strip, layout = self.geometry, self.strip, self.layout
        flat = len(geometry.axes) == 1
        block = layout.pixels if flat else layout.rows * layout.line
        last = 0 if flat else (ceil_div(layout.line, layout.pixels) - 1) * layout.pixels * geometry.axes[-1].stride
        reach = (strip.height - 1) * strip.row_stride + (strip.columns - 1) * strip.column_stride
        overrun = reach + (last + 1) * geometry.channels + self.lanes - self.inputs.scratch_size(block)
        return Blocking(replace(self.inputs, overrun=max(overrun, 0)), geometry.channels, self.lanes, block)

    def start(self) -> None:
        writer, strip = self.writer, self.strip
        self.words = writer.scratch("words", I32, strip.words * self.lanes)
        self.sums = writer.scratch("sums", I32, max(self.lanes * strip.multiplier, writer.lanes) * self.layout.lane)
        # The gap that begins a plane ends the one before, so a plane of zeros comes last.
        planes = np.pad(self.planes.reshape(-1, self.planes.shape[-1]), ((0, 1), (0, 0)))
        packing = Packing(I8, 1, strip.plane_bytes)
        route: Route = "widened" if self.problem.w.has_nibbles else "in place"
        self.panels = Panels(writer, packing, packing.pack(planes, places=strip.places), len(planes), route)

    def multiply(self, block: PixelBlock, column: Int, count: int) -> None:
        writer, layout, x = self.writer, self.layout, block.window(block.start)
        if len(self.geometry.axes) == 1:
            self._write_strip(x, block.row, writer.integer("count", block.count), 1, (column, count))
            return
        lines = writer.integer("lines", quotient(block.count, layout.line, self.blocking.block))
        with writer.loop("left", 0, layout.line, layout.pixels) as left:
            whole = layout.line % layout.pixels == 0
            pixels = layout.pixels if whole else writer.integer("count", smaller(layout.pixels, layout.line - left))
            x += left * (self.geometry.axes[-1].stride * self.geometry.channels)
            self._write_strip(x, block.row + left, pixels, lines, (column, count))

    def _write_strip(self, x: Pointer, row: Int, pixels: Int, rows: Int, channels: tuple[Int, int]) -> None:
        writer, strip, layout, (first, count) = self.writer, self.strip, self.layout, channels
        weights = self.panels.at(0, first * (strip.multiplier * strip.planes), count)
        writer.call(
            strip_function(self.machine, strip, count, self.aligned).helper, x + first, self.words, weights, self.sums
        )
        columns = first * strip.multiplier, count * strip.multiplier
        place = self.sums, pixels, row, (0, self.problem.outputs), columns
        if isinstance(rows, int):
            write_epilogue(self.program, replace(layout, rows=rows), *place)
            return
        with writer.block(f"if ({rows} == {layout.rows})"):
            write_epilogue(self.program, layout, *place)
        with writer.block("else"):
            write_epilogue(self.program, replace(layout, rows=self.geometry.positions[0] % layout.rows), *place)
