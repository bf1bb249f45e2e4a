"""The search over a kernel's candidates, and what their time, flash and scratch are worth."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from functools import lru_cache
from typing import Any, TypeVar, cast

from nncore.target import Code, Context, Declined, Goal, Kernel, Layer

Candidate = TypeVar("Candidate")
Result = TypeVar("Result")
Work = TypeVar("Work", bound=Callable[..., Any])
BYTE_PRICE: dict[Goal, float] = {"speed": 10, "ram": 10, "flash": 250}
"""How many cycles of a run one byte of flash is worth, as a rule. `Context.byte_price` is a product's own."""
_RAM_PRICE: dict[Goal, float] = {"speed": 0.4, "ram": 4, "flash": 1}
"""What share of its time a model must save, for each share by which its arena grows."""


class Unfit(Exception):
    """The layer is not of a kind that this generator writes, or this candidate does not fit the core."""


def scratch_factor(scratch: int, context: Context) -> float:
    """A layer's price grows by this for so many bytes of scratch, as far as they would enlarge the arena."""
    excess = max(scratch - context.spare_ram, 0)
    return 1 + excess * context.ram_price * _RAM_PRICE[context.goal]


def declining(name: str, ops: tuple[Any, ...], generate: Callable[[Layer, Context], Code | Declined]) -> Kernel:
    """A kernel whose generator may decline by raising `Unfit`."""

    def attempt(layer: Layer, context: Context) -> Code | Declined:
        try:
            return generate(layer, context)
        except Unfit as error:
            return Declined(str(error))

    return Kernel(name, ops, attempt)


def cheapest(candidates: Iterable[Candidate], cost: Callable[[Candidate], float]) -> Candidate:
    """The first of equals. `cost` may raise `Unfit`, which is passed on if no candidate is left."""
    priced, obstacle = [], Unfit("there is no candidate")
    for candidate in candidates:
        try:
            priced.append((cost(candidate), candidate))
        except Unfit as error:
            obstacle = error
    if not priced:
        raise obstacle
    return min(priced, key=lambda pair: pair[0])[1]


def refined(start: Candidate, cost: Callable[[Candidate], float], **choices: Iterable[Any]) -> Candidate:
    """Takes the cheapest value of each of these fields of a dataclass, one field after the other."""
    best: Any = start
    for name, values in choices.items():
        best = cheapest([best, *(replace(best, **{name: value}) for value in values)], cost)
    return best


def remembered(work: Work) -> Work:
    """Layers try the same candidates again and again. Unlike `lru_cache` alone, this keeps the arguments' types."""
    return cast(Work, lru_cache(maxsize=2048)(work))


def once(key: tuple[Any, ...], work: Callable[[], Result]) -> Result:
    """For work whose arguments are not hashable, or hold more than it depends on. `key` has all that it does."""
    found = _results_for(key)
    if not found:
        found.append(work())
    return found[0]


@lru_cache(maxsize=4096)
def _results_for(key: Hashable) -> list[Any]:
    return []


def searched_once(key: tuple[Any, ...], context: Context, search: Callable[[], Candidate]) -> Candidate:
    """Layers that differ only in their weights share a search. `key` has all that it depends on, but for prices."""
    prices = context.goal, context.byte_price, context.spare_ram, context.ram_price, context.longest_call
    return once((key, prices), search)
