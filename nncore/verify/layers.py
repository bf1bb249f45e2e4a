"""Checks each step on the operands that it really had, so that an error shows where it arises and nowhere else."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from nncore.errors import RunError
from nncore.ir import Array, Graph, Value
from nncore.ops import AtLengths, History, ReadState, WriteState, constant_of
from nncore.ops.control import nodes_within
from nncore.target import Choice, Layer, Program
from nncore.toolchain.harness import Run
from nncore.verify.estimate import Estimate
from nncore.verify.rounding import Disturbed, Estimator
from nncore.verify.tolerance import LAYER, MOST_TRIALS, difference


@dataclass
class LayerCheck:
    """Over all the samples that were traced."""

    compared: int = 0
    """Elements."""
    error: float = 0
    """The largest absolute difference."""
    fault: str | None = None
    allowance: bool = False
    """It passed only by the allowance for rounding."""


def check_layers(program: Program, run: Run, checks: list[LayerCheck], sample: int) -> None:
    written: dict[Value, Array] = {}
    for index, (step, check) in enumerate(zip(program.schedule.steps, checks, strict=True)):
        operands, results = run.trace.get(2 * index), run.trace.get(2 * index + 1)
        if operands is None or results is None:
            continue
        fault = _check(program.schedule.graph, step.choice, operands, results, check)
        for value, array in operands.items():
            if value in written and array.tobytes() != written[value].tobytes():
                fault = f"its operand {value.type} was overwritten after it had been computed"
        if fault and not check.fault:
            check.fault = f"on sample {sample}, {fault}"
        written |= results


def _check(
    graph: Graph, choice: Choice, operands: Mapping[Value, Array], results: Mapping[Value, Array], check: LayerCheck
) -> str | None:
    layer, leeway = choice.layer, choice.code.leeway
    known = {x: operands.get(x, constant_of(x)) for x in layer.inputs}
    if any(isinstance(node.op, ReadState | WriteState | History) for node in layer.nodes) or any(
        x is None for x in known.values()
    ):
        return None
    if any(isinstance(node.op, AtLengths) for body in layer.op.bodies for node in nodes_within(body)):
        return None  # its results have parts that may hold anything, so only their readers are compared
    try:
        wanted = _evaluate(Estimator(graph, leeway), layer, known)
    except RunError as error:
        return f"it went on, though {error}"

    @cache
    def disturbed(trial: int) -> dict[Value, Estimate]:
        try:
            return _evaluate(Disturbed(graph, trial, leeway), layer, known)
        except RunError:
            return wanted

    for value, got in results.items():
        got = _defined(layer, known, got)
        found = difference(got, wanted[value], LAYER, (disturbed(trial)[value].value for trial in range(MOST_TRIALS)))
        check.compared, check.error = check.compared + got.size, max(check.error, found.largest)
        check.allowance |= found.allowance
        if found.count:
            return found.told
    return None


def _defined(layer: Layer, operands: Mapping[Value, Any], got: Array) -> Array:
    """With what lies beyond the real elements as the golden model has it."""
    if not isinstance(op := layer.op, AtLengths):
        return got
    real = op.real_part(-1, op.sizes(operands[layer.inputs[-1]]), got)
    return got if op.appends else op.laid_out(real)


def _evaluate(estimator: Estimator, layer: Layer, operands: Mapping[Value, Array | None]) -> dict[Value, Estimate]:
    found = {value: Estimate(array) for value, array in operands.items() if array is not None}
    with np.errstate(all="ignore"):
        for node in layer.nodes:
            found |= zip(node.outputs, estimator.evaluate(node, [found[x] for x in node.inputs]), strict=True)
    return found
