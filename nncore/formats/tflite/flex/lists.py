"""Tensor lists, in which Keras's recurrent layers collect their steps. A list is the stack of its items."""

from __future__ import annotations

from nncore.formats.tflite.node import TfliteNode, TfliteTensor, flex_operator
from nncore.formats.tflite.tensor_lists import BlankList
from nncore.ir import Value


def _stack(node: TfliteNode, items: TfliteTensor) -> Value:
    """Items that were never stored are zeros."""
    blank = items.held
    if isinstance(blank, BlankList) and blank.declared is not None:
        return node.b.full([blank.length, *blank.declared], 0, node.output.dtype)
    return items.value


@flex_operator("TensorListReserve")
def reserve(node: TfliteNode, shape: TfliteTensor, length: TfliteTensor) -> BlankList:
    declared = tuple(node.b.dims(shape.value, "the shape of a list's items"))
    return BlankList(node.b.dims(length.value, "a list's length")[0], None if -1 in declared else declared)


@flex_operator("TensorListFromTensor", "TensorListStack")
def restack(node: TfliteNode, items: TfliteTensor, shape: TfliteTensor) -> Value:
    return _stack(node, items)


@flex_operator("TensorListGetItem", "TensorListGather")
def get_items(node: TfliteNode, items: TfliteTensor, indices: TfliteTensor, shape: TfliteTensor) -> Value:
    return node.b.take(_stack(node, items), indices.value, 0)


@flex_operator("TensorListSetItem")
def set_item(node: TfliteNode, items: TfliteTensor, index: TfliteTensor, item: TfliteTensor) -> Value:
    b, blank = node.b, items.held
    stack = b.full([blank.length, *item.shape], 0, item.dtype) if isinstance(blank, BlankList) else items.value
    row = b.unsqueeze(item.value, 0)
    if stack.shape[0] == 1 and b.known(index.value) == 0:  # a layer that returns only its last step
        return row
    return b.scatter(stack, b.reshape(index.value, [1] * row.rank), row, 0)


@flex_operator("TensorListConcatV2")
def join_items(node: TfliteNode, items: TfliteTensor, shape: TfliteTensor, lengths: TfliteTensor) -> list[Value]:
    b, stack = node.b, _stack(node, items)
    count, rows, *rest = stack.shape
    return [b.reshape(stack, [count * rows, *rest]), b.broadcast(b.sizes([rows]), [count])]


@flex_operator("TensorListLength")
def length_of(node: TfliteNode, items: TfliteTensor) -> Value:
    length = items.held.length if isinstance(items.held, BlankList) else items.shape[0]
    return node.b.reshape(node.b.sizes([length], node.output.dtype), [])
