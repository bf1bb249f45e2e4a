"""Picks among candidates by their printed cycles and bytes."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeVar

from nncore.codegen.registers.assembler import Function, OutOfRegisters
from nncore.target import Goal

Candidate = TypeVar("Candidate")
BYTE_PRICE: dict[Goal, float] = {"speed": 6, "ram": 6, "flash": 250}
"""How many cycles of a run one byte of flash is worth."""
MOST_HELD = 5


def price(function: Function, calls: float, goal: Goal) -> float:
    return function.cycles * calls + function.size * BYTE_PRICE[goal]


def cheapest(candidates: Iterable[Candidate], cost: Callable[[Candidate], float]) -> Candidate:
    """Of those that fit the registers. Raises `OutOfRegisters` if none does."""
    priced = []
    for candidate in candidates:
        try:
            priced.append((cost(candidate), candidate))
        except OutOfRegisters:
            continue
    if not priced:
        raise OutOfRegisters
    return min(priced, key=lambda pair: pair[0])[1]


def holding_most(printer: Callable[[int], Function]) -> Function:
    """`printer` keeps that many of its variables in registers. Holding one more may starve the inner loop."""
    best = printer(0)
    for held in range(1, MOST_HELD + 1):
        try:
            best = min(best, printer(held), key=lambda function: function.cycles)
        except OutOfRegisters:
            break
    return best
