"""The small C functions behind the scalar operations that are not one C operator."""

from __future__ import annotations

from dataclasses import replace
from functools import cache
from string import Template

import numpy as np

from nncore.ir import DType
from nncore.ir.types import BOOL, F32, I64, is_float, limits
from nncore.kernels.c_text import block, c_type, carrier, number
from nncore.ops import Rounding
from nncore.target import Helper
from nncore.target.isa import FLOAT_CHOICES

_COMPARISONS = {"eq": "return a == b;", "lt": "return a < b;", "le": "return a <= b;"}

_BOUNDS = {"at_most": "return a >= b ? b : a;", "at_least": "return a <= b ? b : a;"}
"""`min` and `max` of floats with one comparison, where b is not NaN."""

# $T is the type, $U an unsigned type that holds it and is not promoted, and $BITS its width.
_ANY_INTEGER = {
    "min": "return a < b ? a : b;",
    "max": "return a > b ? a : b;",
    "shl": "return ($U)b < $BITS ? ($T)(($U)a << b) : 0;",
    "clz": """$T count = $BITS;
$U rest = ($U)a & $MASK;
for (int half = $BITS / 2; half; half /= 2)
    if (rest >> half) rest >>= half, count = ($T)(count - half);
return ($T)(count - ($T)rest);""",
}
_POWER = """$U result = 1, square = ($U)a;
for (; b; b = ($T)(b >> 1), square *= square)
    if (b & 1) result *= square;
return ($T)result;"""
_UNSIGNED = _ANY_INTEGER | {
    "abs": "return a;",
    "shr": "return b < $BITS ? ($T)(a >> b) : 0;",
    "pow": _POWER,
    **dict.fromkeys(["div", "floor_div"], "return b ? ($T)(a / b) : 0;"),
    **dict.fromkeys(["rem", "mod"], "return b ? ($T)(a % b) : 0;"),
}
_SIGNED = _ANY_INTEGER | {
    "abs": "return a < 0 ? ($T)(0 - ($U)a) : a;",
    "shr": "return ($T)(a >> (($U)b < $BITS ? b : $BITS - 1));",
    "pow": "if (b < 0) return a == 1 || a == -1 ? (b & 1 ? a : 1) : 0;\n" + _POWER,
    "div": "return b == -1 ? ($T)(0 - ($U)a) : b ? ($T)(a / b) : 0;",
    "floor_div": "return b == -1 ? ($T)(0 - ($U)a) : b ? ($T)(a / b - (a % b && (a ^ b) < 0)) : 0;",
    "rem": "return b == -1 || !b ? 0 : ($T)(a % b);",
    "mod": "return b == -1 || !b ? 0 : ($T)(a % b + (a % b && (a ^ b) < 0 ? b : 0));",
}
# $FRACTION is the mantissa's width, $BIAS the exponent's, and $MOST the greatest finite value.
_FLOAT = FLOAT_CHOICES | {
    "abs": "union { $T value; $U bits; } x = {a};\nx.bits &= $MASK >> 1;\nreturn x.value;",
    "rem": """$T rest = a < 0 ? -a : a, unit = b < 0 ? -b : b, part = unit;
if (!(rest <= $MOST && unit > 0)) return (a * b) / (a * b);
if (rest < unit) return a;
while (part + part <= rest) part += part;
for (;; part /= 2) { /* every subtraction is exact */
    if (rest >= part) rest -= part;
    if (part == unit) return a < 0 ? -rest : rest;
}""",
    "sqrt": """union { $T value; $U bits; } x = {a};
if (!(a > 0 && a <= $MOST)) return a < 0 ? (a - a) / (a - a) : a;
const $U one = ($U)1 << $FRACTION;
int exponent = (int)(x.bits >> $FRACTION);
$U rest = (x.bits & (one - 1)) | (exponent ? one : 0), root = 0;
for (exponent += !exponent; rest < one; rest <<= 1) exponent--;
exponent += $BIAS;
rest <<= 1 + (exponent & 1);
for ($U bit = one << 1; bit; bit >>= 1, rest <<= 1) { /* one bit a round, and one more to round with */
    const $U trial = root + root + bit, fits = 0 - ($U)(trial <= rest);
    rest -= trial & fits;
    root += bit & fits;
}
x.bits = ((root + 1) >> 1) + (($U)(exponent / 2 - 1) << $FRACTION);
return x.value;""",
}

_HALF = "((int64_t)1 << shift >> 1)"
_ROUNDED = {
    Rounding.FLOOR: "return product >> shift;",
    Rounding.HALF_UP: f"return (product + {_HALF}) >> shift;",
    Rounding.HALF_AWAY: f"return shift ? (product + {_HALF} - (product < 0)) >> shift : product;",
    Rounding.HALF_EVEN: f"return shift ? (product + {_HALF} - 1 + (product >> shift & 1)) >> shift : product;",
    Rounding.TWICE: f"""if (shift <= 31) return (product + {_HALF}) >> shift;
product = (product + ((int64_t)1 << 30)) >> 31;
return (product + ((int64_t)1 << (shift - 32)) - (product < 0)) >> (shift - 31);""",
}


def short_name(dtype: DType) -> str:
    return f"{carrier(dtype).kind}{8 * dtype.itemsize}"


def unsigned_type(dtype: DType) -> str:
    """Arithmetic in it wraps, where a signed or promoted type would overflow."""
    return "uint64_t" if dtype.itemsize == 8 else "uint32_t"


def function(name: str, result: str, parameters: str, body: str, needs: tuple[Helper, ...] = ()) -> Helper:
    return Helper(f"nn_{name}", block(f"static inline {result} nn_{name}({parameters})", body), needs)


@cache
def operation(name: str, dtype: DType, arity: int) -> Helper:
    table = _FLOAT if is_float(dtype) else _SIGNED if dtype.kind == "i" else _UNSIGNED
    width = 8 * dtype.itemsize
    facts = {"T": c_type(dtype), "U": unsigned_type(dtype), "BITS": width, "MASK": f"{2**width - 1:#x}u"}
    if is_float(dtype):
        info = np.finfo(dtype)
        facts |= {"FRACTION": info.nmant, "BIAS": info.maxexp - 1, "MOST": number(info.max, dtype)}
    body = Template((table | _COMPARISONS | _BOUNDS)[name]).substitute(facts)
    parameters = ", ".join(f"{c_type(dtype)} {letter}" for letter in "ab"[:arity])
    helper = function(f"{name}_{short_name(dtype)}", c_type(BOOL if name in _COMPARISONS else dtype), parameters, body)
    compares_floats = dtype == F32 and name in _COMPARISONS | FLOAT_CHOICES | _BOUNDS
    return replace(helper, compares=("a", "b")) if compares_floats else helper


APART = replace(function("converted_f32", "float", "float x", "return x;"), compares=("x",))
"""Between a conversion and a power of two, which a compiler that needs a fence may also merge wrongly."""


@cache
def rounding(how: Rounding) -> Helper:
    return function(f"round_{how.name.lower()}", "int64_t", "int64_t product, int32_t shift", _ROUNDED[how])


@cache
def bitcast(source: DType, result: DType) -> Helper:
    body = f"union {{ {c_type(source)} from; {c_type(result)} to; }} both = {{x}};\nreturn both.to;"
    return function(f"{short_name(source)}_as_{short_name(result)}", c_type(result), f"{c_type(source)} x", body)


@cache
def truncation(source: DType, result: DType) -> Helper:
    low, high = limits(result)
    body = f"""if (x >= {number(high + 1, source)}) return {number(high, result)};
if (x <= {number(low, source)}) return {number(low, result)};
return x == x ? ({c_type(result)})x : 0;"""
    if result == I64:
        body = f"if (x > -2147483648.0f && x < 2147483648.0f) return (int32_t)x; /* needs no library */\n{body}"
    helper = function(f"{short_name(source)}_to_{short_name(result)}", c_type(result), f"{c_type(source)} x", body)
    return replace(helper, compares=("x",)) if source == F32 else helper
