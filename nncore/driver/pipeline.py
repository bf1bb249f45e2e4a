"""From a model file to verified C: import, compile, build, verify, write."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from nncore.driver import hooks
from nncore.driver.building import compile_job, device_harness, memory_sizes, optimisation_level
from nncore.driver.folder import folder_files
from nncore.driver.job import Job, prepare
from nncore.driver.model import Model
from nncore.driver.slicing import slice_facts
from nncore.errors import Failure, ToolError, UsageError
from nncore.output import writing
from nncore.output.package import blob
from nncore.output.report.lengths import length_facts
from nncore.output.report.record import Report
from nncore.output.report.unbuilt import report_of
from nncore.target import Program, Target
from nncore.toolchain.device import DeviceRunner, check_device
from nncore.toolchain.harness import Harness, build_harness, runner_of
from nncore.toolchain.inner_steps import time_inner_steps
from nncore.toolchain.tools import find_compiler
from nncore.user.options import Options, PathLike
from nncore.user.progress import progress
from nncore.verify.reference import Sample
from nncore.verify.stated import rounds_in_its_own_way
from nncore.verify.stream import stream_fault
from nncore.verify.whole import Verdict, verify


def examine(job: Job, target: Target, options: Options) -> Report:
    """Compiles and verifies, and writes nothing. A difference is left in `Report.fault`."""
    if options.device:
        check_device(target)
    program, report, _ = _compile_and_measure(job, target, options)
    if options.device and not report.fault:
        _verify_on_device(job, program, report, options)
    return report


def _compile_and_measure(job: Job, target: Target, options: Options) -> tuple[Program, Report, Verdict | None]:
    """If code with kernels that round in their own way fails, it is made again with plain sums."""
    program = compile_job(job, target, options)
    report, verdict = _measure(job, program, options)
    if report.fault and any(step.choice.code.leeway != "none" for step in program.schedule.steps):
        program, fault = compile_job(job, target, options, leeway="none"), report.fault
        report, verdict = _measure(job, program, options)
        report.notes.append(f"float convolutions use plain sums, for with faster kernels: {fault}")
    return program, report, verdict


def _measure(job: Job, program: Program, options: Options) -> tuple[Report, Verdict | None]:
    """Builds and verifies as far as the options ask."""
    report, verdict = report_of(program, job.title, job.notes), None
    report.sections |= job.sections
    if program.slicing:
        report.sections["slices"] = slice_facts(program, None, ())
    if job.graph.interface.lengths:
        report.sections["lengths"] = length_facts(program, ())
    if not options.verify and options.flash is None:
        return report, verdict
    target, level = program.target, optimisation_level(options)
    with progress(f"Building and verifying for {target.name}"), build_harness(program, options.cc, level) as harness:
        report.compiler, report.flash_bytes = f"{harness.compiler.version}, {level}", harness.image.flash_bytes
        if options.verify:
            verdict = _verdict(job, harness)
            if job.graph.interface.lengths:
                report.sections["lengths"] = length_facts(program, _verify_other_lengths(job, harness, verdict))
            report.add_verdict(verdict, runner_of(target).name, not job.samples.each, options.expect is not None)
            if report.verified and program.slicing:
                report.sections["slices"] = slice_facts(program, harness, verdict.samples[0])
            if report.verified and _spends_time_inside(report):
                report.add_inner_costs(time_inner_steps(harness, verdict.samples[0], level))
    if target.is_stood_in_for:
        report.drop_host_figures()
    return report, verdict


def _verdict(job: Job, harness: Harness) -> Verdict:
    verdict = verify(job.graph, harness, job.samples.each, job.answers)
    if job.streamed and not verdict.fault and not rounds_in_its_own_way(harness.program):
        verdict.fault = stream_fault(job.streamed, harness)
    return verdict


def _verify_other_lengths(job: Job, harness: Harness, verdict: Verdict) -> list[Sequence[Sample]]:
    """The user's samples may all have one length, so made-up ones follow, if the model takes any. Gives each series."""
    if job.samples.each and not verdict.fault:
        with contextlib.suppress(UsageError):
            further = verify(job.graph, harness)
            verdict.fault = further.fault and f"at made-up lengths: {further.fault}"
            return [verdict.samples, further.samples]
    return [verdict.samples]


def _verify_on_device(job: Job, program: Program, report: Report, options: Options) -> None:
    """The same checks again, after the simulator has passed them."""
    with (
        progress(f"Verifying on the board at {options.device}"),
        device_harness(program, options, report.stack_bytes, report.cycles or report.instructions) as harness,
    ):
        verdict = _verdict(job, harness)
        assert isinstance(harness.runner, DeviceRunner)
        report.add_device_verdict(verdict, harness.runner)
    if program.target.cores > 1:
        report.notes.append("on the board, one core ran both parts of each layer, and the longer part was counted")


def _spends_time_inside(report: Report) -> bool:
    """Whether loops and branches take enough of the time to be worth another build."""
    unit = report.unit
    return unit != "macs" and sum(layer[unit] for layer in report.layers if layer.inside) > report[unit] / 10


def deploy(model: Model, target: str | Target = "native", output: PathLike = "out", **options: Any) -> Report:
    """Compiles, verifies and writes a model. The keywords are the fields of `nncore.user.options.Options`.

    Raises `nncore.Error`, and writes nothing, if the input is bad, a result differs or a budget is missed.
    """
    return deploy_each(model, {Path(output): hooks.find_target(target)}, Options(**options))[0]


def deploy_each(model: Model, targets: dict[Path, Target], options: Options) -> list[Report]:
    """Each folder gets the code for its target."""
    for folder, target in targets.items():
        writing.check_folder(folder, options.name)
        if options.package and target.levels and target.levels.regions:
            raise UsageError(f"{target.name} has memories that its own SDK must place, so it cannot go with --package")
        if options.package == "blob":
            blob.check_target(target.configured(memory_sizes(options)))
        if options.flash is not None and target.is_stood_in_for:
            raise UsageError(f"cannot check --flash: nncore has no compiler for {target.name}; leave the option out")
        if options.device and len(targets) > 1:
            raise UsageError("--device is one board, so it goes with one --target")
        if options.device:
            check_device(target)
        if options.verify:
            _check_tools(target, options)
    job = prepare(model, options, priced_for=next(iter(targets.values())))
    reports, contents = [], {}
    for folder, target in targets.items():
        try:
            program, report, verdict, chosen = _fastest_that_fits(job, target, options)
            if options.device:
                _verify_on_device(job, program, report, chosen)
            if report.fault:
                raise Failure(report.fault)
        except Failure as failure:
            raise failure.within(target.name) from None
        reports.append(report)
        contents[folder] = folder_files(job, program, report, verdict, chosen)
    writing.write_folders(contents, options.name)
    return reports


def _check_tools(target: Target, options: Options) -> None:
    try:
        runner_of(target)
        find_compiler(target.toolchain, options.cc)
    except ToolError as error:
        raise ToolError(f"cannot verify: {error}; or skip verification with --no-verify") from None


def _fastest_that_fits(job: Job, target: Target, options: Options) -> tuple[Program, Report, Verdict | None, Options]:
    """If the code passes the flash budget, it is made again for size."""
    reports: list[Report] = []
    for goal in dict.fromkeys([options.optimize, "flash"]):
        chosen = replace(options, optimize=goal)
        program, report, verdict = _compile_and_measure(job, target, chosen)
        if report.fault:
            raise Failure(report.fault)
        if options.flash is not None and report.flash_bytes is None:
            raise ToolError(f"cannot check --flash: the compiler for {report.target} does not write ELF files")
        if options.flash is None or (report.flash_bytes or 0) <= options.flash:
            if reports:
                report.notes.append(f"optimised for flash, and so built with {optimisation_level(chosen)}, to fit")
            return program, report, verdict, chosen
        reports.append(report)
    least = min(reports, key=lambda report: report.flash_bytes or 0)
    largest = max(least.layers, key=lambda layer: layer.weight_bytes, default=None)
    raise Failure(
        f"the model does not fit {options.flash} bytes of flash; the least is {least.flash_bytes} bytes, "
        f"{least.weight_bytes} of them for weights" + (f", most in node {largest.name!r}" if largest else "")
    )
