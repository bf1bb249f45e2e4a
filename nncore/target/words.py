"""The words that kernel generators write in, each with its meaning in numpy.

A vector has `Isa.lanes` lanes. These are the types of operands and results:

| type | holds |
|---|---|
| `i32`, `f32` | a number in each lane |
| `mask` | a truth in each lane |
| `i16`, `i16x2`, `i8x4`, `u8x4`, ... | in each lane, that many narrow integers; arrays are `[lanes, count]` |
| the same with `p` | planar: in memory the first member of every lane comes first, then the second |
| the same with `w` | planar by words: the first four bytes of every lane come first, then the next four |
| the same with `s`, and `f32s` | shared: one group for all lanes, as when an instruction takes a scalar |
| `i8*`, `f16*`, ... | a pointer, aligned for one element |
| `int`, `float` | a C number. The count of a shift, a `load_first` or a `store_first` is a literal |

Integers wrap. A word that takes a pointer means what happens to the elements on their way in or out.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from nncore.ir import Array, DType
from nncore.ir.types import F16, F32, F64, I32, I64
from nncore.ops.scalar_table import OPERATIONS


class Lane(NamedTuple):
    """What a type's name says."""

    dtype: DType
    members: int
    planar: bool
    shared: bool
    piece: int
    """How many members of one lane are neighbours in memory."""

    @staticmethod
    @cache
    def of(name: str) -> Lane:
        found = re.fullmatch(r"([iuf])(8|16|32|64)(?:x(\d+))?([pws*]?)", name)
        if not found:
            raise ValueError(f"{name!r} is not the name of a type that holds numbers")
        kind, bits, members, suffix = found.groups()
        count = int(members or 1)
        piece = {"p": 1, "w": 32 // int(bits)}.get(suffix, count)
        return Lane(np.dtype(f"{kind}{int(bits) // 8}"), count, suffix in ("p", "w"), suffix == "s", piece)


def type_name(dtype: DType) -> str:
    """`i8` for int8, and so on. A type that no word takes keeps numpy's name."""
    return f"{dtype.kind}{8 * dtype.itemsize}" if dtype.kind in "iuf" and dtype.isbuiltin == 1 else dtype.name


def _dot(total: Array, x: Array, w: Array) -> Array:
    wide = F64 if total.dtype == F32 else I64
    return total + (x.astype(wide) * w.astype(wide)).reshape(len(total), -1).sum(1)


def _matrix_dot(half: int, total: Array, first: Array, second: Array, w: Array) -> Array:
    rows = np.stack([first, second]).reshape(2, -1, w.shape[-1])[:, 0].astype(I64)
    return total + (rows @ np.split(w, 2)[half].T.astype(I64)).ravel()


def _halves(half: int, a: Array, b: Array) -> Array:
    return np.concatenate([np.split(a, 2)[half], np.split(b, 2)[half]])


def _product(a: Array, b: Array) -> Array:
    return a.astype(I64) * b.astype(I64)


def _same(x: Array) -> Array:
    return x


_AS_FOR_SCALARS = "add sub mul div neg abs min max sqrt floor ceil trunc round_even eq lt le and or xor not shl shr"

MEANINGS: dict[str, Callable[..., Any]] = {
    **{name: OPERATIONS[name].meaning for name in _AS_FOR_SCALARS.split()},
    "load": _same,  # (pointer), converting to the result's type
    "load_first": _same,  # (pointer, count): fewer elements than lanes; the other lanes get zeros
    # (one pointer or more): lane i gets element i of each, and then of the first for the members that are left
    "load_interleaved": lambda *rows: np.stack([*rows, *rows[:1] * (4 // rows[0].itemsize - len(rows))], 1),
    "broadcast": _same,  # (pointer): one lane's worth of elements, for every lane
    "splat": _same,  # (number)
    "store": lambda *vectors: np.concatenate(vectors),  # (pointer, one vector or more), saturating integers
    "store_first": _same,  # (pointer, vector, count)
    "transpose": np.transpose,  # (target, its row stride, source, its row stride): lanes x lanes elements
    "lookup": lambda table, index: table[index],  # (pointer, index)
    "lookup_byte": lambda table, index: table[index],  # the same in 256 bytes, all of which it may read
    "dot": _dot,  # (total, x, w). With floats, the product may be rounded or not
    # (total, x, another x, w): half of the lanes of w, by the first x and then by the other
    "dot_low": partial(_matrix_dot, 0),
    "dot_high": partial(_matrix_dot, 1),  # the same for the other half
    "low_halves": partial(_halves, 0),  # (a, b): the first half of the lanes of each
    "high_halves": partial(_halves, 1),  # the second half
    "first_half": lambda x: np.split(x.ravel(), 2)[0],  # of two members in each lane, as one in each
    "second_half": lambda x: np.split(x.ravel(), 2)[1],  # likewise
    "fma": lambda a, b, c: a.astype(F64) * b + c,  # (a, b, c): `a * b + c`, rounded once
    "high": lambda a, b: _product(a, b) >> 32,  # (a, b): `a * b >> 32`
    "rounding_high": lambda a, b: (_product(a, b) + 2**30) >> 31,  # `(a * b + 2**30) >> 31`; b is not negative
    "shr_unsigned": lambda x, count: x.view(np.uint32) >> np.uint32(count),  # all shifts count from 0 to 31
    "at_least": np.maximum,  # (x, bound): `max` for a bound that is not NaN
    "at_most": np.minimum,  # likewise `min`
    "select": np.where,  # (mask, if true, if false)
    "to_float": lambda x: x.astype(F32),  # half to even
    "as_float16": lambda x: x.astype(F16).astype(F32),  # the nearest float16, as a float32
    "truncate": np.trunc,  # of a float that fits an int32
    "nearest": np.rint,  # likewise, half to even
    "bitcast": lambda x: x.view(I32 if x.dtype == F32 else F32),  # between `i32` and `f32`
}
