"""Winograd's method with channels in the lanes. The weights are transformed at compile time, unless that would make
them large. Then they are stored as they are, and transformed into scratch memory, a chunk of the depth at a time.

With floats, a patch's inputs cancel only to within rounding, so this needs `Context.leeway`. With two outputs on an
axis, each is made from its own window alone. With more, each also gets errors from the others' inputs.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from nncore.ir import Array
from nncore.ir.dims import ceil_div, round_up
from nncore.ir.types import F32, I8, I16, I32, I64, limits
from nncore.kernels.choice import Unfit
from nncore.kernels.contraction import Contraction, Factor
from nncore.kernels.driver import Blocking, Microkernel, drive
from nncore.kernels.index import Int, even_part
from nncore.kernels.inputs import Inputs, PixelBlock
from nncore.kernels.packing import padded_runs
from nncore.kernels.panels import Panels
from nncore.kernels.spans import INT32, within
from nncore.kernels.vector.dot import DotProduct, products
from nncore.kernels.vector.epilogue import Epilogue
from nncore.kernels.vector.tile import add_products, choose_tile, is_far, prefetch, shared_pixels, start_sums
from nncore.kernels.window import strides_of
from nncore.kernels.winograd import Arithmetic, Interpolation, Winograd
from nncore.kernels.writer import CACHE_LINE, Pointer, Vector, Writer, count_of, shares
from nncore.target import Code, Context, Layer, Leeway
from nncore.target.words import Lane

Transform: TypeAlias = Callable[[Interpolation, Arithmetic[Vector], Sequence[Vector]], list[Vector]]

_WORTH = 0.9
"""Of the direct form's cost, at most."""
_MOST_TRANSFORMED_BYTES = 2**20


def generate(writer: Writer, layer: Layer, context: Context) -> Code:
    if context.target.chip.scarce_ram or context.target.chip.scarce_flash or context.goal != "speed":
        raise Unfit("it takes more memory")
    problem = Contraction.of(layer, context)
    choices = Winograd.choices(problem)
    leeway = context.leeway(layer.node) if problem.accumulator == F32 else "none"
    if problem.accumulator == F32 and leeway == "none":
        raise Unfit("it rounds otherwise than a plain sum, and what reads this layer could tell")
    direct = next(products(writer, problem.x, problem.w, problem.accumulator, small_weights=False), None)
    steps = ceil_div(problem.depth, direct.depth) * ceil_div(problem.columns, writer.lanes) if direct else 0
    costs = {each: _cost(writer, each) for each in choices if _leeway(each) in (leeway, "window")}
    obstacle = Unfit("it would not be faster")
    for winograd in sorted(costs, key=costs.__getitem__):
        if costs[winograd] < _WORTH * steps * problem.geometry.pixels:
            try:
                kernel = _VectorWinograd(Writer(writer.isa), layer, context, winograd)
                return drive(kernel.writer, layer, context, kernel, leeway=_leeway(winograd))
            except Unfit as error:
                obstacle = error
    raise obstacle


def _leeway(winograd: Winograd) -> Leeway:
    if winograd.problem.accumulator != F32:
        return "none"
    return "window" if max(winograd.outputs) <= 2 else "block"


def _cost(writer: Writer, winograd: Winograd) -> float:
    """In dot products, for one image. The transforms' costs are fitted to timings.

    A planar dot product is several `steps`, beside which all else costs less.
    """
    problem, entries, patches = winograd.problem, winograd.entries, winograd.patches.geometry.pixels
    members = 1 if problem.accumulator == F32 else 2
    planar = (word for word in writer.isa.named("dot") if Lane.of(word.operands[2]).planar)
    steps = max((word.length for word in planar if Lane.of(word.operands[2]).dtype.itemsize == 4 // members), default=1)
    inputs, outputs = ceil_div(problem.channels, writer.lanes * members), ceil_div(problem.columns, writer.lanes)
    weight_vectors = entries * ceil_div(problem.channels, members) * outputs
    dots = entries * ceil_div(problem.channels, max(members, steps)) * outputs
    cached = weight_vectors * 4 * writer.lanes <= writer.isa.caches[1] // 2
    effort = entries * (1 + sum(max(axis.size - 2, 1) for axis in winograd.axes) * 7 / 8)
    transforms = patches * effort * (inputs + 1.3 * outputs)
    return (
        patches * dots + (transforms + weight_vectors * (1 if cached else 5 if _stays_small(winograd) else 8)) / steps
    )


def _stays_small(winograd: Winograd) -> bool:
    problem = winograd.problem
    itemsize = 4 if problem.accumulator == F32 else 2
    return winograd.entries * problem.channels * problem.columns * itemsize > _MOST_TRANSFORMED_BYTES


@dataclass(frozen=True)
class _LaneArithmetic:
    writer: Writer

    def plus(self, a: Vector, factor: float, b: Vector) -> Vector:
        writer, size = self.writer, int(abs(factor))
        if a.type == "f32" and abs(factor) != 1:
            return writer.word("dot", a, b, writer.splat(factor, "f32"))
        for bit in (bit for bit in range(size.bit_length()) if size >> bit & 1):
            a = writer.word("add" if factor > 0 else "sub", a, writer.word("shl", b, count_of(bit)) if bit else b)
        return a

    def times(self, factor: float, a: Vector) -> Vector:
        return self.writer.word("mul", a, self.writer.splat(factor, "f32"))


class _VectorWinograd(Microkernel):
    def __init__(self, writer: Writer, layer: Layer, context: Context, winograd: Winograd) -> None:
        self.writer, self.winograd, self.entries = writer, winograd, winograd.entries
        self.problem = problem = winograd.problem
        self.floats = problem.accumulator == F32
        self.epilogue = Epilogue.of(writer, layer, context, problem.outputs)
        self.starts = self.epilogue.take_bias()
        self.stays_small = _stays_small(winograd)
        weights = problem.matrix if self.stays_small else winograd.transformed_weights()
        weights = weights.astype(F32 if self.floats else I64, copy=False)
        self.product = product = self._choose_product(weights)
        self.carrier = "f32" if self.floats else self._choose_carrier()
        self.step = writer.lanes * Lane.of(self.carrier).members
        self.inputs = Inputs.of(winograd.patches, "band", product.x.dtype, -problem.x.zero, self.step)
        self.depth = round_up(problem.channels, product.depth)
        self.entry_size = round_up(problem.channels, self.step)
        self.patch_size = self.entries * self.entry_size + CACHE_LINE // product.x.dtype.itemsize
        self.count = count = winograd.patches.geometry.pixels
        self.tile = choose_tile(writer.isa, product, count, 0, problem.columns, self.depth)
        self.width, rows = self.tile.vectors * writer.lanes, self.tile.rows
        self.sum_size = self.entries * self.width + CACHE_LINE // 4
        self.chunk = self._choose_chunk()
        self._pack(weights.reshape(problem.columns, -1))
        self.prefetches = is_far(writer.isa, self.packed.nbytes // 4)
        near, far = writer.isa.caches
        room = near // 2 if self.packed.nbytes <= far // 3 and not self.stays_small else far * 2
        most = max(room // (self.patch_size * product.x.dtype.itemsize), 1)
        block = round_up(even_part(count, most), rows)
        shared = shared_pixels(self.inputs.geometry, rows) if shares(context, problem.work) else ""
        band = self.inputs.band_for(block, far // 8)
        self.blocking = Blocking(self.inputs, problem.columns, self.width, block, band, rows, shared=shared)
        self._plan_epilogue()
        self.variant = f"{self.tile}, {winograd}{', from the taps' * self.stays_small}{self.epilogue.note}"

    def _choose_chunk(self) -> int:
        """A divisor of the depth."""
        if not self.stays_small:
            return self.depth
        wanted = max(self.writer.isa.caches[1] // 2 // (self.entries * self.width * self.product.w.dtype.itemsize), 16)
        unit = math.lcm(self.product.depth, self.step // self.writer.lanes)
        sizes = [size for size in range(unit, self.depth + 1, unit) if self.depth % size == 0]
        return min(sizes, key=lambda size: max(size / wanted, (wanted / size) ** 2))

    def _pack(self, weights: Array) -> None:
        """Each chunk has all its taps or entries together."""
        problem, product = self.problem, self.product
        runs = weights.shape[1] // problem.channels
        self.packing = product.packing(self.writer.lanes, self.tile.vectors, runs * self.depth)
        if self.stays_small and not self.floats and within(problem.w.centred_span, limits(I8)):
            self.packing = replace(self.packing, dtype=I8) if self.writer.can_load(I8, self.carrier) else self.packing
        places = padded_runs(runs, problem.channels, product.depth).reshape(runs, -1, self.chunk)
        self.packed = self.packing.pack(weights, places=places.transpose(1, 0, 2).ravel())

    def _choose_product(self, weights: Array) -> DotProduct:
        matrix = weights.reshape(len(weights), -1)
        x, w = Factor(F32, 0, None), Factor(F32, 0, None, matrix)
        if not self.floats:
            size = max(map(abs, self.problem.x.centred_span)) * self.winograd.input_growth
            growth = math.prod(axis.weight_growth for axis in self.winograd.axes) if self.stays_small else 1
            if max(size, np.abs(weights).max() * growth) > limits(I16)[1]:
                raise Unfit("the transformed values need more than 16 bits")
            x, w = Factor(I16, 0, (-size, size)), Factor(I16, 0, limits(I16), matrix)
        for product in products(self.writer, x, w, F32 if self.floats else I32, small_weights=False):
            # What lies beyond the channels may be a NaN, which a weight of zero does not cancel.
            suits = self.problem.channels % product.depth == 0 if self.floats else product.depth > 1
            if product.x.dtype == x.dtype and suits:
                return product
        raise Unfit("there is no dot product of pairs of 16 bits")

    def _choose_carrier(self) -> str:
        for word in self.writer.isa:
            if word.name == "sub" and word.result.startswith("i16") and self.writer.can_load(I16, word.result):
                return word.result
        raise Unfit("there are no sums of 16 bits")

    def _plan_epilogue(self) -> None:
        if self.floats:
            self.epilogue.plan()
            return
        problem, room = self.problem, 2**31 >> self.winograd.twos
        if not within(problem.sum_span(), (-room, room - 1)) or not within(problem.sum_span(self.starts), INT32):
            raise Unfit("a multiple of the totals may not fit 32 bits")
        self.starts = (self.starts + self.epilogue.fit_or_plan(*problem.sum_bounds(self.starts))).astype(I32)

    def start(self) -> None:
        writer, block = self.writer, self.blocking.block
        self.panels = Panels(writer, self.packing, self.packed, self.problem.columns, "in place")
        self.patches = writer.scratch("inputs", self.product.x.dtype, block * self.patch_size)
        self.sums = writer.scratch("sums", F32 if self.floats else I32, block * self.sum_size)
        if self.stays_small:
            size = self.entries * (self.chunk * self.width + CACHE_LINE // self.product.w.dtype.itemsize)
            self.transformed = writer.scratch("transformed", self.product.w.dtype, size)

    def gather(self, block: PixelBlock) -> None:
        writer, rows, count = self.writer, self.tile.rows, block.count
        with writer.loop("n", 0, count) as patch:
            x = block.window(block.start + patch)
            with writer.loop("c", 0, self.entry_size, self.step) as channel:
                target = writer.pointer("to", self.patches + patch * self.patch_size + channel, writable=True)
                values = self._transform(Interpolation.transform_inputs, x + channel, self.inputs.strides, self.carrier)
                for entry, value in enumerate(values):
                    writer.word("store", target + entry * self.entry_size, value)
        if self.count % rows:  # the last tile's spare rows must not be slow, subnormal floats
            spare = (rows - 1 - (count - 1) % rows) * (self.patch_size * self.patches.dtype.itemsize)
            writer.call("memset", self.patches + count * self.patch_size, 0, f"(size_t)({spare})")

    def multiply(self, block: PixelBlock, column: Int, count: int) -> None:
        weights, width = self.panels.at(0, column, count), round_up(count, self.writer.lanes)
        if self.stays_small:
            self._sum_from_taps(block.count, weights, width)
        else:
            self._sum_entries(block.count, weights, width * self.depth, width)
        with self.writer.loop("n", 0, block.count) as n:
            self._finish(block.image, block.start + n, self.sums + n * self.sum_size, column, count)

    def _transform(
        self, transform: Transform, source: Pointer, strides: Sequence[int], lane: str, sizes: Sequence[int] = ()
    ) -> Iterator[Vector]:
        """Down the columns of a patch, if it has two axes, and then along each row."""
        writer, (*down, along) = self.writer, self.winograd.axes
        source, numbers = writer.pointer("from", source), _LaneArithmetic(writer)
        sizes = sizes or [axis.size for axis in self.winograd.axes]

        def column(top: Pointer) -> list[Vector]:
            values = [writer.load(top + i * strides[0], lane) for i in range(math.prod(sizes[:-1]))]
            return transform(down[0], numbers, values) if down else values

        for row in zip(*(column(source + j * strides[-1]) for j in range(sizes[-1])), strict=True):
            yield from transform(along, numbers, row)

    def _sum_from_taps(self, count: Int, weights: Pointer, width: int) -> None:
        writer, size, taps = self.writer, self.chunk * width, [axis.taps for axis in self.winograd.axes]
        pitch = size + CACHE_LINE // self.transformed.dtype.itemsize
        writer.call("memset", self.sums, 0, 4 * self.blocking.block * self.sum_size)
        with writer.loop("chunk", 0, self.depth, self.chunk) as first:
            stored = writer.pointer("stored", weights + first * (math.prod(taps) * width))
            with writer.loop("e", 0, size, self.step) as at:
                how = Interpolation.transform_weights
                for entry, value in enumerate(
                    self._transform(how, stored + at, strides_of(taps, size), self.carrier, taps)
                ):
                    writer.word("store", self.transformed + entry * pitch + at, value)
            self._sum_entries(count, self.transformed, pitch, width, first, stored)

    def _sum_entries(
        self, count: Int, weights: Pointer, pitch: int, width: int, first: Int = 0, stored: Pointer | None = None
    ) -> None:
        """For a chunk from the depth `first` on. If the weights come from `stored` taps, it adds to the sums so far."""
        writer, product, rows, lanes = self.writer, self.product, self.tile.rows, self.writer.lanes
        tiles = ceil_div(min(self.blocking.block, self.count), rows)
        with writer.loop("entry", 0, self.entries) as entry, writer.loop("n", 0, count, rows) as patch:
            x = writer.pointer("x", self.patches + patch * self.patch_size + entry * self.entry_size + first)
            w = writer.pointer("w", weights + entry * pitch)
            totals = start_sums(writer, [writer.splat(0, product.lane)] * (width // lanes), rows)
            with writer.loop("k", 0, self.chunk, product.depth) as k:
                if self.prefetches and stored:
                    tile, stride = (
                        (entry * tiles + patch // rows, self.entries * tiles),
                        self.problem.geometry.taps * width,
                    )
                    prefetch(writer, stored, self.chunk, stride, product.depth, tile, k)
                elif self.prefetches:
                    prefetch(writer, w, self.depth, width, product.depth, (patch // rows, tiles), k)
                step = [w + k * width + at * product.depth for at in range(0, width, lanes)]
                xs = [x + i * self.patch_size + k for i in range(rows)]
                add_products(writer, product, self.tile, totals, xs, step)
            target = writer.pointer("to", self.sums + patch * self.sum_size + entry * self.width, writable=True)
            for i, row in enumerate(totals):
                place = target + i * self.sum_size
                writer.store(place, self._accumulated(place, row, entry) if stored else row)

    def _accumulated(self, sums: Pointer, terms: Sequence[Vector], entry: Int) -> list[Vector]:
        writer, lane = self.writer, self.product.lane
        factors = writer.constant("factors", self.winograd.entry_factors.astype(sums.dtype))
        factor = writer.load(factors + entry, lane, how="broadcast")
        earlier = (writer.load(sums + vector * writer.lanes, lane) for vector in range(len(terms)))
        return [writer.word("dot", total, factor, term) for total, term in zip(earlier, terms, strict=True)]

    def _finish(self, image: Int, patch: Int, sums: Pointer, column: Int, count: int) -> None:
        writer, lane, outputs = self.writer, self.product.lane, self.winograd.outputs
        totals = writer.array(sums.dtype, math.prod(outputs) * self.width)
        bias = writer.constant("bias", np.pad(self.starts, (0, writer.lanes - 1))) + column
        strides = strides_of([axis.size for axis in self.winograd.axes], self.width)
        with writer.loop("c", 0, count, writer.lanes) as channel:
            start = writer.load(bias + channel, lane)
            for n, value in enumerate(self._transform(Interpolation.transform_outputs, sums + channel, strides, lane)):
                total = writer.word("add", self._unscaled(value), start)
                writer.word("store", totals + n * self.width + channel, total)
        row, extents = self.winograd.place(writer, image, patch)
        with writer.loop("y", 0, extents[0] if len(extents) > 1 else 1) as y:
            line, first = totals + y * (outputs[-1] * self.width), row + y * self.problem.geometry.positions[-1]
            self.epilogue.finish_rows(line, self.width, first, extents[-1], column, count)

    def _unscaled(self, total: Vector) -> Vector:
        writer, winograd = self.writer, self.winograd
        if winograd.inverse > 1:
            total = writer.word("mul", total, writer.splat(np.uint32(winograd.inverse).view(I32), "i32"))
        return writer.word("shr", total, count_of(winograd.twos)) if winograd.twos else total
