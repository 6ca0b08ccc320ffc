"""Video frames through pipes, and sound."""

import io
import json
import struct
import subprocess
import wave

import cv2
import numpy as np
import pytest
import small_models
from PIL import Image
from small_models import patch, scene

AS_IS = ("--preset", "pixels", "--fit", "none", "--task", "image")


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("streams")
    shapes = {"picture": [1, 3, "h", "w"], "mono": [1, 1, "t"], "stereo": [1, 2, 8]}
    return {name: small_models.identity(folder, name, shape) for name, shape in shapes.items()}


def piped(runner, stream, *arguments, status=0):
    options = {"cwd": runner.folder, "env": runner.environment, "capture_output": True, "timeout": 600}
    done = subprocess.run(runner.command(*arguments), input=stream, check=False, **options)
    assert done.returncode == status, done.stderr
    return done


def encoded(picture, kind, **options):
    picture.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


FRAMES = [patch(index % 3, 200 - 30 * index, (16, 8)) for index in range(4)]
PLANES = [cv2.cvtColor(np.asarray(frame), cv2.COLOR_RGB2YUV_I420).tobytes() for frame in FRAMES]
STREAMS = {
    "png": b"".join(encoded(frame, "PNG") for frame in FRAMES),
    # A camera's frame may hold a thumbnail, which has an end marker of its own.
    "jpg": b"".join(encoded(frame, "JPEG", comment=encoded(frame, "JPEG")) + b"\0\0" for frame in FRAMES),
    "y4m": b"YUV4MPEG2 W16 H8 F30000:1001 Ip A1:1 C420jpeg\n" + b"".join(b"FRAME\n" + planes for planes in PLANES),
}


def decoded(stream, kind):
    if kind == "y4m":
        planes = [np.frombuffer(frame, np.uint8).reshape(12, 16) for frame in stream.split(b"FRAME\n")[1:]]
        return [cv2.cvtColor(frame, cv2.COLOR_YUV2RGB_I420) for frame in planes]
    start = STREAMS[kind][:3]
    return [np.asarray(Image.open(io.BytesIO(start + rest))) for rest in stream.split(start)[1:]]


def test_a_phones_depth_map_is_no_frame(runner, models):
    photo = encoded(FRAMES[0], "MPO", save_all=True, append_images=[FRAMES[1]])
    assert len(piped(runner, photo * 2, models["picture"], "-", "--json", *AS_IS).stdout.splitlines()) == 2
    three = encoded(FRAMES[0], "MPO", save_all=True, append_images=[FRAMES[1], FRAMES[1]])
    assert len(piped(runner, three * 2, models["picture"], "-", "--json", *AS_IS).stdout.splitlines()) == 2
    stripped = photo[: photo.rindex(b"\xff\xd8\xff")] + encoded(FRAMES[1], "JPEG", quality=5, optimize=True)
    assert len(piped(runner, stripped, models["picture"], "-", "--json", *AS_IS).stdout.splitlines()) == 2


@pytest.mark.parametrize("kind", STREAMS)
def test_every_frame_comes_out_as_it_went_in(runner, models, kind):
    stream = piped(runner, STREAMS[kind], models["picture"], "-", "-o", "-", *AS_IS).stdout
    np.testing.assert_allclose(decoded(stream, kind), [np.asarray(frame, float) for frame in FRAMES], atol=3)
    assert kind != "y4m" or b" F30000:1001 A1:1" in stream.split(b"\n")[0]


@pytest.mark.parametrize("kind", STREAMS)
def test_a_stream_that_is_cut_short_fails_its_last_frame(runner, models, kind):
    lines = piped(runner, STREAMS[kind][:-30], models["picture"], "-", "--json", *AS_IS, status=7).stdout.splitlines()
    assert [(record["input"], record["status"]) for record in map(json.loads, lines)] == [
        (f"frame{number:06}", "ok" if number < 4 else "error") for number in range(1, 5)
    ]


def test_a_frame_is_answered_before_the_next_comes(runner, models):
    with runner.start(models["picture"], "-", "--json", "--batch", 4, *AS_IS) as process:
        for frame in FRAMES[:2]:
            process.stdin.buffer.write(encoded(frame, "JPEG"))
            process.stdin.buffer.flush()
            assert json.loads(process.stdout.readline())["status"] == "ok"
        process.communicate()
    assert process.returncode == 0


def test_no_frame_is_dropped_in_silence(runner, models, tmp_path):
    assert b"several frames" in piped(runner, STREAMS["png"], models["picture"], "-", "-o", "y.png", status=2).stderr
    assert b"yuv4mpegpipe" in piped(runner, 2 * encoded(FRAMES[0], "PPM"), models["picture"], "-", status=3).stderr
    (folder := tmp_path / "in").mkdir()
    for kind in ("JPEG", "PNG", "PPM"):
        (folder / f"joined.{kind}").write_bytes(2 * encoded(FRAMES[0], kind))
    for name in ("pages.tif", "moving.gif", "moving.png"):
        FRAMES[0].copy().save(folder / name, save_all=True, append_images=[FRAMES[1].copy()])
    assert runner(models["picture"], "in", "--decode-only", *AS_IS).stderr.count("has several frames") == 6


def test_a_result_may_be_a_jpeg(runner, models, tmp_path):
    picture = scene(4, 4).resize((64, 48), Image.Resampling.BICUBIC)
    picture.save(tmp_path / "a.png")
    runner(models["picture"], "a.png", "-o", "y.jpeg", *AS_IS)
    written = Image.open(tmp_path / "y.jpeg")
    assert written.format == "JPEG" and np.abs(np.asarray(written, float) - np.asarray(picture)).mean() < 3


LEFT = np.array([0, 0.5, -0.5, -1, 0.25, 0.75])
STEREO = np.stack([LEFT, LEFT / 2], 1)


WAVE_GUID_END = bytes.fromhex("000000001000800000aa00389b71")


def wav(bits=16, floats=False, rate=16000, extensible=False, size=None):
    if floats:
        data = STEREO.astype(f"<f{bits // 8}").tobytes()
    else:
        codes = (STEREO * 2 ** (bits - 1)).astype(int).ravel() + (128 if bits == 8 else 0)
        data = b"".join(int(code).to_bytes(bits // 8, "little", signed=bits > 8) for code in codes)
    coding = 3 if floats else 1
    header = struct.pack("<HHIIHH", 0xFFFE if extensible else coding, 2, rate, rate * bits // 4, bits // 4, bits)
    header += struct.pack("<HHIH", 22, bits, 3, coding) + WAVE_GUID_END if extensible else b""
    chunks = b"WAVEfmt " + struct.pack("<I", len(header)) + header + b"LIST\3\0\0\0odd\0"
    chunks += b"data" + struct.pack("<I", len(data) if size is None else size) + data
    return b"RIFF" + struct.pack("<I", len(chunks)) + chunks


def test_every_coding_gives_the_same_samples(runner, models, tmp_path):
    files = [wav(bits) for bits in (8, 16, 24, 32)] + [wav(32, floats=True), wav(64, floats=True)]
    files += [wav(24, extensible=True), wav(size=0xFFFFFFFF), wav(size=0)]  # The last two were written to a pipe.
    (tmp_path / "in").mkdir()
    for index, content in enumerate(files):
        (tmp_path / f"in/{index}.wav").write_bytes(content)
    assert "padded with silence" in runner(models["stereo"], "in", "-o", "y.npy", "--sample-rate", 16000).stderr
    assert np.load(tmp_path / "y.npy").tolist() == [np.pad(STEREO.T, [(0, 0), (0, 2)]).tolist()] * len(files)


def test_a_sound_goes_through_a_model_and_keeps_its_rate(runner, models):
    done = piped(runner, wav(rate=22050), models["mono"], "-", "-o", "-", "--format", "wav")
    assert b"nothing gives the model's sample rate" in done.stderr
    with wave.open(io.BytesIO(done.stdout)) as sound:
        assert (sound.getframerate(), sound.getnchannels()) == (22050, 1)
        assert (np.frombuffer(sound.readframes(99), "<i2") / 32768).tolist() == STEREO.mean(1).tolist()


def test_samples_are_rounded_to_the_nearest_code(runner, models, tmp_path):
    np.save(tmp_path / "x.npy", np.float32([[[-1e-7, 0.9 / 32768, -100.4 / 32768, 1]]]))
    runner(models["mono"], "x.npy", "-o", "y.wav", "--sample-rate", 8000)
    assert (tmp_path / "y.wav").read_bytes().endswith(np.int16([0, 1, -100, 32767]).tobytes())


def test_a_loud_sound_is_written_as_floats_and_reads_back(runner, models, tmp_path):
    np.save(tmp_path / "x.npy", loud := np.float32([[[0, 1.5, -2, 0.1]]]))
    assert "written as floats" in runner(models["mono"], "x.npy", "-o", "y.wav", "--sample-rate", 8000).stderr
    assert (tmp_path / "y.wav").read_bytes().endswith(loud.tobytes())
    runner(models["mono"], "y.wav", "-o", "y.npy", "--sample-rate", 8000)
    assert np.load(tmp_path / "y.npy").tolist() == loud.tolist()


def test_a_sound_that_would_give_a_wrong_result_is_refused(runner, models, tmp_path):
    (tmp_path / "in").mkdir()
    files = {
        "ends after": wav()[:-4],
        "at 8000 Hz": wav(rate=8000),
        "unusual coding": wav().replace(b"\1\0\2\0", b"\xff\0\2\0"),
    }
    for index, content in enumerate(files.values()):
        (tmp_path / f"in/{index}.wav").write_bytes(content)
    records = runner.json(models["mono"], "in", "--sample-rate", 16000, "--decode-only", status=7)
    assert all(cause in record["error"] for cause, record in zip(files, records, strict=True))
