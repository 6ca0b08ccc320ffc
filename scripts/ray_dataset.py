"""Runs a list of files on a Ray cluster, with one long-lived runner for each GPU.

    python3 scripts/ray_dataset.py list.txt answers.jsonl -- /shared/runner /shared/model.mnn --top 1

The runner, the model and the files must have the same paths on every node. Only this process writes the answers, so
each item has exactly one, in the list's order, however often a worker dies. It exits 7 if some items failed.
"""

import argparse
import contextlib
import json
import os
import shutil
import subprocess
import sys
import threading
from collections import Counter
from collections.abc import Iterator
from heapq import heappop, heappush
from pathlib import Path
from typing import Any

import ray

MOST_ATTEMPTS = 3


def device_flags() -> list[str]:
    """Vulkan ignores CUDA_VISIBLE_DEVICES, and may count GPUs in another order, so Ray's choice is named by UUID."""
    if not (assigned := ray.get_gpu_ids()):
        return []
    device = str(assigned[0])
    if shutil.which("nvidia-smi"):
        query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader", f"--id={device}"]
        device = subprocess.check_output(query, text=True).strip().removeprefix("GPU-")
    return ["--require-gpu", "--device", device]


class Worker:
    """Owns a runner, which ends by itself when its stdin closes."""

    def __init__(self, command: list[str]) -> None:
        command = [*command, *device_flags(), "--list", "-", "--json", "--quiet"]
        self.runner = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def answer(self, paths: list[bytes]) -> list[bytes]:
        stdin, stdout = self.runner.stdin, self.runner.stdout
        assert stdin and stdout

        def send() -> None:
            with contextlib.suppress(BrokenPipeError):
                stdin.write(b"".join(path + b"\n" for path in paths))
                stdin.flush()

        threading.Thread(target=send, daemon=True).start()  # Or both pipes could fill up.
        lines = [stdout.readline() for _ in paths]
        if not all(line.endswith(b"\n") for line in lines):
            raise RuntimeError(f"the runner exited with {self.runner.wait()}")
        return lines


def answer_all(chunks: list[list[bytes]], command: list[str], workers: int, gpus: int) -> Iterator[list[bytes]]:
    """Yields each chunk's answers, in order."""
    actor: Any = ray.remote(num_cpus=1, num_gpus=gpus)(Worker)
    waiting, idle = list(range(len(chunks))), []
    calls: dict[Any, tuple[Any, int | None]] = {}
    finished: dict[int, list[bytes]] = {}
    failures: Counter[int | None] = Counter()

    def hire() -> None:
        # It gets work only once it has answered, so no chunk waits for a node that may never come back.
        worker = actor.remote(command)
        calls[worker.answer.remote([])] = (worker, None)

    for _ in range(workers):
        hire()
    for wanted in range(len(chunks)):
        while wanted not in finished:
            [call], _ = ray.wait(list(calls))
            worker, index = calls.pop(call)
            try:
                lines = ray.get(call)
                idle.append(worker)
                if index is not None:
                    finished[index] = lines
            except ray.exceptions.RayError as error:
                failures[index] += 1
                if failures[index] >= MOST_ATTEMPTS * (workers if index is None else 1):
                    raise SystemExit(f"giving up: {error}") from error
                print("a worker died, and is being replaced", file=sys.stderr)
                if index is not None:
                    heappush(waiting, index)
                ray.kill(worker)
                hire()
            while idle and waiting:
                worker, index = idle.pop(), heappop(waiting)
                calls[worker.answer.remote(chunks[index])] = (worker, index)
        yield finished.pop(wanted)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("list", type=Path, help="paths, one a line")
    parser.add_argument("answers", type=Path, help="gets one line of JSON for each")
    parser.add_argument("command", nargs="+", help="the runner, the model and any flags, after --")
    parser.add_argument("--address", default="auto", help="of the cluster")
    parser.add_argument("--chunk", type=int, default=4096, help="items in one task")
    parser.add_argument("--cpu-workers", type=int, help="run this many workers that ask for no GPU")
    arguments = parser.parse_args()

    lines = arguments.list.read_text(encoding="utf-8-sig", errors="surrogateescape").split("\n")
    paths = [os.fsencode(Path(line.strip()).absolute()) for line in lines if line.strip()]
    chunks = [paths[start : start + arguments.chunk] for start in range(0, len(paths), arguments.chunk)]
    ray.init(address=arguments.address)
    workers = arguments.cpu_workers or int(ray.cluster_resources().get("GPU", 0))
    if workers == 0:
        parser.error("the cluster has no GPU; --cpu-workers runs without")

    failed, partial = 0, arguments.answers.with_name(arguments.answers.name + ".partial")
    with partial.open("wb") as file:
        for answers in answer_all(chunks, arguments.command, workers, 0 if arguments.cpu_workers else 1):
            failed += sum(json.loads(line)["status"] != "ok" for line in answers)
            file.writelines(answers)
            file.flush()
    partial.replace(arguments.answers)
    print(f"{len(paths) - failed} ok, {failed} failed", file=sys.stderr)
    return 7 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
