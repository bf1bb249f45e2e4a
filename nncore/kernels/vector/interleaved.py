"""Depthwise convolutions of bytes, by a dot product that adds several products in each lane.

A lane is one channel, so its products must come from different taps: a column of the window is interleaved as it is
loaded. Otherwise this slides along a line as any window does.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

import numpy as np

from nncore.ir import Array
from nncore.ir.dims import round_up
from nncore.ir.types import I32, bits
from nncore.kernels.choice import Unfit
from nncore.kernels.contraction import Contraction
from nncore.kernels.driver import drive
from nncore.kernels.index import Int
from nncore.kernels.inputs import Inputs, PixelBlock
from nncore.kernels.spans import INT32, within
from nncore.kernels.vector.dot import DotProduct, products
from nncore.kernels.vector.epilogue import Epilogue
from nncore.kernels.vector.sliding import Combination, Slider
from nncore.kernels.vector.tile import start_sums
from nncore.kernels.writer import Pointer, Vector, Writer, pointer_type
from nncore.target import Code, Context, Layer

_ROWS = range(3, 13)
"""Fewer do not repay interleaving, and more would be much code."""


def generate(writer: Writer, layer: Layer, context: Context) -> Code:
    problem = Contraction.of(layer, context)
    problem.require_depthwise()
    axes, source = problem.geometry.axes, pointer_type(problem.x.dtype)
    if context.goal != "speed" or context.target.chip.scarce_flash or problem.outputs < writer.lanes:
        raise Unfit("it takes more flash, and a vector of channels")
    if len(axes) != 2 or axes[0].size not in _ROWS or bits(problem.w.dtype) > 8:
        raise Unfit("its window is not a few rows of bytes")
    for product in products(writer, problem.x, problem.w, problem.accumulator, small_weights=False):
        interleaves = writer.isa.find("load_interleaved", source, result=product.x.lane)
        if interleaves and not (product.dot.pair_limit or product.w.nibbles):
            return drive(writer, layer, context, _Interleaver(writer, layer, context, problem, product))
    raise Unfit(f"{writer.isa.name} cannot interleave rows for a dot product of these types")


class _Interleaver(Slider):
    spare_registers = 4

    def __init__(
        self, writer: Writer, layer: Layer, context: Context, problem: Contraction, product: DotProduct
    ) -> None:
        epilogue, zero = Epilogue.of(writer, layer, context, problem.outputs), problem.x.zero + product.x.offset
        bias = epilogue.take_bias()
        if not within(problem.sum_span(bias), INT32):
            raise Unfit("the sums may need more than 32 bits")
        starts = bias + problem.zero_correction(zero) + epilogue.fit_or_plan(*problem.sum_bounds(bias))
        sums = Combination("dot", product.x, starts.astype(I32), product.w.stored(problem.w), product.w, zero)
        super().__init__(writer, context, Inputs.of(problem), sums, epilogue, problem.w.has_nibbles)
        if self.geometry != problem.geometry:
            raise Unfit("its window does not slide along a line")
        self.product, self.down = product, problem.geometry.axes[0]

    def arranged(self, weights: Array) -> Array:
        """`[channel, group of rows, tap, row]`, with zeros for the rows that the last group lacks."""
        depth, rows = self.product.depth, weights.reshape(len(weights), self.down.size, -1)
        rows = np.pad(rows, ((0, 0), (0, round_up(self.down.size, depth) - self.down.size), (0, 0)))
        return rows.reshape(len(rows), -1, depth, self.along.size).swapaxes(2, 3)

    def write_tile(
        self,
        block: PixelBlock,
        weights: Pointer | None,
        corner: Sequence[Int],
        tile: tuple[int, Int, int],
        channel: Int,
    ) -> list[list[Vector]]:
        assert weights is not None
        writer, depth, (model, pixel, pixels) = self.writer, self.product.depth, tile
        totals, first = start_sums(writer, self.starts(channel), pixels), self.first_element(model)
        padding = block.padding(min(self.along.span(self.pixels), self.along.length) * self.channels)
        every_row = block.window_rows(padding, ((pixel - model) * self.along.stride + first) * self.channels + channel)
        for top in range(0, self.down.size, depth):
            rows = every_row[top : top + depth]
            own = writer.pointer("w", weights + top * (self.along.size * self.width))
            for vector, column in enumerate(zip(*totals, strict=True)):
                at = vector * writer.lanes
                self._add_rows([row + (at - first * self.channels) for row in rows], own + at * depth, model, column)
        return totals

    def _add_rows(self, rows: Sequence[Pointer], weights: Pointer, first: int, totals: Sequence[Vector]) -> None:
        writer, encoding = self.writer, self.product.x
        tap_weights = cache(lambda tap: self.product.w.load(writer, weights + tap * self.width * self.product.depth))
        for element, uses in self.along.readers(first, len(totals)):
            if 0 <= element < self.along.length:
                sources = (row + element * self.channels for row in rows)
                column = writer.word("load_interleaved", *sources, result=encoding.lane)
                column = (
                    writer.word("add", column, writer.splat(encoding.offset, encoding.lane))
                    if encoding.offset
                    else column
                )
            elif self.sums.padding:
                column = writer.splat(self.sums.padding, encoding.lane)
            else:
                continue
            for pixel, tap in uses:
                writer.update(totals[pixel], "dot", column, tap_weights(tap))
