"""Lays a graph with lengths out for their bounds, so that the planner and the emitter see only numbers.

Each tensor gets room for the most that it may hold, and each layer with an open shape becomes one `AtLengths`.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nncore.errors import CannotStayOpen, Error
from nncore.ir import Dim, Expr, Graph, Lengths, Node, Shape, Type, Value
from nncore.ir.dims import bounds, limited_symbols, product, symbol, symbols
from nncore.ir.types import I32, row_major_strides
from nncore.limits import MOST_TENSOR_BYTES, check_bytes
from nncore.ops import (
    Admit,
    Append,
    AtLengths,
    Branch,
    Builder,
    Concat,
    Constant,
    Extent,
    History,
    MatMul,
    Op,
    Pad,
    Pick,
    ReadState,
    Repeat,
    Reshape,
    Sizes,
    Variable,
    View,
    WriteState,
    constant_of,
)
from nncore.ops.base import is_open
from nncore.ops.scalar import literal
from nncore.target import Layer, Target
from nncore.transform.lengths.layers import loop_over_large_layers, open_layers
from nncore.transform.lengths.loops import counted_repeat
from nncore.transform.lengths.rules import arrange_caches
from nncore.user.ports import output_ports


def laid_out_for_bounds(graph: Graph, target: Target) -> Graph:
    """`graph` has been prepared for its target, and may be changed."""
    assert graph.interface.lengths
    arrange_caches(graph)
    if target.levels and not target.levels.memories[1].addressable:
        loop_over_large_layers(graph, (target.levels.memories[0].size or 0) // 2)
    return _BoundWriter(graph.interface.lengths).finished(graph)


def room_for(x: Type) -> Type:
    result = Type(x.dtype, _room(x.shape))
    check_bytes(f"at the greatest lengths, a tensor of {x}", result.nbytes, MOST_TENSOR_BYTES)
    return result


class _BoundWriter:
    def __init__(self, lengths: Lengths) -> None:
        self.b, self.lengths = Builder(), lengths
        self.twins: dict[Value, Value] = {}
        self.caches: set[Value] = set()
        """The twins that have the strides of their bound."""
        self.names = tuple(each.name for each in lengths.stated)
        self.counts: Value

    def finished(self, graph: Graph) -> Graph:
        b, stated = self.b, self.lengths.stated
        self.twins |= {x: b.graph.add_input(room_for(x.type), x.name) for x in graph.inputs}
        variable = Variable("lengths", np.array([0 if each.grows else each.most for each in stated], I32))
        self.counts = b.add(Admit(self.lengths), b.add(ReadState(variable)))
        self._copy(graph)
        b.origin = None
        outputs = [self._shaped(y, room_for(y.type).shape) for y in graph.outputs]
        ports = list(output_ports(graph))
        shapes = tuple(y.shape for y in graph.outputs[: len(ports)])
        for position, shape in enumerate(shapes):
            if symbols(shape):
                ports[position] = replace(ports[position], real_shape=len(outputs))
                outputs.append(self._sizes(shape))
        if self.lengths.growing:
            b.node(
                WriteState(variable), self._sizes([symbol(each.name, (0, each.most)) + each.step for each in stated])
            )
        result = b.finish(*outputs, self.counts)  # the lengths are checked even if nothing reads them
        lengths = replace(self.lengths, variable=variable, outputs=shapes)
        result.interface = replace(graph.interface, outputs=tuple(ports), lengths=lengths)
        return result

    def _copy(self, graph: Graph) -> None:
        chains = {layer.nodes[-1]: layer.nodes for layer in open_layers(graph)}
        taken = {node for chain in chains.values() for node in chain}
        for node in graph:
            if node in chains or node not in taken:
                chain = chains.get(node, (node,))
                self.b.origin = chain[0].origin
                try:
                    self.twins |= zip(node.outputs, self._results(chain), strict=True)
                except Error as error:
                    raise error.within(chain[0].origin) from None

    def _results(self, chain: tuple[Node, ...]) -> Sequence[Value]:
        b, node = self.b, chain[0]
        if isinstance(node.op, Extent):
            order = {each.name: each for each in self.lengths.each}
            if b.graph is not self.counts.graph or node.op.name not in order:  # the body may have been inlined
                raise CannotStayOpen("a size inside a branch or a loop depends on data", self.names)
            self.names += (node.op.name,)
            known = replace(self.lengths, each=tuple(order[name] for name in self.names))
            self.counts = b.add(Admit(known), self.counts, self.twins[node.inputs[0]])
            return ()
        if not is_open(node):
            results = b.node(node.op, *(self._shaped(x, x.shape) for x in node.inputs)).outputs
            for old, new in zip(node.outputs, results, strict=True):
                new.name = old.name
            return results
        dims = [dim for x in (*node.inputs, *node.outputs) for dim in x.shape]
        if symbols(dims) - (limited_symbols(dims).keys() & set(self.names)):
            raise CannotStayOpen("a branch decides one of its sizes", self.names)
        match node.op:
            case Reshape() if constant_of(node.inputs[0]) is None:
                return [self._dense(node.inputs[0])]
            case View() if constant_of(node.inputs[0]) is None and (start := _dense_start(node)) is not None:
                flat = b.reshape(self._dense(node.inputs[0]), [-1])
                return [b.slice(flat, 0, start, None)]
            case Append():
                return [self._appended(node)]
            case Repeat():
                return self._repeated(node)
            case Branch():
                return self._branched(node)
            case History() | WriteState():
                raise CannotStayOpen(f"a {node.op.kind} needs fixed shapes", symbols(dims))
        return [self._layer(Layer(chain))]

    def _layer(self, layer: Layer) -> Value:
        body, operands, caches = Graph(), [], dict[int, Shape]()
        slots = [body.add_input(x.type) for x in layer.inputs]
        for slot, x in enumerate(layer.inputs):
            if isinstance(x.op, Constant):
                slots[slot] = body.add(x.op).output
            stays = self.twins[x] in self.caches and isinstance(layer.op, MatMul) and slot == 1
            caches |= {slot: self.twins[x].shape} if stays else {}
            operands.append(self.twins[x] if stays else self._dense(x))
        inner, taken = dict[Value, Value](), iter(slots)
        for node in layer.nodes:
            inner[node.output] = body.add_copy(node, [inner.get(x) or next(taken) for x in node.inputs]).output
        body.outputs = [inner[layer.output]]
        return self.b.add(AtLengths(body, self.names, room_for(layer.output.type), caches), *operands, self.counts)

    def _single(
        self, op: Op, types: Sequence[Type], operands: Sequence[Value], result: Type | None = None, **fields: Any
    ) -> Value:
        body = Graph()
        body.outputs = body.add(op, list(map(body.add_input, types)), self.b.origin).outputs
        at_lengths = AtLengths(body, self.names, result or room_for(body.outputs[0].type), **fields)
        return self.b.add(at_lengths, *operands, self.counts)

    def _sizes(self, dims: Sequence[Dim]) -> Value:
        return self._single(Sizes(tuple(dims), I32), [], [])

    def _dense(self, x: Value) -> Value:
        if (twin := self.twins[x]) not in self.caches:
            return twin
        whole = View(tuple(Pick(axis, size) for axis, size in enumerate(x.shape)))
        return self._single(whole, [twin.type], [twin])

    def _shaped(self, x: Value, shape: Shape) -> Value:
        """A twin may have the room of what it was reshaped from."""
        b, twin, size = self.b, self._dense(x), math.prod(shape)
        if twin.type.size < size:
            return self._single(Reshape(x.shape), [x.type], [twin], Type(x.dtype, shape))
        return b.reshape(twin if twin.type.size == size else b.pick(b.reshape(twin, [-1]), 0, 0, size), shape)

    def _appended(self, node: Node) -> Value:
        op, (rows,), room = node.op, node.inputs, room_for(node.output.type)
        cache = self.b.add(ReadState(Variable(op.name, np.zeros(room.fixed, room.dtype), needs_reset=False)))
        held = Type(rows.dtype, tuple(op.held if axis == op.axis else size for axis, size in enumerate(rows.shape)))
        operands = cache, self._dense(rows)
        result = self._single(Concat(op.axis), [held, rows.type], operands, caches={0: room.shape}, appends=True)
        self.caches.add(result)
        return result

    def _inside(self, b: Builder, body: Graph, operands: Sequence[Value], shapes: Sequence[Shape]) -> list[Value]:
        """Adds a body with `b`, and gives its results at the room of these shapes."""
        inner = copy.copy(self)
        inner.b, inner.twins = b, dict(zip(body.inputs, operands, strict=True))
        inner._copy(body)
        return [inner._shaped(y, _room(shape)) for y, shape in zip(body.outputs, shapes, strict=True)]

    def _branched(self, node: Node) -> Sequence[Value]:
        shapes = [y.shape for y in node.outputs]
        then, otherwise = ((body, list(map(self._dense, operands))) for body, operands in node.op.sides(node.inputs))
        return self.b.branch(
            self._shaped(node.inputs[0], ()),
            lambda b: self._inside(b, *then, shapes),
            lambda b: self._inside(b, *otherwise, shapes),
        )

    def _repeated(self, node: Node) -> Sequence[Value]:
        """The loop stops after the real number of trips. It takes and gives rows with the room of their bound."""
        b, op = self.b, node.op
        starts, scans = node.inputs[: op.carried], node.inputs[op.carried :][: op.scanned]
        most = None if op.trips is None else bounds(op.trips)[1]
        carried, scanned = [self._shaped(x, _room(x.shape)) for x in starts], [self._spread(x, most) for x in scans]
        invariant = list(map(self._dense, node.inputs[op.carried + op.scanned :]))
        shapes = [*(x.shape for x in starts), *(y.shape for y in op.body.outputs[op.carried :])]

        def body(b: Builder, *inputs: Value) -> list[Value]:
            return self._inside(b, op.body, [*inputs, *invariant], shapes)

        if isinstance(op.trips, Expr):
            trips = b.reshape(self._sizes([op.trips]), [])
            results = counted_repeat(
                b, body, most, carried, scanned, op.conditional, lambda b, trip: b.apply("lt", trip, trips)
            )
        else:
            results = b.repeat(body, most, carried, scanned, op.conditional)
        stacks = zip(results[op.carried :], node.outputs[op.carried :], strict=True)
        return [*results[: op.carried], *(self._packed(twin, y) for twin, y in stacks)]

    def _spread(self, x: Value, count: int | None) -> Value:
        """With `count` rows, each at its room."""
        assert count is not None
        rows, size, room = x.shape[0], product(x.shape[1:]), _room(x.shape[1:])
        if size == math.prod(room):
            return self._shaped(x, (count, *room))
        padding = Pad(((0, 0), (0, math.prod(room) - size)), literal(0, x.dtype))
        return self._single(padding, [Type(x.dtype, (rows, size))], [self._dense(x)], Type(x.dtype, (count, *room)))

    def _packed(self, stack: Value, y: Value) -> Value:
        rows, size, room = y.shape[0], product(y.shape[1:]), product(stack.shape[1:])
        view = View((Pick(0, rows), Pick(1, size)))
        return stack if size == room else self._single(view, [Type(y.dtype, (rows, room))], [stack])


def _room(shape: Shape) -> tuple[int, ...]:
    return tuple(max(bounds(dim)[1], 0) for dim in shape)


def _dense_start(node: Node) -> int | None:
    """If a view is one unbroken run of its operand that always starts at the same element: that element."""
    strides, picks = row_major_strides(node.inputs[0].shape), node.op.picks
    own = zip(picks, row_major_strides(node.output.shape), strict=True)
    start = sum(pick.start * strides[pick.source] for pick in picks)
    is_dense = all(pick.size == 1 or pick.step * strides[pick.source] == stride for pick, stride in own)
    return start if is_dense and isinstance(start, int) else None
