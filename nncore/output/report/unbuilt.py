"""The part of a report that a program's schedule gives, before anything is built."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator, Sequence

from nncore.ir import Value
from nncore.output.report.levels import describe_levels, describe_tiling
from nncore.output.report.record import ChipReport, LayerReport, PortReport, Report
from nncore.target import Chip, Program, Slot, Step
from nncore.transform import cost


def report_of(program: Program, model: str, notes: Sequence[str]) -> Report:
    """All that is known without building the program."""
    schedule = program.schedule
    makers = {value: -1 - value.index for value in schedule.graph.inputs}
    makers |= {value: index for index, step in enumerate(schedule.steps) for value in step.choice.layer.outputs}
    layers = [_layer(step, size, makers) for step, size in zip(schedule.steps, program.weight_bytes, strict=True)]
    return Report(
        model=model,
        name=program.name,
        target=program.target.name,
        inputs=[_port(slot) for slot in program.inputs],
        outputs=[_port(slot) for slot in program.outputs],
        stateful=bool(schedule.variables),
        arena_bytes=program.arena_bytes,
        arena_lower_bound=int(schedule.lower_bound),
        weight_bytes=sum(program.weight_bytes),
        macs=sum(layer.macs for layer in layers),
        layers=layers,
        buffers=[{key: x if key == "name" else int(x) for key, x in vars(each).items()} for each in schedule.buffers],
        notes=list(notes),
        chip=_chip(program.target.chip),
        sections=describe_levels(program),
    )


def layer_name(step: Step) -> tuple[str, str]:
    """Its name and its operator in the model file."""
    layer = step.choice.layer
    origin = next((node.origin for node in layer.nodes if node.origin), None)
    return (origin.name, origin.operator) if origin else (layer.op.kind, layer.op.kind)


def _chip(chip: Chip) -> ChipReport | None:
    if chip.typical:
        return None
    ram = {memory.name: memory.size for memory in chip.memories if memory.size}
    return ChipReport(chip.core, chip.clock_hz and chip.clock_hz / 1e6, ram, chip.flash_bytes)


def _port(slot: Slot) -> PortReport:
    port, scaled = slot.port, slot.port.scale is not None
    scale, zero = (float(port.scale or 0), int(port.zero_point)) if scaled else (None, None)
    is_capacity, labels = slot.shape_offset is not None or None, list(port.labels) or None
    shape = list(slot.type.fixed)
    return PortReport(port.name, slot.type.dtype.name, shape, scale, zero, is_capacity, labels, port.pixels)


def _layer(step: Step, weight_bytes: int, makers: dict[Value, int]) -> LayerReport:
    choice = step.choice
    reads, pending = set(), list(choice.layer.inputs) if makers else []
    while pending:
        value = pending.pop()
        if value in makers:
            reads.add(makers[value])
        elif value.producer:  # a reshape or the like, which takes no step
            pending += value.producer.inputs
    return LayerReport(
        *layer_name(step),
        kernel=choice.kernel,
        variant=choice.code.variant,
        outputs=[str(value.type) for value in choice.layer.outputs],
        reads=sorted(reads),
        macs=sum(map(cost.macs, choice.layer.nodes)),
        weight_bytes=int(weight_bytes),
        declined=dict(choice.declined),
        tiling=describe_tiling(step),
        inside=list(_inside(step, 1)) if step.bodies else None,
    )


def _inside(outer: Step, calls: int) -> Iterator[LayerReport]:
    trips = getattr(outer.choice.layer.op, "trips", None)
    calls *= 1 if trips is None else int(trips)
    for step in itertools.chain(*outer.bodies):
        if step.bodies:
            yield from _inside(step, calls)
        else:
            constants = (x for x in step.choice.parameters.values() if not isinstance(x, Value))
            layer = _layer(step, sum(x.nbytes for x in constants), {})
            yield dataclasses.replace(layer, macs=layer.macs * calls, calls=calls)
