"""All that a plugin may import. docs/plugins.md is the guide, and each name is documented where it is defined.

| To | Use |
|---|---|
| register | `hookimpl`, `Target`, `OperatorSet`, `Format` |
| describe an instruction set | `Isa`, `Instruction`, `SCALAR`, `spell`, `Assembler`, `SummingAssembler` |
| write a kernel | `Kernel`, `Layer`, `Context`, `Code`, `Helper`, `Declined`, `ScalarPrinter` |
| choose types, and rewrite | `TypeChecker`, `Signature`, `rule`, `Editor`, `Builder` and the ops |
| plan memory | `place_buffers`, `Memory`, `Hierarchy`, `TileProblem`, `TilePlan` |
| build and run | `Toolchain`, `Runner`, `Platform`, `Unicorn`, `Qemu`, `Board`, `Cost` |
"""

import importlib
from typing import TYPE_CHECKING, Any

import pluggy

from nncore.codegen.affine import fit as fit_plane
from nncore.codegen.c_text import block, c_type
from nncore.codegen.registers import register_kernels
from nncore.codegen.registers.assembler import (
    Assembler,
    Burst,
    Condition,
    Operand,
    Operation,
    OutOfRegisters,
    Saturate,
    Shifted,
)
from nncore.codegen.registers.problem import Product
from nncore.codegen.registers.problem import describe as describe_product
from nncore.codegen.scalar_c import ScalarPrinter
from nncore.codegen.summed import SummingAssembler, summing_kernels
from nncore.errors import Failure, ModelError, ToolError, Unsupported
from nncore.ir import Array, DType, Graph, Node, Type, Value
from nncore.ops import (
    Builder,
    Call,
    Concat,
    Conv,
    Cumulate,
    Gather,
    Map,
    MatMul,
    Pad,
    Pool,
    Reduce,
    Reshape,
    Rounding,
    Scalar,
    Scatter,
    Sort,
    View,
    Window,
)
from nncore.runtime.host import runs_here
from nncore.runtime.runners.qemu import Qemu
from nncore.runtime.runners.unicorn import Block, Profile, Unicorn
from nncore.target import (
    Board,
    Code,
    Context,
    Cost,
    Declined,
    Helper,
    Hierarchy,
    Kernel,
    Layer,
    Memory,
    Platform,
    Program,
    Runner,
    Signature,
    Slot,
    Target,
    TilePlan,
    TileProblem,
    Toolchain,
    TypeChecker,
)
from nncore.target.isa import LOAD_WORD, SCALAR, Instruction, Isa
from nncore.target.program import STATUS
from nncore.target.spelling import spell
from nncore.target.target import Link

if TYPE_CHECKING:
    from nncore.frontend.onnx.registry import OperatorSet
    from nncore.frontend.options import Format
    from nncore.passes import Editor, Rule, rule
    from nncore.plan import place_buffers

hookimpl = pluggy.HookimplMarker("nncore")

_HOMES = {
    "place_buffers": "plan",
    "Editor": "passes",
    "Rule": "passes",
    "rule": "passes",
    "OperatorSet": "frontend.onnx.registry",
    "Format": "frontend.options",
}
"""Names that are slow to import, and that few plugins need."""


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'nncore.api' has no attribute {name!r}")
    return getattr(importlib.import_module(f"nncore.{_HOMES[name]}"), name)
