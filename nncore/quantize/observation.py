"""Runs the float model on the calibration data, and keeps a summary of bounded size for each tensor and product."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nncore.ir import Array, Graph, Node, Port, Value
from nncore.ir.types import F32, F64
from nncore.ops import Branch, Builder, Conv, Repeat, View
from nncore.quantize.sites import is_observable

Observed: TypeAlias = Value | Graph
"""A body gives 1 when it runs."""
_KEPT_VALUES = 2**16
_MOST_CHANNELS = 2**12
_DEEPEST_COVARIANCE = 2560


class _Sampler:
    """Spreads a budget of rows evenly over all samples, at random places within each."""

    def __init__(self, budget: int, samples: int) -> None:
        self._rate, self._owed = budget / samples, 1.0
        self._random = np.random.default_rng(0)

    def draw(self, rows: int) -> Array:
        count = int(self._owed + self._rate)
        self._owed += self._rate - count
        return np.arange(rows) if count >= rows else self._random.integers(0, rows, count)


class Spread:
    """The extremes of each channel of a tensor, and some of its rows."""

    def __init__(self, value: Value, samples: int) -> None:
        self.axis = _channel_axis(value)
        channels = (value.type.fixed or (1,))[self.axis]
        self.channels = channels if 0 < channels <= _MOST_CHANNELS else 1
        self.low, self.high = np.zeros(self.channels, F32), np.zeros(self.channels, F32)
        self.seen = 0
        """Values for each channel."""
        self._sampler = _Sampler(max(_KEPT_VALUES // self.channels, 16), samples)
        self._rows = [np.zeros((0, self.channels), F32)]

    def add(self, array: Array) -> None:
        rows = (array if self.axis == -1 else np.moveaxis(array, self.axis, -1)).reshape(-1, self.channels)
        wide = rows.reshape(-1, self.channels * math.gcd(len(rows), 32))  # numpy is slow along short rows
        for extreme, combine in (self.low, np.minimum), (self.high, np.maximum):
            combine(extreme, combine.reduce(combine.reduce(wide, initial=0).reshape(-1, self.channels)), out=extreme)
        self.seen += len(rows)
        if len(drawn := self._sampler.draw(len(rows))):
            self._rows.append(rows[drawn])

    @property
    def rows(self) -> Array:
        self._rows = [np.concatenate(self._rows)]
        return self._rows[0]


def _channel_axis(value: Value) -> int:
    """The last, but for an input whose channels a transposition puts there."""
    user = value.sole_user if value.producer is None else None
    return user.op.order[-1] if user and isinstance(user.op, View) else -1


class Reach:
    """Whether a branch's or a loop's body has ever run."""

    def __init__(self) -> None:
        self.reached = False

    def add(self, array: Array) -> None:
        self.reached |= bool(array.any())


class Moments:
    """The mean and the covariance of the patches that a product's weights meet, for each of its groups."""

    def __init__(self, node: Node, samples: int) -> None:
        self._op, (x, w) = node.op, node.inputs
        self._shape = x.type.fixed
        self.groups = self._op.groups if isinstance(self._op, Conv) else 1
        self.depth = math.prod(w.type.fixed[1:]) if isinstance(self._op, Conv) else w.type.fixed[-2]
        self.count = 0
        self._sum = np.zeros((self.groups, self.depth), F64)
        self._squares = (
            np.zeros((self.groups, self.depth, self.depth), F64) if self.depth <= _DEEPEST_COVARIANCE else None
        )
        self._sampler = _Sampler(min(max(8192, 16 * self.depth), 16384), samples)
        self._waiting: list[Array] = []
        self._origin: Array | None = None

    def add(self, array: Array) -> None:
        x = array.reshape(-1, *self._shape[1:])
        if isinstance(self._op, Conv):
            windows = self._op.windows
            if any(window.before or window.after for window in windows):
                x = np.pad(x, np.array([(0, 0), *((window.before, window.after) for window in windows), (0, 0)]))
            x = sliding_window_view(x, [window.reach for window in windows], range(1, len(windows) + 1))  # type: ignore[call-overload]
            strides = (slice(None, None, window.stride) for window in windows)
            x = x[:, *strides, :, *(slice(None, None, window.dilation) for window in windows)]
            places = x.shape[: len(windows) + 1]
            patches = x[np.unravel_index(self._sampler.draw(math.prod(places)), places)]
            taps = self.depth * self.groups // self._shape[-1]
            patches = patches.reshape(-1, self.groups, self.depth // taps, taps).transpose(0, 1, 3, 2)
        else:
            rows = x.reshape(-1, self.depth)
            patches = rows[self._sampler.draw(len(rows))]
        self._waiting += [patches.reshape(-1, self.groups, self.depth)] * bool(len(patches))
        if sum(map(len, self._waiting)) >= 512:
            self._absorb()

    def _absorb(self) -> None:
        if self._waiting:
            patches, self._waiting = np.concatenate(self._waiting).transpose(1, 0, 2), []
            if self._origin is None:
                self._origin = patches.mean(1, keepdims=True)  # so that float32 products keep small variances
            patches = np.ascontiguousarray(patches - self._origin)
            self.count += patches.shape[1]
            self._sum += patches.sum(1)
            if self._squares is not None:
                self._squares += patches.transpose(0, 2, 1) @ patches

    def result(self) -> tuple[Array, Array | None]:
        self._absorb()
        if self._origin is None:
            return self._sum, None
        shift = self._sum / self.count
        if self._squares is None:
            return shift + self._origin[:, 0], None
        return shift + self._origin[:, 0], self._squares / self.count - shift[:, :, None] * shift[:, None, :]


def probed(graph: Graph, wanted: Sequence[Observed]) -> tuple[Graph, list[Observed]]:
    """A graph whose outputs are the wanted ones, from any depth, and the order in which they come."""
    exposed, order = _exposed(graph, set(wanted))
    exposed.outputs = exposed.outputs[len(graph.outputs) :]
    exposed.remove_unused()
    exposed.interface = replace(
        graph.interface, outputs=tuple(Port(str(index)) for index in range(len(order))), reload=None
    )
    return exposed, order


def _exposed(graph: Graph, wanted: set[Observed]) -> tuple[Graph, list[Observed]]:
    """A loop stacks what each trip saw. The side of a branch that does not run gives zeros, which lie on any grid."""
    b = Builder()
    new = {value: b.graph.add_input(value.type, value.name) for value in graph.inputs}
    inner: dict[Observed, Value] = {graph: b.constant(1, F32)} if graph in wanted else {}
    for node in graph:
        op, orders = node.op, []
        if is_observable(op):
            bodies, orders = map(list, zip(*(_exposed(body, wanted) for body in op.bodies), strict=True))
            if isinstance(op, Repeat):
                op = replace(op, body=bodies[0])
            else:
                op = Branch(*_with_zeros_for_each_other(bodies, len(node.outputs)))
        results = b.graph.add(op, [new[value] for value in node.inputs], node.origin).outputs
        new |= zip(node.outputs, results, strict=False)
        inner |= zip((value for order in orders for value in order), results[len(node.outputs) :], strict=True)
    found: dict[Observed, Value] = {value: result for value, result in new.items() if value in wanted}
    found |= inner
    return b.finish(*(new[value] for value in graph.outputs), *found.values()), list(found)


def _with_zeros_for_each_other(bodies: Sequence[Graph], results: int) -> Sequence[Graph]:
    extras = [body.outputs[results:] for body in bodies]
    for body in bodies:
        b = Builder(body)
        filled = [
            x if x.graph is body else b.full(map(operator.index, x.shape), 0, x.dtype) for side in extras for x in side
        ]
        body.outputs = [*body.outputs[:results], *filled]
    return bodies
