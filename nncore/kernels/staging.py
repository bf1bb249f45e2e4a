"""Copies a box of an image to scratch memory, padded, and in the type that a microkernel reads."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nncore.ir import DType
from nncore.ir.dims import round_up
from nncore.ir.types import F32, I32
from nncore.kernels.c_text import number
from nncore.kernels.choice import Unfit
from nncore.kernels.index import Int, larger, smaller
from nncore.kernels.window import inside
from nncore.kernels.writer import Pointer, Writer, pointer_type
from nncore.ops import Scalar
from nncore.ops.scalar import argument
from nncore.target import Helper
from nncore.target.words import Lane

WORD = Helper("nn_word", "typedef uint32_t __attribute__((may_alias)) nn_word;")
COPY_WORDS = Helper(
    "nn_copy_words",
    """static __attribute__((noinline)) void nn_copy_words(void *target, const void *source, size_t count) {
    typedef struct __attribute__((may_alias)) { uint32_t words[4]; } four;
    nn_word *to = target, *const end = to + count;
    const nn_word *from = source;
    for (count /= 4; count; count--, to += 4, from += 4) *(four *)to = *(const four *)from;
    while (to != end) *(volatile nn_word *)to++ = *from++; /* volatile, or it may become a call */
}""",
    (WORD,),
)
_FILL_WORDS = Helper(
    "nn_fill_words",
    """static inline void nn_fill_words(void *target, uint32_t word, size_t count) {
    volatile nn_word *to = target;
    for (; count > 1; count -= 2, to += 2) to[0] = word, to[1] = word;
    if (count) *to = word;
}""",
    (WORD,),
)


class BoxAxis(NamedTuple):
    """`size` elements of an axis of `length`, every `step` from `start` on, with their strides at either end."""

    start: Int
    size: Int
    step: int
    length: int
    source_stride: int
    target_stride: int
    padded: bool
    """Some may lie outside the axis."""


@dataclass(frozen=True)
class Staging:
    dtype: DType
    offset: int = 0
    """Is added to every element."""
    fill: int = 0
    by_words: bool = False
    """Every line of the image and of the copy starts on a word, but for `skew`, and may be written to a word's end."""
    skew: int = 0
    """The elements before each line of the copy, which bring the first that is no padding to a word."""

    def copy_box(self, writer: Writer, target: Pointer, image: Pointer, axes: Sequence[BoxAxis], run: int) -> None:
        """At each place of the box lie `run` neighbouring elements."""
        axes = list(axes)
        while axes and _is_line(axes[-1], run) and axes[-1][:2] == (0, axes[-1].length) and not axes[-1].padded:
            run *= axes.pop().length
        line = axes.pop() if axes and _is_line(axes[-1], run) else BoxAxis(0, 1, 1, 1, run, run, False)
        with ExitStack() as loops:
            tests = []
            for level, axis in enumerate(axes):
                at = loops.enter_context(writer.loop(f"s{level}", 0, axis.size))
                element = axis.start + at * axis.step
                tests += [inside(element, axis.length)] * axis.padded
                target += at * axis.target_stride
                image += element * axis.source_stride
            target = writer.pointer("line", target, writable=True)
            if tests:
                with writer.block(f"if (!({' && '.join(tests)}))"):
                    self.write_fill(writer, target, self._whole(self.skew + line.size * run))
                loops.enter_context(writer.block("else"))
            self._copy_line(writer, target, image, line, run)

    def _copy_line(self, writer: Writer, target: Pointer, source: Pointer, line: BoxAxis, run: int) -> None:
        first: Int = 0
        end = line.size
        if line.padded:
            first = writer.integer("first_inside", smaller(larger(0 - line.start, 0), line.size))
            end = writer.integer("end_inside", smaller(line.length - line.start, line.size))
            end = writer.integer("end_inside", larger(end, first))
        before, copied = self.skew + first * run, self._whole((end - first) * run)
        self.write_fill(writer, target, before)
        with nullcontext() if isinstance(copied, int) or not line.padded else writer.block(f"if ({end} > {first})"):
            self._copy(writer, target + before, source + (line.start + first) * run, copied)
        self.write_fill(writer, target + before + copied, self._whole(self.skew + line.size * run) - before - copied)

    def _whole(self, size: Int) -> Int:
        return round_up(size, 4 // self.dtype.itemsize) if self.by_words and isinstance(size, int) else size

    def _copy(self, writer: Writer, target: Pointer, source: Pointer, size: Int) -> None:
        if not self.by_words:
            convert(writer, target, source, size, self.offset)
        elif size != 0:
            writer.call(COPY_WORDS, target, source, size * self.dtype.itemsize // 4)

    def write_fill(self, writer: Writer, target: Pointer, size: Int) -> None:
        if size == 0:
            return
        itemsize = self.dtype.itemsize
        carrier = _carrier(writer, self.dtype, self.dtype, 0)
        if carrier and (not writer.can_splat(carrier) or Lane.of(carrier).dtype.itemsize > itemsize):
            carrier = None
        if self.by_words:
            word = np.full(4, self.fill).astype(self.dtype).view("<u4")[0]
            writer.call(_FILL_WORDS, target, f"{word:#x}u", size * itemsize // 4)
        elif not carrier and (self.fill == 0 or itemsize == 1):
            writer.call(writer.isa.memset or "memset", target, self.fill % 256, f"(size_t)({size * itemsize})")
        else:
            _cover(
                writer,
                size,
                carrier,
                lambda at: writer.word("store", target + at, writer.splat(self.fill, str(carrier))),
                lambda at: writer.line(f"{(target + at).element} = {number(self.fill, self.dtype)};"),
            )


def _is_line(axis: BoxAxis, run: int) -> bool:
    return axis.step == 1 and axis.source_stride == axis.target_stride == run


def converted(source: DType, target: DType, offset: int) -> Scalar:
    wide = argument(0, source).cast(F32 if target == F32 else I32)
    return (wide + offset if offset else wide).cast(target)


def convert(writer: Writer, target: Pointer, source: Pointer, size: Int, offset: int = 0) -> None:
    """Copies elements, adds `offset` to each, and changes their type to one that holds the results."""
    if size == 0:
        return
    carrier = _carrier(writer, target.dtype, source.dtype, offset)
    if carrier is None and target.dtype == source.dtype and not offset:
        writer.call(writer.isa.memcpy or "memcpy", target, source, f"(size_t)({size * target.dtype.itemsize})")
        return
    target, source = writer.pointer("to", target, writable=True), writer.pointer("from", source)

    def move_vector(at: Int) -> None:
        value = writer.load(source + at, str(carrier))
        writer.word(
            "store", target + at, writer.word("add", value, writer.splat(offset, value.type)) if offset else value
        )

    def move_element(at: Int) -> None:
        value = writer.scalar(converted(source.dtype, target.dtype, offset), {0: (source + at).element})
        writer.line(f"{(target + at).element} = {value};")

    _cover(writer, size, carrier, move_vector, move_element)


def _cover(
    writer: Writer, size: Int, carrier: str | None, vector: Callable[[Int], object], element: Callable[[Int], object]
) -> None:
    """Writes `size` elements in vectors, the last of which may overlap the one before, or singly if they are few."""
    size, step = writer.integer("size", size), writer.lanes * Lane.of(carrier).members if carrier else 0
    known = not carrier or isinstance(size, int)
    few = not carrier or (isinstance(size, int) and size < step)
    if not few:
        with nullcontext() if known else writer.block(f"if ({size} >= {step})"):
            if size != step:
                with writer.loop("e", 0, size - step, step) as at:
                    vector(at)
            vector(size - step)
    if few or not known:
        with nullcontext() if known else writer.block("else"), writer.loop("e", 0, size) as at:
            element(at)


def widest_copy(writer: Writer, dtype: DType) -> str:
    carrier = _carrier(writer, dtype, dtype, 0)
    if carrier is None:
        raise Unfit(f"{writer.isa.name} cannot copy {dtype}")
    return carrier


def _carrier(writer: Writer, target: DType, source: DType, offset: int) -> str | None:
    """The vector type that converts the most elements at a time."""
    if writer.lanes == 1:
        return None
    isa = writer.isa
    found = [
        store.operands[1]
        for store in isa.named("store")
        if store.operands[0] == pointer_type(target) and len(store.operands) == 2
        if Lane.of(store.operands[1]).dtype.itemsize >= target.itemsize and not Lane.of(store.operands[1]).planar
        if writer.can_load(source, store.operands[1])
        if not offset or (isa.find("add", *[store.operands[1]] * 2) and writer.can_splat(store.operands[1]))
    ]
    return max(found, key=lambda name: Lane.of(name).members, default=None)
