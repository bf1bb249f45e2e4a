/* nncore's cluster simulator, whose services are environment calls. */
static inline size_t nncore_service(size_t number, size_t a, size_t b, size_t c, size_t d, size_t e, size_t f) {
    register size_t a0 __asm__("a0") = a, a1 __asm__("a1") = b, a2 __asm__("a2") = c, a3 __asm__("a3") = d;
    register size_t a4 __asm__("a4") = e, a5 __asm__("a5") = f, a7 __asm__("a7") = number;
    __asm__ volatile("ecall" : "+r"(a0) : "r"(a1), "r"(a2), "r"(a3), "r"(a4), "r"(a5), "r"(a7) : "memory");
    return a0;
}

static inline int nncore_fork(nncore_task task, const void *arguments, int parts) {
    return (int)nncore_service(1002, (size_t)task, (size_t)arguments, (size_t)parts, 0, 0, 0);
}

static inline void nncore_barrier(void) { nncore_service(1003, 0, 0, 0, 0, 0, 0); }

static inline void nncore_dma_start(void *to, const void *from, size_t length, size_t rows, size_t to_step,
                                    size_t from_step) {
    nncore_service(1004, (size_t)to, (size_t)from, length, rows, to_step, from_step);
}

static inline void nncore_dma_wait(void) { nncore_service(1005, 0, 0, 0, 0, 0, 0); }
