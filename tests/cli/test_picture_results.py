"""Pictures in tiles, mattes and depth maps, and outputs that are none of these."""

import numpy as np
import pytest
import small_models
import vision_models
from PIL import Image
from small_models import scene
from vision_models import COMMANDS, DETECTORS, documented, upscaler


def levels(path):
    return np.asarray(Image.open(path), int)


@pytest.fixture(autouse=True)
def photo(tmp_path):
    picture, exif = scene(91, 150), Image.Exif()
    picture.putalpha(picture.getchannel("R"))
    exif[0x112] = 6
    picture.save(tmp_path / "photo.png", exif=exif)


def test_every_documented_command_has_a_test():
    others = {"det", "rec", "upscaler", "deeplab", "matting", "midas"}
    assert {command[0] for command in COMMANDS} == {f"{name}.mnn" for name in {*DETECTORS, *others}}


@pytest.mark.parametrize("kind", [{}, {"padding": 0}, {"halves": True}], ids=["padded", "unpadded", "strided"])
def test_tiles_match_the_whole_picture(runner, tmp_path, kind):
    whole, tiled = documented(upscaler(tmp_path, **kind).name)
    assert "tiles" not in runner(*whole).stderr
    expected = levels(tmp_path / "large.png")
    assert expected.shape == ((174, 292, 4) if "padding" in kind else (182, 300, 4))
    said = runner(*tiled).stderr
    assert "tiles: " in said and "blended" not in said
    assert np.abs(levels(tmp_path / "large.png") - expected).max() <= 1


@pytest.mark.parametrize("name", vision_models.MOVERS)
def test_tiles_pass_for_exact_only_if_they_are(runner, tmp_path, name):
    flags = [vision_models.mover(tmp_path, name), "photo.png", "--task", "image", "-o", "x.png", "--tile"]
    scene(96, 96).save(tmp_path / "photo.png")
    said = runner(*flags, 48).stderr
    assert "tiles: " in said and ("blended" not in said) == (name in {"shift", "mirror", "blocks"})
    if "blended" not in said:
        tiled = levels(tmp_path / "x.png")
        runner(*flags, 0)
        assert np.abs(levels(tmp_path / "x.png") - tiled).max() <= 1


def test_a_model_of_fixed_size_runs_in_tiles_unless_a_fit_is_given(runner, tmp_path):
    model = upscaler(tmp_path, size=(40, 48))
    runner(model, "photo.png", "--fit", "none", "-o", "whole.png")
    [record] = runner.json(model, "photo.png", "-o", "tiled.png")
    assert record["outputs"][0]["shape"] == [1, 3, 182, 300]
    assert np.abs(levels(tmp_path / "tiled.png") - levels(tmp_path / "whole.png")).max() <= 1
    assert "the model's size is fixed" in runner(model, "photo.png", "--tile", 64, "-o", "tiled.png").stderr
    runner(model, "photo.png", "--fit", "stretch", "-o", "small.png")
    assert Image.open(tmp_path / "small.png").size == (96, 80)
    scene(20, 9).save(tmp_path / "tiny.png")
    runner(model, "tiny.png", "-o", "small.png")
    assert Image.open(tmp_path / "small.png").size == (40, 18)


def test_a_picture_that_does_not_fit_the_memory_runs_in_tiles(runner, tmp_path):
    model = upscaler(tmp_path)
    scene(500, 400).save(tmp_path / "large.png")
    flags = ["large.png", "--max-memory", "6M", "-o", "result.png"]
    runner(model, *flags, "--tile", 0, status=6)
    assert "tiles: " in runner(model, *flags).stderr
    assert Image.open(tmp_path / "result.png").size == (1000, 800)


def test_tiles_of_a_global_model_are_blended_with_a_warning(runner, tmp_path):
    whole, tiled = documented(upscaler(tmp_path, is_global=True).name)
    Image.new("RGB", (150, 91), (200, 200, 200)).save(tmp_path / "photo.png")
    runner(*whole)
    expected = levels(tmp_path / "large.png")
    assert "blended" in runner(*tiled).stderr
    # Only the picture's own border is darkened by the padding, and no tile's.
    assert np.abs(levels(tmp_path / "large.png") - expected)[4:-4, 4:-4].max() <= 1


@pytest.fixture
def ramp(tmp_path):
    red = np.tile(np.arange(0, 256, 2), (64, 1))
    Image.fromarray(np.uint8(np.stack([red, 255 - red, red // 2], -1))).save(tmp_path / "photo.png")
    return red


def test_a_matte_becomes_the_alpha_of_a_cut_out(runner, tmp_path, ramp):
    [command] = documented(vision_models.first_channels(tmp_path, "matting").name)
    [record] = runner.json(*command)
    cutout = levels(tmp_path / "cutout.png")
    np.testing.assert_array_equal(cutout[..., :3], levels(tmp_path / "photo.png"))
    assert np.abs(cutout[..., 3] - ramp)[:, 8:-8].max() <= 1
    assert record["matte"]["mean"] == pytest.approx(0.5, abs=0.01)
    runner(*command, "--plain-mask")
    np.testing.assert_array_equal(levels(tmp_path / "cutout.png"), cutout[..., 3])


@pytest.mark.parametrize(
    ("black", "white", "said"),
    [(-0.02, 1.02, "from 0 to 1"), (0, 255, "from 0 to 255"), (-9, 9, "logits"), (-10, 90, "logits")],
)
def test_a_matte_is_read_by_the_bulk_of_its_values(runner, tmp_path, black, white, said):
    picture = np.zeros((32, 32), np.uint8)
    picture[8:16, 8:16] = 255
    Image.fromarray(picture).save(tmp_path / "photo.png")
    scale = (white - black) / 255
    flags = [vision_models.first_channels(tmp_path, "m"), "photo.png", "--plain-mask", "-o", "x.png"]
    flags += [f"--pixel-mean={-black / scale}", "--pixel-scale", scale, "--task"]
    assert said in runner(*flags, "matte").stderr
    np.testing.assert_array_equal(levels(tmp_path / "x.png"), picture)
    runner(*flags, "segment")
    np.testing.assert_array_equal(levels(tmp_path / "x.png") > 0, picture > 0)


def test_the_background_of_two_channels_is_the_one_at_the_top(runner, tmp_path):
    picture = np.full((32, 32, 3), (0, 255, 0), np.uint8)
    picture[8:, 4:28] = (255, 0, 0)
    Image.fromarray(picture).save(tmp_path / "photo.png")
    flags = [vision_models.first_channels(tmp_path, "m", 2), "photo.png", "--task", "matte", "-o", "cutout.png"]
    assert "background=last is assumed" in runner(*flags).stderr
    np.testing.assert_array_equal(levels(tmp_path / "cutout.png")[..., 3], picture[..., 0])
    assert "assumed" not in runner(*flags, "--head", "background=first").stderr
    np.testing.assert_array_equal(levels(tmp_path / "cutout.png")[..., 3], picture[..., 1])


def test_a_depth_map_spans_the_colour_scale_whatever_its_range(runner, tmp_path, ramp):
    [command] = documented(vision_models.first_channels(tmp_path, "midas").name)
    [record] = runner.json(*command, "--pixel-mean", -100, "--pixel-scale", 10)
    assert record["depth"]["mean"] == pytest.approx(10 * (ramp.mean() + 100), abs=10)
    brightness = np.asarray(Image.open(tmp_path / "depth.jpg").convert("L"), int)[32, 4::8]
    assert (np.diff(brightness) > 0).all() and brightness[0] < 30 and brightness[-1] > 220
    # Unasked, such values are not passed off as a picture.
    flags = ["--pixel-mean", -1000, "--pixel-scale", 1, "-o", "x.png"]
    assert "no picture" in runner("midas.mnn", "photo.png", *flags, status=2).stderr


def test_a_mask_follows_the_strongest_channel(runner, tmp_path, ramp):
    [command] = documented(small_models.identity(tmp_path, "deeplab", [1, 3, 32, 32]).name)
    [record] = runner.json(*command)
    assert {part["index"]: part["share"] for part in record["segments"]} == pytest.approx({0: 0.5, 1: 0.5}, abs=0.01)


def test_a_waveform_gets_no_top_classes(runner, tmp_path):
    model = small_models.identity(tmp_path, "m", [1, 800])
    np.save(tmp_path / "tone.npy", np.float32(np.sin(np.arange(800) / 7)))
    assert "top" not in runner.json(model, "tone.npy")[0]
    assert len(runner.json(model, "tone.npy", "--top", 2)[0]["top"]) == 2
