import numpy as np
import onnx.parser
import pytest

import nncore
from nncore import api, testing


class TestDsp(testing.Conformance):
    target = "acme-dsp"
    dtypes = ("int8",)
    count = 3


def test_the_kernels_use_the_new_instruction(tmp_path):
    nncore.deploy(testing.problem("fully_connected", 0, count=3), "acme-dsp", tmp_path, verify=False)
    assert (tmp_path / "net.c").read_text().count("net_dot4(") > 1


def test_the_checker_converts_uint8_and_refuses_floats():
    assert testing.check(testing.problem("conv", 0, "uint8"), "acme-int8").verified
    with pytest.raises(nncore.Error, match="float32"):
        testing.check(testing.problem("conv", 0, "float32"), "acme-int8")


def test_buffers_start_pages():
    offsets = [buffer["offset"] for buffer in testing.check(testing.problem("add", 0, count=3), "acme-paged").buffers]
    assert any(offsets) and not any(offset % 256 for offset in offsets)


def test_the_custom_operator():
    text = """<ir_version: 10, opset_import: ["": 18, "com.acme": 1]>
    g (float[2] x) => (float[2] y) { y = com.acme.SoftClip<knee = 3.0>(x) }"""
    session = nncore.Session(onnx.parser.parse_model(text).SerializeToString(), "acme-dsp")
    assert session.run([1, -3])[0].tolist() == [0.25, -0.5]


def test_the_accelerator_takes_what_it_can():
    b, random = api.Builder(), np.random.default_rng(0)
    x = b.input("x", np.int8, [1, 6, 6, 8])
    for size in (1, 3):
        weights = b.constant(random.integers(-127, 128, (8, size, size, 8)), np.int8)
        x = b.map(lambda total: (total >> 8).saturate(np.int8), b.conv(x, weights, [api.Window(size)] * 2, x_zero=3))
    layers = testing.check(b.finish(x), "acme-npu").layers
    first, second = (layer for layer in layers if layer.macs)
    assert first.kernel == "npu" and "1x1" in second.declined["npu"]
