"""Reads FlatBuffers tables by a one-line description of their fields, and trusts no offset or length in the file."""

from __future__ import annotations

import struct
from functools import cache
from typing import Any

import flatbuffers
import numpy as np
from flatbuffers import number_types

from nncore.errors import ModelError

_SCALARS = {
    "bool": number_types.BoolFlags,
    "int8": number_types.Int8Flags,
    "uint8": number_types.Uint8Flags,
    "int32": number_types.Int32Flags,
    "uint32": number_types.Uint32Flags,
    "uint64": number_types.Uint64Flags,
    "float32": number_types.Float32Flags,
}


def damaged(cause: str) -> ModelError:
    return ModelError(f"the file is truncated or damaged ({cause}); copy or export it again")


class Table:
    """A table whose fields are attributes, read on demand.

    `fields` lists them in the schema's order, as `name:kind` or `name:kind=default`; `_` skips one. A kind is a
    numpy type, `string` or `table`, or one of those in brackets for a vector. A nested table gets its own
    description through `having`. An absent vector is empty, and an absent table holds its defaults.
    """

    def __init__(self, data: bytes, position: int | None, fields: str = "") -> None:
        self._data, self._position, self._fields = data, position, _parse(fields)

    @staticmethod
    def root(data: bytes, fields: str) -> Table:
        return Table(data, int.from_bytes(data[:4], "little"), fields)

    def having(self, fields: str) -> Table:
        return Table(self._data, self._position, fields)

    def __bool__(self) -> bool:
        return self._position is not None

    def __getattr__(self, name: str) -> Any:
        if name not in self._fields:
            raise AttributeError(name)
        try:
            return self._read(*self._fields[name])
        except (struct.error, TypeError, ValueError):  # the library's three ways of meeting a bad offset
            raise damaged(f"its field {name!r} lies outside it") from None

    def _read(self, slot: int, kind: str, default: int) -> Any:
        table = flatbuffers.table.Table(self._data, self._position or 0)
        offset = table.Offset(4 + 2 * slot) if self else 0
        if kind in _SCALARS:
            flags = _SCALARS[kind]
            return table.Get(flags, table.Pos + offset) if offset else flags.py_type(default)
        if kind == "table":
            return Table(self._data, table.Indirect(table.Pos + offset) if offset else None)
        element = {"string": "uint8", "[table]": "uint32"}.get(kind, kind.strip("[]"))
        start, count = (table.Vector(offset), table.VectorLen(offset)) if offset else (0, 0)
        vector = np.frombuffer(self._data, element, count, start)
        if kind == "[table]":
            return [Table(self._data, start + 4 * index + step) for index, step in enumerate(vector.tolist())]
        return vector.tobytes().decode(errors="replace") if kind == "string" else vector


@cache
def _parse(fields: str) -> dict[str, tuple[int, str, int]]:
    parsed = {}
    for slot, field in enumerate(fields.split()):
        name, _, rest = field.partition(":")
        kind, _, default = rest.partition("=")
        parsed[name] = slot, kind, int(default or 0)
    return parsed
