"""Times what lies around the GPU's work: uploads, downloads and host steps.

    python3 -m scripts.bench.transfers [--corpus FOLDER] [--earlier OTHER_RUNNER]

Its own models have large inputs or outputs. It makes them in --folder, once, which needs onnx and MNN. A corpus has a
folder for each model, with model.mnn and inputs.npz.
"""

import argparse
import json
import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from scripts import mnn_tools
from scripts.bench.product import Runner
from scripts.bench.workers import Record

LEAST_GB_PER_SECOND = 25  # Of fp32 bytes, in and out, over the host's time less the GPU's.


class Network:
    """A chain of layers with seeded weights."""

    def __init__(self, *shape: int) -> None:
        self.shape, self.channels = shape, shape[1]
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []

    def add(self, kind: str, *constants: np.ndarray, **attributes: Any) -> "Network":
        names = [f"w{len(self.weights) + index}" for index in range(len(constants))]
        self.weights += map(numpy_helper.from_array, constants, names)
        inputs, output = [f"t{len(self.nodes)}", *names], f"t{len(self.nodes) + 1}"
        self.nodes.append(helper.make_node(kind, inputs, [output], **attributes))
        return self

    def convolve(self, channels: int, size: int, stride: int = 1) -> "Network":
        shape, self.channels = (channels, self.channels, size, size), channels
        weights = np.random.default_rng(len(self.nodes)).normal(0, math.prod(shape[1:]) ** -0.5, shape)
        return self.add("Conv", weights.astype(np.float32), pads=[size // 2] * 4, strides=[stride] * 2)

    def model(self) -> onnx.ModelProto:
        source = helper.make_tensor_value_info("t0", onnx.TensorProto.FLOAT, self.shape)
        result = helper.make_tensor_value_info(f"t{len(self.nodes)}", onnx.TensorProto.FLOAT, None)
        graph = helper.make_graph(self.nodes, "network", [source], [result], self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)

    def exchanged_bytes(self) -> int:
        output = onnx.shape_inference.infer_shapes(self.model()).graph.output[0]
        return 4 * (math.prod(self.shape) + math.prod(axis.dim_value for axis in output.type.tensor_type.shape.dim))

    def save(self, path: Path) -> None:
        onnx.save(self.model(), path.with_suffix(".onnx"))
        mnn_tools.convert(path.with_suffix(".onnx"), path, "--fp16")


def upscaler() -> Network:
    network = Network(1, 3, 360, 640)
    for _ in range(17):
        network.convolve(64, 3).add("Relu")
    return network.convolve(48, 3).add("DepthToSpace", blocksize=4, mode="CRD")


def segmenter() -> Network:
    network = Network(1, 3, 520, 520).convolve(64, 7, 4).add("Relu").convolve(21, 3, 2)
    return network.add("Resize", np.zeros(0, np.float32), np.array([1, 1, 8, 8], np.float32), mode="linear")


NETWORKS: dict[str, Callable[[], Network]] = {
    "upscaler": upscaler,
    "segmenter": segmenter,
    "detector": lambda: Network(1, 3, 640, 640).convolve(32, 5, 4).add("Relu").convolve(112, 3, 2),
    "classifier_of_64": lambda: Network(64, 3, 224, 224).convolve(64, 7, 4).add("Relu").add("GlobalAveragePool"),
    "filter": lambda: Network(1, 3, 1080, 1920).convolve(16, 3).add("Relu").convolve(3, 3),
}


@dataclass
class Case:
    name: str
    model: Path
    inputs: Path | None = None

    def measure(self, runner: Runner) -> Record:
        report = runner.bench(self.model, *([str(self.inputs)] if self.inputs else []))
        return {key: report[key] for key in ("gpu_ms", "host_ms", "host_phases_ms")}


def judge(case: Case, runner: Runner) -> Record:
    record = case.measure(runner)
    if case.inputs:
        return record | {"on_target": record["host_ms"] <= 2 * record["gpu_ms"] + 0.3}
    size = NETWORKS[case.name]().exchanged_bytes()
    rate = size / 1e6 / (record["host_ms"] - record["gpu_ms"])
    return record | {"mb": size / 1e6, "gb_per_second": round(rate, 1), "on_target": rate >= LEAST_GB_PER_SECOND}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runner", type=Path, default=os.environ.get("RUNNER", "build/runner"))
    parser.add_argument("--earlier", type=Path, help="another build, to time beside it")
    parser.add_argument("--folder", type=Path, default=Path("build/benchmark/transfers"))
    parser.add_argument("--corpus", type=Path)
    parser.add_argument("--seconds", type=float, default=0.5)
    arguments = parser.parse_args()

    arguments.folder.mkdir(parents=True, exist_ok=True)
    cases = [Case(name, arguments.folder / f"{name}.mnn") for name in NETWORKS]
    for case in cases:
        if not case.model.exists():
            NETWORKS[case.name]().save(case.model)
    for model in sorted(arguments.corpus.glob("*/model.mnn")) if arguments.corpus else []:
        cases.append(Case(model.parent.name, model, model.with_name("inputs.npz")))

    for case in cases:
        record = {"model": case.name} | judge(case, Runner(arguments.runner, arguments.seconds))
        if arguments.earlier:
            record["earlier"] = case.measure(Runner(arguments.earlier, arguments.seconds))
        print(json.dumps(record), flush=True)


if __name__ == "__main__":
    main()
