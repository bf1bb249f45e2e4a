"""Cycle models from the instruction timing tables in Arm's technical reference manuals.

They assume memory without wait states, and take the middle of any range that a table gives. Arm publishes no such
table for the Cortex-M7, M33 or M55, so those get a count of instructions alone.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from nncore import api

_LOADS = ("ldr", "ldrb", "ldrh", "ldrsb", "ldrsh", "vldr")
_STORES = ("str", "strb", "strh")
_LISTS = ("ldm", "ldmdb", "stm", "stmdb", "push", "pop", "vldmia", "vldmdb", "vstmia", "vstmdb", "vpush", "vpop")
_EXTRA_TRANSFERS = {(2, 1): 1, (4, 1): 2, (4, 2): 1, (4, 3): 2}
"""The bus splits an unaligned access into aligned bytes and halfwords."""


def count_instructions(profile: api.Profile) -> api.Cost:
    return api.Cost(instructions=sum(block.runs * _length(block.code) for block in profile.blocks))


def _length(code: bytes) -> int:
    """A Thumb instruction is 32 bits wide if its first halfword starts with 0b11101, 0b11110 or 0b11111."""
    count = offset = 0
    while offset < len(code):
        offset += 4 if code[offset + 1] >> 3 >= 0b11101 else 2
        count += 1
    return count


@dataclass(frozen=True, eq=False)
class Timing:
    refill: int
    """What a taken branch adds."""
    cycles: Mapping[str, int] = field(default_factory=dict)
    """For each instruction that takes more than one. A list of registers takes one more than its words."""
    pipelined: bool = False
    """A single load or store overlaps a load just before it, and a store with an immediate offset takes one cycle."""

    def __call__(self, profile: api.Profile) -> api.Cost:
        cycles = sum(
            block.runs * _block_cycles(self, block.code) + block.jumps * self.refill for block in profile.blocks
        )
        cycles += sum(count * _EXTRA_TRANSFERS[kind] for kind, count in profile.unaligned.items())
        return api.Cost(count_instructions(profile).instructions, cycles)


@lru_cache(maxsize=65536)
def _block_cycles(timing: Timing, code: bytes) -> int:
    import capstone  # slow to import, and only needed once something has run

    decoder = capstone.Cs(capstone.CS_ARCH_ARM, capstone.CS_MODE_THUMB | capstone.CS_MODE_MCLASS)
    total, previous = 0, ""
    for instruction in decoder.disasm(code, 0):
        name, operands = instruction.insn_name(), instruction.op_str
        cycles = timing.cycles.get(name, 1)
        if name in _LISTS:
            registers = operands.partition("{")[2].split(", ")
            cycles = 1 + len(registers) + sum(register.startswith("d") for register in registers)
        elif timing.pipelined and name in (*_LOADS, *_STORES, "vstr"):
            offset = operands.partition("[")[2].partition("]")[0].partition(", ")[2]
            if previous in _LOADS or (name in _STORES and offset[:1] in ("", "#")):
                cycles = 1
        total, previous = total + cycles, name
    return total


_MEMORY = dict.fromkeys((*_LOADS, *_STORES), 2)
_THUMB2 = {**_MEMORY, "ldrd": 3, "strd": 3, "tbb": 2, "tbh": 2, "sdiv": 7, "udiv": 7}
_FPU = {
    **dict.fromkeys(("vmla", "vmls", "vnmla", "vnmls", "vfma", "vfms", "vfnma", "vfnms"), 3),
    "vstr": 2,
    "vdiv": 14,
    "vsqrt": 14,
}

CORTEX_M0PLUS = Timing(1, {**_MEMORY, "bl": 2})
"""With the one-cycle multiplier."""
CORTEX_M3 = Timing(2, {**_THUMB2, "mla": 2, "mls": 2, "smull": 4, "umull": 4, "smlal": 5, "umlal": 5}, pipelined=True)
CORTEX_M4 = Timing(2, {**_THUMB2, **_FPU}, pipelined=True)
