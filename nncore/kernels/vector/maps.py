"""Elementwise expressions."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence

import numpy as np

from nncore.ir.dims import ceil_div
from nncore.kernels.choice import Unfit
from nncore.kernels.overlap import in_place_margins
from nncore.kernels.vector.epilogue import Epilogue, Operand
from nncore.kernels.vector.lanes import lane_type
from nncore.kernels.writer import Writer, shares
from nncore.ops import Scalar
from nncore.target import Code, Context, Layer

_LONGEST_REPEAT = 1024


def generate(writer: Writer, layer: Layer, context: Context) -> Code:
    if writer.lanes == 1:
        raise Unfit("there is one lane")
    expression = layer.epilogue.rewrite(lambda part: layer.op.expression if part is layer.total else part)
    used = {part.detail for part in expression.walk() if part.name == "argument"}
    operands = {slot: Operand.of(layer, slot, context) for slot in sorted(used)}
    shape, operands = _repeat_constants(*as_rows(layer.output.type.fixed or (1,), operands), writer.lanes)
    epilogue = Epilogue(writer, expression, operands, shape)
    epilogue.plan()
    if epilogue.lowered is None or shape[-1] * 4 < writer.lanes:
        raise Unfit(epilogue.obstacle or "the rows are too short")
    if _is_one_table(expression) and not any(part.name == "lookup_byte" for part in epilogue.lowered.walk()):
        raise Unfit("a table is as fast one element at a time")
    rows, columns = math.prod(shape[:-1]), shape[-1]
    step = writer.lanes * (4 if epilogue.cost <= 16 else 2 if epilogue.cost <= 48 else 1)
    # A last vector that overlaps the one before is computed first, while an input that is replaced is still there.
    overlaps = columns > writer.lanes and columns % writer.lanes > 0
    steps, rest = divmod(columns - columns % writer.lanes * overlaps, step)
    split = shares(context, 3 * rows * columns * epilogue.cost)
    by_rows, end = rows >= min(steps, 8), columns - writer.lanes
    first, last = writer.share(rows if by_rows else steps, split)
    with writer.loop("r", *((first, last) if by_rows else (0, rows))) as row:
        owns_end = "if (part == parts - 1)" if split and not by_rows else ""
        if overlaps:
            known = epilogue.shared(end, writer.lanes)[0]
            tail = writer.variable(writer.splat(0, lane_type(epilogue.lowered)), "tail")
            with writer.block(owns_end):
                writer.line(f"{tail.text} = {epilogue.compute([], row, end, writer.lanes, known).text};")
        if steps:
            with writer.loop("c", *((0, steps * step) if by_rows else (first * step, last * step)), step) as column:
                epilogue.finish([], row, column, step)
        if rest or overlaps:
            with writer.block(owns_end):
                if rest:
                    epilogue.finish([], row, steps * step, rest)
                if overlaps:
                    writer.store(epilogue.target(row, end), [tail])
    margins = in_place_margins(layer, range(len(layer.inputs)))
    if not split:  # in order, a narrower output stays behind its input
        size, itemsize = layer.output.type.size, layer.output.dtype.itemsize
        margins |= {n: 0 for n, x in enumerate(layer.inputs) if x.type.size == size and x.dtype.itemsize > itemsize}
    return writer.code(margins=margins, splits=split)


def _is_one_table(expression: Scalar) -> bool:
    return [part.name for part in expression.walk() if part.name not in ("cast", "bitcast")] == ["argument", "lookup"]


def as_rows(shape: Sequence[int], operands: Mapping[int, Operand]) -> tuple[tuple[int, ...], dict[int, Operand]]:
    """Joins the neighbouring axes on which the same operands broadcast."""
    groups: list[list[int]] = []
    previous = None
    for axis in (axis for axis, size in enumerate(shape) if size != 1):
        pattern = [operand.shape[axis] == 1 for operand in operands.values()]
        groups += [] if pattern == previous else [[]]
        groups[-1].append(axis)
        previous = pattern

    def joined(sizes: Sequence[int]) -> tuple[int, ...]:
        return tuple(math.prod(sizes[axis] for axis in group) for group in groups) or (1,)

    return joined(shape), {slot: dataclasses.replace(x, shape=joined(x.shape)) for slot, x in operands.items()}


def _repeat_constants(
    shape: tuple[int, ...], operands: dict[int, Operand], lanes: int
) -> tuple[tuple[int, ...], dict[int, Operand]]:
    """Makes short rows longer, by repeating the constants that go with each column."""
    if len(shape) != 2 or shape[1] % (4 * lanes) == 0:
        return shape, operands
    if any(x.per_column is None and x.shape not in (shape, (1, 1)) for x in operands.values()):
        return shape, operands
    rows, columns = shape
    repeats = [n for n in range(1, _LONGEST_REPEAT // columns + 1) if rows % n == 0] or [1]
    times = min(repeats, key=lambda n: (ceil_div(n * columns, lanes) + 4 * bool(n * columns % lanes) + 1) / n)
    longer = rows // times, columns * times

    def repeated(x: Operand) -> Operand:
        if x.per_column is not None and x.shape != (1, 1):
            return dataclasses.replace(x, shape=(1, longer[1]), array=np.tile(x.per_column, times))
        return dataclasses.replace(x, shape=longer) if x.shape == shape else x

    return longer, {slot: repeated(x) for slot, x in operands.items()}
