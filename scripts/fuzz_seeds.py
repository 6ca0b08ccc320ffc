"""Writes the fuzzers' first inputs: SEEDS/model, onnx, weights, arrays and sidecar."""

import argparse
import contextlib
import copy
import hashlib
import io
import itertools
import json
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import flatbuffers
import mnn_generated  # scripts/fuzz makes it from the schema.
import numpy as np
import onnx
from google.protobuf.message import DecodeError

LARGEST_SOURCE_BYTES, LARGEST_MODEL_BYTES = 2**21, 8192
DENSE_TABLE, SPARSE_TABLE, HALVES, BYTES = 1, 2, 3, 4


def _only_for(net: Any, output: int) -> Any:
    """The part of a model that makes one tensor, with its tensors numbered again."""
    needed = {output}
    ops: list[Any] = []
    for op in reversed(net.ops):
        if needed.intersection(_numbers(op.outputs)):
            ops.insert(0, copy.copy(op))
            needed.update(_numbers(op.inputs), _numbers(op.outputs))
    tensors = sorted(needed - {-1})
    numbers = {old: new for new, old in enumerate(tensors)} | {-1: -1}
    part = copy.copy(net)
    part.ops, part.tensorNames, part.outputNames = ops, [str(new) for new in range(len(tensors))], None
    part.facts = [copy.copy(facts) for facts in net.facts or [] if facts.tensor in needed]
    part.bizCode = None
    for facts in part.facts:
        facts.tensor = numbers[facts.tensor]
    for op in ops:
        op.inputs, op.outputs = ([numbers[old] for old in _numbers(olds)] for olds in (op.inputs, op.outputs))
        op.name = None
    return part


def _numbers(values: Any) -> list[int]:
    return [] if values is None else [int(value) for value in values]


def _parts(content: bytes) -> Iterator[bytes]:
    """A test's model has many outputs. One each makes small seeds, in which a mutation is likely to matter."""
    net = mnn_generated.NetT.InitFromPackedBuf(content)
    for name in net.outputNames or []:
        builder = flatbuffers.Builder()
        builder.Finish(_only_for(net, net.tensorNames.index(name)).Pack(builder))
        yield bytes(builder.Output())


def models(folders: Iterable[Path]) -> Iterator[bytes]:
    for path in itertools.chain.from_iterable(folder.rglob("*.mnn") for folder in folders):
        if not path.is_file() or path.stat().st_size > LARGEST_SOURCE_BYTES:
            continue
        seeds = [path.read_bytes()]
        with contextlib.suppress(struct.error, TypeError, ValueError):  # Some tests damage their models.
            seeds += _parts(seeds[0])
        yield from (seed for seed in seeds if len(seed) <= LARGEST_MODEL_BYTES)


def _onnx_parts(model: onnx.ModelProto) -> Iterator[onnx.ModelProto]:
    for output in model.graph.output:
        part, needed = copy.deepcopy(model), {output.name}
        for node in reversed(model.graph.node):
            if needed.intersection(node.output):
                needed.update(node.input)
            else:
                part.graph.node.remove(node)
        for items, wanted in (
            (part.graph.input, needed),
            (part.graph.initializer, needed),
            (part.graph.output, {output.name}),
        ):
            for item in [item for item in items if item.name not in wanted]:
                items.remove(item)
        yield part


def _with_stored_settings(model: onnx.ModelProto, inputs: Path) -> onnx.ModelProto:
    """The fuzzer's inputs are zeros. Shapes, axes and scales are stored, so that they hold and get mutated."""
    for name, values in list(np.load(inputs).items())[1:] if inputs.exists() else []:
        if values.size <= 16:
            model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    return model


def onnx_models(folders: Iterable[Path]) -> Iterator[bytes]:
    for path in itertools.chain.from_iterable(folder.rglob("*.onnx") for folder in folders):
        if not path.is_file() or path.stat().st_size > LARGEST_MODEL_BYTES * 8:
            continue
        with contextlib.suppress(DecodeError):  # Some tests damage their models.
            model = _with_stored_settings(onnx.load(path, load_external_data=False), path.with_name("inputs.npz"))
            seeds = (seed.SerializeToString() for seed in [model, *_onnx_parts(model)])
            yield from (seed for seed in seeds if len(seed) <= LARGEST_MODEL_BYTES)


def _coded_layer(encoding: int, asymmetric: bool, stream: bytes, positions: bytes = b"") -> bytes:
    """A layer of 2 x 8 weights, behind the header of tests/fuzz/weights.cpp."""
    scales = np.arange(1, 5 if asymmetric else 3, dtype=np.float32).tobytes()
    header = bytes([encoding, asymmetric, 0, 0, 0, 1, 0, 2, 16 if positions else 0, len(scales), len(positions)])
    return header + scales + positions + stream


def weights() -> Iterator[bytes]:
    random = np.random.default_rng(0)
    shape = struct.pack("<BHH", 2, 2, 8)
    for bits, asymmetric in itertools.product(range(1, 9), (False, True)):
        table = bytes([2**bits % 256]) + (np.arange(2**bits) - 2 ** (bits - 1)).astype(np.int8).tobytes()
        yield _coded_layer(DENSE_TABLE, asymmetric, shape + table + random.bytes(2 * bits))
        steps = struct.pack("<IBH", 8, 2, 0x5555)
        yield _coded_layer(SPARSE_TABLE, asymmetric, shape + steps + table + random.bytes(bits))
        yield _coded_layer(BYTES, asymmetric, random.bytes(16))
    yield _coded_layer(HALVES, False, np.arange(16, dtype=np.float16).tobytes())
    yield _coded_layer(0, False, b"", struct.pack("<II", 3, 9))


def arrays() -> Iterator[bytes]:
    for dtype, shape in itertools.product(["<f4", ">f8", "<f2", "<i8", ">i2", "u1", "?"], [(), (0, 2), (2, 3, 2)]):
        values = np.arange(np.prod(shape)).reshape(shape).astype(dtype)
        files = [io.BytesIO() for _ in range(4)]
        np.save(files[0], values)
        np.lib.format.write_array(files[1], values.T, version=(2, 0))
        np.savez(files[2], values, named=values.T)
        np.savez_compressed(files[3], x=values)
        yield from (file.getvalue() for file in files)
    yield b"\xef\xbb\xbf1 2.5e1,-3\r\n\r\nnan inf 4\n"


def sidecars() -> Iterator[bytes]:
    settings: list[dict[str, object]] = [
        {"size": "224x224", "fit": "crop", "crop_fraction": 0.9, "filter": "bicubic", "mean": [0.5], "std": [1, 2, 3]},
        {"fit": "letterbox", "border": 114, "color": "bgr", "pixel_mean": [1, 2, 3], "pixel_scale": [0.5]},
        {"preset": "imagenet", "color": "gray", "fit": "none"},
    ]
    for preprocess, labels in itertools.product(settings, (["cat", "猫"], "labels.txt")):
        sidecar = {"version": 1, "task": "classify", "labels": labels, "preprocess": preprocess, "source": {"a": []}}
        yield json.dumps(sidecar).encode()
    for task in ("detect", "classify", "segment"):
        metadata = {"author": "Ultralytics", "task": task, "imgsz": [64, 32], "stride": 32, "names": {0: "a", 1: "b"}}
        yield json.dumps(metadata).encode()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", type=Path)
    parser.add_argument("models", type=Path, nargs="+", help="folders in which tests have left their models")
    arguments = parser.parse_args()
    kinds = {
        "model": models(arguments.models),
        "onnx": onnx_models(arguments.models),
        "weights": weights(),
        "arrays": arrays(),
        "sidecar": sidecars(),
    }
    for kind, seeds in kinds.items():
        folder = arguments.seeds / kind
        folder.mkdir(parents=True, exist_ok=True)
        for seed in seeds:
            (folder / hashlib.sha1(seed).hexdigest()).write_bytes(seed)


if __name__ == "__main__":
    main()
