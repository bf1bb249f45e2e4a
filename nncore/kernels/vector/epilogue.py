"""Computes a layer's expression from totals that are still in registers, and stores the result."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from nncore.ir import Array
from nncore.ir.dims import round_up
from nncore.ir.types import BOOL, F16, F32, I32, U8, is_float, limits
from nncore.kernels.choice import Unfit
from nncore.kernels.index import Int, dense_strides, offset_of
from nncore.kernels.spans import INT32, Span, span_of
from nncore.kernels.strength import reduce_strength
from nncore.kernels.vector import float_line
from nncore.kernels.vector.lanes import lane_type, rounds_in_one
from nncore.kernels.vector.lowering import LaneLowering
from nncore.kernels.writer import Pointer, Vector, Writer, count_of
from nncore.ops import Scalar, constant_of
from nncore.ops.requantize import match_requantization
from nncore.target import Context, Layer, Target

_Shared: TypeAlias = Sequence[Mapping[Scalar, Vector]]

_LONGEST_TABLE = 16384
_LEAST_FITTED = 1024
"""Outputs, below which a search for a cheaper form is not worth its time."""
_MOST_UNROLLED = 72
"""Operations in a whole tile, beyond which its rows become a loop."""


@dataclass(frozen=True)
class Operand:
    """A tensor that broadcasts to the output, which is seen as rows of columns."""

    pointer: Pointer
    shape: tuple[int, ...]
    array: Array | None = None
    span: Span | None = None

    @staticmethod
    def of(layer: Layer, slot: int, context: Context) -> Operand:
        value = layer.inputs[slot]
        pointer = Pointer(f"in{slot}", value.dtype)
        return Operand(pointer, value.type.fixed or (1,), constant_of(value), span_of(value, context))

    @property
    def per_column(self) -> Array | None:
        fits = self.array is not None and self.array.size == self.shape[-1] <= _LONGEST_TABLE
        return self.array.ravel() if fits and self.array is not None else None


class Epilogue:
    """`expression` reads `operands` by their keys, and perhaps `total`. Call `plan` or a successful `fit` first."""

    def __init__(
        self,
        writer: Writer,
        expression: Scalar,
        operands: Mapping[int, Operand],
        shape: Sequence[int],
        total: Scalar | None = None,
    ) -> None:
        self.writer, self.expression, self.operands, self.shape, self.total = writer, expression, operands, shape, total
        self.out = Pointer("out", expression.dtype)
        self.lowered: Scalar | None = None
        self.obstacle = ""
        """Why the expression is computed one element at a time."""
        self.tables: dict[Scalar, Array] = {}
        self._target: Target | None = None
        self._span: Span | None = None
        self._line: tuple[Scalar, float_line.FloatLine, Span, bool] | None = None

    @staticmethod
    def of(writer: Writer, layer: Layer, context: Context, columns: int) -> Epilogue:
        """For the maps that follow a layer's first node. `columns` is the product of some last axes."""
        shape = layer.output.type.fixed or (1,)
        kept = max(axis for axis in range(len(shape) + 1) if math.prod(shape[axis:]) == columns)
        operands = {}
        for slot in range(len(layer.node.inputs), len(layer.inputs)):
            operand = Operand.of(layer, slot, context)
            width = math.prod(operand.shape[kept:])
            if width not in (1, columns):
                raise Unfit("an operand broadcasts over some of the channels")
            operands[slot] = Operand(operand.pointer, (*operand.shape[:kept], width), operand.array, operand.span)
        epilogue = Epilogue(writer, layer.epilogue, operands, (*shape[:kept], columns), layer.total)
        epilogue._target = context.target
        return epilogue

    def take_bias(self) -> Array:
        """Removes what is added to the total for each column, so that the sums can start from it."""
        assert self.total is not None
        bias = np.zeros(self.shape[-1], self.total.dtype)
        while True:
            readers = [part for part in self.expression.walk() if self.total in part.operands]
            if len(readers) != 1 or readers[0].name != "add":
                return bias
            (added,), total = readers, self.total
            term = self._column_values(added.operands[added.operands[0] is total])
            if term is None:
                return bias
            bias = bias + term
            self.expression = _replaced(self.expression, added, total)

    def _column_values(self, part: Scalar) -> Array | None:
        operand = self.operands.get(part.detail) if part.name == "argument" else None
        return part.table if part.name == "literal" else operand.per_column if operand else None

    def fit(
        self, low: Array, high: Array, most_gain: Array | int = 0, limit: int = 2**31
    ) -> float_line.FloatLine | None:
        """Looks for a cheaper requantisation of totals that lie within these bounds for each column.

        If it returns one, the kernel must deliver `total * gain + offset`, which is below `limit` in size.
        Without a `most_gain`, each gain is 1.
        """
        assert self.total is not None
        isa, parts = self.writer.isa, self.expression.walk()
        if not self._is_large or not isa.find("fma", "f32", "f32", "f32") or rounds_in_one(isa):
            return None
        constants = [self.operands[n].per_column if n in self.operands else None for n in range(self.total.detail + 1)]
        part = self.total
        while len(readers := [reader for reader in parts if part in reader.operands]) == 1:
            part = readers[0]
            exact = match_requantization(part, self.total, constants, self.shape[-1]) if part.dtype == I32 else None
            if exact and exact.high - exact.low < 256 and not exact.bias.any():
                line = float_line.fit(exact, low, high, most_gain, limit)
                gained = bool(line or np.any(most_gain))  # otherwise the gain takes a multiplication here
                line = line if gained else float_line.fit(exact, low, high, 128, limit)
                self._line = (part, line, (exact.low, exact.high), gained) if line else None
                break
        self.plan(as_float=limit < 2**31)
        self._line = self._line if self.lowered else None
        return self._line[1] if self._line and self._line[3] else None

    def fit_or_plan(self, low: Array, high: Array) -> Array | int:
        """For a kernel whose weights stay as they are. Returns what it must add to each column's total."""
        line = self.fit(low, high)
        if not self._line:
            span = math.floor(low.min()), math.ceil(high.max())
            self.plan(span)
        return line.offset if line else 0

    @property
    def _is_large(self) -> bool:
        return self.writer.lanes > 1 and math.prod(self.shape) >= _LEAST_FITTED

    def plan(self, span: Span | None = None, as_float: bool = False) -> None:
        """`span` bounds an integer total, which arrives in float lanes if `as_float`."""
        self._span = span
        if self.writer.lanes == 1:
            return
        constants = {slot: x.per_column for slot, x in self.operands.items() if x.per_column is not None}
        spans = {slot: x.span for slot, x in self.operands.items() if x.span}
        if self.total and not is_float(self.total.dtype):
            spans[self.total.detail] = span or INT32
        lowering = LaneLowering(self.writer.isa, constants, spans, self._is_large)
        try:
            if self._line and self.total:
                lowering.use_line(self._line[0], self.total, *self._line[1:], held=as_float)
            elif as_float and self.total:
                lowering.held_as_float(self.total)
            self.lowered = self._storable(lowering)
            self._check_words(self.lowered)
        except Unfit as error:
            self.lowered, self.obstacle = None, str(error)
        self.tables = lowering.tables

    @property
    def note(self) -> str:
        """For the name of a kernel's variant."""
        if self.lowered is None:
            return ", one lane" if self.writer.lanes == 1 else ", scalar epilogue"
        return ", fitted" if self._line else ""

    def _storable(self, lowering: LaneLowering) -> Scalar:
        expression, dtype = self.expression, self.expression.dtype
        if dtype == F16 and expression.name == "cast" and expression.operands[0].dtype == F32:
            expression = expression.operands[0]
        result = lowering.lower(expression.cast(I32) if dtype == BOOL else expression)
        if dtype.kind in "iu" and dtype.itemsize < 4:  # the store saturates
            low, high = limits(dtype)
            if result.name == "min" and lowering.span(result.operands[1]) == (high, high):
                result = result.operands[0]
                return result.operands[0] if _raises_to(result, lowering, low) else result
            if result.name == "min" and _raises_to(result.operands[0], lowering, low):
                return Scalar("min", I32, (result.operands[0].operands[0], result.operands[1]))
            return result.operands[0] if _raises_to(result, lowering, low) else result
        return result

    def _check_words(self, lowered: Scalar) -> None:
        if not self.writer.isa.find("store", self.target(0, 0).type, lane_type(lowered)):
            raise Unfit(f"{self.writer.isa.name} cannot store {self.out.dtype}")
        for part in lowered.walk():
            operand = self.operands.get(part.detail) if part.name == "argument" else None
            if operand and not self.writer.can_load(_as_stored(operand.pointer).dtype, lane_type(part)):
                raise Unfit(f"{self.writer.isa.name} cannot load {operand.pointer.dtype}")

    @property
    def cost(self) -> int:
        """Operations for each vector."""
        return 1 + sum(bool(part.operands) for part in (self.lowered or self.expression).walk())

    def finish_tile(self, totals: Sequence[Sequence[Vector]], row: Int, rows: Int, column: Int, count: int) -> None:
        """For the first `rows` rows of a tile, of `count` columns each."""
        writer, width = self.writer, len(totals[0]) * self.writer.lanes
        unrolled = self.cost * len(totals) * len(totals[0]) <= _MOST_UNROLLED and rows == len(totals)
        if self.lowered is not None and (unrolled or len(totals) == 1):
            shared = self.shared(column, count) if len(totals[0]) <= 2 else ()
            together = self._rows_together(rows, count)
            for index in range(0, len(totals), together):
                self._finish_adjacent(totals[index : index + together], row + index, column, count, shared)
            return
        buffer = writer.array(F32 if totals[0][0].type == "f32" else I32, len(totals) * width)
        for index, vectors in enumerate(totals):
            writer.store(buffer + index * width, vectors)
        self.finish_rows(buffer, width, row, rows, column, count)

    def finish_rows(self, totals: Pointer, stride: int, row: Int, rows: Int, column: Int, count: int) -> None:
        """Likewise, for totals in memory."""
        writer, shared = self.writer, self.shared(column, count) if count <= 3 * self.writer.lanes else ()
        together, lane = self._rows_together(rows, count), "f32" if totals.dtype == F32 else "i32"
        with writer.loop("i", 0, rows, together) as index:
            if self.lowered is None:
                self._finish_elements(totals + index * stride, row + index, column, count)
            else:
                starts = [totals + (index + n) * stride for n in range(together)]
                loaded = [[writer.load(start + at, lane) for at in range(0, count, writer.lanes)] for start in starts]
                self._finish_adjacent(loaded, row + index, column, count, shared)

    def _rows_together(self, rows: Int, count: int) -> int:
        """Whole rows lie end to end, and narrow elements are cheapest to store from several vectors at once."""
        lanes = self.writer.lanes
        if self.lowered is None or count != self.shape[-1] or count % lanes or not isinstance(rows, int):
            return 1
        return math.gcd(rows, max(4 // self.out.dtype.itemsize * lanes // count, 1))

    def shared(self, column: Int, count: int) -> list[dict[Scalar, Vector]]:
        """Loads, for each vector of a row, the constants that all rows share."""
        leaves = [part for part in self.lowered.walk() if not part.operands] if self.lowered else []
        literals = {part: self.writer.splat(part.value, lane_type(part)) for part in leaves if part.name == "literal"}
        return [
            literals | {part: self._table(part, column + at) for part in leaves if part in self.tables}
            for at in range(0, count, self.writer.lanes)
        ]

    def finish(self, totals: Sequence[Vector], row: Int, column: Int, count: int, shared: _Shared = ()) -> None:
        """For `count` columns of one row."""
        if self.lowered is not None:
            self._finish_adjacent([totals], row, column, count, shared)
            return
        buffer = self.writer.array(F32 if totals[0].type == "f32" else I32, len(totals) * self.writer.lanes)
        self.writer.store(buffer, totals)
        self._finish_elements(buffer, row, column, count)

    def _finish_adjacent(
        self, totals: Sequence[Sequence[Vector]], first: Int, column: Int, count: int, shared: _Shared
    ) -> None:
        writer, results, first = self.writer, [], self.writer.integer("row", first)
        for row, vectors in enumerate(totals):
            for index, known in enumerate(shared or self.shared(column, count)):
                at = index * writer.lanes
                results.append(self.compute(vectors[index : index + 1], first + row, column + at, count - at, known))
        writer.store(self.target(first, column), results, count * len(totals))

    def compute(
        self, total: Sequence[Vector], row: Int, column: Int, count: int, known: Mapping[Scalar, Vector]
    ) -> Vector:
        """One vector of results."""
        assert self.lowered is not None
        writer, values = self.writer, dict(known)
        for part in self.lowered.walk():
            if part in values:
                continue
            if part.name == "argument" and part.detail not in self.operands:
                values[part] = total[0]
            elif part.name == "argument":
                operand = self.operands[part.detail]
                values[part] = self._load(operand, self._place(operand, row, column), lane_type(part), count)
            else:
                operands: list[Vector | Pointer] = [values[operand] for operand in part.operands]
                if part.name.startswith("lookup"):
                    entries = np.frombuffer(part.detail, U8 if part.name == "lookup_byte" else part.dtype)
                    operands.insert(0, writer.table("lookup", entries))
                elif part.detail is not None:
                    operands.append(count_of(part.detail))
                values[part] = writer.word(part.name, *operands, result=lane_type(part))
        return values[self.lowered]

    def _table(self, part: Scalar, column: Int) -> Vector:
        values = self.tables[part]
        padded = np.pad(values, (0, round_up(len(values), self.writer.lanes) + self.writer.lanes - len(values)), "edge")
        return self.writer.load(self.writer.table("channels", padded) + column, lane_type(part))

    def _load(self, operand: Operand, source: Pointer, lane: str, count: int) -> Vector:
        writer, source = self.writer, _as_stored(source)
        if operand.shape[-1] == self.shape[-1]:
            return writer.load(source, lane, count)
        if writer.can_load(source.dtype, lane, "broadcast"):
            return writer.load(source, lane, how="broadcast")
        element = Scalar("argument", source.dtype, (), 0).cast(F32 if lane == "f32" else I32)
        number = Vector(writer.scalar(element, {0: source.element}), "float" if lane == "f32" else "int")
        return writer.word("splat", number, result=lane)

    def _place(self, operand: Operand, row: Int, column: Int) -> Pointer:
        *strides, step = dense_strides(operand.shape)
        return operand.pointer + offset_of(row, self.shape[:-1], strides) + column * step

    def target(self, row: Int, column: Int) -> Pointer:
        return _as_stored(self.out + row * self.shape[-1] + column)

    def _finish_elements(self, totals: Pointer, row: Int, column: Int, count: int) -> None:
        assert self.total is not None
        writer = self.writer
        with writer.loop("j", 0, count) as at:
            arguments = {slot: self._place(x, row, column + at).element for slot, x in self.operands.items()}
            total = Scalar("argument", totals.dtype, (), self.total.detail)
            widened = total.cast(I32) if is_float(totals.dtype) and not is_float(self.total.dtype) else total
            expression = _replaced(self.expression, self.total, widened.cast(self.total.dtype))
            if self._target:
                spans = {slot: x.span for slot, x in self.operands.items() if x.span}
                spans |= {total.detail: self._span} if self._span and not is_float(total.dtype) else {}
                expression = reduce_strength(expression, self._target, spans)
            value = writer.scalar(expression, arguments | {total.detail: (totals + at).element})
            writer.line(f"{(self.out + row * self.shape[-1] + column + at).element} = {value};")


def _replaced(expression: Scalar, old: Scalar, new: Scalar) -> Scalar:
    return expression.rewrite(lambda part: new if part is old else part)


def _raises_to(part: Scalar, lowering: LaneLowering, low: int) -> bool:
    return part.name == "max" and lowering.span(part.operands[1]) == (low, low)


def _as_stored(pointer: Pointer) -> Pointer:
    """A uint32 rides in an int32 lane."""
    if pointer.dtype == np.uint32:
        return Pointer(f"((int32_t *)(uintptr_t){pointer.base})", I32, pointer.offset)
    return pointer
