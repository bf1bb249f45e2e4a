"""The part of the graph builder that adds nodes, opens bodies and knows values."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import numpy as np

from nncore.errors import NeedsValue, OpenDimension
from nncore.ir import Array, Dim, Expr, Graph, Node, Origin, Type, Value
from nncore.ir.dims import symbols
from nncore.ir.types import I64, as_shape
from nncore.ops.base import Op
from nncore.ops.control import Branch, Call, Repeat
from nncore.ops.known import Knowledge
from nncore.ops.sources import Constant, Sizes, constant_of


class Scope:
    """Adds nodes to one graph, in front of `before`, each marked with `origin`.

    Inside a body, values from outside may be used freely: they become extra inputs of that body.
    """

    def __init__(self, graph: Graph | None = None, before: Node | None = None, origin: Origin | None = None) -> None:
        self.graph = Graph() if graph is None else graph
        self.before = before
        self.origin = origin
        self.knowledge = Knowledge()
        self._inner: dict[Value, Value] = {}
        self.captured: list[Value] = []

    def input(self, name: str | None, dtype: Any, shape: Iterable[Dim] | None) -> Value:
        return self.graph.add_input(Type.of(dtype, shape), name)

    def finish(self, *outputs: Value) -> Graph:
        self.graph.outputs = [self._local(value) for value in outputs]
        self.graph.remove_unused()
        return self.graph

    def node(self, op: Op, *inputs: Value) -> Node:
        graph = self.graph
        for value in inputs:
            if value.graph is not graph:
                return graph.add(op, [self._local(value) for value in inputs], self.origin, self.before)
        return graph.add(op, inputs, self.origin, self.before)

    def add(self, op: Op, *inputs: Value) -> Value:
        return self.node(op, *inputs).outputs[0]

    def constant(self, array: Any, dtype: Any = None) -> Value:
        return self.graph.add(Constant(np.asarray(array, dtype)), (), self.origin, self.before).outputs[0]

    def sizes(self, dims: Iterable[Dim], dtype: Any = I64) -> Value:
        """A vector of dimensions, symbolic or not."""
        shape = as_shape(dims)
        symbolic = any(isinstance(dim, Expr) for dim in shape)
        return self.add(Sizes(shape, np.dtype(dtype))) if symbolic else self.constant(shape, dtype)

    def known(self, value: Value) -> Array | None:
        """The value's contents, if they are known before the model runs. Symbols make the dtype `object`."""
        array = constant_of(value)
        return self.knowledge.of(value) if array is None else array

    def dims(self, value: Value, what: str = "a shape") -> list[Dim]:
        """The flattened contents of a value that must be known, as dimensions."""
        return list(as_shape(self._required(value, what).flat))

    def array(self, value: Value, what: str = "an attribute") -> Array:
        """The contents of a value that must be known as numbers."""
        array = self._required(value, what)
        if array.dtype == object:
            raise OpenDimension(symbols(array.flat))
        return array

    def repeat(
        self,
        body: Callable[..., Sequence[Value]],
        trips: Dim | None,
        carried: Sequence[Value],
        scanned: Sequence[Value] = (),
        conditional: bool = False,
    ) -> tuple[Value, ...]:
        """A `Repeat` of `body(builder, *carried, *rows)`, which returns the next carried values, then new rows."""
        types = [*(x.type for x in carried), *(Type(x.dtype, x.shape[1:]) for x in scanned)]
        graph, captured = self._body(body, types)
        op = Repeat(graph, trips, len(carried), len(scanned), conditional)
        return self.node(op, *carried, *scanned, *captured).outputs

    def branch(
        self, condition: Value, then: Callable[[Self], Sequence[Value]], otherwise: Callable[[Self], Sequence[Value]]
    ) -> tuple[Value, ...]:
        """A `Branch`; or, if the condition is known, only the body that runs."""
        known = self.known(condition)
        if known is not None and known.size == 1:
            return tuple((then if known.item() else otherwise)(self))
        (first, first_inputs), (second, second_inputs) = self._body(then, []), self._body(otherwise, [])
        return self.node(Branch(first, second), condition, *first_inputs, *second_inputs).outputs

    def call(
        self, name: str, body: Callable[..., Sequence[Value]], *inputs: Value, **attributes: Any
    ) -> tuple[Value, ...]:
        """A `Call` of `body(builder, *inputs)`. The attributes are hashable, and describe it to targets."""
        graph, captured = self._body(body, [x.type for x in inputs])
        return self.node(Call(name, graph, tuple(attributes.items())), *inputs, *captured).outputs

    def inner(self) -> Self:
        """A builder for a body. The node that holds the body takes the builder's `captured` as its last operands."""
        inner = type(self)(origin=self.origin)
        inner.knowledge = self.knowledge
        return inner

    def _body(self, body: Callable[..., Sequence[Value]], types: Sequence[Type]) -> tuple[Graph, list[Value]]:
        inner = self.inner()
        graph = inner.finish(*body(inner, *[inner.graph.add_input(each) for each in types]))
        return graph, inner.captured

    def _local(self, value: Value) -> Value:
        if value.graph is self.graph:
            return value
        if value not in self._inner:
            if isinstance(value.op, Constant):
                self._inner[value] = self.add(value.op)
            else:
                self._inner[value] = self.graph.add_input(value.type, value.name)
                self.captured.append(value)
                self.knowledge.same_as[self._inner[value]] = value
        return self._inner[value]

    def _required(self, value: Value, what: str) -> Array:
        array = self.known(value)
        if array is not None:
            return array
        roots = self.knowledge.roots(value)
        if roots and all(isinstance(root.op, Sizes) for root in roots):
            raise OpenDimension(symbols(dim for root in roots for dim in root.op.dims))
        raise NeedsValue(what, [root.name for root in roots if root.producer is None and root.name])
