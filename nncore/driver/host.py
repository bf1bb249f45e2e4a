"""Compiles a model for this computer, into the cache."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from nncore.driver import hooks
from nncore.driver.compiler import CompileOptions, compile_graph
from nncore.driver.lengths import cached_lengths, has_lengths
from nncore.errors import UsageError
from nncore.formats.binding import batch_names, bindings_of, is_fixed, rebind
from nncore.formats.samples import input_names, output_names
from nncore.ir import Array, Graph, Growth, Value, symbol
from nncore.ir.dims import LARGEST, limited_symbols
from nncore.ir.lengths import name_of
from nncore.ops import AtLengths
from nncore.output.report.unbuilt import layer_name
from nncore.target import Target
from nncore.target.kernel import inner_layer
from nncore.toolchain.cache import Cache
from nncore.toolchain.harness import runner_of
from nncore.toolchain.host import cpu_features
from nncore.toolchain.library import build_library
from nncore.toolchain.loaded.model import LoadedModel, tensors_of
from nncore.toolchain.loaded.variant import load_variant
from nncore.user.ports import output_ports
from nncore.user.progress import progress

_IMAGE_SIZES = 3


def host_target(name: str | Target) -> Target:
    target = hooks.find_target(name)
    if target.toolchain.runner is not None:
        raise UsageError(f"this CPU cannot run {target.name}; `nncore run --target {target.name}` simulates it")
    runner_of(target)
    return target


def run_here(graph: Graph) -> LoadedModel:
    """A graph with nothing open, ready to run."""
    target, cache = host_target("native"), Cache()
    build = partial(compile_here, graph, target, 1, None, cache)
    variant = load_variant(build(), cache, again=build)
    ports = signature(graph, target, None)
    return LoadedModel.of(variant, tensors_of(ports["inputs"]), tensors_of(ports["outputs"]))


def signature(graph: Graph, target: Target, cc: str | None) -> dict[str, Any]:
    """What a session knows of a model before it compiles it, as JSON."""
    can_grow = graph.interface.capacities and graph.interface.reload
    return {
        "target": target.name,
        # A compiler's own flags may let it use anything that this CPU has.
        "features": sorted(cpu_features() if cc and " " in cc.strip() else target.toolchain.features),
        "inputs": describe_ports(input_names(graph), graph.inputs),
        "outputs": describe_ports(output_names(graph), graph.outputs),
        "output_ports": list(map(vars, output_ports(graph))),
        "fixed": is_fixed(graph) and not can_grow and not has_lengths(graph),
        "caches": list(cached_lengths(graph)),
        "open_axes": _open_axes(graph),
    }


def _open_axes(graph: Graph) -> dict[str, Any]:
    """Fixed shapes are faster, above all for images. So some axes stay open only once they have had so many sizes."""
    shapes = [x.type.dims or () for x in graph.inputs]
    stated = limited_symbols(dim for shape in shapes for dim in shape) | cached_lengths(graph)
    batch, axes = batch_names(graph) if all(x.type.dims is not None for x in graph.inputs) else set(), dict[str, Any]()
    for shape in [*shapes, tuple(map(symbol, cached_lengths(graph)))]:
        names = [name for dim in shape if (name := name_of(dim))]
        is_image = len(shape) > 3 and len(set(names) - batch) > 1
        for name in names:
            patience = 0 if name in stated else 1 if name in batch else _IMAGE_SIZES * is_image
            bound = stated[name][1] if name in stated and stated[name][1] < LARGEST else None
            axes[name] = {"patience": patience, "batch": name in batch, "bound": bound}
    return axes


def describe_ports(names: Sequence[str], values: Sequence[Value]) -> list[Any]:
    return [
        [name, x.dtype.name, x.type.dims and [dim if isinstance(dim, int) else str(dim) for dim in x.shape]]
        for name, x in zip(names, values, strict=False)
    ]


def bound_for(graph: Graph, sample: Sequence[Array], growth: Growth) -> Graph:
    """The model with nothing open, for inputs like `sample`."""
    takes_samples = graph.interface.reload and (growth.outgrown or graph.interface.sampled)
    if is_fixed(graph) and not takes_samples:
        return graph
    return rebind(graph, replace(bindings_of(graph, [sample]), growth=growth))


def needs_of(graph: Graph) -> dict[str, Any]:
    """What besides its inputs' shapes tells one compiled form of a model from another, as JSON."""
    return {
        "deciding": sorted(map(input_names(graph).index, graph.interface.deciding)) if graph.interface.reload else [],
        "capacities": list(graph.interface.capacities) if graph.interface.reload else [],
        "sampled": graph.interface.sampled,
    }


def compile_here(graph: Graph, target: Target, threads: int, cc: str | None, cache: Cache) -> dict[str, Any]:
    """Puts the library into the cache, and describes it as JSON."""
    with progress(f"Compiling for {target.name}"):
        program = compile_graph(graph, target, CompileOptions(threads=threads, binary_weights=True))
        library = build_library(program, cache, cc)
    steps, streaming = program.schedule.steps, graph.interface.streaming
    places = {variable: int(offset) for variable, offset in program.schedule.variables.items()}
    run_counter = places.pop(graph.interface.run_counter, None)
    lengths, caches = program.schedule.graph.interface.lengths, []
    described = lengths and {**lengths.to_json(), "offset": places.pop(lengths.variable)}
    for node in program.schedule.graph:
        if isinstance(node.op, AtLengths) and node.op.appends:
            variable, join = node.inputs[0].op.variable, inner_layer(node.op).node
            length, room = str(join.inputs[0].shape[join.op.axis]), variable.type
            caches.append([variable.name, length, join.op.axis, places.pop(variable), room.dtype.itemsize, room.fixed])
    return {
        **needs_of(graph),
        "lengths": described,
        "caches": caches,
        "library": library,
        "arena_bytes": program.arena_bytes,
        "state": [[variable.name, offset, variable.type.nbytes] for variable, offset in places.items()],
        "run_counter": run_counter,
        "ending": streaming and places[streaming.left],
        "layers": [[*layer_name(step), step.choice.kernel, step.choice.code.splits] for step in steps],
        "inputs": [[int(slot.offset), slot.type.dtype.name, slot.type.fixed] for slot in program.inputs],
        "outputs": [[int(slot.offset), slot.type.dtype.name, slot.type.fixed] for slot in program.outputs],
        "shapes": [
            [place, int(slot.shape_offset)]
            for place, slot in enumerate(program.outputs)
            if slot.shape_offset is not None
        ],
    }
