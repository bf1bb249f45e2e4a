"""Turns what a model's outputs hold into the outputs and ports of its graph."""

from __future__ import annotations

from collections.abc import Sequence

from nncore.frontend.onnx.model import Model
from nncore.frontend.onnx.registry import Item, plain
from nncore.frontend.onnx.tensors import text
from nncore.ir import Graph, Interface, Port


def finish(model: Model, items: Sequence[Item]) -> Graph:
    ports = [Port(text(each.name)) for each in model.proto.graph.output]
    graph = model.builder.finish(*map(plain, items))
    inputs = tuple(Port(str(value.name)) for value in graph.inputs)
    files = tuple(model.external.files)
    graph.interface = Interface(inputs, tuple(ports), tuple(model.notes), unresolved=model.unresolved, files=files)
    return graph
