"""Folds what surrounds a convolution or a matrix product into its weights and windows."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from nncore.ir import Array, Node, Value
from nncore.ir.dims import product
from nncore.ir.types import F64, bits, is_float, is_integer, limits
from nncore.ops import Constant, Conv, Map, MatMul, Op, Pad, Pool, ReadState, Reshape, View, constant_of
from nncore.ops.known import Knowledge
from nncore.ops.reductions import neutral
from nncore.transform.broadcasting import compact
from nncore.transform.layers import Weights
from nncore.transform.rewriter import Editor, Replacement, rule
from nncore.transform.rules.shared import repeats, without_repeats

MOST_STATIC_NODES = 64


def is_static(value: Value) -> bool:
    pending = [value]
    for _ in range(MOST_STATIC_NODES):
        node = pending.pop().producer
        if node is None or node.op.bodies or type(node.op) is ReadState:
            return False
        if type(node.op) in (Conv, MatMul) and any(type(x.op) is not Constant for x in node.inputs):
            return False
        pending += node.inputs
        if not pending:
            return True
    return False


@rule(Conv, MatMul)
def fold_weights(b: Editor, node: Node) -> Replacement:
    """Kernels pack constant weights, so those are computed now, whatever their size. Narrow ones stay narrow."""
    x, w = node.inputs
    if type(w.op) is Constant or not is_static(w) or (array := Knowledge().of(w)) is None or array.dtype == object:
        return None
    if (
        isinstance(node.op, MatMul)
        and x.shape[:-2] == node.output.shape[:-2]
        and compact(array).shape[:-2] != array.shape[:-2]
    ):
        array = np.broadcast_to(compact(array), compact(array).shape[:-2] + array.shape[-2:])
    return _still_narrow(b, node, array) or b.add(node.op, x, b.constant(array))


def _still_narrow(b: Editor, node: Node, wide: Array) -> Value | None:
    """The product with the stored weights, if the real ones are those less a zero point, times a scale per channel."""
    moves: list[Op] = []
    source = node.inputs[1]
    while source.producer and type(source.op) in (View, Reshape, Map):
        largest = max(source.producer.inputs, key=lambda x: (x.type.size, -bits(x.dtype)))
        if type(source.op) is not Map:
            moves.insert(0, source.op)
        elif largest.shape != source.shape:
            return None
        source = largest
    stored = constant_of(source)
    if stored is None or bits(stored.dtype) >= bits(wide.dtype) or node.op.w_zero:
        return None
    for move in moves:
        stored = move.reference(stored)
    if stored.shape != wide.shape:
        return None
    if np.array_equal(stored.astype(wide.dtype), wide) and is_float(wide.dtype) >= is_float(stored.dtype):
        return b.add(node.op, node.inputs[0], b.constant(stored))
    narrow, real = Weights.like(node, stored), Weights.like(node, wide)
    if narrow is None or real is None or not is_integer(stored.dtype) or not is_float(wide.dtype):
        return None
    levels, values = (each.array.reshape(len(each.array), -1).astype(F64) for each in (narrow, real))
    line, (least, most) = _common_line(levels, values), limits(stored.dtype)
    if line is None or not least <= line[0] <= most:
        return None
    total = narrow.apply(b, node.inputs[0], narrow.array, dataclasses.replace(node.op, w_zero=line[0]))
    return b.apply("mul", total, line[1].astype(total.dtype))


def _common_line(levels: Array, values: Array) -> tuple[int, Array] | None:
    """One zero point and a scale for each row, such that `values` is `(levels - zero) * scale`."""
    if not np.isfinite(values).all():
        return None
    row = np.argmax(np.ptp(values, axis=1))
    first, last = np.argmin(values[row]), np.argmax(values[row])
    if levels[row, first] == levels[row, last]:
        return None
    slope = (values[row, last] - values[row, first]) / (levels[row, last] - levels[row, first])
    zero = round(levels[row, first] - values[row, first] / slope)
    centred = levels - zero
    scale = (centred * values).sum(1) / np.maximum((centred * centred).sum(1), 1)
    return (zero, scale) if np.allclose(centred * scale[:, None], values, rtol=3e-7, atol=0) else None


@rule(MatMul)
def weights_to_the_right(b: Editor, node: Node) -> Replacement:
    """Kernels expect the constant second. The transposes often cancel with their neighbours."""
    w, x = node.inputs
    if type(x.op) is Constant or not is_static(w) or is_static(x):
        return None
    op = dataclasses.replace(node.op, x_zero=node.op.w_zero, w_zero=node.op.x_zero)
    return b.move_axis(b.add(op, b.move_axis(x, -1, -2), b.move_axis(w, -1, -2)), -1, -2)


@rule(MatMul)
def drop_batch_broadcast(b: Editor, node: Node) -> Replacement:
    """The product broadcasts its batch axes by itself."""
    for slot, x in enumerate(node.inputs):
        if x.producer and type(x.op) is View and repeats(x.op.picks[:-2]):
            batch = without_repeats(x.op.picks[:-2])
            operands = list(node.inputs)
            operands[slot] = b.view(x.producer.inputs[0], [*batch, *x.op.picks[-2:]])
            return b.broadcast(b.add(node.op, *operands), node.output.shape)
    return None


@rule(MatMul)
def transpose_into_weights(b: Editor, node: Node) -> Replacement:
    """The order of the axes that are flattened into the depth is only an order of the weights' rows."""
    (x, w), array = node.inputs, constant_of(node.inputs[1])
    if array is None or x.producer is None or type(x.op) is not Reshape or x.use_count > 1:
        return None
    (moved,) = x.producer.inputs
    if moved.producer is None or type(moved.op) is not View or moved.use_count > 1:
        return None
    split = next((axis for axis in range(moved.rank) if product(moved.shape[axis:]) == x.shape[-1]), None)
    if split is None:
        return None
    inner = moved.op.picks[split:]
    long = [pick for pick in inner if pick.size != 1]
    if long == sorted(long):
        return None
    order = sorted(range(len(inner)), key=lambda place: inner[place].source)
    rows = np.arange(w.type.fixed[-2]).reshape([pick.size for pick in inner]).transpose(order).ravel()
    plain = b.view(moved.producer.inputs[0], [*moved.op.picks[:split], *sorted(inner)])
    return b.add(node.op, b.reshape(plain, x.shape), b.constant(array[..., rows, :]))


@rule(Conv, Pool)
def fold_padding(b: Editor, node: Node) -> Replacement:
    """Padding with what a window reads outside its operand anyway."""
    x, op = node.inputs[0], node.op
    if x.producer is None or type(x.op) is not Pad:
        return None
    if x.op.fill.value != (op.x_zero if isinstance(op, Conv) else neutral(op.how, x.dtype)):
        return None
    rest: Any = list(x.op.widths)
    windows = []
    for axis, window in enumerate(op.windows, isinstance(op, Conv)):
        (before, after), rest[axis] = rest[axis], (0, 0)
        windows.append(window._replace(before=window.before + before, after=window.after + after))
    if tuple(windows) == op.windows:
        return None
    source = b.pad(x.producer.inputs[0], rest, x.op.fill.value)
    return b.add(dataclasses.replace(op, windows=tuple(windows)), source, *node.inputs[1:])


@rule(Conv, MatMul)
def read_narrow_operand(b: Editor, node: Node) -> Replacement:
    """An integer product widens its operands and subtracts their zero points by itself."""
    if is_float(node.op.accumulator):
        return None
    for slot, x in enumerate(node.inputs):
        if x.producer is None or type(x.op) is not Map or len(x.producer.inputs) > 1:
            continue
        (source,), part, zero = x.producer.inputs, x.op.expression, 0
        if part.name in ("add", "sub") and part.operands[1].name == "literal":
            part, zero = part.operands[0], int(part.operands[1].value) * (1 if part.name == "sub" else -1)
        if part.name != "cast" or part.operands[0].name != "argument" or not is_integer(source.dtype):
            continue
        field = "w_zero" if slot else "x_zero"
        (low, high), (least, most), total = limits(source.dtype), limits(x.dtype), zero + getattr(node.op, field)
        widens = source.dtype.itemsize < x.dtype.itemsize and least <= min(low, low - zero) <= high - zero <= most
        if widens and is_integer(x.dtype) and low <= total <= high:
            operands = [source if each == slot else value for each, value in enumerate(node.inputs)]
            return b.add(dataclasses.replace(node.op, **{field: total}), *operands)
    return None
