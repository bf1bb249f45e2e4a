"""The numpy reference run, which judges every target. It uses no access map, layout or kernel."""

from __future__ import annotations

import itertools
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Generic, TypeVar

import numpy as np

from nncore.errors import Error, RunError, Unsupported
from nncore.ir import Array, Graph, Node, Type, Value
from nncore.ir.dims import substitute
from nncore.ir.lengths import sizes_in
from nncore.limits import MOST_OPEN_TRIPS, MOST_TRIPS
from nncore.ops import (
    Admit,
    Append,
    AtLengths,
    Branch,
    Call,
    Check,
    Constant,
    Conv,
    Extent,
    History,
    Map,
    MatMul,
    Offloaded,
    ReadState,
    Repeat,
    Variable,
    WriteState,
)
from nncore.ops.base import is_open

_UNCHECKED = "run it natively, or deploy it with --no-verify"
Tensor = TypeVar("Tensor")


class Interpreter(ABC, Generic[Tensor]):
    """Runs a graph, and keeps its state between runs. Open dimensions take their sizes from the inputs."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.open_trips, self._trips_around = MOST_OPEN_TRIPS, 1
        self._state: dict[Variable | str, Tensor] = {}
        self._next_state: dict[Variable | str, Tensor] = {}
        self._sizes: dict[str, int] = {}
        self._held: dict[str, int] = {}

    def reset(self) -> None:
        self._state, self._held = {}, {}

    def store(self, variable: Variable, array: Array) -> None:
        self._state[variable] = self._exact(array)

    def run(self, *inputs: Array, observe: Callable[[Value, Tensor], None] | None = None) -> list[Tensor]:
        """The visible outputs, each cut to its real shape."""
        outputs = self.run_all(*inputs, observe=observe)
        for position, port in enumerate(self.graph.interface.outputs):
            if port.real_shape is not None:
                cut = partial(_cut, self._array(outputs[port.real_shape]))
                outputs[position] = self._moved(cut, outputs[position])
        return outputs[: len(self.graph.interface.outputs) or None]

    def run_all(self, *inputs: Array, observe: Callable[[Value, Tensor], None] | None = None) -> list[Tensor]:
        """Every graph output, at its capacity. `observe` sees each value of the outermost graph."""
        self._next_state, lengths = {}, self.graph.interface.lengths
        shapes, declared = list(map(np.shape, inputs)), [x.type.dims for x in self.graph.inputs]
        self._sizes = lengths.sizes_for(shapes, self._held) if lengths else sizes_in(declared, shapes)
        with np.errstate(all="ignore"):
            outputs = self._run(self.graph, [self._exact(np.asarray(array)) for array in inputs], observe)
        self._state |= {variable: self._moved(np.array, tensor) for variable, tensor in self._next_state.items()}
        self._held = lengths.held_after(self._sizes) if lengths else {}
        return [self._moved(partial(np.array, order="C"), tensor) for tensor in outputs]

    def evaluate(self, node: Node, operands: Sequence[Tensor]) -> Sequence[Tensor]:
        """The results of one node."""
        match op := node.op:
            case Repeat():
                return self._repeat(node, op, operands)
            case Branch():
                return self._run(*op.sides(operands)[not self._array(operands[0]).item()])
            case Call():
                return self._run(op.body, operands)
            case Offloaded():
                (result,) = self._run(op.body, operands)
                return [self._restated(result, op.stated(*map(self._array, operands))) if op.stated else result]
            case ReadState():
                return [self._state.get(op.variable, self._exact(op.variable.initial))]
            case WriteState():
                self._next_state[op.variable] = operands[0]
                return []
            case History():
                earlier = self._state.get(op.buffer, self._exact(op.buffer.initial[: op.depth]))
                rows = self._moved(lambda *parts: np.concatenate(parts), earlier, operands[0])
                self._next_state[op.buffer] = self._moved(lambda array: array[len(array) - op.depth :], rows)
                return [rows]
            case Extent():
                self._sizes[op.name] = int(self._array(operands[0]).item())
                lengths = self.graph.interface.lengths
                if lengths and (fault := lengths.fault(self._sizes)):
                    raise RunError(fault)
                return []
            case Append():
                parts = [self._state[op.name], operands[0]] if op.held else operands
                self._next_state[op.name] = self._moved(lambda *arrays: np.concatenate(arrays, op.axis), *parts)
                return [self._next_state[op.name]]
            case AtLengths():
                return [self._at_lengths(op, operands)]
            case Check():
                if not self._array(operands[0]).item():
                    raise RunError(op.message)
                return []
        return [self._compute(node, operands)]

    def _bound(self, node: Node) -> Node:
        """The node at this run's sizes. The maps that read it come along, for they bear on how it may round."""
        if not self._sizes or isinstance(node.op, Admit | AtLengths) or not is_open(node):
            return node
        graph, twins = Graph(), dict[Value, Value]()

        def twin(x: Value) -> Value:
            if isinstance(x.op, Constant):
                return graph.add(x.op).output
            return twins.get(x) or graph.add_input(Type(x.dtype, tuple(substitute(n, self._sizes) for n in x.shape)))

        bound = graph.add(node.op.bound(self._sizes), list(map(twin, node.inputs)), node.origin)
        twins |= zip(node.outputs, bound.outputs, strict=True)
        for user, _ in node.output.uses if isinstance(node.op, Conv | MatMul) else ():
            if isinstance(user.op, Map):
                graph.add(user.op, list(map(twin, user.inputs)))
        return bound

    def _at_lengths(self, op: AtLengths, operands: Sequence[Tensor]) -> Tensor:
        """What lies beyond the real elements is zero, or in a cache what it was."""
        outer, self._sizes = self._sizes, op.sizes(self._array(operands[-1]))
        try:
            real = [self._moved(partial(op.real_part, slot, self._sizes), x) for slot, x in enumerate(operands[:-1])]
            (result,) = self._run(op.body, real)
            return self._moved(op.laid_out, result, *operands[: op.appends])
        finally:
            self._sizes = outer

    def _restated(self, tensor: Tensor, array: Array) -> Tensor:
        """With another value."""
        return self._exact(array)

    @abstractmethod
    def _compute(self, node: Node, operands: Sequence[Tensor]) -> Tensor:
        """The result of an op that has a `reference()`."""

    @abstractmethod
    def _exact(self, array: Array) -> Tensor: ...

    @abstractmethod
    def _array(self, tensor: Tensor) -> Array: ...

    @abstractmethod
    def _moved(self, move: Callable[..., Array], *tensors: Tensor) -> Tensor:
        """`move` only places elements, and zeros."""

    def _run(
        self, graph: Graph, inputs: Sequence[Tensor], observe: Callable[[Value, Tensor], None] | None = None
    ) -> list[Tensor]:
        arrays = dict(zip(graph.inputs, inputs, strict=True))
        reads_left: dict[Value, int] = {}
        for node in graph:
            operands = node.inputs
            try:
                results = self.evaluate(self._bound(node), [arrays[value] for value in operands])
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

    def _repeat(self, node: Node, op: Repeat, operands: Sequence[Tensor]) -> list[Tensor]:
        carried, scanned = list(operands[: op.carried]), operands[op.carried : op.carried + op.scanned]
        invariant = operands[op.carried + op.scanned :]
        stacks: list[list[Tensor]] = [[] for _ in node.outputs[op.carried :]]
        around, trips = self._trips_around, None if op.trips is None else operator.index(op.trips)
        bounded = trips is not None and around * trips <= MOST_TRIPS
        if not bounded and not op.conditional:
            raise Unsupported(f"the loop makes more than {MOST_TRIPS:,} trips, the limit of a simulation; {_UNCHECKED}")
        self._trips_around *= 1 if op.conditional else trips or 1
        try:
            for trip in itertools.count() if trips is None else range(trips):
                if op.conditional and not self._array(carried[0]).item():
                    break
                if not bounded and trip == self.open_trips:
                    raise RunError(f"the loop has not ended after {trip:,} trips, the limit of a simulation")
                rows = [self._moved(operator.itemgetter((trip, ...)), tensor) for tensor in scanned]
                results = self._run(op.body, [*carried, *rows, *invariant])
                carried = results[: op.carried]
                for stack, row in zip(stacks, results[op.carried :], strict=True):
                    stack.append(row)
        finally:
            self._trips_around = around
        for value, stack in zip(node.outputs[op.carried :], stacks, strict=True):
            carried.append(self._moved(partial(_stacked, value), *stack))
        return carried


class Golden(Interpreter[Array]):
    """Each op's `reference()`, on plain arrays."""

    def _compute(self, node: Node, operands: Sequence[Array]) -> Array:
        return np.asarray(node.op.reference(*operands))

    def _exact(self, array: Array) -> Array:
        return array

    def _array(self, tensor: Array) -> Array:
        return tensor

    def _moved(self, move: Callable[..., Array], *tensors: Array) -> Array:
        return move(*tensors)


def _cut(shape: Array, array: Array) -> Array:
    return array.ravel()[: shape.prod()].reshape(shape)


def _stacked(result: Value, *rows: Array) -> Array:
    """Rows that a loop did not reach hold zeros."""
    stack = np.zeros(result.type.fixed, rows[0].dtype if rows else result.dtype)
    for trip, row in enumerate(rows):
        stack[trip] = row
    return stack
