"""Finds the cheapest epilogue that is proven to equal a layer's requantisation."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from nncore.ir import Array
from nncore.ir.types import F32, F64, I32, I64
from nncore.kernels.c_text import indent
from nncore.kernels.contraction import Contraction
from nncore.kernels.registers.assembler import Machine
from nncore.kernels.registers.epilogues import TOP_BYTE, Guard, HighMultiply, LongMultiply, RegisterEpilogue
from nncore.kernels.scalar_c import ScalarPrinter
from nncore.kernels.spans import headroom
from nncore.kernels.staircase import MOST_BITS, Staircase
from nncore.ops.requantize import Requantization, scale_float
from nncore.ops.scalar import argument
from nncore.target import Helper

MOST_GAIN = 8
_GUARD_BITS = range(4, 9)
_EARLY_STARTS = np.arange(64)[:, None, None]

_EXACT = """/* Not static, because assembly calls it. */
void SELF(uint32_t *slots);
__attribute__((used)) void SELF(uint32_t *slots) {{
    const uint32_t *row = (const uint32_t *)(uintptr_t)slots[1];
{statements}
    slots[0] = (uint32_t){result} << {point};
}}"""


@dataclass(frozen=True, eq=False)
class FittedEpilogue:
    """An epilogue, with the numbers that make it exact for one layer."""

    epilogue: RegisterEpilogue
    bias: Array
    table: Array
    """A row for each channel, or one for all."""

    def numbers(self, problem: Contraction, zero: int) -> tuple[Array, Array]:
        """Each channel's bias, for inputs in which this zero point stays, and its row of the table."""
        rows = np.broadcast_to(self.table, (problem.outputs, self.table.shape[1]))
        return self.bias + (problem.zero_correction(zero) << self.epilogue.gain), rows


def plain_sums(channels: int) -> FittedEpilogue:
    return FittedEpilogue(RegisterEpilogue(I32), np.zeros(channels, I64), np.zeros((1, 0), I64))


def fit(
    rule: Requantization, bounds: tuple[Array, Array], machine: Machine, gain: int = MOST_GAIN
) -> FittedEpilogue | None:
    """The cheapest exact epilogue for totals within `bounds`, with a gain of at most `gain`; None if there is none."""
    stairs = _staircase(rule, bounds, gain)
    if stairs is None:
        return None
    room = headroom(stairs.least, stairs.most)
    if machine.has_high_multiply:
        return next(filter(None, _high_epilogues(stairs, min(gain, room))), None)
    return next(filter(None, _long_epilogues(stairs)), None) if rule.dtype.itemsize == 1 and room > 0 else None


@dataclass(frozen=True, eq=False)
class ClippedLine:
    """A requantisation to bytes in low multiplies, without a branch. Arrays have an entry for each channel.

    With `x = clamp(total + bias, 0, span)`, start from `t = x * digits[0]`, and for each further digit make it
    `(t >> digit_bits) + x * digit`, all unsigned. The result is the top byte of `t + offset`.
    """

    bias: Array
    span: Array
    digits: tuple[Array, ...]
    digit_bits: int
    offset: Array
    sign: tuple[Array, ...]
    """Empty, or a pivot and what `t` loses where `x` is below it."""
    is_signed: bool


def fit_clipped_line(rule: Requantization, problem: Contraction) -> ClippedLine | None:
    """The one with the fewest digits that is proven exact for all the problem's sums, if there is one."""
    least, most = (bound.astype(I64) for bound in problem.sum_bounds())
    stairs = _staircase(rule, (least, most), MOST_GAIN) if rule.dtype.itemsize == 1 else None
    if stairs is None or headroom(stairs.least, stairs.most) < 1:
        return None
    fits = (
        (_fit_long(stairs, digits, bits, split, earliest=1), digits, bits)
        for digits, bits in _digit_sizes(stairs)
        for split in (False, True)
    )
    for fitted, digits, bits in fits:
        if fitted:
            bias, rows = fitted.numbers(problem, 0)
            span, offset, *rest = rows.T
            return ClippedLine(
                bias, span, tuple(rest[:digits]), bits, offset, tuple(rest[digits:]), rule.dtype.kind == "i"
            )
    return None


def _staircase(rule: Requantization, bounds: tuple[Array, Array], gain: int) -> Staircase | None:
    least, most = bounds[0] + rule.bias, bounds[1] + rule.bias
    if not Staircase.suits(rule, least, most):
        return None
    # A channel that hardly matters often has a tiny scale and a huge bias, which must not cost the others their gain.
    centred = np.maximum(~least, most) >> 31 - gain > 0
    varying = [each for each in (rule.multiplier, rule.shift, rule.scale) if each is not None]
    if not centred.any() and all(np.all(each == each[0]) for each in varying):
        least, most, centred = least.min(keepdims=True), most.max(keepdims=True), centred[:1]
    return Staircase(rule, least, most, centred)


def _high_epilogues(stairs: Staircase, gain: int) -> Iterator[FittedEpilogue | None]:
    exponents = np.frexp(np.maximum(stairs.factor, 2.0**-64))[1].astype(I64)
    shifts = np.minimum(gain - 1 - exponents, stairs.most_bits - 32)
    if shifts.min() < 0:
        return
    if stairs.rule.scale is not None:
        yield _fit_high(stairs, gain, int(shifts.min()), split=False)
        yield _guard_high(stairs, gain, int(shifts.min()))
        return
    for split in False, True:
        for shift in int(shifts.min()), shifts:
            yield _fit_high(stairs, gain, shift, split)


def _digit_sizes(stairs: Staircase) -> Iterator[tuple[int, int]]:
    """How many digits a slope might have, and their bits."""
    span_bits = (int((stairs.steps[:, -1] - stairs.steps[:, 0]).max()) + len(_EARLY_STARTS)).bit_length()
    for digits in (2, 3, 4) if span_bits < 32 and stairs.factor.max() < 1 else ():
        yield digits, min(32 - span_bits, (MOST_BITS - stairs.level_bits - TOP_BYTE) // (digits - 1))


def _long_epilogues(stairs: Staircase) -> Iterator[FittedEpilogue | None]:
    for digits, digit_bits in _digit_sizes(stairs):
        yield _fit_long(stairs, digits, digit_bits, split=False)
        if stairs.rule.scale is None:
            yield _fit_long(stairs, digits, digit_bits, split=True)
        else:
            yield _guard_long(stairs, digits, digit_bits)


def _fit_high(stairs: Staircase, gain: int, shift: int | Array, split: bool) -> FittedEpilogue | None:
    """The low `gain` bits of the bias are free, and move the line more finely than its offset can."""
    count = len(stairs.factor)
    bits = np.full(count, 32 - gain) + shift
    best, fractions = stairs.slopes(bits, split), np.arange(1 << gain)[:, None, None]
    table, fraction, left = np.zeros((count, 3), I64), np.zeros(count, I64), np.arange(count)
    for nudge in (0, 1, -1, 2, -2, 3, -3):
        slope = np.clip(best[left] + nudge, 0, 2**31 - 1)
        offsets = stairs.offsets(slope, bits[left], left)
        least, beyond = offsets if split else offsets.joined()
        if nudge == 0 and np.any(least >= beyond):
            return None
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
    columns = [*table.T[: 2 + split], *([] if isinstance(shift, int) else [shift])]
    rule, shared = stairs.rule, shift if isinstance(shift, int) else None
    epilogue = HighMultiply(
        rule.dtype, gain, len(columns), count == 1, low=rule.low, high=rule.high, shift=shared, split=split
    )
    return FittedEpilogue(epilogue, ((rule.bias - stairs.origin) << gain) + fraction, np.stack(columns, 1))


def _fit_long(stairs: Staircase, digits: int, digit_bits: int, split: bool, earliest: int = 0) -> FittedEpilogue | None:
    """Starting a little before the first step moves the line more finely than its offset can."""
    rule, every, fine = stairs.rule, np.arange(len(stairs.factor)), digit_bits * (digits - 1)
    first, bits = stairs.steps[:, 0], np.full(len(every), TOP_BYTE + fine)
    slope = stairs.slopes(bits, split)
    offsets = stairs.offsets(slope, bits, every)
    least, beyond = offsets if split else offsets.joined()
    moved = (first - _EARLY_STARTS) * slope
    offset = -(-(least + moved) >> fine)
    exact = (((offset << fine) < beyond + moved) & ((_EARLY_STARTS == 0) | (offset >= rule.low << TOP_BYTE))).all(1)
    exact[:earliest] = False
    if not exact.any(0).all():
        return None
    start, chosen = first - exact.argmax(0), offset[exact.argmax(0), :, every]
    sign = [-start, chosen[:, -1] - chosen[:, 0]] if split else []
    return _long(stairs, start, [chosen[:, -1], *_digits(slope, digits, digit_bits), *sign], digit_bits, split)


def _digits(slope: Array, count: int, bits: int) -> list[Array]:
    return [*(slope >> bits * index & (1 << bits) - 1 for index in range(count - 1)), slope >> bits * (count - 1)]


def _long(
    stairs: Staircase, start: Array, columns: list[Array], digit_bits: int, split: bool, guard: Guard | None = None
) -> FittedEpilogue:
    rule, table = stairs.rule, np.stack([stairs.steps[:, -1] - start, *columns], 1)
    fields = rule.dtype, 0, table.shape[1], len(table) == 1, guard
    epilogue = LongMultiply(*fields, low=rule.low, high=rule.high, digit_bits=digit_bits, split=split)
    return FittedEpilogue(epilogue, rule.bias - stairs.origin - start, table)


def _guard_high(stairs: Staircase, gain: int, shift: int) -> FittedEpilogue | None:
    rule, reach = stairs.rule, np.maximum(-stairs.least, stairs.most).astype(F64)
    # Beyond the steps, the line and the source both saturate.
    reach = np.minimum(reach, (_largest(rule) / np.maximum(stairs.factor, 2.0**-64)) + np.abs(stairs.origin))
    near = _close_line(stairs, 0 * stairs.origin, reach, gain, shift, 32 + shift - gain)
    if near is None:
        return None
    guard, slope, offset, rest = near
    table = np.stack([np.minimum(slope, 2**31 - 1), offset, *rest], 1)
    epilogue = HighMultiply(
        rule.dtype, gain, table.shape[1], len(table) == 1, guard, low=rule.low, high=rule.high, shift=shift
    )
    return (
        FittedEpilogue(epilogue, (rule.bias - stairs.origin) << gain, table) if np.abs(offset).max() < 2**30 else None
    )


def _guard_long(stairs: Staircase, digits: int, digit_bits: int) -> FittedEpilogue | None:
    start = stairs.steps[:, 0]
    near = _close_line(stairs, start, stairs.steps[:, -1] - start, 0, TOP_BYTE, TOP_BYTE + digit_bits * (digits - 1))
    if near is None or near[0].bits < _GUARD_BITS[-1]:
        return None
    guard, slope, offset, rest = near
    return _long(stairs, start, [offset, *_digits(slope, digits, digit_bits), *rest], digit_bits, False, guard)


def _largest(rule: Requantization) -> int:
    return max(rule.zero - rule.low, rule.high - rule.zero) + 2


def _close_line(
    stairs: Staircase, start: Array, reach: Array, gain: int, point: int, bits: int
) -> tuple[Guard, Array, Array, list[Array]] | None:
    """A line with `point` bits of fraction and a slope of `bits`, for totals within `reach` of `start`.

    It lies above what the source rounds down, by less than the guard's window. Also gives the guard's own words.
    """
    rule, every, flat = stairs.rule, np.arange(len(start)), stairs.factor == 0
    assert rule.scale is not None
    two_float_roundings = 1.01 * 2.0**-23 * _largest(rule)
    error = two_float_roundings + float((reach * ~flat).max()) * 2.0**-bits + 1.5 * 2.0**-point
    guard_bits = min(-int(np.frexp(2 * error)[1]), _GUARD_BITS[-1])
    if guard_bits not in _GUARD_BITS:
        return None
    level = (start + stairs.origin) * stairs.factor + rule.zero + error
    level = np.where(flat, stairs.levels(stairs.least[:, None], every)[:, 0], level) + 0.5
    slope, offset = (np.rint(x * 2.0**n).astype(I64) for x, n in ((stairs.factor, bits), (level, point)))
    printer, total = ScalarPrinter(), (argument(0, I32) >> gain) + argument(1, I32)
    exact = scale_float(total, argument(2, I32).bitcast(F32), rule.zero, rule.dtype, low=rule.low, high=rule.high)
    lines, result = printer.statements(exact, ["(int32_t)slots[0]", "(int32_t)row[0]", "(int32_t)row[1]"])
    text = _EXACT.format(statements=indent(lines), result=result, point=point)
    guard = Guard(guard_bits, Helper.unique("requantize", text, printer.helpers))
    return guard, slope, offset, [start + stairs.origin, rule.scale[every].astype(F32).view(I32).astype(I64)]
