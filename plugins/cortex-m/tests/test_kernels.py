import numpy as np
import pytest
from nncore_target_cortex_m.thumb1 import Thumb1
from support.register_layers import CORNERS, firmware_layers, full_fields, large_layers

from nncore import testing

slow = pytest.mark.slow
CASES = ["mlperf-tiny/kws-int8", "mlperf-tiny/ad-int8"]


class TestM4(testing.Conformance):
    target, count = "cortex-m4", 3


class TestM0Plus(testing.Conformance):
    target, count, dtypes = "cortex-m0plus", 3, ("int8",)


@slow
@pytest.mark.parametrize("dtype", testing.DTYPES)
@pytest.mark.parametrize("kind", testing.KINDS)
@pytest.mark.parametrize("goal", ["speed", "flash"])
@pytest.mark.parametrize("core", ["m0plus", "m3", "m4", "m7", "m33"])
def test_many_layers_equal_the_golden_model(core, goal, kind, dtype):
    assert testing.check(testing.problem(kind, 100, dtype, 16), f"cortex-{core}", optimize=goal).verified


@pytest.mark.parametrize("corner", CORNERS)
@pytest.mark.parametrize("core", ["m0plus", pytest.param("m3", marks=slow), "m4"])
def test_corner_cases_run_on_their_kernels(core, corner):
    corner().check(f"cortex-{core}")


@pytest.mark.parametrize("core", ["m4", pytest.param("m7", marks=slow)])
def test_three_products_share_a_multiply_while_their_sums_fit(core):
    full_fields().check(f"cortex-{core}")


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=slow) for seed in range(1, 12))])
@pytest.mark.parametrize("core", ["m0plus", "m4", "m33", "m7", pytest.param("m3", marks=slow)])
def test_large_layers_equal_the_golden_model(core, seed):
    large_layers([seed, len(core), ord(core[-1])]).check(f"cortex-{core}")


@pytest.mark.parametrize("core", ["m0plus", "m4"])
def test_winograd_serves_where_there_is_room(core):
    report = firmware_layers().check(f"cortex-{core}")
    assert "Winograd" in next(layer.variant for layer in report.layers if layer.name == "patches")


def test_the_corpus_runs_on_tuned_kernels(corpus_case):
    report = testing.check(corpus_case / "model.tflite", "cortex-m4", inputs=corpus_case / "inputs.npz")
    assert {layer.kernel for layer in report.layers if layer.macs > 1000} <= {"dense", "depthwise"}


@pytest.mark.parametrize(("offset", "dtype"), [(-4, "int32"), (2, "int32"), (200, "uint8"), (0, "int8")])
def test_thumb1_loads_over_its_own_pointer_at_any_offset(offset, dtype):
    asm = Thumb1(1)
    asm.load("r0", "r0", offset, np.dtype(dtype))
    *before, load = asm.lines
    assert "r0" not in " ".join(before)
    assert load.count("r0") == 2
