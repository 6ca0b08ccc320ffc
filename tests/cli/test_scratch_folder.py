"""Lavapipe needs a folder for its memory. A run gives the same result whatever state the machine's folders are in."""

import os
from pathlib import Path

import pytest

MODELS = Path(__file__).resolve().parents[2] / "models"
DIGIT = (MODELS / "digits.mnn", MODELS / "seven.png")
OWN_FOLDER = f"runner-{os.geteuid()}"


@pytest.fixture
def expected(runner):
    return runner(*DIGIT).stdout


@pytest.fixture
def temporary(tmp_path):
    folder = tmp_path / "temporary"
    folder.mkdir()
    return folder


@pytest.mark.parametrize("given", ["", "absent", "/proc", "/dev/null"])
def test_an_unusable_folder_is_replaced(runner, expected, temporary, given):
    assert runner(*DIGIT, env={"XDG_RUNTIME_DIR": given, "TMPDIR": str(temporary)}).stdout == expected
    assert (temporary / OWN_FOLDER).stat().st_mode & 0o777 == 0o700
    assert not any((temporary / OWN_FOLDER).iterdir())


def test_a_usable_folder_is_kept(runner, expected, tmp_path, temporary):
    given = tmp_path / "given"
    given.mkdir()
    assert runner(*DIGIT, env={"XDG_RUNTIME_DIR": str(given), "TMPDIR": str(temporary)}).stdout == expected
    assert [*given.iterdir(), *temporary.iterdir()] == []


def test_a_link_in_the_folders_place_is_not_followed(runner, expected, tmp_path, temporary):
    target = tmp_path / "target"
    target.mkdir()
    os.utime(target, (0, 0))
    (temporary / OWN_FOLDER).symlink_to(target)
    assert runner(*DIGIT, env={"XDG_RUNTIME_DIR": "absent", "TMPDIR": str(temporary)}).stdout == expected
    assert target.stat().st_mtime == 0


def test_processes_can_start_together_on_a_new_machine(runner, expected, temporary):
    runner.environment.pop("XDG_RUNTIME_DIR", None)
    runner.environment["TMPDIR"] = str(temporary)
    processes = [runner.start(*DIGIT) for _ in range(6)]
    assert [(process.communicate()[0], process.returncode) for process in processes] == [(expected, 0)] * 6
    assert (temporary / OWN_FOLDER).is_dir()
