"""Files that are damaged, foreign, incomplete or past a limit, and the ways in which weights can be stored."""

import numpy as np
import pytest

from tests.graphs import BOOL, FLOAT, INT64, MnnGraph, OnnxGraph, difference, run_model, self_calling_graph
from tests.oracles import run_onnx


def weighted_network():
    net = OnnxGraph()
    y = net.Conv(net.input(1, 4, 6, 6), net.values(32, 4, 3, 3), net.values(32), pads=[1] * 4)
    y = net.BatchNormalization(net.Sigmoid(y), *net.values(3, 32), net.values(32, low=0.5))
    y = net.Transpose(net.Add(y, net.values(32, 6, 6)), perm=[0, 2, 3, 1])
    net.check(net.LayerNormalization(y, net.values(32), net.values(32)))
    return net


def refusal(runner, net, status=3):
    model = net.convert(runner.folder)
    np.savez(runner.folder / "inputs.npz", **net.inputs)
    return runner(model, "inputs.npz", status=status).stderr


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "Git LFS pointer"),
        (b"\n\n<!DOCTYPE html>\n<html><body>Not found</body></html>", "HTML"),
        (b"404: Not Found", "text file"),
        (b"\x1c\0\0\0TFL3" + bytes(40), "TFLite"),
        (b"PK\3\4" + bytes(40), "zip"),
        (bytes(64), "not an MNN model"),
        (bytes(range(200, 256)), "not an MNN model"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files(runner, content, cause):
    (runner.folder / "model.mnn").write_bytes(content)
    message = runner("info", "model.mnn", status=3).stderr
    assert "model.mnn" in message and cause in message


def test_missing_and_truncated_models(runner):
    assert "No such file" in runner("info", "model.mnn", status=3).stderr
    assert "folder" in runner("info", ".", status=3).stderr
    whole = weighted_network().convert(runner.folder).read_bytes()
    for size in [3, 40, len(whole) // 2, len(whole) - 8]:
        (runner.folder / "cut.mnn").write_bytes(whole[:size])
        assert "truncated" in runner("info", "cut.mnn", status=3).stderr


@pytest.mark.parametrize("flags", [["--fp16"], ["--saveExternalData"], ["--saveExternalData", "--fp16"]], ids=" ".join)
def test_weight_storage(runner, flags):
    net = weighted_network()
    got = run_model(runner, net.convert(runner.folder, *flags), net.inputs, "--precision", "fp32")
    for name, want in run_onnx(runner.folder / "model.onnx", net.inputs).items():
        assert difference(got[name], want, 2e-3 if "--fp16" in flags else 1e-4) is None


def test_short_and_missing_weight_files(runner):
    model = weighted_network().convert(runner.folder, "--saveExternalData")
    weights = runner.folder / "model.mnn.weight"
    weights.write_bytes(weights.read_bytes()[:-1])
    assert "model.mnn.weight is too short" in runner("info", model, status=3).stderr
    weights.unlink()
    assert "model.mnn.weight: can't be read" in runner("info", model, status=3).stderr


@pytest.mark.parametrize("name", ["inside.bin", "../outside.bin", "link.bin", "{folder}/outside.bin"])
def test_named_weight_files_stay_in_the_folder(runner, name):
    folder = runner.folder / "model"
    folder.mkdir()
    for path in [folder / "inside.bin", runner.folder / "outside.bin"]:
        np.array([0, 2, 3], np.float32).tofile(path)
    (folder / "link.bin").symlink_to(runner.folder / "outside.bin")
    net = MnnGraph()
    x = net.input(np.ones((1, 2), np.float32))
    named = {"externalPath": name.format(folder=runner.folder)}
    net.check(y := net.op("Scale", x, table="Scale", channels=2, external=[4, 8], op_fields=named))
    model = net.convert(folder)
    if name == "inside.bin":
        assert run_model(runner, model, net.inputs)[y].tolist() == [[2, 3]]
    else:
        assert "outside the model's folder" in runner("info", model, status=3).stderr


def test_weightless_model(runner):
    net = MnnGraph()
    geometry = {"inputCount": 3, "outputCount": 4, "kernelX": 3, "kernelY": 3}
    y = net.op("Convolution", net.input(1, 3, 8, 8, layout="NC4HW4"), table="Convolution2D", common=geometry)
    net.check(net.op("Scale", y, table="Scale", channels=4))
    model = net.convert(runner.folder)
    np.savez(runner.folder / "inputs.npz", **net.inputs)
    assert "--random-weights" in runner(model, "inputs.npz", status=3).stderr
    timed = runner("bench", model, "--random-weights", "--warmup", "0", "--duration", "0.05")
    assert "random" in timed.stdout + timed.stderr


def test_unsupported_ops_are_listed_together(runner):
    net = MnnGraph()
    x = net.input(2, 2)
    net.check(net.op("Svd", x), net.op("Svd", x), net.op("Extra", x, table="Extra", type="Mystery"))
    net.check(net.op("Interp", x, table="Interp", resizeType=2, ctm="TensorflowCropAndResize"))
    message = refusal(runner, net, status=4)
    assert all(part in message for part in ["Svd: 't1' and 1 more", "Extra (Mystery)", "Interp (tf_crop_and_resize)"])


def test_undeclared_outputs(runner):
    net = MnnGraph()
    x = net.input(np.array([-1, 2], np.float32))
    first, inner = net.op("ReLU6", x), net.op("UnaryOp", x, table="UnaryOp", opType="NEG")
    last = net.op("ReLU6", inner)
    got = run_model(runner, net.convert(runner.folder), net.inputs)
    assert [(name, values.tolist()) for name, values in got.items()] == [(first, [0, 2]), (last, [1, 0])]


def test_declared_outputs_that_no_op_writes(runner):
    net = MnnGraph()
    net.check(y := net.op("ReLU6", net.input(np.array([-1, 2], np.float32))), "unwritten", "unknown")
    net.tensors.append("unwritten")
    model = net.convert(runner.folder)
    assert {name: x.tolist() for name, x in run_model(runner, model, net.inputs).items()} == {y: [0, 2]}
    assert "left out: 'unwritten' and 1 more" in runner(model, "inputs.npz").stderr


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        ({"inputIndexes": [7]}, "tensor 7"),
        ({"outputIndexes": [-1]}, "tensor -1"),
        ({"inputIndexes": [1]}, "no earlier op"),
        ({"inputIndexes": []}, "input 0 is missing"),
        ({"main": {"weight": [1]}}, "geometry is missing"),
        ({"main": {"common": {"outputCount": 2}, "weight": [1, 2, 3]}}, "3 weights don't suit"),
        ({"main": {"common": {"outputCount": 1}, "weight": [1]}}, "takes 1 channels"),
        ({"main": {"common": {"outputCount": 1, "strideX": 0}, "weight": [1, 2]}}, "must be positive"),
        ({"main": {"common": {"outputCount": 1, "kernelX": 4}, "weight": [1] * 8}}, "smaller than its kernel"),
        ({"main": {"common": {"outputCount": 1, "padX": 2**30}, "weight": [1, 2]}}, "limit"),
    ],
)
def test_inconsistent_layers(runner, damage, cause):
    net = MnnGraph()
    net.check(
        net.op("Convolution", net.input(1, 2, 3, 3), table="Convolution2D", common={"outputCount": 1}, weight=[1, 2])
    )
    net.ops[-1] |= damage
    message = refusal(runner, net)
    assert "Convolution 't1'" in message and cause in message


def test_eltwise_of_unequal_planes_warns(runner):
    net = MnnGraph()
    a, b = np.zeros((1, 1, 2, 3), np.float32), np.ones((1, 1, 2, 2), np.float32)
    net.check(y := net.op("Eltwise", net.input(a), net.input(b), table="Eltwise", type="SUM"))
    model = net.convert(runner.folder)
    assert run_model(runner, model, net.inputs)[y].ravel().tolist() == [1, 1, 1, 1, 0, 0]
    assert "differ in shape" in runner(model, "inputs.npz").stderr


def test_endless_loop(runner):
    net = OnnxGraph()
    body = net.subgraph([(INT64, []), (BOOL, []), (FLOAT, [2])], lambda _, going, x: [net.Identity(going), net.Neg(x)])
    net.check(net.Loop(2**31 - 1, True, net.input(2), body=body))
    assert "limit of 20000 trips" in refusal(runner, net)


def test_subgraph_that_calls_itself(runner):
    assert "nested past the limit" in refusal(runner, self_calling_graph())


def test_sizes_past_limits(runner):
    for build, cause in [
        (lambda net, x: net.op("Reshape", x, table="Reshape", dims=[1] * 9), "rank 9"),
        (lambda net, x: net.op("BroadcastTo", x, [65536, 65536]), "elements"),
        (lambda net, x: net.op("BinaryOp", x, net.op("Range", 0.0, 2e9, 1.0), table="BinaryOp"), "elements"),
    ]:
        net = MnnGraph()
        net.check(build(net, net.input(1)))
        message = refusal(runner, net)
        assert "limit" in message and cause in message
