"""AVX2 with FMA: eight lanes, and sixteen registers."""

from __future__ import annotations

from collections.abc import Iterator

from nncore import api
from nncore_target_x86 import shared
from nncore_target_x86.shared import Speller, write

word = Speller(256, mask="__m256")
_FIRST = "@cmpgt_epi32(@set1_epi32({1}), @setr_epi32(0, 1, 2, 3, 4, 5, 6, 7))"
_BYTE_PRODUCTS = "@madd_epi16(@maddubs_epi16({1}, {2}), @set1_epi16(1))"
_HALVES = "@castsi256_si128({1}), @extracti128_si256({1}, 1)"


def _narrowing_stores() -> Iterator[api.Instruction]:
    """Packing works within each half of a register, so a permutation follows it."""
    for sign, pack in (("i", "packs"), ("u", "packus")):
        words = f"_mm_packs_epi32({_HALVES})"
        yield word("store", f"{sign}8* i32", write(64, f"_mm_{pack}_epi16({words}, _mm_setzero_si128())"))
        yield word("store", f"{sign}16* i32", write(128, f"_mm_{pack}_epi32({_HALVES})"))
        yield word("store", f"{sign}16* i32 i32", write(256, f"@permute4x64_epi64(@{pack}_epi32({{1}}, {{2}}), 0xd8)"))
        pair = "@packs_epi32({1}, {2})"
        mixed = f"_mm_{pack}_epi16({_HALVES.replace('{1}', pair)})"
        yield word("store", f"{sign}8* i32 i32", write(128, f"_mm_shuffle_epi32({mixed}, 0xd8)"))
        mixed = f"@{pack}_epi16({pair}, @packs_epi32({{3}}, {{4}}))"
        ordered = f"@permutevar8x32_epi32({mixed}, @setr_epi32(0, 4, 1, 5, 2, 6, 3, 7))"
        yield word("store", f"{sign}8* i32 i32 i32 i32", write(256, ordered))


def _masks() -> Iterator[api.Instruction]:
    ones = "@castsi256_ps(@set1_epi32(-1))"
    for name, predicate in (("eq", "EQ"), ("lt", "LT"), ("le", "LE")):
        yield word(name, "f32 f32", f"@cmp_ps({{0}}, {{1}}, _CMP_{predicate}_OQ)")
    yield word("eq", "i32 i32", "@castsi256_ps(@cmpeq_epi32({0}, {1}))")
    yield word("lt", "i32 i32", "@castsi256_ps(@cmpgt_epi32({1}, {0}))")
    yield word("le", "i32 i32", "@castsi256_ps(@cmpeq_epi32(@min_epi32({0}, {1}), {0}))")
    for name in ("and", "or", "xor"):
        yield word(name, "mask mask", f"@{name}_ps({{0}}, {{1}})")
    yield word("not", "mask", f"@xor_ps({{0}}, {ones})")
    yield word("select", "mask f32 f32", "@blendv_ps({2}, {1}, {0})")
    yield word("select", "mask i32 i32", "@castps_si256(@blendv_ps(@castsi256_ps({2}), @castsi256_ps({1}), {0}))")
    for name in ("min", "max"):  # all ones are a NaN
        yield word(name, "f32 f32", f"@or_ps(@{name}_ps({{0}}, {{1}}), @cmp_ps({{0}}, {{1}}, _CMP_UNORD_Q))")


AVX2 = api.Isa(
    "avx2",
    lanes=8,
    registers=16,
    types=word.types,
    caches=(32 * 1024, 512 * 1024),
    prefetch=shared.PREFETCH,
    instructions=(
        *shared.memory_words(word),
        *shared.integer_words(word),
        *shared.float_words(word, "round"),
        *_narrowing_stores(),
        *_masks(),
        word("dot", "i32 i16x2 i16x2", "@add_epi32({0}, @madd_epi16({1}, {2}))", temporaries=1, length=2),
        word("dot", "i32 u8x4 i8x4", f"@add_epi32({{0}}, {_BYTE_PRODUCTS})", temporaries=2, length=3, pair_limit=32767),
        *shared.high_products(word, "@blend_epi32(even, odd, 0xaa)"),
        word("load_first", "f32* int", f"@maskload_ps({{0}}, {_FIRST})", "f32"),
        word("load_first", "i32* int", f"@maskload_epi32((const int *){{0}}, {_FIRST})", "i32"),
        word("lookup", "i32* i32", "@i32gather_epi32((const int *){0}, {1}, 4)", "i32"),
        word("lookup", "f32* i32", "@i32gather_ps({0}, {1}, 4)", "f32"),
        *shared.transposes(word, shared.TRANSPOSE_8),
    ),
)
