"""What the options mean for compiling a job, and for building its C."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import partial

from nncore.driver.compiler import CompileOptions, compile_graph, emit_schedule
from nncore.driver.job import Job
from nncore.driver.slicing import fit_slices
from nncore.errors import UsageError
from nncore.ir import Array, Graph
from nncore.target import Leeway, Program, Target
from nncore.toolchain.device import harness_on_device
from nncore.toolchain.harness import Harness
from nncore.transform import cost
from nncore.user.options import Options, parse_size
from nncore.user.progress import progress
from nncore.verify.made_up import made_up_samples

_MOST_BYTES_AS_TEXT = 4 * 2**20
"""A C compiler takes twenty times the weights' size to read them."""


def compile_job(job: Job, target: Target, options: Options, leeway: Leeway | None = None) -> Program:
    choices = CompileOptions(
        options.name,
        options.optimize,
        options.ram,
        binary_weights=_has_binary_weights(job.graph, options),
        keep_inputs=options.keep_inputs,
        leeway=leeway,
        slice=options.slice,
    )
    target = target.configured(memory_sizes(options), options.cores)
    if options.slice and target.levels:
        raise UsageError(f"--slice cannot go with the memory levels of {target.name}, whose tiles do not pause")
    with progress(f"Compiling for {target.name}"):
        program = compile_graph(job.graph, target, choices)
    if not options.slice:
        return program
    with progress("Timing the slices"):
        emit = partial(emit_schedule, program.schedule, target, choices)
        return fit_slices(program, emit, _first_sample(job), options.cc, optimisation_level(options))


def _has_binary_weights(graph: Graph, options: Options) -> bool:
    if options.binary_weights is not None or options.package == "arduino":
        return bool(options.binary_weights)
    return cost.estimate(cost.of_graph(graph).parameter_bytes) > _MOST_BYTES_AS_TEXT


def memory_sizes(options: Options) -> dict[str, int]:
    return {name: parse_size(str(size)) for name, size in options.memory.items()}


def _first_sample(job: Job) -> Sequence[Array]:
    return job.samples.each[0] if job.samples.each else next(iter(made_up_samples(job.graph, 1)))


def device_harness(
    program: Program, options: Options, stack_bytes: int | None = None, cycles: int | None = None
) -> AbstractContextManager[Harness]:
    """On the board of `--device`. The last two arguments are a simulator's figures, if one has run."""
    assert options.device
    return harness_on_device(
        program,
        options.device,
        cc=options.cc,
        level=optimisation_level(options),
        overwrite_flash=options.overwrite_flash,
        stack_bytes=stack_bytes,
        cycles=cycles,
    )


def optimisation_level(options: Options) -> str:
    return "-Os" if options.optimize == "flash" else "-O2"
