"""A vocabulary written as a table."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from nncore.target.isa import LOAD_WORD, Instruction
from nncore.target.kernel import Helper


def spell(table: Mapping[str, str], *helpers: Helper, **details: Any) -> list[Instruction]:
    """Keys read `"add i32 i32"` or `"load i8* -> i32"`. Each instruction needs those `helpers` that its C calls."""
    instructions = []
    for signature, c in table.items():
        call, _, result = signature.partition(" -> ")
        name, *operands = call.split()
        needs = tuple(helper for helper in (LOAD_WORD, *helpers) if f"{helper.name}(" in c)
        instructions.append(Instruction(name, tuple(operands), c, result, needs=needs, **details))
    return instructions
