"""Results never replace inputs, and a folder of them stays true to its inputs and settings."""

import json
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import onnx
import pytest
import small_models

MODELS = Path(__file__).resolve().parents[2] / "models"
# As the first release recorded them for digits.mnn.
FIRST_SETTINGS = {
    "format": "npz",
    "model": "f6913ad82a5e51a020fd28086958265b",
    "non-finite values": "refused",
    "outputs": "output",
    "precision": "auto",
    "preprocessing": "--size 32x32 --fit crop --filter bilinear --color gray "
    "--pixel-mean 127.5 --pixel-scale 0.007843138",
    "shapes": "",
    "shared inputs": "99aa06d3014798d86001c324468d497f",
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return small_models.identity(tmp_path_factory.mktemp("results"), "same", [1, 4])


@pytest.fixture(autouse=True)
def inputs(tmp_path):
    (tmp_path / "w").mkdir()
    for index in range(3):
        np.save(tmp_path / f"w/{index}.npy", np.full((1, 4), index, np.float32))
    (tmp_path / "list.txt").write_text("w/0.npy\nw/1.npy\nw/2.npy\n")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def resumed(records):
    return ["resumed" in record for record in records]


@pytest.mark.parametrize(
    "arguments",
    [
        "w -o w/1.npy",
        "w -o link.npy",
        "--list list.txt -o w/../w/1.npy",
        "--list - -o w/1.npy",
        "--list list.txt --shard 0/3 -o w/1.npy",
        "w -o w --format npy",
        "w/0.npy --save-input w/0.npy",
    ],
)
def test_an_input_is_never_replaced(runner, model, tmp_path, arguments):
    (tmp_path / "link.npy").symlink_to("w/1.npy")
    shutil.copy(tmp_path / "w/2.npy", tmp_path / "w/0.npy.npy")
    before = contents(tmp_path)
    assert "is an input" in runner(model, *arguments.split(), input="w/0.npy\nw/1.npy\n", status=2).stderr
    assert contents(tmp_path) == before


def test_only_runs_with_equal_settings_share_a_folder(runner, model, tmp_path):
    other = small_models.build(tmp_path, "other", [small_models.node("Neg", ["x"], ["y"])], {"x": [1, 4]}, ["y"])
    flags = ["--list", "-", "-o", "out"]
    with runner.start(model, *flags) as first:
        print("w/0.npy", file=first.stdin, flush=True)
        first.stdout.readline()
        assert "another run is writing into out" in runner(other, *flags, input="w/1.npy", status=2).stderr
        runner(model, *flags, input="w/1.npy")
    assert resumed(runner.json(model, *flags, "--resume", input="w/0.npy\nw/1.npy\nw/2.npy")) == [True, True, False]
    assert np.load(tmp_path / "out/w/1.npy.npz")["y"].tolist() == [[1] * 4]


def test_resume_redoes_what_changed_and_only_that(runner, model, tmp_path):
    runner(model, "w", "-o", "out")
    changed, times = tmp_path / "w/1.npy", (tmp_path / "w/1.npy").stat()
    np.save(changed, np.full((1, 4), 7, np.float32))
    os.utime(changed, ns=(times.st_atime_ns, times.st_mtime_ns))  # As cp -p and rsync leave it.
    assert resumed(runner.json(model, "w", "-o", "out", "--resume")) == [True, False, True]
    assert np.load(tmp_path / "out/1.npy.npz")["y"].tolist() == [[7] * 4]
    assert "seed" in runner(model, "w", "-o", "out", "--resume", "--seed", 1, status=2).stderr


def test_an_item_that_fails_loses_its_older_result(runner, model, tmp_path):
    runner(model, "w", "-o", "out")
    (tmp_path / "w/1.npy").write_text("damaged")
    runner(model, "w", "-o", "out", status=7)
    assert not (tmp_path / "out/1.npy.npz").exists()
    records = runner.json(model, "w", "-o", "out", "--resume", status=7)
    assert [record["status"] for record in records] == ["ok", "error", "ok"]


def test_a_wrong_model_removes_no_result(runner, model, tmp_path):
    runner(model, "w", "-o", "out/same.mnn")
    results = sorted((tmp_path / "out/same.mnn").glob("*.npz"))
    for _ in range(2):
        runner(MODELS / "digits.mnn", "w", "-o", "out/same.mnn", status=7)
    assert [np.load(path)["y"][0, 0] for path in results] == [0, 1, 2]


def test_the_labels_that_a_sidecar_names_are_never_replaced(runner, model, tmp_path):
    shutil.copy(model, tmp_path / "m.mnn")
    (tmp_path / "m.json").write_text('{"version": 1, "labels": "names.txt"}')
    (tmp_path / "names.txt").write_text("a\nb\nc\nd\n")
    before = contents(tmp_path)
    for command in ("m.mnn w/0.npy -o names.txt", "m.mnn w/0.npy -o m.json", "bench m.mnn --trace names.txt"):
        assert "is an input" in runner(*command.split(), status=2).stderr
    assert contents(tmp_path) == before


def test_a_folder_with_labels_resumes_unless_they_change(runner, tmp_path):
    (tmp_path / "in").mkdir()
    shutil.copy(MODELS / "seven.png", tmp_path / "in")
    command = [MODELS / "digits.mnn", "in", "-o", "out", "--format", "json", "--resume"]
    assert [resumed(runner.json(*command)) for _ in range(2)] == [[False], [True]]
    (tmp_path / "names.txt").write_text("\n".join("abcdefghij"))
    assert "labels was" in runner(*command, "--labels", "names.txt", status=2).stderr

    manifest = json.loads((tmp_path / "out/.runner.json").read_text())
    manifest["settings"]["labels"] = "0123456789abcdef" * 2  # As the first release wrote it.
    (tmp_path / "out/.runner.json").write_text(json.dumps(manifest))
    assert resumed(runner.json(*command)) == [True]
    runner(*command[:-1], "--labels", "names.txt")
    assert "labels was" in runner(*command, status=2).stderr


def test_a_folder_of_the_first_release_resumes(runner, tmp_path):
    """Its results carry no stamp of their inputs."""
    (tmp_path / "in").mkdir()
    (tmp_path / "out").mkdir()
    for name in "abc":
        shutil.copy(MODELS / "seven.png", tmp_path / f"in/{name}.png")
    runner(MODELS / "digits.mnn", "in/a.png", "-o", "result.npz")
    manifest = {"version": 1, "settings": dict(FIRST_SETTINGS), "replaces_others": False}
    manifest["settings"]["input folder"] = str(tmp_path / "in")
    (tmp_path / "out/.runner.json").write_text(json.dumps(manifest))
    for name in "ab":
        (tmp_path / f"out/{name}.png.npz").write_bytes((tmp_path / "result.npz").read_bytes())
    (tmp_path / "in/b.png").write_bytes((MODELS / "seven.png").read_bytes() + b"edited")
    assert resumed(runner.json(MODELS / "digits.mnn", "in", "-o", "out", "--resume")) == [True, False, False]


def test_a_closed_pipe_leaves_no_partial_file(runner, model, tmp_path):
    before = contents(tmp_path)
    reading, writing = os.pipe()
    os.close(reading)
    with runner.start(model, "w", "-o", "all.npy", "-q", stdout=writing) as process:
        os.close(writing)
        assert "error" not in process.stderr.read()
        assert process.wait() == -signal.SIGPIPE
    assert contents(tmp_path) == before


@pytest.mark.parametrize(("name", "cause"), [("p.mp4", "ffmpeg"), ("p.csv", "not a .csv"), ("p.wav", "--sample-rate")])
def test_a_files_name_never_becomes_a_folder(runner, model, tmp_path, name, cause):
    assert cause in runner(model, "w/0.npy", "-o", name, status=2).stderr
    assert not (tmp_path / name).exists()


@pytest.mark.parametrize("kind", [np.int64, np.bool_])
def test_a_stack_keeps_its_declared_type_past_a_failed_item(runner, tmp_path, kind):
    code = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(kind))
    graph = f"cast (float[1, 4] x) => ({np.dtype(kind)}[1, 4] y) {{ y = Cast <to = {code}> (x) }}"
    onnx.save(onnx.parser.parse_model('<ir_version: 8, opset_import: ["" : 13]>' + graph), tmp_path / "cast.onnx")
    (tmp_path / "w/0_damaged.npy").write_text("damaged")
    runner("cast.onnx", "w", "-o", "all.npy", status=7)
    expected = np.repeat([[0], [0], [1], [2]], 4, 1).astype(kind)
    np.testing.assert_array_equal(np.load(tmp_path / "all.npy"), expected, strict=True)


def test_a_dash_is_stdout(runner, model, tmp_path):
    assert runner(model, "w", "-o", "-", "--format", "txt").stdout == "0 0 0 0\n1 1 1 1\n2 2 2 2\n"
    assert not (tmp_path / "-").exists()
