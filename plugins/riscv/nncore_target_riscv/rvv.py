"""The vector extension, version 1.0.

Every instruction asks for a fixed count of lanes, in as many registers as that takes at 128 bits each. A CPU with
longer registers grants the same count, and so gives the same results.
"""

from __future__ import annotations

from collections.abc import Iterator

from nncore import api

_TRANSPOSE = """\
static inline void SELF(float *to, int to_stride, const float *from, int from_stride) {
    for (int i = 0; i < #; i++) @vse32(to + i * to_stride, @vlse32_v_f32W(from + i, 4 * from_stride, #), #);
}"""
_STORED = api.Helper(
    "nn_stored",
    """\
/* clang 22 may turn scalar loads into one with a stride, and move that above a store to its later elements. */
static inline void nn_stored(void) { __asm__("" ::: "memory"); }""",
)
_DOWN_OR_UP = "@vfcvt_x({0}, __RISCV_FRM_RDN, #), @vfcvt_x({0}, __RISCV_FRM_RUP, #)"
_NEAREST = "__RISCV_VXRM_RNU"


def _memory_words() -> Iterator[tuple[str, str]]:
    clipped = f"@vnclip({{1}}, 0, {_NEAREST}, #)"
    unsigned = f"@vnclipu(@vreinterpret_u32W(@vmax({{1}}, 0, #)), 0, {_NEAREST}, #)"
    loads = {
        "i32* -> i32": "@vle32_v_i32W({0}, #)",
        "f32* -> f32": "@vle32_v_f32W({0}, #)",
        "i16* -> i32": "@vsext_vf2(@vle16_v_i16H({0}, #), #)",
        "u16* -> i32": "@vreinterpret_i32W(@vzext_vf2(@vle16_v_u16H({0}, #), #))",
        "i8* -> i32": "@vsext_vf4(@vle8_v_i8Q({0}, #), #)",
        "u8* -> i32": "@vreinterpret_i32W(@vzext_vf4(@vle8_v_u8Q({0}, #), #))",
        "i16* -> i16": "@vle16_v_i16H({0}, #)",
        "i8* -> i16": "@vsext_vf2(@vle8_v_i8Q({0}, #), #)",
        "u8* -> i16": "@vreinterpret_i16H(@vzext_vf2(@vle8_v_u8Q({0}, #), #))",
    }
    stores = {
        "i32* i32": "@vse32({0}, {1}, #), nn_stored()",
        "f32* f32": "@vse32({0}, {1}, #), nn_stored()",
        "i16* i32": f"@vse16({{0}}, {clipped}, #)",
        "u16* i32": f"@vse16({{0}}, {unsigned}, #)",
        "i8* i32": f"@vse8({{0}}, @vnclip({clipped}, 0, {_NEAREST}, #), #)",
        "u8* i32": f"@vse8({{0}}, @vnclipu({unsigned}, 0, {_NEAREST}, #), #)",
    }
    for signature, c in loads.items():
        yield f"load {signature}", c
        pointer, result = signature.split(" -> ")
        if result != "i16":
            zeros = "@vmv_v_x_i32W(0, #)" if result == "i32" else "@vfmv_v_f_f32W(0, #)"
            yield f"load_first {pointer} int -> {result}", f"@vmv_v_tu({zeros}, {c.replace('#', '{1}')}, {{1}})"
    for signature, c in stores.items():
        yield f"store {signature}", c
        yield f"store_first {signature} int", c.replace("#", "{2}")
    for element, lane, count in (("i8", "i8x4", "4 * #"), ("u8", "u8x4", "4 * #"), ("i16", "i16x2", "2 * #")):
        yield f"load {element}* -> {lane}", f"@vle{element[1:]}_v_{element}W({{0}}, {count})"
        yield f"store {element}* {lane}", f"@vse{element[1:]}({{0}}, {{1}}, {count})"
        yield f"splat int -> {lane}", f"@vmv_v_x_{element}W({{0}}, {count})"
        for name in ("min", "max"):
            yield f"{name} {lane} {lane}", f"@v{name}{'u' * (element == 'u8')}({{0}}, {{1}}, {count})"
    for element in ("i8", "u8", "i16"):
        yield f"broadcast {element}* -> i16s", "*{0}"


def _arithmetic_words() -> Iterator[tuple[str, str]]:
    for name in ("add", "sub", "mul", "min", "max", "and", "or", "xor"):
        yield f"{name} i32 i32", f"@v{name}({{0}}, {{1}}, #)"
    for name in ("add", "sub", "mul", "div"):
        yield f"{name} f32 f32", f"@vf{name}({{0}}, {{1}}, #)"
    for name in ("neg", "abs", "sqrt"):
        yield f"{name} f32", f"@vf{name}({{0}}, #)"
    for name in ("and", "or", "xor"):
        yield f"{name} mask mask", f"@vm{name}({{0}}, {{1}}, #)"
    for lane, kind in (("i32", "s"), ("f32", "f")):
        yield f"select mask {lane} {lane}", "@vmerge({2}, {1}, {0}, #)"
        yield f"lookup {lane}* i32 -> {lane}", "@vluxei32({0}, @vsll(@vreinterpret_u32W({1}), 2, #), #)"
        for name in ("eq", "lt", "le"):
            yield f"{name} {lane} {lane}", f"@vm{kind}{name}({{0}}, {{1}}, #)"
    for kind, count in (("int", "{1}"), ("i32", "@vreinterpret_u32W({1})")):
        yield f"shl i32 {kind}", f"@vsll({{0}}, {count}, #)"
        yield f"shr i32 {kind}", f"@vsra({{0}}, {count}, #)"
        yield f"shr_unsigned i32 {kind}", f"@vreinterpret_i32W(@vsrl(@vreinterpret_u32W({{0}}), {count}, #))"
    for name, bounded, test in (("max", "at_least", "lt"), ("min", "at_most", "gt")):  # vfmax would drop a NaN
        chosen = f"@vmerge({{0}}, {{1}}, @vmf{test}({{0}}, {{1}}, #), #)"
        yield f"{bounded} f32 f32", chosen
        yield f"{name} f32 f32", f"@vmerge({chosen}, {{1}}, @vmfne({{1}}, {{1}}, #), #)"


_WORDS = {
    **dict(_memory_words()),
    **dict(_arithmetic_words()),
    "broadcast f32* -> f32s": "*{0}",
    "broadcast i32* -> i32s": "*{0}",
    "splat int -> i32": "@vmv_v_x_i32W({0}, #)",
    "splat int -> i16": "@vmv_v_x_i16H((int16_t){0}, #)",
    "splat float -> f32": "@vfmv_v_f_f32W({0}, #)",
    "store i16* i16": "@vse16({0}, {1}, #)",
    "add i16 i16": "@vadd({0}, {1}, #)",
    "sub i16 i16": "@vsub({0}, {1}, #)",
    "abs i32": "@vmax({0}, @vneg({0}, #), #)",
    "high i32 i32": "@vmulh({0}, {1}, #)",
    "rounding_high i32 i32": f"@vsmul({{0}}, {{1}}, {_NEAREST}, #)",
    "not mask": "@vmnot({0}, #)",
    "fma f32 f32 f32": "@vfmacc({2}, {0}, {1}, #)",
    "to_float i32": "@vfcvt_f({0}, #)",
    "truncate f32": f"@vmerge({_DOWN_OR_UP}, @vmflt({{0}}, 0, #), #)",  # QEMU 7 aborts on vfcvt.rtz
    "nearest f32": "@vfcvt_x({0}, #)",
    "bitcast f32 -> i32": "@vreinterpret_i32W({0})",
    "bitcast i32 -> f32": "@vreinterpret_f32W({0})",
    "dot f32 f32s f32": "@vfmacc({0}, {1}, {2}, #)",
    "dot f32 f32 f32": "@vfmacc({0}, {1}, {2}, #)",
    "dot i32 i16s i16": "@vwmacc({0}, {1}, {2}, #)",
    "dot i32 i16 i16": "@vwmacc({0}, {1}, {2}, #)",
    "dot i32 i32s i32": "@vmacc({0}, {1}, {2}, #)",
    "dot i32 i32 i32": "@vmacc({0}, {1}, {2}, #)",
}
_TYPES = {
    "i32": "vint32W_t",
    "f32": "vfloat32W_t",
    "i16": "vint16H_t",
    "i16x2": "vint16W_t",
    "i8x4": "vint8W_t",
    "u8x4": "vuint8W_t",
    "i16s": "int16_t",
    "i32s": "int32_t",
    "f32s": "float",
}


def _isa(group: int, narrower: api.Isa | None = None) -> api.Isa:
    """`group` registers hold a vector of 32-bit lanes."""
    lanes = 4 * group

    def filled(text: str) -> str:
        """`#` is the count of lanes; W, H and Q after a size are the groups for words, halves and quarters."""
        for size in ("8", "16", "32"):
            for letter, share in (("W", 1), ("H", 2), ("Q", 4)):
                registers = f"m{group // share}" if group >= share else f"mf{share // group}"
                text = text.replace(size + letter, size + registers)
        return text.replace("@", "__riscv_").replace("#", str(lanes))

    transpose = api.Helper.unique("transpose", filled(_TRANSPOSE))
    words = {signature: filled(c) for signature, c in _WORDS.items()}
    words["transpose f32* int f32* int"] = transpose.name + "({0}, {1}, {2}, {3})"
    return api.Isa(
        f"rvv-m{group}",
        lanes,
        registers=32 // group - (group < 4),
        types={"mask": f"vbool{32 // group}_t", **{name: filled(c) for name, c in _TYPES.items()}},
        instructions=tuple(api.spell(words, transpose, _STORED)),
        spans={"i16": 0.5 if group > 1 else 1, "i16s": 0, "i32s": 0, "f32s": 0},
        in_order=True,
        narrower=narrower,
    )


RVV = _isa(4, _isa(2, _isa(1)))
