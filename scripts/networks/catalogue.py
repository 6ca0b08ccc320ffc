"""The whole networks that are checked against PyTorch, and how each becomes a .mnn file."""

import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torchvision
from torch import Tensor, nn
from torchvision.models.convnext import CNBlockConfig, ConvNeXt

from scripts import mnn_tools
from scripts.bench.networks import pictures, with_seeded_weights
from scripts.networks.architectures import Detector, UNet, Upscaler


@dataclass(frozen=True)
class Network:
    module: nn.Module
    inputs: dict[str, Tensor]
    outputs: tuple[str, ...] = ("output",)
    flags: tuple[str, ...] = ()  # For MNN's converter.


class _Fields(nn.Module):
    """Calls a network with named arguments, and picks named fields from its result."""

    def __init__(self, network: nn.Module, inputs: tuple[str, ...], outputs: tuple[str, ...]) -> None:
        super().__init__()
        self.network, self.inputs, self.outputs = network, inputs, outputs

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        result = self.network(**dict(zip(self.inputs, tensors, strict=True)))
        return tuple(result[name] for name in self.outputs)


def _seeded(make: Callable[[], nn.Module], outputs: tuple[str, ...] = ("output",), *flags: str) -> Network:
    torch.manual_seed(0)
    picture = nn.functional.interpolate(pictures(1, seed=2), (96, 112))
    return Network(with_seeded_weights(make()), {"input": picture}, outputs, flags)


def _torchvision(name: str, *flags: str) -> Network:
    return _seeded(partial(torchvision.models.get_model, name), ("output",), *flags)


def _convnext() -> nn.Module:
    stages = [CNBlockConfig(24, 48, 2), CNBlockConfig(48, 96, 2), CNBlockConfig(96, None, 2)]
    return ConvNeXt(stages, layer_scale=0.5)


def _deeplab() -> nn.Module:
    return _Fields(
        torchvision.models.segmentation.deeplabv3_mobilenet_v3_large(weights_backbone=None), ("x",), ("out",)
    )


def _photo(height: int, width: int) -> dict[str, Tensor]:
    from skimage import data

    pixels = nn.functional.interpolate(torch.tensor(data.chelsea()).permute(2, 0, 1)[None] / 255, (height, width))
    return {"pixel_values": (pixels - 0.45) / 0.225}


def _sentences(name: str) -> dict[str, Tensor]:
    from transformers import AutoTokenizer

    texts = ["A cat sleeps on the warm windowsill all afternoon.", "Short, so it is padded."]
    tokens = AutoTokenizer.from_pretrained(name)(texts, padding=True, return_tensors="pt")
    return {key: value.int() for key, value in tokens.items()}


def _pretrained(kind: str, name: str, inputs: Callable[[], dict[str, Tensor]], *outputs: str) -> Network:
    import transformers

    tensors = inputs()
    # With a mask, the default attention exports an IsNaN, which MNN's converter refuses.
    network = getattr(transformers, kind).from_pretrained(name, attn_implementation="eager")
    return Network(_Fields(network, tuple(tensors), outputs), tensors, outputs)


SEEDED: dict[str, Callable[[], Network]] = {
    "mobilenet_v2": lambda: _torchvision("mobilenet_v2"),
    "mobilenet_v3": lambda: _torchvision("mobilenet_v3_small"),
    "efficientnet": lambda: _torchvision("efficientnet_b0"),
    "shufflenet_v2": lambda: _torchvision("shufflenet_v2_x1_0"),
    "regnet_native": lambda: _torchvision("regnet_y_400mf", "--groupConvNative"),
    "regnet_split": lambda: _torchvision("regnet_y_400mf"),
    "convnext": lambda: _seeded(_convnext),
    "deeplab_v3": lambda: _seeded(_deeplab),
    "unet": lambda: _seeded(UNet),
    "upscaler": lambda: _seeded(Upscaler),
    "detector": lambda: _seeded(Detector, ("boxes", "scores")),
}

_MINILM = "sentence-transformers/all-MiniLM-L6-v2"

# These come from Hugging Face.
PRETRAINED: dict[str, Callable[[], Network]] = {
    "vit": lambda: _pretrained(
        "AutoModelForImageClassification", "google/vit-base-patch16-224", lambda: _photo(224, 224), "logits"
    ),
    "dinov2": lambda: _pretrained("AutoModel", "facebook/dinov2-small", lambda: _photo(224, 224), "last_hidden_state"),
    "detr": lambda: _pretrained(
        "AutoModelForObjectDetection", "facebook/detr-resnet-50", lambda: _photo(256, 384), "logits", "pred_boxes"
    ),
    "minilm": lambda: _pretrained("AutoModel", _MINILM, lambda: _sentences(_MINILM), "last_hidden_state"),
}


def export(name: str, folder: Path) -> None:
    """Writes NAME.mnn, and NAME.case with PyTorch's results. The model appears last, and only when it is whole."""
    network = (SEEDED | PRETRAINED)[name]()
    module, examples = network.module.eval(), tuple(network.inputs.values())
    with torch.no_grad():
        results = module(*examples)
    case = folder / f"{name}.case"
    case.mkdir(parents=True, exist_ok=True)
    np.savez(case / "inputs.npz", **{key: value.numpy() for key, value in network.inputs.items()})
    expected = zip(network.outputs, results if isinstance(results, tuple) else (results,), strict=True)
    np.savez(case / "expected.npz", **{key: value.numpy() for key, value in expected})

    with tempfile.TemporaryDirectory(dir=folder) as scratch, warnings.catch_warnings(action="ignore"):
        onnx_file = Path(scratch) / "model.onnx"
        names = {"input_names": list(network.inputs), "output_names": list(network.outputs)}
        torch.onnx.export(module, examples, str(onnx_file), dynamo=False, opset_version=17, **names)
        # By default the converter swaps GELU for its tanh approximation, which moves DINOv2's output by 4e-3.
        flags = ("--useGeluApproximation", "0", *network.flags)
        mnn_tools.convert(onnx_file, Path(scratch) / "model.mnn", *flags).replace(folder / f"{name}.mnn")
