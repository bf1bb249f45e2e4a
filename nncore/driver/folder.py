"""The files of an output folder: the code, the package round it, and the report."""

from __future__ import annotations

from functools import partial

from nncore.driver.building import optimisation_level
from nncore.driver.job import Job
from nncore.errors import Failure
from nncore.output import writing
from nncore.output.package import blob, package_files
from nncore.output.package.selftest import MOST_SAMPLES, KnownAnswers
from nncore.output.report.page import page
from nncore.output.report.record import Report
from nncore.target import Program
from nncore.toolchain.harness import build_harness, runner_of
from nncore.toolchain.image import link_with
from nncore.toolchain.tools import find_compiler
from nncore.user.options import Options
from nncore.verify.stated import stated_graph
from nncore.verify.whole import Verdict, golden_results


def folder_files(
    job: Job, program: Program, report: Report, verdict: Verdict | None, options: Options
) -> dict[str, bytes]:
    files = dict(program.files)
    if options.package == "blob":
        files = _blob_files(program, report, verdict, options)
    elif options.package:
        if verdict:
            known = KnownAnswers(verdict.samples, [run.outputs for run in verdict.execution.runs])
        else:
            known = KnownAnswers(
                *golden_results(stated_graph(job.graph, program), job.samples.each[:MOST_SAMPLES], MOST_SAMPLES)
            )
        files = package_files(options.package, program, report, known, optimisation_level(options))
    if extra_files := program.target.extra_files:
        files |= extra_files(program, partial(link_with, program, options.cc, optimisation_level(options)))
    files["report.html"] = page(report).encode()
    report.files = {name: writing.digest(content) for name, content in files.items()}
    return {**files, writing.REPORT: report.to_json().encode()}


def _blob_files(program: Program, report: Report, verdict: Verdict | None, options: Options) -> dict[str, bytes]:
    """The blob is another build of the verified C, so it runs too, through its loader."""
    level, compiler = optimisation_level(options), find_compiler(program.target.toolchain, options.cc)
    files = blob.blob_files(program, compiler, level, report.stack_bytes)
    report.flash_bytes = len(files[f"{program.name}.blob"])
    if options.flash is not None and report.flash_bytes > options.flash:
        raise Failure(f"the blob has {report.flash_bytes} bytes, and does not fit {options.flash} bytes of flash")
    if verdict:
        runner = runner_of(program.target).without_counting()
        with build_harness(blob.through_loader(program, files), options.cc, level, runner) as harness:
            runs = harness.run(verdict.samples).runs
        for index, (got, want) in enumerate(zip(runs, verdict.execution.runs, strict=True)):
            if got.status or [x.tobytes() for x in got.outputs] != [x.tobytes() for x in want.outputs]:
                raise Failure(f"on sample {index}, the blob differs from the verified code")
    return files
