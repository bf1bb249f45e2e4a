"""Convolutions and matrix products: gather a block of pixels, and multiply it by all the weights.

If the weights are only known at run time, as in attention, they are packed first.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Literal

import numpy as np

from nncore.ir.dims import ceil_div, round_up
from nncore.ir.types import I8, I32, U8
from nncore.kernels.choice import Unfit, cheapest, refined, scratch_factor, searched_once
from nncore.kernels.contraction import Contraction
from nncore.kernels.driver import Blocking, Microkernel, block_counts, drive
from nncore.kernels.index import Int
from nncore.kernels.inputs import Inputs, Method, PixelBlock, Reads
from nncore.kernels.packing import Packing
from nncore.kernels.panels import Panels, Route, VaryingPanels
from nncore.kernels.registers import winograd
from nncore.kernels.registers.assembler import Function, Machine
from nncore.kernels.registers.epilogues import RegisterEpilogue
from nncore.kernels.registers.fallback import convert_sums, epilogue_for
from nncore.kernels.registers.fitting import MOST_GAIN, FittedEpilogue
from nncore.kernels.registers.gather import Gathering, gather_function, gathered_order
from nncore.kernels.registers.macs import Folded, Mac, macs_for
from nncore.kernels.registers.pricing import COPY_CYCLES, HELD, loop_price, price, staging_cycles
from nncore.kernels.registers.tile import RegisterTile, tile_function
from nncore.kernels.registers.triple import Triple
from nncore.kernels.spans import INT32, within
from nncore.kernels.writer import Pointer, Writer
from nncore.target import Code, Context, Layer

_UNROLLS = 1, 2, 3, 4, 6, 8, 16, 32
_GATHER_UNROLLS = 2, 4, 8, 16, 48
_MANY_PIXELS = 1200
_MOST_TILES = 16
_HOT_CODE = 1200
"""About the bytes that share a cache with the weights, if there is only one."""
_WEIGHT_PRICE = 6
"""The cycles that a further byte of weights must save, which keeps large layers at a byte for each."""
_TRIPLE_SAVING = 0.25
"""The most cycles a product that it saves, for a second byte of each weight."""
_LEAST_VARYING = 6
"""Fewer rows do not repay packing at run time, nor does a smaller depth."""


def generate(machine: Machine, layer: Layer, context: Context) -> Code:
    problem = Contraction.of_integers(layer, context)
    gain = MOST_GAIN
    if problem.w.array is None:
        _check_varying(problem, context)
        gain = Folded.gain - 1
    fitted = epilogue_for(layer, problem, machine, gain)
    direct = _choose(machine, problem, fitted.epilogue, context)
    writer = Writer(context.target.isa)
    kernel: Microkernel = _RegisterDense(writer, layer, direct, fitted)
    with suppress(Unfit):
        transformed = winograd.choose(
            machine,
            problem,
            fitted.epilogue,
            context,
            direct.cost(context) - problem.outputs * problem.depth * _WEIGHT_PRICE,
        )
        kernel = winograd.RegisterWinograd(writer, transformed, fitted)
    reads_words = machine.has_halves and kernel.blocking.inputs.method == "in place" and direct.inputs.reads.run > 3
    return drive(writer, layer, context, kernel, alignment=4 if reads_words else 1)


def _check_varying(problem: Contraction, context: Context) -> None:
    if problem.x.dtype not in (I8, U8) or problem.w.dtype not in (I8, U8) or problem.geometry.taps > 1:
        raise Unfit("its weights are not constant, and it is not a matrix product of bytes")
    if min(problem.geometry.pixels, problem.depth) < _LEAST_VARYING or context.goal == "ram":
        raise Unfit("packing takes more time than it saves, or RAM that is to be saved")
    if not within(problem.sum_span(), INT32):
        raise Unfit("the sums may not fit 32 bits")


@dataclass(frozen=True)
class _DensePlan:
    machine: Machine
    problem: Contraction
    inputs: Inputs
    tile: RegisterTile
    tiles: int = 1
    """Of a block."""
    copied: int = 0
    """So many channels' weights are copied to scratch at a time."""
    last: Literal["overlaps", "apart"] = "overlaps"
    gather_unroll: int = 8

    @property
    def block(self) -> int:
        return self.tiles * self.tile.pixels

    @cached_property
    def blocking(self) -> Blocking:
        geometry, columns = self.problem.geometry, self.problem.columns
        if (self.last == "apart" and self.tiles > 1) or (self.last == "overlaps" and self.block > geometry.pixels):
            raise Unfit("the block does not suit the pixels")
        band = round_up(max(geometry.slab, 2 * geometry.axes[0].reach * (geometry.slab == 1)), self.block)
        return Blocking(self.inputs, columns, self.copied or columns, self.block, band, last=self.last)

    @property
    def sums_bytes(self) -> int:
        return 4 * self.block * self.problem.columns * self.tile.epilogue.is_plain

    def multiplier(self, outputs: int, pixels: int) -> Function:
        """The function for what is left over runs once, so it is kept short."""
        if pixels < self.block:
            return tile_function(
                self.machine, replace(self.tile, unroll=min(self.tile.unroll, 2), held=1), outputs, 1, pixels
            )
        return tile_function(self.machine, self.tile, outputs, self.tiles, self.tile.pixels)

    def gathering(self, pixels: int) -> Gathering:
        inputs, lanes = self.inputs, self.tile.pixels
        in_line = inputs.line % self.block == 0 or inputs.line == self.problem.geometry.pixels
        counts = lanes, min(pixels, lanes), self.tiles
        stride = inputs.pixel_step if in_line else None
        return Gathering(self.tile.mac, inputs.reads, *counts, stride, inputs.is_word_aligned, self.gather_unroll)

    def cost(self, context: Context) -> float:
        problem, blocking, byte_price = self.problem, self.blocking, context.byte_price
        blocks, rest = divmod(problem.geometry.pixels, self.block)
        if self.tiles > 1 and context.longest_call < math.inf and self._shortest_call() > context.longest_call:
            raise Unfit("a block outlasts a slice")
        counts = [(blocks, self.block), (1, rest)] if self.last == "apart" else [(blocks + bool(rest), self.block)]
        times, cycles = problem.geometry.images * problem.groups, staging_cycles(blocking)
        for turns, pixels in counts:
            if turns and pixels:
                cycles += self._blocks_price(turns * times, pixels, byte_price)
        cycles += self._weights_cycles(ceil_div(problem.geometry.pixels, self.block) * problem.geometry.images)
        scratch = blocking.staged_size * self.inputs.dtype.itemsize + self.tiles * self.tile.gathered_bytes
        scratch += self.sums_bytes + self.tile.packing.nbytes(self.copied)
        weight_bytes = problem.groups * self.tile.packing.nbytes(problem.columns)
        return cycles * scratch_factor(scratch, context) + weight_bytes * max(context.byte_price, _WEIGHT_PRICE)

    def _shortest_call(self) -> float:
        gather = gather_function(self.machine, self.gathering(self.block))
        return max(gather.cycles, self.multiplier(self.tile.channels, self.block).cycles)

    def _blocks_price(self, turns: int, pixels: int, byte_price: float) -> float:
        parts = Packing(I8, self.blocking.width, 0).parts(self.problem.columns)
        calls = [(self.multiplier(outputs, pixels), count) for _, count, outputs in parts]
        listing = 0
        if not self.tile.mac.direct:
            gathering = self.gathering(pixels)
            calls.append((gather_function(self.machine, gathering), 1))
            listing = 9 * pixels * (gathering.stride is None)
        return loop_price(self.machine, turns, byte_price, *calls) + turns * listing

    def _weights_cycles(self, blocks: int) -> float:
        """Of waiting for them, and of copying them."""
        flash, packing, problem = self.machine.flash, self.tile.packing, self.problem
        nbytes = problem.groups * packing.nbytes(problem.columns)
        if problem.w.array is None:
            return 0
        nbytes += _HOT_CODE * flash.shared_cache * (not self.copied)
        if self.copied:
            passes = 1 if self.copied == problem.outputs else blocks
            return flash.read_waits(nbytes, passes) + passes * nbytes * COPY_CYCLES
        panel = packing.nbytes(packing.width) + flash.line
        again = flash.read_waits(panel, self.tiles) - flash.read_waits(panel)
        return flash.read_waits(nbytes, blocks) + blocks * again * nbytes / packing.nbytes(packing.width)


def _choose(machine: Machine, problem: Contraction, epilogue: RegisterEpilogue, context: Context) -> _DensePlan:
    tile = _choose_packing(machine, problem, epilogue, context)
    best = _choose_loops(machine, problem, tile, context)
    with suppress(Unfit):
        if context.goal == "speed" and problem.geometry.pixels * _TRIPLE_SAVING > _WEIGHT_PRICE:
            triple = replace(
                tile, mac=Triple.of(problem, machine, epilogue), pixels=3, channels=min(4, problem.columns), unroll=8
            )
            return cheapest([best, _choose_loops(machine, problem, triple, context)], lambda plan: plan.cost(context))
    return best


def _choose_loops(machine: Machine, problem: Contraction, tile: RegisterTile, context: Context) -> _DensePlan:
    search = partial(_search_loops, machine, problem.without_weights(), tile, context)
    return replace(searched_once((machine, problem.extents, tile), context, search), problem=problem)


def _search_loops(machine: Machine, problem: Contraction, tile: RegisterTile, context: Context) -> _DensePlan:
    pixels, epilogue = problem.geometry.pixels, tile.epilogue
    in_place = Inputs.of(problem)
    usable = not in_place.guarded
    if tile.mac.direct:
        usable &= not in_place.reads.taps and (in_place.is_word_aligned or not machine.has_halves)
    methods: list[Method] = ["patches"] if tile.mac.direct else ["band", "patches"]
    methods = methods[:: 1 if context.goal == "speed" else -1]
    sources = [in_place] if usable else [Inputs.of(problem, method, overrun=4).by_words() for method in methods]
    heights = (1,) if tile.mac.direct else tile.mac.pixel_counts

    def cost(plan: _DensePlan) -> float:
        return plan.cost(context)

    copies = [0]
    if machine.flash.waits and problem.w.array is not None and not tile.mac.direct:
        copies += [problem.columns, *[tile.channels] * (not epilogue.is_plain)]

    def plans(height: int) -> Iterator[_DensePlan]:
        plan = _DensePlan(machine, problem, sources[0], replace(tile, pixels=height))
        counts = [1] if tile.mac.direct else block_counts(ceil_div(pixels, height), _MOST_TILES)
        yield from (replace(plan, tiles=tiles, copied=copied) for tiles in counts for copied in copies)
        if pixels % height:
            yield replace(plan, last="apart")

    best = refined(cheapest((plan for height in heights for plan in plans(height)), cost), cost, inputs=sources)
    best = refined(best, cost, tile=[replace(best.tile, unroll=unroll) for unroll in _UNROLLS if unroll <= tile.steps])
    best = refined(best, cost, tile=[replace(best.tile, held=held) for held in HELD])
    return refined(best, cost, gather_unroll=_GATHER_UNROLLS * (not tile.mac.direct), inputs=sources)


def _choose_packing(
    machine: Machine, problem: Contraction, epilogue: RegisterEpilogue, context: Context
) -> RegisterTile:
    """For many pixels, so that all the bands of a split layer share their weights."""
    direct, stride = problem.geometry.pixels == 1, problem.columns if epilogue.is_plain else problem.outputs
    room = len(machine.registers) + len(machine.parking) - 3

    def shapes(mac: Mac) -> Iterator[RegisterTile]:
        for pixels in (1,) if direct else mac.pixel_counts:
            most = min((room - pixels // mac.pixels_in_word) // pixels, problem.columns, 16)
            most += pixels * (most + 1) == room - 3 and most < problem.columns
            channel_cycles = machine.flash.read_waits(problem.depth) + 3 * problem.depth * pixels
            most = int(min(most, max(2 * context.longest_call / channel_cycles, 1 + mac.nibbles)))
            for channels in range(most, max(most - (6 if direct else 3), 0), -1):
                if not (mac.nibbles and channels % 2 and channels < problem.columns):
                    yield RegisterTile(mac, epilogue, problem.depth, stride, pixels, channels)

    def cost(tile: RegisterTile) -> float:
        function = tile_function(machine, tile, problem.columns, 1, tile.pixels)
        if direct:
            return price(function, problem.groups, context.byte_price)
        gathering = Gathering(tile.mac, Reads((), problem.depth), tile.pixels, tile.pixels, 1, problem.depth, True)
        calls = _MANY_PIXELS / tile.pixels * problem.groups
        return price(function, calls, context.byte_price) + gather_function(machine, gathering).cycles * calls

    nibbles = problem.w.array is not None and (problem.w.has_nibbles or context.goal == "flash")
    return cheapest(
        (tile for mac in macs_for(problem, machine, epilogue.gain, direct, nibbles) for tile in shapes(mac)), cost
    )


class _RegisterDense(Microkernel):
    def __init__(self, writer: Writer, layer: Layer, plan: _DensePlan, fitted: FittedEpilogue) -> None:
        self.writer, self.layer, self.plan, self.fitted = writer, layer, plan, fitted
        self.problem, self.tile, self.mac, self.blocking = plan.problem, plan.tile, plan.tile.mac, plan.blocking
        self.gathers, self.narrowest = not self.mac.direct, self.tile.channels
        self.variant = f"{self.mac.name}{' 4-bit' * self.mac.nibbles} {self.tile.pixels}x{self.tile.channels}"
        self.variant += f" in blocks of {plan.block}" * (plan.tiles > 1) + ", weights in RAM" * bool(plan.copied)
        self.variant += f", {fitted.epilogue.name}"

    def panel_cycles(self) -> float:
        plan, width = self.plan, self.blocking.width
        waits = plan.machine.flash.read_waits(self.tile.packing.nbytes(width))
        return plan.multiplier(width, plan.block).cycles + waits

    def start(self) -> None:
        writer, plan = self.writer, self.plan
        self.panels = self._constant_panels() if self.problem.w.array is not None else self._varying_panels()
        if self.gathers:
            self.gathered = writer.scratch("gathered", U8, plan.tiles * self.tile.gathered_bytes)
        if plan.sums_bytes:
            self.sums = writer.scratch("sums", I32, plan.sums_bytes // 4)
        if self.mac.has_pixel_term:
            self.terms = writer.scratch("terms", np.dtype("uint32"), plan.block)

    def _constant_panels(self) -> Panels:
        problem, tile, mac = self.problem, self.tile, self.mac
        order = np.arange(tile.depth) if mac.direct else gathered_order(self.plan.inputs.reads, mac.step)
        weights = np.zeros((problem.outputs, tile.steps, mac.step), mac.w_type)
        weights.reshape(problem.outputs, -1)[:, : tile.depth] = problem.matrix[:, order] + mac.w_shift
        bias, rows = self.fitted.numbers(problem, problem.x.zero + mac.x_shift)
        ends = tile.ends(bias - (mac.excess(weights) << tile.epilogue.gain - mac.gain), rows)
        packed = tile.packing.pack(mac.encoded(weights).reshape(problem.outputs, -1), problem.groups, None, *ends)
        route: Route = "copied" if self.plan.copied else "in place"
        return Panels(self.writer, tile.packing, packed, problem.columns, route, self.plan.copied)

    def _varying_panels(self) -> Panels:
        problem, tile, mac = self.problem, self.tile, self.mac
        head, tail = tile.ends(self.fitted.bias, self.fitted.table)
        offset, factor = mac.w_shift - problem.w.zero, problem.x.zero + mac.x_shift << tile.epilogue.gain
        return VaryingPanels(self.writer, tile.packing, problem, problem.depth, offset, 0, head, tail, factor)

    def start_image(self, image: Int) -> None:
        self.panels.start_image(image)

    def gather(self, block: PixelBlock) -> None:
        writer, pixels = self.writer, operator.index(block.count)  # type: ignore[arg-type]
        if self.gathers:
            gathering = self.plan.gathering(pixels)
            windows = block.window(block.start) if gathering.stride is not None else block.listed_windows()
            totals = [self.terms] if self.mac.has_pixel_term else []
            writer.call(gather_function(self.plan.machine, gathering).helper, self.gathered, windows, *totals)
        else:
            self.gathered = block.window(block.start)
        if self.mac.has_pixel_term:
            self._write_terms(pixels)

    def _write_terms(self, pixels: int) -> None:
        writer, terms = self.writer, self.terms
        if self.mac.direct:
            total = writer.counter("total", 0)
            with writer.loop("k", 0, self.tile.depth) as k:
                writer.line(f"{total} += {(self.gathered + k).element};")
            writer.line(f"{terms.element} = (uint32_t){total};")
        with writer.loop("lane", 0, pixels, self.mac.pixels_in_word) as lane:
            members = [(terms + lane + n).element for n in range(self.mac.pixels_in_word)]
            writer.line(" ".join(f"{member} *= {-self.mac.w_shift % 2**32}u;" for member in members))
            if len(members) > 1:
                writer.line(f"{members[0]} += {members[1]} << 16;")

    def multiply(self, block: PixelBlock, column: Int, count: int) -> None:
        problem, pixels = self.problem, operator.index(block.count)  # type: ignore[arg-type]
        channel = block.group * problem.columns + column
        weights = self.panels.at(block.group, column, count)
        results = Pointer("out", self.layer.output.dtype) + (block.row * problem.outputs + channel)
        arguments = [self.gathered, weights, self.sums if self.plan.sums_bytes else results]
        self.writer.call(
            self.plan.multiplier(count, pixels).helper, *arguments, *[self.terms] if self.mac.has_pixel_term else []
        )
        if self.plan.sums_bytes:
            convert_sums(self.writer, self.layer, self.sums, (block.row, pixels), (channel, count), problem.columns)
