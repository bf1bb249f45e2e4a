"""An instruction set, as the vocabulary that kernel generators write in. `words.py` lists the words and types."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from nncore.target.kernel import Helper
from nncore.target.words import MEANINGS

_RESULTS = {
    **dict.fromkeys(["store", "store_first", "transpose"], "void"),
    **dict.fromkeys(["eq", "lt", "le"], "mask"),
    **dict.fromkeys(["truncate", "nearest"], "i32"),
    "to_float": "f32",
}


@dataclass(frozen=True)
class Instruction:
    """One word, for some types: a C expression in which `{0}`, `{1}`, ... are the operands.

    Operands have no side effects and need no brackets, so the expression may repeat them.
    """

    name: str
    operands: tuple[str, ...]
    c: str
    result: str = ""
    """By default what the word implies, or else the first operand's type."""
    means: Callable[..., Any] | None = None
    """What the chip's manual says, in numpy. Tests hold both it and the C to the meaning of the word."""
    needs: tuple[Helper, ...] = ()
    temporaries: int = 0
    """Registers that it uses besides its operands and result."""
    length: int = 1
    """Of a `dot` or a `rounding_high`: how many machine instructions it takes."""
    pair_limit: int | None = None
    """Of a `dot` that saturates: it is right only while no pair of neighbouring products has a larger sum."""

    def __post_init__(self) -> None:
        if self.name not in MEANINGS:
            raise ValueError(f"{self.name!r} is not a word; the words are {', '.join(MEANINGS)}")
        if not self.result:
            object.__setattr__(self, "result", _RESULTS.get(self.name) or self.operands[self.name == "select"])

    def __str__(self) -> str:
        return f"{self.name}({', '.join(self.operands)}) -> {self.result}"


@dataclass(frozen=True, eq=False)
class Isa:
    """A generator that misses a word does without it, falls back to one lane, or declines."""

    name: str
    lanes: int
    registers: int
    """How many vectors a kernel may keep in registers."""
    types: Mapping[str, str]
    """The C spelling of each type. Vectors are only ever plain variables, so they may be sizeless."""
    instructions: tuple[Instruction, ...]
    spans: Mapping[str, float] = field(default_factory=dict)
    """The registers that a type takes, if not 1."""
    caches: tuple[int, int] = (32 * 1024, 256 * 1024)
    """The bytes of the two nearest data caches."""
    in_order: bool = False
    """A load takes the time of a product, rather than running beside it."""
    prefetch: str = ""
    """C that starts to bring the `uintptr_t` address `{0}`, which may be any, into the second cache."""
    memcpy: Helper | None = None
    memset: Helper | None = None
    """Faster than the library's, for staging inputs. This one may write up to `Inputs.overrun` bytes too many."""
    narrower: Isa | None = None
    """The same instructions on fewer lanes, for layers that would leave many idle."""

    def extended(self, *instructions: Instruction, **changes: Any) -> Isa:
        """With more instructions, which replace those of the same name and types. `types` are added too."""
        types = {**self.types, **changes.pop("types", {})}
        return dataclasses.replace(self, instructions=self.instructions + instructions, types=types, **changes)

    def find(self, name: str, *operands: str, result: str = "") -> Instruction | None:
        for instruction in self._by_operands.get((name, operands), {}).values():
            if result in ("", instruction.result):
                return instruction
        return None

    def __iter__(self) -> Iterator[Instruction]:
        """The instructions that have not been replaced."""
        return (instruction for by_result in self._by_operands.values() for instruction in by_result.values())

    def named(self, name: str) -> list[Instruction]:
        return self._by_name.get(name, [])

    @cached_property
    def _by_name(self) -> dict[str, list[Instruction]]:
        return {name: [each for each in self if each.name == name] for name in {each.name for each in self}}

    @cached_property
    def _by_operands(self) -> dict[tuple[str, tuple[str, ...]], dict[str, Instruction]]:
        table: dict[tuple[str, tuple[str, ...]], dict[str, Instruction]] = {}
        for instruction in self.instructions:
            table.setdefault((instruction.name, instruction.operands), {})[instruction.result] = instruction
        return table


LOAD_WORD = Helper(
    "nn_word_at",
    "static inline uint32_t nn_word_at(const void *p) { uint32_t word; memcpy(&word, p, 4); return word; }",
)
"""Reads four bytes at any alignment."""
_STORE_WORD = Helper("nn_put_word", "static inline void nn_put_word(void *p, uint32_t word) { memcpy(p, &word, 4); }")
FLOAT_CHOICES = {"min": "return a < b || a != a ? a : b;", "max": "return a > b || a != a ? a : b;"}
"""The bodies of C functions in which a NaN wins."""


def _scalar_instructions() -> Iterator[Instruction]:
    for name in ("load", "broadcast"):
        for element in ("i8", "u8", "i16", "u16", "i32"):
            yield Instruction(name, (f"{element}*",), "(int32_t)*{0}", "i32")
        yield Instruction(name, ("f32*",), "*{0}", "f32")
        for group in ("i8x4", "u8x4", "i16x2"):
            yield Instruction(name, (group.split("x")[0] + "*",), "nn_word_at({0})", group, needs=(LOAD_WORD,))
    for group in ("i8x4", "u8x4", "i16x2"):
        yield Instruction("store", (group.split("x")[0] + "*", group), "nn_put_word({0}, {1})", needs=(_STORE_WORD,))
    for lane, number in (("i32", "int"), ("f32", "float")):
        yield Instruction("splat", (number,), "{0}", lane)
        yield Instruction("store", (f"{lane}*", lane), "*{0} = {1}")
    for name, sign in (("max", ">"), ("min", "<")):
        yield Instruction(name, ("i32", "i32"), f"{{0}} {sign} {{1}} ? {{0}} : {{1}}")
        text = f"static inline float nn_{name}_lane(float a, float b) {{\n    {FLOAT_CHOICES[name]}\n}}"
        helper = Helper(f"nn_{name}_lane", text, compares=("a", "b"))
        yield Instruction(name, ("f32", "f32"), f"{helper.name}({{0}}, {{1}})", needs=(helper,))
    for name, sign in (("add", "+"), ("sub", "-"), ("mul", "*")):
        yield Instruction(name, ("i32", "i32"), f"(int32_t)((uint32_t){{0}} {sign} (uint32_t){{1}})")
        yield Instruction(name, ("f32", "f32"), f"{{0}} {sign} {{1}}")
    yield Instruction("dot", ("i32",) * 3, "(int32_t)((uint32_t){0} + (uint32_t){1} * (uint32_t){2})")
    yield Instruction("dot", ("f32",) * 3, "{0} + {1} * {2}")
    yield Instruction("shl", ("i32", "int"), "(int32_t)((uint32_t){0} << {1})")
    yield Instruction("shr", ("i32", "int"), "{0} >> {1}")
    yield Instruction("to_float", ("i32",), "(float){0}")


SCALAR = Isa(
    "scalar",
    lanes=1,
    registers=12,
    types={"i32": "int32_t", "f32": "float", "i8x4": "uint32_t", "u8x4": "uint32_t", "i16x2": "uint32_t"},
    instructions=tuple(_scalar_instructions()),
)
"""Portable C99. It can load groups of narrow integers into a 32-bit word, so one `dot` makes it a DSP."""


def widths_of(isa: Isa) -> list[Isa]:
    """It, and each narrower one."""
    return [isa, *(widths_of(isa.narrower) if isa.narrower else ())]
