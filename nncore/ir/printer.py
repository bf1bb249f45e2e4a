"""A graph as text and as DOT."""

from __future__ import annotations

import textwrap

from nncore.ir.graph import Graph, Value


def _numbered(graph: Graph) -> dict[Value, int]:
    values = [*graph.inputs, *(value for node in graph for value in node.outputs)]
    return {value: number for number, value in enumerate(values)}


def to_text(graph: Graph) -> str:
    numbers = _numbered(graph)

    def listed(values: tuple[Value, ...] | list[Value], typed: bool = False) -> str:
        return ", ".join(f"%{numbers[value]}" + f": {value.type}" * typed for value in values)

    lines = [f"graph({listed(graph.inputs, typed=True)}):"]
    for node in graph:
        results = f"{listed(node.outputs, typed=True)} = " if node.outputs else ""
        origin = f"  # {node.origin.name!r}" if node.origin else ""
        lines.append(f"  {results}{node.op} {listed(node.inputs)}".rstrip() + origin)
        lines += [textwrap.indent(to_text(body), "    ") for body in node.op.bodies]
    return "\n".join([*lines, f"  return {listed(graph.outputs)}"])


def to_dot(graph: Graph) -> str:
    """Constants are left out."""
    return "\n".join(["digraph model {", '  node [shape=box, fontname="sans-serif"];', *_dot_lines(graph, "n"), "}"])


def _label(*lines: object) -> str:
    printable = ["".join(char if char.isprintable() else " " for char in str(line)) for line in lines]
    escaped = [line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in printable]
    return 'label="' + "\\n".join(escaped) + '"'


def _dot_lines(graph: Graph, prefix: str) -> list[str]:
    source = {value: f"{prefix}_in{value.index}" for value in graph.inputs}
    lines = [f"  {name} [shape=ellipse, {_label(value.name or 'input')}];" for value, name in source.items()]
    edges = []
    for number, node in enumerate(graph):
        if node.op.kind == "constant":
            continue
        name = f"{prefix}_{number}"
        lines.append(f"  {name} [{_label(node.op.kind, *(node.origin or ()))}];")
        edges += [(value, name) for value in node.inputs]
        source |= dict.fromkeys(node.outputs, name)
        for position, body in enumerate(node.op.bodies):
            inner = f"{name}_body{position}"
            lines += [f"  subgraph cluster_{inner} {{", f"  {_label(node.op.kind)};", *_dot_lines(body, inner), "  }"]
    names = [port.name for port in graph.interface.outputs]
    for position, value in enumerate(graph.outputs):
        name = f"{prefix}_out{position}"
        lines.append(f"  {name} [shape=ellipse, {_label(names[position] if position < len(names) else 'output')}];")
        edges.append((value, name))
    return lines + [f"  {source[value]} -> {name} [{_label(value.type)}];" for value, name in edges if value in source]
