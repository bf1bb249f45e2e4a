from functools import partial

import pytest
from support.small_models import command, dense_model


@pytest.fixture
def nn(capsys, tmp_path, monkeypatch):
    """Calls the command line in a folder that holds `m.onnx`."""
    monkeypatch.chdir(tmp_path)
    dense_model(tmp_path / "m.onnx")
    return partial(command, capsys)
