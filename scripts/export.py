"""From a PyTorch module to a .mnn file."""

import tempfile
import warnings
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike

from scripts import mnn_tools


def export_onnx(module: torch.nn.Module, example: torch.Tensor, path: Path) -> None:
    """The graph has one input, "input", and one output, "output". Their batch size is open."""
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module,
            (example,),
            str(path),
            dynamo=False,
            opset_version=17,
            input_names=["input"],
            output_names=["output"],
            dynamic_axes={"input": {0: "batch"}, "output": {0: "batch"}},
        )


def export_mnn(
    module: torch.nn.Module, example: torch.Tensor, path: Path, *flags: str, keep_onnx: bool = False
) -> None:
    """`flags` go to MNN's converter. The file appears only when it is whole."""
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        onnx_file = Path(scratch) / "model.onnx"
        export_onnx(module, example, onnx_file)
        converted = mnn_tools.convert(onnx_file, Path(scratch) / "model.mnn", *flags)
        if keep_onnx:
            onnx_file.replace(path.with_suffix(".onnx"))
        converted.replace(path)


def save_case(example: ArrayLike, expected: ArrayLike, folder: Path) -> None:
    """Writes what `runner check` reads."""
    folder.mkdir(exist_ok=True)
    np.savez(folder / "inputs.npz", input=example)
    np.savez(folder / "expected.npz", output=expected)


def write_case(network: torch.nn.Module, example: torch.Tensor, folder: Path) -> None:
    """Saves an input with PyTorch's output for it."""
    with torch.no_grad():
        save_case(example.numpy(), network(example).numpy(), folder)
