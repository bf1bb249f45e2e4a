"""Follows the time axis through a graph, and builds the graph for one pulse."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from nncore.errors import Unsupported
from nncore.golden import Golden
from nncore.ir import Array, Dim, Expr, Graph, Node, Type, Value
from nncore.ir.dims import substitute
from nncore.ir.streaming import length_at
from nncore.ops import Builder, ByOp, Call, Constant, Sizes
from nncore.passes.stream.flow import Clock, Flow, NeedsAxis

AtEnd: TypeAlias = Callable[[Builder], Value]
"""Builds a value that is known only once the stream has ended."""
Result: TypeAlias = Flow | AtEnd | None
HANDLERS: ByOp[Callable[[Walk, Node], Sequence[Result] | None]] = ByOp()
"""How an op works along the time axis. None: this node works across it, frame by frame."""


@dataclasses.dataclass(frozen=True)
class Probe:
    """One length of the sequence, at which every open size and every known sequence is looked at."""

    frames: int
    sizes_at: Callable[[int], Mapping[str, int]]
    is_open: bool


def refusal(node: Node, reason: str) -> Unsupported:
    advice = "run the model on whole sequences, or export the part of it that works frame by frame"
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
        self.periodic = False
        """Some edge was taken from the probe, and holds only for lengths that fit the strides as its does."""
        self.recomputed: list[Node] = []
        self._constants: dict[Value, Array | None] = {}
        self._sizes = probe.sizes_at(probe.frames)

    def size(self, dim: Dim, frames: int | None = None) -> int:
        return int(substitute(dim, self._sizes if frames is None else self.probe.sizes_at(frames)))

    def shape(self, value: Value) -> tuple[int, ...]:
        return tuple(map(self.size, value.shape))

    def steady(self, dim: Dim, what: str) -> int:
        """A number that may depend on how the length fits the strides, but must not grow with it."""
        if isinstance(dim, Expr):
            frames, pulse = self.probe.frames, self.clock.pulse
            if self.size(dim, frames + 720720 * 1024 * pulse) != self.size(dim):
                raise NeedsAxis(f"{what} depends on the length of the sequence")
            self.periodic |= any(self.size(dim, frames + extra) != self.size(dim) for extra in range(1, min(pulse, 64)))
        return self.size(dim)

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
            twin = graph.add(node.op.bound(self._sizes), inputs)
            arrays: Any = [self._constants[x] for x in node.inputs]
            with np.errstate(all="ignore"):
                self._constants |= zip(node.outputs, Golden(graph).evaluate(twin, arrays), strict=True)
            pending.pop()
        return self._constants[value]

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
                    raise refusal(node, need.reason) from None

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
            self._check_length(value, result)
            self.flows[value] = result if result.key is not None else result.but(key=value)
            result.chunk.name = result.chunk.name or value.name
        elif result is not None:
            self.at_end[value] = result

    def _check_length(self, value: Value, flow: Flow) -> None:
        """The probe showed one length. An open size tells whether the others follow as assumed."""
        dim, frames, pulse = value.shape[flow.axis], self.probe.frames, self.clock.pulse
        self.lengths.append(flow.length)
        if self.probe.is_open:
            extras = [0, 720720 * 1024 * pulse, *range(1, min(pulse, 64))]
            same = [self.size(dim, frames + n) == length_at(flow.length, frames + n) * flow.outer for n in extras]
            if not all(same[:2]):
                raise NeedsAxis("the length of its result does not keep in step with that of its operand")
            self.periodic |= not all(same)

    def _copy(self, node: Node) -> None:
        if all(x in self._constants for x in node.inputs):
            array = node.op.array if isinstance(node.op, Constant) else None
            self._constants |= dict.fromkeys(node.outputs, array)
        by_length = isinstance(node.op, Sizes) or not all(y.type.is_fixed for y in node.outputs)
        if not by_length and all(x in self.whole for x in node.inputs):
            twin = self.b.node(node.op, *(self.whole[x] for x in node.inputs))
            self.whole |= zip(node.outputs, twin.outputs, strict=True)
        elif not node.outputs:
            raise NeedsAxis("it checks the length of the whole sequence")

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
        twin = self.b.node(node.op, *(self.whole[x] for x in node.inputs))
        self.whole |= zip(node.outputs, twin.outputs, strict=True)

    def window_of(self, value: Value) -> Value:
        x, runs_late = self.flows[value], (self.probe.frames - 1) // self.clock.pulse
        return self.clock.recent(x, runs_late * x.frames - x.delay, length_at(x.length, self.probe.frames))
