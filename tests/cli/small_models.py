"""Tiny models and pictures whose right answers are plain to see."""

import numpy as np
import onnx
from onnx import helper, numpy_helper
from PIL import Image

from scripts import mnn_tools

node = helper.make_node


def save_onnx(folder, name, nodes, inputs, outputs, constants=None, metadata=None):
    """`inputs` maps names to shapes, or to a type and a shape. Returns the file's path."""
    typed = {
        key: value if isinstance(value, tuple) else (onnx.TensorProto.FLOAT, value) for key, value in inputs.items()
    }
    graph = helper.make_graph(
        nodes,
        name,
        [helper.make_tensor_value_info(key, *value) for key, value in typed.items()],
        [helper.make_tensor_value_info(key, onnx.TensorProto.FLOAT, None) for key in outputs],
        [numpy_helper.from_array(np.asarray(value), key) for key, value in (constants or {}).items()],
    )
    source = folder / f"{name}.onnx"
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    helper.set_model_props(model, metadata or {})
    onnx.save(model, source)
    return source


def build(folder, name, nodes, inputs, outputs, constants=None, flags=(), metadata=None):
    """The same, converted to an .mnn file."""
    source = save_onnx(folder, name, nodes, inputs, outputs, constants, metadata)
    return mnn_tools.convert(source, folder / f"{name}.mnn", *flags)


def floats(values):
    return np.asarray(values, np.float32)


def identity(folder, name, shape):
    """Two negations, since the converter would drop an Identity."""
    return build(folder, name, [node("Neg", ["x"], ["negated"]), node("Neg", ["negated"], ["y"])], {"x": shape}, ["y"])


def colour_classifier(folder, name, flatten=(-1, 3)):
    """Scores red, green and blue by their mean, times 8. `flatten` is the shape in its Reshape."""
    nodes = [
        node("Conv", ["x", "gain"], ["scaled"]),
        node("GlobalAveragePool", ["scaled"], ["means"]),
        node("Reshape", ["means", "flat"], ["y"]),
    ]
    constants = {"gain": floats(8 * np.eye(3)).reshape(3, 3, 1, 1), "flat": np.int64(flatten)}
    return build(folder, name, nodes, {"x": [1, 3, 8, 8]}, ["y"], constants)


def fixed_outputs(folder, name, outputs, size=64, flags=(), metadata=None):
    """Takes a picture, and gives `outputs` whatever it shows."""
    nodes = [node("ReduceMean", ["x"], ["mean"], keepdims=0), node("Abs", ["mean"], ["positive"])]
    nodes.append(node("Min", ["positive", "zero"], ["nothing"]))
    nodes += [node("Add", [f"{key}_values", "nothing"], [key]) for key in outputs]
    constants = {"zero": floats(0), **{f"{key}_values": floats(value) for key, value in outputs.items()}}
    return build(folder, name, nodes, {"x": [1, 3, size, size]}, list(outputs), constants, flags, metadata)


def scene(width, height):
    """Ramps, a checkerboard and noise: every way to sample it wrongly shows."""
    y, x = np.mgrid[:height, :width]
    noise = np.random.default_rng(width).integers(0, 256, (height, width))
    ramp = (x * 255 // max(width - 1, 1) + y * 255 // max(height - 1, 1)) // 2
    return Image.fromarray(np.stack([ramp, (x // 3 + y // 3) % 2 * 255, noise], -1).astype(np.uint8))


def patch(channel, level=255, size=(12, 9)):
    """Pure red, green or blue."""
    return Image.new("RGB", size, tuple(level * (c == channel) for c in range(3)))
