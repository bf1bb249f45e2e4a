# cython: boundscheck=False, wraparound=False, cdivision=True
"""Stacks items, each as low as it can go, and searches the order for the lowest top."""

from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport qsort

import numpy as np


cdef int by_start(const void *a, const void *b) noexcept nogil:
    cdef int64_t x = (<const int64_t *>a)[0], y = (<const int64_t *>b)[0]
    return (x > y) - (x < y)


cdef class Stacker:
    cdef const int64_t[::1] heights, starts, others, lows, highs
    cdef int64_t[::1] places, blocked
    cdef int64_t top, work
    cdef uint64_t seed

    def __init__(self, heights, starts, others, lows, highs):
        self.heights, self.starts, self.others, self.lows, self.highs = heights, starts, others, lows, highs
        self.places = np.empty(len(heights), np.int64)
        self.blocked = np.empty(2 * np.diff(starts).max(initial=0) + 2, np.int64)
        self.seed = 0x9E3779B97F4A7C15

    def stack(self, const int64_t[::1] order):
        self.fill(order, 0, 0)
        return np.array(self.places)

    def improve(self, places, int64_t bound, int64_t budget):
        """Moves one item at a time to elsewhere in the order, and keeps what is no worse than a while ago."""
        cdef int64_t[::1] order = np.argsort(places, kind="stable").astype(np.int64), trial = order.copy()
        cdef int64_t[::1] current = np.array(places), best = np.array(places)
        cdef int64_t best_top = (places + self.heights).max(), source, destination, step, item, trip = 0
        cdef Py_ssize_t count = len(order)
        cdef double cost = self.fill(order, 0, bound), trial_cost
        cdef double[::1] history = np.full(32, cost)
        current[:] = self.places
        self.work = 0
        with nogil:
            while self.work < budget and best_top > bound:
                source = self.random(count)
                if self.random(2):  # half of the moves are aimed at an item that sticks out, or at a neighbour
                    for step in range(count):
                        item = order[(source + step) % count]
                        if current[item] + self.heights[item] >= best_top:
                            break
                    step = self.starts[item + 1] - self.starts[item]
                    if step and self.random(2):
                        item = self.others[self.starts[item] + self.random(step)]
                    for source in range(count):
                        if order[source] == item:
                            break
                destination = self.random(count)
                trial[:] = order
                step = 1 if destination > source else -1
                item = source
                while item != destination:
                    trial[item] = order[item + step]
                    item += step
                trial[destination] = order[source]
                self.places[:] = current
                trial_cost = self.fill(trial, min(source, destination), bound)
                if self.top < best_top:
                    best_top = self.top
                    best[:] = self.places
                if trial_cost <= cost or trial_cost <= history[trip % 32]:
                    cost = trial_cost
                    order[:] = trial
                    current[:] = self.places
                history[trip % 32] = cost
                trip += 1
        return np.asarray(best)

    cdef int64_t random(self, int64_t limit) noexcept nogil:
        self.seed = self.seed * 6364136223846793005ULL + 1442695040888963407ULL
        return (self.seed >> 33) % limit

    cdef double fill(self, const int64_t[::1] order, Py_ssize_t kept, int64_t bound) noexcept nogil:
        """Places all but the first `kept` items again. The cost grows fast with all that lies above `bound`."""
        cdef Py_ssize_t position, edge, count
        cdef int64_t item, place, base
        cdef double cost = 0, excess
        for position in range(kept, len(order)):
            self.places[order[position]] = -1
        self.top = 0
        for position in range(len(order)):
            item = order[position]
            if position >= kept:
                count = 0
                for edge in range(self.starts[item], self.starts[item + 1]):
                    base = self.places[self.others[edge]]
                    if base >= 0:
                        self.blocked[2 * count] = base + self.lows[edge]
                        self.blocked[2 * count + 1] = base + self.highs[edge]
                        count += 1
                qsort(&self.blocked[0], count, 2 * sizeof(int64_t), by_start)
                place = 0
                for edge in range(count):
                    if self.blocked[2 * edge] >= place:
                        break
                    place = max(place, self.blocked[2 * edge + 1])
                self.places[item] = place
                self.work += self.starts[item + 1] - self.starts[item] + 4 * count
            place = self.places[item] + self.heights[item]
            self.top = max(self.top, place)
            excess = max(0, place - bound)
            cost += excess * excess * excess
        self.work += 2 * len(order)
        return cost
