"""Runs ONNX's node conformance cases, and reports the counts.

    python -m tests.conformance.harness FORMAT [PATTERN] [--on-device]

FORMAT.txt names every case that doesn't pass, under its outcome and cause. Any other outcome fails the run, a pass
included. The format "mnn" takes each case through MNN's converter. The format "onnx" also has the cases of other
types, which must exit 4 and aren't listed.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path

import numpy as np
from onnx import TensorProto, load, numpy_helper, save

from scripts.mnn_tools import run_child
from tests.graphs import difference

HERE = Path(__file__).resolve().parent
RUNNER = Path(os.environ.get("RUNNER", HERE.parents[1] / "build" / "runner")).resolve()
# The files depend only on the two packages, so every build and every run shares them.
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "runner")
CASES = CACHE / f"cases-onnx{version('onnx')}-mnn{version('MNN')}"
FORMATS = ["mnn", "onnx"]
JOBS = len(os.sched_getaffinity(0))

NUMBERS = r"bool|u?int(8|16|32|64)|float(16|32|64)"
WIDER_TYPES = {"bfloat16": "float32"} | dict.fromkeys(["int4", "uint4", "int2", "uint2"], "int32")
# Two units in the last place.
TOLERANCES = {TensorProto.FLOAT16: 2e-3, TensorProto.BFLOAT16: 2**-6}
PASSED, OTHER_TYPES, NOT_CONVERTED, DIFFERENT = "passes", "has other types", "not converted", "differs"
NOT_RUN = "has no data files"


def has_numbers(value):
    return isinstance(value, np.ndarray | np.generic) and re.fullmatch(NUMBERS, value.dtype.name)


def is_plain(value):
    """False for strings, lists, exotic number types, and integers past 32 bits."""
    return has_numbers(value) and (value.dtype.kind in "bf" or np.array_equal(value, value.astype(np.int32)))


def as_array(value):
    """As the runner's files hold it, where a wider type stands for one that NumPy lacks. None if they can't."""
    value = numpy_helper.to_array(value) if isinstance(value, TensorProto) else value
    if isinstance(value, np.ndarray | np.generic):
        value = value.astype(WIDER_TYPES.get(value.dtype.name, value.dtype))
    return np.asarray(value) if has_numbers(value) else None


def write_case(case, folder):
    """A case of other types has only its model. One that MNN's converter is given has a file named "plain"."""
    folder.mkdir(parents=True)
    save(case.model, folder / "model.onnx")
    inputs, outputs = ([as_array(value) for value in values] for values in case.data_sets[0])
    if any(value is None for value in inputs + outputs):
        return
    graph = case.model.graph
    np.savez(folder / "inputs.npz", **{info.name: x for info, x in zip(graph.input, inputs, strict=True)})
    np.savez(folder / "expected.npz", **{info.name: x for info, x in zip(graph.output, outputs, strict=True)})
    if all(is_plain(value) for values in case.data_sets[0] for value in values):
        (folder / "plain").touch()


def in_shares(action, items):
    """Gives each core a share of the items. `action` makes a dictionary of one, and this joins them."""
    with ThreadPoolExecutor(JOBS) as pool:
        shares = pool.map(action, (items[first::JOBS] for first in range(JOBS)))
    return {key: value for share in shares for key, value in share.items()}


def convert_each(folders):
    done = run_child([sys.executable, HERE / "convert_each.py", *folders], HERE)
    assert done.returncode == 0, done.stderr[-2000:]
    return {}


def case_folders(file_format):
    """Writes the cases, and converts them if the format needs it, unless that was done before."""
    if not CASES.exists():
        from onnx.backend.test.case.node import collect_testcases

        partial = CASES.with_name(f"{CASES.name}.{os.getpid()}")
        try:
            with warnings.catch_warnings(action="ignore"):
                for case in collect_testcases(None):
                    write_case(case, partial / case.name.removeprefix("test_"))
            if not CASES.exists():
                partial.rename(CASES)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
    if file_format == "mnn" and not (CASES / ".converted").exists():
        in_shares(convert_each, [mark.parent for mark in CASES.glob("*/plain")])
        (CASES / ".converted").touch()
    return sorted(folder for folder in CASES.iterdir() if folder.is_dir())


class Server:
    """One process for many models, and a new one after a crash."""

    def __init__(self, on_device):
        self.command = [RUNNER.with_name("runner_reference"), *["--on-device"] * on_device]
        self.process = None

    def __call__(self, model, given, result):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "errors": "replace"}
        self.process = self.process or subprocess.Popen(self.command, **pipes)
        print(model, given, result, sep="\n", file=self.process.stdin, flush=True)
        code, _, cause = self.process.stdout.readline().partition(" ")
        return (int(code), cause.strip()) if code else (self.close() or -1, "it crashed")

    def close(self):
        """Gives the exit code, which tells of leaks under a sanitizer."""
        process, self.process = self.process, None
        if process:
            process.communicate()
        return process.returncode if process else 0


def outcome_of(model, run, result):
    """Gives the outcome, and what went wrong."""
    if not model.exists():
        return NOT_CONVERTED if model.with_name("plain").exists() else OTHER_TYPES, ""
    code, cause = run(model, model.with_name("inputs.npz"), result)
    if not model.with_name("inputs.npz").exists():
        return OTHER_TYPES if code == 4 else NOT_RUN, cause
    if code != 0:
        return f"exit {code}", cause
    declared = {info.name: info.type.tensor_type.elem_type for info in load(model.with_suffix(".onnx")).graph.output}
    with np.load(result) as got, np.load(model.with_name("expected.npz")) as expected:
        for name, want in expected.items():
            tolerance = TOLERANCES.get(declared[name], 1e-4)
            if problem := difference(got[name], want, tolerance) if name in got else "missing":
                return DIFFERENT, f"{name}: {problem}"
            if model.suffix == ".onnx" and got[name].dtype != want.dtype:
                return DIFFERENT, f"{name}: type {got[name].dtype}, not {want.dtype}"
    return PASSED, ""


def outcomes_of(file_format, pattern="", device=False):
    """By the name of each case."""

    def run_share(folders):
        run = Server(device)
        with tempfile.TemporaryDirectory() as scratch:
            result = Path(scratch, "outputs.npz")
            share = {folder.name: outcome_of(folder / f"model.{file_format}", run, result) for folder in folders}
        assert run.close() == 0
        return share

    return in_shares(run_share, [folder for folder in case_folders(file_format) if re.search(pattern, folder.name)])


def listed_outcomes(file_format):
    """The file has "OUTCOME: CAUSE" on one line, and then the indented names of the cases."""
    listed = {}
    for block in re.split(r"\n(?=\S)", (HERE / f"{file_format}.txt").read_text().strip()):
        heading, _, names = block.partition("\n")
        listed |= dict.fromkeys(names.split(), heading.partition(":")[0])
    return listed


def surprises(file_format, outcomes):
    listed = listed_outcomes(file_format)
    return [
        f"{name}: {outcome}, and is listed as: {listed.get(name, PASSED)}. {detail}"
        for name, (outcome, detail) in sorted(outcomes.items())
        if outcome != listed.get(name, OTHER_TYPES if outcome == OTHER_TYPES else PASSED)
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("format", choices=FORMATS)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--on-device", action="store_true", help="in place of the host reference")
    arguments = parser.parse_args()
    outcomes = outcomes_of(arguments.format, arguments.pattern, arguments.on_device)
    found = surprises(arguments.format, outcomes)
    counts = Counter(outcome for outcome, _ in outcomes.values())
    print(*found, *(f"{count:6}  {outcome}" for outcome, count in counts.most_common()), sep="\n")
    return 1 if found or not outcomes else 0


if __name__ == "__main__":
    sys.exit(main())
