"""An accelerator for 1x1 convolutions, beside a CPU that runs the rest."""

import dataclasses

import numpy as np

from nncore import api
from nncore_target_acme.dsp import DSP

# A real driver would program the engine and wait for it.
DRIVER = api.Helper(
    "nn_npu",
    """static void nn_npu(const int8_t *x, const int8_t *w, int32_t *y, int pixels, int depth, int width, int zero) {
    for (int i = 0; i < pixels * width; i++) {
        y[i] = 0;
        for (int k = 0; k < depth; k++) y[i] += (x[i / width * depth + k] - zero) * w[i % width * depth + k];
    }
}""",
)


def pointwise(layer: api.Layer, context: api.Context) -> api.Code | api.Declined:
    conv, (x, w) = layer.op, layer.node.inputs
    if len(layer.nodes) > 1:
        return api.Declined("the engine has no epilogue")  # the layer is offered again, without its maps
    if conv.groups != 1 or any(window != api.Window() for window in conv.windows):
        return api.Declined("the engine has only a 1x1 window")
    if (x.dtype, w.dtype, conv.accumulator, conv.w_zero) != (np.int8, np.int8, np.int32, 0):
        return api.Declined("the engine takes symmetric int8 weights and int8 inputs")
    width, depth = w.shape[0], w.shape[-1]
    call = f"nn_npu(in0, in1, out, {x.type.size // depth}, {depth}, {width}, {conv.x_zero});"
    return api.Code(call, helpers=[DRIVER])


@api.hookimpl
def nncore_targets() -> list[api.Target]:
    return [dataclasses.replace(DSP, name="acme-npu", kernels=(api.Kernel("npu", (api.Conv,), pointwise),))]
