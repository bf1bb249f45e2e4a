"""Reads model files into graphs."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from nncore.errors import ModelError, UsageError, naming
from nncore.formats.binding import imported, outline
from nncore.formats.exported import Exported
from nncore.formats.options import ROUNDINGS, Format, ImportOptions, ParsedModel, bind_inputs
from nncore.formats.shared.deciding import FixedTooLate
from nncore.formats.sizes import check_tensors
from nncore.ir import Bindings, Graph, Port
from nncore.ir.collector import collector_paused
from nncore.user.files import SAVED_MODEL, ModelFiles

if TYPE_CHECKING:
    from onnx import ModelProto

    from nncore.formats.onnx.registry import OperatorSet

__all__ = ["Format", "ImportOptions", "load", "read_outline"]

FLATBUFFER_IDENTIFIERS = (b"TFL3", b"CIR0")
_C_ARRAY = re.compile(rb"[^\0\x08]{,4096}?\][^=;\0]{,200}=\s*[{\"]")
_C_SUFFIXES = ".c", ".cc", ".cpp", ".cxx", ".h", ".hh", ".hpp", ".inc", ".ino"
_PICKLE = "a pickle, which nncore never opens; export the model with torch.export or skl2onnx"
_OTHER_FILES = {
    b"version https://git-lfs": "a Git LFS pointer, not the model; run `git lfs pull`",
    b"\x89nncore session": "a saved session, which holds no model; open it with nncore.Session, as NAME.nncore",
    b"\x1f\x8b": "compressed with gzip; unpack it first",
    b"<!DOCTYPE": "a web page, not the model; download the raw file",
    **{bytes([0x80, protocol]): _PICKLE for protocol in range(2, 6)},
}
"""What people give in place of a model, by how it starts."""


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
    return imported(read_outline(source, options, formats))


def read_outline(
    source: str | os.PathLike[str] | ModelFiles | bytes | ModelProto | Exported,
    options: ImportOptions,
    formats: Sequence[Format] = (),
) -> Graph:
    """Parses a model, and imports none of its nodes. Only a plugin's format gives the whole graph at once."""
    source = ModelFiles(source) if isinstance(source, str | os.PathLike) else source
    files = source if isinstance(source, ModelFiles) else None
    path = files.path if files else None
    with naming(path):
        parsed = _parse(files.content if files else source, files, options.signature, formats)
        if parsed.inputs is None:
            return _import(parsed.importer, options, path, Bindings())
        types = bind_inputs({port.name: each for port, each in parsed.inputs}, options)
    inputs = [(port, types[port.name]) for port, _ in parsed.inputs]
    return outline(inputs, partial(_import, parsed.importer, options, path))


def _parse(content: Any, files: ModelFiles | None, signature: str | None, formats: Sequence[Format]) -> ParsedModel:
    """Each format's libraries take a while to import, so only the one that is needed is."""
    if isinstance(content, bytearray | memoryview):
        content = bytes(content)
    if isinstance(content, bytes):
        if not content:
            raise ModelError("the file is empty")
        for each in formats:
            if each.recognises(content):
                return ParsedModel(None, partial(each.load, content))
        if content[4:8] in FLATBUFFER_IDENTIFIERS:
            from nncore.formats.tflite import parse_tflite

            return parse_tflite(content, signature)
        for start, what in _OTHER_FILES.items():
            if content.startswith(start):
                raise ModelError(f"this is {what}")
        if content.startswith((b"PK\x03\x04", b"\x89HDF")) or (files and files.name == SAVED_MODEL):
            from nncore.formats.frameworks import export_file

            return _parse_exported(export_file(content, files, signature))
        if _C_ARRAY.match(content) or (files and files.path.suffix.lower() in _C_SUFFIXES):
            from nncore.formats.c_array import model_in_source

            return _parse(model_in_source(content), None, signature, formats)
    elif isinstance(content, Exported):
        return _parse_exported(content)
    from onnx import ModelProto

    from nncore.formats.onnx import declared_inputs, load_onnx
    from nncore.formats.onnx.wire import parse_onnx

    if not isinstance(content, bytes | ModelProto):
        kinds = "a path, a file's bytes, an onnx.ModelProto, or a model of PyTorch or Keras"
        raise UsageError(f"a model is {kinds}, not a {type(content).__name__}")
    proto = parse_onnx(content, leave_weights=files is not None) if isinstance(content, bytes) else content
    if signature is not None:
        raise UsageError("--signature is for TFLite files; an ONNX model has just one function")
    inputs = [(Port(name), each) for name, each in declared_inputs(proto).items()]
    return ParsedModel(inputs, partial(load_onnx, proto, files=files))


def _parse_exported(exported: Exported) -> ParsedModel:
    inputs, importer = _parse(exported.content, None, None, ())
    return ParsedModel(inputs, lambda options: exported.checked(importer(options), options.bindings))


def _import(
    importer: Callable[[ImportOptions], Graph], options: ImportOptions, path: Path | None, more: Bindings
) -> Graph:
    options = options.rebound(more)
    with naming(path), collector_paused(), np.errstate(all="ignore"):  # odd numbers are refused or kept
        try:
            graph = importer(options)
        except FixedTooLate as late:
            return _import(importer, options, path, Bindings(values=late.values))
        check_tensors(graph)
    if path and graph.interface.unresolved:
        graph.interface.unresolved.within(str(path))
    graph.interface = replace(graph.interface, reload=partial(_import, importer, options, path))
    return graph
