"""Runs ONNX's node conformance cases through MNN's converter and the runner, and reports the counts.

    python -m tests.onnx_conformance [--folder DIR] [PATTERN]

It fails if a case gives a wrong result, or an error other than "unsupported", without a cause in
onnx_conformance_causes.txt. Converted models are kept in the folder.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from onnx import save
from onnx.backend.test.case.node import collect_testcases

from scripts.mnn_tools import ToolError, convert
from tests.graphs import difference

HERE = Path(__file__).resolve().parent
RUNNER = Path(os.environ.get("RUNNER", HERE.parent / "build" / "runner")).resolve()

NUMBERS = r"bool|u?int(8|16|32|64)|float(16|32|64)"

PASSED = "passed"
OTHER_TYPES = "not run: strings, lists, exotic number types, or integers past 32 bits"
NOT_CONVERTED = "not run: the converter refuses it"
UNSUPPORTED = "refused as unsupported (exit 4)"
REFUSED = "refused as inconsistent (exit 3)"
DIFFERENT = "differs from ONNX"
CRASHED = "crashed"


def known_causes():
    """The file has a cause on one line, then indented patterns of the cases' names."""
    causes = {}
    for block in re.split(r"\n(?=\S)", (HERE / "onnx_conformance_causes.txt").read_text().strip()):
        cause, _, patterns = block.partition("\n")
        causes[cause] = re.compile(f"test_(?:{'|'.join(patterns.split())})")
    return causes


def as_array(value):
    """None for what the format can't hold."""
    if not isinstance(value, np.ndarray | np.generic) or not re.fullmatch(NUMBERS, value.dtype.name):
        return None
    fits = value.dtype.kind in "bf" or np.array_equal(value, value.astype(np.int32))
    return np.asarray(value) if fits else None


def run_case(case, folder):
    """Gives the outcome, and what went wrong."""
    graph = case.model.graph
    inputs, outputs = ([as_array(value) for value in values] for values in case.data_sets[0])
    if any(value is None for value in inputs + outputs):
        return OTHER_TYPES, ""

    folder.mkdir(parents=True, exist_ok=True)
    source, model, given, result = (folder / name for name in ["model.onnx", "model.mnn", "inputs.npz", "outputs.npz"])
    if not source.exists():
        save(case.model, source)
        np.savez(folder / "expected.npz", **{info.name: x for info, x in zip(graph.output, outputs, strict=True)})
        try:
            convert(source, model)
        except ToolError:
            model.unlink(missing_ok=True)
    if not model.exists():
        return NOT_CONVERTED, ""

    # The converter drops inputs that nothing reads.
    names = model.read_bytes()
    used = {info.name: x for info, x in zip(graph.input, inputs, strict=True) if f"\0{info.name}\0".encode() in names}
    np.savez(given, **used)
    command = [RUNNER, model, *([given] if used else []), "-o", result, "--precision", "fp32", "--allow-nonfinite"]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=300, check=False)
    if done.returncode != 0:
        return {3: REFUSED, 4: UNSUPPORTED}.get(done.returncode, CRASHED), done.stderr.rpartition("error: ")[2].strip()

    got = np.load(result)
    for info, want in zip(graph.output, outputs, strict=True):
        tolerance = 2e-3 if want.dtype == np.float16 else 1e-4
        if problem := difference(got[info.name], want, tolerance) if info.name in got else "missing":
            return DIFFERENT, f"{info.name}: {problem}"
    return PASSED, ""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--folder", type=Path)
    arguments = parser.parse_args()
    with warnings.catch_warnings(action="ignore"):
        cases = [case for case in collect_testcases(None) if re.search(arguments.pattern, case.name)]

    causes, outcomes, explained = known_causes(), Counter(), Counter()
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        folder = (arguments.folder or Path(scratch)).resolve()
        results = pool.map(lambda case: run_case(case, folder / case.name), cases)
        for case, (outcome, detail) in zip(cases, results, strict=True):
            outcomes[outcome] += 1
            if outcome in (REFUSED, DIFFERENT, CRASHED):
                matches = (cause for cause, names in causes.items() if names.fullmatch(case.name))
                cause = next(matches, None) if outcome != CRASHED else None
                explained[cause] += 1
                if cause is None:
                    print(f"{case.name}: {outcome}: {detail}", flush=True)

    for title, counts in [(f"{len(cases)} cases", outcomes), ("Causes of differences and of exit 3", explained)]:
        print(title)
        for what, count in counts.most_common():
            print(f"{count:6}  {what or 'UNEXPLAINED'}")
    return 1 if explained[None] or not outcomes[PASSED] else 0


if __name__ == "__main__":
    sys.exit(main())
