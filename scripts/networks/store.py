"""Stores tiny networks with PyTorch's and timm's results, for tests that run without either.

scripts/with-pytorch python -m scripts.networks.store
"""

import json
from collections.abc import Callable
from pathlib import Path

import numpy as np
import skimage
import timm.data
import torch
from PIL import Image
from timm.models.resnet import BasicBlock, ResNet
from timm.models.vision_transformer import VisionTransformer
from torch import nn

from scripts.bench.networks import pictures, with_seeded_weights
from scripts.export import export_onnx
from scripts.get_model import sidecar
from scripts.networks.architectures import UNet, Upscaler

FOLDER = Path(__file__).resolve().parents[2] / "tests" / "cli" / "pytorch"
SIDE = 48

# Each with the preprocessing that timm gives published models of its kind.
CLASSIFIERS: dict[str, tuple[Callable[[], nn.Module], dict[str, object]]] = {
    "resnet": (
        lambda: ResNet(BasicBlock, (1, 1, 1, 1), 10, stem_width=8, stem_type="deep", channels=(8, 8, 8, 16)),
        {"interpolation": "bilinear", "crop_pct": 0.875},
    ),
    "vit": (
        lambda: VisionTransformer(SIDE, 8, num_classes=10, embed_dim=16, depth=2, num_heads=2),
        {"interpolation": "bicubic", "crop_pct": 0.9, "mean": (0.5,) * 3, "std": (0.5,) * 3},
    ),
}
OTHERS: dict[str, Callable[[], nn.Module]] = {"unet": lambda: UNet(width=4, depth=2), "upscaler": Upscaler}


def store(name: str, make: Callable[[], nn.Module], example: torch.Tensor) -> nn.Module:
    torch.manual_seed(0)
    network = with_seeded_weights(make())
    export_onnx(network, example, FOLDER / f"{name}.onnx")
    with torch.no_grad():
        np.savez_compressed(FOLDER / f"{name}.npz", input=example.numpy(), output=network(example).numpy())
    return network


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    # Stefan van der Walt's photo of a cat, which scikit-image has under CC0.
    photo = Image.fromarray(skimage.data.chelsea()).resize((131, 87))
    photo.save(FOLDER / "cat.png")
    for name, (make, settings) in CLASSIFIERS.items():
        config = timm.data.resolve_data_config({"input_size": (3, SIDE, SIDE), **settings})
        network = store(name, make, timm.data.create_transform(**config)(photo)[None])
        network.pretrained_cfg = {}
        (FOLDER / f"{name}.json").write_text(json.dumps(sidecar(name, network, config)) + "\n")
    for name, make in OTHERS.items():
        store(name, make, nn.functional.interpolate(pictures(1, seed=2), (12, 16)))


if __name__ == "__main__":
    main()
