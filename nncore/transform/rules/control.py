"""Loops, branches and calls."""

from __future__ import annotations

import dataclasses
from collections.abc import Container, Iterable, Sequence

from nncore.ir import Graph, Node, Value
from nncore.ir.types import I32, I64
from nncore.ops import (
    Branch,
    Call,
    Check,
    Constant,
    Gather,
    History,
    Map,
    ReadState,
    Repeat,
    Scatter,
    Variable,
    View,
    WriteState,
    constant_of,
)
from nncore.ops.base import is_open
from nncore.ops.scalar import argument
from nncore.target import Declined, Layer
from nncore.transform.rewriter import Editor, Replacement, rule
from nncore.transform.rules.claims import is_claimed_by_core
from nncore.transform.rules.shared import before_reshapes, copy_node


@rule(Call)
def inline_unclaimed(b: Editor, node: Node) -> Replacement:
    assert b.context is not None
    for kernel in () if is_open(node) else b.context.target.kernels:
        if Call in kernel.ops and not isinstance(kernel.generate(Layer((node,)), b.context), Declined):
            return None
    return None if is_claimed_by_core(node, b.context.target) else b.inline(node.op.body, node.inputs)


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
    condition = constant_of(node.inputs[0])
    return None if condition is None else b.inline(*node.op.sides(node.inputs)[not condition.item()])


@rule(Repeat)
def inline_single_trip(b: Editor, node: Node) -> Replacement:
    op = node.op
    if op.trips != 1 or op.conditional:
        return None
    operands = [b.squeeze(x, 0) if 0 <= slot - op.carried < op.scanned else x for slot, x in enumerate(node.inputs)]
    results = b.inline(op.body, operands)
    return [*results[: op.carried], *(b.unsqueeze(row, 0) for row in results[op.carried :])]


def _trimmed(
    body: Graph, operands: Sequence[Value], first: int, results: Sequence[Value], needed: Container[Value]
) -> tuple[Graph, list[Value]]:
    """The body with only these results and the inputs that they need. From input `first` on, constants move inside."""
    inner, outside = Graph(), []
    twins: dict[Value, Value] = {}
    for parameter, operand in zip(body.inputs, operands, strict=True):
        if parameter in needed and parameter.index >= first and type(operand.op) is Constant:
            twins[parameter] = inner.add(operand.op).output
        elif parameter in needed:
            twins[parameter] = inner.add_input(parameter.type, parameter.name)
            outside.append(operand)
    for node in body:
        if not node.outputs or any(y in needed for y in node.outputs):
            copy_node(node, inner, twins)
    inner.outputs = [twins[value] for value in results]
    return inner, outside


def _needed(body: Graph, wanted: Iterable[Value], carried: int = 0) -> set[Value]:
    """What the wanted values and the checks are computed from, on this trip or on earlier ones."""
    pending, needed = [*wanted, *(x for node in body if not node.outputs for x in node.inputs)], set()
    while pending:
        value = pending.pop()
        if value not in needed:
            needed.add(value)
            pending += value.producer.inputs if value.producer else body.outputs[:carried][value.index :][:1]
    return needed


def _has_spare(body: Graph, operands: Sequence[Value], first: int, needed: Container[Value]) -> bool:
    return any(x not in needed for x in body.inputs) or any(type(x.op) is Constant for x in operands[first:])


@rule(Repeat)
def trim_loop(b: Editor, node: Node) -> Replacement:
    op, first, inputs, results = node.op, node.op.carried + node.op.scanned, node.op.body.inputs, node.op.body.outputs
    read = [y.index for y in node.outputs if y.use_count or (op.conditional and not y.index)]
    needed = _needed(op.body, [(inputs if index < op.carried else results)[index] for index in read], op.carried)
    kept = [y for y in node.outputs if (inputs[y.index] in needed if y.index < op.carried else y.use_count)]
    if len(kept) == len(node.outputs) and not _has_spare(op.body, node.inputs, first, needed):
        return None
    body, operands = _trimmed(op.body, node.inputs, first, [results[y.index] for y in kept], needed)
    carried, scanned = (sum(x in needed for x in part) for part in (inputs[: op.carried], inputs[op.carried : first]))
    loop = b.node(dataclasses.replace(op, body=body, carried=carried, scanned=scanned), *operands)
    return dict(zip(kept, loop.outputs, strict=True))


@rule(Branch)
def trim_branch(b: Editor, node: Node) -> Replacement:
    kept = [y for y in node.outputs if y.use_count]
    spare, sides = len(kept) < len(node.outputs), []
    for body, operands in node.op.sides(node.inputs):
        results = [body.outputs[y.index] for y in kept]
        sides.append((body, operands, 0, results, needed := _needed(body, results)))
        spare |= _has_spare(body, operands, 0, needed)
    if not spare:
        return None
    (then, first), (otherwise, second) = (_trimmed(*side) for side in sides)
    return dict(zip(kept, b.node(Branch(then, otherwise), node.inputs[0], *first, *second).outputs, strict=True))


def _counts_from(loop: Node, index: Value) -> int | None:
    """Where a value of the body starts, if it is a carried counter that rises by 1."""
    index = before_reshapes(index)
    if index.producer or index.index >= loop.op.carried or index.type.size != 1 or index.dtype not in (I32, I64):
        return None
    start, step = constant_of(loop.inputs[index.index]), loop.op.body.outputs[index.index].producer
    rises = step is not None and step.inputs == (index,) and step.op == Map(argument(0, index.dtype) + 1)
    return start.item() if rises and start is not None else None


@rule(Repeat)
def scan_by_counter(b: Editor, node: Node) -> Replacement:
    """A loop that looks up row after row of a tensor scans it."""
    op, first = node.op, node.op.carried + node.op.scanned
    for lookup in () if op.conditional else op.body:
        if type(lookup.op) is not Gather or lookup.inputs[0].producer or lookup.inputs[0].index < first:
            continue
        table, axis, start = node.inputs[lookup.inputs[0].index], lookup.op.axis, _counts_from(node, lookup.inputs[1])
        if start is None or not 0 <= start <= table.shape[axis] - op.trips:
            continue
        rows = b.unsqueeze(b.move_axis(b.pick(table, axis, start, op.trips), axis, 0), axis + 1)
        body, types = Graph(), [x.type for x in op.body.inputs]
        inputs = [body.add_input(each) for each in (*types[:first], lookup.output.type, *types[first:])]
        twins = dict(zip([*op.body.inputs[:first], lookup.output, *op.body.inputs[first:]], inputs, strict=True))
        for each in (each for each in op.body if each is not lookup):
            copy_node(each, body, twins)
        body.outputs = [twins[y] for y in op.body.outputs]
        scan = dataclasses.replace(op, body=body, scanned=op.scanned + 1)
        return b.node(scan, *node.inputs[:first], rows, *node.inputs[first:]).outputs
    return None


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
            copy_node(each, body, inner)
    body.outputs = [inner[value] for value in op.body.outputs]
    body.remove_unused()
    return b.at(node).node(dataclasses.replace(op, body=body), *node.inputs, *extra).outputs
