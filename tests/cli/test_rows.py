"""MNN's converter writes an open first axis as 1. Arrays with more rows run, and each row gets its own result."""

import json

import numpy as np
import pytest
import small_models
from small_models import node

ROWS = np.random.default_rng(0).normal(size=(3, 4, 4)).astype(np.float32)


def softmax(values, axis):
    return np.exp(values) / np.exp(values).sum(axis, keepdims=True)


def softmax_after_reshape(folder, shape, axis):
    nodes = [node("Reshape", ["x", "shape"], ["h"]), node("Softmax", ["h"], ["y"], axis=axis)]
    np.save(folder / "x.npy", ROWS)
    return small_models.build(folder, "m", nodes, {"x": ["n", 4, 4]}, ["y"], {"shape": np.int64(shape)})


@pytest.mark.parametrize("shape", [(-1, 16), (1, 16), (1, -1)])
def test_each_row_gets_its_own_result(runner, tmp_path, shape):
    runner(softmax_after_reshape(tmp_path, shape, 1), "x.npy", "-o", "y.npy", "--precision", "fp32")
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), softmax(ROWS.reshape(3, 16), 1), rtol=1e-5)


def test_rows_that_a_reshape_would_mix_are_refused_unless_the_shape_is_given(runner, tmp_path):
    model = softmax_after_reshape(tmp_path, (-1,), 0)
    assert "other results together than alone" in runner(model, "x.npy", "--precision", "fp32", status=3).stderr
    runner(model, "x.npy", "--shape", "3x4x4", "-o", "y.npy", "--precision", "fp32")
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), softmax(ROWS.ravel(), 0), rtol=1e-5)


def test_rows_that_differ_by_their_position_are_no_batch(runner, tmp_path):
    nodes = [node("EyeLike", ["x"], ["eye"]), node("Add", ["x", "eye"], ["y"])]
    np.save(tmp_path / "x.npy", ROWS[0])
    runner(
        small_models.build(tmp_path, "m", nodes, {"x": ["n", 4]}, ["y"]), "x.npy", "-o", "y.npy", "--precision", "fp32"
    )
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), ROWS[0] + np.eye(4), rtol=1e-6)


def softmax_of(layers, axis):
    return [*layers, node("Softmax", ["h"], ["y"], axis=axis)]


@pytest.mark.parametrize(
    "nodes",
    [
        softmax_of([node("Reshape", ["x", "shape"], ["h"])], 1),
        softmax_of([node("Gather", ["x", "zero"], ["h"], axis=0)], 0),
        softmax_of([node("Squeeze", ["x"], ["h"])], 0),
        [node("ReduceMax", ["x"], ["most"]), node("Sub", ["x", "most"], ["y"])],
        [
            node("ReduceMax", ["x"], ["h"], axes=[1]),
            node("ReduceMax", ["h"], ["most"]),
            node("Sub", ["x", "most"], ["y"]),
        ],
    ],
    ids=["moved", "dropped", "squeezed", "scaled", "scaled in two steps"],
)
def test_a_graph_that_may_be_written_for_one_row_never_mixes_or_drops_them(runner, tmp_path, nodes):
    constants = {"shape": np.int64([1, -1, 4]), "zero": np.array(0, np.int64)}
    model = small_models.build(tmp_path, "m", nodes, {"x": [1, 4]}, ["y"], constants)
    np.save(tmp_path / "x.npy", ROWS[:, 0])
    assert "other results together than alone" in runner(model, "x.npy", "--precision", "fp32", status=3).stderr


def test_rows_that_a_graph_plainly_takes_as_a_sequence_run_together(runner, tmp_path):
    nodes = [node("CumSum", ["x", "zero"], ["y"])]
    model = small_models.build(tmp_path, "m", nodes, {"x": ["n", 4, 4]}, ["y"], {"zero": np.array(0, np.int64)})
    np.save(tmp_path / "x.npy", ROWS)
    runner(model, "x.npy", "-o", "y.npy", "--precision", "fp32")
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), ROWS.cumsum(0), atol=1e-6)


def test_any_number_of_rows_can_share_another_input(runner, tmp_path):
    nodes = [node("Mul", ["x", "scale"], ["y"]), node("Neg", ["scale"], ["z"])]
    model = small_models.build(tmp_path, "m", nodes, {"x": ["n", 4], "scale": [4]}, ["y", "z"])
    x, scale = np.arange(8000, dtype=np.float32).reshape(2000, 4), np.float32([1, 2, 3, 4])
    np.savez(tmp_path / "in.npz", x=x, scale=scale)
    runner(model, "in.npz", "-o", "out.npz", "--precision", "fp32")
    got = np.load(tmp_path / "out.npz")
    assert got["y"].tolist() == (x * scale).tolist() and got["z"].tolist() == (-scale).tolist()


def test_a_dataset_of_mixed_sizes_is_batched_and_stays_in_order(runner, tmp_path):
    model = small_models.build(tmp_path, "m", [node("Neg", ["x"], ["y"])], {"x": ["n", "width"]}, ["y"])
    shapes = [[(1, 4), (1, 5), (2, 4)][index * index % 5 % 3] for index in range(20)] + [(2, 4)]
    (tmp_path / "in").mkdir()
    for index, shape in enumerate(shapes):
        np.save(tmp_path / f"in/{index:02}.npy", np.full(shape, index, np.float32))
    done = runner(model, "in", "-o", "out", "--format", "npy", "--batch", 4, "--json", "-v")
    assert done.stderr.count("batches of 4") == 3
    assert [json.loads(line)["input"] for line in done.stdout.splitlines()] == [f"in/{i:02}.npy" for i in range(21)]
    for index, shape in enumerate(shapes):
        assert np.load(tmp_path / f"out/{index:02}.npy.npy").tolist() == np.full(shape, -index).tolist()
