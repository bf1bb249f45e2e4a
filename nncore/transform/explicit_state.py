"""Keeps inside a model the state that it was exported to hand back and forth."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from nncore.errors import UsageError
from nncore.ir import Graph, Node, Value
from nncore.ir.dims import symbols
from nncore.ir.lengths import name_of
from nncore.ops import Append, Builder, Concat, ReadState, Variable, WriteState
from nncore.user.ports import input_ports, output_ports


def growing_axis(x: Value, y: Value) -> int | None:
    """The open axis along which the output `y` is the input `x` and something more, if it is just that."""
    node = y.producer
    if node is None or not isinstance(node.op, Concat) or len(node.inputs) != 2 or node.inputs[0] is not x:
        return None
    return node.op.axis if name_of(x.shape[node.op.axis]) else None


def _cache_joins(graph: Graph, pairs: Mapping[int, int], names: Sequence[str]) -> dict[Node, Append]:
    joins = {}
    for source, target in pairs.items():
        x, y, name = graph.inputs[target], graph.outputs[source], names[target]
        axis, node = growing_axis(x, y), y.producer
        if axis is None or node is None or x.use_count > 1 or symbols(x.shape) != {str(x.shape[axis])}:
            raise UsageError(
                f"--state: {name!r} is {x.type}, and only a state that the model just appends to may have a length; "
                "give its size with --dim NAME=N"
            )
        joins[node] = Append(name, axis, x.shape[axis])
    steps = {(op.held, node.inputs[1].shape[op.axis]) for node, op in joins.items()}
    if len(steps) > len(dict(steps)):
        raise UsageError("--state: caches of one length must grow alike")
    return joins


def keep_state(graph: Graph, pairs: Mapping[int, int], notes: Sequence[str] = ()) -> Graph:
    """A copy without these outputs and inputs, by position: each output is its input on the next run.

    One of a fixed shape starts at the real value 0. One with a length is a cache, which starts empty.
    """
    known, b = graph.interface, Builder()
    inputs, outputs = input_ports(graph), output_ports(graph)
    variables, caches = {}, {y: x for y, x in pairs.items() if not graph.inputs[x].type.is_fixed}
    if caches:
        graph = graph.copy()
        graph.remove_unused()
    joins = _cache_joins(graph, caches, [port.name for port in inputs])
    for source, target in pairs.items():
        x, y, port, result = graph.inputs[target], graph.outputs[source], inputs[target], outputs[source]
        if list(pairs.values()).count(target) > 1:
            raise UsageError(f"--state names the input {port.name!r} twice")
        if x.dtype != y.dtype or (y.type.is_fixed and y.type.size != x.type.size) or result.real_shape is not None:
            raise UsageError(
                f"--state: the output {result.name!r} is {y.type}, but the input {port.name!r} is {x.type}"
            )
        if (port.scale, port.zero_point) != (result.scale, result.zero_point):
            raise UsageError(f"--state: {result.name!r} and {port.name!r} are quantised differently")
        if source not in caches:
            variables[target] = Variable(port.name, np.full(x.type.fixed, port.zero_point, x.dtype))
    if len(pairs) == len(outputs):
        raise UsageError("--state leaves the model without an output")
    twins = {x: b.graph.add_input(x.type, x.name) for x in graph.inputs if x.index not in pairs.values()}
    twins |= {graph.inputs[target]: b.add(ReadState(variable)) for target, variable in variables.items()}
    for node in graph:
        operands = [twins[x] for x in node.inputs[node in joins :]]
        twins |= zip(node.outputs, b.graph.add_copy(node, operands, op=joins.get(node)).outputs, strict=True)
    results = [twins[y] for y in graph.outputs]
    for source, target in pairs.items():
        if source not in caches:
            b.node(WriteState(variables[target]), b.reshape(results[source], graph.inputs[target].shape))
    kept = [position for position in range(len(results)) if position not in pairs]
    twin = b.finish(*(results[position] for position in kept))
    twin.interface = dataclasses.replace(
        known,
        inputs=tuple(port for position, port in enumerate(inputs) if position not in pairs.values()),
        outputs=tuple(
            port if port.real_shape is None else dataclasses.replace(port, real_shape=kept.index(port.real_shape))
            for position, port in enumerate(outputs)
            if position not in pairs
        ),
        notes=(*known.notes, *notes),
        reload=known.reload and (lambda bindings: keep_state(known.reload(bindings), pairs, notes)),  # type: ignore[misc]
    )
    return twin
