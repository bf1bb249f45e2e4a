"""The figures of one deployment. `report.json` holds these fields, less those that are None."""

from __future__ import annotations

import dataclasses
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from nncore.target import Cost
from nncore.verify.tolerance import LAYER, MODEL

if TYPE_CHECKING:
    from nncore.toolchain.device import DeviceRunner
    from nncore.toolchain.inner_steps import InnerCost
    from nncore.verify.whole import Verdict

UNITS = tuple(each.name for each in dataclasses.fields(Cost))
_TOPICS = "quantization", "streaming", "memories", "cores", "slices", "lengths"
"""Sections that are None in a report without them."""


class Record:
    """Fields can also be read as items, as they are in the JSON."""

    def __getitem__(self, name: str) -> Any:
        try:
            return getattr(self, name)
        except AttributeError:
            raise KeyError(name) from None


@dataclass
class PortReport(Record):
    name: str
    dtype: str
    shape: list[int]
    scale: float | None = None
    zero_point: int | None = None
    shape_is_capacity: bool | None = None
    labels: list[str] | None = None
    pixels: str | None = None


@dataclass
class LayerReport(Record):
    name: str
    operator: str
    kernel: str
    variant: str
    outputs: list[str]
    reads: list[int]
    """The layers that compute its operands. Input i of the model is -1 - i."""
    macs: int
    weight_bytes: int
    declined: dict[str, str]
    """Why each better kernel did not take it."""
    tiling: dict[str, Any] | None = None
    inside: list[LayerReport] | None = None
    """Of a loop or a branch: its layers, however deep. Their figures are for all calls, and are part of its own."""
    calls: int | None = None
    """Of a layer inside: as counted on the first sample, or else the most that there may be."""
    error: float | None = None
    """The largest difference from the golden model, on the same operands."""
    fault: str | None = None
    instructions: int | None = None
    cycles: int | None = None
    nanoseconds: int | None = None
    fuel: int | None = None
    stalled_cycles: int | None = None
    code_waits: int | None = None
    data_waits: int | None = None
    measured_cycles: int | None = None


@dataclass
class ChipReport(Record):
    core: str
    clock_mhz: float | None
    ram: dict[str, int]
    """The bytes of each run of consecutive addresses."""
    flash_bytes: int | None


@dataclass
class Verification(Record):
    runner: str
    samples: int
    samples_by_layer: int
    made_up_samples: bool
    expected_answers: bool
    largest_error: float
    allowance_for_rounding: bool
    layer_tolerance: str = str(LAYER)
    output_tolerance: str = str(MODEL)


@dataclass
class Report(Record):
    model: str
    name: str
    target: str
    inputs: list[PortReport]
    outputs: list[PortReport]
    stateful: bool
    arena_bytes: int
    arena_lower_bound: int
    weight_bytes: int
    macs: int
    layers: list[LayerReport]
    buffers: list[dict[str, Any]]
    notes: list[str]
    verified: bool = False
    verification: Verification | None = None
    fault: str | None = None
    compiler: str | None = None
    flash_bytes: int | None = None
    stack_bytes: int | None = None
    instructions: int | None = None
    cycles: int | None = None
    cycles_source: str | None = None
    nanoseconds: int | None = None
    fuel: int | None = None
    stalled_cycles: int | None = None
    code_waits: int | None = None
    data_waits: int | None = None
    waiting_share: float | None = None
    """Of `cycles`, the part spent waiting for the chip's flash."""
    milliseconds: float | None = None
    """`cycles` at the chip's clock."""
    chip: ChipReport | None = None
    """None for a bare core."""
    measured_cycles: int | None = None
    """On the board of `--device`, which the section `device` describes."""
    sections: dict[str, Any] = field(default_factory=dict)
    """Further facts by topic, such as streaming. They stand at the top level of the JSON."""
    files: dict[str, str] = field(default_factory=dict)
    """The SHA-256 of each other file that deploy wrote. It replaces or removes only those, and only unchanged."""

    def __getattr__(self, name: str) -> Any:
        """The fields that only the JSON has at its top level."""
        fields = {"generator": "nncore", **dict.fromkeys(_TOPICS), **vars(self).get("sections", {})}
        if name not in fields:
            raise AttributeError(f"a report has no field {name!r}")
        return fields[name]

    @property
    def unit(self) -> str:
        """The best measure of time that there is."""
        return next((unit for unit in ("cycles", *UNITS) if self[unit] is not None), "macs")

    def to_json(self) -> str:
        def present(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
            return {
                key: str(x) if isinstance(x, float) and not math.isfinite(x) else x for key, x in pairs if x is not None
            }

        data = dataclasses.asdict(self, dict_factory=present)
        sections = data.pop("sections")
        return json.dumps({"generator": "nncore", **data, **sections}, indent=1) + "\n"

    @property
    def leaves(self) -> list[LayerReport]:
        """The layers, with each loop and branch followed by those inside it, and left with the rest of its time."""
        unit, leaves = self.unit, []
        for layer in self.layers:
            inside = layer.inside or []
            if any(each[unit] for each in inside):
                rest: dict[str, Any] = {unit: max(layer[unit] - sum(each[unit] or 0 for each in inside), 0)}
                leaves += [dataclasses.replace(layer, **rest), *(each for each in inside if each[unit])]
            else:
                leaves.append(layer)
        return leaves

    def add_inner_costs(self, costs: Sequence[InnerCost]) -> None:
        inner = [each for layer in self.layers for each in layer.inside or ()]
        for layer, (calls, spent) in zip(inner, costs, strict=True):
            layer.macs, layer.calls = layer.macs // (layer.calls or 1) * calls, calls
            for unit, count in vars(spent).items() if spent else ():
                setattr(layer, unit, count)

    def add_device_verdict(self, verdict: Verdict, device: DeviceRunner) -> None:
        if verdict.fault:
            self.verified, self.fault = False, f"on {device.name}, though not in the simulator: {verdict.fault}"
        self.sections["device"] = {
            "runner": device.name,
            "emulated": device.emulated,
            "ran_from": "RAM" if device.layout.flash_start is None else "flash",
            "counter": device.clock,
            "largest_error": verdict.error,
        }
        for layer, check in zip(self.layers, verdict.layers, strict=True):
            layer.fault = check.fault
        if costs := verdict.execution.costs:
            for layer, each in zip(self.layers, costs, strict=True):
                layer.measured_cycles = each.cycles
            self.measured_cycles = sum(each.cycles or 0 for each in costs)

    def drop_host_figures(self) -> None:
        self.flash_bytes = self.stack_bytes = self.nanoseconds = None
        for layer in [*self.layers, *(each for outer in self.layers for each in outer.inside or ())]:
            layer.nanoseconds = None
        self.notes.append(f"the code ran on this computer, so its time and its size on the {self.target} are not known")

    def add_verdict(self, verdict: Verdict, runner: str, made_up: bool, expected: bool) -> None:
        self.notes += verdict.notes
        self.verified, self.fault, self.stack_bytes = not verdict.fault, verdict.fault, verdict.execution.stack_bytes
        self.verification = Verification(
            runner, len(verdict.samples), verdict.traced, made_up, expected, verdict.error, verdict.allowance
        )
        for layer, check in zip(self.layers, verdict.layers, strict=True):
            layer.error, layer.fault = check.error if check.compared else None, check.fault
        costs = verdict.execution.costs
        for unit in UNITS if costs else ():
            if getattr(costs[0], unit) is not None:
                setattr(self, unit, sum(getattr(each, unit) for each in costs))
                for layer, each in zip(self.layers, costs, strict=True):
                    setattr(layer, unit, getattr(each, unit))
        if self.cycles is None:
            return
        self.cycles_source = "modelled from the core's timing tables, without wait states"
        if self.code_waits is not None and self.data_waits is not None:
            self.cycles_source = "modelled from the core's timing tables, with the waits for the chip's flash"
            self.waiting_share = round((self.code_waits + self.data_waits) / max(self.cycles, 1), 4)
        if self.chip and self.chip.clock_mhz:
            self.milliseconds = round(self.cycles / self.chip.clock_mhz / 1000, 6)
