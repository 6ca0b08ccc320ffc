"""Random numbers, determinants, identity matrices, running products and transposed 3-D convolutions."""

import numpy as np

from tests.cli.operators.differential import compare
from tests.graphs import BOOL, FLOAT, INT64, MnnGraph, OnnxGraph, difference, run_model
from tests.oracles import run_onnx


def test_random_numbers_follow_their_distributions_and_the_seed(runner):
    net = OnnxGraph()
    x = net.input(100, 100)
    normal, uniform = net.RandomNormalLike(x, mean=2.0, scale=3.0), net.RandomUniformLike(x, low=-1.0, high=3.0)
    other, double = net.RandomNormal(shape=[100, 100]), net.RandomUniform(shape=[3], dtype=11)
    net.check(normal, uniform, other, double)
    model = net.convert(runner.folder)
    got = run_model(runner, model, net.inputs)
    assert abs(got[normal].mean() - 2) < 0.1 and abs(got[normal].std() - 3) < 0.1
    assert abs((abs(got[other]) < 1).mean() - 0.683) < 0.02
    assert -1 <= got[uniform].min() < -0.99 and 2.99 < got[uniform].max() < 3 and abs(got[uniform].mean() - 1) < 0.05
    assert abs(np.corrcoef(got[normal].ravel(), got[other].ravel())[0, 1]) < 0.04
    assert got[double].dtype == np.float32 and got[double].all()


def test_each_trip_of_a_loop_draws_anew(runner):
    net = OnnxGraph()

    def trip(_, going, x):
        return [net.Identity(going), net.Neg(x), net.RandomUniform(shape=[4])]

    body = net.subgraph([(INT64, []), (BOOL, []), (FLOAT, [2])], trip)
    _, draws = net.Loop(3, True, net.input(2), body=body, outputs=2)
    net.check(draws)
    assert len(np.unique(run_model(runner, net.convert(runner.folder), net.inputs)[draws])) == 12


def test_determinants_and_identity_matrices(runner):
    net = OnnxGraph()
    swapped, singular = [[0, 1, 2], [3, 0, 1], [1, 1, 0]], [[0, 1, 2], [0, 3, 4], [0, 5, 6]]
    net.check(net.Det(net.input(np.array([swapped, singular], np.float32))))
    net.check(net.Det(net.input(2, 2, 4, 4)), net.Det(net.input(1, 1)))
    x = net.input(3, 5)
    net.check(*(net.Add(x, net.EyeLike(x, k=diagonal)) for diagonal in (0, 3, -2, 7)))
    compare(runner, net, mnn_fails="Its Det reads every input as rank 3")


def test_running_products(runner):
    net = MnnGraph()
    for x, axis in [(net.input(2, 7), -1), (net.input(net.integers(3, 2)), 0), (net.input(2, 1), 1)]:
        net.check(net.op("CumProd", x, table="Axis", axis=axis), expected=np.cumprod(net.inputs[x], axis))
    compare(runner, net)


def test_a_vector_times_a_vector_is_a_scalar(runner):
    net = OnnxGraph()
    net.check(
        net.MatMul(net.input(5), net.input(5)),
    )
    compare(runner, net, mnn_fails="It crashes")


def test_transposed_volume_convolution(runner):
    """The converter rewrites this op, so the file is written directly."""
    source, net = OnnxGraph(), MnnGraph()
    x, weights, bias = source.values(2, 4, 3, 4, 2), source.values(4, 3, 3, 2, 3), source.values(6)
    pads, strides, dilations, extra = [1, 0, 1, 2, 1, 0], [2, 1, 2], [1, 2, 1], [1, 0, 1]
    window = {"pads": pads, "strides": strides, "group": 2}
    want = source.ConvTranspose(source.input(x), weights, bias, dilations=dilations, output_padding=extra, **window)
    source.check(want)
    common = window | {"kernels": [3, 2, 3], "dilates": dilations, "outPads": extra, "outputCount": 6}
    net.check(
        y := net.op("ConvTranspose3D", net.input(x), table="Convolution3D", common=common, weight=weights, bias=bias)
    )
    got = run_model(runner, net.convert(runner.folder), net.inputs, "--precision", "fp32")[y]
    assert difference(got, run_onnx(source.save(runner.folder / "source.onnx"), source.inputs)[want]) is None


def test_attention_without_a_mask_is_causal_only_with_a_cache(runner):
    net = MnnGraph()
    operands = [net.input(1, 5, 1, 8) for _ in range(3)]
    q, k, v = (net.inputs[name].reshape(1, 5, 8) for name in operands)
    for cached, seen in [(False, np.ones((5, 5))), (True, np.tri(5))]:
        weights = np.exp(q @ k.transpose(0, 2, 1) / 8**0.5) * seen
        y = net.op("Attention", *operands, table="AttentionParam", kv_cache=cached)
        net.check(y, expected=weights / weights.sum(-1, keepdims=True) @ v)
    compare(runner, net, mnn_fails="It is causal in both")
