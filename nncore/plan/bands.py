"""Depth-first execution: a run of layers takes its input a band of rows at a time.

In each round, every node computes the rows that its operands now allow. Nothing is computed twice: the rows that a
window needs again stay alive, as line buffers. The result is an ordinary graph of views, tiles and concatenations.
"""

from __future__ import annotations

import bisect
from collections.abc import Sequence
from dataclasses import replace

from nncore.ir import Graph, Node, Value
from nncore.ir.access import Box
from nncore.ops import Builder, Conv, Op, Pool, Reduce, View, Window
from nncore.target import Schedule
from nncore.transform.rules.shared import copy_node
from nncore.transform.tiles import Tile, cut, tile_of, whole


def row_axis(value: Value) -> int | None:
    """The outermost axis that is longer than 1, unless it is the last: bands of it are unbroken in memory."""
    shape = value.type.fixed
    return next((axis for axis, size in enumerate(shape[:-1]) if size > 1), None) if all(shape) else None


def rows(value: Value) -> int:
    axis = row_axis(value)
    return 1 if axis is None else value.type.fixed[axis]


def in_bands(schedule: Schedule, regions: Sequence[range], bands: int) -> Graph:
    """The scheduled graph, with each range of steps run in about `bands` rounds. Its nodes are in running order."""
    graph, rebuilt = schedule.graph, Rebuilt(schedule.graph)
    scheduled = [step.choice.layer.nodes for step in schedule.steps]
    starts, index = {region.start: region for region in regions}, 0
    while index < len(scheduled):
        region = starts.get(index, range(index, index + 1))
        nodes = rebuilt.with_views([node for step in region for node in scheduled[step]])
        if index in starts:
            _BandedChain(rebuilt, nodes, bands).run()
        else:
            rebuilt.copy(nodes)
        index = region.stop
    rebuilt.copy(rebuilt.with_views([node for node in graph if node not in rebuilt.visited]))
    return rebuilt.b.finish(*(rebuilt.twins[value] for value in graph.outputs))


class Rebuilt:
    def __init__(self, graph: Graph) -> None:
        self.b = Builder()
        self.b.graph.interface = graph.interface
        self.twins = {value: self.b.graph.add_input(value.type, value.name) for value in graph.inputs}
        self.visited: set[Node] = set()

    def with_views(self, nodes: Sequence[Node]) -> list[Node]:
        """`nodes`, each preceded by the constants and views that it needs, which are no steps."""
        ordered, pending = [], list(reversed(nodes))
        while pending:
            missing = [x.producer for x in pending[-1].inputs if x.producer and x.producer not in self.visited]
            if missing:
                pending += missing
            elif (node := pending.pop()) not in self.visited:
                self.visited.add(node)
                ordered.append(node)
        return ordered

    def copy(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            copy_node(node, self.b.graph, self.twins)


class _BandedChain:
    def __init__(self, rebuilt: Rebuilt, nodes: Sequence[Node], bands: int) -> None:
        self.rebuilt, self.b, self.twins = rebuilt, rebuilt.b, rebuilt.twins
        rebuilt.copy([node for node in nodes if not node.inputs])
        self.nodes = [node for node in nodes if node.inputs]
        self.chunks: dict[Value, list[tuple[int, int, Value]]] = {x: [] for node in self.nodes for x in node.outputs}
        self.totals: dict[Node, tuple[int, Value]] = {}
        self.tallest = max(rows(x) for node in self.nodes for x in (node.inputs[0], *node.outputs))
        self.height = -(-self.tallest // bands)
        self.round = 0

    def run(self) -> None:
        waiting = self.nodes
        while waiting:
            self.round += 1
            waiting = [node for node in waiting if self._starves(node) or not self._advance(node)]
        inside = set(self.nodes)
        for value in self.chunks:
            if value not in self.twins and any(user not in inside for user, _ in value.uses):
                self.twins[value] = self._fetch(value, whole(value))
                self.twins[value].name = value.name

    def _starves(self, node: Node) -> bool:
        """A quick test, for in a long chain most nodes wait for their first rows."""
        return any(self.chunks.get(x) == [] for x in node.inputs)

    def _advance(self, node: Node) -> bool:
        """Computes what is due of `node` in this round, and says whether it is finished."""
        self.b.origin = node.origin
        if self._sums_rows(node):
            return self._accumulate(node)
        axis = row_axis(node.output) if len(node.outputs) == 1 else None
        if axis is not None and all(tile_of(node, _band(node.output, n, n + 1)) for n in (0, rows(node.output) - 1)):
            value, done = node.output, self._made(node.output)
            most = min(rows(value), done + -(-self.height * rows(value) // self.tallest))
            for stop in range(most, done, -1):
                tile = _uncropped(tile_of(node, _band(value, done, stop)), node, axis)
                if tile and all(map(self._ready, node.inputs, tile.boxes)):
                    self.chunks[value].append((done, stop, self._apply(tile.op, node, tile.boxes)))
                    return stop == rows(value)
            return False
        if not all(self._ready(x, whole(x)) for x in node.inputs):
            return False
        twin = self.b.graph.add_copy(node, [self._fetch(x, whole(x)) for x in node.inputs])
        for value, result in zip(node.outputs, twin.outputs, strict=True):
            self._finish(value, result)
        return True

    def _sums_rows(self, node: Node) -> bool:
        x, op = node.inputs[0], node.op
        axis = row_axis(x)
        if axis is None or x not in self.chunks:
            return False
        if isinstance(op, Pool):
            return op.windows[axis]._replace(stride=1) == Window(rows(x))
        return isinstance(op, Reduce) and axis in op.axes

    def _accumulate(self, node: Node) -> bool:
        """A reduction over the rows takes each band as it comes."""
        x, op = node.inputs[0], node.op
        start, total = self.totals.get(node, (0, None))
        stop = self._made(x)
        if stop == start:
            return False
        if isinstance(op, Pool):
            axis = row_axis(x)
            op = replace(op, windows=tuple(Window(stop - start) if a == axis else w for a, w in enumerate(op.windows)))
        part = self._apply(op, node, [_band(x, start, stop)])
        self.totals[node] = stop, part if total is None else self.b.apply(op.how, part, total)
        if stop == rows(x):
            self._finish(node.output, self.totals[node][1])
        return stop == rows(x)

    def _apply(self, op: Op, node: Node, boxes: Sequence[Box]) -> Value:
        if isinstance(op, View) and node.inputs[0] in self.twins:  # one copy, and not a cut and then a transpose
            picks = [pick._replace(start=pick.start + boxes[0][pick.source][0]) for pick in op.picks]
            return self.b.view(self.twins[node.inputs[0]], picks)
        return self.b.add(op, *map(self._fetch, node.inputs, boxes))

    def _finish(self, value: Value, result: Value) -> None:
        self.chunks[value].append((0, rows(value), result))
        self.twins[value] = result

    def _made(self, value: Value) -> int:
        return self.chunks[value][-1][1] if self.chunks[value] else 0

    def _ready(self, value: Value, box: Box) -> bool:
        axis = row_axis(value)
        needed = 1 if axis is None else max(box[axis][1], 1)
        if value in self.chunks:
            return needed <= self._made(value)
        return box == whole(value) or needed <= -(-self.round * self.height * rows(value) // self.tallest)

    def _fetch(self, value: Value, box: Box) -> Value:
        axis = row_axis(value)
        if value in self.twins or axis is None:
            return cut(self.b, self.twins[value], box)
        start, stop = box[axis]
        chunks, parts = self.chunks[value], list[Value]()
        for first, end, chunk in chunks[max(bisect.bisect_right(chunks, start, key=lambda chunk: chunk[0]) - 1, 0) :]:
            if first < stop or not parts:
                span = max(start, first) - first, min(stop, end) - first
                parts.append(cut(self.b, chunk, (*box[:axis], span, *box[axis + 1 :])))
        return self.b.concat(parts, axis)


def _uncropped(tile: Tile | None, node: Node, axis: int) -> Tile | None:
    """A window ignores the columns that its stride leaves over, and cutting them off would take a copy."""
    if tile is None or not isinstance(tile.op, Conv | Pool):
        return tile
    first, *others = tile.boxes
    return Tile(tile.op, [(*first[: axis + 1], *whole(node.inputs[0])[axis + 1 :]), *others])


def _band(value: Value, start: int, stop: int) -> Box:
    axis = row_axis(value)
    return tuple((start, stop) if each == axis else span for each, span in enumerate(whole(value)))
