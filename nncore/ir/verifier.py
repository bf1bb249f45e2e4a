"""Checks the invariants that the graph's own methods cannot keep cheaply."""

from __future__ import annotations

from nncore.ir.graph import Graph, Value


class BrokenGraph(AssertionError):
    """A pass or an importer has left the graph inconsistent."""


def verify(graph: Graph) -> None:
    """Every value is defined before it is used, has the type that its op infers, and lists exactly its uses."""
    readers: dict[Value, set[tuple[object, int]]] = {value: set() for value in graph.inputs}
    for node in [*graph, graph.sink]:
        for slot, value in enumerate(node.inputs):
            if value not in readers:
                raise BrokenGraph(f"{node} reads {value} before it is defined")
            readers[value].add((node, slot))
        if node is graph.sink:
            break
        if tuple(node.op.infer(*node.input_types)) != tuple(value.type for value in node.outputs):
            raise BrokenGraph(f"the results of {node} do not have the types that it infers")
        readers |= {value: set() for value in node.outputs}
        for body in node.op.bodies:
            verify(body)
    for value, expected in readers.items():
        if value.use_count != len(expected) or set(value.uses) != expected:
            raise BrokenGraph(f"the use-list of {value} disagrees with its readers")
