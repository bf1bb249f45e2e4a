"""What a printed function costs."""

from __future__ import annotations

from collections.abc import Callable

from nncore.ir.dims import ceil_div
from nncore.kernels.driver import Blocking
from nncore.kernels.registers.assembler import Function, Machine, OutOfRegisters

HELD = range(6)
"""Holding one more variable in a register may starve the inner loop, so each count is tried."""
COPY_CYCLES = 0.9
"""For each byte that `COPY_WORDS` moves."""
_BYTE_COPY_CYCLES, _LINE_CYCLES = 3, 50
_CALL_CYCLES, _CALL_BYTES = 10, 40
"""Of the C round a call."""


def price(function: Function, calls: float, byte_price: float) -> float:
    return function.cycles * calls + function.size * byte_price


def loop_price(machine: Machine, turns: float, byte_price: float, *calls: tuple[Function, float]) -> float:
    """Of a loop in C, each turn of which calls these functions so many times. Together they may not fit the cache."""
    size = sum(function.size + _CALL_BYTES for function, _ in calls)
    straight = sum(function.straight + _CALL_CYCLES for function, _ in calls)
    total = sum(price(function, turns * count, byte_price) + _CALL_CYCLES * turns * count for function, count in calls)
    again = sum((count - 1) * machine.flash.loop_waits(function.size, function.straight) for function, count in calls)
    return total + turns * (machine.flash.loop_waits(size, straight) + again)


def staging_cycles(blocking: Blocking) -> float:
    """An estimate, since the C compiler writes that code."""
    inputs, geometry = blocking.inputs, blocking.inputs.geometry
    per_byte = COPY_CYCLES if inputs.staging.by_words else _BYTE_COPY_CYCLES
    if inputs.method == "band":
        copies, size = ceil_div(geometry.pixels, blocking.band_size), blocking.staged_size
        lines = size // inputs.strides[-2] if len(geometry.axes) > 1 else 1
    elif inputs.method == "patches":
        copies, size = geometry.pixels * inputs.groups, inputs.reads.size
        lines = geometry.taps // (geometry.axes[-1].size if geometry.axes[-1].dilation == inputs.groups == 1 else 1)
    else:
        return 0
    return geometry.images * copies * (size * inputs.dtype.itemsize * per_byte + lines * _LINE_CYCLES)


def holding(printer: Callable[[int], Function], most: int) -> Function:
    """`printer` keeps that many of its variables in registers: `most`, or as many as fit."""
    try:
        return printer(most)
    except OutOfRegisters:
        if most == 0:
            raise
        return holding(printer, most - 1)
