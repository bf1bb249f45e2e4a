#include <stddef.h>

int nn_harness(void);

static void service(long number, long a, long b, long c) {
    register long n __asm__("a7") = number, x __asm__("a0") = a, y __asm__("a1") = b, z __asm__("a2") = c;
    __asm__ volatile("ecall" : "+r"(x) : "r"(n), "r"(y), "r"(z) : "memory");
}

void nn_port_read(void *data, size_t size) { service(63, 0, (long)data, (long)size); }
void nn_port_write(const void *data, size_t size) { service(64, 1, (long)data, (long)size); }
void nn_port_begin(void) { service(1000, 0, 0, 0); }
void nn_port_end(void) { service(1001, 0, 0, 0); }

__attribute__((naked)) void _start(void) { __asm__("la sp, stack_top\n call nn_harness\n li a7, 93\n ecall"); }
