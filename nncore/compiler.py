"""From a graph to C: simplify, choose kernels, plan memory, emit."""

from __future__ import annotations

from dataclasses import dataclass

from nncore import passes
from nncore.codegen.emitter import emit
from nncore.codegen.selection import select_kernels
from nncore.errors import Failure, OpenDimension
from nncore.ir import Graph
from nncore.ir.dims import symbols
from nncore.plan import isolate, plan_memory
from nncore.target import Context, Goal, Program, Schedule, Target


@dataclass(frozen=True)
class CompileOptions:
    name: str = "net"
    goal: Goal = "speed"
    ram: int | None = None
    """The most bytes that the arena may take."""
    threads: int = 1
    binary_weights: bool = False
    keep_inputs: bool = False


def compile_graph(graph: Graph, target: Target, options: CompileOptions | None = None) -> Program:
    options = options or CompileOptions()
    if open_names := symbols(dim for value in graph.inputs for dim in value.shape):
        raise OpenDimension(open_names)
    schedule = _schedule(passes.prepare(graph, target, options.goal), target, options)
    if options.ram is not None and schedule.arena_bytes > options.ram:
        raise Failure(f"the least arena is {schedule.arena_bytes} bytes")
    return emit(schedule, target, options.name, options.binary_weights, options.keep_inputs)


def _schedule(graph: Graph, target: Target, options: CompileOptions) -> Schedule:
    graph = isolate(graph)
    choices = select_kernels(graph, Context(target, options.goal, options.threads > 1))
    return plan_memory(graph, choices, target, options.threads, options.keep_inputs)
