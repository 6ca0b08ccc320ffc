"""Ops that move or pick values, from ONNX."""

import itertools

import numpy as np
from differential import compare
from onnx import numpy_helper

from tests.graphs import OnnxGraph


def test_shapes(runner):
    net = OnnxGraph()
    x, scalar, deep = net.input(2, 1, 3, 4), net.input(), net.input(2, 1, 3, 2, 2, 3)
    net.check(net.Reshape(x, [0, -1, 2]), net.Flatten(x, axis=2), net.Flatten(x, axis=0), net.Flatten(x, axis=-1))
    net.check(net.Squeeze(x, [1]), net.Unsqueeze(x, [0, -1]), net.Transpose(x), net.Unsqueeze(scalar, [0]))
    net.check(net.Shape(x), net.Shape(x, start=1, end=-1), net.Size(x), net.Neg(scalar))
    net.check(net.Expand(x, [3, 1, 2, 1, 1]), net.Tile(x, [2, 3, 1, 2]), net.Tile(deep, [1, 2, 1, 2, 1, 2]))
    net.check(
        net.Transpose(deep, perm=[5, 2, 0, 4, 1, 3]), net.Softmax(deep, axis=3), net.Add(deep, net.input(2, 1, 3))
    )
    half = net.Div(net.Gather(net.Shape(x), [3]), [2])
    net.check(net.Reshape(x, net.Concat([-1], half, [2], axis=0)))
    # Without a value, the converter stores whatever its memory held.
    filled = net.ConstantOfShape(net.Shape(x), value=numpy_helper.from_array(np.float32([1.5])))
    net.check(net.Add(filled, scalar), net.Mul(net.Range(1.0, 2.0, 0.3), scalar))
    net.check(net.Range(net.Size(x), 3, -5))
    compare(runner, net)


def test_every_permutation_between_convolutions(runner):
    net = OnnxGraph()
    shape = (2, 3, 5, 7)

    def copy(x, channels):
        return net.Conv(x, np.eye(channels, dtype=np.float32).reshape(channels, channels, 1, 1))

    x = copy(net.input(np.arange(210, dtype=np.float32).reshape(shape)), 3)
    for order in itertools.permutations(range(4)):
        net.check(copy(net.Transpose(x, perm=order), shape[order[1]]))
    compare(runner, net)


def test_slicing_and_joining(runner):
    net = OnnxGraph(opset=18)
    x, largest = net.input(3, 6, 5), 2**63 - 1
    net.check(net.Slice(x, [1], [largest], [1]), net.Slice(x, [0, -4], [-1, 99], [0, -1], [1, 2]))
    net.check(net.Slice(x, [-1], [-largest], [1], [-1]), net.Slice(x, [4, 9], [0, 1], [2, 1], [-3, -2]))
    net.check(net.Slice(x, [1, 2], [2, 5]), *net.Split(x, [1, 3, 2], axis=1, outputs=3))
    net.check(*net.Split(x, axis=1, num_outputs=2, outputs=2))
    empty = net.Slice(x, [2], [2], [1])
    net.check(empty, net.Relu(empty), net.Concat(x, empty, net.input(3, 1, 5), axis=1), net.Concat(x, x, axis=-1))
    image = net.input(2, 8, 4, 6)
    first, second = net.Split(net.Conv(image, net.values(7, 8, 1, 1)), [3, 4], axis=1, outputs=2)
    net.check(net.Conv(net.Concat(second, image, first, axis=1), net.values(2, 15, 1, 1)))
    net.check(net.DepthToSpace(image, blocksize=2), net.DepthToSpace(image, blocksize=2, mode="CRD"))
    net.check(net.SpaceToDepth(image, blocksize=2), net.Trilu(x, 1), net.Trilu(x, upper=0))
    net.check(net.ReverseSequence(x, [6, 1, 3], batch_axis=0, time_axis=1))

    compare(runner, net)


def test_padding(runner):
    net = OnnxGraph(opset=18)
    x = net.input(2, 3, 4, 5)
    for mode in ["constant", "reflect", "edge"]:
        net.check(net.Pad(x, [0, 0, 1, 2, 0, 0, 3, 0], mode=mode))
        unwritten = "" if mode == "constant" else "It mirrors only three axes, and leaves the rest unwritten."
        net.check(net.Pad(x, [1, 1, 0, 0, 0, 2, 0, 1], mode=mode), mnn_fails=unwritten)
    net.check(net.Pad(x, [0, 1, 0, 1, 0, 0, 2, 0], 2.5), net.Pad(x, [0, 0, 1, 1, 0, 0, 1, 1], net.input()))
    net.check(
        net.Pad(x, [0, 0, -1, 1, 0, -1, 0, -2]), net.Pad(net.input(net.integers(2, 3)), [1, 0, 0, 2], np.int32(7))
    )
    net.check(net.Conv(net.Pad(x, [0, 0, 1, 0, 0, 0, 2, 1]), net.values(2, 3, 3, 3)))
    compare(runner, net)


def test_gathering_and_scattering(runner):
    net = OnnxGraph(opset=18)
    x = net.input(3, 4, 5)

    def indices(values):
        return net.input(np.array(values))

    net.check(net.Gather(x, indices([[0, -1], [2, 1]]), axis=1), net.Gather(x, -2, axis=2), net.Gather(x, [2, 0]))
    net.check(net.Gather(net.values(9, 4), indices([[8, 0, 3]])), net.Gather(net.input(net.integers(5)), indices(3)))
    net.check(net.GatherElements(x, indices(net.integers(2, 6, 5, low=0, high=4)), axis=1))
    net.check(net.GatherND(x, indices([[[2, 3]], [[0, 1]]])), net.GatherND(x, indices([[1], [3], [0]]), batch_dims=1))
    rows = indices([[2, 1], [0, 3], [1, 1]])
    net.check(net.ScatterND(x, [[1]], net.input(1, 4, 5)), net.ScatterND(x, indices([[2, 1, -1]]), net.input(1)))
    net.check(net.ScatterND(x, rows, net.input(3, 5)), mnn_differs="It takes a row's length from the wrong axes.")
    summed = net.ScatterND(x, indices([[2], [0], [2]]), net.input(3, 4, 5), reduction="add")
    net.check(summed, source_differs="The converter drops the reduction.")
    matrix, places = net.input(3, 4), indices([[3, 0], [1, 2]])
    net.check(net.ScatterElements(matrix, places, net.input(2, 2), axis=1))
    for reduction in ["add", "mul"]:
        net.check(net.ScatterElements(matrix, indices([[1, 2], [1, 0]]), net.input(2, 2), reduction=reduction))
    net.check(net.OneHot(indices([[0, 3], [2, 2]]), 4, [0.5, 2.0], axis=-1))
    net.check(net.OneHot(indices([1, 0]), 3, [0.0, 1.0], axis=0))
    compare(runner, net)


def test_sizes_that_depend_on_values(runner):
    net = OnnxGraph()
    x = net.input(3, 4)
    chosen = net.Greater(x, 0.0)
    places = net.NonZero(chosen)
    net.check(places, net.Exp(net.GatherND(x, net.Transpose(places))), net.NonZero(net.Greater(x, 5.0)))
    net.check(net.Compress(x, net.input(np.array([True, False, True])), axis=0))
    net.check(*net.Unique(net.input(np.array([4, -1, 4, 7, -1, 4])), outputs=4))
    count = net.input(np.array([2]))
    net.check(net.Reshape(x, net.Concat(count, [-1], axis=0)), *net.TopK(x, count, outputs=2))
    corners = net.values(2, 12, 2, low=0, high=1)
    boxes, scores = net.input(np.concatenate([corners, corners + 0.8], 2)), net.input(2, 3, 12, low=0)
    net.check(net.NonMaxSuppression(boxes, scores, [5], [0.4], [0.3]))
    compare(runner, net)


def test_sequences(runner):
    net = OnnxGraph()
    x = net.input(4, 6)
    pieces = net.SplitToSequence(x, [1, 2, 3], axis=1)
    net.check(net.SequenceAt(pieces, 1), net.ConcatFromSequence(net.SequenceErase(pieces, 0), axis=1))
    rows = net.SequenceInsert(net.SequenceConstruct(x, net.Neg(x)), net.input(4, 6), 1)
    net.check(net.ConcatFromSequence(rows, axis=1, new_axis=1))
    compare(runner, net)
