"""Simulated faults and lowered limits: the result is right, or there is none and the exit code says why."""

import numpy as np
import pytest
from layer_models import convolve, random_values, three_convolutions, three_convolutions_of

from scripts.layers import Net


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return three_convolutions(tmp_path_factory.mktemp("faults") / "model.mnn", shape=(1, 3, -1, -1))


def output_for(runner, model, x, *flags, overrides=""):
    np.save(runner.folder / "x.npy", x)
    runner(model, "x.npy", "-o", "y.npy", "--precision", "fp32", *flags, env={"RUNNER_OVERRIDES": overrides})
    return np.load(runner.folder / "y.npy")


@pytest.mark.parametrize(
    ("fault", "words"),
    [("lose-at=3", "was lost"), ("hang-at=3", "timed out"), ("fail-allocation-at=12", "out of")],
)
def test_a_fault_ends_the_run_and_keeps_earlier_results(runner, model, tmp_path, fault, words):
    (tmp_path / "in").mkdir()
    inputs = [random_values(1, 3, 4 + item, 5, seed=item) for item in range(5)]
    for item, x in enumerate(inputs):
        np.save(tmp_path / "in" / f"{item}.npy", x)
    flags = ("-o", "out", "--batch", 1, "-j", 1, "--precision", "fp32")
    done = runner(model, "in", *flags, env={"RUNNER_OVERRIDES": f"validate,{fault}"}, status=6)
    assert words in done.stderr

    results = sorted((tmp_path / "out").glob("[0-9]*"))
    assert 1 <= len(results) <= 2
    for path in results:
        np.testing.assert_allclose(np.load(path)["last"], three_convolutions_of(inputs[int(path.name[0])]), atol=1e-4)


def test_work_that_outlasts_the_timeout_is_abandoned(runner, tmp_path):
    if any(device["type"] != "software" for device in runner.json("devices")):
        pytest.skip("only a software device is safe to leave busy")
    model = three_convolutions(tmp_path / "slow.mnn", (1, 64, 512, 512), {"y": random_values(64, 64, 7, 7)})
    leaks_on_purpose = {"LSAN_OPTIONS": "detect_leaks=0"}
    assert "timed out" in runner("bench", model, "--timeout", 0.01, env=leaks_on_purpose, status=6).stderr


@pytest.mark.parametrize(
    "overrides",
    ["work-budget=20000", "max-groups=2", "max-allocation=65536", "no-host-visible"],
)
def test_lowered_limits_give_the_same_bits(runner, model, overrides):
    x = random_values(1, 3, 40, 41)
    expected = output_for(runner, model, x)
    np.testing.assert_array_equal(output_for(runner, model, x, overrides=f"validate,poison,{overrides}"), expected)


def test_a_tensor_past_the_binding_limit_is_refused(runner, model, tmp_path):
    limit = {"RUNNER_OVERRIDES": f"max-binding={2**20}"}
    for width in (255, 256):
        x = random_values(1, 3, 128, width)
        got = output_for(runner, model, x, overrides=limit["RUNNER_OVERRIDES"])
        np.testing.assert_allclose(got, three_convolutions_of(x), atol=1e-4)
    np.save(tmp_path / "x.npy", random_values(1, 3, 128, 257))
    done = runner(model, "x.npy", "-o", "refused.npy", "--precision", "fp32", env=limit, status=3)
    assert "can bind at most 1048576" in done.stderr
    assert not (tmp_path / "refused.npy").exists()


def test_a_small_memory_budget_is_refused_with_the_need(runner, model, tmp_path):
    np.save(tmp_path / "x.npy", random_values(1, 3, 256, 256))
    done = runner(model, "x.npy", "--max-memory", "1M", status=6)
    assert "MiB on the device, and --max-memory allows 1.0 MiB" in done.stderr


def test_a_4097_by_4097_input(runner, tmp_path):
    net = Net()
    net.unary("y", net.input([1, 1, 4097, 4097], layout="NCHW"), "NEG")
    x = random_values(1, 1, 4097, 4097)
    np.testing.assert_array_equal(output_for(runner, net.save(tmp_path / "negation.mnn"), x), -x)


@pytest.mark.parametrize("size", [(2784, 2784), (1, 70000)])
def test_the_far_corner_of_a_large_convolution(runner, tmp_path, size):
    weights = random_values(1, 1, 3, 3)
    x = random_values(1, 1, *size)
    got = output_for(runner, three_convolutions(tmp_path / "one.mnn", x.shape, {"y": weights}), x)
    np.testing.assert_allclose(got, convolve(x, weights), atol=1e-5)


def test_overflow_falls_back_to_fp32_only_under_auto(runner, model, tmp_path):
    x = random_values(1, 3, 6, 7) * 6e4
    np.save(tmp_path / "huge.npy", x)
    for memory in ("", "no-host-visible"):
        done = runner(model, "huge.npy", "-o", "y.npy", env={"RUNNER_OVERRIDES": f"validate,pretend-gpu,{memory}"})
        assert "first: a value overflows fp16" in done.stderr
        np.testing.assert_allclose(np.load(tmp_path / "y.npy"), three_convolutions_of(x), atol=1)
    assert "first: a value overflows fp16" in runner(model, "huge.npy", "--precision", "fp16", status=1).stderr


@pytest.mark.parametrize(("precision", "mask"), [("fp16", "no-narrow"), ("bf16", "no-bfloat")])
def test_a_precision_that_the_device_lacks_is_refused(runner, model, precision, mask):
    done = runner("check", model, "--precision", precision, env={"RUNNER_OVERRIDES": mask}, status=5)
    assert f"can't run {precision}" in done.stderr


def test_many_short_processes_all_end_cleanly(runner, tmp_path):
    net = Net()
    net.unary("y", net.input([4], layout="NCHW"), "NEG")
    model = net.save(tmp_path / "negation.mnn")
    np.save(tmp_path / "x.npy", random_values(4))
    for _ in range(200):
        runner(model, "x.npy", "--quiet")
