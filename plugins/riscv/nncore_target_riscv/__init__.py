"""RISC-V."""

from nncore import api
from nncore_target_riscv.rv32imc import RV32IMC


@api.hookimpl
def nncore_targets() -> list[api.Target]:
    return [RV32IMC]
