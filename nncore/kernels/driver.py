"""The loops round every microkernel of a convolution, a matrix product or a pool.

    for each image
        for each band of pixels                 their inputs are staged, if they need to be
            for each block of pixels
                for each group                  the microkernel may gather the block's inputs
                    for each panel of channels  the microkernel computes and stores these channels of the block

The driver also divides these loops among cores, and works out how far the output may overwrite the input.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np

from nncore.ir import Array
from nncore.ir.dims import ceil_div, round_up
from nncore.kernels.index import Int, even_part, larger, named, quotient, smaller
from nncore.kernels.inputs import Inputs, PixelBlock
from nncore.kernels.overlap import in_place_margins, margin_in_steps, row_major_margin
from nncore.kernels.writer import Pointer, Writer, shares
from nncore.target import Code, Context, Layer
from nncore.transform.cost import macs

Shared: TypeAlias = Literal["", "images", "pixels", "panels", "tiles"]
"""What the parts of a step divide among them. "tiles" are the pairs of a block within a line and a panel."""
_Range: TypeAlias = tuple[Int, Int]
_COPY_PRODUCTS = 4
"""Staging or gathering an element takes about as long as so many products."""


@dataclass(frozen=True)
class Blocking:
    """How the output is cut up."""

    inputs: Inputs
    columns: int
    """The output channels of a group."""
    width: int
    """Those of a panel."""
    block: int
    """Pixels."""
    band: int = 0
    """The pixels whose inputs are staged together, if that is several blocks or lines."""
    tile: int = 1
    """Parts get multiples of so many pixels."""
    in_lines: bool = False
    """A block stays within `Inputs.line`."""
    last: Literal["short", "overlaps", "apart"] = "short"
    """The block that is left over has a count that is known at run time, or starts early, or has code of its own."""
    shared: Shared = ""
    reused: int = 0
    """The microkernel takes so many bytes at the start of scratch, where the inputs lie until it has gathered."""

    @property
    def band_size(self) -> int:
        if self.inputs.method != "band":
            return self.inputs.geometry.pixels
        return self.band or self.block

    @property
    def staged_size(self) -> int:
        """In elements."""
        if self.inputs.method != "band":
            return self.inputs.scratch_size(self.block)
        shifts = self.last == "overlaps" and not self.in_lines
        tile = math.gcd(self.inputs.geometry.pixels * shifts, self.tile * (self.shared == "pixels"))
        return self.inputs.scratch_size(self.band_size, tile)


class Microkernel:
    """What a back end writes. The driver calls each method once for every place that needs its code."""

    blocking: Blocking
    variant = ""
    gathers = False
    """`gather` copies all that the block reads."""
    reads_operands_in_order = False
    """The output may replace a further operand of its size."""
    counts_rows = False
    """It takes all counts of pixels from its blocks, so that the last block may end early."""
    narrowest = 0
    """If set, the driver may narrow the panels to any multiple of so many channels."""

    def panel_cycles(self) -> float:
        """Of one `multiply` at the width of `blocking`. Only needed with `narrowest`."""
        raise NotImplementedError

    def start(self) -> None:
        """Before all loops: declares scratch and constants."""

    def start_image(self, image: Int) -> None:
        """Before an image's first block."""

    def gather(self, block: PixelBlock) -> None:
        """Before a block's first panel."""

    def multiply(self, block: PixelBlock, column: Int, count: int) -> None:
        """Computes and stores `count` channels of the block's group, from `column` on."""
        raise NotImplementedError

    @property
    def disorder(self) -> int:
        """The longest run of pixels that it does not finish in order."""
        return self.blocking.block

    def output_pixels(self, written: Array, read: Array) -> tuple[Array, Array]:
        """If its own pixels are not the output's: how many of those are done at most, and which is needed first."""
        return written, read


def block_counts(tiles: int, most: int) -> list[int]:
    """How many of so many tiles a block might have: a few counts, at which an overlapping last block wastes least."""
    ranges = [range(1 << bit, min(2 << bit, most + 1, tiles + 1)) for bit in range(min(most, tiles).bit_length())]
    return [min(counts, key=lambda count: (-tiles % count, count)) for counts in ranges]


def drive(writer: Writer, layer: Layer, context: Context, kernel: Microkernel, **fields: Any) -> Code:
    """`fields` are further ones of the `Code`."""
    kernel.blocking = _narrowed(kernel, context)
    if context.target.cores > 1 and not kernel.blocking.shared and shares(context, 2 * macs(layer.node)):
        kernel.blocking = _among_cores(kernel, context.target.cores, macs(layer.node))
    tile, pixels = kernel.blocking.tile, kernel.blocking.inputs.geometry.pixels
    if context.open_rows and kernel.counts_rows and kernel.blocking.last == "short" and (pixels % tile or tile == 1):
        fields["counts_rows"] = True
        kernel.blocking = replace(kernel.blocking, shared="panels" if kernel.blocking.shared else "")
    blocking = kernel.blocking
    inputs = blocking.inputs
    loops = _Loops(writer, kernel, _usual_parts(context), "counts_rows" in fields)
    for block, panels in loops.blocks():
        kernel.gather(block)
        for column, count in writer.pieces(blocking.columns, blocking.width, panels, "panel"):
            kernel.multiply(block, column, count)
    if inputs.staging.by_words:
        fields["alignment"] = 4
    margins = _margins(layer, context, kernel)
    return writer.code(margins=margins, splits=bool(blocking.shared), variant=kernel.variant, **fields)


def _narrowed(kernel: Microkernel, context: Context) -> Blocking:
    """So that a slice can end between two panels. A call that is only somewhat too long is left whole."""
    blocking, unit = kernel.blocking, kernel.narrowest
    if not unit or context.longest_call == math.inf or (cycles := kernel.panel_cycles()) <= 2 * context.longest_call:
        return blocking
    units = ceil_div(blocking.width, unit)
    most = max(int(units * context.longest_call / cycles), 1)
    return replace(blocking, width=min(even_part(units, most) * unit, blocking.width))


def _among_cores(kernel: Microkernel, cores: int, products: int) -> Blocking:
    """Of the ways to share a layer, the one that leaves the busiest core least to do."""
    blocking, geometry = kernel.blocking, kernel.blocking.inputs.geometry
    unit = blocking.inputs.line if blocking.in_lines else blocking.block
    blocks, columns, width = ceil_div(geometry.pixels, unit), blocking.columns, blocking.width
    loads = [(1.0, blocking), (ceil_div(geometry.images, cores) / geometry.images, replace(blocking, shared="images"))]
    # A last block that starts early must not reach back into another core's pixels.
    if blocking.last != "overlaps" or geometry.pixels % unit == 0 or blocks > cores:
        loads.append((ceil_div(blocks, cores) / blocks, replace(blocking, shared="pixels", tile=unit)))
    copies = (
        geometry.taps if kernel.gathers or blocking.inputs.method == "patches" else blocking.inputs.method == "band"
    )
    repeated = _COPY_PRODUCTS * copies * geometry.channels * geometry.images * geometry.pixels / products
    for size in min(round_up(ceil_div(columns, cores), kernel.narrowest or width), width), width:
        first = ceil_div(columns, size) // cores * size
        load = (max(first, columns - first) / columns + repeated) / (1 + repeated)  # each core copies all inputs
        loads.append((load, replace(blocking, shared="panels", width=size)))
    return min(loads, key=lambda pair: pair[0])[1]


def _usual_parts(context: Context) -> int:
    target = context.target
    return target.levels.cores if target.levels else target.cores * (target.cores > 1)


class _Loops:
    def __init__(self, writer: Writer, kernel: Microkernel, cores: int, counts_rows: bool) -> None:
        self.writer, self.kernel, self.cores, self.counts_rows = writer, kernel, cores, counts_rows
        self.blocking, self.inputs = kernel.blocking, kernel.blocking.inputs
        self.pixels = self.inputs.geometry.pixels
        self.panels = ceil_div(self.blocking.columns, self.blocking.width)
        reused = ceil_div(self.blocking.reused, self.inputs.dtype.itemsize)
        self.staged = writer.scratch("staged", self.inputs.dtype, max(self.blocking.staged_size, reused))
        kernel.start()

    def blocks(self) -> Iterator[tuple[PixelBlock, _Range]]:
        """Each with the panels that this part computes."""
        places = self._shared_tiles() if self.blocking.shared == "tiles" else self._nested()
        for image, x, (start, end), panels in places:
            with self.writer.loop("group", 0, self.inputs.groups) as group:
                yield self._ready(image, group, x + group * self.inputs.channels, start, end), panels

    def _share(self, name: Shared, units: int) -> _Range:
        return self.writer.share(units, self.blocking.shared == name, self.cores)

    def _nested(self) -> Iterator[tuple[Int, Pointer, _Range, _Range]]:
        writer, blocking, inputs = self.writer, self.blocking, self.inputs
        panels = self._share("panels", self.panels)
        first, last = self._share("pixels", ceil_div(self.pixels, blocking.tile))
        stop = smaller(last * blocking.tile, self.pixels) if self.pixels % blocking.tile else last * blocking.tile
        mine = first * blocking.tile, named("rows") if self.counts_rows else writer.integer("stop", stop)
        with writer.loop("image", *self._share("images", inputs.geometry.images)) as image:
            x = inputs.image(writer, image)
            self.kernel.start_image(image)
            if inputs.method != "band":
                yield from ((image, x, block, panels) for block in self._blocks(*mine, self.pixels))
                return
            for start, end in self._cut("band", *mine, blocking.band_size, self.pixels):
                if blocking.last == "overlaps" and not blocking.in_lines and self.pixels % blocking.block:
                    start = writer.integer("start", smaller(start, self.pixels - blocking.block))
                staged = inputs.stage_band(writer, self.staged, x, start, end)
                yield from ((image, staged, block, panels) for block in self._blocks(start, end, blocking.band_size))

    def _blocks(self, start: Int, end: Int, most: int) -> Iterator[_Range]:
        """Of the pixels from `start` to `end`, which are at most so many."""
        writer, blocking = self.writer, self.blocking
        if blocking.in_lines and self.inputs.line < most:
            with writer.loop("line_start", start, end, self.inputs.line) as line:
                yield from self._blocks(line, line + self.inputs.line, self.inputs.line)
            return
        length = self.inputs.line if blocking.in_lines else self.pixels
        rest = length % blocking.block
        if blocking.last == "short" or not rest:
            yield from (
                [(start, end)] if most <= blocking.block else self._cut("block", start, end, blocking.block, length)
            )
            return
        with writer.loop("block", start, end, blocking.block) as pixel:
            if blocking.last == "overlaps":
                pixel = writer.integer("pixel", smaller(pixel, end - blocking.block))
                yield pixel, pixel + blocking.block
                return
            if length > blocking.block:
                with writer.block(f"if ({end - pixel} >= {blocking.block})"):
                    yield pixel, pixel + blocking.block
            with writer.block("else" if length > blocking.block else ""):
                yield pixel, pixel + rest

    def _cut(self, name: str, start: Int, stop: Int, size: int, length: int) -> Iterator[_Range]:
        """Of a part of `length` pixels."""
        with self.writer.loop(name, start, stop, size) as first:
            whole = length % size == 0 and (self.blocking.shared != "pixels" or self.blocking.tile % size == 0)
            whole &= size == 1 or not self.counts_rows
            yield first, first + size if whole else self.writer.integer("end", smaller(first + size, stop))

    def _shared_tiles(self) -> Iterator[tuple[Int, Pointer, _Range, _Range]]:
        writer, size, line = self.writer, self.blocking.block, self.inputs.geometry.positions[-1]
        assert self.inputs.method != "band" and (self.blocking.last == "overlaps" or line % size == 0)
        across, lines = ceil_div(line, size), self.pixels // line
        places = self.inputs.geometry.images * lines * across
        first, last = self._share("tiles", places * self.panels)
        start = writer.integer("first_place", quotient(first, self.panels, places * self.panels))
        stop = writer.integer("stop", quotient(last + (self.panels - 1), self.panels, (places + 1) * self.panels))
        with writer.loop("place", start, stop) as place:
            number = writer.integer("line_number", quotient(place, across, places - 1))
            image = writer.integer("image", quotient(number, lines, places // across - 1))
            column = (place - number * across) * size
            column = smaller(column, line - size) if line % size else column
            pixel = writer.integer("pixel", (number - image * lines) * line + column)
            panels: _Range = 0, 1
            if self.panels > 1:
                earlier = place * self.panels
                panels = (
                    writer.integer("first_panel", larger(first - earlier, 0)),
                    writer.integer("last_panel", smaller(last - earlier, self.panels)),
                )
            yield image, self.inputs.image(writer, image), (pixel, pixel + size), panels

    def _ready(self, image: Int, group: Int, x: Pointer, start: Int, end: Int) -> PixelBlock:
        pitch: Int = 0
        if self.inputs.method == "patches":
            x = self.inputs.stage_patches(self.writer, self.staged, x, start, end)
        elif self.inputs.method == "borders":
            x, pitch = self.inputs.stage_border(self.writer, self.staged, x, start, self.blocking.block)
        return PixelBlock(self.writer, self.inputs, image, group, x, start, end, pitch)


def _margins(layer: Layer, context: Context, kernel: Microkernel) -> dict[int, int]:
    blocking = kernel.blocking
    inputs, margins = blocking.inputs, {}
    geometry, outputs = inputs.geometry, inputs.groups * blocking.columns
    if kernel.reads_operands_in_order:
        operands = range(len(layer.node.inputs), len(layer.inputs))
        margins = in_place_margins(layer, operands, kernel.disorder * outputs)
    if blocking.shared or not context.target.chip.scarce_ram:
        return margins
    copies_blocks = (kernel.gathers or inputs.method == "patches") and inputs.groups == 1 and not blocking.in_lines
    if inputs.method != "band" and not copies_blocks:
        rows_in_pixel = ceil_div(outputs, (layer.output.type.fixed or (1,))[-1])
        rows = layer.output.type.size // (layer.output.type.fixed or (1,))[-1]
        in_blocks = (
            kernel.disorder == blocking.block and geometry.pixels % blocking.block == 0 and not blocking.in_lines
        )
        if not in_blocks or rows != geometry.images * geometry.pixels:
            return margins | {0: row_major_margin(layer, kernel.disorder * rows_in_pixel)}
        starts = np.arange(0, geometry.pixels, blocking.block)
        return margins | {0: margin_in_steps(layer, geometry.images, starts + blocking.block, starts)}
    written = np.arange(0, geometry.pixels, blocking.band_size if inputs.method == "band" else blocking.block)
    read = np.minimum(written, geometry.pixels - blocking.block) if blocking.last == "overlaps" else written
    return margins | {0: margin_in_steps(layer, geometry.images, *kernel.output_pixels(written, read))}
