"""The same CPU, for products that must never fall back to slow code."""

import dataclasses

import numpy as np

from nncore import api
from nncore_target_acme.dsp import DSP

INT8, INT32 = np.dtype("int8"), np.dtype("int32")
PRODUCTS = api.TypeChecker((api.Conv, api.MatMul), (api.Signature((INT8, INT8), INT32),), exhaustive=True)


@api.hookimpl
def nncore_targets() -> list[api.Target]:
    return [dataclasses.replace(DSP, name="acme-int8", checkers=(PRODUCTS,))]
