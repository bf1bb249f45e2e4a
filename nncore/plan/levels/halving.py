"""Splits a reduction in two, for a layer of which even the smallest tile is too large."""

from __future__ import annotations

from dataclasses import replace

from nncore.ir import Node, Value
from nncore.ops import Builder, Conv, MatMul, Op, Pool, Reduce, Window
from nncore.transform.tiles import cut, whole


def halve_reduction(node: Node) -> bool:
    """Replaces the node by two that each take half of its longest reduction, and a map that combines them."""
    axes = _reduced_axes(node)
    length, sides = max(((node.inputs[0].type.fixed[each[0]], each) for each in axes), default=(0, ()))
    if length < 2:
        return False
    b, middle = Builder(node.graph, node, node.origin), length // 2 if length < 16 else length // 8 * 4
    halves = []
    for span in (0, middle), (middle, length):
        operands = [_part(b, x, axis, span) for x, axis in zip(node.inputs, sides, strict=True)]
        halves.append(b.add(_shortened(node.op, sides[0], span[1] - span[0]), *operands))
    total = b.apply(getattr(node.op, "how", "add"), halves[1], halves[0])
    total.name = node.output.name
    node.output.replace_uses(total)
    node.graph.remove(node)
    return True


def _reduced_axes(node: Node) -> list[tuple[int, ...]]:
    """Each reduction that covers a whole axis: that axis of each operand."""
    op, x = node.op, node.inputs[0] if node.inputs else None
    match op:
        case Reduce():
            return [(axis,) for axis in op.axes]
        case MatMul() if x:
            return [(x.rank - 1, x.rank - 2)]
        case Conv() if x:
            covered = [axis for axis, window in enumerate(op.windows, 1) if _covers(window, x, axis)]
            return [(axis, axis) for axis in covered + [x.rank - 1] * (op.groups == 1)]
        case Pool() if x:
            return [(axis,) for axis, window in enumerate(op.windows) if _covers(window, x, axis)]
    return []


def _covers(window: Window, x: Value, axis: int) -> bool:
    return window._replace(stride=1) == Window(x.shape[axis])


def _shortened(op: Op, axis: int, size: int) -> Op:
    if not isinstance(op, Conv | Pool):
        return op
    first = int(isinstance(op, Conv))
    return replace(op, windows=tuple(Window(size) if n == axis else each for n, each in enumerate(op.windows, first)))


def _part(b: Builder, x: Value, axis: int, span: tuple[int, int]) -> Value:
    return cut(b, x, tuple(span if each == axis else full for each, full in enumerate(whole(x))))
