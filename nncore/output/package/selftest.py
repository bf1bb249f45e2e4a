"""The data and the checks of a package's self-test."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from nncore.ir import Array
from nncore.ir.lengths import sizes_in
from nncore.ir.types import F32, F64
from nncore.kernels.c_text import array_definition, c_type, carrier, indent
from nncore.target import Program

MOST_SAMPLES, MOST_BYTES = 3, 4096
"""Further samples than the first are included while they are small."""


@dataclass(frozen=True)
class KnownAnswers:
    """Samples in order from a fresh state, and their answers."""

    samples: Sequence[Sequence[Array]]
    answers: Sequence[Sequence[Array]]
    slack: Sequence[Sequence[Array]] = ()
    """For each float of the golden model's answers. Those of the verified code itself have none."""


def _setters(program: Program, sample: Sequence[Array]) -> list[str]:
    if not (lengths := program.schedule.graph.interface.lengths):
        return []
    sizes = sizes_in(lengths.inputs, [x.shape for x in sample])
    return [f"{program.name}_set_{each.identifier}(arena, {sizes[each.name]});" for each in lengths.given]


def selftest_values(program: Program, known: KnownAnswers) -> dict[str, str]:
    """For the template."""
    data: list[str] = []

    def stored(array: Array) -> str:
        definition, pointer = array_definition(f"known_{len(data)}", array.ravel().view(carrier(array.dtype)))
        data.append(definition)
        return pointer

    net, size = program.name, sum(slot.type.nbytes for slot in (*program.inputs, *program.outputs))
    count = max(1, min(MOST_SAMPLES, MOST_BYTES // max(size, 1)))
    loads, checks = [], []
    for index, (sample, answers) in enumerate(zip(known.samples[:count], known.answers, strict=False)):
        copies = [f"copy({net}_input_{i}(arena), {stored(x)}, {x.nbytes});" for i, x in enumerate(sample) if x.size]
        loads.append([*_setters(program, sample), *copies])
        checks += loads[-1] if index else [f"{net}_selftest_load(arena);"]
        checks.append(f"if ((status = {net}_run(arena))) return -status;")
        for position, answer in enumerate(answers):
            operands = f"{c_type(answer.dtype)}, {net}_output_{position}(arena), {{}}, {answer.size}"
            if answer.size and answer.dtype in (F32, F64):
                slack = stored(known.slack[index][position]) if known.slack else "0"
                checks.append(f"COUNT_WRONG({operands.format(stored(answer))}, {slack})")
            elif answer.size:
                checks.append(f"COUNT_UNEQUAL({operands.format(stored(answer))})")
    start = [
        f"static _Alignas({macro}_ALIGN) unsigned char {name}[{macro}_BYTES] __attribute__((section({macro}_SECTION)));"
        for name, macro in ((region.name, f"{net}_{region.name}".upper()) for region in program.regions)
    ]
    start.append(f"{net}_init({', '.join(['arena', *(region.name for region in program.regions)])});")
    source = "the golden model" if known.slack else "the verified code, so every bit must match"
    return {
        "origin": f"The answers come from {source}.",
        "data": "\n".join(data),
        "start": indent(start),
        "load": indent(loads[0]),
        "checks": indent(checks),
    }
