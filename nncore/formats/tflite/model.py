"""A TFLite or Circle file as plain records. Every index in them has been checked."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np

from nncore.errors import ModelError, Unsupported, UsageError
from nncore.formats.tflite import schema
from nncore.formats.tflite.flatbuffer import Table, damaged
from nncore.formats.tflite.storage import decode
from nncore.ir import Array, DType
from nncore.ir.dims import LARGEST
from nncore.ir.types import bits, dtype_named, is_integer
from nncore.limits import MOST_AXES, check_nodes

_OPAQUE = ("string", "resource", "variant", "ggml", "mx")
_CALIBRATE_AGAIN = "calibrated on data that gave it no finite range; convert the model again with real samples"
_NO_BYTES, _NO_ZERO_POINT = np.empty(0, np.uint8), np.zeros(1, np.int64)

Item = TypeVar("Item")


@dataclass(frozen=True, eq=False)
class BlockScales:
    """A scale and a zero point for each run of equal length along a tensor's last axis: `[..., runs]`."""

    scales: Array
    zeros: Array


@dataclass(frozen=True, eq=False)
class TensorRecord:
    """What the file says of a tensor. Its real value is `(stored - zero) * scale`."""

    name: str
    type_name: str
    declared: tuple[int, ...] = ()
    signature: tuple[int, ...] = ()
    """The declared shape, with -1 for an open dimension."""
    scales: Array = field(default_factory=lambda: np.empty(0, np.float32))
    zeros: Array = field(default_factory=lambda: _NO_ZERO_POINT)
    axis: int = 0
    """The axis that the scales run along, if there are several."""
    data: Array | None = None
    is_variable: bool = False
    blocks: BlockScales | None = None

    @property
    def is_complex(self) -> bool:
        return self.type_name.startswith("complex")

    @property
    def is_list(self) -> bool:
        return self.type_name == "variant"

    @property
    def dtype(self) -> DType:
        if self.is_complex:
            raise Unsupported(f"the tensor {self.name!r} is complex; export its real and imaginary parts instead")
        if self.type_name.startswith(_OPAQUE):
            raise Unsupported(
                f"the tensor {self.name!r} holds {self.type_name} data; export the model with plain numeric tensors"
            )
        return dtype_named(self.type_name)

    @property
    def is_quantized(self) -> bool:
        return len(self.scales) > 0 and is_integer(self.dtype)

    @property
    def scale(self) -> float:
        if len(self.scales) != 1:
            raise ModelError(f"the tensor {self.name!r} needs one quantisation scale, but has {len(self.scales)}")
        if self.scales[0] == 0:
            raise ModelError(f"the tensor {self.name!r} has the quantisation scale 0, so it was {_CALIBRATE_AGAIN}")
        return float(self.scales[0])

    @property
    def zero(self) -> int:
        zero = int(self.zeros[0])
        if zero and is_integer(self.dtype) and abs(zero) >= 2 ** bits(self.dtype):
            raise ModelError(f"the {self.dtype} tensor {self.name!r} has the zero point {zero}")
        return zero


@dataclass(frozen=True)
class OperatorRecord:
    name: str
    inputs: tuple[TensorRecord | None, ...]
    outputs: tuple[TensorRecord, ...]
    intermediates: tuple[TensorRecord, ...]
    options: Table
    custom_options: bytes | None
    """None for a builtin."""


@dataclass(frozen=True, eq=False)
class SubgraphRecord:
    inputs: tuple[TensorRecord, ...]
    outputs: tuple[TensorRecord, ...]
    operators: tuple[OperatorRecord, ...]
    channels_first: bool


def read_model(data: bytes, signature: str | None = None) -> tuple[list[SubgraphRecord], SubgraphRecord]:
    """The subgraphs, and the one that is to run."""
    reader = _Reader(data, schema.FORMATS[data[4:8]])
    subgraphs = list(map(reader.subgraph, reader.subgraphs))
    if not subgraphs:
        raise damaged("it has no graph")
    tables = [table.having(schema.SIGNATURE) for table in reader.model.signatures]
    return subgraphs, item(subgraphs, _chosen({table.key: table.subgraph for table in tables}, signature), "subgraph")


def _chosen(signatures: Mapping[str, int], name: str | None) -> int:
    listed = ", ".join(map(repr, signatures))
    if name is None:
        if len(set(signatures.values())) > 1:
            raise UsageError(f"it has the signatures {listed}; choose one with --signature NAME")
        return next(iter(signatures.values()), 0)
    if name not in signatures:
        raise UsageError(f"it has no signature {name!r}; it has {listed or 'none, so leave --signature out'}")
    return signatures[name]


def item(items: Sequence[Item], index: int, what: str) -> Item:
    if not 0 <= index < len(items):
        raise damaged(f"it refers to {what} {index} of {len(items)}")
    return items[index]


class _Reader:
    def __init__(self, data: bytes, format: schema.Dialect) -> None:
        self.data, self.format = data, format
        self.model = Table.root(data, schema.MODEL)
        self.subgraphs = [table.having(schema.SUBGRAPH) for table in self.model.subgraphs]
        check_nodes(sum(len(table.operators) for table in self.subgraphs))
        self.codes = [self._code(table.having(schema.OPERATOR_CODE)) for table in self.model.operator_codes]
        tables = [table.having(schema.BUFFER) for table in self.model.buffers]
        self.buffers = [self._bytes(table.data, table.offset, table.size) for table in tables]

    def subgraph(self, table: Table) -> SubgraphRecord:
        tables = [each.having(self.format.tensor) for each in table.tensors]
        tensors = [self._tensor(each, at) for at, each in enumerate(tables)]
        tensors = [_with_blocks(record, each, tensors) for record, each in zip(tensors, tables, strict=True)]

        def listed(indices: Array) -> tuple[TensorRecord, ...]:
            return tuple(item(tensors, index, "tensor") for index in indices.tolist())

        def operator(table: Table) -> OperatorRecord:
            name, is_custom = item(self.codes, table.code, "operator code")
            inputs = tuple(None if index == -1 else item(tensors, index, "tensor") for index in table.inputs.tolist())
            custom = None
            if is_custom:
                place = table.custom_options_offset, table.custom_options_size
                custom = self._bytes(table.custom_options, *place).tobytes()
            options = table.options or table.later_options
            return OperatorRecord(name, inputs, listed(table.outputs), listed(table.intermediates), options, custom)

        operators = tuple(operator(each.having(schema.OPERATOR)) for each in table.operators)
        channels_first = self.format.has_data_format and table.data_format == 1
        return SubgraphRecord(listed(table.inputs), listed(table.outputs), operators, channels_first)

    def _code(self, table: Table) -> tuple[str, bool]:
        # Old files have only the short code. In new ones it stops at 127.
        code = table.code or table.short_code
        name = self.format.operators.get(code, f"builtin {code}")
        return (table.custom_code, True) if name == "CUSTOM" else (name, False)

    def _bytes(self, inline: Array, offset: int, size: int) -> Array:
        """Large models keep their data behind the flatbuffer."""
        if offset <= 1:
            return inline
        if offset + size > len(self.data):
            raise damaged("a buffer lies outside it")
        return np.frombuffer(self.data, np.uint8, size, offset)

    def _tensor(self, table: Table, position: int) -> TensorRecord:
        name, declared = table.name or f"tensor{position}", tuple(table.shape[: MOST_AXES + 1].tolist())
        if min(declared, default=0) < 0:
            raise damaged(f"the tensor {name!r} has a negative size")
        if len(declared) > MOST_AXES or math.prod(filter(None, declared)) > LARGEST:
            limit = f"{MOST_AXES} axes and {LARGEST:,} elements"
            raise Unsupported(f"the tensor {name!r} is {list(declared)}, and the limit is {limit}")
        signature, sparsity, buffer = table.signature, table.sparsity, table.buffer
        type_name = self.format.types.get(table.type)
        if type_name is None:
            raise damaged(f"the tensor {name!r} has the unknown type {table.type}")
        quantization = table.quantization.having(schema.QUANTIZATION)
        scales, zeros = quantization.scales, quantization.zeros
        if table.indirect or quantization.details_kind not in (0, schema.BLOCKWISE_KIND):
            how = "external or compressed data" if table.indirect else "custom quantisation"
            raise Unsupported(f"the tensor {name!r} has {how}; export it with per-channel or blockwise weights")
        if len(scales) and not 0 <= scales.min() <= scales.max() < np.inf and "int" in type_name:
            wrong = scales[~((scales >= 0) & (scales < np.inf))][0]
            raise ModelError(f"the tensor {name!r} has the quantisation scale {wrong}, so it was {_CALIBRATE_AGAIN}")
        raw = item(self.buffers, buffer, "buffer") if buffer else _NO_BYTES
        data = None
        if (raw.size or sparsity or 0 in declared) and not type_name.startswith(_OPAQUE):
            dtype = np.dtype(type_name) if type_name.startswith("complex") else dtype_named(type_name)
            data = decode(raw, dtype, declared, sparsity, name)
        return TensorRecord(
            name,
            type_name,
            declared,
            tuple(signature.tolist()) if len(signature) == len(declared) else declared,
            scales,
            zeros if len(zeros) else _NO_ZERO_POINT,
            quantization.axis,
            data,
            table.is_variable,
        )


def _with_blocks(record: TensorRecord, table: Table, tensors: Sequence[TensorRecord]) -> TensorRecord:
    """Blockwise scales are tensors of their own, which may come later in the file."""
    quantization = table.quantization.having(schema.QUANTIZATION)
    if quantization.details_kind != schema.BLOCKWISE_KIND:
        return record
    details = quantization.details.having(schema.BLOCKWISE)
    *others, size = details.shape.tolist() or [details.size]
    if record.data is None or not record.declared or size < 1 or record.declared[-1] % size or set(others) - {1}:
        wanted = "export it as a constant in whole blocks along its last axis"
        raise Unsupported(f"the tensor {record.name!r} has blocks of {[*others, size]}; {wanted}")
    shape = *record.declared[:-1], record.declared[-1] // size

    def per_block(index: int) -> Array:
        array = item(tensors, index, "tensor").data
        if array is None or array.size != math.prod(shape):
            raise ModelError(f"the tensor {record.name!r} needs a scale and a zero point for each of its blocks")
        return array.reshape(shape)

    zeros = per_block(details.zeros) if details.zeros >= 0 else np.zeros(shape, np.int8)
    return replace(record, blocks=BlockScales(per_block(details.scales), zeros))
