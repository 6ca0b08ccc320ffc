"""Measures how load and plan time grow with the number of ops, for graphs of several shapes."""

import argparse
import os
import resource
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from scripts.layers import Net

SIZES = (2_000, 20_000)


def residual_blocks(net: Net, x: int, ops: int) -> None:
    random = np.random.default_rng(0)
    for block in range(ops // 3):
        weights = random.uniform(-0.01, 0.01, (8, 8, 1, 1)).astype(np.float32)
        branch = net.unary(f"tanh{block}", net.convolution(f"conv{block}", x, weights), "TANH")
        x = net.add(f"sum{block}", "Eltwise", [x, branch], "Eltwise", type="SUM")


def elementwise_chain(net: Net, x: int, ops: int) -> None:
    for step in range(ops):
        x = net.unary(f"step{step}", x, ("NEG", "ABS")[step % 2])


def view_chain(net: Net, x: int, ops: int) -> None:
    for step in range(ops // 2):
        x = net.add(f"turn{step}", "Permute", [x], "Permute", dims=[0, 2, 3, 1])
        x = net.add(f"shape{step}", "Reshape", [x], "Reshape", dims=[1, 8, 4, 4], dimType="NCHW")


def wide_concatenation(net: Net, x: int, ops: int) -> None:
    branches = [net.unary(f"branch{branch}", x, "NEG") for branch in range(ops)]
    net.add("joined", "Concat", branches, "Axis", axis=1)


def long_skips(net: Net, x: int, ops: int) -> None:
    """Half of the tensors are live at once, as in a U-Net."""
    skips = [x := net.add(f"down{step}", "Softmax", [x], "Axis", axis=1) for step in range(ops // 2)]
    for step, skip in enumerate(reversed(skips)):
        x = net.add(f"up{step}", "Eltwise", [x, skip], "Eltwise", type="SUM")


def processor_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def seconds_to_plan(build: Callable[[Net, int, int], None], ops: int, folder: Path) -> float:
    """`runner info` loads, traces, lowers and plans a model, and needs no device."""
    net = Net()
    build(net, net.input([1, 8, 4, 4]), ops)
    model = net.save(folder / "model.mnn")
    before = processor_seconds()
    subprocess.run([os.environ.get("RUNNER", "build/runner"), "info", model], stdout=subprocess.DEVNULL, check=True)
    return processor_seconds() - before


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    print(f"{'Processor seconds':20}", *(f"{ops:6} ops" for ops in SIZES))
    with tempfile.TemporaryDirectory() as folder:
        for build in (residual_blocks, elementwise_chain, view_chain, wide_concatenation, long_skips):
            times = (f"{seconds_to_plan(build, ops, Path(folder)):10.3f}" for ops in SIZES)
            print(f"{build.__name__:20}", *times, flush=True)


if __name__ == "__main__":
    main()
