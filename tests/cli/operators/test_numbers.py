"""Values that break kernels: extremes, long sums, exact integers, and sizes that change within a process."""

import math

import numpy as np
import pytest

from tests.graphs import FLOAT, OnnxGraph, difference, run_model
from tests.oracles import run_onnx

LIMITS = {"fp32": 1e-4, "fp16": 5e-3}
precisions = pytest.mark.parametrize("precision", LIMITS)


def assert_matches_onnx(runner, net, precision):
    got = run_model(runner, net.convert(runner.folder), net.inputs, "--precision", precision)
    for name, want in run_onnx(runner.folder / "model.onnx", net.inputs).items():
        assert difference(got[name], want, LIMITS[precision]) is None, net.labels[name]


@precisions
def test_rows_far_from_zero(runner, precision):
    net = OnnxGraph()
    for length in [1, 3, 5, 12, 1001]:
        # Whole numbers near 1000 are exact in fp16.
        rows = net.integers(2, length, 3, low=-4, high=5) + np.array([-1000, 1000]).reshape(2, 1, 1)
        x, along_last = (net.input(values.astype(np.float32)) for values in (rows, rows.transpose(0, 2, 1)))
        net.check(
            net.Softmax(x, axis=0), net.Softmax(x, axis=1), net.Softmax(along_last, axis=2), net.ReduceMax(x, axes=[1])
        )
    negative = net.input(-1000 - net.integers(1, 3, 5, 5, low=0).astype(np.float32))
    net.check(net.MaxPool(negative, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4, ceil_mode=1))
    assert_matches_onnx(runner, net, precision)


def test_functions_at_extremes(runner):
    net = OnnxGraph()
    values = np.array([0, 1e-6, -1e-6, 14, -14, 90, -90, 1e4, -1e4])
    x = net.input(values.astype(np.float32))
    erf = np.array([math.erf(value / math.sqrt(2)) for value in values])
    gelu = net.Mul(net.Mul(x, net.Add(net.Erf(net.Div(x, math.sqrt(2))), 1.0)), 0.5)
    net.check(gelu, expected=values * (1 + erf) / 2)
    net.check(net.Mul(x, net.Sigmoid(x)), expected=values * (1 + np.tanh(values / 2)) / 2)
    for kind in [
        "Tanh",
        "Sigmoid",
        "Erf",
        "HardSwish",
        "HardSigmoid",
        "Elu",
        "Selu",
        "Atan",
        "Asinh",
        "Softsign",
        "Exp",
        "Sinh",
        "Cosh",
        "Log",
        "Sqrt",
        "Reciprocal",
    ]:
        net.check(getattr(net, kind)(x))
    model = net.convert(runner.folder)
    got = run_model(runner, model, net.inputs, "--precision", "fp32", "--allow-nonfinite")
    for name, want in run_onnx(runner.folder / "model.onnx", net.inputs).items():
        expected = net.checks[name].expected
        assert difference(got[name], want if expected is None else expected) is None, net.labels[name]
    assert "finite" in runner(model, "inputs.npz", "--precision", "fp32", status=1).stderr


@precisions
def test_long_sums(runner, precision):
    net = OnnxGraph()
    plane, row = net.input(np.full((1, 2, 256, 256), 1.5, np.float32)), net.input(np.full((1, 4096), 1.5, np.float32))
    net.check(net.GlobalAveragePool(plane), net.AveragePool(plane, kernel_shape=[256, 256], strides=[1, 1]))
    net.check(net.ReduceMean(plane), net.MatMul(row, np.ones((4096, 3), np.float32)))
    wide = net.input(np.resize(np.array([200, 600], np.float32), (2, 4096)))
    net.check(net.LayerNormalization(wide, np.ones(4096, np.float32), np.zeros(4096, np.float32)))
    assert_matches_onnx(runner, net, precision)


def test_integers_are_exact_in_fp16(runner):
    net = OnnxGraph()
    large = net.input(np.array([2049, 70001, 2**24 + 1, -(2**30) - 3], np.int32))
    scores = np.zeros((1, 70001), np.float32)
    scores[0, 69999] = 1
    best = net.ArgMax(net.input(scores), axis=1)
    net.check(net.Add(large, np.int32(2)), best, net.Gather(net.Cast(net.Mod(np.arange(70001), 7), to=FLOAT), best))
    assert_matches_onnx(runner, net, "fp16")


def test_overflow_of_fp16(runner):
    net = OnnxGraph()
    values = net.values(1, 8, 4, 4, low=1, high=2)
    identity = np.eye(8, dtype=np.float32).reshape(8, 8, 1, 1)
    large = net.Conv(net.input(values), identity * 5e4)
    net.check(result := net.Conv(net.Relu(large), identity / 5e4))
    model = net.convert(runner.folder)
    np.savez(runner.folder / "inputs.npz", **net.inputs)

    as_on_a_gpu = {"RUNNER_OVERRIDES": "pretend-gpu"}
    warning = runner(model, "inputs.npz", "-o", "outputs.npz", env=as_on_a_gpu).stderr
    assert "fp16" in warning and large in warning
    assert difference(np.load(runner.folder / "outputs.npz")[result], values) is None
    assert large in runner(model, "inputs.npz", "--precision", "fp16", status=1).stderr


def test_a_large_factor_that_a_small_one_undoes(runner):
    """Both are applied to a product's fp32 sums, so nothing overflows."""
    net = OnnxGraph()
    identity = np.eye(8, dtype=np.float32).reshape(8, 8, 1, 1)
    large = net.Mul(net.Abs(net.Conv(net.input(1, 8, 4, 4, low=1, high=2), identity)), 1e5)
    net.check(net.Conv(net.Mul(net.Abs(large), 1e-5), identity))
    assert_matches_onnx(runner, net, "fp16")


def small_network(net, x):
    y = net.Relu(net.Conv(x, net.values(6, 3, 3, 3), net.values(6), pads=[1] * 4, strides=[2, 2]))
    y = net.Mul(y, net.Sigmoid(net.GlobalAveragePool(y)))
    y = net.Resize(y, "", "", net.Concat([1, 6], net.Slice(net.Shape(x), [2], [4]), axis=0), mode="linear")
    return net.Gemm(net.Flatten(net.GlobalMaxPool(y)), net.values(6, 5)), net.Conv(y, net.values(1, 6, 1, 1))


def run_each(runner, model, inputs, *flags, env=None):
    """Runs many inputs in one process."""
    folder = runner.folder / "many"
    folder.mkdir()
    for index, values in enumerate(inputs):
        np.save(folder / f"{index:03}.npy", values)
    runner(model, "many", "-o", "results", "--batch", "1", *flags, env=env)
    return [dict(np.load(path)) for path in sorted((runner.folder / "results").rglob("*.npz"))]


def test_sizes_change_within_a_process(runner):
    net = OnnxGraph()
    net.check(*small_network(net, net.input(1, 3, 8, 8, declared=[1, 3, "height", "width"])))
    model = net.convert(runner.folder)
    inputs = [net.values(1, 3, *size) for size in [(64, 64), (97, 33), (256, 256), (64, 64)]]
    for values, got in zip(inputs, run_each(runner, model, inputs, "--precision", "fp32"), strict=True):
        fresh = run_model(runner, model, {"x0": values}, "--precision", "fp32")
        for name, want in run_onnx(runner.folder / "model.onnx", {"x0": values}).items():
            assert np.array_equal(got[name], fresh[name])
            assert difference(got[name], want) is None


@precisions
def test_repeated_runs_give_the_same_bits(runner, precision):
    net = OnnxGraph()
    net.check(*small_network(net, net.input(1, 3, 17, 9)))
    model = net.convert(runner.folder)
    clean = run_model(runner, model, net.inputs, "--precision", precision)
    poisoned = {"RUNNER_OVERRIDES": runner.environment.get("RUNNER_OVERRIDES", "validate") + ",poison"}
    results = run_each(runner, model, [net.inputs["x0"]] * 100, "--precision", precision, env=poisoned)
    assert len(results) == 100
    assert all(np.array_equal(result[name], clean[name]) for result in results for name in clean)


def test_outputs_keep_their_order_and_logical_shape(runner):
    net = OnnxGraph()
    x = net.input(2, 2, 3, 3)
    for name, channels in [("z", 1), ("a", 3), ("m", 5)]:
        net.Conv(x, net.values(channels, 2, 1, 1))
        net.nodes[-1].output[0] = name
        net.check(name)
    # Old converters left image tensors packed at both ends.
    got = run_model(runner, net.convert(runner.folder, "--keepInputFormat=0"), net.inputs, "--precision", "fp32")
    assert list(got) == ["z", "a", "m"]
    for name, want in run_onnx(runner.folder / "model.onnx", net.inputs).items():
        assert difference(got[name], want) is None
