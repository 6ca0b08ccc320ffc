"""Measures tilings on this GPU, and fits the cost models to them.

    python3 -m scripts.bench.costs           measures, and then fits
    python3 -m scripts.bench.costs fit       only fits, which needs no GPU

Measuring adds to ops/profiles/hopper.tsv, and fitting rewrites hopper.inc beside it. Only the tilings that the present
constants rank first are timed, so build again and repeat until the constants settle.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PROFILE = ROOT / "ops" / "profiles" / "hopper.inc"
# NETWORK[@BATCH][:OVERRIDES]. The other networks of the suite are left to show how the fit carries over.
RUNS = (
    *("resnet50", "resnet50@64", "vit_b_16", "vit_b_16@64", "mobilenet_v2", "efficientnet_b0"),
    *("detector_s", "deeplab_v3", "swin_t", "convnext_t", "diffusion_decoder", "upscaler"),
    *("bert_base", "minilm", "whisper_encoder"),
    *("resnet50:no-matrix", "resnet50:no-quads,no-portable-quads"),
)

MODELLED = ("product", "patches", "expand")  # How the names of problems start, if a cost model ranks their variants.


@dataclass
class Measured:
    share: float = 0
    """The largest part of a network's time that the problem has taken."""
    microseconds: dict[str, float] = field(default_factory=dict)
    """By variant."""


Measurements = dict[tuple[str, str], Measured]
"""By the number of multiprocessors and the problem."""


def read(path: Path) -> Measurements:
    rows = [line.split("\t") for line in path.read_text().splitlines()] if path.exists() else []
    return {
        (units, problem): Measured(float(share), {(pair := time.split("="))[0]: float(pair[1]) for time in times})
        for units, problem, share, *times in rows
    }


def write(path: Path, measurements: Measurements) -> None:
    rows = [
        [*key, f"{measured.share:.3f}", *(f"{name}={us:.2f}" for name, us in measured.microseconds.items())]
        for key, measured in sorted(measurements.items())
    ]
    path.write_text("".join("\t".join(row) + "\n" for row in rows))


def merged(earlier: dict[str, float], later: dict[str, float]) -> dict[str, float]:
    """Cards differ, so earlier times are scaled to agree on the variants that both have."""
    common = earlier.keys() & later.keys()
    scale = sum(later[name] for name in common) / sum(earlier[name] for name in common) if common else 0
    return {name: us * scale for name, us in earlier.items() if scale} | later


def measure(runs: list[str], runner: Path, folder: Path, path: Path) -> None:
    from scripts.bench import networks
    from scripts.bench.product import Runner

    call, measurements = Runner(runner, 0.05), read(path)
    devices = [json.loads(line) for line in call("devices", "--json").splitlines()]
    units = next(str(device["compute_units"]) for device in devices if device["default"])
    folder.mkdir(parents=True, exist_ok=True)
    for run in runs:
        network, _, overrides = run.partition(":")
        name, _, batch = network.partition("@")
        if not (model := folder / f"{name}.mnn").exists():
            networks.export(name, folder)
        with tempfile.TemporaryDirectory() as cache:
            flags = ["--tune", "--cache-dir", cache, "--batch", batch or str(networks.kind_of(name).batch)]
            report = call.bench(model, *flags, RUNNER_OVERRIDES=overrides)
        for tuned in report["tuning"]:
            key = (units, tuned["problem"].partition(" with ")[0])
            times = {variant: 1000 * ms for variant, ms in tuned["variant_ms"].items()}
            if key[1].startswith(MODELLED):
                earlier = measurements.get(key, Measured())
                share = tuned["uses"] * min(times.values()) / (1000 * report["gpu_ms"])
                measurements[key] = Measured(max(earlier.share, share), merged(earlier.microseconds, times))
        write(path, measurements)
        print(f"{run}: {report['gpu_ms']:.3f} ms once tuned", file=sys.stderr, flush=True)


def fit(build: Path, path: Path) -> None:
    subprocess.run(["cmake", "--build", build, "--target", "runner_fit"], check=True)
    PROFILE.write_bytes(subprocess.check_output([build / "runner_fit", path]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("step", nargs="?", choices=["measure", "fit"], help="only this one")
    parser.add_argument("--runner", type=Path, default=os.environ.get("RUNNER", "build/runner"))
    parser.add_argument("--runs", nargs="+", default=list(RUNS), help="each as NETWORK[@BATCH][:OVERRIDES]")
    parser.add_argument("--folder", type=Path, default="build/models", help="keeps exported models between runs")
    parser.add_argument("--measurements", type=Path, default=PROFILE.with_suffix(".tsv"))
    arguments = parser.parse_args()
    if arguments.step != "fit":
        measure(arguments.runs, arguments.runner, arguments.folder, arguments.measurements)
    if arguments.step != "measure":
        fit(arguments.runner.parent, arguments.measurements)


if __name__ == "__main__":
    main()
