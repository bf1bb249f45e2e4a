"""3x3 convolutions by Winograd's minimal filtering: 16 products for a patch of 2x2 outputs, or 36 for 4x4.

Each patch of inputs is transformed; each of its entries is multiplied, as a matrix product over the channels, by the
same entry of the transformed weights; and the sums are transformed into the outputs. With integers the weights' transform is scaled
to whole numbers, so all is exact, and gives a known multiple of each total, modulo 2**32.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from nncore.codegen.vector.epilogue import Epilogue, in_place_leads
from nncore.codegen.vector.geometry import Axis, Geometry
from nncore.codegen.vector.index import Int, ceil_div, round_up, smaller
from nncore.codegen.vector.lanes import INT32, within
from nncore.codegen.vector.problem import Problem
from nncore.codegen.vector.product import Factor, Product, products
from nncore.codegen.vector.staging import Staging
from nncore.codegen.vector.sweep import Block, Sweep
from nncore.codegen.vector.tile import add_products, choose_tile, panel_loops, start_sums
from nncore.codegen.vector.writer import Pointer, Unfit, Vector, Writer, count_of
from nncore.ir.types import F32, F64, I16, I32, limits
from nncore.target import Code, Context, Layer
from nncore.target.words import Lane

_WORTH = 0.9
"""Of the direct form's cost, at most."""
_CACHE_LINE = 64


def _plus(writer: Writer, a: Vector, factor: float, b: Vector) -> Vector:
    """`a + factor * b`. With integers, the factor's size is a power of two."""
    if abs(factor) != 1 and a.type == "f32":
        return writer.word("dot", a, b, writer.splat(factor, "f32"))
    if abs(factor) != 1:
        b = writer.word("shl", b, count_of(int(abs(factor)).bit_length() - 1))
    return writer.word("add" if factor > 0 else "sub", a, b)


class _Two:
    """Two outputs from four inputs, by interpolation at 0, 1, -1 and infinity."""

    outputs, side = 2, 4
    weights = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])
    scale = 4
    """Makes whole numbers of the transformed weights."""
    growth = 4
    """Of the inputs, at most."""
    overhead = 50, 90
    """The cost of a patch's transforms for a vector of inputs, and of outputs, in dot products."""

    def transform_inputs(self, writer: Writer, d: Sequence[Vector]) -> list[Vector]:
        return [_plus(writer, d[i], sign, d[j]) for i, sign, j in ((0, -1, 2), (1, 1, 2), (2, -1, 1), (3, -1, 1))]

    def transform_outputs(self, writer: Writer, m: Sequence[Vector]) -> list[Vector]:
        return [_plus(writer, _plus(writer, m[1], sign, m[2]), 1, end) for sign, end in ((1, m[0]), (-1, m[3]))]


class _Four(_Two):
    """Four outputs from six inputs, by interpolation at 0, a, -a, b, -b and infinity."""

    outputs, side, scale, growth, overhead = 4, 6, 576, 100, (190, 270)

    def __init__(self, a: float, b: float) -> None:
        self.a, self.b = a, b
        points = 0, a, -a, b, -b
        rows = [np.array([1, p, p * p]) / math.prod(p - q for q in points if q != p) for p in points]
        self.weights = np.array([*rows, [0, 0, b**-3]])

    def transform_inputs(self, writer: Writer, d: Sequence[Vector]) -> list[Vector]:
        plus, a, b = partial(_plus, writer), self.a, self.b
        even_a, odd_a = plus(d[4], -b * b, d[2]), plus(d[3], -b * b, d[1])
        even_b, odd_b = plus(d[4], -a * a, d[2]), plus(d[3], -a * a, d[1])
        first, last = plus(even_b, -b * b, plus(d[2], -a * a, d[0])), plus(plus(d[5], -a * a, d[3]), -b * b, odd_b)
        return [first, *(plus(even_a, p, odd_a) for p in (a, -a)), *(plus(even_b, p, odd_b) for p in (b, -b)), last]

    def transform_outputs(self, writer: Writer, m: Sequence[Vector]) -> list[Vector]:
        plus, a, b = partial(_plus, writer), self.a, self.b
        even_a, odd_a, even_b, odd_b = (plus(m[i], sign, m[i + 1]) for i in (1, 3) for sign in (1, -1))
        results = [plus(plus(even_a, 1, m[0]), 1, even_b)]
        for power, (near, far) in enumerate([(odd_a, odd_b), (even_a, even_b), (odd_a, plus(odd_b, 1, m[5]))], 1):
            scaled = near if a == 1 else writer.word("mul", near, writer.splat(a**power, "f32"))
            results.append(plus(scaled, b**power, far))
        return results


_Scheme: TypeAlias = _Two
_INTEGER_SCHEMES = _Two(), _Four(1, 2)
_FLOAT_SCHEMES = _Two(), _Four(5 / 8, 3 / 2)  # points whose product is near 1 lose the least precision


def generate(writer: Writer, layer: Layer, context: Context) -> Code:
    if context.target.frugal or context.goal != "speed":
        raise Unfit("it takes more memory")
    problem = Problem.of(layer, context)
    axes = problem.geometry.axes
    if [(axis.size, axis.stride, axis.dilation) for axis in axes] != [(3, 1, 1)] * 2 or problem.groups > 1:
        raise Unfit("it is not a plain 3x3 convolution")
    if problem.w.array is None or not np.isfinite(problem.matrix).all():
        raise Unfit("the weights are not finite constants")
    direct = next(products(writer, problem.x, problem.w, problem.accumulator, small_weights=False), None)
    reason = "it would not be faster"
    for scheme in sorted(
        _FLOAT_SCHEMES if problem.accumulator == F32 else _INTEGER_SCHEMES,
        key=lambda scheme: _cost(writer, problem, scheme),
    ):
        if direct and _cost(writer, problem, scheme) < _WORTH * _products(writer, problem) * 9 / direct.depth:
            try:
                return _Winograd(Writer(writer.isa), layer, context, problem, scheme).write()
            except Unfit as error:
                reason = str(error)
    raise Unfit(reason)


def _products(writer: Writer, problem: Problem) -> int:
    return problem.geometry.pixels * problem.channels * ceil_div(problem.columns, writer.lanes)


def _cost(writer: Writer, problem: Problem, scheme: _Scheme) -> float:
    """In dot products, for one image."""
    members = 1 if problem.accumulator == F32 else 2
    rows, columns = (ceil_div(size, scheme.outputs) for size in problem.geometry.positions)
    inputs, outputs = ceil_div(problem.channels, writer.lanes * members), ceil_div(problem.columns, writer.lanes)
    weight_vectors = scheme.side**2 * ceil_div(problem.channels, members) * outputs
    cached = weight_vectors * 4 * writer.lanes <= writer.isa.caches[1] // 2
    transforms = inputs * scheme.overhead[0] + outputs * scheme.overhead[1]
    return rows * columns * (weight_vectors + transforms) + weight_vectors * (1 if cached else 8)


class _Winograd:
    def __init__(self, writer: Writer, layer: Layer, context: Context, problem: Problem, scheme: _Scheme) -> None:
        self.writer, self.layer, self.context, self.problem, self.scheme = writer, layer, context, problem, scheme
        self.entries, self.floats = scheme.side**2, problem.accumulator == F32
        self.epilogue = Epilogue.of(writer, layer, context, problem.outputs)
        self.starts = self.epilogue.take_bias()
        weights = self._transformed_weights()
        self.product = self._choose_product(weights)
        self.carrier = "f32" if self.floats else self._choose_carrier()
        source = problem.geometry
        axes = [
            Axis(axis.length, scheme.side, scheme.outputs, 1, axis.before, ceil_div(axis.positions, scheme.outputs))
            for axis in source.axes
        ]
        self.patches = Geometry(source.images, tuple(axes), source.channels)
        self.sweep = Sweep(writer, problem, Staging(self.patches, self.product.x.dtype, -problem.x.zero, 0))
        self.depth = round_up(problem.channels, self.product.depth)
        self.step = writer.lanes * Lane.of(self.carrier).members
        self.entry_size = round_up(problem.channels, self.step)
        self.patch_size = self.entries * self.entry_size + _CACHE_LINE // self.product.x.dtype.itemsize
        count = self.patches.pixels
        self.tile = choose_tile(writer.isa, self.product, count, 0, problem.columns, self.depth)
        self.width = self.tile.vectors * writer.lanes
        packed = self.product.pack(
            weights.reshape(1, problem.columns, self.entries, -1), writer.lanes, self.tile.vectors
        )
        self.weights = writer.constant("weights", packed)
        near, far = writer.isa.caches
        room = near // 2 if packed.nbytes <= far // 3 else far * 2
        most = max(room // (self.patch_size * self.product.x.dtype.itemsize), 1)
        self.batch = round_up(ceil_div(count, ceil_div(count, most)), self.tile.rows)
        """The patches that are transformed at a time."""
        self._plan_epilogue()

    def _transformed_weights(self) -> np.ndarray:
        matrix = self.scheme.weights
        taps = self.problem.matrix.reshape(self.problem.columns, 9, -1)
        scaled = np.kron(matrix, matrix) @ taps.astype(F64)
        return scaled.astype(F32) if self.floats else np.rint(scaled * self.scheme.scale).astype(np.int64)

    def _choose_product(self, weights: np.ndarray) -> Product:
        x, w = Factor(F32, 0, None), Factor(F32, 0, None, weights)
        if not self.floats:
            size = max(map(abs, self.problem.x.centred_span)) * self.scheme.growth
            if max(size, np.abs(weights).max()) > limits(I16)[1]:
                raise Unfit("the transformed values need more than 16 bits")
            x, w = Factor(I16, 0, (-size, size)), Factor(I16, 0, limits(I16), weights)
        for product in products(self.writer, x, w, F32 if self.floats else I32, small_weights=False):
            if product.x.dtype == x.dtype and (self.floats or product.depth > 1):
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
        span, room = self.problem.sum_span(self.starts), 2**31 // (self.scheme.scale & -self.scheme.scale)
        if not within(self.problem.sum_span(0 * self.starts), (-room, room - 1)) or not within(span, INT32):
            raise Unfit("a multiple of the totals may not fit 32 bits")
        if not self.epilogue.fit(*self.problem.sum_bounds(self.starts)):
            self.epilogue.plan(span)
        self.starts = self.starts.astype(I32)

    def write(self) -> Code:
        writer, problem, rows, sweep = self.writer, self.problem, self.tile.rows, self.sweep
        shared = sweep.shared_loop(rows) if problem.splits(self.context) else ""
        inputs = writer.scratch("inputs", self.product.x.dtype, self.batch * self.patch_size)
        self.sum_size = self.entries * self.width + _CACHE_LINE // 4
        sums = writer.scratch("sums", F32 if self.floats else I32, self.batch * self.sum_size)
        size = sweep.block_size(self.batch, writer.isa.caches[1] // 8)
        with sweep.blocks(rows, size, shared, self.step) as block:
            with writer.loop("patch", block.start, block.end, self.batch) as first:
                count = writer.integer("count", smaller(self.batch, block.end - first))
                self._transform_inputs(block, first, count, inputs)
                for column, columns in panel_loops(writer, problem.columns, self.width):
                    self._multiply(inputs, sums, count, column, ceil_div(columns, writer.lanes))
                    with writer.loop("n", 0, count) as patch:
                        self._finish(block.image, first + patch, sums + patch * self.sum_size, column, columns)
        leads = in_place_leads(self.layer, range(2, len(self.layer.inputs)))
        patch = f"{self.scheme.outputs}x{self.scheme.outputs} outputs"
        return writer.code(lead=leads, splits=bool(shared), variant=f"{self.tile}, {patch}{self.epilogue.note}")

    def _transform(
        self,
        transform: Callable[[Writer, Sequence[Vector]], list[Vector]],
        source: Pointer,
        strides: Sequence[int],
        lane: str,
    ) -> Iterator[tuple[int, int, Vector]]:
        """Down the columns of a patch, and then along each row. Yields the results with their places."""
        writer, side, source = self.writer, range(self.scheme.side), self.writer.pointer("from", source)
        columns = [
            transform(writer, [writer.load(source + i * strides[0] + j * strides[1], lane) for i in side]) for j in side
        ]
        for i, row in enumerate(zip(*columns, strict=True)):
            for j, value in enumerate(transform(writer, row)):
                yield i, j, value

    def _transform_inputs(self, block: Block, first: Int, count: Int, inputs: Pointer) -> None:
        writer, side, strides = self.writer, self.scheme.side, self.sweep.strides
        with writer.loop("n", 0, count) as patch:
            x = self.sweep.window(block.x, first + patch)
            with writer.loop("c", 0, self.entry_size, self.step) as channel:
                target = writer.pointer("to", inputs + patch * self.patch_size + channel, writable=True)
                for i, j, value in self._transform(self.scheme.transform_inputs, x + channel, strides, self.carrier):
                    writer.word("store", target + (i * side + j) * self.entry_size, value)
        if self.patches.pixels % self.tile.rows:  # the last tile's spare rows must not be slow, subnormal floats
            spare = (self.tile.rows - 1 - (count - 1) % self.tile.rows) * (self.patch_size * inputs.dtype.itemsize)
            writer.line(f"memset({inputs + count * self.patch_size}, 0, (size_t)({spare}));")

    def _multiply(self, inputs: Pointer, sums: Pointer, count: Int, column: Int, vectors: int) -> None:
        writer, product, rows, lanes = self.writer, self.product, self.tile.rows, self.writer.lanes
        with writer.loop("entry", 0, self.entries) as entry, writer.loop("n", 0, count, rows) as patch:
            x = writer.pointer("x", inputs + patch * self.patch_size + entry * self.entry_size)
            w = writer.pointer("w", self.weights + (column * self.entries + entry * (vectors * lanes)) * self.depth)
            totals = start_sums(writer, [writer.splat(0, product.lane)] * vectors, rows)
            with writer.loop("k", 0, self.depth, product.depth) as k:
                step = [w + (k * vectors + vector * product.depth) * lanes for vector in range(vectors)]
                add_products(
                    writer, product, self.tile, totals, [x + i * self.patch_size + k for i in range(rows)], step
                )
            target = writer.pointer("to", sums + patch * self.sum_size + entry * self.width, writable=True)
            for i, row in enumerate(totals):
                writer.store(target + i * self.sum_size, row)

    def _finish(self, image: Int, patch: Int, sums: Pointer, column: Int, count: int) -> None:
        writer, scheme, lane, size = self.writer, self.scheme, self.product.lane, self.scheme.outputs
        totals = writer.array(sums.dtype, size * size * self.width)
        bias = writer.constant("bias", np.pad(self.starts, (0, writer.lanes - 1))) + column
        with writer.loop("c", 0, count, writer.lanes) as channel:
            start, strides = writer.load(bias + channel, lane), (scheme.side * self.width, self.width)
            for i, j, value in self._transform(scheme.transform_outputs, sums + channel, strides, lane):
                total = writer.word("add", self._unscaled(value), start)
                writer.word("store", totals + (i * size + j) * self.width + channel, total)
        (height, width), across = self.problem.geometry.positions, self.patches.positions[1]
        top, left = writer.integer("top", patch // across * size), writer.integer("left", patch % across * size)
        with writer.loop("y", 0, smaller(size, height - top) if height % size else size) as y:
            row = (image * height + top + y) * width + left
            present = smaller(size, width - left) if width % size else size
            self.epilogue.finish_rows(totals + y * size * self.width, self.width, row, present, column, count)

    def _unscaled(self, total: Vector) -> Vector:
        """An odd factor has an inverse modulo 2**32, and the rest is a shift."""
        if self.floats:
            return total
        writer, twos = self.writer, (self.scheme.scale & -self.scheme.scale).bit_length() - 1
        if self.scheme.scale >> twos > 1:
            inverse = np.uint32(pow(self.scheme.scale >> twos, -1, 2**32)).view(I32)
            total = writer.word("mul", total, writer.splat(inverse, "i32"))
        return writer.word("shr", total, count_of(twos))
