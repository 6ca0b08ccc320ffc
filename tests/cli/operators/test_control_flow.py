"""Recurrent layers, branches, loops and static models."""

import numpy as np
import pytest
from differential import compare

from tests.graphs import BOOL, FLOAT, INT64, MnnGraph, OnnxGraph

STEPS, BATCH, FEATURES, UNITS = 4, 2, 3, 5


def recurrent(net, kind, directions, with_state, **attributes):
    gates = {"LSTM": 4, "GRU": 3, "RNN": 1}[kind] * UNITS
    weights = [
        net.values(directions, gates, FEATURES),
        net.values(directions, gates, UNITS),
        net.values(directions, 2 * gates),
    ]
    parts = 2 if kind == "LSTM" else 1
    state = ["", *(net.input(directions, BATCH, UNITS) for _ in range(parts))] if with_state else []
    direction = "bidirectional" if directions == 2 else "forward"
    x = net.input(STEPS, BATCH, FEATURES)
    return getattr(net, kind)(
        x, *weights, *state, hidden_size=UNITS, direction=direction, outputs=1 + parts, **attributes
    )


@pytest.mark.parametrize("kind", ["LSTM", "GRU", "RNN"])
@pytest.mark.parametrize("flags", [[], ["--useOriginRNNImpl"]], ids=["loop", "op"])
def test_recurrent(runner, kind, flags):
    net = OnnxGraph()
    wrong_body = "The converter's loop body is wrong from the second step on." if kind == "GRU" and not flags else ""
    net.check(*recurrent(net, kind, 1, with_state=False), source_differs=wrong_body)
    steps, *last = recurrent(net, kind, 2, with_state=True, **({"linear_before_reset": 1} if kind == "GRU" else {}))
    net.check(steps)
    unwritten = "Its last backward state is memory that it never wrote." if kind == "GRU" and flags else ""
    net.check(*last, mnn_fails=unwritten)
    compare(runner, net, *flags)


def assert_layers_agree(runner, model):
    assert "tensors agree" in runner("check", model, "inputs.npz", "--layers", "--precision", "fp32").stdout


@pytest.mark.parametrize("sign", [1, -1])
def test_branches(runner, sign):
    net = OnnxGraph()
    x = net.input(sign * net.values(2, 3, low=0.1))
    y = net.Tanh(x)

    def choose(condition):
        first, second = net.subgraph([], lambda: [net.Exp(y)]), net.subgraph([], lambda: [net.Concat(x, y, axis=0)])
        return net.Add(net.If(condition, then_branch=first, else_branch=second), 1.0)

    net.check(choose(net.Greater(net.ReduceSum(y, keepdims=0), 0.0)), choose(net.Equal(net.Size(x), 6 * sign)))
    assert_layers_agree(runner, compare(runner, net))


def test_loops(runner):
    net = OnnxGraph()
    x, weights = net.input(2, 3, low=0.5), net.input(3, 3)
    arguments = [(INT64, []), (BOOL, []), (FLOAT, [2, 3])]

    def counted(trip, going, state):
        state = net.Add(net.Tanh(net.MatMul(state, weights)), net.Cast(trip, to=FLOAT))
        return [net.Identity(going), state, net.Neg(state)]

    def until_large(_trip, _going, state):
        state = net.Mul(state, 1.7)
        return [net.Less(net.ReduceSum(state, keepdims=0), 50.0), state, net.Sqrt(state)]

    def scanning_its_state(trip, going, state):
        going, state, _ = until_large(trip, going, state)
        return [going, state, net.Identity(state)]

    net.check(*net.Loop(4, True, x, body=net.subgraph(arguments, counted), outputs=2))
    net.check(*net.Loop(net.input(np.array(3)), True, x, body=net.subgraph(arguments, counted), outputs=2))
    net.check(*net.Loop(1000, True, x, body=net.subgraph(arguments, until_large), outputs=2))
    net.check(*net.Loop(1000, True, x, body=net.subgraph(arguments, scanning_its_state), outputs=2))
    assert_layers_agree(runner, compare(runner, net))


def test_tensorflow_loop_over_a_tensor_array(runner):
    net = MnnGraph()
    rows = net.values(4, 3)
    x, count = net.input(rows, layout="NHWC"), net.constant(4, "NHWC")
    array = {"table": "TensorArray", "element_shape": [3], "identical_element_shapes": True}

    def binary(kind, a, b):
        return net.op("BinaryOp", a, b, table="BinaryOp", opType=kind)

    def step(i, total, flow, source):
        total = binary("ADD", total, net.op("GatherV2", source, i))
        return [binary("ADD", i, 1), total, net.op("TensorArrayWrite", flow, i, total, flow, **array)]

    (tested,), _ = net.subgraph("test", 1, lambda i: [binary("LESS", i, 4)])
    arguments, results = net.subgraph("body", 4, step)
    handle, flow = net.op("TensorArray", count, outputs=2, **array)
    total, flow = net.op(
        "While",
        net.constant(0, "NHWC"),
        net.constant(np.zeros(3), "NHWC"),
        flow,
        x,
        table="WhileParam",
        outputs=2,
        cond_graph="test",
        body_graph="body",
        aliases_inputs=[{"data": [arguments[0], tested]}, *({"data": [name]} for name in arguments[1:])],
        aliases_updates=[{"data": pair} for pair in [*zip(results, arguments, strict=False), (results[0], tested)]],
        aliases_outputs=results[1:],
    )
    net.check(total, expected=rows.sum(0))
    net.check(net.op("TensorArrayGather", handle, [3, 0, 1], flow, **array), expected=rows.cumsum(0)[[3, 0, 1]])
    assert_layers_agree(runner, compare(runner, net))


def lowered_network():
    net = OnnxGraph()
    image, rows = net.input(1, 3, 8, 6), net.input(2, 4, 5)
    y = net.Relu(net.Conv(net.Pad(image, [0, 0, 1, 1, 0, 0, 1, 1], mode="reflect"), net.values(8, 3, 3, 3)))
    y = net.Concat(
        net.MaxPool(y, kernel_shape=[2, 2], strides=[2, 2]), net.Slice(y, [0, 1], [8, 6], [2, 3], [2, 2]), axis=1
    )
    y = net.DepthToSpace(net.Resize(y, "", [1.0, 1.0, 2.0, 2.0], mode="linear"), blocksize=2)
    net.check(y, net.Softmax(net.Gemm(net.Flatten(net.GlobalAveragePool(y)), net.values(4, 3), net.values(3))))
    net.check(net.MatMul(rows, net.Transpose(net.Add(rows, net.input(4, 1)), perm=[0, 2, 1])))
    net.check(net.Gather(rows, net.input(np.array([3, 0, 1, 1])), axis=1), net.CumSum(rows, 1))
    net.check(net.ScatterND(rows, net.input(np.array([[[1, 2], [0, 0]]])), net.input(1, 2, 5)))
    net.check(net.ReduceMean(rows, axes=[0, 2]), net.LayerNormalization(rows, net.values(5), net.values(5)))
    net.check(net.ConvTranspose(image, net.values(3, 2, 3, 3), strides=[2, 2]), net.ArgMax(rows, axis=1))
    return net


def test_static_model(runner):
    net = lowered_network()
    model = compare(runner, net, "--saveStaticModel", mnn_fails="Its module API crashes on this file.")
    info = runner("info", model, "--json").stdout
    assert "Raster" in info and "While" in info

    np.savez(runner.folder / "larger.npz", **(net.inputs | {"x0": net.values(1, 3, 10, 6)}))
    assert "1x3x8x6" in runner(model, "larger.npz", status=3).stderr


def test_static_lstm(runner):
    """Its loops share their outputs and change their inputs."""
    net = OnnxGraph()
    net.check(*recurrent(net, "LSTM", 2, with_state=True))
    compare(runner, net, "--useOriginRNNImpl", "--saveStaticModel", mnn_fails="Its module API takes no such loops.")
