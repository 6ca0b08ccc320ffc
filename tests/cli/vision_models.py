"""Generated models for each family in docs/vision.md, and that page's commands."""

import re
import shlex
from pathlib import Path

import numpy as np
import small_models
from small_models import floats, node

PAGE = (Path(__file__).resolve().parents[2] / "docs" / "vision.md").read_text()
COMMANDS = [shlex.split(line)[1:] for line in re.findall(r"^runner .*", PAGE, re.MULTILINE)]

# Each detector takes 64 x 64, and finds one object of class 1 in a picture of 256 x 128.
BOX = np.array([48.0, 32, 112, 80])
POINTS = np.array([[60.0, 40], [100, 72]])
SCORE = 0.8
ANGLE = 0.5
FITS = {"letterbox": ([4, 4], [0, 16]), "pad": ([4, 4], [0, 0]), "stretch": ([4, 2], [0, 0])}
NOTHING = -20  # A logit.


def documented(model):
    """The arguments of each command for a model."""
    return [command for command in COMMANDS if command[0] == model]


def logit(probability):
    return np.log(probability / (1 - np.asarray(probability)))


class Target:
    """The object as a model sees it, and the cell of a grid that it lies in."""

    def __init__(self, fit, stride=16):
        shrink, shift = FITS[fit]
        self.corners = (BOX.reshape(2, 2) / shrink + shift).ravel()
        self.points = POINTS / shrink + shift
        self.centre, self.size = (self.corners[:2] + self.corners[2:]) / 2, self.corners[2:] - self.corners[:2]
        self.stride = stride
        self.cell = (self.centre // stride).astype(int)
        self.offset = self.centre / stride - self.cell
        self.place = self.cell[1] * (64 // stride) + self.cell[0]

    def distances(self, cell_centre):
        origin = (self.cell + cell_centre) * self.stride
        return np.r_[origin - self.corners[:2], self.corners[2:] - origin] / self.stride

    def binned(self, cell_centre):
        """Logits of 8 bins for each distance."""
        weights = np.maximum(1 - abs(np.arange(8) - self.distances(cell_centre)[:, None]), 1e-9)
        return np.log(weights).ravel()


def table(rows, width, row, values, fill=0.0):
    result = np.full((1, rows, width), float(fill))
    result[0, row, : len(values)] = values
    return result


def ultralytics(task, extras=(), **metadata):
    target = Target("letterbox")
    head = table(84, 6 + len(extras), 70, [*target.centre, *target.size, 0, SCORE, *extras])
    said = {"task": task, "imgsz": "[64, 64]", "names": repr({0: "cat", 1: "dog's"}), **metadata}
    return {"y": head.transpose(0, 2, 1)}, said


def segmenter():
    outputs, said = ultralytics("segment", [1])
    return {**outputs, "prototypes": np.ones((1, 1, 16, 16))}, said


def poser():
    return ultralytics("pose", np.c_[Target("letterbox").points, [0.75, 0.25]].ravel(), kpt_shape="[2, 3]")


def rt_detr():
    target = Target("stretch")
    said = ultralytics("detect", description="Ultralytics rtdetr-l model trained on coco.yaml")[1]
    return {"y": table(300, 6, 7, [*target.centre / 64, *target.size / 64, 0.1, SCORE])}, said


def yolo_v5_grids():
    target = Target("letterbox")
    grids = {f"s{n}": np.full((1, 3, n, n, 15), float(NOTHING)) for n in (2, 8, 4)}
    box = logit(np.r_[(target.offset + 0.5) / 2, np.sqrt(target.size / [43, 55]) / 2])
    grids["s4"][0, 1, target.cell[1], target.cell[0], :7] = [*box, -NOTHING, NOTHING, logit(SCORE)]
    return grids, {}


def darknet_grids():
    target = Target("stretch", 32)
    coarse = np.full((1, 3, 7, 2, 2), float(NOTHING))
    box = np.r_[logit(target.offset), np.log(target.size / [265, 259])]
    coarse[0, 2, :, target.cell[1], target.cell[0]] = [*box, logit(SCORE), NOTHING, -NOTHING]
    return {"coarse": coarse.reshape(1, 21, 2, 2), "fine": np.full((1, 21, 4, 4), NOTHING)}, {}


def shared_class_grids():
    target = Target("stretch")
    fine = np.zeros((1, 4, 4, 17))
    cell = fine[0, target.cell[1], target.cell[0]]
    cell[4:8] = np.r_[(target.offset + 0.5) / 2, np.sqrt(target.size / [37.88, 51.48]) / 2]
    cell[13], cell[16] = SCORE, 1
    return {"fine": fine, "coarse": np.zeros((1, 2, 2, 17))}, {}


def yolox():
    target = Target("pad")
    return {"y": table(84, 7, 64 + target.place, [*target.offset, *np.log(target.size / 16), SCORE, 0, 1])}, {}


def nanodet():
    target = Target("stretch")
    outputs = {
        f"{kind}{rows}": np.zeros((1, rows, width)) for rows in (64, 16, 4) for kind, width in [("s", 9), ("d", 32)]
    }
    outputs["s16"][0, target.place, 1], outputs["d16"][0, target.place] = SCORE, target.binned(0.5)
    return outputs, {}


def nanodet_plus():
    target = Target("stretch")
    return {"y": table(85, 34, 64 + target.place, [0, SCORE, *target.binned(0)])}, {}


def scrfd():
    target = Target("pad")
    outputs = {f"o{rows}_{width}": np.zeros((1, rows, width)) for width in (1, 4, 10) for rows in (128, 32, 8)}
    row = 2 * target.place + 1
    outputs["o32_1"][0, row], outputs["o32_4"][0, row] = SCORE, target.distances(0)
    outputs["o32_10"][0, row] = np.resize(target.points / 16 - target.cell, 10)
    return outputs, {}


def ultraface(decoded=False):
    target = Target("stretch")
    rows, row = 3 * 64 + 2 * 16 + 2 * 4 + 3, 3 * 64 + 2 * target.place + 1  # Its second prior at stride 16 is of 48.
    offsets = np.r_[(target.offset - 0.5) * 16 / 48 / 0.1, np.log(target.size / 48) / 0.2]
    boxes = table(rows, 4, row, target.corners / 64) if decoded else table(rows, 4, row, offsets) - [0, 0, 1e-4, 1e-4]
    faces = table(rows, 1, row, [SCORE])
    return {"scores": np.concatenate([1 - faces, faces], -1), "boxes": boxes}, {}


def detr():
    target = Target("stretch")
    logits = table(100, 3, 7, np.log([0.05, SCORE, 0.15]), NOTHING)
    logits[0, np.arange(100) != 7, 2] = 9
    boxes = table(100, 4, 7, np.r_[target.centre, target.size] / 64) + floats([1e-4, 1e-4, 0, 0])
    return {"logits": logits, "boxes": boxes}, {}


DETECTORS = {
    "yolo11n": lambda: ultralytics("detect"),
    "yolo11n-seg": segmenter,
    "yolo11n-pose": poser,
    "yolo11n-obb": lambda: ultralytics("obb", [ANGLE]),
    "rtdetr-l": rt_detr,
    "v5lite-s": yolo_v5_grids,
    "yolo-fastest": darknet_grids,
    "yolo-fastest-v2": shared_class_grids,
    "yolox_nano": yolox,
    "nanodet_320": nanodet,
    "nanodet-plus-m": nanodet_plus,
    "scrfd_500m": scrfd,
    "RFB-320": ultraface,
    "detr-resnet-50": detr,
}


def detector(folder, name):
    outputs, metadata = DETECTORS[name]()
    return small_models.fixed_outputs(folder, name, outputs, metadata=metadata)


def text_detector(folder):
    """Marks whatever is not white. It joins a layer to a coarser one, so its sides must be multiples of 4."""
    nodes = [
        node("ReduceMin", ["x"], ["darkest"], axes=[1]),
        node("MaxPool", ["darkest"], ["coarse"], kernel_shape=[4, 4], strides=[4, 4]),
        node("Resize", ["coarse", "", "scales"], ["spread"], mode="nearest"),
        node("Min", ["darkest", "spread"], ["joined"]),
        node("Mul", ["joined", "gain"], ["logits"]),
        node("Sigmoid", ["logits"], ["y"]),
    ]
    constants = {"scales": floats([1, 1, 4, 4]), "gain": floats(-20)}
    return small_models.build(folder, "det", nodes, {"x": [1, 3, "h", "w"]}, ["y"], constants)


def text_recogniser(folder):
    """Reads blue, green and red as its three letters, black as its last class, and anything else as the blank."""
    weights = floats([[0, 0, 0], [1, -1, -1], [-1, 1, -1], [-1, -1, 1], [-1, -1, -1]]).reshape(5, 3, 1, 1)
    nodes = [
        node("Slice", ["x", "from", "to", "axis"], ["middle"]),
        node("Conv", ["middle", "weights", "bias"], ["scores"]),
        node("Squeeze", ["scores", "axis"], ["row"]),
        node("Transpose", ["row"], ["y"], perm=[0, 2, 1]),
    ]
    constants = {"from": [24], "to": [25], "axis": [2], "weights": 20 * weights, "bias": floats([45, 0, 0, 0, 0])}
    return small_models.build(folder, "rec", nodes, {"x": [1, 3, 48, "w"]}, ["y"], constants)


def upscaler(folder, name="upscaler", size=("h", "w"), padding=1, halves=False, is_global=False):
    """Doubles a picture with a pixel shuffle, after lopsided blurs, so that a tile in the wrong place shows."""
    random = np.random.default_rng(0)

    def blur(outputs):
        weights = random.uniform(0, 1, (outputs, 3, 3, 3)) ** 8
        return floats(weights / weights.sum((1, 2, 3), keepdims=True))

    constants = {"first": blur(3), "last": blur(12)}
    nodes = [node("Conv", ["x", "first"], ["a"], pads=[padding] * 4)]
    if halves:
        constants |= {"inner": blur(3), "twice": floats([1, 1, 2, 2])}
        nodes += [
            node("Conv", ["a", "inner"], ["half"], pads=[1] * 4, strides=[2, 2]),
            node("Resize", ["half", "", "twice"], ["back"], mode="linear"),
            node("Max", ["a", "back"], ["b"]),
        ]
    if is_global:
        nodes += [node("ReduceMean", ["a"], ["mean"], axes=[2, 3]), node("Max", ["a", "mean"], ["b"])]
    nodes += [
        node("Conv", [nodes[-1].output[0], "last"], ["deep"], pads=[padding] * 4),
        node("DepthToSpace", ["deep"], ["y"], blocksize=2, mode="CRD"),
    ]
    return small_models.build(folder, name, nodes, {"x": [1, 3, *size]}, ["y"], constants)


def columns(source, result, first, end, step="one"):
    return node("Slice", [source, first, end, "last_axis", step], [result])


# Models that move pixels about, or read their places.
MOVERS = {
    "shift": [node("Pad", ["x", "left"], ["wide"]), columns("wide", "y", "zero", "five_back")],
    "mirror": [
        node("Pad", ["x", "around"], ["wide"], mode="reflect"),
        node("MaxPool", ["wide"], ["y"], kernel_shape=[5, 5]),
    ],
    "blocks": [
        node("SpaceToDepth", ["x"], ["deep"], blocksize=2),
        node("Mul", ["deep", "gains"], ["dimmed"]),
        node("DepthToSpace", ["dimmed"], ["y"], blocksize=2),
    ],
    "flip": [columns("x", "y", "back", "before_all", "back")],
    "roll": [
        columns("x", "front", "zero", "five_back"),
        columns("x", "rear", "five_back", "after_all"),
        node("Concat", ["rear", "front"], ["y"], axis=3),
    ],
    "transpose": [node("Transpose", ["x"], ["y"], perm=[0, 1, 3, 2])],
    "cubic": [node("Resize", ["x", "", "twice"], ["y"], mode="cubic", cubic_coeff_a=-0.5)],
    "places": [
        node("Shape", ["x"], ["shape"]),
        node("Gather", ["shape", "three"], ["width"]),
        node("Range", ["start", "width", "step"], ["places"]),
        node("Cast", ["places"], ["ramp"], to=1),
        node("Min", ["x", "ramp"], ["y"]),
    ],
}


def mover(folder, name):
    """As ONNX, which keeps each op as it is written here."""
    constants = {"zero": [0], "one": [1], "back": [-1], "five_back": [-5], "before_all": [-9999], "after_all": [9999]}
    constants |= {"last_axis": [3], "three": 3, "start": 0, "step": 1, "twice": floats([1, 1, 2, 2])}
    constants |= {"left": [0, 0, 0, 5, 0, 0, 0, 0], "around": [0, 0, 2, 2] * 2}
    constants["gains"] = floats(np.linspace(0.2, 1, 12)).reshape(12, 1, 1)
    return small_models.save_onnx(folder, name, MOVERS[name], {"x": [1, 3, "h", "w"]}, ["y"], constants)


def first_channels(folder, name, count=1):
    constants = {"from": [0], "to": [count], "axis": [1]}
    nodes = [node("Slice", ["x", "from", "to", "axis"], ["y"])]
    return small_models.build(folder, name, nodes, {"x": [1, 3, 32, 32]}, ["y"], constants)
