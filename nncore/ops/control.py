"""Control flow, state and checks. A body is a closed graph: all that it reads comes in through its inputs.

These ops have no `reference()`: their meaning is in the golden model, which runs graphs.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from nncore.errors import ModelError, Unsupported
from nncore.ir import Array, Dim, Graph, Node, Type, Value
from nncore.ir.dims import symbol
from nncore.ir.types import BOOL
from nncore.ops.base import Op, differ

Operand = TypeVar("Operand")


def nodes_within(graph: Graph) -> Iterator[Node]:
    """Its own, and those of all bodies."""
    for node in graph:
        yield node
        for body in node.op.bodies:
            yield from nodes_within(body)


def _agree(a: Type, b: Type) -> bool:
    if a.dims is None or b.dims is None:
        return a.dtype == b.dtype
    return a.dtype == b.dtype and a.rank == b.rank and not any(map(differ, a.dims, b.dims))


def _check_arguments(parameters: Sequence[Value], operands: Sequence[Type]) -> None:
    expected = [value.type for value in parameters]
    if len(expected) != len(operands) or not all(map(_agree, expected, operands)):
        raise ModelError(f"a body takes {', '.join(map(str, expected))}, but gets {', '.join(map(str, operands))}")


def _check_flag(flag: Type) -> None:
    if flag.dtype != BOOL or differ(flag.size, 1):
        raise ModelError(f"a condition must be one bool, not {flag}")


@dataclass(frozen=True)
class Repeat(Op):
    """Run `body` up to `trips` times.

    Operands: `carried` values, then `scanned` ones, of which trip i sees element i of axis 0, then invariant ones.
    The body returns the next carried values, then values that are stacked on a new axis 0.
    If `conditional`, the first carried value is a bool, and the loop ends when it is false before a trip; rows
    that were not reached hold zeros. Only then may `trips` be None, and nothing is scanned or stacked.
    """

    kind = "loop"
    body: Graph
    trips: Dim | None
    carried: int
    scanned: int = 0
    conditional: bool = False

    @property
    def bodies(self) -> tuple[Graph, ...]:
        return (self.body,)

    def infer(self, *operands: Type) -> tuple[Type, ...]:
        carried, scanned = operands[: self.carried], operands[self.carried : self.carried + self.scanned]
        results = [value.type for value in self.body.outputs]
        if self.trips is None and (scanned or results[self.carried :] or not self.conditional):
            raise Unsupported("a loop that collects results needs a bound on its trips")
        if self.trips is not None and any(not x.rank or differ(x.shape[0], self.trips) for x in scanned):
            raise ModelError(f"cannot scan {', '.join(map(str, scanned))} in {self.trips} trips")
        if self.conditional:
            _check_flag(operands[0])
        rows = [Type(x.dtype, x.shape[1:]) for x in scanned]
        _check_arguments(self.body.inputs, [*carried, *rows, *operands[self.carried + self.scanned :]])
        for before, after in zip(carried, results[: self.carried], strict=True):
            if not _agree(before, after):
                raise Unsupported(f"a value that a loop carries changes from {before} to {after}; keep its size fixed")
        trips = self.trips or 0
        return (*carried, *(Type(row.dtype, (trips, *row.shape)) for row in results[self.carried :]))


@dataclass(frozen=True)
class Branch(Op):
    """Run one of two bodies. Operands: one bool, the inputs of `then`, and the inputs of `otherwise`.

    A size on which the two disagree is open, and so is a rank.
    """

    kind = "branch"
    then: Graph
    otherwise: Graph

    @property
    def bodies(self) -> tuple[Graph, ...]:
        return self.then, self.otherwise

    def sides(self, operands: Sequence[Operand]) -> list[tuple[Graph, Sequence[Operand]]]:
        """Each body with its share of the node's operands, or of whatever stands for those."""
        split = 1 + len(self.then.inputs)
        return [(self.then, operands[1:split]), (self.otherwise, operands[split:])]

    def infer(self, *operands: Type) -> tuple[Type, ...]:
        _check_flag(operands[0])
        _check_arguments([*self.then.inputs, *self.otherwise.inputs], operands[1:])
        if len(self.then.outputs) != len(self.otherwise.outputs):
            raise ModelError("the two branches have different numbers of results")
        return tuple(_either(a.type, b.type) for a, b in zip(self.then.outputs, self.otherwise.outputs, strict=True))


def _either(a: Type, b: Type) -> Type:
    if a.dtype != b.dtype:
        raise ModelError(f"one branch gives {a}, and the other {b}")
    if a.dims is None or b.dims is None or a.rank != b.rank:
        return Type(a.dtype, None)
    return Type(a.dtype, tuple(x if x == y else symbol(f"({x} or {y})") for x, y in zip(a.dims, b.dims, strict=True)))


@dataclass(frozen=True)
class Call(Op):
    """A named composite, such as a softmax. A target may claim it whole; otherwise its body is inlined."""

    kind = "call"
    name: str
    body: Graph
    attributes: tuple[tuple[str, Any], ...] = ()

    @property
    def bodies(self) -> tuple[Graph, ...]:
        return (self.body,)

    def infer(self, *operands: Type) -> tuple[Type, ...]:
        _check_arguments(self.body.inputs, operands)
        return tuple(value.type for value in self.body.outputs)


@dataclass(frozen=True, eq=False)
class Offloaded(Op):
    """Layers that an accelerator runs as one step. It appears only in a graph that is being scheduled."""

    kind = "offloaded"
    body: Graph
    run: Any
    """What the accelerator is handed."""
    stated: Callable[..., Array] | None = None
    """Gives the result in place of the body, if the engine rounds in its own way."""

    def infer(self, *operands: Type) -> tuple[Type, ...]:
        return tuple(value.type for value in self.body.outputs)

    def __str__(self) -> str:
        return self.kind


@dataclass(frozen=True, eq=False)
class Variable:
    """A tensor that outlives a run. Variables are equal only if they are one object."""

    name: str
    initial: Array
    needs_reset: bool = True
    """A cache does not: only its length starts again."""

    @property
    def type(self) -> Type:
        return Type(self.initial.dtype, self.initial.shape)

    def __str__(self) -> str:
        return repr(self.name)


@dataclass(frozen=True)
class ReadState(Op):
    """What a variable held when this run began. Only in the outermost graph."""

    kind = "read_state"
    variable: Variable

    def infer(self, *operands: Type) -> tuple[Type, ...]:
        return (self.variable.type,)


@dataclass(frozen=True)
class WriteState(Op):
    """What a variable will hold when the next run begins. Only in the outermost graph, once for each variable."""

    kind = "write_state"
    variable: Variable

    def infer(self, *operands: Type) -> tuple[Type, ...]:
        if not _agree(operands[0], self.variable.type):
            raise ModelError(f"cannot store {operands[0]} in {self.variable}, which is {self.variable.type}")
        return ()


@dataclass(frozen=True)
class History(Op):
    """The `depth` rows that earlier runs were given last, then the operand's rows. Only in the outermost graph.

    The result slides along `buffer`, whose rows all start out equal, so that a run writes only its new rows.
    """

    kind = "history"
    buffer: Variable
    cursor: Variable
    """int32[1]: where in the buffer the result starts, in bytes."""
    depth: int

    def infer(self, *operands: Type) -> tuple[Type, ...]:
        (x,), room = operands, self.buffer.type
        if (x.dtype, x.shape[1:]) != (room.dtype, room.shape[1:]) or self.depth + x.shape[0] > room.shape[0]:
            raise ModelError(f"{room} cannot hold {self.depth} rows and {x}")
        return (Type(x.dtype, (self.depth + x.shape[0], *x.shape[1:])),)


@dataclass(frozen=True)
class Check(Op):
    """Stop the run with an error unless the operand, one bool, is true."""

    kind = "check"
    message: str

    def infer(self, *operands: Type) -> tuple[Type, ...]:
        _check_flag(operands[0])
        return ()
