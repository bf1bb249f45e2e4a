"""A slice of the sweep. `sweep.py` runs any number of further models."""

from dataclasses import replace

import pytest
from differential.growing import Doubt, Recipe
from differential.lengths import draw_length_trial
from differential.sweep import sweep, trials
from differential.trials import Difference, Trial, draw_trial, fault_of, shrink, usable_targets
from support.sanitized import SANITIZERS

from nncore import transform
from nncore.driver import hooks
from nncore.formats.onnx.operators import convolution
from nncore.formats.tflite.flex import aliases

SANITIZED = {"cc": " ".join(["cc -O0", *SANITIZERS])}


def recipes(style, seeds, steps=4):
    return tuple(Recipe(style, seed, tuple(range(steps))) for seed in seeds)


def judged_outside(trial):
    grown = trial.grow()
    return [grown.doubt(y) < Doubt.ANY for y in grown.outputs]


def test_each_usable_target_has_a_turn():
    numbered = trials(0)
    targets = [hooks.find_target(next(numbered)[1].target) for _ in range(80)]
    assert {target.name if target.chip.typical else target.chip.core for target in targets} == set(usable_targets())


@pytest.mark.parametrize(("seed", "target"), list(enumerate(usable_targets())))
def test_a_drawn_trial(seed, target):
    drawn = (draw_trial(each, target) for each in range(seed, 1000, 100))
    short = (replace(trial, recipes=trial.recipes[:5]) for trial in drawn)
    assert next(trial for trial in short if any(judged_outside(trial))).run()["outputs compared outside"]


@pytest.mark.parametrize(("seed", "target"), [(3, "native"), (6, "native"), (9, "generic")])
def test_a_drawn_trial_with_lengths(seed, target):
    assert draw_length_trial(seed, target).run()["lengths compared"] > 1


def test_most_outputs_can_be_judged_by_another_runtime():
    judged = [each for seed in range(10) for each in judged_outside(draw_trial(seed, "generic"))]
    assert sum(judged) > 0.8 * len(judged)


@pytest.mark.parametrize(
    ("trial", "covered"),
    [
        (Trial("onnxruntime", recipes("odd", range(12)), "generic", SANITIZED), "kernel loop"),
        (Trial("litert", recipes("odd", range(12)), "generic", SANITIZED), "kernel branch"),
        (Trial("litert", recipes("funnel", [0]), "generic", {"optimize": "ram", **SANITIZED}), "convolutions in bands"),
        (Trial("litert", recipes("sequence", [1]), "generic", {"stream": True}, pulses=2), "kernel write_state"),
        (Trial("onnxruntime", recipes("stack", range(3)), "native", {}, threads=3), "with threads"),
        (Trial("litert", recipes("stack", [2, 3]), "pulp-cluster", {"memory": {"l1": 6000}}), "tiled layers"),
        (Trial("litert", recipes("stack", [4, 5]), "cortex-m7", {"memory": {"tcm": 6000}}), "tiled layers"),
    ],
    ids=["onnx", "tflite", "bands", "stream", "threads", "cluster", "tcm"],
)
def test_a_chosen_trial(trial, covered):
    if trial.target not in ("native", *usable_targets()):
        pytest.skip(f"{trial.target} cannot run here")
    assert trial.run()[covered]


@pytest.mark.parametrize(
    ("oracle", "threads", "forms", "covered"),
    [
        ("onnxruntime", 2, ("external data", "saved session", "images"), ("saved sessions", "inputs from images")),
        ("litert", 0, ("flex", "signature", "c array", "board", "csv", "sounds"), ("inputs from sounds",)),
    ],
    ids=["onnx", "tflite"],
)
def test_a_trial_in_other_forms_of_file(oracle, threads, forms, covered):
    models = recipes("odd", range(6), 3) + recipes("funnel", range(3), 1)
    counts = Trial(oracle, models, "generic", {}, threads, forms=forms).run()
    assert all(counts[each] for each in covered)


def test_a_session_with_lengths_is_saved():
    trial = replace(draw_length_trial(3, "native"), options={}, threads=2, forms=("saved session",))
    assert trial.run()["saved sessions with lengths"]


def test_a_wrong_flex_operator_is_noticed(monkeypatch):
    monkeypatch.setitem(aliases.BUILTINS, "AddV2", "SUB")
    trial = Trial("litert", recipes("odd", [28, 126], 3), "generic", {}, forms=("flex",))
    with pytest.raises(Difference, match="the other runtime"):
        trial.run()


def test_a_wrong_importer_is_noticed_and_shrunk(monkeypatch):
    monkeypatch.setattr(convolution, "biased", lambda b, total, bias, x: total)
    trial = Trial("onnxruntime", recipes("stack", range(4)), "generic", {})
    smallest, fault = shrink(trial, fault_of(trial))
    assert isinstance(fault, Difference) and "the other runtime" in str(fault)
    assert [len(recipe.steps) for recipe in smallest.recipes] == [1]


def test_a_wrong_rewrite_is_noticed(monkeypatch):
    def swapped(graph, *arguments):
        result = prepare(graph, *arguments)
        result.outputs = [*result.outputs[1::-1], *result.outputs[2:]]
        return result

    prepare = transform.prepare
    monkeypatch.setattr(transform, "prepare", swapped)
    with pytest.raises(Difference, match="differs from the golden model"):
        Trial("litert", recipes("odd", range(2), 1), "generic", {}).run()


@pytest.mark.slow
def test_a_sweep():
    assert not sweep(trials(0), 300)["faults"]
