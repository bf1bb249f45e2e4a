/* AVX-512 through SIMDe. What SIMDe lacks is done on two halves, by the AVX2 instruction of the same name. */
#include <immintrin.h>
#include <string.h>
#define SIMDE_NO_CHECK_IMMEDIATE_CONSTANT
#include <simde/x86/avx512.h>

#define LOW(x) simde_mm512_castsi512_si256(x)
#define HIGH(x) simde_mm512_extracti64x4_epi64(x, 1)
#define JOINED(low, high) simde_mm512_inserti64x4(simde_mm512_castsi256_si512(low), high, 1)

#define simde_mm512_cvtepi8_epi32(x) JOINED(_mm256_cvtepi8_epi32(x), _mm256_cvtepi8_epi32(_mm_srli_si128(x, 8)))
#define simde_mm512_cvtepu8_epi32(x) JOINED(_mm256_cvtepu8_epi32(x), _mm256_cvtepu8_epi32(_mm_srli_si128(x, 8)))
#define simde_mm512_cvtepu8_epi16(x) \
    JOINED(_mm256_cvtepu8_epi16(_mm256_castsi256_si128(x)), _mm256_cvtepu8_epi16(_mm256_extracti128_si256(x, 1)))
#define simde_mm512_srav_epi32(x, n) JOINED(_mm256_srav_epi32(LOW(x), LOW(n)), _mm256_srav_epi32(HIGH(x), HIGH(n)))
#define simde_mm512_i32gather_epi32(index, table, scale) \
    JOINED(_mm256_i32gather_epi32(table, LOW(index), scale), _mm256_i32gather_epi32(table, HIGH(index), scale))
#define simde_mm512_cvtps_ph(x, mode) \
    _mm256_set_m128i(_mm256_cvtps_ph(simde_mm512_extractf32x8_ps(x, 1), mode), \
                     _mm256_cvtps_ph(simde_mm512_castps512_ps256(x), mode))

/* SIMDe's own touch the memory of the lanes that are masked off, which the instructions do not. */
#define LANES(mask) _mm256_sllv_epi32(_mm256_set1_epi32(mask), _mm256_setr_epi32(31, 30, 29, 28, 27, 26, 25, 24))
#define simde_mm512_mask_storeu_ps(p, mask, x) \
    (_mm256_maskstore_ps(p, LANES(mask), simde_mm512_castps512_ps256(x)), \
     _mm256_maskstore_ps(p + 8, LANES(mask >> 8), simde_mm512_extractf32x8_ps(x, 1)))
#define simde_mm512_maskz_loadu_ps(mask, p) \
    simde_mm512_castsi512_ps(JOINED(_mm256_maskload_epi32((const int *)p, LANES(mask)), \
                                    _mm256_maskload_epi32((const int *)p + 8, LANES(mask >> 8))))

#define COUNT(mask) (size_t)__builtin_popcount(mask)
#define simde_mm_mask_storeu_epi8(p, mask, x) memcpy(p, (__m128i[]){x}, COUNT(mask))
#define simde_mm_maskz_loadu_epi8(mask, p) (*(__m128i *)memcpy((__m128i[1]){0}, p, COUNT(mask)))
#define simde_mm256_mask_shuffle_epi8(old, mask, x, order) \
    simde_mm256_mask_mov_epi8(old, mask, _mm256_shuffle_epi8(x, order))
