"""Measures how far a quantised model is from the float one."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from nncore.errors import UsageError
from nncore.ir import Array
from nncore.ir.types import F64

EXACT = 200.0
"""The decibels that stand for no error at all."""


def decibels(signal: float, noise: float) -> float:
    with np.errstate(all="ignore"):
        return (
            EXACT
            if noise == 0
            else float(np.clip(np.nan_to_num(10 * np.log10(F64.type(signal) / noise), nan=-EXACT), -EXACT, EXACT))
        )


def energies(exact: Array, got: Array) -> Array:
    """The energy of the signal and of the error. A result of another shape is all error."""
    signal = np.square(exact, dtype=F64).sum()
    return np.array([signal, np.square(got.astype(F64) - exact).sum() if got.shape == exact.shape else signal])


@dataclass(frozen=True)
class Quality:
    snr: list[float]
    """For each output, in decibels."""
    accuracy: float | None
    """In percent."""


def measure(exact: Sequence[Sequence[Array]], results: Iterable[Sequence[Array]], labels: Array | None) -> Quality:
    """Both have the outputs for each sample. The first output says the class, as scores or as a number."""
    totals, right = np.zeros((len(exact[0]), 2)), 0
    for index, (wanted, got) in enumerate(zip(exact, results, strict=True)):
        totals += list(map(energies, wanted, got))
        if labels is not None:
            right += int(np.sum(_classes(got[0], labels.shape[1]) == labels[index]))
    return Quality([decibels(*pair) for pair in totals], None if labels is None else 100 * right / labels.size)


def _classes(output: Array, rows: int) -> Array:
    if output.size % rows:
        raise UsageError(f"a sample has {rows} labels, which do not fit the first output, {list(output.shape)}")
    scores = output.reshape(rows, -1)
    if scores.shape[1] > 1:
        return scores.argmax(1)
    return scores[:, 0] > 0.5 if output.dtype.kind == "f" else scores[:, 0]
