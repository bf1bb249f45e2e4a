"""AVX-512 with VNNI: sixteen lanes, and thirty-two registers."""

from __future__ import annotations

from collections.abc import Iterator

from nncore import api
from nncore_target_x86 import avx2, shared
from nncore_target_x86.shared import Speller, read, write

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
_FOURS_TRANSPOSED = "@set_epi32(15, 11, 7, 3, 14, 10, 6, 2, 13, 9, 5, 1, 12, 8, 4, 0)"
_LOOKUP_BYTE = api.Helper(
    "nn_lookup_byte",
    _word.text("""\
/* Far faster than a gather: a permutation of each half of the table finds the word, and a shift the byte in it. */
static inline __m512i nn_lookup_byte(const uint8_t *table, __m512i index) {
    const __m512i word = @srli_epi32(index, 2);
    const __m512i low = @permutex2var_epi32(@loadu_si512(table), word, @loadu_si512(table + 64));
    const __m512i high = @permutex2var_epi32(@loadu_si512(table + 128), word, @loadu_si512(table + 192));
    const __m512i found = @mask_blend_epi32(@test_epi32_mask(index, @set1_epi32(128)), low, high);
    return @and_si512(@rorv_epi32(found, @slli_epi32(index, 3)), @set1_epi32(255));
}"""),
)


def _first(slot: int) -> str:
    """The mask of as many lanes as an operand says."""
    return f"(__mmask16)((1 << {{{slot}}}) - 1)"


def _narrowing_stores() -> Iterator[api.Instruction]:
    halves = "@castsi512_si256({1}), @extracti64x4_epi64({1}, 1)"
    unsigned = f"_mm256_permute4x64_epi64(_mm256_packus_epi32({halves}), 0xd8)"
    centred = "@cvtsepi32_epi8(@sub_epi32(@max_epi32({1}, @setzero_si512()), @set1_epi32(128)))"
    for sign, narrowed in (("i", "@cvtsepi32_epi8({1})"), ("u", f"_mm_xor_si128({centred}, _mm_set1_epi8(-128))")):
        yield _word("store", f"{sign}8* i32", write(128, narrowed))
        yield _word("store_first", f"{sign}8* i32 int", f"_mm_mask_storeu_epi8({{0}}, {_first(2)}, {narrowed})")
    yield _word("store", "i16* i32", write(256, "@cvtsepi32_epi16({1})"))
    yield _word("store", "u16* i32", write(256, unsigned))
    ordered = f"@permutexvar_epi32({_FOURS_TRANSPOSED}, {{}})".format
    for sign, pack in (("i", "packs"), ("u", "packus")):
        mixed = f"@{pack}_epi16(@packs_epi32({{1}}, {{2}}), @packs_epi32({{3}}, {{4}}))"
        yield _word("store", f"{sign}8* i32 i32 i32 i32", write(512, ordered(mixed)))
        mixed = f"@{pack}_epi16(@packs_epi32({{1}}, {{2}}), @setzero_si512())"
        yield _word("store", f"{sign}8* i32 i32", write(256, f"@castsi512_si256({ordered(mixed)})"))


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
    yield _word("load_first", "f32* int", f"@maskz_loadu_ps({_first(1)}, {{0}})", "f32")
    yield _word("store_first", "f32* f32 int", f"@mask_storeu_ps({{0}}, {_first(2)}, {{1}})")


def _products(word: Speller, everywhere: str) -> Iterator[api.Instruction]:
    """`everywhere` reads a byte for each lane from `{0}`, into each 128 bits of a register."""
    yield word("dot", "i32 u8x4 i8x4", "@dpbusd_epi32({0}, {1}, {2})")
    yield word("dot", "i32 i16x2 i16x2", "@dpwssd_epi32({0}, {1}, {2})")
    order = ", ".join(str(lane * 0x01010101) for lane in reversed(range(word.bits // 32)))
    for count in range(1, 5):
        name, sources = f"nn_interleave_{count}_{word.bits}", [f"row{row}" for row in range(count)]
        lines = [f"const __m#i order = @set_epi32({order});"]
        lines.append(f"__m#i bytes = @shuffle_epi8({everywhere.format(sources[0])}, order);")
        for row in range(1, count):
            mask = f"0x{str(1 << row) * (word.bits // 32)}u"
            lines.append(f"bytes = @mask_shuffle_epi8(bytes, {mask}, {everywhere.format(sources[row])}, order);")
        head = f"static inline __m#i {name}({', '.join(f'const void *{source}' for source in sources)}) {{"
        helper = api.Helper(name, word.text("\n    ".join([head, *lines, "return bytes;\n}"])))
        call = f"{name}({', '.join(f'{{{row}}}' for row in range(count))})"
        for element in ("i8*", "u8*"):
            yield word("load_interleaved", " ".join([element] * count), call, "u8x4", needs=(helper,))


_LOOKUP_IN_HALF = "_mm512_castsi512_si256(nn_lookup_byte({0}, _mm512_castsi256_si512({1})))"
_CACHES = 32 * 1024, 1024 * 1024
_HALF = avx2.AVX2.extended(
    *_products(avx2.word, f"@broadcastq_epi64({read(64)})"),
    *(
        avx2.word(
            "load_first", f"{sign}8* int", f"@cvtep{sign}8_epi32(_mm_maskz_loadu_epi8({_first(1)}, {{0}}))", "i32"
        )
        for sign in "iu"
    ),
    avx2.word("lookup_byte", "u8* i32", _LOOKUP_IN_HALF, "i32", needs=(_LOOKUP_BYTE,)),
    name="avx512 on 256 bits",
    registers=32,
    caches=_CACHES,
)

AVX512 = api.Isa(
    "avx512",
    lanes=16,
    registers=32,
    types=_word.types,
    caches=_CACHES,
    prefetch=shared.PREFETCH,
    narrower=_HALF,
    instructions=(
        *shared.memory_words(_word),
        *shared.integer_words(_word),
        *shared.float_words(_word, "roundscale"),
        *_narrowing_stores(),
        *_masks(),
        *_products(_word, f"@broadcast_i32x4({read(128)})"),
        *shared.high_products(_word, "@mask_blend_epi32(0xaaaa, even, odd)"),
        _word("lookup", "i32* i32", "@i32gather_epi32({1}, {0}, 4)", "i32"),
        _word("lookup_byte", "u8* i32", "nn_lookup_byte({0}, {1})", "i32", needs=(_LOOKUP_BYTE,)),
        _word("lookup", "f32* i32", "@i32gather_ps({1}, {0}, 4)", "f32"),
        *shared.transposes(_word, _TRANSPOSE),
    ),
)
