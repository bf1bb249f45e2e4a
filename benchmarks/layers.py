"""Lists each layer's time beside a simple bound, the worst first, so that a kind without a kernel shows.

    python benchmarks/layers.py FOLDER [FOLDER ...] --target cortex-m4 --target rv32imc --over 4

Each folder holds a `model.*`, and perhaps `inputs.npz`. The bound is the layer's multiply-accumulates at the core's
best rate, one load for each element that it reads, and one store for each that it writes. It allows nothing for
requantising or for functions such as exp, so a ratio of 2 to 5 is usual. Every figure comes from a simulator.
"""

from __future__ import annotations

import argparse
import json
import math
from pathlib import Path
from typing import NamedTuple

from nncore.driver.building import compile_job
from nncore.driver.hooks import find_target
from nncore.driver.job import prepare
from nncore.driver.pipeline import examine
from nncore.errors import Error
from nncore.ir.types import is_float
from nncore.ops import Conv, MatMul, constant_of
from nncore.output.report.record import LayerReport
from nncore.target import Layer
from nncore.user.options import Options


class Rates(NamedTuple):
    """In the target's unit of time."""

    integer_mac: float
    float_mac: float
    move: float
    float_move: float
    """Where floats are a library's, this counts one call for each element too."""


RATES = {
    "cortex-m0plus": Rates(1.5, 150, 2, 80),
    "cortex-m4": Rates(0.5, 2, 1, 1.5),
    "cortex-m55": Rates(1 / 16, 1 / 4, 1 / 4, 1 / 4),
    "rv32imc": Rates(1, 70, 1, 35),
}
_STEP = 30
"""For calling a layer."""


class Row(NamedTuple):
    case: str
    layer: LayerReport
    spent: int
    bound: float
    share: float
    """Of the model's time, what the layer takes beyond its bound."""


def bound(layer: Layer, report: LayerReport, rates: Rates) -> float:
    tensors = {x for x in (*layer.inputs, *layer.outputs) if constant_of(x) is None}
    written = sum(int(x.type.size) for x in layer.outputs)
    copies = report.kernel == "copy"  # what it skips is not read
    moves = sum(
        min(int(x.type.size), written if copies else math.inf)
        * (rates.float_move if is_float(x.dtype) and not copies else rates.move)
        for x in tensors
    )
    floats = is_float(layer.node.outputs[0].dtype) if layer.outputs else False
    weights = int(layer.inputs[1].type.nbytes) / 4 * rates.move if isinstance(layer.op, Conv | MatMul) else 0
    return (_STEP + moves + weights) * (report.calls or 1) + report.macs * (
        rates.float_mac if floats else rates.integer_mac
    )


def measure(folder: Path, target_name: str, cc: str | None) -> list[Row]:
    facts = json.loads((folder / "case.json").read_bytes()) if (folder / "case.json").exists() else {}
    inputs = folder / "inputs.npz"
    options = Options(
        cc=cc, inputs=inputs if inputs.exists() else None, input_types=dict(enumerate(facts.get("input_types", [])))
    )
    job, target = prepare(next(folder.glob("model.*")), options), find_target(target_name)
    job.samples.each[1:] = []  # only the first is timed
    report, steps = examine(job, target, options), compile_job(job, target, options).schedule.steps
    if report.fault:
        raise Error(report.fault)
    layers = [leaf for layer in report.layers for leaf in layer.inside or [layer] if not leaf.inside]
    leaves, rows = [leaf for step in steps for leaf in (step.inner_steps if step.bodies else [step])], []
    for layer, step in zip(layers, leaves, strict=True):
        spent, least = layer[report.unit] or 0, bound(step.choice.layer, layer, RATES[target_name])
        rows.append(Row(folder.name, layer, spent, least, (spent - least) / max(report[report.unit], 1)))
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--target", action="append", choices=RATES, help="may be repeated; all by default")
    parser.add_argument("--over", type=float, default=0, help="only layers that take so many times their bound")
    parser.add_argument("--share", type=float, default=0, help="and lose so many percent of their model's time")
    parser.add_argument("--cc", help="a C compiler, such as arm-none-eabi-gcc")
    arguments = parser.parse_args()
    for target in arguments.target or RATES:
        rows: list[Row] = []
        for folder in arguments.folders:
            try:
                rows += measure(folder, target, arguments.cc)
            except (Error, OSError, StopIteration) as error:
                print(f"{target}, {folder}: {error or 'there is no model'}")
        print(f"{target}: {len(rows)} layers; time, bound, their ratio, and the share of the model's time that is lost")
        for case, layer, spent, least, share in sorted(rows, key=lambda row: -row.spent / row.bound):
            if spent >= arguments.over * least and (not arguments.share or 100 * share >= arguments.share):
                what = f"{layer.operator[:20]:20} {''.join(layer.outputs[:1]):24} {layer.kernel} {layer.variant}"
                print(
                    f"{case[:26]:26} {spent:>12,} {least:>12,.0f} {spent / least:6.1f} {share:4.0%}  {what}", flush=True
                )


if __name__ == "__main__":
    main()
