"""Weight-only quantisation, as MNN's converter writes it."""

import json

import numpy as np
import pytest

from scripts.mnn_tools import convert, to_json
from tests.graphs import MnnGraph, OnnxGraph, run_model
from tests.oracles import run_mnn


def network(zeros=0.0):
    """A layer for each kernel that reads weights. `zeros` of the weights are zero."""
    net = OnnxGraph()

    def weights(*shape):
        values = net.values(*shape, low=-0.7) / np.sqrt(np.prod(shape[1:]))
        return values * (net.values(*shape, low=0) >= zeros)

    x = net.Conv(net.input(1, 64, 4, 4), weights(128, 64, 3, 3), net.values(128), pads=[1] * 4)
    x = net.Conv(net.Relu(x), weights(128, 128, 1, 1), net.values(128))
    x = net.Conv(x, weights(128, 1, 3, 3), net.values(128), group=128)
    net.check(net.Gemm(net.Flatten(x), weights(10, 512), net.values(10), transB=1))
    return net


def quantisation_flags(bits, asymmetric, block):
    flags = ["--weightQuantBits", str(bits), f"--weightQuantAsymmetric={int(asymmetric)}"]
    return [*flags, "--weightQuantBlock", str(block)] if block else flags


def error_against_mnn(runner, net, model, *flags):
    (got,) = run_model(runner, model, net.inputs, "--precision", "fp32", *flags).values()
    (want,) = run_mnn(model, net.inputs, list(net.checks)).values()
    return np.linalg.norm(got - want) / np.linalg.norm(want)


@pytest.mark.parametrize("block", [0, 32, 64])
@pytest.mark.parametrize("asymmetric", [False, True])
@pytest.mark.parametrize("bits", range(2, 9))
def test_every_width_mode_and_block_size(runner, tmp_path, bits, asymmetric, block):
    net = network()
    model = net.convert(tmp_path, *quantisation_flags(bits, asymmetric, block))
    listing = runner("info", model, "--json").stdout
    assert (
        f"int{bits} {'asymmetric' if asymmetric else 'symmetric'}{f', blocks of {block}' if block else ''}" in listing
    )
    assert error_against_mnn(runner, net, model) < 1e-3


@pytest.mark.parametrize("bits", [3, 4, 8])
def test_low_memory_and_int8_activations(runner, tmp_path, bits):
    net = network()
    model = net.convert(tmp_path, *quantisation_flags(bits, True, 32))
    assert error_against_mnn(runner, net, model, "--low-memory") < 1e-3
    if bits != 3:
        assert 1e-5 < error_against_mnn(runner, net, model, "--low-memory", "--int8-activations") < 2e-2


@pytest.mark.parametrize(
    ("zeros", "flags", "encoding"),
    [
        (0, ["--fp16"], "fp16"),
        (0, [*quantisation_flags(4, True, 32), "--weightQuantScaleBit", "16"], "int4"),
        (0.95, quantisation_flags(8, False, 0), "int8"),
        (0.95, quantisation_flags(8, True, 0), "int8"),
        (0.95, [], "fp32"),
    ],
)
@pytest.mark.parametrize("external", [False, True])
def test_other_encodings_inside_and_beside_the_model(runner, tmp_path, zeros, flags, encoding, external):
    net = network(zeros)
    model = net.convert(tmp_path, *flags, *["--saveExternalData"] * external)
    assert model.with_suffix(".mnn.weight").exists() == external
    assert encoding in runner("info", model, "--json").stdout
    assert error_against_mnn(runner, net, model) < 1e-3


# Eight weights, as two output channels, in the encodings that today's converter doesn't write.
CODES = np.array([[0, -3, 0, 7], [7, 0, 0, -3]])
SCALES = np.array([[0.5], [0.25]])
SPARSE_STREAM = [
    2,
    2,
    0,
    4,
    0,
    4,
    0,
    0,
    0,
    2,
    0b01100111,
    2,
    -3,
    7,
    0b01100000,
]  # Steps 1, 2, 1, 3; choices 0, 1, 1, 0.
PLAIN = {"alpha": SCALES, "quantScale": 1.0}
OLD_ENCODINGS = {
    "sparse table": (PLAIN | {"type": 2, "buffer": SPARSE_STREAM}, CODES * SCALES),
    "partial table": (
        PLAIN | {"type": 1, "buffer": [1, 8, 0, 3, 7, -3, 0, 0b01000110, 0b10010100 - 256]},
        CODES * SCALES,
    ),
    "bytes": (PLAIN | {"type": 4, "buffer": CODES}, CODES * SCALES),
    "bytes with offsets": ({"type": 4, "buffer": CODES, "alpha": [-60.0, 0.5, -30.0, 0.25]}, (CODES + 8) * SCALES),
    "scaled activations": (
        PLAIN | {"type": 4, "buffer": CODES, "quantScale": 4.0, "has_scaleInt": True},
        CODES * SCALES * 4,
    ),
    "sparse floats": ({"index": [1, 3, 4, 7], "alpha": [-3.0, 7.0, 7.0, -3.0], "weightSize": 8}, CODES),
}


def coded_layer(net, x, fields):
    common = {"outputCount": 2, "inputCount": 4}
    return net.op("Convolution", x, table="Convolution2D", common=common, bias=[0.0, 0.0], quanParameter=fields)


def test_old_encodings(runner, tmp_path):
    net = MnnGraph()
    x = net.input(np.eye(4, dtype=np.float32).reshape(1, 4, 4, 1), layout="NC4HW4")
    net.check(*(coded_layer(net, x, fields) for fields, _ in OLD_ENCODINGS.values()))
    outputs = run_model(runner, net.convert(tmp_path), net.inputs, "--precision", "fp32")
    for (name, (_, weights)), got in zip(OLD_ENCODINGS.items(), outputs.values(), strict=True):
        np.testing.assert_allclose(got.reshape(2, 4), weights, atol=1e-6, err_msg=name)


@pytest.mark.parametrize(
    "damage",
    [
        lambda fields: {"buffer": fields["buffer"][:-1]},
        lambda fields: {"buffer": fields["buffer"][:3]},
        lambda fields: {"buffer": [9, *fields["buffer"][1:]]},
        lambda fields: {"buffer": [2, 1, 0, *fields["buffer"][3:]]},
        lambda fields: {"alpha": fields["alpha"][:-2]},
        lambda fields: {"alpha": []},
        lambda fields: {"alpha": [1e30] * len(fields["alpha"]), "quantScale": 1e30},
        lambda fields: {"type": 2},
        lambda fields: {"type": 4},
        lambda fields: {"type": 7},
        lambda fields: {"type": 0, "index": [1 << 30] * len(fields["alpha"]), "weightSize": 96},
    ],
)
def test_damaged_weights_name_their_layer(runner, tmp_path, damage):
    net = OnnxGraph()
    net.check(net.Conv(net.input(1, 16, 2, 2), net.values(6, 16, 1, 1)))
    text = to_json(net.convert(tmp_path, "--weightQuantBits", "4"), tmp_path / "text")
    model = json.loads(text.read_text())
    (layer,) = (op for op in model["oplists"] if op["type"] == "Convolution")
    layer["name"] = "victim"
    layer["main"]["quanParameter"] |= damage(layer["main"]["quanParameter"])
    text.write_text(json.dumps(model))
    np.savez(tmp_path / "inputs.npz", **net.inputs)
    assert (
        "'victim'" in runner(convert(text, tmp_path / "damaged.mnn", framework="JSON"), "inputs.npz", status=3).stderr
    )


def test_a_short_side_file_names_the_layer(runner, tmp_path):
    net = network()
    model = net.convert(tmp_path, "--weightQuantBits", "4", "--saveExternalData")
    side_file = model.with_suffix(".mnn.weight")
    side_file.write_bytes(side_file.read_bytes()[:1000])
    assert "Convolution '" in runner("info", model, status=3).stderr
