"""Operators that change a shape, or read one."""

from __future__ import annotations

from nncore.frontend.onnx.arguments import Ints, dims
from nncore.frontend.onnx.registry import operator
from nncore.ir import Value
from nncore.ops import Builder


@operator("Reshape")
def reshape(b: Builder, x: Value, shape: Ints, *, allowzero: int = 0) -> Value:
    sizes = dims(b, shape, "the new shape")
    return b.reshape(x, [x.shape[axis] if size == 0 and not allowzero else size for axis, size in enumerate(sizes)])
