"""Tiny networks against PyTorch's and timm's results, which scripts/networks/store.py stored."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from scripts.mnn_tools import convert
from tests.graphs import difference

STORED = Path(__file__).with_name("pytorch")


def converted(name, folder):
    return convert(STORED / f"{name}.onnx", folder / f"{name}.mnn", "--useGeluApproximation", "0")


@pytest.mark.parametrize("name", ["resnet", "vit", "unet", "upscaler"])
def test_tensors_get_pytorchs_results(runner, tmp_path, name):
    stored = np.load(STORED / f"{name}.npz")
    runner(converted(name, tmp_path), STORED / f"{name}.npz", "--precision", "fp32", "--task", "raw", "-o", "got.npy")
    assert difference(np.load(tmp_path / "got.npy"), stored["output"]) is None


@pytest.mark.parametrize("name", ["resnet", "vit"])
def test_a_photo_gets_timms_input_and_answer(runner, tmp_path, name):
    stored = np.load(STORED / f"{name}.npz")
    shutil.copy(STORED / f"{name}.json", tmp_path)
    flags = ["--precision", "fp32", "--top", "10", "--save-input", "input.npy"]
    (record,) = runner.json(converted(name, tmp_path), STORED / "cat.png", *flags)

    # Pillow rounds to a grey level after each of its two passes.
    one_grey_level = 1 / 255 / 0.224
    assert np.abs(np.load(tmp_path / "input.npy") - stored["input"]).max() <= 1.5 * one_grey_level
    odds = np.exp(stored["output"][0])
    assert record["top"][0]["index"] == odds.argmax()
    scores = {top["index"]: top["score"] for top in record["top"]}
    assert scores == pytest.approx(dict(enumerate(odds / odds.sum())), abs=0.005)
