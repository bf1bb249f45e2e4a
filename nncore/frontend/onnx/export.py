"""Writes a graph with `Quantize` and `Dequantize` marks as a standard QDQ model.

Each tensor is written in the order of axes in which it arises, and is transposed only for a reader that needs
another. So a chain of convolutions stays channels-first, as runtimes expect it.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from nncore import ops
from nncore.errors import Error, Unsupported
from nncore.frontend.onnx.export_scalars import write_expression
from nncore.frontend.onnx.model import nested_nodes
from nncore.frontend.onnx.quantized import FIXED_POINT
from nncore.integer import Dequantize, Grid, Quantize
from nncore.integer.linear import without_clamps
from nncore.ir import Array, Graph, Node, Value
from nncore.ir.types import BOOL, F32, I32, I64
from nncore.ops import Pick, Window, constant_of
from nncore.ops.scalar import argument

Order: TypeAlias = tuple[int, ...]
"""For each axis as written, the axis of the value."""
_writers: ops.ByOp[Callable[[_Writer, Node], None]] = ops.ByOp()


def export_onnx(graph: Graph) -> ModelProto:
    ports = graph.interface
    if len(graph.outputs) != len(ports.outputs):
        raise Unsupported("an output's size depends on data, which cannot be written; use `nncore deploy --quantize`")
    taken = {port.name for port in (*ports.inputs, *ports.outputs)}
    writer = _Writer(name for name in map("t{}".format, itertools.count()) if name not in taken)
    names = [port.name for port in ports.inputs]
    proto = writer.graph(graph, names, [port.name for port in ports.outputs], len(names))
    opset = 23 if any(node.op_type == "RMSNormalization" for node in nested_nodes(proto.node)) else 21
    model = helper.make_model(
        proto, opset_imports=[helper.make_opsetid("", opset)], ir_version=10, producer_name="nncore"
    )
    helper.set_model_props(model, dict([FIXED_POINT]))
    return model


def _plain(rank: int) -> Order:
    return tuple(range(rank))


def _channels_first(rank: int) -> Order:
    return 0, rank - 1, *range(1, rank - 1)


def _is_transpose(value: Value) -> bool:
    if not isinstance(value.op, ops.View):
        return False
    return sorted(value.op.picks) == [Pick(axis, size) for axis, size in enumerate(_source(value).shape)]


def _source(value: Value) -> Value:
    assert value.producer is not None
    return value.producer.inputs[0]


class _Writer:
    def __init__(self, fresh: Iterator[str]) -> None:
        self.fresh = fresh
        self.nodes: list[NodeProto] = []
        self.tensors: list[TensorProto] = []
        self.written: dict[Value, dict[Order, str]] = {}
        self.label = ""

    def graph(self, graph: Graph, inputs: Sequence[str], outputs: Sequence[str], declared: int) -> GraphProto:
        """Only the first `declared` inputs are parameters; the others are names from outside."""
        for value, name in zip(graph.inputs, inputs, strict=True):
            self.define(value, name)
        for node in graph:
            self.label = node.origin.name if node.origin else ""
            if node.outputs and (node.outputs[0] in self.written or _is_transpose(node.outputs[0])):
                continue
            try:
                (_writers.get(node.op) or _refuse)(self, node)
            except Error as error:
                raise (error.within(str(node.origin)) if node.origin else error) from None
        for value, name in zip(graph.outputs, outputs, strict=True):
            if (source := self.name(value)) != name:
                self.nodes.append(helper.make_node("Identity", [source], [name]))
        ends = zip(inputs[:declared], graph.inputs, strict=False), zip(outputs, graph.outputs, strict=True)
        taken, given = ([_info(name, value.dtype, value.type.fixed) for name, value in side] for side in ends)
        return helper.make_graph(self.nodes, next(self.fresh), taken, given, initializer=self.tensors)

    def body(self, graph: Graph, own: int, outer: Sequence[Value]) -> GraphProto:
        inputs = [*itertools.islice(self.fresh, own), *map(self.name, outer)]
        return _Writer(self.fresh).graph(graph, inputs, list(itertools.islice(self.fresh, len(graph.outputs))), own)

    def define(self, value: Value, name: str, order: Order | None = None) -> None:
        self.written[value] = {_plain(value.rank) if order is None else order: name}

    def many(self, op_type: str, count: int, *inputs: Any, **attributes: Any) -> list[str]:
        """Inputs that are not names become initialisers."""
        outputs = list(itertools.islice(self.fresh, count))
        names = [each if isinstance(each, str) else self._tensor(each) for each in inputs]
        self.nodes.append(helper.make_node(op_type, names, outputs, f"{self.label}/{outputs[0]}", **attributes))
        return outputs

    def emit(self, op_type: str, *inputs: Any, **attributes: Any) -> str:
        return self.many(op_type, 1, *inputs, **attributes)[0]

    def _tensor(self, array: Any) -> str:
        stored = np.asarray(array, I64) if isinstance(array, list | tuple) else np.asarray(array)
        self.tensors.append(numpy_helper.from_array(stored, next(self.fresh)))
        return str(self.tensors[-1].name)

    def order(self, value: Value) -> Order:
        """The order in which the value is at hand."""
        if value in self.written:
            return next(iter(self.written[value]))
        if _is_transpose(value):
            return tuple(value.op.order.index(axis) for axis in self.order(_source(value)))
        return self.order(_source(value)) if isinstance(value.op, Dequantize) else _plain(value.rank)

    def name(self, value: Value, order: Order | None = None) -> str:
        order = _plain(value.rank) if order is None else order
        if order not in self.written.get(value, {}):
            if (array := constant_of(value)) is not None:
                name = self._tensor(array.transpose(order))
            elif _is_transpose(value):
                return self.name(_source(value), tuple(value.op.order[axis] for axis in order))
            elif isinstance(value.op, Dequantize):
                return self.mark("DequantizeLinear", self.name(_source(value), order), value.op.grid, order)
            else:
                known, source = next(iter(self.written[value].items()))
                name = self.emit("Transpose", source, perm=[known.index(axis) for axis in order])
            self.written.setdefault(value, {})[order] = name
        return self.written[value][order]

    def prepared(self, x: Value, order: Order, op_type: str, *inputs: Any) -> str:
        """A move that no `QuantizeLinear` follows is made on the integers, or ONNX Runtime would add a faulty one."""
        if isinstance(x.op, Dequantize) and x.op.grid.is_uniform:
            return self.mark(
                "DequantizeLinear", self.emit(op_type, self.name(_source(x), order), *inputs), x.op.grid, ()
            )
        return self.emit(op_type, self.name(x, order), *inputs)

    def mark(self, op_type: str, x: str | Array, grid: Grid, order: Order) -> str:
        if grid.is_uniform:
            return self.emit(op_type, x, grid.scale, grid.zero.astype(grid.dtype))
        zeros = np.full(grid.scale.size, grid.zero).astype(grid.dtype)
        return self.emit(op_type, x, grid.scale.ravel(), zeros, axis=order.index(int(np.argmax(grid.scale.shape))))


def _info(name: str, dtype: Any, shape: Sequence[int]) -> Any:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)


def _numbers(dims: Iterable[Any]) -> list[int]:
    return [operator.index(dim) for dim in dims]


def _refuse(w: _Writer, node: Node) -> None:
    what = (
        "state that outlives a run" if isinstance(node.op, ops.ReadState | ops.WriteState) else f"this {node.op.kind}"
    )
    raise Unsupported(f"{what} cannot be written as ONNX; use `nncore deploy --quantize`")


@_writers.on(ops.Constant, Dequantize, ops.Check)
def _when_read(w: _Writer, node: Node) -> None:
    """Each reader has these written in the order that it needs. A check has no result."""


@_writers.on(ops.Iota)
def _iota(w: _Writer, node: Node) -> None:
    w.define(node.output, w.emit("Identity", node.op.reference()))


@_writers.on(Quantize)
def _quantize(w: _Writer, node: Node) -> None:
    order = w.order(node.inputs[0])
    w.define(node.output, w.mark("QuantizeLinear", w.name(node.inputs[0], order), node.op.grid, order), order)


@_writers.on(ops.Map)
def _map(w: _Writer, node: Node) -> None:
    order = w.order(max(node.inputs, key=lambda x: (constant_of(x) is None, operator.index(x.type.size))))
    name = write_expression(w.emit, node.op.expression, [w.name(x, order) for x in node.inputs])
    read = [node.inputs[part.detail].type.fixed for part in node.op.expression.walk() if part.name == "argument"]
    if np.broadcast_shapes(*read) != node.output.shape:
        name = w.emit("Expand", name, [node.output.shape[axis] for axis in order])
    w.define(node.output, name, order)


def _geometry(windows: Sequence[Window]) -> dict[str, list[int]]:
    size, stride, dilation, before, after = map(_numbers, zip(*windows, strict=True))
    return {"kernel_shape": size, "strides": stride, "dilations": dilation, "pads": before + after}


def _weights(w: _Writer, node: Node, order: Order) -> str:
    """ONNX Runtime takes a scale for each column only from a plain matrix."""
    weights = node.inputs[1]
    stored = constant_of(_source(weights)) if isinstance(weights.op, Dequantize) else None
    if stored is None or isinstance(node.op, ops.Conv) or any(size != 1 for size in stored.shape[:-2]):
        return w.name(weights, order)
    grid = weights.op.grid
    grid = Grid.of(grid.dtype, grid.scale.reshape(grid.scale.shape[-2:]), grid.zero)
    return w.mark("DequantizeLinear", stored.reshape(stored.shape[-2:]), grid, _plain(2))


@_writers.on(ops.Conv, ops.MatMul)
def _product(w: _Writer, node: Node) -> None:
    """A bias on a grid goes into the product's own node, where runtimes look for it."""
    op, rank, user = node.op, node.output.rank, node.output.sole_user
    if node.output.dtype != F32 or op.x_zero or op.w_zero:
        raise Unsupported("it is quantised already; give the float model, or use `nncore deploy --quantize`")
    order = _channels_first(rank) if isinstance(op, ops.Conv) else _plain(rank)
    operands = [w.name(node.inputs[0], order), _weights(w, node, order)]
    biased = argument(0, F32) + argument(1, F32)
    takes_bias = (isinstance(op, ops.Conv) or rank == 2) and user is not None and isinstance(user.op, ops.Map)
    bias = user.inputs[1] if user and takes_bias and without_clamps(user.op.expression)[0] is biased else None
    stored = constant_of(_source(bias)) if bias and isinstance(bias.op, Dequantize) else None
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


@_writers.on(ops.Pool)
def _pool(w: _Writer, node: Node) -> None:
    """ONNX pools all but the first two axes, so two that pass through go first; or two new ones."""
    op, (x,) = node.op, node.inputs
    still = [axis for axis, window in enumerate(op.windows) if window == Window()]
    front = (still[0], still[-1]) if len(still) > 1 and x.rank > 2 else ()
    order = (*front, *(axis for axis in range(x.rank) if axis not in front))
    windows = [op.windows[axis] for axis in order[len(front) :]]
    if op.how not in ("max", "add") or x.dtype != F32 or len(windows) > 3:
        _refuse(w, node)
    name = w.name(x, order) if front else w.prepared(x, order, "Unsqueeze", [0, 1])
    if op.how == "max":
        name = w.emit("MaxPool", name, **_geometry(windows))
    else:
        name = w.emit("AveragePool", name, count_include_pad=1, **_geometry(windows))
        name = w.emit("Mul", name, np.prod(_numbers(window.size for window in windows), dtype=F32))
    w.define(node.output, name if front else w.emit("Squeeze", name, [0, 1]), order)


def _widened(w: _Writer, x: Value, dtype: Any, order: Order | None = None) -> str:
    name = w.name(x, order)
    return name if x.dtype == dtype else w.emit("Cast", name, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


@_writers.on(ops.Reduce)
def _reduce(w: _Writer, node: Node) -> None:
    op, order = node.op, w.order(node.inputs[0])
    op_type = {"add": "ReduceSum", "mul": "ReduceProd", "max": "ReduceMax", "min": "ReduceMin"}[op.how]
    name = w.emit(op_type, _widened(w, node.inputs[0], op.dtype, order), [order.index(axis) for axis in op.axes])
    w.define(node.output, name, order)


@_writers.on(ops.Cumulate)
def _cumulate(w: _Writer, node: Node) -> None:
    if node.op.how != "add":
        _refuse(w, node)
    w.define(node.output, w.emit("CumSum", w.name(node.inputs[0]), np.int64(node.op.axis)))


@_writers.on(ops.Sort)
def _sort(w: _Writer, node: Node) -> None:
    op, x = node.op, w.name(node.inputs[0])
    if op.count == 1:
        places = w.emit("ArgMax" if op.descending else "ArgMin", x, axis=op.axis)
    else:
        places = w.many("TopK", 2, x, [op.count], axis=op.axis, largest=int(op.descending))[1]
    w.define(node.output, w.emit("Cast", places, to=TensorProto.INT32))


@_writers.on(ops.Reshape)
def _reshape(w: _Writer, node: Node) -> None:
    w.define(node.output, w.emit("Reshape", w.name(node.inputs[0]), node.output.type.fixed, allowzero=1))


@_writers.on(ops.View)
def _view(w: _Writer, node: Node) -> None:
    (x,), source = node.inputs, w.order(node.inputs[0])
    order = tuple(node.op.order.index(axis) for axis in source)
    picks = [node.op.picks[axis] for axis in order]
    ends = [pick.start + (pick.size * pick.step if pick.step else 1) for pick in picks]
    ends = [end if end >= 0 else -(2**62) for end in ends]  # -1 would count from the end
    bounds = [pick.start for pick in picks], ends, _plain(x.rank), [pick.step or 1 for pick in picks]
    if all(pick.step for pick in picks):
        name = w.emit("Slice", w.name(x, source), *bounds)
    else:
        name = w.emit("Expand", w.prepared(x, source, "Slice", *bounds), [pick.size for pick in picks])
    w.define(node.output, name, order)


@_writers.on(ops.Pad)
def _pad(w: _Writer, node: Node) -> None:
    order = w.order(node.inputs[0])
    widths = [node.op.widths[axis][side] for side in range(2) for axis in order]
    w.define(node.output, w.emit("Pad", w.name(node.inputs[0], order), widths, node.op.fill.value), order)


@_writers.on(ops.Concat)
def _concat(w: _Writer, node: Node) -> None:
    order = w.order(node.inputs[0])
    w.define(
        node.output, w.emit("Concat", *(w.name(x, order) for x in node.inputs), axis=order.index(node.op.axis)), order
    )


@_writers.on(ops.Gather)
def _gather(w: _Writer, node: Node) -> None:
    (x, indices), axis, shape = node.inputs, node.op.axis, node.output.type.fixed
    places = _widened(w, indices, I64)
    if indices.type.size == shape[axis] and indices.shape[axis] == shape[axis]:
        name = w.emit("Gather", w.name(x), w.emit("Reshape", places, [shape[axis]]), axis=axis)
    else:
        data = w.emit("Expand", w.name(x), [*shape[:axis], 1, *shape[axis + 1 :]])
        name = w.emit("GatherElements", data, w.emit("Expand", places, shape), axis=axis)
    w.define(node.output, name)


@_writers.on(ops.Scatter)
def _scatter(w: _Writer, node: Node) -> None:
    x, indices, updates = node.inputs
    places = w.emit("Expand", _widened(w, indices, I64), updates.type.fixed)
    name = w.emit(
        "ScatterElements", w.name(x), places, w.name(updates), axis=node.op.axis, reduction=node.op.how or "none"
    )
    w.define(node.output, name)


@_writers.on(ops.Call)
def _composite(w: _Writer, node: Node) -> None:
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
        return _refuse(w, node)
    w.define(node.output, name, order)


@_writers.on(ops.Branch)
def _branch(w: _Writer, node: Node) -> None:
    split = 1 + len(node.op.then.inputs)
    then, otherwise = w.body(node.op.then, 0, node.inputs[1:split]), w.body(node.op.otherwise, 0, node.inputs[split:])
    names = w.many("If", len(node.outputs), w.name(node.inputs[0]), then_branch=then, else_branch=otherwise)
    for value, name in zip(node.outputs, names, strict=True):
        w.define(value, name)


@_writers.on(ops.Repeat)
def _repeat(w: _Writer, node: Node) -> None:
    op, own = node.op, node.op.carried + node.op.scanned
    if op.conditional and (op.scanned or len(node.outputs) > op.carried or node.inputs[0].rank):
        _refuse(w, node)
    body, operands = w.body(op.body, own, node.inputs[own:]), [w.name(x) for x in node.inputs[:own]]
    if op.scanned:
        names = w.many("Scan", len(node.outputs), *operands, body=body, num_scan_inputs=op.scanned)
    else:
        trip, flag, goes_on = itertools.islice(w.fresh, 3)
        body.node.append(helper.make_node("Identity", [body.output[0].name if op.conditional else flag], [goes_on]))
        body.input.insert(0, _info(flag, BOOL, ()))
        body.input.insert(0, _info(trip, I64, ()))
        body.output.insert(0, _info(goes_on, BOOL, ()))
        trips = "" if op.trips is None else np.int64(op.trips)
        names = w.many("Loop", len(node.outputs), trips, operands[0] if op.conditional else "", *operands, body=body)
    for value, name in zip(node.outputs, names, strict=True):
        w.define(value, name)
