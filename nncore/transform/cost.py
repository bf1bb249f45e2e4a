"""What a graph costs, from its access maps. Figures may be symbolic, and are multiplied through loops."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from nncore.ir import Dim, Graph, Node, Type, Value
from nncore.ir.dims import bounds, maximum, product, substitute, symbol, symbols
from nncore.ops import (
    Append,
    AtLengths,
    Branch,
    Call,
    Constant,
    Conv,
    Fourier,
    History,
    MatMul,
    Offloaded,
    ReadState,
    Repeat,
    Reshape,
    Sizes,
)

TYPICAL_SIZE = 256
OPEN_TRIPS = symbol("trips")
"""How often a loop without a bound runs."""


class Workload(NamedTuple):
    macs: Dim = 0
    bytes_moved: Dim = 0
    """Read and written, if every node touches each of its tensors once."""
    parameters: Dim = 0
    parameter_bytes: Dim = 0


def total(costs: Iterable[Workload]) -> Workload:
    return Workload(*(sum(column) for column in zip(*costs, strict=True)))


def size_in_bytes(value: Value) -> Dim:
    """0 while the rank is unknown."""
    return 0 if value.type.dims is None else value.type.size * value.dtype.itemsize


def of_node(node: Node) -> Workload:
    """A branch costs as much as its dearer side, and a loop that may end early as much as all its trips."""
    match op := node.op:
        case Constant():
            return Workload(parameters=op.array.size, parameter_bytes=op.array.nbytes)
        case Call() | Offloaded():
            return of_graph(op.body)
        case AtLengths():
            inside = of_graph(op.body)
            return Workload(bounds(inside.macs)[1], bounds(inside.bytes_moved)[1], *inside[2:])
        case Repeat():
            once, trips = of_graph(op.body), OPEN_TRIPS if op.trips is None else op.trips
            return once._replace(macs=once.macs * trips, bytes_moved=once.bytes_moved * trips)
        case Branch():
            then, otherwise = of_graph(op.then), of_graph(op.otherwise)
            return total([then, otherwise])._replace(
                macs=maximum(then.macs, otherwise.macs), bytes_moved=maximum(then.bytes_moved, otherwise.bytes_moved)
            )
        case History() | Append():
            return Workload(bytes_moved=2 * size_in_bytes(node.inputs[0]))
        case Reshape() | ReadState() | Sizes():
            return Workload()
    products = _iterations(op, node.input_types) if isinstance(op, Conv | MatMul) else 0
    if isinstance(op, Fourier):  # about the multiplications of a fast transform
        products = product(node.output.shape[:-2]) * 2 * op.complex_length * (op.complex_length - 1).bit_length()
    return Workload(products, sum(map(size_in_bytes, (*node.inputs, *node.outputs))))


@lru_cache(maxsize=256)
def _iterations(op: Conv | MatMul, operands: tuple[Type, ...]) -> Dim:
    return op.access(*operands).iterations


def of_graph(graph: Graph) -> Workload:
    return total(map(of_node, graph))


def macs(node: Node) -> int:
    """The multiply-accumulates of a node, at the greatest lengths. A loop without a bound counts one trip."""
    return bounds(substitute(of_node(node).macs, {"trips": 1}))[1]


def estimate(dim: Dim) -> int:
    """A figure to compare costs by, with a typical size put in for each open one."""
    return dim if isinstance(dim, int) else int(substitute(dim, dict.fromkeys(symbols([dim]), TYPICAL_SIZE)))
