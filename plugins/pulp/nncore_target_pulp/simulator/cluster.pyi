from collections.abc import Mapping
from typing import BinaryIO

L1: int
L2: int
L3: int
PROGRAM: int
MOST_CORES: int

class Fault(Exception): ...

class Cluster:
    def __init__(self, memories: Mapping[int, bytearray], entry: int, stacks: int) -> None:
        """`memories` are by the top four bits of their addresses. The stacks of cores 1 and up start at `stacks`."""
    def run(self, source: BinaryIO, sink: BinaryIO, most_cycles: int) -> tuple[int, list[tuple[int, int, int]]]:
        """The exit status; and the instructions, the cycles and the cycles stalled on DMA of each counted stretch."""
