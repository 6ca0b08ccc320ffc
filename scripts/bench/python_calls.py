"""What a call from Python costs beside `runner bench`, and whether memory stays flat.

PYTHONPATH=build/python python3 -m scripts.bench.python_calls build/runner resnet50.mnn
"""

import argparse
import json
import resource
import statistics
import subprocess
import time
from pathlib import Path
from typing import Any

import numpy as np

import runner

DIGITS = Path(__file__).resolve().parents[2] / "models/digits.mnn"


def feeds_for(session: runner.InferenceSession) -> dict[str, Any]:
    random = np.random.default_rng(0)
    shapes = {x.name: [extent if isinstance(extent, int) else 1 for extent in x.shape] for x in session.get_inputs()}
    return {name: random.random(shape, np.float32) for name, shape in shapes.items()}


def call_ms(model: Path, seconds: float) -> float:
    """The median, after warming up for as long."""
    with runner.InferenceSession(model, random_weights=True) as session:
        feeds = feeds_for(session)
        session.run(None, feeds)
        for _ in range(2):
            moments = [time.perf_counter()]
            while moments[-1] - moments[0] < seconds:
                session.run(None, feeds)
                moments.append(time.perf_counter())
    return 1000 * float(statistics.median(np.diff(moments)))


def bench_ms(program: Path, model: Path, seconds: float) -> float:
    flags = ["--json", "--quiet", "--random-weights", "--warmup", str(seconds), "--duration", str(seconds)]
    return float(json.loads(subprocess.check_output([program, "bench", model, *flags]))["host_ms"]["median"])


def compare_streams(program: Path, model: Path, folder: Path) -> None:
    """Each is timed from opening the model to closing it. The first round fills the caches of files and of kernels."""
    pictures = sorted(folder.iterdir())
    command: list[str | Path] = [program, model, folder, "--preset", "imagenet", "--json", "--quiet"]
    for _ in range(2):
        start = time.perf_counter()
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        middle = time.perf_counter()
        with runner.InferenceSession(model, preprocess={"preset": "imagenet"}) as session:
            count = sum(1 for _ in session.predict(pictures))
        native, called = len(pictures) / (middle - start), count / (time.perf_counter() - middle)
        print(f"the command answers {native:.0f} pictures a second, and predict {called:.0f}")


def held() -> str:
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
    files, threads = (len(list(Path("/proc/self", kind).iterdir())) for kind in ("fd", "task"))
    return f"{resident / 2**20:.1f} MiB, {files} files, {threads} threads"


def watch_memory(calls: int, sessions: int) -> None:
    with runner.InferenceSession(DIGITS) as session:
        feeds = feeds_for(session)
        for call in range(1, calls + 1):
            session.run(None, feeds)
            if call in (calls // 100, calls // 2, calls):
                print(f"after {call} calls: {held()}, {session.get_statistics()['device_bytes']} bytes on the device")
    for count in range(1, sessions + 1):
        with runner.InferenceSession(DIGITS) as session:
            session.run(None, feeds)
        if count in (sessions // 10, sessions // 2, sessions):
            print(f"after {count} sessions: {held()}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("program", type=Path, help="the runner's binary")
    parser.add_argument("model", type=Path)
    parser.add_argument("--rounds", type=int, default=3, help="of timing each in turn")
    parser.add_argument("--seconds", type=float, default=0.5)
    parser.add_argument("--calls", type=int, default=100_000, help="for watching memory")
    parser.add_argument("--sessions", type=int, default=100, help="the same")
    parser.add_argument("--pictures", type=Path, help="a folder to classify, with the command and with predict")
    arguments = parser.parse_args()
    for _ in range(arguments.rounds):
        native = bench_ms(arguments.program, arguments.model, arguments.seconds)
        called = call_ms(arguments.model, arguments.seconds)
        print(f"bench {native:.3f} ms, run {called:.3f} ms: {1000 * (called - native):+.0f} µs")
    if arguments.pictures:
        compare_streams(arguments.program, arguments.model, arguments.pictures)
    watch_memory(arguments.calls, arguments.sessions)


if __name__ == "__main__":
    main()
