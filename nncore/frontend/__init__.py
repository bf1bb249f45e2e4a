"""Reads model files into graphs."""

from __future__ import annotations

import contextlib
import gc
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nncore.errors import Error, ModelError, UsageError
from nncore.frontend.options import ROUNDINGS, Format, ImportOptions
from nncore.ir import Bindings, Graph

if TYPE_CHECKING:
    from onnx import ModelProto

    from nncore.frontend.onnx.registry import OperatorSet

__all__ = ["Format", "ImportOptions", "load"]

_FLATBUFFER_IDENTIFIERS = (b"TFL3", b"CIR0")


def load(
    source: str | os.PathLike[str] | bytes | ModelProto,
    bindings: Bindings | None = None,
    input_types: Mapping[str | int, Any] | None = None,
    rounding: str = ROUNDINGS[0],
    strict: bool = False,
    operators: Sequence[OperatorSet] = (),
    formats: Sequence[Format] = (),
) -> Graph:
    """The typed graph of an ONNX, TFLite or Circle model, or one in any of `formats`. The content decides which.

    A node that needs an open size or an input's value does not stop this: see `Interface.unresolved`.
    """
    options = ImportOptions(bindings or Bindings(), input_types or {}, rounding, strict, tuple(operators))
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    with _naming(path):
        read = _reader(_read_file(path) if path else source, path, formats)
    return _import(read, options, path)


def _read_file(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        raise UsageError("there is no such file") from None
    except OSError as error:
        raise UsageError(f"cannot read it: {error.strerror}") from None


def _reader(content: Any, path: Path | None, formats: Sequence[Format]) -> Callable[[ImportOptions], Graph]:
    """Each format's libraries take a while to import, so only the one that is needed is."""
    if isinstance(content, bytes):
        if not content:
            raise ModelError("the file is empty")
        if content.startswith(b"version https://git-lfs"):
            raise ModelError("this is a Git LFS pointer, not the model; run `git lfs pull`")
        for each in formats:
            if each.recognises(content):
                return partial(each.load, content)
        if content[4:8] in _FLATBUFFER_IDENTIFIERS:
            from nncore.frontend.tflite import load_tflite

            return partial(load_tflite, content)
    from nncore.frontend.onnx import load_onnx, parse_onnx

    model = parse_onnx(content) if isinstance(content, bytes) else content
    return partial(load_onnx, model, path=path)


def _import(read: Callable[[ImportOptions], Graph], options: ImportOptions, path: Path | None) -> Graph:
    def reload(bindings: Bindings) -> Graph:
        again = _import(read, options.rebound(bindings), path)
        if again.interface.unresolved and all(value.type.is_fixed for value in again.inputs):
            raise again.interface.unresolved
        return again

    with _naming(path), _collector_paused():
        graph = read(options)
    if path and graph.interface.unresolved:
        graph.interface.unresolved.within(str(path))
    graph.interface = replace(graph.interface, reload=reload)
    return graph


@contextlib.contextmanager
def _naming(path: Path | None) -> Iterator[None]:
    try:
        yield
    except Error as error:
        if path:
            error.within(str(path))
        raise


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """An import makes many objects and little garbage, so collecting meanwhile would only slow it."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()  # the two move all to the oldest generation, and spare the young ones a pass over it
        if was_enabled:
            gc.enable()
