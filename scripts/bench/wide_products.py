"""A chain of 1x4096 by 4096x14336 products, whose weights together are far more than a GPU's cache holds.

MNN's converter takes a minute over so many weights, so random codes are written straight to the model's side file.
"""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from scripts import mnn_tools
from scripts.export import save_case

DEPTH, WIDTH, LAYERS, BLOCK = 4096, 14336, 4, 64


def random_layer(bits: int, random: np.random.Generator) -> tuple[dict[str, Any], list[bytes], Any]:
    """MNN's description of the encoding, the side file's pieces, and the weights that they stand for."""
    if bits == 16:
        halves = ((random.random((WIDTH, DEPTH), np.float32) - 0.5) / 18).astype(np.float16)
        return {"type": 3}, [halves.tobytes(), b""], halves.astype(np.float32)
    levels, blocks = 1 << bits, WIDTH * DEPTH // BLOCK
    choices = random.integers(0, levels, (blocks, BLOCK), np.uint8)
    steps = random.uniform(0.8, 1.2, (blocks, 1)).astype(np.float32) / (18 * levels)
    lowest = -steps * (levels - 1) / 2
    header = b"\2" + np.array([blocks, BLOCK], "<u4").tobytes() + bytes([levels % 256])
    table = np.arange(-levels // 2, levels // 2).astype(np.int8).tobytes()
    stream = choices if bits == 8 else choices[:, ::2] << 4 | choices[:, 1::2]
    fields = {"type": 1, "shapeInt32": True, "quantScale": 1.0, "aMin": -levels // 2, "readType": blocks}
    pieces = [header + table + stream.tobytes(), np.hstack([lowest, steps]).tobytes()]
    return fields, pieces, (choices * steps + lowest).reshape(WIDTH, DEPTH)


def export(model: Path, bits: int) -> None:
    """Each product reads the start of the one before, and the output is their sum."""
    random = np.random.default_rng(0)
    ops: list[dict[str, Any]] = []
    names: list[str] = []

    def add(kind: str, inputs: list[int], table: str, outputs: int = 1, **fields: Any) -> int:
        made = list(range(len(names), len(names) + outputs))
        names.extend(f"t{index}" for index in made)
        ops.append({"type": kind, "inputIndexes": inputs, "outputIndexes": made, "main_type": table, "main": fields})
        return made[0]

    example = random.standard_normal((1, DEPTH, 1, 1), np.float32)
    x, total = add("Input", [], "Input", dims=example.shape, dtype="DT_FLOAT"), None
    row, expected = example.ravel(), np.zeros(WIDTH)
    with Path(f"{model}.weight").open("wb") as side_file:
        for _ in range(LAYERS):
            encoding, pieces, weights = random_layer(bits, random)
            external = [side_file.tell(), *map(len, pieces), 0, 0]
            side_file.writelines(pieces)
            common = {"inputCount": DEPTH, "outputCount": WIDTH}
            y = add("Convolution", [x], "Convolution2D", common=common, quanParameter=encoding, external=external)
            x = add("Slice", [y], "Slice", outputs=2, axis=1, slicePoints=[DEPTH])
            total = y if total is None else add("BinaryOp", [total, y], "BinaryOp", opType="ADD")
            row = weights @ row[:DEPTH]
            expected += row
    names[0], names[-1] = "input", "output"
    save_case(example, expected, model.with_suffix(".case"))
    with tempfile.TemporaryDirectory(dir=model.parent) as scratch:
        text = Path(scratch) / "model.json"
        text.write_text(json.dumps({"oplists": ops, "tensorName": names, "outputName": ["output"]}))
        mnn_tools.convert(text, text.with_suffix(".mnn"), framework="JSON").replace(model)
