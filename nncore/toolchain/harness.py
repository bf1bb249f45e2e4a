"""Runs a program on samples, in its target's runner, and reads back what happened. harness.c is the other end."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

import numpy as np

from nncore.errors import Failure, ToolError
from nncore.ir import Array, Type, Value
from nncore.ir.lengths import sizes_in
from nncore.target import Cost, Program, Runner, Target
from nncore.toolchain.host import lacking
from nncore.toolchain.image import Image, build_image, watched_values
from nncore.toolchain.runners.native import Native
from nncore.toolchain.step_costs import costs_by_step
from nncore.toolchain.tools import Compiler, find_compiler
from nncore.user.scratch import scratch_folder

_TRACE, _RESET, _END, _SLICES, _PAUSES, _END_SHIFT = 1, 2, 4, 8, 16, 5


@dataclass
class Run:
    """What the program did with one sample."""

    status: int = 0
    outputs: list[Array] = field(default_factory=list)
    """Each cut to its real shape."""
    trace: dict[int, dict[Value, Array]] = field(default_factory=dict)
    """At 2i the operands of step i, and at 2i + 1 its results."""


@dataclass(frozen=True)
class Execution:
    runs: list[Run]
    costs: list[Cost]
    """For each step, on the first sample. Empty if the runner cannot count."""
    stack_bytes: int | None


def runner_of(target: Target) -> Runner:
    """Raises if the target's code cannot run here."""
    if target.toolchain.runner is None and (missing := lacking(target.toolchain)):
        raise ToolError(f"this CPU cannot run {target.name}, for it lacks {', '.join(missing)}")
    runner = target.toolchain.runner or Native()
    runner.check()
    return runner.for_chip(target.chip)


@contextlib.contextmanager
def build_harness(
    program: Program, cc: str | None = None, level: str = "-O2", runner: Runner | None = None
) -> Iterator[Harness]:
    """`runner` stands in for the target's own, on the same platform."""
    toolchain = program.target.toolchain
    compiler = find_compiler(toolchain, cc)
    with scratch_folder() as folder:
        platform = (toolchain.runner or Native()).platform()
        yield Harness(program, compiler, build_image(program, platform, compiler, folder, level), runner)


@dataclass(frozen=True)
class Harness:
    program: Program
    compiler: Compiler
    image: Image
    runner: Runner | None = None
    """In place of the target's own."""

    def run(
        self, samples: Sequence[Sequence[Array]], traced: Container[int] = (), endings: Mapping[int, int] | None = None
    ) -> Execution:
        """Takes the samples in order, from a fresh state. `traced` has the positions of those to follow by step.

        `endings` has, by position, the frames of a stream's last run.
        """
        script = [(_TRACE * (index in traced) | _RESET * (index == 0), sample) for index, sample in enumerate(samples)]
        for index, frames in (endings or {}).items():
            script[index] = script[index][0] | _END | frames << _END_SHIFT, samples[index]
        # Tracing takes stack and time of its own, so an untraced run comes first.
        rehearsal = [(_RESET, samples[0])] if 0 in traced else []
        try:
            execution = self._play([*rehearsal, *script], [])
        except Failure as failure:
            raise self._located(failure, script) from None
        return dataclasses.replace(execution, runs=execution.runs[len(rehearsal) :])

    def raw_costs(self, sample: Sequence[Array]) -> Sequence[Cost]:
        """Of each stretch that the image times, in one run from a fresh state."""
        return self._execute([(_RESET, sample)])

    def slice_costs(self, sample: Sequence[Array]) -> Sequence[Cost]:
        """The same for each call of `net_step`. out.bin then starts with the pause at which each ended."""
        return self._execute([(_RESET | _SLICES, sample), (_RESET | _SLICES | _PAUSES, sample)])

    def _located(self, failure: Failure, script: list[tuple[int, Sequence[Array]]]) -> Failure:
        runs: list[Run] = []
        with contextlib.suppress(Failure):
            self._play([(flags | _TRACE, sample) for flags, sample in script], runs)
        last = max(runs[-1].trace, default=1) if runs else 1
        if last % 2 == 0:
            choice = self.program.schedule.steps[last // 2].choice
            failure.within(f"{choice.layer.node.origin or f'step {last // 2}'}, in the kernel {choice.kernel}")
        return failure

    def _play(self, script: list[tuple[int, Sequence[Array]]], runs: list[Run]) -> Execution:
        """Fills `runs` as far as the program came, even if it crashes."""
        try:
            costs = self._execute(script)
        finally:
            trailer = self._read(self.image.path.parent / "out.bin", len(script), runs)
        if trailer is None:
            raise Failure("the program stopped before its last sample")
        if trailer[0]:
            raise Failure("the program wrote outside its arena")
        whole_runs = next((index for index, run in enumerate(runs) if run.status), len(runs))
        return Execution(runs, costs_by_step(costs, self.program, whole_runs), trailer[1] or None)

    def _execute(self, script: list[tuple[int, Sequence[Array]]]) -> Sequence[Cost]:
        folder = self.image.path.parent
        (folder / "out.bin").write_bytes(b"")
        with (folder / "in.bin").open("wb") as file:
            file.write(len(script).to_bytes(4, "little"))
            for flags, sample in script:
                file.writelines([flags.to_bytes(4, "little"), *_sample_bytes(self.program, sample)])
        return (self.runner or runner_of(self.program.target)).run(self.image.path, self.image.symbols)

    def _read(self, path: Path, count: int, runs: list[Run]) -> tuple[int, int] | None:
        points = watched_values(self.program)
        with path.open("rb") as file, contextlib.suppress(EOFError):
            for _ in range(count):
                runs.append(run := Run())
                latest: dict[Value, Array] = {}
                while tag := _word(file):
                    if tag > len(points):
                        raise EOFError
                    run.trace[tag - 1] = {value: _traced(file, value, latest) for value in points[tag - 1]}
                run.status = _word(file)
                for slot in self.program.outputs:
                    output = _array(file, slot.type)
                    if slot.shape_offset is not None:
                        shape = _array(file, Type.of(np.int32, [slot.type.rank])).tolist()
                        if not run.status and 0 <= math.prod(shape) <= output.size:
                            output = output.ravel()[: math.prod(shape)].reshape(shape)
                    run.outputs.append(output)
            return _word(file), _word(file)
        return None


def _sample_bytes(program: Program, sample: Sequence[Array]) -> Iterator[bytes]:
    """The lengths, and then each input. What follows its real elements is NaN, or an index that is out of range."""
    if lengths := program.schedule.graph.interface.lengths:
        sizes = sizes_in(lengths.inputs, [array.shape for array in sample])
        yield from (sizes[each.name].to_bytes(4, "little") for each in lengths.given)
    for array, slot in zip(sample, program.inputs, strict=True):
        spare = max(slot.type.nbytes - array.nbytes, 0)
        yield array.tobytes() + (b"\xe5\xe5\xe5\x7f" * (spare // 4 + 1))[:spare]


def _array(file: BinaryIO, type: Type) -> Array:
    data = file.read(type.nbytes)
    if len(data) < type.nbytes:
        raise EOFError
    return np.frombuffer(data, type.dtype).reshape(type.fixed)


def _traced(file: BinaryIO, value: Value, latest: dict[Value, Array]) -> Array:
    """A tensor is traced again for each of its readers. It is kept once, unless it has changed."""
    array = _array(file, value.type)
    if value not in latest or latest[value].tobytes() != array.tobytes():
        latest[value] = array
    return latest[value]


def _word(file: BinaryIO) -> int:
    return int(_array(file, Type.of(np.uint32, ())))
