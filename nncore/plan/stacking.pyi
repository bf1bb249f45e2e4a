from nncore.ir import Array

class Stacker:
    def __init__(self, heights: Array, starts: Array, others: Array, lows: Array, highs: Array) -> None:
        """For each edge e in `starts[i]:starts[i + 1]`, `place[i] - place[others[e]]` may not lie strictly between
        `lows[e]` and `highs[e]`. Every edge is listed from both ends. All arrays are int64."""
    def stack(self, order: Array) -> Array:
        """The place of each item, when each in turn takes the lowest that is free."""
    def improve(self, places: Array, bound: int, budget: int) -> Array:
        """A deterministic local search. It stops at a top of `bound`, or after `budget` units of work."""
