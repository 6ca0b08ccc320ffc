"""What an .onnx file may hold beside its ops: types, external data, functions and subgraphs."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper, parser

from scripts.mnn_tools import convert
from tests.cli.operators.differential import compare_directly
from tests.graphs import BOOL, FLOAT, INT64, OnnxGraph, difference, run_model, run_on_host
from tests.oracles import run_onnx

STORED = Path(__file__).resolve().parents[1] / "pytorch"


def written(runner, text, opsets='"": 18'):
    """Saves a model that is given in ONNX's text form."""
    onnx.save(parser.parse_model(f"<ir_version: 10, opset_import: [{opsets}]>\n{text}"), runner.folder / "model.onnx")
    return runner.folder / "model.onnx"


def test_pytorchs_group_norm_takes_no_more_dispatches_than_the_op(runner):
    def dispatches(norm):
        text = f"""m (float[1,4,3,5] x) => (y) <float[2] one = {{1, 1}}, float[2] zero = {{0, 0}},
            float[4] gain = {{1, 2, 3, 4}}, float[4,1,1] gains = {{1, 2, 3, 4}},
            int64[3] groups = {{1, 2, -1}}, int64[4] image = {{1, 4, 3, 5}}>
            {{ pooled = MaxPool <kernel_shape = [1, 1]> (x) {norm} }}"""
        return runner.json("bench", written(runner, text, '"": 21'), "--duration", 0.01)[0]["dispatches"]

    spelt_out = """flat = Reshape(pooled, groups) unit = InstanceNormalization(flat, one, zero)
        back = Reshape(unit, image) scaled = Mul(back, gains) y = Add(scaled, gains)"""
    assert dispatches(spelt_out) == dispatches("y = GroupNormalization <num_groups = 2> (pooled, gain, gain)")


def dense_layer():
    net = OnnxGraph()
    net.check(net.Add(net.MatMul(net.input(2, 40), net.values(40, 30)), net.values(30)))
    return net


@pytest.mark.parametrize("name", ["resnet", "vit", "unet", "upscaler"])
def test_pytorchs_exports(runner, name):
    stored = np.load(STORED / f"{name}.npz")
    got = run_on_host(runner, STORED / f"{name}.onnx", {"input": stored["input"]})
    assert difference(got["output"], stored["output"]) is None


def test_a_transformer_is_fused_as_far_as_its_conversion(runner):
    twin = convert(STORED / "vit.onnx", runner.folder / "twin.mnn")
    direct, converted = (
        runner.json("bench", model, "--warmup", "0", "--duration", "0.001")[0] for model in (STORED / "vit.onnx", twin)
    )
    assert direct["dispatches"] <= converted["dispatches"]


def test_files_that_the_converter_changes(runner, corpus):
    cases = sorted((corpus.parent / "cases" / "onnx").glob("*/case.json"))
    assert cases
    for case in cases:
        expected = np.load(case.with_name("expected.npz"))["y"]
        got = run_on_host(runner, case.with_name("model.onnx"), np.load(case.with_name("inputs.npz")))["y"]
        limit = json.loads(case.read_text()).get("limit", 1e-4) * np.abs(expected).max()
        assert np.abs(got.ravel() - expected.ravel()).max() <= limit, case.parent.name


def test_the_content_tells_the_format(runner):
    shutil.copy(dense_layer().save(runner.folder / "model.onnx"), runner.folder / "model.mnn")
    assert [layer["type"] for layer in runner.json("info", "model.mnn")[0]["layers"]] == ["MatMul", "Add"]


def test_outputs_keep_their_declared_types(runner):
    model = written(
        runner,
        """typed (float16[batch, 3] x, int64[batch] n, bool[3] keep)
          => (float16[batch, 3] y, int64[batch] m, bool[3] not, double[3] d) {
          y = Mul(x, x)  m = Add(n, n)  not = Not(keep)  d = Cast<to = 11>(keep) }""",
    )
    inputs = {
        "x": np.array([[0.1, 2, 3]] * 2, np.float16),
        "n": np.array([-3, 70000]),
        "keep": np.array([1, 0, 1], bool),
    }
    got = run_model(runner, model, inputs, "--precision", "fp32")
    for name, want in run_onnx(model, inputs).items():
        assert got[name].dtype == want.dtype and np.array_equal(got[name], want), name


@pytest.mark.parametrize("raw", [True, False], ids=["raw", "listed"])
def test_each_type_of_stored_tensor(runner, raw):
    net = OnnxGraph(25)
    names = "FLOAT FLOAT16 BFLOAT16 DOUBLE BOOL INT2 UINT2 INT4 UINT4 INT8 UINT8 INT16 UINT16 INT32 UINT32 INT64 UINT64"
    expected = {}
    for name in names.split():
        code = getattr(TensorProto, name)
        values = np.array([1, 0, 3, 2, 1] if name.startswith("U") else [1, 0, -2, -1, 1]).astype(
            helper.tensor_dtype_to_np_dtype(code)
        )
        net.constants.append(
            numpy_helper.from_array(values, name) if raw else helper.make_tensor(name, code, [5], values)
        )
        expected[net.Add(net.input(np.zeros(5, np.float32)), net.Cast(name, to=FLOAT))] = values.astype(np.float32)
    net.check(*expected)
    got = run_on_host(runner, net.save(runner.folder / "model.onnx"), net.inputs)
    assert {name: got[name].tolist() for name in got} == {name: values.tolist() for name, values in expected.items()}


@pytest.mark.parametrize("code", [TensorProto.FLOAT16, TensorProto.BFLOAT16])
def test_weights_of_16_bits(runner, code):
    net = OnnxGraph()
    weights = net.values(6, 5).astype(helper.tensor_dtype_to_np_dtype(code))
    net.check(y := net.Cast(net.MatMul(net.Cast(net.input(3, 6), to=code), weights), to=FLOAT))
    got = run_on_host(runner, net.save(runner.folder / "model.onnx"), net.inputs)
    assert difference(got[y], net.inputs["x0"] @ weights.astype(np.float32)) is None


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("y = Mul(x, x)", None),
        ("k = Constant<value = int64 {6364136223846793005}>() h = Mul(x, k) y = Mod(h, x)", None),
        ("h = Mul(x, x) m = Add(h, x) y = Div(m, x)", None),
        ("k = Constant<value = int64 {1099511627776}>() h = Add(x, k) y = Sub(h, k)", None),
        ("h = Mul(x, x) m = Mod(h, x) t = Constant<value = int64[2] {5, 6}>() y = Gather(t, m)", None),
        (
            "k = Constant<value = int64 {30677}>() h = Mul(x, k) c = Concat<axis = 0>(h, h) "
            "s = ReduceSum(c) y = Max(s, x)",
            None,
        ),
        ("c = Concat<axis = 0>(x, x) p = ReduceProd(c) y = Max(p, x)", None),
        ("a = Constant<value = int64 {0}>() s = CumSum(x, a) h = Add(s, s) y = Mod(h, x)", [0, 6]),
        ("k = Constant<value = int64 {9223372036854775807}>() y = Min(x, k)", [3, 70000]),
        (
            "k = Constant<value = int64 {8589934592}>() f = Cast<to = 1>(k) d = Constant<value = float {134217728}>() "
            "q = Div(f, d) i = Cast<to = 7>(q) y = Add(x, i)",
            [67, 70064],
        ),
    ],
)
def test_integers_past_32_bits_are_right_or_refused(runner, body, expected):
    model, inputs = written(runner, f"wide (int64[2] x) => (int64[2] y) {{ {body} }}"), {"x": np.array([3, 70000])}
    if expected is None:
        with pytest.raises(AssertionError, match=r"^4 .*more than 32 bits"):
            run_on_host(runner, model, inputs)
    else:
        assert run_on_host(runner, model, inputs)["y"].tolist() == expected


@pytest.mark.parametrize("dtype", [np.uint32, np.uint64, np.int64])
def test_saturated_integers_never_pass_for_results(runner, dtype):
    def outcome(build):
        net = OnnxGraph(18)
        x = net.input(np.array([3, 60000], dtype))
        net.check(build(net, x, net.Reshape(net.Mul(x, x), [2])))
        model = net.model()
        model.graph.output[0].type.tensor_type.elem_type = (
            FLOAT if net.nodes[-1].op_type == "Cast" else helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        )
        onnx.save(model, runner.folder / "model.onnx")
        return next(iter(run_on_host(runner, "model.onnx", net.inputs).values())).tolist()

    refused = [lambda _, __, square: square, lambda net, _, square: net.BitwiseAnd(square, dtype(255))]
    refused += [lambda net, _, square: net.ReduceMean(square), lambda net, x, _: net.ReduceL2(x)]
    refused += [lambda net, x, _: net.Min(net.ReduceL2(x), dtype(100000))]
    if dtype == np.int64:
        refused += [lambda net, _, square: net.Neg(square)]
    else:
        refused += [lambda net, x, _: net.Sub(dtype(5), x), lambda net, x, _: net.BitwiseNot(x)]
    for build in refused:
        with pytest.raises(AssertionError, match=r"^4 .*more than 32 bits"):
            outcome(build)
    assert outcome(lambda net, _, square: net.Cast(square, to=FLOAT)) == [9, np.inf]
    assert outcome(lambda net, x, _: net.Add(x, x)) == [6, 120000]


def test_external_data(runner):
    net = dense_layer()
    expected = run_onnx(net.save(runner.folder / "whole.onnx"), net.inputs)
    (folder := runner.folder / "export").mkdir()
    onnx.save(net.model(), folder / "model.onnx", save_as_external_data=True, location="model.data", size_threshold=0)
    ((name, got),) = run_on_host(runner, folder / "model.onnx", net.inputs).items()
    assert difference(got, expected[name]) is None

    model, data = onnx.load(folder / "model.onnx", load_external_data=False), (folder / "model.data").read_bytes()
    (runner.folder / "outside.data").write_bytes(data)
    (folder / "link.data").symlink_to("../outside.data")
    (folder / "short.data").write_bytes(data[:100])
    outside = dict.fromkeys(
        ["../outside.data", str(runner.folder / "outside.data"), "link.data"], "outside the model's folder"
    )
    for location, cause in (outside | {"short.data": "too short", "absent.data": "No such file"}).items():
        model.graph.initializer[0].external_data[0].value = location
        (folder / "changed.onnx").write_bytes(model.SerializeToString())
        assert cause in runner("info", folder / "changed.onnx", status=3).stderr


def test_local_functions(runner):
    model = written(
        runner,
        """main (float[2, 3] x) => (float[2, 3] y, float[2, 3] z) { y = own.Outer<slope = 0.5>(x)  z = own.Inner(x) }
        <domain: "own", opset_import: ["": 18, "own": 1]>
        Outer <slope> (x) => (y) { t = own.Inner<leak: float = @slope>(x)  y = Add(t, x) }
        <domain: "own", opset_import: ["": 18]>
        Inner <leak: float = 0.25> (x) => (y) { y = LeakyRelu<alpha: float = @leak>(x) }""",
        '"": 18, "own": 1',
    )
    x = np.array([[-4, 0, 2], [1, -8, 3]], np.float32)
    got = run_on_host(runner, model, {"x": x})
    assert np.array_equal(got["y"], np.maximum(x, x / 2) + x) and np.array_equal(got["z"], np.maximum(x, x / 4))


def test_subgraphs_and_sequences(runner):
    net = OnnxGraph(18)
    x = net.input(4, 3)
    outer = net.Sin(x)

    def trip(index, _, total, items):
        row = net.Gather(outer, index)
        positive = net.Greater(net.ReduceSum(row, keepdims=0), np.float32(0))
        branches = {"then_branch": lambda: [net.Neg(row)], "else_branch": lambda: [net.Mul(row, net.Gather(x, index))]}
        chosen = net.If(positive, **{name: net.subgraph([], body) for name, body in branches.items()})
        return [net.Less(index, 2), net.Add(total, chosen), net.SequenceInsert(items, chosen), net.Identity(row)]

    body = net.subgraph([(INT64, []), (BOOL, []), (FLOAT, [3]), (FLOAT, [3])], trip)
    body.input[3].CopyFrom(helper.make_tensor_sequence_value_info(body.input[3].name, FLOAT, [3]))
    total, items, rows = net.Loop(9, True, net.values(3), net.SequenceEmpty(), body=body, outputs=3)
    parts = net.SplitToSequence(x, 3)
    net.check(
        total, rows, net.ConcatFromSequence(net.SequenceErase(items, 0), axis=1, new_axis=1), net.SequenceAt(parts, -1)
    )

    step = net.subgraph(
        [(FLOAT, [4]), (FLOAT, [4])], lambda state, column: [net.Add(state, column), net.Mul(state, column)]
    )
    order = {
        "scan_input_axes": [1],
        "scan_input_directions": [1],
        "scan_output_axes": [-1],
        "scan_output_directions": [1],
    }
    net.check(*net.Scan(net.values(4), x, body=step, num_scan_inputs=1, outputs=2, **order))
    compare_directly(runner, net)


def test_nodes_out_of_order_and_weights_listed_as_inputs(runner):
    net = dense_layer()
    expected = run_onnx(net.save(runner.folder / "model.onnx"), net.inputs)
    net.nodes.reverse()
    net.declared += [helper.make_tensor_value_info(stored.name, FLOAT, stored.dims) for stored in net.constants]
    ((name, got),) = run_on_host(runner, net.save(runner.folder / "model.onnx"), net.inputs).items()
    assert difference(got, expected[name]) is None


@pytest.mark.parametrize("opset", [9, 10, 11])
def test_earlier_forms_of_ops(runner, opset):
    net = OnnxGraph(opset)
    x = net.input(1, 2, 5, 6)
    net.check(net.Softmax(x), net.LogSoftmax(x, axis=2), net.Unsqueeze(x, axes=[4, 0]), net.ReduceSum(x, axes=[1]))
    if opset < 11:
        net.check(net.Clip(x, min=-0.2), net.Pad(x, pads=[0, 0, 1, 0, 0, 1, 0, 2], value=3.0))
        for mode in "nearest", "linear":
            net.check((net.Upsample if opset == 9 else net.Resize)(x, [1, 1, 2, 1.5], mode=mode))
    if opset == 9:
        net.check(net.Slice(x, starts=[1], ends=[2**63 - 1], axes=[3]), *net.TopK(x, k=2, outputs=2))
    if opset == 10:
        net.check(net.Resize(x, [1, 1, 0.6, 0.7]))
    compare_directly(runner, net)


def test_forms_that_the_conformance_cases_lack(runner):
    net = OnnxGraph(23)
    net.check(net.Slice(net.input(4), [-10], [-100], [0], [-1]))
    compare_directly(runner, net)

    x = net.input(1, 1, 2, 4)
    masks = [[], [np.float32(0)], [np.zeros((2, 1), np.float32)]]
    net.check(*(outputs := [net.Attention(x, x, x, *mask) for mask in masks]))
    got = run_on_host(runner, net.save(runner.folder / "model.onnx"), net.inputs)
    assert all(difference(got[name], got[outputs[0]]) is None for name in outputs)


def test_float64_is_rounded_with_a_warning(runner):
    model = written(runner, "wide (double[2] x) => (double[2] y) { y = Neg(x) }")
    np.save(runner.folder / "x.npy", np.ones(2))
    assert "rounded to float32" in runner(model, "x.npy").stderr


def test_an_op_with_no_type_is_refused(runner):
    model = written(runner, 'nameless (float[2] x) => (float[2] y) { y = "" (x) }')
    assert "an op with no type: 'y'" in runner(model, "-o", "y.npz", status=4).stderr


def test_unsupported_ops_and_types_are_listed_at_once(runner):
    model = written(
        runner,
        """mixed (float[2] x, string[1] s) => (float[2] y, float[2] z) {
          a = vendor.Secret(x)  b = vendor.Secret(a)  e = Cast<to = 17>(b)  y = Cast<to = 1>(e)  unused = Multinomial(x)
          c = Constant<value = bool {1}>()
          z = If(c) <then_branch = t () => (p) { p = Bernoulli(x) }, else_branch = f () => (q) { q = Neg(x) }> }""",
        '"": 19, "vendor": 1',
    )
    lines = [line.strip() for line in runner(model, "-o", "y.npz", status=4).stderr.splitlines()]
    assert lines[-4:] == [
        "Bernoulli: 'p'",
        "float8 tensors: 'e'",
        "string tensors: 's'",
        "vendor.Secret: 'a' and 1 more",
    ]
    newer = written(runner, "new (float[2] x) => (float[2] y) { y = Relu(x) }", '"": 99')
    assert "opset 99" in runner(newer, "-o", "y.npz", status=4).stderr


def test_an_infinity_stays_in_its_channel_and_window_of_a_depthwise_layer(runner):
    weights = ", ".join(["1"] * 72)
    text = f"""m (float[1,8,6,6] x) => (y)
        <float[8,1,3,3] w = {{{weights}}}, float[8,1,1,1] one = {{1, 1, 1, 1, 1, 1, 1, 1}}>
        {{ a = Conv <group = 8> (x, one) y = Conv <group = 8, pads = [1, 1, 1, 1]> (a, w) }}"""
    x = np.ones((1, 8, 6, 6), np.float32)
    x[0, 2, 3, 3] = np.inf
    np.save(runner.folder / "x.npy", x)
    env = {"RUNNER_OVERRIDES": "pretend-gpu,emulate-quads,patches"}
    model = written(runner, text)
    profile = runner.json("bench", model, "--profile", "--duration", 0.01, env=env)[0]["profile"]
    assert any(row["kernel"].startswith("depthwise_patches") for row in profile)
    runner(model, runner.folder / "x.npy", "-o", runner.folder / "y.npy", "--allow-nonfinite", env=env)
    infinite = np.zeros(x.shape, bool)
    infinite[0, 2, 2:5, 2:5] = True
    assert np.array_equal(~np.isfinite(np.load(runner.folder / "y.npy")), infinite)
