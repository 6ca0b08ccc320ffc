"""Fixtures for tests that drive the built binary."""

import json
import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


class Runner:
    """Calls the binary in a test's own folder, and checks its exit code."""

    def __init__(self, folder, cache):
        self.binary = Path(os.environ.get("RUNNER", ROOT / "build" / "runner")).resolve()
        self.folder = folder
        self.environment = {**os.environ, "XDG_CACHE_HOME": str(cache)}

    def command(self, *arguments):
        return [str(self.binary), *map(str, arguments)]

    def __call__(self, *arguments, status=0, env=None, **options):
        """`status` is the expected exit code, or None for any. `env` adds to the environment."""
        done = subprocess.run(
            self.command(*arguments),
            cwd=self.folder,
            env={**self.environment, **(env or {})},
            capture_output=True,
            text=True,
            errors="replace",
            timeout=600,
            check=False,
            **options,
        )
        assert status is None or done.returncode == status, f"exit {done.returncode}\n{done.stdout}{done.stderr}"
        assert "Validation Error" not in done.stdout + done.stderr
        return done

    def json(self, *arguments, **options):
        """Adds --json, and returns each line of stdout, parsed."""
        return [json.loads(line) for line in self(*arguments, "--json", **options).stdout.split("\n") if line]

    def start(self, *arguments, **options):
        """For tests that talk to a live process."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        return subprocess.Popen(self.command(*arguments), cwd=self.folder, env=self.environment, text=True, **pipes)


@pytest.fixture
def runner(tmp_path, tmp_path_factory):
    return Runner(tmp_path, tmp_path_factory.getbasetemp() / "cache")


@pytest.fixture(scope="session")
def corpus():
    """Third-party models, which are not part of the repository."""
    folder = Path(os.environ.get("CORPUS", ROOT.parent / "shared" / "corpus")).resolve()
    if not folder.is_dir():
        pytest.skip(f"there is no corpus at {folder}")
    return folder
