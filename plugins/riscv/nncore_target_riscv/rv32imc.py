"""32-bit RISC-V with multiplication and compressed instructions, without and with an FPU."""

from __future__ import annotations

from dataclasses import replace

from nncore import api
from nncore_target_riscv.rv32 import Rv32

_PREAMBLE = """\
#if !defined(__riscv) || __riscv_xlen != 32 || defined(__riscv_32e) || !(defined(__riscv_mul) || defined(__riscv_zmmul))
#error "This model is for the rv32imc: compile it with -march=rv32imc -mabi=ilp32"
#endif
"""


def count_instructions(profile: api.Profile) -> api.Cost:
    """An instruction is compressed unless its two lowest bits are set."""
    return api.Cost(instructions=profile.instructions(lambda first: 4 if first & 3 == 3 else 2))


RV32IMC = api.Target(
    "rv32imc",
    "32-bit RISC-V with the M and C extensions",
    isa=api.SCALAR.extended(registers=21),
    kernels=api.register_kernels(Rv32),
    general_registers=len(Rv32.registers),
    intrinsics=api.AS_WRITTEN,
    has_fpu=False,
    toolchain=api.Toolchain(
        "riscv64-unknown-elf-gcc",
        flags=("-march=rv32imc", "-mabi=ilp32"),
        zig=("-target", "riscv32-freestanding", "-mcpu=generic_rv32+m+c"),
        clang=("--target=riscv32-unknown-elf",),
        runner=api.Unicorn("RISCV", "RISCV32", meter=count_instructions),
    ),
    preamble=_PREAMBLE,
)
_MULTIPLY_ADD = api.Intrinsic(
    "nn_ordered_multiply_add",
    "defined(__riscv_flen)",
    """static inline float nn_ordered_multiply_add(float sum, float a, float b) {
    __asm__ volatile("fmadd.s %0, %1, %2, %0" : "+f"(sum) : "f"(a), "f"(b));
    return sum;
}""",
)
_FPU_ON = {"MSTATUS": 1 << 13}
RV32IMFC = replace(
    RV32IMC,
    name="rv32imfc",
    description="32-bit RISC-V with the M, F and C extensions",
    intrinsics=(*api.AS_WRITTEN, _MULTIPLY_ADD),
    has_fpu=True,
    toolchain=replace(
        RV32IMC.toolchain,
        flags=("-march=rv32imfc", "-mabi=ilp32f"),
        zig=("-target", "riscv32-freestanding-eabihf", "-mcpu=generic_rv32+m+f+c"),
        runner=api.Unicorn("RISCV", "RISCV32", meter=count_instructions, registers=_FPU_ON),
    ),
    preamble=_PREAMBLE.replace("rv32imc", "rv32imfc").replace("ilp32", "ilp32f"),
)
