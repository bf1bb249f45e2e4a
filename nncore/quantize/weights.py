"""Rounds weights so that the errors cancel on the data that they meet."""

from __future__ import annotations

import numpy as np

from nncore.ir import Array
from nncore.ir.types import F64

_BLOCK = 64


def channel_scales(w: Array, importance: Array, bits: int) -> Array:
    """For `w[groups, out, depth]`: the step of each output channel. With few levels, clipping some weights pays."""
    top = 2 ** (bits - 1) - 1
    full = np.abs(w).max(2, keepdims=True) / top
    full = np.where(full > 0, full, full.max() or 1.0)
    if bits == 8:
        return full
    candidates = np.stack([full * part for part in np.linspace(1, 0.4, 13)])
    errors = [
        (np.square(np.clip(np.rint(w / s), -top - 1, top) * s - w) * importance[:, None]).sum(2) for s in candidates
    ]
    return np.take_along_axis(candidates, np.argmin(errors, 0)[None, :, :, None], 0)[0]


def round_weights(steps: Array, covariance: Array | None, rows: int, bits: int) -> Array:
    """Rounds `steps[groups, out, depth]` one input at a time, and lets the later ones make up for each error.

    This is the method of Frantar et al., "GPTQ" (2022). A covariance from few `rows` is trusted that much less.
    """
    top = 2 ** (bits - 1) - 1
    low = -top if bits == 8 else -top - 1  # int8 kernels may add two products in 16 bits
    if covariance is None:
        return np.clip(np.rint(steps), low, top)
    depth = steps.shape[2]
    variances = np.maximum(np.einsum("gii->gi", covariance), 0)
    order = np.argsort(-variances.sum(0), kind="stable")
    doubt = depth / (depth + 4 * rows)
    damping = variances * doubt + variances.mean(1, keepdims=True) * (0.01 + doubt / 4) + 1e-30
    damped = (covariance * (1 - doubt) + damping[:, None] * np.eye(depth))[:, order[:, None], order]
    upper = np.linalg.cholesky(np.linalg.inv(damped / damping.mean(1)[:, None, None])).transpose(0, 2, 1)
    upper = upper / np.einsum("gii->gi", upper)[:, :, None]
    w = np.ascontiguousarray(steps[:, :, order].transpose(0, 2, 1), F64)
    for start in range(0, depth, _BLOCK):
        stop = min(start + _BLOCK, depth)
        errors = np.empty_like(w[:, start:stop])
        for index in range(start, stop):
            done = index - start
            exact = w[:, index] - (upper[:, None, start:index, index] @ errors[:, :done])[:, 0]
            w[:, index] = np.clip(np.rint(exact), low, top)
            errors[:, done] = exact - w[:, index]
        w[:, stop:] -= upper[:, start:stop, stop:].transpose(0, 2, 1) @ errors
    return w.transpose(0, 2, 1)[:, :, np.argsort(order)]
