"""Trains the bundled model, which reads one printed digit, and writes it to models/ with its sidecar and sample.

    scripts/with-pytorch python -m scripts.train_digits

The digits are drawn from matplotlib's fonts with random distortions, so nothing is downloaded. The sample and the
reported accuracy use another font, Pillow's own.
"""

import json
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import nn

from scripts.export import export_mnn

MODELS = Path(__file__).parent.parent / "models"
LABELS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
SIZE, CANVAS = 32, 128
STEPS, BATCH = 600, 64


def draw(digit: int, font: Any, stroke: int = 0) -> Image.Image:
    picture = Image.new("L", (CANVAS, CANVAS), "white")
    ImageDraw.Draw(picture).text((CANVAS / 2, CANVAS / 2), str(digit), "black", font, "mm", stroke_width=stroke)
    return picture


def glyphs(fonts: list[Any]) -> tuple[torch.Tensor, torch.Tensor]:
    """Every digit in every font, at two weights, with ink as 1."""
    digits = [(digit, draw(digit, font, stroke)) for font in fonts for stroke in (0, 2) for digit in range(10)]
    pixels = np.stack([np.asarray(picture.reduce(CANVAS // SIZE)) for _, picture in digits])
    return 1 - torch.from_numpy(pixels)[:, None] / 255, torch.tensor([digit for digit, _ in digits])


def distorted(ink: torch.Tensor, digits: torch.Tensor, count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Random glyphs, moved, skewed and bent, on light or dark paper with noise."""
    chosen = torch.randint(len(digits), (count,))
    affine = torch.eye(2, 3) * (0.7 + 0.6 * torch.rand(count, 1, 1)) + 0.12 * torch.randn(count, 2, 3)
    grid = nn.functional.affine_grid(affine, [count, 1, SIZE, SIZE], align_corners=False)
    bend = nn.functional.interpolate(0.05 * torch.randn(count, 2, 4, 4), SIZE, mode="bicubic").permute(0, 2, 3, 1)
    moved = nn.functional.grid_sample(ink[chosen], grid + bend, align_corners=False)
    paper, pen = 1 - 0.35 * torch.rand(count, 1, 1, 1), 0.35 * torch.rand(count, 1, 1, 1)
    pictures = paper + (pen - paper) * moved + 0.04 * torch.rand(count, 1, 1, 1) * torch.randn(moved.shape)
    pictures = torch.where(torch.rand(count, 1, 1, 1) < 0.5, pictures, 1 - pictures)
    return 2 * pictures - 1, digits[chosen]


def make_network() -> nn.Module:
    def block(inputs: int, outputs: int, stride: int) -> nn.Module:
        return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU())

    body = [block(1, 16, 2), block(16, 32, 2), block(32, 32, 1), block(32, 64, 2), block(64, 64, 1)]
    return nn.Sequential(*body, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, len(LABELS)))


def train(network: nn.Module, ink: torch.Tensor, digits: torch.Tensor) -> None:
    optimiser = torch.optim.AdamW(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, total_steps=STEPS)
    for _ in range(STEPS):
        pictures, truth = distorted(ink, digits, BATCH)
        optimiser.zero_grad()
        nn.functional.cross_entropy(network(pictures), truth).backward()
        optimiser.step()
        schedule.step()
    network.eval()


def main() -> None:
    torch.manual_seed(0)
    folder = Path(matplotlib.get_data_path()) / "fonts" / "ttf"
    files = [*folder.glob("DejaVu*.ttf"), *folder.glob("STIXGeneral*.ttf"), *folder.glob("cm[rbst][1st]*.ttf")]
    # The "Display" fonts have no digits.
    fonts = [ImageFont.truetype(file, 100) for file in sorted(files) if "Display" not in file.name]
    unseen_font = ImageFont.load_default(100)

    network = make_network()
    train(network, *glyphs(fonts))
    pictures, truth = distorted(*glyphs([unseen_font]), 2000)
    print(f"Accuracy on an unseen font: {(network(pictures).argmax(1) == truth).float().mean():.1%}")

    export_mnn(network, pictures[:1], MODELS / "digits.mnn", "--fp16")
    preprocess = {"size": f"{SIZE}x{SIZE}", "fit": "crop", "filter": "bilinear", "color": "gray"}
    sidecar = {
        "version": 1,
        "task": "classify",
        "labels": LABELS,
        "preprocess": preprocess | {"mean": [0.5], "std": [0.5]},
    }
    (MODELS / "digits.json").write_text(json.dumps(sidecar, indent=1) + "\n")
    draw(7, unseen_font, stroke=2).rotate(8, Image.Resampling.BICUBIC, fillcolor="white").save(MODELS / "seven.png")


if __name__ == "__main__":
    main()
