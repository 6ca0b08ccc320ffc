"""Fails if a file includes a layer above its own, or a package that belongs to another folder."""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

# The folders that each layer may include, beside its own.
LAYERS = {
    "core": [],
    "ops": ["core"],
    "formats": ["core", "schema"],
    "runtime": ["core", "ops", "shaders"],
    "tasks": ["core", "ops", "formats", "runtime"],
    "app": ["core", "ops", "formats", "runtime", "tasks"],
    "python": ["core", "ops", "formats", "runtime", "tasks"],
}
# Headers that start so may be included only below this folder.
CONFINED = {
    "vulkan/": "runtime/vulkan/",
    "vk_mem_alloc": "runtime/vulkan/",
    "runtime/vulkan/hpp.h": "runtime/vulkan/",
    "flatbuffers/": "formats/",
    "protozero/": "formats/",
    "formats/mnn/": "formats/",
    "formats/onnx/": "formats/",
    "CLI/": "app/",
    "nanobind/": "python/",
}
FRONT_ENDS = ("app", "python")
# What only a program may do: the library leaves the environment, signals and standard streams alone, and knows no flag.
PROGRAM_ONLY = re.compile(
    r"\b(setenv|putenv|sigaction|std::signal|std::c(out|err))\b|\b(f?printf|f?puts|fmt::print|_Exit|exit|abort)\("
    r'|"[^"]*(?<![\w-])--[a-z]'
)


def faults(path: str, text: str) -> Iterator[str]:
    layer = path.split("/")[0]
    for number, line in enumerate(text.splitlines(), 1):
        if match := re.match(r'#include ([<"])(.+)[>"]', line):
            is_ours, header = match[1] == '"', match[2]
            if is_ours and header.split("/")[0] not in [layer, *LAYERS[layer]]:
                yield f"{path}:{number}: {layer} may not include {header}"
            for start, folder in CONFINED.items():
                if header.startswith(start) and not path.startswith(folder):
                    yield f"{path}:{number}: only {folder} may include {header}"
        elif layer not in FRONT_ENDS and (match := PROGRAM_ONLY.search(line.split("//")[0])):
            yield f"{path}:{number}: the library may not use {match[0]}"


def main() -> int:
    patterns = [f"{layer}/*.{extension}" for layer in LAYERS for extension in ("h", "cpp")]
    paths = subprocess.run(["git", "ls-files", *patterns], check=True, capture_output=True, text=True).stdout.split()
    found = [fault for path in paths for fault in faults(path, Path(path).read_text())]
    print(*found, sep="\n", end="\n" if found else "")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
