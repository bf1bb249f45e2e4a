"""Reads a model, with the installed plugins."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any, TypeAlias

from nncore import formats
from nncore.driver import hooks
from nncore.errors import UsageError
from nncore.formats.binding import imported, narrow
from nncore.ir import Bindings, Graph
from nncore.ir.dims import symbols
from nncore.user.arrays import in_order
from nncore.user.files import ModelFiles
from nncore.user.options import ModelOptions
from nncore.user.ports import input_dims
from nncore.user.progress import progress

Model: TypeAlias = str | os.PathLike[str] | ModelFiles | bytes | Graph | Any
"""The last stands for the objects of onnx, PyTorch and Keras, which are imported only if one is met."""


def load(model: Model, **options: Any) -> Graph:
    """The typed graph of an ONNX, TFLite or Circle model, with every shape inferred; some may be symbolic.

    The keywords are the fields of `nncore.user.options.ModelOptions`.
    """
    return imported(open_model(model, ModelOptions(**options)))


def open_model(model: Model, options: ModelOptions) -> Graph:
    """The outline of the model as the options make it; or the graph itself, if it is one that they leave alone."""
    lengths = {name: (1, most) for name, most in options.bounds.items()}
    bindings = Bindings(options.sizes, options.shapes, capacities=options.capacities, lengths=lengths)  # type: ignore[arg-type]
    if isinstance(model, Graph):
        if options.input_types or options.strict or options.signature or options.rounding != ModelOptions.rounding:
            raise UsageError(
                "input_types, rounding, signature and strict apply as a file is read; give them to nncore.load"
            )
        graph = model if bindings == Bindings() else narrow(model, bindings)
    else:
        plugins = hooks.registry()
        choices = formats.ImportOptions(
            bindings, options.input_types, options.rounding, options.strict, plugins.operators, options.signature
        )
        if not isinstance(model, str | os.PathLike | ModelFiles | bytes):
            from nncore.formats.frameworks import export_live

            model = export_live(model, options) or model
        with progress("Reading the model"):
            graph = formats.read_outline(model, choices, plugins.formats)
    open_names = symbols(input_dims(graph))
    if unknown := lengths.keys() - open_names:
        known = ", ".join(map(repr, sorted(open_names))) or "none"
        raise UsageError(f"the model has no open dimension {min(unknown)!r}; it has {known}")
    if not options.state:
        return graph
    from nncore.driver.state import with_state

    return with_state(graph, options.state)


def position_of(key: Any, names: Sequence[str], side: str) -> int:
    """Of the input or output that a name or a position stands for."""
    return in_order({key: True}, names, side, every=False).index(True)
