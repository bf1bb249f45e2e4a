"""The inner function of a dense layer: for a few channels at a time, each tile of a few pixels."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nncore.ir import Array
from nncore.kernels.choice import remembered
from nncore.kernels.packing import Packing
from nncore.kernels.registers.accumulators import Accumulators
from nncore.kernels.registers.assembler import Assembler, Function, Machine, Register
from nncore.kernels.registers.epilogues import RegisterEpilogue
from nncore.kernels.registers.macs import Mac, MacStep
from nncore.kernels.registers.pricing import holding


@dataclass(frozen=True)
class RegisterTile:
    mac: Mac
    epilogue: RegisterEpilogue
    depth: int
    stride: int
    """Elements from one pixel of the result to the next."""
    pixels: int
    channels: int
    unroll: int = 4
    held: int = 2

    @property
    def steps(self) -> int:
        return -(-self.depth // self.mac.step)

    @property
    def gathered_bytes(self) -> int:
        return 0 if self.mac.direct else self.steps * self.mac.step_bytes(self.pixels)

    @property
    def bias_comes_last(self) -> bool:
        mac = self.mac
        return mac.has_pixel_term or mac.mixes_sums or self.epilogue.gain > mac.gain

    @cached_property
    def packing(self) -> Packing:
        last, rows = self.bias_comes_last, self.epilogue.row_words
        own, shared = (0, rows) if self.epilogue.shared and not self.mac.finishes_by_channel else (rows, 0)
        steps = Packing(self.mac.w_type, self.channels, self.steps, self.mac.step, nibbles=self.mac.nibbles)
        return replace(steps, head_words=int(not last), tail_words=last + own, shared_words=shared)

    def ends(self, bias: Array, table: Array) -> tuple[list[Array], list[Array]]:
        """The head and the tail for `packing`."""
        if self.mac.finishes_by_channel:
            return [], [np.column_stack([bias, table])]
        rows = table[0] if self.epilogue.shared else table
        return ([], [bias[:, None], rows]) if self.bias_comes_last else ([bias[:, None]], [rows])


@remembered
def tile_function(machine: Machine, tile: RegisterTile, outputs: int, tiles: int, pixels: int) -> Function:
    """For so many channels, and the first `pixels` of each of so many tiles."""
    return holding(lambda held: _print(machine, tile, outputs, tiles, pixels, held), tile.held)


def _print(machine: Machine, tile: RegisterTile, outputs: int, tiles: int, pixels: int, held: int) -> Function:
    mac, itemsize = tile.mac, tile.epilogue.dtype.itemsize
    parameters = ["const void *activations", "const void *weights", "void *out"]
    parameters += ["const uint32_t *pixel_terms"] * mac.has_pixel_term
    asm = machine(len(parameters))
    w, walks = asm.given[1], tiles > 1
    out, x = asm.variable(asm.given[2], held > 1 + walks), asm.variable(asm.given[0], held > (0 if walks else 3))
    terms = [asm.variable(register, held > 4) for register in asm.given[3:]]
    tile_steps = [(x, tile.steps * mac.step_bytes(tile.pixels)), (out, tile.pixels * tile.stride * itemsize)]
    tile_steps += [(each, 4 * tile.pixels) for each in terms]

    def write_tile(channels: int) -> None:
        sums = mac.accumulators(asm, pixels, channels)
        for each in terms:
            with asm.opened(each, changes=walks) as pointer:
                mac.start(asm, sums, pointer)
                asm.advance(pointer, -4 * len(sums.grid) * (not walks))
        with asm.opened(x, changes=walks) as pointer:
            if not tile.bias_comes_last:
                sums.start_from(w, sums.by_channel)
            elif not terms:
                mac.start(asm, sums, None)
            unroll = tile.unroll if channels == tile.channels else 2
            sum_steps(asm, mac, sums, (pointer, w), MacStep(mac.step, tile.pixels), tile.depth, unroll, held > walks)
            asm.advance(pointer, -tile_steps[0][1] * (not walks))
        asm.advance(
            w, tile.packing.sizes(channels)[1] - tile.steps * tile.packing.step_size(channels) * mac.w_type.itemsize
        )
        with ExitStack() as opened:
            for number, finished in enumerate(mac.resolved(asm, sums)):
                if tile.bias_comes_last:
                    finished.add_bias(w, tile.epilogue.gain - mac.gain)
                pointer = pointer if number else opened.enter_context(asm.opened(out, changes=True))
                tile.epilogue.emit(asm, [column[:pixels] for column in finished.by_channel], w, pointer, tile.stride)
                asm.advance(pointer, len(finished.by_channel) * itemsize)
                finished.release()
            asm.advance(pointer, (tile_steps[1][1] - channels * itemsize) * walks)

    for _, panels, channels in tile.packing.parts(outputs):
        panel_bytes = sum(tile.packing.sizes(channels)) * walks
        for _ in asm.times(panels, held > 2 + 2 * walks):
            for _ in asm.times(tiles, held > 3):
                write_tile(channels)
                asm.advance(w, -panel_bytes)
            asm.advance(w, panel_bytes)
            for variable, step in tile_steps if walks else ():
                with asm.opened(variable, changes=True) as pointer:
                    asm.advance(pointer, channels * itemsize * (variable is out) - tiles * step)
    shape = f"{tiles * pixels} by {tile.depth} activations times {tile.depth} by {outputs} weights"
    return asm.function("dense", f"{shape}, to {tile.epilogue.dtype}.", parameters)


def sum_steps(
    asm: Assembler,
    mac: Mac,
    sums: Accumulators,
    pointers: tuple[Register, Register],
    step: MacStep,
    depth: int,
    unroll: int,
    held: bool,
) -> None:
    """Advances the pointers to activations and weights past them. `held` keeps the loop's counter in a register."""
    whole, rest = divmod(depth, mac.step) if mac.direct else (-(-depth // mac.step), 0)
    trips = whole // unroll if whole >= 2 * unroll else 0
    for _ in range(whole - trips * unroll):
        mac.multiply(asm, sums, *pointers, step)
    if trips:
        sums.settle()
    for _ in asm.times(trips, held):
        for _ in range(unroll):
            mac.multiply(asm, sums, *pointers, step)
    if rest:
        mac.multiply(asm, sums, *pointers, step._replace(size=rest))
