"""The ops that ONNX Runtime's optimiser writes, against ONNX Runtime."""

import numpy as np
import pytest

from tests.cli.operators.differential import compare_directly
from tests.graphs import OnnxGraph, difference, run_on_host

RUNTIME = {"domain": "com.microsoft"}
PADDED = np.array([[1, 1, 1], [1, 1, 0]], np.int32)


def test_activations_and_normalisation(runner):
    net = OnnxGraph()
    x, skip, vectors = net.input(2, 3, 8), net.input(2, 3, 8), [net.values(8) for _ in range(3)]
    projected = net.MatMul(x, net.values(8, 8))
    net.check(
        net.Gelu(x, **RUNTIME),
        net.QuickGelu(x, **RUNTIME),
        net.BiasGelu(projected, vectors[0], **RUNTIME),
        net.FastGelu(x, vectors[0], **RUNTIME),
        net.SimplifiedLayerNormalization(x, vectors[0], epsilon=0.1),
    )
    for op, parameters in (net.SkipLayerNormalization, vectors), (net.SkipSimplifiedLayerNormalization, vectors[:2]):
        y, _, _, total = op(projected, skip, *parameters, epsilon=0.1, outputs=4, **RUNTIME)
        net.nodes[-1].output[1:3] = ["", ""]
        net.check(y, total)
    tokens = [net.input(net.integers(2, 3, low=0, high=count)) for count in (9, 2)]
    tables = [net.values(rows, 8) for rows in (9, 5, 2)]
    net.check(*net.EmbedLayerNormalization(*tokens, *tables, *vectors[:2], net.input(PADDED), outputs=3, **RUNTIME))
    compare_directly(runner, net)


def test_products(runner):
    net = OnnxGraph()
    image, rows, stack = net.input(1, 3, 5, 5), net.input(4, 6), net.input(2, 3, 4)
    net.check(
        net.FusedConv(
            image, net.values(4, 3, 3, 3), net.values(4), activation="Clip", activation_params=[0.0, 0.5], **RUNTIME
        ),
        net.FusedGemm(rows, net.values(6, 5), net.values(5), activation="LeakyRelu", activation_alpha=0.2, **RUNTIME),
        net.FusedMatMul(stack, stack, transB=1, alpha=0.5, **RUNTIME),
        net.FusedMatMul(stack, net.values(5, 4), transB=1, **RUNTIME),
        net.FusedMatMul(stack, stack, transA=1, transBatchA=1, transBatchB=1, **RUNTIME),
    )
    compare_directly(runner, net)


def test_attention(runner):
    net = OnnxGraph()
    x, weights = net.input(2, 3, 8), [net.values(8, 24), net.values(24)]
    heads = {"num_heads": 2, **RUNTIME}
    for mask in (
        PADDED,
        np.array([3, 2], np.int32),
        np.array([3, 2, 1, 0], np.int32),
        np.tril(np.ones((2, 3, 3), np.int32)),
    ):
        net.check(net.Attention(x, *weights, net.input(mask), **heads))
    net.check(
        net.Attention(x, *weights, "", "", net.input(1, 2, 3, 3), scale=0.3, qkv_hidden_sizes=[6, 6, 12], **heads)
    )
    net.check(*net.Attention(x, *weights, "", net.input(2, 2, 2, 4, 4), unidirectional=1, outputs=2, **heads))

    codes = [net.input(net.integers(2, 3, 8, low=0, high=99).astype(np.uint8)), net.integers(8, 24).astype(np.int8)]
    scales = [np.float32(0.02), np.float32(0.1)]
    net.check(net.QAttention(*codes, weights[1], *scales, net.input(PADDED), np.uint8(50), np.int8(0), **heads))

    k, v, past = net.input(2, 3, 8), net.input(2, 3, 8), [net.input(2, 2, 4, 4), net.input(2, 2, 4, 4)]
    net.check(net.MultiHeadAttention(x, k, v, weights[1], net.input(PADDED), net.input(2, 2, 3, 3), **heads))
    net.check(net.MultiHeadAttention(x, *past, weights[1], **heads))
    net.check(*net.MultiHeadAttention(x, k, v, "", "", "", *past, unidirectional=1, outputs=3, **heads))
    compare_directly(runner, net)


def test_rotary_embedding(runner):
    net = OnnxGraph()
    x, tables = net.input(2, 3, 16), [net.values(9, 4), net.values(9, 4)]
    positions = net.input(np.array([[0, 1, 2], [5, 7, 8]]))
    net.check(
        net.RotaryEmbedding(x, positions, *tables, **RUNTIME),
        net.RotaryEmbedding(x, net.input(np.array([4])), *tables, interleaved=1, **RUNTIME),
        net.RotaryEmbedding(x, positions, *tables, num_heads=1, rotary_embedding_dim=8, **RUNTIME),
    )
    compare_directly(runner, net)


@pytest.mark.parametrize(
    ("fresh", "held", "last", "settings"),
    [
        (3, 0, [2, 2], {}),
        (1, 4, [4, 2], {"do_rotary": 1}),
        (2, 3, [4], {"local_window_size": 2, "softcap": 0.5, "do_rotary": 1, "rotary_interleaved": 1}),
        (1, 8, [3], {}),
        (2, 3, [4], {"smooth_softmax": 1}),
    ],
    ids=["prompt", "uneven samples", "further tokens", "buffer with room", "sinks"],
)
def test_group_query_attention(runner, fresh, held, last, settings):
    net = OnnxGraph()
    batch = len(last)
    past = [net.input(batch, 2, held, 16), net.input(batch, 2, held, 16)]
    lengths = [net.input(np.array(last, np.int32)), np.int32(max(last) + 1)]
    tables = [net.values(9, 8), net.values(9, 8)] if "do_rotary" in settings else []
    extra = [[], ["", "", "", "", net.values(4)]] if "smooth_softmax" in settings else [tables]
    for given in [net.input(batch, fresh, width) for width in (64, 32, 32)], [net.input(batch, fresh, 128), "", ""]:
        heads = {"num_heads": 4, "kv_num_heads": 2, "outputs": 3, **RUNTIME}
        for further in extra:
            net.check(*net.GroupQueryAttention(*given, *past, *lengths, *further, **heads, **settings))
    compare_directly(runner, net)


def test_ops_of_optimised_diffusion_models(runner):
    """ONNX Runtime has these only for GPUs, so each is compared with the ops that it stands for."""
    net, pairs = OnnxGraph(21), []
    packed, image, skip = net.values(2, 3, 2, 3, 4), net.input(2, 3, 5, 4), net.values(2, 4)
    q, k, v = (net.input(packed[:, :, :, part].reshape(2, 3, 8)) for part in range(3))
    for given in [net.input(packed)], [q, net.input(packed[:, :, :, 1:])]:
        pairs.append([net.MultiHeadAttention(*inputs, num_heads=2, **RUNTIME) for inputs in (given, [q, k, v])])

    gamma, beta, bias = (net.values(4) for _ in range(3))
    total = net.Add(image, skip.reshape(2, 1, 1, 4) + bias)
    unit = net.GroupNormalization(net.Transpose(total, perm=[0, 3, 1, 2]), gamma, beta, num_groups=2)
    y = net.Transpose(net.Mul(unit, net.Sigmoid(unit)), perm=[0, 2, 3, 1])
    fused = net.SkipGroupNorm(image, gamma, beta, skip, bias, groups=2, activation=1, outputs=2, **RUNTIME)
    pairs += zip(fused, [y, total], strict=True)

    filters = net.values(6, 3, 2, 4)
    plain = net.Conv(net.Transpose(image, perm=[0, 3, 1, 2]), filters.transpose(0, 3, 1, 2), pads=[1, 0, 1, 1])
    pairs.append([net.NhwcConv(image, filters, pads=[1, 0, 1, 1], **RUNTIME), net.Transpose(plain, perm=[0, 2, 3, 1])])
    values, gates = net.Split(net.Add(image, bias), axis=-1, num_outputs=2, outputs=2)
    pairs.append([net.BiasSplitGelu(image, bias, **RUNTIME), net.Mul(values, net.Gelu(gates))])

    net.check(*(name for pair in pairs for name in pair))
    got = run_on_host(runner, net.save(runner.folder / "model.onnx"), net.inputs)
    for fused, plain in pairs:
        assert difference(got[fused], got[plain]) is None, net.labels[fused]
