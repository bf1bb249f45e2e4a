"""What classifiers and regressors share: their input, the transform of their scores, and their labels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from nncore.errors import Unsupported
from nncore.formats.onnx.arguments import choose
from nncore.ir import Value
from nncore.ir.types import F32, I64
from nncore.ops import Builder, composites
from nncore.ops.scalar import apply, select

ML = "ai.onnx.ml"
TRANSFORMS = "NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"


def rows_of(b: Builder, x: Value, dtype: Any = F32) -> Value:
    return b.cast(b.with_rank(x, 2), dtype)


def refuse_strings(*strings: Sequence[str] | str | None) -> None:
    if any(strings):
        raise Unsupported("strings are supported only as the names of classes; number the categories before training")


def with_base(b: Builder, scores: Value, base: Sequence[float]) -> Value:
    return b.apply("add", scores, np.array(base, F32)) if base else scores


def transformed(b: Builder, scores: Value, transform: str) -> Value:
    match choose("post_transform", transform, {name: name for name in TRANSFORMS}):
        case "SOFTMAX":
            return composites.softmax(b, scores, -1)
        case "LOGISTIC":
            return b.apply("sigmoid", scores)
        case "SOFTMAX_ZERO":
            peak = b.reduce("max", scores, [-1])
            powers = b.map(lambda x, peak: select(abs(x) > 1e-7, apply("exp", x - peak), 0), scores, peak)
            return b.apply("div", powers, b.reduce("add", powers, [-1]))
        case "PROBIT":
            raise Unsupported("the PROBIT transform is not supported; export with NONE, and apply it afterwards")
    return scores


def best_label(b: Builder, scores: Value, labels: Sequence[int]) -> Value:
    best = b.squeeze(b.sort(scores, -1, descending=True, count=1), -1)
    return b.map(lambda best: best.lookup(np.array(labels, I64)), best)


def label_by_threshold(b: Builder, score: Value, threshold: float, labels: Sequence[int]) -> Value:
    """The second label where the one score of a row is above the threshold, and else the first."""
    negative, positive = (b.constant(label, I64) for label in labels)
    return b.map(lambda no, yes, score: select(score > threshold, yes, no), negative, positive, b.squeeze(score, -1))
