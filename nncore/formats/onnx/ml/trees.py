"""Tree ensembles. All trees take one step at a time through one table of nodes, in which a leaf leads to itself."""

from __future__ import annotations

import graphlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from nncore.errors import ModelError
from nncore.formats.onnx.arguments import choose
from nncore.formats.onnx.ml.scores import (
    ML,
    TRANSFORMS,
    best_label,
    label_by_threshold,
    refuse_strings,
    rows_of,
    transformed,
    with_base,
)
from nncore.formats.onnx.registry import operator
from nncore.ir import Array, DType, Value
from nncore.ir.types import F32, F64, I32, U8
from nncore.ops import Builder, Scalar
from nncore.ops.reductions import neutral
from nncore.ops.scalar import select

_BELOW, _EQUAL, _ABOVE, _MISSING = 1, 2, 4, 8
_OUTCOMES = {
    "BRANCH_LEQ": _BELOW | _EQUAL,
    "BRANCH_LT": _BELOW,
    "BRANCH_GTE": _ABOVE | _EQUAL,
    "BRANCH_GT": _ABOVE,
    "BRANCH_EQ": _EQUAL,
    "BRANCH_NEQ": _BELOW | _ABOVE | _MISSING,
    "BRANCH_MEMBER": _EQUAL,
}
"""The outcomes of comparing a feature with a threshold that take the true branch."""
_AGGREGATES = "AVERAGE", "SUM", "MIN", "MAX"


class _Split(NamedTuple):
    """Children count the leaves first, then the splits."""

    feature: int
    threshold: float
    outcomes: int
    if_true: int
    if_false: int


@dataclass
class _Forest:
    leaves: list[list[tuple[int, float]]]
    """The target and the weight of each vote."""
    splits: list[_Split] = field(default_factory=list)
    roots: list[int] = field(default_factory=list)

    def depth(self) -> int:
        first = len(self.leaves)
        children = {first + index: split[3:] for index, split in enumerate(self.splits)}
        heights = dict.fromkeys(range(first), 0)
        try:
            for node in graphlib.TopologicalSorter(children).static_order():
                if node not in heights:
                    heights[node] = 1 + max(heights[child] for child in children[node])
        except (graphlib.CycleError, KeyError):
            raise ModelError("a branch of a tree leads back to itself, or to no node") from None
        return max(heights[root] for root in self.roots)


def _narrow(numbers: Sequence[int]) -> Array:
    return np.array(numbers, np.min_scalar_type(max(numbers)))


def _leaves_reached(b: Builder, x: Value, forest: _Forest) -> Value:
    """`[rows, trees]`."""
    first, depth = len(forest.leaves), forest.depth()
    start = b.broadcast(b.constant(forest.roots, I32), [x.shape[0], len(forest.roots)])
    if not depth:
        return start
    features, thresholds, outcomes, if_true, if_false = zip(*forest.splits, strict=True)
    if min(features) < 0:
        raise ModelError("a tree reads a negative feature")
    exact = np.array(thresholds, F64)
    if not np.array_equal(exact.astype(x.dtype), exact):
        x = b.cast(x, F64)

    def child(node: Scalar, feature: Scalar) -> Scalar:
        split = node - first
        threshold = split.lookup(exact.astype(x.dtype))
        if set(outcomes) == {_BELOW | _EQUAL}:
            taken = feature <= threshold
        else:
            outcome = (feature < threshold).cast(U8) | (feature.eq(threshold).cast(U8) << 1)
            outcome = outcome | ((feature > threshold).cast(U8) << 2) | ((~feature.eq(feature)).cast(U8) << 3)
            taken = (outcome & split.lookup(np.array(outcomes, U8))) > 0
        following = (split * 2 + taken.cast(I32)).lookup(_narrow(np.column_stack([if_false, if_true]).ravel().tolist()))
        return select(node < first, node, following.cast(I32))

    def step(b: Builder, nodes: Value) -> list[Value]:
        read = b.map(lambda node: (node - first).lookup(_narrow(features)).cast(I32), nodes)
        return [b.map(child, nodes, b.gather(x, read, 1))]

    return b.repeat(step, depth, [start])[0]


def _votes(b: Builder, x: Value, forest: _Forest, targets: int, aggregate: str, dtype: DType = F32) -> Value:
    how: Any = choose("aggregate_function", aggregate, {"SUM": "add", "AVERAGE": "add", "MIN": "min", "MAX": "max"})
    reached = _leaves_reached(b, rows_of(b, x, F64 if x.dtype == F64 else F32), forest)
    nothing = neutral(how, dtype)
    if all(len(votes) == 1 for votes in forest.leaves):
        owners, weights = zip(*(votes[0] for votes in forest.leaves), strict=True)

        def vote(leaf: Scalar, target: Scalar) -> Scalar:
            weight = leaf.lookup(np.array(weights, dtype))
            return (
                weight if targets == 1 else select(leaf.lookup(_narrow(owners)).cast(I32).eq(target), weight, nothing)
            )

        cast = b.map(vote, b.unsqueeze(reached, 2), np.arange(targets, dtype=I32))
    else:
        table = np.full((len(forest.leaves), targets), nothing, dtype)
        for row, votes in zip(table, forest.leaves, strict=True):
            for target, weight in votes:
                row[target] = {"add": np.add, "min": np.minimum, "max": np.maximum}[how](row[target], weight)
        cast = b.take(b.constant(table), reached, 0)
    total = b.reduce(how, cast, [1], keep=False)
    if how != "add":
        return b.map(lambda total: select(total.eq(nothing), 0, total), total)
    return b.map(lambda total: total / len(forest.roots), total) if aggregate == "AVERAGE" else total


def _listed(attributes: dict[str, Any], name: str) -> list[Any]:
    return list(attributes.get(f"{name}_as_tensor", attributes.get(name, ())))


def _outcomes(attributes: dict[str, Any], modes: Sequence[str]) -> list[int]:
    missing = attributes.get("nodes_missing_value_tracks_true") or [0] * len(modes)
    known = _OUTCOMES | {"LEAF": 0}
    return [
        choose("a node's mode", mode, known) | (_MISSING * bool(flag))
        for mode, flag in zip(modes, missing, strict=True)
    ]


def _named_forest(attributes: dict[str, Any], votes: str) -> _Forest:
    """From the older layout, in which a node is named by its tree and its id, and a tree's first node is its root."""
    modes, trees = attributes["nodes_modes"], attributes["nodes_treeids"]
    names = list(zip(trees, attributes["nodes_nodeids"], strict=True))
    order = sorted(range(len(names)), key=lambda index: modes[index] != "LEAF")
    places = {names[index]: place for place, index in enumerate(order)}
    forest = _Forest([[] for mode in modes if mode == "LEAF"])
    forest.roots = [places[name] for name in reversed({name[0]: name for name in reversed(names)}.values())]
    thresholds, outcomes = _listed(attributes, "nodes_values"), _outcomes(attributes, modes)
    for index in order[len(forest.leaves) :]:
        children = (places[trees[index], attributes[f"nodes_{side}nodeids"][index]] for side in ("true", "false"))
        forest.splits.append(
            _Split(attributes["nodes_featureids"][index], thresholds[index], outcomes[index], *children)
        )
    columns = (_listed(attributes, f"{votes}_{name}") for name in ("treeids", "nodeids", "ids", "weights"))
    for tree, node, target, weight in zip(*columns, strict=True):
        forest.leaves[places[tree, node]].append((target, weight))
    return forest


@operator("TreeEnsembleRegressor", domain=ML)
def regressor(
    b: Builder,
    x: Value,
    *,
    n_targets: int = 1,
    aggregate_function: str = "SUM",
    post_transform: str = "NONE",
    **attributes: Any,
) -> Value:
    scores = _votes(b, x, _named_forest(attributes, "target"), n_targets, aggregate_function)
    return transformed(b, with_base(b, scores, _listed(attributes, "base_values")), post_transform)


@operator("TreeEnsembleClassifier", domain=ML)
def classifier(b: Builder, x: Value, *, post_transform: str = "NONE", **attributes: Any) -> tuple[Value, Value]:
    refuse_strings(attributes.get("classlabels_strings"))
    labels, base = attributes["classlabels_int64s"], _listed(attributes, "base_values")
    forest = _named_forest(attributes, "class")
    if len(labels) != 2 or len(set(attributes["class_ids"])) != 1:
        scores = with_base(b, _votes(b, x, forest, len(labels), "SUM"), base)
        return best_label(b, scores, labels), transformed(b, scores, post_transform)
    # The trees vote for the second class alone: with a probability if no weight is negative, and else with a margin.
    forest.leaves = [[(0, weight) for _, weight in votes] for votes in forest.leaves]
    score = with_base(b, _votes(b, x, forest, 1, "SUM"), base[-1:])
    if min(_listed(attributes, "class_weights")) >= 0 and post_transform == "NONE":
        return label_by_threshold(b, score, 0.5, labels), b.concat([b.map(lambda p: 1 - p, score), score], 1)
    both = b.concat([b.apply("neg", score), score], 1)
    return label_by_threshold(b, score, 0, labels), transformed(b, both, post_transform)


@operator("TreeEnsemble", domain=ML)
def ensemble(
    b: Builder, x: Value, *, n_targets: int = 1, aggregate_function: int = 1, post_transform: int = 0, **attributes: Any
) -> Value:
    forest = _Forest([[vote] for vote in zip(attributes["leaf_targetids"], attributes["leaf_weights"], strict=True)])
    first, modes = len(forest.leaves), [list(_OUTCOMES)[mode] for mode in attributes["nodes_modes"]]
    forest.roots = [first + root for root in attributes["tree_roots"]]
    members = iter(attributes.get("membership_values", ()))
    chained: list[_Split] = []
    for index, (mode, outcomes) in enumerate(zip(modes, _outcomes(attributes, modes), strict=True)):
        children = (
            attributes[f"nodes_{side}nodeids"][index] + first * (not attributes[f"nodes_{side}leafs"][index])
            for side in ("true", "false")
        )
        split = _Split(attributes["nodes_featureids"][index], attributes["nodes_splits"][index], outcomes, *children)
        if mode == "BRANCH_MEMBER":  # a chain of tests for equality
            split = split._replace(threshold=next(members))
            while not math.isnan(member := next(members, math.nan)):
                chained.append(split)
                split = split._replace(threshold=member, if_false=first + len(modes) + len(chained) - 1)
        forest.splits.append(split)
    forest.splits += chained
    scores = _votes(b, x, forest, n_targets, _AGGREGATES[aggregate_function], F64 if x.dtype == F64 else F32)
    return b.cast(transformed(b, scores, TRANSFORMS[post_transform]), x.dtype)
