"""Holds every tensor of a model to the limits on rank and bytes."""

from __future__ import annotations

import math

from nncore.errors import Error, Unsupported
from nncore.ir import Graph, Type
from nncore.limits import MOST_AXES, MOST_TENSOR_BYTES, check_bytes


def check_tensor(tensor: Type, what: str) -> None:
    """An open or empty axis counts as 1."""
    dims = tensor.dims or ()
    if len(dims) > MOST_AXES:
        raise Unsupported(f"{what} has {len(dims):,} axes, and the limit is {MOST_AXES}")
    size = math.prod(dim for dim in dims if isinstance(dim, int) and dim) * tensor.dtype.itemsize
    if size > MOST_TENSOR_BYTES:
        check_bytes(f"{what}, {tensor},", size, MOST_TENSOR_BYTES)


def check_tensors(graph: Graph) -> None:
    seen: set[Type] = set()
    graphs = [graph]
    while graphs:
        for node in graphs.pop():
            graphs += node.op.bodies
            for value in node.outputs:
                if value.type not in seen:
                    seen.add(value.type)
                    try:
                        check_tensor(value.type, "a tensor")
                    except Error as error:
                        raise (error.within(str(node.origin)) if node.origin else error) from None
