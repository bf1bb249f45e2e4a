"""The ONNX operator `com.acme.SoftClip`, for every target."""

from __future__ import annotations

from nncore import api


def soft_clip(b: api.Builder, x: api.Value, *, knee: float = 1.0) -> api.Value:
    """Inputs arrive by position, and attributes by keyword."""
    return b.map(lambda element: element / (abs(element) + knee), x)


@api.hookimpl
def nncore_operators() -> list[api.OperatorSet]:
    operators = api.OperatorSet()  # made here, for it imports onnx, which is slow
    operators.operator("SoftClip", domain="com.acme")(soft_clip)
    return [operators]
