"""From a graph to C: simplify, choose kernels, plan memory, emit."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial

from nncore import transform
from nncore.emit.emitter import emit
from nncore.errors import Failure, OpenDimension
from nncore.ir import Graph
from nncore.ir.dims import round_up, symbols
from nncore.kernels.selection import Selector, choose
from nncore.plan import isolate, plan_levels, plan_memory, shrink, with_cheap_bands
from nncore.plan.offload import offloaded
from nncore.plan.pieces import Search
from nncore.target import Choice, Context, Goal, Layer, Leeway, Program, Schedule, Target
from nncore.target.program import Slicing
from nncore.transform.leeway import leeways
from nncore.transform.lengths.layout import laid_out_for_bounds
from nncore.transform.lengths.rules import with_known_sizes
from nncore.transform.ranges import Ranges

_CALLS_IN_A_SLICE = 3
"""At least. Shorter calls would fill a slice better, but each costs misses in a small code cache."""
_PROGRESS_BYTES = 256
"""More than the variables of a paused run take."""


@dataclass(frozen=True)
class CompileOptions:
    name: str = "net"
    goal: Goal = "speed"
    ram: int | None = None
    """The most bytes that the arena may take."""
    threads: int = 1
    binary_weights: bool = False
    keep_inputs: bool = False
    leeway: Leeway | None = None
    """For every convolution, in place of what its readers allow."""
    slice: int | None = None
    """In cycles. The program then pauses wherever it can, until `slicing.fit_slices` has timed it."""


def compile_graph(graph: Graph, target: Target, options: CompileOptions | None = None) -> Program:
    options = options or CompileOptions()
    lengths = graph.interface.lengths
    if not lengths and (open_names := symbols(dim for value in graph.inputs for dim in value.shape)):
        raise OpenDimension(open_names)
    options = replace(options, threads=max(options.threads, target.cores))
    selector, longest_call = Selector(), options.slice / _CALLS_IN_A_SLICE if options.slice else math.inf

    def prepare(goal: Goal) -> Graph:
        if not lengths:
            return transform.prepare(graph, target, goal)
        return laid_out_for_bounds(transform.prepare(with_known_sizes(graph), target, goal), target)

    def plan(prepared: Graph, search: Search = "long", *, goal: Goal, reorder: bool = True) -> Schedule:
        prepared = isolate(prepared)
        leeway = (lambda node: fixed) if (fixed := options.leeway) else leeways(prepared)
        context = Context(target, goal, options.threads > 1, Ranges(), leeway, longest_call=longest_call)
        choices = selector.select(prepared, context)
        return plan_memory(prepared, choices, target, options.threads, options.keep_inputs, reorder, search)

    if target.levels:
        schedule = _plan_over_levels(prepare(options.goal), target, options, selector)
        return emit(schedule, target, options.name, options.binary_weights, options.keep_inputs)
    schedule = plan(prepare(options.goal), goal=options.goal)
    reserved = _PROGRESS_BYTES if options.slice else 0
    room = None if options.ram is None else max(options.ram - reserved, 0) // target.alignment * target.alignment
    in_order = partial(plan, goal=options.goal, reorder=False)
    if (
        target.accelerator
        and not lengths
        and (helped := offloaded(schedule, target, in_order, room, options.goal == "ram"))
    ):
        schedule = helped
    elif options.goal == "ram" or (room is not None and schedule.arena_bytes > room):
        lean = schedule if options.goal == "ram" else plan(prepare("ram"), goal="ram")
        enough = None if options.goal == "ram" else room
        least = shrink(lean, partial(plan, goal="ram", reorder=False), enough)
        schedule = min(schedule, least, key=_arena_bytes)
    elif options.goal == "speed" and room is None and target.chip.scarce_ram and options.threads == 1:
        schedule = with_cheap_bands(schedule, in_order)
    if options.ram is not None and not options.slice and max(schedule.arena_bytes, 1) > (room or 0):
        raise Failure(_too_large(schedule, schedule.arena_bytes, target, options))
    return emit_schedule(schedule, target, options, Slicing(options.slice) if options.slice else None)


def emit_schedule(schedule: Schedule, target: Target, options: CompileOptions, slicing: Slicing | None) -> Program:
    program = emit(schedule, target, options.name, options.binary_weights, options.keep_inputs, slicing)
    if slicing and options.ram is not None and program.arena_bytes > options.ram:
        raise Failure(_too_large(schedule, program.arena_bytes, target, options))
    return program


def _plan_over_levels(graph: Graph, target: Target, options: CompileOptions, selector: Selector) -> Schedule:
    if options.ram is not None:
        target = target.configured({"l2": options.ram})
    graph = isolate(graph)
    context = Context(target, options.goal, bool(target.levels and target.levels.forks), Ranges())

    def generate(tile: Layer, whole: Layer) -> Choice:
        proven = {x: context.ranges(source) for x, source in zip(tile.inputs, whole.inputs, strict=True)}
        ranges = {x: (bounds[0].min(), bounds[1].max()) for x, bounds in proven.items() if bounds and bounds[0].size}
        return choose([tile], replace(context, ranges=ranges.get))

    return plan_levels(graph, lambda graph: selector.select(graph, context), generate, target, options.keep_inputs)


def _arena_bytes(schedule: Schedule) -> int:
    return schedule.arena_bytes


def _too_large(schedule: Schedule, nbytes: int, target: Target, options: CompileOptions) -> str:
    least = round_up(max(nbytes, 1), target.alignment)
    message = f"the model does not fit {options.ram} bytes of RAM; the least arena is {least} bytes"
    if not schedule.steps:
        return message
    node = schedule.steps[schedule.peak_step].choice.layer.node
    return f"{message}, with its peak at {node.origin or f'a {node.op.kind}'}"
