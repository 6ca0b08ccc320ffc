"""Quantised .onnx files, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from tests.cli.operators.differential import compare_directly
from tests.graphs import OnnxGraph

RUNTIME = {"domain": "com.microsoft"}


def codes(net, dtype, *shape):
    """They leave room in 16 bits for ONNX Runtime's sums of two products."""
    low = -60 if dtype == np.int8 else 0
    return net.integers(*shape, low=low, high=low + 120).astype(dtype)


def grid(net, dtype, count=None, scale=0.02):
    shape = [] if count is None else [count]
    return net.values(*shape, low=scale, high=2 * scale), codes(net, dtype, *shape)


def int4(net, values):
    name = f"c{len(net.constants)}"
    net.constants.append(
        numpy_helper.from_array(values.astype(helper.tensor_dtype_to_np_dtype(TensorProto.INT4)), name)
    )
    return name


def qdq_layers(dtype):
    net = OnnxGraph(21)

    def rounded(*shape):
        own = grid(net, dtype)
        return net.DequantizeLinear(net.QuantizeLinear(net.input(*shape), *own), *own)

    def weights(*shape, axis=None):
        own = grid(net, dtype, None if axis is None else shape[axis])
        return net.DequantizeLinear(codes(net, dtype, *shape), *own, axis=axis or 0)

    image, rows = rounded(2, 4, 6, 5), rounded(3, 32)
    bias = net.DequantizeLinear(net.integers(6), np.float32(0.01))
    net.check(
        net.Conv(image, weights(6, 4, 3, 3, axis=0), bias, pads=[1, 0, 1, 2]),
        net.Conv(image, weights(4, 1, 3, 3), group=4, pads=[1, 1, 1, 1]),
        net.ConvTranspose(image, weights(4, 6, 2, 2, axis=1), strides=[2, 2]),
        net.MatMul(rows, weights(32, 6, axis=1)),
        net.MatMul(rows, weights(32, 32, axis=0)),
        net.Gemm(rows, weights(6, 32, axis=0), bias, transB=1),
        net.MatMul(net.input(3, 32), weights(32, 6, axis=1)),
        net.Gather(weights(9, 4), net.input(np.array([8, -2, 0]))),
    )
    blocks = [
        int4(net, net.integers(32, 6, low=-8, high=8)),
        net.values(2, 6),
        int4(net, net.integers(2, 6, low=-2, high=3)),
    ]
    net.check(net.MatMul(rows, net.DequantizeLinear(*blocks, axis=0, block_size=16)))
    return net


@pytest.mark.parametrize(("dtype", "on_device"), [(np.int8, False), (np.uint8, True)])
def test_dequantised_operands(runner, dtype, on_device):
    compare_directly(runner, qdq_layers(dtype), on_device=on_device)


def test_dynamic_quantisation(runner):
    net = OnnxGraph()
    x = net.input(2, 3, 16)
    rows, scale, zero = net.DynamicQuantizeLinear(x, outputs=3)
    image, _, image_zero = net.DynamicQuantizeLinear(net.input(1, 4, 5, 6), outputs=3)
    for dtype in np.int8, np.uint8:
        weights, (scales, zeros) = codes(net, dtype, 16, 5), grid(net, dtype, 5)
        net.check(
            net.MatMulInteger(rows, weights, zero, zeros),
            net.MatMulInteger(rows, net.input(codes(net, dtype, 2, 16, 5)), zero),
            net.DynamicQuantizeMatMul(x, weights, scales, zeros, net.values(5), **RUNTIME),
            net.MatMulIntegerToFloat(rows, weights, scale, scales, zero, zeros, net.values(5), **RUNTIME),
        )
    filters = codes(net, np.uint8, 6, 2, 3, 3)
    net.check(net.ConvInteger(image, filters, image_zero, np.uint8(7), group=2, pads=[1, 2, 0, 1], strides=[2, 1]))
    compare_directly(runner, net)


def test_ops_between_codes(runner):
    net = OnnxGraph()

    def tensor(*shape):
        return net.input(codes(net, np.uint8, *shape)), *grid(net, np.uint8)

    def weights(*shape, outputs):
        return codes(net, np.int8, *shape), net.values(outputs, low=0.001, high=0.002), np.zeros(outputs, np.int8)

    image, other, rows, result = tensor(1, 4, 6, 6), tensor(1, 4, 6, 6), tensor(3, 8), grid(net, np.uint8, scale=0.03)
    outputs = [
        net.QLinearConv(*image, *weights(5, 4, 3, 3, outputs=5), *result, net.integers(5) * 999, pads=[1] * 4),
        net.QLinearMatMul(*rows, *weights(8, 5, outputs=5), *result),
        net.QGemm(*rows, *weights(5, 8, outputs=5), net.integers(5) * 999, *result, transB=1, alpha=0.5, **RUNTIME),
        net.QLinearAdd(*image, *other, *result, **RUNTIME),
        net.QLinearMul(*image, *other, *result, **RUNTIME),
        net.QLinearSigmoid(*image, *result, **RUNTIME),
        net.QLinearLeakyRelu(*image, *result, alpha=0.3, **RUNTIME),
        net.QLinearSoftmax(*rows, np.float32(1 / 256), np.uint8(0), axis=-1, opset=13, **RUNTIME),
        net.QLinearAveragePool(*image, *result, kernel_shape=[3, 3], **RUNTIME),
        net.QLinearGlobalAveragePool(*image, *result, channels_last=1, **RUNTIME),
        net.QLinearConcat(*result, *image, *other, axis=1, **RUNTIME),
        net.QLinearWhere(net.input(net.values(1, 4, 6, 6) > 0), *image, *other, *result, **RUNTIME),
    ]
    net.check(*outputs)
    compare_directly(runner, net)


@pytest.mark.parametrize(("bits", "on_device"), [(2, False), (4, True), (8, False)])
def test_weights_in_blocks(runner, bits, on_device):
    net = OnnxGraph()

    def packed(*shape):
        return net.integers(*shape, low=0, high=256).astype(np.uint8)

    x, settings = net.input(1, 2, 40), {"K": 40, "N": 6, "bits": bits, "block_size": 16, **RUNTIME}
    weights = [packed(6, 3, 2 * bits), net.values(6 * 3) / 2**bits]
    zeros = packed(6 * -(-3 * bits // 8))
    net.check(
        net.MatMulNBits(x, *weights, **settings), net.MatMulNBits(x, *weights, zeros, "", net.values(6), **settings)
    )
    if bits == 4:
        net.check(net.MatMulNBits(x, *weights, net.values(6 * 3, low=6, high=9), **settings))
    if bits >= 4:
        table = [packed(7, 4 * bits), net.input(np.array([[6, 0, -3]])), net.values(7, 2)]
        for zeros in [], [packed(7, bits // 4)]:
            net.check(net.GatherBlockQuantized(*table, *zeros, bits=bits, block_size=16, **RUNTIME))
    compare_directly(runner, net, on_device=on_device)


def test_weights_of_bitsandbytes(runner):
    net = OnnxGraph()
    x, weights = (
        net.input(2, 3, 24),
        [np.arange(0, 240, 4, dtype=np.uint8) + np.arange(60, dtype=np.uint8) % 4, net.values(8)],
    )
    net.check(*(net.MatMulBnb4(x, *weights, K=24, N=5, block_size=16, quant_type=kind, **RUNTIME) for kind in (0, 1)))
    compare_directly(runner, net)


def test_layers_whose_activations_stay_floats(runner):
    """ONNX Runtime rounds this LSTM's inputs and state to 8 bits, by up to 1/255 each."""
    net = OnnxGraph()
    weights = [codes(net, np.int8, 2, 4, 12), codes(net, np.int8, 2, 3, 12)]
    grids = [net.values(2, low=0.002, high=0.004), np.zeros(2, np.int8)] * 2
    settings = {"hidden_size": 3, "direction": "bidirectional", "outputs": 3, **RUNTIME}
    net.check(*net.DynamicQuantizeLSTM(net.input(5, 1, 4), *weights, net.values(2, 24), *[""] * 4, *grids, **settings))
    compare_directly(runner, net, tolerance=1 / 255)
