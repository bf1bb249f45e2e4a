"""How each RISC-V core is compiled for and simulated."""

from __future__ import annotations

from nncore import api

_SYSTEM_CALL = """
static long system_call(long number, long first, long second, long third) {
    register long a7 __asm__("a7") = number, a0 __asm__("a0") = first;
    register long a1 __asm__("a1") = second, a2 __asm__("a2") = third;
    __asm__ volatile("ecall" : "+r"(a0) : "r"(a7), "r"(a1), "r"(a2) : "memory");
    return a0;
}
"""


def _count_instructions(profile: api.Profile) -> api.Cost:
    total = 0
    for block in profile.blocks:
        at = 0
        while at < len(block.code):
            at += 4 if block.code[at] & 3 == 3 else 2
            total += block.runs
    return api.Cost(instructions=total)


def vector_simulator(bits: int = 128) -> api.Runner:
    """With vector registers of that length. Lanes that an instruction may spoil are spoilt."""
    cpu = f"rv64,v=true,vlen={bits},vext_spec=v1.0,rvv_ta_all_1s=true"
    return api.Qemu.process(["qemu-riscv64", "-cpu", cpu], _SYSTEM_CALL)


TOOLCHAINS = {
    "rv32imc": api.Toolchain(
        "riscv64-unknown-elf-gcc",
        flags=("-march=rv32imc", "-mabi=ilp32"),
        zig=("-target", "riscv32-freestanding", "-mcpu=generic_rv32+m+c"),
        clang=("--target=riscv32-unknown-elf",),
        runner=api.Unicorn("RISCV", "RISCV32", meter=_count_instructions),
    ),
    "rv64gcv": api.Toolchain(
        "riscv64-linux-gnu-gcc",
        flags=("-march=rv64gcv", "-mabi=lp64d", "-static"),
        zig=("-target", "riscv64-freestanding", "-mcpu=generic_rv64+m+a+f+d+c+v"),
        clang=("--target=riscv64-unknown-elf",),
        runner=vector_simulator(),
    ),
}
