"""Models written layer by layer in MNN's text form, so that no converter renames, fuses or corrects them."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scripts.mnn_tools import convert


class Net:
    """Each method adds a layer, and returns the index of its tensor, which has the layer's name."""

    def __init__(self) -> None:
        self.layers: list[dict[str, Any]] = []

    def add(self, name: str, kind: str, inputs: Sequence[int] = (), parameters: str = "", **fields: object) -> int:
        layer = {"name": name, "type": kind, "inputIndexes": list(inputs), "outputIndexes": [len(self.layers)]}
        self.layers.append(layer | ({"main_type": parameters, "main": fields} if parameters else {}))
        return len(self.layers) - 1

    def input(self, shape: Sequence[int], name: str = "x", layout: str = "NC4HW4") -> int:
        return self.add(name, "Input", (), "Input", dims=list(shape), dtype="DT_FLOAT", dformat=layout)

    def convolution(self, name: str, x: int, weights: NDArray[np.float32]) -> int:
        outputs, inputs, size, _ = weights.shape
        common = {"kernelX": size, "kernelY": size, "padX": size // 2, "padY": size // 2}
        common |= {"outputCount": outputs, "inputCount": inputs}
        values = weights.ravel().tolist()
        return self.add(name, "Convolution", [x], "Convolution2D", common=common, weight=values, bias=[0.0] * outputs)

    def unary(self, name: str, x: int, function: str) -> int:
        return self.add(name, "UnaryOp", [x], "UnaryOp", opType=function)

    def save(self, path: Path, framework: str = "ONNX") -> Path:
        """The last layer is the output."""
        names = [layer["name"] for layer in self.layers]
        net = {"oplists": self.layers, "tensorName": names, "outputName": names[-1:], "sourceType": framework}
        text = path.with_suffix(".layers")
        text.write_text(json.dumps(net))
        return convert(text, path, framework="JSON")
