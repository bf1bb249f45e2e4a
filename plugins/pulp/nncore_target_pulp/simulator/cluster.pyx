# cython: boundscheck=False, wraparound=False, cdivision=True
"""Runs the cores of a cluster in lockstep, over banked L1, L2, L3 and a DMA engine.

The top four bits of an address choose its memory. Core 0 runs the program, and starts the others with a fork.
"""

from cpython.exc cimport PyErr_CheckSignals
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy, memset

from nncore_target_pulp.simulator.decode import decode

include "operations.pxi"

cpdef enum:
    L1 = 1
    L2 = 2
    L3 = 3
    PROGRAM = 4
    MOST_CORES = 16

cdef enum:
    BANKS = 16
    TAKEN_BRANCH = 2
    BARRIER = 10
    DMA_SETUP = 30
    BEYOND_L1 = 10
    WORKER_STACK = 16384 + 16
    POISON = 0x5A
    SIGNED = 8
    POST_INCREMENT = 16
    NOWHERE = 64

cdef enum Service:  # the first three are Linux's, so that QEMU can run the same program
    READ = 63
    WRITE = 64
    EXIT = 93
    BEGIN = 1000
    END = 1001
    FORK = 1002
    AWAIT_PARTS = 1003
    DMA_START = 1004
    DMA_WAIT = 1005

cdef uint64_t NEVER = <uint64_t>1 << 63

cdef struct Instruction:
    uint64_t reads
    uint32_t immediate
    int32_t detail
    uint8_t operation, rd, rs1, rs2, rs3, length

cdef struct Core:
    uint32_t x[65]
    uint32_t pc
    uint32_t loop_start[2]
    uint32_t loop_end[2]
    uint32_t loop_count[2]
    uint64_t ready, loading


class Fault(Exception):
    """The program did what the hardware does not allow, or what would go wrong on it."""


cdef class Cluster:
    cdef uint8_t *memory[16]
    cdef uint32_t sizes[16]
    cdef uint64_t bank_busy[BANKS]
    cdef Instruction *decoded
    cdef Core cores[MOST_CORES]
    cdef Core caller
    cdef int parts, unfinished, waiting
    cdef bint forked, counting
    cdef int32_t fork_result
    cdef uint32_t stacks
    cdef uint64_t now, instructions, stalled, dma_free
    cdef list transfers, costs, kept
    cdef object source, sink, status, mark

    def __init__(self, memories, uint32_t entry, uint32_t stacks):
        cdef uint8_t[::1] view
        self.kept, self.transfers, self.costs = list(memories.values()), [], []
        for number, content in memories.items():
            if len(content):
                view = content
                self.memory[number], self.sizes[number] = &view[0], len(content)
        self.decoded = <Instruction *>calloc(self.sizes[PROGRAM] // 2 + 1, sizeof(Instruction))
        if not self.decoded:
            raise MemoryError
        self.cores[0].pc, self.stacks, self.parts, self.now = entry, stacks, 1, 1

    def __dealloc__(self):
        free(self.decoded)

    def run(self, source, sink, uint64_t most_cycles):
        cdef int turn, number, first = 0
        self.source, self.sink = source, sink
        while self.status is None:
            first = first + 1 if first + 1 < self.parts else 0  # each core in turn has first call on the banks
            for turn in range(self.parts):
                number = first + turn - (self.parts if first + turn >= self.parts else 0)
                if number < self.parts and self.cores[number].ready <= self.now:
                    self.step(&self.cores[number])
            self.now = self.now + 1 if self.forked else max(self.now + 1, self.cores[0].ready)
            if not self.now & 0xFFFF:
                PyErr_CheckSignals()
            if self.now > most_cycles:
                raise Fault(f"the program has not ended after {most_cycles} cycles")
        return self.status, self.costs

    cdef inline int step(self, Core *core) except -1:
        cdef uint32_t offset = core.pc - (<uint32_t>PROGRAM << 28), a, b, following
        cdef Instruction *instruction
        cdef Operation operation
        cdef int cycles = 1, level
        cdef bint taken
        if offset >= self.sizes[PROGRAM]:
            return self.leave(core)
        instruction = &self.decoded[offset >> 1]
        if instruction.operation == UNDECODED:
            self.fetch(core, instruction)
        if instruction.reads & core.loading:
            core.loading = 0
            return 0
        operation, following = <Operation>instruction.operation, core.pc + instruction.length
        a, b = core.x[instruction.rs1], core.x[instruction.rs2] + instruction.immediate
        core.loading = 0
        if operation >= ADD:
            core.x[instruction.rd] = compute(operation, a, b, core.x[instruction.rs3], instruction.detail)
            cycles = cycles_of(operation, b)
        elif operation <= STORE:
            cycles = self.access(core, instruction, a, b)
            if not cycles:
                return 0
        elif operation <= JALR:
            core.x[instruction.rd] = following
            following, cycles = (core.pc + b if operation == JAL else (a + b) & ~1U), 1 + TAKEN_BRANCH
        elif operation <= BGEU:
            taken = a == b if operation <= BNE else <int32_t>a < <int32_t>b if operation <= BGE else a < b
            if taken != (operation - BEQ) % 2:
                following, cycles = core.pc + instruction.detail, 1 + TAKEN_BRANCH
        elif operation == ECALL:
            core.pc, core.ready, self.instructions = following, self.now + 1, self.instructions + 1
            return self.serve(core)
        else:
            self.set_loop(core, operation, instruction.detail, a + b)
        for level in range(2):
            if core.loop_count[level] and core.loop_start[level] <= core.pc < core.loop_end[level]:
                if instruction.length == 2 or JAL <= operation <= BGEU:
                    self.fail(core, "a compressed instruction, a jump or a branch inside a hardware loop")
                if following == core.loop_end[level]:
                    core.loop_count[level] -= 1
                    if core.loop_count[level]:
                        following = core.loop_start[level]
                        break
        core.pc, core.ready = following, self.now + cycles
        self.instructions += 1
        return 0

    cdef inline int access(self, Core *core, Instruction *instruction, uint32_t base, uint32_t step) except -1:
        """The cycles that it takes; 0 if another core has the bank."""
        cdef uint32_t address = base if instruction.detail & POST_INCREMENT else base + step, value = 0
        cdef uint32_t size = instruction.detail & 7, level = address >> 28, offset = address & 0xFFFFFFF
        cdef int cycles = 1 + ((address & 3) + size > 4)
        if offset + size > self.sizes[level] or (level == PROGRAM and instruction.operation == STORE):
            self.fail(core, f"an access to {address:#x}, which is not writable memory or not memory at all")
        if level == L1:
            if self.bank_busy[address // 4 % BANKS] == self.now:
                return 0
            self.bank_busy[address // 4 % BANKS] = self.now
        elif (level == L2 and self.forked) or (level == L3 and self.counting):
            self.fail(core, f"an access to {address:#x} in L{level}, which only DMA may reach from here")
        else:
            cycles += BEYOND_L1
        value = core.x[instruction.rs3]
        if instruction.detail & POST_INCREMENT and instruction.rs1:
            core.x[instruction.rs1] = base + step
        cdef uint8_t *place = self.memory[level] + offset
        if instruction.operation == STORE:
            memcpy(place, &value, size)
            return cycles
        if size == 4:
            memcpy(&value, place, 4)
        else:
            value = place[0] if size == 1 else place[0] | place[1] << 8
            if instruction.detail & SIGNED:
                value = <int8_t>value if size == 1 else <int16_t>value
        core.x[instruction.rd], core.loading = value, <uint64_t>(instruction.rd != NOWHERE) << (instruction.rd & 63)
        return cycles

    cdef int set_loop(self, Core *core, Operation operation, int detail, uint32_t value) except -1:
        cdef int level = detail & 1
        if operation == LOOP_SETUP:
            core.loop_start[level], core.loop_end[level] = core.pc + 4, core.pc + (detail >> 1)
        if operation == LOOP_START:
            core.loop_start[level] = value
        elif operation == LOOP_END:
            core.loop_end[level] = value
        else:
            core.loop_count[level] = value
        if (core.loop_start[level] | core.loop_end[level]) & 3:
            self.fail(core, "a hardware loop that is not aligned to a word")
        if operation == LOOP_SETUP and core.loop_end[level] < core.loop_start[level] + 12:
            self.fail(core, "a hardware loop of fewer than three instructions")
        return 0

    cdef int fetch(self, Core *core, Instruction *instruction) except -1:
        cdef uint32_t offset = core.pc & 0xFFFFFFF, word = 0
        memcpy(&word, self.memory[PROGRAM] + offset, min(4, self.sizes[PROGRAM] - offset))
        found = decode(word, core.pc)
        if found is None:
            self.fail(core, f"the illegal instruction {word:#010x}")
        instruction.operation, instruction.length = Operation[found.operation.upper()], 4 if word & 3 == 3 else 2
        instruction.rd, instruction.rs1, instruction.rs2 = found.rd or NOWHERE, found.rs1, found.rs2
        instruction.rs3, instruction.immediate, instruction.detail = found.rs3, found.immediate & ALL, found.detail
        instruction.reads = sum({1 << register for register in (found.rs1, found.rs2, found.rs3) if register})
        return 0

    cdef int serve(self, Core *core) except -1:
        cdef uint32_t *a = &core.x[10]
        cdef uint32_t service = core.x[17]
        if service == AWAIT_PARTS:
            core.ready, self.waiting = NEVER, self.waiting + 1
            return self.release(core)
        if self.forked:
            self.fail(core, f"the service {service} inside a fork")
        if service == READ:
            data = self.source.read(a[2])
            memcpy(self.span(core, a[1], len(data)), <const char *>data, len(data))
        elif service == WRITE:
            self.sink.write(self.span(core, a[1], a[2])[: a[2]])
        elif service == EXIT:
            self.status = a[0]
        elif service == BEGIN:
            self.counting, self.mark = True, (self.instructions, self.now, self.stalled)
        elif service == END:
            if self.transfers:
                self.fail(core, "a step that ends before its transfers do")
            self.counting = False
            self.costs.append((self.instructions - self.mark[0], self.now - self.mark[1], self.stalled - self.mark[2]))
        elif service == FORK:
            self.fork(core, a[0], a[1], a[2])
        elif service == DMA_START:
            self.start_transfer(core, a[0], a[1], a[2], a[3], a[4], a[5])
        elif service == DMA_WAIT:
            self.end_transfers(core)
        else:
            self.fail(core, f"the unknown service {service}")
        return 0

    cdef int fork(self, Core *core, uint32_t task, uint32_t arguments, uint32_t parts) except -1:
        """Starting the cores and joining them each cost a barrier. A task returns to address 0."""
        cdef uint32_t part
        cdef Core *worker
        if not 1 <= parts <= MOST_CORES:
            self.fail(core, f"a fork into {parts} parts")
        self.caller = core[0]
        self.forked, self.parts, self.unfinished, self.fork_result = True, parts, parts, 0
        for part in range(parts):
            worker = &self.cores[part]
            worker.pc, worker.ready, worker.x[1] = task, self.now + BARRIER, 0
            worker.x[10], worker.x[11], worker.x[12] = arguments, part, parts
            if part:
                worker.x[2] = self.stacks + part * WORKER_STACK
        return 0

    cdef int leave(self, Core *core) except -1:
        if core.pc or not self.forked:
            self.fail(core, "a jump out of the program")
        core.ready, self.unfinished = NEVER, self.unfinished - 1
        self.fork_result = max(self.fork_result, <int32_t>core.x[10])
        if self.unfinished:
            return self.release(core)
        self.cores[0], self.forked, self.parts = self.caller, False, 1
        self.cores[0].x[10], self.cores[0].ready = self.fork_result, self.now + BARRIER
        return 0

    cdef int release(self, Core *core) except -1:
        if self.waiting and self.waiting >= self.unfinished:
            if self.waiting != self.parts:
                self.fail(core, "a barrier that some cores never reach")
            for part in range(self.parts):
                self.cores[part].ready = self.now + BARRIER
            self.waiting = 0
        return 0

    cdef int start_transfer(
        self, Core *core, uint32_t to, uint32_t source, uint32_t length, uint32_t rows, uint32_t to_step, uint32_t step
    ) except -1:
        """The destination holds nonsense until the wait, and only then is the source read."""
        cdef uint32_t row
        if L1 not in (to >> 28, source >> 28) or to >> 28 == PROGRAM:
            self.fail(core, f"a transfer from {source:#x} to {to:#x}, which does not join L1 to a writable memory")
        for row in range(rows):
            memset(self.span(core, to + row * to_step, length), POISON, length)
        self.transfers.append((to, source, length, rows, to_step, step))
        cdef uint64_t bandwidth = 1 if L3 in (to >> 28, source >> 28) else 8
        self.dma_free = max(self.dma_free, self.now) + DMA_SETUP + (<uint64_t>length * rows + bandwidth - 1) // bandwidth
        return 0

    cdef int end_transfers(self, Core *core) except -1:
        cdef uint32_t to, source, length, rows, to_step, step, row
        for to, source, length, rows, to_step, step in self.transfers:
            for row in range(rows):
                memcpy(self.span(core, to + row * to_step, length), self.span(core, source + row * step, length), length)
        self.transfers = []
        if self.dma_free > core.ready:
            self.stalled += self.dma_free - core.ready
            core.ready = self.dma_free
        return 0

    cdef uint8_t *span(self, Core *core, uint32_t address, uint64_t size) except? NULL:
        if (address & 0xFFFFFFF) + size > self.sizes[address >> 28]:
            self.fail(core, f"{size} bytes at {address:#x}, which are not all memory")
        return self.memory[address >> 28] + (address & 0xFFFFFFF)

    cdef int fail(self, Core *core, str what) except -1:
        raise Fault(f"core {core - self.cores} at {core.pc:#x}: {what}")
