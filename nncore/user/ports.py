"""A graph's inputs and outputs as the user sees them. One that was built by hand has no ports of its own."""

from __future__ import annotations

from nncore.ir import Dim, Graph, Port


def input_ports(graph: Graph) -> tuple[Port, ...]:
    return graph.interface.inputs or tuple(Port(x.name or str(x.index)) for x in graph.inputs)


def output_ports(graph: Graph) -> tuple[Port, ...]:
    return graph.interface.outputs or tuple(Port(y.name or str(index)) for index, y in enumerate(graph.outputs))


def input_dims(graph: Graph) -> list[Dim]:
    """Of the inputs whose rank is known."""
    return [dim for x in graph.inputs for dim in x.type.dims or ()]
