"""The benchmark's networks, with seeded weights that keep activations near unit size."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path

import torch
from torch import nn
from torchvision.models import get_model

from scripts.bench.kinds.pictures import Detector, Segmenter, Upscaler, diffusion_decoder
from scripts.bench.kinds.sequences import VOCABULARY, LineReader, SpeechEncoder, TextEncoder
from scripts.export import export_mnn, write_case

CLASSIFIERS = (
    "resnet18",
    "resnet50",
    "mobilenet_v2",
    "mobilenet_v3_large",
    "squeezenet1_1",
    "efficientnet_b0",
    "vit_b_16",
)
PICTURE_SIZE = 224
PICTURE = (3, PICTURE_SIZE, PICTURE_SIZE)


@dataclass(frozen=True)
class Kind:
    make: Callable[[], nn.Module]
    item: tuple[int, ...] = PICTURE  # The shape of one input. With one axis, it is tokens.
    batch: int = 1


def _from_timm(name: str) -> nn.Module:
    import timm

    return timm.create_model(name, exportable=True)


OTHER_KINDS = {
    "detector_n": Kind(partial(Detector, 16, 640), (3, 640, 640)),
    "detector_s": Kind(partial(Detector, 32, 640), (3, 640, 640), batch=16),
    "upscaler": Kind(Upscaler, (3, 360, 640)),
    "diffusion_decoder": Kind(diffusion_decoder, (4, 64, 64)),
    "deeplab_v3": Kind(lambda: Segmenter(get_model("deeplabv3_resnet50", weights_backbone=None)), (3, 520, 520)),
    "swin_t": Kind(partial(get_model, "swin_t")),
    "mobilevit_s": Kind(partial(_from_timm, "mobilevit_s"), (3, 256, 256)),
    "convnext_t": Kind(partial(get_model, "convnext_tiny", layer_scale=0.3), batch=32),
    "inception_v3": Kind(partial(get_model, "inception_v3", aux_logits=False, init_weights=False), (3, 299, 299)),
    "ghostnet": Kind(partial(_from_timm, "ghostnet_100")),
    "bert_base": Kind(partial(TextEncoder, 768, 12, 128), (128,)),
    "minilm": Kind(partial(TextEncoder, 384, 6, 128), (128,), batch=32),
    "whisper_encoder": Kind(SpeechEncoder, (80, 3000)),
    "crnn": Kind(LineReader, (3, 32, 320)),
}


def kind_of(name: str) -> Kind:
    """Any other name is one of torchvision's classifiers."""
    return OTHER_KINDS.get(name) or Kind(partial(get_model, name))


def pictures(count: int, seed: int, shape: tuple[int, ...] = PICTURE) -> torch.Tensor:
    """Coarse blotches under fine noise. Noise alone would average out, and give every picture the same logits."""
    generator = torch.Generator().manual_seed(seed)
    blotches = nn.functional.interpolate(
        torch.randn(count, shape[0], 5, 5, generator=generator), shape[1:], mode="bilinear"
    )
    return blotches + 0.5 * torch.randn(blotches.shape, generator=generator)


def inputs(name: str, count: int) -> torch.Tensor:
    shape = kind_of(name).item
    if len(shape) == 1:
        tokens = torch.randint(1, VOCABULARY, (count, *shape), generator=torch.Generator().manual_seed(2))
        tokens[:, -20:] = 0
        return tokens.int()
    return pictures(count, 2, shape if len(shape) == 3 else (1, *shape)).view(count, *shape)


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
            # timm's subclass holds an activation too.
            if isinstance(layer, nn.Conv2d) and type(following) is nn.BatchNorm2d:
                setattr(parent, name, nn.utils.fuse_conv_bn_eval(layer, following))
                setattr(parent, next_name, nn.Identity())


def build(name: str) -> nn.Module:
    torch.manual_seed(0)
    kind = kind_of(name)
    return with_seeded_weights(kind.make(), kind.item)


def with_seeded_weights(network: nn.Module, item: tuple[int, ...] = PICTURE) -> nn.Module:
    """Batch norms are folded, and weights are rounded to fp16, so that an fp16 file holds exactly this network."""
    network.eval()
    with torch.no_grad():
        _randomise(network)
        if norms := [layer for layer in network.modules() if isinstance(layer, nn.BatchNorm2d)]:
            for norm in norms:
                norm.train()
            network(pictures(4, 1, item))
            _fold_batch_norms(network.eval())
    return network.half().float()


def export(name: str, folder: Path) -> None:
    """Writes NAME.mnn with fp16 weights, the NAME.onnx that it was converted from, and the case NAME.case."""
    network, example = build(name), inputs(name, 1)
    write_case(network, example, folder / f"{name}.case")
    export_mnn(network, example, folder / f"{name}.mnn", "--fp16", keep_onnx=True)
