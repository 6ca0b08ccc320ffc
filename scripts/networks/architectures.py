"""Small networks of kinds that torchvision lacks."""

import torch
from torch import Tensor, nn


def _block(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, size, stride, size // 2), nn.BatchNorm2d(outputs), nn.SiLU())


class UNet(nn.Module):
    """Each level holds the next. They grow back by deconvolution and by bilinear resizing, in turn."""

    def __init__(self, inputs: int = 3, width: int = 12, depth: int = 3) -> None:
        super().__init__()
        self.before = nn.Sequential(nn.Conv2d(inputs, width, 3, padding=1), nn.GroupNorm(4, width), nn.ReLU())
        grow = (
            nn.ConvTranspose2d(2 * width, 2 * width, 2, 2)
            if depth % 2
            else nn.Upsample(scale_factor=2, mode="bilinear")
        )
        inner = UNet(width, 2 * width, depth - 1) if depth > 1 else _block(width, 2 * width)
        self.inner = nn.Sequential(nn.MaxPool2d(2), inner, grow)
        self.after = nn.Sequential(nn.Conv2d(3 * width, width, 3, padding=1), nn.InstanceNorm2d(width), nn.LeakyReLU())

    def forward(self, x: Tensor) -> Tensor:
        x = self.before(x)
        return self.after(torch.cat([x, self.inner(x)], 1))


class Upscaler(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.detail = nn.Sequential(
            nn.Conv2d(3, 32, 5, padding=2, padding_mode="reflect"),
            nn.PReLU(32),
            nn.Conv2d(32, 16, 3, padding=1),
            nn.Tanh(),
            nn.Conv2d(16, 27, 3, padding=1),
            nn.PixelShuffle(3),
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.detail(x) + nn.functional.interpolate(x, scale_factor=3, mode="bicubic")


class _SplitStage(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.enter = nn.Sequential(_block(inputs, width, stride=2), _block(width, width, 1))
        self.residual = nn.Sequential(_block(width // 2, width // 2), _block(width // 2, width // 2))
        self.leave = _block(3 * width // 2, width, 1)

    def forward(self, x: Tensor) -> Tensor:
        kept, refined = self.enter(x).chunk(2, 1)
        return self.leave(torch.cat([kept, refined, refined + self.residual(refined)], 1))


class Detector(nn.Module):
    """In YOLO's style: split stages, a pooling pyramid, two scales, and boxes decoded from distributions."""

    BINS, CLASSES = 8, 5

    def __init__(self) -> None:
        super().__init__()
        self.fine = nn.Sequential(_block(3, 8, stride=2), _SplitStage(8, 16), _SplitStage(16, 32))
        self.coarse = _SplitStage(32, 64)
        self.pyramid = _block(3 * 64, 64, 1)
        self.heads = nn.ModuleList(
            nn.Sequential(_block(width, 32), nn.Conv2d(32, 4 * self.BINS + self.CLASSES, 1)) for width in (96, 64)
        )

    def decode(self, head: Tensor, stride: int) -> tuple[Tensor, Tensor]:
        rows, columns = torch.meshgrid(torch.arange(head.shape[2]), torch.arange(head.shape[3]), indexing="ij")
        centres = torch.stack([columns, rows]).flatten(1) + 0.5
        sides, classes = head.flatten(2).split([4 * self.BINS, self.CLASSES], 1)
        odds = sides.reshape(sides.shape[0], 4, self.BINS, -1).softmax(2)
        before, after = (odds * torch.arange(self.BINS).view(-1, 1)).sum(2).chunk(2, 1)
        return torch.cat([centres + (after - before) / 2, before + after], 1) * stride, classes.sigmoid()

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        fine = self.fine(x)
        pooled = [self.coarse(fine)]
        for _ in range(2):
            pooled.append(nn.functional.max_pool2d(pooled[-1], 5, 1, 2))
        coarse = self.pyramid(torch.cat(pooled, 1))
        fine = torch.cat([fine, nn.functional.interpolate(coarse, scale_factor=2)], 1)
        boxes, scores = zip(self.decode(self.heads[0](fine), 8), self.decode(self.heads[1](coarse), 16), strict=True)
        return torch.cat(boxes, 2), torch.cat(scores, 2)
