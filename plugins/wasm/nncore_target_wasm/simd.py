"""WebAssembly's 128-bit SIMD, without the relaxed instructions, whose results depend on the machine."""

from __future__ import annotations

from collections.abc import Iterator

from nncore import api

_LOOKUP = api.Helper(
    "nn_lookup",
    """\
static inline v128_t nn_lookup(const void *table, v128_t index) {
    const uint32_t *entries = table;
    v128_t found = wasm_v128_load32_zero(entries + wasm_i32x4_extract_lane(index, 0));
    found = wasm_v128_load32_lane(entries + wasm_i32x4_extract_lane(index, 1), found, 1);
    found = wasm_v128_load32_lane(entries + wasm_i32x4_extract_lane(index, 2), found, 2);
    return wasm_v128_load32_lane(entries + wasm_i32x4_extract_lane(index, 3), found, 3);
}""",
)
_TRANSPOSE = api.Helper(
    "nn_transpose_4",
    """\
static inline void nn_transpose_4(float *to, int to_stride, const float *from, int from_stride) {
    const v128_t a = wasm_v128_load(from), b = wasm_v128_load(from + from_stride);
    const v128_t c = wasm_v128_load(from + 2 * from_stride), d = wasm_v128_load(from + 3 * from_stride);
    const v128_t ab_low = wasm_i32x4_shuffle(a, b, 0, 4, 1, 5), ab_high = wasm_i32x4_shuffle(a, b, 2, 6, 3, 7);
    const v128_t cd_low = wasm_i32x4_shuffle(c, d, 0, 4, 1, 5), cd_high = wasm_i32x4_shuffle(c, d, 2, 6, 3, 7);
    wasm_v128_store(to, wasm_i64x2_shuffle(ab_low, cd_low, 0, 2));
    wasm_v128_store(to + to_stride, wasm_i64x2_shuffle(ab_low, cd_low, 1, 3));
    wasm_v128_store(to + 2 * to_stride, wasm_i64x2_shuffle(ab_high, cd_high, 0, 2));
    wasm_v128_store(to + 3 * to_stride, wasm_i64x2_shuffle(ab_high, cd_high, 1, 3));
}""",
)


def _memory_words() -> Iterator[tuple[str, str]]:
    for element, lane in (("f32", "f32"), ("i32", "i32"), ("i16", "i16x2"), ("i8", "i8x4"), ("u8", "u8x4")):
        yield f"load {element}* -> {lane}", "@v128_load({0})"
        yield f"broadcast {element}* -> {lane}", "@v128_load32_splat({0})"
        yield f"store {element}* {lane}", "@v128_store({0}, {1})"
    for lane, shape in (("i8x4", "i8x16"), ("u8x4", "u8x16"), ("i16x2", "i16x8")):
        yield f"splat int -> {lane}", f"@{shape}_splat({{0}})"
        for name in ("min", "max"):
            yield f"{name} {lane} {lane}", f"@{shape}_{name}({{0}}, {{1}})"
    for s in "iu":
        yield f"load {s}8* -> i16x2", f"@{s}16x8_load8x8({{0}})"
        yield f"load {s}16* -> i32", f"@{s}32x4_load16x4({{0}})"
        halves = f"@{s}16x8_extend_low_{s}8x16(@v128_load32_zero({{0}}))"
        yield f"load {s}8* -> i32", f"@{s}32x4_extend_low_{s}16x8({halves})"
        alone, pair, second = (f"@i16x8_narrow_i32x4({{{a}}}, {{{b}}})" for a, b in ((1, 1), (1, 2), (3, 4)))
        yield f"store {s}8* i32", f"@v128_store32_lane({{0}}, @{s}8x16_narrow_i16x8({alone}, {alone}), 0)"
        yield f"store {s}8* i32 i32", f"@v128_store64_lane({{0}}, @{s}8x16_narrow_i16x8({pair}, {pair}), 0)"
        yield f"store {s}8* i32 i32 i32 i32", f"@v128_store({{0}}, @{s}8x16_narrow_i16x8({pair}, {second}))"
        yield f"store {s}16* i32", f"@v128_store64_lane({{0}}, @{s}16x8_narrow_i32x4({{1}}, {{1}}), 0)"
        yield f"store {s}16* i32 i32", f"@v128_store({{0}}, @{s}16x8_narrow_i32x4({{1}}, {{2}}))"


def _arithmetic_words() -> Iterator[tuple[str, str]]:
    for lane, number in (("i32", "int"), ("f32", "float")):
        yield f"splat {number} -> {lane}", f"@{lane}x4_splat({{0}})"
        yield f"abs {lane}", f"@{lane}x4_abs({{0}})"
        yield f"select mask {lane} {lane}", "@v128_bitselect({1}, {2}, {0})"
        yield f"lookup {lane}* i32 -> {lane}", "nn_lookup({0}, {1})"
        for name in ("add", "sub", "mul", "min", "max", "eq", "lt", "le"):
            yield f"{name} {lane} {lane}", f"@{lane}x4_{name}({{0}}, {{1}})"
    for name in ("and", "or", "xor"):
        for lane in ("i32", "mask"):
            yield f"{name} {lane} {lane}", f"@v128_{name}({{0}}, {{1}})"
    for name in ("neg", "sqrt", "floor", "ceil", "trunc", "round_even"):
        yield f"{name} f32", f"@f32x4_{name.replace('round_even', 'nearest')}({{0}})"


_PRODUCTS = "@i64x2_extmul_low_i32x4({0}, {1}), @i64x2_extmul_high_i32x4({0}, {1})"
_WORDS = {
    **dict(_memory_words()),
    **dict(_arithmetic_words()),
    "add i16x2 i16x2": "@i16x8_add({0}, {1})",
    "shl i32 int": "@i32x4_shl({0}, {1})",
    "shr i32 int": "@i32x4_shr({0}, {1})",
    "shr_unsigned i32 int": "@u32x4_shr({0}, {1})",
    "high i32 i32": f"@i32x4_shuffle({_PRODUCTS}, 1, 3, 5, 7)",
    "not mask": "@v128_not({0})",
    "div f32 f32": "@f32x4_div({0}, {1})",
    "at_least f32 f32": "@f32x4_pmax({0}, {1})",
    "at_most f32 f32": "@f32x4_pmin({0}, {1})",
    "to_float i32": "@f32x4_convert_i32x4({0})",
    "truncate f32": "@i32x4_trunc_sat_f32x4({0})",
    "nearest f32": "@i32x4_trunc_sat_f32x4(@f32x4_nearest({0}))",
    "bitcast f32 -> i32": "{0}",
    "bitcast i32 -> f32": "{0}",
    "transpose f32* int f32* int": "nn_transpose_4({0}, {1}, {2}, {3})",
    "dot f32 f32 f32": "@f32x4_add({0}, @f32x4_mul({1}, {2}))",
    "dot i32 i16x2 i16x2": "@i32x4_add({0}, @i32x4_dot_i16x8({1}, {2}))",
    "dot i32 i32 i32": "@i32x4_add({0}, @i32x4_mul({1}, {2}))",
}
_SPELT = {signature: c.replace("@", "wasm_") for signature, c in _WORDS.items()}
_DOTS = {signature: _SPELT.pop(signature) for signature in _WORDS if signature.startswith("dot")}

SIMD128 = api.Isa(
    "simd128",
    lanes=4,
    registers=14,  # of the sixteen that an x86 host has, engines keep some for themselves
    types=dict.fromkeys(["i32", "f32", "mask", "i16x2", "i8x4", "u8x4"], "v128_t"),
    instructions=(*api.spell(_SPELT, _LOOKUP, _TRANSPOSE), *api.spell(_DOTS, temporaries=1)),
)
