"""Turns float graphs that say where they are quantised into integer kernels. Importers and the quantiser share it."""

from nncore.integer import rules  # noqa: F401  (it registers its rules)
from nncore.integer.lowering import lower
from nncore.integer.marks import Dequantize, Grid, Quantize

__all__ = ["Dequantize", "Grid", "Quantize", "lower"]
