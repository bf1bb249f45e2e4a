"""Runs a model on the user's samples: natively, in a simulator, or on the golden model."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from nncore import hooks
from nncore.errors import RunError
from nncore.golden import Golden
from nncore.ir import Array
from nncore.ir.streaming import Streaming
from nncore.job import Job, compile_job, optimisation_level, prepare
from nncore.model import Model
from nncore.options import Options
from nncore.progress import progress
from nncore.runtime.harness import build_harness, runner_of
from nncore.samples import output_names
from nncore.session import Session
from nncore.streaming.pulses import golden_player, play
from nncore.streaming.session import Stream
from nncore.target import Target
from nncore.target.program import STATUS
from nncore.verify.stream import harness_player


def evaluate(model: Model, target_name: str, options: Options, threads: int = 1) -> tuple[Job, dict[str, Array]]:
    """The outputs by name. One whose shape differs between samples has an entry for each, as `NAME/SAMPLE`."""
    target = None if target_name == "golden" else hooks.find_target(target_name)
    job = prepare(model, replace(options, io=options.io or "float") if options.quantize else options)
    job = replace(job, samples=job.streamed.sequences) if job.streamed else job
    rows = run_job(job, target, options, threads)
    names = output_names(job.graph)
    results: dict[str, Array] = {}
    for position, (name, column) in enumerate(zip(names, zip(*rows, strict=True), strict=True)):
        key = name if names.count(name) == 1 else str(position)
        if len({array.shape for array in column}) > 1:
            results |= {f"{key}/{index}": array for index, array in enumerate(column)}
        else:
            results[key] = np.stack(column) if job.samples.listed else column[0]
    return job, results


def run_job(job: Job, target: Target | None, options: Options, threads: int = 1) -> list[Sequence[Array]]:
    """The outputs for each sample. Without a target, the golden model gives them."""
    if job.streamed:
        return _stream(job, job.streamed.facts, target, options, threads)
    if target is None:
        return _each(Golden(job.graph).run, job)
    if target.toolchain.runner is None:
        return _each(Session(job.graph, target, threads, cc=options.cc).run, job)
    return _simulate(job, target, options)


def _stream(job: Job, facts: Streaming, target: Target | None, options: Options, threads: int) -> list[Sequence[Array]]:
    """Each sample is a whole sequence, and a stream of its own."""
    if target is None:
        return _each(lambda *sequence: play(facts, sequence, golden_player(job.graph)), job)
    if target.toolchain.runner is None:
        return _each(Stream(job.graph, target=target, threads=threads, cc=options.cc).run, job)
    runner_of(target)
    with build_harness(compile_job(job, target, options), options.cc, optimisation_level(options)) as built:
        return _each(lambda *sequence: play(facts, sequence, harness_player(built)), job)


def _each(run: Callable[..., list[Array]], job: Job) -> list[Sequence[Array]]:
    rows: list[Sequence[Array]] = []
    with progress(f"Running {len(job.samples.each)} samples"):
        for index, sample in enumerate(job.samples.each):
            try:
                rows.append(run(*sample))
            except RunError as error:
                raise error.within(f"sample {index}") from None
    return rows


def _simulate(job: Job, target: Target, options: Options) -> list[Sequence[Array]]:
    runner, program = runner_of(target), compile_job(job, target, options)
    with (
        progress(f"Running in {runner.name}"),
        build_harness(program, options.cc, optimisation_level(options)) as built,
    ):
        runs = built.run(job.samples.each).runs
    for index, run in enumerate(runs):
        if run.status:
            raise RunError(STATUS[run.status]).within(f"sample {index}")
    return [run.outputs for run in runs]
