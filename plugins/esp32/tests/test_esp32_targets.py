"""What a user of the two chips meets: names, compilers, PSRAM and packages."""

import os
import struct
import sys

import pytest
from nncore_target_esp32 import XTENSA_LX6, toolchains
from support.register_layers import Layers

import nncore
from nncore import api, testing
from nncore.driver.hooks import find_target
from nncore.ops import Window
from nncore.toolchain.tools import find_compiler


@pytest.mark.parametrize(
    ("name", "core"),
    [("ESP32-WROOM-32E", "xtensa-lx6"), ("ESP32-S3-WROOM-1-N8R8", "xtensa-lx7-pie"), ("esp32-s2", "generic")],
)
def test_a_module_finds_its_core(name, core):
    assert find_target(name).chip.core == core


@pytest.fixture
def no_compilers(monkeypatch, tmp_path):
    monkeypatch.delenv("NNCORE_CC", raising=False)
    for variable in "PATH", "IDF_TOOLS_PATH", "PLATFORMIO_CORE_DIR":
        monkeypatch.setenv(variable, str(tmp_path))


def test_a_missing_compiler_says_what_to_install(no_compilers):
    with pytest.raises(api.ToolError, match="install ESP-IDF, or Debian's clang-22 and binutils-xtensa-lx106"):
        find_compiler(XTENSA_LX6.toolchain)


@pytest.mark.skipif(sys.platform == "win32", reason="makes a program by its mode")
def test_the_newest_compiler_of_esp_idf_is_found_off_the_path(no_compilers, tmp_path):
    for version in "esp-13.2.0_20240530", "esp-14.2.0_20241119":
        gcc = tmp_path / "tools/xtensa-esp-elf" / version / "xtensa-esp-elf/bin/xtensa-esp32-elf-gcc"
        gcc.parent.mkdir(parents=True)
        gcc.touch(0o755)
    assert toolchains.locate(gcc.name) == [os.fspath(gcc)]


def test_psram_is_priced_and_the_tiler_keeps_to_internal_ram():
    def check(**options):
        layers = Layers()
        layers.conv("larger than the cache", "vector", [1, 1600, 16], 16, [Window()])
        return layers.check("esp32-s3", **options)

    inside, outside = check(), check(memory={"sram": 8192})
    assert inside.data_waits == 0
    assert outside.data_waits > 2 * 1600 * 16


@pytest.mark.parametrize(
    ("target", "package", "options"),
    [
        ("esp32-s3", "esp-idf", {"memory": {"sram": 4096}}),
        ("esp32", "arduino", {}),
        pytest.param("esp32-s3", "platformio", {}, marks=pytest.mark.slow),
    ],
)
def test_a_package_passes_its_own_selftest(build, tmp_path, target, package, options):
    folder = tmp_path / "package"
    nncore.deploy(testing.problem("conv", 0, "int8", 2), target, folder, package=package, verify=False, **options)
    sources = [next(folder.rglob(name)) for name in ("net.c", "net_selftest.c")]
    program = build(
        "".join(f'#include "{source}"\n' for source in sources)
        + """static _Alignas(NET_ARENA_ALIGN) unsigned char arena[NET_ARENA_BYTES];
        void nn_port_write(const void *, unsigned);
        int nn_harness(void) { long wrong = net_selftest(arena); nn_port_write(&wrong, 4); return 0; }""",
        *(f"-I{source.parent}" for source in sources),
    )
    assert program.simulate(core=find_target(target).pipeline)[0] == bytes(4)


def test_a_constant_that_clang_cannot_select_is_compiled_anyway(build):
    program = build("""void nn_port_read(void *, unsigned), nn_port_write(const void *, unsigned);
int nn_harness(void) { int x; nn_port_read(&x, 4); x *= 4; x += 12288; nn_port_write(&x, 4); return 0; }""")
    assert int.from_bytes(program.simulate(bytes([5, 0, 0, 0]))[0], "little") == 5 * 4 + 12288


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_sums_and_choices_of_floats_that_clang_cannot_select_keep_their_values(build, level):
    source = """void nn_port_read(void *, unsigned), nn_port_write(const void *, unsigned);
    int nn_harness(void) {
        int x[4];
        nn_port_read(x, sizeof x);
        const float y[] = {x[0] * 4 + 8192, (unsigned char)(x[1] != 0), x[2] > 3 ? 2.5f : -0.75f, (x[3] < 0) * 3.0f};
        nn_port_write(y, sizeof y);
        return 0;
    }"""
    program = build(source, level, "-Wall", "-Werror")
    for x, y in ((5, 7, 4, -1), (8212, 1, 2.5, 3)), ((-3000, 0, 3, 0), (-3808, 0, -0.75, 0)):
        assert program.simulate(struct.pack("<4i", *x))[0] == struct.pack("<4f", *y)
