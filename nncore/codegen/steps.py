"""The C statements of a schedule's steps: calls of layer functions, loops, branches and writes of state."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from nncore.codegen.c_text import block, c_type, identifier, quoted
from nncore.codegen.weights import Weights
from nncore.ir import Graph, Node, Value
from nncore.ops import Branch, Repeat, WriteState, constant_of
from nncore.target import Helper, Layer, Schedule, Step


class StepPrinter:
    """Collects the helpers, functions and weights that the statements need. Names start with `nn_`."""

    def __init__(self, schedule: Schedule, weights: Weights) -> None:
        self.schedule, self.weights = schedule, weights
        self.helpers: dict[str, str] = {}
        self.functions: dict[str, tuple[str, list[Layer]]] = {}
        """By text: the name of the function, and the layers that share it."""

    def statements(self, step: Step, depth: int = 0) -> list[str]:
        """They may `return` an error. Only at depth 0 do they split, by `part` and `parts`."""
        node = step.choice.layer.node
        match op := node.op:
            case WriteState():
                place = f"NN_AT(unsigned char, {self.schedule.variables[op.variable]})"
                return _move(place, self.address(node.inputs[0]), op.variable.type.nbytes)
            case Repeat():
                return self._repeat(node, self._body(step.bodies[0], depth), f"trip{depth}")
            case Branch():
                then, otherwise = (
                    self._body(steps, depth) + self._moves(node.outputs, body.outputs)
                    for steps, body in zip(step.bodies, op.bodies, strict=True)
                )
                return [f"{block(f'if (*{self.address(node.inputs[0])})', then)} {block('else', otherwise)}"]
        return self._call(step, ("0", "1") if depth else ("part", "parts"))

    def address(self, value: Value) -> str:
        array = constant_of(value)
        if array is not None:
            return self.weights.pointer(array)
        return f"NN_AT({c_type(value.dtype)}, {self.schedule.offsets[value]})"

    def _body(self, steps: Sequence[Step], depth: int) -> list[str]:
        return [line for step in steps for line in self.statements(step, depth + 1)]

    def _moves(self, targets: Iterable[Value], sources: Iterable[Value]) -> list[str]:
        pairs = zip(targets, sources, strict=True)
        return [line for to, x in pairs for line in _move(self.address(to), self.address(x), x.type.nbytes)]

    def _repeat(self, node: Node, steps: list[str], trip: str) -> list[str]:
        op: Repeat = node.op
        body: Graph = op.body
        carried, stacks = node.outputs[: op.carried], node.outputs[op.carried :]
        scanned = slice(op.carried, op.carried + op.scanned)

        def row(stack: Value, value: Value) -> str:
            return f"{self.address(stack)} + {trip} * {value.type.size}"

        inside = [
            *(
                line
                for stack, x in zip(node.inputs[scanned], body.inputs[scanned], strict=True)
                for line in _move(self.address(x), row(stack, x), x.type.nbytes)
            ),
            *steps,
            *(
                line
                for stack, x in zip(stacks, body.outputs[op.carried :], strict=True)
                for line in _move(row(stack, x), self.address(x), x.type.nbytes)
            ),
            *self._moves(carried, body.outputs[: op.carried]),
        ]
        before = self._moves(carried, node.inputs[: op.carried])
        tests = [] if op.trips is None else [f"{trip} < {min(op.trips, 2**31 - 1)}"]
        if op.conditional:
            before += [f"memset({self.address(x)}, 0, {x.type.nbytes});" for x in stacks if x.type.nbytes]
            tests.append(f"*{self.address(carried[0])}")
        head = (
            f"while ({tests[0]})" if op.trips is None else f"for (int32_t {trip} = 0; {' && '.join(tests)}; {trip}++)"
        )
        return [*before, block(head, inside)]

    def _call(self, step: Step, share: tuple[str, str]) -> list[str]:
        layer, code = step.choice.layer, step.choice.code
        words = set(re.findall(r"\w+", code.body))
        passed: dict[str, str] = {}
        for slot, x in enumerate(layer.inputs):
            if f"in{slot}" in words:
                passed[f"const {c_type(x.dtype)} *in{slot}"] = self.address(x)
        for name, array in code.constants.items():
            if name in words:
                passed[f"const {c_type(array.dtype)} *{name}"] = self.weights.pointer(array)
        for slot, x in enumerate(layer.outputs):
            if f"out{slot or ''}" in words:
                passed[f"{c_type(x.dtype)} *out{slot or ''}"] = self.address(x)
        if "scratch" in words:
            size = -(-code.scratch // self.weights.alignment) * self.weights.alignment
            own = f" + {share[0]} * {size}" * code.splits
            passed["unsigned char *scratch"] = f"NN_AT(unsigned char, {step.scratch}{own})"
        if code.splits:
            passed |= {
                f"int {name}": text for name, text in zip(("part", "parts"), share, strict=True) if name in words
            }
        for helper in code.helpers:
            self._include(helper)
        body = code.body + "\nreturn 0;" * code.fails
        text = block(f"NN_LAYER {'int' if code.fails else 'void'} SELF({', '.join(passed) or 'void'})", body)
        label = identifier(layer.node.origin.name if layer.node.origin else "") or layer.op.kind
        name, sharers = self.functions.setdefault(text, (f"nn_layer{len(self.functions)}_{label}", []))
        sharers.append(layer)
        call = f"{name}({', '.join(passed.values())})"
        return [block("", [f"const int status = {call};", "if (status) return status;"]) if code.fails else f"{call};"]

    def _include(self, helper: Helper) -> None:
        if helper.name not in self.helpers:
            for needed in helper.needs:
                self._include(needed)
        if self.helpers.setdefault(helper.name, helper.text) != helper.text:
            raise AssertionError(f"two different helpers are called {helper.name}")


def _move(target: str, source: str, nbytes: int) -> list[str]:
    return [f"memmove({target}, {source}, {nbytes});"] if nbytes and target != source else []


def describe(layer: Layer) -> str:
    """For a comment."""
    origin = layer.node.origin
    source = f"{quoted(origin.name)} ({identifier(origin.operator)}): " if origin else ""
    operands = ", ".join(str(x.type) for x in layer.node.inputs[:4]) + ", ..." * (len(layer.node.inputs) > 4)
    return f"{source}{layer.op.kind}({operands}) -> {', '.join(str(x.type) for x in layer.outputs) or 'nothing'}"
