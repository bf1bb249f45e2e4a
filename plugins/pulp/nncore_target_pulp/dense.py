"""Convolutions and matrix products on 8-bit data, in tiles of up to four neighbouring pixels by four channels.

A tile reads its input in place. Only one that meets the padding first copies its window into scratch. A depthwise
layer is the same loop, on weight words with one byte that is not zero.
"""

from __future__ import annotations

import numpy as np

from nncore import api
from nncore_target_pulp.epilogue import Epilogue, epilogue
from nncore_target_pulp.vocabulary import CHANNELS, COPY, FARTHEST, FILL, FILL_SLACK, dots

_WORD = 4


def generate(layer: api.Layer, context: api.Context) -> api.Code | api.Declined:
    product = api.describe_product(layer, context)
    if isinstance(product, api.Declined):
        return product
    if product.x_type.itemsize != 1 or not -128 <= product.weight_range[0] <= product.weight_range[1] <= 127:
        return api.Declined("the inputs, or the weights less their zero point, are wider than 8 bits")
    if product.groups != 1 and not product.groups == product.inputs == product.outputs:
        return api.Declined("it is grouped, but not depthwise")
    if product.groups != 1 and product.inputs * product.columns.dilation > FARTHEST:
        return api.Declined("its taps lie too far apart")
    tile = _Tile.best(product, context)
    ending = epilogue(layer, product, tile.pixels)
    return ending if isinstance(ending, api.Declined) else tile.code(ending, context)


class _Tile:
    def __init__(self, product: api.Product, pixels: int) -> None:
        self.product, self.pixels, self.depthwise = product, pixels, product.groups != 1
        columns, inputs = product.columns, product.inputs
        self.apart = columns.stride * inputs
        self.span = (pixels - 1) * columns.stride + columns.reach
        """The input columns of one tile."""
        self.pitch = -(-self.span * inputs // _WORD) * _WORD
        self.runs = columns.size if columns.dilation > 1 and not self.depthwise else 1
        """In each row of the window."""
        self.run_bytes = inputs if self.depthwise else columns.size // self.runs * inputs
        self.copies = product.is_padded or self.run_bytes % _WORD != 0
        self.scratch = (product.rows.size * self.pitch + FILL_SLACK) * self.copies

    @staticmethod
    def best(product: api.Product, context: api.Context) -> _Tile:
        levels = context.target.levels
        assert levels and levels.memories[0].size

        def cycles(tile: _Tile) -> tuple[bool, int]:
            crowds = not tile.depthwise and 2 * tile.scratch * levels.cores > (levels.memories[0].size or 0)
            return crowds and tile.pixels > 1, -(-product.columns.positions // tile.pixels) * (
                5 * tile.pixels + CHANNELS
            )

        tiles = (_Tile(product, pixels) for pixels in range(min(4, product.columns.positions), 0, -1))
        return min((tile for tile in tiles if (tile.pixels - 1) * tile.apart <= FARTHEST), key=cycles)

    def code(self, ending: Epilogue, context: api.Context) -> api.Code:
        product, rows, columns = self.product, self.product.rows, self.product.columns
        stream = self._packed(ending)
        blocks, across = len(stream), -(-columns.positions // self.pixels)
        units, cores = product.batch * rows.positions * across * blocks, context.target.levels.cores  # type: ignore[union-attr]
        step = product.inputs * columns.dilation if self.depthwise else _WORD
        adder = dots(self.pixels, self.apart, step, product.x_type.kind == "i")
        words = columns.size if self.depthwise else -(-self.run_bytes // _WORD)
        start = f"x{' + channel' * self.depthwise}"
        sums = [
            f"w = {adder.name}(sums, {start} + row * pitch + run * {product.inputs * columns.dilation}, w, {words});"
        ]
        for name, count in ("run", self.runs), ("row", rows.size):
            unrolled = "#if NN_CORE_V\n#pragma GCC unroll 3\n#endif\n" * (1 < count <= 3)
            sums = [unrolled + api.block(f"for (int32_t {name} = 0; {name} < {count}; {name}++)", sums)]
        tile = [f"int32_t sums[] = {{{', '.join([f'w[{c}]' for c in range(CHANNELS)] * self.pixels)}}};"]
        tile += [f"w += {CHANNELS};", *sums, *ending.lines]
        lines = [
            f"const uint32_t line = place / {across}, y = line % {rows.positions};",
            f"uint32_t column = place % {across} * {self.pixels};",
            *[f"if (column > {columns.positions - self.pixels}) column = {columns.positions - self.pixels};"]
            * (columns.positions % self.pixels != 0),
            *self._window(),
            f"const int32_t *w = stream + block * {stream.shape[1]};",
            f"const uint32_t count = left < {blocks} - block ? left : {blocks} - block;",
            f"uint32_t at = (line * {columns.positions} + column) * {product.outputs} + block * {CHANNELS};",
            api.block(
                f"for (int32_t channel = (int32_t)block * {CHANNELS}, end = channel + (int32_t)count * {CHANNELS}; "
                f"channel != end; channel += {CHANNELS}, at += {CHANNELS})",
                tile,
            ),
            "left -= count;",
        ]
        body = [
            "/* Dividing by a constant is many times faster. */",
            f"const uint32_t below = {units}u * (uint32_t)part, above = below + {units};",
            f"const uint32_t first = parts == {cores} ? below / {cores} : below / (uint32_t)parts;",
            f"uint32_t left = (parts == {cores} ? above / {cores} : above / (uint32_t)parts) - first;",
            api.block(
                f"for (uint32_t place = first / {blocks}, block = first % {blocks}; left; place++, block = 0)", lines
            ),
        ]
        helpers = (adder, *ending.helpers, *(COPY, FILL) * self.copies)
        variant = f"{self.pixels}x{CHANNELS}, {ending.name}"
        return api.Code("\n".join(body), {"stream": stream}, helpers, self.scratch, splits=True, variant=variant)

    def _window(self) -> list[str]:
        """Declares `x`, the first byte that the tile reads, and `pitch`, the step to its next row."""
        product, rows, columns, inputs = self.product, self.product.rows, self.product.columns, self.product.inputs
        line_bytes, zero = columns.length * inputs, product.x_zero % 256
        lines = [
            f"const int32_t top = (int32_t)y * {rows.stride} - {rows.before};",
            f"const int32_t side = (int32_t)column * {columns.stride} - {columns.before};",
            f"const uint8_t *image = (const uint8_t *)in0 + line / {rows.positions} * {rows.length * line_bytes}, *x;",
            f"int32_t pitch = {rows.dilation * line_bytes};",
        ]
        in_place = f"x = image + top * {line_bytes} + side * {inputs};"
        if not self.copies:
            return [*lines, in_place]
        last_top, last_side = rows.length - rows.reach, columns.length - self.span
        inside = f"top >= 0 && top <= {last_top} && side >= 0 && side <= {last_side}"
        if self.run_bytes % _WORD:  # whole words would reach past the end of the tensor
            inside += f" && ({last_top} - top) * {line_bytes} + ({last_side} - side) * {inputs} >= {_WORD - 1}"
        copy = f"""const int32_t skipped = side < 0 ? -side : 0;
const int32_t stop = side > {last_side} ? {columns.length} - side : {self.span};
for (int32_t row = 0; row < {rows.size}; row++) {{
    uint8_t *to = scratch + row * {self.pitch};
    const int32_t source = top + row * {rows.dilation};
    if (source < 0 || source >= {rows.length} || stop <= skipped) {{
        nn_fill(to, {zero}, {self.pitch});
        continue;
    }}
    nn_fill(to, {zero}, (uint32_t)skipped * {inputs});
    nn_copy(to + skipped * {inputs}, image + source * {line_bytes} + (side + skipped) * {inputs},
            (uint32_t)(stop - skipped) * {inputs});
    nn_fill(to + stop * {inputs}, {zero}, (uint32_t)({self.span} - stop) * {inputs});
}}
x = scratch, pitch = {self.pitch};"""
        return [*lines, f"{api.block(f'if ({inside})', in_place)} {api.block('else', copy)}"]

    def _packed(self, ending: Epilogue) -> np.ndarray:
        """For each block of channels, as int32: the biases, a word of each channel in turn, and the parameters."""
        product, blocks = self.product, -(-self.product.outputs // CHANNELS)

        def by_block(array: np.ndarray) -> np.ndarray:
            padded = np.pad(array, [(0, -len(array) % CHANNELS)] + [(0, 0)] * (array.ndim - 1))
            return padded.reshape(blocks, CHANNELS, *array.shape[1:])

        if self.depthwise:
            runs = product.matrix[:, :, None] * np.eye(_WORD, dtype=np.int8)[np.arange(product.outputs) % _WORD, None]
        else:
            runs = np.pad(
                product.matrix.reshape(product.outputs, -1, self.run_bytes),
                [(0, 0), (0, 0), (0, -self.run_bytes % _WORD)],
            )
        words = np.ascontiguousarray(runs, np.int8).reshape(product.outputs, -1).view("<i4")
        bias = ending.bias - product.x_zero * product.matrix.sum(1, np.int64)
        parts = by_block(bias), by_block(words).transpose(0, 2, 1), by_block(ending.parameters)
        return np.hstack([part.reshape(blocks, -1).astype(np.int32) for part in parts])


KERNEL = api.Kernel("core-v dot", (api.Conv, api.MatMul), generate)
