"""Networks that take a picture and give more than a class."""

import torch
from torch import Tensor, nn


def _unit(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.SiLU())


def _doubled(x: Tensor) -> Tensor:
    return nn.functional.interpolate(x, scale_factor=2)


class _SplitStage(nn.Module):
    """Half of the channels pass through a chain of blocks, and every link of the chain is kept."""

    def __init__(self, inputs: int, outputs: int, blocks: int = 1, residual: bool = False) -> None:
        super().__init__()
        half, self.residual = outputs // 2, residual
        self.enter = _unit(inputs, outputs, 1)
        self.blocks = nn.ModuleList(nn.Sequential(_unit(half, half), _unit(half, half)) for _ in range(blocks))
        self.leave = _unit((2 + blocks) * half, outputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        kept = list(self.enter(x).chunk(2, 1))
        for block in self.blocks:
            kept.append(kept[-1] + block(kept[-1]) if self.residual else block(kept[-1]))
        return self.leave(torch.cat(kept, 1))


class _PoolingPyramid(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.enter, self.leave = _unit(width, width // 2, 1), _unit(2 * width, width, 1)

    def forward(self, x: Tensor) -> Tensor:
        levels = [self.enter(x)]
        for _ in range(3):
            levels.append(nn.functional.max_pool2d(levels[-1], 5, 1, 2))
        return self.leave(torch.cat(levels, 1))


class Detector(nn.Module):
    """YOLOv8's shape. The stem is 16 channels wide in its smallest size, and 32 in the next."""

    BINS, CLASSES, STRIDES = 16, 80, (8, 16, 32)
    centres: Tensor
    strides: Tensor

    def __init__(self, stem: int, side: int) -> None:
        super().__init__()
        fine, middle, coarse = 4 * stem, 8 * stem, 16 * stem

        def stage(width: int, blocks: int) -> nn.Module:
            return nn.Sequential(_unit(width // 2, width, stride=2), _SplitStage(width, width, blocks, residual=True))

        def heads(width: int, outputs: int) -> nn.ModuleList:
            return nn.ModuleList(
                nn.Sequential(_unit(inputs, width), _unit(width, width), nn.Conv2d(width, outputs, 1))
                for inputs in (fine, middle, coarse)
            )

        self.fine = nn.Sequential(_unit(3, stem, stride=2), stage(2 * stem, 1), stage(fine, 2))
        self.middle = stage(middle, 2)
        self.coarse = nn.Sequential(stage(coarse, 1), _PoolingPyramid(coarse))
        self.up = nn.ModuleList([_SplitStage(coarse + middle, middle), _SplitStage(middle + fine, fine)])
        self.shrink = nn.ModuleList([_unit(fine, fine, stride=2), _unit(middle, middle, stride=2)])
        self.down = nn.ModuleList([_SplitStage(fine + middle, middle), _SplitStage(middle + coarse, coarse)])
        self.sides, self.classes = heads(4 * self.BINS, 4 * self.BINS), heads(max(fine, self.CLASSES), self.CLASSES)

        grids = [torch.cartesian_prod(*[torch.arange(side // stride) + 0.5] * 2).flip(1).T for stride in self.STRIDES]
        strides = [torch.full_like(grid[0], stride) for grid, stride in zip(grids, self.STRIDES, strict=True)]
        self.register_buffer("centres", torch.cat(grids, 1))
        self.register_buffer("strides", torch.cat(strides))

    def forward(self, x: Tensor) -> Tensor:
        fine = self.fine(x)
        middle = self.middle(fine)
        coarse = self.coarse(middle)
        middle = self.up[0](torch.cat([_doubled(coarse), middle], 1))
        levels = [self.up[1](torch.cat([_doubled(middle), fine], 1))]
        for shrink, down, skipped in zip(self.shrink, self.down, (middle, coarse), strict=True):
            levels.append(down(torch.cat([shrink(levels[-1]), skipped], 1)))
        found = [
            torch.cat([sides(level), classes(level)], 1).flatten(2)
            for level, sides, classes in zip(levels, self.sides, self.classes, strict=True)
        ]
        distances, scores = torch.cat(found, 2).split([4 * self.BINS, self.CLASSES], 1)
        odds = distances.reshape(-1, 4, self.BINS, distances.shape[2]).softmax(2)
        before, after = (odds * torch.arange(self.BINS, device=x.device).view(-1, 1)).sum(2).chunk(2, 1)
        boxes = torch.cat([self.centres + (after - before) / 2, before + after], 1)
        return torch.cat([boxes * self.strides, scores.sigmoid()], 1)


class Upscaler(nn.Module):
    """Eighteen 3x3 layers of 64 channels add detail to a picture four times as large."""

    def __init__(self) -> None:
        super().__init__()
        layers = [layer for inputs in [3] + [64] * 16 for layer in (nn.Conv2d(inputs, 64, 3, padding=1), nn.PReLU(64))]
        self.detail = nn.Sequential(*layers, nn.Conv2d(64, 48, 3, padding=1), nn.PixelShuffle(4))

    def forward(self, x: Tensor) -> Tensor:
        return self.detail(x) + nn.functional.interpolate(x, scale_factor=4)


def _normalised_layer(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.GroupNorm(8, inputs), nn.SiLU(), nn.Conv2d(inputs, outputs, 3, padding=1))


class _NormalisedBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(_normalised_layer(width, width), _normalised_layer(width, width))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.layers(x)


def diffusion_decoder() -> nn.Module:
    """From four latent channels to a picture eight times as large, with group norm before every layer."""
    layers: list[nn.Module] = [nn.Conv2d(4, 256, 3, padding=1), _NormalisedBlock(256)]
    for width in (128, 64, 32):
        layers += [nn.Upsample(scale_factor=2), nn.Conv2d(2 * width, width, 3, padding=1), _NormalisedBlock(width)]
    return nn.Sequential(*layers, _normalised_layer(32, 3))


class Segmenter(nn.Module):
    """One of torchvision's, which give a dictionary."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: Tensor) -> Tensor:
        return self.network(x)["out"]
