"""Convolutions and matrix products of floats, for a scalar FPU that runs in order.

The microkernel is C in which every operation is a helper, so a target's intrinsics fix the instructions and their
order, and a compiler only gives out the registers. It adds a bias or a tensor, and clamps. Other maps are faster on
their own.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from nncore.ir import Array
from nncore.ir.dims import ceil_div
from nncore.ir.types import F32
from nncore.kernels.c_text import block
from nncore.kernels.choice import Unfit, cheapest, declining, remembered, scratch_factor, searched_once
from nncore.kernels.contraction import Contraction
from nncore.kernels.driver import Blocking, Microkernel, block_counts, drive
from nncore.kernels.index import Int
from nncore.kernels.inputs import Inputs, PixelBlock, Reads
from nncore.kernels.packing import Packing
from nncore.kernels.panels import Panels, Route
from nncore.kernels.registers.pricing import COPY_CYCLES, staging_cycles
from nncore.kernels.scalar_c import ScalarPrinter
from nncore.kernels.scalar_helpers import function
from nncore.kernels.strength.words import FENCE, OPAQUE, ORDERED
from nncore.kernels.writer import Pointer, Writer
from nncore.ops import Conv, MatMul, Scalar
from nncore.ops.scalar import argument
from nncore.target import Code, Context, Flash, Goal, Helper, Layer
from nncore.transform.rules.maps import replace_parts

_PRODUCT = ORDERED["mul"]
_SUM = function("ordered_accumulate", "float", "float sum, float term", "return sum + term;")
_FUSED = function("ordered_multiply_add", "float", "float sum, float a, float b", "return sum + a * b;")
_REGISTERS, _AT_ONCE = 31, 5
_REACH = 240
"""The floats beyond a pointer that a load can reach, with room for an unrolled loop."""
_MOST_BYTES, _CALLER_BYTES = 1400, 60
_CALL_CYCLES, _TILE_CYCLES, _LOOP_CYCLES = 70, 12, 5
_MANY_PIXELS, _LEAST_ARENA, _TRAILING_PRICE = 1200, 4096, 4


@dataclass(frozen=True)
class _FloatTile:
    pixels: int
    channels: int
    reads: Reads
    pixel_step: int
    outputs: int
    """The step from one pixel's results to the next."""
    clamp: Scalar
    fused: bool
    addition: Scalar | None
    """Of the sum, an element of a tensor like the output, and the bias. Without it, the sums start from the biases."""
    unroll: int = 1
    clamps_in_loop: bool = False
    """The results are read back for it, which keeps the code short."""

    @property
    def _sharing(self) -> int:
        """Pixels that one pointer reaches."""
        return _REACH // max(self.pixel_step, 1) + 1

    @property
    def _step_length(self) -> int:
        return (2 - self.fused) * self.pixels * self.channels + self.pixels + self.channels

    @property
    def _bounds(self) -> int:
        return len(self.clamp.walk()) // 2

    @property
    def size(self) -> int:
        """In bytes."""
        clamps = self._bounds * self.channels * (1 if self.clamps_in_loop else self.pixels)
        steps, loops = self.unroll + self.reads.run % self.unroll, 2 + len(self.reads.taps) + 3 * self.clamps_in_loop
        return 4 * (
            self._step_length * steps
            + (2 + 4 * bool(self.addition)) * self.pixels * self.channels
            + 4 * clamps
            + 5 * loops
            + 10
        )

    @property
    def cycles(self) -> float:
        turn = _LOOP_CYCLES + ceil_div(self.pixels, self._sharing)
        run = self.reads.run * (self._step_length + 1) + ceil_div(self.reads.run, self.unroll) * turn + turn
        each = 3 + 4 * bool(self.addition) + 4 * self._bounds + 5 * self.clamps_in_loop
        return self.reads.runs * run + self.pixels * self.channels * each + _TILE_CYCLES

    def cycles_from(self, flash: Flash) -> float:
        """The whole tile should fit the cache."""
        return self.cycles + flash.loop_waits(self.size + _CALLER_BYTES, self.size / 4)

    def tuned(self, goal: Goal, flash: Flash) -> _FloatTile:
        unrolls = range(1, min(self.reads.run, 1 if goal == "flash" else 8) + 1)
        forms = itertools.product(unrolls, {False, self._bounds > 0})
        tiles = (replace(self, unroll=unroll, clamps_in_loop=in_loop) for unroll, in_loop in forms)
        return cheapest(
            (tile for tile in tiles if tile.unroll == 1 or tile.size <= _MOST_BYTES),
            lambda tile: tile.cycles_from(flash) * (1 + tile.size / 50_000),
        )

    def helper(self) -> Helper:
        """For so many `tiles` of pixels and `panels` of weights, which start with their biases."""
        printer, pixels, channels = ScalarPrinter(), range(self.pixels), range(self.channels)
        run, unroll, pointers = self.reads.run, self.unroll, range(0, self.pixels, self._sharing)

        def advance(count: int, steps: int = 0) -> list[str]:
            moves = {f"x{p}": count for p in pointers} | {"w": steps * self.channels}
            return [f"{to} = (const float *)nn_opaque((uintptr_t){to} + {4 * by});" for to, by in moves.items() if by]

        def steps(count: int) -> list[str]:
            return [*(block("", self._step(k)) for k in range(count)), *advance(count, count)]

        lines = [block(f"for (int k = {run // unroll}; k; k--)", steps(unroll))] if run > unroll else steps(run)
        lines += steps(run % unroll) * (run > unroll)
        walked = run
        for level, (count, stride) in reversed(list(enumerate(self.reads.taps))):
            head = f"for (int tap{level} = {count}; tap{level}; tap{level}--)"
            lines = [block(head, lines + advance(stride - walked))]
            walked = count * stride
        starts = [f"*x{p} = x + (tile * {self.pixels} + {p}) * {self.pixel_step}" for p in pointers]
        biases = ["0" if self.addition else f"panel[{c}]" for c in channels]
        lines = [
            f"const float {', '.join(starts)}, *w = panel + {self.channels};",
            f"float *const to = out + tile * {self.pixels * self.outputs} + n * {self.channels};",
            *(f"float {', '.join(f's{p}_{c} = {biases[c]}' for c in channels)};" for p in pixels),
            *lines,
        ]
        lines += self._stores(printer)
        if self.clamps_in_loop:
            places = [f"to[at + {c}]" for c in channels]
            clamps = [line for place in places for line in printer.assignment(place, self.clamp, [place])]
            end = f"(int)nn_opaque({self.pixels * self.outputs})"
            lines += ["nn_fence();", block(f"for (int at = 0, end = {end}; at < end; at += {self.outputs})", clamps)]
        head = "NN_LAYER void SELF(const float *x, const float *panel, float *out, int tiles, int panels"
        size = self.channels * (self.reads.size + 1)
        loops = f"for (int n = 0; n < panels; n++, panel += {size}) for (int tile = 0; tile < tiles; tile++)"
        text = block(head + ", const float *others" * bool(self.addition) + ")", block(loops, lines))
        needs = [FENCE, OPAQUE, *([_FUSED] if self.fused else [_PRODUCT, _SUM]), *printer.helpers]
        return Helper.unique("float_tile", f"/* {self.pixels} pixels by {self.channels} channels. */\n{text}", needs)

    def _stores(self, printer: ScalarPrinter) -> list[str]:
        """What is added is loaded for several results at once, since a store might overwrite it."""
        result = self.addition or argument(0, F32)
        result = result if self.clamps_in_loop else self.clamp.substitute([result])
        lines, read = [], {x.detail for x in result.arguments}
        for p, first in itertools.product(range(self.pixels), range(0, self.channels, _AT_ONCE)):
            places = {c: p * self.outputs + c for c in range(first, min(first + _AT_ONCE, self.channels))}
            loads = [f"const float o{p}_{c} = others[to - out + {at}];" for c, at in places.items() if 1 in read]
            loads += [f"const float b{p}_{c} = panel[{c}];" for c in places if 2 in read]
            lines += [*loads, *["nn_fence();"] * bool(loads)]
            for c, at in places.items():
                lines += printer.assignment(f"to[{at}]", result, [f"{stem}{p}_{c}" for stem in "sob"])
        return lines

    def _step(self, k: int) -> list[str]:
        """Each product is added while the next is under way."""
        places = [(p - p % self._sharing, p % self._sharing * self.pixel_step + k) for p in range(self.pixels)]
        loads = [f"a{p} = x{pointer}[{offset}]" for p, (pointer, offset) in enumerate(places)]
        loads += [f"b{c} = w[{k * self.channels + c}]" for c in range(self.channels)]
        lines, waiting = [f"const float {', '.join(loads)};", "nn_fence();"], list[str]()
        for p, c in itertools.product(range(self.pixels), range(self.channels)):
            if self.fused:
                lines.append(f"s{p}_{c} = {_FUSED.name}(s{p}_{c}, a{p}, b{c});")
            else:
                lines.append(" ".join([f"const float t{p}_{c} = {_PRODUCT.name}(a{p}, b{c});", *waiting]))
                waiting = [f"s{p}_{c} = {_SUM.name}(s{p}_{c}, t{p}_{c});"]
        return [*lines, *waiting, "nn_fence();"]


_tuned, _helper_of = remembered(_FloatTile.tuned), remembered(_FloatTile.helper)


@dataclass(frozen=True)
class _FloatPlan:
    problem: Contraction
    inputs: Inputs
    tile: _FloatTile
    block: int
    """Whole lines; or if all pixels lie in one, whole tiles."""
    copied: int = 0

    @property
    def stretch(self) -> int:
        """The pixels of one call."""
        return min(self.inputs.line, self.block)

    @property
    def packing(self) -> Packing:
        return Packing(F32, self.tile.channels, self.problem.depth, head_words=1)

    @property
    def blocking(self) -> Blocking:
        in_one_line = self.inputs.line == self.problem.geometry.pixels
        sizes = self.problem.columns, self.copied or self.problem.columns, self.block
        return Blocking(self.inputs, *sizes, last="overlaps" if in_one_line else "short")

    def cost(self, context: Context) -> float:
        problem, flash, pixels = self.problem, context.target.chip.flash, self.problem.geometry.pixels
        calls = problem.geometry.images * ceil_div(pixels, self.stretch)
        tiles, total = calls * ceil_div(self.stretch, self.tile.pixels), staging_cycles(self.blocking)
        for _, panels, count in self.packing.parts(problem.columns):
            tile, again = replace(self.tile, channels=count), 1 + bool(self.stretch % self.tile.pixels)
            cycles = tiles * tile.cycles_from(flash) + calls * again * _CALL_CYCLES / (
                1 if self.copied == count else panels
            )
            total += problem.groups * panels * cycles + tile.size * context.byte_price
        nbytes, blocks = problem.groups * self.packing.nbytes(problem.columns), ceil_div(pixels, self.block)
        passes = 1 if self.copied == problem.outputs else blocks * problem.geometry.images if self.copied else tiles
        total += flash.read_waits(nbytes, passes) + passes * nbytes * COPY_CYCLES * bool(self.copied)
        scratch = 4 * self.blocking.staged_size + self.packing.nbytes(self.copied)
        # The output must trail the input by a block, which matters only beside the size of the two.
        overlap = 4 * self.block * min(problem.outputs, problem.geometry.channels)
        tensors = 4 * (problem.rows * problem.outputs + problem.geometry.images * problem.geometry.image_size)
        trailing = scratch_factor(overlap, replace(context, ram_price=_TRAILING_PRICE / max(tensors, _LEAST_ARENA)))
        return total * scratch_factor(scratch, context) * trailing


class _FloatEpilogue(NamedTuple):
    """A layer's maps, as `_FloatTile` takes them."""

    bias: Array
    clamp: Scalar
    addition: Scalar | None
    other: str
    """The tensor that is added."""

    @staticmethod
    def of(layer: Layer, outputs: int) -> _FloatEpilogue:
        inner = layer.epilogue
        while inner.name in ("min", "max") and inner.operands[1].name == "literal":
            inner = inner.operands[0]
        terms = [part for part in inner.walk() if part.name != "add" and part is not layer.total]
        known = {x: layer.per_channel(x.detail) if x.name == "argument" else None for x in terms}
        known |= {x: np.broadcast_to(x.table, outputs) for x in terms if x.name == "literal"}
        biases = {x: array for x, array in known.items() if array is not None and len(array) == outputs}
        tensors = [x for x in terms if x.name == "argument" and x not in biases]
        reads = [x for part in inner.walk() for x in part.operands]
        plain = len(set(reads)) == len(reads) == 2 * len(terms) and all(x.dtype == F32 for x in inner.walk())
        if not plain or max(len(biases), len(tensors)) > 1 or len(biases) + len(tensors) < len(terms):
            raise Unfit("the maps are more than a bias, an addition and a clamp")
        if any(layer.inputs[x.detail].shape != layer.output.shape for x in tensors):
            raise Unfit("what is added broadcasts")
        places = {layer.total: 0} | dict.fromkeys(tensors, 1) | dict.fromkeys(biases, 2)
        addition = replace_parts(inner, {x: argument(place, F32) for x, place in places.items()})
        bias, clamp = (
            next(iter(biases.values()), np.zeros(outputs, F32)),
            replace_parts(layer.epilogue, {inner: argument(0, F32)}),
        )
        return _FloatEpilogue(bias, clamp, *((addition, f"in{tensors[0].detail}") if tensors else (None, "")))


def _choose(problem: Contraction, context: Context, clamp: Scalar, fused: bool, addition: Scalar | None) -> _FloatPlan:
    inputs = Inputs.of(problem)
    inputs = Inputs.of(problem, "band").by_words() if inputs.guarded else inputs
    pixels, line, columns = problem.geometry.pixels, inputs.line, problem.columns
    blank = _FloatTile(1, 1, inputs.reads, inputs.pixel_step, problem.outputs, clamp, fused, addition)
    shapes = [(p, c) for p in range(1, 9) for c in range(1, 15) if p * c + p + c + 2 * (not fused) <= _REGISTERS]
    flash = context.target.chip.flash
    blanks = (replace(blank, pixels=p, channels=c) for p, c in shapes if p <= line and c <= columns)
    tiles = [_tuned(tile, context.goal, flash) for tile in blanks]

    def rate(tile: _FloatTile) -> float:
        """It must not depend on the number of lines, so that all the bands of a layer share their weights."""
        whole, rest = divmod(columns, tile.channels)
        cycles = whole * tile.cycles_from(flash) + (rest and replace(tile, channels=rest).cycles * 1.02)
        length = line if line < pixels or pixels < 4 else _MANY_PIXELS
        return (cycles + flash.read_waits(4 * problem.depth * columns) / 2) * ceil_div(length, tile.pixels)

    def plans(tile: _FloatTile) -> list[_FloatPlan]:
        unit = tile.pixels if line == pixels else line
        blocks = [unit * count for count in block_counts(ceil_div(pixels, unit), 64)]
        copies = (0, tile.channels, columns) if flash.waits else (0,)
        return [_FloatPlan(problem, inputs, tile, min(size, pixels), copied) for size in blocks for copied in copies]

    channels = cheapest(tiles, rate).channels
    candidates = (plan for tile in tiles if tile.channels == channels for plan in plans(tile))
    return cheapest(candidates, lambda plan: plan.cost(context))


class _FloatDense(Microkernel):
    def __init__(self, writer: Writer, plan: _FloatPlan, ending: _FloatEpilogue, context: Context) -> None:
        self.writer, self.plan, self.ending, self.blocking = writer, plan, ending, plan.blocking
        self.context, self.narrowest = context, plan.tile.channels
        self.variant = f"{plan.tile.pixels}x{plan.tile.channels} in blocks of {plan.block}"
        self.variant += ", weights in RAM" * bool(plan.copied)
        # Tiles that overlap would read a result where they expect what is added to it.
        self.reads_operands_in_order = not (
            plan.stretch % plan.tile.pixels or plan.problem.geometry.pixels % plan.stretch
        )

    def panel_cycles(self) -> float:
        """For one tile of pixels: `multiply` takes as few of those at a time as it must."""
        plan, width, flash = self.plan, self.blocking.width, self.context.target.chip.flash
        waits = flash.read_waits(plan.packing.nbytes(width)) * (not plan.copied)
        return ceil_div(width, plan.tile.channels) * plan.tile.cycles_from(flash) + waits

    def _runs(self) -> Iterator[tuple[Int, int]]:
        """The first pixel and the tiles of each call for a stretch. The last overlaps the one before."""
        pixels, stretch = self.plan.tile.pixels, self.plan.stretch
        most = min(max(self.context.longest_call / self.panel_cycles(), 1), max(stretch // pixels, 1))
        yield from ((first * pixels, count) for first, count in self.writer.pieces(stretch // pixels, int(most)))
        yield from [(stretch - pixels, 1)] * bool(stretch % pixels)

    def start(self) -> None:
        plan, problem = self.plan, self.plan.problem
        head = [np.ascontiguousarray(self.ending.bias, F32).view(np.uint32)[:, None]]
        packed = plan.packing.pack(problem.matrix, problem.groups, head=head)
        route: Route = "copied" if plan.copied else "in place"
        self.panels = Panels(self.writer, plan.packing, packed, problem.columns, route, plan.copied)

    def multiply(self, block: PixelBlock, column: Int, count: int) -> None:
        writer, plan, problem = self.writer, self.plan, self.plan.problem
        weights = self.panels.at(block.group, column, count)
        for first, panels, channels in plan.packing.parts(count):
            helper, panel = _helper_of(replace(plan.tile, channels=channels)), weights + plan.packing.nbytes(first) // 4
            with writer.loop("stretch", block.start, block.end, plan.stretch) as pixel, writer.block():
                x, row = block.window(pixel), block.image * problem.geometry.pixels + pixel
                for skipped, number in self._runs():
                    place = (row + skipped) * problem.outputs + block.group * problem.columns + column + first
                    others = [Pointer(self.ending.other, F32) + place] if self.ending.other else []
                    out = Pointer("out", F32) + place
                    writer.call(helper, x + skipped * plan.tile.pixel_step, panel, out, number, panels, *others)


def _generate(layer: Layer, context: Context) -> Code:
    intrinsics, problem = {each.name for each in context.target.intrinsics}, Contraction.of(layer, context)
    on_threads = context.threaded and context.target.cores == 1
    if context.target.isa.lanes > 1 or not intrinsics & {_FUSED.name, _SUM.name} or on_threads:
        raise Unfit("the target does not order its float instructions")
    if {problem.x.dtype, problem.w.dtype, problem.accumulator} != {F32} or problem.x.zero or problem.w.zero:
        raise Unfit("it does not sum float32")
    if problem.w.array is None or (problem.groups > 1 and problem.columns < 3):
        raise Unfit("the weights are not constant, or it is depthwise")
    if context.goal == "ram" and problem.geometry.padded:
        raise Unfit("padded lines would take RAM that is to be saved")
    ending, writer = _FloatEpilogue.of(layer, problem.outputs), Writer(context.target.isa)
    form = ending.clamp, _FUSED.name in intrinsics, ending.addition
    search = partial(_choose, problem.without_weights(), context, *form)
    plan = replace(searched_once((context.target.chip.flash, problem.extents, form), context, search), problem=problem)
    return drive(writer, layer, context, _FloatDense(writer, plan, ending, context))


KERNEL = declining("float dense", (Conv, MatMul), _generate)
