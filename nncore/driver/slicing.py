"""Fits a model's slices to `--slice`, by timing each stretch between two pauses in the target's simulator."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from nncore.errors import Failure, ToolError
from nncore.ir import Array
from nncore.ir.dims import ceil_div
from nncore.target import Program
from nncore.target.program import Slicing
from nncore.toolchain.harness import Harness, build_harness
from nncore.toolchain.slices import time_slices
from nncore.toolchain.tools import find_compiler

_ATTEMPTS = 4
_CALL_CYCLES = 100
"""What an estimate leaves out: the call, and the restoring and saving of variables."""


def fit_slices(
    program: Program, emit: Callable[[Slicing], Program], sample: Sequence[Array], cc: str | None, level: str
) -> Program:
    """`program` pauses wherever it can, and `emit` writes the same schedule again."""

    def timed(program: Program) -> tuple[str, dict[int, int]]:
        return _stretches(program, sample, cc, level)

    for attempt in range(1, _ATTEMPTS + 1):
        slicing = program.slicing
        assert slicing
        unit, costs = timed(program)
        too_long = _over(costs, slicing)
        if not too_long:
            # A stretch that the sample never reached gets a slice to itself.
            known = tuple(costs.get(number, slicing.cycles) for number in range(len(slicing.costs)))
            filled, too_long = _filled(replace(slicing, costs=known, unit=unit), emit, timed)
            if not too_long:
                return filled
        if attempt < _ATTEMPTS:  # the estimates were too low there, as for floats in software
            finer = {slicing.owners[number]: slicing.grain(slicing.owners[number]) / 8 for number in too_long}
            program = emit(replace(slicing, costs=(), grains={**slicing.grains, **finer}))
    assert slicing
    worst = max(too_long, key=too_long.__getitem__)
    choice = program.schedule.steps[slicing.owners[worst]].choice
    raise Failure(
        f"{choice.layer.node.origin or choice.layer.op.kind} does not fit a slice of {slicing.cycles:,} cycles: "
        f"the kernel {choice.kernel} cannot pause for {too_long[worst]:,} {unit}; give a larger --slice"
    )


def _over(costs: dict[int, int], slicing: Slicing) -> dict[int, int]:
    return {number: cost for number, cost in costs.items() if cost > slicing.cycles}


def _filled(
    slicing: Slicing, emit: Callable[[Slicing], Program], timed: Callable[[Program], tuple[str, dict[int, int]]]
) -> tuple[Program, dict[int, int]]:
    """The program, and its calls that are too long, by their first stretch.

    This code lies elsewhere in a cache than that which was timed. If that tells, its slices are filled less.
    """
    for _ in range(_ATTEMPTS):
        program = emit(slicing)
        too_long = _over(timed(program)[1], slicing) if program.target.chip.flash.waits else {}
        if not too_long:
            break
        raised = (ceil_div(cost * max(too_long.values()), slicing.allowance) for cost in slicing.costs)
        slicing = replace(slicing, costs=tuple(min(cost, slicing.cycles) for cost in raised))
    return program, too_long


def _stretches(program: Program, sample: Sequence[Array], cc: str | None, level: str) -> tuple[str, dict[int, int]]:
    """The unit, and the longest that each stretch takes."""
    slicing, runner = program.slicing, program.target.toolchain.runner
    assert slicing
    costs: dict[int, int] = {}
    if runner is not None:
        try:
            runner.check()
            find_compiler(program.target.toolchain, cc)
        except ToolError as error:
            raise ToolError(f"--slice times the code, even with --no-verify: {error}") from None
        with build_harness(program, cc, level) as harness:
            unit, timed = time_slices(harness, sample)
        for number, cost in timed:
            costs[number] = max(cost, costs.get(number, 0))
    if costs:
        return unit, costs
    return "estimated cycles", {number: cost + _CALL_CYCLES for number, cost in enumerate(slicing.estimates)}


def slice_facts(program: Program, harness: Harness | None, sample: Sequence[Array]) -> dict[str, int | str]:
    """For the report. With a harness whose runner counts, the slices of one run are timed."""
    slicing = program.slicing
    assert slicing
    facts: dict[str, int | str] = {"limit": slicing.cycles, "unit": slicing.unit}
    if harness and program.target.toolchain.runner and (timed := time_slices(harness, sample)[1]):
        costs = [cost for _, cost in timed]
        if max(costs) > slicing.cycles:
            raise Failure(f"a slice takes {max(costs):,} {slicing.unit}, and --slice allows {slicing.cycles:,}")
        facts |= {"calls": len(costs), "longest": max(costs), "total": sum(costs)}
    return facts
