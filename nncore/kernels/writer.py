"""Writes the C of one layer in the words of an instruction set."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from nncore.ir import Array, DType
from nncore.ir.dims import ceil_div
from nncore.ir.types import BOOL, F32, I32, U8
from nncore.kernels.c_text import c_type, number, share_bounds
from nncore.kernels.choice import Unfit
from nncore.kernels.index import Int, bracketed, named, smaller
from nncore.kernels.scalar_c import ScalarPrinter
from nncore.ops import Scalar
from nncore.target import Code, Context, Helper
from nncore.target.isa import Isa
from nncore.target.words import Lane, type_name

CACHE_LINE = 64
_LEAST_SHARED_WORK = 300_000


class Vector(NamedTuple):
    text: str
    type: str


class Pointer(NamedTuple):
    base: str
    dtype: DType
    offset: Int = 0

    def __add__(self, offset: Int) -> Pointer:  # type: ignore[override]
        return Pointer(self.base, self.dtype, self.offset + offset)

    def __str__(self) -> str:
        return self.base if self.offset == 0 else f"{self.base} + {bracketed(self.offset)}"

    @property
    def text(self) -> str:
        return self.base if self.offset == 0 else f"({self})"

    @property
    def type(self) -> str:
        return pointer_type(self.dtype)

    @property
    def element(self) -> str:
        return f"{self.base}[{self.offset}]"


@cache
def pointer_type(dtype: DType) -> str:
    return type_name(U8 if dtype == BOOL else dtype) + "*"


def shares(context: Context, work: float) -> bool:
    """Whether to split a layer, which takes as long as so many products of floats do in a matrix product."""
    return context.shares(work, _LEAST_SHARED_WORK)


def count_of(value: Int) -> Vector:
    return Vector(bracketed(value), "int")


_DECLARATION = re.compile(r"\s*(?:const )?\w+ \*?(?:const )?(\w+) = ")


@lru_cache(maxsize=64)
def _without_unused(lines: tuple[str, ...]) -> str:
    """Drops the declarations that nothing reads, which compilers warn of."""
    kept: list[str] = []
    scopes: list[set[str]] = [set()]
    for line in reversed(lines):
        declared = _DECLARATION.match(line)
        if declared and declared[1] not in scopes[-1]:
            continue
        if line.endswith("{"):
            inner = scopes.pop()
            scopes[-1] |= inner
        scopes[-1].update(re.findall(r"\w+", line))
        if declared:
            scopes[-1].discard(declared[1])
        if line.endswith("}"):
            scopes.append(set())
        kept.append(line)
    return "\n".join(reversed(kept))


class Writer:
    def __init__(self, isa: Isa, scratch_alignment: int = 8, loop_pragma: str = "") -> None:
        self.isa, self._loop_pragma = isa, loop_pragma
        self._scratch_unit = max(4 * isa.lanes, scratch_alignment)
        self.lanes = isa.lanes
        self._lines: list[str] = []
        self._depth = 0
        self._names: Counter[str] = Counter()
        self._variables: set[str] = set()
        self._constants: dict[str, Array] = {}
        self._tables: dict[tuple[str, DType, bytes], Pointer] = {}
        self._helpers: dict[Helper, None] = {}
        self._scratch = 0
        self._scalars = ScalarPrinter()

    def code(self, **fields: Any) -> Code:
        body = _without_unused(tuple(self._lines))
        helpers = [helper for helper in (*self._helpers, *self._scalars.helpers) if helper.name in body]
        return Code(body, self._constants, helpers, self._scratch, **fields)

    def line(self, text: str) -> None:
        self._lines += ["    " * self._depth + line for line in text.split("\n")]

    @contextmanager
    def block(self, head: str = "") -> Iterator[None]:
        self.line(f"{head} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    @contextmanager
    def loop(self, name: str, start: Int, stop: Int, step: int = 1) -> Iterator[Int]:
        """A loop that is known to run once is left out."""
        length = stop - start
        name = self._fresh(name) if name in self._variables else name
        self._names[name] = self._names[name] or 1  # so that no variable inside hides it
        if isinstance(length, int) and 0 < length <= step:
            yield start
        else:
            if self._loop_pragma:
                self.line(self._loop_pragma)
            with self.block(
                f"for (int {name} = {start}; {name} < {stop}; {name}{f' += {step}' if step > 1 else '++'})"
            ):
                yield named(name)

    def pieces(
        self, total: int, size: int, chosen: tuple[Int, Int] | None = None, name: str = "p"
    ) -> Iterator[tuple[Int, int]]:
        """Yields (first, count) inside a loop over the whole pieces, and then for a smaller last one."""
        whole, rest = divmod(total, size)
        first, last = chosen or (0, ceil_div(total, size))
        if whole:
            with self.loop(name, first, smaller(last, whole) if rest else last) as piece:
                yield piece * size, size
        if rest:
            with self.block("" if isinstance(last, int) else f"if ({first} <= {whole} && {whole} < {last})"):
                yield whole * size, rest

    def counter(self, name: str, start: Int) -> Int:
        """An integer that may change."""
        name = self._fresh(name)
        self.line(f"int {name} = {start};")
        return named(name)

    def element(self, name: str, source: Pointer) -> str:
        name = self._fresh(name)
        self.line(f"const {c_type(source.dtype)} {name} = {source.element};")
        return name

    def integer(self, name: str, value: Int) -> Int:
        """Gives a long expression a name."""
        if isinstance(value, int) or len(str(value)) < 12:
            return value
        name = self._fresh(name)
        self.line(f"const int {name} = {value};")
        return named(name)

    def share(self, units: int, split: bool, usual_parts: int = 0) -> tuple[Int, Int]:
        """This part's range of some units of work."""
        if not split:
            return 0, units
        for name, bound in zip(("first", "last"), share_bounds(units, usual_parts), strict=True):
            self.line(f"const int {name} = {bound};")
        return named("first"), named("last")

    def pointer(self, name: str, value: Pointer, writable: bool = False) -> Pointer:
        name = self._fresh(name)
        self.line(f"{'' if writable else 'const '}{c_type(value.dtype)} *{name} = {value};")
        return Pointer(name, value.dtype)

    def constant(self, name: str, array: Array) -> Pointer:
        """One name means one array."""
        self._constants[name] = np.ascontiguousarray(array)
        return Pointer(name, array.dtype)

    def table(self, stem: str, array: Array) -> Pointer:
        """A constant that is named by its order of appearance."""
        key = stem, array.dtype, array.tobytes()
        if key not in self._tables:
            self._tables[key] = self.constant(self._fresh(stem), array)
        return self._tables[key]

    def scratch(self, name: str, dtype: DType, size: int, at: int | None = None) -> Pointer:
        """Declares a buffer in the scratch memory, after the others or else `at` a byte within one."""
        start = self._scratch if at is None else at
        self.line(f"{c_type(dtype)} *const {name} = ({c_type(dtype)} *)(void *)(scratch + {start});")
        unit = self._scratch_unit
        self._scratch = max(self._scratch, start + ceil_div(size * dtype.itemsize, unit) * unit)
        return Pointer(name, dtype)

    def array(self, dtype: DType, size: int, zeroed: bool = False) -> Pointer:
        """Declares a small buffer on the stack."""
        name = self._fresh("buffer")
        self.line(f"{c_type(dtype)} {name}[{size}]{' = {0}' if zeroed else ''};")
        return Pointer(name, dtype)

    def copy(self, target: Pointer, source: Pointer, size: int) -> None:
        self.line(f"memcpy({target}, {source}, {size * source.dtype.itemsize});")

    def use(self, *helpers: Helper) -> None:
        self._helpers |= dict.fromkeys(helpers)

    def call(self, function: Helper | str, *arguments: object) -> None:
        self.line(f"{self.invocation(function, *arguments)};")

    def invocation(self, function: Helper | str, *arguments: object) -> str:
        if isinstance(function, Helper):
            self.use(function)
            function = function.name
        return f"{function}({', '.join(map(str, arguments))})"

    def scalar(self, expression: Scalar, arguments: Mapping[int, str]) -> str:
        """Writes one element of an expression in portable C, and returns its value."""
        statements, value = self._scalars.statements(expression, arguments)
        for statement in statements:
            self.line(statement)
        return value

    def spell(self, name: str, *operands: Vector | Pointer, result: str = "") -> Vector:
        instruction = self.isa.find(name, *[operand.type for operand in operands], result=result)
        if instruction is None:
            raise Unfit(f"{self.isa.name} has no {name}({', '.join(operand.type for operand in operands)})")
        self.use(*instruction.needs)
        return Vector(instruction.c.format(*[operand.text for operand in operands]), instruction.result)

    def word(self, name: str, *operands: Vector | Pointer, result: str = "") -> Vector:
        value = self.spell(name, *operands, result=result)
        if value.type == "void":
            self.line(f"{value.text};")
            return value
        return self.variable(value)

    def variable(self, value: Vector, name: str = "v") -> Vector:
        name = self._fresh(name)
        self.line(f"{self.isa.types[value.type]} {name} = {value.text};")
        return Vector(name, value.type)

    def update(self, total: Vector, name: str, *operands: Vector) -> None:
        self.line(f"{total.text} = {self.spell(name, total, *operands).text};")

    def splat(self, value: Any, result: str) -> Vector:
        if result != "f32":
            return self.word("splat", Vector(number(value, I32), "int"), result=result)
        return self.word("splat", Vector(self._scalars.constant(value, F32), "float"), result=result)

    def can_splat(self, result: str) -> bool:
        return self.isa.find("splat", "float" if result == "f32" else "int", result=result) is not None

    def can_load(self, dtype: DType, result: str, how: str = "load") -> bool:
        if self.isa.find(how, pointer_type(dtype), *["int"] * (how == "load_first"), result=result):
            return True
        if self.lanes == 1:
            return result in ("i32", "f32")
        return result == "f32" and bool(self.isa.find("to_float", "i32")) and self.can_load(dtype, "i32", how)

    def load(self, source: Pointer, result: str, count: int | None = None, how: str = "load") -> Vector:
        """Converts the elements to the result's type. With `count`, only so many are read."""
        if not self.isa.find(how, source.type, result=result):
            if self.lanes == 1:
                element = Scalar("argument", source.dtype, (), 0).cast(Lane.of(result).dtype)
                return self.variable(Vector(self.scalar(element, {0: source.element}), result))
            if result == "f32":
                return self.word("to_float", self.load(source, "i32", count, how))
        if count is not None and count < self.lanes:
            if self.isa.find("load_first", source.type, "int", result=result):
                return self.word("load_first", source, count_of(count), result=result)
            buffer = self.array(source.dtype, self.lanes, zeroed=True)
            self.copy(buffer, source, count)
            source = buffer
        return self.word(how, source, result=result)

    def store(self, target: Pointer, vectors: Sequence[Vector], count: int | None = None) -> None:
        """Stores the first `count` lanes of some vectors, as many at a time as the vocabulary allows."""
        count = len(vectors) * self.lanes if count is None else count
        while count >= self.lanes:
            types = [vector.type for vector in vectors]
            taken = max(n for n in range(1, count // self.lanes + 1) if n == 1 or self._stores(target, types[:n]))
            self.word("store", target, *vectors[:taken])
            target, vectors, count = target + taken * self.lanes, vectors[taken:], count - taken * self.lanes
        if count and self.isa.find("store_first", target.type, vectors[0].type, "int"):
            self.word("store_first", target, vectors[0], count_of(count))
        elif count:
            buffer = self.array(target.dtype, self.lanes)
            self.word("store", buffer, vectors[0])
            self.copy(target, buffer, count)

    def _stores(self, target: Pointer, types: Sequence[str]) -> bool:
        return self.isa.find("store", target.type, *types) is not None

    def _fresh(self, stem: str) -> str:
        self._names[stem] += 1
        name = stem if self._names[stem] == 1 and len(stem) > 1 else f"{stem}_{self._names[stem]}"
        self._variables.add(name)
        return name
