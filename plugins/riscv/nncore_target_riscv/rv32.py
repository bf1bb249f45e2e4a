"""The vocabulary of RV32IM. Every instruction counts as one cycle."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from nncore import api

_TEMPORARY = (*(f"a{number}" for number in range(8)), *(f"t{number}" for number in range(7)))
_SAVED = (*(f"s{number}" for number in range(12)), "ra")
_MNEMONICS = {"shl": "sll", "shr": "srl", "sar": "sra"}
_CONDITIONS = {"below": "bltu", "at_least": "bge"}
_BRANCH_REACH = 3000
"""Of 4096 bytes, since sizes are estimates."""


def _fits(number: int) -> bool:
    return -2048 <= number < 2048


class Rv32(api.Assembler):
    arguments = _TEMPORARY[:8]
    registers = *_TEMPORARY, *_SAVED
    has_high_multiply = True

    def enclose(self) -> tuple[list[str], list[str]]:
        saved = [register for register in _SAVED if register in self.used]
        slots = [f"{register}, {self.frame_bytes + 4 * index}(sp)" for index, register in enumerate(saved)]
        size = -(-(self.frame_bytes + 4 * len(saved)) // 16) * 16
        before = [f"addi sp, sp, -{size}"] * bool(size) + [f"sw {slot}" for slot in slots]
        after = [f"lw {slot}" for slot in slots] + [f"addi sp, sp, {size}"] * bool(size) + ["ret"]
        self.charge(len(before) + len(after) + 1, 2 * (len(before) + len(after)))
        return before, after

    def move(self, result: str, source: str | int) -> None:
        if isinstance(source, str):
            self.emit(f"mv {result}, {source}", size=2)
        else:
            self.emit(f"li {result}, {source}", 2 - _fits(source), 8 - 4 * _fits(source))

    def compute(self, operation: api.Operation, result: str, left: str, right: api.Operand) -> None:
        mnemonic = _MNEMONICS.get(operation, operation)
        if isinstance(right, str) and operation != "and_not":
            self.emit(f"{mnemonic} {result}, {left}, {right}", size=2 if result == left and operation == "add" else 4)
        elif isinstance(right, int) and operation in ("sub", "and_not"):
            self.compute("add" if operation == "sub" else "and", result, left, -right - (operation != "sub"))
        elif isinstance(right, int) and _fits(right):
            self.emit(f"{mnemonic}i {result}, {left}, {right}")
        else:
            reused = right.register if isinstance(right, api.Shifted) and right.spent else result
            with self.borrow(reused == left) as fresh:
                held = fresh[0] if fresh else reused
                if isinstance(right, api.Shifted):
                    self.compute(right.how, held, right.register, right.bits)
                elif isinstance(right, int):
                    self.move(held, right)
                else:
                    self.compute("xor", held, right, -1)
                    operation = "and"
                self.compute(operation, result, left, held)

    def multiply(self, result: str, left: str, right: str, addend: str | None = None, spent: bool = False) -> None:
        with self.borrow(result == addend and not spent) as fresh:
            product = fresh[0] if fresh else left if result == addend else result
            self.emit(f"mul {product}, {left}, {right}")
            if addend:
                self.compute("add", result, addend, product)

    def load(self, result: str, pointer: str, offset: int, dtype: api.DType) -> None:
        offset += self.ahead.get(pointer, 0)
        if not _fits(offset):
            self.emit(f"lui {result}, {(offset + 2048) >> 12 & 0xFFFFF}")
            self.compute("add", result, result, pointer)
            pointer, offset = result, (offset + 2048) % 4096 - 2048
        unsigned = "u" * (dtype.kind == "u" and dtype.itemsize < 4)
        self.emit(f"l{'bh w'[dtype.itemsize - 1]}{unsigned} {result}, {offset}({pointer})")

    def store(self, value: str, pointer: str, offset: int, dtype: api.DType) -> None:
        if not _fits(offset + self.ahead.get(pointer, 0)):
            self.settle(pointer, -offset)
        self.emit(f"s{'bh w'[dtype.itemsize - 1]} {value}, {offset + self.ahead.get(pointer, 0)}({pointer})")

    def branch(self, condition: api.Condition, left: str, right: str, label: int) -> None:
        self.emit(f"{_CONDITIONS[condition]} {left}, {right}, {label}f")

    def jump(self, label: int) -> None:
        self.emit(f"j {label}f", size=2)

    @contextmanager
    def if_clear(self, value: str, first: int, count: int) -> Iterator[None]:
        skip = self.new_label()
        with self.borrow(1) as (bits,):
            if first + count > 11:
                self.compute("shr", bits, value, first)
                value, first = bits, 0
            self.compute("and", bits, value, (1 << count) - 1 << first)
            self.emit(f"bnez {bits}, {skip}f")
        yield
        self.place(skip)

    def call(self, name: str, slot: int) -> None:
        """Through one routine that saves the registers, since that takes many instructions."""
        kept = [f"{register}, {4 * index}(sp)" for index, register in enumerate((*_TEMPORARY, "ra"))]
        size = 4 * len(kept) + 16
        if not self.asides:
            with self.aside():
                self.place(0)
                calling = f"addi a0, sp, {size + slot}", f"call {name}"
                for line in *(f"sw {each}" for each in kept), *calling, *(f"lw {each}" for each in kept), "ret":
                    self.emit(line, size=2)
        link = f"ra, {size - 4}(sp)"
        for line in f"addi sp, sp, -{size}", f"sw {link}", "jal 0f", f"lw {link}", f"addi sp, sp, {size}":
            self.emit(line, size=2)

    def repeat(self, counter: str, label: int, distance: int) -> None:
        if distance < _BRANCH_REACH:
            self.emit(f"bnez {counter}, {label}b")
            return
        done = self.new_label()
        self.emit(f"beqz {counter}, {done}f")
        self.emit(f"j {label}b")
        self.place(done)

    def high_multiply(self, result: str, left: str, right: str, addend: str) -> None:
        self.emit(f"mulh {result}, {left}, {right}")
        self.compute("add", result, result, addend)
