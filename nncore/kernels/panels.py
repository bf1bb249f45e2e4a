"""Brings panels of packed weights to a microkernel: where they lie in flash, or by way of scratch memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np

from nncore.ir import Array
from nncore.ir.dims import ceil_div, round_up
from nncore.ir.types import I32, U8
from nncore.kernels.c_text import c_type
from nncore.kernels.contraction import Contraction
from nncore.kernels.index import Int
from nncore.kernels.packing import Packing
from nncore.kernels.staging import COPY_WORDS, convert, converted
from nncore.kernels.writer import Pointer, Writer, count_of
from nncore.target import Helper

Route: TypeAlias = Literal["in place", "copied", "widened"]
"""Weights are copied because flash is slow. They are widened if flash holds them in 4 bits, but not the packing."""

_WIDEN = Helper(
    "nn_widen",
    """/* Each word of nibbles gives two of bytes. Adding 128 more than `least` to each never carries. */
NN_LAYER void nn_widen(unsigned char *restrict to, const uint8_t *restrict from, size_t words, int least) {
    const uint32_t addend = (uint32_t)((least + 128) & 255) * 0x01010101u;
    for (size_t k = 0; k < words; k++) {
        uint32_t both, low, high;
        memcpy(&both, from + 4 * k, 4);
        low = ((both & 0x0f0f0f0fu) + addend) ^ 0x80808080u, high = ((both >> 4 & 0x0f0f0f0fu) + addend) ^ 0x80808080u;
        memcpy(to + 4 * k, &low, 4), memcpy(to + 4 * (words + k), &high, 4);
    }
}""",
)
_RESTORE = """/* Nibble `first + k` picks the level for place `places[k]`. */
NN_LAYER void SELF({kind} *to, const uint8_t *nibbles, size_t first, size_t count,
                   const {kind} *levels, const {place} *places) {{
    for (size_t k = 0; k < count; k++) to[places[k]] = levels[nibbles[(first + k) / 2] >> (first + k) % 2 * 4 & 15];
}}"""


class Panels:
    """Made before the loops. Scratch holds `held` channels at a time, or with 0 all, which are then brought at once."""

    def __init__(
        self, writer: Writer, packing: Packing, packed: Array, columns: int, route: Route, held: int = 0
    ) -> None:
        self.writer, self.packing, self.packed, self.columns, self.route = writer, packing, packed, columns, route
        self.held = held if held < columns or len(packed) > 1 else 0
        if route != "widened":
            self.stored = writer.constant("weights", packed.ravel().view(packing.dtype))
        if route != "in place":
            self._declare(packed.nbytes, 8 * writer.lanes * (route == "widened"))
            if not self.held:
                self._bring_all()

    def start_image(self, image: Int) -> None:
        """Constants serve every image."""

    def at(self, group: Int, column: Int, count: int) -> Pointer:
        """The panels of `count` channels of a group, from `column` on."""
        if self.route == "in place":
            return self.stored + self._offset(group, column)
        if not self.held:
            return self.scratch + self._offset(group, column)
        self._bring(self.scratch, group, column, count)
        return self.scratch

    def _declare(self, all_bytes: int, slack: int = 0) -> None:
        nbytes = self.packing.nbytes(min(self.held, self.columns)) if self.held else all_bytes
        self.scratch = self.writer.scratch(
            "panels", self.packing.dtype, ceil_div(nbytes + slack, self.packing.dtype.itemsize)
        )

    def _elements(self, columns: int) -> int:
        return self.packing.nbytes(columns) // self.packing.dtype.itemsize

    def _offset(self, group: Int, column: Int) -> Int:
        return group * self._elements(self.columns) + column // self.packing.width * self._elements(self.packing.width)

    def _bring_all(self) -> None:
        with self.writer.block(), self.writer.loop("g", 0, len(self.packed)) as group:
            self._bring(self.scratch + self._offset(group, 0), group, 0, self.columns)

    def _bring(self, target: Pointer, group: Int, column: Int, count: int) -> None:
        writer, packing = self.writer, self.packing
        if self.route == "copied":
            writer.call(COPY_WORDS, target, self.stored + self._offset(group, column), packing.nbytes(count) // 4)
            return
        for first, channels in writer.pieces(count, packing.width, name="q"):
            self._bring_panel(target + self._offset(0, first), group, column + first, channels)

    def _bring_panel(self, target: Pointer, group: Int, column: Int, count: int) -> None:
        writer, packing = self.writer, self.packing
        first, panels, _ = next(part for part in packing.parts(self.columns) if part[2] == count)
        (head, body, tail), start = packing.sizes(count), packing.nbytes(first)
        records = self.packed[:, start : start + panels * (head + body + tail)].reshape(-1, head + body + tail)
        number = group * panels + (column // packing.width if count == packing.width else 0)
        weights = np.ascontiguousarray(records[:, head : head + body]).view(packing.dtype)
        _widen(writer, target + head // packing.dtype.itemsize, weights, number)
        if head + tail:
            ends = writer.table("ends", np.hstack([records[:, :head], records[:, head + body :]]).ravel())
            self._copy_ends(target, ends + number * (head + tail), count)

    def _copy_ends(self, target: Pointer, ends: Pointer, count: int) -> None:
        head, body, tail = self.packing.sizes(count)
        for place, source, size in (0, 0, head), (head + body, head, tail):
            if size:
                self.writer.copy(target + place // target.dtype.itemsize, ends + source, size)


def _widen(writer: Writer, target: Pointer, weights: Array, number: Int) -> None:
    """Stores `[panel, weight]`, which has at most 16 values besides gaps of zeros, and restores one panel."""
    live = np.flatnonzero(weights.any(0))
    size = weights.shape[1]
    if (
        weights.dtype.kind == "i"
        and weights.dtype.itemsize == 1
        and 4 * len(live) > 3 * size
        and size >= 16
        and size % 4 == 0
    ):
        _widen_bytes(writer, target, weights, number)
        return
    if len(live) < size:
        writer.call("memset", target, 0, size * weights.dtype.itemsize)
    if not len(live):
        return
    values, codes = np.unique(weights[:, live].ravel(), return_inverse=True)
    assert len(values) <= 16
    codes = np.pad(codes.astype(U8), (0, codes.size % 2))
    nibbles, levels = writer.table("nibbles", codes[::2] | codes[1::2] << 4), writer.table("levels", values)
    places = writer.table("places", live.astype(np.min_scalar_type(size)))
    restore = Helper.unique("restore", _RESTORE.format(kind=c_type(values.dtype), place=c_type(places.dtype)))
    writer.call(restore, target, nibbles, number * len(live), len(live), levels, places)


def _widen_bytes(writer: Writer, target: Pointer, weights: Array, number: Int) -> None:
    """The low nibbles are the first half of a panel. Whole vectors are written, which may reach beyond it."""
    size, least, lanes = weights.shape[1], int(weights.min()), writer.lanes
    half = round_up(size, 8 * lanes) // 2
    codes = np.pad((weights - least).view(U8), ((0, 0), (0, 2 * half - size)))
    nibbles = writer.table("nibbles", (codes[:, :half] | codes[:, half:] << 4).ravel().view(I32)) + number * (half // 4)
    if lanes == 1 or not all(writer.isa.find(name, "i32", "i32") for name in ("and", "xor")):
        writer.call(_WIDEN, f"(unsigned char *)({target})", f"(const uint8_t *)({nibbles})", half // 4, least)
        return
    words = writer.pointer("words", Pointer(f"(int32_t *)(void *)({target})", I32), writable=True)
    mask, addend, sign = (writer.splat(np.full(4, byte, U8).view(I32)[0], "i32") for byte in (15, least + 128, 128))
    with writer.loop("k", 0, half // 4, lanes) as k:
        both = writer.load(nibbles + k, "i32")
        for start, part in (0, both), (half // 4, writer.word("shr", both, count_of(4))):
            raised = writer.word("add", writer.word("and", part, mask), addend)
            writer.word("store", words + (start + k), writer.word("xor", raised, sign))


class VaryingPanels(Panels):
    """Of weights that are only known at run time. `offset` is added to each, and each `run` filled to whole steps.

    With a `factor`, the first word of each channel loses that many of its weights' sum.
    """

    def __init__(
        self, writer: Writer, packing: Packing, problem: Contraction, run: int, offset: int, held: int = 0,
        head: Sequence[Array] = (), tail: Sequence[Array] = (), factor: int = 0,
    ) -> None:  # fmt: skip
        self.writer, self.packing, self.problem, self.columns = writer, packing, problem, problem.columns
        self.run, self.offset, self.held, self.factor, self.route = run, offset, held, factor, "widened"
        self.packed = packing.without_weights().pack(np.zeros((problem.outputs, 0)), problem.groups, None, head, tail)
        self._declare(problem.groups * packing.nbytes(problem.columns))

    def start_image(self, image: Int) -> None:
        self.source = self.problem.weights_of(image)
        if not self.held:
            self._bring_all()

    def _bring_panel(self, target: Pointer, group: Int, column: Int, count: int) -> None:
        writer, packing, problem = self.writer, self.packing, self.problem
        head, body, tail = packing.sizes(count)
        target = writer.pointer("packed", target, writable=True)
        if head + tail:
            ends = packing.without_weights()
            place = group * ends.nbytes(self.columns) + column // packing.width * ends.nbytes(packing.width)
            self._copy_ends(target, writer.constant("ends", self.packed.ravel()) + place, count)
        steps = target + head // target.dtype.itemsize
        if packing.filled(count) != count or self.run % packing.members:
            writer.call("memset", steps, 0, body)
        source = writer.pointer("source", self.source + (group * self.columns + column) * problem.column_stride)
        with writer.loop("r", 0, problem.depth // self.run) as run:
            source += run * self.run * problem.depth_stride
            steps += run * round_up(self.run, packing.members) * packing.filled(count)
            if self.factor:
                self._pack_by_column(steps, source, count, target + (0 if head else body // target.dtype.itemsize))
            else:
                self._pack_by_step(steps, source, count)

    def _pack_by_step(self, target: Pointer, source: Pointer, count: int) -> None:
        writer, members = self.writer, self.packing.members
        for k, present in writer.pieces(self.run, members, name="k"):
            if members == 1 and self.problem.column_stride == 1:
                step = target + k * self.packing.filled(count)
                convert(writer, step, source + k * self.problem.depth_stride, count, self.offset)
                continue
            with writer.loop("n", 0, count) as column:
                self._pack_members(target, source, count, (column, k), present)

    def _pack_by_column(self, target: Pointer, source: Pointer, count: int, starts: Pointer) -> None:
        writer = self.writer
        with writer.loop("n", 0, count) as column:
            total = writer.counter("total", -self.problem.w.zero * self.run)
            for k, present in writer.pieces(self.run, self.packing.members, name="k"):
                writer.line(
                    f"{total} += {' + '.join(self._pack_members(target, source, count, (column, k), present))};"
                )
            writer.line(f"((uint32_t *)(void *)({starts}))[{column}] -= (uint32_t){total} * {self.factor % 2**32}u;")

    def _pack_members(
        self, target: Pointer, source: Pointer, count: int, at: tuple[Int, Int], present: int
    ) -> list[str]:
        """One channel's share of the step that starts at this depth. Returns the weights as they were."""
        writer, problem, (column, k) = self.writer, self.problem, at
        stored = converted(source.dtype, target.dtype, self.offset)
        source += column * problem.column_stride
        weights = [writer.element("weight", source + (k + n) * problem.depth_stride) for n in range(present)]
        for member, weight in enumerate(weights):
            place = target + (k * self.packing.filled(count) + column * self.packing.members + member)
            writer.line(f"{place.element} = {writer.scalar(stored, {0: weight})};")
        return weights
