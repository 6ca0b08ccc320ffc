"""Picture files in, tensors out."""

import json
import shutil
import struct
import zlib

import cv2
import numpy as np
import pytest
import small_models
from PIL import Image, ImageOps
from small_models import scene


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("picture-models")
    shapes = {"open": [1, 3, "h", "w"], "grey": [1, 1, "h", "w"], "fixed": [1, 3, 24, 32], "last": [1, 24, 32, 3]}
    return {name: small_models.identity(folder, name, shape) for name, shape in shapes.items()}


@pytest.fixture
def seen(runner, tmp_path):
    """What a model sees of each picture in a folder, by file name, as height x width x channels."""

    def run(model, *flags):
        runner(model, "in", "-o", "out", "--format", "npy", *flags)
        return {path.stem: np.load(path)[0].transpose(1, 2, 0) for path in (tmp_path / "out").glob("*.npy")}

    (tmp_path / "in").mkdir()
    return run


def distance(got, picture):
    expected = np.atleast_3d(np.asarray(picture, np.float32))
    assert got.shape == expected.shape
    return np.abs(got - expected).max()


def png_of_16_bits(picture):
    """No library here writes all four kinds."""

    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    kind = {"L": 0, "RGB": 2, "LA": 4, "RGBA": 6}[picture.mode]
    rows = b"".join(b"\0" + (row.astype(int) * 256 + 100).astype(">u2").tobytes() for row in np.asarray(picture))
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", *picture.size, 16, kind, 0, 0, 0),
        b"IDAT" + zlib.compress(rows),
        b"IEND",
    ]
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks))


@pytest.mark.parametrize(("model", "mode"), [("open", "RGB"), ("grey", "L")])
def test_every_kind_of_file_gives_pillows_pixels(models, seen, tmp_path, model, mode):
    picture, folder = scene(37, 21), tmp_path / "in"
    translucent = picture.copy()
    translucent.putalpha(picture.getchannel("R"))
    for kind in ("1", "L", "LA", "P", "RGB", "RGBA"):
        translucent.convert(kind).save(folder / f"{kind}.png")
    picture.convert("P").save(folder / "keyed.png", transparency=3)
    for kind in ("L", "RGB", "CMYK"):
        picture.convert(kind).save(folder / f"{kind}.jpg")
    picture.save(folder / "progressive.jpg", progressive=True)
    for extension in ("bmp", "gif", "tga", "ppm", "webp"):
        picture.save(folder / f"plain.{extension}")
    translucent.save(folder / "alpha.webp", lossless=True)
    picture.convert("P").save(folder / "keyed.gif", transparency=int(np.asarray(picture.convert("P"))[0, 0]))
    for kind in ("1", "L", "LA", "P", "RGB", "RGBA", "CMYK"):
        translucent.convert(kind).save(folder / f"{kind}.tif")
    for compression in ("tiff_lzw", "tiff_adobe_deflate", "packbits", "jpeg"):
        picture.save(folder / f"{compression}.tiff", compression=compression)
    picture.convert("1").save(folder / "fax.tif", compression="group4")
    (folder / "dim.pgm").write_bytes(b"P5 # by hand\n37 21\n15\n" + (np.asarray(picture)[..., 2] // 16).tobytes())
    picture.save(folder / "UPPER.JPG", "JPEG")
    picture.save(folder / "really a png.jpg", "PNG")
    picture.save(folder / "写真 ñ", "PNG")
    expected = {path.name: Image.open(path).convert("RGBA").convert("RGB").convert(mode) for path in folder.iterdir()}
    for name in ("RGB.jpg", "progressive.jpg"):
        (folder / f"no end {name}").write_bytes((folder / name).read_bytes()[:-2])
        expected[f"no end {name}"] = expected[name]
    for kind in ("L", "LA", "RGB", "RGBA"):
        name, source = f"{kind}16.png", translucent.convert(kind)
        (folder / name).write_bytes(png_of_16_bits(source))
        expected[name] = source.convert(mode)

    got = seen(models[model], "--preset", "pixels")
    assert got.keys() == expected.keys()
    assert {name for name in got if distance(got[name], expected[name]) > 1} == set()


def test_all_orientations_come_out_upright(models, seen, tmp_path):
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x112] = orientation
        for extension in ("jpg", "png", "webp", "tif"):
            scene(40, 30).save(tmp_path / "in" / f"{orientation}.{extension}", exif=exif)
    got = seen(models["fixed"], "--preset", "pixels")
    assert len(got) == 32
    for name, tensor in got.items():
        upright = ImageOps.exif_transpose(Image.open(tmp_path / "in" / name.replace("tif", "png")))
        assert distance(tensor, upright.resize((32, 24), Image.Resampling.BILINEAR)) <= 2, name


RESIZERS = {
    "bilinear": lambda picture, size: picture.resize(size, Image.Resampling.BILINEAR),
    "bicubic": lambda picture, size: picture.resize(size, Image.Resampling.BICUBIC),
    "linear": lambda picture, size: cv2.resize(np.asarray(picture), size, interpolation=cv2.INTER_LINEAR),
}
SIZES = [(500, 375), (33, 97), (32, 24), (64, 48), (7, 5), (1, 1), (90, 11)]


@pytest.mark.parametrize("name", RESIZERS)
def test_filters_match_their_libraries(models, seen, tmp_path, name):
    for index, size in enumerate(SIZES):
        scene(*size).save(tmp_path / "in" / f"{index}.png")
    got = seen(models["fixed"], "--preset", "pixels", "--filter", name, "--batch", 4)
    for index, size in enumerate(SIZES):
        assert distance(got[f"{index}.png"], RESIZERS[name](scene(*size), (32, 24))) <= (name == "bicubic"), size


def test_crop_rounds_as_torchvision_does(models, seen, tmp_path):
    for index, size in enumerate(SIZES):
        scene(*size).save(tmp_path / "in" / f"{index}.png")
    got = seen(models["open"], "--size", 28, "--fit", "crop", "--crop-fraction", 0.9, "--pixel-mean", 0)
    for index, size in enumerate(SIZES):
        resized = [int(31 * side / min(size)) for side in size]
        left, top = (round((side - 28) / 2) for side in resized)
        expected = RESIZERS["bilinear"](scene(*size), resized).crop((left, top, left + 28, top + 28))
        assert distance(got[f"{index}.png"], expected) <= 1, size


def test_letterbox_rounds_as_ultralytics_does(models, seen, tmp_path):
    for index, size in enumerate(SIZES):
        scene(*size).save(tmp_path / "in" / f"{index}.png")
    got = seen(models["fixed"], "--preset", "yolo")
    for index, size in enumerate(SIZES):
        width, height = (round(side * min(32 / size[0], 24 / size[1])) for side in size)
        left, top = round((32 - width) / 2 - 0.1), round((24 - height) / 2 - 0.1)
        expected = np.full((24, 32, 3), 114)
        expected[top : top + height, left : left + width] = RESIZERS["linear"](scene(*size), (width, height))
        assert distance(got[f"{index}.png"] * 255, expected) <= 1.001, size


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--mean", "0.2,0.4,0.6", "--std", "0.5,0.25,2"], [1.6, -0.8, -0.3]),
        (["--pixel-mean", "51,102,153", "--pixel-scale", f"{2 / 255},{4 / 255},{0.5 / 255}"], [1.6, -0.8, -0.3]),
        (["--color", "bgr", "--pixel-mean", "1,2,3"], [-1, 49, 252]),
        (["--color", "gray", "--pixel-scale", "2"], [212, 212, 212]),
        (["--preset", "inception"], [1, -0.6, -1]),
    ],
)
def test_normalisation(runner, models, tmp_path, flags, expected):
    Image.new("RGB", (9, 9), (255, 51, 0)).save(tmp_path / "a.png")
    done = runner(models["last"], "a.png", "-o", "y.npy", "--save-input", "x.npy", *flags)
    assert "guess" not in done.stderr
    for name in ("x.npy", "y.npy"):
        np.testing.assert_allclose(np.load(tmp_path / name), np.broadcast_to(expected, (1, 24, 32, 3)), atol=1e-2)


def test_flags_outrank_the_sidecar_which_outranks_a_guess(runner, models, tmp_path):
    shutil.copy(models["fixed"], tmp_path / "m.mnn")
    Image.new("RGB", (9, 9), (255, 51, 0)).save(tmp_path / "a.png")

    def first_pixel(*flags):
        return runner("m.mnn", "a.png", "-o", "y.npy", *flags).stderr, np.load(tmp_path / "y.npy")[0, :, 0, 0]

    said, pixel = first_pixel()
    assert "guess" in said and pixel == pytest.approx([1, 0.2, 0], abs=1e-3)
    sidecar = json.dumps({"version": 1, "preprocess": {"color": "bgr", "pixel_mean": 1}}, indent=1)
    (tmp_path / "m.json").write_text(sidecar.replace("\n", "\r\n\r\n"), encoding="utf-8-sig")
    said, pixel = first_pixel()
    assert "m.json" in said and pixel.tolist() == [-1, 50, 254]
    assert first_pixel("--pixel-scale", 2)[1].tolist() == [0, 102, 510]


@pytest.mark.parametrize(
    ("sidecar", "cause"),
    [
        ("{", "not valid JSON"),
        ('{"task": "raw"}', "version"),
        ('{"version": 2}', "not 2"),
        ('{"version": 1, "preprocess": {"means": 1}}', '"means": unknown key'),
        ('{"version": 1, "preprocess": {"std": 0}}', "can't be 0"),
        ('{"version": 1, "preprocess": {"size": "99999x99999"}}', "size"),
        ('{"version": 1, "labels": "../labels.txt"}', "model's folder"),
        pytest.param("[" * 100_000, "nested", id="deep"),
    ],
)
def test_a_bad_sidecar_is_refused(runner, models, tmp_path, sidecar, cause):
    shutil.copy(models["fixed"], tmp_path / "m.mnn")
    (tmp_path / "m.json").write_text(sidecar)
    said = runner("info", "m.mnn", status=3).stderr
    assert "m.json" in said and cause in said


def test_a_file_that_is_cut_short_or_damaged_is_an_error(runner, models, tmp_path):
    (folder := tmp_path / "in").mkdir()
    kinds = {extension: {} for extension in ("jpg", "png", "bmp", "gif", "tga", "ppm", "webp", "tif")}
    for extension, options in {**kinds, "jpeg": {"progressive": True}}.items():
        scene(64, 48).save(whole := tmp_path / f"whole.{extension}", **options)
        content = whole.read_bytes()
        for length in (0, 20, len(content) // 2, len(content) - 40):
            (folder / f"{length}.{extension}").write_bytes(content[:length])
    (folder / "last scan.jpg").write_bytes(content[: content.rindex(b"\xff\xc4")])
    damaged = bytearray((tmp_path / "whole.png").read_bytes())
    damaged[len(damaged) // 2] ^= 1
    (folder / "damaged.png").write_bytes(damaged)
    (folder / "page.jpg").write_text("<html>Not found</html>")

    records = runner.json(models["fixed"], "in", status=7)
    assert len(records) == 39
    assert [record["input"] for record in records if record["status"] != "error"] == []
    torn = tmp_path / "torn.jpg"
    torn.write_bytes((tmp_path / "whole.jpg").read_bytes()[:900])
    assert runner.json(models["fixed"], "torn.jpg", status=3) == [
        {"version": 1, "input": "torn.jpg", "status": "error", "error": "not a complete JPEG: ends after 900 bytes"}
    ]


def test_what_cannot_be_read_is_refused_by_its_name(runner, models, tmp_path):
    (folder := tmp_path / "in").mkdir()
    (folder / "plain (ASCII) PPM.ppm").write_text("P3\n1 1\n255\n1 2 3\n")
    scene(8, 8).convert("1").save(folder / "PBM.pbm")
    scene(8, 8).convert("F").save(folder / "TIFF of floats.tif")
    scene(8, 8).convert("P").save(coded := folder / "BMP with run lengths.bmp")
    coded.write_bytes(coded.read_bytes()[:30] + b"\1" + coded.read_bytes()[31:])
    records = runner.json(models["fixed"], "in", "--decode-only", status=7)
    assert [record["input"][3:-4] in record["error"] for record in records] == [True] * 4


def test_a_claim_of_too_many_pixels_is_refused(runner, models, tmp_path):
    header = b"IHDR" + struct.pack(">IIBBBBB", 60_000, 60_000, 8, 2, 0, 0, 0)
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n\0\0\0\x0d" + header + struct.pack(">I", zlib.crc32(header)))
    scene(8, 8).save(tmp_path / "a.jpg")
    content = (tmp_path / "a.jpg").read_bytes()
    (tmp_path / "a.jpg").write_bytes(content.replace(b"\x08\0\x08\0\x08\x03", b"\x08\xea\x60\xea\x60\x03"))
    for name in ("a.png", "a.jpg"):
        assert "60000x60000 is past the limit" in runner(models["fixed"], name, status=3).stderr


@pytest.mark.parametrize(("size", "fit"), [((2**20 + 1, 1), "stretch"), ((1, 40_000), "crop")])
def test_a_side_too_long_to_resample_is_refused(runner, models, tmp_path, size, fit):
    Image.new("L", size, 200).save(tmp_path / "a.png")
    assert "1048576 pixels on a side" in runner(models["fixed"], "a.png", "--fit", fit, status=3).stderr
