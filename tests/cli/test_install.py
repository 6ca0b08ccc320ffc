"""The tool as users get it: packaged or installed, and run outside the checkout."""

import os
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def shell(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def build(runner):
    cache = runner.binary.with_name("CMakeCache.txt")
    if not cache.exists() or "RUNNER_SANITIZE:BOOL=ON" in cache.read_text():
        pytest.skip("the runner is not in an ordinary build folder")
    return cache.parent


def assert_works(prefix, folder):
    models = prefix / "share/runner/models"
    assert "seven" in shell(
        prefix / "bin/runner", models / "digits.mnn", models / "seven.png", "--top", "1", cwd=folder
    )
    assert r"\-\-precision" in (prefix / "share/man/man1/runner.1").read_text()
    notices = sorted(path.name for path in (prefix / "share/doc/runner/notices").iterdir())
    assert notices == sorted(path.name for path in (ROOT / "packaging/notices").iterdir())


def test_the_example_builds_against_the_installed_library(build, tmp_path):
    shell("cmake", "--install", build, "--prefix", tmp_path / "installed")
    prefix = (tmp_path / "installed").rename(tmp_path / "moved")
    headers = "".join(path.read_text() for path in (prefix / "include").rglob("*.h"))
    assert not re.findall(r"#include <.*[./].*>", headers), "users would need another library's headers"

    source = shutil.copytree(ROOT / "examples/classify", tmp_path / "example")
    shell("cmake", "-S", source, "-B", source / "build", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    shell("cmake", "--build", source / "build")
    models = prefix / "share/runner/models"
    score, label = shell(source / "build/classify", models / "digits.mnn", models / "seven.png").split()[:2]
    assert label == "seven" and float(score) > 0.9


def test_cmake_install(build, tmp_path):
    shell("cmake", "--install", build, "--prefix", tmp_path / "prefix")
    assert_works(tmp_path / "prefix", tmp_path)
    lines = shell("readelf", "--dynamic", tmp_path / "prefix/bin/runner").splitlines()
    needed = {line.split("[")[1].split(".so")[0] for line in lines if "NEEDED" in line}
    assert {name for name in needed if not name.startswith("ld-linux")} <= {"libc", "libm"}
    assert not any("RUNPATH" in line or "RPATH" in line for line in lines)


def test_archive(build, tmp_path):
    shell("cpack", "-G", "TGZ", "-B", tmp_path, cwd=build)
    (archive,) = tmp_path.glob("runner-*.tar.gz")
    with tarfile.open(archive) as files:
        files.extractall(tmp_path / "unpacked", filter="data")
    (prefix,) = (tmp_path / "unpacked").iterdir()
    assert_works(prefix, tmp_path)


@pytest.mark.skipif(not shutil.which("dpkg-shlibdeps"), reason="this is not a Debian system")
def test_debian_package(build, runner, tmp_path):
    shell("cpack", "-G", "DEB", "-B", tmp_path, cwd=build)
    (package,) = tmp_path.glob("runner_*.deb")
    assert shell("dpkg-deb", "--field", package, "Version").strip() in runner("--version").stdout
    assert "libvulkan1" in shell("dpkg-deb", "--field", package, "Depends")
    shell("dpkg-deb", "--extract", package, tmp_path / "unpacked")
    assert_works(tmp_path / "unpacked/usr", tmp_path)


@pytest.mark.parametrize(
    ("line", "completion"),
    [("be", "bench"), ("bench --pro", "--profile"), ("model.mnn --lab", "--labels"), ("check --precision b", "bf16")],
)
def test_bash_completion(runner, tmp_path, line, completion):
    script = 'source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _runner; echo "${COMPREPLY[@]}"'
    found = shell("bash", "-c", script, ROOT / "packaging/runner.bash", runner.binary, *line.split(), cwd=tmp_path)
    assert found.split() == [completion]


@pytest.mark.skipif("RUNNER_TEST_CLONE" not in os.environ, reason="it builds again; set RUNNER_TEST_CLONE=1")
def test_from_a_clone(tmp_path):
    clone = tmp_path / "a clone"
    shell("git", "clone", "--quiet", ROOT.as_uri(), clone)
    assert shell(clone / "scripts/run", "--version", cwd=tmp_path).count("\n") == 1
    shell("cmake", "--install", clone / "build", "--prefix", tmp_path / "prefix")
    shutil.rmtree(clone)
    assert_works(tmp_path / "prefix", tmp_path)
