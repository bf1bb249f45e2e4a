from nncore.ir import Array

class Stacker:
    def __init__(self, heights: Array, starts: Array, others: Array, lows: Array, highs: Array) -> None:
        """For each edge e in `starts[i]:starts[i + 1]`, `place[i] - place[others[e]]` may not lie strictly between
        `lows[e]` and `highs[e]`. Every edge is listed from both ends. All arrays are int64."""
    def stack(self, order: Array) -> Array:
        """The place of each item, when each in turn takes the lowest that is free."""
    def press(self, places: Array, top: int, budget: int) -> Array | None:
        """Places that all end by `top`, found from these by a deterministic search within `budget`; or None."""
