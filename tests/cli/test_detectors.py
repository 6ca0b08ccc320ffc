"""Each family of detectors, by its command in docs/vision.md."""

import json

import numpy as np
import pytest
import small_models
import vision_models
from PIL import Image
from vision_models import ANGLE, BOX, DETECTORS, POINTS, SCORE, detector, documented


@pytest.fixture(autouse=True)
def street(tmp_path):
    Image.new("RGB", (256, 128), (90, 90, 90)).save(tmp_path / "street.jpg")


def found_by(runner, *arguments):
    [record] = runner.json(*arguments)
    [found] = record["detections"]
    assert found["box"] == pytest.approx(BOX, abs=0.2) and found["score"] == pytest.approx(SCORE, abs=0.002)
    return found


@pytest.mark.parametrize("name", DETECTORS)
def test_each_family_finds_the_object(runner, tmp_path, name):
    [command] = documented(detector(tmp_path, name).name)
    found = found_by(runner, *command)
    assert found["index"] == (0 if name == "scrfd_500m" else 1)
    assert found["label"] == ("dog's" if DETECTORS[name]()[1] else None)

    points = {"yolo11n-pose": np.c_[POINTS, [0.75, 0.25]], "scrfd_500m": np.resize(POINTS, (5, 2))}
    np.testing.assert_allclose(found.get("keypoints", []), points.get(name, []), atol=0.1)
    assert found.get("angle") == (pytest.approx(ANGLE, abs=1e-3) if name == "yolo11n-obb" else None)
    if "-o" in command:
        drawn = (np.asarray(Image.open(tmp_path / command[-1])) != 90).any(-1)
        x, y = np.int32(found.get("corners", [BOX[2:] - 1] * 4)[2])
        assert drawn[y, x] and not drawn[100:].any()
        if name == "yolo11n-pose":
            assert drawn[40, 60] and not drawn[72, 100]  # The second keypoint is too faint.


@pytest.mark.parametrize("name", ["nanodet_320", "scrfd_500m", "RFB-320", "detr-resnet-50"])
def test_the_shapes_of_the_outputs_suggest_the_preset(runner, tmp_path, name):
    done = runner(detector(tmp_path, name), "street.jpg", "--task", "detect", "--json")
    assert "the preprocessing is a guess" in done.stderr and "head: boxes=" in done.stderr
    assert json.loads(done.stdout)["detections"][0]["box"] == pytest.approx(BOX, abs=0.2)


def test_priors_are_applied_only_once(runner, tmp_path):
    model = small_models.fixed_outputs(tmp_path, "m", vision_models.ultraface(decoded=True)[0])
    found_by(runner, model, "street.jpg", "--preset", "ultraface")


def test_a_sidecar_lists_priors_by_grid(runner, tmp_path):
    head = {"priors": [[10, 16, 24], [32, 48], [64, 96], [128, 192, 256]]}
    (tmp_path / "RFB-320.json").write_text(json.dumps({"version": 1, "task": "detect", "head": head}))
    found_by(runner, detector(tmp_path, "RFB-320"), "street.jpg")


def test_what_cannot_be_inferred_is_asked_for_and_a_sidecar_can_give_it(runner, tmp_path):
    model = detector(tmp_path, "yolo-fastest")
    assert "give the anchors" in runner(model, "street.jpg", "--task", "detect", status=2).stderr
    anchors = [[26, 48, 67, 84, 72, 175], [189, 126, 137, 236, 265, 259]]
    sidecar = {"version": 1, "task": "detect", "preprocess": {"fit": "stretch"}, "head": {"anchors": anchors}}
    model.with_suffix(".json").write_text(json.dumps(sidecar))
    assert "boxes=darknet" in runner(model, "street.jpg", status=2).stderr
    found_by(runner, model, "street.jpg", "--head", "boxes=darknet")
    mistakes = {"anchors=1,2": "don't suit", "boxes=round": "corners|centres", "box": "KEY=VALUE"}
    mistakes["boxes=darknet anchors=1,2,3,4,5,6,7,8"] = "2 anchors a grid don't suit 21 numbers"
    for setting, said in mistakes.items():
        assert said in runner(model, "street.jpg", "--head", setting, status=2).stderr


def test_an_unknown_task_gets_a_warning_and_no_picture(runner, tmp_path):
    outputs, metadata = vision_models.ultralytics("track")
    model = small_models.fixed_outputs(tmp_path, "m", outputs, metadata=metadata)
    said = runner(model, "street.jpg", "-o", "x.png", status=2).stderr
    assert "'track'" in said and "no picture" in said and not (tmp_path / "x.png").exists()


def test_labels_are_drawn_in_their_own_script(runner, tmp_path):
    model = detector(tmp_path, "yolo11n")

    def caption(label):
        (tmp_path / "labels.txt").write_text(f"cat\n{label}\n")
        said = runner(model, "street.jpg", "--labels", "labels.txt", "-o", "x.png").stderr
        return Image.open(tmp_path / "x.png").tobytes(), "no installed font" in said

    number = caption("class 1")[0]
    assert caption("\U0010fffd") == (number, True)
    cyrillic, warned = caption("пёс")
    assert cyrillic != number and not warned
    # Arabic is joined and runs from the right. The second label spells that out, with an override of the direction.
    assert caption("a \u0643\u0644\u0628 b") == caption("a \u202d\ufe90\ufee0\ufedb\u202c b")


def test_a_real_face_detector(runner, corpus, tmp_path):
    """The expected box comes from MNN's outputs, decoded with UltraFace's priors."""
    case = corpus / "ultraface-rfb"
    [inputs] = np.load(case / "inputs.npz").values()
    Image.fromarray(np.uint8((inputs[0].transpose(1, 2, 0) * 128 + 127.5).clip(0, 255))).save(tmp_path / "face.png")
    expected = np.load(case / "expected.npz")
    priors = [
        [(x + 0.5) * stride, (y + 0.5) * stride, side, min(side, 240)]
        for stride, sides in [(8, [10, 16, 24]), (16, [32, 48]), (32, [64, 96]), (64, [128, 192, 256])]
        for y, x in np.ndindex(-(-240 // stride), 320 // stride)
        for side in sides
    ]
    best = expected["scores"][1::2].argmax()
    offsets, (centre, size) = expected["boxes"].reshape(-1, 2, 2)[best], np.reshape(priors[best], (2, 2))
    centre, size = centre + 0.1 * offsets[0] * size, size * np.exp(0.2 * offsets[1])
    [record] = runner.json(case / "model.mnn", "face.png", "--task", "detect")
    assert record["detections"][0]["box"] == pytest.approx(np.r_[centre - size / 2, centre + size / 2], abs=1)
