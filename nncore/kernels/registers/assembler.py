"""The vocabulary of a core whose sums live in its general registers, and the printer of whole assembly functions.

Generators write each loop once, in these words. A plugin subclasses `Assembler` to spell them. Printing a candidate
proves that it fits the registers, and prices it: by the target's `Pipeline` and `Flash`, or else as the plugin says.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from typing import ClassVar, Literal, NamedTuple, Protocol, Self, TypeAlias, cast

from nncore.ir import DType
from nncore.ir.types import I32
from nncore.kernels.choice import Unfit
from nncore.kernels.scheduling import THOROUGH, scheduled, time_and_size
from nncore.target import Helper
from nncore.target.chip import Flash
from nncore.target.pipeline import Pipeline

Register: TypeAlias = str
Operation: TypeAlias = Literal["add", "sub", "and", "and_not", "or", "xor", "shl", "shr", "sar"]
"""`shr` shifts zeros in, and `sar` copies of the sign."""
Condition: TypeAlias = Literal["below", "at_least"]
"""`below` compares unsigned numbers, and `at_least` signed ones."""
Burst: TypeAlias = tuple[Register, Sequence[Register]]
"""A pointer, and the registers for its next words."""

# To the compiler, the function is an external one, so no flag can put code into it or assume anything of it. Its text
# stands inside another, which nothing calls, because there it is assembled for the right CPU under -flto too.
_FUNCTION = """/* {comment} */
__attribute__((visibility("hidden"))) {result} SELF({parameters});
__attribute__((used)) static void SELF_text(void) {{
    __asm__(
        ".pushsection " NN_CODE_IN(".text.SELF") ", \\"ax\\", %progbits\\n.balign 4\\n"
        ".globl SELF\\n.hidden SELF\\n.type SELF, %function\\n"{text}
        ".size SELF, . - SELF\\n.popsection");
}}"""


class OutOfRegisters(Unfit):
    """The candidate that was being printed does not fit this core."""

    def __str__(self) -> str:
        return "it does not fit the registers"


class Shifted(NamedTuple):
    register: Register
    how: Literal["shl", "shr", "sar"]
    bits: int
    spent: bool = False
    """The register may be overwritten."""


Operand: TypeAlias = Register | int | Shifted


class Local(NamedTuple):
    """A value that outlives a loop. It is held in a register, or else in a slot of the stack frame."""

    register: Register | None
    slot: int = 0


class Saturate(Protocol):
    def __call__(self, result: Register, value: Register, shift: int) -> None:
        """Shifts `value` right, with its sign, and clamps it. `value` is read before any register is written."""


@dataclass(frozen=True)
class Function:
    print_helper: Callable[[], Helper]
    cycles: float
    """Of one call."""
    size: int
    straight: float
    """The cycles if every line ran once."""

    @cached_property
    def helper(self) -> Helper:
        """Only the candidate that wins is scheduled with care, and printed."""
        return self.print_helper()

    @property
    def name(self) -> str:
        return self.helper.name


class Assembler:
    """Prints one function. Arithmetic wraps at 32 bits, and no word keeps flags for the next.

    Pointers advance lazily: `advance` only adds to `ahead`, which loads and stores fold into their offsets.
    """

    arguments: ClassVar[tuple[Register, ...]]
    registers: ClassVar[tuple[Register, ...]]
    """All that any word may use, those that need no saving first."""
    parking: ClassVar[tuple[Register, ...]] = ()
    """Further registers that can only be moved, compared and added to. They hold sums."""
    frame: ClassVar[Register] = "sp"
    directives: ClassVar[tuple[str, ...]] = ()
    """What stands before a function's label."""
    has_high_multiply: ClassVar[bool] = False
    has_halves: ClassVar[bool] = False
    """It has `dot`, `multiply_halves`, `widen_bytes`, `pack_halves`, `add_halves` and `load_unaligned`."""
    has_long_multiply: ClassVar[bool] = False
    """It has `extract`, `insert`, and a `multiply_long` that is as fast as any product."""
    has_multiply_add: ClassVar[bool] = False
    """`multiply` needs no spare register for an addend."""
    cheap_signed_loads: ClassVar[bool] = True
    pipelined_loads: ClassVar[int] = 1
    """How many loads it pays to issue back to back."""

    reach: ClassVar[int] = 2000
    """Loads a little beyond this offset still take one instruction."""
    pipeline: ClassVar[Pipeline | None] = None
    flash: ClassVar[Flash] = Flash()

    @classmethod
    @cache
    def tuned(cls, pipeline: Pipeline | None, flash: Flash) -> type[Self]:
        return cast("type[Self]", type(cls.__name__, (cls,), {"pipeline": pipeline, "flash": flash}))

    def __init__(self, argument_count: int) -> None:
        self.given = self.arguments[:argument_count]
        self.lines: list[str] = []
        self.asides: list[str] = []
        """Lines that are seldom run, and stand after the return."""
        self.calls: dict[Helper, None] = {}
        self.macros: dict[str, tuple[str, Helper]] = {}
        """For some lines, the C macro that is printed instead, and its definition."""
        self.cycles, self.size = 0.0, 0
        self.straight = 0.0
        """The cycles if every line ran once."""
        self._unpriced: list[str] = []
        self.ahead: dict[Register, int] = {}
        self.used: set[Register] = set(self.given)
        self.frame_bytes = 0
        self._busy: set[Register] = set(self.given)
        self._runs = 1.0
        self._labels = 0
        self._call_slots: int | None = None

    # What a plugin spells.

    def enclose(self) -> tuple[list[str], list[str]]:
        """The lines before and after the body, which save `used`, make `frame_bytes` of frame, and return."""
        raise NotImplementedError

    def move(self, result: Register, source: Register | int) -> None:
        raise NotImplementedError

    def compute(self, operation: Operation, result: Register, left: Register, right: Operand) -> None:
        raise NotImplementedError

    def multiply(
        self, result: Register, left: Register, right: Register, addend: Register | None = None, spent: bool = False
    ) -> None:
        """`left * right + addend`. If `spent`, `left` may be overwritten."""
        raise NotImplementedError

    def load(self, result: Register, pointer: Register, offset: int, dtype: DType) -> None:
        """At any offset. It leaves `ahead` alone, so it may be branched over."""
        raise NotImplementedError

    def store(self, value: Register, pointer: Register, offset: int, dtype: DType) -> None:
        raise NotImplementedError

    def branch(self, condition: Condition, left: Register, right: Register, label: int) -> None:
        """A few instructions forward."""
        raise NotImplementedError

    def jump(self, label: int) -> None:
        """A few instructions forward."""
        raise NotImplementedError

    def repeat(self, counter: Register, label: int, distance: int) -> None:
        """Goes `distance` bytes back to `label`, unless `counter`, which `count_down` has just lowered, is 0."""
        raise NotImplementedError

    def if_clear(self, value: Register, first: int, count: int) -> AbstractContextManager[None]:
        """What is printed meanwhile runs only if `count` bits of `value`, at most 8, from bit `first` up, are 0."""
        raise NotImplementedError

    def call(self, name: str, slot: int) -> None:
        """Calls a C function with the address of a slot of the frame. Every register is kept."""
        raise NotImplementedError

    def listing(self, lines: Sequence[str]) -> list[str]:
        """What the C holds for a whole function, whose label is `SELF`."""
        return [*self.directives, "SELF:", *lines]

    def count_down(self, counter: Register) -> None:
        self.compute("sub", counter, counter, 1)

    def load_words(self, *bursts: Burst, then_loads: bool = False) -> None:
        """Loads words, and advances each pointer past them. `then_loads` tells that more loads follow at once."""
        for pointer, results in bursts:
            for result in results:
                self.load(result, pointer, 0, I32)
                self.advance(pointer, 4)

    def store_words(self, pointer: Register, values: Sequence[Register]) -> None:
        """And advances the pointer past them."""
        for value in values:
            with self.unparked(value) as word:
                self.store(word, pointer, 0, I32)
            self.advance(pointer, 4)

    def high_multiply(self, result: Register, left: Register, right: Register, addend: Register) -> None:
        """`(left * right >> 32) + addend`, signed."""
        raise NotImplementedError

    def multiply_long(self, low: Register, high: Register, left: Register, right: Register) -> None:
        """Adds the signed product to the 64 bits in two registers."""
        raise NotImplementedError

    def extract(self, result: Register, source: Register, first: int, count: int) -> None:
        """So many bits, as an unsigned number."""
        raise NotImplementedError

    def insert(self, result: Register, source: Register, first: int, count: int) -> None:
        """The lowest bits of `source` replace those of `result` from `first` up."""
        raise NotImplementedError

    def extend_half(self, result: Register, source: Register, half: int) -> None:
        """Half 0 (low) or 1, as a signed number."""
        if not half:
            self.compute("shl", result, source, 16)
        self.compute("sar", result, source if half else result, 16)

    @contextmanager
    def saturation(self, low: int, high: int) -> Iterator[Saturate]:
        """It may keep the bounds in registers meanwhile."""

        def saturate(result: str, value: str, shift: int) -> None:
            if shift or result != value:
                self.compute("sar", result, value, shift)
            for left, right, bound in (result, least, least), (most, result, most):
                within = self.new_label()
                self.branch("at_least", left, right, within)
                with self.sometimes(0.25):
                    self.move(result, bound)
                self.place(within)

        least, most = self.take(2, (*self.parking, *self.registers))
        self.move(least, low)
        self.move(most, high)
        yield saturate
        self.release(least, most)

    def dot(self, result: Register, left: Register, right: Register, addend: Register | None) -> None:
        """The sum of the products of the low and of the high signed halves, plus `addend`."""
        raise NotImplementedError

    def multiply_halves(
        self, result: Register, left: tuple[Register, int], right: tuple[Register, int], addend: Register | None
    ) -> None:
        """Each factor is half 0 (low) or 1 of a register."""
        raise NotImplementedError

    def widen_bytes(self, result: Register, source: Register, first: int, signed: bool) -> None:
        """Bytes `first` (0 or 1) and `first + 2`, as halves."""
        raise NotImplementedError

    def pack_halves(self, result: Register, low: Register, high: Register) -> None:
        raise NotImplementedError

    def load_unaligned(self, result: Register, pointer: Register, offset: int) -> None:
        """A word at any address. `result` is not `pointer`."""
        raise NotImplementedError

    def add_halves(self, result: Register, left: Register, right: Register, subtracts: bool = False) -> None:
        raise NotImplementedError

    # What generators, and those spellings, build on.

    def emit(self, line: str, cycles: float = 1, size: int = 4) -> None:
        """`cycles` and `size` count only without a pipeline."""
        self.lines.append(line)
        if self.pipeline:
            self._unpriced.append(line)
        else:
            self.charge(cycles, size)

    def charge(self, cycles: float, size: int = 0) -> None:
        self.cycles += cycles * self._runs
        self.straight += cycles
        self.size += size

    def charge_branch(self, taken: float) -> None:
        """For one that is taken that share of the time."""
        if self.pipeline:
            self.charge(taken * self.pipeline.taken_branch + min(taken, 1 - taken) * self.pipeline.mispredicted_branch)

    def _price_lines(self) -> None:
        if self.pipeline and self._unpriced:
            self.charge(*time_and_size(self.pipeline, tuple(self._unpriced)))
            self._unpriced = []

    @property
    def free(self) -> int:
        return len(self.registers) - len(self._busy.intersection(self.registers))

    def take(self, count: int, pool: Sequence[Register] = ()) -> list[Register]:
        taken = [register for register in pool or self.registers if register not in self._busy][:count]
        if len(taken) < count:
            raise OutOfRegisters
        self._busy.update(taken)
        self.used.update(taken)
        return taken

    def release(self, *registers: Register) -> None:
        for register in registers:
            self._busy.remove(register)
            self.ahead.pop(register, None)

    @contextmanager
    def borrow(self, count: int) -> Iterator[list[Register]]:
        registers = self.take(count)
        yield registers
        self.release(*registers)

    @contextmanager
    def unparked(self, register: Register) -> Iterator[Register]:
        """Its value where any word can use it. Changes may be lost."""
        with self.borrow(register in self.parking) as copy:
            if copy:
                self.move(copy[0], register)
            yield copy[0] if copy else register

    def advance(self, pointer: Register, count: int) -> None:
        self.ahead[pointer] = self.ahead.get(pointer, 0) + count

    def settle(self, pointer: Register, ahead: int = 0) -> None:
        """Brings the register itself to `ahead` bytes behind where it has been advanced to."""
        owed = self.ahead.pop(pointer, 0) - ahead
        if owed:
            self.compute("add", pointer, pointer, owed)
        self.ahead[pointer] = ahead

    def settle_if_far(self, pointer: Register, reach: int = 0) -> None:
        """Before several loads, which would each have to make up for it."""
        if not 0 <= self.ahead.get(pointer, 0) <= (reach or self.reach):
            self.settle(pointer)

    def variable(self, register: Register, held: bool) -> Local:
        """Takes over `register`."""
        if held:
            return Local(register)
        self.frame_bytes += 4
        self.store(register, self.frame, self.frame_bytes - 4, I32)
        self.release(register)
        return Local(None, self.frame_bytes - 4)

    def taken_back(self, variable: Local) -> Register:
        """Its value in a register, which the caller then owns."""
        register = variable.register or self.take(1)[0]
        if not variable.register:
            self.load(register, self.frame, variable.slot, I32)
        return register

    def call_slots(self, count: int) -> int:
        """Adjacent slots, which all calls share."""
        if self._call_slots is None:
            self._call_slots, self.frame_bytes = self.frame_bytes, self.frame_bytes + 4 * count
        return self._call_slots

    @contextmanager
    def aside(self) -> Iterator[None]:
        self.lines, self.asides = self.asides, self.lines
        yield
        self.lines, self.asides = self.asides, self.lines

    @contextmanager
    def opened(self, variable: Local, changes: bool = False) -> Iterator[Register]:
        if variable.register:
            yield variable.register
            return
        with self.borrow(1) as (register,):
            self.load(register, self.frame, variable.slot, I32)
            yield register
            if changes:
                self.settle(register)
                self.store(register, self.frame, variable.slot, I32)

    def new_label(self) -> int:
        self._labels += 1
        return self._labels

    def place(self, label: int) -> None:
        self.emit(f"{label}:", 0, 0)

    @contextmanager
    def sometimes(self, share: float) -> Iterator[None]:
        """Prices what is printed meanwhile as running that share of the time."""
        self._price_lines()
        before, self._runs = self._runs, self._runs * share
        yield
        self._price_lines()
        self._runs = before

    def times(self, count: int, held: bool = True, unrolled: bool = False) -> Iterator[Local | None]:
        """What the body of a `for` over this prints, runs `count` times. `held` keeps the counter in a register.

        It yields the counter, which goes down to 1.
        """
        if unrolled or count <= 1:
            yield from [None] * count
            return
        for pointer in [
            each for each, ahead in self.ahead.items() if not -self.reach // 32 <= ahead <= self.reach // 8
        ]:
            self.settle(pointer)
        (register,) = self.take(1)
        self.move(register, count)
        counter, label, ahead = self.variable(register, held), self.new_label(), dict(self.ahead)
        self.place(label)
        with self.sometimes(count):
            start, straight = self.size, self.straight
            yield counter
            for pointer in list(self.ahead | ahead):
                self.settle(pointer, ahead.get(pointer, 0))
            with self.opened(counter, changes=True) as register:
                self.count_down(register)
            self._price_lines()
            self.repeat(register, label, self.size - start)
            self.charge_branch(1 - 1 / count)
        self.cycles += self._runs * (count - 1) * self.flash.loop_waits(self.size - start, self.straight - straight)
        if held:
            self.release(register)

    def function(self, stem: str, comment: str, parameters: Sequence[str], result: str = "void") -> Function:
        self._price_lines()
        before, after = self.enclose()
        if self.pipeline:
            self.charge(*time_and_size(self.pipeline, (*before, *after)))
            self.charge(2 * self.pipeline.taken_branch)

        def helper() -> Helper:
            body = self.lines
            if self.pipeline and self.pipeline.reorders:
                body = [each.text for each in scheduled(self.pipeline, body, THOROUGH)]
            lines = self.listing([*before, *body, *after, *self.asides])
            spelled = (self.macros[line][0] if line in self.macros else f'"{line}\\n"' for line in lines)
            text = "".join(f"\n        {line}" for line in spelled)
            source = _FUNCTION.format(comment=comment, result=result, parameters=", ".join(parameters), text=text)
            return Helper.unique(
                stem, source, [*(macro for _, macro in self.macros.values()), *self.calls], self.cycles
            )

        return Function(helper, self.cycles, self.size, self.straight)


Machine: TypeAlias = type[Assembler]
