"""Measures the runner, from outside."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from scripts.bench.workers import Record, wall_ms

# The largest relative L2 error against PyTorch.
TOLERANCES = {"fp32": 1e-3, "auto": 2e-2}


class RunnerError(RuntimeError):
    pass


def relative_error(got: ArrayLike, expected: ArrayLike) -> float:
    return float(np.linalg.norm(np.ravel(got) - np.ravel(expected)) / np.linalg.norm(np.ravel(expected)))


@dataclass(frozen=True)
class Runner:
    program: Path
    seconds: float = 0.5

    def __call__(self, *arguments: str | Path, **environment: str) -> str:
        command = [self.program, *arguments]
        done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise RunnerError(f"exit {done.returncode}: {done.stderr.strip()[-500:]}")
        return done.stdout

    def bench(self, model: Path, *flags: str, **environment: str) -> Record:
        """`runner bench`'s report, with its two timings cut down to their medians."""
        times = ["--warmup", str(self.seconds), "--duration", str(self.seconds)]
        report: Record = json.loads(self("bench", model, "--json", *times, *flags, **environment))
        return report | {key: report[key]["median"] for key in ("gpu_ms", "host_ms")}

    def error(self, model: Path, *flags: str, batch: int = 1, **environment: str) -> float:
        """The relative L2 error on the case beside the model, with its input repeated to fill a batch."""
        case = model.with_suffix(".case")
        with tempfile.TemporaryDirectory() as scratch:
            inputs, outputs = Path(scratch) / "inputs.npz", Path(scratch) / "outputs.npz"
            values = np.load(case / "inputs.npz")["input"].repeat(batch, axis=0)
            np.savez(inputs, input=values)
            # MNN's converter declares an open batch as 1.
            self(model, inputs, "--shape", "x".join(map(str, values.shape)), "-o", outputs, *flags, **environment)
            expected = np.load(case / "expected.npz")["output"].repeat(batch, axis=0)
            return relative_error(np.load(outputs)["output"], expected)

    def check(self, model: Path, precision: str, batch: int = 1, **environment: str) -> Record:
        error = self.error(model, "--precision", precision, batch=batch, **environment)
        if not error <= TOLERANCES[precision]:
            raise RunnerError(f"relative error {error:.1e} against PyTorch, past {TOLERANCES[precision]:.0e}")
        return {"relative_error": error}

    def start_up(self, model: Path, picture: Path) -> Record:
        """Whole processes. Cold means no pipeline cache, no driver cache, and neither file in the page cache."""
        with tempfile.TemporaryDirectory() as scratch:

            def run_ms(cache: str) -> float:
                folder = Path(scratch) / cache
                folder.mkdir(exist_ok=True)
                driver_caches = {"__GL_SHADER_DISK_CACHE_PATH": str(folder), "MESA_SHADER_CACHE_DIR": str(folder)}
                return wall_ms(lambda: self(model, picture, "--cache-dir", folder / "runner", **driver_caches))

            def cold_ms(cache: str) -> float:
                _forget_pages(model)
                _forget_pages(self.program)
                return run_ms(cache)

            def bare_ms() -> float:
                return float(subprocess.check_output([sys.executable, Path(__file__).with_name("bare_vulkan.py")]))

            return {
                "bare_vulkan_ms": statistics.median(bare_ms() for _ in range(3)),
                "cold_ms": statistics.median(cold_ms(cache) for cache in "abc"),
                "warm_ms": statistics.median(run_ms("a") for _ in range(5)),
            }


def _forget_pages(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
