"""Lays a model out as a library for a build system, with an example, a self-test and timing hooks."""

from __future__ import annotations

import re
from collections.abc import Sequence

from nncore.ir.dims import round_up
from nncore.output.package.selftest import KnownAnswers, selftest_values
from nncore.output.report.record import Report
from nncore.output.scaffold import render
from nncore.target import Program

EXAMPLE_STACK = 4096
"""What an example needs besides the model's own stack."""

_MAIN = "int main(void) { return try_model(); }"
_EXAMPLES = {
    "cmake": ("example/", _MAIN),
    "zephyr": ("sample/src/", _MAIN),
    "esp-idf": ("examples/selftest/main/", "void app_main(void) { try_model(); }"),
    "platformio": ("examples/selftest/", _MAIN),
}
_IN_PSRAM = '#include "esp_attr.h"\nEXT_RAM_BSS_ATTR '
WITH_SKETCH = ("platformio", "arduino")
"""These also keep every source in src/."""


def package_files(kind: str, program: Program, report: Report, known: KnownAnswers, level: str) -> dict[str, bytes]:
    """The model's own files, and all that goes round them."""
    toolchain = program.target.toolchain
    # A cross build's CPU is the firmware's choice. On this computer, nothing else would switch its features on.
    flags: Sequence[str] = [level, *(toolchain.flags if toolchain.runner is None else ())]
    values = {
        "net": program.name,
        "NET": program.name.upper(),
        "target": re.sub(r"[^\w.+-]", "_", program.target.name),
        "flags": " ".join(flags),
        "other_level": "-O2" if level == "-Os" else "-Os",
        "stack": EXAMPLE_STACK + round_up(report.stack_bytes or EXAMPLE_STACK, 1024),
        "init": program.name + "_selftest" * bool(program.regions) + "_init",
        "place": _IN_PSRAM * (kind == "esp-idf" and bool(program.regions)),
        "settings": _idf_settings(program),
        "names": "\n".join(f'    "{_plain(layer.name)} ({_plain(layer.operator)})",' for layer in report.layers),
    }
    sources, support = ("src/", "src/") if kind in WITH_SKETCH else ("", "support/")
    files = {sources + name: content for name, content in program.files.items()}
    files |= render("support", support, **values, **selftest_values(program, known)) | render(kind, **values)
    if kind in _EXAMPLES:
        folder, entry = _EXAMPLES[kind]
        files |= render("example", folder, **values, entry=entry)
    if kind in WITH_SKETCH:
        files |= render("sketch", "examples/", **values)
    if kind == "cmake" and (board := toolchain.board):
        words = {"cpu_flags": toolchain.flags, "emulator": board.emulator, "link_flags": board.flags}
        files |= render(
            "board", "board/", compiler=toolchain.compiler, **{key: " ".join(x) for key, x in words.items()}
        )
        files |= {"board/startup.c": board.startup.encode(), "board/link.ld": board.linker_script.encode()}
    return files


def _idf_settings(program: Program) -> str:
    chip, lines = program.target.chip, []
    if chip.clock_hz and not chip.typical:
        lines.append(f"CONFIG_ESP_DEFAULT_CPU_FREQ_MHZ_{chip.clock_hz // 10**6}=y")
    if program.regions:
        lines += ["# Octal PSRAM also needs CONFIG_SPIRAM_MODE_OCT=y.", "CONFIG_SPIRAM=y", "CONFIG_SPIRAM_SPEED_80M=y"]
        lines.append("CONFIG_SPIRAM_ALLOW_BSS_SEG_EXTERNAL_MEMORY=y")
    return "".join(f"{line}\n" for line in lines)


def _plain(name: str) -> str:
    """Safe inside a C string, and short, for it takes flash."""
    return re.sub(r"[^A-Za-z0-9_./:-]", "_", name)[:48]
