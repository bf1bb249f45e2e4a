"""All that a plugin may import. docs/plugins.md is the guide, and docs/api.md is written from `TOPICS`."""

import importlib
from typing import TYPE_CHECKING, Any

import pluggy

from nncore.errors import Failure, ModelError, ToolError, Unsupported
from nncore.ir import Array, DType, Graph, Node, Type, Value
from nncore.kernels.affine import fit as fit_plane
from nncore.kernels.c_text import block, c_type
from nncore.kernels.choice import Unfit, cheapest, declining, scratch_factor
from nncore.kernels.contraction import Contraction, Factor
from nncore.kernels.driver import Blocking, Microkernel, drive
from nncore.kernels.index import Int
from nncore.kernels.inputs import Inputs, PixelBlock
from nncore.kernels.overlap import in_place_margins
from nncore.kernels.packing import Packing, padded_runs
from nncore.kernels.panels import Panels, Route
from nncore.kernels.registers import register_kernels
from nncore.kernels.registers.assembler import (
    Assembler,
    Burst,
    Condition,
    Function,
    Local,
    Operand,
    Operation,
    OutOfRegisters,
    Saturate,
    Shifted,
)
from nncore.kernels.staging import Staging
from nncore.kernels.strength.words import AS_WRITTEN
from nncore.kernels.summed import SummingAssembler, summing_kernels
from nncore.kernels.window import Geometry
from nncore.kernels.writer import Pointer, Writer
from nncore.ops import (
    Builder,
    Call,
    Concat,
    Conv,
    Cumulate,
    Fourier,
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
from nncore.ops.requantize import Requantization
from nncore.target import (
    Board,
    Code,
    Context,
    Cost,
    DebugPort,
    Declined,
    Helper,
    Hierarchy,
    Intrinsic,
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
from nncore.target.accelerator import Accelerator, LayerRun
from nncore.target.chip import COMPUTER, MICROCONTROLLER, Chip, Flash
from nncore.target.chip_file import read_chips
from nncore.target.isa import LOAD_WORD, SCALAR, Instruction, Isa
from nncore.target.pipeline import IssueState, MachineInstruction, Pipeline
from nncore.target.program import STATUS
from nncore.target.spelling import spell
from nncore.target.target import Link
from nncore.toolchain.host import runs_here
from nncore.toolchain.runners.qemu import Qemu
from nncore.toolchain.runners.unicorn import Block, Profile, Unicorn

if TYPE_CHECKING:
    from nncore.formats.onnx.registry import OperatorSet
    from nncore.formats.options import Format
    from nncore.kernels.registers.epilogues import RegisterEpilogue
    from nncore.kernels.registers.fallback import convert_sums, epilogue_for, require_convertible
    from nncore.kernels.registers.fitting import ClippedLine, fit_clipped_line
    from nncore.kernels.staircase import Staircase
    from nncore.plan import place_buffers
    from nncore.toolchain.elf import load_sections
    from nncore.transform import Editor, Rule, rule

hookimpl = pluggy.HookimplMarker("nncore")

TOPICS = {
    "Registering": "hookimpl Target OperatorSet Format Failure ModelError ToolError Unsupported",
    "Graphs": "Graph Node Value Type Array DType Builder Scalar Rounding Window",
    "Ops": "Conv MatMul Map Pool Reduce Cumulate Sort Fourier Gather Scatter Concat Pad Reshape View Call",
    "Types and rewriting": "TypeChecker Signature rule Rule Editor",
    "Instruction sets": "Isa Instruction spell SCALAR LOAD_WORD Intrinsic AS_WRITTEN",
    "Kernels": "Kernel Layer Context Code Helper Declined Unfit declining block c_type in_place_margins",
    "Kernels in assembly": "register_kernels Assembler Operation Operand Shifted Condition Burst Saturate Local "
    "Function OutOfRegisters summing_kernels SummingAssembler",
    "Microkernels": "drive Microkernel Blocking Contraction Factor Geometry Inputs Staging PixelBlock Packing "
    "padded_runs Panels Route Writer Pointer Int cheapest scratch_factor",
    "Epilogues": "Requantization Staircase fit_clipped_line ClippedLine fit_plane epilogue_for RegisterEpilogue "
    "convert_sums require_convertible",
    "Accelerators": "Accelerator LayerRun",
    "Memory": "place_buffers Memory Hierarchy TileProblem TilePlan",
    "Chips and timing": "Chip Flash read_chips MICROCONTROLLER COMPUTER Pipeline IssueState MachineInstruction",
    "Building and running": "Toolchain runs_here Runner Platform Cost Unicorn Profile Block Qemu load_sections Board "
    "DebugPort Program Slot Link STATUS",
}
__all__ = " ".join(TOPICS.values()).split()

_HOMES = {
    **dict.fromkeys(("convert_sums", "epilogue_for", "require_convertible"), "kernels.registers.fallback"),
    **dict.fromkeys(("ClippedLine", "fit_clipped_line"), "kernels.registers.fitting"),
    "RegisterEpilogue": "kernels.registers.epilogues",
    "Staircase": "kernels.staircase",
    "place_buffers": "plan",
    "load_sections": "toolchain.elf",
    "Editor": "transform",
    "Rule": "transform",
    "rule": "transform",
    "OperatorSet": "formats.onnx.registry",
    "Format": "formats.options",
}
"""Names that are slow to import, and that few plugins need."""


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'nncore.api' has no attribute {name!r}")
    return getattr(importlib.import_module(f"nncore.{_HOMES[name]}"), name)
