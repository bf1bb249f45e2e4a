"""AVX-512 with VNNI: sixteen lanes, and thirty-two registers."""

from __future__ import annotations

from collections.abc import Iterator

from nncore import api
from nncore_target_x86 import shared
from nncore_target_x86.shared import Speller, write

_word = Speller(512, mask="__mmask16")

_TRANSPOSE = api.Helper(
    "nn_transpose_16",
    """\
static inline void nn_transpose_16(float *to, int to_stride, const float *from, int from_stride) {
    for (int i = 0; i < 16; i += 8)
        for (int j = 0; j < 16; j += 8)
            nn_transpose_8(to + j * to_stride + i, to_stride, from + i * from_stride + j, from_stride);
}""",
    (shared.TRANSPOSE_8,),
)


def _narrowing_stores() -> Iterator[api.Instruction]:
    halves = "@castsi512_si256({1}), @extracti64x4_epi64({1}, 1)"
    unsigned = f"_mm256_permute4x64_epi64(_mm256_packus_epi32({halves}), 0xd8)"
    centred = "@cvtsepi32_epi8(@sub_epi32(@max_epi32({1}, @setzero_si512()), @set1_epi32(128)))"
    yield _word("store", "i8* i32", write(128, "@cvtsepi32_epi8({1})"))
    yield _word("store", "u8* i32", write(128, f"_mm_xor_si128({centred}, _mm_set1_epi8(-128))"))
    yield _word("store", "i16* i32", write(256, "@cvtsepi32_epi16({1})"))
    yield _word("store", "u16* i32", write(256, unsigned))
    order = "@set_epi32(15, 11, 7, 3, 14, 10, 6, 2, 13, 9, 5, 1, 12, 8, 4, 0)"
    for sign, pack in (("i", "packs"), ("u", "packus")):
        mixed = f"@{pack}_epi16(@packs_epi32({{1}}, {{2}}), @packs_epi32({{3}}, {{4}}))"
        yield _word("store", f"{sign}8* i32 i32 i32 i32", write(512, f"@permutexvar_epi32({order}, {mixed})"))


def _masks() -> Iterator[api.Instruction]:
    for name, predicate in (("eq", "EQ"), ("lt", "LT"), ("le", "LE")):
        yield _word(name, "f32 f32", f"@cmp_ps_mask({{0}}, {{1}}, _CMP_{predicate}_OQ)")
    yield _word("eq", "i32 i32", "@cmpeq_epi32_mask({0}, {1})")
    yield _word("lt", "i32 i32", "@cmpgt_epi32_mask({1}, {0})")
    yield _word("le", "i32 i32", "@cmple_epi32_mask({0}, {1})")
    for name, sign in (("and", "&"), ("or", "|"), ("xor", "^")):
        yield _word(name, "mask mask", f"(__mmask16)({{0}} {sign} {{1}})")
    yield _word("not", "mask", "(__mmask16)~{0}")
    yield _word("select", "mask f32 f32", "@mask_blend_ps({0}, {2}, {1})")
    yield _word("select", "mask i32 i32", "@mask_blend_epi32({0}, {2}, {1})")
    for name in ("min", "max"):  # the instruction returns its second operand if either is NaN
        first_is_nan = "@cmp_ps_mask({0}, {0}, _CMP_UNORD_Q)"
        yield _word(name, "f32 f32", f"@mask_blend_ps({first_is_nan}, @{name}_ps({{0}}, {{1}}), {{0}})")
    yield _word("load_first", "f32* int", "@maskz_loadu_ps((__mmask16)((1 << {1}) - 1), {0})", "f32")
    yield _word("store_first", "f32* f32 int", "@mask_storeu_ps({0}, (__mmask16)((1 << {2}) - 1), {1})")


AVX512 = api.Isa(
    "avx512",
    lanes=16,
    registers=32,
    types=_word.types,
    caches=(32 * 1024, 1024 * 1024),
    instructions=(
        *shared.memory_words(_word),
        *shared.integer_words(_word),
        *shared.float_words(_word, "roundscale"),
        *_narrowing_stores(),
        *_masks(),
        _word("dot", "i32 u8x4 i8x4", "@dpbusd_epi32({0}, {1}, {2})"),
        _word("dot", "i32 i16x2 i16x2", "@dpwssd_epi32({0}, {1}, {2})"),
        *shared.high_products(_word, "@mask_blend_epi32(0xaaaa, even, odd)"),
        _word("lookup", "i32* i32", "@i32gather_epi32({1}, {0}, 4)", "i32"),
        _word("lookup", "f32* i32", "@i32gather_ps({1}, {0}, 4)", "f32"),
        *shared.transposes(_word, _TRANSPOSE),
    ),
)
