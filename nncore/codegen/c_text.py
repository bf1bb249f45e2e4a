"""C spellings of types, numbers, arrays, names and comments."""

from __future__ import annotations

import json
import re
import textwrap
from collections.abc import Iterable
from typing import Any

import numpy as np

from nncore.ir import Array, DType
from nncore.ir.types import F32, F64, limits

_PER_LINE = 24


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


def array_definition(name: str, array: Array, attribute: str = "") -> tuple[str, str]:
    """The definition of constant data, and the expression that points at it."""
    flat = np.ascontiguousarray(array).ravel().view(carrier(array.dtype))
    flat = flat if flat.size else np.zeros(1, flat.dtype)  # C has no empty arrays
    declared = f"static const {c_type(flat.dtype)} {name}[{flat.size}]"
    if flat.dtype.kind == "f" and not np.isfinite(flat).all():  # and no literals for these, without math.h
        words = flat.view(f"u{flat.itemsize}")
        members = f"{c_type(words.dtype)} bits[{flat.size}]; {c_type(flat.dtype)} values[{flat.size}];"
        return f"{attribute}static const union {{ {members} }} {name} = {{{{\n{_rows(words)}\n}}}};", f"{name}.values"
    return f"{attribute}{declared} = {{\n{_rows(flat)}\n}};", name


def _rows(flat: Array) -> str:
    if flat.dtype == F32:
        texts = np.char.add(flat.astype(str), "f").tolist()
    else:
        texts = list(map(str, flat.tolist())) if flat.itemsize < 4 else [number(x, flat.dtype) for x in flat.tolist()]
    step = _PER_LINE // min(flat.itemsize, 3)
    return "\n".join(f"    {','.join(texts[start : start + step])}," for start in range(0, len(texts), step))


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
