"""Damaged and oversized .onnx files are refused quickly, with their cause."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from tests.cli.measured import assert_cheap
from tests.graphs import BOOL, FLOAT, INT64, OnnxGraph


def field(number, content):
    """A field of protobuf that has a length. Its number must be under 16."""
    size, length = len(content), b""
    while size >= 128:
        size, length = size >> 7, length + bytes([size & 127 | 128])
    return bytes([number << 3 | 2]) + length + bytes([size]) + content


def with_graph(content):
    return b"\x08\x09" + field(7, content)


def crafted(build):
    net = OnnxGraph(18)
    net.check(build(net, net.input(4)))
    return net.model()


def nested_graphs():
    graph = b""
    for _ in range(2000):
        graph = field(1, field(5, field(6, graph)))
    return with_graph(graph)


def functions(bodies):
    """The main graph calls F0, and each body lists what its function calls in turn."""
    model = crafted(lambda net, x: net.F0(x, domain="own"))
    for index, callees in enumerate(bodies):
        nodes = [
            helper.make_node(op, [f"v{i}"], [f"v{i + 1}"], domain="own" * op.startswith("F"))
            for i, op in enumerate(callees)
        ]
        model.functions.append(
            helper.make_function("own", f"F{index}", ["v0"], [f"v{len(nodes)}"], nodes, model.opset_import)
        )
    return model


def stored_tensor(**fields):
    def build(net, x):
        net.constants.append(TensorProto(name="w", data_type=FLOAT, **fields))
        return net.Add(x, "w")

    return crafted(build)


def long_loop(net, x):
    body = net.subgraph([(INT64, []), (BOOL, []), (FLOAT, [4])], lambda _, going, y: [net.Identity(going), net.Neg(y)])
    return net.Loop(2**40, True, x, body=body)


FILES = {
    "many ops": (lambda: with_graph(field(1, b"") * 2**20), "limit of 100000 ops"),
    "many attributes": (lambda: with_graph(field(1, field(5, b"") * 2**20)), "limit of 400000 attributes"),
    "long list": (lambda: with_graph(field(1, field(5, field(8, bytes(9_000_000))))), "limit of 8000000 fields"),
    "nested graphs": (nested_graphs, "nested past the limit"),
    "recursion": (lambda: functions([["F0"]]), "nested past the limit"),
    "doubling calls": (
        lambda: functions([[f"F{i + 1}"] * 2 for i in range(30)] + [["Identity"]]),
        "limit of 400000 steps",
    ),
    "long loop": (lambda: crafted(long_loop), "limit of 20000 trips"),
    "cycle": (lambda: crafted(lambda net, x: net.Add(x, "t0")), "depends on its own result"),
    "missing tensor": (lambda: crafted(lambda net, x: net.Add(x, "absent")), "no op makes tensor 'absent'"),
    "too few values": (lambda: stored_tensor(dims=[2**30], float_data=[1]), "it has 4 bytes"),
    "too many values": (lambda: with_graph(field(5, b"\x10\x07" + field(7, bytes(20_000_000)))), "too many values"),
    "huge shape": (lambda: stored_tensor(dims=[2**40, 2**40]), "past the limit"),
    "high rank": (lambda: stored_tensor(dims=[1] * 9, float_data=[1]), "rank 9"),
    "huge range": (lambda: crafted(lambda net, _: net.Range(0, 2**30, 1)), "past the limit"),
    "huge resize": (lambda: crafted(lambda net, x: net.Resize(x, "", np.array([1e8]))), "past the limit"),
    "index out of range": (lambda: crafted(lambda net, x: net.Gather(x, 4)), "index 4 is out of range"),
}


@pytest.mark.parametrize("name", FILES)
def test_crafted_file(runner, name):
    make, cause = FILES[name]
    model = make()
    (runner.folder / "model.onnx").write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
    assert cause in assert_cheap(runner, name, ["info", "model.onnx"], status=3)


def test_truncated_file(runner):
    whole = crafted(lambda net, x: net.MatMul(x, net.values(4, 50))).SerializeToString()
    for size in [3, 40, len(whole) // 2, len(whole) - 6, len(whole) - 1]:
        (runner.folder / "cut.onnx").write_bytes(whole[:size])
        assert "truncated" in runner("info", "cut.onnx", status=3).stderr
