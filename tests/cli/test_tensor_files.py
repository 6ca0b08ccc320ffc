"""Tensor files in and out, and the command line around them."""

import io
import json
import struct
import zipfile

import numpy as np
import onnx
import pytest
import small_models
from small_models import floats, node

VALUES = np.arange(24).reshape(1, 2, 3, 4)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tensor-models")
    three_outputs = [node("Sub", ["a", "b"], ["z"]), node("Add", ["a", "b"], ["../up"]), node("Div", ["a", "b"], ["m"])]
    lookup = [node("Gather", ["table", "ids"], ["y"])]
    ids = {"ids": (onnx.TensorProto.INT32, [1, "n"])}
    return {
        "same": small_models.identity(folder, "same", [1, 2, 3, 4]),
        "pair": small_models.build(folder, "pair", three_outputs, {"a": [1, 3], "b": [1, 3]}, ["z", "../up", "m"]),
        "lookup": small_models.build(folder, "lookup", lookup, ids, ["y"], {"table": floats([10, 20, 30])}),
    }


def test_arrays_as_numpy_writes_them(runner, models, tmp_path):
    (folder := tmp_path / "in").mkdir()
    for index, dtype in enumerate(["f2", "f4", "f8", ">f4", ">f8", "i1", "u1", "i2", "u2", "i4", ">i4", "i8", "u8"]):
        np.save(folder / f"{index}.npy", VALUES.astype(dtype))
    np.save(folder / "fortran.npy", np.asfortranarray(VALUES))
    np.save(folder / "no batch axis.npy", VALUES[0])
    np.savez(folder / "named.npz", other=VALUES + 1, x=VALUES)
    np.savez(folder / "unnamed.npz", VALUES)
    np.savez_compressed(folder / "compressed.npz", x=np.asfortranarray(VALUES, float))
    for version in (2, 3):
        with (folder / f"version{version}.npy").open("wb") as file:
            np.lib.format.write_array(file, VALUES, (version, 0))
    (tmp_path / "a.txt").write_text("\r\n\r\n".join(f"{value:e}" for value in VALUES.flat), encoding="utf-8-sig")
    floats(VALUES).tofile(tmp_path / "a.bin")

    runner(models["same"], "in", "a.txt", "a.bin", "-o", "all.npy", "--batch", 4)
    np.testing.assert_array_equal(np.load(tmp_path / "all.npy"), floats(VALUES.repeat(22, 0)), strict=True)


def saved(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def archive(name, content, claimed_size=None):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as writer:
        writer.writestr(name, content)
        writer.filelist[0].file_size = claimed_size or len(content)
    return file.getvalue()


BAD_FILES = {
    "shape.npy": (saved(np.zeros((1, 2, 4, 3))), "the array is 1x2x4x3, and input 'x' takes 1x2x3x4"),
    "short.npy": (saved(floats(VALUES))[:-4], "92 bytes of values, and shape 1x2x3x4 takes 96"),
    "header.npy": (saved(VALUES)[:40], "ends inside its header"),
    "vast.npy": (saved(VALUES).replace(b"(1, 2, 3, 4), }     ", b"(99999, 9999, 9), } "), "past the limit"),
    "complex.npy": (saved(VALUES.astype(complex)), "'<c16'"),
    "object.npy": (saved(VALUES.astype(object)), "'|O'"),
    "wide.npy": (saved(VALUES * 1e300), "doesn't fit float32"),
    "short.txt": (b"1 2 3", "3 values"),
    "wide.txt": (b"1e39 " * 24, "doesn't fit float32"),
    "german.txt": (b"0,5;1,25\n" * 12, "'1,25' may be two numbers, or one with a decimal comma"),
    "word.txt": (b"1 2 three", "'three'"),
    "short.npz": (archive("x.npy", saved(VALUES))[:-30], "not a complete .npz"),
    "name.npz": (archive("w.npy", saved(VALUES)), "no array for input 'x'; the file has 'w'"),
    "bomb.npz": (archive("x.npy", saved(VALUES), 1 << 40), "past the limit"),
    "flipped.npz": (archive("x.npy", saved(VALUES)).replace(struct.pack("<q", 23), struct.pack("<q", 22)), "checksum"),
}


def test_each_bad_file_names_its_cause(runner, models, tmp_path):
    for name, (content, _) in BAD_FILES.items():
        (tmp_path / name).write_bytes(content)
    records = runner.json(models["same"], *BAD_FILES, "missing.npy", status=7)
    for record, cause in zip(records, [*(cause for _, cause in BAD_FILES.values()), "No such file"], strict=True):
        assert cause in record["error"]
    assert "shape.npy: the array is" in runner(models["same"], "shape.npy", "-o", "y.npz", status=3).stderr
    assert not (tmp_path / "y.npz").exists()


def test_integers_stay_exact_and_decide_an_open_extent(runner, models, tmp_path):
    np.save(tmp_path / "good.npy", np.int64([[2, 0]]))
    np.save(tmp_path / "large.npy", np.int64([[1 << 32]]))
    np.save(tmp_path / "fraction.npy", [[0.5]])
    runner(models["lookup"], "good.npy", "-o", "y.txt")
    assert (tmp_path / "y.txt").read_text() == "30 10\n"
    for name in ("large.npy", "fraction.npy"):
        assert "doesn't fit int32" in runner(models["lookup"], name, status=3).stderr


def test_text_of_an_open_length_is_never_guessed_at(runner, tmp_path):
    model = small_models.identity(tmp_path, "open", [1, "n"])

    def read(text, *flags, status=0):
        (tmp_path / "x.txt").write_text(text)
        done = runner(model, "x.txt", "-o", "y.npy", *flags, status=status)
        return done.stderr if status else np.load(tmp_path / "y.npy")[0].tolist()

    for text in ["# a, b\n1.5,2\n3,4\n", "1.5;2\n3;4", "1.5, 2,\n,\n3, 4,", "15e-1,2,3,4"]:
        assert read(text) == [1.5, 2, 3, 4]
    for text in ["1,5\n2,25\n", "1,5 2,25", "1,5;2\n3;4", "1.5,2,3\n4,,6\n"]:
        assert "decimal comma" in read(text, status=3)
    assert read("1,5\n2,25\n", "--shape", "1x4") == [1, 5, 2, 25]


def test_a_long_signal_is_not_taken_for_a_picture(runner, tmp_path):
    signal = np.arange(2**24, dtype=np.float32).reshape(1, 1, 1, -1)
    np.save(tmp_path / "x.npy", signal)
    runner(small_models.identity(tmp_path, "signal", list(signal.shape)), "x.npy", "-o", "y.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), signal)


def test_shape_overrides_the_declared_one(runner, models, tmp_path):
    np.save(tmp_path / "x.npy", np.ones((2, 2, 5, 5)))
    [record] = runner.json(models["same"], "x.npy", "--shape", "x=2x2x5x5")
    assert record["outputs"] == [{"name": "y", "shape": [2, 2, 5, 5], "dtype": "float32"}]


@pytest.fixture
def pair(models, tmp_path):
    np.save(tmp_path / "a.npy", [[6, 8, 9]])
    np.save(tmp_path / "b.npy", [[1, 2, 3]])
    return [models["pair"], "-i", "b=b.npy", "a.npy"]


def test_outputs_keep_their_names_and_order(runner, pair, tmp_path):
    summary = runner(*pair, "-o", "y.npz").stdout
    outputs = np.load(tmp_path / "y.npz")
    assert [(name, value.tolist()) for name, value in outputs.items()] == [
        ("z", [[5, 6, 6]]),
        ("../up", [[7, 10, 12]]),
        ("m", [[6, 4, 3]]),
    ]
    assert summary.splitlines()[1].split() == ["../up", "1x3", "float32", "min", "7", "max", "12", "mean", "9.66667"]


def test_a_tensors_name_stays_inside_the_folder(runner, pair, tmp_path):
    runner(*pair, "-o", "out/", "--format", "npy")
    written = {path.name for path in (tmp_path / "out").glob("a*")}
    assert written == {"a.npy.z.npy", "a.npy.%2E%2E%2Fup.npy", "a.npy.m.npy"}


def test_a_non_finite_result_fails_unless_allowed(runner, pair, tmp_path):
    np.save(tmp_path / "b.npy", [[1, 0, 3]])
    assert "output 'm'" in runner(*pair, "-o", "y.npz", status=1).stderr
    assert not (tmp_path / "y.npz").exists()
    runner(*pair, "-o", "y.npy", "--tensor", "m", "--allow-nonfinite")
    assert np.load(tmp_path / "y.npy").tolist() == [[6, np.inf, 3]]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--no-such-flag", "--no-such-flag"),
        ("--precision fp8", "fp8"),
        ("--top 0", "--top"),
        ("--batch many", "--batch"),
        ("--shard 2/2", "--shard"),
        ("--size 3x", "size"),
        ("--preset vgg", "imagenet"),
        ("--mean 0.5 --pixel-scale 2", "not both"),
        ("--mean 123,117,104", "pixel mean"),
        ("--max-memory lots", "--max-memory"),
        ("--resume", "--resume needs -o"),
        ("-i c=a.npy", "'a' (1x3), 'b' (1x3)"),
        ("-o y.npy", "holds one tensor"),
        ("-o y.pcm", "not a .pcm"),
        ("-o b.npy", "is an input"),
    ],
)
def test_usage_errors(runner, pair, flags, cause):
    done = runner(*pair, *flags.split(), status=2)
    assert cause in done.stderr and done.stdout == ""


def test_a_newcomers_guesses_get_help(runner):
    assert runner("help").stdout == runner("--help").stdout
    assert runner("help", "bench").stdout == runner("bench", "--help").stdout
    assert "'doctr' is neither a command nor a file" in runner("doctr", status=3).stderr


def test_help_and_info_need_no_vulkan(runner, models):
    without = {"VK_DRIVER_FILES": "/nonexistent"}
    assert runner("--help", env=without).stdout.startswith("Examples:")
    info = json.loads(runner("info", models["lookup"], "--shape", "1x7", "--json", env=without).stdout)
    assert info["inputs"] == [{"name": "ids", "shape": [1, 7], "dtype": "int32", "order": ""}]
    assert info["outputs"] == [{"name": "y", "shape": [1, 7], "dtype": "float32"}]
    assert (info["host_steps"], info["unsupported"]) == ([], [])
    assert "give --shape" in runner("info", models["lookup"], env=without).stdout


def test_info_starts_with_inputs_outputs_and_task_and_lists_layers_on_request(runner, tmp_path):
    model = small_models.colour_classifier(tmp_path, "colours")
    text = runner("info", model).stdout
    assert [line.split()[0] for line in text.splitlines() if line[:1].strip()][:3] == ["inputs", "outputs", "task"]
    assert "scaled" not in text and "scaled" in runner("info", model, "--layers").stdout


def test_info_counts_work_and_names_host_steps(runner, tmp_path, corpus):
    [info] = runner.json("info", small_models.colour_classifier(tmp_path, "colours"))
    assert info["flops"] == 2 * 3 * 3 * 8 * 8
    assert runner.json("info", corpus / "qr-ssd" / "model.mnn")[0]["host_steps"] == ["detection_output"]


def test_without_a_device_there_is_no_result(runner, pair, tmp_path):
    runner(*pair, "-o", "y.npz", env={"VK_DRIVER_FILES": "/nonexistent"}, status=5)
    assert not (tmp_path / "y.npz").exists()
