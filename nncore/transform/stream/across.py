"""Nodes that treat every frame alike. An op's access map tells whether it does, and where the axis comes out."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress

from nncore.errors import Unsupported
from nncore.ir import Array, Node, Type, Value
from nncore.ir.access import Index, Loop
from nncore.ir.streaming import length_at
from nncore.ops import Builder, Call, Conv, Gather, Pick, Reshape, Scatter, View
from nncore.transform.broadcasting import compact
from nncore.transform.stream.flow import Clock, Flow, Needs, NeedsAxis, require_multiple
from nncore.transform.stream.patterns import Pattern, find_pattern, pulse_of
from nncore.transform.stream.walk import HANDLERS, Result, Walk


def _sole_loop(index: Index | None) -> Loop | None:
    terms = [] if index is None or index.offset != 0 else [term for term in index.terms if term[0].size != 1]
    return terms[0][0] if len(terms) == 1 and terms[0][1] == 1 else None


def aligned(walk: Walk, flows: Sequence[Flow], at_least: int = 0) -> list[Flow]:
    """Where branches join, the early ones wait for the latest."""
    first = flows[0]
    for x in flows[1:]:
        if (x.frames, x.outer) != (first.frames, first.outer):
            raise NeedsAxis("it joins streams of different rates, which --shape or --inputs can set")
        walk.probe.steady(x.length - first.length, "the difference between its operands' lengths")
    delay = max(at_least, *(x.delay for x in flows))
    return [walk.clock.delayed(x, delay) for x in flows]


def _known_sequence(walk: Walk, value: Value, rows: Array, like: Flow) -> Pattern | Flow:
    """A table is cheapest. But its last rows may depend on the length, and rows that never repeat fit in none."""
    if walk.probe.is_open:
        with suppress(NeedsAxis):
            if walk.ignores_length(value) and not (pattern := find_pattern(rows)).tail:
                return pattern
        with suppress(NeedsAxis):
            return walk.computed(value)
        walk.probe.keep_remainder()
    pattern = find_pattern(rows)
    if pattern.head or pattern.tail:
        walk.probe.steady(like.leftover, "its last window")
    return pattern


def across(walk: Walk, node: Node) -> Sequence[Result]:
    op, flows = node.op, {slot: walk.flows[x] for slot, x in enumerate(node.inputs) if x in walk.flows}
    bound = op.bound(walk.probe.sizes)
    access = bound.access(*(Type(x.dtype, walk.shape(x)) for x in node.inputs))
    if access is None:
        raise NeedsAxis(f"a {op.kind} here takes the whole sequence at once")
    loops = {_sole_loop(access.reads[slot].index[x.axis]) for slot, x in flows.items()}
    if len(loops) > 1:
        raise NeedsAxis("it combines every frame with every other")
    loop = loops.pop()
    axis = next((axis for axis, index in enumerate(access.write.index) if loop and _sole_loop(index) is loop), None)
    if axis is None or (isinstance(op, Conv) and axis == node.output.rank - 1):
        few = bound.kind != "sort" or bound.count == 1
        raise NeedsAxis("it combines all the frames of the sequence", collapses=few and bound.kind != "scatter")
    if bound is not op and bound != op:
        raise NeedsAxis("it depends on the length of the sequence")

    sequences: dict[int, tuple[Array, int, Pattern]] = {}
    like = next(iter(flows.values()))
    for slot, (x, read) in enumerate(zip(node.inputs, access.reads, strict=True)):
        along = next((each for each, index in enumerate(read.index) if _sole_loop(index) is loop), None)
        if slot not in flows and along is not None:
            array = walk.known(x)
            if array is None or like.outer > 1:
                raise NeedsAxis(f"its operand {x.name or slot!r} spans the whole sequence, but is not streamed")
            found = _known_sequence(walk, x, array.swapaxes(0, along), like)
            if isinstance(found, Flow):
                flows[slot] = found
            else:
                sequences[slot] = array, along, found
    tail = max((pattern.tail for *_, pattern in sequences.values()), default=0)
    late = tail - length_at(like.length, 0) if tail else 0
    flows = dict(zip(flows, aligned(walk, list(flows.values()), late), strict=True))
    if isinstance(op, Gather | Scatter) and 1 in flows:  # garbage must not count as an index out of range
        flows[1] = walk.clock.masked(flows[1], 0, start=walk.clock.has_edges, end=False)

    like, operands = next(iter(flows.values())), []
    for slot, x in enumerate(node.inputs):
        if slot in sequences:
            array, along, pattern = sequences[slot]
            places = walk.b.full([like.frames if each == along else 1 for each in range(x.rank)], 0, x.dtype)
            operands.append(pulse_of(walk.clock, array, pattern, like.but(chunk=places, axis=along)))
        else:
            operands.append(flows[slot].chunk if slot in flows else walk.static(x))
    return [like.but(chunk=walk.b.add(op, *operands), axis=axis, key=None)]


@HANDLERS.on(Reshape)
def _reshape(walk: Walk, node: Node) -> Sequence[Result]:
    x, old, new = walk.flows[node.inputs[0]], walk.shape(node.inputs[0]), list(walk.shape(node.output))
    before = math.prod(old[: x.axis]) * x.outer
    axis = next((axis for axis in range(len(new)) if math.prod(new[: axis + 1]) > before), None)
    open_axes = [each for each, size in enumerate(node.output.shape) if not isinstance(size, int)]
    outer, rest = divmod(before, math.prod(new[:axis]))
    if axis is None or rest or new[axis] % outer or (walk.probe.is_open and open_axes != [axis]):
        raise NeedsAxis("it mixes the time axis up with another")
    frame, new_frame = math.prod(old[x.axis + 1 :]), math.prod(new[axis + 1 :])
    group = new_frame // math.gcd(frame, new_frame)
    require_multiple(x.frames, group)
    x = walk.clock.delayed(x, x.delay + -x.delay % group)
    new[axis] = outer * x.frames * frame // new_frame
    delay, length = x.delay * frame // new_frame, x.length * frame // new_frame
    key = x.key if frame == new_frame else None  # the same frames can share a history
    return [Flow(walk.b.reshape(x.chunk, new), axis, delay, length, key, outer)]


def viewed(walk: Walk, op: View, x: Flow) -> Flow:
    """The view on every axis but that of time."""
    picks = []
    for pick in op.picks:
        if pick.source == x.axis:
            picks.append(Pick(x.axis, x.chunk.shape[x.axis]))
        elif isinstance(pick.size, int) and isinstance(pick.start, int):
            picks.append(pick)
        else:
            raise NeedsAxis("it gives the sequence a second time axis")
    chunk = walk.b.view(x.chunk, picks)
    return x.but(chunk=chunk, axis=op.order.index(x.axis), key=x.key if chunk is x.chunk else None)


def _frame_by_frame(walk: Walk, b: Builder, body_inputs: Sequence[Value], operands: Sequence[Flow | Value]) -> Walk:
    """A walk inside a body, where there is no state."""
    clock = Clock(Builder(), walk.clock.pulse, Needs(), has_edges=True)
    inner = Walk(clock, walk.probe, across)
    clock.b = inner.b = b
    for value, operand in zip(body_inputs, operands, strict=True):
        if isinstance(operand, Flow):
            inner.flows[value] = operand
        else:
            inner.whole[value] = operand
    return inner


class _HasState(Exception):
    """A body needs more than the frames of one pulse."""


@HANDLERS.on(Call)
def _call(walk: Walk, node: Node) -> Sequence[Result]:
    """A call that works across time stays whole, for a target to claim. Any other is inlined."""
    op, streamed = node.op, [x for x in node.inputs if x in walk.flows]
    flows = dict(zip(streamed, aligned(walk, [walk.flows[x] for x in streamed]), strict=True))
    results: list[Flow] = []

    def body(b: Builder, *inputs: Value) -> list[Value]:
        operands = [flows[x].but(chunk=y) if x in flows else y for x, y in zip(node.inputs, inputs, strict=True)]
        inner = _frame_by_frame(walk, b, op.body.inputs, operands)
        inner.run(op.body)
        if inner.clock.effects or inner.collapsed or not all(y in inner.flows for y in op.body.outputs):
            raise _HasState
        results.extend(inner.flows[y] for y in op.body.outputs)
        return [y.chunk for y in results]

    try:
        chunks = [flows[x].chunk if x in flows else walk.static(x) for x in node.inputs]
        outputs = walk.b.call(op.name, body, *chunks, **dict(op.attributes))
    except (_HasState, NeedsAxis, Unsupported):
        walk.inline(node)
        return [None] * len(node.outputs)
    return [y.but(chunk=chunk, key=None) for y, chunk in zip(results, outputs, strict=True)]


def loop_across(walk: Walk, node: Node) -> Sequence[Result]:
    """A loop along some other axis, such as a recurrence over the bands of each frame."""
    op, first = node.op, node.op.carried + node.op.scanned
    streamed = [x for x in node.inputs if x in walk.flows]
    flows = dict(zip(streamed, aligned(walk, [walk.flows[x] for x in streamed]), strict=True))
    like = flows[streamed[0]]
    size = streamed[0].shape[like.axis]
    operands: list[Flow | Value] = []
    for slot, x in enumerate(node.inputs):
        array = walk.known(x) if slot < op.carried and size in x.shape else None
        if array is not None and compact(array).shape[axis := x.shape.index(size)] == 1:
            shape = [like.frames * like.outer if each == axis else n for each, n in enumerate(array.shape)]
            operands.append(like.but(chunk=walk.b.broadcast(walk.b.constant(compact(array)), shape), axis=axis, key=x))
        else:
            operands.append(flows.get(x) or walk.static(x))
    chunks = [x.chunk if isinstance(x, Flow) else x for x in operands]
    results: list[Flow | None] = []
    keeps_axis = any(size in y.shape for y in node.outputs if y.use_count)
    whole = NeedsAxis("each trip of its loop may read any frame of the sequence", collapses=not keeps_axis)

    def body(b: Builder, *inputs: Value) -> list[Value]:
        inside = [
            x.but(chunk=y, axis=x.axis - (op.carried <= slot < first)) if isinstance(x, Flow) else y
            for slot, (x, y) in enumerate(zip(operands, [*inputs, *chunks[first:]], strict=True))
        ]
        inner = _frame_by_frame(walk, b, op.body.inputs, inside)
        try:
            inner.run(op.body)
        except Unsupported:
            raise whole from None
        results.extend(inner.flows.get(y) for y in op.body.outputs)
        places = [
            [isinstance(x, Flow) and (x.axis, x.delay, x.outer) for x in side[: op.carried]]
            for side in (inside, results)
        ]
        if inner.clock.effects or inner.collapsed or inner.at_end or places[0] != places[1]:
            raise whole
        return [x.chunk if x else inner.static(y) for x, y in zip(results, op.body.outputs, strict=True)]

    trips = None if op.trips is None else walk.probe.steady(op.trips, "the count of its trips")
    outputs = walk.b.repeat(body, trips, chunks[: op.carried], chunks[op.carried : first], op.conditional)
    walk.whole |= {old: new for old, new, x in zip(node.outputs, outputs, results, strict=True) if x is None}
    return [
        x and x.but(chunk=y, axis=x.axis + (y.index >= op.carried), key=None)
        for x, y in zip(results, outputs, strict=True)
    ]
