"""Keras's models and TensorFlow's SavedModels, through the TFLite converter."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from nncore.errors import ToolError, Unsupported, UsageError
from nncore.formats.exported import Exported
from nncore.formats.frameworks.calls import calling, needed
from nncore.ir import Array
from nncore.user.files import SAVED_MODEL, ModelFiles
from nncore.user.options import ModelOptions
from nncore.user.progress import progress
from nncore.user.scratch import scratch_folder

_EXTRA = "tensorflow"
_FIRST_SAFE_KERAS = 3, 12
"""Earlier releases could be made to run a file's code in safe mode."""
_WRITERS = "SaveV2", "MergeV2Checkpoints"
"""Every SavedModel has them, to save itself again."""
_HARMLESS_STATE = re.compile(
    r"\w*Variable\w*|Var[A-Z]\w*|Resource(Gather|Scatter|StridedSlice)\w*|DisableCopyOnRead|RestoreV2|Assert"
    r"|CheckNumerics|StatefulPartitionedCall|While|If|Case|Random\w+|TruncatedNormal|Multinomial|(TensorArray|Stack)\w*"
)
_REACHES_OUTSIDE = re.compile(r"PyFunc|ReadFile|WriteFile|MatchingFiles|FromTextFile|Debug|Immutable|Dataset|Print")


def _tensorflow() -> Any:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    with progress("Starting TensorFlow"):
        return needed("tensorflow", _EXTRA)


def export_keras_file(content: bytes, suffix: str) -> Exported:
    _tensorflow()
    keras = needed("keras", _EXTRA)
    if tuple(map(int, keras.__version__.split(".")[:2])) < _FIRST_SAFE_KERAS:
        raise ToolError(f"Keras {keras.__version__} cannot open a file safely; run `pip install --upgrade keras`")
    way_out = "; if you trust the file, load it yourself and give the model to nncore.deploy"
    with scratch_folder() as folder:
        (path := Path(folder, f"model{suffix}")).write_bytes(content)
        with progress("Loading the model in Keras"), calling("Keras cannot load it in safe mode", way_out):
            model = keras.saving.load_model(path, compile=False, safe_mode=True)
    return export_live(model, ModelOptions())


def export_live(model: Any, options: ModelOptions) -> Exported:
    tf, keras = _tensorflow(), needed("keras", _EXTRA)
    if (backend := keras.backend.backend()) != "tensorflow":
        way_out = 'save it with model.save("model.keras"), and give that file with KERAS_BACKEND=tensorflow'
        raise ToolError(f"the converter cannot read a Keras model that runs on {backend}; {way_out}")
    if not getattr(model, "inputs", None):
        raise UsageError("it does not know its inputs; give keras.Model(x, model(x)), where x is a keras.Input")
    specs = [tf.TensorSpec(x.shape, x.dtype, x.name) for x in model.inputs]
    structure = getattr(model, "_inputs_struct", None)

    def call(*inputs: Any) -> Any:
        nested = inputs[0] if structure is None else keras.tree.pack_sequence_as(structure, list(inputs))
        return model(nested, training=False)

    return _exported("Keras", call, specs, getattr(model, "output_names", None) or ())


def export_saved_model(files: ModelFiles, signature: str | None) -> Exported:
    tf = _tensorflow()
    with scratch_folder() as folder, calling("TensorFlow cannot load it"):
        Path(folder, SAVED_MODEL).write_bytes(_vetted(files.content))
        Path(folder, "variables").mkdir()
        for path in sorted(files.folder.glob("variables/variables.*")):
            location = f"variables/{path.name}"
            Path(folder, location).write_bytes(files.data(location))
        loaded = tf.saved_model.load(folder)
    names = list(loaded.signatures)
    name = signature or ("serving_default" if len(names) != 1 else names[0])
    if name not in names:
        raise UsageError(f"it has no signature {name!r}; --signature may be {', '.join(names) or 'none of its own'}")
    specs = dict(sorted(loaded.signatures[name].structured_input_signature[1].items()))

    def call(*inputs: Any) -> Any:
        return loaded.signatures[name](**dict(zip(specs, inputs, strict=True)))

    return _exported("TensorFlow", call, [tf.TensorSpec(x.shape, x.dtype, key) for key, x in specs.items()], ())


def _vetted(content: bytes) -> bytes:
    """A SavedModel is a program, which runs as it is loaded. This one can reach nothing but its own variables."""
    from tensorflow.core.protobuf import saved_model_pb2
    from tensorflow.python.framework import op_def_registry

    model = saved_model_pb2.SavedModel.FromString(content)
    for graph in (each.graph_def for each in model.meta_graphs):
        for node in (*graph.node, *(node for function in graph.library.function for node in function.node_def)):
            definition = op_def_registry.get(node.op)
            if node.op in _WRITERS:
                node.op = "NoOp"
                node.ClearField("attr")
                node.input[:] = [name for name in node.input if name.startswith("^")]
            elif definition and (
                _REACHES_OUTSIDE.search(node.op) or (definition.is_stateful and not _HARMLESS_STATE.fullmatch(node.op))
            ):
                way_out = "export the model without it"
                raise Unsupported(f"node {node.name!r} ({node.op}) could reach outside the model; {way_out}")
    return model.SerializeToString()


def _exported(framework: str, call: Callable[..., Any], specs: Sequence[Any], names: Sequence[str]) -> Exported:
    """Variables that a run changes, such as a recurrent state or a seed, stay variables."""
    import tensorflow as tf

    titles = list(names)

    def numbered(*inputs: Any) -> dict[str, Any]:
        results = call(*inputs)
        titles[:] = sorted(results) if isinstance(results, dict) else names
        return {f"y{place}": result for place, result in enumerate(tf.nest.flatten(results))}

    with progress(f"Converting the model from {framework}"), calling("TensorFlow cannot convert it"):
        places = [tf.TensorSpec(spec.shape, spec.dtype, f"x{place}") for place, spec in enumerate(specs)]
        function, owner = tf.function(numbered).get_concrete_function(*places), tf.Module()
        owner.kept = list(function.variables)
        converter = tf.lite.TFLiteConverter.from_concrete_functions([function], owner)
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS]
        converter.allow_custom_ops, converter._experimental_lower_tensor_list_ops = True, False
        content = _in_order(converter.convert(), [spec.name for spec in specs], titles)

    def answers(samples: Sequence[Sequence[Array]]) -> list[list[Array]]:
        before = [variable.numpy() for variable in owner.kept]
        try:
            with calling(f"{framework} cannot run it"):
                return [[y.numpy() for y in numbered(*map(tf.constant, sample)).values()] for sample in samples]
        finally:
            for variable, value in zip(owner.kept, before, strict=True):
                variable.assign(value)

    return Exported(framework, content, answers)


def _in_order(content: bytes, inputs: Sequence[str], outputs: Sequence[str]) -> bytes:
    """The converter shuffles and renames inputs and outputs. Its signature still has their numbered keys."""
    from tensorflow.lite.tools import flatbuffer_utils

    model = flatbuffer_utils.convert_bytearray_to_object(content)
    (signature,) = model.signatureDefs
    main = model.subgraphs[signature.subgraphIndex]

    def ordered(entries: Sequence[Any], names: Sequence[str]) -> list[int]:
        places = [entry.tensorIndex for entry in sorted(entries, key=lambda entry: int(entry.name[1:]))]
        for number, place in enumerate(places):
            main.tensors[place].name = (names[number] if len(names) == len(places) else f"output_{number}").encode()
        return places

    main.outputs, main.inputs = ordered(signature.outputs, outputs), ordered(signature.inputs, inputs)
    return bytes(flatbuffer_utils.convert_object_to_bytearray(model))
