"""Kernels whose lanes lie along the axis that is summed: reductions of rows, and products with very few columns."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from nncore.ir.dims import ceil_div, round_up
from nncore.ir.types import F32, I32
from nncore.kernels.choice import Unfit
from nncore.kernels.contraction import Contraction
from nncore.kernels.driver import Blocking, Microkernel, drive
from nncore.kernels.index import Int
from nncore.kernels.inputs import Inputs, PixelBlock
from nncore.kernels.packing import Packing, padded_runs
from nncore.kernels.panels import Panels
from nncore.kernels.spans import span_of
from nncore.kernels.vector.epilogue import Epilogue
from nncore.kernels.vector.sliding import combining_lane
from nncore.kernels.vector.tile import shared_pixels, start_sums
from nncore.kernels.writer import Pointer, Vector, Writer, count_of, shares
from nncore.target import Code, Context, Layer

_CHAINS = 4
"""Sums that are under way at once, which hides the latency of each."""


def transposed(writer: Writer, square: Pointer) -> list[Vector]:
    """The columns of a square of `lanes` by `lanes` elements."""
    lanes, turned = writer.lanes, writer.array(square.dtype, writer.lanes**2)
    if writer.isa.find("transpose", turned.type, "int", square.type, "int"):
        writer.word("transpose", turned, count_of(lanes), square, count_of(lanes))
    else:
        with writer.loop("i", 0, lanes) as row, writer.loop("j", 0, lanes) as column:
            writer.line(f"{(turned + column * lanes + row).element} = {(square + row * lanes + column).element};")
    return [writer.load(turned + row * lanes, "f32" if square.dtype == F32 else "i32") for row in range(lanes)]


def row_blocks(writer: Writer, context: Context, rows: int, length: int) -> tuple[bool, Iterator[tuple[Int, int]]]:
    """Whether parts share the rows; and (first, count) inside the loop over blocks of `lanes`, then for the rest."""
    lanes = writer.lanes
    split = shares(context, rows * length * 8) and rows >= 2 * lanes

    def blocks() -> Iterator[tuple[Int, int]]:
        if rows >= lanes:
            with writer.loop("block", *writer.share(rows // lanes, split)) as block:
                yield block * lanes, lanes
        if rows % lanes:
            with writer.block("if (part == parts - 1)" if split else ""):
                yield rows - rows % lanes, rows % lanes

    return split, blocks()


def _combine(writer: Writer, how: str, vectors: Sequence[Vector]) -> Vector:
    half = len(vectors) // 2
    if not half:
        return vectors[0]
    return writer.word(how, _combine(writer, how, vectors[:half]), _combine(writer, how, vectors[half:]))


def reduce_rows(writer: Writer, layer: Layer, context: Context) -> Code:
    op, x, lanes = layer.op, layer.inputs[0], writer.lanes
    shape = x.type.fixed
    first = min((axis for axis in op.axes if shape[axis] > 1), default=len(shape))
    rows, length = math.prod(shape[:first]), math.prod(shape[first:])
    if rows != layer.output.type.size or length < lanes or op.how == "mul":
        raise Unfit("it does not add or compare along long rows")
    lane, span = combining_lane(writer, op.how, x.dtype, op.dtype, span_of(x, context), length)
    epilogue = Epilogue.of(writer, layer, context, rows)
    epilogue.plan(span)
    square = writer.array(F32 if lane == "f32" else I32, lanes * lanes, zeroed=rows % lanes > 0)
    split, blocks = row_blocks(writer, context, rows, length)
    for start, count in blocks:
        with writer.loop("r", 0, count) as row:
            source = writer.pointer("x", Pointer("in0", x.dtype) + (start + row) * length)
            writer.word("store", square + row * lanes, _reduce_row(writer, op.how, source, length, lane))
        epilogue.finish([_combine(writer, op.how, transposed(writer, square))], 0, start, count)
    return writer.code(splits=split, variant=lane + epilogue.note)


def _reduce_row(writer: Writer, how: str, x: Pointer, length: int, lane: str) -> Vector:
    lanes = writer.lanes
    chains = min(length // lanes, _CHAINS)
    step, totals = chains * lanes, [writer.load(x + chain * lanes, lane) for chain in range(chains)]
    looped = length - length % step
    if looped > step:
        with writer.loop("k", step, looped, step) as at:
            for chain, total in enumerate(totals):
                writer.update(total, how, writer.load(x + at + chain * lanes, lane))
    for total, start in zip(totals, range(looped, length, lanes), strict=False):
        if how == "add":
            writer.update(total, how, writer.load(x + start, lane, length - start))
        else:  # an element may be compared twice
            writer.update(total, how, writer.load(x + min(start, length - lanes), lane))
    return _combine(writer, how, totals)


def thin_product(writer: Writer, layer: Layer, context: Context) -> Code:
    return drive(writer, layer, context, _ThinProduct(writer, layer, context))


class _ThinProduct(Microkernel):
    """A tile has as many outputs as there are lanes, and each sums along the depth in a vector of its own."""

    def __init__(self, writer: Writer, layer: Layer, context: Context) -> None:
        self.writer, lanes = writer, writer.lanes
        self.problem = problem = Contraction.of(layer, context)
        geometry, columns = problem.geometry, problem.columns
        if problem.x.dtype != F32 or problem.accumulator != F32 or problem.x.zero or problem.w.array is None:
            raise Unfit("it is not a product of floats and constants")
        stages = geometry.padded and not context.target.chip.scarce_ram
        inputs = Inputs.of(problem, "band" if stages else "in place")
        self.reads = inputs.reads
        self.rows = rows = min(lanes // columns, writer.isa.registers // 2, geometry.pixels)
        steps = self.reads.runs * ceil_div(self.reads.run, lanes)
        if problem.groups > 1 or not rows or steps * (columns + 0.5) + 8 * columns > 0.8 * problem.depth:
            raise Unfit("there are enough channels to fill the lanes")
        if len(layer.nodes) > 1 or problem.w.has_nibbles:
            raise Unfit("so few channels are finished faster by a map of their own, or the weights have 4 bits")
        self.packing = Packing(F32, columns, steps, lanes)
        shared = shared_pixels(geometry, rows) if shares(context, problem.work) else ""
        block = inputs.band_for(rows, writer.isa.caches[1] // 8) if stages else rows
        self.blocking = Blocking(inputs, columns, columns, block, tile=rows, shared=shared)
        self.variant = f"{rows}x{columns}"

    def start(self) -> None:
        writer, lanes, columns = self.writer, self.writer.lanes, self.problem.columns
        packed = self.packing.pack(self.problem.matrix, places=padded_runs(self.reads.runs, self.reads.run, lanes))
        self.weights = Panels(writer, self.packing, packed, columns, "in place").at(0, 0, columns)
        self.square = writer.array(F32, lanes * lanes, zeroed=self.rows * columns < lanes)

    def multiply(self, block: PixelBlock, column: Int, count: int) -> None:
        writer, lanes = self.writer, self.writer.lanes
        with writer.loop("pixel", block.start, block.end, self.rows) as pixel:
            sums = start_sums(writer, [writer.splat(0, "f32")] * count, self.rows)
            with block.tap_loops(pixel, self.rows) as (number, xs):
                for k, present in writer.pieces(self.reads.run, lanes, name="k"):
                    step = self.weights + (number * round_up(self.reads.run, lanes) + k) * count
                    held = [writer.load(step + each * lanes, "f32") for each in range(count)]
                    for totals, x in zip(sums, xs, strict=True):
                        value = writer.load(x + k, "f32", present)
                        for total, weight in zip(totals, held, strict=True):
                            writer.update(total, "dot", value, weight)
            writer.store(self.square, [total for row in sums for total in row])
            results = writer.array(F32, lanes)
            writer.word("store", results, _combine(writer, "add", transposed(writer, self.square)))
            target = Pointer("out", F32) + (block.image * self.problem.geometry.pixels + pixel) * count
            with writer.loop("i", 0, block.present(pixel, self.rows) * count) as at:
                writer.line(f"{(target + at).element} = {(results + at).element};")
