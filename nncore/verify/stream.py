"""Checks a built stream against the unstreamed model, over whole sequences, with their first and last frames."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from nncore.errors import RunError
from nncore.formats.binding import fix_for_samples, is_fixed
from nncore.formats.samples import Samples
from nncore.ir import Array, Graph, Type
from nncore.ir.streaming import Streaming, length_at
from nncore.target.program import STATUS
from nncore.toolchain.harness import Harness
from nncore.transform.stream import pulses
from nncore.verify.estimate import Estimate
from nncore.verify.made_up import made_up_samples
from nncore.verify.reference import GoldenResults, Reference, answer_difference, other_runtime
from nncore.verify.rounding import Estimator

MOST_WINDOWS = 4


@dataclass(frozen=True)
class Streamed:
    """The graph for one pulse, and what it is checked against."""

    graph: Graph
    facts: Streaming
    unstreamed: Graph
    """Only its time axes may be open."""
    sequences: Samples
    answers: Sequence[Sequence[Array | None]] = ()


def harness_player(harness: Harness) -> pulses.Player:
    def player(samples: Sequence[Sequence[Array]], endings: Mapping[int, int]) -> list[list[Array]]:
        runs = harness.run(samples, endings=endings).runs
        if status := next((run.status for run in runs if run.status), 0):
            raise RunError(STATUS[status])
        return [run.outputs for run in runs]

    return player


def stream_fault(streamed: Streamed, harness: Harness) -> str | None:
    """A model of fixed length can only judge that length, so it also gets a sequence that is made up."""
    facts, given = streamed.facts, streamed.sequences.each
    sequences = [*given, *([] if any(_judges(streamed, each) for each in given) else [_made_up(streamed)])]
    for index, sequence in enumerate(sequences):
        results = pulses.play(facts, sequence, harness_player(harness))
        answers = streamed.answers[index] if index < len(streamed.answers) else [None] * len(results)
        for graph, inputs, outputs in _cases(streamed, sequence, results) if _judges(streamed, sequence) else ():
            if fault := _fault(graph, inputs, outputs, harness):
                return f"on sequence {index}, {fault}"
        radii = cache(partial(_radii, streamed, sequence))
        for position, (slot, got, want) in enumerate(zip(harness.program.outputs, results, answers, strict=True)):
            if want is not None and (told := _told(got, want, radii, position)):
                return f"on sequence {index}, the output {slot.port.name!r} differs from --expect: {told}"
    return None


def _told(got: Array, want: Array, radii: Callable[[], Sequence[Array]], position: int) -> str | None:
    if np.squeeze(got).shape != np.squeeze(want).shape:
        return f"it is {list(got.shape)}, not {list(want.shape)}"
    want = want.reshape(got.shape)
    if not answer_difference(got, want, Estimate(got)).count:
        return None
    return answer_difference(got, want, Estimate(got, radii()[position])).told or None


def _radii(streamed: Streamed, sequence: Sequence[Array]) -> list[Array]:
    """Of another runtime's results for the whole sequence. Pulse by pulse is the slow way to get them."""

    def spread(outputs: Sequence[Estimate]) -> list[Array]:
        return [output.radii for output in outputs]

    def player(samples: Sequence[Sequence[Array]], endings: Mapping[int, int]) -> list[list[Array]]:
        return list(map(spread, pulses.interpret(other_runtime(streamed.graph), samples, endings)))

    if _judges(streamed, sequence) and not streamed.facts.window:
        return spread(other_runtime(fix_for_samples(streamed.unstreamed, [sequence])[0]).run(*sequence))
    return pulses.play(streamed.facts, sequence, player)


def _judges(streamed: Streamed, sequence: Sequence[Array]) -> bool:
    graph = streamed.unstreamed
    same = all(x.type.dims == array.shape for x, array in zip(graph.inputs, sequence, strict=True))
    return same or not is_fixed(graph) or streamed.facts.window is not None


def _made_up(streamed: Streamed) -> Sequence[Array]:
    facts, shapes = streamed.facts, Graph()
    if is_fixed(streamed.unstreamed) and not facts.window:
        return made_up_samples(streamed.unstreamed, 1)[0]
    rates = {timing.frames for timing in facts.inputs if timing}
    length = facts.shortest + 2 * facts.pulse + facts.flushes * facts.pulse + 1
    length += facts.frames_missing(length) if facts.remainders else -length % facts.least_pulse * (len(rates) > 1)
    shapes.interface = streamed.graph.interface
    for x, timing in zip(streamed.graph.inputs, facts.inputs, strict=True):
        dims = [
            length_at(timing.length, length) if timing and axis == timing.axis else n for axis, n in enumerate(x.shape)
        ]
        shapes.add_input(Type.of(x.dtype, dims), x.name)
    noise = [made_up_samples(streamed.graph, 1)[0], made_up_samples(shapes, 1)[0]]
    return [noise[bool(timing)][position] for position, timing in enumerate(facts.inputs)]


def _cases(
    streamed: Streamed, sequence: Sequence[Array], results: Sequence[Array]
) -> Iterator[tuple[Graph, Sequence[Array], Sequence[Array]]]:
    """The unstreamed model, with inputs for it and what the stream gave for those."""
    facts, graph = streamed.facts, streamed.unstreamed
    if not facts.window or all(x.shape == array.shape for x, array in zip(graph.inputs, sequence, strict=True)):
        yield fix_for_samples(graph, [sequence])[0], sequence, results
        return
    for window in np.unique(np.linspace(0, len(results[0]) - 1, MOST_WINDOWS, dtype=int)):
        inputs = [
            np.take(array, window * timing.frames + np.arange(x.type.fixed[timing.axis or 0]), timing.axis)
            if timing
            else array
            for array, timing, x in zip(sequence, facts.inputs, graph.inputs, strict=True)
        ]
        yield graph, inputs, [result[window, ...] for result in results]


def _fault(graph: Graph, inputs: Sequence[Array], outputs: Sequence[Array], harness: Harness) -> str | None:
    wanted, reference = GoldenResults.of(Estimator(graph), inputs), Reference(graph, [inputs])
    for position, (slot, got) in enumerate(zip(harness.program.outputs, outputs, strict=True)):
        if got.shape != (shape := wanted.outputs[position].value.shape):
            return f"the output {slot.port.name!r} is {list(got.shape)}, but unstreamed it is {list(shape)}"
        if (found := reference.output_difference(got, wanted, 0, position)).count:
            return f"the output {slot.port.name!r} differs from the unstreamed golden model: {found.told}"
    return None
