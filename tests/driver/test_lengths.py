"""Dimensions that stay open in deployed code."""

import json
import runpy
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.length_models import STATE, convolutions, decoder, decoder_inputs, encoder, noise, recurrence, tokens
from support.onnx_models import assert_same, golden, parse, runtime

import nncore
from nncore import testing
from nncore.cli import main
from nncore.driver import hooks
from nncore.driver.building import compile_job
from nncore.driver.job import prepare
from nncore.errors import Failure, Unsupported, UsageError
from nncore.kernels.lengths import tiles
from nncore.ops import AtLengths
from nncore.toolchain.harness import build_harness
from nncore.user.options import Options

CACHE = {"state": STATE, "dims": {"sequence_length": "..9", "past_sequence_length": "..40"}}


def runs(model, samples, target="native", **keywords):
    options = Options(**keywords)
    program = compile_job(prepare(model, options), hooks.find_target(target), options)
    with build_harness(program, level="-O1") as harness:
        return harness.run(samples).runs


@pytest.mark.parametrize("target", ["native", "generic"])
@pytest.mark.parametrize(
    ("model", "dims", "sample"),
    [
        (encoder(), {"T": "..40"}, tokens),
        (convolutions(), {"T": "..40"}, lambda n: [np.round(noise(1, 3, n) * 8) / 8]),
        (recurrence(), {"T": "..40", "B": "..3"}, lambda n: [noise(n, n % 3 + 1, 3)]),
    ],
)
def test_every_length_up_to_the_bound_equals_the_fixed_shape_result(model, dims, sample, target):
    samples = [sample(length) for length in np.random.default_rng(0).permutation(40) + 1]
    for inputs, run in zip(samples, runs(model, samples, target, dims=dims), strict=True):
        assert_same(run.outputs, golden(model, *inputs))


def test_attention_with_a_length_never_holds_all_its_scores():
    options = Options(dims={"T": "..512"})
    target = hooks.find_target("native")
    if target.isa.lanes == 1:
        pytest.skip("needs vectors")
    assert compile_job(prepare(encoder(512), options), target, options).arena_bytes < 4 * 512 * 512


def test_a_cache_equals_feeding_the_keys_and_values_back():
    counts, model = [9, 1, 1, 3, 1, 8, 9, 1, 7, 2], decoder()
    samples = [decoder_inputs(sum(counts[:n]), count) for n, count in enumerate(counts)]
    *results, full = runs(model, [*samples, decoder_inputs(42, 1)], **CACHE)
    past = [np.zeros((1, 2, 0, 4), np.float32)] * 2
    for sample, run in zip(samples, results, strict=True):
        logits, *past = runtime(model, *sample, *past)
        assert_same(run.outputs, [logits])
    assert full.status == 3


def test_only_the_products_read_a_cache_and_it_holds_each_head_once():
    options = Options(**CACHE)
    graph = compile_job(prepare(decoder(), options), hooks.find_target("native"), options).schedule.graph
    caches = [node.output for node in graph if isinstance(node.op, AtLengths) and node.op.appends]
    assert [x.type.size for x in caches] == [2 * 49 * 4] * 2
    assert [user.op.body.outputs[0].op.kind for x in caches for user, _ in x.uses] == ["matmul"] * 2


def test_time_follows_the_length_and_not_the_bound():
    pytest.importorskip("nncore_target_cortex_m")

    def instructions(length, dim):
        return testing.check(encoder(), "cortex-m4", dims={"T": dim}, inputs=tokens(length)).instructions

    assert instructions(8, "..64") < 1.6 * instructions(8, 8)


def test_rows_go_in_blocks_through_a_memory_that_is_smaller_than_their_weights():
    pytest.importorskip("nncore_target_pulp")
    text = """g (float[1, T, 64] x) => (float[1, T, 96] y) {
        a = MatMul(x, w) n = LayerNormalization(a, g) y = Add(a, n)
    }"""
    model, options = parse(text, w=noise(64, 96), g=noise(96)), {"dims": {"T": "..24"}, "memory": {"l1": 8000}}
    short, long = (testing.check(model, "pulp-cluster", inputs=[noise(1, n, 64)], **options).cycles for n in (5, 24))
    assert short < 0.5 * long


def test_a_cache_keeps_its_rows_through_a_near_memory():
    pytest.importorskip("nncore_target_pulp")
    report = testing.check(decoder(positions=50), "pulp-cluster", **CACHE)
    assert report.lengths["past_sequence_length"]["verified_at"][-1] > 20


def test_the_command_gives_the_functions_and_the_report(tmp_path, capsys):
    onnx.save(encoder(), tmp_path / "m.onnx")
    assert (
        main(["deploy", str(tmp_path / "m.onnx"), "-t", "generic", "-o", str(tmp_path / "out"), "--dim", "T=..20"]) == 0
    )
    assert "T: 1 to 20, by net_set_T; timed at 20; verified at 1, 2, 6, 12, 19, 20" in capsys.readouterr().out
    assert json.loads((tmp_path / "out/report.json").read_text())["lengths"]["T"]["most"] == 20
    (tmp_path / "main.c").write_text("""#include <string.h>
#include "net.h"
static _Alignas(NET_ARENA_ALIGN) unsigned char arena[NET_ARENA_BYTES];
int main(void) {
    net_init(arena);
    if (net_get_T(arena) != NET_T_MAX || net_set_T(arena, 5)) return 1;
    if (net_set_T(arena, 0) != NET_ERROR_LENGTH || net_set_T(arena, 21) != NET_ERROR_LENGTH) return 2;
    memset(net_input_0(arena), 0, 5 * sizeof(int64_t)), memset(net_input_1(arena), 0, 5 * sizeof(float));
    return net_run(arena) || net_output_0_shape(arena)[1] != 5;
}""")
    flags = ["-std=c11", "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-Iout"]
    subprocess.run(["cc", *flags, "main.c", "out/net.c", "-o", "main"], cwd=tmp_path, check=True)
    assert subprocess.run([tmp_path / "main"]).returncode == 0


def test_verification_finds_a_fault_at_another_length_than_the_samples(monkeypatch):
    monkeypatch.setattr(tiles._TileLoops, "_fill", lambda self, slot: 1)
    model = parse(
        'g (float[1, 3, T] x) => (float[1, 4, U] y) { y = Conv<auto_pad = "SAME_UPPER", strides = [2]>(x, w) }',
        w=noise(4, 3, 2),
    )
    with pytest.raises(Failure, match="at made-up lengths"):
        testing.check(model, "generic", dims={"T": "..12"}, inputs=[noise(1, 3, 6)])


def test_a_slice_is_cut_short_as_at_fixed_shapes():
    model = parse("g (float[T] x) => (float[U] y) { y = Slice(x, start, end) }", start=[2], end=[6])
    results = runs(model, [[noise(length)] for length in range(1, 9)], "generic", dims={"T": "..8"})
    assert [run.outputs[0].tolist() for run in results] == [noise(length)[2:6].tolist() for length in range(1, 9)]


def test_lengths_that_do_not_suit_the_model_stop_the_run():
    model = parse("g (float[T] x) => (float[U, 4] y) { y = Reshape(x, s) }", s=[-1, 4])
    assert [run.status for run in runs(model, [[noise(n)] for n in (8, 6, 4)], dims={"T": "..12"})] == [0, 3, 0]
    assert any("(Reshape) needs" in note for note in prepare(model, Options(dims={"T": "..12"})).notes)


def test_names_of_lengths_stay_text():
    model = parse("g (float[T, 2] x) => (float[T, 2] y) { y = Softmax<axis = 0>(x) }")
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = name = '*/ nn_a "??/\n'
    assert testing.check(model, "generic", dims={name: "..5"}).lengths[name]["setter"] == "net_set_nn_a"


@pytest.mark.parametrize(
    ("model", "options", "error", "told"),
    [
        (encoder(), {"dims": {"T": "..65"}}, UsageError, r"\(Add\) needs .* give --dim T=\.\.64"),
        (encoder(), {"dims": {"S": "..8"}}, UsageError, "no open dimension 'S'"),
        (encoder(), {"dims": {"T": "..0"}}, UsageError, "'..N'"),
        (encoder(), {"dims": {"T": "..8"}, "inputs": tokens(9)}, UsageError, "'T' is 9, and must be from 1 to 8"),
        (encoder(), {"dims": {"T": "..8"}, "slice": 5000}, UsageError, "--slice needs fixed sizes"),
        (decoder(), {"state": STATE}, UsageError, r"--dim past_sequence_length=\.\.N"),
        (decoder(), {"state": {"present.*": "old.*"}}, UsageError, "no input matches"),
        (
            parse("g (float[1, 1, T] x) => (float[1, 1, U] y) { y = Resize(x, , s) }", s=np.float32([1, 1, 0.7])),
            {"dims": {"T": "..8"}},
            Unsupported,
            r"\(Resize\).*'T' cannot stay open; give --dim T=N",
        ),
    ],
)
def test_refusals(model, options, error, told, tmp_path):
    with pytest.raises(error, match=told):
        nncore.deploy(model, "generic", tmp_path / "out", **options)


@pytest.mark.skipif(not all(map(shutil.which, ["arm-none-eabi-gcc", "qemu-system-arm"])), reason="needs GCC and QEMU")
def test_the_example_gives_one_text_everywhere(tmp_path):
    pytest.importorskip("nncore_target_cortex_m")
    onnx.save(decoder(), tmp_path / "m.onnx")
    example = runpy.run_path(Path(__file__).parents[2] / "examples/text/generate.py")
    (text,) = set(example["main"](tmp_path / "m.onnx", tmp_path).values())
    assert len(text) == 82 and len(set(text)) > 20


def between_grids(operator, dtype):
    name = np.dtype(dtype).name
    text = f"""g ({name}[3, T] x) => (int16[3, T] y) {{
        real = DequantizeLinear(x, coarse, zero)
        result = {operator}
        y = QuantizeLinear(result, fine, middle)
    }}"""
    scales = {"coarse": np.float32(4 / np.iinfo(dtype).max), "fine": np.float32(2**-20)}
    return parse(text, **scales, zero=dtype(0), middle=np.int16(-32768), one=np.ones(1, np.float32))


@pytest.mark.parametrize("dtype", [np.int8, np.int16])
def test_a_quantised_softmax_has_the_bits_of_each_fixed_length(dtype):
    model, rng, info = between_grids("Softmax(real)", dtype), np.random.default_rng(0), np.iinfo(dtype)
    samples = [[rng.integers(info.min, info.max, (3, n), dtype)] for n in (1, 64, 65, 128, 129, 300, 513, 700)]
    for (x,), run in zip(samples, runs(model, samples, dims={"T": "..700"}), strict=True):
        np.testing.assert_array_equal(run.outputs[0], golden(model, x)[0])


@pytest.mark.parametrize("operator", ["LogSoftmax(real)", "LayerNormalization(real, one)"])
def test_a_quantised_layer_that_would_round_otherwise_refuses_a_length(operator):
    with pytest.raises(nncore.Error, match=r"a quantised l.* needs the number of its terms"):
        prepare(between_grids(operator, np.int8), Options(dims={"T": "..40"}))
