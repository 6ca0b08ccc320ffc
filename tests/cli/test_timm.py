"""The whole way from a photo to probabilities, against timm's own pipeline. Run by scripts/with-pytorch."""

import os
import subprocess
from pathlib import Path

import pytest
from PIL import Image

timm = pytest.importorskip("timm")
skimage = pytest.importorskip("skimage")

NAME = "resnet50.a1_in1k"
PHOTOS = ["chelsea.png", "coffee.png", "rocket.jpg", "astronaut.png", "motorcycle_left.png", "camera.png"]


def test_photos_get_timms_answers(runner, tmp_path):
    """TIMM_MODEL may name what `scripts/get-model resnet50.a1_in1k` has already written."""
    model = os.environ.get("TIMM_MODEL")
    if not model:
        subprocess.run([Path(__file__).resolve().parents[2] / "scripts" / "get-model", NAME], cwd=tmp_path, check=True)
        model = "resnet50.mnn"
    photos = [Path(skimage.data_dir) / name for name in PHOTOS]
    network = timm.create_model(NAME, pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_data_config(model=network))

    for photo, record in zip(photos, runner.json(model, *photos), strict=True):
        expected = network(transform(Image.open(photo).convert("RGB"))[None])[0].softmax(0).detach()
        print(photo.name, record["top"][0], max(abs(top["score"] - expected[top["index"]]) for top in record["top"]))
        assert record["top"][0]["index"] == expected.argmax()
        for top in record["top"]:
            assert top["score"] == pytest.approx(float(expected[top["index"]]), abs=0.02)
