"""The Ray script, on a cluster of two worker nodes on loopback."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import small_models

SCRIPT = Path(__file__).resolve().parents[2] / "scripts" / "ray_dataset.py"


@pytest.fixture
def cluster(monkeypatch):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    # Despite its name, this makes Ray use loopback on Linux too, and not look for the machine's outward address.
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    from ray._private.node import Node
    from ray.cluster_utils import Cluster

    # Even with the dashboard and usage statistics off, this server asks cloud metadata addresses where it is.
    monkeypatch.setattr(Node, "start_api_server", lambda *_, **__: None)
    settings = {"node_ip_address": "127.0.0.1", "object_store_memory": 80 << 20, "include_dashboard": False}
    nodes = Cluster()
    try:
        for cpus in (0, 1, 1):
            nodes.add_node(num_cpus=cpus, **settings)
        yield nodes
    finally:
        nodes.shutdown()


def test_every_item_has_one_result_though_a_worker_is_killed(runner, cluster, tmp_path):
    model = small_models.colour_classifier(tmp_path, "colours")
    paths = [tmp_path / f"{index}.png" for index in range(60)]
    for index, path in enumerate(paths):
        small_models.patch(index % 3).save(path)
    # Whoever reads this pipe stays in the middle of a chunk until the test lets go.
    os.mkfifo(gate := tmp_path / "gate")
    paths[25], held = gate, paths[25]
    (tmp_path / "list.txt").write_text("\n".join(map(str, paths)))
    # Each runner says which Ray worker started it.
    (wrapper := tmp_path / "wrapper").write_text(f'#!/bin/sh\necho $$ $PPID >> {tmp_path}/started\nexec "$@"\n')
    wrapper.chmod(0o755)

    flags = ["--address", cluster.address, "--cpu-workers", "2", "--chunk", "10"]
    command = [
        sys.executable,
        SCRIPT,
        "list.txt",
        "answers.jsonl",
        *flags,
        "--",
        wrapper,
        *runner.command(model, "--no-cache"),
    ]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as driver:
        try:
            with os.fdopen(wait_for(lambda: os.open(gate, os.O_WRONLY | os.O_NONBLOCK))):
                worker = wait_for(lambda: worker_reading(gate, tmp_path / "started"))
                held.replace(gate)
                os.kill(worker, signal.SIGKILL)
            said = driver.communicate(timeout=300)[1]
        finally:
            driver.kill()
    assert driver.returncode == 0 and "a worker died" in said, said
    records = [json.loads(line) for line in (tmp_path / "answers.jsonl").read_text().splitlines()]
    assert [(record["input"], record["top"][0]["index"]) for record in records] == [
        (str(path), index % 3) for index, path in enumerate(paths)
    ]


def worker_reading(path, started):
    for line in started.read_text().splitlines():
        runner_id, worker_id = map(int, line.split())
        if any(link.readlink() == path for link in Path(f"/proc/{runner_id}/fd").iterdir()):
            return worker_id
    raise FileNotFoundError(path)


def wait_for(action):
    deadline = time.monotonic() + 300
    while True:
        try:
            return action()
        except OSError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.1)
