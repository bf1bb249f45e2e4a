"""Scalar C for the single-precision FPU of the Cortex-M4 and M33."""

from nncore import api

_PRODUCT = api.Helper(
    "nn_product",
    """/* A multiply and an add take a cycle each, and the one instruction that compilers make of them takes three. */
static inline float nn_product(float a, float b) {
    float product = a * b;
#if defined(__ARM_FP) && __ARM_FP & 4
    __asm__("" : "+t"(product));
#endif
    return product;
}""",
)

WITH_FPU = api.SCALAR.extended(
    api.Instruction("dot", ("f32",) * 3, "{0} + nn_product({1}, {2})", needs=(_PRODUCT,)),
    name="scalar with an FPU",
    in_order=True,
    registers=10,  # two more hold pointers
    spans={"f32": 0.41},  # there are 32 further registers for floats
)
