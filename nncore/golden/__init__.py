"""The numpy reference run, which judges every target. It uses no access map, layout or kernel."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence

import numpy as np

from nncore.errors import Error, RunError, Unsupported
from nncore.ir import Array, Graph, Node, Value
from nncore.limits import MOST_OPEN_TRIPS, MOST_TRIPS
from nncore.ops import Branch, Call, Check, History, ReadState, Repeat, Variable, WriteState

_UNCHECKED = "run it natively, or deploy it with --no-verify"


class Golden:
    """Runs a graph whose dimensions are all bound, and keeps its state between runs."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.open_trips, self._trips_around = MOST_OPEN_TRIPS, 1
        self._state: dict[Variable, Array] = {}
        self._next_state: dict[Variable, Array] = {}

    def reset(self) -> None:
        self._state = {}

    def store(self, variable: Variable, array: Array) -> None:
        self._state[variable] = array

    def run(self, *inputs: Array, observe: Callable[[Value, Array], None] | None = None) -> list[Array]:
        """The visible outputs, each cut to its real shape."""
        outputs = self.run_all(*inputs, observe=observe)
        for position, port in enumerate(self.graph.interface.outputs):
            if port.real_shape is not None:
                shape = outputs[port.real_shape]
                outputs[position] = outputs[position].ravel()[: shape.prod()].reshape(shape)
        return outputs[: len(self.graph.interface.outputs) or None]

    def run_all(self, *inputs: Array, observe: Callable[[Value, Array], None] | None = None) -> list[Array]:
        """Every graph output, at its capacity. `observe` sees each value of the outermost graph."""
        self._next_state = {}
        with np.errstate(all="ignore"):
            outputs = self._run(self.graph, [np.asarray(array) for array in inputs], observe)
        self._state |= {variable: array.copy() for variable, array in self._next_state.items()}
        return [np.array(array, order="C") for array in outputs]

    def evaluate(self, node: Node, operands: Sequence[Array]) -> Sequence[Array]:
        """The results of one node."""
        match op := node.op:
            case Repeat():
                return self._repeat(node, op, operands)
            case Branch():
                split = 1 + len(op.then.inputs)
                taken = bool(operands[0].item())
                return self._run(op.then, operands[1:split]) if taken else self._run(op.otherwise, operands[split:])
            case Call():
                return self._run(op.body, operands)
            case ReadState():
                return [self._state.get(op.variable, op.variable.initial)]
            case WriteState():
                self._next_state[op.variable] = operands[0]
                return []
            case History():
                rows = np.concatenate([self._state.get(op.buffer, op.buffer.initial[: op.depth]), operands[0]])
                self._next_state[op.buffer] = rows[len(operands[0]) :]
                return [rows]
            case Check():
                if not operands[0].item():
                    raise RunError(op.message)
                return []
        return [np.asarray(op.reference(*operands))]

    def _run(
        self, graph: Graph, inputs: Sequence[Array], observe: Callable[[Value, Array], None] | None = None
    ) -> list[Array]:
        arrays = dict(zip(graph.inputs, inputs, strict=True))
        reads_left: dict[Value, int] = {}
        for node in graph:
            operands = node.inputs
            try:
                results = self.evaluate(node, [arrays[value] for value in operands])
            except Error as error:
                raise error.within(node.origin) from None
            for value, array in zip(node.outputs, results, strict=True):
                arrays[value] = array
                if observe:
                    observe(value, array)
            for value in operands:
                reads_left[value] = reads_left.get(value, value.use_count) - 1
                if not reads_left[value]:
                    del arrays[value]
        return [arrays[value] for value in graph.outputs]

    def _repeat(self, node: Node, op: Repeat, operands: Sequence[Array]) -> list[Array]:
        carried, scanned = list(operands[: op.carried]), operands[op.carried : op.carried + op.scanned]
        invariant = operands[op.carried + op.scanned :]
        stacks = [np.zeros(value.type.fixed, value.dtype) for value in node.outputs[op.carried :]]
        around, trips = self._trips_around, None if op.trips is None else operator.index(op.trips)
        bounded = trips is not None and around * trips <= MOST_TRIPS
        if not bounded and not op.conditional:
            raise Unsupported(f"the loop makes more than {MOST_TRIPS:,} trips, the limit of a simulation; {_UNCHECKED}")
        self._trips_around *= 1 if op.conditional else trips or 1
        try:
            for trip in itertools.count() if trips is None else range(trips):
                if op.conditional and not carried[0].item():
                    break
                if not bounded and trip == self.open_trips:
                    raise RunError(f"the loop has not ended after {trip:,} trips, the limit of a simulation")
                results = self._run(op.body, [*carried, *(array[trip, ...] for array in scanned), *invariant])
                carried = results[: op.carried]
                for stack, row in zip(stacks, results[op.carried :], strict=True):
                    stack[trip] = row
        finally:
            self._trips_around = around
        return [*carried, *stacks]
