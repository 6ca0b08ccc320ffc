"""Outputs in, answers out: classes, boxes, masks and pictures."""

import json

import numpy as np
import pytest
import small_models
from PIL import Image
from small_models import floats, node, patch, scene

CELLS = 8 * 8 + 4 * 4 + 2 * 2  # Of a YOLO's three grids at 64 x 64.
# Centre, size, class and score, in a 64 x 64 letterbox. The second hides behind the first, and the last is too faint.
CANDIDATES = [
    ((20, 30, 16, 12), 0, 0.9),
    ((21, 30, 16, 12), 0, 0.8),
    ((21, 30, 16, 12), 1, 0.7),
    ((50, 30, 8, 8), 1, 0.2),
]
# Where the survivors lie in a picture of 256 x 128, which the letterbox shrinks by 4 and moves down by 16.
FOUND = [(0, 0.9, [48, 32, 112, 80]), (1, 0.7, [52, 32, 116, 80])]


def boxes(record):
    return [
        (found["index"], round(found["score"], 2), [round(edge) for edge in found["box"]])
        for found in record["detections"]
    ]


def yolo_v8_head(extra_rows=0):
    head = np.zeros((1, 6 + extra_rows, CELLS))
    for column, (box, index, score) in enumerate(CANDIDATES):
        head[0, :4, column], head[0, 4 + index, column] = box, score
    return head


def yolo_v5_head(classes=2):
    head = np.zeros((1, 3 * CELLS, 5 + classes))
    for row, (box, index, score) in enumerate(CANDIDATES):
        if index < classes:
            head[0, row, :5], head[0, row, 5 + index] = (*box, 0.95), score / 0.95
    return head


def ultralytics(task):
    return ["--bizCode", json.dumps({"task": task, "imgsz": [64, 64], "names": {"0": "cat", "1": "dog"}})]


@pytest.fixture
def wide(tmp_path):
    Image.new("RGB", (256, 128), (90, 90, 90)).save(tmp_path / "wide.png")
    return "wide.png"


def test_classes_have_labels_and_probabilities(runner, tmp_path):
    model = small_models.colour_classifier(tmp_path, "colours")
    patch(1, 51).save(tmp_path / "a.png")
    (tmp_path / "labels.txt").write_text('red\r\n\r\n "gr\x1b[2Jeen" \r\n青\r\n\r\n', encoding="utf-8-sig")
    [record] = runner.json(model, "a.png", "--labels", "labels.txt")
    assert [(top["index"], top["label"]) for top in record["top"]] == [(1, '"gr\x1b[2Jeen"'), (0, "red"), (2, "青")]
    assert record["top"][0]["score"] == pytest.approx(np.exp(1.6) / (np.exp(1.6) + 2), abs=1e-3)
    text = runner(model, "a.png", "--labels", "labels.txt", "--task", "classify", "--top", 1).stdout
    assert text.split("  ")[1] == '"gr\\x1b[2Jeen" (1)\n'

    (tmp_path / "labels.txt").write_text("red\ngreen\n")
    assert "2 labels, and the model has 3" in runner(model, "a.png", "--labels", "labels.txt", status=2).stderr


def test_probabilities_get_no_second_softmax(runner, tmp_path, wide):
    [record] = runner.json(small_models.fixed_outputs(tmp_path, "m", {"y": [[0.25, 0.75]]}), wide)
    assert [top["score"] for top in record["top"]] == [0.75, 0.25]


LISTED = [
    [index, score, (x - w / 2) / 64, (y - h / 2) / 64, (x + w / 2) / 64, (y + h / 2) / 64]
    for (x, y, w, h), index, score in CANDIDATES
]
HEADS = {
    "v8": (yolo_v8_head(), FOUND),
    "v8 transposed": (yolo_v8_head().transpose(0, 2, 1), FOUND),
    "v5": (yolo_v5_head(), FOUND),
    "v5 of one class": (yolo_v5_head(1), FOUND[:1]),
    "suppressed": ([[[12, 24, 28, 36, 0.9, 0], [13, 24, 29, 36, 0.7, 1], *[[0] * 6] * 298]], FOUND),
    "DetectionOutput": ([[[LISTED[0], *LISTED[2:]]]], FOUND),
}


@pytest.mark.parametrize("name", HEADS)
def test_boxes_are_suppressed_and_lie_in_the_original_picture(runner, tmp_path, wide, name):
    head, expected = HEADS[name]
    [record] = runner.json(small_models.fixed_outputs(tmp_path, "m", {"y": head}), wide, "--task", "detect")
    assert boxes(record) == expected


def test_one_label_does_not_make_a_listed_head_pass_for_yolo_v5(runner, tmp_path, wide):
    model = small_models.fixed_outputs(tmp_path, "m", {"y": [[[12, 24, 28, 36, 0.9, 0], *[[0] * 6] * 299]]})
    (tmp_path / "labels.txt").write_text("cat")
    assert boxes(runner.json(model, wide, "--task", "detect", "--labels", "labels.txt")[0]) == FOUND[:1]


def test_an_ultralytics_export_needs_no_flags(runner, tmp_path, wide):
    model = small_models.fixed_outputs(tmp_path, "m", {"y": yolo_v8_head()}, flags=ultralytics("detect"))
    exif = Image.Exif()
    exif[0x112] = 6
    Image.open(tmp_path / wide).transpose(Image.Transpose.ROTATE_90).save(tmp_path / "turned.png", exif=exif)
    [record] = runner.json(model, "turned.png", "-o", "drawn.png")
    assert boxes(record) == FOUND
    assert [found["label"] for found in record["detections"]] == ["cat", "dog"]
    drawn = np.asarray(Image.open(tmp_path / "drawn.png"))
    painted = (drawn != 90).any(-1)
    assert drawn.shape == (128, 256, 3) and painted[32:80, 48].all() and painted[79, 48:116].all()
    assert not painted[40:70, 60:100].any() and not painted[80:].any()
    assert len(np.unique(drawn[20:32, 48:80].reshape(-1, 3), axis=0)) == 2  # A caption's paper and ink.
    assert len(boxes(runner.json(model, wide, "--conf", 0.1, "--iou", 0.95)[0])) == 4


def test_boxes_are_upright_in_every_orientation(runner, tmp_path, wide):
    model = small_models.fixed_outputs(tmp_path, "m", {"y": yolo_v8_head()}, flags=ultralytics("detect"))
    picture, exif = Image.open(tmp_path / wide), Image.Exif()
    for orientation in range(1, 9):
        exif[0x112] = orientation
        stored = picture.transpose(Image.Transpose.TRANSPOSE) if orientation >= 5 else picture
        stored.save(tmp_path / f"{orientation}.png", exif=exif)
    assert [boxes(record) for record in runner.json(model, *(f"{n}.png" for n in range(1, 9)))] == [FOUND] * 8


def test_a_doubtful_label_file_gets_a_warning(runner, tmp_path, wide):
    model = small_models.fixed_outputs(tmp_path, "m", {"y": [[0.2, 0.8]]})
    for content, warning in [(b"\na\r\nb\n\n", None), (b"a\n\nb", "blank lines"), (b"a\nb\xe9", "not UTF-8")]:
        (tmp_path / "labels.txt").write_bytes(content)
        said = runner(model, wide, "--labels", "labels.txt").stderr
        assert warning in said if warning else "labels.txt" not in said


def test_instance_masks_stay_inside_their_boxes(runner, tmp_path, wide):
    head, prototypes = yolo_v8_head(extra_rows=1), np.ones((1, 1, 16, 16))
    head[0, 6, [0, 2]], prototypes[..., 5:] = (1, -1), -1
    model = small_models.fixed_outputs(
        tmp_path, "m", {"head": head, "prototypes": prototypes}, flags=ultralytics("segment")
    )
    runner(model, wide, "-o", "mask.png", "--plain-mask")
    expected = np.zeros((128, 256))
    expected[32:80, 48:80], expected[32:80, 80:116] = 1, 2
    np.testing.assert_array_equal(Image.open(tmp_path / "mask.png"), expected)


def test_a_real_detection_output(runner, corpus, tmp_path):
    case = corpus / "qr-ssd"
    [inputs], [expected] = np.load(case / "inputs.npz").values(), np.load(case / "expected.npz").values()
    Image.fromarray(np.uint8(inputs[0, 0] * 255 + 0.5)).save(tmp_path / "code.png")
    [record] = runner.json(
        case / "model.mnn", "code.png", "--task", "detect", "--preset", "unit", "--fit", "none", "--conf", 0
    )
    assert record["detections"][0]["box"] == pytest.approx(
        expected[2:].clip(0, 1) * np.tile(inputs.shape[:1:-1], 2), abs=1
    )


@pytest.mark.parametrize("shape", [[1, 3, 32, 32], [1, 32, 32, 3]])
def test_a_mask_has_the_pictures_size(runner, tmp_path, shape):
    model = small_models.identity(tmp_path, "m", shape)  # Its class is a pixel's strongest channel.
    expected = np.zeros((64, 128), np.uint8)
    expected[:, 32:], expected[40:, 96:] = 1, 2
    Image.fromarray(np.uint8(np.eye(3)[expected] * 200)).save(tmp_path / "a.png")
    flags = ["--task", "segment", "--preset", "yolo"]
    [record] = runner.json(model, "a.png", *flags, "-o", "mask.png", "--plain-mask")
    assert (np.asarray(Image.open(tmp_path / "mask.png")) != expected).sum() <= 4  # Only a corner is rounded.
    assert [segment["index"] for segment in record["segments"]] == [1, 0, 2]
    assert record["segments"][1]["share"] == 0.25
    runner(model, "a.png", *flags, "-o", "drawn.png")
    changed = (np.asarray(Image.open(tmp_path / "drawn.png")) != np.asarray(Image.open(tmp_path / "a.png"))).any(-1)
    np.testing.assert_array_equal(changed[30:], expected[30:] > 0)


def test_a_picture_comes_back_in_its_own_colours_with_its_transparency(runner, tmp_path):
    doubling = [
        node(
            "Resize",
            ["x", "", "scales"],
            ["y"],
            mode="nearest",
            coordinate_transformation_mode="asymmetric",
            nearest_mode="floor",
        )
    ]
    model = small_models.build(
        tmp_path, "m", doubling, {"x": [1, 3, "h", "w"]}, ["y"], {"scales": floats([1, 1, 2, 2])}
    )
    picture = scene(21, 13)
    picture.putalpha(picture.getchannel("R"))
    picture.save(tmp_path / "a.png")
    runner(model, "a.png", "--preset", "caffe", "-o", "b.png")
    result = np.asarray(Image.open(tmp_path / "b.png"), int)
    np.testing.assert_array_equal(result[..., :3], np.asarray(picture)[..., :3].repeat(2, 0).repeat(2, 1))
    alpha = picture.getchannel("A").resize((42, 26), Image.Resampling.BILINEAR)
    assert np.abs(result[..., 3] - np.asarray(alpha)).max() <= 1

    runner(model, "a.png", "--preset", "yolo", "--size", 21, "-o", "c.png")
    np.testing.assert_array_equal(np.asarray(Image.open(tmp_path / "c.png"))[..., :3], result[..., :3])


def test_outputs_that_do_not_suit_the_task_are_named(runner, tmp_path, wide):
    model = small_models.colour_classifier(tmp_path, "colours")
    for task in ("detect", "segment"):
        assert "'y' (1x3)" in runner(model, wide, "--task", task, status=2).stderr
