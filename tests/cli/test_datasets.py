"""Many items in one process: batches, records, interruption and resumption."""

import json
import os
import pty
import re
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import small_models
from measured import is_sanitized
from small_models import floats, node, patch


@pytest.fixture(scope="module")
def colours(tmp_path_factory):
    return small_models.colour_classifier(tmp_path_factory.mktemp("colours"), "colours")


def write_patches(folder, count):
    """Picture i is of class i % 3, and no two nearby ones have the same scores or size."""
    folder.mkdir(parents=True)
    for index in range(count):
        patch(index % 3, 50 + index % 200, (5 + index % 17, 9)).save(folder / f"{index:04}.png")
    return [f"{folder.name}/{index:04}.png" for index in range(count)]


def results(folder):
    return {
        str(path.relative_to(folder)): path.stat().st_ino
        for path in folder.rglob("*")
        if path.is_file() and path.name != ".runner.json"
    }


def best(records):
    return [record["top"][0]["index"] for record in records]


def test_a_tree_is_mirrored_and_a_bad_item_gets_its_own_record(runner, colours, tmp_path):
    good = ["a.jpg", "a.png", "sub/猫 1.PNG", "sub/deep/line\nbreak.png"]
    for index, name in enumerate(good):
        (path := tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        patch(index % 3).save(path)
    (tmp_path / "in/b.jpg").write_bytes(b"\xff\xd8\xff")
    (tmp_path / "in/notes.txt").write_text("not an input")
    (tmp_path / "in/._a.jpg").write_text("a resource fork")
    (tmp_path / "in/sub/loop").symlink_to("..")

    records = runner.json(colours, "in", "-r", "-o", "in/out", status=7)
    assert [record["input"] for record in records] == sorted(f"in/{name}" for name in [*good, "b.jpg"])
    assert [record["status"] for record in records] == ["ok", "ok", "error", "ok", "ok"]
    assert results(tmp_path / "in/out").keys() == {f"{name}.npz" for name in good}
    assert [np.load(tmp_path / f"in/out/{name}.npz")["y"].argmax() for name in good] == [0, 1, 2, 0]
    assert len(runner(colours, "in", "-r", "-o", "in/out", status=7).stdout.splitlines()) == 5
    assert len(runner.json(colours, "in", status=7)) == 3
    assert [record["status"] for record in runner.json(colours, "in", "-r", "--fail-fast", status=3)] == [
        "ok",
        "ok",
        "error",
    ]


def test_lists_and_shards(runner, colours, tmp_path):
    paths = write_patches(tmp_path / "in", 10)[::-1]
    text = "\r\n\r\n".join([f'"{paths[0]}" ', *paths[1:]])
    (tmp_path / "list.txt").write_text(text, encoding="utf-8-sig")
    assert [record["input"] for record in runner.json(colours, "--list", "list.txt")] == paths
    for shard in range(3):
        source = ["list.txt"] if shard else ["-"]
        records = runner.json(colours, "--list", *source, "--shard", f"{shard}/3", input="\ufeff" + text)
        assert [record["input"] for record in records] == paths[shard::3]
    assert runner.json(colours, "in", "--shard", "11/12") == []


def test_a_listed_path_cannot_lead_out_of_the_folder(runner, colours, tmp_path):
    write_patches(tmp_path / "in", 1)
    runner.folder = tmp_path / "here"
    runner.folder.mkdir()
    runner(colours, "--list", "-", "-o", "out", input="../in/0000.png\n")
    assert [path.is_relative_to(tmp_path / "here/out") for path in tmp_path.rglob("*.npz")] == [True]


def test_stdin_is_answered_line_by_line(runner, colours, tmp_path):
    paths = write_patches(tmp_path / "in", 4)
    with runner.start(colours, "--list", "-", "--json", "--batch", 8) as process:
        for index, path in enumerate([*paths, "missing.png"]):
            print(path, file=process.stdin, flush=True)
            record = json.loads(process.stdout.readline())
            assert record["status"] == "error" if index == 4 else best([record]) == [index % 3]
        process.stdin.close()
        assert process.wait() == 7


def numbers(name):
    return np.int64(json.loads(name))


WEIGHTS = np.random.default_rng(0).normal(size=(4, 4)).astype(np.float32)
# Each takes 1 x 4 x 4. The flag says whether it can take a real batch.
BATCH_MODELS = {
    "rows": (True, [node("MatMul", ["x", "w"], ["h"]), node("Softmax", ["h"], ["y"], axis=1)]),
    "batch axis moved": (
        True,
        [
            node("Transpose", ["x"], ["t"], perm=[2, 0, 1]),
            node("Softmax", ["t"], ["s"], axis=0),
            node("Transpose", ["s"], ["y"], perm=[1, 2, 0]),
        ],
    ),
    "reshape to one item": (False, [node("Reshape", ["x", "[1, 16]"], ["y"])]),
    "reshape that absorbs the batch": (
        False,
        [node("Reshape", ["x", "[1, -1]"], ["h"]), node("Softmax", ["h"], ["y"], axis=1)],
    ),
    "reshape that regroups": (
        False,
        [node("Reshape", ["x", "[1, 4, -1]"], ["h"]), node("Softmax", ["h"], ["y"], axis=2)],
    ),
    "mean of everything": (False, [node("ReduceMean", ["x"], ["m"]), node("Sub", ["x", "m"], ["y"])]),
}


@pytest.mark.parametrize("name", BATCH_MODELS)
def test_a_batch_gives_what_each_item_gives_alone(runner, tmp_path, name):
    takes_a_batch, nodes = BATCH_MODELS[name]
    used = {key for each in nodes for key in each.input}
    constants = {key: WEIGHTS if key == "w" else numbers(key) for key in used if key == "w" or key.startswith("[")}
    model = small_models.build(tmp_path, "m", nodes, {"x": ["n", 4, 4]}, ["y"], constants)
    (tmp_path / "in").mkdir()
    for index in range(7):
        np.save(tmp_path / f"in/{index}.npy", np.random.default_rng(index).normal(size=(1, 4, 4)))
    runner(model, "in", "-o", "alone.npy", "--batch", 1, "--precision", "fp32")
    said = runner(model, "in", "-o", "batched.npy", "--batch", 4, "--precision", "fp32", "-v").stderr
    assert ("along the model's batch axis" if takes_a_batch else "as copies") in said
    np.testing.assert_allclose(np.load(tmp_path / "batched.npy"), np.load(tmp_path / "alone.npy"), rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("flatten", [(-1, 3), (1, 3)])
def test_pictures_of_any_size_share_batches(runner, tmp_path, flatten):
    model = small_models.colour_classifier(tmp_path, "m", flatten)
    paths = write_patches(tmp_path / "in", 200)
    for index, side in [(50, 500), (51, 500), (120, 900)]:  # The space for pixels has to grow, twice.
        patch(index % 3, 50 + index, (side, side)).save(tmp_path / paths[index])
    (tmp_path / paths[0]).write_bytes(b"")
    runner(model, "in", "-o", "all.npy", "--batch", 8, "-j", 5, "--precision", "fp32", status=7)
    expected = np.eye(3)[np.arange(200) % 3] * (50 + np.arange(200))[:, None] * 8 / 255
    expected[0] = np.nan
    np.testing.assert_allclose(np.load(tmp_path / "all.npy"), expected, rtol=1e-5)


def test_a_size_that_the_model_cannot_take_fails_only_its_item(runner, tmp_path):
    nodes = [node("Reshape", ["x", "flat"], ["y"])]
    model = small_models.build(tmp_path, "m", nodes, {"x": [1, 3, 9, 6]}, ["y"], {"flat": np.int64([1, 162])})
    write_patches(tmp_path / "in", 2)
    narrow, fitting = runner.json(model, "in", "--fit", "none", status=7)
    assert "m.mnn can't take 1x3x9x5 for 'x' (1x3x9x6)" in narrow["error"] and fitting["status"] == "ok"


def test_an_overflow_touches_only_its_own_item(runner, tmp_path):
    nodes = [
        node("MatMul", ["x", "up"], ["large"]),
        node("Relu", ["large"], ["kept"]),
        node("MatMul", ["kept", "down"], ["y"]),
    ]
    model = small_models.build(
        tmp_path, "m", nodes, {"x": ["n", 4]}, ["y"], {"up": floats(np.eye(4) * 1024), "down": floats(np.eye(4) / 1024)}
    )
    (tmp_path / "in").mkdir()
    for index, value in enumerate([0.1, 1000.1, 0.1, 0.1]):
        np.save(tmp_path / f"in/{index}.npy", np.full((1, 4), value))
    as_on_a_gpu = {"RUNNER_OVERRIDES": "pretend-gpu"}
    assert "overflows" in runner(model, "in", "--batch", 4, "-o", "y.npy", env=as_on_a_gpu).stderr
    assert np.load(tmp_path / "y.npy")[:, 0].tolist() == [
        float(np.float16(0.1)),
        float(np.float32(1000.1)),
        *[float(np.float16(0.1))] * 2,
    ]
    records = runner.json(model, "in", "--batch", 4, "--precision", "fp16", env=as_on_a_gpu, status=7)
    assert [record["status"] for record in records] == ["ok", "error", "ok", "ok"]


def test_all_devices_share_the_work(runner, colours, tmp_path):
    """The loader takes a second copy of a driver's manifest for a second device."""
    manifest = os.environ.get("VK_DRIVER_FILES") or os.environ.get("VK_ADD_DRIVER_FILES", "").split(":")[-1]
    if "lvp" not in manifest:
        pytest.skip("this needs VK_DRIVER_FILES or VK_ADD_DRIVER_FILES to name lavapipe")
    driver = json.loads(Path(manifest).read_text())
    library = Path(manifest).parent / driver["ICD"]["library_path"]
    driver["ICD"]["library_path"] = shutil.copy(library, tmp_path / "twin.so").as_posix()
    (tmp_path / "twin.json").write_text(json.dumps(driver))
    two = {"VK_DRIVER_FILES": f"{manifest}:{tmp_path}/twin.json", "RUNNER_DEVICE": "all"}
    write_patches(tmp_path / "in", 30)
    done = runner(colours, "in", "--json", env=two)
    assert done.stderr.count("device: ") == 2
    assert best(map(json.loads, done.stdout.splitlines())) == [index % 3 for index in range(30)]


TRUTH_FILES = [
    "in/0000.png 0\nin/0001.png 1\nin/0002.png 2\nin/0003.png 1\n",
    '\ufefffile,label\r\n\r\n0000.png,red\r\n"0001.png","green, grassy"\r\n0002.png,Blue\r\n0003.png,green\r\n,\r\n',
    "Scores\n;label;note;path\n0;0;;0000.png\n1;1;a b;0001.png\n2;2;;0002.png\n3;1;;0003.png\n",
    "0000\t0\n0001\t1\n0002\t2.0\n0003\t1",
]


def test_accuracy(runner, colours, tmp_path):
    paths = write_patches(tmp_path / "in", 4)
    (tmp_path / "labels.txt").write_text("red\ngreen, grassy\nblue\n")
    command = [colours, "--labels", "labels.txt", "-q", "--top", 1, "-r", "in", "--truth"]
    accuracy = "accuracy over 4 items: top-1 75.00%, top-5 100.00%"
    for text in TRUTH_FILES:
        (tmp_path / "truth.csv").write_text(text)
        assert accuracy in runner(*command, "truth.csv").stderr
    (tmp_path / "truth.csv").write_text("0000.png,red\n0001\u00a0.png,green\n")
    assert (
        "leaves out 3 items with no truth or no class scores, first in/0001.png" in runner(*command, "truth.csv").stderr
    )
    (tmp_path / "truth.csv").write_text("0000.png,mauve\n")
    assert "0000.png,mauve" in runner(*command, "truth.csv", status=3).stderr

    for path, folder in zip(paths, ["red", "1", "blue", "green"], strict=True):
        (tmp_path / "in" / folder).mkdir()
        shutil.move(tmp_path / path, tmp_path / "in" / folder)
    for _ in range(2):  # Resumed items count too.
        assert accuracy in runner(*command, "folders", "-o", "out", "--resume").stderr


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_resume_does_exactly_what_is_missing(runner, colours, tmp_path, stop, status):
    paths = write_patches(tmp_path / "in", 300)
    with runner.start(colours, "--list", "-", "-o", "out", "--json") as process:
        print("\n".join(paths[:200]), file=process.stdin, flush=True)
        for _ in range(20):
            process.stdout.readline()
        process.send_signal(stop)
        process.stdout.read()
        assert process.wait() == status
    before = {name: inode for name, inode in results(tmp_path / "out").items() if name.endswith(".npz")}
    assert 20 <= len(before) <= 200

    records = runner.json(colours, "--list", "-", "-o", "out", "--resume", input="\n".join(paths))
    after = results(tmp_path / "out")
    assert after.keys() == {f"{path}.npz" for path in paths}
    assert before.items() <= after.items()
    assert {f"{record['input']}.npz" for record in records if "resumed" in record} == before.keys()
    assert best(records) == [index % 3 for index in range(300)]


def test_a_full_disk_stops_the_run_until_it_is_resumed(runner, colours, tmp_path):
    write_patches(tmp_path / "in", 40)
    (tmp_path / "out").mkdir()
    (full := tmp_path / "out/0002.png.npz").symlink_to("/dev/full")
    command = [colours, "in", "-o", "out", "--resume", "-j", 1]
    assert "can't write out/0002.png.npz: No space left" in runner(*command, status=3).stderr
    full.unlink()
    before = results(tmp_path / "out")
    assert 2 <= len(before) < 39
    runner(*command)
    assert len(results(tmp_path / "out")) == 40 and before.items() <= results(tmp_path / "out").items()


def test_resume_refuses_other_settings(runner, colours, tmp_path):
    write_patches(tmp_path / "in", 3)
    flags = ["in", "-o", "out", "--format", "json"]
    runner(colours, *flags)
    before = results(tmp_path / "out")
    other = small_models.colour_classifier(tmp_path, "other", (1, 3))
    assert "model was" in runner(other, *flags, "--resume", status=2).stderr
    for change, name in [("--color bgr", "preprocessing"), ("--precision fp32", "precision"), ("--top 1", "task")]:
        assert f"{name} was" in runner(colours, *flags, "--resume", *change.split(), status=2).stderr
    records = runner.json(colours, *flags, "--resume", "--batch", 2, "-j", 1)
    assert best(records) == [0, 1, 2] and results(tmp_path / "out") == before

    # A run with new settings that stops early must not pass the old results off as its own.
    runner(colours, *flags, "--color", "bgr", "--shard", "0/3")
    records = runner.json(colours, *flags, "--color", "bgr", "--resume")
    assert best(records) == [2, 1, 0] and ["resumed" in record for record in records] == [True, False, False]


def test_a_lost_device_ends_the_run_with_earlier_results_whole(runner, colours, tmp_path):
    write_patches(tmp_path / "in", 6)
    records = runner.json(colours, "in", "-o", "out", "-j", 1, env={"RUNNER_OVERRIDES": "lose-at=3"}, status=6)
    assert [record["status"] for record in records] == ["ok", "ok", "error"]
    assert results(tmp_path / "out").keys() == {"0000.png.npz", "0001.png.npz"}


def test_a_terminal_gets_a_progress_bar(runner, colours, tmp_path):
    write_patches(tmp_path / "in", 3)
    (tmp_path / "list.txt").write_text("in/0000.png\n" * 2000)
    ours, theirs = pty.openpty()
    with (
        (tmp_path / "answers").open("w") as answers,
        runner.start(colours, "--list", "list.txt", stderr=theirs, stdout=answers),
    ):
        os.close(theirs)
        shown = b""
        while b"0 failed" not in shown:
            shown += os.read(ours, 4096)
    os.close(ours)
    assert re.search(rb"\[[#-]+\] \d+/2000  [\d.]+/s  \d+:\d\d left", shown)
    assert "\r" not in runner(colours, "in").stderr


def test_memory_stays_flat(runner, colours, tmp_path):
    (tmp_path / "in").mkdir()
    for index in range(20):
        patch(0, size=(100 + 13 * index, 300 - 7 * index)).save(tmp_path / f"in/{index}.jpg")
    peaks = []
    with runner.start(colours, "--list", "-", "--batch", 4, "-j", 2) as process:
        for rounds in (10, 90):
            for _ in range(rounds):
                print(*(f"in/{index}.jpg" for index in range(20)), sep="\n", file=process.stdin, flush=True)
                assert all("error" not in process.stdout.readline() for _ in range(20))
            peaks.append(int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]))
    if is_sanitized(runner.binary):
        pytest.skip("AddressSanitizer holds freed memory back")
    assert peaks[1] < 1.1 * peaks[0]
