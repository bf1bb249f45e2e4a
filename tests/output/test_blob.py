import ctypes
import mmap
import shutil
import struct
import subprocess
import zlib
from dataclasses import replace

import numpy as np
import pytest
from support.capped import under_caps
from support.small_models import dense_model

import nncore
from nncore import api, testing
from nncore.driver import pipeline
from nncore.driver.hooks import find_target
from nncore.output.package import blob
from nncore.output.scaffold import render

pytest.importorskip("nncore_target_cortex_m")
NOT_A_BLOB, OTHER_VERSION, CUT_SHORT, DAMAGED, OTHER_CORE, MISALIGNED, ARENA_TOO_SMALL = range(1, 8)
DESCRIBE = """#include <stdio.h>
#include "nncore_blob.c"
void describe(const nncore_blob *blob, char *text) {
    const nncore_model model = {blob, 0};
    const nncore_tensor *x = nncore_input(&model, 0), *y = nncore_output(&model, 0);
    sprintf(text, "%s %u %u,%u %.9g %d %s %d", nncore_text(&model, x->name_at), x->type, x->dims[0], x->dims[1],
            x->scale, x->zero_point, nncore_label(&model, y, 1),
            !nncore_input(&model, 1) + !nncore_label(&model, y, y->label_count));
}
"""


@pytest.fixture(scope="module")
def deployed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("blob")
    model = dense_model(folder / "m.onnx", weights=np.linspace(-1, 1, 12, dtype="f4").reshape(4, 3))
    data = [np.random.default_rng(0).random((20, 1, 4), "f4")]
    options = {"quantize": "int8", "calibration": data, "labels": ["a", "bé", "c"]}
    report = nncore.deploy(model, "cortex-m4", folder / "out", package="blob", **options)
    return report, (folder / "out/net.blob").read_bytes()


@pytest.fixture(scope="module")
def loader(tmp_path_factory):
    """Built for this computer, where it can do all but run a blob."""
    folder = tmp_path_factory.mktemp("loader")
    facts = {"version": 1, "magic": "NNCB", "most_rank": 8, "preamble": "", "core": "cortex-m4", "alignment": 16}
    for name, content in {**render("blob", **facts), "describe.c": DESCRIBE.encode()}.items():
        (folder / name).write_bytes(content)
    strict = ["-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Werror"]
    subprocess.run(["cc", *strict, "-shared", "-fPIC", "describe.c", "-o", "loader.so"], cwd=folder, check=True)
    return ctypes.CDLL(str(folder / "loader.so"))


def refusal(loader, content, shift=0, arena=64):
    """No arena is large enough, so a sound blob gets as far as that check."""
    memory = np.zeros(len(content) + 64, np.uint8)
    start = -memory.ctypes.data % 16 + shift
    memory[start : start + len(content)] = np.frombuffer(content, np.uint8)
    pointer, size = ctypes.c_void_p, ctypes.c_size_t
    return loader.nncore_open(None, pointer(memory.ctypes.data + start), size(len(content)), pointer(arena), size(0))


def test_the_loader_tells_the_shapes_scales_and_labels(deployed, loader):
    (report, content), text = deployed, ctypes.create_string_buffer(200)
    loader.describe(content, text)
    x = report.inputs[0]
    assert text.value.decode() == f"{x.name} 3 1,4 {np.float32(x.scale):.9g} {x.zero_point} bé 2"
    assert report.flash_bytes == len(content) and {*report.files} > {"nncore_blob.c", "nncore_blob.h"}


def test_any_changed_byte_and_any_cut_is_refused(deployed, loader):
    content = deployed[1]
    assert refusal(loader, content) == refusal(loader, content + b"\xff" * 99) == ARENA_TOO_SMALL
    for place in range(len(content)):
        changed = bytearray(content)
        changed[place] ^= 1 << place % 8
        wanted = (
            [NOT_A_BLOB] if place < 4 else [OTHER_VERSION] if place < 8 else [DAMAGED, CUT_SHORT][: 1 + (place < 12)]
        )
        assert refusal(loader, changed) in wanted
        assert refusal(loader, content[:place]) == CUT_SHORT


def test_nothing_is_read_past_the_size_that_is_given(deployed, loader):
    """Each file ends just before a page that cannot be read."""
    content, pointer, size = deployed[1], ctypes.c_void_p, ctypes.c_size_t
    end = mmap.PAGESIZE * (len(content) // mmap.PAGESIZE + 1)
    memory = np.frombuffer(mmap.mmap(-1, end + mmap.PAGESIZE), np.uint8)

    def at_the_edge(case):
        file, claimed = case
        start = (end - len(file)) // 16 * 16
        memory[start : start + len(file)] = np.frombuffer(file, np.uint8)
        assert not ctypes.CDLL(None).mprotect(pointer(memory.ctypes.data + end), size(mmap.PAGESIZE), 0)
        return loader.nncore_open(None, pointer(memory.ctypes.data + start), size(claimed), pointer(64), size(0))

    def with_word(place, word):
        return content[:place] + struct.pack("<I", word) + content[place + 4 :]

    words = 0, 1, 91, len(content) - 1, len(content) + 17, 2**31 - 1, 2**31, 2**32 - 1
    files = {with_word(place, word) for place in range(0, 220, 4) for word in words} - {content}
    files |= {
        content[:cut].ljust(whole, fill)
        for cut in range(0, len(content) // 2, 16)
        for whole, fill in ((0, b"-"), (len(content), b"\0"), (len(content), b"\xff"))
    }
    overlong = with_word(8, len(content) + 64), len(content) + 64
    *refused, crashed = under_caps(at_the_edge, [*((file, len(file)) for file in sorted(files)), overlong])
    assert {ending.result for ending in refused} == {NOT_A_BLOB, OTHER_VERSION, CUT_SHORT, DAMAGED}
    assert crashed.result == "exit -11"


def test_a_tensor_of_too_many_axes_is_refused(tmp_path):
    b = api.Builder()
    graph = b.finish(b.map(lambda x: x + x, b.input("x", np.float32, [1] * 8 + [2])))
    with pytest.raises(nncore.Error, match="has 9 axes, and a blob describes at most 8"):
        nncore.deploy(graph, "cortex-m4", tmp_path, package="blob", verify=False)


def test_another_core_and_a_bad_address_are_refused(deployed, loader):
    content = deployed[1]
    rest = b"cortex-m4-nofpu".ljust(32, b"\0") + content[48:]
    assert refusal(loader, content[:12] + struct.pack("<I", zlib.crc32(rest)) + rest) == OTHER_CORE
    assert (
        refusal(loader, content, 1) == refusal(loader, content, 4) == refusal(loader, content, arena=68) == MISALIGNED
    )


def test_version_1_keeps_its_layout(deployed):
    report, content = deployed
    assert struct.unpack_from("<4s2I4x32s2I", content) == (
        *(b"NNCB", 1, len(content)),
        *(b"cortex-m4".ljust(32, b"\0"), 16, report.arena_bytes),
    )
    assert struct.unpack_from("<2I", content, 84) == (1, 1) and struct.unpack_from("<3I", content, 116) == (2, 1, 4)


@pytest.mark.parametrize(("target", "options"), [("rp2040", {"slice": 30_000}), ("rv32imc", {"binary_weights": True})])
def test_blobs_run_on_other_cores(tmp_path, target, options):
    assert nncore.deploy(testing.problem("conv", 1), target, tmp_path, package="blob", **options).verified


def test_a_wrong_blob_is_noticed(tmp_path, monkeypatch):
    link = blob.link_relocatable

    def without_work(program, entries, *rest):
        linked = link(program, entries, *rest)
        return linked._replace(entries=dict.fromkeys(entries, linked.entries[entries[0]]))

    monkeypatch.setattr(pipeline.blob, "link_relocatable", without_work)
    with pytest.raises(nncore.Error, match="the blob differs from the verified code"):
        nncore.deploy(testing.problem("conv", 1), "cortex-m4", tmp_path / "out", package="blob")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("fault", ['__asm__("b 1f; .word nn_init; 1:")', "({ static volatile int n; n++; })"])
def test_an_absolute_address_or_a_variable_is_noticed(tmp_path, fault):
    if not shutil.which("arm-none-eabi-gcc"):
        pytest.skip("needs arm-none-eabi-gcc")
    target = replace(find_target("cortex-m4"), preamble=f"#define NN_STEP_BEGIN(index) {fault}")
    with pytest.raises(nncore.Error, match="a variable or an absolute address"):
        nncore.deploy(
            testing.problem("conv", 1), target, tmp_path, package="blob", verify=False, cc="arm-none-eabi-gcc"
        )


def test_a_computer_gets_no_blob(tmp_path):
    with pytest.raises(nncore.Error, match="is for a microcontroller"):
        nncore.deploy(testing.problem("conv", 1), "generic", tmp_path, package="blob")
