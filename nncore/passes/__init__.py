"""Rewrites that keep a graph's results, and the analyses behind them."""

from nncore.passes import cost, ranges
from nncore.passes.journal import Journal, Patch
from nncore.passes.rewriter import Editor, Rule, rule
from nncore.passes.stages import optimize, prepare

__all__ = ["Editor", "Journal", "Patch", "Rule", "cost", "optimize", "prepare", "ranges", "rule"]
