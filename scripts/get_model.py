"""Fetches a timm classifier from Hugging Face, and converts it with MNN's own converter.

For resnet18.a1_in1k it writes:

    resnet18.mnn    the model
    resnet18.json   its preprocessing and labels, which the runner finds by itself
    resnet18.case/  a photo's input tensor and PyTorch's logits, for `runner check resnet18.mnn resnet18.case`
    cat.png         that photo, from scikit-image, unless a file of that name is there
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import skimage
import timm
import timm.data
from PIL import Image

from scripts.export import export_mnn, write_case

FITS = {"center": "crop", "squash": "stretch", "border": "letterbox"}


def labels_of(network: Any) -> list[str] | None:
    if names := network.pretrained_cfg.get("label_names"):
        return list(names)
    if subset := timm.data.infer_imagenet_subset(network):
        descriptions = timm.data.ImageNetInfo(subset).label_descriptions()
        return [description.split(",")[0] for description in descriptions]
    return None


def sidecar(name: str, network: Any, config: dict[str, Any]) -> dict[str, Any]:
    channels, height, width = config["input_size"]
    result = {
        "version": 1,
        "task": "classify" if network.num_classes else "raw",
        "source": {"timm": name, "license": network.pretrained_cfg.get("license")},
        "preprocess": {
            "size": f"{width}x{height}",
            "fit": FITS[config["crop_mode"]],
            "crop_fraction": config["crop_pct"],
            "filter": config["interpolation"],
            "color": "rgb" if channels == 3 else "gray",
            "mean": config["mean"],
            "std": config["std"],
        },
    }
    labels = labels_of(network)
    return result | {"labels": labels} if labels else result


def main() -> None:
    parser = argparse.ArgumentParser("get-model", description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("name", help="timm's name, as resnet18.a1_in1k")
    parser.add_argument("-o", "--output", type=Path, help="the model file, or a folder for it (default: here)")
    storage = parser.add_mutually_exclusive_group()
    storage.add_argument("--fp16", action="store_true", help="store the weights in half the space")
    storage.add_argument("--bits", choices=list("2345678"), help="quantise the weights, in blocks of 64")
    arguments = parser.parse_args()

    name = arguments.name.removeprefix("timm/")
    model = arguments.output or Path()
    if model.suffix != ".mnn":
        model /= name.split(".")[0] + ".mnn"
    flags = ["--fp16"] if arguments.fp16 else []
    if arguments.bits:
        flags = ["--weightQuantBits", arguments.bits, "--weightQuantBlock", "64"]

    try:
        network = timm.create_model(name, pretrained=True, exportable=True).eval()
        config = timm.data.resolve_model_data_config(network)
        photo = Image.fromarray(skimage.data.chelsea())
        example = timm.data.create_transform(**config)(photo if config["input_size"][0] == 3 else photo.convert("L"))[
            None
        ]
        model.parent.mkdir(parents=True, exist_ok=True)
        export_mnn(network, example, model, *flags)
    except (OSError, RuntimeError) as error:
        sys.exit(f"get-model: {name}: {error}")
    model.with_suffix(".json").write_text(json.dumps(sidecar(name, network, config), indent=1) + "\n")
    write_case(network, example, model.with_suffix(".case"))
    picture = model.with_name("cat.png")
    if not picture.exists():
        photo.save(picture)
    print(f"Wrote {model}. Try: scripts/run {model} {picture}")


if __name__ == "__main__":
    main()
