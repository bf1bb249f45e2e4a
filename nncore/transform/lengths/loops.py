"""A loop that has room for the most trips, and stops after as many as the run asks for."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from nncore.ir import Dim, Value
from nncore.ir.types import I32
from nncore.ops import Builder


def counted_repeat(
    b: Builder,
    body: Callable[..., Sequence[Value]],
    most: Dim | None,
    carried: Sequence[Value],
    scanned: Sequence[Value],
    conditional: bool,
    is_real: Callable[[Builder, Value], Value],
) -> Sequence[Value]:
    """As `Builder.repeat`. `is_real` takes the int32 number of a trip."""

    def goes_on(b: Builder, trip: Value, values: Sequence[Value]) -> Value:
        flag = is_real(b, trip)
        return b.apply("and", flag, b.reshape(values[0], [])) if conditional else flag

    def counted(b: Builder, _: Value, trip: Value, *inputs: Value) -> list[Value]:
        results, trip = body(b, *inputs), b.map(lambda trip: trip + 1, trip)
        return [goes_on(b, trip, results), trip, *results]

    first = b.constant(0, I32)
    return b.repeat(counted, most, [goes_on(b, first, carried), first, *carried], scanned, conditional=True)[2:]
