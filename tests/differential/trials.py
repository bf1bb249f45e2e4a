"""A trial is one file of random models on one target, with one choice of options. A seed decides all of it."""

import shutil
import tempfile
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from differential import file_forms
from differential.growing import Doubt, Recipe
from differential.onnx_growing import OnnxGrower
from differential.tflite_growing import TfliteGrower
from support.sanitized import SANITIZERS

from nncore import Session, deploy
from nncore.driver import hooks
from nncore.driver.job import prepare
from nncore.driver.pipeline import examine
from nncore.errors import Error, Failure, ToolError, Unsupported
from nncore.golden import Golden
from nncore.toolchain.harness import runner_of
from nncore.toolchain.tools import find_compiler
from nncore.user.options import GOALS, Options
from nncore.verify.reference import GoldenResults, Reference, other_runtime
from nncore.verify.rounding import Estimator
from nncore.verify.tolerance import MODEL, OTHER_RUNTIME, difference

ORACLES = {"onnxruntime": OnnxGrower, "litert": TfliteGrower, "tflite-micro": TfliteGrower}
DEFAULT_SNR = 20
WARNINGS = "-Wall -Wextra -Werror"
REFUSALS = {"ram": "does not fit", "memory": " needs ", "slice": "does not fit a slice", "cc": "no blob; try --cc zig"}
"""What an error may say of each option. The trial then runs without it."""


class Difference(AssertionError):
    pass


@dataclass(frozen=True)
class Trial:
    oracle: str
    recipes: tuple
    target: str
    options: dict
    """Those of `deploy`. `stream` is only a flag: it streams every input. `quantize` calibrates on the samples."""
    threads: int = 0
    """If there are any, a `Session` runs the file."""
    pulses: int = 1
    """A streamed run takes this many of the least pulse."""
    forms: tuple = ()
    """Those of `file_forms`, in which the files are given."""

    def grow(self):
        return ORACLES[self.oracle](self.recipes, self.oracle)

    def run(self):
        """Raises on any fault. Returns counts of what it covered."""
        with tempfile.TemporaryDirectory() as folder:
            return self.run_in(Path(folder), np.random.default_rng(self.recipes[0].seed))

    def run_in(self, folder, rng):
        grown = self.grow()
        samples, covered = grown.samples() + grown.spoilt_samples(), Counter()
        model, reading = file_forms.stored_model(grown, self.forms, folder, rng)
        reading |= {"rounding": "litert"} if self.oracle == "litert" else {}
        inputs, target = list(map(np.stack, zip(*samples, strict=True))), self.stored_target(folder, rng)
        if "quantize" in self.options:
            return self._run_quantized(model, grown.samples(), target, reading)
        options = Options(inputs=inputs, **reading, **self.options)
        if options.stream:
            options = replace(options, stream=dict.fromkeys(range(len(inputs)), grown.time_axis))
        elif "csv" in self.forms:
            options = replace(options, inputs=file_forms.stored_table(samples, folder, rng))
        try:
            job = prepare(model, options)
            if job.streamed and self.pulses > 1:
                options = replace(options, pulse=self.pulses * job.streamed.facts.least_pulse)
                job = prepare(model, options)
        except Unsupported:
            if not options.stream:
                raise
            return self.without("stream").run() + Counter(["refused to stream"])
        graph = job.streamed.unstreamed if job.streamed else job.graph
        if not job.streamed:
            covered += self._check_sample_files(job, samples, folder, rng)
        covered["outputs compared outside"] = _compare_outside(grown, graph)
        covered["outputs"] = len(grown.outputs)
        if self.threads:
            session = Session(graph, self.target, self.threads)
            if "saved session" in self.forms:
                session.save(folder / "m.nncore")
                session, covered["saved sessions"] = Session(folder / "m.nncore", threads=self.threads), 1
            estimator, reference = Estimator(graph), Reference(graph, samples)
            for index, sample in enumerate(samples):
                wanted = GoldenResults.of(estimator, sample)
                for position, got in enumerate(session.run(*sample)):
                    compare(f"a session's output {position}", got, reference, wanted, index, position, MODEL)
        else:
            try:
                if options.package:
                    report = deploy(model, target, folder / "out", **vars(options))
                else:
                    report = examine(job, target, options)
            except (Failure, ToolError) as failure:
                return self._refused(failure)
            if report.fault:
                raise Difference(report.fault)
            covered.update(f"kernel {layer.kernel}" for layer in report.layers)
            calls = Counter(
                layer.name for layer in report.layers if "dense" in layer.kernel and "conv" in layer.operator.lower()
            )
            covered["convolutions in bands"] = sum(count > 1 for count in calls.values())
            covered["tiled layers"] = sum(bool(layer.tiling) for layer in report.layers)
            covered["programs that needed the allowance"] = int(report.verification.allowance_for_rounding)
        covered.update(self.labels() * len(self.recipes))
        covered["inputs with NaN or infinity"] = len(grown.spoilt)
        return covered + Counter(["programs", *(f"style {recipe.style}" for recipe in self.recipes)])

    def stored_target(self, folder, rng):
        given = file_forms.stored_board(self.target, folder, rng) if "board" in self.forms else self.target
        return hooks.find_target(given)

    def _check_sample_files(self, job, samples, folder, rng):
        """An image or a sound fills a lone input, so each input that could take one is tried by itself."""
        pairs = [
            ("csv", *pair) for each in zip(samples, job.samples.each, strict=True) for pair in zip(*each, strict=True)
        ]
        for form, through in ("images", file_forms.through_image), ("sounds", file_forms.through_sound):
            inputs = zip(job.graph.interface.inputs, samples[0], strict=True) if form in self.forms else ()
            pairs += [(form, *pair) for port, x in inputs if (pair := through(port, x, folder, rng))]
        for form, wanted, got in pairs:
            if got.dtype != wanted.dtype or not np.array_equal(got, wanted, equal_nan=True):
                raise Difference(f"an input of {wanted.dtype}{list(wanted.shape)} differs when it is read from {form}")
        return Counter(f"inputs from {form}" for form, *_ in pairs if form in self.forms)

    def _run_quantized(self, model, samples, target, reading):
        """Whatever the quantiser accepts must verify, and keep its floor on the samples that it saw."""
        inputs = list(map(np.stack, zip(*samples, strict=True)))
        options = Options(inputs=inputs, calibration=inputs, io="float", **reading, **self.options)
        try:
            job = prepare(model, options)
        except Error as refusal:
            return self.without("quantize").run() + Counter([f"refused to quantise: {type(refusal).__name__}"])
        _check_floor(prepare(model, Options(inputs=inputs, **reading)).graph, job.graph, samples)
        try:
            report = examine(job, target, options)
        except Failure as failure:
            return self._refused(failure)
        if report.fault:
            raise Difference(report.fault)
        return Counter(["programs", *self.labels() * len(self.recipes)])

    def _refused(self, failure):
        for name, words in reversed(REFUSALS.items()):
            if name in self.options and words in str(failure):
                return self.without(name).run() + Counter([f"refused --{name}"])
        raise failure

    def labels(self):
        labels = ["models", f"oracle {self.oracle}", f"target {self.target}"]
        labels += [f"with {name}" for name in self.options if name not in ("cc", "optimize")]
        labels += [f"as {form}" for form in self.forms if form in file_forms.OF_MODELS_AND_CHIPS]
        labels += ["with threads"] if self.threads else [f"optimize {self.options.get('optimize', 'speed')}"]
        return labels + ["with sanitizers"] * ("sanitize" in self.options.get("cc", ""))

    def without(self, *names):
        return replace(self, options={name: value for name, value in self.options.items() if name not in names})


def _check_floor(floats, quantized, samples):
    columns = (zip(*(Golden(graph).run(*sample) for sample in samples), strict=True) for graph in (floats, quantized))
    for position, (want, got) in enumerate(zip(*columns, strict=True)):
        if want[0].dtype == np.float32 and [y.shape for y in want] == [y.shape for y in got]:
            want, got = (np.concatenate([y.ravel() for y in column]).astype(float) for column in (want, got))
            finite = np.isfinite(want)
            if not np.sum((got - want)[finite] ** 2) <= np.sum(want[finite] ** 2) / 10 ** (DEFAULT_SNR / 10):
                raise Difference(f"the quantised output {position} is under the floor")


def _compare_outside(grown, graph):
    """Returns how many outputs the other runtime could judge."""
    judged = [(position, y) for position, y in enumerate(grown.outputs) if grown.doubt(y) < Doubt.ANY]
    samples = grown.samples()
    estimator, reference = other_runtime(graph), Reference(graph, samples)
    for index, answers in enumerate(grown.answers(samples)):
        wanted = GoldenResults.of(estimator, samples[index])
        for position, y in judged:
            answer, want = answers[position], wanted.outputs[position].value
            if grown.doubt(y) == Doubt.STEP and answer.shape == want.shape:
                step = 1 if y.dtype != "float32" else y.scale * 1.001
                answer = np.where(np.abs(answer.astype(float) - want) <= step, want, answer)
            what = f"the other runtime's output {position}"
            compare(what, answer, reference, wanted, index, position, OTHER_RUNTIME)
    return len(judged)


def compare(what, got, reference, wanted, index, position, tolerance):
    want = wanted.outputs[position]
    if got.dtype != want.value.dtype:
        raise Difference(f"{what} is {got.dtype}, not {want.value.dtype}")
    found = difference(got, want, tolerance, reference.disturbed(index, lambda run: run.outputs[position].value))
    if found.count:
        raise Difference(f"on sample {index}, {what} differs from the golden model: {found.told}")


def usable_targets():
    names = []
    for name, target in hooks.registry().targets.items():
        try:
            runner_of(target)
            find_compiler(target.toolchain)
            names.append(name)
        except ToolError:
            continue
    return names


def draw_trial(seed, target):
    """Several models share a file, and so a compiler run. Those that test a plan for the whole arena share it less."""
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    toolchain, hierarchy = hooks.find_target(target).toolchain, hooks.find_target(target).hierarchy
    options, styles, count, threads = {"optimize": pick("speed", *GOALS)}, ("stack", "odd"), 10, 0
    oracle = pick("onnxruntime", "onnxruntime", "litert", "tflite-micro")
    styles += ("lone",) * (oracle == "litert")
    if toolchain.runner is None and rng.random() < 0.4:
        options["cc"] = " ".join(["cc", pick("-O0", "-O1"), WARNINGS, *SANITIZERS])
    elif toolchain.runner is None and rng.random() < 0.3:
        options, threads = {}, pick(2, 3)
    elif shutil.which(toolchain.compiler) and rng.random() < 0.3:
        options["cc"] = f"{toolchain.compiler} {pick('-O0', '-Os', '-O2', '-O3')} {WARNINGS}"
    if hierarchy and rng.random() < 0.7:
        styles, nearest = pick((("odd",), 1500), (styles, 6000), (styles, 10_000), (styles, 16_000))
        options["memory"], count = {"l1": nearest}, 5
        options |= {"cores": pick(1, 3, 8)} if hierarchy.most_cores > 1 else {}
    if not threads and rng.random() < 0.2:
        options["stream"] = True
        styles, count = ("sequence",), pick(1, 3, 4)
        options |= {"memory": {"l1": 6000}} if "memory" in options else {}
    elif options.get("optimize") == "ram" and not hierarchy:
        styles, count = pick((("funnel",), 1), (("funnel",), 2), (("funnel",), 3), (styles, 6))
        options |= pick({}, {}, {"optimize": "speed", "ram": pick(3000, 6000, 12_000, 24_000)})
    if not threads and rng.random() < 0.1:
        options["keep_inputs"] = True
    recipes = (Recipe(pick(*styles), int(rng.integers(2**31)), tuple(range(pick(2, 3, 4, 6)))) for _ in range(count))
    finite = rng.random() < 0.5
    recipes = [each._replace(steps=()) if each.style == "lone" else each._replace(finite=finite) for each in recipes]
    forms = file_forms.draw_forms(np.random.default_rng([seed, 1]), oracle, in_session=bool(threads))
    trial = Trial(oracle, tuple(recipes), target, options, threads, pick(1, 2, 3), forms)
    return trial if threads or "memory" in options or "stream" in options else _for_firmware(trial, rng)


def _for_firmware(trial, rng):
    """Maybe on a chip of that core, and with one of the options for firmware."""
    core, options, recipes = hooks.find_target(trial.target), dict(trial.options), trial.recipes
    chips = sorted(name for name, chip in hooks.registry().chips.items() if chip.core == trial.target)
    target = hooks.find_target(str(rng.choice(chips))) if chips and rng.random() < 0.6 else core
    choice = rng.random()
    if target.chip.cores > 1 and choice > 0.4:
        options["cores"] = 2
    elif choice < 0.25 and not core.levels:
        longer = 1 if core.has_fpu else 10  # floats in software would make a million slices
        options["slice"], recipes = int(rng.choice([5000, 20_000, 50_000])) * longer, recipes[:5]
    elif choice > 0.85 and trial.oracle != "tflite-micro":
        options["quantize"] = str(rng.choice(["int8", "int8", "int16"]))
        recipes = tuple(each._replace(finite=True) for each in recipes[:2])
    relocatable = trial.target.startswith(("cortex-m", "rv32")) and not {"cores", "quantize"} & set(options)
    if relocatable and rng.random() < 0.2:
        options["package"] = "blob"
    if rng.random() < 0.3:
        options["binary_weights"] = True
    return replace(trial, recipes=recipes, target=target.name, options=options)


def fault_of(trial):
    try:
        trial.run()
    except Exception as error:
        return error
    return None


def shrink(trial, fault):
    """A trial with as few models, steps, options and forms as still fails in the same way, and its fault."""

    def keep(smaller):
        nonlocal trial, fault
        found = fault_of(smaller)
        if type(found) is type(fault):
            trial, fault = smaller, found
        return trial is smaller

    while (half := len(trial.recipes) // 2) and any(
        keep(replace(trial, recipes=part)) for part in (trial.recipes[:half], trial.recipes[half:])
    ):
        pass
    if len(trial.recipes) == 1:
        for step in reversed(trial.recipes[0].steps):
            (recipe,) = trial.recipes
            keep(replace(trial, recipes=(recipe._replace(steps=tuple(n for n in recipe.steps if n != step)),)))
    for name in set(trial.options) - {"optimize"}:
        keep(trial.without(name))
    for form in trial.forms:
        keep(replace(trial, forms=tuple(each for each in trial.forms if each != form)))
    return trial, fault
