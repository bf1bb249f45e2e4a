"""Products of floats with integer weights that have a scale and a zero point for each block of the depth.

A 32-bit word holds several neighbouring weights of one column. A few rows are multiplied as the words are taken apart,
and each block's sum is scaled. For more rows, a panel is first turned into floats in scratch memory.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from nncore.ir import Array
from nncore.ir.dims import round_up
from nncore.ir.types import F16, F32, I32, U8, bits, limits
from nncore.kernels.choice import Unfit
from nncore.kernels.contraction import Contraction, Factor
from nncore.kernels.driver import Blocking, Microkernel, drive
from nncore.kernels.index import Int
from nncore.kernels.inputs import Inputs, PixelBlock
from nncore.kernels.vector.dot import plain_float_product
from nncore.kernels.vector.epilogue import Epilogue
from nncore.kernels.vector.tile import add_products, choose_tile, is_far, start_sums
from nncore.kernels.window import Geometry
from nncore.kernels.writer import CACHE_LINE, Pointer, Vector, Writer, count_of, shares
from nncore.ops.composites import BLOCK_PRODUCT
from nncore.target import Code, Context, Layer

_FEW_ROWS = 3
_CHAINS = 4
"""Vectors of columns that a few rows take at once. So many sums hide each other's latency."""
_ALL_EXPONENT_BITS, _FRACTION_BITS, _BIAS = 255 << 23, 23, 127


def generate(writer: Writer, layer: Layer, context: Context) -> Code:
    if layer.op.name != BLOCK_PRODUCT:
        raise Unfit("it is another composite")
    return drive(writer, layer, context, _BlockProduct(writer, layer, context))


class _BlockWeights:
    """Each vector of columns has its words, scales and zero points in one piece each, so any tile can read them.

    A weight is not shifted down. It is left where it lies, as the fraction of a float whose exponent makes it count
    in ones. That float exceeds the weight by a power of two, its *anchor*, which goes with the zero point.
    """

    def __init__(self, writer: Writer, layer: Layer) -> None:
        w, scales, zeros = (array for array in map(layer.constant, (1, 2, 3)) if array is not None)
        self.writer, self.size, (self.depth, columns) = writer, dict(layer.op.attributes)["size"], w.shape
        self.bits, least = 4 if bits(w.dtype) <= 4 else 8, limits(w.dtype)[0]
        self.per_word, self.blocks = 32 // self.bits, len(scales)
        levels = w.T.astype(U8, order="C")
        levels -= np.uint8(least % 256)
        words = np.ascontiguousarray(levels[:, ::2] | levels[:, 1::2] << 4) if self.bits == 4 else levels
        self.nbytes, self.words = words.nbytes, self._constant("weights", words.view(I32))
        with np.errstate(over="ignore"):
            halves = scales.astype(F16)
        are_halves = writer.can_load(F16, "f32") and np.array_equal(halves, scales)
        self.scales = self._constant("scales", (halves if are_halves else scales).T)
        zeros = zeros.astype(I32) - least
        self.zero: int | Pointer = int(zeros.flat[0])
        if (zeros != self.zero).any():
            stored = U8 if writer.can_load(U8, "f32") and 0 <= zeros.min() <= zeros.max() <= 255 else F32
            self.zero = self._constant("zeros", np.broadcast_to(zeros, (self.blocks, columns)).T.astype(stored))

    def _constant(self, name: str, table: Array) -> Pointer:
        """Of `[column, entry]`."""
        lanes = self.writer.lanes
        whole = np.pad(table, ((0, -len(table) % lanes), (0, 0))) if len(table) % lanes else table
        return self.writer.constant(name, whole.reshape(-1, lanes, table.shape[1]).transpose(0, 2, 1))

    def each_block(self) -> Iterator[tuple[Int, int]]:
        """(first depth, count), inside a loop."""
        return self.writer.pieces(self.depth, self.size, name="b")

    def scale(self, column: Int, start: Int) -> Vector:
        return self._of_block(self.scales, column, start)

    def _of_block(self, table: Pointer, column: Int, start: Int) -> Vector:
        return self.writer.load(table + column * self.blocks + start // self.size * self.writer.lanes, "f32")

    def levels(
        self, columns: Sequence[Int], start: Int, count: int, ahead: int
    ) -> Iterator[tuple[Int, Iterator[Vector]]]:
        """Inside a loop over a block: each depth, with the weights less their zero points for these vectors.

        Meanwhile the same weights are asked for that lie `ahead` columns further on.
        """
        writer, places = self.writer, range(0, 16, self.bits)
        masks = [(_BIAS + _FRACTION_BITS - at) << _FRACTION_BITS | (1 << self.bits) - 1 << at for at in places]
        anchors = [self._anchors(column, start, [2.0 ** (_FRACTION_BITS - at) for at in places]) for column in columns]
        exponent, pitch = writer.splat(_ALL_EXPONENT_BITS, "i32"), self.depth // self.per_word
        sources = [self.words + column * pitch + start // self.per_word * writer.lanes for column in columns]
        if is_far(writer.isa, self.nbytes):
            for source in sources:
                self._prefetch(source + ahead * pitch, count // self.per_word * writer.lanes * 4)
        with writer.loop("word", 0, count // self.per_word) as word:
            for half in range(2):
                words = [writer.load(source + word * writer.lanes, "i32") for source in sources]
                words = [writer.word("shr", each, count_of(16)) for each in words] if half else words
                words = [writer.word("or", each, exponent) for each in words]
                for place, mask in enumerate(masks):
                    at = start + word * self.per_word + half * len(masks) + place
                    yield at, self._picked(words, mask, [each[place] for each in anchors])

    def _anchors(self, column: Int, start: Int, powers: Sequence[float]) -> list[Vector]:
        writer = self.writer
        if isinstance(self.zero, int):
            return [writer.splat(power + self.zero, "f32") for power in powers]
        zero = self._of_block(self.zero, column, start)
        return [writer.word("add", zero, writer.splat(power, "f32")) for power in powers]

    def _picked(self, words: Sequence[Vector], mask: int, anchors: Sequence[Vector]) -> Iterator[Vector]:
        writer = self.writer
        for word, anchor in zip(words, anchors, strict=True):
            anchored = writer.word("bitcast", writer.word("and", word, writer.splat(mask, "i32")))
            yield writer.word("sub", anchored, anchor)

    def _prefetch(self, source: Pointer, nbytes: int) -> None:
        for line in range(0, nbytes, CACHE_LINE):
            address = f"(uintptr_t){source.base} + 4 * (uintptr_t)({source.offset}) + {line}"
            self.writer.line(self.writer.isa.prefetch.format(address) + ";")


class _BlockProduct(Microkernel):
    reads_operands_in_order = counts_rows = True

    def __init__(self, writer: Writer, layer: Layer, context: Context) -> None:
        x, columns, floats = layer.inputs[0].type, layer.output.type.fixed[-1], Factor(F32, 0, None)
        self.writer, self.depth, self.rows = writer, x.fixed[-1], math.prod(x.fixed[:-1])
        problem = Contraction(Geometry.of(self.rows, [], self.depth), 1, columns, floats, floats, F32, 1, columns)
        self.epilogue = Epilogue.of(writer, layer, context, columns)
        self.bias = np.pad(self.epilogue.take_bias(), (0, writer.lanes - 1))
        self.epilogue.plan()
        self.weights, self.product = _BlockWeights(writer, layer), plain_float_product(writer)
        inputs = Inputs.of(problem)
        self.tile = choose_tile(writer.isa, self.product, self.rows, inputs.line, columns, self.depth)
        self.widens = self.rows > _FEW_ROWS
        self.width = writer.lanes * (self.tile.vectors if self.widens else _CHAINS)
        block = inputs.band_for(self.tile.rows, 2 * writer.isa.caches[1]) if self.widens else self.rows
        split = shares(context, 4 * problem.work) and columns >= 2 * self.width
        self.blocking = Blocking(inputs, columns, self.width, block, shared="panels" if split else "")
        self.variant = f"{self.tile if self.widens else 'by rows'}, from int{self.weights.bits}{self.epilogue.note}"

    def start(self) -> None:
        if self.widens:
            self.panel = self.writer.scratch("floats", F32, self.depth * self.width)

    def multiply(self, block: PixelBlock, column: Int, count: int) -> None:
        columns = [column + at for at in range(0, count, self.writer.lanes)]
        if self.widens:
            self._widen(columns)
            self._multiply_panel(block, columns, count)
        else:
            self._multiply_words(block, columns, count, self.rows)

    def _starts(self, columns: Sequence[Int], rows: int) -> list[list[Vector]]:
        writer = self.writer
        if not self.bias.any():
            return start_sums(writer, [writer.splat(0, "f32")] * len(columns), rows)
        return start_sums(writer, [writer.load(writer.constant("bias", self.bias) + at, "f32") for at in columns], rows)

    def _multiply_words(self, block: PixelBlock, columns: Sequence[Int], count: int, rows: int) -> None:
        writer, x = self.writer, block.window(block.start)
        totals = self._starts(columns, rows)
        for start, size in self.weights.each_block():
            sums = start_sums(writer, [writer.splat(0, "f32")] * len(columns), rows)
            for k, levels in self.weights.levels(columns, start, size, self.width):
                xs = [self.product.x.load(writer, x + row * self.depth + k, "broadcast") for row in range(rows)]
                for vector, level in enumerate(levels):
                    for row in range(rows):
                        writer.update(sums[row][vector], "dot", xs[row], level)
            for vector, at in enumerate(columns):
                scale = self.weights.scale(at, start)
                for row in range(rows):
                    writer.update(totals[row][vector], "add", writer.word("mul", sums[row][vector], scale))
        self.epilogue.finish_tile(totals, block.row, rows, columns[0], count)

    def _widen(self, columns: Sequence[Int]) -> None:
        writer, width = self.writer, len(columns) * self.writer.lanes
        for start, size in self.weights.each_block():
            scales = [self.weights.scale(at, start) for at in columns]
            for k, levels in self.weights.levels(columns, start, size, self.width):
                for vector, level in enumerate(levels):
                    target = self.panel + k * width + vector * writer.lanes
                    writer.word("store", target, writer.word("mul", level, scales[vector]))

    def _multiply_panel(self, block: PixelBlock, columns: Sequence[Int], count: int) -> None:
        writer, rows, width = self.writer, self.tile.rows, round_up(count, self.writer.lanes)
        with writer.loop("pixel", block.start, block.end, rows) as pixel:
            sums = self._starts(columns, rows)
            with block.tap_loops(pixel, rows) as (_, xs), writer.loop("k", 0, self.depth) as k:
                step = [self.panel + k * width + at for at in range(0, width, writer.lanes)]
                add_products(writer, self.product, self.tile, sums, [x + k for x in xs], step)
            self.epilogue.finish_tile(sums, pixel, block.present(pixel, rows), columns[0], count)
