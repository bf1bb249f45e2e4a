"""A CPU with one extra instruction: a dot product of four signed bytes."""

import numpy as np

from nncore import api

# A real chip's compiler has an intrinsic for this. Plain C stands in, so that the example runs anywhere.
DOT4_IN_C = api.Helper(
    "nn_dot4",
    """static inline int32_t nn_dot4(int32_t total, uint32_t x, uint32_t w) {
    uint32_t sum = (uint32_t)total;
    for (int bit = 0; bit < 32; bit += 8) sum += (uint32_t)((int8_t)(x >> bit) * (int8_t)(w >> bit));
    return (int32_t)sum;
}""",
)


def dot4(total: np.ndarray, x: np.ndarray, w: np.ndarray) -> np.ndarray:
    """What the chip's manual says. Each array has a row for each lane."""
    return total + (x.astype(np.int32) * w).sum(axis=1, dtype=np.int32)


DOT4 = api.Instruction("dot", ("i32", "i8x4", "i8x4"), c="nn_dot4({0}, {1}, {2})", means=dot4, needs=(DOT4_IN_C,))
DSP = api.Target("acme-dsp", "A CPU with a dot product", isa=api.SCALAR.extended(DOT4, registers=28))


@api.hookimpl
def nncore_targets() -> list[api.Target]:
    return [DSP]
