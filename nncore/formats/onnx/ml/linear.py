"""Linear models."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nncore.errors import Unsupported
from nncore.formats.onnx.ml.scores import ML, best_label, refuse_strings, rows_of, transformed, with_base
from nncore.formats.onnx.registry import operator
from nncore.ir import Value
from nncore.ir.types import F32
from nncore.ops import Builder


def _scores(b: Builder, x: Value, coefficients: Sequence[float], intercepts: Sequence[float], count: int) -> Value:
    scores = b.matmul(rows_of(b, x), b.constant(np.reshape(coefficients, (count, -1)).T, F32))
    return with_base(b, scores, intercepts)


@operator("LinearRegressor", domain=ML)
def regressor(
    b: Builder,
    x: Value,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    targets: int = 1,
    post_transform: str = "NONE",
) -> Value:
    return transformed(b, _scores(b, x, coefficients, intercepts, targets), post_transform)


@operator("LinearClassifier", domain=ML)
def classifier(
    b: Builder,
    x: Value,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> tuple[Value, Value]:
    refuse_strings(classlabels_strings)
    count = len(intercepts) or len(classlabels_ints)
    if count != len(classlabels_ints):
        raise Unsupported("runtimes disagree on one score for two classes; export a row of coefficients for each class")
    scores = _scores(b, x, coefficients, intercepts, count)
    return best_label(b, scores, classlabels_ints), transformed(b, scores, post_transform)
