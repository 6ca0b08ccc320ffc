"""Child processes that prepare side by side, and then measure strictly one at a time."""

import multiprocessing
import os
import statistics
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

Record = dict[str, Any]
WaitForTurn = Callable[[], None]

_READY = "ready"


class Worker:
    """Runs `job(wait_for_turn)` in a child. A crash or an exception becomes the record {"error": ...}."""

    def __init__(self, job: Callable[[WaitForTurn], Record]) -> None:
        # Forking saves importing PyTorch again. The parent never touches a GPU, so it is safe.
        context = multiprocessing.get_context("fork")
        self._pipe, childs_pipe = context.Pipe()
        self._process = context.Process(target=_work, args=(job, childs_pipe))
        self._process.start()
        childs_pipe.close()
        self._message: Record | str | None = None

    def _receive(self) -> None:
        try:
            self._message = self._pipe.recv()
        except EOFError:
            self._process.join()
            self._message = {"error": f"the process ended with status {self._process.exitcode}"}

    def wait_until_ready(self) -> None:
        if self._message is None:
            self._receive()

    def finish(self) -> Record:
        """Gives the job its turn, and returns its record."""
        self.wait_until_ready()
        while not isinstance(self._message, dict):
            self._pipe.send("go")
            self._receive()
        self._process.join()
        return self._message


def _work(job: Callable[[WaitForTurn], Record], pipe: Connection) -> None:
    def wait_for_turn() -> None:
        pipe.send(_READY)
        pipe.recv()

    try:
        pipe.send(job(wait_for_turn))
    except Exception:
        pipe.send({"error": traceback.format_exc()[-1500:]})
    os._exit(0)  # Tearing down CUDA or Vulkan would only keep the next job waiting.


def wall_ms(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return (time.perf_counter() - start) * 1e3


def median_ms(sample: Callable[[], float], seconds: float) -> float:
    """Warms up for `seconds`, since a GPU's clocks rise only under load, and then samples for as long."""

    def collect() -> list[float]:
        deadline = time.perf_counter() + seconds
        samples = [sample()]
        while time.perf_counter() < deadline:
            samples.append(sample())
        return samples

    collect()
    return statistics.median(collect())
