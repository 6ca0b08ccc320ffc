"""State and attention caches that stay on the device, from Python and from the command line."""

import subprocess

import numpy as np
import pytest

from tests import tiny_llama
from tests.graphs import OnnxGraph

pytestmark = pytest.mark.filterwarnings("ignore:this is a software device")


@pytest.fixture(autouse=True)
def checked_device(monkeypatch):
    """The validation layer needs a newer C++ library than NumPy has loaded, so only the command line gets it."""
    monkeypatch.setenv("RUNNER_OVERRIDES", "poison")


def accumulator(folder):
    """y = x + h, and the next h is half of that."""
    net = OnnxGraph()
    y = net.Add(net.input(1, 3), net.input(1, 3))
    half = net.Mul(y, 0.5)
    net.check(y, half)
    return net.convert(folder), {half: "x1"}


def accumulated(rows, first=0):
    return np.array([first := row + (first / 2 if index else first) for index, row in enumerate(rows)])


ROWS = np.random.default_rng(0).integers(0, 9, (12, 1, 3)).astype(np.float32)


def test_an_output_feeds_the_next_run(package, open_session, tmp_path):
    model, state = accumulator(tmp_path)
    session = open_session(model, state=state)
    assert [x.name for x in session.get_inputs()] == ["x0"] and [x.shape for x in session.get_outputs()] == [[1, 3]]
    assert np.array_equal([session.run(None, {"x0": row})[0] for row in ROWS[:3]], accumulated(ROWS[:3]))
    with pytest.raises(package.BadInputError):
        session.run(None, {"x0": np.zeros((1, 4))})
    assert np.array_equal(session.run(list(state), {"x0": ROWS[3]})[0], accumulated(ROWS)[3] / 2)

    session.run(None, {"x0": ROWS[0], "x1": np.full((1, 3), 8)})
    assert np.array_equal(session.run(None, {"x0": ROWS[1]})[0], accumulated(ROWS, 8)[1])
    session.reset()
    streamed = session.predict(list(ROWS), threads=4)
    assert np.array_equal([y for answer in streamed for y in answer.arrays.values()], accumulated(ROWS))

    for links, words in [({"nothing": "x1"}, "nothing"), ({"x0": "nowhere"}, "nowhere")]:
        with pytest.raises(package.UsageError, match=words):
            open_session(model, state=links)


def test_each_run_gives_the_outputs_that_it_names(open_session, tmp_path):
    net = OnnxGraph()
    x, h = net.input(1, 3), net.input(1, 3)
    size, negative, total = net.Abs(x), net.Neg(x), net.Add(x, h)
    net.check(size, negative, total)
    session = open_session(net.convert(tmp_path), state={total: "x1"})
    feeds = {"x0": np.ones((1, 3), np.float32)}
    assert [session.run([name], feeds)[0][0, 0] for name in [size, negative] * 4] == [1, -1] * 4


def test_the_command_line_carries_state_over_a_list(site, tmp_path, monkeypatch):
    monkeypatch.setenv("RUNNER_OVERRIDES", "validate,poison")
    model, state = accumulator(tmp_path)
    for index, row in enumerate([*ROWS, np.full((1, 3), 8.0)]):
        np.save(tmp_path / f"{index}.npy", row)
    (tmp_path / "list").write_text("".join(f"{index}.npy\n" for index in range(len(ROWS))))

    def run(*flags):
        command = [site / "bin/runner", model, "--list", "list", "--state", f"{next(iter(state))}=x1", "--no-cache"]
        return subprocess.run([*command, *flags], cwd=tmp_path, capture_output=True, text=True, check=False)

    done = run("--threads", "4", "-i", f"x1={len(ROWS)}.npy", "-o", "all.npy")
    assert done.returncode == 0, done.stderr
    assert np.array_equal(np.load(tmp_path / "all.npy").reshape(ROWS.shape), accumulated(ROWS, 8))
    np.save(tmp_path / "nan.npy", np.full((1, 3), np.nan))
    (tmp_path / "list").write_text("0.npy\nnan.npy\n1.npy\n")
    assert run("-o", "results/", "--format", "npy").returncode != 0
    assert np.array_equal(np.load(next((tmp_path / "results").glob("1.*npy"))), accumulated(ROWS)[1])
    for flags in ["--batch", "2"], ["--shard", "0/2"], ["--resume", "-o", "results/"], ["--state", "x0"]:
        refused = run(*flags)
        assert refused.returncode == 2 and flags[0] in refused.stderr


@pytest.mark.parametrize("axis", ["past_length", "steps"])
def test_a_history_starts_empty_and_grows(open_session, tmp_path, axis):
    net = OnnxGraph()
    x, past = net.input(2, 1, 3, declared=["batch", 1, 3]), net.input(2, 1, 3, declared=["batch", axis, 3])
    present = net.Concat(past, x, axis=1)
    net.check(net.ReduceMean(present, axes=[1]), present)
    session = open_session(net.save(tmp_path / "history.onnx"), state={present: past})
    rows = np.concatenate([ROWS, -ROWS], 1)[:, :, None]
    for count, row in enumerate(rows[:6], 1):
        np.testing.assert_allclose(session.run(None, {x: row})[0], rows[:count].mean(0), rtol=1e-6)


def test_a_state_of_open_size_starts_as_one_zero(open_session, tmp_path):
    """As a matting model's does, whose scale is an input too."""
    net = OnnxGraph()
    x, scales = net.input(1, 1, 2, 2), net.input(np.float32([1, 1, 2, 2]))
    state = net.input(1, 1, 4, 4, declared=["batch_size", "channels", "height", "width"])
    large = net.Resize(x, "", scales, mode="nearest")
    total = net.Add(large, net.Expand(state, net.Shape(large)))
    net.check(total)
    session = open_session(net.save(tmp_path / "matting.onnx"), state={total: state})
    for scale in (2, 3):
        session.reset()
        for count in (1, 2, 3):
            (got,) = session.run(None, {x: np.ones((1, 1, 2, 2)), scales: [1.0, 1, scale, scale]})
            assert np.array_equal(got, np.full((1, 1, 2 * scale, 2 * scale), count))


def test_state_passes_through_the_host_beside_a_host_step(package, open_session, tmp_path):
    net = OnnxGraph()
    x, state = net.input(1, 3), net.input(1, 3)
    total = net.Add(x, state)
    net.check(net.NonZero(total), total)
    session = open_session(net.save(tmp_path / "counts.onnx"), state={total: state})
    with pytest.warns(package.RunnerWarning, match="through the host"):
        found = [session.run(None, {x: [row]})[0][1].tolist() for row in ([1, 0, 0], [0, 0, 1], [-1, 1, 0])]
    assert found == [[0], [0, 2], [1, 2]]


@pytest.mark.filterwarnings("ignore:.*overflows")
def test_a_run_that_is_repeated_in_fp32_takes_the_same_state(open_session, tmp_path, monkeypatch):
    net, ones = OnnxGraph(), np.ones((8, 8, 1, 1), np.float32)
    x, state = net.input(1, 8, 4, 4), net.input(1, 8, 4, 4)
    total = net.Conv(net.Conv(net.Add(x, state), ones), ones)
    net.check(total)
    monkeypatch.setenv("RUNNER_OVERRIDES", "pretend-gpu")
    session = open_session(net.convert(tmp_path), precision="auto", state={total: state})
    values = [session.run(None, {x: np.full((1, 8, 4, 4), value)})[0].max() for value in (1, 0, 0, 0, 0)]
    assert values == [64.0**count for count in range(1, 6)]


def test_the_cache_grows_to_its_length_with_no_new_pipeline(package, open_session, tmp_path):
    tokens = np.random.default_rng(0).integers(0, tiny_llama.SIZES.words, 40).tolist()
    expected = tiny_llama.logits_of(tokens)
    session = open_session(tiny_llama.write(tmp_path), cache_length=len(tokens))

    def check(start, end, **changes):
        (got,) = session.run(None, tiny_llama.feeds(tokens[start:end], start) | changes)
        np.testing.assert_allclose(got, expected[:, start:end], atol=2e-4)

    check(0, 1)  # A later size would be specialised in the background, at a moment that the test can't know.
    check(1, 4)
    before = session.get_statistics()
    for position in range(4, 38):
        check(position, position + 1)
    assert session.get_statistics() == before
    with pytest.raises(package.BadInputError, match=r"38 of 40 positions.*cache_length"):
        session.run(None, tiny_llama.feeds(tokens[:3], 38))
    with pytest.raises(package.BadInputError, match="mask covers 7 keys"):
        check(38, 39, attention_mask=np.zeros((1, 1, 1, 7)))
    check(38, 39, attention_mask=np.zeros((1, 1, 1, 39)))
    check(39, 40)
    session.reset()
    check(0, 3)


@pytest.mark.filterwarnings("ignore:.*overflows")
def test_the_cache_keeps_the_keys_of_the_run_that_was_repeated_in_fp32(open_session, tmp_path, monkeypatch):
    model, steps = tiny_llama.write(tmp_path), [tiny_llama.feeds([token], token) for token in range(3)]
    steps[1]["input_ids"] *= 1e6
    monkeypatch.setenv("RUNNER_OVERRIDES", "pretend-gpu")
    sessions = [open_session(model, precision=precision, cache_length=3) for precision in ("auto", "fp32")]
    for feeds in steps:
        np.testing.assert_allclose(*(session.run(None, feeds)[0] for session in sessions), atol=0.02, equal_nan=False)


def test_an_item_that_fails_or_is_never_yielded_leaves_no_state(open_session, tmp_path):
    model, state = accumulator(tmp_path)
    session = open_session(model, state=state)
    answers = session.predict([ROWS[0], np.full((1, 3), np.nan, np.float32), *ROWS[1:]], errors="record", threads=4)
    assert [next(answers).error is None for _ in range(3)] == [True, False, True]
    assert np.array_equal(session.run(None, {"x0": ROWS[2]})[0], accumulated(ROWS)[2])
