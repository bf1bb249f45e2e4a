"""What a recurrent layer does before and after its state does not wait for it, and can take many steps at once."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from nncore.ir import Graph, Node, Value
from nncore.ops import Builder, Concat, Constant, Map, MatMul, Pick, Reduce, Repeat, Reshape, View
from nncore.transform.layers import Weights
from nncore.transform.rewriter import Editor, Replacement, copy_into, rule
from nncore.transform.rowwise import Rows, bytes_of, chain_to, compute_rows, exits_of, narrowing_steps
from nncore.transform.rules.shared import before_reshapes, copy_node, varying_inputs

BLOCK_LENGTHS = 4, 6, 5, 7, 9, 11, 13, 3, 2
"""Steps for one product, best first: enough to share each load of a weight, and few enough to keep the sums small."""
_SMALL_BYTES = 2048
"""Where RAM is scarce, the sums of all steps are kept only if they take no more, or if no block divides the steps."""
_LARGE_BYTES = 8192
"""Beyond this, products that no block can take stay in their loop."""


def _block_length(trips: int) -> int | None:
    return next((length for length in BLOCK_LENGTHS if trips % length == 0), None)


def _scanned(node: Node) -> slice:
    return slice(node.op.carried, node.op.carried + node.op.scanned)


def _loop_again(
    b: Builder, node: Node, scanned: dict[Value, Value], invariant: dict[Value, Value] | None = None
) -> Sequence[Value]:
    """The loop, in which values of the body are instead rows of other tensors, or other values on every trip."""
    op, old, first = node.op, node.op.body, _scanned(node).stop
    given = dict(zip(old.inputs, node.inputs, strict=True))
    scanned = {x: given[x] for x in old.inputs[_scanned(node)] if x not in (invariant or {})} | scanned
    operands = {x: given[x] for x in old.inputs[: op.carried]} | scanned
    operands |= {x: given[x] for x in old.inputs[first:]} | (invariant or {})
    body = Graph()
    twins = {x: body.add_input(x.type, x.name) for x in operands}
    for each in old:
        if not any(y in twins for y in each.outputs):
            copy_node(each, body, twins)
    body.outputs = [twins[y] for y in old.outputs]
    body.remove_unused()
    return b.node(dataclasses.replace(op, body=body, scanned=len(scanned)), *operands.values()).outputs


@rule(Repeat)
def scan_repeated_row(b: Editor, node: Node) -> Replacement:
    """A decoder that is fed one vector at every step has an invariant for an input."""
    for row, rows in zip(node.op.body.inputs[_scanned(node)], node.inputs[_scanned(node)], strict=True):
        chain = chain_to(Rows(rows, 0)) if node.op.trips > 1 else []
        op = chain[0].value.op if chain else None
        if type(op) is View and op.picks[chain[0].axis].step == 0:
            (value, axis), source = chain[0], chain[0].value.producer
            assert source is not None
            picks = [pick._replace(size=1, step=1) if each == axis else pick for each, pick in enumerate(op.picks)]
            twins = {value: b.view(source.inputs[0], picks)}
            compute_rows(b, chain[1:], twins, 1)
            return _loop_again(b, node, {}, {row: b.squeeze(twins[rows], 0)})
    return None


@rule(Repeat)
def hoist_input_products(b: Editor, node: Node) -> Replacement:
    op, context = node.op, b.context
    assert context is not None
    if op.conditional or op.trips < 2 or context.goal == "ram":
        return None
    stacks = dict(zip(op.body.inputs[_scanned(node)], node.inputs[_scanned(node)], strict=True))
    products = []
    for each in op.body:
        varying = varying_inputs(each)
        if varying and all(x in stacks for x in varying) and (stack := _on_all_trips(b, each, stacks)):
            stacks[each.output] = stack
            products += [each.output] * isinstance(each.op, MatMul)
    results = []
    for value in products:
        while value.sole_user and isinstance(value.sole_user.op, Map) and value.sole_user.output in stacks:
            value = value.sole_user.output
        results.append(value)
    too_large = sum(stacks[value].type.nbytes for value in results) > _LARGE_BYTES
    if not results or (context.target.chip.scarce_ram and too_large and not _block_length(op.trips)):
        return None
    return _loop_again(b.at(node), node, {value: stacks[value] for value in results})


def _on_all_trips(b: Builder, node: Node, stacks: dict[Value, Value]) -> Value | None:
    """The node's results on all trips, along a new first axis."""
    op, b.origin = node.op, node.origin
    x = next(stacks[x] for x in node.inputs if x in stacks)
    trips = x.shape[0]
    match op:
        case Map():
            return b.add(op, *(stacks.get(each) or b.unsqueeze(b.add(each.op), 0) for each in node.inputs))
        case Reshape():
            return b.reshape(x, [trips, *op.shape])
        case View():
            return b.view(x, [Pick(0, trips), *(pick._replace(source=pick.source + 1) for pick in op.picks)])
        case Reduce():
            return b.add(dataclasses.replace(op, axes=tuple(axis + 1 for axis in op.axes)), x)
        case MatMul() if Weights.of(node):
            return b.add(op, x, b.unsqueeze(b.add(node.inputs[1].op), 0))
    return None


@rule(Concat)
def batch_unrolled_steps(b: Editor, node: Node) -> Replacement:
    """An exporter may write a layer that is applied to every step once for each: Keras's TimeDistributed."""
    chains = [_own_chain(x) for x in node.inputs]
    if not any(isinstance(step.op, MatMul) for step in chains[0]) or not isinstance(chains[0][0].op, View):
        return None
    (cut, *steps), count = chains[0], len(chains)
    source, picks = cut.inputs[0], cut.op.picks
    axis = next((axis for axis, pick in enumerate(picks) if (pick.size, source.shape[pick.source]) == (1, count)), None)
    if axis is None or any(len(chain) != len(chains[0]) or chain[0].inputs[0] is not source for chain in chains):
        return None
    for index, (own_cut, *own_steps) in enumerate(chains):
        wanted = View((*picks[:axis], Pick(picks[axis].source, 1, index), *picks[axis + 1 :]))
        if own_cut.op != wanted or list(map(_recipe, own_steps)) != list(map(_recipe, steps)):
            return None
    rows = b.view(source, [*picks[:axis], Pick(picks[axis].source, count), *picks[axis + 1 :]])
    stacks = {cut.output: b.unsqueeze(b.move_axis(rows, axis, 0), axis + 1)}
    for step in steps:
        if (stack := _on_all_trips(b, step, stacks)) is None:
            return None
        stacks[step.output] = stack
    return b.at(node).reshape(b.move_axis(stacks[node.inputs[0]], 0, node.op.axis), node.output.shape)


def _own_chain(value: Value) -> list[Node]:
    """The nodes that make this value, and nothing else, from one that others read too."""
    chain: list[Node] = []
    while value.producer and value.use_count == 1 and len(value.producer.outputs) == 1:
        varying = varying_inputs(value.producer)
        if len(varying) != 1:
            break
        chain.insert(0, value.producer)
        (value,) = varying
    return chain


def _recipe(node: Node) -> list[object]:
    return [node.op, *(x.op if type(x.op) is Constant else None for x in node.inputs)]


@rule(View)
def keep_last_step(b: Editor, node: Node) -> Replacement:
    """A classifier that reads only a loop's last row needs no stack of all rows."""
    (x,), picks = node.inputs, node.op.picks
    for place, pick in enumerate(picks):
        if pick.size != 1 or not 0 < pick.start == x.shape[pick.source] - 1:
            continue
        (stack, axis), *steps = chain_to(Rows(x, pick.source))
        loop = stack.producer
        if loop is None or type(loop.op) is not Repeat or loop.op.conditional or axis or stack.index < loop.op.carried:
            continue
        if x.use_count > 1 or stack.use_count > 1:
            continue
        rows = list(map(before_reshapes, loop.op.body.outputs))
        if (slot := rows.index(rows[stack.index])) < loop.op.carried:
            twins = {stack: b.reshape(loop.outputs[slot], [1, *stack.shape[1:]])}
            compute_rows(b, steps, twins, 1)
            return b.view(twins[x], [*picks[:place], Pick(pick.source, 1), *picks[place + 1 :]])
    return None


@rule(Repeat)
def take_steps_in_blocks(b: Editor, node: Node) -> Replacement:
    """An outer loop computes the input products for a few steps, takes those steps, and narrows their results."""
    op, context = node.op, b.context
    assert context is not None
    if op.conditional or op.trips < 2:
        return None
    chains = [_from_narrower(Rows(x, 0)) for x in node.inputs[_scanned(node)]]
    stacks = [Rows(y, 0) for y in node.outputs[op.carried :]]
    after = [step for stack in stacks for step in _to_narrower(stack)]
    exits = exits_of([*stacks, *after])
    saved = bytes_of([chain[-1] for chain in chains if len(chain) > 1]) + bytes_of(stacks) - bytes_of(exits)
    length = 1 if context.goal == "ram" else _block_length(op.trips)
    if not length or length == op.trips or saved <= _SMALL_BYTES * (context.goal != "ram"):
        return None

    def block(b: Builder, *inputs: Value) -> Sequence[Value]:
        scanned = []
        for (first, *steps), rows in zip(chains, inputs[op.carried :], strict=True):
            twins = {first.value: b.move_axis(rows, 0, first.axis)}
            compute_rows(b, steps, twins, length)
            scanned.append(twins[(steps or [first])[-1].value])
        carried, invariant = inputs[: op.carried], node.inputs[_scanned(node).stop :]
        results = b.repeat(lambda b, *own: copy_into(b, op.body, [*own, *invariant]), length, carried, scanned)
        twins = dict(zip(node.outputs, results, strict=True))
        compute_rows(b, after, twins, length)
        return [*results[: op.carried], *(b.move_axis(twins[value], axis, 0) for value, axis in exits)]

    sources = [b.move_axis(first.value, first.axis, 0) for first, *_ in chains]
    blocks = [b.reshape(x, [op.trips // length, length, *x.shape[1:]]) for x in sources]
    results = b.repeat(block, op.trips // length, node.inputs[: op.carried], blocks)
    replacements = dict(zip(node.outputs[: op.carried], results, strict=False))
    for (value, axis), stack in zip(exits, results[op.carried :], strict=True):
        replacements[value] = b.move_axis(b.reshape(stack, [op.trips, *stack.shape[2:]]), 0, axis)
    return replacements


def _to_narrower(stack: Rows) -> list[Rows]:
    steps = narrowing_steps(stack)
    return steps if bytes_of(exits_of([stack, *steps])) < stack.value.type.nbytes else []


def _from_narrower(rows: Rows) -> list[Rows]:
    """The steps from the operand of the product that made these rows, if there is one and it widens them."""
    chain = chain_to(rows) if rows.value.use_count == 1 else [rows]
    products = [place for place, step in enumerate(chain) if place and isinstance(step.value.op, MatMul)]
    if not products or chain[products[-1] - 1].value.type.nbytes >= rows.value.type.nbytes:
        return [rows]
    return chain[products[-1] - 1 :]
