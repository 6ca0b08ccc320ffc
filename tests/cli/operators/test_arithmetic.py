"""Element-wise ops, products, normalisation and reductions, from ONNX."""

import itertools

import numpy as np
import pytest
from differential import compare

from tests.graphs import BOOL, FLOAT, INT32, OnnxGraph


def test_unary(runner):
    net = OnnxGraph(opset=20)
    x, positive, unit = net.input(3, 5, low=-4, high=4), net.input(3, 5, low=1.1, high=9), net.input(3, 5)
    kinds = ["Abs", "Neg", "Floor", "Ceil", "Round", "Sign", "Exp", "Sin", "Cos"]
    kinds += ["Atan", "Sinh", "Cosh", "Tanh", "Asinh", "Erf", "Reciprocal", "Relu"]
    for kind in kinds:
        net.check(getattr(net, kind)(x))
    kinds = ["Sigmoid", "Softplus", "Softsign", "HardSwish", "HardSigmoid"]
    kinds += ["Elu", "Selu", "Celu", "LeakyRelu", "ThresholdedRelu"]
    for kind in kinds:
        net.check(getattr(net, kind)(x))
    net.check(net.Sqrt(positive), net.Log(positive), net.Acosh(positive))
    net.check(net.Asin(unit), net.Acos(unit), net.Atanh(unit), net.Tan(unit))
    net.check(net.Gelu(x, approximate="tanh"), net.Mul(x, net.Sigmoid(x)), net.Elu(x, alpha=0.3))
    net.check(net.Clip(x, -1.5, 0.5), net.Clip(x, "", 1.0), net.Clip(x, net.input(np.array(0.25, np.float32))))
    image = net.input(2, 3, 2, 2)
    net.check(net.PRelu(image, net.values(3, 1, 1)), net.PRelu(image, [0.2]))
    halves = net.Round(net.input(np.array([0.5, 1.5, 2.5, -0.5], np.float32)))
    net.check(halves, source_differs="MNN's ROUND takes halves away from zero.")
    compare(runner, net)


def test_binary(runner):
    net = OnnxGraph(opset=18)
    a, b = net.input(2, 3, 4, low=-5, high=5), net.input(3, 1, low=0.5, high=2)
    i, j = net.input(net.integers(3, 8)), net.input(np.array([3, -2, 5, -7, 1, 2, 4, -3], np.int32))
    kinds = ["Add", "Sub", "Mul", "Div", "Min", "Max", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Equal"]
    for kind in kinds:
        net.check(getattr(net, kind)(a, b), getattr(net, kind)(i, j))
    net.check(net.Pow(b, a), net.Pow(a, 2.0), net.Pow(a, 3.0), net.Mod(i, j))
    net.check(
        net.Mod(a, b, fmod=1), source_differs="The converter writes FLOORMOD, which on floats has the divisor's sign."
    )
    net.check(net.Mod(i, j, fmod=1), net.Abs(i), net.Neg(i), net.Sign(i))

    p, q = net.Greater(i, np.int32(0)), net.Less(j, np.int32(2))
    net.check(net.And(p, q), net.Or(p, q), net.Xor(p, q), net.Not(p), net.Where(p, i, net.Neg(i)))
    net.check(net.Where(q, i, j), mnn_fails="It reads past operands that must be broadcast.")
    net.check(net.Sum(a, net.Neg(a), a), net.Where(net.Less(a, b), a, 1.5))
    net.check(net.Mean(a, b), mnn_fails="The converter writes DIV, which has no kernel.")
    net.check(net.Cast(a, to=INT32), net.Cast(i, to=FLOAT), net.CastLike(a, i))
    net.check(net.Cast(i, to=BOOL), source_differs="The converter takes bool for int32, and drops the cast.")
    net.check(net.Cast(net.input(np.array([0, 1, 128, 255], np.uint8)), to=FLOAT))
    compare(runner, net)


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("channels", [1, 3, 4, 5])
def test_broadcasting_between_convolutions(runner, batch, channels):
    """The operands have the image layout, whose channels are padded."""
    net = OnnxGraph()
    full = (batch, channels, 3, 2)
    x = net.Conv(net.input(*full, low=1, high=2), net.values(channels, channels, 1, 1, low=0.2, high=0.4))
    for shape in [(), (1, 1, 1, 1), (1, channels, 1, 1), (1, 1, 3, 2), full]:
        other = net.input(*shape, low=1, high=2)
        kinds = [
            net.Add,
            net.Sub,
            net.Mul,
            net.Div,
            net.Pow,
            net.Min,
            net.Max,
            lambda a, b: net.Cast(net.Less(a, b), to=FLOAT),
        ]
        results = [kind(*operands) for kind in kinds for operands in [(x, other), (other, x)]]
        # Weights that differ keep one result's error from cancelling another's.
        total = net.Sum(*[net.Mul(result, 1 + index / 7) for index, result in enumerate(results)])
        net.check(net.Conv(total, net.values(2, channels, 1, 1)))
    compare(runner, net)


@pytest.mark.parametrize("constant", ["", "A", "B", "C", "BC"])
def test_gemm(runner, constant):
    net = OnnxGraph()
    rows, depth, columns = 3, 5, 4

    def operand(name, shape):
        return net.values(*shape) if name in constant else net.input(*shape)

    biases = [(), (columns,), (rows, 1), (1, columns), (rows, columns), None]
    for index, bias in enumerate(biases):
        flip_a, flip_b = index % 2, index // 2 % 2
        a = operand("A", (depth, rows) if flip_a else (rows, depth))
        b = operand("B", (columns, depth) if flip_b else (depth, columns))
        c = [] if bias is None else [operand("C", bias)]
        y = net.Gemm(a, b, *c, transA=flip_a, transB=flip_b, alpha=0.5 + index / 2, beta=1 - index / 4)
        lost = flip_a and "B" in constant
        note = "With a constant B, the converter reshapes A instead of transposing it." if lost else ""
        net.check(net.Transpose(y) if index % 3 == 0 else y, source_differs=note)
    compare(runner, net)


@pytest.mark.parametrize("bias", [(), (24,), (16, 1), (16, 24)])
def test_gemm_is_one_dispatch(runner, bias):
    net = OnnxGraph()
    net.check(net.Gemm(net.input(32, 16), net.input(24, 32), net.input(*bias), transA=1, transB=1, alpha=0.5, beta=2.0))
    model = compare(runner, net)
    (report,) = runner.json("bench", model, "--precision", "fp32", "--warmup", "0", "--duration", "0.01")
    assert report["dispatches"] == 1


def test_matrix_products(runner):
    net = OnnxGraph()
    for a, b in [
        ((2, 3, 4), (4, 5)),
        ((2, 1, 3, 4), (3, 4, 2)),
        ((3, 4), (2, 4, 1)),
        ((4,), (2, 4, 3)),
        ((2, 3, 4), (4,)),
    ]:
        net.check(net.MatMul(net.input(*a), net.input(*b)))
        if len(b) > 1:  # For a constant vector, the converter writes a Squeeze of the wrong axis.
            net.check(net.MatMul(net.input(*a), net.values(*b)))
    dot = net.Reshape(net.MatMul(net.input(4), net.input(4)), [1])  # It has that shape already in MNN.
    net.check(dot, mnn_fails="It crashes.")
    net.check(net.Einsum(net.input(2, 3, 4), net.input(2, 5, 4), equation="bik,bjk->bij"))
    compare(runner, net)


def attention(net, queries, keys, heads, size, mask):
    q, k, v = (net.input(1, length, heads, size) for length in (queries, keys, keys))
    scores = net.MatMul(net.Transpose(q, perm=[0, 2, 1, 3]), net.Transpose(k, perm=[0, 2, 3, 1]))
    weights = net.Softmax(net.Add(net.Div(scores, size**0.5), mask), axis=-1)
    mixed = net.MatMul(weights, net.Transpose(v, perm=[0, 2, 1, 3]))
    return net.Reshape(net.Transpose(mixed, perm=[0, 2, 1, 3]), [1, queries, heads * size])


@pytest.mark.parametrize("flags", [[], ["--transformerFuse"]], ids=["unfused", "fused"])
def test_attention(runner, flags):
    net = OnnxGraph()
    net.check(attention(net, 5, 5, 2, 8, net.input(1, 1, 5, 5)))
    net.check(attention(net, 6, 6, 3, 16, net.input(np.triu(np.full((1, 1, 6, 6), -1e4, np.float32), 1))))
    model = compare(runner, net, *flags)
    assert ("Attention" in runner("info", model, "--json").stdout) == bool(flags)


def test_normalisation(runner):
    net = OnnxGraph(opset=21)
    x, rows = net.input(2, 6, 3, 4, low=1, high=5), net.input(2, 3, 10)
    net.check(
        net.LayerNormalization(rows, net.values(10), net.values(10)), net.LayerNormalization(rows, net.values(10))
    )
    net.check(net.LayerNormalization(x, net.values(3, 4), net.values(3, 4), axis=2, epsilon=0.1))
    centred = net.Sub(rows, net.ReduceMean(rows, [-1]))
    spelled_out = net.Div(centred, net.Sqrt(net.Add(net.ReduceMean(net.Pow(centred, 2.0), [-1]), 1e-5)))
    net.check(net.Add(net.Mul(spelled_out, net.values(10)), net.values(10)))
    inverse_rms = net.Div(1.0, net.Sqrt(net.Add(net.ReduceMean(net.Pow(rows, 2.0), [-1]), 1e-6)))
    net.check(net.Mul(net.values(10), net.Mul(rows, inverse_rms)))
    net.check(net.InstanceNormalization(x, net.values(6), net.values(6)))
    net.check(net.InstanceNormalization(rows, net.values(3), net.values(3)))
    groups = net.InstanceNormalization(net.Reshape(x, [0, 2, -1]), [1.0, 1.0], [0.0, 0.0])
    net.check(net.Mul(net.Reshape(groups, net.Shape(x)), net.values(6, 1, 1)))
    for y, count in [(x, 6), (rows, 3), (net.input(4, 5), 5)]:
        net.check(net.BatchNormalization(y, *net.values(3, count), net.values(count, low=0.5)))
    net.check(net.LRN(x, size=3, alpha=0.5, beta=0.6, bias=2.0), net.LpNormalization(rows, axis=-1))
    for axis in range(4):
        net.check(net.Softmax(x, axis=axis))
    net.check(net.LogSoftmax(rows, axis=1))
    compare(runner, net)


def test_reductions(runner):
    net = OnnxGraph(opset=12)  # In later ones, the converter loses the axes of most compound reductions.
    x, counts = net.input(2, 3, 4, 5, low=0.5, high=1.5), net.input(net.integers(3, 4))
    kinds = ["Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSum", "LogSumExp"]
    for index, kind in enumerate(kinds):
        axes = [[1], [-1], [0, 2], [2, 3]][index % 4]
        net.check(getattr(net, f"Reduce{kind}")(x, axes=axes, keepdims=index // 2 % 2))
    net.check(net.ReduceSum(x, keepdims=0), net.ReduceMax(x), net.ReduceMean(x, axes=[1, 2, 3], keepdims=0))
    for kind in kinds[:5]:
        net.check(getattr(net, f"Reduce{kind}")(counts, axes=[1]))
    ties = net.input(np.floor(net.values(2, 6, 3) * 2))
    for axis, keep in itertools.product([0, 1, -1], [0, 1]):
        net.check((net.ArgMax if keep else net.ArgMin)(ties, axis=axis, keepdims=keep))
    net.check(net.ArgMax(net.Conv(x, net.values(6, 3, 1, 1)), axis=1, keepdims=0))
    net.check(*net.TopK(x, [2], outputs=2), *net.TopK(x, [3], axis=2, largest=0, outputs=2))
    for exclusive, reverse in itertools.product([0, 1], [0, 1]):
        net.check(net.CumSum(x, 1 + reverse, exclusive=exclusive, reverse=reverse))
    net.check(net.CumSum(counts, -1))
    compare(runner, net)


def test_short_time_fourier_transform(runner):
    net = OnnxGraph()
    net.check(net.STFT(net.input(2, 40, 1), 6, net.values(16)))
    net.check(net.STFT(net.input(1, 30, 2), 5, net.values(8), onesided=0))
    compare(runner, net)
