"""Every operator and element type, against the runtimes themselves."""

import ctypes.util
import math
from dataclasses import replace

import numpy as np
import pytest
from support import tflite_manual
from support.sanitized import run_graph
from support.tflite_cases import CASES
from support.tflite_models import Tensor, assert_same, const, on_golden, on_litert, on_micro, single, write

from nncore.formats import load
from nncore.formats.tflite.node import IMPORTERS
from nncore.ops.scalar_table import OPERATIONS

SEEDS = [pytest.param(range(3), id="few"), pytest.param(range(3, 24), id="many", marks=pytest.mark.slow)]
TESTED_ELSEWHERE = """ASSIGN_VARIABLE CALL_ONCE DENSIFY GRU IF INSTANCE_NORM READ_VARIABLE RMS_NORM ROPE
    MULTINOMIAL RANDOM_STANDARD_NORMAL RANDOM_UNIFORM STABLEHLO_COMPOSITE STABLEHLO_SORT
    UNIQUE VAR_HANDLE WHERE WHILE"""


def test_the_int16_table_of_gelu_is_within_a_step_of_litert_whatever_the_c_library():
    (case,) = (case for case in CASES if str(case) == "GELU-int16")
    for seed in range(8, 16):
        subgraphs, samples = case.make(seed)
        data = write(subgraphs)
        gaps = np.subtract(on_golden(data, samples), on_litert(data, samples, True), dtype=int)
        assert np.abs(gaps).max() <= 1
        assert np.count_nonzero(gaps) < gaps.size / 100


def use_the_c_librarys_functions(monkeypatch):
    """LiteRT fills GELU's int16 table with them, and it shows their last bit, which differs between libraries."""
    library = ctypes.CDLL(ctypes.util.find_library("m"))
    signature = ctypes.CFUNCTYPE(ctypes.c_float, ctypes.c_float)
    tanh, erfc = (np.vectorize(signature((name, library)), otypes=[float]) for name in ("tanhf", "erfcf"))
    for name, meaning in ("tanh", tanh), ("erf", lambda x: 1 - erfc(x)):
        monkeypatch.setitem(OPERATIONS, name, replace(OPERATIONS[name], meaning=meaning))


@pytest.mark.parametrize("seeds", SEEDS)
@pytest.mark.parametrize("case", [case for case in CASES if case.litert], ids=str)
def test_equals_litert(case, seeds, monkeypatch):
    # LiteRT's reference kernel leaves the last channel out of this one's window, unlike its own fast kernel.
    reference = case.name != "LOCAL_RESPONSE_NORMALIZATION"
    if str(case) == "GELU-int16":
        use_the_c_librarys_functions(monkeypatch)
    for seed in seeds:
        subgraphs, samples = case.make(seed)
        data = write(subgraphs)
        wanted = on_litert(data, samples, reference)
        assert_same(on_golden(data, samples, rounding="litert"), wanted)
        if not case.micro:
            assert_same(on_golden(data, samples), wanted)


@pytest.mark.parametrize("seeds", SEEDS)
@pytest.mark.parametrize("case", [case for case in CASES if case.micro], ids=str)
def test_equals_tflite_micro(case, seeds):
    pytest.importorskip("tflite_micro", reason="it has wheels for few platforms")
    for seed in seeds:
        subgraphs, samples = case.make(seed)
        got = on_golden(write(subgraphs), samples)
        for tensor, array in zip(subgraphs[0].outputs, got[0], strict=True):
            tensor.shape = array.shape  # TFLite Micro infers none
        wanted = on_micro(write(subgraphs), samples, len(got[0]))
        if case.name in ("SignalFramer", "SignalStacker"):  # the first output is unwritten until the second is true
            got, wanted = ([run if run[1] else run[1:] for run in runs] for runs in (got, wanted))
        assert_same(got, wanted)


@pytest.mark.parametrize(
    "case",
    [pytest.param(case, marks=[pytest.mark.slow] * bool(place % 32)) for place, case in enumerate(CASES)],
    ids=str,
)
def test_compiled_code_equals_the_golden_model(case):
    subgraphs, samples = case.make(0)
    data = write(subgraphs)
    assert_same(run_graph(load(data), samples), on_golden(data, samples))


@pytest.mark.parametrize("runtime", ["litert", "tflite-micro"])
def test_a_layers_scales_are_multiplied_in_the_runtimes_precision(runtime):
    """The sums straddle one step of the result, which a float32 product of the scales would move by dozens."""
    if runtime == "tflite-micro":
        pytest.importorskip("tflite_micro", reason="it has wheels for few platforms")
    for first, second in np.random.default_rng(0).uniform(1e-4, 2e-4, (4, 2)).astype(np.float32):
        sums = const(round(100.5 * 0.125 / float(first) / float(second)) + np.arange(-100, 100), scale=first * second)
        operands = [Tensor("int8", (1, 1), first), const(np.zeros((200, 1)), "int8", scale=second), sums]
        data = write(single("FULLY_CONNECTED", operands, Tensor("int8", (1, 200), 0.125), "FullyConnected"))
        samples = [[np.zeros((1, 1), np.int8)]]
        wanted = on_litert(data, samples) if runtime == "litert" else on_micro(data, samples, 1)
        assert set(wanted[0][0].flat) == {100, 101}
        assert_same(on_golden(data, samples, rounding=runtime), wanted)


@pytest.mark.parametrize("scale", [8, 3e4, 7e33])
def test_a_16_bit_softmax_ignores_what_a_mask_hides(scale):
    data = write(single("SOFTMAX", [Tensor("int16", (1, 4), scale)], Tensor("int16", (), 2**-15), "Softmax", beta=1))
    ((got,),) = on_golden(data, [[np.int16([[0, -32768, 0, -20000]])]])
    np.testing.assert_allclose(got / 2**15, [[0.5, 0, 0.5, 0]], atol=2e-4)


def test_every_importer_has_a_case():
    covered = {operator.name for case in CASES for operator in case.make(0)[0][0].operators}
    builtins = {name for name in IMPORTERS if not name.startswith("Flex")}  # tests/exports has TensorFlow's
    assert builtins - covered == set(TESTED_ELSEWHERE.split())


def test_the_manual_is_current():
    assert tflite_manual.PAGE.read_text() == tflite_manual.page(), "run tests/support/tflite_manual.py"


def test_the_integer_square_root_is_the_nearest():
    rng = np.random.default_rng(0)
    roots = [int(rng.integers(2**bits, 2 ** (bits + 1))) for bits in range(32) for _ in range(40)]
    squares = [root * root + offset for root in roots for offset in (-root, 1 - root, 0, root, root + 1)]
    squares += [2**32 - 1, 2**32, 2**64 - 1]
    operands = [Tensor("uint64", (len(squares),)), const(0)]
    data = write(single("SignalFilterBankSquareRoot", operands, Tensor("uint32"), custom={}))
    wanted = [min((math.isqrt(4 * n) + 1) // 2, 2**16 - 1 if n < 2**32 else 2**32 - 1) for n in squares]
    assert on_golden(data, [[np.array(squares, np.uint64)]])[0][0].tolist() == wanted
