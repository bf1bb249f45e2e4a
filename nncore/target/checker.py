"""Which element types a target computes on."""

from __future__ import annotations

from dataclasses import dataclass

from nncore.ir import DType
from nncore.ops import Op


@dataclass(frozen=True)
class Signature:
    inputs: tuple[DType, ...]
    output: DType

    def __str__(self) -> str:
        return f"({', '.join(dtype.name for dtype in self.inputs)}) -> {self.output.name}"


@dataclass(frozen=True)
class TypeChecker:
    """The signatures of some ops, best first. A node takes the first that its values fit without loss."""

    ops: tuple[type[Op], ...]
    signatures: tuple[Signature, ...]
    exhaustive: bool = False
    """A node that fits none is refused. Otherwise it keeps its types, and may end up in the plain loop nest."""
