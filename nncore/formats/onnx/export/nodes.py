"""The ONNX nodes that stand for each op."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from nncore import ops
from nncore.errors import Unsupported
from nncore.formats.onnx.export.scalars import write_expression
from nncore.formats.onnx.export.writer import (
    WRITERS,
    OnnxWriter,
    WrittenOrder,
    plain_order,
    refuse,
    source_of,
    value_info,
)
from nncore.ir import Node, Value
from nncore.ir.types import BOOL, F32, I32, I64
from nncore.ops import Window, constant_of
from nncore.ops.scalar import argument
from nncore.transform.integer import Dequantize, Grid, Quantize
from nncore.transform.integer.linear import without_clamps


def _channels_first(rank: int) -> WrittenOrder:
    return 0, rank - 1, *range(1, rank - 1)


def _numbers(dims: Iterable[Any]) -> list[int]:
    return [operator.index(dim) for dim in dims]


@WRITERS.on(ops.Constant, Dequantize, ops.Check)
def _when_read(w: OnnxWriter, node: Node) -> None:
    """Each reader has these written in the order that it needs. A check has no result."""


@WRITERS.on(ops.Iota)
def _iota(w: OnnxWriter, node: Node) -> None:
    w.define(node.output, w.emit("Identity", node.op.reference()))


@WRITERS.on(Quantize)
def _quantize(w: OnnxWriter, node: Node) -> None:
    order = w.order(node.inputs[0])
    w.define(node.output, w.mark("QuantizeLinear", w.name(node.inputs[0], order), node.op.grid, order), order)


@WRITERS.on(ops.Map)
def _map(w: OnnxWriter, node: Node) -> None:
    order = w.order(max(node.inputs, key=lambda x: (constant_of(x) is None, operator.index(x.type.size))))
    name = write_expression(w.emit, node.op.expression, [w.name(x, order) for x in node.inputs])
    read = [node.inputs[part.detail].type.fixed for part in node.op.expression.walk() if part.name == "argument"]
    if np.broadcast_shapes(*read) != node.output.shape:
        name = w.emit("Expand", name, [node.output.shape[axis] for axis in order])
    w.define(node.output, name, order)


def _geometry(windows: Sequence[Window]) -> dict[str, list[int]]:
    size, stride, dilation, before, after = map(_numbers, zip(*windows, strict=True))
    return {"kernel_shape": size, "strides": stride, "dilations": dilation, "pads": before + after}


def _weights(w: OnnxWriter, node: Node, order: WrittenOrder) -> str:
    """ONNX Runtime takes a scale for each column only from a plain matrix."""
    weights = node.inputs[1]
    stored = constant_of(source_of(weights)) if isinstance(weights.op, Dequantize) else None
    if stored is None or isinstance(node.op, ops.Conv) or any(size != 1 for size in stored.shape[:-2]):
        return w.name(weights, order)
    grid = weights.op.grid
    grid = Grid.of(grid.dtype, grid.scale.reshape(grid.scale.shape[-2:]), grid.zero)
    return w.mark("DequantizeLinear", stored.reshape(stored.shape[-2:]), grid, plain_order(2))


@WRITERS.on(ops.Conv, ops.MatMul)
def _product(w: OnnxWriter, node: Node) -> None:
    """A bias on a grid goes into the product's own node, where runtimes look for it."""
    op, rank, user = node.op, node.output.rank, node.output.sole_user
    if node.output.dtype != F32 or op.x_zero or op.w_zero:
        raise Unsupported("it is quantised already; give the float model, or use `nncore deploy --quantize`")
    order = _channels_first(rank) if isinstance(op, ops.Conv) else plain_order(rank)
    operands = [w.name(node.inputs[0], order), _weights(w, node, order)]
    biased = argument(0, F32) + argument(1, F32)
    takes_bias = (isinstance(op, ops.Conv) or rank == 2) and user is not None and isinstance(user.op, ops.Map)
    bias = user.inputs[1] if user and takes_bias and without_clamps(user.op.expression)[0] is biased else None
    stored = constant_of(source_of(bias)) if bias and isinstance(bias.op, Dequantize) else None
    if bias and stored is not None:
        grid = Grid.of(I32, bias.op.grid.scale.ravel())
        operands.append(w.mark("DequantizeLinear", stored.ravel(), grid, (0,)))
    if isinstance(op, ops.Conv):
        name = w.emit("Conv", *operands, group=op.groups, **_geometry(op.windows))
    else:
        name = w.emit("MatMul" if stored is None else "Gemm", *operands)
    if user and stored is not None:
        clamps = user.op.expression.rewrite(lambda part: argument(0, F32) if part is biased else part)
        w.define(user.output, write_expression(w.emit, clamps, [name]), order)
    else:
        w.define(node.output, name, order)


@WRITERS.on(ops.Pool)
def _pool(w: OnnxWriter, node: Node) -> None:
    """ONNX pools all but the first two axes, so two that pass through go first; or two new ones."""
    op, (x,) = node.op, node.inputs
    still = [axis for axis, window in enumerate(op.windows) if window == Window()]
    front = (still[0], still[-1]) if len(still) > 1 and x.rank > 2 else ()
    order = (*front, *(axis for axis in range(x.rank) if axis not in front))
    windows = [op.windows[axis] for axis in order[len(front) :]]
    if op.how not in ("max", "add") or x.dtype != F32 or len(windows) > 3:
        refuse(w, node)
    name = w.name(x, order) if front else w.prepared(x, order, "Unsqueeze", [0, 1])
    if op.how == "max":
        name = w.emit("MaxPool", name, **_geometry(windows))
    else:
        name = w.emit("AveragePool", name, count_include_pad=1, **_geometry(windows))
        name = w.emit("Mul", name, np.prod(_numbers(window.size for window in windows), dtype=F32))
    w.define(node.output, name if front else w.emit("Squeeze", name, [0, 1]), order)


def _widened(w: OnnxWriter, x: Value, dtype: Any, order: WrittenOrder | None = None) -> str:
    name = w.name(x, order)
    return name if x.dtype == dtype else w.emit("Cast", name, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


@WRITERS.on(ops.Reduce)
def _reduce(w: OnnxWriter, node: Node) -> None:
    op, order = node.op, w.order(node.inputs[0])
    op_type = {"add": "ReduceSum", "mul": "ReduceProd", "max": "ReduceMax", "min": "ReduceMin"}[op.how]
    name = w.emit(op_type, _widened(w, node.inputs[0], op.dtype, order), [order.index(axis) for axis in op.axes])
    w.define(node.output, name, order)


@WRITERS.on(ops.Cumulate)
def _cumulate(w: OnnxWriter, node: Node) -> None:
    if node.op.how != "add":
        refuse(w, node)
    w.define(node.output, w.emit("CumSum", w.name(node.inputs[0]), np.int64(node.op.axis)))


@WRITERS.on(ops.Sort)
def _sort(w: OnnxWriter, node: Node) -> None:
    op, x = node.op, w.name(node.inputs[0])
    if op.count == 1:
        places = w.emit("ArgMax" if op.descending else "ArgMin", x, axis=op.axis)
    else:
        places = w.many("TopK", 2, x, [op.count], axis=op.axis, largest=int(op.descending))[1]
    w.define(node.output, w.emit("Cast", places, to=TensorProto.INT32))


@WRITERS.on(ops.Reshape)
def _reshape(w: OnnxWriter, node: Node) -> None:
    w.define(node.output, w.emit("Reshape", w.name(node.inputs[0]), node.output.type.fixed, allowzero=1))


@WRITERS.on(ops.View)
def _view(w: OnnxWriter, node: Node) -> None:
    (x,), source = node.inputs, w.order(node.inputs[0])
    order = tuple(node.op.order.index(axis) for axis in source)
    picks = [node.op.picks[axis] for axis in order]
    ends = [pick.start + (pick.size * pick.step if pick.step else 1) for pick in picks]
    ends = [end if end >= 0 else -(2**62) for end in ends]  # -1 would count from the end
    bounds = [pick.start for pick in picks], ends, plain_order(x.rank), [pick.step or 1 for pick in picks]
    if all(pick.step for pick in picks):
        name = w.emit("Slice", w.name(x, source), *bounds)
    else:
        name = w.emit("Expand", w.prepared(x, source, "Slice", *bounds), [pick.size for pick in picks])
    w.define(node.output, name, order)


@WRITERS.on(ops.Pad)
def _pad(w: OnnxWriter, node: Node) -> None:
    order = w.order(node.inputs[0])
    widths = [node.op.widths[axis][side] for side in range(2) for axis in order]
    w.define(node.output, w.emit("Pad", w.name(node.inputs[0], order), widths, node.op.fill.value), order)


@WRITERS.on(ops.Concat)
def _concat(w: OnnxWriter, node: Node) -> None:
    order = w.order(node.inputs[0])
    w.define(
        node.output, w.emit("Concat", *(w.name(x, order) for x in node.inputs), axis=order.index(node.op.axis)), order
    )


@WRITERS.on(ops.Gather)
def _gather(w: OnnxWriter, node: Node) -> None:
    (x, indices), axis, shape = node.inputs, node.op.axis, node.output.type.fixed
    places = _widened(w, indices, I64)
    if indices.type.size == shape[axis] and indices.shape[axis] == shape[axis]:
        name = w.emit("Gather", w.name(x), w.emit("Reshape", places, [shape[axis]]), axis=axis)
    else:
        data = w.emit("Expand", w.name(x), [*shape[:axis], 1, *shape[axis + 1 :]])
        name = w.emit("GatherElements", data, w.emit("Expand", places, shape), axis=axis)
    w.define(node.output, name)


@WRITERS.on(ops.Scatter)
def _scatter(w: OnnxWriter, node: Node) -> None:
    x, indices, updates = node.inputs
    places = w.emit("Expand", _widened(w, indices, I64), updates.type.fixed)
    name = w.emit(
        "ScatterElements", w.name(x), places, w.name(updates), axis=node.op.axis, reduction=node.op.how or "none"
    )
    w.define(node.output, name)


@WRITERS.on(ops.Fourier)
def _fourier(w: OnnxWriter, node: Node) -> None:
    op, x = node.op, node.inputs[0]
    if x.dtype.kind != "f":
        return refuse(w, node)
    name = w.name(x)
    if op.real and op.inverse:
        # Few runtimes take half a spectrum, so each bin also stands for its mirror image, and the rest are zeros.
        bins = np.arange(op.length // 2 + 1)[:, None]
        name = w.emit("Mul", name, np.where(2 * bins % op.length == 0, 1, 2).astype(x.dtype))
        name = w.emit("Pad", name, [*[0] * (2 * x.rank - 2), op.length - len(bins), 0])
    name = w.emit("DFT", name, "", np.int64(-2), inverse=int(op.inverse), onesided=int(op.real and not op.inverse))
    if op.inverse:
        name = w.emit("Mul", name, np.asarray(op.length, x.dtype))
    w.define(node.output, w.emit("Slice", name, [0], [1], [-1]) if op.real and op.inverse else name)


@WRITERS.on(ops.Call)
def _composite(w: OnnxWriter, node: Node) -> None:
    op, (x, *_), attributes = node.op, node.inputs, dict(node.op.attributes)
    axes: Any = attributes.get("axes") or (attributes.get("axis"),)
    order = (*(axis for axis in w.order(x) if axis not in axes), *axes)
    if op.name in ("softmax", "log_softmax"):
        name = w.emit("Softmax" if op.name == "softmax" else "LogSoftmax", w.name(x, order), axis=-1)
    elif op.name in ("layer_norm", "rms_norm"):
        ones = np.ones([x.type.fixed[axis] for axis in axes], x.dtype)
        op_type = "LayerNormalization" if op.name == "layer_norm" else "RMSNormalization"
        name = w.emit(op_type, w.name(x, order), ones, axis=-len(axes), epsilon=attributes["epsilon"])
    else:
        return refuse(w, node)
    w.define(node.output, name, order)


@WRITERS.on(ops.Branch)
def _branch(w: OnnxWriter, node: Node) -> None:
    then, otherwise = (w.body(body, 0, operands) for body, operands in node.op.sides(node.inputs))
    names = w.many("If", len(node.outputs), w.name(node.inputs[0]), then_branch=then, else_branch=otherwise)
    for value, name in zip(node.outputs, names, strict=True):
        w.define(value, name)


@WRITERS.on(ops.Repeat)
def _repeat(w: OnnxWriter, node: Node) -> None:
    op, own = node.op, node.op.carried + node.op.scanned
    if op.conditional and (op.scanned or len(node.outputs) > op.carried or node.inputs[0].rank):
        refuse(w, node)
    body, operands = w.body(op.body, own, node.inputs[own:]), [w.name(x) for x in node.inputs[:own]]
    if op.scanned:
        names = w.many("Scan", len(node.outputs), *operands, body=body, num_scan_inputs=op.scanned)
    else:
        trip, flag, goes_on = itertools.islice(w.fresh, 3)
        body.node.append(helper.make_node("Identity", [body.output[0].name if op.conditional else flag], [goes_on]))
        body.input.insert(0, value_info(flag, BOOL, ()))
        body.input.insert(0, value_info(trip, I64, ()))
        body.output.insert(0, value_info(goes_on, BOOL, ()))
        trips = "" if op.trips is None else np.int64(op.trips)
        names = w.many("Loop", len(node.outputs), trips, operands[0] if op.conditional else "", *operands, body=body)
    for value, name in zip(node.outputs, names, strict=True):
        w.define(value, name)
