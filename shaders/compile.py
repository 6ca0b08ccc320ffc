"""Compiles each build of one kernel to SPIR-V, and writes the C++ that embeds and describes them.

    compile.py GLSLANG KERNEL.comp FOLDER

A kernel that says `#pragma builds one two` is several: KERNEL_one, with BUILD_ONE defined, and so on.

It numbers the specialization constants between preprocessing and compiling, and so knows their names without reading
the SPIR-V back.
"""

import hashlib
import itertools
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

SHADERS = Path(__file__).parent
# Kernels with such names read 8- or 16-bit values, so they have no build for a device that lacks those.
ONLY_NARROW = re.compile("half|int8|_matrix|_bfloat|_portable|_emulated")
BUILDS = re.compile(r"^#pragma builds (.+)", re.MULTILINE)
CONSTANT = re.compile(r"constant_id\s*=\s*(REQUIRED|OPTIONAL)(\s*\)\s*const\s+\w+\s+(\w+))")
SIZE_SUFFIX = "_setting"  # What a generic build adds to the name of a size.
TENSOR = re.compile(r"binding\s*=\s*(\d+)\s*\)[^{]*\{[^}]*\}\s*(\w+)_words\b")


def run(*command: str | Path, source: str | None = None) -> str:
    done = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(done.stdout + done.stderr)
    return done.stdout


def number_constants(source: str) -> tuple[str, list[str]]:
    """The source with ids, and a `KernelConstant` for each."""
    constants: list[str] = []

    def number(match: re.Match[str]) -> str:
        need, declaration, name = match.groups()
        flags = f"{need == 'REQUIRED'}, {name.endswith(SIZE_SUFFIX)}".lower()
        constants.append(f'{{"{name.removesuffix(SIZE_SUFFIX)}", {flags}}}')
        return f"constant_id = {len(constants) - 1}{declaration}"

    return CONSTANT.sub(number, source), constants


def tensors_by_slot(source: str) -> list[str]:
    names = {int(slot): name for slot, name in TENSOR.findall(source)}
    return [f'"{names.get(slot, "")}"' for slot in range(max(names) + 1)]


def builds_of(kernel: Path) -> Iterator[tuple[str, int, int, list[str]]]:
    """Each one's name, whether it is narrow, whether it is generic, and its further definitions."""
    listed = BUILDS.search(kernel.read_text())
    named = {f"{kernel.stem}_{word}": [f"-DBUILD_{word.upper()}"] for word in listed[1].split()} if listed else {}
    for name, definitions in (named or {kernel.stem: []}).items():
        for narrow, generic in itertools.product((1,) if ONLY_NARROW.search(name) else (0, 1), (0, 1)):
            yield name, narrow, generic, definitions


def main(glslang: str, kernel: Path, folder: Path) -> None:
    rows, included = [], set()
    for name, narrow, generic, definitions in builds_of(kernel):
        settings = [*definitions, f"-DNARROW={narrow}", f"-DGENERIC={generic}", f"-I{SHADERS}", f"-I{SHADERS.parent}"]
        source, constants = number_constants(run(glslang, "-E", *settings, kernel))
        included |= set(re.findall(r'#line \d+ "(.+)"', source))
        build = f"{name}_{narrow}{generic}"
        spirv = folder / f"{build}.spv"
        run(glslang, "--stdin", "-S", "comp", "--target-env", "vulkan1.2", "-g0", "-o", spirv, source=source)
        # A compiler cache doesn't see what the assembler includes, so the row has to change with it.
        digest = hashlib.sha256(spirv.read_bytes()).hexdigest()
        rows.append(
            f'KERNEL({build}, "{spirv}", "{digest}", {spirv.stat().st_size},\n'
            f"       ({{{', '.join(constants)}}}),\n       ({{{', '.join(tensors_by_slot(source))}}}),\n"
            f'       "{name}", {narrow} != 0, {generic} != 0)\n'
        )
    table = folder / f"{kernel.stem}.inc"
    table.write_text("".join(rows))
    paths = [str(path).replace(" ", "\\ ") for path in (table, *sorted(included))]
    table.with_suffix(".d").write_text(f"{paths[0]}: {' '.join(paths[1:])}\n")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))
