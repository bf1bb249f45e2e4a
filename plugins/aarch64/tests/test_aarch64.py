import platform
import sys
from dataclasses import replace

import nncore_target_aarch64
import pytest
from nncore_target_aarch64 import toolchains
from support.cross_targets import Sweeps, check_random_layers, complaint_of, needs

from nncore import api, testing
from nncore.toolchain import host

QEMU = needs("qemu-aarch64")
CLANG = sys.executable, "-m", "ziglang", "cc", "-target", "aarch64-freestanding"


class TestNeon(Sweeps):
    target = "aarch64"


class TestDotProduct(Sweeps):
    target = "aarch64-dotprod"


class TestArmv7(Sweeps):
    target = "armv7-neon"


@QEMU
class TestMatrixProduct(Sweeps):
    target = "aarch64-i8mm"


@QEMU
def test_the_instructions_of_all_three_targets():
    testing.check_instructions("aarch64-i8mm")


@pytest.mark.parametrize(
    "target", ["aarch64", "aarch64-dotprod", pytest.param("aarch64-i8mm", marks=QEMU), "armv7-neon"]
)
def test_neon_runs_every_kind_of_layer(target):
    assert "vector depthwise" in check_random_layers(target, seed=0, count=1)


@needs("qemu-arm")
def test_armv7_as_a_linux_process_with_its_own_system_calls():
    system_call = """static long system_call(long number, long first, long second, long third) {
        register long r7 __asm__("r7") = number, r0 __asm__("r0") = first;
        register long r1 __asm__("r1") = second, r2 __asm__("r2") = third;
        __asm__ volatile("svc 0" : "+r"(r0) : "r"(r7), "r"(r1), "r"(r2) : "memory");
        return r0;
    }"""
    target = nncore_target_aarch64.nncore_targets()[-1]
    runner = api.Qemu.process(["qemu-arm", "-cpu", "cortex-a7"], system_call, numbers=(3, 4, 248))
    testing.check_instructions(replace(target, toolchain=replace(target.toolchain, runner=runner)))


@pytest.mark.parametrize("kernel", ["armv7l", "armv8l", "aarch64"])
def test_a_32_bit_python_runs_32_bit_code(kernel, monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: kernel)
    monkeypatch.setattr(sys, "maxsize", 2**31 - 1)
    monkeypatch.setattr(host, "cpu_features", lambda: frozenset(["NEON_VFPV4", "ASIMDDP"]))
    targets = nncore_target_aarch64.nncore_targets()
    assert [target.name for target in targets if host.runs_here(target.toolchain)] == ["armv7-neon"]


@pytest.mark.parametrize(
    ("target", "product"),
    [("aarch64", "i16x4p"), ("aarch64-dotprod", "i8x16w"), pytest.param("aarch64-i8mm", "by i8x8", marks=QEMU)],
)
def test_each_target_uses_its_own_product(target, product):
    report = testing.check(testing.problem("conv", seed=0, count=4), target)
    assert any(product in layer.variant for layer in report.layers)


@pytest.mark.parametrize(
    ("target", "cpu", "flag"),
    [("aarch64-dotprod", "cortex_a53", "+dotprod"), ("aarch64-i8mm", "cortex_a76", "+i8mm")],
)
def test_an_older_cpu_stops_the_build(target, cpu, flag, tmp_path):
    assert flag in complaint_of([*CLANG, f"-mcpu={cpu}"], target, tmp_path)


@pytest.mark.parametrize(
    ("machine", "features", "i8mm", "best"),
    [
        ("aarch64", [], False, "aarch64"),
        ("aarch64", ["ASIMDDP"], False, "aarch64-dotprod"),
        ("arm64", ["ASIMDDP"], True, "aarch64-i8mm"),
        ("x86_64", [], True, None),
    ],
)
def test_native_is_the_best_target_that_the_host_runs(machine, features, i8mm, best, monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: machine)
    monkeypatch.setattr(host, "cpu_features", lambda: frozenset(features))
    monkeypatch.setattr(toolchains, "has_i8mm", lambda: i8mm)
    targets = nncore_target_aarch64.nncore_targets()
    ranks = {target.name: target.toolchain.rank for target in targets if host.runs_here(target.toolchain)}
    assert max(ranks, key=ranks.get, default=None) == best
    assert all(target.toolchain.runner for target in targets if target.name not in ranks)
