import dataclasses
import sys

import pytest
from nncore_target_riscv.rv64gcv import RV64GCV, simulator
from support.cross_targets import Sweeps, check_random_layers, complaint_of, needs

from nncore import testing
from nncore.errors import ToolError

pytestmark = needs("qemu-riscv64")


def with_vectors_of(bits):
    return dataclasses.replace(RV64GCV, toolchain=dataclasses.replace(RV64GCV.toolchain, runner=simulator(bits)))


class TestShortestVectors(Sweeps):
    target = RV64GCV


class TestLongVectors(Sweeps):
    target = with_vectors_of(512)
    seed = 100


@pytest.mark.parametrize("bits", [128, 256, pytest.param(1024, marks=pytest.mark.slow)])
def test_every_kind_of_layer_is_right_at_any_vector_length(bits):
    assert "vector dense" in check_random_layers(with_vectors_of(bits), seed=bits, count=1)


def test_a_cpu_without_vectors_stops_the_build(tmp_path):
    clang = sys.executable, "-m", "ziglang", "cc", "-target", "riscv64-freestanding", "-mcpu=baseline"
    assert "-march=rv64gcv" in complaint_of(clang, RV64GCV, tmp_path)


def test_a_missing_simulator_is_named_with_its_package(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ToolError, match="apt install qemu-user"):
        testing.check(testing.problem("add", 0), RV64GCV)
