import pytest

from nncore import testing


@pytest.mark.parametrize("target", ["cortex-m7", "cortex-m55"])
@pytest.mark.parametrize("kind", ["conv", "depthwise"])
def test_layers_run_in_tiles_from_tightly_coupled_memory(target, kind):
    report = testing.check(testing.problem(kind, 3, "int8", 5), target, memory={"tcm": "3k"})
    assert report.verified
    assert report.sections["memories"][0]["peak_bytes"] <= 3072
    assert any(layer.tiling["tiles"] > 1 for layer in report.layers)
