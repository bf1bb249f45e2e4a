"""Random ONNX models: float, in QDQ form, and with the integer operators."""

import contextlib
import math

import numpy as np
from differential.growing import CHANNELS, Doubt, Grower
from onnx import defs, helper, numpy_helper, shape_inference
from support.onnx_models import runtime_runs
from support.tflite_cases import BOOL, F32, I8, I32, I64, U8
from support.tflite_models import Tensor

OPSET = 22
MOVERS = set(
    """Abs Clip Concat DepthToSpace Expand Flatten Gather GatherElements GlobalMaxPool Identity Max MaxPool Min Neg Pad
    ReduceMax ReduceMin Relu Reshape Slice SpaceToDepth Split Squeeze Tile Transpose Trilu Unsqueeze Where""".split()  # noqa: SIM905
)
SUMS = {"Add", "Sub", "Mul", "Conv", "ConvTranspose", "Gemm", "MatMul", "ReduceSum", "CumSum", "ScatterElements"}
JUMPS = {"ArgMax", "ArgMin", "Cast", "Ceil", "Equal", "Floor", "Greater", "Less", "Round", "Sign", "TopK"}
LAYERS = (
    *["conv", "depthwise", "pointwise", "residual", "pool"] * 3,
    *["bottleneck", "activation", "batch_norm", "pad", "inception", "integer_conv", "conv_transpose"],
)
VIEWS = "transpose", "reshape", "slice", "split", "concat", "pad", "expand", "gather", "blocks"


def code_of(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def port(x):
    return helper.make_tensor_value_info(x.name, code_of(x.dtype), x.shape)


class OnnxGrower(Grower):
    """In a quantised model, `grid` is the stored type, and most results pass through a quantiser and back."""

    MOVES = {  # noqa: RUF012
        "stack": (*LAYERS, *LAYERS, *VIEWS[:5], "excite", "resize", "head", "binary", "norm", "softmax", "reduce"),
        "funnel": (*LAYERS, "resize", "excite"),
        "sequence": (*LAYERS, "binary", "cumulate", "recurrent"),
        "odd": (
            *VIEWS * 2,
            *["binary", "activation", "dense", "reduce"] * 4,
            *["cast", "choose", "matmul", "softmax", "norm", "conv", "pool", "branch", "loop"] * 2,
            *["scan", "recurrent", "attention", "rank", "cumulate", "scatter", "integer_dense", "triangle", "jump"],
        ),
    }
    time_axis = 2

    def __init__(self, recipes, rounding=None):
        self.nodes, self.constants, self.count, self.stored = [], [], 0, {}
        super().__init__(recipes)
        graph = helper.make_graph(self.nodes, "grown", *(map(port, side) for side in (self.inputs, self.outputs)))
        graph.initializer.extend(self.constants)
        model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", OPSET)])
        self.data = model.SerializeToString()

    def answers(self, samples):
        return runtime_runs(self.data, samples)

    def named(self, dtype, shape, **fields):
        self.count += 1
        return Tensor(dtype, tuple(map(int, shape)), name=f"v{self.count}", **fields)

    def input(self, dtype, shape, **fields):
        self.inputs.append(self.named(dtype, shape, **fields))
        return self.inputs[-1]

    def const(self, values, dtype=I64, doubt=Doubt.NONE):
        array = np.asarray(values, dtype)
        x = self.named(dtype, array.shape, data=array)
        self.constants.append(numpy_helper.from_array(array, x.name))
        self.doubts[x] = doubt
        return x

    def op(self, name, *inputs, results=1, **attributes):
        given, outputs = [x for x in inputs if x], [self.named(F32, ()) for _ in range(results)]
        node = helper.make_node(name, [x.name if x else "" for x in inputs], [y.name for y in outputs], **attributes)
        known = {x.name: numpy_helper.from_array(x.data) for x in given if x.data is not None and x.data.size < 12}
        types = {x.name: port(x).type for x in given}
        inferred = shape_inference.infer_node_outputs(defs.get_schema(name, OPSET), node, types, known)
        for y in outputs:
            y.dtype = helper.tensor_dtype_to_np_dtype(inferred[y.name].tensor_type.elem_type).name
            y.shape = tuple(dim.dim_value for dim in inferred[y.name].tensor_type.shape.dim)
            self.doubts[y] = self.doubt_after(name, self.doubt(*given), y)
        self.nodes.append(node)
        return outputs if results > 1 else outputs[0]

    def doubt_after(self, name, doubt, y):
        if doubt >= Doubt.STEP or (name in JUMPS and doubt == Doubt.ROUNDING):
            return Doubt.ANY
        if name in MOVERS or name in JUMPS or y.dtype != F32:
            return doubt
        return Doubt.SPENT if name in SUMS and doubt == Doubt.NONE else Doubt.ROUNDING

    def start(self):
        self.grid, self.dyadic = self.pick(None, None, I8, I8, U8), self.chance(0.7)
        batch, space, channels = self.image()
        shape = self.odd_shape() if self.style == "odd" else [batch, channels, *space[: 1 + (space[1] > 1)]]
        if self.style == "odd" and self.chance(0.25):
            self.grid = None
            return self.input(self.pick(I32, I64), shape)
        if self.grid and self.chance(0.6):
            scale, zero = self.levels()
            return self.dequantized(self.input(self.grid, shape, scale=scale, zero=zero))
        return self.settled(self.input(F32, shape))

    def exported(self, y):
        y = self.stored[y] if y in self.stored and self.chance(0.7) else y
        return self.op("Identity", y) if y in self.outputs else y

    def levels(self):
        """With scales that are powers of two, float arithmetic is exact and meets many ties."""
        scale = 2.0 ** -self.size(*(2, 9) if self.harsh else (4, 6)) * (
            1 if self.dyadic else self.rng.uniform(0.7, 1.4)
        )
        return scale, self.pick(0, -128, self.size(-40, 40), self.size(-40, 40)) + 128 * (self.grid == U8)

    def marks(self, x):
        return self.const(x.scale, F32), self.const(x.zero, x.dtype)

    def dequantized(self, stored, **attributes):
        x = self.op("DequantizeLinear", stored, *self.marks(stored), **attributes)
        self.doubts[x] = max(self.doubt(stored), Doubt.NONE if self.dyadic else Doubt.ROUNDING)
        self.stored[x], x.scale = stored, stored.scale
        return x

    def settled(self, y, like=None):
        """The result of a layer, on the grid if the model has one."""
        if not self.grid or y.dtype != F32 or self.chance(0.05):
            return y
        scale, zero = (like.scale, self.stored[like].zero) if like in self.stored and self.flag() else self.levels()
        stored = self.op("QuantizeLinear", y, self.const(scale, F32), self.const(zero, self.grid))
        stored.scale, stored.zero = scale, zero
        exact = self.doubt(y) <= Doubt.SPENT and self.dyadic
        self.doubts[stored] = Doubt.NONE if exact else Doubt.STEP if self.doubt(y) < Doubt.STEP else Doubt.ANY
        if self.doubts[stored] == Doubt.STEP and not self.nested and self.style not in ("sequence", "funnel"):
            self.outputs.append(stored)
        return self.dequantized(stored)

    def stored_weights(self, shape, axis, depth, dtype=I8):
        count = self.pick((), (shape[axis],))
        scale = 2.0 ** -(self.rng.integers(5, 7, count) + depth.bit_length() // 2)
        # Without VNNI, ONNX Runtime's sums of two products saturate unless the weights keep to 7 bits.
        values = self.pruned(self.rng.integers(-64, 64, shape), axis) + 128 * (dtype == U8)
        w = self.const(values, dtype)
        w.scale = scale * (1 if self.dyadic else self.rng.uniform(0.7, 1.4, count))
        w.zero = np.full(count, self.pick(self.size(120, 136), self.size(0, 255), 64, 128) if dtype == U8 else 0)
        return w

    def weights(self, x, shape, axis=0, channels=None):
        """And a bias."""
        depth, channels = math.prod(shape) // shape[axis], channels or shape[axis]
        if not self.grid:
            w = self.const(self.pruned(self.rng.normal(0, depth**-0.5, shape), axis), F32, Doubt.ROUNDING)
            if self.chance(0.15):
                w = self.op("Cast", self.const(w.data, "float16"), to=code_of(F32))
                self.doubts[w] = Doubt.ROUNDING
            return w, self.partner(x, [channels], fixed=True) if self.chance(0.8) else None
        w = self.stored_weights(shape, axis, depth, self.pick(I8, I8, self.grid))
        if x not in self.stored or channels != shape[axis] or self.chance(0.2):
            return self.dequantized(w, axis=axis), None
        bias = self.const(self.rng.integers(-3000, 3000, channels), I32)
        bias.scale, bias.zero = np.float32(w.scale) * np.float32(x.scale), w.zero * 0
        return self.dequantized(w, axis=axis), self.dequantized(bias, axis=0)

    def partner(self, x, shape=None, fixed=False):
        """An earlier tensor of the same type, a new input or a constant."""
        shape = x.shape if shape is None else tuple(shape)
        earlier = [
            y for y in self.values if (y.dtype, y.shape) == (x.dtype, shape) and (y is not x or self.chance(0.2))
        ]
        if not fixed and earlier and self.chance(0.8):
            return self.pick(*earlier)
        if not fixed and self.may_add_input() and self.chance(0.4):
            return self.settled(self.input(x.dtype, shape))
        y = self.const(self.rng.integers(-16, 17, shape) / (8 if x.dtype == F32 else 1), x.dtype)
        return y if fixed or self.flag() else self.settled(y)

    def activated(self, y, like=None):
        kind = self.pick(None, None, "Relu", "Relu", "Clip")
        bounds = [self.const(bound, F32) for bound in self.pick((0, 6), (-1, 1))] if kind == "Clip" else []
        return self.settled(self.op(kind, y, *bounds) if kind else y, like)

    def is_image(self, x):
        return x.dtype == F32 and 3 <= len(x.shape) <= 5

    def geometry(self, x, keep=False, sizes=None):
        drawn, strides, dilations = self.window(x.shape[2:], keep)
        sizes, strides = sizes or drawn, [1] * len(drawn) if keep else strides
        reaches = [(k - 1) * d for k, d in zip(sizes, dilations, strict=True)]
        pads = [n // 2 for n in reaches] + [n - n // 2 for n in reaches]
        if not keep:
            pads = self.pick(pads, pads, [0] * len(pads), [self.size(0, k - 1) for k in sizes * 2])
        return {"kernel_shape": sizes, "strides": strides, "dilations": dilations, "pads": pads}

    def conv(self, x, outputs=None, groups=None, **geometry):
        if not self.is_image(x) or (x.shape[1] > 300 and not groups):
            return None
        groups = groups or self.pick(1, 1, 1, 1, 2 - x.shape[1] % 2)
        fields, outputs = self.geometry(x, **geometry), outputs or self.pick(*CHANNELS[:14]) * groups
        w, bias = self.weights(x, [outputs, x.shape[1] // groups, *fields["kernel_shape"]])
        return self.activated(self.op("Conv", x, w, bias, group=groups, **fields))

    def depthwise(self, x):
        return self.conv(x, x.shape[1] * self.pick(1, 1, 1, 1, 2, 3), x.shape[1]) if self.is_image(x) else None

    def pointwise(self, x, outputs=None):
        return self.conv(x, outputs or self.pick(*CHANNELS), 1, keep=True, sizes=[1] * (len(x.shape) - 2))

    def residual(self, x):
        y = self.conv(x, groups=1, keep=True)
        return y and self.activated(self.op("Add", *[self.conv(y, x.shape[1], 1, keep=True), x][:: self.pick(1, -1)]))

    def bottleneck(self, x):
        y = self.pointwise(x)
        y = y and self.pointwise(self.conv(y, y.shape[1], y.shape[1], keep=True), x.shape[1])
        return y and self.settled(self.op("Add", x, y))

    def inception(self, x):
        y = self.conv(x, keep=True)
        return y and self.settled(self.op("Concat", y, self.pick(x, self.pointwise(x)), axis=1), y)

    def excite(self, x):
        gate = self.pointwise(self.settled(self.op("GlobalAveragePool", x)), x.shape[1]) if self.is_image(x) else None
        return gate and self.settled(
            self.op("Mul", x, self.settled(self.op(self.pick("Sigmoid", "HardSigmoid"), gate)))
        )

    def head(self, x):
        if not self.is_image(x):
            return self.dense(x)
        y = self.settled(self.op(self.pick("GlobalAveragePool", "GlobalMaxPool"), x), x) if self.flag() else x
        return self.dense(self.settled(self.op("Flatten", y), y))

    def conv_transpose(self, x):
        if not self.is_image(x) or x.shape[1] > 64:
            return None
        fields, groups = self.geometry(x), self.pick(1, 1, x.shape[1])
        fields["pads"], each = [pad // 2 for pad in fields["pads"]], self.pick(*CHANNELS[:9]) if groups == 1 else 1
        w, bias = self.weights(x, [x.shape[1], each, *fields["kernel_shape"]], 1, each * groups)
        return self.activated(self.op("ConvTranspose", x, w, bias, group=groups, **fields))

    def pool(self, x):
        if not self.is_image(x):
            return None
        fields, name = self.geometry(x), self.pick("MaxPool", "AveragePool")
        fields["pads"] = [min(pad, k - 1) for pad, k in zip(fields["pads"], fields["kernel_shape"] * 2, strict=True)]
        if name == "AveragePool":
            fields |= {"count_include_pad": self.size(0, 1), "dilations": None}
        return self.settled(self.op(name, x, ceil_mode=self.pick(0, 0, 1), **fields), x)

    def resize(self, x):
        if not self.is_image(x) or len(x.shape) != 4:
            return None
        scales, mode = self.const([1, 1, self.pick(2, 2, 1), self.pick(2, 2, 3)], F32), self.pick("nearest", "linear")
        corners = self.pick("half_pixel", "asymmetric")
        y = self.op("Resize", x, None, scales, mode=mode, coordinate_transformation_mode=corners, nearest_mode="floor")
        self.doubts[y] = self.doubt(x) if mode == "nearest" and self.doubt(x) < Doubt.STEP else self.doubt(y)
        return self.settled(y, x)

    def batch_norm(self, x):
        if not self.is_image(x):
            return None
        gain, shift, mean = (self.partner(x, [x.shape[1]], fixed=True) for _ in range(3))
        variance = self.const(self.rng.uniform(0.5, 2, x.shape[1]), F32)
        return self.activated(self.op("BatchNormalization", x, gain, shift, mean, variance))

    def integer_product(self, x, name, shape, axis, **fields):
        x = self.stored[x]
        w = self.stored_weights(shape, axis, math.prod(shape) // shape[axis], self.pick(I8, x.dtype))
        y = Tensor(x.dtype, (), *self.levels())
        bias = [self.const(self.rng.integers(-3000, 3000, shape[0]), I32)] if fields and self.flag() else []
        stored = self.op(name, x, *self.marks(x), w, *self.marks(w), *self.marks(y), *bias, **fields)
        stored.scale, stored.zero = y.scale, y.zero
        return self.dequantized(stored)

    def integer_conv(self, x):
        if x not in self.stored or not self.is_image(x) or x.shape[1] > 100:
            return None
        fields, groups = self.geometry(x), self.pick(1, 1, x.shape[1])
        shape = [groups if groups > 1 else self.pick(*CHANNELS[:14]), x.shape[1] // groups, *fields["kernel_shape"]]
        return self.integer_product(x, "QLinearConv", shape, 0, group=groups, **fields)

    def integer_dense(self, x):
        if x not in self.stored or len(x.shape) < 2:
            return None
        shape, stored = [x.shape[-1], self.pick(*CHANNELS)], self.stored[x]
        if self.chance(0.7):
            return self.integer_product(x, "QLinearMatMul", shape, 1)
        return self.op("MatMulInteger", stored, self.stored_weights(shape, 1, 1), self.marks(stored)[1])

    def dense(self, x, outputs=None):
        if x.dtype != F32 or not x.shape or x.shape[-1] > 3000:
            return None
        outputs = outputs or self.pick(*CHANNELS)
        if len(x.shape) == 2 and self.flag():
            return self.activated(self.op("Gemm", x, *self.weights(x, [outputs, x.shape[1]]), transB=1))
        w, bias = self.weights(x, [x.shape[-1], outputs], 1)
        y = self.op("MatMul", x, w)
        return self.activated(self.op("Add", y, bias) if bias else y)

    def swapped(self, x):
        rank = len(x.shape)
        return self.op("Transpose", x, perm=[*range(rank - 2), rank - 1, rank - 2])

    def matmul(self, x):
        if len(x.shape) < 2:
            return None
        other = self.swapped(self.partner(x, [*self.narrower(x.shape[:-2]), self.pick(x.shape[-2], 3), x.shape[-1]]))
        return self.settled(self.op("MatMul", x, other))

    def attention(self, x):
        if x.dtype != F32 or len(x.shape) < 2 or max(x.shape) > 64:
            return None
        query, key, value = (self.dense(x, width) for width in (8, 8, x.shape[-1]))
        scores = self.settled(self.op("Mul", self.op("MatMul", query, self.swapped(key)), self.const(0.25, F32)))
        return self.settled(self.op("MatMul", self.settled(self.op("Softmax", scores)), value))

    def activation(self, x):
        if x.dtype != F32:
            kind, number = self.pick("Abs", "Neg", "Div", "Mod", "BitwiseAnd", "BitwiseXor"), self.size(1, 40)
            return self.op(kind, x, *([] if kind in ("Abs", "Neg") else [self.const(number, x.dtype)]))
        plain = "Relu", "Abs", "Neg", "LeakyRelu", "Sigmoid", "Tanh", "HardSwish", "Gelu", "Elu", "Erf", "Softsign"
        kind = self.pick(*plain, "swish", "PRelu", "Sqrt", "Log", "Reciprocal", "Exp", "Softplus", "Sin")
        if kind == "swish":
            return self.settled(self.op("Mul", x, self.settled(self.op("Sigmoid", x))))
        if kind == "PRelu":
            return self.settled(self.op(kind, x, self.partner(x, x.shape[1:2] + (1,) * (len(x.shape) - 2), fixed=True)))
        if kind in ("Sqrt", "Log", "Reciprocal"):
            x = self.op("Add", self.op("Abs", x), self.const(1, F32))
        if kind in ("Exp", "Softplus", "Sin"):
            x = self.op("Clip", x, self.const(-6, F32), self.const(3, F32))
        return self.settled(self.op(kind, x))

    def jump(self, x):
        return self.op(self.pick("Floor", "Ceil", "Round", "Sign"), x) if self.is_sure(x) and x.dtype == F32 else None

    def is_sure(self, *tensors):
        return self.doubt(*tensors) <= Doubt.SPENT

    def binary(self, x):
        shape = self.operand_shape(x)
        kind, other = self.pick("Add", "Add", "Sub", "Mul", "Mul", "Min", "Max", "Div"), self.partner(x, shape)
        if kind == "Div":
            divisor = self.op("Add", self.op("Abs", self.bounded(other)), self.const(1, x.dtype))
            return self.settled(self.op(kind, x, divisor))
        return self.settled(self.op(kind, *[x, other][:: self.pick(1, -1)]))

    def bounded(self, x):
        return self.op("Clip", x, self.const(-100, x.dtype), self.const(100, x.dtype))

    def choose(self, x):
        other = self.partner(x, self.narrower(x.shape))
        if not self.is_sure(x, other):
            return None
        condition = self.op(self.pick("Less", "Greater", "Equal"), x, other)
        return self.op("Where", condition, *[x, self.partner(x, self.narrower(x.shape))][:: self.pick(1, -1)])

    def cast(self, x):
        if not self.is_sure(x):
            return None
        narrow = self.op("Cast", self.bounded(x), to=code_of(self.pick(I8, "int16", I32, BOOL)))
        return self.op("Cast", narrow, to=code_of(self.pick(F32, F32, I32, I64)))

    def softmax(self, x):
        if x.dtype != F32 or not x.shape:
            return None
        return self.settled(self.op(self.pick("Softmax", "Softmax", "LogSoftmax"), x, axis=self.pick(-1, self.axis(x))))

    def norm(self, x):
        if x.dtype != F32 or not x.shape:
            return None
        if self.is_image(x) and self.flag():
            operands = (self.partner(x, x.shape[1:2], fixed=True) for _ in range(2))
            return self.settled(self.op("InstanceNormalization", x, *operands, epsilon=0.1))
        operands = (self.partner(x, x.shape[-1:], fixed=True) for _ in range(2))
        return self.settled(self.op("LayerNormalization", x, *operands, epsilon=0.1))

    def reduce(self, x):
        if not x.shape:
            return None
        kind = self.pick("Sum", "Max", "Min", *["Mean", "Mean", "L1", "SumSquare"] * (x.dtype == F32))
        axes = self.const(sorted({self.axis(x), self.axis(x)}))
        x = x if x.dtype == F32 else self.bounded(x)
        return self.settled(self.op(f"Reduce{kind}", x, axes, keepdims=self.size(0, 1)), x)

    def rank(self, x):
        if not x.shape or not self.is_sure(x):
            return None
        axis = self.axis(x)
        if self.flag():
            count = self.const([self.size(1, x.shape[axis])])
            return self.pick(*self.op("TopK", x, count, results=2, axis=axis, largest=self.size(0, 1)))
        fields = {"keepdims": self.size(0, 1), "select_last_index": self.size(0, 1)}
        return self.op(self.pick("ArgMax", "ArgMin"), x, axis=axis, **fields)

    def cumulate(self, x):
        fields = {"exclusive": self.size(0, 1), "reverse": self.size(0, 1) * (self.style != "sequence")}
        return self.settled(self.op("CumSum", x, self.const(self.axis(x)), **fields)) if x.shape else None

    def moved(self, name, x, *others, **attributes):
        return self.settled(self.op(name, x, *others, **attributes), x)

    def transpose(self, x):
        return self.moved("Transpose", x, perm=self.rng.permutation(len(x.shape)).tolist()) if x.shape else None

    def reshape(self, x):
        return self.moved("Reshape", x, self.const(self.regrouped(x.shape)))

    def slice(self, x):
        if not x.shape:
            return None
        bounds = [(r.start, r.stop if r.stop >= 0 else -(2**40), n, r.step) for n, r in enumerate(self.spans(x.shape))]
        return self.moved("Slice", x, *map(self.const, zip(*bounds, strict=True)))

    def split(self, x):
        if not x.shape or x.shape[axis := self.axis(x)] < 2:
            return None
        first = self.size(1, x.shape[axis] - 1)
        parts = self.op("Split", x, self.const([first, x.shape[axis] - first]), results=2, axis=axis)
        if self.flag():
            return self.moved("Concat", self.activation(parts[1]), parts[0], axis=axis)
        self.values.append(parts[0])
        return self.settled(parts[1], x)

    def concat(self, x):
        if not x.shape:
            return None
        axis = self.axis(x)
        shapes = [[self.pick(n, n, 1, 2, 0) if at == axis else n for at, n in enumerate(x.shape)] for _ in range(2)]
        parts = [x, *(self.partner(x, shape, fixed=0 in shape) for shape in shapes[: self.size(1, 2)])]
        return self.settled(self.op("Concat", *(parts[at] for at in self.rng.permutation(len(parts))), axis=axis), x)

    def pad(self, x):
        first, mode = 0 if self.style == "odd" else 2, self.pick("constant", "constant", "reflect", "edge")
        if len(x.shape) <= first:
            return None
        limits = [(at >= first) * min(2, n - 1 if mode == "reflect" else 2) for at, n in enumerate(x.shape)]
        fill = self.const(self.pick(0, 0, 3, -1), x.dtype) if mode == "constant" else None
        return self.moved("Pad", x, self.const([self.size(0, most) for most in limits * 2]), fill, mode=mode)

    def expand(self, x):
        if self.flag() and x.shape:
            return self.moved("Tile", x, self.const([self.pick(1, 1, 2) for _ in x.shape]))
        shape = [self.size(1, 3) if size == 1 else 1 for size in (1, *x.shape)[len(x.shape) == 5 :]]
        return self.moved("Expand", x, self.const(shape))

    def blocks(self, x):
        if not self.is_image(x) or len(x.shape) != 4:
            return None
        if x.shape[1] % 4 == 0:
            return self.moved("DepthToSpace", x, blocksize=2, mode=self.pick("DCR", "CRD"))
        return None if x.shape[2] % 2 or x.shape[3] % 2 else self.moved("SpaceToDepth", x, blocksize=2)

    def triangle(self, x):
        usable = len(x.shape) > 1 and x.dtype != I32
        return self.moved("Trilu", x, self.const(self.size(-2, 2)), upper=self.size(0, 1)) if usable else None

    def indices(self, size, shape):
        if self.may_add_input() and self.flag():
            return self.input(self.pick(I32, I64), shape, between=(-size, size - 1))
        return self.const(self.rng.integers(-size, size, shape))

    def gather(self, x):
        if not x.shape:
            return None
        axis = self.axis(x)
        if self.flag():
            shape = [self.size(1, 4) if at == axis else n for at, n in enumerate(x.shape)]
            return self.moved("GatherElements", x, self.indices(x.shape[axis], shape), axis=axis)
        shape = self.pick((), (1,), (3,), (2, 2) if len(x.shape) < 5 else (2,))
        return self.moved("Gather", x, self.indices(x.shape[axis], shape), axis=axis)

    def scatter(self, x):
        if not x.shape:
            return None
        axis = self.axis(x)
        shape = [2 if at == axis else n for at, n in enumerate(x.shape)]
        operands = self.indices(x.shape[axis], shape), self.partner(x, shape)
        return self.moved("ScatterElements", x, *operands, axis=axis, reduction=self.pick("add", "max", "min"))

    def recurrent(self, x):
        if x.dtype != F32 or len(x.shape) != 3 or max(x.shape) > 64:
            return None
        order = [2, 0, 1] if self.style == "sequence" else [0, 1, 2]
        x, (name, gates) = self.op("Transpose", x, perm=order), self.pick(("LSTM", 4), ("GRU", 3), ("RNN", 1))
        width = self.pick(*CHANNELS[:10])
        direction = "forward" if self.style == "sequence" else self.pick("forward", "reverse")
        sizes = (1, gates * width, x.shape[2]), (1, gates * width, width), (1, 2 * gates * width)
        operands = (self.const(self.rng.normal(0, 0.7 * size[-1] ** -0.5, size), F32) for size in sizes)
        y = self.op("Squeeze", self.op(name, x, *operands, hidden_size=width, direction=direction), self.const([1]))
        return self.settled(self.op("Transpose", y, perm=np.argsort(order).tolist()))

    def alike(self, x):
        """A few moves that keep the type."""
        for _ in range(self.size(1, 3)):
            y = getattr(self, self.pick("activation", "binary", "cumulate", "square", "branch"))(x)
            x = y if y and (y.dtype, y.shape) == (x.dtype, x.shape) else x
        return self.bounded(x)

    def square(self, x):
        return self.dense(x, x.shape[-1]) if x.shape and x.shape[-1] <= 40 else None

    @contextlib.contextmanager
    def body(self, *inputs):
        """Yields a function that closes the body on its outputs. It may read what the outer graph has."""
        outer, self.nodes = self.nodes, []
        with self.scope(*self.values, *inputs):
            yield lambda *outputs: helper.make_graph(self.nodes, "body", map(port, inputs), map(port, outputs))
        self.nodes = outer

    def control(self, name, inputs, results, doubt, **attributes):
        outputs = [self.named(y.dtype, shape) for y, shape in results]
        self.nodes.append(helper.make_node(name, [x.name for x in inputs], [y.name for y in outputs], **attributes))
        self.doubts |= dict.fromkeys(outputs, Doubt.ANY if doubt == Doubt.STEP else doubt)
        return outputs

    def branch(self, x):
        if not self.is_sure(x) or (self.nested and self.chance(0.7)):
            return None
        first = self.op("Gather", self.op("Reshape", x, self.const([-1])), self.const(0))
        condition, sides, ends = self.op("Less", first, self.const(0, x.dtype)), {}, []
        for side in ("then_branch", "else_branch"):
            with self.body() as close:
                ends.append(self.alike(x) if self.chance(0.8) else self.op("Identity", x))
                sides[side] = close(ends[-1])
        return self.control("If", [condition], [(x, x.shape)], self.doubt(*ends), **sides)[0]

    def carried(self, x):
        """A body's input. What it holds on later trips may have been rounded."""
        inner = self.named(x.dtype, x.shape)
        self.doubts[inner] = max(self.doubt(x), Doubt.ROUNDING if x.dtype == F32 else Doubt.NONE)
        return inner

    def loop(self, x):
        """Two carried tensors, which may change places; and it may end early."""
        other, trips, early = self.partner(x), self.size(1, 4), self.chance(0.4)
        trip, going, first, second = self.named(I64, ()), self.named(BOOL, ()), self.carried(x), self.carried(other)
        with self.body(trip, going, first, second) as close:
            going = self.op("Less", trip, self.const(self.size(0, 2))) if early else self.op("Identity", going)
            ends = [self.alike(first), self.op("Identity", self.pick(first, second))][:: self.pick(1, -1)]
            ends += [] if early else [self.alike(self.pick(first, ends[0]))]
            graph = close(going, *ends)
        results = [(x, x.shape), (x, x.shape), (x, (trips, *x.shape))][: len(ends)]
        inputs = [self.const(trips), self.const(True, BOOL), x, other]
        outputs = self.control("Loop", inputs, results, self.doubt(*ends), body=graph)
        self.values.append(outputs[1])
        return self.pick(outputs[0], outputs[-1 if len(x.shape) < 5 else 0])

    def scan(self, x):
        if len(x.shape) < 2:
            return None
        start = self.partner(x, x.shape[1:])
        state, row = self.carried(start), self.named(x.dtype, x.shape[1:])
        self.doubts[row] = self.doubt(x)
        with self.body(state, row) as close:
            following = self.alike(self.op(self.pick("Add", "Max"), state, row))
            ends = following, self.alike(self.pick(state, following))
            graph = close(*ends)
        fields = {"body": graph, "num_scan_inputs": 1, "scan_input_directions": [self.size(0, 1)]}
        results = [(x, x.shape[1:]), (x, x.shape)]
        return self.pick(*self.control("Scan", [start, x], results, self.doubt(*ends), **fields))
