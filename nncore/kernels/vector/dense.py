"""Convolutions and matrix products, with output channels in the lanes.

Each tile of a block and a panel is summed in registers and finished from there.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import replace

import numpy as np

from nncore.ir import Array
from nncore.ir.dims import ceil_div, round_up
from nncore.ir.types import F32, I32, I64, limits
from nncore.kernels.choice import Unfit
from nncore.kernels.contraction import Contraction
from nncore.kernels.driver import Blocking, Microkernel, Shared, drive
from nncore.kernels.index import Int, smaller
from nncore.kernels.inputs import Inputs, PixelBlock
from nncore.kernels.packing import padded_runs
from nncore.kernels.panels import Panels, Route, VaryingPanels
from nncore.kernels.spans import INT32, within
from nncore.kernels.vector.dot import DotProduct, Encoding, products
from nncore.kernels.vector.epilogue import Epilogue
from nncore.kernels.vector.tile import (
    add_products,
    add_sliding_products,
    choose_tile,
    exchange_halves,
    is_far,
    prefetch,
    shared_pixels,
    start_sums,
)
from nncore.kernels.writer import Pointer, Vector, Writer, shares
from nncore.target import Code, Context, Layer
from nncore.target.words import Lane

_FEW_ROWS = 6
"""Up to here each weight is loaded once, so its size matters more than the cost of widening it."""
_LEAST_WIDENED_ROWS = 32
_MOST_WIDENED_WEIGHTS = 2**17
"""A larger layer is stored as narrow as it came, so that a compiled model is not much larger than its file."""


def generate(writer: Writer, layer: Layer, context: Context) -> Code:
    return drive(writer, layer, context, _VectorDense(writer, layer, context))


def _heights(writer: Writer, rows: int, left: Int, varies: bool) -> Iterator[int]:
    """Of a tile, each in a branch of its own. With a count of rows, the last tile may well have only one or two."""
    heights = list(dict.fromkeys([rows, ceil_div(rows, 2), 1])) if varies else [rows]
    for height, lower in zip(heights, [*heights[1:], 0], strict=True):
        head = "else " * (height < rows) + f"if ({left} > {lower})" * bool(lower)
        with writer.block(head.strip()) if head else nullcontext():
            yield height


class _VectorDense(Microkernel):
    reads_operands_in_order = counts_rows = True

    def __init__(self, writer: Writer, layer: Layer, context: Context) -> None:
        self.writer, self.context, self.chip = writer, context, context.target.chip
        self.problem = problem = Contraction.of(layer, context)
        self.product, self.inputs = self._choose_product()
        self.run = round_up(self.inputs.reads.run, self.product.depth)
        self.depth = self.inputs.reads.runs * self.run
        self.pixels = problem.geometry.pixels
        line = 1 if self.inputs.guarded else self.inputs.line
        self.widens = problem.w.has_nibbles and not self.product.w.nibbles
        most_columns = (
            min(problem.columns, max(writer.isa.caches[0] // 2 // self.depth, 1)) if self.widens else problem.columns
        )
        self.tile = choose_tile(writer.isa, self.product, self.pixels, line, most_columns, self.depth)
        self.width = self.tile.vectors * writer.lanes
        self.in_place = problem.w.array is None and self._reads_weights_in_place()
        self.repacks = problem.w.array is None and not self.in_place
        if self.repacks:
            stored = Encoding(self.product.w.lane, Lane.of(self.product.w.lane).dtype, -problem.w.zero)
            self.product = replace(self.product, w=stored)
        self.packing = self.product.packing(writer.lanes, self.tile.vectors, self.depth)
        self.weight_bytes = self.depth * problem.outputs * self.product.w.dtype.itemsize
        self.epilogue = Epilogue.of(writer, layer, context, problem.outputs)
        self.gain: Array | None = None
        self.chunk = 0
        """If the sums need 64 bits: how much of a run 32 bits can take."""
        self.starts = self._plan_sums()
        self.blocking = Blocking(
            self.inputs, problem.columns, self.width, self._block_size(), tile=self.tile.rows, shared=self._shared()
        )
        self.variant = f"{self.tile}, {self.product}{', widened from int4' * self.widens}{self.epilogue.note}"

    def _choose_product(self) -> tuple[DotProduct, Inputs]:
        problem, writer, goal = self.problem, self.writer, self.context.goal
        small = self.chip.scarce_flash or goal == "flash" or problem.rows <= _FEW_ROWS or problem.w.has_nibbles
        small = small or problem.depth * problem.outputs > _MOST_WIDENED_WEIGHTS
        guards = self.chip.scarce_ram and (writer.lanes == 1 or goal == "ram")
        direct, staged = Inputs.of(problem), Inputs.of(problem, "band")
        run = (direct if guards else staged).reads.run

        def run_cost(product: DotProduct) -> float:
            """A deep product may have to pad a short run. Nibbles are widened by each tile, or once in scratch."""
            length = 1 if product.pairs_rows and problem.geometry.pixels > 3 else product.dot.length
            widening = run * (3 / min(problem.rows, _FEW_ROWS) if product.w.nibbles else 2 / problem.rows)
            return ceil_div(run, product.depth) * (length + 0.25) + widening * problem.w.has_nibbles

        for product in sorted(products(writer, problem.x, problem.w, problem.accumulator, small), key=run_cost):
            as_it_is = (product.x.dtype, product.x.offset) == (problem.x.dtype, 0)
            if as_it_is and direct.reads.run % product.depth == 0 and (guards or not direct.guarded):
                return product, direct
            if product.lane == "f32" and staged.reads.run % product.depth:
                continue  # what lies beyond the run may be a NaN, which a weight of zero does not cancel
            if not (self.chip.scarce_ram and writer.lanes == 1):
                return product, Inputs.of(problem, "band", product.x.dtype, product.x.offset, product.depth)
        raise Unfit(f"{writer.isa.name} has no dot product of {problem.x.dtype} and {problem.w.dtype}")

    def _reads_weights_in_place(self) -> bool:
        problem = self.problem
        if self.product.w.offset or self.product.w.dtype != problem.w.dtype or self.product.depth > 1:
            return False
        cached = problem.depth * problem.columns * problem.w.dtype.itemsize <= self.writer.isa.caches[0]
        seldom = self.pixels <= 2 * self.tile.rows
        return self.writer.lanes == 1 or (problem.column_stride == 1 and (cached or seldom or self.chip.scarce_ram))

    def _plan_sums(self) -> Array:
        """Plans the epilogue, and returns what each channel's sum starts from."""
        problem, product = self.problem, self.product
        bias = self.epilogue.take_bias()
        if problem.accumulator == F32:
            self.epilogue.plan()
            return bias
        span, zero = problem.sum_span(bias), problem.x.zero + product.x.offset - product.x.subtracted
        starts = bias + problem.zero_correction(zero)
        if within(span, INT32):
            scalable = problem.w.array is not None and product.w.dtype.itemsize > 1 and not product.w.subtracted
            scalable = scalable and not self.widens
            if not scalable:
                starts = starts + self.epilogue.fit_or_plan(*problem.sum_bounds(bias))
            elif line := self.epilogue.fit(*problem.sum_bounds(bias), problem.most_gain(limits(product.w.dtype)[1])):
                self.gain, starts = line.gain, starts * line.gain + line.offset
            else:
                self.epilogue.plan(span)
        elif problem.accumulator == I32:
            self.epilogue.plan()
        else:
            x_size = max(abs(end + zero) for end in (*problem.x.centred_span, 0))
            self.chunk = INT32[1] // max(1, x_size * max(map(abs, problem.w.centred_span)) * product.depth)
            self.chunk *= product.depth
            if not self.chunk:
                raise Unfit("one product may need more than 32 bits")
        return starts if self.chunk else starts.astype(I32)

    def _block_size(self) -> int:
        near, far = self.writer.isa.caches
        if self.chip.scarce_ram and not self.repacks:
            least = max(self.problem.geometry.slab, 8) if self.inputs.method == "band" else 1
            return round_up(max(least, _LEAST_WIDENED_ROWS * self.widens), self.tile.rows)
        cached = self.weight_bytes <= far // 4 and not (self.repacks or self.widens)
        return self.inputs.band_for(self.tile.rows, near // 2 if cached else far // 2)

    def _shared(self) -> Shared:
        if not shares(self.context, self.problem.work):
            return ""
        shared, panels = (
            shared_pixels(self.problem.geometry, self.tile.rows),
            ceil_div(self.problem.columns, self.width),
        )
        # Each part reads all of one operand: let that be the smaller.
        heavy = self.pixels < 4 * self.tile.rows or self.problem.outputs > 2 * self.pixels
        return "panels" if shared != "images" and panels >= 4 and heavy else shared

    def start(self) -> None:
        writer, problem, reads = self.writer, self.problem, self.inputs.reads
        if self.repacks:
            self.panels: Panels = VaryingPanels(writer, self.packing, problem, reads.run, -problem.w.zero, self.width)
        elif not self.in_place:
            places = padded_runs(reads.runs, reads.run, self.product.depth)
            packed = self.packing.pack(self.product.w.stored(problem.w, self.gain), problem.groups, places)
            route: Route = "widened" if self.widens else "in place"
            self.panels = Panels(writer, self.packing, packed, problem.columns, route, self.width)

    def start_image(self, image: Int) -> None:
        if self.repacks:
            self.panels.start_image(image)

    def multiply(self, block: PixelBlock, column: Int, count: int) -> None:
        writer, problem, rows = self.writer, self.problem, self.tile.rows
        vectors, channel = ceil_div(count, writer.lanes), block.group * problem.columns + column
        if self.in_place:
            weights = problem.weights_of(block.image) + channel * problem.column_stride
        else:
            weights = self.panels.at(block.group, column, count)
        weights = writer.pointer("w", weights)
        with writer.loop("pixel", block.start, block.end, rows) as pixel:
            for height in _heights(
                writer, rows, block.end - pixel, self.context.open_rows and not self.product.pairs_rows
            ):
                wide = self._start_wide_sums(channel, count) if self.chunk else None
                sums = start_sums(writer, self._starts(channel, vectors), height)
                exchange_halves(writer, self.product, sums)
                self._write_depth(block, pixel, weights, sums, count, wide)
                exchange_halves(writer, self.product, sums)
                row, present = block.image * self.pixels + pixel, block.present(pixel, height)
                if wide:
                    self.epilogue.finish_rows(wide, vectors * writer.lanes, row, present, channel, count)
                else:
                    self.epilogue.finish_tile(sums, row, present, channel, count)

    def _bias(self, channel: Int) -> Pointer:
        return self.writer.constant("bias", np.pad(self.starts, (0, self.writer.lanes - 1))) + channel

    def _starts(self, channel: Int, vectors: int) -> list[Vector]:
        writer, lane = self.writer, self.product.lane
        if self.chunk or not self.starts.any():
            return [writer.splat(0, lane)] * vectors
        return [writer.load(self._bias(channel) + vector * writer.lanes, lane) for vector in range(vectors)]

    def _write_depth(
        self,
        block: PixelBlock,
        pixel: Int,
        weights: Pointer,
        sums: Sequence[Sequence[Vector]],
        count: int,
        wide: Pointer | None,
    ) -> None:
        writer, problem, product, vectors = self.writer, self.problem, self.product, len(sums[0])
        in_place, pixel_step = self.in_place, self.inputs.pixel_step
        apart = writer.lanes * (problem.column_stride if in_place else product.depth)
        stride = problem.depth_stride if in_place else self.packing.step_size(count) // product.depth
        with block.tap_loops(pixel, len(sums)) as (number, rows), ExitStack() as chunks:
            first = chunks.enter_context(writer.loop("chunk", 0, self.run, self.chunk or self.run))
            last = smaller(first + (self.chunk or self.run), self.run)
            taps = 1 if in_place else self._sliding_taps()
            with writer.loop("k", first, last if taps == 1 else pixel_step, product.depth) as k:
                step = [weights + (number * self.run + k) * stride + vector * apart for vector in range(vectors)]
                skips = self.widens or len(sums) == 1 < self.tile.rows  # a lone row is faster if it just streams
                if problem.w.array is not None and not skips and is_far(writer.isa, self.weight_bytes):
                    share = (
                        (pixel - block.start) // self.tile.rows,
                        ceil_div(min(self.blocking.block, self.pixels), self.tile.rows),
                    )
                    prefetch(
                        writer, weights, self.depth, stride, product.depth * taps, share, number * self.run + k * taps
                    )
                if taps == 1:
                    xs = [row + k for row in rows]
                    add_products(writer, product, self.tile, sums, xs, step, count if in_place else None)
                else:
                    xs = [rows[0] + k + n * pixel_step for n in range(len(sums) + taps - 1)]
                    steps = [[w + tap * pixel_step * stride for w in step] for tap in range(taps)]
                    add_sliding_products(writer, product, sums, xs, steps)
            if wide:
                exchange_halves(writer, product, sums)
                self._flush(sums, wide)

    def _sliding_taps(self) -> int:
        """If above 1: a run is so many pixels, which a tile's rows share, and their weights fit in registers."""
        inputs, tile, product, isa = self.inputs, self.tile, self.product, self.writer.isa
        plain = (
            not (self.chunk or product.pairs_rows or product.w.nibbles or self.chip.scarce_ram)
            and inputs.pixel_step > 0
        )
        if not plain or tile.rows < 2 or inputs.line % tile.rows or inputs.pixel_step % product.depth:
            return 1
        taps, rest = divmod(inputs.reads.run, inputs.pixel_step)
        total, left, right = (isa.spans.get(name, 1) for name in product.dot.operands)
        needed = tile.vectors * (tile.rows * total + taps * right) + left + product.dot.temporaries
        return taps if taps and not rest and needed <= isa.registers else 1

    def _start_wide_sums(self, channel: Int, count: int) -> Pointer:
        writer, width = self.writer, round_up(count, self.writer.lanes)
        wide = writer.array(I64, self.tile.rows * width)
        with writer.loop("i", 0, self.tile.rows) as row:
            writer.copy(wide + row * width, self._bias(channel), width)
        return wide

    def _flush(self, sums: Sequence[Sequence[Vector]], wide: Pointer) -> None:
        writer, vectors = self.writer, [total for row in sums for total in row]
        narrow, zero = writer.array(I32, len(vectors) * writer.lanes), writer.splat(0, "i32")
        writer.store(narrow, vectors)
        for total in vectors:
            writer.line(f"{total.text} = {zero.text};")
        with writer.loop("i", 0, len(vectors) * writer.lanes) as at:
            writer.line(f"{(wide + at).element} += {(narrow + at).element};")
