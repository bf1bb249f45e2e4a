"""Runs a job on its samples: natively, in a simulator, on a board, or on the golden model."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager

from nncore.driver.building import compile_job, device_harness, optimisation_level
from nncore.driver.job import Job
from nncore.errors import RunError
from nncore.golden import Golden
from nncore.ir import Array
from nncore.ir.streaming import Streaming
from nncore.ops import Repeat
from nncore.ops.control import nodes_within
from nncore.session.samples import run_each
from nncore.session.session import Session
from nncore.session.stream import Stream
from nncore.target import Target
from nncore.target.program import STATUS
from nncore.toolchain.harness import Harness, build_harness, runner_of
from nncore.transform.stream.pulses import golden_player, play
from nncore.user.options import Options
from nncore.user.progress import progress
from nncore.verify.stream import harness_player


def run_job(job: Job, target: Target | None, options: Options, threads: int = 1) -> list[Sequence[Array]]:
    """The outputs for each sample. Without a target, the golden model gives them."""
    if job.streamed:
        return _stream(job, job.streamed.facts, target, options, threads)
    if target is None:
        return run_each(Golden(job.graph).run, job.samples.each)
    if target.toolchain.runner is None:
        return run_each(Session(job.graph, target, threads, cc=options.cc).run, job.samples.each)
    return _simulate(job, target, options)


def _stream(job: Job, facts: Streaming, target: Target | None, options: Options, threads: int) -> list[Sequence[Array]]:
    """Each sample is a whole sequence, and a stream of its own."""
    if target is None:
        return run_each(lambda *sequence: play(facts, sequence, golden_player(job.graph)), job.samples.each)
    if target.toolchain.runner is None:
        return run_each(Stream(job.graph, target=target, threads=threads, cc=options.cc).run, job.samples.each)
    with _harness(job, target, options) as built:
        return run_each(lambda *sequence: play(facts, sequence, harness_player(built)), job.samples.each)


def _harness(job: Job, target: Target, options: Options) -> AbstractContextManager[Harness]:
    if options.device:
        return device_harness(compile_job(job, target, options), options)
    runner = runner_of(target).without_counting()
    return build_harness(compile_job(job, target, options), options.cc, optimisation_level(options), runner)


def _simulate(job: Job, target: Target, options: Options) -> list[Sequence[Array]]:
    # A simulator would never leave a loop that passes the golden model's limits.
    if loops := [node.op for node in nodes_within(job.graph) if isinstance(node.op, Repeat)]:
        open_ended = any(loop.conditional for loop in loops)
        run_each(Golden(job.graph).run, job.samples.each[: None if open_ended else 1])
    with _harness(job, target, options) as built, progress(f"Running in {(built.runner or runner_of(target)).name}"):
        runs = built.run(job.samples.each).runs
    for index, run in enumerate(runs):
        if run.status:
            raise RunError(STATUS[run.status]).within(f"sample {index}")
    return [run.outputs for run in runs]
