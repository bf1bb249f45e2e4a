"""Sizes and places that a run decides."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from nncore.errors import NeedsValue
from nncore.frontend.options import by_input_name
from nncore.ir import Dim, Value, symbol
from nncore.ir.types import is_integer
from nncore.ops import Builder, Concat, Map, Reshape, View
from nncore.ops.known import Knowledge

if TYPE_CHECKING:
    from nncore.frontend.onnx.model import Model

_POLYNOMIAL = {"argument", "literal", "cast", "add", "sub", "mul", "neg"}
_LONGEST_SHAPE = 64


def sampled_size(b: Builder, model: Model, count: Value, what: str) -> Dim:
    """The size that `count` holds, where nothing bounds it. The user's samples then set its capacity."""
    try:
        return b.dims(count, what)[0]
    except NeedsValue:
        most = _largest_on_samples(b, model, count)
        if most is None:
            raise
    return model.extents.new(b, b.map(lambda count: count.max(0), count), most)


def _largest_on_samples(b: Builder, model: Model, count: Value) -> int | None:
    inputs = {str(value.name): value for value in model.builder.graph.inputs}
    samples = by_input_name(model.options.bindings.samples, list(inputs))
    found = []
    for arrays in zip(*samples.values(), strict=False):
        knowledge = Knowledge()
        knowledge.same_as = b.knowledge.same_as
        knowledge.values = {
            inputs[name]: np.asarray(a, inputs[name].dtype) for name, a in zip(samples, arrays, strict=True)
        }
        found.append(knowledge.of(count))
    if not found or any(each is None or each.dtype == object for each in found):
        return None
    return max(0, *(int(each.item()) for each in found if each is not None))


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
