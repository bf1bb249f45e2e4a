"""Ops that work along the time axis: windows get their history, and recurrences their state."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nncore.ir import Array, Dim, Expr, Node, Value
from nncore.ir.dims import ceil_div
from nncore.ir.streaming import length_at
from nncore.ir.types import I32, I64
from nncore.ops import (
    Builder,
    Concat,
    Conv,
    Cumulate,
    Gather,
    Pad,
    Pick,
    Pool,
    Repeat,
    Reshape,
    Scalar,
    View,
    Window,
    WriteState,
    scalar,
)
from nncore.ops.reductions import neutral
from nncore.transform.broadcasting import compact, inverse
from nncore.transform.rewriter import copy_into
from nncore.transform.stream.across import aligned, loop_across, viewed
from nncore.transform.stream.flow import Flow, NeedsAxis, require_multiple
from nncore.transform.stream.patterns import Pattern, find_pattern, rearranged
from nncore.transform.stream.walk import HANDLERS, AtEnd, Result, Walk


def _first(walk: Walk, node: Node) -> Flow | None:
    """The first operand, if only that one streams."""
    return None if any(x in walk.flows for x in node.inputs[1:]) else walk.flows[node.inputs[0]]


def _unmixed(x: Flow) -> Flow:
    if x.outer > 1:
        raise NeedsAxis("it works along an axis in which time is merged with another")
    return x


def _widths(walk: Walk, before: Dim, after: Dim) -> tuple[int, int]:
    """Padding at the end may be the widest that any length needs, because the walk drops the frames in excess."""
    return walk.probe.steady(before, "its padding"), int(walk.probe.each(after, "its padding").max())


def _slid(walk: Walk, x: Flow, window: Window, fill: Any) -> Flow:
    """The frames that a window without padding reads for this run's results, with the timing of those."""
    clock, stride, reach = walk.clock, window.stride, walk.probe.steady(window.reach, "its window")
    before, after = _widths(walk, window.before, window.after)
    if before or after:
        clock.require_edges()
    require_multiple(_unmixed(x).frames, stride)
    x = clock.masked(x, fill, before > 0, after > 0)
    delay = max(int(ceil_div(x.delay + reach - before, stride)) - 1, 0)
    seen = clock.recent(x, delay * stride + before - x.delay, x.frames - stride + reach, fill if before else None)
    room = x.length + before + after - reach
    return Flow(seen, x.axis, delay, room // stride + 1, None, leftover=room % stride)


@HANDLERS.on(Conv, Pool)
def _windows(walk: Walk, node: Node) -> Sequence[Result] | None:
    op, x, b, first = node.op, _first(walk, node), walk.b, int(isinstance(node.op, Conv))
    if x is None or not 0 <= x.axis - first < len(op.windows) or op.windows[x.axis - first] == Window():
        return None
    if walk.shape(node.output)[x.axis] == 1:
        raise NeedsAxis("its window covers the whole sequence", collapses=True)
    window = op.windows[x.axis - first]
    seen = _slid(walk, x, window, op.x_zero if first else neutral(op.how, x.chunk.dtype))
    # With time outermost, the window lies in one piece in its history.
    order = (*range(first), x.axis, *(axis for axis in range(first, x.chunk.rank) if axis != x.axis))
    rest = [each for axis, each in enumerate(op.windows, first) if axis != x.axis]
    op = dataclasses.replace(op, windows=(window._replace(before=0, after=0), *rest))
    operands = [b.transpose(each, order) for each in (seen.chunk, *map(walk.static, node.inputs[1:]))]
    return [seen.but(chunk=b.transpose(b.add(op, *operands), inverse(order)))]


@HANDLERS.on(View)
def _view(walk: Walk, node: Node) -> Sequence[Result]:
    op, x = node.op, walk.flows[node.inputs[0]]
    pick, total = op.picks[op.order.index(x.axis)], node.inputs[0].shape[x.axis]
    if pick == Pick(x.axis, total):
        return [viewed(walk, op, x)]
    place = op.order.index(x.axis)
    if all(_only_pads(walk, node.output, user, place) for user, _ in node.output.uses):
        walk.edges.add(node.output)
        return [None]
    start, size, length = walk.probe.size(pick.start), walk.probe.size(pick.size), walk.probe.size(total)
    spare, _ = length - 1 - start - (size - 1) * pick.step, _unmixed(x)
    if walk.probe.is_open and isinstance(pick.size, int) and isinstance(pick.start, Expr):
        return [_last_frames(walk, op, x, walk.probe.steady(total - pick.start, "its start"))]
    if not walk.probe.is_open and not spare and 2 * size <= length and _is_side_output(node.output):
        return [_last_frames(walk, op, x, length - start)]
    if size == 1 or (walk.probe.is_open and isinstance(pick.size, int)):
        raise NeedsAxis("it keeps a fixed number of frames, however long the sequence is", collapses=True)
    if pick.step < 1:
        raise NeedsAxis("it reverses time, so its first frame needs the last")
    start = walk.probe.steady(pick.start, "its start")
    cropped = spare if spare >= pick.step and not walk.probe.is_open else 0  # the walk crops to an open size
    x = x.but(delay=x.delay + start, length=x.length - start - cropped)
    if pick.step > 1:
        seen = _slid(walk, x, Window(stride=pick.step), None)
        x = seen.but(chunk=walk.b.pick(seen.chunk, x.axis, 0, x.frames // pick.step, pick.step))
    return [viewed(walk, op, x)]


def _is_side_output(value: Value) -> bool:
    """In a model of fixed length, the last frames are a final cache if they only leave the graph, beside others."""
    while value.sole_user and isinstance(value.sole_user.op, View | Reshape):
        value = value.sole_user.output
    return all(user.op is None for user, _ in value.uses) and len(set(value.graph.outputs)) > 1


def _last_frames(walk: Walk, op: View, x: Flow, back: int) -> AtEnd:
    """They are read from the history when the last flush runs."""
    clock = walk.clock
    clock.require_edges("it keeps the last frames")
    clock.drain(x, at_least=1)
    walk.lengths.append(x.length - back)
    pick = op.picks[op.order.index(x.axis)]
    end = x.length + x.delay
    depth = max(back - length_at(end, 1 - clock.needs.flushes * clock.pulse), 0)
    frames = clock.recent(x, depth, depth + x.frames)
    offsets = (depth - back + np.arange(int(pick.size)) * pick.step).astype(I32)

    def build(b: Builder) -> Value:
        places = b.map(lambda at, left: (at + length_at(end, left)).clamp(0, depth + x.frames - 1), offsets, clock.left)
        picks = [Pick(x.axis, pick.size) if each is pick else each for each in op.picks]
        return b.view(b.take(frames, places, x.axis), picks)

    return build


def _only_pads(walk: Walk, part: Value, user: Node, axis: int) -> bool:
    """Whether `user` joins a few frames to the sequence that has them, as padding by reflection or repetition does."""
    return user.op == Concat(axis) and any(_frames_within(walk, part, x, axis) is not None for x in user.inputs)


def _frames_within(walk: Walk, part: Value, whole: Value, axis: int) -> Array | None:
    """Where the frames of the view `part` lie in `whole`, which is its operand or a longer view of that."""
    assert part.producer is not None
    (source,), size = part.producer.inputs, walk.probe.size
    if whole is source:
        picks = tuple(Pick(each, length) for each, length in enumerate(source.shape))
    elif isinstance(whole.op, View) and whole.producer and whole.producer.inputs == (source,):
        picks = whole.op.picks
    else:
        return None
    own, main = part.op.picks[axis], picks[axis]
    alike = own.source == main.source and part.op.picks == (*picks[:axis], own, *picks[axis + 1 :])
    if not alike or main.step < 1 or size(own.size) >= size(main.size):
        return None
    places, rest = divmod(size(own.start - main.start) + np.arange(size(own.size)) * own.step, main.step)
    return None if np.any(rest | (places < 0) | (places >= size(main.size))) else places


def _padded(walk: Walk, x: Flow, before: int, after: int, overlay: Callable[[Flow], Value]) -> Flow:
    """`overlay` puts the padding in place of the garbage round a stream."""
    walk.clock.require_edges()
    x = walk.clock.certain(_unmixed(x)) if after else _unmixed(x)
    x = walk.clock.delayed(x, max(x.delay, before))
    return Flow(overlay(x), x.axis, x.delay - before, x.length + before + after, None)


@HANDLERS.on(Pad)
def _pad(walk: Walk, node: Node) -> Sequence[Result] | None:
    x, fill = walk.flows[node.inputs[0]], node.op.fill.value
    if node.op.widths[x.axis] == (0, 0):
        return None
    before, after = _widths(walk, *node.op.widths[x.axis])
    x = _padded(walk, x, before, after, lambda late: walk.clock.masked(late, fill, before > 0, after > 0).chunk)
    widths = [(0, 0) if axis == x.axis else pair for axis, pair in enumerate(node.op.widths)]
    return [x.but(chunk=walk.b.pad(x.chunk, widths, fill))]


@HANDLERS.on(Concat)
def _concat(walk: Walk, node: Node) -> Sequence[Result] | None:
    axis, streamed = node.op.axis, [slot for slot, x in enumerate(node.inputs) if x in walk.flows]
    source = node.inputs[streamed[0]]
    x, size = walk.flows[source], walk.shape(source)[axis]
    if x.axis != axis:
        return None
    if len(streamed) > 1:
        raise NeedsAxis("it puts one sequence behind another")
    own = [slot for slot, part in enumerate(node.inputs) if part is source or part in walk.edges]
    if len(own) > 1:
        parts = node.inputs[own[0] : own[-1] + 1]
        if len(parts) > len(own):
            raise NeedsAxis("it puts other frames between parts of the sequence")
        found = [np.arange(size) if part is source else _frames_within(walk, part, source, axis) for part in parts]
        indices = [each for each in found if each is not None]
        if len(indices) < len(parts):
            raise NeedsAxis("it puts one sequence behind another")
        walk.lengths.append(
            x.length - 1 - max(walk.probe.size(part.shape[axis]) for part in parts if part is not source)
        )
        middle = parts.index(source)
        pattern = Pattern(1, 1, sum(map(len, indices[:middle])), sum(map(len, indices[middle + 1 :])))
        x = rearranged(walk.clock, _unmixed(x), np.concatenate(indices), size, pattern).but(key=node)
        if len(own) == len(node.inputs):
            return [x]
    b, sides = walk.b, (node.inputs[: own[0]], node.inputs[own[-1] + 1 :])
    before, after = (sum(walk.static(part).type.fixed[axis] for part in side) for side in sides)
    table = b.concat([walk.static(part) for side in sides for part in side], axis)

    def row(place: Scalar, start: Scalar, end: Scalar) -> Scalar:
        return (scalar.select(place < start, place - start, place - end) + before).clamp(0, before + after - 1)

    def choose(place: Scalar, start: Scalar, end: Scalar, own: Scalar, other: Scalar) -> Scalar:
        return scalar.select((place < start) | (place >= end) if after else place < start, other, own)

    def overlay(late: Flow) -> Value:
        return walk.clock.by_place(late, choose, late.chunk, b.gather(table, walk.clock.by_place(late, row), axis))

    return [_padded(walk, x, before, after, overlay)]


@HANDLERS.on(Gather)
def _gather(walk: Walk, node: Node) -> Sequence[Result] | None:
    """Framing and resampling read frames at indices that are known, and that rise evenly."""
    x, axis = _first(walk, node), node.op.axis
    if x is None or x.axis != axis:
        return None
    indices, size = walk.known(node.inputs[1]), walk.shape(node.inputs[0])[axis]
    if indices is None or (indices := compact(indices)).size != walk.shape(node.output)[axis]:
        raise NeedsAxis("it looks up frames anywhere in the sequence", collapses=node.output.shape[axis] == 1)
    indices = indices.ravel().astype(I64) % size
    pattern = find_pattern(indices, rises=True)
    if pattern.tail or not walk.ignores_length(node.inputs[1]):
        walk.probe.steady(x.length % pattern.rise, "its last frames")
    return [rearranged(walk.clock, _unmixed(x), indices, size, pattern)]


@HANDLERS.on(Cumulate)
def _cumulate(walk: Walk, node: Node) -> Sequence[Result] | None:
    op, x, b = node.op, walk.flows[node.inputs[0]], walk.b
    if x.axis != op.axis:
        return None
    walk.clock.require_edges("it accumulates from the start of the sequence")
    nothing = neutral(op.how, x.chunk.dtype)
    x = walk.clock.masked(_unmixed(x), nothing, start=True, end=False)
    first = b.pick(x.chunk, x.axis, 0, 1)
    variable, total = walk.clock.state("total", first, np.full(first.type.fixed, nothing, first.dtype))
    totals = b.add(op, b.concat([total, x.chunk], x.axis))
    b.node(WriteState(variable), b.pick(totals, x.axis, x.frames, 1))
    return [x.but(chunk=b.pick(totals, x.axis, 1, x.frames), key=None)]


@HANDLERS.on(Repeat)
def _repeat(walk: Walk, node: Node) -> Sequence[Result]:
    """What the loop carries from frame to frame, variables carry from run to run."""
    op, b, clock = node.op, walk.b, walk.clock
    scanned = node.inputs[op.carried : op.carried + op.scanned]
    if all(walk.flows[x].axis for x in scanned if x in walk.flows):
        return loop_across(walk, node)
    if op.conditional or not scanned or any(x not in walk.flows or walk.flows[x].axis for x in scanned):
        raise NeedsAxis("its loop does not take the sequence frame by frame")
    clock.require_edges("it carries state from the start of the sequence")
    starts, invariant = (
        list(map(walk.static, xs)) for xs in (node.inputs[: op.carried], node.inputs[op.carried + op.scanned :])
    )
    if not all(x.type.is_fixed for x in (*op.body.inputs, *op.body.outputs)):
        raise NeedsAxis("each trip of its loop depends on the length of the sequence")
    ends = any(value.use_count for value in node.outputs[: op.carried])
    flows = [_unmixed(walk.flows[x]) for x in scanned]
    flows = aligned(walk, flows, -length_at(flows[0].length, 0) if ends else 0)
    like, rows = flows[0], [x.chunk for x in flows]
    if guarded := ends or like.delay > 0:
        real = clock.by_place(like, lambda at, start, end: (at >= start) & (at < end) if ends else at >= start)
        rows.append(b.reshape(real, [like.frames]))
    states = [clock.state(x.name or "state", y, walk.known(x)) for x, y in zip(node.inputs, starts, strict=False)]

    def body(b: Builder, *inputs: Value) -> list[Value]:
        results = copy_into(b, op.body, [*inputs[: op.carried + op.scanned], *invariant])
        for slot in range(op.carried if guarded else 0):
            results[slot] = b.map(scalar.select, inputs[-1], results[slot], inputs[slot])
        return results

    results = b.repeat(body, like.frames, [held for _, held in states], rows)
    for (variable, _), result in zip(states, results, strict=False):
        b.node(WriteState(variable), result)
    if ends:
        clock.drain(like, at_least=1)
    finals: list[Result] = [lambda b, result=result: result for result in results[: op.carried]]  # type: ignore[misc]
    return [*finals, *(like.but(chunk=stack, key=None) for stack in results[op.carried :])]
