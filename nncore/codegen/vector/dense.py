"""Convolutions and matrix products, with output channels in the lanes.

The output is cut into blocks of pixels, whose inputs fit a cache, and into panels of channels. Each tile of a block
and a panel is summed in registers and finished from there.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np

from nncore.codegen.overlap import row_major_lead
from nncore.codegen.vector.epilogue import Epilogue, in_place_leads
from nncore.codegen.vector.geometry import coordinates, inside
from nncore.codegen.vector.index import Int, ceil_div, merged, offset_of, round_up, smaller
from nncore.codegen.vector.lanes import INT32, within
from nncore.codegen.vector.problem import Problem
from nncore.codegen.vector.product import Form, Product, products
from nncore.codegen.vector.staging import Staging, convert
from nncore.codegen.vector.tile import add_products, choose_tile, exchange_halves, start_sums
from nncore.codegen.vector.writer import Pointer, Unfit, Vector, Writer
from nncore.ir import Array
from nncore.ir.types import F32, I32, I64, limits
from nncore.ops.scalar import argument
from nncore.target import Code, Context, Layer
from nncore.target.words import Lane

_FEW_ROWS = 6
"""Up to here each weight is loaded once, so its size matters more than the cost of widening it."""


def generate(writer: Writer, layer: Layer, context: Context) -> Code:
    return _Dense(writer, layer, context).write()


class _Dense:
    def __init__(self, writer: Writer, layer: Layer, context: Context) -> None:
        self.writer, self.layer, self.context, self.frugal = writer, layer, context, context.target.frugal
        self.problem = problem = Problem.of(layer, context)
        self.geometry = problem.geometry
        self.product, self.staging = self._choose_product()
        self.guarded = self.geometry.padded and self.staging is None
        self.strides = self.staging.strides if self.staging else self.geometry.strides
        self.taps, self.run = self._depth_loops(self.strides, self.guarded)
        self.steps = math.prod(size for size, _ in self.taps) * ceil_div(self.run, self.product.depth)
        self.pixel_strides = [axis.stride * step for axis, step in zip(self.geometry.axes, self.strides, strict=True)]
        line, self.pixel_step = [(1, 0), *merged(self.geometry.positions, self.pixel_strides)][-1]
        line = 1 if self.guarded else line
        self.tile = choose_tile(writer.isa, self.product, self.geometry.pixels, line, problem.columns, self.steps)
        self.even = line % self.tile.rows == 0
        self.width = self.tile.vectors * writer.lanes
        self.repacks = problem.w.array is None and not self._reads_weights_in_place()
        if self.repacks:
            stored = Form(self.product.w.lane, Lane.of(self.product.w.lane).dtype, -problem.w.zero)
            self.product = dataclasses.replace(self.product, w=stored)
        self.epilogue = Epilogue.of(writer, layer, context, problem.outputs)
        self.gain: Array | None = None
        self.chunk = 0
        """If the sums need 64 bits: how much of a run 32 bits can take."""
        self.starts = self._plan_sums()
        self.block = self._block_size()

    def _choose_product(self) -> tuple[Product, Staging | None]:
        problem, geometry, writer = self.problem, self.geometry, self.writer
        small = self.frugal or self.context.goal == "flash" or geometry.images * geometry.pixels <= _FEW_ROWS
        candidates = products(writer, problem.x, problem.w, problem.accumulator, small)
        for product in sorted(candidates, key=self._run_cost):
            guards = geometry.padded and self.frugal
            direct = (product.x.dtype, product.x.offset) == (problem.x.dtype, 0) and geometry.padded == guards
            if direct and self._depth_loops(geometry.strides, guards)[1] % product.depth == 0:
                return product, None
            if not (self.frugal and writer.lanes == 1):
                fill = problem.x.zero + product.x.offset
                return product, Staging(geometry, product.x.dtype, product.x.offset, fill)
        raise Unfit(f"{writer.isa.name} has no dot product of {problem.x.dtype} and {problem.w.dtype}")

    def _run_cost(self, product: Product) -> float:
        """Instructions for one run of the depth, which a deep product may have to pad."""
        run = self._depth_loops(self.geometry.strides, guarded=False)[1]
        length = 1 if product.pairs_rows and self.geometry.pixels > 3 else product.dot.length
        return ceil_div(run, product.depth) * (length + 0.25)

    def _depth_loops(self, strides: Sequence[int], guarded: bool) -> tuple[list[tuple[int, int]], int]:
        """The (size, stride) of each loop over taps, and the length of the contiguous run inside them."""
        axes, channels = self.geometry.axes, self.problem.channels
        sizes, steps = [axis.size for axis in axes], [a.dilation * s for a, s in zip(axes, strides, strict=True)]
        if guarded:
            return list(zip(sizes, steps, strict=True)), channels
        loops = merged([*sizes, channels], [*steps, 1])
        return (loops[:-1], loops[-1][0]) if loops and loops[-1][1] == 1 else (loops, 1)

    def _reads_weights_in_place(self) -> bool:
        problem, lanes = self.problem, self.writer.lanes
        if self.product.w.offset or self.product.w.dtype != problem.w.dtype or self.product.depth > 1:
            return False
        cached = problem.depth * problem.columns * problem.w.dtype.itemsize <= self.writer.isa.caches[0]
        seldom = self.geometry.pixels <= 2 * self.tile.rows
        return lanes == 1 or (problem.column_stride == 1 and (cached or seldom or self.frugal))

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
            most_gain = problem.most_gain(limits(product.w.dtype)[1]) if scalable else 0
            line = self.epilogue.fit(*problem.sum_bounds(bias), most_gain)
            if line and scalable:
                self.gain, starts = line.gain, starts * line.gain + line.offset
            elif not line:
                self.epilogue.plan(span)
            return starts.astype(I32)
        if problem.accumulator == I32:
            self.epilogue.plan()
            return starts.astype(I32)
        assert problem.x.span is not None
        x_size = max(abs(end + zero - problem.x.zero) for end in (*problem.x.span, problem.x.zero))
        self.chunk = INT32[1] // max(1, x_size * max(map(abs, problem.w.centred_span))) // product.depth * product.depth
        if not self.chunk:
            raise Unfit("one product may need more than 32 bits")
        return starts

    def _block_size(self) -> int:
        """In pixels, a multiple of the tile's rows."""
        geometry, rows, (near, far) = self.geometry, self.tile.rows, self.writer.isa.caches
        everything = round_up(geometry.pixels, rows)
        if self.frugal and not self.repacks:
            return rows
        weight_bytes = self.steps * self.product.depth * self.problem.outputs * self.product.w.dtype.itemsize
        room = near // 2 if weight_bytes <= far // 4 and not self.repacks else far // 3
        pixel_bytes = geometry.image_size * self.product.x.dtype.itemsize / geometry.pixels
        pixels, lead = int(room / pixel_bytes), geometry.axes[0]
        line = geometry.pixels // lead.positions
        if self.staging:  # whole lines, and enough of them that few are staged twice
            pixels = max(pixels // line, 4 * (lead.span(1) - 1) // lead.stride, 1) * line
        blocks = ceil_div(geometry.pixels, max(pixels, rows))
        return min(round_up(round_up(ceil_div(geometry.pixels, blocks), line if self.staging else 1), rows), everything)

    def write(self) -> Code:
        writer, problem, geometry, rows = self.writer, self.problem, self.geometry, self.tile.rows
        tiles, panels = ceil_div(geometry.pixels, rows), ceil_div(problem.columns, self.width)
        shared = self._shared_loop(tiles, panels)
        ranges = {"images": (0, geometry.images), "tiles": (0, tiles), "panels": (0, panels)}
        if shared:
            ranges[shared] = writer.share(ranges[shared][1], split=True)  # type: ignore[assignment]
        self._declare_buffers()
        with writer.loop("image", *ranges["images"]) as image:
            x = writer.pointer("x", Pointer("in0", problem.x.dtype) + offset_of(image, problem.batch, problem.x_batch))
            stop = writer.integer("stop", ranges["tiles"][1] * rows)
            stop = writer.integer("stop", smaller(stop, geometry.pixels)) if geometry.pixels % rows else stop
            with writer.loop("block", ranges["tiles"][0] * rows, stop, self.block) as start:
                whole = shared != "tiles" and geometry.pixels % self.block == 0
                end = start + self.block if whole else writer.integer("end", smaller(start + self.block, stop))
                self._write_block(image, self._stage(x, start, end), start, end, ranges["panels"])
        leads = in_place_leads(self.layer, range(2, len(self.layer.inputs)))
        if self.frugal and not shared:
            leads[0] = row_major_lead(self.layer, 0, self.block, buffered=False)
        variant = f"{self.tile}, {self.product}{self.epilogue.note}"
        return writer.code(lead=leads, splits=bool(shared), variant=variant)

    def _shared_loop(self, tiles: int, panels: int) -> str:
        problem = self.problem
        if not problem.splits(self.context):
            return ""
        if self.geometry.images >= 4:
            return "images"
        # Each part reads all of one operand: let that be the smaller.
        if panels >= 4 and (tiles < 4 or problem.outputs > 2 * self.geometry.pixels):
            return "panels"
        return "tiles" if tiles > 1 else ""

    def _declare_buffers(self) -> None:
        writer, problem, product = self.writer, self.problem, self.product
        if self.staging:
            line = self.geometry.pixels // self.geometry.positions[0]
            lines = min(ceil_div(self.block - 1, line) + 1, self.geometry.positions[0])
            self.staged = writer.scratch("staged", product.x.dtype, self.staging.size(lines) + product.depth)
        if self.repacks:
            self.panel = writer.scratch("panel", product.w.dtype, self.steps * product.depth * self.width)
        elif problem.w.array is not None:
            stored = problem.stored(product.w, self.gain)
            grouped = stored.reshape(problem.groups, problem.columns, -1, self.run)
            self.panel = writer.constant("weights", product.pack(grouped, writer.lanes, self.tile.vectors))

    def _stage(self, x: Pointer, start: Int, end: Int) -> Pointer:
        """Returns where the padded image would begin."""
        if not self.staging:
            return x
        line = self.geometry.pixels // self.geometry.positions[0]
        first = self.writer.integer("first_line", start // line)
        self.staging.write(self.writer, self.staged, x, first, (end - 1) // line + 1 - first)
        return self.staged + first * -self.pixel_strides[0]

    def _write_block(self, image: Int, x: Pointer, start: Int, end: Int, panels: tuple[Int, Int]) -> None:
        writer, problem = self.writer, self.problem
        full, rest = divmod(problem.columns, self.width)
        with writer.loop("group", 0, problem.groups) as group:
            x += group * problem.channels
            if full:
                with writer.loop("p", panels[0], smaller(panels[1], full) if rest else panels[1]) as panel:
                    self._write_panel(image, x, (start, end), group, panel * self.width, self.width)
            if rest:
                mine = f"if ({panels[0]} <= {full} && {full} < {panels[1]})"
                with writer.block("" if isinstance(panels[1], int) else mine):
                    self._write_panel(image, x, (start, end), group, full * self.width, rest)

    def _write_panel(
        self, image: Int, x: Pointer, pixels: tuple[Int, Int], group: Int, column: Int, count: int
    ) -> None:
        writer, problem, rows = self.writer, self.problem, self.tile.rows
        vectors, channel = ceil_div(count, writer.lanes), group * problem.columns + column
        weights = self._panel_weights(image, group, column, count)
        with writer.loop("pixel", *pixels, rows) as pixel:
            exact = self.geometry.pixels % rows == 0
            places = [pixel + i if exact or not i else smaller(pixel + i, pixels[1] - 1) for i in range(rows)]
            wide = self._start_wide_sums(channel, count) if self.chunk else None
            sums = start_sums(writer, self._starts(channel, vectors), rows)
            exchange_halves(writer, self.product, sums)
            self._write_depth(x, places, weights, sums, count, wide)
            exchange_halves(writer, self.product, sums)
            row = image * self.geometry.pixels + pixel
            present = rows if exact else writer.integer("present", smaller(rows, pixels[1] - pixel))
            if wide:
                self.epilogue.finish_rows(wide, vectors * writer.lanes, row, present, channel, count)
            else:
                self.epilogue.finish_tile(sums, row, present, channel, count)

    def _starts(self, channel: Int, vectors: int) -> list[Vector]:
        writer, lane = self.writer, self.product.lane
        if self.chunk or not self.starts.any():
            return [writer.splat(0, lane)] * vectors
        table = writer.constant("bias", np.pad(self.starts, (0, writer.lanes - 1))) + channel
        return [writer.load(table + vector * writer.lanes, lane) for vector in range(vectors)]

    def _panel_weights(self, image: Int, group: Int, column: Int, count: int) -> Pointer:
        problem, depth = self.problem, self.steps * self.product.depth
        if problem.w.array is not None:
            return self.panel + (group * round_up(problem.columns, self.writer.lanes) + column) * depth
        source = Pointer("in1", problem.w.dtype) + offset_of(image, problem.batch, problem.w_batch)
        source += (group * problem.columns + column) * problem.column_stride
        if not self.repacks:
            return source
        self._repack(self.writer.pointer("source", source), count)
        return self.panel

    def _repack(self, source: Pointer, count: int) -> None:
        """Does at run time, for one panel, what `Product.pack` does for constants."""
        writer, problem, product, lanes = self.writer, self.problem, self.product, self.writer.lanes
        width, members, run = round_up(count, lanes), product.depth, round_up(self.run, product.depth)
        if width != count or run != self.run:
            writer.line(f"memset({self.panel}, 0, {self.steps * members * width * product.w.dtype.itemsize});")
        with writer.loop("r", 0, problem.depth // self.run) as outer, writer.loop("k", 0, self.run) as inner:
            source += (outer * self.run + inner) * problem.depth_stride
            target = self.panel + (outer * run + inner // members * members) * width
            if members == 1 and problem.column_stride == 1:
                convert(writer, target, source, count, product.w.offset)
                return
            with writer.loop("n", 0, count) as column:
                target += column * members + inner % members
                wide = argument(0, source.dtype).cast(F32 if product.lane == "f32" else I32)
                element = (wide - problem.w.zero if problem.w.zero else wide).cast(target.dtype)
                value = writer.scalar(element, {0: (source + column * problem.column_stride).element})
                writer.line(f"{target.element} = {value};")

    def _write_depth(
        self,
        x: Pointer,
        pixels: Sequence[Int],
        weights: Pointer,
        sums: Sequence[Sequence[Vector]],
        count: int,
        wide: Pointer | None,
    ) -> None:
        writer, problem, product, vectors = self.writer, self.problem, self.product, len(sums[0])
        in_place = problem.w.array is None and not self.repacks
        apart = writer.lanes * (problem.column_stride if in_place else product.depth)
        stride = problem.depth_stride if in_place else vectors * writer.lanes
        weights, run = writer.pointer("w", weights), round_up(self.run, product.depth)
        with self._tap_loops(x, pixels) as (tap, rows), ExitStack() as chunks:
            first: Int = 0
            last: Int = run
            if wide:
                first = chunks.enter_context(writer.loop("chunk", 0, run, self.chunk))
                last = smaller(first + self.chunk, run)
            with writer.loop("k", first, last, product.depth) as k:
                step = [weights + (tap * run + k) * stride + vector * apart for vector in range(vectors)]
                add_products(
                    writer, product, self.tile, sums, [row + k for row in rows], step, in_place * count or None
                )
            if wide:
                exchange_halves(writer, product, sums)
                self._flush(sums, wide)

    @contextmanager
    def _tap_loops(self, x: Pointer, pixels: Sequence[Int]) -> Iterator[tuple[Int, list[Pointer]]]:
        """Yields the number of the tap, and where each pixel's run for it begins."""
        writer, geometry = self.writer, self.geometry
        pixels = [writer.integer("m", pixel) for pixel in (pixels[:1] if self.even else pixels)]
        if self.guarded:
            corners = [
                [writer.integer("corner", axis.element(at, 0)) for axis, at in zip(geometry.axes, place, strict=True)]
                for place in (coordinates(pixel, geometry.positions) for pixel in pixels)
            ]
        else:
            rows = [writer.pointer("x", x + offset_of(at, geometry.positions, self.pixel_strides)) for at in pixels]
            rows = [rows[0] + i * self.pixel_step for i in range(self.tile.rows)] if self.even else rows
        with ExitStack() as loops:
            taps = [loops.enter_context(writer.loop(f"tap{n}", 0, size)) for n, (size, _) in enumerate(self.taps)]
            number: Int = 0
            offset: Int = 0
            for tap, (size, stride) in zip(taps, self.taps, strict=True):
                number, offset = number * size + tap, offset + tap * stride
            yield number, [self._guard(x, c, taps) for c in corners] if self.guarded else [r + offset for r in rows]

    def _guard(self, x: Pointer, corner: Sequence[Int], taps: Sequence[Int]) -> Pointer:
        """A pixel of the image, or one of padding."""
        tests = []
        for axis, at, tap, stride in zip(self.geometry.axes, corner, taps, self.strides, strict=True):
            tests += [inside(at + tap * axis.dilation, axis.length)] * axis.padded
            x += (at + tap * axis.dilation) * stride
        padding = self.writer.constant("padding", np.full(self.run, self.problem.x.zero).astype(x.dtype))
        return self.writer.pointer("x", Pointer(f"{' && '.join(tests)} ? {x} : {padding}", x.dtype))

    def _start_wide_sums(self, channel: Int, count: int) -> Pointer:
        writer, width = self.writer, round_up(count, self.writer.lanes)
        wide = writer.array(I64, self.tile.rows * width)
        table = writer.constant("bias", np.pad(self.starts, (0, writer.lanes - 1))) + channel
        with writer.loop("i", 0, self.tile.rows) as row:
            writer.copy(wide + row * width, table, width)
        return wide

    def _flush(self, sums: Sequence[Sequence[Vector]], wide: Pointer) -> None:
        writer, vectors = self.writer, [total for row in sums for total in row]
        narrow, zero = writer.array(I32, len(vectors) * writer.lanes), writer.splat(0, "i32")
        writer.store(narrow, vectors)
        for total in vectors:
            writer.line(f"{total.text} = {zero.text};")
        with writer.loop("i", 0, len(vectors) * writer.lanes) as at:
            writer.line(f"{(wide + at).element} += {(narrow + at).element};")
