"""Depthwise convolutions, pools and reductions over outer axes: each lane is a channel, and slides its own window.

A tile is some neighbouring pixels of one line, so each input is loaded once for all the windows that share it.
Tiles at the ends of a line are written out apart, and need no tests.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from nncore.ir import Array, DType
from nncore.ir.dims import ceil_div
from nncore.ir.types import F32, I16, I32, I64, arithmetic_type, is_integer, limits
from nncore.kernels.choice import Unfit
from nncore.kernels.contraction import Contraction
from nncore.kernels.driver import Blocking, Microkernel, drive
from nncore.kernels.index import Int, even_part, smaller
from nncore.kernels.inputs import Inputs, PixelBlock
from nncore.kernels.packing import Packing
from nncore.kernels.panels import Panels, Route
from nncore.kernels.spans import INT32, Span, span_of, within
from nncore.kernels.staging import Staging
from nncore.kernels.vector.dot import Encoding, weight_encoding
from nncore.kernels.vector.epilogue import Epilogue
from nncore.kernels.vector.float_line import FloatLine
from nncore.kernels.vector.tile import start_sums
from nncore.kernels.window import Axis, Geometry, inside
from nncore.kernels.writer import Pointer, Vector, Writer, shares
from nncore.ops import Conv
from nncore.ops.reductions import neutral
from nncore.target import Code, Context, Layer
from nncore.target.words import Lane

_EXACT_IN_FLOAT = 2**24
_MOST_KINDS = 4
"""Of tiles in a line, each of which is code of its own."""


@dataclass(frozen=True)
class Combination:
    """What is combined over the windows, and how."""

    how: str
    x: Encoding
    starts: Array
    weights: Array | None = None
    """`[channels, taps]`, as they are stored."""
    w: Encoding | None = None
    padding: int = 0
    """What padding reads as. If 0, it is skipped."""


def depthwise(writer: Writer, layer: Layer, context: Context) -> Code:
    op: Conv = layer.op
    problem = Contraction.of(layer, context)
    problem.require_depthwise()
    if op.accumulator not in (F32, I32, I64):
        raise Unfit("the sums are not of 32 bits")
    epilogue = Epilogue.of(writer, layer, context, problem.outputs)
    starts, x, gain = epilogue.take_bias(), problem.x, None
    small = context.target.chip.scarce_flash or context.goal == "flash" or problem.w.has_nibbles
    kept_zero = 0 if small or op.accumulator == F32 else x.zero
    if op.accumulator == F32:
        lane = "f32"
        epilogue.plan()
    else:
        lane, line = _plan_integers(writer, problem, epilogue, starts, small)
        kept_zero *= lane != "i16"  # what a row of padding adds would not fit
        starts = starts + problem.zero_correction(kept_zero)
        if line:
            gain, starts = line.gain, starts * line.gain + line.offset
    w = weight_encoding(writer, lane, problem.w, small)
    if w is None or not writer.can_load(x.dtype, lane):
        raise Unfit(f"{writer.isa.name} cannot load {x.dtype} and {problem.w.dtype}")
    sums = Combination(
        "dot", Encoding(lane, x.dtype, subtracted=x.zero - kept_zero), starts, w.stored(problem.w, gain), w, kept_zero
    )
    kernel = Slider(writer, context, Inputs.of(problem), sums, epilogue, problem.w.has_nibbles)
    return drive(writer, layer, context, kernel)


def _plan_integers(
    writer: Writer, problem: Contraction, epilogue: Epilogue, bias: Array, small: bool
) -> tuple[str, FloatLine | None]:
    """Integers are summed as floats where that is exact, since floats multiply and add in one instruction."""
    span = problem.sum_span(bias)
    if problem.accumulator == I64 and not within(span, INT32):
        raise Unfit("the sums need 64 bits")
    if writer.isa.find("dot", "i32", "i16", "i16") and all(
        within(factor.centred_span, limits(I16)) for factor in (problem.x, problem.w)
    ):
        epilogue.plan(span if within(span, INT32) else None)
        return "i16", None
    in_floats = writer.lanes > 1 and writer.isa.find("dot", "f32", "f32", "f32") is not None
    # While the zero point stays in the inputs, a partial sum strays this far beyond the bounds.
    slack = max(abs(problem.x.zero), 1) * np.maximum(problem.weight_sizes, 1)
    if in_floats and not small and slack.max() <= _EXACT_IN_FLOAT / 4:
        line = epilogue.fit(*problem.sum_bounds(bias), _EXACT_IN_FLOAT / 4 // slack, _EXACT_IN_FLOAT * 3 // 4)
        if line:
            return "f32", line
    in_floats = in_floats and max(map(abs, span)) + slack.max() <= _EXACT_IN_FLOAT
    epilogue.plan(span if within(span, INT32) else None, as_float=in_floats)
    return "f32" if in_floats else "i32", None


def pool(writer: Writer, layer: Layer, context: Context) -> Code:
    op, x, geometry = layer.op, layer.inputs[0], Geometry.of_pool(layer)
    span = limits(x.dtype) if geometry.padded and is_integer(x.dtype) else span_of(x, context)
    lane, span = combining_lane(writer, op.how, x.dtype, op.dtype, span, geometry.taps)
    epilogue = Epilogue.of(writer, layer, context, geometry.channels)
    epilogue.plan(span)
    sums = Combination(op.how, Encoding(lane, x.dtype), np.array([neutral(op.how, x.dtype)]))
    inputs = Inputs(geometry, x.dtype, Staging(x.dtype))
    return drive(writer, layer, context, Slider(writer, context, inputs, sums, epilogue))


def combining_lane(
    writer: Writer, how: str, source: DType, result: DType, span: Span | None, count: int
) -> tuple[str, Span | None]:
    """The type in which `count` elements within `span` are combined, and the bounds of an integer result."""
    lane = "f32" if result == F32 else "i32"
    if not writer.can_load(source, lane) or (result not in (source, arithmetic_type(source)) and how != "add"):
        raise Unfit(f"{writer.isa.name} cannot load {source} as {result}")
    if result == F32:
        return lane, None
    if span and how == "add":
        span = min(span[0], 0) * count, max(span[1], 0) * count
    if span and is_integer(result) and how != "mul" and within(span, limits(result)) and within(span, INT32):
        return lane, span
    if result == I32 and span:  # the lane wraps as the sum does
        return lane, None
    raise Unfit(f"a lane cannot combine {source} into {result}")


def by_lines(context: Context, inputs: Inputs, effort: float) -> Blocking:
    """Whole lines, with all their channels. A tap takes as long as `effort` products do in a matrix product."""
    geometry = inputs.geometry
    pixels, line = geometry.images * geometry.pixels, geometry.positions[-1]
    split = shares(context, effort * pixels * geometry.taps * geometry.channels) and pixels > line
    return Blocking(
        replace(inputs, groups=1), geometry.channels, geometry.channels, line, shared="tiles" if split else ""
    )


class Slider(Microkernel):
    """A block is one line, with all its channels."""

    reads_operands_in_order = True
    spare_registers = 0
    """What loading an input takes."""

    def __init__(
        self,
        writer: Writer,
        context: Context,
        inputs: Inputs,
        sums: Combination,
        epilogue: Epilogue,
        widens: bool = False,
    ) -> None:
        geometry = inputs.geometry
        self.few = geometry.channels if geometry.channels < writer.lanes else None
        """The channels, if they do not fill a vector."""
        if self.few == 1 or (self.few and not writer.can_load(sums.x.dtype, sums.x.lane, "load_first")):
            raise Unfit("there are fewer channels than lanes")
        self.writer, self.context, self.sums, self.epilogue, self.widens = writer, context, sums, epilogue, widens
        self.geometry, self.channels = geometry, geometry.channels
        self.pixels, self.vectors = self._choose_tile()
        if not self.pixels:  # every tap is a loop
            self.geometry = Geometry(geometry.images, (*geometry.axes, Axis.of(1)), geometry.channels)
            self.pixels = 1
        self.along = self.geometry.axes[-1]
        self.width = self.vectors * writer.lanes
        self.row_weights = self.along.size + bool(sums.padding)
        self.blocking = by_lines(context, replace(inputs, geometry=self.geometry), 3)
        self.variant = f"{self.pixels}x{self.vectors}, {sums.x.lane}{epilogue.note}"

    @property
    def disorder(self) -> int:
        return self.pixels

    @staticmethod
    def _strips(along: Axis, pixels: int) -> list[tuple[int, int, int]]:
        return list(along.strips([min(pixels, along.positions - first) for first in range(0, along.positions, pixels)]))

    def _choose_tile(self) -> tuple[int, int]:
        isa, along = self.writer.isa, self.geometry.axes[-1]
        available = max(self.geometry.channels // isa.lanes, 1)
        size = isa.spans.get(self.sums.x.lane, 1) * (self.sums.weights is not None)
        room = max(  # a weight is held from the first pixel that needs it to the last
            n * (n + 1 + size * min(along.size, (n - 1) * along.stride + 1) <= isa.registers - self.spare_registers)
            for n in range(1, isa.registers)
        )
        if room >= 2 and along.size <= 12 and along.positions > 1 and self.context.goal != "flash":
            vectors = 2 if available > 1 and isa.lanes > 1 and room >= 8 else 1
            pixels = even_part(along.positions, min(room // vectors, 8 if isa.lanes > 1 else 4))
            if len(self._strips(along, pixels)) <= _MOST_KINDS + 2 * (pixels * vectors <= 4):
                wider = vectors * 2
                return pixels, wider if pixels * wider <= room and available % wider == 0 else vectors
        most = min(available, isa.registers // 2, 8)
        return 0, min(range(1, most + 1), key=lambda n: ceil_div(self.geometry.channels, n * isa.lanes) * (n + 2))

    def start(self) -> None:
        self.panels = None
        if self.sums.weights is None or self.sums.w is None:
            return
        firsts = np.minimum(np.arange(0, self.channels, self.width), max(self.channels - self.width, 0))
        chosen = (firsts[:, None] + np.arange(self.width)).ravel() % self.channels
        weights, members = (
            self.arranged(self.sums.weights).reshape(self.channels, -1),
            Lane.of(self.sums.w.lane).members,
        )
        packing = Packing(weights.dtype, self.width, weights.shape[1] // members, members)
        route: Route = "widened" if self.widens else "in place"
        self.panels = Panels(self.writer, packing, packing.pack(weights[chosen]), len(chosen), route)

    def multiply(self, block: PixelBlock, column: Int, count: int) -> None:
        writer, channels = self.writer, self.channels
        corner = block.inputs.corner(writer, block.start)[:-1]
        for first, pixels, repeats in self._strips(self.along, self.pixels):
            with (
                writer.block(),
                writer.loop("pixel", first, first + repeats * pixels, pixels) as pixel,
                writer.loop("b", 0, ceil_div(channels, self.width)) as panel,
            ):
                channel = panel * self.width
                weights = self.panels.at(0, channel, self.width) if self.panels else None
                if channels % self.width and not self.few:  # the last panel overlaps the one before
                    channel = writer.integer("channel", smaller(channel, channels - self.width))
                totals = self.write_tile(block, weights, corner, (first, pixel, pixels), channel)
                self.epilogue.finish_tile(totals, block.row + pixel, pixels, channel, self.few or self.width)

    def arranged(self, weights: Array) -> Array:
        """`[channel, row of taps, tap]`. If padding counts, what a whole row of it adds follows each row."""
        rows, padding = weights.reshape(self.channels, -1, self.along.size), self.sums.padding
        addends = (rows.sum(2, keepdims=True) * padding).astype(rows.dtype)
        return np.concatenate([rows, addends], axis=2) if padding else rows

    def starts(self, channel: Int) -> list[Vector]:
        writer, starts, lane = self.writer, self.sums.starts, "f32" if self.sums.x.lane == "f32" else "i32"
        if (starts == starts[0]).all():
            return [writer.splat(starts.astype(F32 if lane == "f32" else I32)[0], lane)] * self.vectors
        filled = np.resize(starts, max(len(starts), writer.lanes))
        table = writer.constant("bias", filled.astype(F32 if lane == "f32" else I32)) + channel
        return [writer.load(table + at, lane) for at in range(0, self.width, writer.lanes)]

    def write_tile(
        self,
        block: PixelBlock,
        weights: Pointer | None,
        corner: Sequence[Int],
        tile: tuple[int, Int, int],
        channel: Int,
    ) -> list[list[Vector]]:
        writer, geometry, (model, pixel, pixels) = self.writer, self.geometry, tile
        x, totals = block.x + channel, start_sums(writer, self.starts(channel), pixels)
        with ExitStack() as loops:
            number: Int = 0
            tests = []
            for level, (axis, at) in enumerate(zip(geometry.axes[:-1], corner, strict=True)):
                tap = loops.enter_context(writer.loop(f"tap{level}", 0, axis.size))
                tests += [inside((at + tap * axis.dilation), axis.length)] * axis.padded
                x, number = x + (at + tap * axis.dilation) * geometry.strides[level], number * axis.size + tap
            weights = weights and writer.pointer("w", weights + number * (self.row_weights * self.width))
            if tests:
                loops.enter_context(row := ExitStack())
                row.enter_context(writer.block(f"if ({' && '.join(tests)})"))
            first = self.first_element(model)
            x = writer.pointer("x", x + ((pixel - model) * self.along.stride + first) * geometry.channels)
            splits_pairs = self.sums.x.lane == "i16" and writer.isa.find("first_half", "i16x2")
            together = 2 if splits_pairs and self.vectors % 2 == 0 else 1
            for vector in range(0, self.vectors, together):
                at, column = vector * writer.lanes, [pixel_totals[vector:][:together] for pixel_totals in totals]
                self._write_row(x + (at - first * geometry.channels), weights and weights + at, model, column)
            if tests and weights and self.sums.padding:
                row.close()
                with writer.block("else"):
                    self._add_padding(weights + self.along.size * self.width, totals)
        return totals

    def first_element(self, pixel: int) -> int:
        """Of the line, under that pixel's window or nearest to it. Pointers start there, so that they stay inside."""
        return min(max(self.along.element(pixel, 0), 0), self.along.length - 1)

    def _write_row(self, x: Pointer, weights: Pointer | None, first: int, totals: Sequence[Sequence[Vector]]) -> None:
        """One row of taps, for one or two vectors of the pixels from `first` on."""
        writer, sums, along, count = self.writer, self.sums, self.along, len(totals[0])

        @cache
        def tap_weights(tap: int) -> list[list[Vector]]:
            return [sums.w.load_several(writer, weights + tap * self.width, count)] if weights and sums.w else []

        for element, uses in along.readers(first, len(totals)):
            if 0 <= element < along.length:
                source = x + element * self.geometry.channels
                values = (
                    [sums.x.load(writer, source, count=self.few)]
                    if self.few
                    else sums.x.load_several(writer, source, count)
                )
            elif sums.padding:
                values = [writer.splat(sums.padding, sums.x.lane)] * count
            else:
                continue
            for pixel, tap in uses:
                for total, *factors in zip(totals[pixel], values, *tap_weights(tap), strict=True):
                    writer.update(total, sums.how, *factors)

    def _add_padding(self, addends: Pointer, totals: Sequence[Sequence[Vector]]) -> None:
        for vector in range(self.vectors):
            addend = self.writer.load(addends + vector * self.writer.lanes, self.sums.x.lane)
            for row in totals:
                self.writer.update(row[vector], "add", addend)
