"""Writes a schedule out as a header and a C file."""

from __future__ import annotations

import io
import re
from collections.abc import Iterable, Sequence
from importlib import resources

from nncore.emit import lengths, slices, streaming
from nncore.emit.cores import CorePrinter
from nncore.emit.header import accessors, header, init_signature
from nncore.emit.steps import StepPrinter, describe
from nncore.emit.tile_steps import TilePrinter
from nncore.emit.vendor_driver import driver_files, driver_includes
from nncore.emit.weights import WeightPool
from nncore.errors import UsageError
from nncore.ir.dims import round_up
from nncore.kernels.c_text import block
from nncore.target import Program, Schedule, Slot, Target
from nncore.target.program import Region, Slicing, regions_of
from nncore.user.pieces import PiecedFiles
from nncore.user.ports import input_ports, output_ports

_MOST_SHARERS_LISTED = 4
# At the start of a word, or of a line in a string. A pattern that starts with plain text is searched for far faster.
_PREFIX, _UPPER_PREFIX = re.compile(r"nn_(?:(?<!\wnn_)|(?<=\\[nt]nn_))"), re.compile(r"NN_(?<!\wNN_)")


def emit(
    schedule: Schedule,
    target: Target,
    name: str = "net",
    binary_weights: bool = False,
    keeps_inputs: bool = False,
    slicing: Slicing | None = None,
) -> Program:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        raise UsageError(f"the name {name!r} cannot start C identifiers; use a letter, then letters, digits and _")

    def own(text: str) -> str:
        return _UPPER_PREFIX.sub(f"{name.upper()}_", _PREFIX.sub(f"{name}_", text))

    weights = WeightPool(target.alignment, binary_weights)
    common = schedule, weights, target
    printer = TilePrinter(*common, target.levels) if target.levels else StepPrinter(*common)
    if target.cores > 1:
        printer = CorePrinter(*common)
    elif slicing:
        printer = slices.SlicePrinter(*common, slicing)
    regions = regions_of(schedule, target)
    steps, weight_bytes = [], []
    for index, step in enumerate(schedule.steps):
        before = printer.weight_bytes
        function = printer.step_function(index)
        steps.append(function and f"/* {describe(step.choice.layer)} */\n{own(function)}")
        weight_bytes.append(printer.weight_bytes - before)
    layers = []
    for text, (function, sharers) in printer.functions.items():
        users = list(dict.fromkeys(map(describe, sharers)))
        comment = "\n * ".join(users[:_MOST_SHARERS_LISTED] + ["and more"] * (len(users) > _MOST_SHARERS_LISTED))
        layers.append(f"/* {comment} */\n{own(text.replace('SELF', function))}")
    inputs, outputs = _slots(schedule)
    running = printer.run_functions()
    public = [
        _init(printer, regions, target.init),
        *running,
        *streaming.functions(schedule),
        *lengths.functions(schedule),
    ]
    for side, slots in ("input", inputs), ("output", outputs):
        for position, slot in enumerate(slots):
            for signature, offset in accessors("nn", side, position, slot):
                public.append(f"{signature} {{ return NN_AT({signature.partition(' *')[0]}, {offset}); }}")
    opening = [
        f'/* {name}: a network for {target.name}, written by nncore. */\n#include "{name}.h"\n\n#include <stddef.h>',
        own(target.preamble),
        own(driver_includes(target)),
        own(resources.files(__package__).joinpath("prelude.h").read_text("ascii")),
        *map(own, printer.helpers.values()),
        *map(own, printer.declarations()),
        *layers,
    ]
    data = (map(own, pieces) for pieces in printer.definitions())
    sections = [*([text] for text in opening), *data, *([text] for text in [*steps, *map(own, public)])]
    arena_bytes = round_up(max(printer.arena_bytes, 1), target.alignment)
    facts = {"target": target.name, "arena_bytes": arena_bytes, "alignment": target.alignment, "steps": len(steps)}
    facts |= {"streaming": streaming.declarations(name, schedule), "slices": slices.declarations(name, slicing)}
    facts["lengths"] = lengths.declarations(name, schedule)
    files = {
        f"{name}.h": header(name, inputs, outputs, bool(schedule.variables), keeps_inputs, regions, **facts).encode(),
        f"{name}.c": _joined(sections),
        **driver_files(target),
        **{
            path: own(content.decode()).encode() if isinstance(content, bytes) else content
            for path, content in printer.files(name).items()
        },
    }
    slicing = printer.finished() if isinstance(printer, slices.SlicePrinter) else None
    sizes = arena_bytes, target.alignment, tuple(weight_bytes)
    return Program(name, target, PiecedFiles(files), inputs, outputs, schedule, *sizes, slicing)


def _joined(sections: Iterable[Iterable[str]]) -> bytes:
    """With an empty line between sections. The text of the weights exists only once."""
    source = io.BytesIO()
    for pieces in sections:
        for number, piece in enumerate(filter(None, pieces)):
            source.write(b"\n" if number == 0 and source.tell() else b"")
            source.write(piece.strip("\n").encode() + b"\n")
    return source.getvalue()


def _slots(schedule: Schedule) -> tuple[tuple[Slot, ...], tuple[Slot, ...]]:
    graph, offsets = schedule.graph, schedule.offsets
    return (
        tuple(Slot(port, x.type, offsets[x]) for port, x in zip(input_ports(graph), graph.inputs, strict=True)),
        tuple(
            Slot(port, x.type, offsets[x], None if port.real_shape is None else offsets[graph.outputs[port.real_shape]])
            for port, x in zip(output_ports(graph), graph.outputs, strict=False)
        ),
    )


def _init(printer: StepPrinter, regions: Sequence[Region], own: str) -> str:
    schedule, weights = printer.schedule, printer.weights
    lines = [f"NN_AT(void *, 0)[{number}] = {region.name};" for number, region in enumerate(regions)]
    for variable, offset in schedule.variables.items():
        if not variable.needs_reset:
            continue
        content, place = variable.initial.tobytes(), f"NN_AT(unsigned char, {offset})"
        if len(set(content)) > 1:
            lines.append(f"memcpy({place}, {weights.pointer(variable.initial)}, {len(content)});")
        elif content:
            lines.append(f"memset({place}, {content[0]}, {len(content)});")
    return block(init_signature("nn", regions), [*([*lines, *printer.resets()] or ["(void)arena;"]), *own.splitlines()])
