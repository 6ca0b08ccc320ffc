"""`runner doctor` and `runner devices`, on machines that are broken in each known way."""

import json
import os
import re
from pathlib import Path

import pytest

MODELS = Path(__file__).resolve().parents[2] / "models"
SOURCES = {path.stem: path.read_text() for path in (MODELS.parent / "shaders").rglob("*.comp")}
del SOURCES["quad_probe"]  # It runs no layer: it finds the layout of a device's matrices.
ON_QUADS = {name for name, source in SOURCES.items() if "#pragma builds" in source}


def manifest(folder, library):
    path = folder / "driver.json"
    driver = {"library_path": library, "api_version": "1.3.0"}
    path.write_text(json.dumps({"file_format_version": "1.0.0", "ICD": driver}))
    return {"VK_DRIVER_FILES": str(path)}


def without_loader(folder):
    for name in ("libvulkan.so", "libvulkan.so.1"):
        (folder / name).write_text("not a library")
    return {"LD_LIBRARY_PATH": str(folder)}


@pytest.fixture
def software_only(runner):
    if any(device["type"] != "software" for device in runner.json("devices")):
        pytest.skip("this machine has a GPU")


@pytest.mark.parametrize(
    ("break_machine", "diagnosis", "cure"),
    [
        (without_loader, "no-loader", "libvulkan1"),
        (lambda folder: {"VK_DRIVER_FILES": str(folder / "none.json")}, "no-manifest", "mesa-vulkan-drivers"),
        (lambda folder: manifest(folder, "./libvulkan_absent.so"), "driver-wont-load", "reinstall"),
        (lambda folder: manifest(folder, "./libGLX_nvidia.so.0"), "driver-wont-load", "libegl1"),
    ],
    ids=["no loader", "no manifest", "missing library", "NVIDIA"],
)
def test_each_broken_machine_gets_its_own_cure(runner, tmp_path, break_machine, diagnosis, cure):
    env = break_machine(tmp_path)
    (report,) = runner.json("doctor", env=env, status=5)
    assert (report["status"], report["diagnosis"]) == ("error", diagnosis)
    assert cure in report["cure"]
    said = runner("doctor", env=env, status=5)
    assert report["cure"] in said.stdout and "runner doctor" not in said.stderr

    runner("devices", env=env, status=5)
    failed = runner(MODELS / "digits.mnn", MODELS / "seven.png", "-o", "result.npz", env=env, status=5)
    assert "runner doctor" in failed.stderr
    assert not (tmp_path / "result.npz").exists()
    runner("--help", env=env)
    runner("info", MODELS / "digits.mnn", env=env)


def test_a_portability_driver_is_found(runner, tmp_path):
    source = Path(os.environ.get("VK_DRIVER_FILES") or os.environ.get("VK_ADD_DRIVER_FILES", "").split(":")[-1])
    if "lvp" not in source.name:
        pytest.skip("this needs VK_DRIVER_FILES or VK_ADD_DRIVER_FILES to name lavapipe")
    driver = json.loads(source.read_text())
    driver["file_format_version"] = "1.0.1"
    driver["ICD"] |= {"library_path": str(source.parent / driver["ICD"]["library_path"]), "is_portability_driver": True}
    (tmp_path / "portable.json").write_text(json.dumps(driver))
    assert len(runner.json("devices", env={"VK_DRIVER_FILES": str(tmp_path / "portable.json")})) == 1


def verified_kernels(runner, **options):
    (report,) = runner.json("doctor", **options)
    (verdict,) = report["verdicts"]
    assert report["status"] == verdict["status"] == "pass"
    return {kernel for check in verdict["checks"] for kernel in check["detail"].split(", ")}


def test_every_kernel_family_is_verified(runner):
    kernels = verified_kernels(runner)
    # Which product and matrix kernels there are depends on the device.
    everywhere = {name for name in SOURCES if not re.search("^product_|matrix", name)} - ON_QUADS
    assert "attention_cached" in everywhere and everywhere <= kernels
    (paths,) = (device["fast_paths"] for device in runner.json("devices") if device["default"])
    if any(path.startswith("fp16 matrices") for path in paths):
        assert all(any(name.startswith(family) for name in kernels) for family in ("attention_", "product_half"))
    if "fp16" in paths and "int8 dot products" in paths:
        assert "product_few_rows_dot" in kernels


def test_the_kernels_for_a_known_fragment_layout_are_verified(runner):
    kernels = verified_kernels(runner, env={"RUNNER_OVERRIDES": "emulate-quads"})
    assert ON_QUADS and {f"{name}_emulated" for name in ON_QUADS} <= kernels


def test_a_wrong_kernel_is_named(runner):
    done = runner("doctor", env={"RUNNER_OVERRIDES": "no-narrow,corrupt=pool"}, status=1)
    (failure,) = (line for line in done.stdout.splitlines() if line.startswith("FAILED"))
    assert "fp32 pooling" in failure


@pytest.mark.usefixtures("software_only")
def test_a_software_device_is_announced_and_can_be_refused(runner):
    (report,) = runner.json("doctor", "--require-gpu", status=5)
    assert report["diagnosis"] == "software-only"
    arguments = (MODELS / "digits.mnn", MODELS / "seven.png")
    assert "software device" in runner(*arguments).stderr
    assert runner(*arguments, "--require-gpu", status=5).stdout == ""


def test_a_listed_device_can_be_selected(runner):
    device = runner.json("devices")[-1]
    assert device["uuid"] in runner("devices").stdout
    for selector in (device["index"], device["uuid"]):
        (verdict,) = runner.json("check", MODELS / "digits.mnn", "--device", selector)
        assert verdict["device"] == device["name"]
    assert device["name"] in runner("check", MODELS / "digits.mnn", env={"RUNNER_DEVICE": "absent"}, status=5).stderr
