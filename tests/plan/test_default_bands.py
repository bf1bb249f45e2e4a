"""Bands are taken unasked only where they cost next to nothing."""

import numpy as np
from microcontroller_models import Network

from nncore import testing
from nncore.driver.compiler import CompileOptions, compile_graph
from nncore.ir.types import F32
from nncore.ops import Builder, Window
from nncore.target import COMPUTER, Target

WHOLE = 2**24
"""A budget that needs no bands."""


def bottleneck():
    n = Network()
    return n.end(n.conv(n.conv(n.start(36, 36, 4), 24, (3, 3)), 4, (1, 1)))


def test_a_wide_tensor_between_layers_is_never_whole():
    banded, whole = (testing.check(bottleneck(), "cortex-m0plus", ram=ram) for ram in (None, WHOLE))
    assert banded.arena_bytes < 0.55 * whole.arena_bytes
    assert banded.cycles < 1.02 * whole.cycles


def test_a_layer_whose_fastest_kernel_needs_it_whole_loses_no_time():
    usual, whole = (testing.check(bottleneck(), "cortex-m4", ram=ram) for ram in (None, WHOLE))
    assert usual.cycles < 1.02 * whole.cycles


def test_bands_that_cost_time_must_be_asked_for():
    b = Builder()
    wide = b.conv(b.input("x", F32, [1, 48, 1]), b.constant(np.ones((64, 1, 1), F32)), [Window()])
    graph = b.finish(b.conv(b.apply("abs", wide), b.constant(np.ones((1, 9, 64), F32)), [Window(9)]))
    usual, whole, least = (
        compile_graph(graph, Target("small"), options).arena_bytes
        for options in (CompileOptions(), CompileOptions(ram=WHOLE), CompileOptions(goal="ram"))
    )
    assert least < 0.6 * usual
    assert usual == whole


def test_a_computer_takes_none():
    assert len(compile_graph(bottleneck(), Target("roomy", chip=COMPUTER)).schedule.steps) == 2


def test_a_sum_over_bands_keeps_one_running_total():
    n = Network()
    graph = n.end(n.pool("add", n.conv(n.conv(n.start(24, 2, 4), 8, (3, 1)), 256, (1, 1))))
    total = 4 * 256
    assert testing.check(graph, "cortex-m4", optimize="ram").arena_bytes < 3.5 * total
