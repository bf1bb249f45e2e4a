"""Deeploy's dialect. Importing a module registers its operators."""

from nncore.frontend.onnx.deeploy import liberties, operators

__all__ = ["liberties", "operators"]
