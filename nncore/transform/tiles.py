"""One node, cut down to a box of its result. All of it follows from the op's access map."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from nncore.ir import Node, Type, Value
from nncore.ir.access import Box
from nncore.ops import (
    Builder,
    Concat,
    Conv,
    Cumulate,
    Fourier,
    Gather,
    Map,
    MatMul,
    Op,
    Pad,
    Pick,
    Pool,
    Reduce,
    Reshape,
    Scatter,
    Sort,
    View,
    Window,
    constant_of,
)
from nncore.target import Layer


class Tile(NamedTuple):
    """`op`, on these boxes of the operands, gives the box of the result."""

    op: Op
    boxes: Sequence[Box]


def whole(value: Value) -> Box:
    return tuple((0, size) for size in value.type.fixed)


def sizes(box: Box) -> tuple[int, ...]:
    return tuple(stop - start for start, stop in box)


def cut(b: Builder, x: Value, box: Box) -> Value:
    """A box of a value. Of a constant, it is a constant."""
    array = constant_of(x)
    if array is not None and box != whole(x):
        return b.constant(array[tuple(slice(*span) for span in box)])
    return b.view(x, [Pick(axis, stop - start, start) for axis, (start, stop) in enumerate(box)])


def tile_of(node: Node, box: Box) -> Tile | None:
    """None if the op cannot compute that box, which is not empty, and no more."""
    if len(node.outputs) != 1 or not node.inputs or node.op.bodies:
        return None
    return _tile_of(node.op, node.input_types, whole(node.output), box)


@lru_cache(maxsize=4096)
def _tile_of(op: Op, operands: tuple[Type, ...], result: Box, box: Box) -> Tile | None:
    access = op.access(*operands)
    if access is None:
        return None
    reached = access.boxes(operands, box)
    boxes = [
        tuple((_clip(start, size), _clip(stop, size)) for (start, stop), size in zip(each, x.fixed, strict=True))
        for each, x in zip(reached, operands, strict=True)
    ]
    before = [min(stop, 0) - min(start, 0) for start, stop in reached[0]]
    after = [a - b - pad for a, b, pad in zip(sizes(reached[0]), sizes(boxes[0]), before, strict=True)]
    match op:
        case Conv():
            groups = sizes(boxes[0])[-1] // max(operands[1].fixed[-1], 1)
            op = replace(op, windows=_padded(op.windows, before[1:-1], after[1:-1]), groups=groups)
            if boxes[1][0] != box[-1]:
                return None
        case Pool():
            op = replace(op, windows=_padded(op.windows, before, after))
        case Pad():
            op = replace(op, widths=tuple(zip(before, after, strict=True)))
        case View():
            picks = zip(op.picks, sizes(box), strict=True)
            op = View(tuple(Pick(p.source, n, max(-p.step, 0) * (n - 1), p.step) for p, n in picks))
        case Reshape() if math.prod(sizes(boxes[0])) == math.prod(sizes(box)):
            op = Reshape(sizes(box))
        case Cumulate() if box[op.axis][0] == 0:
            pass
        case Sort() | Scatter() if box[op.axis] == result[op.axis]:
            pass
        case Fourier() if box[-2:] == result[-2:]:
            pass
        case Map() | MatMul() | Reduce() | Concat() | Gather():
            pass
        case _:
            return None
    return Tile(op, tuple(boxes))


def cut_layer(layer: Layer, box: Box) -> Tile | None:
    """The op is the first node's, and the boxes are those of `Layer.inputs`."""
    tile = tile_of(layer.node, box)
    if tile is None:
        return None
    extras = layer.inputs[len(layer.node.inputs) :]
    spread = [tuple((0, 1) if size == 1 else span for size, span in zip(x.shape, box, strict=True)) for x in extras]
    return Tile(tile.op, [*tile.boxes, *spread])


def is_unbroken(box: Box, shape: Sequence[int]) -> bool:
    """Whether the box is one run of a row-major tensor."""
    extents = sizes(box)
    outermost = next((axis for axis, extent in enumerate(extents) if extent > 1), len(extents))
    return extents[outermost + 1 :] == tuple(shape[outermost + 1 :])


def _clip(place: int, size: int) -> int:
    return min(max(place, 0), size)


def _padded(windows: Sequence[Window], before: Sequence[int], after: Sequence[int]) -> tuple[Window, ...]:
    return tuple(window._replace(before=a, after=b) for window, a, b in zip(windows, before, after, strict=True))
