"""Prints a `RowProblem` as C loops. Each part of an expression stands in the outermost loop that it changes in."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from nncore.ir.dims import round_up
from nncore.ir.types import I16, I32, is_float
from nncore.kernels.c_text import block, c_type, share_bounds
from nncore.kernels.index import even_part
from nncore.kernels.loops import LEAST_SHARED
from nncore.kernels.rows.facts import FEW, strength_reduction
from nncore.kernels.rows.problem import KEPT, RowProblem, RowSweep, Strided
from nncore.kernels.scalar_c import ScalarPrinter, is_pointer
from nncore.kernels.strength import words
from nncore.kernels.strength.reduction import StrengthReduction
from nncore.kernels.strength.sums import depths, regrouped
from nncore.ops import Pool, Scalar
from nncore.ops.reductions import neutral
from nncore.ops.scalar import apply, argument
from nncore.target import Code, Context
from nncore.transform.algebra import effort
from nncore.transform.rules.maps import replace_parts

_Names: TypeAlias = dict[Scalar, str]
_MANY = 8192
"""Elements that repay twice the code."""
_SHORT_ROW = 4
"""Elements that stay in registers from one sweep to the next."""
_LOOP_EFFORT = 4
_MOST_UNROLLED_EFFORT = 170
"""Keeps a loop well within a cache of 1 KB."""
_READS_TO_COPY = 8
"""For each entry, from which a table that the flash's cache cannot hold is copied to RAM."""


@dataclass(frozen=True)
class _Position:
    """Where the printer stands in the nest."""

    names: _Names
    indices: tuple[str, ...] = ()
    copies: int = 1
    """Of the innermost statements: one for each of the next indices of the unrolled loop."""
    first: int = 0
    pointers: Mapping[Strided, str] = field(default_factory=dict)
    """That the last loop moves along."""


class RowNest:
    def __init__(self, problem: RowProblem, context: Context) -> None:
        self.problem, self.context, self.printer = problem, context, ScalarPrinter()
        self.rank, self.size = len(problem.sizes), math.prod(problem.sizes)
        self.outer = self.rank - problem.row_rank
        self.reduces = len(problem.sweeps) > 1
        strength = strength_reduction(problem, context.target)
        self.constants, self.scratch, self._variables = dict(problem.constants), 0, 0
        self.sweeps = [self._changed(sweep, strength) for sweep in problem.sweeps]
        self.unrolled = self._unrolled_loop()
        # A tensor that changes with the unrolled loop is read anew by each copy, which counts as one loop more.
        self.depths = {sweep.total: self.outer for sweep in self.sweeps if sweep.total}
        for part, tensor in problem.tensors.items():
            loops = self._loops_of(tensor)
            self.depths[part] = self.rank + 1 if self.unrolled in loops else max(loops, default=-1) + 1
        self._is_short = self.reduces and problem.row_size <= _SHORT_ROW
        self._starts: dict[Scalar, Any] = {}
        """Of the totals that their sweeps' terms take in."""
        self.sweeps = [self._running(sweep, strength) for sweep in self.sweeps]
        self.sweeps = [self._changed(sweep, lambda x: regrouped(x, self.depths)) for sweep in self.sweeps]
        fences = any(each.name == words.FENCE.name for each in context.target.intrinsics)
        self._fence = [f"{words.FENCE.name}();"] * fences
        self.splits = self.outer > 0 and context.shares(self.size, LEAST_SHARED)

    def code(self) -> Code:
        lines, names = self._scratch()
        lines += self._rows(_Position(names)) if self.reduces else self._loops(self.sweeps[0], _Position(names), "")
        body, copies = "\n".join(lines), self._copies(self.sweeps[-1])
        return Code(
            body,
            self.constants,
            (*self.printer.helpers, *[each for each in (words.FENCE, words.OPAQUE) if each.name in body]),
            self.scratch,
            self.problem.margins(0 if self.unrolled == self.rank - 1 else copies * self.problem.sizes[-1]),
            splits=self.splits,
            variant=f"{len(self.sweeps) - 1} in each row" if self.reduces else f"{copies} at once",
        )

    def _changed(self, sweep: RowSweep, change: Callable[[Scalar], Scalar]) -> RowSweep:
        return replace(sweep, keeps={x: change(each) for x, each in sweep.keeps.items()}, term=change(sweep.term))

    def _running(self, sweep: RowSweep, strength: StrengthReduction) -> RowSweep:
        """An integer term takes in the total so far, as the addend of its last product if it has one."""
        if not sweep.total or sweep.total.dtype != I32 or self._is_short:
            return sweep
        running, halves = _so_far(sweep.total), sweep.how == "max" and strength.bounds(sweep.term).fits(I16)
        self.depths[running], self._starts[sweep.total] = self.rank + 1, neutral(sweep.how, I16 if halves else I32)
        term = words.greater_half(running, sweep.term) if halves else apply(sweep.how, sweep.term, running)
        return replace(sweep, term=term)

    def _loops_of(self, tensor: Strided) -> set[int]:
        own = {loop for loop, stride in enumerate(tensor.strides) if stride}
        return own.union(*(self._loops_of(self.problem.tensors[offset]) for offset in tensor.offsets))

    def _effort(self, sweep: RowSweep, loop: int) -> int:
        """Of what changes with a loop."""
        changing = {part for part, tensor in self.problem.tensors.items() if loop in self._loops_of(tensor)}
        parts = {part for each in (sweep.term, *sweep.keeps.values()) for part in each.walk()}
        free = "cast", "bitcast", "rescale"
        return 1 + sum(
            1 if x.name in (*free, "argument") else effort(x) for x in parts if not changing.isdisjoint(x.arguments)
        )

    def _unrolled_loop(self) -> int:
        """The last; or the one before it, where its copies share much, as pixels share a gate for each channel."""
        last, sweep, sizes = self.rank - 1, self.sweeps[0], self.problem.sizes
        if (
            self.reduces
            or self.rank < 2
            or self.context.target.chip.ram_is_cached
            or isinstance(self.problem.layer.op, Pool)
        ):
            return last
        own, other = self._effort(sweep, last), self._effort(sweep, last - 1)
        copies = min(sizes[-2], 8)
        return (
            last - 1 if other + (own - other + _LOOP_EFFORT) / copies < own + _LOOP_EFFORT / min(sizes[-1], 8) else last
        )

    def _copies(self, sweep: RowSweep) -> int:
        if self.unrolled < (self.outer if self.reduces else 0) or self.context.goal == "flash" or self.size < FEW:
            return 1
        size, work = self.problem.sizes[self.unrolled], self._effort(sweep, self.unrolled)
        fitting = max(_MOST_UNROLLED_EFFORT // work, 2 if work < _MOST_UNROLLED_EFFORT else 1)
        most = min(fitting, 16 if self.size >= _MANY and self.context.target.general_registers > 8 else 8)
        if size <= min(2 * most, 8) or (self._is_short and work < _MOST_UNROLLED_EFFORT):
            return size
        stalls = work / 2 * any(is_float(x.dtype) and x.operands for x in sweep.term.walk())  # of a lone copy

        def cost(copies: int) -> float:
            turn = _LOOP_EFFORT + stalls * (copies == 1 and self.context.target.has_fpu)
            return size // copies * turn + (copies + size % copies) * work * size / self.size

        return min(range(1, min(most, size) + 1), key=cost)

    def _scratch(self) -> tuple[list[str], _Names]:
        """The rows that sweeps keep, and the tables."""
        lines, names, flash = [], dict[Scalar, str](), self.context.target.chip.flash

        def reserve(name: str, part: Scalar, count: int) -> None:
            kind = c_type(part.dtype)
            lines.append(f"{kind} *const {name} = ({kind} *)(void *)(scratch + {self.scratch});")
            self.scratch += round_up(count * part.dtype.itemsize, 8)

        for part, tensor in self.problem.tensors.items():
            if tensor.name.startswith(KEPT):
                reserve(tensor.name, part, self.problem.row_size)
        expressions = [each for sweep in self.sweeps for each in (sweep.term, *sweep.keeps.values())]
        for part in dict.fromkeys(x for each in expressions for x in each.walk() if x.name == "table"):
            name = names[part] = f"table{len(names)}"
            self.constants[name], often = part.table, self.size >= _READS_TO_COPY * len(part.table)
            if often and flash.waits and part.table.nbytes > flash.data_lines * flash.line and not self.splits:
                names[part] = f"{name}_in_ram"
                reserve(names[part], part, len(part.table))
                lines.append(f"memcpy({names[part]}, {name}, {part.table.nbytes});")
        return lines, names

    def _rows(self, place: _Position) -> list[str]:
        """The loops round the rows, and in them each sweep."""
        depth = len(place.indices)
        if depth < self.outer:
            lines, place = self._hoisted(self.sweeps, place)
            inner = self._rows(replace(place, indices=(*place.indices, f"i{depth}")))
            return [*lines, block(self._loop(depth, self.problem.sizes[depth], 1), inner)]
        lines = []
        for sweep in self.sweeps:
            hoisted, place = self._hoisted([sweep], place)
            lines += hoisted
            if sweep.total:
                total = self._variable("total")
                dtype = sweep.total.dtype
                start = self.printer.constant(self._starts.get(sweep.total, neutral(sweep.how, dtype)), dtype)
                inside = replace(place, names=place.names | {_so_far(sweep.total): total})
                lines += [f"{c_type(dtype)} {total} = {start};", *self._loops(sweep, inside, total)]
                place = replace(place, names=place.names | {sweep.total: total})
            elif any(self.problem.out.strides[depth:]):
                lines += self._loops(sweep, place, "")
            else:
                lines += self._elements(sweep, replace(place, indices=place.indices + ("0",) * (self.rank - depth)), "")
        return lines

    def _loops(self, sweep: RowSweep, place: _Position, total: str) -> list[str]:
        depth, (lines, place) = len(place.indices), self._hoisted([sweep], place)
        if depth == self.rank:
            return lines + self._elements(sweep, place, total)

        size, step = self.problem.sizes[depth], self._copies(sweep) if depth == self.unrolled else 1
        whole, shared, advances = size - size % step, self._shares(depth), list[str]()
        if depth == self.rank - 1 and not shared:
            declarations, advances, place = self._pointers(sweep, place, step)
            lines += declarations

        def inside(index: str, count: int) -> list[str]:
            copies = count if depth == self.unrolled else place.copies
            return self._loops(sweep, replace(place, indices=(*place.indices, index), copies=copies), total)

        if whole > step or shared:
            lines.append(block(self._loop(depth, whole, step), [*inside(f"i{depth}", step), *advances]))
        else:
            lines.append(block("", [*inside("0", step), *advances * (whole < size)]))
        if whole < size:
            lines.append(block("if (part == parts - 1)" * shared, inside(str(whole), size - whole)))
        return lines

    def _pointers(self, sweep: RowSweep, place: _Position, step: int) -> tuple[list[str], list[str], _Position]:
        """Their declarations, and the statements that advance them. Left to compilers, they often get more."""
        read = [x for each in (*sweep.keeps, *sweep.keeps.values(), sweep.term) for x in each.walk()]
        kinds = {
            self.problem.tensors[x]: "const " * (x not in sweep.keeps) + c_type(x.dtype)
            for x in read
            if x in self.problem.tensors and x not in place.names
        }
        kinds |= {} if sweep.total else {self.problem.out: c_type(sweep.term.dtype)}
        declarations, advances, pointers = [], [], {}
        for tensor, kind in kinds.items():
            if tensor.strides[-1] and all(offset in place.names for offset in tensor.offsets):
                name = pointers[tensor] = self._variable("p")
                declarations.append(f"{kind} *{name} = {self._address(tensor, place.names, place)};")
                # With a stride, the last step would leave the tensor, which C allows only to numbers.
                address = f"(uintptr_t){name} + {step * tensor.strides[-1]} * sizeof *{name}"
                plain = tensor.strides[-1] == 1 and not self._fence
                advances.append(
                    f"{name} += {step};" if plain else f"{name} = ({kind} *){words.OPAQUE.name}({address});"
                )
        return declarations, advances, replace(place, pointers=pointers)

    def _shares(self, depth: int) -> bool:
        return self.splits and depth == 0

    def _loop(self, depth: int, end: int, step: int) -> str:
        index = f"i{depth}"
        if self._shares(depth):
            first, last = (f"(size_t){bound} * {step}" for bound in share_bounds(end // step))
            return f"for (size_t {index} = {first}, end = {last}; {index} < end; {index} += {step})"
        return f"for (size_t {index} = 0; {index} < {end}; {index} += {step})"

    def _hoisted(self, sweeps: Sequence[RowSweep], place: _Position) -> tuple[list[str], _Position]:
        """Names what no loop further in changes, as far as those loops read it."""
        lines, names = list[str](), dict(place.names)
        for expression in (each for sweep in sweeps for each in (*sweep.keeps.values(), sweep.term)):
            depth, deepest = depths(expression, self.depths), len(place.indices)
            offsets = [x for part in depth if part in self.problem.tensors for x in self.problem.tensors[part].offsets]
            wanted = [x for x in offsets if self.depths[x] <= deepest]
            wanted += [x for part in depth if depth[part] > deepest for x in part.operands if 0 <= depth[x] <= deepest]
            for part in wanted:
                if not any(x not in names and x not in self.problem.tensors for x in part.arguments):
                    lines += self._named([part], [names], place)
        return lines, replace(place, names=names)

    def _elements(self, sweep: RowSweep, place: _Position, total: str) -> list[str]:
        lines, at_once = [], self._batch(sweep, place)
        for first in range(0, place.copies, at_once):
            lines += self._batch_of_elements(
                sweep, replace(place, first=first, copies=min(at_once, place.copies - first)), total
            )
        return lines

    def _batch(self, sweep: RowSweep, place: _Position) -> int:
        """How many copies have registers for their operands, beside the pointers and what all share."""
        parts = [x for each in (*sweep.keeps.values(), sweep.term) for x in self._unnamed(each, place.names)]
        shared = {x for part in parts for x in part.operands if x in place.names or _needs_register(x)}
        loads = [x for x in parts if x.name == "argument"]
        free = self.context.target.general_registers - 3 - len(loads) - sum(not is_float(x.dtype) for x in shared)
        most = max(free // max(sum(not is_float(x.dtype) for x in loads), 1), 1)
        return place.copies if self._is_short else even_part(place.copies, most)

    def _batch_of_elements(self, sweep: RowSweep, place: _Position, total: str) -> list[str]:
        """All load before any stores, and they take turns at what is slow, which hides the latencies."""
        copies, lines = [dict(place.names) for _ in range(place.copies)], []
        for kept, expression in *sweep.keeps.items(), (None, sweep.term):
            parts = [x for x in self._unnamed(expression, copies[0]) if x.name == "argument" or x.operands]
            lines += self._named([*(x for x in parts if not x.operands), *_slow_parts(parts)], copies, place)
            lines += () if self._is_short else self._fence
            if not kept and sweep.total in self._starts:
                return lines + [line for names in copies for line in self._assignment(total, expression, names)]
            if kept or total:
                lines += self._named([expression], copies, place)
            for copy, names in enumerate(copies if kept or not total else ()):
                tensor = self.problem.tensors[kept] if kept else self.problem.out
                lines += [*self._assignment(self._element(tensor, names, place, copy), expression, names), *self._fence]
                names |= {kept: names[expression]} if kept else {}
        if sweep.total:
            terms = [argument(copy, sweep.total.dtype) for copy in range(len(copies) + 1)]
            while len(terms) > 1:  # in pairs, so that few wait for each other
                terms = [*terms[2:], apply(sweep.how, *terms[:2])]
            lines += self.printer.assignment(total, terms[0], [*(names[sweep.term] for names in copies), total])
        return lines

    def _unnamed(self, expression: Scalar, names: _Names) -> list[Scalar]:
        needed = {expression}
        for part in reversed(parts := expression.walk()):
            needed.update(part.operands if part in needed and part not in names else ())
        return [part for part in parts if part in needed and part not in names]

    def _named(self, parts: Sequence[Scalar], copies: Sequence[_Names], place: _Position) -> list[str]:
        lines = []
        for part in (part for part in parts if part not in copies[0]):
            if part.name != "argument":
                lines += self._named([x for x in self._unnamed(part, copies[0]) if x.name == "argument"], copies, place)
            elif offsets := self.problem.tensors[part].offsets:
                lines += self._named(offsets, copies, place)
            for copy, names in enumerate(copies):
                name = self._variable("x" if part.name == "argument" else "v")
                head = f"const {c_type(part.dtype)} {'*' * is_pointer(part)}{name}"
                if part.name == "argument":
                    lines.append(f"{head} = {self._element(self.problem.tensors[part], names, place, copy)};")
                else:
                    lines += self._assignment(head, part, names)
                names[part] = name
        return lines

    def _assignment(self, target: str, expression: Scalar, names: Mapping[Scalar, str]) -> list[str]:
        stand_ins = {part: argument(-1 - place, part.dtype) for place, part in enumerate(names)}
        texts = {-1 - place: text for place, text in enumerate(names.values())}
        return self.printer.assignment(target, replace_parts(expression, stand_ins), texts)

    def _address(self, tensor: Strided, names: _Names, place: _Position) -> str:
        steps = [(index, stride) for index, stride in zip(place.indices, tensor.strides, strict=False) if stride]
        terms = [index if stride == 1 else f"{index} * {abs(stride)}" for index, stride in steps]
        signed = [
            f" {'+-'[stride < 0]} {term}" for term, (index, stride) in zip(terms, steps, strict=True) if index != "0"
        ]
        return "".join([tensor.name, *(f" + {names[offset]}" for offset in tensor.offsets), *signed])

    def _element(self, tensor: Strided, names: _Names, place: _Position, copy: int) -> str:
        start = place.pointers.get(tensor) or self._address(tensor, names, place)
        offset = (copy + place.first) * tensor.strides[self.unrolled] if self.rank else 0
        return f"{start if start.isidentifier() else f'({start})'}[{offset}]"

    def _variable(self, stem: str) -> str:
        self._variables += 1
        return f"{stem}{self._variables}"


def _so_far(total: Scalar) -> Scalar:
    return argument(-total.detail, total.dtype)


def _needs_register(part: Scalar) -> bool:
    return part.name == "literal" and part.dtype == I32 and abs(int(part.value)) > 255


def _slow_parts(parts: Sequence[Scalar]) -> list[Scalar]:
    """Those that work on floats or read a table, each as late as its readers allow: independent chains take turns."""
    slack = dict.fromkeys(parts, 0)
    for part in reversed(parts):
        slack |= {x: max(slack[x], slack[part] + 1) for x in part.operands if x in slack}
    slow = [part for part in parts if any(is_pointer(x) or is_float(x.dtype) for x in part.operands)]
    return sorted(slow, key=lambda part: -slack[part])
