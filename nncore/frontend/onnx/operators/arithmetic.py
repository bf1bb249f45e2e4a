"""Elementwise arithmetic, comparisons and logic."""

from __future__ import annotations

from nncore.frontend.onnx.registry import operator
from nncore.ir import Value
from nncore.ops import Builder


@operator("Add")
def add(b: Builder, x: Value, y: Value) -> Value:
    return b.apply("add", x, y)


@operator("Relu")
def relu(b: Builder, x: Value) -> Value:
    return b.map(lambda x: x.max(0), x)
