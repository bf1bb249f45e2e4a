"""The innermost loop of a sum of products: a tile of rows by vectors of columns, held in registers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from nncore.ir.dims import ceil_div
from nncore.kernels.choice import cheapest
from nncore.kernels.driver import Shared
from nncore.kernels.index import Int
from nncore.kernels.vector.dot import DotProduct
from nncore.kernels.window import Geometry
from nncore.kernels.writer import CACHE_LINE, Pointer, Vector, Writer
from nncore.target.isa import Isa

_LATENCY = 8
"""Dot products that must be under way to keep a core busy."""
_FAR_LOAD = 16
"""The dot products that a vector of weights takes to arrive from beyond the caches."""
_CACHE_WAY = 4096
"""Rows so many bytes apart compete for the few ways of one set."""
_MOST_POINTERS = 8
_MOST_VECTORS = 8


@dataclass(frozen=True)
class VectorTile:
    rows: int
    vectors: int
    holds_weights: bool
    """One step's weights stay in registers while the rows pass by; otherwise the reverse."""

    def __str__(self) -> str:
        return f"{self.rows}x{self.vectors}"


def choose_tile(isa: Isa, product: DotProduct, rows: int, line: int, columns: int, depth: int) -> VectorTile:
    """The cheapest that the registers hold. Rows lie at even distances only within each `line` of them, unless 0."""
    total, left, right = (isa.spans.get(name, 1) for name in product.dot.operands)
    budget = isa.registers - product.dot.temporaries
    vectors, steps = ceil_div(columns, isa.lanes), depth // product.depth

    def panel_cost(height: int, width: int) -> float:
        loads = height + width
        step = max(height * width, loads, _LATENCY / (1 + 3 * product.dot.temporaries)) + height / 8 + width / 2 + 0.5
        step = height * width + loads + 3 if isa.in_order else step
        if rows > height and width * isa.lanes * depth * product.w.dtype.itemsize > isa.caches[1] // 3 and isa.prefetch:
            step = max(step, _FAR_LOAD * width)  # this panel and the next do not stay in the cache
        setup = 8 + 2 * height * width + ((8 if isa.in_order else 2) * height if line % height else 0)
        return step * steps + setup if width else 0

    def cost(tile: VectorTile) -> float:
        full, rest = divmod(vectors, tile.vectors)
        panels = full * panel_cost(tile.rows, tile.vectors) + panel_cost(tile.rows, rest)
        return ceil_div(rows, tile.rows) * panels * (1.01 if rest else 1)  # a last panel of its own is more code

    tiles = [
        VectorTile(height, width, holds)
        for height in range(1, min(rows, isa.registers) + 1)
        for width in range(1, min(vectors, _MOST_VECTORS) + 1)
        for holds in (True, False)
        if height * width * total + (width * right + left if holds else height * left + right) <= budget
        if not product.pairs_rows or (holds and (height % 2 == 0 or height == rows))
        if not product.w.nibbles or width % 2 == 0 or width == vectors
        if height <= _MOST_POINTERS or (line % height == 0 and depth * product.x.dtype.itemsize % _CACHE_WAY)
    ]
    return cheapest(tiles, cost)


def shared_pixels(geometry: Geometry, rows: int) -> Shared:
    """What threads can divide among them."""
    return "images" if geometry.images >= 4 else "pixels" if geometry.pixels > rows else ""


def is_far(isa: Isa, weight_bytes: int) -> bool:
    """Whether a layer's weights are worth prefetching. A model with such layers seldom fits the caches."""
    return bool(isa.prefetch) and weight_bytes >= 2 * isa.caches[0]


def prefetch(
    writer: Writer, panel: Pointer, depth: int, stride: int, steps: int, tile: tuple[Int, int], k: Int
) -> None:
    """While tile i of n takes `steps` from `k` on, it asks for its share of the next panel, `depth` by `stride`."""
    (number, tiles), size = tile, stride * panel.dtype.itemsize
    share = ceil_div(size, tiles)
    at = depth * size + number * (depth * share) + k * share
    for line in range(0, share * steps, CACHE_LINE) if tiles > 1 else ():
        writer.line(writer.isa.prefetch.format(f"(uintptr_t){panel.text} + (uintptr_t)({at + line})") + ";")


def start_sums(writer: Writer, starts: Sequence[Vector], rows: int) -> list[list[Vector]]:
    return [[writer.variable(start, "sum") for start in starts] for _ in range(rows)]


def exchange_halves(writer: Writer, product: DotProduct, sums: Sequence[Sequence[Vector]]) -> None:
    """Between a row to each vector, and the order in which a matrix instruction holds two rows; either way."""
    for upper, lower in zip(sums[::2], sums[1::2], strict=False) if product.pairs_rows else ():
        for a, b in zip(upper, lower, strict=True):
            low, high = writer.word("low_halves", a, b), writer.word("high_halves", a, b)
            writer.line(f"{a.text} = {low.text}, {b.text} = {high.text};")


def add_sliding_products(
    writer: Writer,
    product: DotProduct,
    sums: Sequence[Sequence[Vector]],
    pixels: Sequence[Pointer],
    taps: Sequence[Sequence[Pointer]],
) -> None:
    """A step for each of some taps, where row i reads pixel i + tap. Each pixel is then loaded once for them all."""
    held = [[product.w.load(writer, pointer) for pointer in tap] for tap in taps]
    for number, pixel in enumerate(pixels):
        x = product.x.load(writer, pixel, "broadcast")
        for tap, weights in enumerate(held):
            if 0 <= number - tap < len(sums):
                for total, w in zip(sums[number - tap], weights, strict=True):
                    writer.update(total, "dot", x, w)


def add_products(
    writer: Writer,
    product: DotProduct,
    tile: VectorTile,
    sums: Sequence[Sequence[Vector]],
    rows: Sequence[Pointer],
    weights: Sequence[Pointer],
    columns: int | None = None,
) -> None:
    """One step along the depth. With `columns`, no more weights than that may be read."""

    def left(row: int) -> Vector:
        return product.x.load(writer, rows[row], "broadcast")

    def right(vector: int) -> Vector:
        if product.w.nibbles:
            return product.w.load_nibble(writer, weights[vector // 2], upper=vector % 2 == 1)
        return product.w.load(writer, weights[vector], count=columns and columns - vector * writer.lanes)

    if tile.holds_weights:
        held = [right(vector) for vector in range(len(weights))]
        paired = len(sums) // 2 * 2 * product.pairs_rows
        for row in range(0, paired, 2):
            pair = left(row), left(row + 1)
            for upper, lower, w in zip(sums[row], sums[row + 1], held, strict=True):
                writer.update(upper, "dot_low", *pair, w)
                writer.update(lower, "dot_high", *pair, w)
        for row, totals in enumerate(sums[paired:], paired):
            x = left(row)
            for total, w in zip(totals, held, strict=True):
                writer.update(total, "dot", x, w)
    else:
        held = [left(row) for row in range(len(rows))]
        for vector in range(len(weights)):
            w = right(vector)
            for totals, x in zip(sums, held, strict=True):
                writer.update(totals[vector], "dot", x, w)
