import json

import numpy as np
import pytest
from support import quantized_models, signal_models
from support.random_graphs import random_graph, random_inputs
from support.register_layers import Layers, requantisations, same
from support.sanitized import run_program
from support.small_models import dense_model

import nncore
from nncore import testing
from nncore.driver import slicing
from nncore.driver.compiler import CompileOptions, compile_graph
from nncore.emit.statements import UNKNOWN_TRIPS, CycleEstimator, evaluate, parse
from nncore.ops import Builder, Window
from nncore.target import Target


def test_statements_keep_their_structure():
    text = """const int n = 3, *const p = f(a, b); /* ; } */
for (int i = 0; i < n * 2; i += 2) for (size_t j = i; j < 10u; j++) {
    if (x[i]) y = 1; else if (z) { y = 2; } else y = 3;
}
int8_t rows[2] = {1, 2};"""
    first, loop, last = statements = parse(text)
    assert [(x.name, x.value) for x in first.locals] == [("n", "3"), ("p", "f(a, b)")]
    assert (loop.counted.stop, loop.counted.step, last.locals[0].extent) == ("n * 2", 2, "[2]")
    CycleEstimator({}, {}).fill(statements, {}, UNKNOWN_TRIPS)
    (inner,) = loop.arms[0][1]
    (branch,) = inner.arms[0][1]
    assert [head for head, _ in branch.arms] == ["if (x[i])", "else"] and not branch.locals
    assert 3 * 8 * branch.cycles < loop.cycles < 3 * 8 * (branch.cycles + 8)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("(a + 9 < 12 ? a + 9 : 12) / 5", 2),
        ("(size_t)(7ll * a >> 1)", 14),
        ("b", None),
        ("x[0]", None),
        ("1 / 0", None),
    ],
)
def test_bounds_are_evaluated(text, value):
    assert evaluate(text, {"a": 4, "x": 1}) == value


@pytest.mark.parametrize("seed", range(3))
def test_pausing_everywhere_changes_no_bit(seed):
    graph = random_graph(seed, 14)
    samples = [random_inputs(graph, n) for n in range(2)]
    plain, sliced = (compile_graph(graph, Target("plain"), CompileOptions(slice=cycles)) for cycles in (None, 200))
    assert sliced.files["net.c"].count(b"goto resume_") > 3
    for got, want in zip(run_program(sliced, samples), run_program(plain, samples, ["-O1"]), strict=True):
        assert [x.tobytes() for x in got] == [x.tobytes() for x in want]


def layers():
    found = Layers()
    found.conv("dense", "dense", [1, 12, 12, 16], 24, [same(3), same(3)])
    found.conv("wide lines", "depthwise", [1, 4, 61, 24], 24, [same(3), same(3)], groups=24)
    found.conv("strided", "depthwise", [1, 300, 8], 16, [same(5, 2)], groups=8)
    found.conv("one pixel", "dense", [1, 1, 300], 70, [Window()])
    return found


@pytest.mark.parametrize(("target", "least_mean"), [("cortex-m4", 30_000), ("rp2040", 17_000)])
def test_slices_are_bounded_full_and_cheap(target, least_mean):
    """Each turn of a loop is charged as its slowest, which on an RP2040 is far slower than most."""
    pytest.importorskip("nncore_target_cortex_m")
    whole, sliced = layers().check(target), layers().check(target, slice=50_000)
    facts = sliced.slices
    assert facts["unit"] == "cycles" and 30_000 < facts["longest"] <= 50_000
    assert whole.cycles / 50_000 < facts["calls"] < whole.cycles / least_mean
    assert facts["total"] < 1.05 * whole.cycles and sliced.arena_bytes < whole.arena_bytes + 256


def test_a_line_in_pieces_and_panels_keeps_its_padding():
    pytest.importorskip("nncore_target_cortex_m")
    model = requantisations()
    model.conv("long line", "depthwise", [1, 400, 3], 6, [same(5, 2)], groups=3)
    assert model.check("cortex-m4", slice=3000).verified


def test_floats_in_software_pause_inside_a_tile_and_a_branch():
    pytest.importorskip("nncore_target_cortex_m")
    report = testing.check(quantized_models.branching()[0], "cortex-m0plus", slice=8000, cc="zig -Wall -Wextra -Werror")
    assert report.slices["longest"] <= 8000


def copies():
    b = Builder()
    x = b.input("x", np.int8, [1, 30_000])
    return b.finish(b.concat([x, x], 1))


@pytest.mark.parametrize(
    "model", [copies, lambda: signal_models.log_mel(1600, 256, 160, 20), lambda: quantized_models.recurrent()[0]]
)
def test_copies_transforms_and_loops_pause_too(model):
    pytest.importorskip("nncore_target_cortex_m")
    report = testing.check(model(), "cortex-m4", slice=4000, cc="zig -Wall -Wextra -Werror")
    assert report.slices["longest"] <= 4000 and report.slices["calls"] > max(report.cycles / 4000, 1)


def test_a_slice_that_is_too_long_is_noticed(monkeypatch):
    pytest.importorskip("nncore_target_cortex_m")
    measure = slicing._stretches
    monkeypatch.setattr(slicing, "_stretches", lambda *given: ("cycles", dict.fromkeys(measure(*given)[1], 1)))
    with pytest.raises(nncore.Error, match=r"a slice takes [\d,]+ cycles, and --slice allows 4,000"):
        testing.check(copies(), "cortex-m4", slice=4000)


def test_slices_that_outlast_their_stretches_on_a_chip_are_filled_less(monkeypatch):
    pytest.importorskip("nncore_target_cortex_m")
    measure = slicing._stretches

    def too_short_apart(program, *given):
        unit, costs = measure(program, *given)
        is_apart = set(program.slicing.costs) == {program.slicing.cycles}
        return unit, {number: cost // 2 for number, cost in costs.items()} if is_apart else costs

    monkeypatch.setattr(slicing, "_stretches", too_short_apart)
    assert testing.check(copies(), "stm32l4r5", slice=4000).sections["slices"]["longest"] <= 4000


def test_a_layer_that_cannot_pause_is_named():
    pytest.importorskip("nncore_target_cortex_m")
    deep = Layers()
    deep.conv("deep", "dense", [1, 1, 4000], 2, [Window()])
    with pytest.raises(nncore.Error, match=r"'deep'.* does not fit a slice of 2,000 cycles.*larger --slice"):
        deep.check("cortex-m4", slice=2000)


def test_without_a_simulator_the_report_says_that_it_estimates(tmp_path):
    nncore.deploy(dense_model(tmp_path / "m.onnx"), "generic", tmp_path / "out", slice=2000)
    assert json.loads((tmp_path / "out/report.json").read_text())["slices"]["unit"] == "estimated cycles"
    assert "int net_step(void *arena);" in (tmp_path / "out/net.h").read_text()


@pytest.mark.parametrize("options", [{"slice": 10}, {"slice": 1.5e4}, {"slice": 5000, "cores": 2}])
def test_bad_slices_are_refused(tmp_path, options):
    with pytest.raises(nncore.Error, match="--slice"):
        nncore.deploy(dense_model(tmp_path / "m.onnx"), "generic", tmp_path / "out", **options)
