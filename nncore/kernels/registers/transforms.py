"""Winograd's transforms in general registers. One *pass* maps a few numbers linearly, along one axis of a patch."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal, NamedTuple, TypeAlias

from nncore.kernels.registers.assembler import Assembler, Register, Shifted
from nncore.kernels.winograd import Interpolation

Side: TypeAlias = Literal["inputs", "weights", "outputs"]


class _Multiple(NamedTuple):
    """Of a numbered value. Carrying the factor along saves instructions."""

    number: int
    factor: int = 1


class _Addition(NamedTuple):
    """`left + sign * (right << shift)`, where a `left` of None is 0."""

    left: int | None
    sign: int
    right: int
    shift: int


@dataclass(frozen=True)
class Pass:
    """The first values are its `count` inputs, and each addition gives one more."""

    count: int
    additions: tuple[_Addition, ...]
    results: tuple[int, ...]

    def emit(
        self,
        asm: Assembler,
        inputs: Sequence[Register],
        halves: bool,
        done: Callable[[int, Register], None],
        keeps: bool = False,
    ) -> None:
        """Takes over the inputs' registers. `done` gets each result as soon as it is there, and may not change it."""
        registers = dict(enumerate(inputs))
        last_use = {value: step for step, each in enumerate(self.additions) for value in (each.left, each.right)}
        last_use |= dict.fromkeys(self.results * keeps, len(self.additions))

        def hand_over(value: int) -> None:
            for index in (index for index, result in enumerate(self.results) if result == value):
                done(index, registers[value])
            if value not in last_use:
                asm.release(registers.pop(value))

        for value in range(self.count):
            hand_over(value)
        for step, (left, sign, right, shift) in enumerate(self.additions):
            dying = [value for value in dict.fromkeys([left, right]) if value is not None and last_use[value] == step]
            result = registers[dying[0]] if dying else take_value(asm)
            operand = (
                Shifted(registers[right], "shl", shift, right in dying and right != left) if shift else registers[right]
            )
            if left is None:
                asm.compute("shl", result, registers[right], shift)
            elif halves:
                asm.add_halves(result, registers[left], registers[right], sign < 0)
            else:
                asm.compute("add" if sign > 0 else "sub", result, registers[left], operand)
            asm.release(*(registers[value] for value in dying[1:]))
            registers[self.count + step] = result
            hand_over(self.count + step)

    def keeping(self, asm: Assembler, inputs: Sequence[Register]) -> list[Register]:
        """Likewise, but the results stay in registers, which the caller releases."""
        results: dict[int, Register] = {}
        self.emit(asm, inputs, False, results.__setitem__, keeps=True)
        return [results[index] for index in range(len(self.results))]


def take_value(asm: Assembler) -> Register:
    """A parking register, once few others are left."""
    return asm.take(1, asm.registers if asm.free > 2 else (*asm.parking, *asm.registers))[0]


class _Tracer:
    """An `Arithmetic` that lists additions. Without `shifts`, a value is doubled by adding it to itself."""

    def __init__(self, count: int, shifts: bool) -> None:
        self.count, self.shifts = count, shifts
        self.additions: list[_Addition] = []

    def _add(self, left: int | None, sign: int, right: int, shift: int = 0) -> int:
        while shift and not self.shifts:
            right, shift = self._add(right, 1, right), shift - 1
        if left is None and not shift:
            return right
        if (addition := _Addition(left, sign, right, shift)) not in self.additions:
            self.additions.append(addition)
        return self.count + self.additions.index(addition)

    def times(self, factor: float, a: _Multiple) -> _Multiple:
        return _Multiple(a.number, a.factor * int(factor))

    def plus(self, a: _Multiple, factor: float, b: _Multiple) -> _Multiple:
        b = self.times(factor, b)
        if b.factor % a.factor or (b.factor == -a.factor and a.factor < 0):
            a, b = b, a
        if b.factor % a.factor:
            a = self._to(a, math.gcd(a.factor, b.factor))
        ratio, number = b.factor // a.factor, a.number
        for bit in (bit for bit in range(abs(ratio).bit_length()) if abs(ratio) >> bit & 1):
            number = self._add(number, 1 if ratio > 0 else -1, b.number, bit)
        return _Multiple(number, a.factor)

    def _to(self, a: _Multiple, factor: int) -> _Multiple:
        """The same, with a factor that divides its own."""
        ratio = a.factor // factor
        low, *bits = (bit for bit in range(abs(ratio).bit_length()) if abs(ratio) >> bit & 1)
        number = a.number
        for bit in bits:
            number = self._add(number, 1, a.number, bit - low)
        return _Multiple(self._add(None, 1, number, low), factor if ratio > 0 else -factor)

    def whole(self, a: _Multiple) -> int:
        number, factor = self._to(a, 1)
        return number if factor > 0 else self._add(number, -1, number, 1)


@cache
def pass_of(axis: Interpolation, side: Side, shifts: bool) -> Pass:
    """The weights' rows are left in their lowest terms, and the outputs' pass makes up for that."""
    count = axis.taps if side == "weights" else axis.size
    tracer, values = _Tracer(count, shifts), [_Multiple(number) for number in range(count)]
    if side == "outputs":
        results = axis.transform_outputs(tracer, list(map(tracer.times, axis.row_factors * axis.scale, values)))
    else:
        results = (axis.transform_weights if side == "weights" else axis.transform_inputs)(tracer, values)
    numbers = tuple(map(tracer.whole, results))
    return Pass(count, tuple(tracer.additions), numbers)
