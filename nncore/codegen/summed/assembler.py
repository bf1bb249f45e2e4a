"""The words that an `Assembler` needs besides its own, to sum vectors into general registers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from nncore.codegen.registers.assembler import Assembler, Register
from nncore.ir import DType


class SummingAssembler(Assembler):
    """`registers` leaves out the `sums`, but for those that bring arguments."""

    sums: ClassVar[tuple[Register, ...]]
    """Where a dot product can land, in the order in which they are loaded and stored together."""
    vectors: ClassVar[tuple[Register, ...]]
    vector_bytes: ClassVar[int]

    def load_vector(self, result: Register, pointer: Register, dtype: DType, lanes: int, step: int) -> None:
        """Widens so many elements to fill the vector, and advances the pointer by `step` bytes."""
        raise NotImplementedError

    def splat(self, result: Register, byte: int, lanes: int) -> None:
        raise NotImplementedError

    def subtract_vector(self, result: Register, subtrahend: Register, lanes: int) -> None:
        raise NotImplementedError

    def dot_across(self, total: Register, left: Register, right: Register, lanes: int) -> None:
        """Adds the products of all the signed lanes to `total`."""
        raise NotImplementedError

    def load_sums(self, sums: Sequence[Register], pointer: Register) -> None:
        """And advances the pointer past them, as `store_sums` does."""
        raise NotImplementedError

    def store_sums(self, sums: Sequence[Register], pointer: Register) -> None:
        raise NotImplementedError
