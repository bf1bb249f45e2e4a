"""Removes channels that are constant, or that no weight reads.

Tensors that hand their channels on one for one, as through maps, pools and depthwise layers, form a bundle. Dense
layers with constant weights feed a bundle and read it. If nothing else does, it can lose channels.

A weight of zero does not stop a NaN, and turns an infinity into one. So a float channel goes only if those that stay
will hold a NaN wherever it would have.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from nncore.ir import Array, Graph, Node, Value
from nncore.ir.dims import round_up
from nncore.ir.types import F64, I64, is_float
from nncore.ops import (
    Concat,
    Constant,
    Conv,
    Cumulate,
    Map,
    MatMul,
    Pad,
    Pick,
    Pool,
    Reduce,
    Reshape,
    View,
    Window,
    constant_of,
)
from nncore.transform.layers import Weights
from nncore.transform.ranges import Ranges
from nncore.transform.rewriter import Editor, Replacement, Rule, rule
from nncore.transform.smoothness import keeps_finite, without_infinity

MOST_FILLER = 1 / 6
"""The share of spare channels that a rounder count may cost, beyond the least multiple."""


@dataclass(eq=False)
class Bundle:
    """The last axis of each value is a whole number of periods."""

    values: list[Value]
    period: int
    readers: list[Weights] = field(default_factory=list)
    witnesses: list[int] = field(default_factory=list)
    """Channels without weights that stay all the same, to turn an infinity into NaN."""
    live: Array = field(init=False)
    count: int = field(init=False)
    """Channels of a period that stay: the live ones, then fillers."""

    def __post_init__(self) -> None:
        self.live, self.count = np.ones(self.period, bool), self.period

    def kept(self, size: int) -> Array:
        """The indices that stay of a last axis of `size`. A filler repeats a live channel, and no weight reads it."""
        live = np.flatnonzero(self.live)
        return (np.arange(0, size, self.period)[:, None] + np.resize(live, self.count)).ravel()


def _dense(node: Node) -> Weights | None:
    weights = Weights.of(node)
    return weights if weights and weights.groups == 1 else None


def _handed_on(node: Node) -> Sequence[Value]:
    """The operands whose channels become those of the result."""
    op = node.op
    if len(node.outputs) != 1 or not node.output.type.dims or not node.inputs or not node.inputs[0].type.dims:
        return ()
    last, channels = node.output.rank - 1, node.output.shape[-1]
    match op:
        case Map():
            return [x for x in node.inputs if x.shape[-1] == channels and type(x.op) is not Constant]
        case Conv():
            passes = op.groups == channels == node.inputs[0].shape[-1] > 1 and constant_of(node.inputs[1]) is not None
        case Pool():
            passes = op.windows[-1] == Window()
        case Reduce():
            passes = last not in op.axes
        case Cumulate():
            passes = op.axis != last
        case Pad():
            passes = op.widths[-1] == (0, 0)
        case View():
            passes = op.picks[-1] == Pick(last, node.inputs[0].shape[-1])
        case Concat():
            return node.inputs if op.axis != last else ()
        case _:
            passes = isinstance(op, Reshape)
    return node.inputs[:1] if passes else ()


def _bundle_from(start: Value, seen: set[Value]) -> Bundle | None:
    values, readers, closed = [start], [], True
    seen.add(start)
    for value in values:
        producer = value.producer
        neighbours = list(_handed_on(producer)) if producer else []
        closed &= bool(neighbours or (producer and _dense(producer))) and value.type.is_fixed
        for user, slot in value.uses:
            if slot == 0 and (weights := _dense(user)):
                readers.append(weights)
            elif value in _handed_on(user) and not (slot and type(user.op) is Conv):
                neighbours.append(user.output)
            else:
                closed = False
        for each in neighbours:
            if each not in seen:
                seen.add(each)
                values.append(each)
    period = math.gcd(*(value.type.fixed[-1] for value in values)) if closed else 0
    return Bundle(values, period, readers) if period > 1 else None


class Pruning:
    def __init__(self, graph: Graph, multiples: Sequence[int]) -> None:
        self.graph, self.multiples, self.ranges = graph, multiples, Ranges()
        layers = [weights for node in reversed(graph) if (weights := Weights.of(node))]
        # Floats are unbounded, so there only a channel without weights can be dead.
        distinct = {each.node.inputs[1].op: each for each in layers}.values()
        self._proves = any(
            not is_float(each.node.output.dtype) or not (each.array != 0).any((1, 2)).all() for each in distinct
        )
        if not self._proves and all((each.array != each.node.op.w_zero).any((0, 1)).all() for each in distinct):
            layers = []
        seen: set[Value] = set()
        starts = (each.node.output for each in layers if each.groups == 1 and each.node.output not in seen)
        bundles = [bundle for start in starts if (bundle := _bundle_from(start, seen))]
        bundles = [bundle for bundle in bundles if bundle.period > multiples[0] and self._keeps_nans(bundle)]
        self.bundle_of = {value: bundle for bundle in bundles for value in bundle.values}
        while sum(map(self._shrink, bundles)):
            pass
        self.bundle_of = {value: bundle for value, bundle in self.bundle_of.items() if bundle.count < bundle.period}

    @cached_property
    def _without_infinity(self) -> set[Value]:
        return without_infinity(self.graph)

    def _keeps_nans(self, bundle: Bundle) -> bool:
        """Picks the witnesses that it takes."""
        if not any(is_float(reader.node.output.dtype) for reader in bundle.readers):
            return True
        for node in (value.producer for value in bundle.values if value.producer and is_float(value.dtype)):
            weights = Weights.of(node)
            if not keeps_finite(node) or (weights and not np.isfinite(weights.array).all()):
                return False
            if weights and weights.groups == 1 and node.inputs[0] not in self._without_infinity:
                empty = np.flatnonzero((weights.array == node.op.w_zero).all((1, 2)))
                if not empty.size:
                    return False
                bundle.witnesses.append(empty[0] % bundle.period)
        return True

    def _constants(self, reader: Weights) -> tuple[Array, Array]:
        """Which input channels hold one number that the bias can take over, and that number less the zero point."""
        if not self._proves:
            return np.zeros(reader.inputs, bool), np.zeros(reader.inputs)
        low, high, _ = self.ranges.channels(reader.node.inputs[0])
        known = (low == high) & (abs(low) < 2**24)
        centred = np.where(known, low - reader.node.op.x_zero, 0).astype(F64)
        return known & ((centred == 0) | (not reader.padded)), centred

    def _shrink(self, bundle: Bundle) -> bool:
        live = np.zeros(bundle.period, bool)
        live[bundle.witnesses] = True
        for reader in bundle.readers:
            array, after = reader.array, self.bundle_of.get(reader.node.output)
            if after is not None and after.count < after.period:
                array = array[after.kept(len(array))]
            read = (array != reader.node.op.w_zero).any((0, 1)) & ~self._constants(reader)[0]
            live |= read.reshape(-1, bundle.period).any(0)
        if not live.any():
            live[np.argmax(bundle.live)] = True
        needed = int(live.sum())
        counts = [round_up(needed, multiple) for multiple in self.multiples]
        count = max([counts[0], *(n for n in counts if n <= counts[0] * (1 + MOST_FILLER) and n < bundle.period)])
        if count >= bundle.period or np.array_equal(live, bundle.live):
            return False
        bundle.live, bundle.count = live, count
        return True

    def rebuild(self, b: Editor) -> dict[Value, Value]:
        new: dict[Value, Value] = {}
        for node in list(self.graph):
            if any(value in self.bundle_of for value in (*node.inputs, *node.outputs)):
                b.at(node)
                operands, weights = [new.get(x, x) for x in node.inputs], _dense(node)
                new[node.output] = self._layer(b, weights, operands[0]) if weights else self._link(b, node, operands)
        return {old: value for old, value in new.items() if old not in self.bundle_of}

    def _layer(self, b: Editor, weights: Weights, x: Value) -> Value:
        node, array, bias = weights.node, weights.array, np.zeros(1)
        before, after = (self.bundle_of.get(value) for value in (node.inputs[0], node.output))
        if before:
            known, centred = self._constants(weights)
            bias = weights.totals(weights.centred(), np.where(known & ~np.resize(before.live, len(known)), centred, 0))
            array = array[..., before.kept(weights.inputs)]
            array[..., np.resize(np.arange(before.count) >= before.live.sum(), array.shape[-1])] = node.op.w_zero
        if after:
            rows = after.kept(len(array))
            array, bias = array[rows], bias[rows] if before else bias
        total = weights.apply(b, x, array)
        if not bias.any():
            return total
        return b.apply("add", total, (bias if is_float(total.dtype) else bias.astype(I64)).astype(total.dtype))

    def _link(self, b: Editor, node: Node, operands: list[Value]) -> Value:
        op, channels = node.op, node.output.type.fixed[-1]
        kept = self.bundle_of[node.output].kept(channels)
        if isinstance(op, Map):
            for slot, x in enumerate(node.inputs):
                if x.shape[-1] == channels and (array := constant_of(x)) is not None:
                    operands[slot] = b.constant(array[..., kept])
        elif isinstance(op, Conv):
            op, operands[1] = dataclasses.replace(op, groups=len(kept)), b.constant(operands[1].op.array[kept])
        elif isinstance(op, View):
            op = View((*op.picks[:-1], op.picks[-1]._replace(size=len(kept))))
        elif isinstance(op, Reshape):
            op = Reshape((*op.shape[:-1], len(kept)))
        return b.add(op, *operands)


def channel_pruning(multiples: Sequence[int]) -> Rule:
    """For one sweep. Counts stay multiples of the first of `multiples`, and of later ones where that costs little."""
    done: list[Graph] = []

    @rule(Conv, MatMul)
    def remove_dead_channels(b: Editor, node: Node) -> Replacement:
        if done:
            return None
        done.append(b.graph)
        pruning = Pruning(b.graph, multiples)
        return pruning.rebuild(b) if pruning.bundle_of else None

    return remove_dead_channels
