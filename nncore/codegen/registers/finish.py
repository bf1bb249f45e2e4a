"""How a tile's sums become results: by a line that is proven to equal the requantisation, or as they are."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from nncore.codegen.registers.assembler import Assembler, Machine, Register, Shifted
from nncore.codegen.registers.problem import headroom
from nncore.codegen.staircase import MOST_BITS, Staircase, factors
from nncore.ir import Array, DType
from nncore.ir.types import I32, I64
from nncore.ops.requantize import Requantization

MOST_GAIN = 8


@dataclass(frozen=True)
class Form:
    """Code that takes `(total << gain) + bias`, and rows of a table from the stream of weights, and stores results.

    This one stores the sums as they are.
    """

    dtype: DType
    gain: int = 0
    row_words: int = 0
    shared: bool = True
    """One row serves a whole tile. Otherwise each channel has its own."""
    name: ClassVar[str] = "plain sums"

    @property
    def is_plain(self) -> bool:
        return type(self) is Form

    def emit(
        self, asm: Assembler, by_channel: Sequence[Sequence[Register]], stream: Register, out: Register, stride: int
    ) -> None:
        """`stride` counts the elements from one pixel to the next."""
        channels = list(enumerate(by_channel))
        for run in [channels] if self.shared else [[each] for each in channels]:
            with self._prepared(asm, stream) as convert:
                for channel, sums in run:
                    for pixel, parked in enumerate(sums):
                        with asm.unparked(parked) as value:
                            convert(value)
                            asm.store(value, out, (pixel * stride + channel) * self.dtype.itemsize, self.dtype)

    @contextmanager
    def _prepared(self, asm: Assembler, stream: Register) -> Iterator[Callable[[Register], None]]:
        """Takes one row of the table from the stream, and gives the function that converts a sum in place."""
        yield lambda value: None


@dataclass(frozen=True, kw_only=True)
class HighMultiply(Form):
    """`clamp(((sum * slope >> 32) + offset) >> shift)`. A row is slope, offset, then maybe a drop and a shift."""

    low: int
    high: int
    shift: int | None
    """None if each channel has its own."""
    split: bool
    """A negative sum has the drop taken off its offset."""
    name = "high multiply"

    @contextmanager
    def _prepared(self, asm: Assembler, stream: Register) -> Iterator[Callable[[Register], None]]:
        with asm.borrow(self.row_words) as row, asm.saturation(self.low, self.high) as saturate:
            asm.load_words((stream, row))

            def convert(value: Register) -> None:
                with asm.borrow(self.split) as drop:
                    if drop:
                        asm.compute("and", drop[0], row[2], Shifted(value, "sar", 31))
                    asm.high_multiply(value, value, row[0], row[1])
                    if drop:
                        asm.compute("sub", value, value, drop[0])
                if self.shift is None:
                    asm.compute("sar", value, value, row[-1])
                saturate(value, self.shift or 0)

            yield convert


@dataclass(frozen=True, kw_only=True)
class LongMultiply(Form):
    """For 8-bit results from 32-bit products alone. The bias moves the steps to `0 <= sum < span`, which is small
    enough to be multiplied by one digit of the slope at a time. The result is the top byte of the line.

    A row is span, offset, the digits from the lowest up, and maybe the pivot under which a drop is taken off.
    """

    low: int
    high: int
    digit_bits: int
    split: bool
    name = "long multiply"

    @contextmanager
    def _prepared(self, asm: Assembler, stream: Register) -> Iterator[Callable[[Register], None]]:
        count = self.row_words
        digits = range(2, count - 2 * self.split)
        room = asm.free - 2
        held = count if count <= room and len(digits) == 2 else max(min(room - 1, count), 0)
        with asm.borrow(held) as row:
            asm.load_words((stream, row))

            @contextmanager
            def word(index: int) -> Iterator[Register]:
                with asm.borrow(index >= held) as loaded:
                    if loaded:
                        asm.load(loaded[0], stream, 4 * (index - held), I32)
                    yield (loaded or row[index:])[0]

            def line(value: Register, rest: Register) -> None:
                for index in digits[:-1]:
                    with word(index) as digit:
                        asm.multiply(rest, digit, value, None if index == digits[0] else rest, index >= held)
                    asm.compute("shr", rest, rest, self.digit_bits)
                if self.split:
                    positive = asm.new_label()
                    with word(count - 2) as pivot:
                        asm.branch("at_least", value, pivot, positive)
                    with word(count - 1) as drop:
                        asm.compute("sub", rest, rest, drop)
                    asm.place(positive)
                with word(digits[-1]) as digit:
                    asm.multiply(value, value, digit, rest, spent=True)
                with word(1) as offset:
                    asm.compute("add", value, value, offset)
                asm.compute("shr", value, value, 24)

            def convert(value: Register) -> None:
                inside, done = asm.new_label(), asm.new_label()
                with word(0) as span:
                    asm.branch("below", value, span, inside)
                with asm.borrow(1) as (rest,), asm.sometimes(0.5):
                    asm.compute("sar", rest, value, 31)
                    asm.move(value, self.high - self.low)
                    asm.compute("and_not", value, value, rest)
                    asm.compute("add", value, value, self.low & 0xFF)
                    asm.jump(done)
                    asm.place(inside)
                    line(value, rest)
                asm.place(done)

            yield convert
        asm.advance(stream, 4 * (count - held))


@dataclass(frozen=True, eq=False)
class Finish:
    """A form, with the numbers that make it exact for one layer."""

    form: Form
    bias: Array
    table: Array

    def rows(self, channels: slice) -> Array:
        return self.table if self.form.shared else self.table[channels]

    def part(self, channels: slice) -> Finish:
        return Finish(self.form, self.bias[channels], self.rows(channels))


def plain_sums(channels: int) -> Finish:
    return Finish(Form(I32), np.zeros(channels, I64), np.zeros((1, 0), I64))


def fit(rule: Requantization, bounds: tuple[Array, Array], machine: Machine, gain: int = MOST_GAIN) -> Finish | None:
    """The cheapest exact form for totals within `bounds`, with a gain of at most `gain`; None if there is none."""
    bias = rule.bias.astype(I64)
    least, most = bounds[0] + bias, bounds[1] + bias
    reach, factor = np.maximum(~least, most), factors(rule)
    # Past these limits, the source's own arithmetic may wrap.
    if rule.dtype.itemsize > 2 or reach.max() >= 2**31 or not np.all((factor >= 0) & (factor * reach < 2**31 - 2**17)):
        return None
    # A channel that hardly matters often has a tiny scale and a huge bias, which must not cost the others their gain.
    centred = reach >> 31 - gain > 0
    varying = [each for each in (rule.multiplier, rule.shift, rule.scale) if each is not None]
    if not centred.any() and all(np.all(each == each[0]) for each in varying):
        least, most, centred = least.min(keepdims=True), most.max(keepdims=True), centred[:1]
    stairs = Staircase(rule, least, most, centred)
    gain = min(gain, headroom(stairs.least, stairs.most))
    if machine.has_high_multiply:
        ways = (_fit_high(stairs, gain, split, own) for split in (False, True) for own in (False, True))
    elif rule.dtype.itemsize == 1 and headroom(stairs.least, stairs.most) > 0:
        ways = (_fit_long(stairs, digits, split) for digits in (2, 3, 4) for split in (False, True))
    else:
        return None
    return next(filter(None, ways), None)


def _fit_high(stairs: Staircase, gain: int, split: bool, own_shifts: bool) -> Finish | None:
    """The low `gain` bits of the bias are free, and move the line more finely than its offset can."""
    rule, count = stairs.rule, len(stairs.factor)
    exponents = np.frexp(np.maximum(stairs.factor, 2.0**-64))[1].astype(I64)
    shift = np.minimum(gain - 1 - exponents, MOST_BITS - 32 - max(stairs.level_bits, 1))
    if shift.min() < 0:
        return None
    if not own_shifts:
        shift = np.full(count, shift.min())
    bits = 32 + shift - gain
    best, fractions = stairs.slopes(bits, split), np.arange(1 << gain)[:, None, None]
    table, fraction, left = np.zeros((count, 3), I64), np.zeros(count, I64), np.arange(count)
    for nudge in (0, 1, -1, 2, -2, 3, -3):
        slope = np.clip(best[left] + nudge, 0, 2**31 - 1)
        offsets = stairs.offsets(slope, bits[left], left)
        least, beyond = offsets if split else offsets.joined()
        offset = -((fractions * slope - (least << gain)) >> 32)
        exact = ((offset << 32) + fractions * slope < beyond << gain).all(1)
        first = exact.argmax(0)
        chosen = offset[first, :, np.arange(len(left))]
        table[left], fraction[left] = np.stack([slope, chosen[:, -1], chosen[:, -1] - chosen[:, 0]], 1), first
        left = left[~exact.any(0)]
        if not len(left):
            break
    if len(left) or np.any(np.abs(table[:, 1]) + np.abs(table[:, 2]) >= 2**30):
        return None
    table = np.hstack([table[:, : 2 + split], shift[:, None][:, :own_shifts]])
    fields = rule.dtype, gain, table.shape[1], count == 1
    form = HighMultiply(*fields, low=rule.low, high=rule.high, shift=None if own_shifts else int(shift[0]), split=split)
    return Finish(form, ((rule.bias - stairs.origin) << gain) + fraction, table)


def _fit_long(stairs: Staircase, digits: int, split: bool) -> Finish | None:
    """Starting a little before the first step moves the line more finely than its offset can."""
    rule, every, early = stairs.rule, np.arange(len(stairs.factor)), np.arange(64)[:, None, None]
    first, end = stairs.steps[:, 0], stairs.steps[:, -1]
    span_bits = (int((end - first).max()) + len(early)).bit_length()
    digit_bits = min(32 - span_bits, (MOST_BITS - stairs.level_bits - 24) // (digits - 1))
    if digit_bits < 1 or stairs.factor.max() >= 1:
        return None
    fine = digit_bits * (digits - 1)
    bits = np.full(len(every), 24 + fine)
    slope = stairs.slopes(bits, split)
    offsets = stairs.offsets(slope, bits, every)
    least, beyond = offsets if split else offsets.joined()
    moved = (first - early) * slope
    offset = -(-(least + moved) >> fine)
    exact = ((offset << fine) < beyond + moved).all(1) & ((early == 0) | (offset >= rule.low << 24)).all(1)
    if not exact.any(0).all():
        return None
    origin, chosen = first - exact.argmax(0), offset[exact.argmax(0), :, every]
    lower = [slope >> digit_bits * index & (1 << digit_bits) - 1 for index in range(digits - 1)]
    sign = [-origin, chosen[:, -1] - chosen[:, 0]] if split else []
    table = np.stack([end - origin, chosen[:, -1], *lower, slope >> fine, *sign], 1)
    fields = rule.dtype, 0, table.shape[1], len(table) == 1
    form = LongMultiply(*fields, low=rule.low, high=rule.high, digit_bits=digit_bits, split=split)
    return Finish(form, rule.bias - stairs.origin - origin, table)
