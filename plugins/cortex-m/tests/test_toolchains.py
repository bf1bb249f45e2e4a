import shutil
import subprocess

import numpy as np
import pytest
from nncore_target_cortex_m.toolchains import TOOLCHAINS

import nncore
from nncore import api, testing
from nncore.errors import Failure

HAS_GCC_AND_QEMU = all(map(shutil.which, ["arm-none-eabi-gcc", "qemu-system-arm", "cmake"]))


def cost_of(core, assembly):
    """Of a layer that negates one number, after running `assembly` with r0 pointing at an aligned buffer."""
    body = f"""register void *p __asm__("r0") = scratch;
__asm__ volatile(".syntax unified; {assembly}" : "+r"(p) : : "r1", "r2", "r3", "cc", "memory");
out[0] = -in0[0];"""
    b = api.Builder()
    graph = b.finish(b.apply("neg", b.input("x", np.int8, [1])))
    kernel = api.Kernel("assembly", (api.Map,), lambda layer, context: api.Code(body, scratch=16))
    report = testing.check(graph, api.Target(core, kernels=(kernel,), toolchain=TOOLCHAINS[core]))
    return np.array([report.instructions, report.cycles or 0])


def loop(body, trips):
    return f"movs r3, #{trips}; 1: {body}; subs r3, #1; bne 1b"


@pytest.mark.parametrize(
    ("core", "body", "instructions", "cycles"),
    [
        ("cortex-m0plus", "ldr r1, [r0]; muls r1, r2", 4, 2 + 1 + 1 + 2),
        ("cortex-m4", "ldr r1, [r0]; ldr r2, [r0, #4]; smlad r1, r1, r2, r1; str r1, [r0]", 6, 2 + 1 + 1 + 1 + 1 + 3),
        ("cortex-m4", "ldm r0, {r1, r2}; ldr r1, [r0, #1]; cmp r3, r3; it ne; strne r1, [r0]", 7, 3 + 4 + 3 + 1 + 3),
        # Two counts a trip, unless a stale IT block makes the emulator skip the first.
        ("cortex-m4", "subs r3, #1; cmp r3, r3; it eq; ldreq r1, [r0]", 6 / 2, (1 + 1 + 1 + 2 + 1 + 3) / 2),
        pytest.param("cortex-m3", "mla r1, r1, r2, r1", 3, 2 + 1 + 3, marks=pytest.mark.slow),
        pytest.param(
            "cortex-m55", "adds r1, r2", 3, 0, marks=pytest.mark.skipif(not HAS_GCC_AND_QEMU, reason="needs QEMU")
        ),
    ],
)
def test_a_loop_costs_what_the_manual_says(core, body, instructions, cycles):
    assert (cost_of(core, loop(body, 110)) - cost_of(core, loop(body, 10))).tolist() == [
        100 * instructions,
        100 * cycles,
    ]


@pytest.mark.parametrize("assembly", ["adds r0, #1; ldr r1, [r0]", ".inst.w 0xfb211102"], ids=["unaligned", "smlad"])
def test_the_simulated_m0plus_faults_as_a_real_one_does(assembly):
    with pytest.raises(Failure, match="kernel assembly: the program crashed"):
        cost_of("cortex-m0plus", assembly)


@pytest.mark.skipif(not HAS_GCC_AND_QEMU, reason="needs arm-none-eabi-gcc, QEMU and CMake")
@pytest.mark.parametrize(
    "core", [core if core == "cortex-m4" else pytest.param(core, marks=pytest.mark.slow) for core in TOOLCHAINS]
)
def test_the_cmake_package_boots_in_qemu(core, tmp_path):
    nncore.deploy(
        testing.problem("conv", 0, count=2), api.Target(core, toolchain=TOOLCHAINS[core]), tmp_path, package="cmake"
    )
    for command in (
        "cmake -B build -DCMAKE_TOOLCHAIN_FILE=board/toolchain.cmake -DNET_TIMING=ON",
        "cmake --build build",
        "ctest --test-dir build --verbose --timeout 60",
    ):
        done = subprocess.run(command.split(), cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0 and "warning" not in done.stderr, done.stdout + done.stderr
    assert "self-test: passed" in done.stdout
