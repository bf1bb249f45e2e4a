"""How a microkernel gets the inputs of its pixels. Padding is dealt with here and in `staging.py` alone."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from nncore.ir import DType
from nncore.ir.dims import ceil_div, round_up
from nncore.kernels.contraction import Contraction
from nncore.kernels.index import Int, larger, merged, offset_of, quotient, smaller
from nncore.kernels.staging import BoxAxis, Staging
from nncore.kernels.window import Axis, Geometry, coordinates, inside, strides_of
from nncore.kernels.writer import Pointer, Writer

Method: TypeAlias = Literal["in place", "band", "patches", "borders"]
"""What is copied to scratch, with its padding: nothing; the lines under a band of pixels; each pixel's own window
(im2col); or the windows of a block within a line, and only if they meet the padding."""


class Reads(NamedTuple):
    """Where one pixel's inputs lie: runs of `run` neighbouring elements, inside loops of (count, stride)."""

    taps: tuple[tuple[int, int], ...]
    run: int

    @property
    def starts(self) -> list[int]:
        """Of the runs."""
        return list(map(sum, itertools.product(*(range(0, count * stride, stride) for count, stride in self.taps))))

    @property
    def runs(self) -> int:
        return math.prod(count for count, _ in self.taps)

    @property
    def size(self) -> int:
        return self.runs * self.run


@dataclass(frozen=True)
class Inputs:
    geometry: Geometry
    source: DType
    staging: Staging
    """What is copied becomes this. Its `fill` is also what padding reads as in place."""
    method: Method = "in place"
    groups: int = 1
    overrun: int = 0
    """How many elements past a copy may be read."""
    batch: tuple[tuple[int, ...], tuple[int, ...]] = (), ()
    """Sizes and strides, if the images do not simply follow each other."""
    tests_for_padding: bool = False
    """A patch that meets no padding is copied by code of its own, whose sizes are constants."""

    @staticmethod
    def of(
        problem: Contraction, method: Method = "in place", dtype: DType | None = None, offset: int = 0, overrun: int = 0
    ) -> Inputs:
        """What is copied becomes `dtype`, with `offset` added."""
        staging = Staging(problem.x.dtype if dtype is None else dtype, offset, problem.x.zero + offset)
        batch = problem.batch, problem.x_batch
        return Inputs(problem.geometry, problem.x.dtype, staging, method, problem.groups, overrun, batch)

    def by_words(self) -> Inputs:
        """Copied in whole, aligned words, if the sizes allow that. For cores on which `memcpy` may be slow."""
        *outer, last = self.geometry.axes
        unit, channels = 4 // self.source.itemsize, self.geometry.channels
        by_pixels = (self.channels if self.method == "patches" else channels) % unit == 0
        by_lines = (
            self.method == "band" and bool(outer) and last.length * channels % unit == 0 and last.before <= last.reach
        )
        if not (by_pixels or by_lines):
            return self
        return replace(self, staging=replace(self.staging, by_words=True, skew=-last.before * channels % unit))

    @property
    def dtype(self) -> DType:
        return self.staging.dtype

    @property
    def channels(self) -> int:
        """Of one group."""
        return self.geometry.channels // self.groups

    @property
    def guarded(self) -> bool:
        """The microkernel itself meets the padding, through `PixelBlock.tap_loops` or `PixelBlock.window_rows`."""
        return self.method == "in place" and self.geometry.padded

    @cached_property
    def strides(self) -> list[int]:
        """Of the axes, where the microkernel reads them."""
        geometry = self.geometry
        if self.method != "band":
            return geometry.strides
        *outer, last = (axis.span(axis.positions) for axis in geometry.axes)
        pitch = self.staging.skew + last * geometry.channels
        pitch = round_up(pitch, 4 // self.dtype.itemsize) if self.staging.by_words else pitch
        return [*strides_of(outer, pitch), geometry.channels]

    @cached_property
    def reads(self) -> Reads:
        if self.method == "patches":
            return Reads((), self.geometry.taps * self.channels)
        taps = [(axis.size, axis.dilation * step) for axis, step in zip(self.geometry.axes, self.strides, strict=True)]
        if self.guarded:
            return Reads(tuple(taps), self.channels)
        loops = merged(*zip(*taps, (self.channels, 1), strict=True))
        return Reads(tuple(loops[:-1]), loops[-1][0]) if loops and loops[-1][1] == 1 else Reads(tuple(loops), 1)

    @cached_property
    def pixel_axes(self) -> list[tuple[int, int]]:
        """The fewest (count, stride) loops over the pixels' windows."""
        geometry = self.geometry
        if self.method == "patches":
            return [(geometry.pixels, round_up(self.reads.run, max(4 // self.dtype.itemsize, 1)))]
        steps = [axis.stride * step for axis, step in zip(geometry.axes, self.strides, strict=True)]
        return merged(geometry.positions, steps) or [(1, 0)]

    @property
    def line(self) -> int:
        """Within each so many pixels, the windows lie `pixel_step` elements apart."""
        return self.geometry.positions[-1] if self.guarded or self.method == "borders" else self.pixel_axes[-1][0]

    @property
    def pixel_step(self) -> int:
        return self.pixel_axes[-1][1]

    @property
    def is_word_aligned(self) -> bool:
        """Every run of every window starts on a word, if the tensor does."""
        steps = [stride for _, stride in (*self.pixel_axes, *self.reads.taps)] + [self.staging.skew]
        if self.method != "patches":
            steps += [self.channels * (self.groups > 1), self.geometry.image_size * (self.geometry.images > 1)]
        return all(step * self.dtype.itemsize % 4 == 0 for step in steps)

    def scratch_size(self, pixels: int, tile: int = 0) -> int:
        """The elements for a band or a block of so many, which starts at a multiple of its size, or else of `tile`."""
        geometry = self.geometry
        if self.method == "band":
            slab = geometry.slab
            lines = ceil_div(pixels + slab - math.gcd(slab, pixels, tile), slab)
            return geometry.axes[0].span(min(lines, geometry.positions[0])) * self.strides[0] + self.overrun
        if self.method == "borders" and (geometry.padded or self.overreads):
            return geometry.taps // geometry.axes[-1].size * self._pitch(pixels) + self.overrun
        return pixels * self.pixel_step + self.overrun if self.method == "patches" else 0

    def band_for(self, tile: int, room: int) -> int:
        """A multiple of `tile` pixels, whose inputs take about `room` bytes."""
        geometry, outermost = self.geometry, self.geometry.axes[0]
        pixels, line = room * geometry.pixels // (geometry.image_size * self.dtype.itemsize), 1
        if self.method == "band":  # whole lines, and enough of them that few are staged twice
            line = geometry.slab
            pixels = max(pixels // line, 4 * (outermost.reach - 1) // outermost.stride, 1) * line
        bands = ceil_div(geometry.pixels, max(pixels, tile))
        return round_up(round_up(ceil_div(geometry.pixels, bands), line), tile)

    def image(self, writer: Writer, number: Int) -> Pointer:
        offset = offset_of(number, *self.batch) if self.batch[0] else number * self.geometry.image_size
        return writer.pointer("x", Pointer("in0", self.source) + offset)

    def stage_band(self, writer: Writer, target: Pointer, image: Pointer, start: Int, end: Int) -> Pointer:
        """For these pixels. Returns where the image would begin if all of it were staged."""
        geometry = self.geometry
        top = writer.integer("first_line", quotient(start, geometry.slab, geometry.pixels - 1))
        last = quotient(end - 1, geometry.slab, geometry.pixels - 1)
        box: list[BoxAxis] = []
        for axis, source, staged in zip(geometry.axes, geometry.strides, self.strides, strict=True):
            first = axis.element(0 if box else top, 0)
            count = (
                axis.span(axis.positions) if box else writer.integer("rows", (last - top) * axis.stride + axis.reach)
            )
            box.append(BoxAxis(first, count, 1, axis.length, source, staged, axis.padded))
        self.staging.copy_box(writer, target, image, box, geometry.channels)
        return target + (self.staging.skew - top * (geometry.axes[0].stride * self.strides[0]))

    def stage_patches(self, writer: Writer, target: Pointer, image: Pointer, start: Int, end: Int) -> Pointer:
        """Likewise, for one group."""
        geometry = self.geometry
        strides = strides_of([axis.size for axis in geometry.axes], self.channels)
        with writer.loop("patch", start, end) as pixel:
            places = zip(geometry.axes, self.corner(writer, pixel), geometry.strides, strides, strict=True)
            box = [
                BoxAxis(at, axis.size, axis.dilation, axis.length, source, staged, axis.padded)
                for axis, at, source, staged in places
            ]
            patch = target + (pixel - start) * self.pixel_step
            tests_first = self.tests_for_padding and geometry.padded
            if tests_first:
                axes = zip(box, geometry.axes, strict=True)
                tests = [inside(each.start, axis.length - axis.reach + 1) for each, axis in axes if axis.padded]
                with writer.block(f"if ({' && '.join(tests)})"):
                    whole = [each._replace(padded=False) for each in box]
                    self.staging.copy_box(writer, patch, image, whole, self.channels)
            with writer.block("else") if tests_first else nullcontext():
                self.staging.copy_box(writer, patch, image, box, self.channels)
        return target + start * -self.pixel_step

    def stage_border(
        self, writer: Writer, target: Pointer, image: Pointer, start: Int, count: int
    ) -> tuple[Pointer, Int]:
        """The first window of `count` pixels in a line of a plane, and the step from one row of taps to the next.

        Whole words may be read from each row, so windows that end with the tensor are copied too.
        """
        geometry, corner = self.geometry, self.corner(writer, start)
        spans = [*(axis.reach for axis in geometry.axes[:-1]), geometry.axes[-1].span(count)]
        box: list[BoxAxis] = []
        tests = []
        first: Int = 0
        latest = 0
        for axis, at, span, stride in zip(geometry.axes, corner, spans, geometry.strides, strict=True):
            is_line = len(box) == len(spans) - 1
            size, step, staged = (span, 1, stride) if is_line else (axis.size, axis.dilation, self._pitch(count))
            box.append(BoxAxis(at, size, step, axis.length, stride, staged, axis.padded))
            tests += [inside(at, axis.length - span + 1)] * axis.padded
            first += at * stride
            latest += (axis.length - span) * stride
        if self.overreads:
            tests.append(f"{first} <= {latest - self.overreads}")
        in_place = geometry.axes[0].dilation * geometry.strides[0]
        if not tests:
            return writer.pointer("x", image + first), in_place
        window, pitch = writer.pointer("x", target), writer.counter("pitch", self._pitch(count))
        with writer.block(f"if ({' && '.join(tests)})"):
            writer.line(f"{window} = {image + first}, {pitch} = {in_place};")
        with writer.block("else"):
            self.staging.copy_box(writer, target, image, box, geometry.channels)
        return window, pitch

    @property
    def overreads(self) -> int:
        """The elements by which whole words reach past a window."""
        unit = 4 // self.dtype.itemsize
        return unit - 1 if self.channels % unit else 0

    def _pitch(self, pixels: int) -> int:
        return round_up(self.geometry.axes[-1].span(pixels) * self.geometry.channels, 4 // self.dtype.itemsize)

    def corner(self, writer: Writer, pixel: Int) -> list[Int]:
        """Where a pixel's window begins on each axis."""
        places = zip(self.geometry.axes, coordinates(pixel, self.geometry.positions), strict=True)
        return [writer.integer("corner", axis.element(at, 0)) for axis, at in places]


@dataclass(frozen=True)
class PixelBlock:
    """The pixels from `start` to `end` of one image, in one group, with their inputs ready."""

    writer: Writer
    inputs: Inputs
    image: Int
    group: Int
    x: Pointer
    """Where the image begins, or would if all of it were staged. With "borders", the first window."""
    start: Int
    end: Int
    pitch: Int = 0
    """With "borders": the elements from one row of taps to the next."""

    @property
    def count(self) -> Int:
        return self.end - self.start

    @property
    def row(self) -> Int:
        """Of the first pixel, among those of all images."""
        return self.image * self.inputs.geometry.pixels + self.start

    def window(self, pixel: Int) -> Pointer:
        """The first element that a pixel reads."""
        sizes, strides = zip(*self.inputs.pixel_axes, strict=True)
        offset: Int = 0
        for at, stride in zip(coordinates(pixel, sizes), strides, strict=True):
            offset += at * stride
        return self.writer.pointer("x", self.x + offset)

    def listed_windows(self) -> Pointer:
        """An array of where each pixel's window begins."""
        writer = self.writer
        writer.line(f"const void *windows[{self.count}];")
        with writer.loop("lane", 0, self.count) as lane:
            writer.line(f"windows[{lane}] = {self.window(self.start + lane)};")
        return Pointer("windows", self.x.dtype)

    def present(self, pixel: Int, rows: int) -> Int:
        """How many of a tile's rows exist."""
        if self.inputs.geometry.pixels % rows == 0:
            return rows
        return self.writer.integer("present", smaller(rows, self.end - pixel))

    @contextmanager
    def tap_loops(self, pixel: Int, rows: int) -> Iterator[tuple[Int, list[Pointer]]]:
        """Yields the number of a run, and where it begins for each row of a tile. Missing rows repeat the last."""
        writer, inputs = self.writer, self.inputs
        even = rows == 1 or (inputs.line % rows == 0 and not inputs.guarded)
        pixels = [pixel + i for i in range(1 if even else rows)]
        if inputs.geometry.pixels % rows:
            pixels[1:] = [writer.integer("m", smaller(each, self.end - 1)) for each in pixels[1:]]
        if inputs.guarded:
            corners = [inputs.corner(writer, each) for each in pixels]
        else:
            windows = [self.window(each) for each in pixels]
            windows = [windows[0] + i * inputs.pixel_step for i in range(rows)] if even else windows
        with ExitStack() as loops:
            taps = []
            number: Int = 0
            offset: Int = 0
            for level, (size, stride) in enumerate(inputs.reads.taps):
                taps.append(loops.enter_context(writer.loop(f"tap{level}", 0, size)))
                number = number * size + taps[-1]
                offset += taps[-1] * stride
            if inputs.guarded:
                padding = self.padding(inputs.channels)
                yield number, [self._guard(corner, taps, padding) for corner in corners]
            else:
                yield number, [window + offset for window in windows]

    def padding(self, size: int) -> Pointer:
        """A constant for `window_rows`."""
        return self.writer.constant("padding", np.full(size, self.inputs.staging.fill).astype(self.x.dtype))

    def window_rows(self, padding: Pointer | None, offset: Int = 0) -> list[Pointer]:
        """For a block that is one line: `offset` elements into each line that its windows read.

        `padding` stands in for a line outside the image. Without it the nearest line does, which suits a maximum.
        """
        geometry = self.inputs.geometry
        outer, corner = geometry.axes[:-1], self.inputs.corner(self.writer, self.start)[:-1]
        every = itertools.product(*(range(axis.size) for axis in outer))
        return [self._guard(corner, taps, padding, offset) for taps in every]

    def _guard(self, corner: Sequence[Int], taps: Sequence[Int], padding: Pointer | None, offset: Int = 0) -> Pointer:
        geometry, x, tests = self.inputs.geometry, self.x + offset, []
        for axis, at, tap, stride in zip(geometry.axes, corner, taps, geometry.strides, strict=False):
            element = at + tap * axis.dilation
            if padding is None:
                element = self.nearest(axis, element, tap)
            elif not isinstance(tap, int) or any(axis.leaves(tap)):
                tests += [inside(element, axis.length)] * axis.padded
            x += element * stride
        return self.writer.pointer("x", Pointer(f"{' && '.join(tests)} ? {x} : {padding}", x.dtype) if tests else x)

    def nearest(self, axis: Axis, element: Int, tap: Int) -> Int:
        """What that tap reads, or else the element at the edge once more."""
        assert isinstance(tap, int)
        before, after = axis.leaves(tap)
        element = larger(element, 0) if before else element
        return self.writer.integer("element", smaller(element, axis.length - 1) if after else element)
