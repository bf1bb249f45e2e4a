"""Attention with queries in the lanes, a panel of them at a time. Only that panel's scores ever exist.

Keys and values are read where they lie, and a softmax along the keys needs no step across lanes.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from nncore.ir.dims import bounds, ceil_div, product, round_up
from nncore.ir.types import F32
from nncore.kernels.choice import Unfit
from nncore.kernels.elementary import Elementary
from nncore.kernels.index import Int, bracketed, even_part, named, smaller, times
from nncore.kernels.sizes import size_of
from nncore.kernels.staging import convert
from nncore.kernels.vector.dot import plain_float_product
from nncore.kernels.vector.epilogue import Epilogue, Operand
from nncore.kernels.vector.tile import add_products, choose_tile, start_sums
from nncore.kernels.vector.transpose import transpose_matrix
from nncore.kernels.writer import Pointer, Vector, Writer, shares
from nncore.ops import Scalar
from nncore.ops.composites import TRANSPOSED_ATTENTION
from nncore.ops.scalar import argument
from nncore.target import Code, Context, Layer

_KEYS, _QUERIES, _VALUES, _FIRST_OTHER = range(4)
_ELEMENT = argument(0, F32)


def generate(writer: Writer, layer: Layer, context: Context) -> Code:
    if layer.op.name != TRANSPOSED_ATTENTION:
        raise Unfit("it is another composite")
    return _Attention(writer, layer).code(context)


class _Attention:
    def __init__(self, writer: Writer, layer: Layer) -> None:
        self.writer, self.layer, self.product = writer, layer, plain_float_product(writer)
        attributes = dict(layer.op.attributes)
        self.logit: Scalar = attributes["logit"]
        self.share: Scalar = attributes["share"]
        self.by_query = argument(len(layer.inputs), F32)
        self.precision = self.logit.dtype
        (keys, depth), (*batch, queries, channels) = layer.inputs[_KEYS].shape[-2:], layer.output.shape
        self.batch, self.keys, self.queries = list(map(size_of, batch)), size_of(keys), size_of(queries)
        self.depth, self.channels, self.most_keys = int(depth), int(channels), bounds(keys)[1]
        self.tile = choose_tile(writer.isa, self.product, self.most_keys, 1, bounds(queries)[1], self.depth)
        self.width = width = self.tile.vectors * writer.lanes
        self.chunk = max(writer.isa.caches[0] // 2 // (4 * width), 1)
        """The keys whose shares stay in the nearest cache while all channels of their values pass by."""
        self.room = round_up(self.most_keys, self.tile.rows)
        self.panel = writer.scratch("queries", F32, self.depth * width)
        self.scores = writer.scratch("scores", F32, self.room * width)
        self.sums = writer.scratch("sums", F32, self.channels * width)
        self.peaks, self.totals = writer.scratch("peaks", F32, width), writer.scratch("totals", F32, width)
        writer.call("memset", self.panel, 0, 4 * self.depth * width)  # spare lanes must not hold slow, subnormal floats
        self.others: dict[int, Operand] = {}
        for slot, x in enumerate(layer.inputs[_FIRST_OTHER:], 1):
            shape = self.room if x.shape[-2] != 1 else 1, width if x.shape[-1] != 1 else 1
            self.others[slot] = Operand(writer.scratch(f"other{slot}", x.dtype, math.prod(shape)), shape)
            rows = smaller(self.keys + self.tile.rows, shape[0]) if shape[0] > 1 else 1
            writer.call("memset", self.others[slot].pointer, 0, rows * (shape[1] * x.dtype.itemsize))

    def code(self, context: Context) -> Code:
        writer, shape = self.writer, self.layer.output.shape
        heads, panels = size_of(product(shape[:-2])), (self.queries + (self.width - 1)) // self.width
        tasks = writer.integer("tasks", times(heads, panels))
        split = tasks != 1 and shares(context, 2 * bounds(product(shape))[1] * self.most_keys)
        start, step = ("part", "parts") if split else (0, 1)
        with writer.block(f"for (int task = {start}; task < {tasks}; task += {step})"):
            head, panel = _divided(named("task"), panels)
            head = writer.integer("head", head)
            for first, count, vectors in self._panels(panel):
                self._attend(head, first, count, range(0, vectors * writer.lanes, writer.lanes))
        return writer.code(splits=split, variant=str(self.tile))

    def _panels(self, panel: Int) -> Iterator[tuple[Int, Int, int]]:
        """(first query, count, vectors). If their number varies, the last queries go one vector at a time."""
        writer, lanes = self.writer, self.writer.lanes
        if isinstance(self.queries, int):
            for first, size in writer.pieces(self.queries, self.width, (panel, panel + 1), "panel"):
                yield first, size, ceil_div(size, lanes)
            return
        first = writer.integer("first", panel * self.width)
        with writer.block(f"if ({self.queries - first} > {self.width - lanes})"):
            yield first, writer.integer("count", smaller(self.queries - first, self.width)), self.tile.vectors
        if self.width > lanes:
            with writer.block("else"), writer.loop("query", first, self.queries, lanes) as query:
                yield query, writer.integer("count", smaller(self.queries - query, lanes)), 1

    def _matrix(self, slot: int, head: Int) -> Pointer:
        x = self.layer.inputs[slot]
        start = Pointer(f"in{slot}", x.dtype)
        for axis, size in reversed(list(enumerate(self.batch))):
            head, index = _divided(head, size) if axis else (0, head)
            start += times(index, size_of(product(x.shape[axis + 1 :]))) if x.shape[axis] != 1 else 0
        return self.writer.pointer("matrix", start)

    def _attend(self, head: Int, first: Int, count: Int, columns: range) -> None:
        """For `count` queries, from `first` on."""
        writer = self.writer
        self._stage(head, first, count)
        self._score(self._matrix(_KEYS, head), columns)
        values, has_plain_shares = self._matrix(_VALUES, head), self.share is _ELEMENT
        with writer.loop("c", 0, self.channels) as channel:
            writer.store(self.sums + channel * self.width, [writer.splat(0, "f32")] * len(columns))
        for start, end in self._chunks():
            self._exponentiate(start, end, columns)
            if has_plain_shares:
                self._weigh(values, start, end, columns)
        if has_plain_shares:  # dividing the sums is less work than dividing the shares
            self._divide(self.sums, 0, self.channels, columns)
        else:
            for start, end in self._chunks():
                self._divide(self.scores, start, end, columns)
                self._weigh(values, start, end, columns)
        out = writer.pointer("results", Pointer("out", F32) + (times(head, self.queries) + first) * self.channels, True)
        transpose_matrix(writer, (out, self.channels), (self.sums, self.width), self.channels, count)

    def _chunks(self) -> Iterator[tuple[Int, Int]]:
        with self.writer.loop("chunk", 0, self.keys, self.chunk) as start:
            yield start, self.writer.integer("end", smaller(start + self.chunk, self.keys))

    def _stage(self, head: Int, first: Int, count: Int) -> None:
        """Gives these queries whole vectors, and likewise their columns of the other operands."""
        writer = self.writer
        queries = self._matrix(_QUERIES, head) + first * self.depth
        transpose_matrix(writer, (self.panel, self.width), (queries, self.depth), count, self.depth)
        for slot, target in enumerate((x.pointer for x in self.others.values()), _FIRST_OTHER):
            (rows, columns), source = map(size_of, self.layer.inputs[slot].shape[-2:]), self._matrix(slot, head)
            if columns == 1:
                convert(writer, target, source, rows)
                continue
            with writer.loop("r", 0, rows) as row:
                convert(writer, target + row * self.width, source + times(row, columns) + first, count)

    def _score(self, keys: Pointer, columns: range) -> None:
        writer, rows, width = self.writer, self.tile.rows, self.width
        epilogue = Epilogue(writer, self.logit.cast(F32), self.others, (self.room, width), _ELEMENT)
        epilogue.out = self.scores
        epilogue.plan()
        writer.store(self.peaks, [writer.splat(-np.inf, "f32")] * len(columns))
        writer.store(self.totals, [writer.splat(0, "f32")] * len(columns))
        with writer.loop("key", 0, self.keys, rows) as key:
            places = [key + i if self.room == self.keys else smaller(key + i, self.keys - 1) for i in range(rows)]
            xs = [writer.pointer("x", keys + place * self.depth) for place in places]
            sums = start_sums(writer, [writer.splat(0, "f32")] * len(columns), rows)
            with writer.loop("k", 0, self.depth) as k:
                step = [self.panel + k * width + at for at in columns]
                add_products(writer, self.product, self.tile, sums, [x + k for x in xs], step)
            epilogue.finish_tile(sums, key, rows, 0, len(columns) * writer.lanes)
            # Whatever a NaN does to the peak, it then spoils its own power and the total.
            larger = "at_least" if writer.isa.find("at_least", "f32", "f32") else "max"
            end = key + rows if self.room == self.keys else smaller(key + rows, self.keys)
            peaks = [writer.load(self.peaks + at, "f32") for at in columns]
            with writer.loop("r", key, end) as row:
                for peak, at in zip(peaks, columns, strict=True):
                    writer.update(peak, larger, writer.load(self.scores + row * width + at, "f32"))
            writer.store(self.peaks, peaks)

    def _map(self, expression: Scalar, matrix: Pointer, row: Pointer) -> Epilogue:
        """Of an element of the matrix, which it replaces, and of `by_query`, its column's entry in the row."""
        operands = {**self.others, self.by_query.detail: Operand(row, (1, self.width))}
        epilogue = Epilogue(self.writer, expression, operands, (self.room, self.width), _ELEMENT)
        epilogue.out = matrix
        epilogue.plan()
        return epilogue

    def _exponentiate(self, start: Int, end: Int, columns: range) -> None:
        writer, below = self.writer, _ELEMENT - self.by_query
        exp = Elementary(F32, fused=bool(writer.isa.find("fma", "f32", "f32", "f32"))).exp_to_one
        epilogue = self._map(self._rounded(exp(self._rounded(below))), self.scores, self.peaks)
        (totals,) = start_sums(writer, [writer.splat(0, "f32")] * len(columns), 1)
        with writer.loop("key", start, end) as key:
            for total, at in zip(totals, columns, strict=True):
                place = self.scores + key * self.width + at
                known = epilogue.shared(at, writer.lanes)[0]
                power = epilogue.compute([writer.load(place, "f32")], key, at, writer.lanes, known)
                writer.word("store", place, power)
                writer.update(total, "add", power)
        self._add(self.totals, totals)

    def _rounded(self, x: Scalar) -> Scalar:
        return x.cast(self.precision).cast(F32)

    def _add(self, row: Pointer, sums: Sequence[Vector]) -> None:
        """Each chunk is summed from zero. In one long sum, many small terms would be lost beside a large one."""
        writer = self.writer
        earlier = [writer.load(row + vector * writer.lanes, "f32") for vector in range(len(sums))]
        writer.store(row, [writer.word("add", *pair) for pair in zip(earlier, sums, strict=True)])

    def _divide(self, matrix: Pointer, start: Int, end: Int, columns: range) -> None:
        """These rows by the totals, and on to shares."""
        others = [argument(slot, x.pointer.dtype) for slot, x in self.others.items()]
        quotient = self._rounded(_ELEMENT / self._rounded(self.by_query))
        epilogue = self._map(self.share.substitute([quotient.cast(self.precision), *others]), matrix, self.totals)
        count = len(columns) * self.writer.lanes
        epilogue.finish_rows(matrix + start * self.width, self.width, start, end - start, 0, count)

    def _weigh(self, values: Pointer, start: Int, end: Int, columns: range) -> None:
        """Adds these keys' values, times their shares, to the sums."""
        writer, width = self.writer, self.width
        height = even_part(self.channels, self.tile.rows)
        for channel, rows in writer.pieces(self.channels, height, name="tile"):
            sums = start_sums(writer, [writer.splat(0, "f32")] * len(columns), rows)
            with writer.loop("key", start, end) as key:
                xs = [values + key * self.channels + channel + i for i in range(rows)]
                step = [self.scores + key * width + at for at in columns]
                add_products(writer, self.product, self.tile, sums, xs, step)
            for i, row in enumerate(sums):
                self._add(self.sums + (channel + i) * width, row)


def _divided(number: Int, size: Int) -> tuple[Int, Int]:
    """The quotient and the remainder."""
    if isinstance(size, int):
        return number // size, number % size
    return named(f"({bracketed(number)} / {bracketed(size)})"), named(f"({bracketed(number)} % {bracketed(size)})")
