"""From a model file to verified C: import, compile, build, verify, write."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from nncore import hooks, output
from nncore.compiler import CompileOptions, compile_graph
from nncore.errors import Failure, ToolError
from nncore.ir import Array, Graph
from nncore.model import Model, fix, load_with
from nncore.options import Options, PathLike, parse_size
from nncore.package import package_files
from nncore.package.selftest import MOST_SAMPLES, Known
from nncore.progress import progress
from nncore.quantize import Quantized, quantize_graph
from nncore.report.page import page
from nncore.report.record import Report, describe
from nncore.runtime.harness import build_harness, runner_of
from nncore.runtime.image import link_with
from nncore.runtime.tools import find_compiler
from nncore.samples import Samples, read_answers, read_samples
from nncore.session import Session
from nncore.streaming.model import Streamed, read_sequences, section, stream_model, time_axes
from nncore.streaming.pulses import first_pulses
from nncore.target import Program, Target
from nncore.verify.stream import stream_fault
from nncore.verify.whole import Verdict, golden_results, verify


@dataclass
class Job:
    """A model with nothing left open, ready for any target."""

    title: str
    graph: Graph
    samples: Samples
    """Empty unless the user gave some."""
    answers: Sequence[Sequence[Array | None]] = ()
    notes: list[str] = field(default_factory=list)
    sections: dict[str, Any] = field(default_factory=dict)
    """For the report."""
    quantized: Quantized | None = None
    float_samples: Sequence[Sequence[Array]] = ()
    """The samples as the model took them before it was quantised."""
    streamed: Streamed | None = None
    """With `stream`: the whole sequences. `graph` and `samples` are then those of single runs."""


def prepare(model: Model, options: Options) -> Job:
    """Whatever changes the model itself, for every command and target alike, belongs here."""
    graph = load_with(model, options)
    if options.stream:
        return _streamed_job(model, graph, options)
    samples = Samples([]) if options.inputs is None else read_samples(options.inputs, graph)
    if options.quantize:
        return _quantized_job(model, fix(graph, samples.each)[0] if samples.each else graph, samples, options)
    graph, notes = fix(graph, samples.each)
    answers = () if options.expect is None else read_answers(options.expect, graph, samples)
    return Job(_title(model), graph, samples, answers, [*graph.interface.notes, *notes])


def _title(model: Model) -> str:
    return Path(model).name if isinstance(model, str | os.PathLike) else "model"


def _quantized_job(model: Model, graph: Graph, samples: Samples, options: Options) -> Job:
    """Without samples of the user's own, the code is verified on some of the calibration data."""
    quantized = quantize_graph(graph, options, Session)
    floats, integer_ports = samples.each or list(map(list, quantized.probes)), options.io != "float"
    samples = Samples(list(map(quantized.stored_inputs, floats)) if integer_ports else floats, samples.listed)
    graph, sections = quantized.graph(integer_ports), {"quantization": quantized.facts}
    return Job(
        _title(model), graph, samples, (), [*graph.interface.notes, *quantized.notes], sections, quantized, floats
    )


def _streamed_job(model: Model, graph: Graph, options: Options) -> Job:
    axes = time_axes(graph, options.stream)
    job = Job(_title(model), graph, read_sequences(options.inputs, graph, axes))
    if options.quantize:
        job = _quantized_job(model, graph, job.samples, options)
    streamed, notes = stream_model(job.graph, axes, options.pulse, job.samples)
    if options.expect is not None:
        streamed = replace(streamed, answers=read_answers(options.expect, streamed.unstreamed, job.samples))
    first = first_pulses(streamed.facts, job.samples.each[0]) if job.samples.each else []
    notes, sections = list(dict.fromkeys([*job.notes, *notes])), {**job.sections, "streaming": section(streamed)}
    return replace(job, graph=streamed.graph, samples=Samples(first), notes=notes, sections=sections, streamed=streamed)


def compile_job(job: Job, target: Target, options: Options) -> Program:
    choices = CompileOptions(
        options.name,
        options.optimize,
        options.ram,
        binary_weights=options.binary_weights,
        keep_inputs=options.keep_inputs,
    )
    sizes = {name: parse_size(str(size)) for name, size in options.memory.items()}
    with progress(f"Compiling for {target.name}"):
        return compile_graph(job.graph, target.configured(sizes, options.cores), choices)


def optimisation_level(options: Options) -> str:
    return "-Os" if options.optimize == "flash" else "-O2"


def examine(job: Job, target: Target, options: Options) -> Report:
    """Compiles and verifies, and writes nothing. A difference is left in `Report.fault`."""
    return _measure(job, compile_job(job, target, options), options)[0]


def _measure(job: Job, program: Program, options: Options) -> tuple[Report, Verdict | None]:
    """Builds and verifies as far as the options ask."""
    report, verdict = describe(program, job.title, job.notes), None
    report.sections |= job.sections
    if not options.verify and options.flash is None:
        return report, verdict
    target, level = program.target, optimisation_level(options)
    with progress(f"Building and verifying for {target.name}"), build_harness(program, options.cc, level) as harness:
        report.compiler, report.flash_bytes = f"{harness.compiler.version}, {level}", harness.image.flash_bytes
        if options.verify:
            verdict = verify(job.graph, harness, job.samples.each, job.answers)
            if job.streamed and not verdict.fault:
                verdict.fault = stream_fault(job.streamed, harness)
            report.add_verdict(verdict, runner_of(target).name, not job.samples.each, options.expect is not None)
    return report, verdict


def deploy(model: Model, target: str | Target = "native", output: PathLike = "out", **options: Any) -> Report:
    """Compiles, verifies and writes a model. The keywords are the fields of `nncore.options.Options`.

    Raises `nncore.Error`, and writes nothing, if the input is bad, a result differs or a budget is missed.
    """
    return deploy_each(model, {Path(output): hooks.find_target(target)}, Options(**options))[0]


def deploy_each(model: Model, targets: dict[Path, Target], options: Options) -> list[Report]:
    """Each folder gets the code for its target."""
    for folder, target in targets.items():
        output.check_folder(folder)
        if options.verify:
            _check_tools(target, options)
    job = prepare(model, options)
    reports, contents = [], {}
    for folder, target in targets.items():
        try:
            program, report, verdict, chosen = _fastest_that_fits(job, target, options)
        except Failure as failure:
            raise failure.within(target.name) from None
        reports.append(report)
        contents[folder] = _files(job, program, report, verdict, chosen)
    output.write_folders(contents)
    return reports


def _check_tools(target: Target, options: Options) -> None:
    try:
        runner_of(target)
        find_compiler(target.toolchain, options.cc)
    except ToolError as error:
        raise ToolError(f"cannot verify: {error}; or skip verification with --no-verify") from None


def _fastest_that_fits(job: Job, target: Target, options: Options) -> tuple[Program, Report, Verdict | None, Options]:
    """If the code passes the flash budget, it is made again for size."""
    reports = []
    for goal in dict.fromkeys([options.optimize, "flash"]):
        chosen = replace(options, optimize=goal)
        program = compile_job(job, target, chosen)
        report, verdict = _measure(job, program, chosen)
        if report.fault:
            raise Failure(report.fault)
        if options.flash is not None and report.flash_bytes is None:
            raise ToolError(f"cannot check --flash: the compiler for {report.target} does not write ELF files")
        if options.flash is None or (report.flash_bytes or 0) <= options.flash:
            report.notes += [f"optimised for flash, and so built with {optimisation_level(chosen)}, to fit"] * len(
                reports
            )
            return program, report, verdict, chosen
        reports.append(report)
    least = min(reports, key=lambda report: report.flash_bytes or 0)
    largest = max(least.layers, key=lambda layer: layer.weight_bytes, default=None)
    raise Failure(
        f"the model does not fit {options.flash} bytes of flash; the least is {least.flash_bytes} bytes, "
        f"{least.weight_bytes} of them for weights" + (f", most in node {largest.name!r}" if largest else "")
    )


def _files(job: Job, program: Program, report: Report, verdict: Verdict | None, options: Options) -> dict[str, bytes]:
    files = dict(program.files)
    if options.package:
        if verdict:
            known = Known(verdict.samples, [run.outputs for run in verdict.execution.runs], exact=True)
        else:
            known = Known(*golden_results(job.graph, job.samples.each[:MOST_SAMPLES], MOST_SAMPLES), exact=False)
        files = package_files(options.package, program, report, known, optimisation_level(options))
    if extra_files := program.target.extra_files:
        files |= extra_files(program, partial(link_with, program, options.cc, optimisation_level(options)))
    files["report.html"] = page(report).encode()
    report.files = {name: output.digest(content) for name, content in files.items()}
    return {**files, output.REPORT: report.to_json().encode()}
