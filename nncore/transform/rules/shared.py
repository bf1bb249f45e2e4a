"""What rules on several subjects ask of values, and do with bodies."""

from __future__ import annotations

from collections.abc import Iterable

from nncore.ir import Graph, Node, Value
from nncore.ops import Constant, Pick, Reshape


def varying_inputs(node: Node) -> list[Value]:
    return [x for x in node.inputs if type(x.op) is not Constant]


def before_reshapes(value: Value) -> Value:
    while value.producer and type(value.op) is Reshape:
        value = value.producer.inputs[0]
    return value


def repeats(picks: Iterable[Pick]) -> bool:
    return any(pick.step == 0 and pick.size != 1 for pick in picks)


def without_repeats(picks: Iterable[Pick]) -> list[Pick]:
    return [Pick(pick.source, 1, pick.start) if pick.step == 0 else pick for pick in picks]


def copy_node(node: Node, graph: Graph, twins: dict[Value, Value]) -> None:
    """It reads the twins of its operands, and its results join `twins`."""
    twins |= zip(node.outputs, graph.add_copy(node, [twins[x] for x in node.inputs]).outputs, strict=True)
