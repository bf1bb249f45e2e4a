# cython: boundscheck=False, wraparound=False, cdivision=True
"""Stacks items, each as low as it can go, and then presses the stack down."""

from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memset

import numpy as np

cdef struct Event:
    int64_t place, weight


cdef class Stacker:
    cdef const int64_t[::1] heights, starts, others, lows, highs
    cdef int64_t[::1] places, weights, homeless, storage, buckets
    cdef Event *events
    cdef Event *unsorted
    cdef int64_t work
    cdef uint64_t seed

    def __init__(self, heights, starts, others, lows, highs):
        self.heights, self.starts, self.others, self.lows, self.highs = heights, starts, others, lows, highs
        self.places, self.weights, self.homeless = np.empty((3, len(heights)), np.int64)
        most_events = 2 * np.diff(starts).max(initial=0) + 4
        self.storage, self.buckets = np.empty(4 * most_events, np.int64), np.empty(4 * most_events, np.int64)
        self.events = <Event *>&self.storage[0]
        self.unsorted = self.events + <Py_ssize_t>most_events
        self.seed = 0x9E3779B97F4A7C15

    def stack(self, const int64_t[::1] order):
        cdef int64_t item, place = 0, load
        cdef Py_ssize_t position, event, count
        self.places[:] = -1
        self.weights[:] = 1
        for position in range(len(order)):
            item = order[position]
            count, load = self.obstacles(item, <int64_t>1 << 62), 0
            for event in range(count):
                load += self.events[event].weight
                place = self.events[event].place
                if not load and self.events[event + 1].place > place:
                    break
            self.places[item] = place
        return np.array(self.places)

    def press(self, places, int64_t top, int64_t budget):
        """Whatever has no place takes the one where it turns out least. An item weighs more each time it is moved."""
        cdef Py_ssize_t item, edge, waiting = 0, pick
        cdef int64_t place, other
        np.copyto(np.asarray(self.places), places)
        self.work = 0
        for item in range(len(self.places)):
            self.weights[item] = 1
            if self.places[item] + self.heights[item] > top:
                self.places[item], self.homeless[waiting] = -1, item
                waiting += 1
        with nogil:
            while waiting and self.work < budget:
                pick, waiting = self.random(waiting), waiting - 1
                item, self.homeless[pick] = self.homeless[pick], self.homeless[waiting]
                self.places[item] = place = self.lightest_place(item, top - self.heights[item])
                self.weights[item] += 1 + self.heights[item] // 16
                for edge in range(self.starts[item], self.starts[item + 1]):
                    other = self.others[edge]
                    if self.places[other] >= 0 and self.lows[edge] < place - self.places[other] < self.highs[edge]:
                        self.places[other], self.homeless[waiting] = -1, other
                        waiting += 1
        return None if waiting else np.array(self.places)

    cdef int64_t lightest_place(self, int64_t item, int64_t highest) noexcept nogil:
        """One end of the stretch of places under the least weight. Ties are broken at random."""
        cdef Py_ssize_t event, count = self.obstacles(item, highest)
        cdef int64_t load = 0, least = -1, ties = 0, best = 0, start, stop
        for event in range(count - 1):
            load += self.events[event].weight
            start, stop = self.events[event].place, self.events[event + 1].place
            if start < stop and (least < 0 or load <= least):
                ties, least = ties + 1 if load == least else 1, load
                if not self.random(ties):
                    best = start if self.random(2) else stop - 1
        return best

    cdef Py_ssize_t obstacles(self, int64_t item, int64_t highest) noexcept nogil:
        """Lists, in order, where the weight in the item's way changes, from 0 to just past `highest`."""
        cdef Py_ssize_t edge, count = 1
        cdef int64_t base, start, stop, weight, last = 0
        self.unsorted[0] = Event(0, 0)
        for edge in range(self.starts[item], self.starts[item + 1]):
            base = self.places[self.others[edge]]
            start, stop = max(base + self.lows[edge] + 1, 0), min(base + self.highs[edge], highest + 1)
            if base >= 0 and start < stop:
                weight, last = self.weights[self.others[edge]], max(last, stop)
                self.unsorted[count], self.unsorted[count + 1] = Event(start, weight), Event(stop, -weight)
                count += 2
        sort_events(self.unsorted, self.events, count, last, &self.buckets[0])
        self.events[count] = Event(highest + 1, 0)
        count += 1
        self.work += 8 + self.starts[item + 1] - self.starts[item] + 4 * count
        return count

    cdef int64_t random(self, int64_t limit) noexcept nogil:
        self.seed = self.seed * 6364136223846793005ULL + 1442695040888963407ULL
        return (self.seed >> 33) % limit


cdef void sort_events(Event *events, Event *ordered, Py_ssize_t count, int64_t last, int64_t *buckets) noexcept nogil:
    """Places lie between 0 and `last`. They are counted into a few buckets each, and Shell's sort does the rest."""
    cdef Py_ssize_t index, hole, used, shift = 0, fullest = 0, gap = 1
    cdef Event moved
    while last >> shift >= 4 * count:
        shift += 1
    used = (last >> shift) + 2
    memset(buckets, 0, used * sizeof(int64_t))
    for index in range(count):
        buckets[(events[index].place >> shift) + 1] += 1
    for index in range(1, used):
        fullest = max(fullest, buckets[index])
        buckets[index] += buckets[index - 1]
    for index in range(count):
        hole = events[index].place >> shift
        ordered[buckets[hole]] = events[index]
        buckets[hole] += 1
    while 27 * gap < fullest:
        gap = 3 * gap + 1
    while gap:
        for index in range(gap, count):
            moved, hole = ordered[index], index
            while hole >= gap and ordered[hole - gap].place > moved.place:
                ordered[hole] = ordered[hole - gap]
                hole -= gap
            ordered[hole] = moved
        gap //= 3
