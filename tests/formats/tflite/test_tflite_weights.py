"""How weights are stored, and the shapes that tuned kernels rely on."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from support import tflite_cases as cases
from support.sanitized import run_graph
from support.tflite_cases import F32, I8, I16, U8, Maker
from support.tflite_models import (
    INT4,
    Operator,
    Subgraph,
    Tensor,
    assert_same,
    const,
    filled,
    on_golden,
    on_litert,
    samples_for,
    single,
    write,
)

from nncore.errors import ModelError
from nncore.formats import load
from nncore.ops import Conv, Map, MatMul, Repeat, constant_of
from nncore.ops.requantize import match_requantization
from nncore.ops.scalar import argument

LAYERS = {"CONV_2D": cases.conv, "DEPTHWISE_CONV_2D": cases.depthwise, "FULLY_CONNECTED": cases.dense}


def products_of(graph):
    inner = [product for node in graph if isinstance(node.op, Repeat) for product in products_of(node.op.body)]
    return inner + [node for node in graph if isinstance(node.op, Conv | MatMul)]


def narrowed(w, dtype, axis):
    """A narrow copy of float weights, which then take its real values."""
    if dtype == "float16":
        narrow = const(w.data, dtype)
        w.data = narrow.data.astype(F32)
        return narrow
    others = tuple(each for each in range(w.data.ndim) if each != axis)
    scales = np.abs(w.data).max(others, keepdims=True) / (7 if dtype == INT4 else 127)
    narrow = const(np.rint(w.data / scales).astype(np.int8), dtype, scale=scales, axis=axis or 0)
    w.data = narrow.data.astype(F32) * scales
    return narrow


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize(("dtype", "dequantized"), [(I8, False), (INT4, False), (I8, True), ("float16", True)], ids=str)
def test_float_layers_keep_their_narrow_weights(name, dtype, dequantized):
    m = Maker(np.random.default_rng(0), F32)
    subgraphs = LAYERS[name](m, name)
    (operator,), samples = subgraphs[0].operators, samples_for(m.rng, subgraphs, 2)
    narrow = narrowed(operator.inputs[1], dtype, 3 * name.startswith("DEPTHWISE"))
    wanted = on_litert(write(subgraphs), samples)
    operator.inputs[1] = Tensor(F32, narrow.shape) if dequantized else narrow
    subgraphs[0].operators[:0] = [Operator("DEQUANTIZE", [narrow], [operator.inputs[1]])] * dequantized
    assert_same(on_golden(write(subgraphs), samples), wanted)
    (product,) = products_of(load(write(subgraphs)))
    assert constant_of(product.inputs[1]).dtype.name == dtype


@pytest.mark.parametrize(
    ("build", "name", "count"),
    [(cases.lstm, "UNIDIRECTIONAL_SEQUENCE_LSTM", 8), (cases.svdf, "SVDF", 2), (cases.rnn, "RNN", 2)],
)
def test_recurrent_layers_keep_their_narrow_weights(build, name, count):
    m = Maker(np.random.default_rng(1), F32)
    subgraphs = build(m, name)
    operands, samples = subgraphs[0].operators[0].inputs, samples_for(m.rng, subgraphs, 3)
    narrow = [narrowed(w, I8, None) for w in operands[1 : 1 + count]]
    wanted = on_litert(write(subgraphs), samples)
    operands[1 : 1 + count] = narrow
    assert_same(on_golden(write(subgraphs), samples), wanted)
    assert [constant_of(each.inputs[1]).dtype.name for each in products_of(load(write(subgraphs)))] == [I8, I8]


@pytest.mark.parametrize("rounding", ["tflite-micro", "litert"])
@pytest.mark.parametrize("dtype", [I8, U8])
@pytest.mark.parametrize("name", LAYERS)
def test_a_quantised_layer_is_a_product_and_one_requantisation(name, dtype, rounding):
    subgraphs = LAYERS[name](Maker(np.random.default_rng(2), dtype), name)
    (product,) = products_of(load(write(subgraphs), rounding=rounding))
    ending, channels = product.output.sole_user, product.output.shape[-1]
    assert constant_of(product.inputs[1]).dtype.name == dtype
    constants = [None, *(constant_of(each).ravel() for each in ending.inputs[1:])]
    assert match_requantization(ending.op.expression, argument(0, product.output.dtype), constants, channels)


def test_16x8_sums_in_32_bits_only_where_they_fit():
    def accumulator(depth):
        x, w = Tensor(I16, (1, depth), 1.0), const(np.full((2, depth), 127), I8, scale=1.0)
        data = write(single("FULLY_CONNECTED", [x, w, None], Tensor(I16, (), 2.0**17), "FullyConnected"))
        ((result,),) = on_golden(data, [[np.full((1, depth), -32768, I16)]])
        assert result.tolist() == [[-127 * depth // 4] * 2]
        return products_of(load(data))[0].output.dtype.name

    assert [accumulator(516), accumulator(520)] == ["int32", "int64"]


def test_the_roundings_differ_where_the_runtimes_do():
    """Of 3 * 0.625 / 4, TFLite Micro first makes 1.875 into 2, and then 0.5 into 1."""
    x, w = Tensor(I8, (1, 1), 0.625), const([[1]], I8, scale=1.0)
    data = write(single("FULLY_CONNECTED", [x, w, None], Tensor(I8, (), 4.0), "FullyConnected"))
    results = [on_golden(data, [[np.int8([[3]])]], rounding=each)[0][0].item() for each in ("tflite-micro", "litert")]
    assert results == [1, 0]


@pytest.mark.parametrize("name", ["LOGISTIC", "TANH", "HARD_SWISH", "ELU", "GELU", "EXP", "RSQRT", "LEAKY_RELU"])
def test_a_function_of_8_bits_is_one_table(name):
    (case,) = (case for case in cases.CASES if str(case) == f"{name}-int8")
    (node,) = load(write(case.make(0)[0]))
    assert isinstance(node.op, Map) and node.op.expression.name == "lookup"


def sparse(dense, block):
    """Rows of blocks, compressed along the columns."""
    rows, columns = dense.shape[0] // block[0], dense.shape[1] // block[1]
    blocks = dense.reshape(rows, block[0], columns, block[1]).swapaxes(1, 2)
    kept = blocks.any((2, 3))
    compressed = filled(schema.DimensionMetadataT(), format=1, arraySegmentsType=1, arrayIndicesType=3)
    compressed.arraySegments = filled(schema.Int32VectorT(), values=[0, *kept.sum(1).cumsum().tolist()])
    compressed.arrayIndices = filled(schema.Uint8VectorT(), values=kept.nonzero()[1].tolist())
    first, *inner = (filled(schema.DimensionMetadataT(), denseSize=size) for size in (rows, *block))
    layout = {"traversalOrder": [0, 1, 2, 3], "blockMap": [0, 1], "dimMetadata": [first, compressed, *inner]}
    return Tensor(F32, dense.shape, data=blocks[kept].ravel(), sparsity=filled(schema.SparsityParametersT(), **layout))


@pytest.mark.parametrize("block", [(1, 1), (1, 4), (2, 3)], ids=str)
def test_sparse_weights_are_densified(block):
    rng = np.random.default_rng(3)
    dense = (rng.normal(size=(6, 12)) * (rng.random((6, 12)) < 0.15)).astype(F32)
    data = write(single("DENSIFY", [sparse(dense, block)], Tensor(F32, dense.shape)))
    assert_same(on_golden(data, [[]]), [[dense]], 0)
    assert_same(on_litert(data, [[]]), [[dense]], 0)


def test_ports_carry_scales_and_open_dimensions_are_symbols():
    x, y = Tensor(I8, (1, 1, 3), 0.5, -3, signature=(-1, -1, 3), name="in"), Tensor(I8, (), 0.25, 7, name="out")
    graph = load(write([Subgraph([x], [y], [Operator("PAD", [x, const([[0, 0], [2, 1], [0, 0]])], [y])])]))
    ports = [(port.name, port.scale, port.zero_point) for port in (*graph.interface.inputs, *graph.interface.outputs)]
    assert ports == [("in", 0.5, -3), ("out", 0.25, 7)]
    assert str(graph.outputs[0].type) == "int8[batch,in_1 + 3,3]"


@pytest.mark.parametrize("has_zeros", [False, True])
def test_blockwise_weights_stay_narrow(has_zeros):
    rng = np.random.default_rng(0)
    stored, scales = rng.integers(-8, 8, (6, 64)), rng.uniform(0.01, 0.1, (6, 2)).astype(np.float16)
    zeros = rng.integers(-3, 3, (6, 2)) * has_zeros
    w = const(stored, INT4, blocks=(32, const(scales, "float16"), const(zeros) if has_zeros else None))
    real = ((stored - zeros.repeat(32, 1)) * scales.astype(float).repeat(32, 1)).astype(np.float32)
    x, bias = rng.normal(size=(3, 64)).astype(np.float32), np.arange(6, dtype=np.float32)
    operands = [Tensor("float32", x.shape), w, const(bias, "float32")]
    dense = write(single("FULLY_CONNECTED", operands, Tensor("float32"), "FullyConnected", fusedActivationFunction=1))
    assert_same(run_graph(load(dense), [[x]]), [[(x @ real.T + bias).clip(0)]])
    assert [node.inputs[1].dtype.name for node in load(dense) if node.op.kind == "call"] == [INT4]
    lookup = write(single("EMBEDDING_LOOKUP", [Tensor("int32", (2,)), w], Tensor("float32")))
    assert_same(on_golden(lookup, [[np.int32([4, 1])]]), [[real[[4, 1]]]])
    assert_same(on_golden(write(single("DEQUANTIZE", [w], Tensor("float32"))), [[]]), [[real]])


def test_a_blockwise_zero_point_does_not_wrap():
    w = const(np.ones((1, 64)), INT4, blocks=(32, const([[1, 1]], "float16"), const([[0, 12]])))
    with pytest.raises(ModelError, match="zero point is out of range"):
        load(write(single("FULLY_CONNECTED", [Tensor("float32", (1, 64)), w], Tensor("float32"), "FullyConnected")))


def test_a_zero_state_may_have_the_scale_0():
    """The converter gives the product of such a state a subnormal scale."""
    x, state = Tensor(I16, (8,), 0.001), const(np.zeros(8), I16, scale=0)
    product, y = Tensor(I16, (8,), 3.6e-43), Tensor(I16, (8,), 0.002)
    operators = [Operator("MUL", [x, state], [product]), Operator("ADD", [product, x], [y])]
    data, samples = write([Subgraph([x], [y], operators)]), [[np.arange(-400, 400, 100, np.int16)]]
    assert_same(on_golden(data, samples, rounding="litert"), on_litert(data, samples))
