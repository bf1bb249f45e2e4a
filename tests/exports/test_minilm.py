"""A published sentence encoder, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from support.onnx_models import runtime

import nncore

pytest.importorskip("torch", reason="it downloads a model, so it runs only where `tox -e exports` has installed all")
hub = pytest.importorskip("huggingface_hub", reason="`tox -e exports` installs it")


def test_all_minilm_l6_v2():
    path = hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    assert str(nncore.load(path).outputs[0].type) == "float32[batch_size,sequence_length,384]"
    tokens = np.random.default_rng(0).integers(1000, 30000, (2, 12))
    inputs = tokens, (np.arange(12) < [[12], [7]]).astype(np.int64), np.zeros_like(tokens)
    np.testing.assert_allclose(nncore.Session(path).run(*inputs)[0], runtime(onnx.load(path), *inputs)[0], atol=1e-4)
