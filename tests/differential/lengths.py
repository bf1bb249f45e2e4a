"""Random models of which some input axes stay open. At each length, the model with fixed shapes is the judge."""

import contextlib
import re
from collections import Counter
from dataclasses import dataclass

import flatbuffers
import numpy as np
import onnx
from ai_edge_litert.schema_py_generated import ModelT
from differential.growing import Recipe
from differential.trials import Difference, Trial, compare, draw_trial

import nncore
from nncore.driver import hooks
from nncore.driver.job import prepare
from nncore.driver.pipeline import examine
from nncore.errors import CannotStayOpen, Error, Failure, LengthError, OpenDimension, UsageError
from nncore.golden import Golden
from nncore.ir.lengths import size_at, sizes_in
from nncore.user.options import Options
from nncore.verify.reference import GoldenResults, Reference
from nncore.verify.rounding import Estimator
from nncore.verify.tolerance import MODEL

_NEED_FIXED_SHAPES = "stream", "slice", "quantize", "package", "ram"


@dataclass(frozen=True)
class LengthTrial(Trial):
    """It has one model. Axes that are alike in size and place keep equal sizes."""

    def opened(self, grown):
        rng, first = np.random.default_rng(self.recipes[0].seed), grown.inputs[0].shape
        is_onnx, is_odd = self.oracle == "onnxruntime", self.recipes[0].style == "odd"
        axes = [axis for axis in range(len(first)) if is_odd or axis != (1 if is_onnx else 3)]
        chosen = {(axis - len(first), first[axis]) for axis in rng.choice(axes, rng.integers(1, 3))}
        return (_open_onnx if is_onnx else _open_tflite)(grown.data, chosen)

    def run_in(self, folder, rng):
        grown, covered = self.grow(), Counter(["models", "with lengths"])
        data, sample = self.opened(grown), grown.samples()[0]
        shapes = [x.shape for x in nncore.load(data).inputs]
        sizes = sizes_in(shapes, [x.shape for x in sample])
        choices = {name: value for name, value in self.options.items() if name not in _NEED_FIXED_SHAPES}
        try:
            job, options = _prepared(data, {name: 2 * size + 5 for name, size in sizes.items()}, sizes, choices)
            report = None if self.threads else examine(job, self.stored_target(folder, rng), options)
        except (CannotStayOpen, OpenDimension):
            return covered + Counter(["refused a length"])
        except UsageError as error:
            if "found no lengths" not in str(error):
                raise
            return covered + Counter(["lengths that constants tie together"])
        except Failure as failure:
            if not hooks.find_target(self.target).hierarchy or " needs " not in str(failure):
                raise
            return self.without("memory").run() if "memory" in choices else covered + Counter(["refused --memory"])
        if report and report.fault:
            raise Difference(report.fault)
        runner, judged = nncore.Session(data, self.target, self.threads) if self.threads else Golden(job.graph), []
        for number, share in enumerate([None, 0, *np.random.default_rng(0).random(3)]):
            lengths = {name: 1 + int(share * (2 * size + 5)) if number else size for name, size in sizes.items()}
            resized = [
                np.resize(x, [size_at(n, lengths) for n in dims]) for x, dims in zip(sample, shapes, strict=True)
            ]
            verdict = _judged(data, lengths, resized, runner.run, must_run=not number and min(sizes.values()) > 1)
            covered[verdict] += 1
            judged += [(lengths, resized)] * (verdict == "lengths compared")
        if "saved session" in self.forms and judged:
            runner.save(folder / "m.nncore")
            for lengths, resized in judged:
                _judged(data, lengths, resized, nncore.Session(folder / "m.nncore", threads=self.threads).run, True)
            covered["saved sessions with lengths"] += 1
        return covered + Counter(f"open kernel {layer.kernel}" for layer in (report.layers if report else ()))


def _prepared(data, bounds, sizes, choices):
    """A constant may tie a length down, and then the sample's own size is the bound."""
    options = Options(dims={name: f"..{most}" for name, most in bounds.items()}, **choices)
    try:
        return prepare(data, options), options
    except Error as error:
        if "; give --dim" not in str(error) or bounds == sizes:
            raise
        return _prepared(data, sizes, sizes, choices)


def _judged(data, lengths, sample, run, must_run):
    with contextlib.suppress(Error):
        graph = prepare(data, Options(dims=lengths)).graph
        wanted, reference = GoldenResults.of(Estimator(graph), sample), Reference(graph, [sample])
        try:
            results = run(*sample)
        except Error as error:
            # A condition on a size that data decides, which is named with a #, can only be checked during the run.
            is_refusal = isinstance(error, LengthError) or re.search(r" needs .*, but .*#\d+ is \d", str(error))
            if must_run or not is_refusal:
                raise Difference(f"at {lengths}: {error}") from None
            return "lengths that only fixed shapes take"
        for position in range(len(wanted.outputs)):
            compare(f"at {lengths}, output {position}", results[position], reference, wanted, 0, position, MODEL)
        return "lengths compared"
    return "lengths that the model does not take"


def _open_onnx(data, chosen):
    """`chosen` has the place of each axis from the end, and its size."""
    model = onnx.load_from_string(data)
    for x in model.graph.input:
        for axis, dim in enumerate(dims := x.type.tensor_type.shape.dim):
            if (axis - len(dims), dim.dim_value) in chosen:
                dim.dim_param = f"n{len(dims) - axis}"
    _forget_shapes(model.graph, outermost=True)
    return model.SerializeToString()


def _forget_shapes(graph, outermost):
    for port in [*graph.output, *([] if outermost else graph.input)]:
        port.type.tensor_type.ClearField("shape")
    for attribute in (each for node in graph.node for each in node.attribute if each.HasField("g")):
        _forget_shapes(attribute.g, outermost=False)


def _open_tflite(data, chosen):
    model, builder = ModelT.InitFromPackedBuf(data), flatbuffers.Builder()
    for x in (model.subgraphs[0].tensors[index] for index in model.subgraphs[0].inputs):
        shape = [] if x.shape is None else x.shape.tolist()
        x.shapeSignature = [-1 if (axis - len(shape), size) in chosen else size for axis, size in enumerate(shape)]
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def draw_length_trial(seed, target):
    trial, rng = draw_trial(seed, target), np.random.default_rng(seed)
    recipe = Recipe(str(rng.choice(["stack", "odd", "odd", "sequence"])), seed, tuple(range(rng.integers(1, 7))))
    oracle = "onnxruntime" if rng.random() < 0.65 else "tflite-micro"
    forms = tuple(form for form in trial.forms if form in ("board", "saved session"))
    return LengthTrial(oracle, (recipe,), trial.target, trial.options, trial.threads, forms=forms)
