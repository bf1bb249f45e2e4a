"""The plain loop nest: any op that computes each result from elements at fixed places, with any epilogue."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from nncore.ir import Array, Dim, Type
from nncore.ir.access import WHOLE, Access, Index, Loop, Read
from nncore.ir.dims import bounds, maximum, minimum
from nncore.ir.types import I32, I64, bits, row_major_strides
from nncore.kernels.c_text import block, c_type
from nncore.kernels.loops import LEAST_SHARED, Nest, flat_index
from nncore.kernels.overlap import row_major_margin
from nncore.kernels.scalar_c import ScalarPrinter
from nncore.kernels.sizes import size_text
from nncore.ops import Conv, Cumulate, Gather, Iota, Map, MatMul, Pool, Reduce, Scalar
from nncore.ops.reductions import neutral
from nncore.ops.scalar import apply, argument
from nncore.target import Code, Context, Kernel, Layer


def checked_index(printer: ScalarPrinter, source: str, indices: Type, size: Dim) -> list[str]:
    """Declares `at`: an index from data, counted from the start. Stops the run if it is out of range."""
    wide = I32 if indices.dtype.itemsize < 4 or indices.dtype == I32 else I64
    lines, value = printer.statements(argument(0, indices.dtype).cast(wide), [source])
    return [
        *lines,
        f"{c_type(wide)} at = {value};",
        f"if (at < {size_text(-size)} || at >= {size_text(size)}) return NN_ERROR_INDEX;",
        f"if (at < 0) at += {size_text(size)};",
    ]


class _Plain:
    def __init__(self, layer: Layer) -> None:
        self.layer, self.op, self.printer = layer, layer.op, ScalarPrinter()
        self.access: Access = layer.op.access(*layer.node.input_types)
        self.constants: dict[str, Array] = {}
        self.out = flat_index(self.access.write.index, layer.output.type)
        extras = layer.inputs[len(layer.node.inputs) :]
        spread = [
            Read([_unless_broadcast(n, at) for n, at in zip(x.shape, self.access.write.index, strict=True)])
            for x in extras
        ]
        reads = [*self.access.reads, *spread]
        self.places = [flat_index(read.index, x.type) for read, x in zip(reads, layer.inputs, strict=True)]
        self.guards = [
            (index, size)
            for read, x in zip(self.access.reads, layer.node.inputs, strict=True)
            for index, size in zip(read.index, x.shape, strict=True)
            if read.outside is not None and index is not WHOLE and _may_leave(index, size)
        ]
        self.outer = [loop for loop in self.access.loops if loop.kind != "reducing"]
        self.inner = sorted((loop for loop in self.access.loops if loop.kind == "reducing"), key=self._far_first)
        self.nest = Nest([*self.outer, *self.inner], [self.out, *self.places, *(index for index, _ in self.guards)])

    def code(self, context: Context) -> Code:
        lines, total = self._total()
        arguments = [*map(self._element, range(len(self.layer.inputs))), total]
        lines += self.printer.assignment(f"out[{self.nest.text(self.out)}]", self.layer.epilogue, arguments)
        splits = context.shares(bounds(self.access.iterations)[1], LEAST_SHARED) and self.nest.share(self.outer)
        body, fails = "\n".join(self.nest.around(self.outer, lines)), isinstance(self.op, Gather)
        return Code(body, self.constants, self.printer.helpers, margins=self._margins(), splits=splits, fails=fails)

    def _far_first(self, loop: Loop) -> int:
        return -sum(abs(bounds(step)[1]) for each, step in self.places[0].terms if each is loop)

    def _element(self, slot: int) -> str:
        place, array = self.nest.text(self.places[slot]), self.layer.constant(slot)
        width = bits(self.layer.inputs[slot].dtype)
        if array is None or width not in (2, 4) or not isinstance(self.op, Conv | MatMul):
            return f"in{slot}[{place}]"
        self.constants[f"packed{slot}"] = _packed(array, width)
        return f"(uint8_t)(packed{slot}[({place}) / {8 // width}] >> ({place}) % {8 // width} * {width})"

    def _total(self) -> tuple[list[str], str]:
        """Statements, and the C operand for one result of the first node."""
        op, dtype = self.op, self.layer.node.output.dtype
        operands = [argument(slot, x.dtype) for slot, x in enumerate(self.layer.node.inputs)]
        elements = [self._element(slot) for slot in range(len(operands))]
        match op:
            case Conv() | MatMul():
                x, w = (_centred(x.cast(dtype), z) for x, z in zip(operands, (op.x_zero, op.w_zero), strict=True))
                return self._reduction("add", x * w, 0, elements)
            case Pool() | Reduce():
                initial = neutral(op.how, operands[0].dtype if isinstance(op, Pool) else dtype)
                return self._reduction(op.how, operands[0].cast(dtype), initial, elements)
            case Gather():
                data, indices = self.layer.node.input_types
                lines = checked_index(self.printer, elements[1], indices, data.shape[op.axis])
                stride = size_text(row_major_strides(data.shape)[op.axis])
                return lines, f"in0[{self.nest.text(self.places[0])} + at * {stride}]"
            case Iota():
                return self.printer.statements(argument(0, I32).cast(dtype), [f"({self.nest.text(self.out)})"])
        return self.printer.statements(op.expression, elements)

    def _reduction(self, how: str, term: Scalar, initial: Any, elements: Sequence[str]) -> tuple[list[str], str]:
        combined = apply(how, argument(len(elements), term.dtype), term)
        lines = self.printer.assignment("total", combined, [*elements, "total"])
        waiting = list(self.guards)
        for loop in reversed(self.inner):
            ready = [guard for guard in waiting if loop in self.nest.sizes and loop in dict(guard[0].terms)]
            waiting = [guard for guard in waiting if guard not in ready]
            lines = self.nest.around([loop], self._guarded(ready, lines))
        start = f"{c_type(term.dtype)} total = {self.printer.constant(initial, term.dtype)};"
        return [start, *self._guarded(waiting, lines)], "total"

    def _guarded(self, guards: Iterable[tuple[Index, Dim]], lines: list[str]) -> list[str]:
        tests = [
            f"(uint32_t)({self.nest.text(index)}) < {_unsigned(size)}" if size != 0 else "0" for index, size in guards
        ]
        return [block(f"if ({' && '.join(tests)})", lines)] if tests else lines

    def _margins(self) -> dict[int, int]:
        """Only between types that C lets alias: a compiler may reorder accesses to others."""
        output, margins = self.layer.output.type, {}
        is_fixed = all(x.type.is_fixed for x in (*self.layer.inputs, self.layer.output))
        for slot, x in enumerate(self.layer.inputs if is_fixed else ()):
            if x.dtype != output.dtype and 1 not in (x.dtype.itemsize, output.dtype.itemsize):
                continue
            if self.nest.text(self.places[slot]) == self.nest.text(self.out) and self._elementwise(slot):
                margins[slot] = max(0, output.nbytes - x.type.nbytes)
            elif slot == 0 and isinstance(self.op, Conv | MatMul | Pool | Reduce) and x.type.nbytes:
                margins[slot] = row_major_margin(self.layer)
        return margins

    def _elementwise(self, slot: int) -> bool:
        return isinstance(self.op, Map) or slot >= len(self.layer.node.inputs)


def _may_leave(index: Index, size: Dim) -> bool:
    ends = [step * (loop.size - 1) for loop, step in index.terms]
    first = index.offset + sum(minimum(end, 0) for end in ends)
    last = index.offset + sum(maximum(end, 0) for end in ends)
    return bounds(first)[0] < 0 or bounds(size - last)[0] <= 0


def _unsigned(size: Dim) -> str:
    return str(size) if isinstance(size, int) else f"(uint32_t){size_text(size)}"


def _unless_broadcast(size: Any, index: Index) -> Index:
    return index * int(size != 1)


def _centred(x: Scalar, zero: int) -> Scalar:
    return x - zero if zero else x


def _packed(array: Array, width: int) -> Array:
    """Sub-byte values, the first in the lowest bits."""
    places = np.unpackbits(np.ascontiguousarray(array).view(np.uint8).reshape(-1, 1), 1, width, bitorder="little")
    return np.packbits(places, bitorder="little")


def _generate(layer: Layer, context: Context) -> Code:
    return _Plain(layer).code(context)


def _cumulate(layer: Layer, context: Context) -> Code:
    op, x, printer = layer.op, layer.inputs[0].type, ScalarPrinter()
    inner = row_major_strides(x.shape)[op.axis]
    stride, run, size = map(size_text, (inner, x.shape[op.axis] * inner, x.size))
    combined = apply(op.how, argument(0, x.dtype), argument(1, x.dtype))
    later = printer.assignment("out[at + i]", combined, [f"out[at + i - {stride}]", "in0[at + i]"])
    lines = [
        f"for (int32_t i = 0; i < {stride}; i++) out[at + i] = in0[at + i];",
        block(f"for (int32_t i = {stride}; i < {run}; i++)", later),
    ]
    return Code(
        block(f"for (int32_t at = 0; at < {size}; at += {run})", lines), helpers=printer.helpers, margins={0: 0}
    )


LOOP_NEST = Kernel("plain loops", (Map, Conv, MatMul, Pool, Reduce, Gather, Iota), _generate)
CUMULATE = Kernel("plain running total", (Cumulate,), _cumulate)
