"""Adds the copies without which some values could not have a place in the arena."""

from __future__ import annotations

from nncore.ir import Graph, Node, Value
from nncore.ops import Branch, Constant, History, Map, ReadState, Repeat, Reshape, View, WriteState
from nncore.ops.scalar import argument


def isolate(graph: Graph) -> Graph:
    """A copy in which no two nodes share a body, and no result is a constant or a view of storage about to change."""
    graph = _own_bodies(graph)
    for slot, value in enumerate(graph.outputs):
        if isinstance(value.op, Constant) or isinstance(_viewed(value).op, ReadState | History):
            _copy_operand(graph.sink, slot)
    for node in graph:
        if isinstance(node.op, WriteState):
            source = _viewed(node.inputs[0]).op
            if isinstance(source, ReadState) and source.variable is not node.op.variable:
                _copy_operand(node, 0)
    return graph


def shared_operands(node: Node) -> list[tuple[Value, Value]]:
    """Each input of a body that is simply one of the node's operands, with that operand."""
    if isinstance(node.op, Branch):
        return list(zip([*node.op.then.inputs, *node.op.otherwise.inputs], node.inputs[1:], strict=True))
    first = node.op.carried + node.op.scanned
    return list(zip(node.op.body.inputs[first:], node.inputs[first:], strict=True))


def _own_bodies(graph: Graph) -> Graph:
    graph = graph.copy(change=lambda op: op.with_bodies(_own_bodies) if isinstance(op, Repeat | Branch) else op)
    _prepare_bodies(graph)
    return graph


def _prepare_bodies(graph: Graph) -> None:
    for node in graph:
        if not isinstance(node.op, Repeat | Branch):
            continue
        for inner, outer in shared_operands(node):
            if isinstance(outer.op, Constant) and inner.use_count:
                body = inner.graph
                inner.replace_uses(body.add(outer.op, (), None, next(iter(body), None)).output)
                _prepare_bodies(body)
        if isinstance(node.op, Repeat):
            body, carried = node.op.body, node.op.carried
            for slot, value in enumerate(body.outputs[:carried]):
                source = _viewed(value)
                if source.producer is None and source.index < carried and source.index != slot:
                    _copy_operand(body.sink, slot)


def _viewed(value: Value) -> Value:
    while value.producer is not None and isinstance(value.op, Reshape | View):
        value = value.producer.inputs[0]
    return value


def _copy_operand(node: Node, slot: int) -> None:
    value = node.inputs[slot]
    origin = value.producer.origin if value.producer else None
    node.set_input(slot, node.graph.add(Map(argument(0, value.dtype)), [value], origin, node).output)
