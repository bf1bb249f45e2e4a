"""Prints scalar expressions as portable C, free of undefined behaviour and of libm."""

from __future__ import annotations

import hashlib
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from nncore.ir import DType
from nncore.ir.types import BOOL, F32, I32, I64, arithmetic_type, is_float, limits
from nncore.kernels import elementary, narrow_types
from nncore.kernels import scalar_helpers as helpers
from nncore.kernels.c_text import array_definition, c_type, carrier, number
from nncore.kernels.narrow_types import is_narrow
from nncore.ops import Scalar
from nncore.ops.scalar import argument
from nncore.target import Helper

_ARITHMETIC = {"add": "+", "sub": "-", "mul": "*"}
_BITWISE = {"and": "&", "or": "|", "xor": "^"}
_LONGEST_LINE = 70


class Template(NamedTuple):
    """The detail of a `template`, which only kernels make: C in which `{0}`, `{1}`, ... are its operands."""

    text: str
    needs: tuple[Helper, ...] = ()
    points: bool = False
    """Like a `table`, it is a pointer to elements of its type."""


def is_pointer(part: Scalar) -> bool:
    return part.name == "table" or (part.name == "template" and part.detail.points)


class ScalarPrinter:
    """Prints the expressions of one C function. Pass `helpers`, which grows, to `Code`.

    lines, result = printer.statements(layer.epilogue, {layer.total.detail: "acc", 2: "in2[c]"})
    """

    def __init__(self) -> None:
        self._helpers: dict[Helper, None] = {}
        self._temporaries = 0

    @property
    def helpers(self) -> tuple[Helper, ...]:
        return tuple(self._helpers)

    def statements(self, expression: Scalar, arguments: Sequence[str] | Mapping[int, str]) -> tuple[list[str], str]:
        """Declarations, and then the C expression of the result. `arguments` are C operands, such as `in0[i]`."""
        parts = expression.walk()
        reads = Counter(operand for part in parts for operand in part.operands)
        lines: list[str] = []
        text: dict[Scalar, str] = {}
        for part in parts:
            if part.name == "argument":
                text[part] = arguments[part.detail]
            else:
                text[part] = self._spell(part, [text[operand] for operand in part.operands])
            named = part.name == "literal" or is_pointer(part) or part is expression or text[part].isidentifier()
            if not named and (reads[part] > 1 or len(text[part]) > _LONGEST_LINE):
                lines.append(f"const {c_type(part.dtype)} t{self._temporaries} = {text[part]};")
                text[part] = f"t{self._temporaries}"
                self._temporaries += 1
        return lines, text[expression]

    def assignment(self, target: str, expression: Scalar, arguments: Sequence[str] | Mapping[int, str]) -> list[str]:
        lines, result = self.statements(expression, arguments)
        return [*lines, f"{target} = {result};"]

    def constant(self, value: object, dtype: DType) -> str:
        """A C operand of type `c_type(dtype)` with this value, which may be infinite or NaN."""
        stored = np.asarray(value, dtype).view(carrier(dtype))
        if np.isfinite(stored):
            return number(stored[()], stored.dtype)
        word = np.dtype(f"u{dtype.itemsize}")
        return self._call(helpers.bitcast(word, dtype), [number(stored.view(word)[()], word)])

    def _call(self, helper: Helper, operands: Sequence[str]) -> str:
        self._helpers[helper] = None
        return f"{helper.name}({', '.join(operands)})"

    def _spell(self, part: Scalar, operands: list[str]) -> str:
        """Every result is a C operand: it needs no parentheses round it."""
        name, kind = part.name, c_type(part.dtype)
        match name:
            case "literal":
                return self.constant(part.value, part.dtype)
            case "cast":
                return self._cast(part.operands[0].dtype, part.dtype, operands[0])
            case "bitcast" if "f" in (carrier(part.dtype).kind, carrier(part.operands[0].dtype).kind):
                return self._call(helpers.bitcast(carrier(part.operands[0].dtype), carrier(part.dtype)), operands)
            case "bitcast":
                return f"({kind}){operands[0]}"
            case "select":
                return f"({operands[0]} ? {operands[1]} : {operands[2]})"
            case "rescale":
                product = f"(int64_t){operands[0]} * {operands[1]}"
                if part.dtype == I64:
                    product = f"(int64_t)((uint64_t){operands[0]} * (uint64_t){operands[1]})"
                return f"({kind}){self._call(helpers.rounding(part.detail), [product, operands[2]])}"
            case "template":
                self._helpers |= dict.fromkeys(part.detail.needs)
                return part.detail.text.format(*operands)
            case "table":
                return self._table(part)
            case "lookup":
                return self._lookup(part, operands[0])
        spelled = self._float_operator(part, operands) if is_float(part.dtype) else _integer_operator(part, operands)
        return spelled or self._call(helpers.operation(name, carrier(part.operands[0].dtype), len(operands)), operands)

    def _float_operator(self, part: Scalar, operands: list[str]) -> str | None:
        if (slot := _converted_fraction(part)) is not None:
            operands[slot] = self._call(helpers.APART, [operands[slot]])
        if part.name in _ARITHMETIC or part.name == "div":
            return f"({operands[0]} {_ARITHMETIC.get(part.name, '/')} {operands[1]})"
        if part.name == "fma":
            return f"({operands[0]} * {operands[1]} + {operands[2]})"
        if part.name == "neg":
            return f"(-{operands[0]})"
        if part.name in ("min", "max") and part.operands[1].name == "literal" and not np.isnan(part.operands[1].value):
            return self._call(
                helpers.operation("at_most" if part.name == "min" else "at_least", part.dtype, 2), operands
            )
        if part.name in elementary.APPROXIMATED or part.name in elementary.ROUNDINGS:
            return self._call(_elementary(part.name, part.dtype, len(operands)), operands)
        return None

    def _cast(self, source: DType, result: DType, operand: str) -> str:
        if is_narrow(source):
            wide = self._call(_widening(source), [operand])
            return self._cast(arithmetic_type(source), result, wide)
        if source == result:
            return operand
        if is_narrow(result):
            return self._call(_narrowing(source, result), [operand])
        if result == BOOL:
            return f"(uint8_t)({operand} != 0)"
        if is_float(source) and not is_float(result):
            return self._call(helpers.truncation(source, result), [operand])
        return f"({c_type(result)}){operand}"

    def _table(self, part: Scalar) -> str:
        name = f"nn_table_{hashlib.sha256(part.dtype.name.encode() + part.detail).hexdigest()[:8]}"
        definition, table = array_definition(name, part.table)
        self._helpers[Helper(name, definition)] = None
        return table

    def _lookup(self, part: Scalar, index: str) -> str:
        dtype, last = part.operands[0].dtype, len(part.table) - 1
        if is_narrow(dtype):
            index, dtype = self._cast(dtype, I32, index), I32
        if limits(dtype)[0] < 0:
            index = self._call(helpers.operation("max", dtype, 2), [index, "0"])
        if limits(dtype)[1] > last:
            index = self._call(helpers.operation("min", dtype, 2), [index, str(last)])
        return f"{self._table(part)}[{index}]"


def _converted_fraction(part: Scalar) -> int | None:
    """If this scales a converted integer by a power of two: which operand that is."""
    if part.name not in ("mul", "div") or part.dtype != F32:
        return None
    for slot, (value, scale) in enumerate([part.operands, part.operands[::-1]]):
        is_power = scale.name == "literal" and abs(math.frexp(scale.value)[0]) == 0.5
        if is_power and any(x.name == "cast" and not is_float(x.operands[0].dtype) for x in value.walk()):
            return slot
    return None


def _integer_operator(part: Scalar, operands: list[str]) -> str | None:
    kind, unsigned = c_type(part.dtype), helpers.unsigned_type(part.dtype)
    if part.name in _ARITHMETIC:
        return f"({kind})(({unsigned}){operands[0]} {_ARITHMETIC[part.name]} ({unsigned}){operands[1]})"
    if part.name in _BITWISE:
        return f"({kind})({operands[0]} {_BITWISE[part.name]} {operands[1]})"
    if part.name == "neg":
        return f"({kind})(0 - ({unsigned}){operands[0]})"
    if part.name == "not":
        return f"(uint8_t)({operands[0]} ^ 1)" if part.dtype == BOOL else f"({kind})~({unsigned}){operands[0]}"
    return None


def _function(name: str, expression: Scalar, dtypes: Sequence[DType]) -> Helper:
    printer, letters = ScalarPrinter(), "xy"[: len(dtypes)]
    lines, result = printer.statements(expression, letters)
    parameters = ", ".join(f"{c_type(dtype)} {letter}" for dtype, letter in zip(dtypes, letters, strict=True))
    body = "\n".join([*lines, f"return {result};"])
    return helpers.function(name, c_type(expression.dtype), parameters, body, printer.helpers)


@cache
def _elementary(name: str, dtype: DType, arity: int) -> Helper:
    arguments = tuple(argument(position, dtype) for position in range(arity))
    expression = elementary.definition(Scalar(name, dtype, arguments))(*arguments)
    return _function(f"{name}_{helpers.short_name(dtype)}", expression, [dtype] * arity)


@cache
def _widening(source: DType) -> Helper:
    return _function(f"from_{source.name}", narrow_types.widen(argument(0, source)), [source])


@cache
def _narrowing(source: DType, result: DType) -> Helper:
    return _function(f"{source.name}_to_{result.name}", narrow_types.narrow(argument(0, source), result), [source])
