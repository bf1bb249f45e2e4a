"""Helium's dot products, which only even registers can receive."""

from __future__ import annotations

from collections.abc import Sequence

from nncore import api
from nncore_target_cortex_m.thumb import listed
from nncore_target_cortex_m.thumb2 import Thumb2

_FARTHEST = 127
"""Elements by which a vector load can move from its pointer."""


class HeliumAssembler(Thumb2, api.SummingAssembler):
    registers = "r1", "r3", "r5", "r7", "r9", "r11"
    sums = "r0", "r2", "r4", "r6", "r8", "r10", "r12", "lr"
    vectors = tuple(f"q{number}" for number in range(8))
    vector_bytes = 16

    def enclose(self) -> tuple[list[str], list[str]]:
        before, after = super().enclose()
        if self.used.isdisjoint(self.vectors[4:]):
            return before, after
        return [*before[:2], "vpush {d8-d15}", *before[2:]], [*after[:-1], "vpop {d8-d15}", after[-1]]

    def load_vector(self, result: str, pointer: str, dtype: api.DType, lanes: int, step: int) -> None:
        """A widening load takes only a low register as its pointer, and those are handed out first."""
        self.used.add(result)
        widens, reach = lanes * dtype.itemsize < self.vector_bytes, _FARTHEST * dtype.itemsize
        mnemonic = f"vldr{'bh'[dtype.itemsize - 1]}.{'s' if widens and dtype.kind == 'i' else 'u'}{128 // lanes}"
        ahead = self.ahead.get(pointer, 0)
        if ahead == 0 and 0 < step <= reach:
            self.emit(f"{mnemonic} {result}, [{pointer}], #{step}")
            return
        if abs(ahead) > reach:
            self.settle(pointer, ahead := -_FARTHEST + 15)
        self.emit(f"{mnemonic} {result}, [{pointer}, #{ahead}]")
        self.advance(pointer, step)

    def splat(self, result: str, byte: int, lanes: int) -> None:
        self.used.add(result)
        self.emit(f"vmov.i{128 // lanes} {result}, #{byte}")

    def subtract_vector(self, result: str, subtrahend: str, lanes: int) -> None:
        self.emit(f"vsub.i{128 // lanes} {result}, {result}, {subtrahend}")

    def dot_across(self, total: str, left: str, right: str, lanes: int) -> None:
        self.emit(f"vmlava.s{128 // lanes} {total}, {left}, {right}")

    def load_sums(self, sums: Sequence[str], pointer: str) -> None:
        self.settle(pointer)
        self.emit(f"ldm {pointer}!, {listed(sums)}")

    def store_sums(self, sums: Sequence[str], pointer: str) -> None:
        self.settle(pointer)
        self.emit(f"stm {pointer}!, {listed(sums)}")
