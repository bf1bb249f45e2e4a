import itertools
import shutil

import pytest
from support.register_layers import CORNERS, requantisations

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


@pytest.mark.parametrize(
    ("core", "compiler", "flags"),
    [
        pytest.param(*build, marks=() if build[1:] == ("gcc", "-O0 -fno-omit-frame-pointer") else slow)
        for build in itertools.product(
            ["m0plus", "m4"],
            ["gcc", "clang"],
            [f"{level} -f{no}omit-frame-pointer" for level in ("-O0", "-Os", "-O2") for no in ("", "no-")],
        )
    ],
)
def test_any_flags_give_the_same_bits_and_no_warning(core, compiler, flags):
    if compiler == "gcc" and not shutil.which("arm-none-eabi-gcc"):
        pytest.skip("needs arm-none-eabi-gcc")
    command = "arm-none-eabi-gcc" if compiler == "gcc" else "zig"
    requantisations().check(f"cortex-{core}", cc=f"{command} {flags} -Wall -Wextra -Werror")


def test_the_corpus_runs_on_tuned_kernels(corpus_case):
    report = testing.check(corpus_case / "model.tflite", "cortex-m4", inputs=corpus_case / "inputs.npz")
    assert {layer.kernel for layer in report.layers if layer.macs > 1000} <= {"dense", "depthwise"}
