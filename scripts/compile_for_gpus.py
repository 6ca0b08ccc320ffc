"""Compiles models' kernels with Mesa's AMD and Intel compilers, and reports time, registers and spills.

The drivers run over kernel drivers that do nothing, so no result is computed. It exits 1 if a GEMM, depthwise or
attention kernel spills.
"""

import argparse
import os
import resource
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

AMD, INTEL = ("navi31", "vangogh", "polaris10"), ("tgl", "dg2", "lnl")
HOT_KERNELS = ("product", "patches", "depthwise", "expand_depthwise", "attention")
NETWORKS = ("resnet50", "detector_n", "minilm")


@dataclass(frozen=True)
class Pipeline:
    kernel: str
    variant: str
    counts: dict[str, int]

    @staticmethod
    def parse(line: str) -> "Pipeline":
        _, kernel, variant, *fields = line.split(" | ")
        pairs = [field.rpartition("=") for field in fields[1:]]
        return Pipeline(kernel, variant, {name: int(count) for name, _, count in pairs if count.isdigit()})

    def most(self, *names: str) -> int:
        """Each driver has its own names."""
        return max(self.counts.get(name, 0) for name in names)

    @property
    def spills(self) -> int:
        """To memory. AMD's scalar registers spill into vector ones, which costs little."""
        return self.most("Spilled VGPRs", "Spill Count")


def environment_for(gpu: str, drivers: Path) -> dict[str, str]:
    libraries, manifests = drivers / "usr/lib/x86_64-linux-gnu", drivers / "usr/share/vulkan/icd.d"
    shim = libraries / "libamdgpu_noop_drm_shim.so" if gpu in AMD else drivers / "libintel_noop_drm_shim.so"
    return os.environ | {
        "LD_LIBRARY_PATH": str(libraries),
        "LD_PRELOAD": str(shim),
        "VK_DRIVER_FILES": str(manifests / ("radeon_icd.json" if gpu in AMD else "intel_icd.json")),
        "AMDGPU_GPU_ID" if gpu in AMD else "INTEL_STUB_GPU_PLATFORM": gpu,
        "MESA_SHADER_CACHE_DISABLE": "true",
        "RUNNER_OVERRIDES": f"statistics,{os.environ.get('RUNNER_OVERRIDES', '')}",
    }


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def compile_model(runner: Path, model: Path, environment: dict[str, str]) -> tuple[list[Pipeline], float]:
    """The pipelines, and the processor time of the whole first run."""
    flags = ["--no-cache", "--precision", "fp16", "--warmup", "0", "--duration", "0.001"]
    start = children_seconds()
    done = subprocess.run(
        [runner, "bench", model, *flags], env=environment, capture_output=True, text=True, check=False
    )
    pipelines = [Pipeline.parse(line) for line in done.stderr.splitlines() if line.startswith("compiled | ")]
    # Intel's driver gives up on a timestamp that never comes, by which time it has compiled everything.
    if not pipelines or (done.returncode != 0 and "the device was lost" not in done.stderr):
        sys.exit(f"{model}: exit {done.returncode}: {done.stderr[-600:]}")
    return pipelines, children_seconds() - start


def exported(name: str, folder: Path) -> Path:
    if not (model := folder / f"{name}.mnn").exists():
        from scripts.bench import networks

        folder.mkdir(parents=True, exist_ok=True)
        networks.export(name, folder)
    return model


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", type=Path, help=f"by default the benchmark's {', '.join(NETWORKS)}")
    parser.add_argument("--gpus", nargs="+", choices=AMD + INTEL, default=["navi31", "vangogh", *INTEL])
    parser.add_argument("--drivers", type=Path, required=True)
    parser.add_argument("--runner", type=Path, required=True)
    arguments = parser.parse_args()
    models = arguments.models or [exported(name, arguments.runner.with_name("models")) for name in NETWORKS]

    print("| GPU | Model | Pipelines | Processor time, s | Most registers | Most shared memory | Kernels that spill |")
    print("|---|---|---|---|---|---|---|")
    spilled = False
    for gpu in arguments.gpus:
        for model in models:
            pipelines, seconds = compile_model(arguments.runner, model, environment_for(gpu, arguments.drivers))
            registers = max(each.most("VGPRs", "Max live registers") for each in pipelines)
            shared = max(each.most("LDS size", "Workgroup Memory Size") for each in pipelines)
            spilling = [f"{each.kernel} {each.variant} ({each.spills})" for each in pipelines if each.spills]
            spilled |= any(each.spills and each.kernel.startswith(HOT_KERNELS) for each in pipelines)
            cells = [
                gpu,
                model.stem,
                len(pipelines),
                f"{seconds:.1f}",
                registers,
                shared,
                ", ".join(spilling) or "None",
            ]
            print("|", " | ".join(map(str, cells)), "|", flush=True)
    return int(spilled)


if __name__ == "__main__":
    sys.exit(main())
