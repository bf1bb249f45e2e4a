"""Follows the time axis through a graph, and builds the graph for one pulse."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from nncore.errors import Unsupported
from nncore.golden import Golden
from nncore.ir import Array, Dim, Graph, Node, Type, Value
from nncore.ir.streaming import FRAMES, length_at
from nncore.ops import Builder, ByOp, Call, Constant, Iota, Map, Pick, Reshape, Sizes, View
from nncore.transform.stream.flow import Clock, Flow, NeedsAxis
from nncore.transform.stream.probe import Probe

AtEnd: TypeAlias = Callable[[Builder], Value]
"""Builds a value that is known only once the stream has ended."""
Result: TypeAlias = Flow | AtEnd | None
HANDLERS: ByOp[Callable[[Walk, Node], Sequence[Result] | None]] = ByOp()
"""How an op works along the time axis. None: this node works across it, frame by frame."""
_FIX_A_WINDOW = "give the input a fixed length with --shape INPUT=AxBxC, and it streams as a sliding window of that"


def refusal(node: Node, reason: str, advice: str | None = None) -> Unsupported:
    advice = advice or "run the model on whole sequences, or export the part of it that works frame by frame"
    error = Unsupported(f"it cannot stream, because {reason}; {advice}")
    error.within(str(node.origin or f"a {node.op.kind}"))
    return error


class Walk:
    """Each value of the source graph ends up in one of the tables here."""

    def __init__(self, clock: Clock, probe: Probe, across: Callable[[Walk, Node], Sequence[Result]]) -> None:
        self.clock, self.b, self.probe, self._across = clock, clock.b, probe, across
        self.flows: dict[Value, Flow] = {}
        self.whole: dict[Value, Value] = {}
        """There in full on every run."""
        self.at_end: dict[Value, AtEnd | Node] = {}
        self.edges: set[Value] = set()
        """Frames of a sequence that only pad that sequence."""
        self.collapsed: dict[Value, tuple[Node, str]] = {}
        """From a node that needs the whole axis. Only a sliding window has those."""
        self.lengths: list[Dim] = []
        """None of these may be negative."""
        self.recomputed: list[Node] = []
        self._constants: dict[Value, Array | None] = {}

    def shape(self, value: Value) -> tuple[int, ...]:
        return tuple(map(self.probe.size, value.shape))

    def known(self, value: Value) -> Array | None:
        """The contents at the probe's length, if no input decides them."""
        if value not in self._constants:
            return None
        pending = [value]
        while self._constants[value] is None:
            node = pending[-1].producer
            assert node is not None
            if missing := [x for x in node.inputs if self._constants[x] is None]:
                pending += missing
                continue
            graph = Graph()
            inputs = [graph.add_input(Type(x.dtype, self.shape(x))) for x in node.inputs]
            twin = graph.add(node.op.bound(self.probe.sizes), inputs)
            arrays: Any = [self._constants[x] for x in node.inputs]
            with np.errstate(all="ignore"):
                self._constants |= zip(node.outputs, Golden(graph).evaluate(twin, arrays), strict=True)
            pending.pop()
        return self._constants[value]

    def ignores_length(self, value: Value) -> bool:
        """Whether each element of a known value follows from its position alone."""
        pending, seen = [value], set()
        while pending:
            if (x := pending.pop()) in self.whole or x in seen:
                continue
            seen.add(x)
            from_start = isinstance(x.op, View) and all(isinstance(pick.start, int) for pick in x.op.picks)
            if x.producer is None or not (from_start or isinstance(x.op, Iota | Map | Reshape)):
                return False
            pending += x.producer.inputs
        return True

    def computed(self, value: Value) -> Flow:
        """A known sequence of open length, as a stream that counts its own frames and computes the rest from those."""
        inner = copy.copy(self)
        inner.flows, inner.edges, inner.at_end = {}, set(), {}
        inner._compute(value)
        return inner.flows[value]

    def _compute(self, value: Value) -> None:
        node = value.producer
        if node is None:
            raise NeedsAxis("it reads the length of an input")
        sequences = [x for x in node.inputs if not x.type.is_fixed]
        for x in sequences:
            if x not in self.flows:
                self._compute(x)
        if sequences:
            self._visit(node)
        elif isinstance(node.op, Iota | View) and sum(not isinstance(size, int) for size in value.shape) == 1:
            self.record(value, self._source(node))
        if value not in self.flows:
            raise NeedsAxis("it needs a value that depends on the length of the sequence")

    def _source(self, node: Node) -> Flow:
        """A count, or one frame that is repeated."""
        axis, size = next((axis, size) for axis, size in enumerate(node.output.shape) if not isinstance(size, int))
        length, start = self.probe.as_length(size), self.probe.frames
        frames = length_at(length, start + self.clock.pulse) - length_at(length, start)
        self.probe.each(length * self.clock.pulse - FRAMES * frames, "its rate")
        if isinstance(node.op, Iota):
            chunk = self.b.cast(self.clock.positions(frames), node.op.dtype)
        else:
            picks = list(node.op.picks)
            picks[axis] = Pick(picks[axis].source, frames, picks[axis].start, 0)
            if node.op.picks[axis].step or not all(isinstance(pick.start, int) for pick in picks):
                raise NeedsAxis("it reads a table that holds only so many frames")
            chunk = self.b.view(self.static(node.inputs[0]), picks)
        return Flow(chunk, axis, 0, length, None)

    def static(self, value: Value) -> Value:
        if value not in self.whole:
            raise NeedsAxis("one of its operands spans the whole sequence, or depends on its length")
        return self.whole[value]

    def run(self, graph: Graph) -> None:
        for node in graph:
            self.b.origin = node.origin or self.b.origin
            try:
                self._visit(node)
            except NeedsAxis as need:
                if not self.clock.has_edges:
                    self._recompute(node)
                elif need.collapses and not self.probe.is_open and node.outputs:
                    self.collapsed |= dict.fromkeys(node.outputs, (node, need.reason))
                else:
                    raise refusal(node, need.reason, _FIX_A_WINDOW if need.collapses else None) from None

    def _visit(self, node: Node) -> None:
        streams = any(x in self.flows for x in node.inputs)
        if cause := next((self.collapsed[x] for x in node.inputs if x in self.collapsed), None):
            if streams:
                raise refusal(cause[0], f"{cause[1]}, and {node.origin or 'a later node'} applies that to every frame")
            self.collapsed |= dict.fromkeys(node.outputs, cause)
        elif any(x in self.at_end for x in node.inputs):
            if streams or not node.outputs:
                raise NeedsAxis("it needs a value that is known only at the end of the sequence")
            for x in node.inputs:
                _ = x in self.at_end or self.static(x)
            self.at_end |= dict.fromkeys(node.outputs, node)
        elif streams:
            handler = HANDLERS.get(node.op)
            results = (handler(self, node) if handler else None) or self._across(self, node)
            for value, result in zip(node.outputs, results, strict=True):
                self.record(value, result)
        else:
            self._copy(node)

    def record(self, value: Value, result: Result) -> None:
        if isinstance(result, Flow):
            result = self._with_true_length(value, result) if self.probe.is_open else result
            self.lengths.append(result.length)
            self.flows[value] = result if result.key is not None else result.but(key=value)
            result.chunk.name = result.chunk.name or value.name
        elif result is not None:
            self.at_end[value] = result

    def _with_true_length(self, value: Value, flow: Flow) -> Flow:
        """Handlers give all the frames that they can. The open size tells how many of those the model keeps."""
        size, what = value.shape[flow.axis], "the share of its operand that its result keeps"
        spare = self.probe.each(flow.length * flow.outer - size, what)
        if spare.any() and spare.min() >= 0 and flow.outer == 1:
            length = self.probe.as_length(size)
            flow = flow.but(length=length) if self.probe.never_shrinks(length) else flow
        if self.probe.steady(flow.length * flow.outer - size, what):
            raise NeedsAxis("the length of its result does not keep in step with that of its operand")
        return flow

    def _copy(self, node: Node) -> None:
        if all(x in self._constants for x in node.inputs):
            array = node.op.array if isinstance(node.op, Constant) else None
            self._constants |= dict.fromkeys(node.outputs, array)
        by_length = isinstance(node.op, Sizes) or not all(y.type.is_fixed for y in node.outputs)
        if not by_length and all(x in self.whole for x in node.inputs):
            self._add_whole(node)
        elif not node.outputs:
            raise NeedsAxis("it checks the length of the whole sequence")
        elif isinstance(node.op, View) and isinstance(sizes := node.inputs[0].op, Sizes) and not by_length:
            picked = node.op.reference(np.array(sizes.dims, object))
            if all(isinstance(size, int) for size in picked):  # such as the number of channels
                self.whole[node.output] = self.b.constant(picked.astype(sizes.dtype))

    def inline(self, node: Node) -> None:
        assert isinstance(node.op, Call)
        body = node.op.body.copy()
        self._alias(body.inputs, node.inputs)
        self.run(body)
        self._alias(node.outputs, body.outputs)

    def _alias(self, names: Sequence[Value], values: Sequence[Value]) -> None:
        tables: list[dict[Value, Any]] = [self.flows, self.whole, self.collapsed]
        for name, value in zip(names, values, strict=True):
            for table in tables:
                if value in table:
                    table[name] = table[value]
            if value in self._constants:
                self._constants[name] = self.known(value)

    def _recompute(self, node: Node) -> None:
        """In a sliding window, a node that cannot stream gets all of its operands on every run."""
        for x in node.inputs:
            if x in self.edges and x.producer:
                self._recompute(x.producer)
            elif x not in self.whole:
                self.whole[x] = self.window_of(x)
        self.recomputed.append(node)
        self._add_whole(node)

    def _add_whole(self, node: Node) -> None:
        twin = self.b.node(node.op, *(self.whole[x] for x in node.inputs))
        self.whole |= zip(node.outputs, twin.outputs, strict=True)

    def window_of(self, value: Value) -> Value:
        x, runs_late = self.flows[value], (self.probe.frames - 1) // self.clock.pulse
        return self.clock.recent(x, runs_late * x.frames - x.delay, length_at(x.length, self.probe.frames))
