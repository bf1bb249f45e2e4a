"""Groups nodes into layers, and picks the kernel for each."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from nncore.errors import Error, Unsupported
from nncore.ir import Graph, Node, Value
from nncore.kernels import banded, copies, float_dense, fourier, lengths, plain, rows, sorting, vector
from nncore.kernels.prices import priced_contexts
from nncore.ops import Admit, AtLengths, Branch, Constant, Conv, History, Map, MatMul, ReadState, Repeat, WriteState
from nncore.target import Choice, Code, Context, Declined, Kernel, Layer, Target
from nncore.target.kernel import chain_from

_TUNED = (float_dense.KERNEL, rows.CHANNEL_SUMS, rows.SMALL_POOL, *vector.KERNELS)
_CORE = (*_TUNED, *copies.KERNELS, *fourier.KERNELS, rows.KERNEL, sorting.KERNEL, plain.CUMULATE, plain.LOOP_NEST)


class Selector:
    """Generates the code of equal layers once, however many graphs it is given."""

    def __init__(self) -> None:
        self._known: dict[Hashable, list[tuple[Context, Choice]]] = {}

    def select(self, graph: Graph, context: Context) -> dict[Node, Choice]:
        """The choice for every layer, in bodies too, under that layer's last node. Sources of data have none."""
        choices: dict[Node, Choice] = {}
        taken: set[Node] = set()
        for group in rows.find_groups(graph, context.target):
            if not any(_target_takes(node, context) for node in group):
                choices[group[-1]] = self._choice(group, context, whole=True)
                taken.update(group)
        # Where two layers meet in one map, the later takes it, and so the order of the layers stands.
        nodes = [node for node in reversed(graph) if not isinstance(node.op, Map | Constant | ReadState)]
        contexts = self._priced(graph, context, list(choices.values())) if context.target.chip.scarce_ram else {}
        products = _products_so_far(graph) if context.goal == "ram" else {}
        for node in nodes + [node for node in graph if isinstance(node.op, Map)]:
            if node in taken:
                continue
            if isinstance(node.op, Repeat | Branch | WriteState | History):
                choices[node] = Choice(Layer((node,)), node.op.kind, Code(""))
                for body in node.op.bodies:
                    choices |= self.select(body, context)
                continue
            try:
                if isinstance(node.op, Admit | AtLengths):
                    choice = lengths.choice_for(node, context, self.select)
                else:
                    chain = chain_from(node, taken)
                    if context.goal == "ram" and isinstance(node.op, Map):
                        # A chain runs where it ends, so the terms of a sum over bands would all wait for the last.
                        chain = tuple(each for each in chain if products[each] == products[node])
                    choice = self._choice(chain, contexts.get(node, context))
            except Error as error:
                raise error.within(node.origin) from None
            choices[choice.layer.nodes[-1]] = choice
            taken.update(choice.layer.nodes)
        return choices

    def _priced(self, graph: Graph, context: Context, chosen: Sequence[Choice]) -> dict[Node, Context]:
        layers = [choice.layer for choice in chosen]
        taken = {node for layer in layers for node in layer.nodes}
        for node in graph:
            if node not in taken and not isinstance(node.op, Constant):
                layers.append(Layer(chain_from(node, taken)))
                taken.update(layers[-1].nodes)

        def scratch(layer: Layer, context: Context) -> int:
            try:
                return self._choice(layer.nodes, context).code.scratch
            except Error as error:
                raise error.within(layer.node.origin) from None

        return priced_contexts(graph, layers, context, scratch)

    def _choice(self, chain: tuple[Node, ...], context: Context, whole: bool = False) -> Choice:
        results = [node.output for node in chain[:-1]]
        operands = [x for node in chain for x in node.inputs]

        def facts(x: Value) -> Hashable:
            if x in results:
                return results.index(x)
            if isinstance(x.op, Constant):
                return x.op
            ranges = tuple((bound.shape, bound.tobytes()) for bound in map(np.asarray, context.ranges(x) or ()))
            return x.type, ranges, operands.index(x)  # code may read a repeated tensor through its first slot alone

        setting = context.target, context.goal, context.threaded, context.leeway(chain[0]), context.byte_price, whole
        known = self._known.setdefault(
            (setting, context.open_rows, *((node.op, *map(facts, node.inputs)) for node in chain)), []
        )
        choice = next((each for earlier, each in known if _still_best(each, earlier, context)), None)
        if choice is None:
            layers = [Layer(chain[:length]) for length in range(len(chain), 0, -1)]
            choice = rows.choose_for_group(layers[0], context) if whole else choose(layers, context)
            known.append((context, choice))
        return replace(choice, layer=Layer(chain[: len(choice.layer.nodes)]))


def _products_so_far(graph: Graph) -> dict[Node, int]:
    counts = itertools.accumulate(int(isinstance(node.op, Conv | MatMul)) for node in graph)
    return dict(zip(graph, counts, strict=True))


def _still_best(choice: Choice, earlier: Context, now: Context) -> bool:
    """Dearer RAM changes no choice whose own scratch is still free."""
    if (now.spare_ram, now.ram_price) == (earlier.spare_ram, earlier.ram_price):
        return True
    return choice.code.scratch <= now.spare_ram <= earlier.spare_ram and now.ram_price >= earlier.ram_price


def _target_takes(node: Node, context: Context) -> bool:
    """A plugin's kernel has the first say, also on a node that the core would join to others."""
    return any(
        isinstance(node.op, kernel.ops) and not isinstance(kernel.generate(Layer((node,)), context), Declined)
        for kernel in _own_kernels(context.target)
    )


def _own_kernels(target: Target) -> tuple[Kernel, ...]:
    return (target.accelerator.kernel, *target.kernels) if target.accelerator else tuple(target.kernels)


def choose(layers: Sequence[Layer], context: Context) -> Choice:
    """The first kernel that takes one of these layers, which share their first node, with the first that it takes."""
    node, kernels = layers[0].node, (banded.KERNEL, *_own_kernels(context.target), *_CORE)
    if node.outputs and not any(value.type.size for value in node.outputs):
        return Choice(layers[0], "nothing", Code(""))
    if not all(value.type.size for value in node.inputs):
        kernels = _CORE[len(_TUNED) :]  # tuned kernels need not think of empty operands
    declined: list[tuple[str, str]] = []
    for kernel in kernels:
        if isinstance(node.op, kernel.ops):
            for layer in layers:
                code = kernel.generate(layer, context)
                if not isinstance(code, Declined):
                    return Choice(layer, kernel.name, code, tuple(declined))
                reason = code.reason
            if kernel is not banded.KERNEL:  # it comes first as it skips most of the work, and few layers are its kind
                declined.append((kernel.name, reason))
    reasons = "".join(f"; {name}: {reason}" for name, reason in declined)
    raise Unsupported(f"{context.target.name} has no kernel for {node.op}{reasons}")
