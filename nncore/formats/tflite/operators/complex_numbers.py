"""Arithmetic on complex numbers, as arithmetic on their two parts."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from nncore.formats.shared.trigonometry import atan2
from nncore.formats.tflite.node import (
    IMPORTERS,
    ON_COMPLEX,
    Complex,
    TfliteNode,
    TfliteTensor,
    flex_operator,
    operator,
    require,
)
from nncore.ir import Value
from nncore.ops import Scalar
from nncore.ops.base import broadcast_shape
from nncore.ops.scalar import apply, select

_LINEAR = """ADD ADD_N BROADCAST_TO CONCATENATION CUMSUM EXPAND_DIMS FILL GATHER GATHER_ND MEAN MIRROR_PAD NEG PACK PAD
    PADV2 RESHAPE REVERSE_V2 SELECT SELECT_V2 SLICE SPLIT SPLIT_V SQUEEZE STRIDED_SLICE SUB SUM TILE TRANSPOSE UNPACK
    ZEROS_LIKE FlexRoll"""
"""These do to each part what they do to a real tensor."""


def complex_of(x: TfliteTensor) -> Complex:
    require(isinstance(x.held, Complex), f"{x.record.name!r} is not complex")
    return x.held


def _on_reals(node: TfliteNode, *operands: TfliteTensor | None) -> list[Any]:
    """The operator's own importer, told that its complex results are real."""
    outputs = [
        replace(each, type_name=np.finfo(each.type_name).dtype.name) if each.is_complex else each
        for each in node.record.outputs
    ]
    importer = IMPORTERS[node.record.name]
    return importer(replace(node, record=replace(node.record, outputs=tuple(outputs))), operands)


def _part(x: TfliteTensor | None, name: str) -> TfliteTensor | None:
    return TfliteTensor(x.record, getattr(x.held, name)) if x and isinstance(x.held, Complex) else x


def _part_by_part(node: TfliteNode, *operands: TfliteTensor | None) -> list[Complex]:
    real, imaginary = (_on_reals(node, *(_part(x, name) for x in operands)) for name in ("real", "imaginary"))
    return list(map(Complex, real, imaginary))


def _matrix_product(node: TfliteNode, x: TfliteTensor, y: TfliteTensor) -> Complex:
    names = "real", "imaginary"
    ac, ad, bc, bd = (_on_reals(node, _part(x, left), _part(y, right))[0] for left in names for right in names)
    return Complex(node.b.apply("sub", ac, bd), node.b.apply("add", ad, bc))


def _elementwise(real: Callable[..., Scalar], imaginary: Callable[..., Scalar]) -> Callable[..., Complex]:
    """Each function takes the real and the imaginary part of every operand."""

    def lower(node: TfliteNode, *operands: TfliteTensor) -> Complex:
        parts = [part for x in map(complex_of, operands) for part in (x.real, x.imaginary)]
        return Complex(node.b.map(real, *parts), node.b.map(imaginary, *parts))

    return lower


def _power(wave: str, a: Scalar, b: Scalar, c: Scalar | float, d: Scalar | float) -> Scalar:
    """One part of `exp((c + di) * log(a + bi))`."""
    square, angle = a * a + b * b, atan2(b, a)
    size = apply("log", square) * 0.5
    part = apply("exp", size * c - angle * d) * apply(wave, size * d + angle * c)
    return select(square.eq(0), apply("pow", square, c) if wave == "cos" else 0, part)


def _cast(node: TfliteNode, x: TfliteTensor) -> Any:
    """A real type drops the imaginary part."""
    return _part_by_part(node, x) if node.output.is_complex else _on_reals(node, _part(x, "real"))


ON_COMPLEX.update(
    dict.fromkeys(_LINEAR.split(), _part_by_part),
    MUL=_elementwise(lambda a, b, c, d: a * c - b * d, lambda a, b, c, d: a * d + b * c),
    DIV=_elementwise(
        lambda a, b, c, d: (a * c + b * d) / (c * c + d * d), lambda a, b, c, d: (b * c - a * d) / (c * c + d * d)
    ),
    SQUARE=_elementwise(lambda a, b: a * a - b * b, lambda a, b: a * b * 2),
    EXP=_elementwise(lambda a, b: apply("exp", a) * apply("cos", b), lambda a, b: apply("exp", a) * apply("sin", b)),
    LOG=_elementwise(lambda a, b: apply("log", a * a + b * b) * 0.5, lambda a, b: atan2(b, a)),
    POW=_elementwise(partial(_power, "cos"), partial(_power, "sin")),
    SQRT=_elementwise(partial(_power, "cos", c=0.5, d=0), partial(_power, "sin", c=0.5, d=0)),
    BATCH_MATMUL=_matrix_product,
    CAST=_cast,
    SHAPE=lambda node, x: _on_reals(node, _part(x, "real")),
)


@operator("REAL", types="complex")
def real_part(node: TfliteNode, x: TfliteTensor) -> Value:
    return complex_of(x).real


@operator("IMAG", types="complex")
def imaginary_part(node: TfliteNode, x: TfliteTensor) -> Value:
    return complex_of(x).imaginary


@operator("COMPLEX_ABS", types="complex")
def magnitude(node: TfliteNode, x: TfliteTensor) -> Value:
    return node.b.map(lambda a, b: apply("sqrt", a * a + b * b), complex_of(x).real, complex_of(x).imaginary)


@flex_operator("Angle", types="complex")
def angle(node: TfliteNode, x: TfliteTensor) -> Value:
    return node.b.map(atan2, complex_of(x).imaginary, complex_of(x).real)


@flex_operator("Conj", types="complex")
def conjugate(node: TfliteNode, x: TfliteTensor) -> Complex:
    return Complex(complex_of(x).real, node.b.apply("neg", complex_of(x).imaginary))


@flex_operator("Complex", types="float")
def from_parts(node: TfliteNode, real: TfliteTensor, imaginary: TfliteTensor) -> Complex:
    rank = max(real.rank, imaginary.rank)
    parts = [node.b.with_rank(each.value, rank) for each in (real, imaginary)]
    shape = broadcast_shape([part.shape for part in parts])
    return Complex(*(node.b.broadcast(part, shape) for part in parts))
