"""What a session needs of the process around it."""

import os
import tempfile
import threading
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from runner._errors import RunnerWarning

Value = TypeVar("Value")


def on_a_thread(action: Callable[[], Value]) -> Value:
    """Python handles Ctrl-C only between calls, and while it waits for a thread. The action then still finishes."""
    if threading.current_thread() is not threading.main_thread():
        return action()
    worker = ThreadPoolExecutor(1)
    try:
        return worker.submit(action).result()
    finally:
        worker.shutdown(wait=False)


def warn_of_unusable_scratch_folder() -> None:
    """It comes before the driver is loaded, since there may be no afterwards."""
    if folder := os.environ.get("XDG_RUNTIME_DIR"):
        try:
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            message = f"XDG_RUNTIME_DIR takes no files ({error.strerror}), and some builds of lavapipe then crash"
            warnings.warn(message, RunnerWarning, stacklevel=3)


def default_cache_folder() -> str | Path:
    """It is the command line's, so that the two share their pipelines."""
    caches = Path(os.environ.get("XDG_CACHE_HOME", ""))
    caches = caches if caches.is_absolute() else Path(os.environ.get("HOME", ""), ".cache")
    return caches / "runner" / "kernels" if caches.is_absolute() else ""
