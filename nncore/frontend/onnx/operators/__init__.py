"""The operators of ONNX's default domain, by family. Importing a module registers its operators."""

from nncore.frontend.onnx.operators import arithmetic, convolution, pooling, products, shapes

__all__ = ["arithmetic", "convolution", "pooling", "products", "shapes"]
