"""Finding text and reading it. The generated models take stripes of colour for letters."""

import numpy as np
import pytest
import vision_models
from PIL import Image
from vision_models import documented

COLOURS = {"б": (0, 0, 255), "g": (0, 255, 0), "r": (255, 0, 0), " ": (0, 0, 0), "_": (40, 40, 120)}  # "_" is a blank.


def line(letters):
    return Image.fromarray(np.uint8([[COLOURS[letter] for letter in letters]]).repeat(16, 0).repeat(20, 1))


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("text")
    return vision_models.text_detector(folder), vision_models.text_recogniser(folder)


@pytest.fixture(autouse=True)
def files(tmp_path, models):
    for model in models:
        (tmp_path / model.name).symlink_to(model)
    (tmp_path / "keys.txt").write_text("б\r\ng\r\nr\r\n", encoding="utf-8-sig")
    page = Image.new("RGB", (500, 250), "white")
    page.paste(line("gr"), (300, 27))  # A little higher than its left neighbour.
    page.paste(line("r_rб"), (40, 30))
    page.paste(line("бgбg").rotate(-12, expand=True, fillcolor="white"), (40, 120))
    page.paste(line("rбg").rotate(-90, expand=True), (400, 150))
    page.save(tmp_path / "page.jpg", "PNG")  # Without loss, whatever its name.


def test_a_page_is_read_in_order(runner, tmp_path):
    [record] = runner.json(*documented("det.mnn")[0])
    assert [found["text"] for found in record["lines"]] == ["rrб", "gr", "бgбg", "rбg"]
    left, right = np.array(record["lines"][2]["corners"][:2])
    assert np.degrees(np.arctan2(*(right - left)[::-1])) == pytest.approx(12, abs=2)
    assert Image.open(tmp_path / "lines.png").size == (500, 250)


def test_a_detector_alone_gives_boxes_that_are_wider_than_the_marks(runner):
    [record] = runner.json(*documented("det.mnn")[1])
    margin = 1.5 * 79 * 15 / (2 * (79 + 15))
    assert record["lines"][0]["box"] == pytest.approx([40 - margin, 30 - margin, 119 + margin, 45 + margin], abs=1.5)
    assert [found["text"] for found in record["lines"]] == [None] * 4


def test_a_recogniser_alone_merges_repeats_and_knows_a_space(runner, tmp_path):
    line("gg_g r").save(tmp_path / "line.png")
    [command] = documented("rec.mnn")
    assert runner(*command).stdout.endswith("  gg r\n")
    assert "--labels" in runner(*command[:-2], status=2).stderr
    (tmp_path / "keys.txt").write_text("g\n")
    assert "the model has 5 classes" in runner(*command, status=2).stderr


@pytest.mark.parametrize(("keys", "text"), [("б\n\nr\n\n", "б r"), ("<blank>\nб\ng\nr\n", "бgr")])
def test_every_line_of_an_alphabet_keeps_its_place(runner, tmp_path, keys, text):
    line("бgr").save(tmp_path / "line.png")
    (tmp_path / "keys.txt").write_text(keys)
    assert runner.json(*documented("rec.mnn")[0])[0]["lines"][0]["text"] == text


def test_swapped_models_are_refused(runner):
    said = runner("rec.mnn", "page.jpg", "--recogniser", "det.mnn", "--labels", "keys.txt", status=2).stderr
    assert "the first model must find the text" in said


def test_open_sides_are_rounded_to_what_the_model_needs(runner):
    done = runner("det.mnn", "page.jpg")
    assert "1x1x252x500" in done.stdout and "multiple of 4" in done.stderr
