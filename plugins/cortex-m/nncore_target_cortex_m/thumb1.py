"""Armv6-M: two-operand instructions on eight registers. The high ones can only be added to, so they hold sums."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from nncore import api
from nncore_target_cortex_m.thumb import HIGH, LOGIC, LOW, SHIFTS, Thumb, listed, width

_NEAR, _FAR = 240, 2030
"""How many bytes back a conditional and a plain branch surely reach."""


def _offsets(dtype: api.DType) -> range:
    """That a load or a store can hold: five bits, which count elements."""
    return range(0, 32 * dtype.itemsize, dtype.itemsize)


class Thumb1(Thumb):
    registers = LOW
    parking = HIGH
    cheap_signed_loads = False
    reach = 224

    def enclose(self) -> tuple[list[str], list[str]]:
        high = [register for register in self.saved if register in HIGH[:4]]
        carriers = LOW[4:][: len(high)]
        low = sorted({*carriers, *(register for register in self.saved if register in LOW)})
        before, after = [f"push {listed([*low, 'lr'])}"], [f"pop {listed([*low, 'pc'])}"]
        if high:
            pairs = list(zip(carriers, high, strict=True))
            before += [*(f"mov {carrier}, {kept}" for carrier, kept in pairs), f"push {listed(carriers)}"]
            after = [f"pop {listed(carriers)}", *(f"mov {kept}, {carrier}" for carrier, kept in pairs), *after]
        return self.framed(before, after, len(low) + len(high) + 1)

    def move(self, result: str, source: str | int) -> None:
        if isinstance(source, str):
            if source != result:
                self.emit(f"mov {result}, {source}")
        elif result in HIGH:
            with self.borrow(1) as (low,):
                self.move(low, source)
                self.move(result, low)
        elif source < 0:
            self.move(result, -source)
            self.emit(f"rsbs {result}, {result}, #0")
        elif source < 256:
            self.emit(f"movs {result}, #{source}")
        else:
            zeros = (source & -source).bit_length() - 1
            shift = zeros if source >> zeros < 256 else 8
            self.move(result, source >> shift)
            self.emit(f"lsls {result}, {result}, #{shift}")
            self._add_number(result, source % (1 << shift))

    def _add_number(self, register: str, number: int) -> None:
        if abs(number) > 3 * 255 and self.free:
            with self.borrow(1) as (held,):
                self.move(held, abs(number))
                self.emit(f"{'adds' if number > 0 else 'subs'} {register}, {register}, {held}")
            return
        for done in range(0, abs(number), 255):
            self.emit(f"{'adds' if number > 0 else 'subs'} {register}, #{min(abs(number) - done, 255)}")

    def compute(self, operation: api.Operation, result: str, left: str, right: api.Operand) -> None:
        if isinstance(right, api.Shifted):
            with self.borrow(not right.spent or right.register in HIGH) as fresh:
                shifted = fresh[0] if fresh else right.register
                self.compute(right.how, shifted, right.register, right.bits)
                if operation == "sub" and result in HIGH:
                    self.emit(f"rsbs {shifted}, {shifted}, #0")
                    operation = "add"
                self.compute(operation, result, left, shifted)
        elif operation == "add" and isinstance(right, str) and result in (left, right):
            self.emit(f"add {result}, {right if result == left else left}")
        elif result in HIGH or right in HIGH:
            with self.borrow(1) as (low,), self.unparked(right) if isinstance(right, str) else self.borrow(0) as held:
                self.compute(operation, low, left, held if isinstance(held, str) else right)
                self.move(result, low)
        elif operation in SHIFTS and isinstance(right, int) and left in LOW:
            self.emit(f"{SHIFTS[operation]}s {result}, {left}, #{right}")
        elif operation in ("add", "sub") and isinstance(right, str) and left in LOW:
            self.emit(f"{operation}s {result}, {left}, {right}")
        elif result == right != left:
            assert left in HIGH
            with self.unparked(left) as low:
                self.compute(operation, result, low, right)
        elif result != left:
            self.move(result, left)
            self.compute(operation, result, result, right)
        elif isinstance(right, str):
            self.emit(f"{(LOGIC | SHIFTS)[operation]}s {result}, {right}")
        elif operation == "and" and right & right + 1 == 0:
            self.compute("shl", result, left, 32 - right.bit_length())
            self.compute("shr", result, result, 32 - right.bit_length())
        elif operation in LOGIC:
            with self.borrow(1) as (held,):
                self.move(held, right)
                self.compute(operation, result, left, held)
        else:
            self._add_number(result, right if operation == "add" else -right)

    def multiply(self, result: str, left: str, right: str, addend: str | None = None, spent: bool = False) -> None:
        if result in LOW and result != addend:
            self.move(result, result if result == right else left)
            self.emit(f"muls {result}, {left if result == right else right}, {result}")
            if addend:
                self.compute("add", result, result, addend)
            return
        with self.borrow(not spent) as fresh:
            product = fresh[0] if fresh else left
            self.multiply(product, left, right)
            if addend:
                self.compute("add", result, addend, product)
            else:
                self.move(result, product)

    def extend_half(self, result: str, source: str, half: int) -> None:
        self.emit(f"asrs {result}, {source}, #16" if half else f"sxth {result}, {source}")

    def load(self, result: str, pointer: str, offset: int, dtype: api.DType) -> None:
        offset += self.ahead.get(pointer, 0)
        suffix = width(dtype, extends=True)
        if "s" not in suffix and (pointer == self.frame or offset in _offsets(dtype)):
            self.emit(f"ldr{suffix} {result}, [{pointer}, #{offset}]")
        elif result != pointer:
            self.move(result, offset)
            self.emit(f"ldr{suffix} {result}, [{pointer}, {result}]")
        else:
            with self.borrow(1) as (distance,):
                self.move(distance, offset)
                self.emit(f"ldr{suffix} {result}, [{pointer}, {distance}]")

    def store(self, value: str, pointer: str, offset: int, dtype: api.DType) -> None:
        if pointer != self.frame and offset + self.ahead.get(pointer, 0) not in _offsets(dtype):
            self.settle(pointer, -offset)
        self.emit(f"str{width(dtype)} {value}, [{pointer}, #{offset + self.ahead.get(pointer, 0)}]")

    def load_words(self, *bursts: api.Burst, then_loads: bool = False) -> None:
        for pointer, results in bursts:
            if len(results) == 1 and self.ahead.get(pointer, 0) in range(4, 128, 4):
                super().load_words((pointer, results))
            elif results:
                self.settle(pointer)
                self.emit(f"ldm {pointer}!, {listed(results)}")

    @contextmanager
    def if_clear(self, value: str, first: int, count: int) -> Iterator[None]:
        skip = self.new_label()
        with self.borrow(1) as (bits,):
            self.compute("shr", bits, value, first)
            self.compute("shl", bits, bits, 32 - count)
        self.emit(f"bne {skip}f")
        self.charge_branch(1)
        yield
        self.place(skip)

    def call(self, name: str, slot: int) -> None:
        saving = "push {r0, r1, r2, r3}", "mov r0, r12", "mov r1, lr", "push {r0, r1}"
        restoring = "pop {r0, r1}", "mov r12, r0", "mov lr, r1", "pop {r0, r1, r2, r3}"
        for line in *saving, f"add r0, sp, #{24 + slot}", f"bl {name}", *restoring:
            self.emit(line)

    def repeat(self, counter: str, label: int, distance: int) -> None:
        if distance < _NEAR:
            super().repeat(counter, label, distance)
            return
        if distance >= _FAR:
            self.take(1, ["lr"])  # `bl` overwrites it
            self.release("lr")
        done = self.new_label()
        self.emit(f"beq {done}f")
        self.emit(f"{'b' if distance < _FAR else 'bl'} {label}b")
        self.place(done)
