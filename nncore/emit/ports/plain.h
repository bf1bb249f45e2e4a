/* One core and no DMA: right on any machine whose memories are all addressable. */
static inline int nncore_fork(nncore_task task, const void *arguments, int parts) {
    (void)parts;
    return task(arguments, 0, 1);
}

static inline void nncore_barrier(void) {}

#if defined(__GNUC__)
__attribute__((noinline, unused)) /* unrolled at every tile, it would take more flash than the layers */
#endif
static void nncore_dma_start(void *to, const void *from, size_t length, size_t rows, size_t to_step, size_t from_step) {
    for (size_t row = 0; row < rows; row++)
        memcpy((unsigned char *)to + row * to_step, (const unsigned char *)from + row * from_step, length);
}

static inline void nncore_dma_wait(void) {}
