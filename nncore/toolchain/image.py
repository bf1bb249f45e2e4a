"""Builds a program into the test harness, for its target's runner."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

from nncore.ir import Value
from nncore.ops import constant_of
from nncore.target import Platform, Program
from nncore.toolchain.elf import is_elf, stored_bytes, symbols_of
from nncore.toolchain.tools import Compiler, find_compiler, write_files
from nncore.user.scratch import scratch_folder

BARE_METAL_FLAGS = (
    "-ffreestanding",
    "-ffunction-sections",
    "-fdata-sections",
    "-fno-asynchronous-unwind-tables",
    "-fno-unwind-tables",
)


@dataclass(frozen=True)
class Image:
    path: Path
    symbols: Mapping[str, int]
    flash_bytes: int | None
    """The model's code and constants, and on bare metal the library functions that it calls."""


def watched_values(program: Program) -> list[list[Value]]:
    """What the harness traces at each point: a step's operands before it, and its results after it."""
    points = []
    for step in program.schedule.steps:
        for values in (step.choice.layer.inputs, step.choice.layer.outputs):
            stored = [x for x in values if x in program.schedule.offsets and constant_of(x) is None]
            stored = [x for x in stored if program.schedule.cursor_of(x) is None]  # those have no fixed place
            points.append(list(dict.fromkeys(stored)))
    return points


def build_image(
    program: Program,
    platform: Platform,
    compiler: Compiler,
    folder: Path,
    level: str = "-O2",
    times_inner_steps: bool = False,
) -> Image:
    prefix, inner_steps = program.name.upper(), len(program.schedule.inner_steps) * times_inner_steps
    macro, function, first = ("INNER", "nn_harness_inner", 1) if inner_steps else ("STEP", "nn_harness", 0)
    hooks = [
        f"void {function}_{edge}(uint32_t);\n#define {prefix}_{macro}_{edge.upper()}(n) {function}_{edge}({first} + n)"
        for edge in ("begin", "end")
    ]
    texts = {
        "harness_hooks.h": "\n".join(["#include <stdint.h>", *hooks, ""]),
        "harness_case.h": _case_header(program, platform) + f"#define INNER_STEPS {inner_steps}\n",
        "harness.c": resources.files("nncore.toolchain").joinpath("harness.c").read_text("utf-8"),
        "harness_cores.h": resources.files("nncore.toolchain").joinpath("harness_cores.h").read_text("utf-8"),
        "port.c": platform.source,
        "link.ld": platform.linker_script,
    }
    write_files(program.files, folder / "model")
    write_files({name: text.encode() for name, text in texts.items()}, folder)

    flags, link = ["-g0"], list(platform.flags)
    if platform.freestanding:
        flags += BARE_METAL_FLAGS
        link += ["-ffreestanding", "-Wl,--gc-sections", *([] if compiler.is_zig else ["-nostartfiles"])]
    if platform.linker_script:
        link.append("-Wl,-T,link.ld")
    model = [
        f'-D{prefix}_HOOKS="harness_hooks.h"',
        '-DNNCORE_CORES_PORT="harness_cores.h"',
        "-Imodel",
        f"model/{program.name}.c",
    ]
    compiler.for_weights(sum(program.weight_bytes)).run([*flags, *model, "-c", "-o", "model.o"], folder, level)
    for part in ("harness", "port"):
        compiler.run([*flags, "-fno-lto", f"{part}.c", "-c", "-o", f"{part}.o"], folder)
    # Without -g, zig strips the symbols. Windows runs only what ends in .exe.
    compiler.run([*link, "-g", "model.o", "harness.o", "port.o", "-o", "image.exe"], folder)

    path = folder / "image.exe"
    if not is_elf(path):
        return Image(path, {}, None)
    if platform.freestanding:
        flash = stored_bytes(path) - stored_bytes(folder / "harness.o") - stored_bytes(folder / "port.o")
    else:
        flash = stored_bytes(folder / "model.o")
    return Image(path, symbols_of(path), flash)


def link_with(
    program: Program, cc: str | None, level: str, sources: Mapping[str, bytes], flags: Sequence[str]
) -> bytes:
    """With its first three arguments, a `Link`."""
    compiler, files = find_compiler(program.target.toolchain, cc), {**program.files, **sources}
    with scratch_folder() as folder:
        write_files(files, folder)
        units = [name for name in files if name.endswith(".c")]
        compiler.run(["-g0", "-ffreestanding", *flags, *units, "-o", "image.exe"], folder, level)
        return (folder / "image.exe").read_bytes()


def _case_header(program: Program, platform: Platform) -> str:
    reads = [f"nn_port_read(MODEL(input_{i})(arena), {slot.type.nbytes});" for i, slot in enumerate(program.inputs)]
    lengths = program.schedule.graph.interface.lengths
    setters = [f"MODEL(set_{each.identifier})(arena, (int)read_word());" for each in (lengths.given if lengths else ())]
    reads, writes = [*setters, *reads], []
    for index, slot in enumerate(program.outputs):
        writes.append(f"nn_port_write(MODEL(output_{index})(arena), {slot.type.nbytes});")
        if slot.shape_offset is not None:
            writes.append(f"nn_port_write(MODEL(output_{index}_shape)(arena), {4 * slot.type.rank});")
    points = watched_values(program)
    schedule, prefix = program.schedule, program.name.upper()
    names = ["main", *(region.name for region in program.regions)]
    ranges = [
        f"{{{names.index(schedule.homes.get(x, 'main'))}, {schedule.offsets[x]}, {x.type.nbytes}}}, "
        for values in points
        for x in values
    ]
    arenas = [f"X(main, {prefix}_ARENA_BYTES, )"]
    for name in names[1:]:
        place = f"__attribute__((section({prefix}_{name.upper()}_SECTION)))" * bool(platform.linker_script)
        arenas.append(f"X({name}, {prefix}_{name.upper()}_BYTES, {place})")
    starts = itertools.accumulate(map(len, points), initial=0)
    return f"""#include "model/{program.name}.h"
#define MODEL(function) {program.name}_##function
#define ARENAS(X) {" ".join(arenas)}
#define INIT_ARGUMENTS {", ".join(f"{name}_memory + GUARD" for name in names)}
#define PAINTS_STACK {int(platform.freestanding and platform.paints_stack)}
#define STREAMS {int(schedule.graph.interface.streaming is not None)}
#define LATEST_PAUSE {program.slicing.latest_offset if program.slicing else 0}
#define MORE {prefix}_MORE
#define READ_INPUTS {" ".join(reads)}
#define WRITE_OUTPUTS {" ".join(writes)}
static const uint32_t ranges[][3] = {{{"".join(ranges)}{{0, 0, 0}}}};
static const uint32_t first_range[] = {{{", ".join(map(str, starts))}, 0, 0}};
"""
