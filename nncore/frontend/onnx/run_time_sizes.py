"""Sizes and places that a run decides."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from nncore.frontend.options import by_input_name
from nncore.frontend.shared.extents import Extent
from nncore.golden import Golden
from nncore.ir import Array, Dim, Graph, Node, Value, symbol
from nncore.ir.types import is_integer
from nncore.ops import Builder, Concat, Map, Reshape, Sizes, View
from nncore.ops.known import Knowledge

if TYPE_CHECKING:
    from nncore.frontend.onnx.model import Model

_POLYNOMIAL = {"argument", "literal", "cast", "add", "sub", "mul", "neg"}
_LONGEST_SHAPE = 64


def sampled_size(b: Builder, model: Model, count: Value, what: str) -> Dim:
    """The size that `count` holds, where nothing bounds it."""
    if b.known(count) is not None:
        return b.dims(count)[0]
    most = sampled_capacity(b, model, count, what)
    return model.extents.new(b, b.map(lambda count: count.max(0), count), most)


def sampled_capacity(b: Builder, model: Model, count: Value, what: str) -> int:
    """The most that `count` holds on the user's samples. Without any, raises what it depends on."""
    inputs = {str(value.name): value for value in model.builder.graph.inputs}
    samples = by_input_name(model.options.bindings.samples, list(inputs))
    most = 0
    for arrays in list(zip(*samples.values(), strict=False)) or [()]:
        run = _SampleRun()
        run.same_as = b.knowledge.same_as
        for name, array in zip(samples, arrays, strict=False):
            run.values[inputs[name]] = np.asarray(array, inputs[name].dtype)
        found = run.of(count) if model.is_bound else None
        most = max(most, int((b.array(count, what) if found is None or found.dtype == object else found).item()))
    return most


class _SampleRun(Knowledge):
    """Also goes through loops and branches."""

    def _evaluate(self, node: Node, value: Value, operands: list[Any]) -> Array | None:
        if not node.op.bodies or not all(map(_can_run, node.op.bodies)) or any(x.dtype == object for x in operands):
            return super()._evaluate(node, value, operands)
        with np.errstate(all="ignore"):
            return Golden(node.graph).evaluate(node, operands)[value.index] if value.type.is_fixed else None


def _can_run(graph: Graph) -> bool:
    return all(
        not isinstance(node.op, Extent | Sizes)
        and all(value.type.is_fixed for value in node.outputs)
        and all(map(_can_run, node.op.bodies))
        for node in graph
    )


def constant_difference(b: Builder, first: Value, second: Value) -> int | None:
    """`first - second`, if that is one number whatever the run makes of them, as with `i + 4` and `i`."""
    knowledge, pending = Knowledge(), [first, second]
    knowledge.same_as = b.knowledge.same_as
    seen = set(pending)
    while pending:
        value = pending.pop()
        if not (value.type.is_fixed and value.type.size <= _LONGEST_SHAPE):
            return None
        sources = _exact_sources(value, knowledge)
        if b.known(value) is not None:
            knowledge.values[value] = b.known(value)
        elif sources:
            pending += [source for source in sources if source not in seen]
            seen.update(sources)
        else:
            names = [symbol(f"{len(knowledge.values)}.{index}") for index in range(int(value.type.size))]
            knowledge.values[value] = np.array(names, object).reshape(value.type.fixed)
    ends = knowledge.of(first), knowledge.of(second)
    difference = None if ends[0] is None or ends[1] is None else ends[0].item() - ends[1].item()
    return difference if isinstance(difference, int) else None


def _exact_sources(value: Value, knowledge: Knowledge) -> tuple[Value, ...]:
    """What `value` is made from, if by steps that hold for symbols of any sign."""
    if value.producer is None:
        return (knowledge.same_as[value],) if value in knowledge.same_as else ()
    op, sources = value.op, value.producer.inputs
    polynomial = isinstance(op, Map) and all(
        part.name in _POLYNOMIAL and is_integer(part.dtype) for part in op.expression.walk()
    )
    small = all(source.type.is_fixed and source.type.size <= _LONGEST_SHAPE for source in sources)
    return sources if small and (polynomial or isinstance(op, Concat | Reshape | View)) else ()
