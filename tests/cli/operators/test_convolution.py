"""Convolution, pooling and resizing, from ONNX."""

import itertools

import numpy as np
import pytest
from differential import compare

from tests.graphs import OnnxGraph


def test_convolution(runner):
    net = OnnxGraph()
    x = net.input(2, 5, 9, 8)
    for kernel, attributes in [
        ((1, 1), {}),
        ((1, 1), {"strides": [2, 2], "pads": [1, 1, 1, 1]}),
        ((3, 3), {"pads": [0, 1, 2, 0], "strides": [2, 1]}),
        ((3, 2), {"dilations": [2, 3], "pads": [2, 2, 2, 2]}),
        ((4, 3), {"auto_pad": "SAME_UPPER", "strides": [2, 2]}),
        ((1, 1), {"auto_pad": "SAME_UPPER", "strides": [2, 2]}),
        ((3, 3), {"auto_pad": "VALID", "strides": [2, 3]}),
        ((9, 8), {}),
    ]:
        net.check(net.Conv(x, net.values(7, 5, *kernel), net.values(7), **attributes))
    lower = net.Conv(x, net.values(3, 5, 2, 2), auto_pad="SAME_LOWER")
    net.check(lower, source_differs="The converter writes SAME_LOWER as SAME_UPPER.")
    net.check(
        net.Relu(net.Conv(x, net.values(3, 5, 3, 3))), net.Clip(net.Conv(x, net.values(3, 5, 3, 3) * 4), 0.0, 6.0)
    )
    line = net.Conv(net.input(2, 3, 11), net.values(4, 3, 3), net.values(4), kernel_shape=[3], pads=[1, 2], strides=[2])
    net.check(net.Neg(line))  # As an output itself, it would lose its Squeeze in the converter.
    net.check(
        net.Conv(
            net.input(1, 2, 4, 5, 6), net.values(3, 2, 2, 3, 3), net.values(3), kernel_shape=[2, 3, 3], pads=[1] * 6
        )
    )
    compare(runner, net)


GROUPS = [
    (2, 1, 3),
    (2, 4, 4),
    (3, 3, 6),
    (3, 6, 1),
    (32, 4, 3),
    (5, 1, 1),
    (5, 1, 2),
]  # Then channels in and out of each.


@pytest.mark.parametrize("flags", [[], ["--groupConvNative"]], ids=["split", "native"])
def test_grouped_convolution(runner, flags):
    net = OnnxGraph()
    for groups, inputs, outputs in GROUPS:
        weights, bias = net.values(groups * outputs, inputs, 3, 3), net.values(groups * outputs)
        net.check(net.Conv(net.input(2, groups * inputs, 5, 6), weights, bias, group=groups, pads=[1] * 4))
    compare(runner, net, *flags)


@pytest.mark.parametrize("flags", [[], ["--groupConvNative"]], ids=["split", "native"])
def test_grouped_deconvolution(runner, flags):
    net = OnnxGraph()
    for groups, inputs, outputs in GROUPS:
        weights, bias = net.values(groups * inputs, outputs, 3, 2), net.values(groups * outputs)
        net.check(net.ConvTranspose(net.input(2, groups * inputs, 3, 4), weights, bias, group=groups, strides=[2, 2]))
    compare(runner, net, *flags, mnn_fails="It has no grouped deconvolution, and crashes." if flags else "")


def test_deconvolution(runner):
    net = OnnxGraph()
    x = net.input(2, 3, 4, 5)
    for kernel, attributes in [
        ((1, 1), {}),
        ((2, 2), {"strides": [2, 2]}),
        ((3, 3), {"strides": [2, 3], "pads": [1, 0, 0, 1], "output_padding": [1, 2]}),
        ((3, 2), {"strides": [2, 1], "dilations": [2, 2], "pads": [1, 1, 1, 1]}),
        ((4, 3), {"strides": [2, 2], "auto_pad": "SAME_UPPER"}),
    ]:
        net.check(net.ConvTranspose(x, net.values(3, 5, *kernel), net.values(5), **attributes))
    line = net.ConvTranspose(net.input(1, 3, 7), net.values(3, 2, 4), kernel_shape=[4], strides=[2], pads=[1, 1])
    net.check(net.Neg(line))  # As an output itself, it would lose its Squeeze in the converter.
    net.check(
        net.ConvTranspose(
            net.input(1, 2, 3, 3, 4), net.values(2, 3, 2, 2, 2), kernel_shape=[2, 2, 2], strides=[2, 2, 2]
        )
    )
    compare(runner, net)


def test_weights_at_run_time(runner):
    net = OnnxGraph()
    x = net.input(2, 4, 6, 5)
    square = {"kernel_shape": [3, 3], "pads": [1] * 4}
    net.check(net.Conv(x, net.input(5, 4, 3, 3), net.input(5), **square))
    net.check(net.Conv(x, net.input(3, 4, 2, 1), strides=[2, 1]))
    net.check(net.Conv(x, net.input(4, 1, 3, 3), net.input(4), group=4, **square))
    net.check(net.Conv(x, net.input(6, 2, 3, 3), net.input(6), group=2, **square))
    net.check(net.ConvTranspose(x, net.input(4, 3, 3, 3), net.input(3), strides=[2, 2], **square))
    net.check(net.ConvTranspose(x, net.input(4, 1, 3, 3), net.input(4), group=4, strides=[2, 2], **square))
    compare(runner, net)


def test_pooling(runner):
    net = OnnxGraph()
    x = net.input(2, 3, 7, 8, low=-3, high=-1)  # A maximum that started at zero, or counted padding, would show.
    for attributes in [
        {"kernel_shape": [2, 2], "strides": [2, 2]},
        {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1]},
        {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1], "ceil_mode": 1},
        {"kernel_shape": [3, 2], "strides": [1, 3], "pads": [2, 0, 1, 1]},
        {"kernel_shape": [2, 3], "strides": [2, 2], "ceil_mode": 1},
        {"kernel_shape": [3, 3], "strides": [2, 2], "auto_pad": "SAME_UPPER"},
        {"kernel_shape": [3, 3], "strides": [2, 2], "auto_pad": "VALID"},
    ]:
        net.check(net.MaxPool(x, **attributes), net.AveragePool(x, **attributes))
    net.check(net.AveragePool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4, count_include_pad=1))
    net.check(
        net.AveragePool(x, kernel_shape=[3, 3], strides=[1, 1], pads=[0, 0, 2, 2], count_include_pad=1),
        mnn_differs="It counts as much padding after the image as before it.",
    )
    net.check(
        net.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2], pads=[1] * 4, ceil_mode=1),
        source_differs="MNN keeps a last window that starts in the padding, and later layers' shapes depend on that.",
    )
    line, volume = net.input(2, 3, 9), net.input(1, 2, 4, 5, 6)
    net.check(net.MaxPool(line, kernel_shape=[3], strides=[2], pads=[1, 1]))
    net.check(net.AveragePool(line, kernel_shape=[2], strides=[2]))
    net.check(net.MaxPool(volume, kernel_shape=[2, 3, 2], strides=[2, 1, 2], pads=[1] * 6))
    net.check(net.AveragePool(volume, kernel_shape=[2, 2, 2], strides=[1, 2, 2], pads=[0] * 6))
    for y in (x, line, volume):
        net.check(net.GlobalAveragePool(y), net.GlobalMaxPool(y))
    plane = net.input(1, 1, 6, 7)
    net.check(*net.MaxPool(plane, kernel_shape=[3, 2], strides=[2, 2], outputs=2))
    padded = net.MaxPool(plane, kernel_shape=[3, 2], strides=[2, 2], pads=[1, 0, 1, 0], outputs=2)
    net.check(*padded, mnn_differs="With positions, a window that touches the padding gives its start value.")
    compare(runner, net)


def test_resizing(runner):
    net = OnnxGraph()
    x = net.input(2, 3, 5, 6)
    filters = [
        {"mode": "nearest", "nearest_mode": "floor"},
        {"mode": "nearest", "nearest_mode": "round_prefer_floor"},
        {"mode": "linear"},
        {"mode": "cubic"},
    ]
    for mode, mapping in itertools.product(
        filters, ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    ):
        before_edge = mode["mode"] == "cubic" and "half_pixel" in mapping
        note = "It rounds the first row's negative position towards zero, not down." if before_edge else ""
        y = net.Resize(x, "", "", [2, 3, 12, 5], coordinate_transformation_mode=mapping, **mode)
        net.check(y, mnn_differs=note)
    for mapping in ["half_pixel", "pytorch_half_pixel", "align_corners"]:
        net.check(net.Resize(x, "", "", [2, 3, 1, 4], coordinate_transformation_mode=mapping, mode="linear"))
    net.check(
        net.Resize(x, "", [1.0, 1.0, 2.0, 1.7], mode="linear"), net.Resize(x, "", [1.0, 1.0, 0.5, 3.0], mode="nearest")
    )
    net.check(net.Resize(x, "", [1.0, 1.0, 3.0, 2.0]), source_differs="The converter's default mode is linear.")
    net.check(
        net.Resize(x, "", "", [2, 3, 8, 9], mode="cubic", cubic_coeff_a=-0.5),
        mnn_differs="The file has the coefficient, and MNN ignores it.",
    )
    net.check(
        net.Resize(net.input(2, 3, 5), "", [1.0, 1.0, 2.0], mode="linear"),
        mnn_fails="At rank 3 it gives zeros on some runs.",
    )
    net.check(
        net.Resize(
            net.input(1, 2, 2, 3, 4), "", "", [1, 2, 4, 6, 8], **filters[0], coordinate_transformation_mode="asymmetric"
        )
    )
    compare(runner, net)


def test_sampling(runner):
    net = OnnxGraph()
    x, grid = net.input(2, 3, 5, 6), net.input(2, 4, 3, 2, low=-1.5, high=1.5)
    for mode, corners in itertools.product(["bilinear", "nearest"], [0, 1]):
        for padding in ["zeros", "border"]:
            net.check(net.GridSample(x, grid, mode=mode, padding_mode=padding, align_corners=corners))
        reflected = net.GridSample(x, grid, mode=mode, padding_mode="reflection", align_corners=corners)
        net.check(reflected, mnn_differs="It clamps where the file asks for reflection.")
    boxes = net.input(np.array([[0, 0, 9, 7], [2.5, 1.2, 6, 8.4], [3, 3, 3.5, 3.2]], np.float32))
    images = net.input(np.array([1, 0, 1]))
    for mapping, samples in itertools.product(["half_pixel", "output_half_pixel"], [0, 2]):
        size = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5, "sampling_ratio": samples}
        net.check(net.RoiAlign(x, boxes, images, coordinate_transformation_mode=mapping, **size))
    rows = net.input(np.array([[1, 0, 0, 5, 4], [0, 1, 1, 3, 3]], np.float32))
    net.check(net.MaxRoiPool(x, rows, pooled_shape=[2, 2], spatial_scale=1.0))
    compare(runner, net)
