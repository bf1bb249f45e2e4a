"""A C compiler for the ESP32's cores, made of LLVM's own clang and the ESP8266's linker. Run it as a script.

That clang knows no ESP chip by name, and cannot link. Its assembler leaves literals unaligned, and may miscount the
distance to one in the same section. So C is compiled to assembly, each function's literals get a section just before
it, and the linker works the distances out. The script imports nothing of nncore, so that it starts at once.
"""

import itertools
import re
import subprocess
import sys
import tempfile
from pathlib import Path

_FEATURES = "windowed density loop mac16 mul16 mul32 mul32high div32 nsa minmax clamps sext bool fp"
_ENABLED = [word for feature in _FEATURES.split() for word in ("-target-feature", f"+{feature}")]
_TARGET = ["--target=xtensa", *(word for each in _ENABLED for word in ("-Xclang", each))]
_LITERALS = re.compile(r"(?m)(?:^[ \t]*\.literal(?:_position| .*)\n)+")
_NOT_FOR_CLANG = re.compile(r"-c$|-g$|-mlongcalls$|-Wl,|-nostdlib$|-nostartfiles$")


def with_literals_apart(assembly: str) -> str:
    numbers = itertools.count()

    def section(run: re.Match[str]) -> str:
        words = "".join(f"{label}: .long {value}\n" for label, value in re.findall(r"\.literal (\S+), (.*)", run[0]))
        return f'.pushsection .literal.{next(numbers)}, "ax"\n.p2align 2\n{words}.popsection\n' if words else ""

    return _LITERALS.sub(section, assembly)


def with_operands_hidden(function: str) -> str:
    """A function in LLVM's text, with an empty `asm` on the operands that lead clang 22 to what it cannot select.

    It keeps a multiple of 256 for `addmi`, and then takes `addx4`. And it puts two floats that a condition chooses
    from in a table, which it cannot address.
    """
    lines = []
    for number, line in enumerate(function.splitlines()):
        word, before = f"%word.{number}", f"%before.{number}"
        hide = f'{word} = call i32 asm "", "=r,0"(i32 {{}})'.format
        if (found := re.fullmatch(r"(.* = add [a-z ]*i32 \S+, )(-?\d+)", line)) and int(found[2]) % 256 == 0:
            lines += [hide(found[2]), found[1] + word]
        elif found := re.fullmatch(r"(.* = )([su])itofp (?:nneg )?(i(?:1|8|16) \S+) to float", line):
            widened = f"{before} = {'sext' if found[2] == 's' else 'zext'} {found[3]} to i32"
            lines += [widened, hide(before), f"{found[1]}sitofp i32 {word} to float"]
        elif found := re.fullmatch(r"(.* = [su]itofp (?:nneg )?i32 )(\S+)( to float)", line):
            lines += [hide(found[2]), found[1] + word + found[3]]
        elif found := re.fullmatch(r"(.* = select .*, float [^%]+, float )([^%,]+)", line):
            bits = f"bitcast (float {found[2]} to i32)"
            lines += [hide(bits), f"{before} = bitcast i32 {word} to float", found[1] + before]
        else:
            lines.append(line)
    return "\n".join(lines)


def try_assembly(command: list[str], unit: Path, text: Path, troubled: set[str]) -> subprocess.CompletedProcess[bytes]:
    if troubled:
        module = subprocess.check_output([*command, "-w", "-S", "-emit-llvm", unit, "-o", "-"], encoding="latin-1")
        functions = re.compile(rf"(?ms)^define [^\n]*@(?:{'|'.join(troubled)})\(.*?^}}")
        unit = text.with_suffix(".ll")
        unit.write_text(functions.sub(lambda match: with_operands_hidden(match[0]), module), "latin-1")
        command = [*command, "-Qunused-arguments", "-Xclang", "-disable-llvm-passes"]
    return subprocess.run([*command, "-S", unit, "-o", text], stderr=subprocess.PIPE)


def to_assembly(command: list[str], source: Path, text: Path) -> None:
    """A function that clang 22 fails to select has its operands hidden, and if that is not enough, is unoptimised."""
    unit, troubled = source, set[str]()
    while (done := try_assembly(command, unit, text, troubled)).returncode:
        failed = re.search(rb"(?s)Cannot select.*?In function: (\w+)", done.stderr)
        if not failed:
            break
        if failed[1].decode() not in troubled:
            troubled.add(failed[1].decode())
            continue
        code, unit = unit.read_bytes(), text.with_suffix(".c")
        # The comment keeps a marked line from being marked again.
        marked = re.sub(rb"(?m)^(?=\w.*\b%s\()" % failed[1], b"/**/__attribute__((optnone)) ", code)
        if marked == code:
            break
        unit.write_bytes(marked)
    sys.stderr.buffer.write(done.stderr)
    done.check_returncode()


def compile_c(clang: str, flags: list[str], source: str, output: str, folder: Path) -> None:
    text, own = folder / "unit.s", ["-ffunction-sections", "-fno-addrsig", "-fno-crash-diagnostics"]
    to_assembly([clang, *_TARGET, f"-iquote{Path(source).parent}", *flags, *own], Path(source), text)
    text.write_bytes(with_literals_apart(text.read_bytes().decode("latin-1")).encode("latin-1"))
    subprocess.run(
        [clang, "-cc1as", "-triple", "xtensa", *_ENABLED, "-filetype", "obj", text, "-o", output], check=True
    )


def build(clang: str, linker: str, arguments: list[str], folder: Path) -> None:
    if "-o" not in arguments:
        subprocess.run([clang, *_TARGET, *arguments], check=True)
        return
    place = arguments.index("-o")
    output, rest = arguments[place + 1], arguments[:place] + arguments[place + 2 :]
    files = [word for word in rest if word.endswith((".c", ".o")) and not word.startswith("-")]
    flags = [word for word in rest if word not in files and not _NOT_FOR_CLANG.match(word)]
    for index, name in enumerate(files):
        if name.endswith(".c"):
            files[index] = output if "-c" in rest else str(folder / f"{index}.o")
            compile_c(clang, flags, name, files[index], folder)
    if "-c" not in rest:
        options = [part for word in rest if word.startswith("-Wl,") for part in word.split(",")[1:]]
        subprocess.run([linker, "--no-relax", "-z", "noexecstack", *options, *files, "-o", output], check=True)


if __name__ == "__main__":
    try:
        with tempfile.TemporaryDirectory() as temporary:
            build(sys.argv[1], sys.argv[2], sys.argv[3:], Path(temporary))
    except subprocess.CalledProcessError as failed:
        sys.exit(failed.returncode)
