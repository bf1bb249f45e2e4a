"""C spellings of types, numbers, arrays, names and comments."""

from __future__ import annotations

import itertools
import json
import re
import textwrap
from collections.abc import Iterable
from typing import Any

import numpy as np

from nncore.ir import Array, DType
from nncore.ir.types import F32, F64, limits

_PER_LINE, _WORDS_PER_LINE = 24, 12
_MOST_BYTES_AS_NUMBERS = 1024
"""Nobody reads a longer array, and as 64-bit words it is written and compiled many times faster."""
_PIECE_BYTES = 8 * _WORDS_PER_LINE * 4096


def c_type(dtype: DType) -> str:
    """A bool, and a type that C lacks, is carried as its bits."""
    if dtype in (F32, F64):
        return "float" if dtype == F32 else "double"
    return f"{'int' if dtype.kind == 'i' else 'uint'}{8 * dtype.itemsize}_t"


def carrier(dtype: DType) -> DType:
    """The numpy type of `c_type(dtype)`."""
    return dtype if dtype in (F32, F64) or dtype.kind == "i" else np.dtype(f"u{dtype.itemsize}")


def number(value: Any, dtype: DType) -> str:
    """A finite number of a type that C has, safe as an operand."""
    if dtype in (F32, F64):
        text = f"{np.float32(value)!s}f" if dtype == F32 else repr(float(value))
    else:
        suffix = ("u" if dtype.kind == "u" and dtype.itemsize >= 4 else "") + "ll" * (dtype.itemsize == 8)
        if dtype.kind == "i" and dtype.itemsize >= 4 and value == limits(dtype)[0]:
            return f"({int(value) + 1}{suffix} - 1)"
        text = f"{int(value)}{suffix}"
    return f"({text})" if text.startswith("-") else text


def array_definition(name: str, array: Array) -> tuple[str, str]:
    """The definition of constant data, and the expression that points at it."""
    pieces, pointer = array_in_pieces(name, array)
    return "\n".join(pieces), pointer


def array_in_pieces(name: str, array: Array, attribute: str = "") -> tuple[Iterable[str], str]:
    """The same, some lines at a time and only on demand, for weights take several times their size as text."""
    flat = np.ascontiguousarray(array).ravel().view(carrier(array.dtype))
    flat = flat if flat.size else np.zeros(1, flat.dtype)  # C has no empty arrays
    values = f"{c_type(flat.dtype)} {{}}[{flat.size}]"
    # Without math.h, C has no literals for what is not finite.
    if flat.nbytes <= _MOST_BYTES_AS_NUMBERS and (flat.dtype.kind != "f" or np.isfinite(flat).all()):
        return [f"{attribute}static const {values.format(name)} = {{\n{_numbers(flat)}\n}};"], name
    members = f"uint64_t words[{-(-flat.nbytes // 8)}]; {values.format('values')};"
    head, step = f"{attribute}static const union {{ {members} }} {name} = {{{{", _PIECE_BYTES // flat.itemsize
    words = (_words(flat[start : start + step]) for start in range(0, flat.size, step))
    return itertools.chain([head], words, ["}};"]), f"{name}.values"


def _numbers(flat: Array) -> str:
    texts = list(map(str, flat.tolist())) if flat.itemsize < 4 else [number(x, flat.dtype) for x in flat.tolist()]
    step = _PER_LINE // min(flat.itemsize, 3)
    return "\n".join(f"    {','.join(texts[start : start + step])}," for start in range(0, len(texts), step))


def _words(flat: Array) -> str:
    """The array's bytes, eight to a literal."""
    words = np.frombuffer(flat.tobytes() + bytes(-flat.nbytes % 8), "<u8").astype(">u8")
    lines = (words[start : start + _WORDS_PER_LINE].data.hex(",", 8) for start in range(0, len(words), _WORDS_PER_LINE))
    return "\n".join(f"    0x{line.replace(',', ',0x')}," for line in lines)


def identifier(text: str, longest: int = 32) -> str:
    """The end of a name, in the characters that C allows."""
    return re.sub(r"[^A-Za-z0-9]+", "_", text)[-longest:].strip("_")


def quoted(text: str, longest: int = 100) -> str:
    """A name from a model, in quotes, as ASCII that cannot end a comment, open one or form a trigraph."""
    short = text if len(text) <= longest else "..." + text[-longest:]
    return json.dumps(short).replace("*", "\\u002a").replace("??", "?\\u003f")


def indent(lines: str | Iterable[str]) -> str:
    return textwrap.indent(lines if isinstance(lines, str) else "\n".join(lines), "    ")


def block(head: str, lines: str | Iterable[str]) -> str:
    return f"{head} {{\n{indent(lines)}\n}}".lstrip()


def share_bounds(units: int, usual_parts: int = 0) -> list[str]:
    """The first of so many units of work that `part` of `parts` does, and the end, as `int`s.

    Dividing by the usual number of parts, a constant, is many times faster. So is dividing in 32 bits, on small cores.
    """
    bounds = []
    for part in "(unsigned)part", "(unsigned)(part + 1)":
        below = f"{'(uint64_t)' * (units >= 2**20)}{units}u * {part}"
        usual = f"parts == {usual_parts} ? {below} / {usual_parts} : " * bool(usual_parts)
        bounds.append(f"(int)({usual}{below} / (unsigned)parts)")
    return bounds
