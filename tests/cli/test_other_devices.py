"""Other drivers, small devices and older systems."""

import contextlib
import os
import pty
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import small_models
from small_models import node

ROOT = Path(__file__).resolve().parents[2]
DIGITS, SEVEN = ROOT / "models/digits.mnn", ROOT / "models/seven.png"
SMALL = "max-buffers=8,max-shared=16384,max-threads=256,no-narrow,no-subgroups,no-dot"
MANIFESTS = {
    "SwiftShader": "usr/lib/chromium/vk_swiftshader_icd.json",
    "llvmpipe": "usr/share/vulkan/icd.d/lvp_icd.*json",
}


@pytest.fixture(params=MANIFESTS)
def other_driver(request):
    """The variables that leave only that driver, and its device's name."""
    if "RUNNER_TEST_DRIVERS" not in os.environ:
        pytest.skip("RUNNER_TEST_DRIVERS is not set; scripts/test unpacks the drivers and sets it")
    folder = Path(os.environ["RUNNER_TEST_DRIVERS"])
    [manifest] = folder.glob(MANIFESTS[request.param])
    libraries = [*map(str, folder.glob("usr/lib/*-linux-gnu")), os.environ.get("LD_LIBRARY_PATH", "")]
    return {"VK_DRIVER_FILES": str(manifest), "LD_LIBRARY_PATH": ":".join(libraries)}, request.param


def test_every_kernel_family_is_right_on_other_drivers(runner, other_driver):
    variables, device = other_driver
    verdict = runner("doctor", env=variables).stdout.splitlines()[-1]
    assert verdict.startswith("PASS") and device in verdict
    assert "seven" in runner(DIGITS, SEVEN, "--top", 1, env=variables).stdout


@pytest.mark.parametrize("case", ["blazeface", "robot-policy", "speech-joiner-w8"])
def test_published_models_on_other_drivers(check_case, corpus, other_driver, case):
    assert not check_case(corpus / case, "fp32", **other_driver[0])


def test_every_kernel_family_is_right_on_a_small_device(runner):
    assert "PASS" in runner("doctor", env={"RUNNER_OVERRIDES": f"validate,{SMALL}"}).stdout


def test_the_corpus_runs_on_a_small_device(check_case, float_cases):
    assert not {case.name: wrong for case in float_cases if (wrong := check_case(case, "fp32", RUNNER_OVERRIDES=SMALL))}


@pytest.mark.parametrize(("kind", "allocations"), [("pretend-integrated", "enough"), ("", "too few")])
def test_an_integrated_gpu_needs_no_staging_buffers(runner, tmp_path, kind, allocations):
    """It has just these: the status words, the weights, the input and the output."""
    weights = {"w": np.arange(1 << 17, dtype=np.float32)}
    model = small_models.build(tmp_path, "m", [node("Add", ["x", "w"], ["y"])], {"x": [1 << 17]}, ["y"], weights)
    np.save(tmp_path / "x.npy", weights["w"])
    overrides = {"RUNNER_OVERRIDES": f"no-host-visible,fail-allocation-at=5,{kind}"}
    done = runner(model, "x.npy", "-o", "y.npy", "--precision", "fp32", env=overrides, status=None)
    assert (done.returncode == 0) == (allocations == "enough"), done.stderr
    assert done.returncode != 0 or np.array_equal(np.load(tmp_path / "y.npy"), 2 * weights["w"])


def test_tuning_tries_other_kernels_and_shows_its_progress_on_a_terminal(runner, tmp_path):
    weights = {"w": np.ones((16, 16), np.float32)}
    model = small_models.build(tmp_path, "m", [node("MatMul", ["x", "w"], ["y"])], {"x": [16, 16]}, ["y"], weights)
    ours, theirs = pty.openpty()
    shown = b""
    flags = ["--tune", "--precision", "fp16", "--json", "--duration", 0.01, "--cache-dir", tmp_path / "cache"]
    variables = runner.environment | {"RUNNER_OVERRIDES": "no-quads"}
    command = runner.command("bench", model, *flags)
    with (tmp_path / "report").open("w") as file, subprocess.Popen(command, env=variables, stdout=file, stderr=theirs):
        os.close(theirs)
        with contextlib.suppress(OSError):  # A terminal ends with an error.
            while more := os.read(ours, 4096):
                shown += more
    os.close(ours)
    assert re.search(rb"(tuning|compiling kernels) \[#* *\] \d+/\d+", shown)
    report = (tmp_path / "report").read_text()
    assert '"usual"' in report and '"no matrices in subgroups of' in report


def test_the_program_needs_no_glibc_after_2_34(runner):
    if "sanitize" in str(runner.binary) or os.confstr("CS_GNU_LIBC_VERSION") > "glibc 2.36":
        pytest.skip("packages come from an ordinary build on Debian 12")
    symbols = subprocess.check_output(["objdump", "-T", runner.binary], text=True)
    assert max(int(minor) for minor in re.findall(r"GLIBC_2\.(\d+)", symbols)) <= 34
