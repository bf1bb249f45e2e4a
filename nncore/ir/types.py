"""Element types, which are numpy's and `ml_dtypes`'s, and tensor types."""

from __future__ import annotations

import importlib
import math
import operator
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nncore.errors import Unsupported
from nncore.ir.dims import Dim, Expr

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = np.ndarray[Any, Any]
Shape: TypeAlias = tuple[Dim, ...]

BOOL: DType = np.dtype("bool")
I8, I16, I32, I64 = (np.dtype(f"int{bits}") for bits in (8, 16, 32, 64))
U8, U16, U32, U64 = (np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64))
F16, F32, F64 = (np.dtype(f"float{bits}") for bits in (16, 32, 64))


def dtype_named(spelling: Any) -> DType:
    """As `np.dtype`, with the names of `ml_dtypes` too. That is slow to import, so only they import it."""
    if isinstance(spelling, str) and spelling not in np.sctypeDict:
        import ml_dtypes  # noqa: F401
    return np.dtype(spelling)


def number_info(dtype: DType) -> Any:
    """The `finfo` or `iinfo` of any type."""
    library = importlib.import_module("ml_dtypes" if dtype.isbuiltin == 2 else "numpy")
    return (library.finfo if is_float(dtype) else library.iinfo)(dtype)


@cache
def is_float(dtype: DType) -> bool:
    return "float" in dtype.name


@cache
def is_integer(dtype: DType) -> bool:
    return "int" in dtype.name


@cache
def limits(dtype: DType) -> tuple[Any, Any]:
    """The least and greatest value of a type; for floats, the finite ones."""
    if is_float(dtype):
        return float(number_info(dtype).min), float(number_info(dtype).max)
    return (0, 1) if dtype == BOOL else (int(number_info(dtype).min), int(number_info(dtype).max))


@cache
def bits(dtype: DType) -> int:
    """The bits that carry a value. In memory, a sub-byte value still takes a byte."""
    return 1 if dtype == BOOL else int(number_info(dtype).bits)


@cache
def arithmetic_type(dtype: DType) -> DType:
    """The C type in which a storage-only type, such as float16 or int4, is computed."""
    if is_float(dtype):
        return F64 if dtype == F64 else F32
    if is_integer(dtype) and bits(dtype) < 8:
        return I8 if limits(dtype)[0] else U8
    return dtype


class Type(NamedTuple):
    """What a value holds. `dims` is None while even the rank is unknown."""

    dtype: DType
    dims: Shape | None

    @staticmethod
    def of(dtype: Any, shape: Iterable[Dim] | None) -> Type:
        """Accepts any spelling of a dtype, and numpy integers as sizes."""
        return Type(dtype_named(dtype), None if shape is None else as_shape(shape))

    @property
    def shape(self) -> Shape:
        if self.dims is None:
            raise Unsupported("a tensor's rank is unknown; give --shape INPUT=AxBxC or --inputs")
        return self.dims

    @property
    def fixed(self) -> tuple[int, ...]:
        """The shape as numbers; raises `OpenDimension` on a symbol."""
        return tuple(map(operator.index, self.shape))

    @property
    def is_fixed(self) -> bool:
        return self.dims is not None and not any(isinstance(dim, Expr) for dim in self.dims)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return operator.index(self.size) * self.dtype.itemsize

    def __str__(self) -> str:
        return f"{self.dtype.name}[{'...' if self.dims is None else ','.join(map(str, self.dims))}]"


def row_major_strides(shape: Sequence[Any]) -> list[Any]:
    """In elements. They are numbers if the sizes are."""
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def as_shape(dims: Iterable[Dim]) -> Shape:
    return tuple([dim if type(dim) is int or isinstance(dim, Expr) else int(dim) for dim in dims])
