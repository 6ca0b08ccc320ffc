"""`runner check` passes what is right, and fails everything else."""

import json
import xml.etree.ElementTree as ET
from pathlib import Path

import numpy as np
import pytest
import small_models
from layer_models import WEIGHTS, convolve, random_values, three_convolutions, three_convolutions_of
from small_models import floats, node

from scripts.layers import Net
from tests.graphs import MnnGraph

MODELS = Path(__file__).resolve().parents[2] / "models"
X = random_values(1, 3, 6, 7)
Y = three_convolutions_of(X)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return three_convolutions(tmp_path_factory.mktemp("check") / "model.mnn")


@pytest.fixture(scope="module")
def negation(tmp_path_factory):
    net = Net()
    net.unary("y", net.input([1, -1, -1], layout="NCHW"), "NEG")
    return net.save(tmp_path_factory.mktemp("check") / "negation.mnn")


def npz_case(folder, x=X, **expected):
    np.savez(folder / "inputs.npz", x=x)
    np.savez(folder / "expected.npz", **expected)
    return folder


def mnn_case(folder, files, outputs=("last",), **entry):
    (folder / "input.json").write_text(json.dumps({"inputs": [{"name": "x", **entry}], "outputs": outputs}))
    for name, values in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        np.savetxt(folder / name, values.ravel(), newline="\r\n")
    return folder


def failures(runner, *arguments, **options):
    (verdict,) = runner.json("check", *arguments, status=1, **options)
    assert verdict["status"] == "fail"
    return {check["name"]: check["detail"] for check in verdict["checks"] if not check["passed"]}


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_seeded_inputs_agree_with_the_host(runner, model, precision):
    (verdict,) = runner.json("check", model, "--precision", precision, "--layers")
    assert (verdict["status"], verdict["precision"]) == ("pass", precision)
    assert [check["name"] for check in verdict["checks"]] == ["last", "second run", "layers"]


def test_a_case_may_hold_inner_tensors_and_flat_arrays(runner, model, tmp_path):
    npz_case(tmp_path, last=Y.ravel().astype(np.float64), first=convolve(X, WEIGHTS["first"]))
    lines = runner("check", model, tmp_path).stdout.splitlines()
    assert [line.split()[:2] for line in lines[:2]] == [["ok", "last"], ["ok", "first"]]
    assert lines[-1].startswith("PASS")


def test_a_wrong_weight_fails(runner, tmp_path):
    wrong = WEIGHTS["middle"].copy()
    wrong[3, 4] += 0.05
    model = three_convolutions(tmp_path / "wrong.mnn", weights=WEIGHTS | {"middle": wrong})
    assert list(failures(runner, model, npz_case(tmp_path, last=Y), "--precision", "fp32")) == ["last"]


def test_one_wrong_expected_value_fails_unless_tolerated(runner, model, tmp_path):
    wrong = Y.copy()
    wrong.flat[100] += 0.1
    case = npz_case(tmp_path, last=wrong)
    assert "element 100" in failures(runner, model, case, "--precision", "fp32")["last"]
    runner("check", model, case, "--precision", "fp32", "--atol", 0.11)
    runner("check", model, case, "--precision", "fp32", "--atol", 0.09, status=1)


def test_a_wrong_kernel_result_is_traced_to_its_layer(runner, model):
    (verdict,) = runner.json("check", model, "--layers", env={"RUNNER_OVERRIDES": "corrupt=middle"}, status=1)
    assert verdict["first_divergence"] == "middle"
    assert not verdict["checks"][0]["passed"]


def test_every_tensor_of_a_trained_model_is_compared_on_a_picture(runner):
    command = ["check", MODELS / "digits.mnn", MODELS / "seven.png", "--layers"]
    (info,) = runner.json("info", MODELS / "digits.mnn")
    made = [layer for layer in info["layers"] if layer["type"] not in ("Input", "Const")]
    assert f"all {len(made)} tensors agree" in runner(*command).stdout
    victim = [layer["name"] for layer in made if layer["type"] == "Convolution"][1]
    (verdict,) = runner.json(*command, env={"RUNNER_OVERRIDES": f"corrupt={victim}"}, status=1)
    assert verdict["first_divergence"] == victim


def test_a_picture_has_its_preprocessing_checked_too(runner):
    command = [MODELS / "digits.mnn", MODELS / "seven.png"]
    assert list(failures(runner, *command, env={"RUNNER_OVERRIDES": "corrupt=resample"})) == ["preprocessing"]


def test_a_run_that_falls_back_to_fp32_is_held_to_fp32(runner, model, tmp_path):
    gpu, x = {"RUNNER_OVERRIDES": "pretend-gpu"}, X * 1e6
    (verdict,) = runner.json("check", model, npz_case(tmp_path, x, last=Y * 1e6), env=gpu)
    assert verdict["precision"] == "fp32"
    assert "limit 1e-03" in failures(runner, model, npz_case(tmp_path, x, last=Y * 1.01e6), env=gpu)["last"]


def test_a_model_is_compared_with_its_original(runner, tmp_path):
    def build(name, shift):
        nodes = [node("Tanh", ["x"], ["a"]), node("Add", ["a", "shift"], ["b"]), node("Mul", ["b", "z"], ["y"])]
        return small_models.build(
            tmp_path, name, nodes, {"z": [1, 8], "x": [1, 8]}, ["y", "a"], {"shift": floats(shift)}
        )

    right, wrong = build("right", 1), build("wrong", 1.1)
    (verdict,) = runner.json("check", right, "--expect", "right.onnx")
    assert verdict["reference"] == "right.onnx"
    found = failures(runner, wrong, "--expect", "right.onnx", "--layers")
    assert list(found) == ["y", "conversion"] and "the first to diverge is 'b'" in found["conversion"]
    small_models.identity(tmp_path, "unrelated", [1, 8])
    assert "a" in failures(runner, right, "--expect", "unrelated.onnx")


def test_infinities_must_have_the_same_sign(runner, negation, tmp_path):
    x = np.float32([[[1, np.inf]]])
    runner("check", negation, npz_case(tmp_path, x, y=-x), "--allow-nonfinite")
    assert "y" in failures(runner, negation, npz_case(tmp_path, x, y=x * [-1, 1]), "--allow-nonfinite")


@pytest.mark.parametrize("flags", [("check", "--junit"), ("bench", "--trace")])
def test_a_report_never_replaces_the_model(runner, tmp_path, flags):
    content = (model := three_convolutions(tmp_path / "model.mnn")).read_bytes()
    assert "is an input" in runner(flags[0], model, flags[1], "model.mnn", status=2).stderr
    assert model.read_bytes() == content


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_wrong_score_cannot_hide_beside_large_coordinates(runner, negation, tmp_path, precision):
    x = np.abs(random_values(1, 6, 100)) * np.float32([640, 640, 640, 640, 1, 1])[:, None]
    runner("check", negation, npz_case(tmp_path, x, y=-x), "--precision", precision)
    wrong = -x
    wrong[0, 5, 7] -= 0.2
    assert "element 507" in failures(runner, negation, npz_case(tmp_path, x, y=wrong), "--precision", precision)["y"]


def test_nan_fails_even_where_it_is_expected(runner, negation, tmp_path):
    x = np.float32([[[1, np.nan, 3]]])
    assert "not finite" in failures(runner, negation, npz_case(tmp_path, x, y=-x))["y"]
    runner("check", negation, tmp_path, "--allow-nonfinite")
    assert failures(runner, negation, npz_case(tmp_path, x, y=np.float32([-1, 0, -3])), "--allow-nonfinite")


def test_nothing_compared_fails(runner, model, negation, tmp_path):
    assert "coverage" in failures(runner, model, npz_case(tmp_path))
    empty = np.zeros((1, 0, 3), np.float32)
    assert "coverage" in failures(runner, negation, npz_case(tmp_path, empty, y=empty))


@pytest.mark.parametrize(
    "expected",
    [{"last": Y.ravel()[:-1]}, {"last": Y.reshape(1, 5, 7, 6)}, {"first": X}, {"last": Y, "lsat": Y}, None],
    ids=["short", "other shape", "output left out", "unknown name", "no file"],
)
def test_incomplete_expectations_fail(runner, model, tmp_path, expected):
    npz_case(tmp_path, **expected or {})
    if expected is None:
        (tmp_path / "expected.npz").unlink()
    assert failures(runner, model, tmp_path)


def test_expect_takes_an_array_without_a_name(runner, model, tmp_path):
    np.save(tmp_path / "x.npy", X)
    np.save(tmp_path / "y.npy", Y)
    runner("check", model, "x.npy", "--expect", "y.npy")
    runner("check", model, "--expect", "y.npy", status=1)


def test_mnn_test_folders(runner, model, tmp_path):
    runner("check", model, mnn_case(tmp_path, {"x.txt": X, "0.txt": Y}, shape=[1, 3, 6, 7]))
    filled = three_convolutions_of(np.full((2, 3, 4, 4), 0.5, np.float32))
    runner("check", model, mnn_case(tmp_path, {"last.txt": filled}, shape=[2, 3, 4, 4], value=0.5))
    assert "209 values" in failures(runner, model, mnn_case(tmp_path, {"last.txt": Y.ravel()[1:]}))["last"]
    assert "middle.txt" in failures(runner, model, mnn_case(tmp_path, {"last.txt": Y}, ["last", "middle"]))["middle"]
    assert "coverage" in failures(runner, model, mnn_case(tmp_path, {}, []))
    assert "125 values" in runner("check", model, mnn_case(tmp_path, {"x.txt": X.ravel()[1:]}), status=3).stderr
    runner("check", model, mnn_case(tmp_path, {"x.txt": X}, shape="square"), status=3)


def test_a_tensorflow_models_folder_holds_images_channels_last(runner, tmp_path):
    model = three_convolutions(tmp_path / "tf.mnn", framework="TENSORFLOW")
    runner("check", model, mnn_case(tmp_path, {"x.txt": X, "last.txt": Y.transpose(0, 2, 3, 1)}))
    runner("check", model, mnn_case(tmp_path, {"x.txt": X.transpose(0, 2, 3, 1)}, shape=[1, 6, 7, 3]))


def test_an_mnn_folder_may_hold_integers_with_exponents(runner, tmp_path):
    net = MnnGraph()
    x = net.input(np.int32([0, 0]))
    net.check(y := net.op("BinaryOp", x, x, table="BinaryOp", opType="ADD"))
    model, files = net.convert(tmp_path), {f"{x}.txt": np.array([-3, 12000]), f"{y}.txt": np.array([-6, 24000])}
    runner("check", model, mnn_case(tmp_path, files, [y]))
    assert "1.2000" in (tmp_path / f"{x}.txt").read_text()
    assert y in failures(runner, model, mnn_case(tmp_path, {f"{y}.txt": np.array([-6, 24001])}, [y]))
    # No float holds these.
    large = {f"{x}.txt": np.array([2**25 + 1, -(2**29) - 1]), f"{y}.txt": np.array([2**26 + 2, -(2**30) - 2])}
    runner("check", model, mnn_case(tmp_path, large, [y]))
    runner("check", model, f"{x}.txt", "--expect", f"{y}.txt")


@pytest.mark.parametrize(("name", "file", "status"), [("/head/y", "head/y.txt", 0), ("../y", "../y.txt", 3)])
def test_tensor_names_stay_inside_the_folder(runner, tmp_path, name, file, status):
    model = three_convolutions(tmp_path / "named.mnn", weights={name: WEIGHTS["first"]})
    (tmp_path / "case").mkdir()
    case = mnn_case(tmp_path / "case", {"x.txt": X, file: convolve(X, WEIGHTS["first"])}, [name])
    runner("check", model, case, status=status)


def test_junit_records_passes_failures_and_errors(runner, tmp_path):
    name = '<猫> & "\x1b\uffff'
    model = three_convolutions(tmp_path / "named.mnn", weights={name: WEIGHTS["first"]})

    def report(overrides, status):
        runner("check", model, "--junit", "report.xml", env={"RUNNER_OVERRIDES": overrides}, status=status)
        suite = ET.parse(tmp_path / "report.xml").find("testsuite")
        assert int(suite.get("tests")) == len(suite.findall("testcase"))
        return suite.find("testcase").get("name"), len(suite.findall("*/failure")), len(suite.findall("*/error"))

    assert report("", 0) == ('<猫> & "\\x1b\ufffd', 0, 0)
    assert report(f"corrupt={name}", 1)[1:] == (1, 0)
    assert report("lose-at=1", 6)[1:] == (0, 1)


@pytest.mark.parametrize("flags", ["--junit report.xml --atol much", "--lyers --junit=report.xml"])
def test_a_usage_error_supersedes_an_earlier_report(runner, model, tmp_path, flags):
    (tmp_path / "report.xml").write_text('<testsuites><testsuite tests="1" errors="0"/></testsuites>')
    runner("check", model, *flags.split(), status=2)
    assert ET.parse(tmp_path / "report.xml").find("testsuite").get("errors") == "1"
    content = model.read_bytes()
    runner("check", "--junit", model, status=2)
    assert model.read_bytes() == content


def test_corpus_folders_are_cases(runner, corpus):
    for name in ("mnist", "plate-head"):
        runner("check", corpus / name / "model.mnn", corpus / name, "--layers")
