"""RISC-V."""

from nncore import api
from nncore_target_riscv.rv32imc import RV32IMC
from nncore_target_riscv.rv64gcv import RV64GCV


@api.hookimpl
def nncore_targets() -> list[api.Target]:
    return [RV32IMC, RV64GCV]
