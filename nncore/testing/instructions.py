"""Runs each instruction of a vocabulary on its target, and compares it with the meaning of its word."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nncore.driver import hooks
from nncore.driver.compiler import compile_graph
from nncore.errors import Failure
from nncore.ir import Array, DType
from nncore.ir.types import BOOL, F32, I32, U8, limits
from nncore.kernels.c_text import c_type
from nncore.kernels.writer import Pointer, Vector, Writer, count_of
from nncore.ops import Builder, Map
from nncore.target import Kernel, Target
from nncore.target.isa import Instruction, Isa, widths_of
from nncore.target.words import MEANINGS, Lane, type_name
from nncore.toolchain.harness import build_harness

_ROUNDS = 6
_UNTOUCHED = 0xA5
_GUARD = 8
"""Elements after each result, which must stay as they were."""
_ODD_FLOATS = 0.0, 0.5, 1.5, 2.5, -0.5, -2.5, 1e-30, 3e38, np.inf, -np.inf, np.nan
_TAME = "dot", "fma", "truncate", "nearest", "splat"
"""Words that are tried on moderate floats alone."""


def check_instructions(target: str | Target, cc: str | None = None, level: str = "-O2") -> None:
    """Raises `Failure`, naming each instruction that is wrong."""
    target = hooks.find_target(target)
    if faults := [fault for isa in widths_of(target.isa) for fault in _faults(target, isa, cc, level)]:
        raise Failure(f"{target.name} does not do what its words mean:\n  " + "\n  ".join(faults))


def _faults(target: Target, isa: Isa, cc: str | None, level: str) -> list[str]:
    """Each instruction gets a layer of its own, which reads its operands from a block of bytes and writes another."""
    b, probes, results, inputs = Builder(), {}, [], []
    for number, instruction in enumerate(isa):
        probe = _InstructionTrial(isa, instruction, np.random.default_rng(number))
        size = max(len(probe.given), probe.written, 8)
        results.append(b.map(lambda byte, salt=number % 255 + 1: byte ^ salt, b.input(f"x{number}", U8, [size])))
        probes[f"x{number}"] = probe
        inputs.append(np.frombuffer(bytes(probe.given).ljust(size), U8))
    kernel = Kernel("probe", (Map,), lambda layer, _: probes[str(layer.inputs[0].name)].code(layer.output.type.nbytes))
    program = compile_graph(b.finish(*results), dataclasses.replace(target, kernels=(kernel,)))
    with build_harness(program, cc, level) as harness:
        outputs = harness.run([inputs]).runs[0].outputs
    found = (probe.fault(output.tobytes()) for probe, output in zip(probes.values(), outputs, strict=True))
    return [fault for fault in found if fault]


class _Known(NamedTuple):
    """An operand in C, and what it holds."""

    c: Vector | Pointer
    value: Any


class _InstructionTrial:
    def __init__(self, isa: Isa, instruction: Instruction, rng: np.random.Generator) -> None:
        self.isa, self.instruction, self.rng, self.writer = isa, instruction, rng, Writer(isa)
        self.given, self.written = bytearray(), 0
        self._expected: list[tuple[int, Array]] = []
        self._disagrees = self._rounds_freely = False
        for self._round in range(_ROUNDS):
            self._try()

    def code(self, size: int) -> Any:
        code = self.writer.code(alignment=4)
        return dataclasses.replace(code, body=f"memset(out, {_UNTOUCHED}, {size});\n{code.body}")

    def fault(self, output: bytes) -> str:
        if self._disagrees:
            return f"{self.instruction}: its `means` is not the meaning of the word"
        for offset, wanted in self._expected:
            got = np.frombuffer(output, wanted.dtype, len(wanted), offset)
            guard = output[offset + wanted.nbytes :][: _GUARD * wanted.itemsize]
            if self._rounds_freely and wanted.dtype == F32:
                same = np.allclose(got, wanted, rtol=1e-5, atol=1e-2, equal_nan=True)
            else:
                same = np.array_equal(got, wanted, equal_nan=wanted.dtype.kind == "f")
            if not same:
                return f"{self.instruction}: gives {got.tolist()}, not {wanted.tolist()}"
            if set(guard) != {_UNTOUCHED}:
                return f"{self.instruction}: writes beyond its elements"
        return ""

    def _try(self) -> None:
        word, lanes = self.instruction, self.isa.lanes
        name, types = word.name, word.operands
        count = int(self.rng.integers(1, max(lanes, 2)))
        if name in ("load", "load_first", "broadcast"):
            self._observe(self._load(word, count))
        elif name == "load_interleaved":
            self._observe(self._apply(word, *(self._memory(Lane.of(kind).dtype, lanes) for kind in types)))
        elif name in ("store", "store_first"):
            vectors = [self._vector(kind) for kind in types[1:] if kind != "int"]
            self._store(word, vectors, count if name == "store_first" else None)
        elif name == "transpose":
            dtype, strides = Lane.of(types[0]).dtype, (lanes + 3, lanes + 1)
            source = self._memory(dtype, lanes * strides[1])
            wanted = np.full((lanes, strides[0] * dtype.itemsize), _UNTOUCHED, U8).view(dtype)
            wanted[:, :lanes] = self._meaning(word, source.value.reshape(lanes, -1)[:, :lanes])
            self.writer.word(name, self._expect(wanted.ravel()), count_of(strides[0]), source.c, count_of(strides[1]))
        elif name == "splat":
            lane = Lane.of(word.result)
            number = self._numbers(lane.dtype, 1)
            self._observe(_Known(self.writer.splat(number[0], word.result), self._shaped(number, lane)))
        elif name.startswith("lookup"):
            table = self._memory(Lane.of(types[0]).dtype, 256)
            self._observe(self._apply(word, table, self._vector("i32", (0, 255))))
        else:
            self._observe(self._apply(word, *(self._operand(kind, slot) for slot, kind in enumerate(types))))

    def _operand(self, kind: str, slot: int) -> _Known:
        name = self.instruction.name
        if kind == "int":
            count = int(self.rng.integers(1, 8 * Lane.of(self.instruction.result).dtype.itemsize))
            return _Known(count_of(count), count)
        if slot == 1 and self.instruction.pair_limit:
            return self._vector(kind, (0, self.instruction.pair_limit // 256))
        if slot == 1 and name in ("shl", "shr", "shr_unsigned", "rounding_high"):
            return self._vector(kind, (0, 2**31 - 1 if name == "rounding_high" else 31))
        return self._vector(kind, (-9, 9) if slot == 1 and name in ("at_least", "at_most") else None)

    def _numbers(self, dtype: DType, size: int, span: tuple[int, int] | None = None) -> Array:
        """Rounds differ in how large they are, so that comparisons meet equal values and sums meet their limits."""
        rng = self.rng
        if dtype.kind == "f":
            usual = rng.normal(size=size) * 30
            usual = usual if self._round % 2 else np.round(usual / 15) / 2
            tame = span or self.instruction.name.startswith(_TAME)
            with np.errstate(over="ignore"):
                return np.where(rng.random(size) < 0.4 * (not tame), rng.choice(_ODD_FLOATS, size), usual).astype(dtype)
        low, high = span or limits(dtype)
        reach = (2, 300, 70_000, 2**31)[min(self._round, 3)]
        whole = rng.integers(max(low, -reach), min(high, reach) + 1, size)
        return np.where(rng.random(size) < 0.1 * self._round, rng.choice([low, high], size), whole).astype(dtype)

    def _memory(self, dtype: DType, size: int, span: tuple[int, int] | None = None) -> _Known:
        """Aligned for one element and, in turn, for no more."""
        self.given += bytes(-len(self.given) % dtype.itemsize + self._round % 2 * dtype.itemsize)
        pointer, values = _pointer("const ", "in0", dtype, len(self.given)), self._numbers(dtype, size, span)
        self.given += values.tobytes()
        return _Known(pointer, values)

    def _expect(self, values: Array) -> Pointer:
        offset = self.written + -self.written % values.itemsize + self._round % 2 * values.itemsize
        self._expected.append((offset, values))
        self.written = offset + values.nbytes + _GUARD * values.itemsize
        return _pointer("", "out", values.dtype, offset)

    def _shaped(self, elements: Array, lane: Lane) -> Array:
        shape = (self.isa.lanes, lane.members)
        grouped = np.resize(elements.astype(lane.dtype), shape)
        return grouped if lane.members > 1 else grouped[:, 0]

    def _load(self, word: Instruction, count: int = 0, span: tuple[int, int] | None = None) -> _Known:
        lane, dtype = Lane.of(word.result), Lane.of(word.operands[0]).dtype
        size = lane.members * (1 if word.name == "broadcast" else self.isa.lanes)
        source = self._memory(dtype, size, span)
        elements, extra = self._meaning(word, source.value), []
        if lane.planar:
            elements = elements.reshape(-1, self.isa.lanes, lane.piece).swapaxes(0, 1).ravel()
        if word.name == "load_first":
            elements, extra = np.where(np.arange(size) < count, elements, 0), [count_of(count)]
        return _Known(self.writer.word(word.name, source.c, *extra, result=word.result), self._shaped(elements, lane))

    def _vector(self, kind: str, span: tuple[int, int] | None = None) -> _Known:
        if kind == "mask":
            return self._apply(self._find("lt", "i32", "i32"), self._vector("i32"), self._vector("i32"))
        lane = Lane.of(kind)
        source = type_name(lane.dtype) + "*"
        word = self.isa.find("load", source, result=kind) or self._find("broadcast", source, result=kind)
        return self._load(word, span=span)

    def _find(self, name: str, *operands: str, result: str = "") -> Instruction:
        found = self.isa.find(name, *operands, result=result)
        if found is None:
            raise Failure(f"{self.instruction} cannot be used without {name}({', '.join(operands)}) {result}".strip())
        return found

    def _meaning(self, word: Instruction, *operands: Any) -> Any:
        with np.errstate(all="ignore"):
            wanted = MEANINGS[word.name](*operands)
            if word.means and word is self.instruction:
                dtype = BOOL if word.result == "mask" else Lane.of(word.result.replace("void", word.operands[0])).dtype
                own, usual = (np.asarray(x).astype(dtype) for x in (word.means(*operands), wanted))
                self._disagrees |= not np.array_equal(own, usual, equal_nan=dtype.kind == "f")
        return wanted

    def _apply(self, word: Instruction, *operands: _Known) -> _Known:
        value = self._meaning(word, *(operand.value for operand in operands))
        self._rounds_freely |= word.name.startswith("dot")
        with np.errstate(all="ignore"):
            value = np.asarray(value).astype(BOOL if word.result == "mask" else Lane.of(word.result).dtype)
        return _Known(self.writer.word(word.name, *(operand.c for operand in operands), result=word.result), value)

    def _store(self, word: Instruction, vectors: Sequence[_Known], count: int | None = None) -> None:
        dtype = Lane.of(word.operands[0]).dtype
        values = self._meaning(word, *(vector.value for vector in vectors)).ravel()[:count]
        with np.errstate(over="ignore"):
            wanted = (values if dtype.kind == "f" else np.clip(values.astype(np.int64), *limits(dtype))).astype(dtype)
        extra = [] if count is None else [count_of(count)]
        self.writer.word(word.name, self._expect(wanted), *(vector.c for vector in vectors), *extra)

    def _observe(self, result: _Known) -> None:
        """What cannot be stored is seen through a word that reads it."""
        kind = result.c.type
        if kind == "mask":
            choices = (_Known(self.writer.splat(n, "i32"), np.full(self.isa.lanes, n, I32)) for n in (1, 0))
            return self._observe(self._apply(self._find("select", kind, "i32", "i32"), result, *choices))
        if store := self.isa.find("store", type_name(Lane.of(kind).dtype) + "*", kind):
            return self._store(store, [result])
        for word in self.isa:
            if word.name.startswith("dot") and not word.pair_limit and kind in word.operands[1:]:
                slot = word.operands.index(kind, 1)
                operands = [result if n == slot else self._vector(each, (1, 9)) for n, each in enumerate(word.operands)]
                return self._observe(self._apply(word, *operands))
        return None  # no generator can use it either


def _pointer(qualifier: str, block: str, dtype: DType, offset: int) -> Pointer:
    return Pointer(f"(({qualifier}{c_type(dtype)} *)({qualifier}void *)({block} + {offset}))", dtype)
