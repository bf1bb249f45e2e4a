"""What `nncore run` makes of a model's outputs: a table with a row for each sample, or the likeliest classes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nncore.errors import UsageError
from nncore.formats.labels import is_index
from nncore.ir import Array, Port, Type
from nncore.ir.types import BOOL, U8, arithmetic_type

_TOP_CLASSES = 3


@dataclass(frozen=True)
class OutputColumn:
    """One output, for every sample."""

    port: Port
    arrays: Sequence[Array]

    @property
    def type(self) -> Type:
        return Type.of(self.arrays[0].dtype, self.arrays[0].shape)

    @cached_property
    def is_ragged(self) -> bool:
        return len({array.shape for array in self.arrays}) > 1

    @cached_property
    def rows(self) -> Array:
        wide = U8 if self.type.dtype == BOOL else arithmetic_type(self.type.dtype)
        return np.stack(self.arrays).reshape(len(self.arrays), -1).astype(wide)

    @property
    def has_scores(self) -> bool:
        """Whether each sample gives one number for each class."""
        size, names = self.arrays[0].size, self.port.labels
        return not self.is_ragged and (size == len(names) if names else size > 1 and size in self.type.shape)

    @property
    def tells_class(self) -> bool:
        return self.has_scores or bool(self.port.labels and is_index(self.port, self.type))

    @property
    def best(self) -> Array:
        return self.rows.argmax(1) if self.has_scores else self.rows[:, 0]

    def name_of(self, number: int) -> str:
        return self.port.labels[number] if 0 <= number < len(self.port.labels) else f"class {number}"

    def likeliest(self) -> Iterator[str]:
        """For each sample, with the real scores."""
        for row in self.rows:
            scores = (row.astype(float) - self.port.zero_point) * (self.port.scale or 1)
            best = np.argsort(-scores, kind="stable")[:_TOP_CLASSES]
            told = ", ".join(f"{self.name_of(number)} {scores[number]:.3g}" for number in best)
            yield told if self.has_scores else self.name_of(row[0])


def as_table(outputs: Sequence[OutputColumn], titles: Sequence[str]) -> list[tuple[str, Sequence[object]]]:
    """Each column after its heading. Every element of an output is one, as it is stored, and a named class one more."""
    table: list[tuple[str, Sequence[object]]] = [("sample", titles)] if titles else []
    for output in outputs:
        name, names = output.port.name, output.port.labels
        if output.is_ragged:
            raise UsageError(f"the shape of {name!r} differs between samples, so it makes no table; write an .npz file")
        if names and output.tells_class:
            table.append((f"{name} class", list(map(output.name_of, output.best))))
        size = output.rows.shape[1]
        parts = zip(names if len(names) == size else range(size), output.rows.T, strict=True)
        table += [(f"{name}[{part}]" if size > 1 else name, list(column)) for part, column in parts]
    return table
