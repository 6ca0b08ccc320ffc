"""Exports the suite, checks it against PyTorch, and times the runner and its peers on one GPU.

    python3 -m scripts.bench.suite                                   everything
    python3 -m scripts.bench.suite batch1 --earlier old/results.json  a quick round, beside the earlier peers

It needs a Python with PyTorch for CUDA, torchvision, timm, scikit-image, matplotlib, onnx, MNN, ncnn and pnnx.
It writes results.json, results.md and results.svg, and exits 1 if the runner failed or was wrong.
"""

import argparse
import json
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import skimage
import torch

from scripts.bench import networks, peers, report
from scripts.bench.product import Runner, RunnerError
from scripts.bench.workers import Record, WaitForTurn, Worker
from scripts.export import export_mnn

FORMAT_VERSION = 1
CHECKED_STAGES = ("check", "batch1", "batch64", "kinds", "onnx", "portable")
LAST_STAGES = ("product", "startup")
RUNNER_STAGES = (*CHECKED_STAGES, *LAST_STAGES)
PEER_STAGES = ("pytorch_kinds", "pytorch1", "pytorch64", "ncnn")
LARGE_BATCH = 64
LARGE_BATCH_MODELS = ("resnet50", "mobilenet_v2", "vit_b_16")
PRODUCT, PRODUCT_SIZE, PRODUCT_REPEATS = "product4096", 4096, 4
PORTABLE = {"RUNNER_OVERRIDES": "no-matrix"}


class Products(torch.nn.Module):
    """A chain of square products. A sum keeps the output small, so that little else is timed with them."""

    def __init__(self) -> None:
        super().__init__()
        layers = [torch.nn.Linear(PRODUCT_SIZE, PRODUCT_SIZE, bias=False) for _ in range(PRODUCT_REPEATS)]
        self.layers = torch.nn.Sequential(*layers)

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        return self.layers(rows).sum(dim=1, keepdim=True)


def export(name: str, folder: Path, _: WaitForTurn) -> Record:
    if name == PRODUCT:
        torch.manual_seed(0)
        export_mnn(Products(), torch.zeros(1, PRODUCT_SIZE), folder / f"{name}.mnn", "--fp16")
    else:
        networks.export(name, folder)
    return {}


def models_of(stage: str, chosen: list[str]) -> list[str]:
    if stage.endswith(str(LARGE_BATCH)):
        return [name for name in chosen if name in LARGE_BATCH_MODELS]
    if stage.endswith("kinds"):
        return [name for name in chosen if name in networks.OTHER_KINDS]
    classifiers = [name for name in chosen if name not in networks.OTHER_KINDS]
    return {"product": [PRODUCT], "startup": ["resnet50"], "export": chosen, "onnx": chosen}.get(stage, classifiers)


def batch_of(stage: str, name: str) -> int:
    return LARGE_BATCH if stage.endswith(str(LARGE_BATCH)) else networks.kind_of(name).batch


def file_of(stage: str, model: Path) -> Path:
    return model.with_suffix(".onnx") if stage == "onnx" else model


def check(stage: str, model: Path, runner: Runner, _: WaitForTurn) -> Record:
    """It needs no quiet machine, and it leaves the stage's pipelines in the cache."""
    if stage == "check":
        return runner.check(model, "auto") | {"fp32": runner.check(model, "fp32")}
    variables = PORTABLE if stage == "portable" else {}
    return runner.check(file_of(stage, model), "auto", batch_of(stage, model.stem), **variables)


def measure(stage: str, model: Path, runner: Runner, flags: list[str]) -> Record:
    match stage:
        case "check":
            return {}
        case "product":
            record = runner.bench(model, "--shape", f"{PRODUCT_SIZE}x{PRODUCT_SIZE}", *flags)
            return record | {"teraflops": PRODUCT_REPEATS * 2 * PRODUCT_SIZE**3 / record["gpu_ms"] / 1e9}
        case "startup":
            picture = model.with_name("cat.jpg")
            skimage.io.imsave(picture, skimage.data.chelsea())
            from_onnx = runner.start_up(model.with_suffix(".onnx"), picture)
            return runner.start_up(model, picture) | {"warm_onnx_ms": from_onnx["warm_ms"]}
        case _:
            variables = PORTABLE if stage == "portable" else {}
            return runner.bench(file_of(stage, model), "--batch", str(batch_of(stage, model.stem)), *flags, **variables)


def peer_job(stage: str, name: str, seconds: float) -> Callable[[WaitForTurn], Record]:
    if stage == "ncnn":
        return partial(peers.time_ncnn, name, seconds)
    return partial(peers.time_pytorch, name, batch_of(stage, name), seconds)


def parse_arguments() -> argparse.Namespace:
    stages = (*RUNNER_STAGES, *PEER_STAGES)
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("stages", nargs="*", default=stages, help=f"any of: export, report, {', '.join(stages)}")
    parser.add_argument("--runner", type=Path, default=os.environ.get("RUNNER", "build/runner"))
    parser.add_argument(
        "--models",
        nargs="+",
        default=[*networks.CLASSIFIERS, *networks.OTHER_KINDS],
        help="the suite's names, or torchvision's",
    )
    parser.add_argument("--folder", type=Path, default="build/models", help="keeps exported models between runs")
    parser.add_argument("--output", type=Path, default="build/benchmark", help="the folder for results")
    parser.add_argument("--earlier", type=Path, help="a results.json, for the peers that this run leaves out")
    parser.add_argument("--seconds", type=float, default=0.5, help="of warm-up, and again of timing")
    parser.add_argument("--flags", type=str.split, default=[], help='more for runner bench, as --flags="--tune"')
    arguments = parser.parse_args()
    if unknown := set(arguments.stages) - {"export", "report", *stages}:
        parser.error(f"no such stage: {', '.join(sorted(unknown))}")
    return arguments


def earlier_results(path: Path | None, everything: bool) -> report.Results:
    if path is None:
        return {}
    earlier = json.loads(path.read_text())
    if earlier["version"] != FORMAT_VERSION:
        sys.exit(f"{path} has format version {earlier['version']}, not {FORMAT_VERSION}")
    return {stage: records for stage, records in earlier["results"].items() if everything or stage in PEER_STAGES}


def main() -> int:
    arguments = parse_arguments()
    results = earlier_results(arguments.earlier, everything="report" in arguments.stages)
    started = time.perf_counter()
    torch.set_num_threads(1)
    for folder in (arguments.folder, arguments.output):
        folder.mkdir(parents=True, exist_ok=True)

    def tasks(stages: tuple[str, ...]) -> list[tuple[str, str]]:
        return [
            (stage, name)
            for stage in stages
            if stage in arguments.stages
            for name in models_of(stage, arguments.models)
        ]

    def keep(stage: str, name: str, record: Record) -> None:
        """Saves as it goes, so that a run that is cut short loses nothing."""
        results.setdefault(stage, {})[name] = record
        (arguments.output / "results.json").write_text(json.dumps({"version": FORMAT_VERSION, "results": results}))
        figures = record.get("error") or {key: value for key, value in record.items() if isinstance(value, float)}
        print(f"{time.perf_counter() - started:4.0f} s  {stage} {name}: {figures}", file=sys.stderr, flush=True)

    exports = {
        name: Worker(partial(export, name, arguments.folder))
        for name in dict.fromkeys(name for _, name in tasks(("export", *RUNNER_STAGES)))
        if not (arguments.folder / f"{name}.mnn").exists()
    }
    waiting = {task: Worker(peer_job(*task, arguments.seconds)) for task in tasks(PEER_STAGES)}
    for name, worker in exports.items():
        keep("export", name, worker.finish())
    runner = Runner(arguments.runner, arguments.seconds)
    checks: dict[tuple[str, str], Record] = {}
    for _, group in groupby(tasks(CHECKED_STAGES), key=itemgetter(0)):
        started_checks = {
            (stage, name): Worker(partial(check, stage, arguments.folder / f"{name}.mnn", runner))
            for stage, name in group
        }
        checks |= {task: worker.finish() for task, worker in started_checks.items()}
    for worker in waiting.values():
        worker.wait_until_ready()

    def time_runner(stages: tuple[str, ...]) -> None:
        for stage, name in tasks(stages):
            record = checks.get((stage, name), {})
            try:
                if "error" not in record:
                    record |= measure(stage, arguments.folder / f"{name}.mnn", runner, arguments.flags)
            except RunnerError as error:
                record = {"error": str(error)}
            keep(stage, name, record)

    time_runner(CHECKED_STAGES)
    for task, worker in waiting.items():
        keep(*task, worker.finish())
    # The peers' processes are gone by the time that start-up is timed.
    time_runner(LAST_STAGES)

    text = report.markdown(results)
    print(text)
    (arguments.output / "results.md").write_text(text)
    if "batch1" in results:
        report.draw_chart(results, arguments.output / "results.svg")
    return int(any(stage not in PEER_STAGES for stage, _, _ in report.failures(results)))


if __name__ == "__main__":
    sys.exit(main())
