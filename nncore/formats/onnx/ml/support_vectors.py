"""Support vector machines, as libsvm computes them."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from nncore.errors import Unsupported
from nncore.formats.onnx.arguments import choose
from nncore.formats.onnx.ml.scores import ML, best_label, refuse_strings, rows_of, transformed
from nncore.formats.onnx.operators.arithmetic import power
from nncore.formats.onnx.registry import operator
from nncore.formats.shared.axes import any_of
from nncore.ir import Array, Value
from nncore.ir.types import BOOL, F32, I32
from nncore.ops import Builder, Scalar
from nncore.ops.scalar import apply, literal, select

_LEAST_CHANCE = 1e-7
_MOST_ROUNDS = 100
_TOLERANCE = 0.005


def _decisions(
    b: Builder, x: Value, vectors: Array, weights: Array, offsets: Sequence[float], kernel: str, facts: Sequence[float]
) -> Value:
    """Sums of the kernel with each of `vectors`, by `weights[vectors, decisions]`."""
    x, (gamma, shift, degree) = rows_of(b, x), facts or (0, 0, 0)
    if choose("kernel_type", kernel, {name: name for name in ("LINEAR", "POLY", "RBF", "SIGMOID")}) == "LINEAR":
        return b.apply("add", b.matmul(x, b.constant(vectors.T @ weights, F32)), np.array(offsets, F32))
    if kernel == "RBF":  # expanding the square into a product would cancel digits
        squares = b.map(lambda x, vector: (x - vector) * (x - vector), b.unsqueeze(x, 1), vectors.astype(F32))
        kernels = b.map(lambda distance: apply("exp", distance * -gamma), b.reduce("add", squares, [2], keep=False))
    else:
        products = b.map(lambda product: product * gamma + shift, b.matmul(x, b.constant(vectors.T, F32)))
        kernels = b.map(lambda x: power(x, degree) if kernel == "POLY" else apply("tanh", x), products)
    return b.apply("add", b.matmul(kernels, b.constant(weights, F32)), np.array(offsets, F32))


@operator("SVMRegressor", domain=ML)
def regressor(
    b: Builder,
    x: Value,
    *,
    coefficients: Sequence[float],
    rho: Sequence[float],
    support_vectors: Sequence[float] = (),
    n_supports: int = 0,
    kernel_type: str = "LINEAR",
    kernel_params: Sequence[float] = (),
    one_class: int = 0,
    post_transform: str = "NONE",
) -> Value:
    if n_supports:
        vectors, weights = np.reshape(support_vectors, (n_supports, -1)), np.reshape(coefficients, (-1, 1))
    else:
        vectors, weights, kernel_type = np.reshape(coefficients, (1, -1)), np.ones((1, 1)), "LINEAR"
    y = _decisions(b, x, vectors, weights, rho[:1], kernel_type, kernel_params)
    return b.map(lambda y: select(y > 0, literal(1, F32), -1), y) if one_class else transformed(b, y, post_transform)


@operator("SVMClassifier", domain=ML)
def classifier(
    b: Builder,
    x: Value,
    *,
    coefficients: Sequence[float],
    rho: Sequence[float],
    support_vectors: Sequence[float] = (),
    vectors_per_class: Sequence[int] = (),
    kernel_type: str = "LINEAR",
    kernel_params: Sequence[float] = (),
    prob_a: Sequence[float] = (),
    prob_b: Sequence[float] = (),
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: str = "NONE",
) -> tuple[Value, Value]:
    """Each pair of classes has a decision, which votes for the first if it is positive."""
    refuse_strings(classlabels_strings)
    count, owners = len(classlabels_ints), np.repeat(np.arange(len(vectors_per_class)), vectors_per_class)
    if not owners.size:
        raise Unsupported("it has no support vectors; export it as a LinearClassifier")
    first, second = np.array(list(itertools.combinations(range(count), 2))).T
    # A vector has a coefficient for each class but its own.
    table, owner = np.reshape(coefficients, (count - 1, -1)).T, owners[:, None]
    weights = table[:, second - 1] * (owner == first) + table[:, first] * (owner == second)
    vectors = np.reshape(support_vectors, (len(owners), -1))
    decisions = _decisions(b, x, vectors, weights, rho, kernel_type, kernel_params)

    # From class i's side, its decision against each other class.
    pair = np.zeros((count, count), I32)
    pair[first, second] = pair[second, first] = np.arange(len(first))
    side = np.sign(np.arange(count) - np.arange(count)[:, None]).astype(I32)
    against = b.take(decisions, b.constant(pair), 1)
    wins = b.map(lambda decision, side: select(decision > 0, side > 0, side < 0).cast(I32), against, side)
    labels = best_label(b, b.reduce("add", wins, [2], keep=False), classlabels_ints)
    if prob_a:
        chances = b.map(_chance, against, side, np.array(prob_a, F32)[pair], np.array(prob_b, F32)[pair])
        return labels, transformed(b, _coupled(b, chances), post_transform)
    if count > 2:
        return labels, transformed(b, decisions, post_transform)
    if post_transform != "NONE":
        raise Unsupported(f"runtimes disagree on {post_transform} for two classes; export it with NONE")
    return labels, b.concat([b.apply("neg", decisions), decisions], 1)


def _chance(decision: Scalar, side: Scalar, slope: Scalar, offset: Scalar) -> Scalar:
    """Platt's scaling. It is 0 for a class against itself."""
    first = apply("sigmoid", -(decision * slope + offset)).clamp(_LEAST_CHANCE, 1 - _LEAST_CHANCE)
    return select(side.eq(0), 0, select(side > 0, first, 1 - first))


def _coupled(b: Builder, chances: Value) -> Value:
    """Each class's probability from `chances[rows, i, j]` that i beats j, by Wu, Lin and Weng's second method.

    It lowers `p Q p` one class at a time. The tolerance at which libsvm stops shows in the results.
    """
    rows, count = chances.shape[0], int(chances.shape[1])
    losses, identity = b.move_axis(chances, 1, 2), np.eye(count, dtype=BOOL)
    squares = b.reduce("add", b.map(lambda x: x * x, losses), [2])
    q = b.map(lambda own, total, win, loss: select(own, total, -win * loss), identity, squares, chances, losses)

    def errors(b: Builder, p: Value) -> Value:
        slopes = b.matmul(p, q)
        return b.apply("sub", b.reduce("add", b.apply("mul", p, slopes), [2]), slopes)

    def unsettled(b: Builder, p: Value) -> Value:
        return b.map(lambda worst: worst >= _TOLERANCE / count, b.reduce("max", b.apply("abs", errors(b, p)), [2]))

    def improve_one(b: Builder, p: Value, chosen: Value) -> list[Value]:
        steps = b.map(lambda own, error, size: select(own, error / size, 0), chosen, errors(b, p), diagonal)
        return [b.map(lambda p, step, total: (p + step) / (1 + total), p, steps, b.reduce("add", steps, [2]))]

    def improve_all(b: Builder, _: Value, going: Value, p: Value) -> list[Value]:
        p = b.map(select, going, b.repeat(improve_one, count, [p], [b.constant(identity)])[0], p)
        going = unsettled(b, p)
        return [any_of(b, going), going, p]

    diagonal, even = b.move_axis(squares, 1, 2), b.full([rows, 1, count], 1 / count, F32)
    going = unsettled(b, even)
    return b.squeeze(b.repeat(improve_all, _MOST_ROUNDS, [any_of(b, going), going, even], conditional=True)[2], 1)
