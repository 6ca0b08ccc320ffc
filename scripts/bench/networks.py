"""The benchmark's networks: torchvision's, with seeded weights that keep activations near unit size."""

from itertools import pairwise
from pathlib import Path

import torch
import torchvision
from torch import nn

from scripts.export import export_mnn, write_case

SUITE = (
    "resnet18",
    "resnet50",
    "mobilenet_v2",
    "mobilenet_v3_large",
    "squeezenet1_1",
    "efficientnet_b0",
    "vit_b_16",
)
PICTURE_SIZE = 224


def pictures(count: int, seed: int) -> torch.Tensor:
    """Coarse blotches under fine noise. Noise alone would average out, and give every picture the same logits."""
    generator = torch.Generator().manual_seed(seed)
    blotches = nn.functional.interpolate(
        torch.randn(count, 3, 5, 5, generator=generator), PICTURE_SIZE, mode="bilinear"
    )
    return blotches + 0.5 * torch.randn(blotches.shape, generator=generator)


def _randomise(network: nn.Module) -> None:
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu" if isinstance(layer, nn.Conv2d) else "linear")
            if layer.bias is not None:
                nn.init.normal_(layer.bias, std=0.05)
        elif isinstance(layer, nn.BatchNorm2d):
            # With unit gain and no offset, a deep untrained network is chaotic: it multiplies every rounding error.
            nn.init.uniform_(layer.weight, 0.4, 0.8)
            nn.init.uniform_(layer.bias, 0.2, 0.8)
            layer.momentum = 1.0


def _fold_batch_norms(network: nn.Module) -> None:
    for parent in list(network.modules()):
        for (name, layer), (next_name, following) in pairwise(list(parent.named_children())):
            if isinstance(layer, nn.Conv2d) and isinstance(following, nn.BatchNorm2d):
                setattr(parent, name, nn.utils.fuse_conv_bn_eval(layer, following))
                setattr(parent, next_name, nn.Identity())


def build(name: str) -> nn.Module:
    torch.manual_seed(0)
    return with_seeded_weights(torchvision.models.get_model(name, weights=None))


def with_seeded_weights(network: nn.Module) -> nn.Module:
    """Batch norms are folded, and weights are rounded to fp16, so that an fp16 file holds exactly this network."""
    network.eval()
    with torch.no_grad():
        _randomise(network)
        if norms := [layer for layer in network.modules() if isinstance(layer, nn.BatchNorm2d)]:
            for norm in norms:
                norm.train()
            network(pictures(4, seed=1))
            _fold_batch_norms(network.eval())
    return network.half().float()


def export(name: str, folder: Path) -> None:
    """Writes NAME.mnn with fp16 weights, and the case NAME.case."""
    network, example = build(name), pictures(1, seed=2)
    write_case(network, example, folder / f"{name}.case")
    export_mnn(network, example, folder / f"{name}.mnn", "--fp16")
