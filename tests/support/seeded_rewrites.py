"""Seeds faults in the optimised graph, one at a time, as a wrong rewrite would leave them."""

from collections import Counter
from dataclasses import replace
from unittest import mock

import numpy as np
from support.seeded_faults import anything, is_caught

from nncore import transform
from nncore.driver.compiler import compile_graph
from nncore.errors import Error
from nncore.golden import Golden
from nncore.ir.types import is_float
from nncore.ops import Constant, Conv, Map, Pool, Reduce, Scalar, View
from nncore.ops.control import nodes_within
from nncore.ops.scalar import literal
from nncore.toolchain.harness import build_harness
from nncore.verify.made_up import made_up_samples

THOROUGH_SAMPLES = 12
SWAPS = {"add": "sub", "sub": "add", "mul": "add", "max": "min", "min": "max", "tanh": "sigmoid", "exp": "expm1"}


def _constants(op):
    if isinstance(op, Constant) and op.array.size > 1 and op.array.dtype.kind in "if":
        array, last = op.array, np.array(op.array)
        last[..., -1] = 0
        yield "reversed constant", Constant(array.ravel()[::-1].reshape(array.shape).copy())
        yield "lost channel", Constant(last)
        yield "negated constant", Constant(-array)
        if is_float(array.dtype):
            yield "constant 1% off", Constant((array * 1.01).astype(array.dtype))


def _changed(expression, part, new):
    return Map(expression.rewrite(lambda each: new if each is part else each))


def _expressions(op):
    for part in op.expression.walk() if isinstance(op, Map) else ():
        if part.name in SWAPS and part.dtype != bool:
            yield "other operation", _changed(op.expression, part, Scalar(SWAPS[part.name], part.dtype, part.operands))
        elif part.name == "literal" and is_float(part.dtype):
            yield "other literal", _changed(op.expression, part, literal(part.value * 1.05 or 0.05, part.dtype))


def _geometry(op):
    if isinstance(op, Conv | Pool) and any(window.before for window in op.windows):
        moved = (w._replace(before=w.before - 1, after=w.after + 1) if w.before else w for w in op.windows)
        yield "other geometry", replace(op, windows=tuple(moved))
    if isinstance(op, Reduce | Pool) and op.how in ("max", "min"):
        yield "other operation", replace(op, how=SWAPS[op.how])
    for axis, pick in enumerate(op.picks) if isinstance(op, View) else ():
        if pick.size > 1 and pick.step:
            flipped = pick._replace(start=pick.start + (pick.size - 1) * pick.step, step=-pick.step)
            yield "other geometry", View((*op.picks[:axis], flipped, *op.picks[axis + 1 :]))


def _with_op(graph, old, new):
    return graph.copy(None, lambda op: new if op is old else op.with_bodies(lambda body: _with_op(body, old, new)))


def mutants(prepared, count, rng):
    """Up to `count` of each kind: the kind, the place, and the graph."""
    found, taken = [], Counter()
    for node in nodes_within(prepared):
        found += [(node, *fault) for kind in (_constants, _expressions, _geometry) for fault in kind(node.op)]
    for index in rng.permutation(len(found)):
        node, kind, op = found[index]
        taken[kind] += 1
        if taken[kind] <= count:
            yield kind, f"{node.origin}: {str(op)[:100]}", _with_op(prepared, node.op, op)


def score_rewrites(graph, target, count, seed=0):
    """A fault is `harmless` if no output moves by 1e-3 of its mean size, on the default samples or on others."""
    rng, outcomes, missed = np.random.default_rng(seed), Counter(), []
    prepared = transform.prepare(graph, target)
    thorough = made_up_samples(graph) + [[anything(rng, x.type) for x in graph.inputs] for _ in range(THOROUGH_SAMPLES)]
    for kind, place, wrong in mutants(prepared, count, rng):
        try:
            with mock.patch.object(transform, "prepare", return_value=wrong):
                program = compile_graph(graph, target)
        except Error:
            continue  # no kernel takes it
        with build_harness(program, level="-O0") as harness:
            caught = is_caught(graph, harness)
        outcome = "caught" if caught else "missed" if _shows(prepared, wrong, thorough) else "harmless"
        outcomes[kind, outcome] += 1
        missed += [f"{kind} in {place}"] * (outcome == "missed")
    return outcomes, missed


def _shows(right, wrong, samples):
    goldens = Golden(right), Golden(wrong)
    for sample in samples:
        try:
            pairs = list(zip(*(golden.run(*sample) for golden in goldens), strict=True))
        except Error:
            continue
        for want, got in pairs:
            slack = 1e-3 * np.abs(np.nan_to_num(want, posinf=0, neginf=0)).mean() if is_float(want.dtype) else 0
            if got.shape != want.shape or not np.allclose(got, want, rtol=0, atol=slack, equal_nan=True):
                return True
    return False
