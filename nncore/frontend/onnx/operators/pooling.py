"""Pooling."""

from __future__ import annotations

from typing import Any

from nncore.frontend.onnx.registry import operator
from nncore.frontend.onnx.windows import channels_first, channels_last, windows_of
from nncore.ir import Value
from nncore.ops import Builder, Window


@operator("MaxPool")
def max_pool(b: Builder, x: Value, *, ceil_mode: int = 0, storage_order: int = 0, **geometry: Any) -> Value:
    assert not ceil_mode
    windows = windows_of(x.shape[2:], **geometry)
    return channels_first(b, b.pool("max", channels_last(b, x), [Window(), *windows, Window()]))
