"""Computes the head of a sliding window early, where keeping its result takes less RAM than keeping its frames.

The first frame of a centred spectrogram needs the window's oldest samples. Computed when those are new, it needs only
a delay line of its few features.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from nncore.ir import Graph, Node, Value
from nncore.ops import Builder, Gather, History, Reshape, Scatter, View
from nncore.transform.rowwise import Rows, compute_rows, result_rows
from nncore.transform.rules.shared import varying_inputs
from nncore.transform.stream.flow import history_of

_WORTH_RETIMING = 0.8
"""The delay lines must take under this share of what the histories lose."""


class _HistoryView(NamedTuple):
    """A view of the rows from `start` to `stop` of a history."""

    history: Node
    reshapes: tuple[Rows, ...]
    view: Node
    start: int
    stop: int

    @property
    def age(self) -> int:
        """How many runs earlier its newest row came."""
        return (int(self.history.output.shape[0]) - self.stop) // _new_rows(self.history)


def _new_rows(history: Node) -> int:
    return int(history.inputs[0].shape[0])


def _readers(history: Node, reshapes: tuple[Rows, ...] = ()) -> Iterator[_HistoryView | None]:
    """None stands for a reader of all rows."""
    rows = reshapes[-1] if reshapes else Rows(history.output, 0)
    for user, _ in rows.value.uses:
        if isinstance(user.op, View):
            _, size, first, step = user.op.picks[user.op.order.index(rows.axis)]
            ends = int(first), int(first + (size - 1) * step)
            yield _HistoryView(history, reshapes, user, min(ends), max(ends) + 1)
        elif isinstance(user.op, Reshape) and (result := result_rows(user, {rows.value: rows.axis}, rows.count)):
            yield from _readers(history, (*reshapes, result))
        else:
            yield None


def retimed(graph: Graph) -> Graph | None:
    """The same results once the window is full; None if nothing is gained."""
    readers: list[_HistoryView] = []
    for history in (node for node in graph if isinstance(node.op, History)):
        found = list(_readers(history))
        readers += [] if None in found else filter(None, found)
    old = [reader for reader in readers if 2 * reader.stop < reader.history.op.depth and reader.age]
    if not old:
        return None
    delay = min(reader.age for reader in old)
    shifts = {reader.view: delay * _new_rows(reader.history) * (reader in old) for reader in readers}
    dropped = {reader.history: reader.history.op.depth - 1 for reader in old}
    for reader in (reader for reader in readers if reader.history in dropped):
        dropped[reader.history] = min(dropped[reader.history], reader.start + shifts[reader.view])
    saved = sum(rows * node.inputs[0].type.nbytes // _new_rows(node) for node, rows in dropped.items())
    early = _early_nodes(graph, [reader.view for reader in old])
    if delay * _bytes(_results(early)) >= _WORTH_RETIMING * saved:
        return None
    moves = {reader: shifts[reader.view] - dropped[reader.history] for reader in readers if reader.history in dropped}
    return _rebuilt(graph, dropped, moves, early, delay)


def _rebuilt(
    graph: Graph, dropped: Mapping[Node, int], moves: Mapping[_HistoryView, int], early: Sequence[Node], delay: int
) -> Graph:
    """Histories lose their oldest rows, their views move by some rows, and the results of `early` are delayed."""
    b, results = Builder(), _results(early)
    twins = {x: b.graph.add_input(x.type, x.name) for x in graph.inputs}
    at_once: dict[Value, Value] = {}  # the results of early nodes, before their delay
    moved = {reader.view: reader for reader in moves}
    reshaped = {step.value.producer for reader in moved.values() for step in reader.reshapes}
    for node in graph:
        b.origin = node.origin
        if node in dropped:
            op, rows = node.op, twins[node.inputs[0]]
            twins[node.output] = history_of(b, rows, op.depth - dropped[node], op.buffer.initial.flat[0])
        elif reader := moved.get(node):
            twins[node.output] = _moved_view(b, reader, twins[reader.history.output], moves[reader])
        elif node not in reshaped:
            operands = [at_once.get(x, twins[x]) if node in early else twins[x] for x in node.inputs]
            twins |= zip(node.outputs, b.graph.add_copy(node, operands).outputs, strict=True)
        for y in (y for y in node.outputs if y in results):
            at_once[y] = twins[y]
            twins[y] = b.squeeze(b.pick(history_of(b, b.unsqueeze(twins[y], 0), delay, 0), 0, 0, 1), 0)
    b.graph.interface = graph.interface
    return b.finish(*(twins[y] for y in graph.outputs))


def _moved_view(b: Builder, reader: _HistoryView, history: Value, shift: int) -> Value:
    twins, axis = {reader.history.output: history}, reader.reshapes[-1].axis if reader.reshapes else 0
    compute_rows(b, reader.reshapes, twins, int(history.shape[0]))
    picks = [pick._replace(start=pick.start + shift * (pick.source == axis)) for pick in reader.view.op.picks]
    return b.view(twins[reader.view.inputs[0]], picks)


def _early_nodes(graph: Graph, views: Sequence[Node]) -> list[Node]:
    """The views of old rows, and what is computed from them alone, as far as that makes the results smallest."""
    nodes = dict.fromkeys(views)
    for node in graph:
        varying = varying_inputs(node)
        is_pure = len(node.outputs) == 1 and node.op.access(*node.input_types) is not None
        may_fail = isinstance(node.op, Gather | Scatter) and node.inputs[1] in varying
        if varying and is_pure and not may_fail and all(x.producer in nodes for x in varying):
            nodes[node] = None
    ordered = list(nodes)
    return min(
        (ordered[:count] for count in range(len(ordered), len(views) - 1, -1)),
        key=lambda early: _bytes(_results(early)),
    )


def _results(nodes: Sequence[Node]) -> list[Value]:
    inside = set(nodes)
    return [node.output for node in nodes if any(user not in inside for user, _ in node.output.uses)]


def _bytes(values: Sequence[Value]) -> int:
    return sum(value.type.nbytes for value in values)
