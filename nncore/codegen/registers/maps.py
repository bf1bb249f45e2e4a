"""Short maps, a few elements at a time, with each quantised sum of two bytes as the plane that equals it."""

from __future__ import annotations

import math

from nncore.codegen.c_text import block, c_type
from nncore.codegen.registers.assembler import Machine
from nncore.codegen.scalar_c import ScalarPrinter
from nncore.codegen.vector import affine
from nncore.ir.types import I32
from nncore.ops import Scalar
from nncore.ops.scalar import literal
from nncore.target import Code, Context, Declined, Layer

_MOST_OPERATIONS = 24
_FEW = 128


def generate(machine: Machine, layer: Layer, context: Context) -> Code | Declined:
    shape, size = layer.output.type.fixed, int(layer.output.type.size)
    if any(x.dtype.kind not in "iuf" or x.dtype.itemsize > 4 for x in (*layer.inputs, layer.output)):
        return Declined("not every element is a number that fits a register")
    sizes = [int(x.type.size) for x in layer.inputs]
    run = min(sizes)
    for x, count in zip(layer.inputs, sizes, strict=True):
        if count not in (run, size) or count not in (_trailing(x.type.fixed, shape), 1):
            return Declined("an operand does not repeat as a whole")
    run = size if run == 1 else run
    expression = _with_planes(layer.epilogue.rewrite(lambda part: layer.op.expression if part is layer.total else part))
    if sum(bool(part.operands) for part in expression.walk()) > _MOST_OPERATIONS:
        return Declined("the expression is long")
    printer = ScalarPrinter()
    fitting = min(max((len(machine.registers) - 4) // len(sizes), 1), 8)
    at_once = 1 if context.goal == "flash" or size < _FEW else 1 << fitting.bit_length() - 1

    def elements(count: int) -> list[str]:
        """All are read before any is written, so that the loads can follow each other."""
        lines = [
            f"const {c_type(x.dtype)} x{slot}_{k} = from{slot}[{k * (sizes[slot] > 1)}];"
            for slot, x in used
            for k in range(count)
        ]
        for k in range(count):
            lines += printer.assignment(f"to[{k}]", expression, {slot: f"x{slot}_{k}" for slot, _ in used})
        return [*lines, *(f"from{slot} += {count};" for slot, _ in used if sizes[slot] > 1), f"to += {count};"]

    slots = {part.detail for part in expression.walk() if part.name == "argument"}
    used = [(slot, x) for slot, x in enumerate(layer.inputs) if slot in slots]
    kind = c_type(layer.output.dtype)
    loop = block(f"for (const {kind} *end = to + {run - run % at_once}; to != end;)", elements(at_once))
    row = [loop] * (run >= at_once) + ([block("", elements(run % at_once))] if run % at_once else [])
    starts = {slot: f"const {c_type(x.dtype)} *from{slot} = in{slot};" for slot, x in used}
    repeated = [start for slot, start in starts.items() if sizes[slot] < size]
    lines = [f"{kind} *to = out;", *(start for start in starts.values() if start not in repeated)]
    lines.append(block(f"for (size_t row = 0; row < {size // run}; row++)" * (run < size), repeated + row))
    lead = {
        slot: max(layer.output.type.nbytes - x.type.nbytes, 0)
        for slot, x in enumerate(layer.inputs)
        if sizes[slot] == size
        and (x.dtype == layer.output.dtype or 1 in (x.dtype.itemsize, layer.output.dtype.itemsize))
    }
    return Code("\n".join(lines), helpers=printer.helpers, lead=lead, variant=f"{at_once} at once")


def _trailing(operand: tuple[int, ...], shape: tuple[int, ...]) -> int:
    """The elements in the last axes of `shape`, as far as the operand has them too."""
    same = next((count for count in range(len(shape)) if operand[-1 - count] != shape[-1 - count]), len(shape))
    return math.prod(shape[len(shape) - same :])


def _with_planes(expression: Scalar) -> Scalar:
    def flattened(part: Scalar) -> Scalar:
        plane = affine.fit(part) if affine.is_byte(part) and part.operands else None
        if plane is None:
            return part
        first, second = (x.cast(I32) * factor for x, factor in zip(plane.leaves, plane.factors, strict=True))
        total = first + literal(plane.addend, I32) + second
        return (total >> plane.shift).clamp(plane.low, plane.high).cast(part.dtype)

    return expression.rewrite(flattened)
