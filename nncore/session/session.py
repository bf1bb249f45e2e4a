"""A model that compiles itself for the shapes that it is given."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from nncore.errors import LengthError, RunError, Unsupported, UsageError
from nncore.ir import Growth
from nncore.session import saved
from nncore.session.lengths import Limits, OpenAxes
from nncore.session.variants import VariantCompiler
from nncore.toolchain.loaded.model import LoadedModel, tensors_of
from nncore.toolchain.loaded.variant import Variant
from nncore.user.options import Options, PathLike, host_options

if TYPE_CHECKING:
    from nncore.driver.model import Model
    from nncore.ir import Array
    from nncore.target import Target

MOST_THREADS = 256
MOST_VARIANTS = 64
"""How many shapes of one model stay loaded. Others come back from the cache."""
_STATE_FIXES_SHAPES = "a model with state must keep the shapes of its first inputs; start another session"


class Session(LoadedModel):
    """A model, compiled for this computer, with the bits that a device would give.

    Open dimensions stay open in the code, up to a bound that doubles when it is passed. A model that cannot have that
    is compiled for each set of input shapes that it meets. Threads may share a session, whose calls then take turns.
    The further keywords are those of `QuantizeOptions`.
    """

    def __init__(
        self, model: Model, target: str | Target = "native", threads: int = 1, *, cc: str | None = None, **options: Any
    ) -> None:
        self._begin(model, target, threads, host_options(cc=cc, **options))

    @classmethod
    def with_options(cls, model: Model, target: str | Target, threads: int, options: Options) -> Session:
        session = cls.__new__(cls)
        session._begin(model, target, threads, options)
        return session

    def _begin(self, model: Model, target: str | Target, threads: int, options: Options) -> None:
        if not isinstance(threads, int) or not 1 <= threads <= MOST_THREADS:
            raise UsageError(f"threads must be a whole number from 1 to {MOST_THREADS}, not {threads!r}")
        super().__init__(threads)
        source: VariantCompiler | saved.SavedVariants
        if not saved.is_saved_session(model):
            source = VariantCompiler(model, target, threads, options)
        elif target == "native" and options == Options():
            source = saved.SavedVariants(model)  # type: ignore[arg-type]
        else:
            raise UsageError("a saved session is compiled already, so of all options it takes only `threads`")
        self._source: VariantCompiler | saved.SavedVariants | None = source
        self._signature = signature = source.signature
        self.target: str = signature["target"]
        self.notes: list[str] = signature["notes"]
        self.quantization: dict[str, Any] | None = signature.get("quantization")
        """With `quantize`: what that cost, as in the report."""
        self.inputs, self.outputs = tensors_of(signature["inputs"]), tensors_of(signature["outputs"])
        self.output_ports: list[dict[str, Any]] = signature["output_ports"]
        """For each output: its scale and zero point, and the names of its classes."""
        self._fixed: bool = signature["fixed"]
        self._axes: OpenAxes | None = OpenAxes(signature) if signature.get("open_axes") else None
        """None if no dimension can stay open."""
        self._deciding: list[int] = []
        self._runs = 0
        """What random operators draw by. It is the session's, so that it goes on from one variant to the next."""
        self._locks: dict[int, threading.RLock] = {}
        if self._fixed:
            self._variant(())
            self._source = None  # nothing is left to compile, and the weights are in the library

    def reset(self) -> None:
        """Clears the state of a stateful model, and starts random numbers again."""
        with self._turn:
            super().reset()
            self._runs = 0

    def save(self, path: PathLike) -> None:
        """Writes what is compiled so far as one file, which `Session(path)` runs with no model and no compiler."""
        with self._turn:
            source = self._source
            loaded = list(self._variants.values())
            variants = source.every_variant() if isinstance(source, saved.SavedVariants) else loaded
            saved.save(Path(path), self._signature, variants)

    @property
    def _turn(self) -> threading.RLock:
        """A fork may copy a lock that is held, so each process has its own."""
        return self._locks.get(os.getpid()) or self._locks.setdefault(os.getpid(), threading.RLock())

    def _identity(self, sample: Sequence[Array], is_open: bool = False) -> tuple[Any, ...]:
        if self._fixed:
            return ()
        return (
            None if is_open else tuple(x.shape for x in sample),
            *((i, sample[i].tobytes()) for i in self._deciding),
        )

    def _variant(self, sample: Sequence[Array], may_be_open: bool = True) -> Variant:
        with self._turn:
            variant = self._variants.get(self._identity(sample))
            if variant is None and self._axes and may_be_open:
                variant = self._open_variant(sample, self._axes)
            if variant is None:
                if any(each.record["state"] or each.held for each in self._variants.values()):
                    raise UsageError(_STATE_FIXES_SHAPES)
                variant = self._add_variant(sample, outgrown=())
                assert variant is not None
        is_plain = variant.is_stateless if variant.lengths else variant.record["run_counter"] is None
        is_plain = is_plain and not variant.follows_data
        if not variant.real_shapes and (self._fixed or is_plain):
            self._usual = variant.instance
        return variant

    def _open_variant(self, sample: Sequence[Array], axes: OpenAxes) -> Variant | None:
        """Sized for the sample. None if that needs code for its own shapes, which a cache cannot have."""
        variant, fault = self._variants.get(self._identity(sample, is_open=True)), None
        if variant:
            with contextlib.suppress(LengthError):
                return variant.sized_for(sample)
        held = variant.held if variant else dict.fromkeys(self._signature["caches"], 0)
        axes.limits = axes.limits if variant else {}
        try:
            variant = self._add_open_variant(sample, (), held, axes.proposals(sample, held)) or variant
            return variant.sized_for(sample) if variant else None
        except LengthError as error:
            fault = error
        except Unsupported as error:
            if held:
                raise
            self._axes = axes if variant else None
            self.notes.append(f"it is compiled for each shape: {error}")
        if fault and variant and (held or variant.record["state"]):
            raise fault
        return None

    def _add_open_variant(
        self, sample: Sequence[Array], outgrown: Sequence[int], held: Mapping[str, int], proposals: Iterable[Limits]
    ) -> Variant | None:
        """It takes the place and the state of those that it covers, so that the weights are there only once."""
        assert self._source
        variant = self._source.open_variant(sample, Growth(self._runs, tuple(outgrown)), held, proposals)
        if variant is None:
            return None
        self._deciding = sorted({*self._deciding, *variant.record["deciding"]})
        key, self._usual = self._identity(sample, is_open=True), None
        for other, old in list(self._variants.items()):
            if other[1:] == key[1:] and (other == key or variant.takes(other[0])):
                variant.take_state(self._variants.pop(other))
            elif old.record["state"]:
                raise UsageError(_STATE_FIXES_SHAPES)
        self._keep(key, variant)
        return variant

    def _add_variant(self, sample: Sequence[Array], outgrown: Sequence[int]) -> Variant | None:
        growth = Growth(self._runs, tuple(outgrown))
        variant = self._source.variant(() if self._fixed else sample, growth) if self._source else None
        if variant is not None:
            self._deciding = sorted({*self._deciding, *variant.record["deciding"]})
            self._keep(self._identity(sample), variant)
        return variant

    def _keep(self, key: tuple[Any, ...], variant: Variant) -> None:
        self._variants[key] = variant
        if len(self._variants) > MOST_VARIANTS:
            del self._variants[next(each for each in self._variants if each[0] is not None or each[1:])]

    def _with_more_room(self, variant: Variant, sample: Sequence[Array], error: RunError) -> Variant | None:
        """Where sizes that data decides do not suit the open code, that is the code for the sample's own shapes."""
        outgrown = variant.record["capacities"]
        if not variant.lengths:
            return self._add_variant(sample, outgrown) if outgrown else None
        if outgrown and self._axes and not isinstance(error, LengthError):
            with contextlib.suppress(Unsupported):
                larger = self._add_open_variant(sample, outgrown, variant.held, [self._axes.limits])
                return larger and larger.sized_for(sample)
        elif not isinstance(error, LengthError):
            return None
        return self._variant(sample, may_be_open=False) if not (variant.record["state"] or variant.held) else None

    def _run_slowly(self, inputs: Sequence[Any], named: Mapping[str, Any], out: Sequence[Array] | None) -> list[Any]:
        arrays, count = self._accept(inputs, named)
        first = arrays if count is None else [x[0, ...] if count else np.zeros(x.shape[1:], x.dtype) for x in arrays]
        with self._turn:
            variant = self._variant(first)
            if variant.real_shapes or (count and (variant.follows_data or variant.held)):
                if out is not None:
                    raise UsageError("the shapes of this model's outputs depend on its data, so `out` cannot hold them")
                if count is not None:
                    return self._run_one_by_one(arrays, count)
            if count is None and (variant.record["capacities"] or (variant.lengths and variant.lengths.conditions)):
                return self._run_growing(variant, arrays, out)
            return self._run_variant(variant, arrays, count, out)

    def _run_one_by_one(self, arrays: Sequence[Array], count: int) -> list[Any]:
        rows = []
        for index in range(count):
            try:
                rows.append(self.run(*(array[index, ...] for array in arrays)))
            except RunError as error:
                raise error.within(f"sample {index}") from None
        return [[row[position] for row in rows] for position in range(len(self.outputs))]

    def _run_growing(self, variant: Variant, sample: list[Array], out: Sequence[Array] | None) -> list[Any]:
        """If the run stops, and this sample asks for more room, it runs again from the same state with that room."""
        state = variant.state()
        while True:
            try:
                return self._run_variant(variant, sample, None, out)
            except RunError as error:
                variant.restore(state)
                larger = self._with_more_room(variant, sample, error)
                if larger is None:
                    raise
            variant = larger
            variant.restore(state)

    def _call(
        self, variant: Variant, arrays: Sequence[Array], results: Sequence[Array], count: int, **how: Any
    ) -> None:
        if self._fixed or variant.record["run_counter"] is None:
            return super()._call(variant, arrays, results, count, **how)
        with self._turn:
            variant.instance.store(variant.record["run_counter"], (self._runs + 2**31) % 2**32 - 2**31)
            super()._call(variant, arrays, results, count, **how)
            self._runs = (self._runs + count) % 2**32
