"""Finds the pulse that a graph needs, and puts the graph for one pulse together: its inputs, outputs and facts."""

from __future__ import annotations

import copy
import dataclasses
import math
from collections.abc import Mapping, Sequence

import numpy as np

from nncore.errors import Unsupported, UsageError
from nncore.ir import Expr, Graph, Node, Value
from nncore.ir.dims import substitute, symbol, symbols
from nncore.ir.streaming import FRAMES, Streaming, Timing, length_at
from nncore.ir.types import I32
from nncore.ops import Builder, Constant, ReadState, Scalar, WriteState, bind, scalar
from nncore.transform.stages import optimize
from nncore.transform.stream.across import across
from nncore.transform.stream.flow import Clock, Flow, Needs, NeedsMultiple
from nncore.transform.stream.probe import UNIT, Probe
from nncore.transform.stream.walk import Walk, refusal
from nncore.user.ports import input_ports, output_ports

LONGEST_PULSE = 2**20
PROBED_FRAMES = 64
"""An open length is probed where every tensor has at least this many frames."""


class Slides(Exception):
    """Every output needs the whole of a fixed window."""


class StreamProblem:
    def __init__(self, graph: Graph, axes: Mapping[int, int], lengths: Mapping[int, int], stands_in: bool) -> None:
        self.stands_in = stands_in
        self.has_state = any(isinstance(node.op, ReadState) for node in graph)
        graph = _from_initial_state(graph) if self.has_state else graph
        if any(port.real_shape is not None for port in graph.interface.outputs):
            raise Unsupported("the size of an output depends on data, so the model cannot stream")
        dims = {position: graph.inputs[position].shape[axis] for position, axis in axes.items()}
        self.is_open = any(isinstance(dim, Expr) for dim in dims.values())
        if self.is_open and not all(symbols([dim]) == {str(dim)} for dim in dims.values()):
            raise UsageError("the streamed axes must all be open or all be fixed; give --shape INPUT=AxBxC for each")
        sizes = {place: lengths.get(place, 1) if self.is_open else int(dim) for place, dim in dims.items()}
        unit = math.gcd(*sizes.values()) or 1
        self.rates = {position: size // unit or 1 for position, size in sizes.items()}
        self.first_rate, self.length = next(iter(self.rates.values())), next(iter(sizes.values()))
        if self.is_open:
            self.length = next(iter(lengths.values()), 0)
            graph = bind(graph, {str(dim): symbol(UNIT) * self.rates[position] for position, dim in dims.items()})
        elif min(sizes.values()) < 2:
            raise UsageError("a streamed axis has one frame; if the model hands its state on, use --state OUTPUT=INPUT")
        self.graph, self.axes, self.slides = optimize(graph), axes, False

    def least_pulse(self) -> int:
        pulse = self.first_rate
        while pulse <= LONGEST_PULSE:
            try:
                self.attempt(pulse, pulse, Needs())
            except NeedsMultiple as need:
                pulse *= need.factor
            else:
                return pulse
        raise Unsupported(f"the strides need a pulse of more than {LONGEST_PULSE} frames, which is the limit")

    def solve(self, pulse: int, least: int) -> Graph:
        needs = Needs()
        while True:
            known = copy.copy(needs.depths), needs.flushes
            result = self.attempt(pulse, least, needs)
            if known == (needs.depths, needs.flushes):
                return result

    def _probe(self, least: int) -> Probe:
        if not self.is_open:
            return Probe(self.length, self.first_rate, least, is_open=False)
        dims = {dim for node in self.graph for y in node.outputs for dim in y.shape if isinstance(dim, Expr)}
        # Strides that this pulse does not fit yet must see the sample's remainder too.
        frames, step = self.length, least * PROBED_FRAMES * 3
        for _ in range(20):
            frames, step = frames + step, step * 2
            sizes = (substitute(dim, {UNIT: frames // self.first_rate}) for dim in dims)
            if min(sizes, default=PROBED_FRAMES) >= PROBED_FRAMES:
                break
        else:
            frames = self.length + least * PROBED_FRAMES * 192
        return Probe(frames, self.first_rate, least, is_open=True)

    def attempt(self, pulse: int, least: int, needs: Needs) -> Graph:
        graph, b = self.graph, Builder()
        inputs, timings = self._inputs(b, pulse)
        walk = Walk(Clock(b, pulse, needs, has_edges=not self.slides), self._probe(least), across)
        for old, new, timing in zip(graph.inputs, inputs, timings, strict=True):
            if timing:
                walk.flows[old] = Flow(new, timing.axis or 0, 0, timing.length, old)
            else:
                walk.whole[old] = new
        walk.run(graph)
        b.origin = None
        outputs, results = self._window_outputs(walk) if self.slides else self._outputs(walk)
        spans: dict[Timing, int] = {}
        for timing in filter(None, results):
            if timing not in spans:
                spans[timing] = len(outputs)
                outputs.append(_span(walk.clock, timing))
        if self.stands_in:
            walk.probe.keep_remainder()
        remainders = None if self.slides else walk.probe.remainders()
        if remainders:
            walk.clock.check_end(remainders, least)
        walk.clock.finish()
        facts = Streaming(
            pulse,
            least,
            tuple(timings),
            tuple(timing and dataclasses.replace(timing, span=spans[timing]) for timing in results),
            needs.flushes,
            walk.clock.left_variable,
            self.length if self.slides else _shortest(walk),
            self.length if self.slides else None,
            remainders,
        )
        result, known = b.finish(*outputs), graph.interface
        result.interface = dataclasses.replace(
            known,
            inputs=input_ports(graph),
            outputs=output_ports(graph),
            notes=(*known.notes, *_notes(walk, facts)),
            reload=None,
            streaming=facts,
        )
        return result

    def _inputs(self, b: Builder, pulse: int) -> tuple[list[Value], list[Timing | None]]:
        inputs, timings = [], []
        for x in self.graph.inputs:
            shape, timing = list(x.shape), None
            if (axis := self.axes.get(x.index)) is not None:
                rate = self.rates[x.index]
                timing = Timing(axis, pulse // self.first_rate * rate, 0, FRAMES * rate // self.first_rate)
                shape[axis] = timing.frames
            if symbols(shape):
                raise UsageError(f"the input {x.name!r} has a time axis that is not streamed; add --stream for it")
            inputs.append(b.input(x.name, x.dtype, shape))
            timings.append(timing)
        return inputs, timings

    def _outputs(self, walk: Walk) -> tuple[list[Value], list[Timing | None]]:
        clock, sources = walk.clock, self.graph.outputs
        if causes := [walk.collapsed[y] for y in sources if y in walk.collapsed]:
            if any(y in walk.flows for y in sources):
                raise refusal(causes[0][0], f"{causes[0][1]}, while another output goes frame by frame")
            if self.has_state:
                raise refusal(causes[0][0], f"{causes[0][1]}, and the model's own state would pass between windows")
            raise Slides
        values, timings = {}, {}
        for y in dict.fromkeys(sources):
            if y in walk.flows and walk.flows[y].outer == 1:
                flow = clock.certain(walk.flows[y])
                clock.drain(flow)
                values[y], timings[y] = flow.chunk, Timing(flow.axis, flow.frames, flow.delay, flow.length)
            elif y in walk.whole:
                values[y] = walk.whole[y]
            elif y not in walk.at_end:
                assert y.producer is not None
                raise refusal(y.producer, "its result is an output that cannot be given frame by frame")
        if finals := [y for y in dict.fromkeys(sources) if y not in values]:
            values |= zip(finals, _at_end(walk, finals), strict=True)
        return [values[y] for y in sources], [timings.get(y) for y in sources]

    def _window_outputs(self, walk: Walk) -> tuple[list[Value], list[Timing | None]]:
        pulse, sources = walk.clock.pulse, self.graph.outputs
        timing = Timing(None, 1, (self.length - 1) // pulse, (FRAMES - self.length) // pulse + 1)
        return [walk.whole.get(y) or walk.window_of(y) for y in sources], [timing] * len(sources)


def _from_initial_state(graph: Graph) -> Graph:
    """A stream is one long run, which starts from the initial state."""
    graph = graph.copy(change=lambda op: Constant(op.variable.initial) if isinstance(op, ReadState) else op)
    for node in graph:
        if isinstance(node.op, WriteState):
            graph.remove(node)
    return graph


def _at_end(walk: Walk, finals: Sequence[Value]) -> Sequence[Value]:
    """Only the last flush computes these."""

    def compute(b: Builder) -> list[Value]:
        values = dict(walk.whole)
        for value, source in walk.at_end.items():
            if not isinstance(source, Node):
                values[value] = source(b)
            elif value not in values:
                b.origin = source.origin
                values |= zip(
                    source.outputs, b.node(source.op, *map(values.__getitem__, source.inputs)).outputs, strict=True
                )
        return [values[y] for y in finals]

    last = (1 - walk.clock.needs.flushes) * walk.clock.pulse
    ended = walk.b.map(lambda left: left <= last, walk.clock.left)
    return walk.b.branch(ended, compute, lambda b: [b.full(y.shape, 0, y.dtype) for y in finals])


def _span(clock: Clock, timing: Timing) -> Value:
    """The first real frame of this run, and how many there are."""
    like = Flow(clock.b.full([timing.frames], 0, I32), 0, timing.delay, timing.length, None)

    def span(which: Scalar, runs: Scalar, left: Scalar) -> Scalar:
        start, end = (each.clamp(0, timing.frames) for each in clock.bounds(like, runs, left))
        return scalar.select(which, (end - start).max(0), start)

    return clock.b.map(span, np.array([False, True]), clock.runs, clock.left)


def _shortest(walk: Walk) -> int:
    low, high, lengths = 0, walk.probe.frames, set(walk.lengths)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if all(length_at(each, middle) >= 0 for each in lengths) else (middle, high)
    return high


def _notes(walk: Walk, facts: Streaming) -> list[str]:
    notes = []
    if facts.window:
        notes.append(f"each run gives the model's result for a sliding window of {facts.window} frames")
        if first := next((node for node in walk.recomputed if node.origin), None):
            notes.append(f"from {first.origin} on, each run computes anew what depends on where the window ends")
    if facts.remainders:
        notes.append(f"the model's edges depend on its length, so {facts.rule_for_lengths}; --inputs sets the length")
    return notes
