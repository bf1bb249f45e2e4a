"""Matrix products."""

from __future__ import annotations

from nncore.errors import ModelError
from nncore.frontend.onnx.registry import operator
from nncore.ir import Value
from nncore.ir.types import F64, is_float
from nncore.ops import Builder, Scalar


@operator("MatMul")
def matmul(b: Builder, x: Value, w: Value) -> Value:
    return b.cast(b.matmul(x, w), x.dtype)


@operator("Gemm")
def gemm(
    b: Builder,
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    if min(x.rank, w.rank) < 2:
        raise ModelError(f"cannot multiply {x.type} by {w.type}")
    total = b.matmul(b.move_axis(x, -1, -2) if transA else x, b.move_axis(w, -1, -2) if transB else w)
    whole = is_float(total.dtype) or (alpha.is_integer() and beta.is_integer())
    wide = total.dtype if whole else F64

    def scaled(term: Scalar, factor: float) -> Scalar:
        return term.cast(wide) if factor == 1 else term.cast(wide) * factor

    if bias is None or beta == 0:
        return b.cast(total, x.dtype) if alpha == 1 else b.map(lambda t: scaled(t, alpha).cast(x.dtype), total)
    return b.map(lambda total, bias: (scaled(total, alpha) + scaled(bias, beta)).cast(x.dtype), total, bias)
