"""Measures quantised weights, int8 arithmetic, bf16 and Winograd against plain fp16 and fp32, in one run.

    python3 -m scripts.bench.quantised [STAGE...]

It needs a Python with PyTorch, torchvision, onnx, Pillow and MNN.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch
from PIL import Image

from scripts import mnn_tools
from scripts.bench import networks, report, wide_products
from scripts.bench.product import Runner, RunnerError
from scripts.bench.workers import Record, WaitForTurn, Worker
from scripts.export import export_mnn, write_case

STORAGE = {
    "fp16": ["--fp16"],
    "w8": ["--weightQuantBits", "8"],
    "w4": ["--weightQuantBits", "4", "--weightQuantBlock", "64"],
}


def calibrate(source: Path) -> Path:
    """MNN's offline quantiser, on pictures like the network's own."""
    middle, levels = 128, 32
    folder = source.with_name("pictures")
    folder.mkdir()
    for index, picture in enumerate(networks.pictures(1, seed=3) * levels + middle):
        Image.fromarray(picture.clamp(0, 255).byte().permute(1, 2, 0).numpy()).save(folder / f"{index}.png")
    settings = mnn_tools.picture_settings(folder, networks.PICTURE_SIZE, middle, 1 / levels)
    return mnn_tools.quantise(source, source.with_name("int8.mnn"), settings)


def export(model: Path, _: WaitForTurn) -> Record:
    name, storage = model.stem.split("-")
    if name == "wide":
        wide_products.export(model, bits=int(storage.lstrip("fpw")))
        return {}
    network, example = networks.build(name), networks.pictures(1, seed=2)
    write_case(network, example, model.with_suffix(".case"))
    if storage in STORAGE:
        export_mnn(network, example, model, *STORAGE[storage])
        return {}
    with tempfile.TemporaryDirectory() as scratch:
        export_mnn(network, example, Path(scratch) / "float.mnn")
        shutil.move(calibrate(Path(scratch) / "float.mnn"), model)
    return {}


# A stage is a list of comparisons. In each, the first case is the baseline: (model, flags, overrides).
Case = tuple[str, str, str]
STAGES: dict[str, list[list[Case]]] = {
    "weights": [
        [("vit_b_16-fp16", "", "")]
        + [
            (f"vit_b_16-{storage}", flags, "")
            for storage in ("w8", "w4")
            for flags in ("--low-memory", "", "--low-memory --int8-activations")
        ]
    ],
    "vector": [[(f"wide-{storage}", "", "") for storage in STORAGE]],
    "int8": [
        [(f"resnet50-{storage}", f"--batch {batch}", overrides) for storage in ("fp16", "int8")]
        for batch, overrides in ((1, ""), (64, ""))
    ],
    "bf16": [[("resnet50-fp16", f"--precision {precision}", "") for precision in ("fp16", "bf16")]],
    "winograd": [
        [("resnet18-fp16", f"--precision fp32 --batch {batch}", use) for use in ("no-winograd", "winograd", "")]
        for batch in (1, 64)
    ],
}


def measure(runner: Runner, folder: Path, case: Case, more: list[str]) -> Record:
    name, flags, overrides = case
    model, words = folder / f"{name}.mnn", flags.split()
    record = runner.bench(model, "--profile", *words, *more, RUNNER_OVERRIDES=overrides)
    batch = int(words.pop()) if "--batch" in words else 1
    words = [word for word in words if word != "--batch"]
    return record | {"relative_error": runner.error(model, *words, batch=min(batch, 8), RUNNER_OVERRIDES=overrides)}


def rows(cases: list[Case], measured: Callable[[Case], Record]) -> Iterator[list[str]]:
    records = [measured(case) for case in cases]
    for case, record in zip(cases, records, strict=True):
        weights, first = record["device_bytes"]["weights"], records[0]
        times = record["gpu_ms"], first["gpu_ms"] / record["gpu_ms"]
        figures = (*times, weights / 1e6, weights / first["device_bytes"]["weights"], record["relative_error"])
        yield [*case, *(f"{figure:.3g}" for figure in figures)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("stages", nargs="*", default=list(STAGES), help=f"any of: export, {', '.join(STAGES)}")
    parser.add_argument("--runner", type=Path, default=os.environ.get("RUNNER", "build/runner"))
    parser.add_argument("--folder", type=Path, default="build/models", help="keeps exported models between runs")
    parser.add_argument("--output", type=Path, default="build/benchmark", help="the folder for quantised.json")
    parser.add_argument("--seconds", type=float, default=0.5, help="of warm-up, and again of timing")
    parser.add_argument("--flags", type=str.split, default=[], help='more for runner bench, as --flags="--tune"')
    arguments = parser.parse_args()
    if unknown := set(arguments.stages) - {"export", *STAGES}:
        parser.error(f"no such stage: {', '.join(sorted(unknown))}")
    torch.set_num_threads(1)
    for folder in (arguments.folder, arguments.output):
        folder.mkdir(parents=True, exist_ok=True)

    comparisons = [cases for stage in arguments.stages for cases in STAGES.get(stage, [])]
    needed = comparisons or [cases for stage in STAGES.values() for cases in stage]
    models = {arguments.folder / f"{name}.mnn" for cases in needed for name, _, _ in cases}
    for worker in [Worker(partial(export, model)) for model in models if not model.exists()]:
        if error := worker.finish().get("error"):
            print(error, file=sys.stderr)

    runner, records, failed = Runner(arguments.runner, arguments.seconds), {}, False

    def measured(case: Case) -> Record:
        records[" ".join(case)] = record = measure(runner, arguments.folder, case, arguments.flags)
        return record

    header = [
        "Model",
        "Flags",
        "Overrides",
        "GPU ms",
        "Speed-up",
        "Weights, MB",
        "Of the first",
        "Error",
    ]
    for cases in comparisons:
        try:
            print(report.table(header, list(rows(cases, measured))), flush=True)
        except RunnerError as error:
            failed = True
            print(f"Failed: {cases[0][0]}: {error}\n", flush=True)
        (arguments.output / "quantised.json").write_text(json.dumps({"version": 1, "results": records}))
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
