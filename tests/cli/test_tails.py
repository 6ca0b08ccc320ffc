"""Answers whose large outputs stay on the device. tests/unit/tails_test.cpp covers the heads' arithmetic."""

import numpy as np
import small_models
from PIL import Image
from small_models import node, patch

AS_ON_A_GPU = {"RUNNER_OVERRIDES": "pretend-gpu,no-host-visible"}


def test_a_crowded_picture_loses_no_box_to_the_shortlist(runner, tmp_path):
    table = np.zeros((1, 4 + 40, 2100))
    table[0, :5, :1500] = np.array([[100], [100], [50], [50], [0.2]])
    table[0, :4, 1600:1602], table[0, 9, 1600:1602] = [[200.25, 250], [200, 30], [20, 10], [40, 10]], [0.9, 0.15]
    model = small_models.fixed_outputs(tmp_path, "m", {"y": table}, size=320)
    patch(0, size=(320, 320)).save(tmp_path / "a.png")
    expected = [(5, [190.25, 180, 210.25, 220]), (0, [75, 75, 125, 125]), (5, [245, 25, 255, 35])]
    for confidence, count in [(0.25, 1), (0.1, 3)]:
        flags = ["--task", "detect", "--preset", "yolo", "--conf", confidence]
        [record] = runner.json(model, "a.png", *flags, env=AS_ON_A_GPU)
        assert [(found["index"], found["box"]) for found in record["detections"]] == expected[:count]


def test_a_picture_is_made_on_the_device_and_its_values_are_still_checked(runner, tmp_path):
    nodes = [
        node("Reciprocal", ["x"], ["inverse"]),
        node("Mul", ["inverse", "x"], ["ones"]),
        node("Mul", ["ones", "x"], ["y"]),
    ]
    model = small_models.build(tmp_path, "m", nodes, {"x": [1, 3, 150, 150]}, ["y"])
    pixels = np.maximum(np.array(small_models.scene(150, 150)), 1)
    (tmp_path / "in").mkdir()
    Image.fromarray(pixels).save(tmp_path / "in/a.png")
    Image.fromarray(pixels * (np.arange(150) > 0)[:, None, None]).save(tmp_path / "in/b.png")
    flags = ["--task", "image", "--preset", "unit", "--batch", 2, "--precision", "fp32"]
    good, bad = runner.json(model, "in", "-o", "out", *flags, env=AS_ON_A_GPU, status=7)
    np.testing.assert_array_equal(np.array(Image.open(tmp_path / good["file"])), pixels)
    assert "NaN or infinity in 450 of its 67" in bad["error"].replace(",", "")
