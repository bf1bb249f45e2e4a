# cython: boundscheck=False, wraparound=False, cdivision=True
"""A complete search for offsets that fit a capacity.

Any placement can be let down until each buffer rests on another or on 0. So the search fills from the bottom: it
takes an instant in a valley, and asks which buffer lies lowest there, if any. It takes first the instants with few
answers and many past failures. A branch ends when an instant's floor, plus all that is still to come there, passes
the capacity. Buffers that no longer share an instant are solved apart.
"""

from libc.stdint cimport INT32_MAX, int64_t

import numpy as np

cdef int64_t UNREACHABLE = <int64_t>1 << 61

cdef enum Outcome:
    FITS, NO_FIT, OUT_OF_WORK


cdef class Packer:
    cdef const int64_t[::1] first, end, size, rank
    cdef int64_t[::1] offset, lowest, floor, to_come, answers
    cdef int64_t[:, ::1] waiting, saved
    cdef double[::1] failures
    cdef int64_t capacity, work

    def __init__(self, first, end, size):
        self.first, self.end, self.size = first, end, size
        count, instants = len(size), end.max()
        self.offset, self.lowest = np.empty((2, count), np.int64)
        self.floor, self.to_come, self.answers = np.empty((3, instants), np.int64)
        self.waiting, self.saved = np.empty((2, count + 1, count), np.int64)
        self.failures = np.zeros(instants)

    def fit(self, rank, int64_t capacity, int64_t work):
        cdef Py_ssize_t buffer, instant, count = len(self.size)
        cdef Outcome outcome
        self.rank, self.capacity, self.work = rank, capacity, work
        self.lowest[:] = 0
        self.to_come[:] = 0
        for instant in range(len(self.failures)):
            self.failures[instant] *= 0.5
        for buffer in range(count):
            self.waiting[0, buffer] = buffer
            self.count(buffer, 1)
        with nogil:
            outcome = self.solve_apart(&self.waiting[0, 0], count, 0)
        return np.array(self.offset) if outcome == FITS else None, outcome != OUT_OF_WORK

    cdef Outcome solve_apart(self, int64_t *waiting, Py_ssize_t count, Py_ssize_t depth) noexcept nogil:
        """`waiting` is in order of first instant, so each independent part is one run of it."""
        cdef Py_ssize_t start = 0, stop
        cdef int64_t reach
        cdef Outcome outcome
        while start < count:
            stop, reach = start + 1, self.end[waiting[start]]
            while stop < count and self.first[waiting[stop]] < reach:
                reach = max(reach, self.end[waiting[stop]])
                stop += 1
            outcome = self.solve(waiting + start, stop - start, reach, depth)
            if outcome != FITS:
                return outcome
            start = stop
        return FITS

    cdef Outcome solve(self, int64_t *waiting, Py_ssize_t count, int64_t reach, Py_ssize_t depth) noexcept nogil:
        cdef Py_ssize_t position, kept
        cdef int64_t buffer, chosen, instant, level
        cdef int64_t *rest = &self.waiting[depth + 1, 0]
        cdef int64_t *saved = &self.saved[depth, 0]
        cdef Outcome outcome
        while self.work > 0:
            instant = self.tightest_instant(waiting, count, reach)
            if instant < 0:
                return NO_FIT
            level = self.floor[instant]
            for position in range(count):
                saved[position] = self.lowest[waiting[position]]
            chosen = self.next_answer(waiting, count, instant, level, -1)
            while chosen >= 0:
                self.offset[chosen], kept = level, 0
                for position in range(count):
                    buffer = waiting[position]
                    if buffer != chosen:
                        rest[kept] = buffer
                        kept += 1
                        if self.meet(buffer, chosen):
                            self.lowest[buffer] = max(self.lowest[buffer], level + self.size[chosen])
                self.count(chosen, -1)
                outcome = self.solve_apart(rest, kept, depth + 1)
                self.count(chosen, 1)
                if outcome != NO_FIT:
                    return outcome
                for position in range(count):
                    self.lowest[waiting[position]] = saved[position]
                chosen = self.next_answer(waiting, count, instant, level, chosen)
            if level + self.to_come[instant] == self.capacity:
                return NO_FIT
            self.leave_empty(waiting, count, instant, level, saved)
        return OUT_OF_WORK

    cdef int64_t tightest_instant(self, int64_t *waiting, Py_ssize_t count, int64_t reach) noexcept nogil:
        """Brings the floors up to date. -1 if some instant cannot hold what is to come."""
        cdef Py_ssize_t position
        cdef int64_t buffer, instant, level, ground, slack, best = -1
        cdef double score, least = 1e300
        for instant in range(self.first[waiting[0]], reach):
            self.floor[instant], self.answers[instant] = UNREACHABLE, 0
        for position in range(count):
            buffer = waiting[position]
            level = self.lowest[buffer]
            if level + self.size[buffer] > self.capacity:
                return -1
            for instant in range(self.first[buffer], self.end[buffer]):
                self.floor[instant] = min(self.floor[instant], level)
            self.work -= 8 + self.end[buffer] - self.first[buffer]
        for instant in range(self.first[waiting[0]], reach):
            if self.floor[instant] + self.to_come[instant] > self.capacity:
                self.failures[instant] += 1
                return -1
        for position in range(count):
            buffer = waiting[position]
            ground = level = self.lowest[buffer]
            for instant in range(self.first[buffer], self.end[buffer]):
                ground = min(ground, self.floor[instant])
            for instant in range(self.first[buffer], self.end[buffer]):
                if self.floor[instant] == level:  # it is no valley while something could still slip under
                    self.answers[instant] += 1 if ground == level else INT32_MAX
        for instant in range(self.first[waiting[0]], reach):
            slack = self.capacity - self.floor[instant] - self.to_come[instant]
            score = (self.answers[instant] + (slack > 0)) / (1 + self.failures[instant])
            if self.answers[instant] < INT32_MAX and score < least:
                best, least = instant, score
        return best

    cdef int64_t next_answer(
        self, int64_t *waiting, Py_ssize_t count, int64_t instant, int64_t level, int64_t tried
    ) noexcept nogil:
        """The next buffer by rank that could lie at `level` there, and is no twin of the one just `tried`."""
        cdef Py_ssize_t position
        cdef int64_t buffer, best = -1
        for position in range(count):
            buffer = waiting[position]
            if self.lowest[buffer] != level or not self.covers(buffer, instant):
                continue
            if tried >= 0 and (self.rank[buffer] <= self.rank[tried] or self.twins(buffer, tried)):
                continue
            if best < 0 or self.rank[buffer] < self.rank[best]:
                best = buffer
        return best

    cdef void leave_empty(
        self, int64_t *waiting, Py_ssize_t count, int64_t instant, int64_t level, int64_t *lowest
    ) noexcept nogil:
        """No buffer lies at `level` there. So each that could must rest on one still to come, or on such a one."""
        cdef Py_ssize_t position, other
        cdef int64_t buffer, support, lowest_top = UNREACHABLE
        for position in range(count):
            buffer = waiting[position]
            if lowest[position] == level and self.covers(buffer, instant):
                support = UNREACHABLE
                for other in range(count):
                    if self.meet(buffer, waiting[other]) and not (
                        lowest[other] == level and self.covers(waiting[other], instant)
                    ):
                        support = min(support, lowest[other] + self.size[waiting[other]])
                self.lowest[buffer] = support
                lowest_top = min(lowest_top, support + self.size[buffer])
                self.work -= count
        for position in range(count):
            buffer = waiting[position]
            if self.lowest[buffer] != lowest[position]:
                self.lowest[buffer] = min(self.lowest[buffer], lowest_top)

    cdef inline bint covers(self, int64_t buffer, int64_t instant) noexcept nogil:
        return self.first[buffer] <= instant < self.end[buffer]

    cdef inline bint meet(self, int64_t a, int64_t b) noexcept nogil:
        return self.first[a] < self.end[b] and self.first[b] < self.end[a]

    cdef inline bint twins(self, int64_t a, int64_t b) noexcept nogil:
        return self.first[a] == self.first[b] and self.end[a] == self.end[b] and self.size[a] == self.size[b]

    cdef void count(self, int64_t buffer, int64_t sign) noexcept nogil:
        cdef int64_t instant
        for instant in range(self.first[buffer], self.end[buffer]):
            self.to_come[instant] += sign * self.size[buffer]
