from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from nncore.ir.interface import Interface, Origin
from nncore.ir.types import DType, Shape, Type

class Value:
    type: Type
    graph: Graph
    producer: Node | None
    index: int
    """Its position among its producer's outputs, or among the graph's inputs."""
    use_count: int
    name: str | None
    declared: Type | None
    """The type that the model file states, if it does."""
    @property
    def dtype(self) -> DType: ...
    @property
    def shape(self) -> Shape: ...
    @property
    def rank(self) -> int: ...
    @property
    def op(self) -> Any:
        """The producer's op; None for a graph input."""
    @property
    def uses(self) -> list[tuple[Node, int]]:
        """(node, slot), in the order in which they were made. A graph output is a use by `graph.sink`."""
    @property
    def sole_user(self) -> Node | None:
        """The one node that reads this value; None if there are none, several, or it is a graph output."""
    def replace_uses(self, other: Value) -> None:
        """Points every use at `other`, which must have the same type. Linear in the uses."""

class Node:
    op: Any
    outputs: tuple[Value, ...]
    graph: Graph
    removed: bool
    origin: Origin | None
    @property
    def inputs(self) -> tuple[Value, ...]: ...
    @property
    def input_types(self) -> tuple[Type, ...]: ...
    @property
    def output(self) -> Value:
        """The result of a node that has exactly one."""
    @property
    def is_ranked(self) -> bool:
        """The ranks of all its operands and results are known."""
    @property
    def following(self) -> Node:
        """The next node of the graph; the sink after the last."""
    def set_input(self, slot: int, value: Value) -> None: ...

class Graph:
    inputs: list[Value]
    sink: Node
    interface: Interface
    @property
    def outputs(self) -> tuple[Value, ...]: ...
    @outputs.setter
    def outputs(self, values: Iterable[Value]) -> None: ...
    def add_input(self, type: Type, name: str | None = None) -> Value: ...
    def add(
        self, op: Any, inputs: Sequence[Value] = (), origin: Origin | None = None, before: Node | None = None
    ) -> Node:
        """Infers the result types with `op.infer`, and inserts the node, by default last."""
    def add_copy(self, node: Node, inputs: Sequence[Value], before: Node | None = None, op: Any = None) -> Node:
        """A copy of `node`, from any graph, on new inputs. It keeps the origin and the names."""
    def remove(self, node: Node) -> None:
        """Unlinks a node whose results are unused."""
    def remove_unused(self) -> None:
        """Removes every node that no output needs. Nodes without results are effects, and stay."""
    def inline(
        self,
        body: Graph,
        inputs: Sequence[Value],
        before: Node | None = None,
        change: Callable[[Any], Any] | None = None,
    ) -> tuple[Value, ...]:
        """Copies all of `body` in, with each op passed through `change`, and returns its outputs."""
    def copy(self, input_types: Sequence[Type] | None = None, change: Callable[[Any], Any] | None = None) -> Graph:
        """A copy whose types are inferred afresh. Ops, and so subgraphs, are shared: never edit a subgraph."""
    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[Node]:
        """Nodes may be added and removed meanwhile. Those added after the current place are visited."""
    def __reversed__(self) -> Iterator[Node]: ...
