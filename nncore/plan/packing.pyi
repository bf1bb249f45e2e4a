from nncore.ir import Array

class Packer:
    def __init__(self, first: Array, end: Array, size: Array) -> None:
        """Buffers in order of `first`, none empty, over instants counted from 0. All arrays are int64."""
    def fit(self, rank: Array, capacity: int, work: int) -> tuple[Array | None, bool]:
        """Offsets or None, and whether the search ended within `work`. Buffers of low `rank` are tried first."""
