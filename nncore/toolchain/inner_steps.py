"""Times the steps inside loops and branches, in a build of its own: hooks there would add to the time of the whole."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nncore.ir import Array
from nncore.target import Cost
from nncore.toolchain.harness import Harness, runner_of
from nncore.toolchain.image import build_image
from nncore.user.scratch import scratch_folder


class InnerCost(NamedTuple):
    calls: int
    cost: Cost | None
    """Of all calls. The first few are measured, and stand for the rest."""


def time_inner_steps(harness: Harness, sample: Sequence[Array], level: str) -> list[InnerCost]:
    """For each of `Schedule.inner_steps`, in a first run on this sample."""
    program, count = harness.program, len(harness.program.schedule.inner_steps)
    with scratch_folder() as folder:
        platform = runner_of(program.target).platform()
        image = build_image(program, platform, harness.compiler, folder, level, times_inner_steps=True)
        costs = Harness(program, harness.compiler, image).raw_costs(sample)
        # At its end the harness writes the step of each cost, and then each step's calls. Step 0 is an empty one.
        words = np.frombuffer((folder / "out.bin").read_bytes()[-4 * (len(costs) + count + 1) :], "<u4").tolist()
    measured: list[list[Cost]] = [[] for _ in range(count + 1)]
    for step, cost in zip(words, costs, strict=False):
        measured[step].append(cost)
    empty, *steps = measured
    pairs = zip(words[-count:], steps, strict=True)
    return [InnerCost(calls, _total(own, empty[-1], calls) if own else None) for calls, own in pairs]


def _total(measured: Sequence[Cost], empty: Cost, calls: int) -> Cost:
    totals = {}
    for unit in (unit for unit, value in vars(empty).items() if value is not None):
        first, *later = (max(getattr(cost, unit) - getattr(empty, unit), 0) for cost in measured)
        if unit == "nanoseconds":
            totals[unit] = min([first, *later]) * calls
        else:
            totals[unit] = first + round(statistics.fmean(later or [0]) * (calls - 1))
    return Cost(**totals)
