"""All that a plugin may import."""

import pluggy

from nncore.ir import Graph, Node, Type, Value
from nncore.ops import Builder, Call, Conv, Map, MatMul, Pool, Reduce, Scalar, Window
from nncore.target import (
    Code,
    Context,
    Cost,
    Declined,
    Helper,
    Kernel,
    Layer,
    Platform,
    Runner,
    Signature,
    Target,
    Toolchain,
    TypeChecker,
)

hookimpl = pluggy.HookimplMarker("nncore")
