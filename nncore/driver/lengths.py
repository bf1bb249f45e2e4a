"""Imports a model so that some of its dimensions stay open."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from nncore.errors import CannotStayOpen, OpenDimension, RunError, Unsupported, UsageError
from nncore.formats.binding import batch_names, imported, narrow
from nncore.formats.samples import input_names
from nncore.ir import Array, Bindings, Condition, Dim, Graph, Growth, Length, Lengths, symbol
from nncore.ir.dims import LARGEST, bounds, limited_symbols, substitute, symbols
from nncore.ir.lengths import name_of, sizes_in
from nncore.ops import Append, Extent
from nncore.ops.base import dims_in
from nncore.ops.control import nodes_within
from nncore.transform.lengths.conditions import equal_sizes, with_conditions
from nncore.user.ports import input_dims

Sample = Sequence[Array]


def cached_lengths(graph: Graph) -> dict[str, tuple[int, int]]:
    """The limits of those that count the rows of a cache. An outline says so in its interface."""
    known = graph.interface.lengths.growing if graph.interface.lengths else []
    held = limited_symbols(node.op.held for node in graph if isinstance(node.op, Append))
    return {each.name: (each.least, each.most) for each in known} | held


def has_lengths(graph: Graph) -> bool:
    return bool(limited_symbols(input_dims(graph)) or cached_lengths(graph))


def keep_open(graph: Graph, samples: Sequence[Sample] = ()) -> tuple[Graph, list[str]]:
    """The graph with nothing open but the lengths that the user has bounded, and notes on what was assumed."""
    asked = limited_symbols(input_dims(graph)) | cached_lengths(graph)
    if unbounded := [name for name, (_, most) in asked.items() if most == LARGEST]:
        raise UsageError(
            f"the state grows with every run; give the most that it may hold with --dim {unbounded[0]}=..N"
        )
    others = symbols(input_dims(graph)) - asked.keys()
    sizes = _following(graph, {name for name in others if "batch" not in name.lower()}, asked)
    notes = [f"the axis {name!r} is taken as {size}" for name, size in sizes.items()]
    sampled = sizes_in([x.type.dims for x in graph.inputs], [x.shape for x in samples[0]]) if samples else {}
    for name in sorted(others - sizes.keys()):
        if name not in sampled and name not in batch_names(graph):
            raise OpenDimension(others - sizes.keys() - batch_names(graph))
        sizes[name] = sampled.get(name, 1)
        notes.append(f"the axis {name!r} is open, and is taken as {sizes[name]}; --dim {name}=N changes that")
    graph = _with_lengths(graph, sizes, asked, samples)
    lengths = graph.interface.lengths
    assert lengths
    for each in lengths.stated:
        if each.most < asked[each.name][1] and (reason := _excess(lengths, each)):
            raise UsageError(f"{reason}; give --dim {each.name}=..{each.most}")
        if each.least > 1:
            notes.append(f"{each.name!r} must be at least {each.least}")
    _check_samples(lengths, samples)
    return graph, notes + [f"{each.text}, or else the run stops with an error" for each in _open_conditions(lengths)]


def open_for(
    graph: Graph, sample: Sample, held: Mapping[str, int], limits: Mapping[str, tuple[int, int]], growth: Growth
) -> Graph:
    """For a session: the model for inputs like `sample`, of which the dimensions in `limits` stay open."""
    real = sizes_in([x.type.dims for x in graph.inputs], [x.shape for x in sample]) | dict(held)
    sizes: dict[str, Dim] = {name: size for name, size in real.items() if name not in limits}
    if len(limits) > 1:
        following = _following(graph, limits.keys() - held.keys(), limits)
        sizes |= {name: dim for name, dim in following.items() if substitute(dim, real) == real[name]}
    limits = {name: ends for name, ends in limits.items() if name not in sizes}
    opened = _with_lengths(graph, sizes, limits, [sample], growth)
    lengths = opened.interface.lengths
    assert lengths
    # A table of positions ends the lengths, and below that the shapes are simpler.
    lower = {
        each.name: (limits[each.name][0], each.most)
        for each in lengths.stated
        if each.least < each.most < limits[each.name][1] and _excess(lengths, each)
    }
    # An exporter may name an axis that has only one size, such as a convolution's channels.
    pinned = {each.name: each.most for each in lengths.stated if each.least == each.most < limits[each.name][1]}
    pinned = {name: size for name, size in pinned.items() if real[name] == size and name not in held}
    if pinned and len(pinned) == len(limits):
        raise CannotStayOpen("the model takes one size", pinned)
    if not lower and not pinned:
        return opened
    sizes = {name: substitute(size, pinned) for name, size in sizes.items()} | pinned
    limits = {name: ends for name, ends in (limits | lower).items() if name not in pinned}
    return _with_lengths(graph, sizes, limits, [sample], growth)


def _with_lengths(
    graph: Graph,
    sizes: Mapping[str, Dim],
    limits: Mapping[str, tuple[int, int]],
    samples: Sequence[Sample],
    growth: Growth | None = None,
) -> Graph:
    limited = {name: symbol(name, ends) for name, ends in limits.items()}
    bindings = Bindings(
        {name: substitute(size, limited) for name, size in sizes.items()}, lengths=limits, growth=growth
    )
    if samples:
        columns = dict(zip(input_names(graph), zip(*samples, strict=True), strict=True))
        unranked = {
            name: columns[name][0].shape for name, x in zip(columns, graph.inputs, strict=True) if x.type.dims is None
        }
        bindings = replace(bindings, shapes=unranked, samples=columns)
    graph = imported(narrow(graph, bindings))
    if graph.interface.unresolved:
        raise graph.interface.unresolved
    graph.interface = replace(graph.interface, lengths=with_conditions(graph, _lengths_of(graph)))
    return graph


def _lengths_of(graph: Graph) -> Lengths:
    steps = {str(node.op.held): node.inputs[0].shape[node.op.axis] for node in graph if isinstance(node.op, Append)}
    limits = limited_symbols(dims_in(graph))
    shapes = tuple(x.shape for x in graph.inputs)
    given = dict.fromkeys(name for shape in shapes for dim in shape if (name := name_of(dim)) and name not in steps)
    decided = [node.op.name for node in graph if isinstance(node.op, Extent)]
    each = [Length(name, *limits.get(name, (0, LARGEST)), steps.get(name, 0)) for name in (*given, *steps, *decided)]
    identifiers = [length.identifier.upper() for length in each if not length.follows_data]
    if len(set(identifiers)) < len(identifiers):
        raise Unsupported(f"the lengths {', '.join(map(repr, [*given, *steps]))} would share a name in C; rename one")
    return Lengths(tuple(each), inputs=shapes)


def _following(graph: Graph, names: Collection[str], lengths: Collection[str]) -> dict[str, Dim]:
    """Those of `names` that the model needs to equal others among the `lengths`.

    Beside a cache, an axis that is named for the past or the total is a mask's, over the old rows and the new.
    """
    found: dict[str, Dim] = {}
    if not names:
        return found
    whole = imported(graph)
    for node in nodes_within(whole):
        with contextlib.suppress(Unsupported):  # a rank may not be known yet
            for pair in equal_sizes(node):
                a, b = (substitute(dim, found) for dim in pair)
                for name, dim in (name_of(b), a), (name_of(a), b):
                    if name and name in names and set() < symbols([dim]) <= set(lengths) - {name}:
                        found = {old: substitute(size, {name: dim}) for old, size in found.items()} | {name: dim}
                        break
    totals = {node.output.shape[node.op.axis] for node in whole if isinstance(node.op, Append)}
    if len(totals) == 1:
        total = substitute(totals.pop(), found)
        masks = set(names) - found.keys() - symbols([total, *found.values()])
        found |= {name: total for name in masks if re.search("past|total", name)}
    return found


def _excess(lengths: Lengths, length: Length) -> str | None:
    """Why the length ends where it does, if no greater one would do either."""
    above = (lengths.unmet({length.name: length.most + more}) for more in (1, 2, 3, 5, 8, 64, 256, 1024))
    reasons = list(itertools.takewhile(bool, above))
    return reasons[0] if len(reasons) == 8 else None


def _open_conditions(lengths: Lengths) -> list[Condition]:
    """Those that the range of each length does not settle."""
    ranges = {each.name: symbol(each.name, (each.least, each.most)) for each in lengths.stated}
    stated = (each for each in lengths.conditions if symbols([each.margin]) <= ranges.keys())
    return [each for each in stated if not all(map(each.holds, bounds(substitute(each.margin, ranges))))][:3]


def _check_samples(lengths: Lengths, samples: Sequence[Sample]) -> None:
    held: dict[str, int] = {}
    for index, sample in enumerate(samples):
        try:
            held = lengths.held_after(lengths.sizes_for([x.shape for x in sample], held))
        except RunError as error:
            raise UsageError(f"sample {index} of --inputs does not suit the model: {error}") from None
