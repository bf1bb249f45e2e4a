#if __STDC_HOSTED__
#include <string.h>
#else
void *memcpy(void *, const void *, size_t), *memmove(void *, const void *, size_t), *memset(void *, int, size_t);
#if defined(__GNUC__) && !defined(memcpy)
#define memcpy __builtin_memcpy /* or -ffreestanding would make a call of each small copy */
#endif
#endif

#if defined(__SIZEOF_INT__) && __SIZEOF_INT__ < 4
#error "This model needs a compiler whose int has at least 32 bits"
#endif
#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "This model needs a little-endian CPU"
#endif

/* Floats round as written here, whatever the compiler's flags. */
#if defined(__FAST_MATH__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__) || \
    defined(__ASSOCIATIVE_MATH__) || defined(__RECIPROCAL_MATH__) || defined(__NO_SIGNED_ZEROS__)
#define NN_LOOSE_MATH
#endif
#if defined(__clang__)
#pragma clang fp contract(off)
#if defined(NN_LOOSE_MATH)
#pragma float_control(precise, on)
#pragma clang fp contract(off)
#endif
#elif defined(__GNUC__)
#if defined(NN_LOOSE_MATH)
#pragma GCC optimize("no-fast-math", "no-finite-math-only", "no-associative-math", "no-reciprocal-math", "signed-zeros")
#if defined(__x86_64__) || defined(__i386__)
#pragma GCC optimize("no-expensive-optimizations") /* one of them joins == and <, and then takes a NaN for equal */
#endif
#endif
#pragma GCC optimize("fp-contract=off")
/* GCC may base an address in a loop on 0. It then takes that for a null pointer, and drops the calls of the layer. */
#pragma GCC optimize("no-delete-null-pointer-checks")
#if defined(__thumb__) && !defined(__thumb2__) && defined(__OPTIMIZE_SIZE__)
#pragma GCC optimize("no-ipa-ra") /* it drops a frame by popping r0 to r2, yet tells callers that those are kept */
#endif
#elif defined(_MSC_VER)
#pragma fp_contract(off)
#else
#pragma STDC FP_CONTRACT OFF
#endif

/* The sections of the weights, and of the layers' code. A Teensy 4 would copy plain constants to its DTCM. */
#if !defined(NN_WEIGHTS_SECTION) && defined(__IMXRT1062__) && defined(TEENSYDUINO)
#define NN_WEIGHTS_SECTION ".progmem.nn_weights"
#endif
#ifdef NN_WEIGHTS_SECTION
#define NN_WEIGHTS __attribute__((section(NN_WEIGHTS_SECTION)))
#define NN_WEIGHTS_IN(usual) NN_WEIGHTS_SECTION
#else
#define NN_WEIGHTS
#define NN_WEIGHTS_IN(usual) usual
#endif
#ifdef NN_CODE_SECTION
#define NN_CODE __attribute__((section(NN_CODE_SECTION)))
#define NN_CODE_IN(usual) NN_CODE_SECTION
#else
#define NN_CODE
#define NN_CODE_IN(usual) usual
#endif

/* A layer keeps a function of its own, which keeps the stack small. */
#if defined(__GNUC__) || defined(__clang__)
#pragma GCC diagnostic ignored "-Woverlength-strings" /* a function in assembly is one string */
#define NN_LAYER NN_CODE static __attribute__((noinline))
#define NN_ALIGNED __attribute__((aligned(NN_ARENA_ALIGN)))
#else
#define NN_LAYER static
#define NN_ALIGNED _Alignas(NN_ARENA_ALIGN)
#endif
#define NN_AT(type, offset) ((type *)(void *)((unsigned char *)arena + (offset)))

#ifdef NN_HOOKS
#include NN_HOOKS
#elif defined(NN_TIMING) /* in a package */
#include "nn_timing.h"
#endif
#ifndef NN_STEP_BEGIN
#define NN_STEP_BEGIN(index) ((void)0)
#endif
#ifndef NN_STEP_END
#define NN_STEP_END(index) ((void)0)
#endif
#ifndef NN_INNER_BEGIN /* round each layer inside a loop or a branch */
#define NN_INNER_BEGIN(index) ((void)0)
#endif
#ifndef NN_INNER_END
#define NN_INNER_END(index) ((void)0)
#endif
