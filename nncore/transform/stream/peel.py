"""Lets a sliding window reuse its work behind padding.

Padding changes only the frames near the ends of a window. So each tensor is cut into a head, a tail, and a body that is
the same wherever the window lies. The bodies then stream, and only the ends are computed on every run.
"""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from nncore.ir import Array, Graph, Node, Value
from nncore.ir.types import I32, I64
from nncore.ops import Builder, Concat, Conv, Gather, Map, MatMul, Pad, Pick, Pool, Reshape, View, Window
from nncore.transform.rowwise import result_rows
from nncore.transform.stream.flow import NeedsAxis
from nncore.transform.stream.patterns import find_pattern


class _Cut(NamedTuple):
    axis: int
    pieces: Sequence[Value | None]
    bounds: Sequence[int]
    """Where the head, the body and the tail start, and where they end."""

    def frames(self, b: Builder, start: int, stop: int) -> Value:
        parts = [
            b.pick(piece, self.axis, max(start - first, 0), min(stop, end) - max(start, first))
            for piece, (first, end) in zip(self.pieces, itertools.pairwise(self.bounds), strict=True)
            if piece and first < stop and start < end
        ]
        return b.concat(parts, self.axis) if len(parts) > 1 else parts[0]


class _Recipe(NamedTuple):
    axis: int
    body: range
    piece: Callable[[int, int], Value]
    """Computes the frames from a start to a stop."""


def peeled(graph: Graph, axes: Mapping[int, int]) -> Graph:
    """The same results. `graph` has a fixed length."""
    b = Builder()
    whole = {x: b.graph.add_input(x.type, x.name) for x in graph.inputs}
    cuts: dict[Value, _Cut] = {}
    for position, axis in axes.items():
        x = graph.inputs[position]
        cuts[x] = _Cut(axis, (None, whole[x], None), (0, 0, x.type.fixed[axis], x.type.fixed[axis]))

    def joined(x: Value) -> Value:
        if x not in whole:
            whole[x] = cuts[x].frames(b, 0, cuts[x].bounds[-1])
        return whole[x]

    for node in graph:
        b.origin = node.origin
        recipe = _recipe(b, node, cuts, joined) if any(x in cuts for x in node.inputs) else None
        if recipe and len(recipe.body) > 1:
            bounds = 0, recipe.body.start, recipe.body.stop, node.output.type.fixed[recipe.axis]
            pieces = [recipe.piece(*ends) if ends[0] < ends[1] else None for ends in itertools.pairwise(bounds)]
            cuts[node.output] = _Cut(recipe.axis, pieces, bounds)
        else:
            whole |= zip(node.outputs, b.graph.add_copy(node, list(map(joined, node.inputs))).outputs, strict=True)
    b.graph.interface = graph.interface
    return b.finish(*map(joined, graph.outputs))


def _recipe(b: Builder, node: Node, cuts: Mapping[Value, _Cut], joined: Callable[[Value], Value]) -> _Recipe | None:
    op, found = node.op, [cuts[x] for x in node.inputs if x in cuts]
    cut, shape = found[0], node.inputs[0].type.fixed
    axis, length = cut.axis, cut.bounds[-1]
    body = range(max(each.bounds[1] for each in found), min(each.bounds[2] for each in found))
    if isinstance(op, Map) and all((each.axis, each.bounds[-1]) == (axis, length) for each in found):

        def operand(x: Value, start: int, stop: int) -> Value:
            if x in cuts:
                return cuts[x].frames(b, start, stop)
            return joined(x) if x.shape[axis] == 1 else b.pick(joined(x), axis, start, stop - start)

        return _Recipe(axis, body, lambda start, stop: b.add(op, *(operand(x, start, stop) for x in node.inputs)))
    if isinstance(op, Concat) and op.axis == axis and len(found) == 1:
        slot = next(slot for slot, x in enumerate(node.inputs) if x in cuts)
        return _extended(b, cut, *(list(map(joined, side)) for side in (node.inputs[:slot], node.inputs[slot + 1 :])))
    if len(found) > 1 or node.inputs[0] not in cuts:
        return None
    others = list(map(joined, node.inputs[1:]))
    match op:
        case Conv() | Pool() if 0 <= (place := axis - isinstance(op, Conv)) < len(op.windows):
            return _windowed(b, op, place, cut, others)
        case MatMul() if axis == len(shape) - 2 or (axis < len(shape) - 2 and others[0].shape[axis] == 1):
            return _Recipe(axis, body, lambda *ends: b.add(op, cut.frames(b, *ends), *others))
        case Pad() if all(pair == (0, 0) for each, pair in enumerate(op.widths) if each != axis):
            sides = ([*shape[:axis], width, *shape[axis + 1 :]] for width in op.widths[axis])
            return _extended(
                b, cut, *([b.full(side, op.fill.value, op.fill.dtype)] * bool(side[axis]) for side in sides)
            )
        case Gather() if op.axis == axis and others[0].type.size == node.output.shape[axis]:
            indices = b.known(others[0])
            return None if indices is None else _gathered(b, cut, indices.ravel().astype(I64))
        case View():
            return _viewed(b, op, cut)
        case Reshape():
            return _reshaped(b, shape, node.output.type.fixed, cut)
    rows = result_rows(node, {node.inputs[0]: axis}, length)
    return rows and _Recipe(rows.axis, body, lambda *ends: b.add(op, cut.frames(b, *ends), *others))


def _extended(b: Builder, cut: _Cut, before: Sequence[Value], after: Sequence[Value]) -> _Recipe:
    """Frames that are joined to an end, as padding of any kind is, belong to that end."""
    pieces = [*before, *cut.pieces, *after]
    sizes = (piece.type.fixed[cut.axis] if piece else 0 for piece in pieces)
    longer = _Cut(cut.axis, pieces, list(itertools.accumulate(sizes, initial=0)))
    return _Recipe(cut.axis, range(*longer.bounds[len(before) + 1 :][:2]), partial(longer.frames, b))


def _gathered(b: Builder, cut: _Cut, indices: Array) -> _Recipe | None:
    """Framing: the body has the whole periods of indices that lie in the operand's body."""
    try:
        period = find_pattern(indices, rises=True).period
    except NeedsAxis:
        return None
    if indices.min() < 0 or indices.max() >= cut.bounds[-1]:
        return None
    first = int(np.flatnonzero(indices < cut.bounds[1]).max(initial=-1)) + 1
    end = int(np.flatnonzero(indices >= cut.bounds[2]).min(initial=len(indices)))

    def piece(start: int, stop: int) -> Value:
        low, high = int(indices[start:stop].min()), int(indices[start:stop].max())
        return b.take(cut.frames(b, low, high + 1), b.constant(indices[start:stop] - low, I32), cut.axis)

    return _Recipe(cut.axis, range(first + -first % period, end - end % period), piece)


def _viewed(b: Builder, op: View, cut: _Cut) -> _Recipe | None:
    """It may crop the ends of the sequence."""
    place, (_, first, end, length) = op.order.index(cut.axis), cut.bounds
    size, offset = int(op.picks[place].size), int(op.picks[place].start)
    if op.picks[place].step != 1 or 2 * size <= length:
        return None

    def piece(start: int, stop: int) -> Value:
        picks = [*op.picks[:place], Pick(cut.axis, stop - start), *op.picks[place + 1 :]]
        return b.view(cut.frames(b, offset + start, offset + stop), picks)

    return _Recipe(place, range(max(first - offset, 0), min(end - offset, size)), piece)


def _reshaped(b: Builder, old: Sequence[int], new: Sequence[int], cut: _Cut) -> _Recipe | None:
    """It may make one frame of each group of frames."""
    _, first, end, length = cut.bounds
    for place, size in enumerate(new):
        if math.prod(new[:place]) == math.prod(old[: cut.axis]) and size > 1 and length % size == 0:
            break
    else:
        return None
    group, shape = length // size, [*new[:place], -1, *new[place + 1 :]]
    body = range(-(-first // group), end // group)
    return _Recipe(place, body, lambda start, stop: b.reshape(cut.frames(b, start * group, stop * group), shape))


def _windowed(b: Builder, op: Conv | Pool, place: int, cut: _Cut, others: Sequence[Value]) -> _Recipe:
    window: Window = op.windows[place]
    stride, reach, before, (_, first, end, length) = window.stride, int(window.reach), int(window.before), cut.bounds

    def piece(start: int, stop: int) -> Value:
        low, high = start * stride - before, (stop - 1) * stride - before + reach
        inside = max(low, 0), min(high, length)
        own = window._replace(before=inside[0] - low, after=high - inside[1])
        windows = (*op.windows[:place], own, *op.windows[place + 1 :])
        return b.add(dataclasses.replace(op, windows=windows), cut.frames(b, *inside), *others)

    body = range(-(-(first + before) // stride), (end + before - reach) // stride + 1)
    reads_only_padding = max(before, int(window.after)) >= reach
    return _Recipe(cut.axis, range(0) if reads_only_padding else body, piece)
