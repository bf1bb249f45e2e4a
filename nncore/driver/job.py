"""The one way from a model and options to a graph, for every command and for sessions."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from nncore.driver.host import run_here
from nncore.driver.lengths import has_lengths, keep_open
from nncore.driver.model import Model, open_model
from nncore.driver.streaming import read_sequences, section, stream_model, time_axes
from nncore.formats.binding import fix, imported
from nncore.formats.data import DataFiles
from nncore.formats.data.images import ImageReader
from nncore.formats.labels import class_numbers, labelled, outputs_of
from nncore.formats.samples import Samples, data_files, read_answers, read_samples
from nncore.ir import Array, Graph
from nncore.quantize import Quantized, quantize_graph
from nncore.target import Target
from nncore.transform.pixels import take_pixels
from nncore.transform.stream.pulses import first_pulses
from nncore.user.files import ModelFiles
from nncore.user.options import Options
from nncore.verify.stream import Streamed

_VERIFIED_IMAGES = 6


@dataclass
class Job:
    """A model that is ready for any target."""

    title: str
    graph: Graph
    samples: Samples
    """Empty unless the user gave some."""
    answers: Sequence[Sequence[Array | None]] = ()
    notes: list[str] = field(default_factory=list)
    sections: dict[str, Any] = field(default_factory=dict)
    """For the report."""
    quantized: Quantized | None = None
    float_samples: Sequence[Sequence[Array]] = ()
    """The samples as the model took them before it was quantised."""
    streamed: Streamed | None = None
    """With `stream`: the whole sequences. `graph` and `samples` are then those of single runs."""
    classes: Sequence[str | int | None] = ()
    """Those of the samples, or else of the calibration data, as their folders or tables give them."""


def prepare(model: Model, options: Options, may_stay_open: bool = False, priced_for: Target | None = None) -> Job:
    """Whatever changes the model itself belongs here.

    The graph is an outline until the first step that knows the inputs' sizes imports it: the samples, else the
    calibration data, else the streaming, else a batch of 1. If it `may_stay_open`, that last one is left out.
    Where the quantiser must widen layers, it takes those that cost least on `priced_for`.
    """
    graph = open_model(model, options)
    axes = time_axes(graph, options.stream) if options.stream else {}
    if options.inputs is None or options.pixels:
        samples = Samples([])
    elif axes:
        samples = read_sequences(options.inputs, graph, axes, options)
    else:
        samples = read_samples(options.inputs, graph, options)
    job = Job(_title(model), graph, samples, classes=samples.classes)

    if has_lengths(graph) and not may_stay_open:
        options.check_fits_lengths()
        job.graph, job.notes = keep_open(graph, samples.each)
    elif samples.each and not axes:
        job.graph, job.notes = fix(job.graph, samples.each)
    if options.quantize:
        _quantize(job, options, priced_for)
    if axes:
        _stream(job, axes, options)
    if may_stay_open and not options.pixels:
        job.graph = imported(job.graph)
    elif not has_lengths(job.graph):
        job.graph, notes = fix(job.graph)
        job.notes += notes
    if options.pixels:
        samples = _take_pixels(job, options)
    elif (options.mean or options.std) and not may_stay_open:
        job.notes.append("--mean and --std apply to image files alone; with --pixels, the C applies them too")
    if not may_stay_open and (options.labels is not None or job.classes):
        _name_classes(job, options)

    job.notes = list(dict.fromkeys([*job.graph.interface.notes, *samples.notes, *job.notes]))
    if options.expect is not None and not axes:
        job.answers = read_answers(options.expect, job.graph, samples)
    return job


def _title(model: Model) -> str:
    path = model.path if isinstance(model, ModelFiles) else model
    return Path(path).name if isinstance(path, str | os.PathLike) else "model"


def _quantize(job: Job, options: Options, priced_for: Target | None) -> None:
    """Without samples of the user's own, the code is verified on some of the calibration data."""
    if files := data_files(options.calibration):
        options = replace(options, calibration=_calibration_arrays(job, files, options))
    job.quantized = quantized = quantize_graph(job.graph, options, run_here, priced_for)
    integer_ports = options.io != "float"
    job.float_samples = floats = job.samples.each or list(map(list, quantized.probes))
    job.samples = replace(job.samples, each=list(map(quantized.stored_inputs, floats)) if integer_ports else floats)
    job.graph = _final(quantized.graph(integer_ports))
    job.notes += [*job.graph.interface.notes, *quantized.notes]
    job.sections["quantization"] = quantized.facts


def _calibration_arrays(job: Job, files: DataFiles, options: Options) -> dict[int | str, Array]:
    arrays, classes = files.stacked(job.graph, options)
    job.graph, _ = fix(job.graph, [[array[0] for array in arrays]])
    job.notes += files.notes
    job.classes = max(job.classes, classes, key=lambda each: len(set(each) - {None}))
    numbers = class_numbers(outputs_of(job.graph), options.labels, classes)
    return {**dict(enumerate(arrays)), **({} if numbers is None else {"labels": numbers})}


def _take_pixels(job: Job, options: Options) -> Samples:
    """The samples are then the camera's. Without any, some images of the calibration data serve."""
    assert options.pixels
    job.graph, job.samples = take_pixels(job.graph, options.pixels, options.mean, options.std), Samples([])
    if options.inputs is not None:
        job.samples = read_samples(options.inputs, job.graph, options)
        job.classes = job.classes or job.samples.classes
    elif (files := data_files(options.calibration)) and files.kind is ImageReader:
        files.paths = files.paths[:: -(-len(files.paths) // _VERIFIED_IMAGES)]
        job.samples = Samples([sample.arrays for sample in files.samples(job.graph, options)])
    return job.samples


def _name_classes(job: Job, options: Options) -> None:
    old = job.graph.interface
    ports = tuple(labelled(outputs_of(job.graph), options.labels, job.classes))
    if options.labels is None and ports[0].labels and not any(port.labels for port in old.outputs):
        names = ", ".join(ports[0].labels[:5]) + ", ..." * (len(ports[0].labels) > 5)
        job.notes.append(f"the classes are named as in the data, in sorted order: {names}; --labels FILE changes that")
    job.graph = job.graph.copy()
    job.graph.interface = replace(old, outputs=ports)


def _stream(job: Job, axes: dict[int, int], options: Options) -> None:
    sequences, saves_ram = job.samples, options.optimize != "speed" or options.ram is not None
    streamed, notes = stream_model(job.graph, axes, options.pulse, sequences, saves_ram)
    if options.expect is not None:
        streamed = replace(streamed, answers=read_answers(options.expect, streamed.unstreamed, sequences))
    job.streamed, job.graph = streamed, _final(streamed.graph)
    job.samples = Samples(first_pulses(streamed.facts, sequences.each[0]) if sequences.each else [])
    job.notes += notes
    job.sections["streaming"] = section(streamed)


def _final(graph: Graph) -> Graph:
    """Importing the file again would give the model as it was before this step."""
    graph.interface = replace(graph.interface, reload=None)
    return graph
