"""Choosing among detected boxes. Places beyond the count of detections hold 0."""

from __future__ import annotations

import numpy as np

from nncore.errors import Unsupported
from nncore.frontend.shared.suppression import suppress
from nncore.frontend.tflite.node import Node, Tensor, operator, require
from nncore.frontend.tflite.operators.conversion import real_values
from nncore.ir import Value
from nncore.ir.types import F32, I32
from nncore.ops import Builder, Scalar
from nncore.ops.scalar import apply, select

MOST_DETECTIONS = 2**20


def _where(b: Builder, found: Value, x: Value) -> Value:
    return b.map(lambda found, x: select(found, x, 0), b.unsqueeze(found, *range(found.rank, x.rank)), x)


def _count(b: Builder, found: Value) -> Value:
    return b.reduce("add", found, [0], keep=False, dtype=I32)


def _decoded(node: Node, offsets: Value, anchors: Value) -> list[Value]:
    """The lower y and x of each box, and then the upper ones."""
    b, options = node.b, node.custom

    def corner(axis: int, side: float) -> Value:
        def place(shift: Scalar, growth: Scalar, centre: Scalar, size: Scalar) -> Scalar:
            half = apply("exp", growth / options["hw"[axis] + "_scale"]) * size * (side / 2)
            return shift / options["yx"[axis] + "_scale"] * size + centre + half

        columns = [b.pick(each, 1, column, 1) for each in (offsets, anchors) for column in (axis, axis + 2)]
        return b.squeeze(b.map(place, *columns), 1)

    return [corner(axis, side) for side in (-1, 1) for axis in (0, 1)]


@operator("TFLite_Detection_PostProcess", types="float, uint8, int8")
def detect(node: Node, encodings: Tensor, predictions: Tensor, anchors: Tensor) -> list[Value]:
    """Gives boxes, classes, scores and their count, all as floats."""
    b, options = node.b, node.custom
    most, classes, per_box = options["max_detections"], options["num_classes"], options["max_classes_per_detection"]
    require(min(most, classes, per_box) > 0 and most * per_box <= MOST_DETECTIONS, "its counts are out of range")
    corners = _decoded(node, b.squeeze(real_values(b, encodings), 0), real_values(b, anchors))
    # A first, background class is left out. Quantised scores become floats only once they are chosen.
    table = b.pick(b.squeeze(predictions.value, 0), 1, predictions.shape[2] - classes, classes)
    overlap = b.constant(options["nms_iou_threshold"], F32)

    def survivors(b: Builder, scores: Value, most: int) -> tuple[Value, Value]:
        eligible = b.map(lambda score: score >= options["nms_score_threshold"], scores)
        return suppress(b, corners, scores, eligible, most, overlap)

    def real(b: Builder, scores: Value) -> Value:
        return real_values(b, predictions, scores)

    if options.get("use_regular_nms"):
        per_class = min(options.get("detections_per_class", 100), most)

        def one_class(b: Builder, column: Value) -> list[Value]:
            scores = real(b, column)
            kept, found = survivors(b, scores, per_class)
            return [kept, b.map(lambda found, score: select(found, score, -np.inf), found, b.take(scores, kept, 0))]

        kept, scores = (
            b.reshape(each, [-1]) for each in b.repeat(one_class, classes, [], [b.transpose(table, [1, 0])])
        )
        best = b.sort(scores, 0, descending=True, count=min(most, classes * per_class))
        kept, scores, labels = b.take(kept, best, 0), b.take(scores, best, 0), b.map(lambda at: at / per_class, best)
        found = b.map(lambda score: score > -np.inf, scores)
        boxes = b.stack([b.take(corner, kept, 0) for corner in corners], 1)
    else:
        kept, found = survivors(b, real(b, b.reduce("max", table, [1], keep=False)), most)
        rows = b.take(table, kept, 0)
        labels = b.sort(rows, 1, descending=True, count=min(per_box, classes))
        scores = real(b, b.gather(rows, labels, 1))
        boxes = b.unsqueeze(b.stack([b.take(corner, kept, 0) for corner in corners], 1), 1)
        boxes = b.broadcast(boxes, [*labels.shape, 4])

    def padded(x: Value, *inner: int) -> Value:
        x = _where(b, found, x)
        if not options.get("use_regular_nms"):
            x = b.pad(x, [(0, 0), (0, per_box - x.shape[1]), *[(0, 0)] * len(inner)])
        x = b.reshape(x, [1, -1, *inner])
        return b.pad(x, [(0, 0), (0, most * per_box - x.shape[1]), *[(0, 0)] * len(inner)])

    return [
        padded(boxes, 4),
        padded(b.cast(labels, F32)),
        padded(scores),
        b.reshape(b.cast(_count(b, found), F32), [1]),
    ]


@operator("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5", types="float")
def suppress_boxes(
    node: Node, boxes: Tensor, scores: Tensor, most: Tensor, overlap: Tensor, least: Tensor, sigma: Tensor | None = None
) -> list[Value]:
    b = node.b
    if sigma and b.array(sigma.value, "sigma").any():
        raise Unsupported("soft suppression is not supported; export it with soft_nms_sigma=0")
    limit, count = b.array(overlap.value, "the overlap's threshold"), node.integer(most, "the count of boxes")
    require(0 < limit <= 1 and 0 < count <= MOST_DETECTIONS, "its threshold or its count is out of range")
    ends = [b.squeeze(column, 1) for column in b.split(boxes.value, 1, [1] * 4)]
    corners = [b.apply(side, ends[axis], ends[axis + 2]) for side in ("min", "max") for axis in (0, 1)]
    eligible = b.apply("lt", least.value, scores.value)
    kept, found = suppress(b, corners, scores.value, eligible, count, b.constant(np.nextafter(limit, np.float32(0))))
    chosen = [_where(b, found, b.take(scores.value, kept, 0))] if sigma else []
    return [_where(b, found, kept), *chosen, _count(b, found)]
