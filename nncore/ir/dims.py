"""Symbolic dimensions: integer polynomials over named sizes, floor divisions, minima and maxima.

Expressions are kept in one normal form, so `==` compares structure, and whatever reduces to a number is a plain
`int`. A named size lies between 1 and `LARGEST`, unless it has limits of its own, as a length that is given at run
time does. An order that those bounds do not decide raises `OpenDimension`.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, TypeAlias, TypeVar

import numpy as np

from nncore.errors import OpenDimension

LARGEST = 2**31 - 1
DATA_DEPENDENT = "#"
"""Starts the name of a size that the data decides. Such a size may also be 0."""
_MOST_TRIED = 2**21
"""Combinations of sizes."""


@dataclass(frozen=True)
class _Atom:
    """A factor that does not expand: a name, or `//`, `min` or `max` of two dimensions."""

    name: str
    operands: tuple[Dim, ...] = ()
    limits: tuple[int, int] | None = None

    @cached_property
    def text(self) -> str:
        if not self.operands:
            return self.name
        if self.name != "//":
            return f"{self.name}({self.operands[0]}, {self.operands[1]})"
        return " // ".join(f"({dim})" if set(str(dim)) & set(" *") else str(dim) for dim in self.operands)

    @cached_property
    def bounds(self) -> tuple[int, int]:
        if not self.operands:
            return self.limits or (int(not self.name.startswith(DATA_DEPENDENT)), LARGEST)
        left, right = map(bounds, self.operands)
        if self.name == "//" and right[0] <= 0 <= right[1]:
            reach = max(map(abs, left))
            return -reach, reach
        corners = [_FUNCTIONS[self.name](a, b) for a in left for b in right]
        return int(min(corners)), int(max(corners))


_Monomial: TypeAlias = tuple[_Atom, ...]


class Expr:
    """A dimension that is not a plain number. Build one with `symbol` and arithmetic."""

    __slots__ = ("_hash", "terms")

    def __init__(self, terms: dict[_Monomial, int]) -> None:
        self.terms = terms
        self._hash = hash(frozenset(terms.items()))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self.terms == other.terms

    def __add__(self, other: Dim) -> Dim:
        return _collect([*self.terms.items(), *_terms(other).items()])

    def __mul__(self, other: Dim) -> Dim:
        return _multiply(self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return _divide(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _divide(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other

    def __rmod__(self, other: Dim) -> Dim:
        return other - other // self * self

    def __lt__(self, other: Dim) -> bool:
        low, high = bounds(self - other)
        if low < 0 <= high:
            raise OpenDimension(symbols([self, other]))
        return high < 0

    def __le__(self, other: Dim) -> bool:
        return self < other + 1

    def __gt__(self, other: Dim) -> bool:
        return not self <= other

    def __ge__(self, other: Dim) -> bool:
        return not self < other

    def __index__(self) -> int:
        raise OpenDimension(symbols([self]))

    def __repr__(self) -> str:
        text = ""
        for atoms, factor in sorted(self.terms.items(), key=_print_order):
            bare = len(atoms) == 1 and (factor == 1 or (factor == -1 and text))
            parts = [f"({atom.text})" if atom.name == "//" and not bare else atom.text for atom in atoms]
            sign = (" - " if factor < 0 else " + ") if text else "-" * (factor < 0)
            text += sign + "*".join([str(abs(factor))] * (abs(factor) != 1 or not atoms) + parts)
        return text


Dim: TypeAlias = int | Expr
_Size = TypeVar("_Size", int, Dim)


def symbol(name: str, limits: tuple[int, int] | None = None) -> Expr:
    """The `limits` are inclusive."""
    return Expr({(_Atom(name, limits=limits),): 1})


def symbols(dims: Iterable[Dim]) -> set[str]:
    """The names that `dims` depend on."""
    return {atom.name for atom in _named_atoms(dims)}


def limited_symbols(dims: Iterable[Dim]) -> dict[str, tuple[int, int]]:
    """Those of them that have limits, with these."""
    return {atom.name: atom.limits for atom in _named_atoms(dims) if atom.limits}


def refuse_lengths(dims: Iterable[Dim]) -> None:
    """For code that only stands in while a size is open, until the model is imported with a number for it."""
    if names := limited_symbols(dims):
        raise OpenDimension(names)


def _named_atoms(dims: Iterable[Dim]) -> set[_Atom]:
    atoms = {atom for dim in dims if isinstance(dim, Expr) for monomial in dim.terms for atom in monomial}
    return {named for atom in atoms for named in (_named_atoms(atom.operands) if atom.operands else [atom])}


def substitute(dim: Dim, sizes: Mapping[str, Dim]) -> Dim:
    every = {atom.name: sizes.get(atom.name, symbol(atom.name, atom.limits)) for atom in _named_atoms([dim])}
    return evaluate(dim, every, lambda name, a, b: _FUNCTIONS[name](a, b))


def evaluate(dim: Dim, sizes: Mapping[str, Any], function: Callable[[str, Any, Any], Any]) -> Any:
    """`dim` in another arithmetic, in which `function(name, a, b)` gives `//`, `min` and `max`."""

    def factor_of(atom: _Atom) -> Any:
        operands = [evaluate(operand, sizes, function) for operand in atom.operands]
        return function(atom.name, *operands) if operands else sizes[atom.name]

    return sum(factor * product(map(factor_of, atoms)) for atoms, factor in _terms(dim).items())


def tabulate(dim: Dim, sizes: Mapping[str, Any]) -> Any:
    """`dim` for arrays of sizes. A division by zero gives 0."""
    with np.errstate(all="ignore"):
        return evaluate(dim, sizes, lambda name, a, b: _ON_ARRAYS[name](a, b))


@lru_cache(maxsize=4096)
def _tried_bounds(dim: Expr) -> tuple[int, int] | None:
    """Exact ones, from every combination of sizes, if those are few."""
    limits = limited_symbols([dim])
    if len(limits) < len(symbols([dim])) or math.prod(b - a + 1 for a, b in limits.values()) > _MOST_TRIED:
        return None
    grid = np.ix_(*(np.arange(least, most + 1, dtype=np.int64) for least, most in limits.values()))
    values = tabulate(dim, dict(zip(limits, grid, strict=True)))
    return int(values.min()), int(values.max())


def bounds(dim: Dim) -> tuple[int, int]:
    """Inclusive limits that hold for any sizes. They may be loose."""
    is_piecewise = isinstance(dim, Expr) and any(atom.operands for atoms in dim.terms for atom in atoms)
    if is_piecewise and (tried := _tried_bounds(dim)):
        return tried
    low = high = 0
    for atoms, factor in _terms(dim).items():
        least = most = factor
        for atom in atoms:
            corners = [a * b for a in (least, most) for b in atom.bounds]
            least, most = min(corners), max(corners)
        low, high = low + least, high + most
    return low, high


def dim_to_json(dim: Dim) -> Any:
    """A number, or a list of terms: each a factor, and then its atoms as `[name, limits, *operands]`."""
    if not isinstance(dim, Expr):
        return dim
    return [
        [factor, *([atom.name, atom.limits, *map(dim_to_json, atom.operands)] for atom in atoms)]
        for atoms, factor in dim.terms.items()
    ]


def dim_from_json(data: Any) -> Dim:
    def atom(name: str, limits: Any, *operands: Any) -> _Atom:
        return _Atom(name, tuple(map(dim_from_json, operands)), limits and tuple(limits))

    if isinstance(data, int):
        return data
    return Expr({tuple(atom(*each) for each in atoms): factor for factor, *atoms in data})


def product(dims: Iterable[Dim]) -> Dim:
    total: Dim = 1
    for dim in dims:
        total = total * dim
    return total


def ceil_div(dim: _Size, divisor: _Size) -> _Size:
    return (dim + divisor - 1) // divisor


def round_up(number: int, unit: int) -> int:
    return -(-number // unit) * unit


def minimum(a: Dim, b: Dim) -> Dim:
    return _extreme("min", a, b, a, b)


def maximum(a: Dim, b: Dim) -> Dim:
    return _extreme("max", a, b, b, a)


def _extreme(name: str, a: Dim, b: Dim, if_less: Dim, if_more: Dim) -> Dim:
    low, high = bounds(a - b)
    if high <= 0:
        return if_less
    if low >= 0:
        return if_more
    return Expr({(_Atom(name, tuple(sorted((a, b), key=str))),): 1})


def _terms(dim: Dim) -> dict[_Monomial, int]:
    return dim.terms if isinstance(dim, Expr) else {(): operator.index(dim)}


def _print_order(term: tuple[_Monomial, int]) -> tuple[bool, int, list[str]]:
    atoms, factor = term
    return factor < 0, -len(atoms), [atom.text for atom in atoms]


def _collect(terms: Iterable[tuple[_Monomial, int]]) -> Dim:
    total: dict[_Monomial, int] = {}
    for atoms, factor in terms:
        total[atoms] = total.get(atoms, 0) + factor
    total = {atoms: factor for atoms, factor in total.items() if factor}
    return Expr(total) if any(total) else total.get((), 0)


@lru_cache(maxsize=4096)
def _multiply(first: Expr, second: Dim) -> Dim:
    return _collect(
        (tuple(sorted(left + right, key=lambda atom: atom.text)), a * b)
        for left, a in first.terms.items()
        for right, b in _terms(second).items()
    )


@lru_cache(maxsize=4096)
def _divide(dividend: Dim, divisor: Dim) -> Dim:
    if isinstance(divisor, Expr):
        exact = _exact_quotient(dividend, divisor)
        return Expr({(_Atom("//", (dividend, divisor)),): 1}) if exact is None else exact
    if divisor < 0:
        return -dividend // -divisor
    terms = _terms(dividend).items()
    whole = _collect((atoms, factor // divisor) for atoms, factor in terms)
    rest = _collect((atoms, factor % divisor) for atoms, factor in terms)
    if not isinstance(rest, Expr):
        return whole
    common = math.gcd(divisor, *(factor for atoms, factor in rest.terms.items() if atoms))
    if common > 1:
        return whole + _collect((atoms, factor // common) for atoms, factor in rest.terms.items()) // (
            divisor // common
        )
    for atoms, factor in rest.terms.items():
        # (a // m + b) // n == (a + b*m) // (m*n), which keeps a chain of strided layers to one division.
        if factor == 1 and len(atoms) == 1 and atoms[0].name == "//":
            inner, first = atoms[0].operands
            if isinstance(first, int):
                return whole + (inner + (rest - Expr({atoms: 1})) * first) // (first * divisor)
    return whole + Expr({(_Atom("//", (rest, int(divisor))),): 1})


def _exact_quotient(dividend: Dim, divisor: Expr) -> Dim | None:
    """Polynomial long division, or None if it leaves a remainder."""

    def leading(dim: Dim) -> tuple[_Monomial, int]:
        return min(_terms(dim).items(), key=lambda term: _print_order(term)[1:])

    lead_atoms, lead_factor = leading(divisor)
    quotient: Dim = 0
    while dividend != 0:
        atoms, factor = leading(dividend)
        if factor % lead_factor or any(atoms.count(atom) < lead_atoms.count(atom) for atom in lead_atoms):
            return None
        left = list(atoms)
        for atom in lead_atoms:
            left.remove(atom)
        step = _collect([(tuple(left), factor // lead_factor)])
        quotient, dividend = quotient + step, dividend - step * divisor
    return quotient


_FUNCTIONS: dict[str, Callable[[Dim, Dim], Dim]] = {"//": operator.floordiv, "min": minimum, "max": maximum}
_ON_ARRAYS = {"//": np.floor_divide, "min": np.minimum, "max": np.maximum}
