"""What is past a limit is refused before it costs much, and a long loop within them stays small."""

import io
import json
import struct
import zipfile
import zlib

import numpy as np
import pytest
from measured import assert_cheap

from scripts.layers import Net
from tests.graphs import BOOL, FLOAT, INT64, MnnGraph, OnnxGraph, self_calling_graph


def negations(folder, shape=(1, 3, 8, 8), count=1):
    net = Net()
    x = net.input(shape, layout="NCHW")
    for step in range(count):
        x = net.unary(f"n{step}", x, "NEG")
    return net.save(folder / "model.mnn")


def holes(path, size):
    with path.open("ab") as file:
        file.truncate(size)
    return path


def with_inputs(folder, net):
    np.savez(folder / "inputs.npz", **net.inputs)
    return [net.convert(folder), "inputs.npz"]


def model_bytes(folder):
    return ["info", holes(negations(folder), 2**31)]


def op_count(folder):
    return ["info", negations(folder, count=100_000)]


def rank(folder):
    return ["info", negations(folder, [1] * 9)]


def elements(folder):
    return ["check", negations(folder, [65536, 32768])]


def binding(folder):
    return ["check", negations(folder, [65536, 32767])]


def nesting(folder):
    return with_inputs(folder, self_calling_graph())


def loop_trips(folder):
    net = OnnxGraph()
    body = net.subgraph([(INT64, []), (BOOL, []), (FLOAT, [2])], lambda _, going, x: [net.Identity(going), net.Neg(x)])
    net.check(net.Loop(2**31 - 1, True, net.input(2), body=body))
    return with_inputs(folder, net)


def unrolled_ops(folder):
    net = OnnxGraph()

    def step(_trip, going, x):
        for _ in range(100):
            x = net.Sin(x)
        return [net.Identity(going), x]

    net.check(net.Loop(19_999, True, net.input(2), body=net.subgraph([(INT64, []), (BOOL, []), (FLOAT, [2])], step)))
    return with_inputs(folder, net)


def pixels(folder):
    header = b"IHDR" + struct.pack(">IIBBBBB", 16385, 16384, 8, 2, 0, 0, 0)
    (folder / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n\0\0\0\x0d" + header + struct.pack(">I", zlib.crc32(header)))
    return [negations(folder), holes(folder / "a.png", 2**29)]


def picture_bytes(folder):
    return [negations(folder), holes(folder / "a.jpg", 2**30 + 1)]


def tensor_bytes(folder):
    return [negations(folder), holes(folder / "a.npy", 2**31 + 1)]


def unpacked_bytes(folder):
    np.save(array := io.BytesIO(), np.zeros(1))
    with zipfile.ZipFile(folder / "a.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        for name in "xy":
            archive.writestr(f"{name}.npy", array.getvalue())
            archive.filelist[-1].file_size = 2**30 + 1
    return [negations(folder), "a.npz"]


def elements_in_a_large_file(folder):
    with (folder / "a.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "|u1", "fortran_order": False, "shape": (2**16, 2**16)})
    return [negations(folder), holes(folder / "a.npy", 2**30)]


def array_count(folder):
    with zipfile.ZipFile(folder / "a.npz", "w") as archive:
        for index in range(2**16 + 1):
            archive.writestr(str(index), "")
    return [negations(folder), "a.npz"]


def list_bytes(folder):
    return [negations(folder), "--list", holes(folder / "list.txt", 2**32 + 1)]


def label_bytes(folder):
    return [negations(folder), "--labels", holes(folder / "labels.txt", 2**23 + 1)]


def recurrent_steps(folder):
    net = OnnxGraph()
    net.check(
        net.RNN(net.input(20_001, 1, 2), net.values(1, 2, 2), net.values(1, 2, 2), net.values(1, 4), hidden_size=2)
    )
    return ["info", net.convert(folder, "--useOriginRNNImpl")]


def json_depth(folder):
    (folder / "model.json").write_text(json.dumps({"version": 1, "source": 0}).replace("0", "[" * 10**6))
    return ["check", negations(folder)]


CASES = [model_bytes, op_count, rank, elements, binding, nesting, loop_trips, unrolled_ops, recurrent_steps]
CASES += [pixels, picture_bytes, tensor_bytes, elements_in_a_large_file, unpacked_bytes, array_count]
CASES += [list_bytes, label_bytes, json_depth]


@pytest.mark.parametrize("case", CASES)
def test_a_refusal_is_clear_and_cheap(runner, tmp_path, case):
    message = assert_cheap(runner, case.__name__, case(tmp_path), status=3)
    assert "limit" in message or "at most" in message


def onnx_count_up(x, end):
    net = OnnxGraph()

    def step(_trip, _going, state):
        state = net.Add(state, 1.0)
        return [net.Less(net.ReduceMax(state, keepdims=0), end), state]

    body = net.subgraph([(INT64, []), (BOOL, []), (FLOAT, x.shape)], step)
    net.check(net.Loop(2**31 - 1, True, net.input(x), body=body))
    return net


def tensorflow_count_up(x, end):
    net = MnnGraph()

    def is_below_end(state):
        largest = net.op("Reduction", state, table="ReductionParam", operation="MAXIMUM", dim=[0])
        return [net.op("BinaryOp", largest, end, table="BinaryOp", opType="LESS")]

    (tested,), _ = net.subgraph("test", 1, is_below_end)
    (state,), (result,) = net.subgraph(
        "body", 1, lambda state: [net.op("BinaryOp", state, 1.0, table="BinaryOp", opType="ADD")]
    )
    names = {
        "aliases_inputs": [{"data": [state, tested]}],
        "aliases_updates": [{"data": [result, state]}, {"data": [result, tested]}],
        "aliases_outputs": [result],
    }
    net.check(net.op("While", net.input(x), table="WhileParam", cond_graph="test", body_graph="body", **names))
    return net


@pytest.mark.parametrize("count_up", [onnx_count_up, tensorflow_count_up])
def test_a_loop_holds_only_its_latest_state(runner, tmp_path, count_up):
    """The states of all trips would take 315 MB."""
    arguments = with_inputs(tmp_path, count_up(np.zeros(2**18, np.float32), 300.0))
    runner(*arguments)  # Compiling kernels takes memory too.
    assert_cheap(runner, count_up.__name__, [*arguments, "-o", "y.npy"], status=0)
    assert (np.load(tmp_path / "y.npy") == 300).all()
