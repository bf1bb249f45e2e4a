"""Winograd's method in general registers. Flash holds plain weights, which are transformed into scratch as needed."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from nncore.ir import Array
from nncore.ir.dims import ceil_div, round_up
from nncore.ir.types import I8, I16, I32, U8, limits
from nncore.kernels.choice import Unfit, cheapest, refined, scratch_factor, searched_once
from nncore.kernels.contraction import Contraction
from nncore.kernels.driver import Blocking, Microkernel, block_counts
from nncore.kernels.index import Int
from nncore.kernels.inputs import Inputs, PixelBlock
from nncore.kernels.packing import Packing, padded_runs, words
from nncore.kernels.panels import Panels
from nncore.kernels.registers.assembler import Function, Machine
from nncore.kernels.registers.epilogues import RegisterEpilogue
from nncore.kernels.registers.fitting import FittedEpilogue
from nncore.kernels.registers.pricing import loop_price, staging_cycles
from nncore.kernels.registers.transforms import Side, pass_of
from nncore.kernels.registers.winograd_functions import (
    LastPass,
    Layout16,
    across_function,
    down_function,
    ending_function,
    sums_function,
)
from nncore.kernels.spans import within
from nncore.kernels.winograd import Winograd
from nncore.kernels.writer import Pointer, Writer
from nncore.target import Context

_MOST_TILES = 8
_TILES = (3, 2), (2, 3), (4, 2), (2, 4), (2, 2), (4, 4), (4, 3), (1, 4)
"""Patches by channels."""
_PLACE_CYCLES = 20
"""That C takes to find a patch."""


@dataclass(frozen=True)
class WinogradPlan:
    machine: Machine
    winograd: Winograd
    epilogue: RegisterEpilogue
    patches: int
    channels: int
    """Of a tile."""
    tiles: int = 1
    resident: bool = False
    """All the weights are transformed just once."""
    unroll: int = 8
    held: int = 3
    across_unroll: int = 1
    down_unroll: int = 2
    ending_held: int = 3

    @property
    def block(self) -> int:
        return self.tiles * self.patches

    @property
    def depth(self) -> int:
        """With halves, the inputs of four channels are read together."""
        return round_up(self.winograd.problem.channels, 4 if self.machine.has_halves else 1)

    def layout(self, lanes: int) -> Layout16:
        return Layout16(self.winograd.axes, self.depth, lanes, 1 + self.machine.has_halves)

    @cached_property
    def blocking(self) -> Blocking:
        problem = self.winograd.patches
        if self.block > problem.geometry.pixels:
            raise Unfit("there are too few patches")
        inputs, band = Inputs.of(problem, "band", overrun=4).by_words(), round_up(problem.geometry.slab, self.block)
        blocking = Blocking(inputs, problem.columns, self.channels, self.block, band, last="overlaps")
        return (
            replace(blocking, reused=self.weight_bytes + 4 * self.sums_size)
            if band == self.block and not self.resident
            else blocking
        )

    @property
    def weight_bytes(self) -> int:
        return self.layout(self.channels).nbytes * (
            ceil_div(self.winograd.problem.columns, self.channels) if self.resident else 1
        )

    @property
    def sums_size(self) -> int:
        return self.winograd.entries * self.patches * self.channels

    def passes(self, side: Side, lanes: int) -> list[Function]:
        """The one across, which fills one lane, and perhaps one down."""
        layout, inputs, halves = self.layout(lanes), self.blocking.inputs, self.machine.has_halves
        *down, across = self.winograd.axes
        unit, rows = 4 if halves else 1, math.prod(axis.taps if side == "weights" else axis.size for axis in down)
        strides = inputs.strides[0], inputs.strides[-1], unit
        if side == "weights":
            strides = across.taps * unit, unit, rows * across.taps * unit
        dtype = I8 if side == "weights" else inputs.dtype
        unroll = max(n for n in range(1, self.across_unroll + 1) if rows % n == 0)
        functions = [across_function(self.machine, layout, side, dtype, strides, unroll)]
        for axis in down:
            shape = layout.steps, layout.step_bytes, layout.row_bytes
            functions.append(
                down_function(
                    self.machine,
                    pass_of(axis, side, not halves),
                    I32 if halves else I16,
                    halves,
                    shape,
                    self.down_unroll,
                )
            )
        return functions

    def summing(self, channels: int) -> list[Function]:
        """The products of one tile, and perhaps the outputs' pass down."""
        *down, across = self.winograd.axes
        functions = [
            sums_function(self.machine, self.layout(self.patches), self.layout(channels), self.unroll, self.held)
        ]
        for axis in down:
            shape = 1, 0, 4 * across.size * self.patches * channels
            functions.append(
                down_function(self.machine, pass_of(axis, "outputs", True), I32, False, shape, self.down_unroll)
            )
        return functions

    def ending(self, channels: int, extents: Sequence[int]) -> Function:
        winograd, problem = self.winograd, self.winograd.problem
        rows, columns = [1, *extents][-2:]
        strides = problem.outputs, problem.geometry.positions[-1] * problem.outputs
        numbers = winograd.inverse, winograd.twos, 4 * self.patches * channels, channels, rows, columns
        return ending_function(
            self.machine, LastPass(winograd.axes[-1], self.epilogue, *numbers, *strides), self.ending_held
        )

    def cost(self, context: Context) -> float:
        machine, problem, blocking, byte_price = self.machine, self.winograd.problem, self.blocking, context.byte_price
        blocks = problem.geometry.images * ceil_div(blocking.inputs.geometry.pixels, self.block)
        passes = zip(self.passes("inputs", self.patches), (self.patches, 1), strict=False)
        cycles = staging_cycles(blocking) + loop_price(machine, blocks * self.tiles, byte_price, *passes)
        for _, panels, channels in Packing(I8, self.channels, 0).parts(problem.columns):
            weights = list(zip(self.passes("weights", channels), (channels, 1), strict=False))
            tile = [
                *((each, 1) for each in self.summing(channels)),
                (self.ending(channels, self.winograd.outputs), self.patches),
            ]
            cycles += loop_price(machine, blocks * panels * self.tiles, byte_price, *tile)
            cycles += loop_price(machine, panels * (1 if self.resident else blocks), byte_price, *weights)
            cycles += blocks * panels * self.block * _PLACE_CYCLES
            if not self.resident:
                together = [function for function, _ in weights + tile]
                size, straight = sum(each.size for each in together) + 200, sum(each.straight for each in together)
                cycles += blocks * panels * machine.flash.loop_waits(size, straight)
        cycles += machine.flash.read_waits(problem.outputs * problem.depth, 1 if self.resident else blocks)
        scratch = self.tiles * self.layout(self.patches).nbytes + max(blocking.staged_size, blocking.reused)
        scratch += 0 if blocking.reused else self.weight_bytes + 4 * self.sums_size
        return cycles * scratch_factor(scratch, context)


def choose(
    machine: Machine, problem: Contraction, epilogue: RegisterEpilogue, context: Context, to_beat: float
) -> WinogradPlan:
    if context.goal != "speed" or epilogue.is_plain:
        raise Unfit("it takes more memory, and needs a fitted epilogue")
    bare = problem.without_weights()
    choices = [Winograd(bare, each.axes) for each in Winograd.choices(problem) if _is_exact(each, epilogue)]

    def cost(plan: WinogradPlan) -> float:
        return plan.cost(context)

    def best_blocks(plan: WinogradPlan) -> WinogradPlan:
        counts = block_counts(ceil_div(plan.winograd.patches.geometry.pixels, plan.patches), _MOST_TILES)
        return cheapest([replace(plan, resident=True), *(replace(plan, tiles=tiles) for tiles in counts)], cost)

    def blocked_cost(plan: WinogradPlan) -> float:
        return cost(best_blocks(plan))

    def roughly() -> WinogradPlan:
        return best_blocks(cheapest((WinogradPlan(machine, each, epilogue, 2, 2) for each in choices), blocked_cost))

    def finely(chosen: Winograd) -> WinogradPlan:
        tiles = (WinogradPlan(machine, chosen, epilogue, patches, channels) for patches, channels in _TILES)
        unrolls = {"unroll": (2, 4, 6, 16), "held": range(3), "across_unroll": (2, 3, 6), "down_unroll": (1, 3, 4)}
        return refined(best_blocks(cheapest(tiles, blocked_cost)), cost, **unrolls, ending_held=(2, 4))

    def shared(search: Callable[[], WinogradPlan], *key: Hashable) -> WinogradPlan:
        plan = searched_once((machine, problem.extents, epilogue, *key), context, search)
        return replace(plan, winograd=Winograd(problem, plan.winograd.axes))

    best = shared(roughly, "roughly", *(each.axes for each in choices))
    if cost(best) > 1.3 * to_beat:
        raise Unfit("it would not be faster")
    chosen = next(each for each in choices if each.axes == best.winograd.axes)
    best = shared(partial(finely, chosen), "finely", chosen.axes)
    if cost(best) >= to_beat:
        raise Unfit("it would not be faster")
    return best


def _is_exact(winograd: Winograd, epilogue: RegisterEpilogue) -> bool:
    problem = winograd.problem
    if problem.x.dtype.itemsize > 1 or not within(problem.w.centred_span, limits(I8)):
        return False
    x_size = max(map(abs, limits(problem.x.dtype)))
    w_size = max(map(abs, problem.w.centred_span)) * math.prod(axis.weight_growth for axis in winograd.axes)
    # With enough gain, the multiple of a total may wrap just as the epilogue's input does.
    whole = epilogue.gain >= winograd.twos or x_size * problem.weight_sizes.max() < 2**31 >> winograd.twos
    return whole and max(x_size * winograd.input_growth, w_size) <= limits(I16)[1]


class RegisterWinograd(Microkernel):
    def __init__(self, writer: Writer, plan: WinogradPlan, fitted: FittedEpilogue) -> None:
        self.writer, self.plan, self.fitted, self.blocking = writer, plan, fitted, plan.blocking
        self.winograd, self.problem, self.inputs = plan.winograd, plan.winograd.problem, plan.layout(plan.patches)
        self.variant = f"Winograd of {plan.winograd}, {plan.patches}x{plan.channels} in blocks of {plan.block}"
        self.variant += f"{', weights in RAM' * plan.resident}, {fitted.epilogue.name}"

    def output_pixels(self, written: Array, read: Array) -> tuple[Array, Array]:
        patches, geometry = self.blocking.inputs.geometry, self.problem.geometry
        slab = self.winograd.outputs[0] * geometry.slab
        return np.minimum(-(-written // patches.slab) * slab, geometry.pixels), read // patches.slab * slab

    def start(self) -> None:
        writer, plan, problem, winograd = self.writer, self.plan, self.problem, self.winograd
        unit, taps = 4 if plan.machine.has_halves else 1, problem.geometry.taps
        places = padded_runs(taps, problem.channels, unit).reshape(taps, -1, unit).swapaxes(0, 1).ravel()
        packing = Packing(I8, 1, len(places))
        self.plain = Panels(writer, packing, packing.pack(problem.matrix, places=places), problem.columns, "in place")
        factor = np.full(problem.outputs, (winograd.inverse << max(plan.epilogue.gain - winograd.twos, 0)) % 2**32)
        numbers = np.column_stack([factor, *self.fitted.numbers(problem, problem.x.zero)])
        self.numbers, self.row_words = writer.constant("numbers", words(numbers).view(I32)), numbers.shape[1]
        self.patches = writer.scratch("patches", U8, plan.tiles * self.inputs.nbytes)
        reused = self.blocking.reused
        self.sums = writer.scratch("sums", I32, plan.sums_size, 0 if reused else None)
        self.weights = writer.scratch("transformed", U8, plan.weight_bytes, 4 * plan.sums_size if reused else None)
        for column, count in writer.pieces(problem.columns, plan.channels) if plan.resident else ():
            self._transform_weights(column, count)

    def _weights_at(self, column: Int) -> Pointer:
        return self.weights + column * self.plan.layout(1).nbytes * self.plan.resident

    def _transform(self, side: Side, target: Pointer, lanes: int, source: Callable[[Int], Pointer]) -> None:
        across, *down = self.plan.passes(side, lanes)
        with self.writer.loop("lane", 0, lanes) as lane:
            self.writer.call(across.helper, target + lane * self.inputs.lane_bytes, source(lane))
        for function in down:
            self.writer.call(function.helper, target)

    def _transform_weights(self, column: Int, count: int) -> None:
        self._transform("weights", self._weights_at(column), count, lambda lane: self.plain.at(0, column + lane, 1))

    def gather(self, block: PixelBlock) -> None:
        with self.writer.loop("tile", 0, self.plan.tiles) as tile:
            target, first = self.patches + tile * self.inputs.nbytes, block.start + tile * self.plan.patches
            self._transform("inputs", target, self.plan.patches, lambda lane: block.window(first + lane))

    def multiply(self, block: PixelBlock, column: Int, count: int) -> None:
        writer, plan = self.writer, self.plan
        if not plan.resident:
            self._transform_weights(column, count)
        products, *down = plan.summing(count)
        with writer.loop("tile", 0, plan.tiles) as tile:
            writer.call(products.helper, self.patches + tile * self.inputs.nbytes, self._weights_at(column), self.sums)
            for function in down:
                writer.call(function.helper, self.sums)
            with writer.loop("lane", 0, plan.patches) as lane:
                row, extents = self.winograd.place(writer, block.image, block.start + tile * plan.patches + lane)
                out = Pointer("out", plan.epilogue.dtype) + (row * self.problem.outputs + column)
                self._finish(count, extents, self.sums + lane * count, self.numbers + column * self.row_words, out)

    def _finish(self, channels: int, extents: Sequence[Int], *arguments: Pointer) -> None:
        """A patch at the far edge of an axis has fewer outputs."""
        sizes = zip(self.winograd.outputs, self.problem.geometry.positions, strict=True)
        kinds = [sorted({min(size, length), length % size or size}) for size, length in sizes]
        for present in itertools.product(*kinds):
            tests = [
                f"{extent} == {count}"
                for extent, count, kind in zip(extents, present, kinds, strict=True)
                if len(kind) > 1
            ]
            with self.writer.block(f"if ({' && '.join(tests)})") if tests else nullcontext():
                self.writer.call(self.plan.ending(channels, present).helper, *arguments)
