"""Models written layer by layer in MNN's text form, so that no converter renames, fuses or corrects them."""

import json

import numpy as np

from scripts.mnn_tools import convert


class Net:
    def __init__(self):
        self.layers, self.tensors = [], []

    def add(self, name, kind, inputs=(), parameters=None, **fields):
        layer = {"name": name, "type": kind, "inputIndexes": list(inputs), "outputIndexes": [len(self.tensors)]}
        self.layers.append(layer | ({"main_type": parameters, "main": fields} if parameters else {}))
        self.tensors.append(name)
        return len(self.tensors) - 1

    def input(self, shape, name="x", layout="NC4HW4"):
        return self.add(name, "Input", (), "Input", dims=list(shape), dtype="DT_FLOAT", dformat=layout)

    def convolution(self, name, x, weights):
        outputs, inputs, size, _ = weights.shape
        common = {"kernelX": size, "kernelY": size, "padX": size // 2, "padY": size // 2}
        common |= {"outputCount": outputs, "inputCount": inputs}
        values = {"weight": weights.ravel().tolist(), "bias": [0.0] * outputs}
        return self.add(name, "Convolution", [x], "Convolution2D", common=common, **values)

    def unary(self, name, x, function):
        return self.add(name, "UnaryOp", [x], "UnaryOp", opType=function)

    def save(self, path, outputs=None, framework="ONNX"):
        net = {"oplists": self.layers, "tensorName": self.tensors, "outputName": outputs or self.tensors[-1:]}
        text = path.with_suffix(".layers")
        text.write_text(json.dumps(net | {"sourceType": framework}))
        return convert(text, path, framework="JSON")


def convolve(x, weights):
    """The same as `Net.convolution`, in NumPy."""
    size = weights.shape[-1]
    padded = np.pad(x, [(0, 0), (0, 0), (size // 2,) * 2, (size // 2,) * 2])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (size, size), axis=(2, 3))
    return np.einsum("nchwij,ocij->nohw", windows, weights).astype(np.float32)


def random_values(*shape, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, shape).astype(np.float32)


WEIGHTS = {
    "first": random_values(8, 3, 3, 3, seed=1),
    "middle": random_values(8, 8, 1, 1, seed=2),
    "last": random_values(5, 8, 1, 1, seed=3),
}


def three_convolutions(path, shape=(1, 3, 6, 7), weights=WEIGHTS, **options):
    net = Net()
    value = net.input(shape)
    for name, values in weights.items():
        value = net.convolution(name, value, values)
    return net.save(path, **options)


def three_convolutions_of(x):
    for values in WEIGHTS.values():
        x = convolve(x, values)
    return x
