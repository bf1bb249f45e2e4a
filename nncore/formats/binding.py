"""Fixes what a model leaves open: its dimensions, and the inputs whose values decide a shape.

An outline is a graph that has only a model's inputs. Samples are read against it, and it is narrowed at no cost, so
that the one import of the model has all its bindings.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence

from nncore.errors import NeedsValue, OpenDimension, UsageError
from nncore.formats.options import ImportOptions, bind_inputs
from nncore.formats.samples import input_names
from nncore.ir import Array, Bindings, Expr, Graph, Interface, Lengths, Port, Type
from nncore.ir.dims import symbol, symbols
from nncore.ops import bind
from nncore.user.ports import input_dims
from nncore.user.progress import progress


def outline(
    inputs: Iterable[tuple[Port, Type]], importer: Callable[[Bindings], Graph] | None, lengths: Lengths | None = None
) -> Graph:
    """The `lengths` are those of caches, which the inputs need not show."""
    graph, ports = Graph(), []
    for port, each in inputs:
        graph.add_input(each, port.name)
        ports.append(port)
    graph.interface = Interface(tuple(ports), reload=importer, is_outline=True, lengths=lengths)
    return graph


def narrow(graph: Graph, bindings: Bindings) -> Graph:
    """The outline of the model with more bound. A graph that was built by hand has its symbols replaced instead."""
    types, reload = _input_types(graph, bindings), graph.interface.reload
    if reload:
        ports = graph.interface.inputs or map(Port, types)
        lengths = graph.interface.lengths if graph.interface.is_outline else None
        return outline(zip(ports, types.values(), strict=True), lambda more: reload(bindings | more), lengths)
    pairs = (
        pair
        for x, new in zip(graph.inputs, types.values(), strict=True)
        for pair in zip(x.shape, new.shape, strict=True)
    )
    limited = {name: symbol(name, ends) for name, ends in bindings.lengths.items()}
    return bind(graph, limited | {str(old): new for old, new in pairs if isinstance(old, Expr)})


def _input_types(graph: Graph, bindings: Bindings) -> dict[str, Type]:
    declared = dict(zip(input_names(graph), (x.type for x in graph.inputs), strict=True))
    return bind_inputs(declared, ImportOptions(bindings))


def imported(graph: Graph) -> Graph:
    """The whole graph, if this is an outline. Some of its nodes may still wait: see `Interface.unresolved`."""
    if not graph.interface.is_outline:
        return graph
    assert graph.interface.reload is not None
    with progress("Reading the model"):
        return graph.interface.reload(Bindings())


def rebind(graph: Graph, bindings: Bindings) -> Graph:
    """Imports the model with more bound. Raises if a node still waits although every input's shape is fixed."""
    graph = imported(narrow(graph, bindings))
    if graph.interface.unresolved and all(x.type.is_fixed for x in graph.inputs):
        raise graph.interface.unresolved
    return graph


def is_fixed(graph: Graph) -> bool:
    waits = graph.interface.is_outline or graph.interface.unresolved
    return not waits and all(x.type.is_fixed for x in graph.inputs)


def bindings_of(graph: Graph, samples: Sequence[Sequence[Array]]) -> Bindings:
    """What samples of one shape say of a model."""
    columns = dict(zip(input_names(graph), zip(*samples, strict=True), strict=True))
    shapes = {name: column[0].shape for name, column in columns.items()}
    for name, bound in _input_types(graph, Bindings(shapes=shapes)).items():
        if bound.shape != shapes[name]:
            raise UsageError(f"the input {name!r} is {list(shapes[name])}, but the other inputs make it {bound}")
    return Bindings(shapes=shapes, samples=columns)


def fix_for_samples(graph: Graph, samples: Sequence[Sequence[Array]]) -> tuple[Graph, Sequence[str]]:
    """The graph for samples of one shape, and the inputs whose values it also had to fix."""
    if is_fixed(graph):
        return graph, ()
    fixed = rebind(graph, bindings_of(graph, samples))
    return fixed, fixed.interface.deciding


def fix(graph: Graph, samples: Sequence[Sequence[Array]] = ()) -> tuple[Graph, list[str]]:
    """The graph with nothing open, and notes for the user on what was assumed."""
    if is_fixed(graph):
        return graph, []
    if samples:
        fixed, deciding = fix_for_samples(graph, samples)
        notes = [f"the input {name!r} decides a shape, so it must keep its value in --inputs" for name in deciding]
        return fixed, [*notes_on_samples(graph, samples[0]), *notes]
    sizes, notes = single_batch(graph)
    try:
        return rebind(graph, Bindings(dims=sizes)), notes
    except NeedsValue as need:
        need.suggest_samples()
        raise


def notes_on_samples(graph: Graph, sample: Sequence[Array]) -> list[str]:
    return [
        f"the input {name!r} is open, and --inputs makes it {Type.of(x.dtype, array.shape)}"
        for name, x, array in zip(input_names(graph), graph.inputs, sample, strict=True)
        if not x.type.is_fixed
    ]


def single_batch(graph: Graph, settled: Iterable[str] = ()) -> tuple[Mapping[str, int], list[str]]:
    """1 for each open batch axis, and notes that say so. Raises if another is open that is not `settled`."""
    names = symbols(input_dims(graph)) - set(settled)
    batch = sorted(names & batch_names(graph))
    if others := names - set(batch):
        imported(graph)  # what no size can cure is told first
        raise OpenDimension(others)
    notes = [f"the batch axis {name!r} is open, and is taken as 1; --dim {name}=N changes that" for name in batch]
    return dict.fromkeys(batch, 1), notes


def batch_names(graph: Graph) -> set[str]:
    """Those that lead an input with more axes, and those that say what they are. `[T, batch, 8]` has only one."""
    found = set()
    for x in graph.inputs:
        named = {name for name in symbols(x.shape) if "batch" in name.lower()}
        found |= named or (symbols(x.shape[:1]) if x.rank > 1 else set())
    return found
