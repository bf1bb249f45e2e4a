"""What `nncore run` does. On this computer it is a session, so a warm cache spares it importers and compiler."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nncore.driver import hooks
from nncore.formats.binding import bindings_of, notes_on_samples, outline
from nncore.formats.samples import Samples, input_names, read_samples
from nncore.ir import Array, Graph, Port, Type, symbol
from nncore.ir.types import dtype_named
from nncore.session.samples import run_each
from nncore.session.session import Session
from nncore.session.variants import model_key
from nncore.toolchain.cache import Cache, key_of
from nncore.user.files import ModelFiles
from nncore.user.options import Options, for_host
from nncore.user.ports import input_ports, output_ports


@dataclass(frozen=True)
class Evaluation:
    samples: Samples
    ports: Sequence[Port]
    rows: Sequence[Sequence[Array]]
    """The outputs for each sample."""
    notes: Sequence[str]
    quantization: dict[str, Any] | None = None

    def by_name(self) -> dict[str, Array]:
        """An output whose shape differs between samples has an entry for each, as `NAME/SAMPLE`."""
        results: dict[str, Array] = {}
        names = [port.name for port in self.ports]
        for position, (name, column) in enumerate(zip(names, zip(*self.rows, strict=True), strict=True)):
            key = name if names.count(name) == 1 else str(position)
            if len({array.shape for array in column}) > 1:
                results |= {f"{key}/{index}": array for index, array in enumerate(column)}
            else:
                results[key] = np.stack(column) if self.samples.listed else column[0]
        return results


def evaluate(files: ModelFiles, target_name: str, options: Options, threads: int = 1) -> Evaluation:
    """Natively, in a simulator, on a board, or on the golden model. The options have `inputs`."""
    if not (options.quantize or options.stream or options.pixels or options.device) and _runs_here(target_name):
        return _in_session(files, target_name, options, threads)
    from nncore.driver.job import prepare
    from nncore.session.jobs import run_job
    from nncore.toolchain.device import check_device

    target = None if target_name == "golden" else hooks.find_target(target_name)
    if options.device:
        check_device(target)
    job = prepare(files, for_host(options), priced_for=None if target_name == "native" else target)
    job = replace(job, samples=job.streamed.sequences) if job.streamed else job
    rows = run_job(job, target, options, threads)
    return Evaluation(job.samples, output_ports(job.graph), rows, job.notes, job.sections.get("quantization"))


def _runs_here(target_name: str) -> bool:
    if target_name in hooks.RESERVED:
        return target_name == "native"
    return hooks.find_target(target_name).toolchain.runner is None


def _in_session(files: ModelFiles, target_name: str, options: Options, threads: int) -> Evaluation:
    data, options = options.inputs, replace(options, inputs=None)
    assert data is not None
    graph = _inputs_of(files, options)
    samples = read_samples(data, graph, options)
    shapes = {**options.shapes, **({} if options.bounds else bindings_of(graph, samples.each).shapes)}
    session = Session.with_options(files, target_name, threads, replace(options, shapes=shapes))
    rows = run_each(session.run, samples.each)
    notes = [*session.notes, *samples.notes, *([] if options.bounds else notes_on_samples(graph, samples.each[0]))]
    return Evaluation(samples, [Port(**port) for port in session.output_ports], rows, notes)


def _inputs_of(files: ModelFiles, options: Options) -> Graph:
    """The model's outline, which can be read but not imported."""
    cache, key = Cache(), key_of("inputs", model_key(files, options))
    record = cache.record(key)
    if record is None:
        from nncore.driver.host import describe_ports
        from nncore.driver.model import open_model

        graph = open_model(files, options)
        ports = input_ports(graph)
        record = {"ports": list(map(vars, ports)), "types": describe_ports(input_names(graph), graph.inputs)}
        cache.put_record(key, record)
    types = [
        Type.of(dtype_named(dtype), dims and [symbol(dim) if isinstance(dim, str) else dim for dim in dims])
        for _, dtype, dims in record["types"]
    ]
    return outline(zip((Port(**port) for port in record["ports"]), types, strict=True), None)
