"""Sizes and places that a run decides."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from nncore.frontend.options import by_input_name
from nncore.frontend.shared.capacities import give_capacities
from nncore.golden import Golden
from nncore.ir import Dim, Graph, Value, symbol
from nncore.ir.types import is_integer
from nncore.ops import Builder, Concat, Map, Reshape, View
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
    graph = model.builder.graph
    names, bindings = [str(value.name) for value in graph.inputs], model.options.bindings
    given = by_input_name(bindings.samples, names)
    unsampled = [x for x, name in zip(graph.inputs, names, strict=True) if name not in given]
    if not model.is_bound or set(unsampled) & set(b.knowledge.roots(count)):
        return int(b.array(count, what).item())
    usual = {x.name: np.zeros(x.type.fixed) for x in unsampled} | by_input_name(bindings.values, names)
    rows = [usual | dict(zip(given, row, strict=True)) for row in zip(*given.values(), strict=False)] or [usual]
    samples = [[np.asarray(row[x.name], x.dtype) for x in graph.inputs] for row in rows]
    if count.graph is graph:
        golden = Golden(_up_to(count, model))
        return max(0, *(int(golden.run(*sample)[0].item()) for sample in samples))
    most = 0
    for sample in samples:  # inside a body, which cannot run before it is whole
        knowledge = Knowledge()
        knowledge.same_as, knowledge.values = b.knowledge.same_as, dict(zip(graph.inputs, sample, strict=True))
        found = knowledge.of(count)
        most = max(most, int((b.array(count, what) if found is None or found.dtype == object else found).item()))
    return most


def _up_to(value: Value, model: Model) -> Graph:
    """The part of the model that has been imported so far, with `value` as its output."""
    value.graph.outputs = [value]
    graph, value.graph.outputs = value.graph.copy(), []
    graph.remove_unused()
    return give_capacities(graph, model.extents) if model.extents.capacities else graph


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
