"""A model as it was imported, a row for each node of its file. Sizes are symbolic where the model's are."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from nncore.ir import Dim, Graph, Node, Origin, Port, Type, Value
from nncore.ir.dims import symbols
from nncore.ops import Constant
from nncore.output.report.text import bold, print_table, printable
from nncore.transform import cost
from nncore.transform.ranges import Ranges
from nncore.user.ports import input_dims, input_ports, output_ports


def inspect(graph: Graph) -> dict[str, Any]:
    """Plain data, for JSON. An open size is a string."""
    ranges = Ranges()
    unresolved = graph.interface.unresolved
    return {
        "inputs": [_port(*pair, ranges) for pair in zip(input_ports(graph), graph.inputs, strict=False)],
        "outputs": [_port(*pair, ranges) for pair in zip(output_ports(graph), graph.outputs, strict=False)],
        "open_dimensions": sorted(symbols(input_dims(graph))),
        **_cost(graph),
        "layers": [_layer(origin, nodes, ranges) for origin, nodes in _by_origin(graph).items()],
        "notes": [*graph.interface.notes, *([f"it cannot run yet: {unresolved}"] if unresolved else [])],
    }


def _by_origin(graph: Graph) -> dict[Origin, list[Node]]:
    """A constant counts towards the first layer that reads it."""
    layers: dict[Origin, list[Node]] = {}
    placed: set[Node] = set()
    for number, node in enumerate(graph):
        if not isinstance(node.op, Constant):
            weights = [x.producer for x in dict.fromkeys(node.inputs) if x.producer and isinstance(x.op, Constant)]
            fresh = [each for each in weights if each not in placed]
            placed.update(fresh)
            layers.setdefault(node.origin or Origin(f"#{number}", node.op.kind), []).extend([*fresh, node])
    return layers


def _layer(origin: Origin, nodes: list[Node], ranges: Ranges) -> dict[str, Any]:
    members = set(nodes)
    made = [value for node in nodes if not isinstance(node.op, Constant) for value in node.outputs]
    leaving = [value for value in made if any(user not in members for user, _ in value.uses)]
    shown = [value for value in made if value.name or value.declared] or leaving
    return {
        "name": origin.name,
        "operator": origin.operator,
        "outputs": [_tensor(value, ranges) for value in shown],
        **_cost(nodes),
    }


def _cost(nodes: Iterable[Node]) -> dict[str, int | str]:
    typed = (node for node in nodes if all(x.type.dims is not None for x in (*node.inputs, *node.outputs)))
    return {name: _plain(figure) for name, figure in cost.total(map(cost.of_node, typed))._asdict().items()}


def _port(port: Port, value: Value, ranges: Ranges) -> dict[str, Any]:
    scale = {} if port.scale is None else {"scale": float(port.scale), "zero_point": int(port.zero_point)}
    return {**_tensor(value, ranges), "name": port.name, **scale}


def _tensor(value: Value, ranges: Ranges) -> dict[str, Any]:
    bounds = None if value.type.dims is None else ranges(value)
    return {
        "name": value.name,
        **_type(value.type),
        "declared": value.declared and _type(value.declared),
        "bytes": None if value.type.dims is None else _plain(cost.size_in_bytes(value)),
        "range": [int(bounds[0].min()), int(bounds[1].max())] if bounds and bounds[0].size else None,
    }


def _type(type: Type) -> dict[str, Any]:
    return {"dtype": type.dtype.name, "shape": None if type.dims is None else list(map(_plain, type.dims))}


def _plain(dim: Dim) -> int | str:
    return dim if isinstance(dim, int) else str(dim)


def print_inspection(title: str, found: dict[str, Any]) -> None:
    def figure(number: int | str) -> str:
        return f"{number:,}" if isinstance(number, int) else number

    totals = [f"{figure(found[key])} {label}" for key, label in _TOTALS.items()]
    print(bold(printable(f"{title}: {len(found['layers'])} layers, {', '.join(totals)}")))
    for side in ("input", "output"):
        for port in found[f"{side}s"]:
            scale = f", scale {port['scale']:.6g}, zero point {port['zero_point']}" if "scale" in port else ""
            print(printable(f"  {side:<8}{port['name']}: {_spelt(port)}{scale}"))
    rows = []
    for layer in found["layers"]:
        for position, tensor in enumerate(layer["outputs"] or [{}]):
            inferred, declared = _spelt(tensor), _spelt(tensor.get("declared"))
            types = [inferred, "same" if declared == inferred else declared]
            span = "..".join(map(str, tensor.get("range") or ()))
            own = [layer["name"], layer["operator"], layer["macs"] or None, layer["parameter_bytes"] or None]
            name, operator, macs, weights = [None] * 4 if position else own
            rows.append([name, operator, *types, span, macs, tensor.get("bytes"), weights])
    heads = ["layer", "operator", "inferred", "declared", "range", "MACs", "output bytes", "weight bytes"]
    print()
    print_table(heads, rows, right=heads[5:], names="layer")
    for note in found["notes"]:
        print(f"note: {printable(note)}")


_TOTALS = {"macs": "MACs", "parameter_bytes": "bytes of weights"}


def _spelt(tensor: dict[str, Any] | None) -> str:
    if not tensor:
        return ""
    return f"{tensor['dtype']}[{'...' if tensor['shape'] is None else ','.join(map(str, tensor['shape']))}]"
