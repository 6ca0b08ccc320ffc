"""Checks whole networks against PyTorch: scripts/with-pytorch python -m scripts.networks.check [NAME...]"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from scripts.networks import catalogue

ROOT = Path(__file__).resolve().parents[2]
# The largest relative L2 error of any output.
TOLERANCES = {"fp32": 1e-3, "fp16": 2e-2}


def _runner(*arguments: str | Path) -> str:
    command = [os.environ.get("RUNNER", ROOT / "build" / "runner"), *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise RuntimeError(f"runner exited with {done.returncode}: {done.stderr}")
    return done.stdout


def error_of(name: str, folder: Path, precision: str) -> float:
    """The network is exported first, unless the folder has it."""
    model, case = folder / f"{name}.mnn", folder / f"{name}.case"
    if not model.exists():
        catalogue.export(name, folder)
    if steps := json.loads(_runner("info", model, "--json"))["host_steps"]:
        raise RuntimeError(f"these layers would run on the host: {steps}")
    with tempfile.TemporaryDirectory() as scratch:
        result = Path(scratch) / "result.npz"
        _runner(
            model, case / "inputs.npz", "--precision", precision, "--task", "raw", "--timeout", "3600", "-o", result
        )
        actual, expected = dict(np.load(result)), dict(np.load(case / "expected.npz"))
    if (shapes := {key: value.shape for key, value in actual.items()}) != {k: v.shape for k, v in expected.items()}:
        raise RuntimeError(f"the outputs have the wrong names or shapes: {shapes}")
    return float(
        np.max([np.linalg.norm(actual[key] - value) / np.linalg.norm(value) for key, value in expected.items()])
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    known = [*catalogue.SEEDED, *catalogue.PRETRAINED]
    parser.add_argument("names", nargs="*", help=f"of {', '.join(known)}; the default is those with seeded weights")
    parser.add_argument("--pretrained", action="store_true", help="download and check the large networks instead")
    parser.add_argument("--folder", type=Path, default=ROOT / "build" / "networks", help="keeps the exported models")
    options = parser.parse_args()
    if unknown := set(options.names) - set(known):
        parser.error(f"there is no network called {', '.join(sorted(unknown))}")

    passed = True
    for name in options.names or (catalogue.PRETRAINED if options.pretrained else catalogue.SEEDED):
        for precision, tolerance in TOLERANCES.items():
            try:
                error = error_of(name, options.folder, precision)
                good, detail = error <= tolerance, f"relative L2 error {error:.1e}"
            except RuntimeError as failure:
                good, detail = False, str(failure)
            print(f"{'pass' if good else 'FAIL'}  {name:14} {precision}  {detail}", flush=True)
            passed &= good
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
