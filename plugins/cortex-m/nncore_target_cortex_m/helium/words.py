"""Helium as a vocabulary of four lanes in eight registers. Its floats flush subnormal numbers to zero."""

from __future__ import annotations

from collections.abc import Iterator

from nncore import api

_WHOLE = api.Helper(
    "nn_whole",
    """\
/* GCC 12 takes a vector's load or store to touch one element, and reorders it with what touches the others. */
#if defined(__clang__)
#define nn_whole(at) (at)
#else
#define nn_whole(at) __extension__({ __typeof__(&*(at)) hidden = (at); __asm__("" : "+r"(hidden)); hidden; })
#endif""",
)
_LOAD_HALVES = api.Helper(
    "nn_load_halves",
    """\
/* binutils 2.40 encodes this conversion wrongly for every register but q0. */
static inline float32x4_t nn_load_halves(const uint16_t *from) {
    register float32x4_t value __asm__("q0") = (float32x4_t)vldrhq_u32(nn_whole(from));
    __asm__("vcvtb.f32.f16 q0, q0" : "+w"(value));
    return value;
}""",
    (_WHOLE,),
)
_APART = api.Helper(
    "nn_apart",
    """\
/* Hides where a vector comes from. clang 22 may encode the wrong exponent when it merges a conversion with a power of
 * two. It also builds "a number is greater than x" and "x equals x" from "x is less", which holds for a NaN. */
static inline float32x4_t nn_apart(float32x4_t value) {
    __asm__("" : "+w"(value));
    return value;
}""",
)
_WORDS_AT = {
    lane: api.Helper(
        f"nn_{lane}_at",
        f"""\
typedef {c_type} nn_{lane}_vector __attribute__((aligned(4), may_alias));
#define nn_{lane}_at(at) (*(nn_{lane}_vector *)(at))""",
    )
    for lane, c_type in (("i32", "int32x4_t"), ("f32", "float32x4_t"))
}
"""Plain C, which needs no `nn_whole`, and so keeps its addressing modes."""
_LOAD_LETTERS = {"8": "b", "16": "h", "32": "w"}


def _memory_words() -> Iterator[tuple[str, str]]:
    for element in ("i8", "u8", "i16", "u16", "i32", "f32"):
        lane, c_lane = ("f32", "f32") if element == "f32" else ("i32", "u32" if element[0] == "u" else "s32")
        letter, cast = _LOAD_LETTERS[element[1:]], "(int32x4_t)" * (c_lane == "u32")
        at, value = "nn_whole({0})", _saturated(element)
        if element in _WORDS_AT:
            load, store = f"nn_{lane}_at({{0}})", f"nn_{lane}_at({{0}}) = {{1}}"
        else:
            load, store = f"{cast}vldr{letter}q_{c_lane}({at})", f"vstr{letter}q_{c_lane}({at}, {value})"
        yield f"load {element}* -> {lane}", load
        yield f"load_first {element}* int -> {lane}", f"{cast}vldr{letter}q_z_{c_lane}({at}, vctp32q({{1}}))"
        yield f"store {element}* {lane}", store
        yield f"store_first {element}* {lane} int", f"vstr{letter}q_p_{c_lane}({at}, {value}, vctp32q({{2}}))"
    for element, lane, suffix in (("i8", "i8x4", "s8"), ("u8", "u8x4", "u8"), ("i16", "i16x2", "s16")):
        letter, c_type = _LOAD_LETTERS[element[1:]], f"{'u' * (element == 'u8')}int{element[1:]}_t"
        yield f"load {element}* -> {lane}", f"vldr{letter}q_{suffix}(nn_whole({{0}}))"
        yield f"store {element}* {lane}", f"vstr{letter}q_{suffix}(nn_whole({{0}}), {{1}})"
        yield f"splat int -> {lane}", f"vdupq_n_{suffix}(({c_type}){{0}})"
        for name in ("min", "max"):
            yield f"{name} {lane} {lane}", f"v{name}q_{suffix}({{0}}, {{1}})"
    for element in ("i8", "u8", "i16", "i32"):
        yield f"broadcast {element}* -> i32s", "*{0}"


def _saturated(element: str) -> str:
    """`{1}` in the low part of each lane, which is all that a narrowing store takes."""
    if element[1:] == "32":
        return "{1}"
    if element[0] == "u":
        halves = "vqmovunbq_s32((uint16x8_t){1}, {1})"
        return "(uint32x4_t)" + (halves if element == "u16" else f"vqmovnbq_u16((uint8x16_t){halves}, {halves})")
    halves = "vqmovnbq_s32((int16x8_t){1}, {1})"
    return "(int32x4_t)" + (halves if element == "i16" else f"vqmovnbq_s16((int8x16_t){halves}, {halves})")


def _arithmetic_words() -> Iterator[tuple[str, str]]:
    for lane, suffix, number in (("i32", "s32", "int"), ("f32", "f32", "float")):
        yield f"splat {number} -> {lane}", f"vdupq_n_{suffix}({{0}})"
        yield f"abs {lane}", f"vabsq_{suffix}({{0}})"
        yield f"select mask {lane} {lane}", f"vpselq_{suffix}({{1}}, {{2}}, {{0}})"
        right = "nn_apart({1})" if lane == "f32" else "{1}"
        yield f"eq {lane} {lane}", f"vcmpeqq_{suffix}({right}, {{0}})"
        yield f"lt {lane} {lane}", f"vcmpgtq_{suffix}({right}, {{0}})"  # "less" would hold for a NaN
        yield f"le {lane} {lane}", f"vcmpgeq_{suffix}({right}, {{0}})"
        yield f"lookup {lane}* i32 -> {lane}", f"vldrwq_gather_shifted_offset_{suffix}({{0}}, (uint32x4_t){{1}})"
        for name in ("add", "sub", "mul"):
            yield f"{name} {lane} {lane}", f"v{name}q_{suffix}({{0}}, {{1}})"
    for name, sign in (("and", "&"), ("or", "|"), ("xor", "^")):
        yield f"{name} i32 i32", f"{{0}} {sign} {{1}}"
        yield f"{name} mask mask", f"(mve_pred16_t)({{0}} {sign} {{1}})"
    for name, bounded, order in (("max", "at_least", "nn_apart({1}), {0}"), ("min", "at_most", "{0}, {1}")):
        chosen = f"vpselq_f32({{1}}, {{0}}, vcmpgtq_f32({order}))"  # vmaxnm would drop a NaN
        yield f"{name} i32 i32", f"v{name}q_s32({{0}}, {{1}})"
        yield f"{bounded} f32 f32", chosen
        yield f"{name} f32 f32", f"vpselq_f32({chosen}, {{1}}, vcmpeqq_f32(nn_apart({{1}}), {{1}}))"


_WORDS = {
    **dict(_memory_words()),
    **dict(_arithmetic_words()),
    "load u8* -> i16x2": "(int16x8_t)vldrbq_u16(nn_whole({0}))",
    "load f16* -> f32": "nn_load_halves((const uint16_t *){0})",
    "store i8* i16x2": "vstrbq_s16(nn_whole({0}), (int16x8_t)vqmovnbq_s16((int8x16_t){1}, {1}))",
    "add i16x2 i16x2": "vaddq_s16({0}, {1})",
    "broadcast f32* -> f32s": "*{0}",
    "shl i32 int": "vshlq_n_s32({0}, {1})",
    "shr i32 int": "{0} >> {1}",
    "shr_unsigned i32 int": "(int32x4_t)((uint32x4_t){0} >> {1})",
    "shl i32 i32": "vshlq_s32({0}, {1})",
    "shr i32 i32": "vshlq_s32({0}, vnegq_s32({1}))",
    "shr_unsigned i32 i32": "(int32x4_t)vshlq_u32((uint32x4_t){0}, vnegq_s32({1}))",
    "high i32 i32": "vmulhq_s32({0}, {1})",
    "rounding_high i32 i32": "vqrdmulhq_s32({0}, {1})",
    "not mask": "(mve_pred16_t)~{0}",
    "div f32 f32": "{0} / {1}",
    "neg f32": "vnegq_f32({0})",
    "floor f32": "vrndmq_f32({0})",
    "ceil f32": "vrndpq_f32({0})",
    "trunc f32": "vrndq_f32({0})",
    "round_even f32": "vrndnq_f32({0})",
    "fma f32 f32 f32": "vfmaq_f32({2}, {0}, {1})",
    "to_float i32": "nn_apart(vcvtq_f32_s32({0}))",
    "truncate f32": "vcvtq_s32_f32(nn_apart({0}))",
    "nearest f32": "vcvtnq_s32_f32({0})",
    "bitcast f32 -> i32": "(int32x4_t){0}",
    "bitcast i32 -> f32": "(float32x4_t){0}",
    "dot f32 f32s f32": "vfmaq_n_f32({0}, {2}, {1})",
    "dot f32 f32 f32": "vfmaq_f32({0}, {1}, {2})",
    "dot i32 i32s i32": "vmlaq_n_s32({0}, {2}, {1})",
}

HELIUM = api.Isa(
    "helium",
    lanes=4,
    registers=8,
    in_order=True,
    types={
        "i32": "int32x4_t",
        "f32": "float32x4_t",
        "mask": "mve_pred16_t",
        "i8x4": "int8x16_t",
        "u8x4": "uint8x16_t",
        "i16x2": "int16x8_t",
        "i32s": "int32_t",
        "f32s": "float",
    },
    spans={"i32s": 0, "f32s": 0},
    instructions=(
        *api.spell(_WORDS, _LOAD_HALVES, _APART, _WHOLE, *_WORDS_AT.values()),
        *api.spell({"dot i32 i32 i32": "vaddq_s32({0}, vmulq_s32({1}, {2}))"}, temporaries=1, length=2),
    ),
)
