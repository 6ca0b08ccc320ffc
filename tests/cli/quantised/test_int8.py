"""Fully quantised models: annotated graphs, ONNX's dynamic quantisation, and explicit int8 and uint8 ops."""

import json

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from onnxruntime import quantization
from PIL import Image

from scripts import mnn_tools
from tests.graphs import MnnGraph, OnnxGraph, run_model
from tests.oracles import run_mnn, run_onnx

SIZE = 12


def network():
    net = OnnxGraph()

    def conv(x, outputs, inputs, size, **attributes):
        weights = net.values(outputs, inputs, size, size) * 2 / np.sqrt(inputs * size * size)
        return net.Conv(x, weights, net.values(outputs) / 4, pads=[size // 2] * 4, **attributes)

    x = net.MaxPool(
        net.Relu(conv(net.input(1, 3, SIZE, SIZE), 16, 3, 3)),
        kernel_shape=[2, 2],
        strides=[2, 2],
    )
    x = net.Add(x, conv(conv(x, 16, 1, 3, group=16), 16, 16, 1))
    x = net.Concat(net.Mul(x, net.Sigmoid(x)), conv(x, 8, 16, 1), axis=1)
    x = net.AveragePool(x, kernel_shape=[3, 3], strides=[3, 3])
    net.check(conv(x, 10, 24, 1))
    return net


def relative_error(got, want):
    return np.linalg.norm(got - want) / np.linalg.norm(want)


def cut_apart(text, values):
    """Gives each op inputs of its own, so that no op sees another's rounding. Returns their values."""
    names, inputs = text["tensorName"], {}
    facts = {fact["index"]: fact for fact in text["extraTensorDescribe"] if "quantInfo" in fact}
    sources = []
    ops = [op for op in text["oplists"] if op["type"] not in ("Input", "ConvertTensor")]
    for op in ops:
        for position, tensor in enumerate(op["inputIndexes"]):
            name, index = f"in{len(names)}", len(names)
            inputs[name] = values[names[tensor]]
            shape = {"dims": inputs[name].shape, "dtype": "DT_FLOAT", "dformat": "NC4HW4"}
            sources.append(
                {"type": "Input", "name": name, "outputIndexes": [index], "main_type": "Input", "main": shape}
            )
            if tensor in facts:
                text["extraTensorDescribe"].append(facts[tensor] | {"index": index})
            names.append(name)
            op["inputIndexes"][position] = index
    text["oplists"] = sources + ops
    text["outputName"] = [f"out{op['outputIndexes'][0]}" for op in ops]  # The quantiser gives some tensors one name.
    for op, name in zip(ops, text["outputName"], strict=True):
        names[op["outputIndexes"][0]] = name
    return inputs


@pytest.mark.parametrize("method", ["KL", "EMA"])
def test_offline_quantiser_op_by_op(runner, tmp_path, method):
    net = network()
    (tmp_path / "pictures").mkdir()
    for index in range(4):
        Image.fromarray(net.integers(SIZE, SIZE, 3, low=0, high=256).astype(np.uint8)).save(
            tmp_path / f"pictures/{index}.png"
        )
    settings = mnn_tools.picture_settings(tmp_path / "pictures", SIZE, 128, 1 / 128, method)
    model = mnn_tools.quantise(net.convert(tmp_path), tmp_path / "int8.mnn", settings)
    text = json.loads(mnn_tools.to_json(model, tmp_path / "text").read_text())
    computed = {text["tensorName"][op["outputIndexes"][0]] for op in text["oplists"] if op["type"] != "Input"}
    values = net.inputs | run_mnn(model, net.inputs, sorted(computed))

    (name,) = net.checks
    assert (
        relative_error(run_model(runner, model, net.inputs)[name], run_onnx(tmp_path / "model.onnx", net.inputs)[name])
        < 0.1
    )
    (report,) = runner.json("bench", model, "--profile", "--warmup", "0", "--duration", "0.01")
    assert sum(row["kernel"].startswith("product_int8") for row in report["profile"]) >= 4

    runner("check", model)

    inputs = cut_apart(text, values)
    (tmp_path / "text").write_text(json.dumps(text))
    apart = mnn_tools.convert(tmp_path / "text", tmp_path / "apart.mnn", framework="JSON")
    got, want = run_model(runner, apart, inputs, "--precision", "fp32"), run_mnn(apart, inputs, text["outputName"])
    # On x86, MNN's int8 max pool is wrong wherever a window holds codes of both signs.
    (pool,) = (op for op in text["oplists"] if op["type"] == "Pooling" and op["main"]["type"] == "MAXPOOL")
    pooled, source = (text["tensorName"][pool[side][0]] for side in ("outputIndexes", "inputIndexes"))
    want[pooled] = windows(inputs[source], 2, 2, (0, 0)).max(axis=(4, 5))
    facts = text["extraTensorDescribe"]
    steps = {text["tensorName"][fact["index"]]: fact["quantInfo"]["scale"] for fact in facts if "quantInfo" in fact}
    widest = max(steps.values())
    assert len(got) >= 10
    for name, tensor in got.items():
        assert np.abs(tensor - want[name]).max() <= 1.01 * steps.get(name, widest), name


@pytest.mark.parametrize(
    "flags", [[], ["--fp16"], ["--weightQuantBits", "8"], ["--weightQuantBits", "4"]], ids=" ".join
)
def test_the_same_network_with_float_activations(runner, tmp_path, flags):
    net = network()
    model, (name,) = net.convert(tmp_path, *flags), net.checks
    got = run_model(runner, model, net.inputs, "--precision", "fp32")[name]
    assert relative_error(got, run_mnn(model, net.inputs, [name])[name]) < 1e-3


def test_a_fault_in_a_quantised_op_names_it(runner, tmp_path):
    net = MnnGraph()
    net.check(y := net.op("FloatToInt8", net.input(1, 2, 3, 3), table="QuantizedFloatParam"))
    assert f"FloatToInt8 '{y}': its scales are missing" in runner("info", net.convert(tmp_path), status=3).stderr


def test_sizes_in_an_annotated_graph_are_not_rounded(runner, tmp_path):
    net = MnnGraph()
    x = net.input(net.integers(1, 2, 3, 3).astype(np.float32) / 100, layout="NC4HW4")
    factors = net.op("BinaryOp", np.float32([1, 1, 1, 1]), np.float32([0, 0, 2, 2]), table="BinaryOp", opType="ADD")
    net.check(net.op("Interp", x, factors, table="Interp", resizeType=1))
    annotation = {"scale": 0.01, "type": "DT_INT8"}
    net.fields["extraTensorDescribe"] = [{"index": index, "quantInfo": annotation} for index in range(len(net.tensors))]
    (got,) = run_model(runner, net.convert(tmp_path), net.inputs, "--precision", "fp32").values()
    np.testing.assert_allclose(got, net.inputs[x].repeat(3, axis=2).repeat(3, axis=3), atol=1e-6)


def test_check_holds_each_int8_layer_to_a_step(runner, tmp_path):
    """The int8 layers add little to one output, and nothing to the other."""
    net, source = OnnxGraph(), tmp_path / "mixed.onnx"
    x = net.input(1, 6, 32, low=-0.5)
    branch = net.Tanh(net.MatMul(net.Tanh(net.MatMul(x, net.values(32, 32))), net.values(32, 32)))
    net.check(net.Add(x, net.Mul(branch, np.float32(0.01))), plain := net.Exp(x))
    floats = onnx.load(net.save(source))
    for output in floats.graph.output:
        output.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    quantization.quantize_dynamic(floats, source)
    model = mnn_tools.convert(source, tmp_path / "mixed.mnn")

    (verdict,) = runner.json("check", model)
    assert "within a step" in verdict["checks"][-1]["detail"]
    layers = runner.json("info", model)[0]["layers"]
    victim = next(layer["name"] for layer in layers if layer["type"] == "ConvInt8")
    (verdict,) = runner.json("check", model, env={"RUNNER_OVERRIDES": f"corrupt={victim}"}, status=1)
    assert [check["name"] for check in verdict["checks"] if not check["passed"]] == ["int8 layers"]

    np.save(tmp_path / "x.npy", net.inputs[x])
    np.save(tmp_path / "off.npy", 1.1 * np.exp(net.inputs[x]))
    runner("check", model, "x.npy", "--tensor", plain, "--expect", "off.npy", status=1)


def test_onnx_dynamic_quantisation(runner, tmp_path):
    net, source = OnnxGraph(), tmp_path / "dynamic.onnx"
    net.check(net.Add(net.MatMul(net.input(1, 6, 32, low=-0.5), net.values(32, 20)), net.values(20)))
    floats = onnx.load(net.save(source))
    floats.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT  # The quantiser wants to know.
    quantization.quantize_dynamic(floats, source)
    model = mnn_tools.convert(source, tmp_path / "dynamic.mnn")
    assert "ConvInt8" in runner("info", model).stdout
    (got,) = run_model(runner, model, net.inputs).values()
    # Not ONNX Runtime: on x86 processors without VNNI, its sums of byte products saturate.
    (want,) = ReferenceEvaluator(str(source)).run(None, net.inputs)
    assert relative_error(got, want) < 5e-3


# MNN 3.6 no longer runs the ops below, or only some of them, so the reference is their definition in NumPy.


def nearest(x, low, high):
    return np.clip(np.trunc(x + np.copysign(0.5, x)), low, high)


def windows(x, size, stride, pad, value=0):
    """Of an N,C,H,W array, as N,C,H,W,y,x."""
    padded = np.pad(x.astype(float), [(0, 0), (0, 0), pad, pad], constant_values=value)
    return np.lib.stride_tricks.sliding_window_view(padded, (size, size), axis=(2, 3))[:, :, ::stride, ::stride]


def assert_within_one_step(runner, net, model, expected):
    """Ties may round either way, and nothing else may differ."""
    for name, got in run_model(runner, model, net.inputs).items():
        assert got.shape == expected[name].shape, net.labels[name]
        off = np.abs(got.astype(float) - expected[name])
        assert off.max() <= 1, net.labels[name]
        assert off.mean() < 0.02, net.labels[name]


def test_explicit_int8_ops(runner, tmp_path):
    net, expected = MnnGraph(), {}
    real = net.values(2, 6, 5, 5)
    scales = net.values(6, low=60, high=160)
    table = "QuantizedFloatParam"
    x = net.op("FloatToInt8", net.input(real, layout="NC4HW4"), table=table, tensorScale=scales, zeroPoint=3)
    codes = nearest(real * scales[:, None, None] + 3, -128, 127)

    def expect(tensor, values):
        name = net.op("Int8ToFloat", tensor, table=table, tensorScale=[1.0], zeroPoint=-2)
        net.labels[name] = net.labels[tensor]
        net.check(name)
        expected[name] = values + 2

    expect(x, codes)
    for kind, groups, rule in (("ConvInt8", 1, "nchwij,ocij->nohw"), ("DepthwiseConvInt8", 6, "nohwij,ocij->nohw")):
        weights = net.integers(6, 6 // groups, 3, 3, low=-128, high=128)
        bias, factors = net.integers(6, 1, 1, low=-9000, high=9000), net.values(6, 1, 1, low=1e-3, high=3e-3)
        common = {
            "kernelX": 3,
            "kernelY": 3,
            "padX": 1,
            "padY": 1,
            "outputCount": 6,
            "group": groups,
            "relu": groups > 1,
        }
        integers = {"weight": weights, "bias": bias, "scale": factors, "zeroPoint": 3}
        sums = np.einsum(rule, windows(codes, 3, 1, (1, 1), 3), weights)
        y = net.op(kind, x, table="Convolution2D", common=common, symmetricQuan=integers)
        expect(y, nearest((sums + bias) * factors, 0 if groups > 1 else -128, 127))

    first, second = net.values(6, 1, 1, low=0.2), net.values(6, 1, 1, low=0.2)
    quanta = {
        "inputQuan0": {"tensorScale": first},
        "inputQuan1": {"tensorScale": second},
        "outputQuan": {"tensorScale": [0.9]},
    }
    total = net.op("EltwiseInt8", x, x, table="EltwiseInt8", type="SUM", **quanta)
    expect(total, np.trunc(np.clip(codes * (first + second) * 0.9, -127, 127)))

    for kind, reduce in (("MAXPOOL", np.nanmax), ("AVEPOOL", np.nanmean)):
        window = {"kernelX": 3, "kernelY": 3, "strideX": 2, "strideY": 2, "padX": 1, "padY": 1}
        pooled = reduce(windows(codes, 3, 2, (1, 1), np.nan), axis=(4, 5))
        expect(net.op("GridSample", x, table="Pool", type=kind, **window), np.floor(pooled))

    # PoolInt8 has left MNN's schema, so the file is written with another op's number in its place.
    model, grid_sample, pool_int8 = net.convert(tmp_path), np.int32(604).tobytes(), np.int32(516).tobytes()
    assert model.read_bytes().count(grid_sample) == 2
    model.write_bytes(model.read_bytes().replace(grid_sample, pool_int8))
    assert_within_one_step(runner, net, model, expected)


def test_tflite_uint8_ops(runner, tmp_path):
    net, expected = MnnGraph(), {}
    codes = net.integers(2, 6, 6, 5, low=0, high=256).astype(np.uint8)
    x, planes = net.input(codes, layout="NHWC"), codes.transpose(0, 3, 1, 2).astype(float)
    source, target = {"scale": 0.02, "zeroPoint": 110}, {"scale": 0.031, "zeroPoint": 40}
    real = (codes - 110.0) * 0.02

    def expect(kind, values, *operands, table=None, **parameters):
        name = net.op(kind, *(operands or [x]), table=table or kind, **parameters)
        net.check(name)
        expected[name] = values

    for kind, groups, outputs in (
        ("TfQuantizedConv2D", 1, 7),
        ("QuantizedDepthwiseConv2D", 5, 5),
        ("DepthwiseConvInt8", 5, 10),
    ):
        weights, bias = (
            net.integers(3, 3, 5 // groups, outputs, low=0, high=256),
            net.integers(outputs, low=0, high=9000),
        )
        patches = windows(planes - 110, 3, 2, (0, 1))
        if groups == 1:
            sums = np.einsum("nchwij,ijco->nhwo", patches, weights - 141)
        else:
            sums = np.einsum("nohwij,ijco->nhwo", patches.repeat(outputs // 5, axis=1), weights - 141)
        common = {"kernelX": 3, "kernelY": 3, "strideX": 2, "strideY": 2, "padMode": "SAME", "outputCount": outputs}
        expect(
            kind,
            nearest((sums + bias) * 0.02 * 0.007 / 0.031 + 40, 40, 40 + round(6 / 0.031)),
            table="TfQuantizedConv2D",
            common=common | {"group": groups},
            weight=weights,
            bias=bias,
            activationType="kTfLiteActRelu6",
            inputQuantizedParam=source,
            filterQuantizedParam={"scale": 0.007, "zeroPoint": 141},
            outputQuantizedParam=target,
        )

    grids = {"input1QuantizedParam": source, "input2QuantizedParam": target, "outputQuantizedParam": target}
    expect("QuantizedAdd", nearest(real / 0.031 + codes, 0, 255), x, x, **grids)
    window = {"kernelX": 2, "kernelY": 2, "strideX": 2, "strideY": 2, "padType": "VALID", "outputActivationMax": 200}
    for kind, reduce in (("QuantizedAvgPool", np.mean), ("QuantizedMaxPool", np.max)):
        expect(
            kind, nearest(reduce(windows(planes, 2, 2, (0, 0)), axis=(4, 5)), 0, 200).transpose(0, 2, 3, 1), **window
        )
    parts = {"inputScale": [0.02, 0.031], "inputZeroPoint": [110, 40], "outputQuantizedParam": target}
    expect("QuantizedConcat", np.concatenate([nearest(real / 0.031 + 40, 0, 255), codes], 3), x, x, axis=3, **parts)
    expect("QuantizedReshape", codes.reshape(2, 180), dims=[2, -1])
    expect("QuantizedLogistic", nearest(256 / (1 + np.exp(-real)), 0, 255), inputQuantizedParam=source)
    powers = np.exp(real * 1.5)
    expect("QuantizedSoftmax", nearest(256 * powers / powers.sum(3, keepdims=True), 0, 255), beta=1.5, inputScale=0.02)
    expect("Dequantize", (codes - 40.0) * 8, modelFormat="TFLITE", inputQuantizedParam={"scale": 8.0, "zeroPoint": 40})
    for mode, values in (
        ("MIN_COMBINED", codes * 4.0 - 21),
        ("MIN_FIRST", codes * 4.0 - 20),
        ("SCALED", codes / 255 * 999),
    ):
        expect("Dequantize", values, x, np.float32([-21]), np.float32([999]), mode=mode, type="DT_QUINT8")
    assert_within_one_step(runner, net, net.convert(tmp_path), expected)
