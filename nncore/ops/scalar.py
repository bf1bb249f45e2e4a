"""Scalar expressions: what a `Map` computes for one element.

Besides the names in `scalar_table.OPERATIONS`, an expression is one of

| name | operands | detail |
|---|---|---|
| `argument` | | its position among the map's operands |
| `literal` | | its bytes; read `.value` |
| `cast`, `bitcast` | x | |
| `select` | condition, x, y | |
| `rescale` | x, multiplier, shift | a `Rounding` |
| `lookup` | index | the table's bytes; read `.table`. The index is clamped into it |
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

import numpy as np

from nncore.errors import ModelError
from nncore.ir.types import BOOL, I32, I64, Array, DType, arithmetic_type, is_float, is_integer, limits
from nncore.ops import scalar_table
from nncore.ops.scalar_table import OPERATIONS, Rounding

_MOST_KEPT_PARTS = 64
"""If every part of a long expression kept its own parts, that would take quadratic memory."""


def _binary(name: str, swapped: bool = False) -> Callable[[Scalar, Operand], Scalar]:
    return lambda self, other: apply(name, other, self) if swapped else apply(name, self, other)


class Scalar:
    """An immutable, typed expression. Equal expressions are one object, so `==` is identity: compare with `eq`.

    Operands of one operation must have one type; a plain number takes the type of the expression beside it.
    """

    __slots__ = ("__weakref__", "_arguments", "_below", "detail", "dtype", "name", "operands")
    __array_ufunc__ = None  # a numpy scalar on the left defers to the operators here
    name: str
    dtype: DType
    operands: tuple[Scalar, ...]
    detail: Any
    _arguments: frozenset[Scalar]
    _below: tuple[Scalar, ...] | None

    def __new__(cls, name: str, dtype: DType, operands: tuple[Scalar, ...] = (), detail: Any = None) -> Scalar:
        key = name, dtype, operands, detail
        self = _INTERNED.get(key)
        if self is None:
            self = _INTERNED[key] = super().__new__(cls)
            self.name, self.dtype, self.operands, self.detail = key
            self._arguments = frozenset().union(*[operand.arguments for operand in operands])
            self._below = None if operands else ()
        return self

    __add__, __radd__ = _binary("add"), _binary("add", True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", True)
    __truediv__, __rtruediv__ = _binary("div"), _binary("div", True)
    __floordiv__, __rfloordiv__ = _binary("floor_div"), _binary("floor_div", True)
    __mod__, __rmod__ = _binary("mod"), _binary("mod", True)
    __pow__, __rpow__ = _binary("pow"), _binary("pow", True)
    __and__, __rand__ = _binary("and"), _binary("and", True)
    __or__, __ror__ = _binary("or"), _binary("or", True)
    __xor__, __rxor__ = _binary("xor"), _binary("xor", True)
    __lshift__, __rlshift__ = _binary("shl"), _binary("shl", True)
    __rshift__, __rrshift__ = _binary("shr"), _binary("shr", True)
    __lt__, __gt__ = _binary("lt"), _binary("lt", True)
    __le__, __ge__ = _binary("le"), _binary("le", True)
    eq, min, max = _binary("eq"), _binary("min"), _binary("max")

    def __neg__(self) -> Scalar:
        return apply("neg", self)

    def __abs__(self) -> Scalar:
        return apply("abs", self)

    def __invert__(self) -> Scalar:
        return apply("not", self)

    def clamp(self, low: Operand, high: Operand) -> Scalar:
        return self.max(low).min(high)

    def cast(self, dtype: Any) -> Scalar:
        dtype = np.dtype(dtype)
        if dtype == self.dtype:
            return self
        if self.name == "literal":
            with np.errstate(all="ignore"):
                return literal(scalar_table.cast(np.asarray(self.value), dtype), dtype)
        return Scalar("cast", dtype, (self,))

    def saturate(self, dtype: Any) -> Scalar:
        """Clamps an integer to the limits of `dtype`, and casts it."""
        (low, high), (least, most) = limits(np.dtype(dtype)), limits(self.dtype)
        return self.clamp(max(low, least), min(high, most)).cast(dtype)

    def bitcast(self, dtype: Any) -> Scalar:
        dtype = np.dtype(dtype)
        if dtype.itemsize != self.dtype.itemsize:
            raise ModelError(f"cannot reinterpret {self.dtype} as {dtype}")
        return self if dtype == self.dtype else Scalar("bitcast", dtype, (self,))

    def rescale(self, multiplier: Operand, shift: Operand, rounding: Rounding) -> Scalar:
        """`round(self * multiplier / 2**shift)`, of this type (int32 or int64). The other two are int32."""
        operands = self, _typed(multiplier, I32), _typed(shift, I32)
        if self.dtype not in (I32, I64) or any(operand.dtype != I32 for operand in operands[1:]):
            raise ModelError(f"cannot rescale {', '.join(operand.dtype.name for operand in operands)}")
        return Scalar("rescale", self.dtype, operands, rounding)

    def lookup(self, table: Array) -> Scalar:
        """`table[self]`, for an integer counted from 0."""
        if not is_integer(self.dtype):
            raise ModelError(f"a table's index cannot be {self.dtype}")
        if not table.size:
            raise ModelError("a table has no entries")
        return Scalar("lookup", table.dtype, (self,), table.tobytes())

    @property
    def arguments(self) -> frozenset[Scalar]:
        return frozenset([self]) if self.name == "argument" else self._arguments

    @property
    def table(self) -> Array:
        return np.frombuffer(self.detail, self.dtype)

    @property
    def value(self) -> Any:
        return self.table[0]

    def walk(self) -> list[Scalar]:
        """Every distinct subexpression, operands first, ending with this one."""
        if self._below is not None:
            return [*self._below, self]
        done: dict[Scalar, None] = {}
        pending = [self]
        while pending:
            waiting = [operand for operand in pending[-1].operands if operand not in done]
            if waiting:
                pending += reversed(waiting)
            else:
                done[pending.pop()] = None
        parts = list(done)
        if len(parts) <= _MOST_KEPT_PARTS:
            self._below = tuple(parts[:-1])
        return parts

    def rewrite(self, change: Callable[[Scalar], Scalar]) -> Scalar:
        """Applies `change` to every subexpression, operands first. It must keep each one's type."""
        new: dict[Scalar, Scalar] = {}
        for part in self.walk():
            new[part] = change(Scalar(part.name, part.dtype, tuple(new[x] for x in part.operands), part.detail))
        return new[self]

    def substitute(self, arguments: Sequence[Scalar]) -> Scalar:
        return _substituted(self, tuple(arguments))

    def evaluate(self, *arguments: Array) -> Array:
        values: dict[Scalar, Array] = {}
        for part in self.walk():
            operands = (values[operand] for operand in part.operands)
            values[part] = np.asarray(arguments[part.detail]) if part.name == "argument" else part.step(*operands)
        return values[self]

    def step(self, *operands: Array) -> Array:
        """The outermost operation alone, on the values of its operands."""
        with np.errstate(all="ignore"):
            return np.asarray(self._meaning(operands)).astype(self.dtype, copy=False)

    def _meaning(self, operands: Sequence[Array]) -> Array:
        match self.name:
            case "literal":
                return self.value
            case "cast":
                return scalar_table.cast(operands[0], self.dtype)
            case "bitcast":
                return operands[0].view(self.dtype)
            case "select":
                return np.where(operands[0], operands[1], operands[2])
            case "rescale":
                return scalar_table.rescale(operands[0], operands[1], operands[2], self.detail)
            case "lookup":
                return self.table[np.clip(operands[0].astype(I64), 0, len(self.table) - 1)]
        return OPERATIONS[self.name].meaning(*operands)

    def __repr__(self) -> str:
        """Parts that are used twice get a name, so the text stays linear in the expression's size."""
        parts = self.walk()
        reads = [operand for part in parts for operand in part.operands]
        text: dict[Scalar, str] = {}
        named: list[str] = []
        for part in parts:
            text[part] = part._spell([text[operand] for operand in part.operands])
            if part.operands and reads.count(part) > 1:
                named.append(f"t{len(named)} = {text[part]}; ")
                text[part] = f"t{len(named) - 1}"
        return "".join(named) + text[self]

    def _spell(self, operands: list[str]) -> str:
        if not self.operands:
            return f"${self.detail}" if self.name == "argument" else str(self.value)
        if self.name == "rescale":
            operands = [*operands, self.detail.value]
        name = {"cast": self.dtype.name, "bitcast": f"as_{self.dtype.name}"}.get(self.name, self.name)
        return f"{name}({', '.join(operands)})"


Operand: TypeAlias = Scalar | int | float | np.generic
_INTERNED: WeakValueDictionary[tuple[Any, ...], Scalar] = WeakValueDictionary()


@lru_cache(maxsize=1024)
def _substituted(expression: Scalar, arguments: tuple[Scalar, ...]) -> Scalar:
    return expression.rewrite(lambda part: arguments[part.detail] if part.name == "argument" else part)


@cache
def argument(position: int, dtype: DType) -> Scalar:
    return Scalar("argument", dtype, (), position)


def literal(value: Any, dtype: Any) -> Scalar:
    dtype, array = np.dtype(dtype), np.asarray(value)
    if array.dtype != dtype:
        with np.errstate(all="ignore"):
            array = array.astype(dtype)
    return Scalar("literal", dtype, (), array.tobytes())


def _typed(operand: Operand, dtype: DType) -> Scalar:
    if isinstance(operand, Scalar):
        return operand
    return _number(operand if type(operand) is int else np.asarray(operand).item(), str(operand), dtype)


@lru_cache(maxsize=1024, typed=True)
def _number(operand: Any, spelling: str, dtype: DType) -> Scalar:
    """The spelling tells -0.0 from 0."""
    if not is_float(dtype) and not (limits(dtype)[0] <= operand <= limits(dtype)[1] and operand == int(operand)):
        raise ModelError(f"{operand} is not a value of {dtype}")
    return literal(operand, dtype)


def _alike(what: str, operands: Sequence[Operand]) -> tuple[Scalar, ...]:
    dtypes = [operand.dtype for operand in operands if type(operand) is Scalar]
    if not dtypes or dtypes.count(dtypes[0]) != len(dtypes):
        found = " and ".join(map(str, dict.fromkeys(dtypes))) or "none"
        raise ModelError(f"{what} needs operands of one type, but has {found}")
    return tuple(operands if len(dtypes) == len(operands) else [_typed(x, dtypes[0]) for x in operands])  # type: ignore[arg-type]


def apply(name: str, *operands: Operand) -> Scalar:
    """An operation of the table. A storage-only type is widened for it, and the result is narrowed again."""
    if len(operands) == 2 and type(a := operands[0]) is type(b := operands[1]) is Scalar and a.dtype is b.dtype:
        return _applied(name, operands)
    return _applied(name, _alike(name, operands))


@lru_cache(maxsize=4096)
def _applied(name: str, typed: tuple[Scalar, ...]) -> Scalar:
    operation, dtype = OPERATIONS[name], typed[0].dtype
    if ("b" if dtype == BOOL else "f" if is_float(dtype) else "i") not in operation.accepts:
        raise ModelError(f"{name} is not defined on {dtype}")
    wide = arithmetic_type(dtype)
    if wide == dtype:
        return Scalar(name, operation.result or dtype, typed)
    return apply(name, *(operand.cast(wide) for operand in typed)).cast(operation.result or dtype)


def select(condition: Scalar, if_true: Operand, if_false: Operand) -> Scalar:
    choices = _alike("select", (if_true, if_false))
    return Scalar("select", choices[0].dtype, (condition.cast(BOOL), *choices))


def tabulate(x: Scalar, function: Callable[[Array], Array]) -> Scalar:
    """Any function of one 8-bit integer, as a table indexed by its byte."""
    return x.bitcast(np.uint8).lookup(np.ascontiguousarray(function(np.arange(256, dtype=np.uint8).view(x.dtype))))
