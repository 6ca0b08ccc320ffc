"""Fixtures for tests that drive the built binary."""

import importlib.util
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


@pytest.fixture
def float_cases(corpus):
    """All that its checker can judge in floats. test_corpus.py says what is amiss with qr-upscale's expected values."""
    settings = {path.parent: json.loads(path.read_text()) for path in sorted(corpus.glob("*/case.json"))}
    cases = [case for case, about in settings.items() if not about["int8_activations"] and case.name != "qr-upscale"]
    assert cases
    return cases


@pytest.fixture
def check_case(runner, corpus, monkeypatch):
    """Gives what the corpus's own checker finds wrong with a case, if anything."""
    specification = importlib.util.spec_from_file_location("corpus_check", corpus / "check.py")
    checker = importlib.util.module_from_spec(specification)
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    specification.loader.exec_module(checker)

    def check(case, precision, **variables):
        for name, value in (variables | {"XDG_CACHE_HOME": runner.environment["XDG_CACHE_HOME"]}).items():
            monkeypatch.setenv(name, value)
        return checker.check(runner.binary, case, precision)

    return check
