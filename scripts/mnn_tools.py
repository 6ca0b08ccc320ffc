"""MNN's own converter and quantiser.

They run in a child process, since they print freely and abort on what they don't support. The package's command-line
wrappers are bypassed, because they report each use to a logging service.
"""

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

# MNN reads memory that it never wrote in a few places. Having glibc fill it with zeros makes results repeatable.
ZEROED_HEAP = {"MALLOC_PERTURB_": "255", "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}


def run_child(command: list[str | Path], folder: str | Path) -> subprocess.CompletedProcess[str]:
    """Runs a process that uses MNN, and keeps what it prints."""
    environment = ZEROED_HEAP | dict(os.environ)
    return subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, errors="replace", check=False
    )


class ToolError(RuntimeError):
    """The tool wrote no model. The message ends with what it printed."""


def _run_tool(tool: str, arguments: list[str | Path], result: Path) -> Path:
    result.unlink(missing_ok=True)
    command = [sys.executable, "-c", f"import sys, _tools; _tools.{tool}(sys.argv)", *arguments]
    # The tools leave scratch files in their working directory, and exit 0 after most failures.
    done = run_child(command, result.parent)
    if done.returncode != 0 or not result.exists():
        raise ToolError(f"MNN could not write {result.name}:\n{(done.stdout + done.stderr)[-2000:]}")
    return result


def convert(source: Path, result: Path, *flags: str, framework: str = "ONNX") -> Path:
    """Converts a model. `flags` are MNNConvert's, such as "--fp16"; the framework "JSON" reads MNN's text form."""
    result = result.resolve()
    arguments: list[str | Path] = ["-f", framework, "--modelFile", source.resolve(), "--MNNModel", result, *flags]
    return _run_tool("mnnconvert", arguments, result)


def to_json(source: Path, result: Path) -> Path:
    """Writes a .mnn file in MNN's text form."""
    result = result.resolve()
    return _run_tool("mnnconvert", ["-f", "MNN", "--modelFile", source.resolve(), "--JsonFile", result], result)


def quantise(source: Path, result: Path, settings: Mapping[str, object]) -> Path:
    """Calibrates a float model and annotates it for int8. `settings` is the offline quantiser's configuration."""
    result = result.resolve()
    settings_file = result.with_suffix(".quantise.json")
    settings_file.write_text(json.dumps(settings))
    return _run_tool("mnnquant", [source.resolve(), result, settings_file], result)


def picture_settings(folder: Path, size: int, mean: float, scale: float, method: str = "KL") -> dict[str, object]:
    """For `quantise`: calibrate on a folder of pictures, as RGB squares of `(pixel - mean) * scale`."""
    return {
        "path": f"{folder.resolve()}/",
        "used_image_num": len(list(folder.iterdir())),
        "batch_size": 1,
        "format": "RGB",
        "width": size,
        "height": size,
        "mean": [mean] * 3,
        "normal": [scale] * 3,
        "feature_quantize_method": method,
        "weight_quantize_method": "MAX_ABS",
    }
