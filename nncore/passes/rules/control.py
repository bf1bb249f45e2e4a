"""Loops, branches and calls."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from nncore.ir import Graph, Node, Value
from nncore.ops import (
    Branch,
    Builder,
    Call,
    Check,
    Constant,
    Gather,
    History,
    ReadState,
    Repeat,
    Scatter,
    Variable,
    View,
    WriteState,
    constant_of,
)
from nncore.passes.rewriter import Editor, Replacement, copy_into, rule
from nncore.target import Declined, Layer


@rule(Call)
def inline_unclaimed(b: Editor, node: Node) -> Replacement:
    assert b.context is not None
    for kernel in b.context.target.kernels:
        if Call in kernel.ops and not isinstance(kernel.generate(Layer((node,)), b.context), Declined):
            return None
    return b.inline(node.op.body, node.inputs)


@rule(Call)
def inline_constant_call(b: Editor, node: Node) -> Replacement:
    return b.inline(node.op.body, node.inputs) if all(type(x.op) is Constant for x in node.inputs) else None


@rule(History)
def shift_short_history(b: Editor, node: Node) -> Replacement:
    """Moving a few rows costs less than a buffer to slide in. Memory levels need every tensor in a fixed place."""
    (x,), op = node.inputs, node.op
    if op.depth > 2 * x.shape[0] and not (b.context and b.context.target.levels):
        return None
    variable = Variable(op.buffer.name, op.buffer.initial[: op.depth])
    rows = b.concat([b.add(ReadState(variable)), x], 0)
    b.node(WriteState(variable), b.pick(rows, 0, x.shape[0], op.depth))
    return rows


@rule(Branch)
def take_known_branch(b: Editor, node: Node) -> Replacement:
    condition, split = constant_of(node.inputs[0]), 1 + len(node.op.then.inputs)
    if condition is None:
        return None
    if condition.item():
        return b.inline(node.op.then, node.inputs[1:split])
    return b.inline(node.op.otherwise, node.inputs[split:])


@rule(Repeat)
def inline_single_trip(b: Editor, node: Node) -> Replacement:
    op = node.op
    if op.trips != 1 or op.conditional:
        return None
    operands = [b.squeeze(x, 0) if 0 <= slot - op.carried < op.scanned else x for slot, x in enumerate(node.inputs)]
    results = b.inline(op.body, operands)
    return [*results[: op.carried], *(b.unsqueeze(row, 0) for row in results[op.carried :])]


def _trimmed(body: Graph, operands: Sequence[Value], first: int, results: Sequence[int]) -> tuple[Graph, list[Value]]:
    """The body with only these results. From input `first` on, constants move inside, and what is unread goes."""
    inner, outside = Builder(), []
    inputs: list[Value] = []
    for slot, (parameter, operand) in enumerate(zip(body.inputs, operands, strict=True)):
        if slot >= first and (type(operand.op) is Constant or not parameter.use_count):
            inputs.append(inner.add(operand.op) if parameter.use_count else parameter)
        else:
            inputs.append(inner.graph.add_input(parameter.type, parameter.name))
            outside.append(operand)
    outputs = copy_into(inner, body, inputs)
    return inner.finish(*(outputs[index] for index in results)), outside


def _has_spare(parameters: Sequence[Value], operands: Sequence[Value]) -> bool:
    return any(not x.use_count or type(y.op) is Constant for x, y in zip(parameters, operands, strict=True))


@rule(Repeat)
def trim_loop(b: Editor, node: Node) -> Replacement:
    op, first = node.op, node.op.carried + node.op.scanned
    kept = [value for value in node.outputs if value.index < op.carried or value.use_count]
    if len(kept) == len(node.outputs) and not _has_spare(op.body.inputs[first:], node.inputs[first:]):
        return None
    body, operands = _trimmed(op.body, node.inputs, first, [value.index for value in kept])
    return dict(zip(kept, b.node(dataclasses.replace(op, body=body), *operands).outputs, strict=True))


@rule(Branch)
def trim_branch(b: Editor, node: Node) -> Replacement:
    op, split = node.op, 1 + len(node.op.then.inputs)
    kept = [value for value in node.outputs if value.use_count]
    if len(kept) == len(node.outputs) and not _has_spare([*op.then.inputs, *op.otherwise.inputs], node.inputs[1:]):
        return None
    results = [value.index for value in kept]
    then, first = _trimmed(op.then, node.inputs[1:split], 0, results)
    otherwise, second = _trimmed(op.otherwise, node.inputs[split:], 0, results)
    return dict(zip(kept, b.node(Branch(then, otherwise), node.inputs[0], *first, *second).outputs, strict=True))


@rule(Repeat)
def hoist_invariants(b: Editor, node: Node) -> Replacement:
    """What is the same on every trip is computed once, in front of the loop."""
    op, first = node.op, node.op.carried + node.op.scanned
    outer = dict(zip(op.body.inputs[first:], node.inputs[first:], strict=True))
    unchanged = zip(op.body.inputs[: op.carried], op.body.outputs, node.inputs, strict=False)
    outer |= {before: start for before, after, start in unchanged if before is after}
    surely_runs = not op.conditional and op.trips != 0
    hoisted = set()
    for each in op.body:
        may_fail = isinstance(each.op, Gather | Scatter | Check) or each.op.bodies
        repeats = isinstance(each.op, View) and any(pick.step == 0 for pick in each.op.picks)
        if not any(x in outer for x in each.inputs) or not each.outputs or repeats or (may_fail and not surely_runs):
            continue
        if all(x in outer or type(x.op) is Constant for x in each.inputs):
            b.origin = each.origin
            twin = b.node(each.op, *(outer.get(x) or b.add(x.op) for x in each.inputs))
            outer |= zip(each.outputs, twin.outputs, strict=True)
            hoisted.add(each)
    if not hoisted:
        return None
    body, extra = Graph(), []
    inner = {value: body.add_input(value.type, value.name) for value in op.body.inputs}
    for each in op.body:
        if each in hoisted:
            inner |= {value: body.add_input(value.type, value.name) for value in each.outputs}
            extra += [outer[value] for value in each.outputs]
        else:
            inner |= zip(each.outputs, body.add_copy(each, [inner[x] for x in each.inputs]).outputs, strict=True)
    body.outputs = [inner[value] for value in op.body.outputs]
    body.remove_unused()
    return b.at(node).node(dataclasses.replace(op, body=body), *node.inputs, *extra).outputs
