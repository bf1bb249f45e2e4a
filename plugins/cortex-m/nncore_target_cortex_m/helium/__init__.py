"""Helium, the vector extension of the Cortex-M55 and M85."""

from nncore import api
from nncore_target_cortex_m.helium.assembler import HeliumAssembler
from nncore_target_cortex_m.helium.words import HELIUM
from nncore_target_cortex_m.toolchains import TOOLCHAINS

_PREAMBLE = """\
#if !defined(__ARM_FEATURE_MVE) || __ARM_FEATURE_MVE != 3 || defined(__ARM_BIG_ENDIAN)
#error "This model is for the cortex-m55: compile it with -mthumb -mcpu=cortex-m55 -mfloat-abi=hard"
#endif
#include <arm_mve.h>
"""

CORTEX_M55 = api.Target(
    "cortex-m55",
    "Arm Cortex-M55 and M85, with Helium for integers and floats",
    HELIUM,
    kernels=api.summing_kernels(HeliumAssembler),
    toolchain=TOOLCHAINS["cortex-m55"],
    preamble=_PREAMBLE,
    comparison_fence='__asm__("" : "+t"({0})); /* clang 22 would vectorise this wrongly */',
)
