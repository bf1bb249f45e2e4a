/* A mock of the few PMSIS calls that the port makes. Transfers happen at their wait, and cores run in turn. */
#include <assert.h>
#include <stdint.h>
#include <string.h>

#define PI_CL_L1
#define NNCORE_IN_L1(address) ((uintptr_t)(address) - (uintptr_t)mock_l1 < NET_L1_BYTES)

typedef enum { PI_CL_DMA_DIR_LOC2EXT, PI_CL_DMA_DIR_EXT2LOC } pi_cl_dma_dir_e;
typedef struct { uintptr_t ext, loc; size_t size, stride, length; pi_cl_dma_dir_e dir; } pi_cl_dma_cmd_t;
static void *mock_l1;
static int mock_core;

static inline uint32_t pi_core_id(void) { return (uint32_t)mock_core; }
static inline uint32_t pi_cl_cluster_nb_cores(void) { return 5; }
static inline void pi_cl_team_barrier(void) {}
static inline void pi_cl_team_fork(int cores, void (*entry)(void *), void *argument) {
    for (mock_core = 0; mock_core < cores; mock_core++) entry(argument);
}
static inline void pi_cl_dma_cmd_2d(uintptr_t ext, uintptr_t loc, size_t size, size_t stride, size_t length,
                                    pi_cl_dma_dir_e dir, pi_cl_dma_cmd_t *cmd) {
    assert(NNCORE_IN_L1(loc) && !NNCORE_IN_L1(ext) && size < 65536);
    *cmd = (pi_cl_dma_cmd_t){ext, loc, size, stride, length, dir};
}
static inline void pi_cl_dma_cmd(uintptr_t ext, uintptr_t loc, size_t size, pi_cl_dma_dir_e dir, pi_cl_dma_cmd_t *cmd) {
    pi_cl_dma_cmd_2d(ext, loc, size, size, size, dir, cmd);
}
static inline void pi_cl_dma_cmd_wait(pi_cl_dma_cmd_t *cmd) {
    for (size_t row = 0; row < cmd->size / cmd->length; row++) {
        void *ext = (void *)(cmd->ext + row * cmd->stride), *loc = (void *)(cmd->loc + row * cmd->length);
        if (cmd->dir == PI_CL_DMA_DIR_EXT2LOC) memcpy(loc, ext, cmd->length);
        else memcpy(ext, loc, cmd->length);
    }
}
