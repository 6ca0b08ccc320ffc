"""ONNX Runtime's interface, `predict`, and how the package behaves in a process."""

import json
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image

from tests.graphs import OnnxGraph

ROOT = Path(__file__).resolve().parents[2]
DIGITS, SEVEN = ROOT / "models/digits.mnn", ROOT / "models/seven.png"
pytestmark = pytest.mark.filterwarnings("ignore:this is a software device")


@pytest.fixture(scope="module")
def doubler(tmp_path_factory):
    """Gives twice its first input, and its second plus one."""
    net = OnnxGraph()
    x, counts = net.input(2, 3, declared=["rows", 3]), net.input(np.int64([1, 2]))
    net.check(net.Add(x, x), net.Add(counts, np.int64(1)))
    return net.convert(tmp_path_factory.mktemp("doubler"))


def feeds(rows=2):
    return {"x0": np.arange(rows * 3, dtype=np.float32).reshape(rows, 3), "x1": np.int64([1, 2])}


def command_line(site, *arguments):
    done = subprocess.run([site / "bin/runner", *arguments, "--precision", "fp32", "--json"], capture_output=True)
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_the_package_has_the_command_and_needs_only_numpy(site, package, python):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert package.__version__ == project["version"] and (site / "runner/py.typed").exists()
    assert package.__version__ in subprocess.check_output([site / "bin/runner", "--version"], text=True)
    script = "import numpy, sys; old = set(sys.modules); import runner; print(*set(sys.modules) - old)"
    with python("-c", script) as child:
        imported = {name.split(".")[0] for name in child.stdout.read().split()}
    assert imported - sys.stdlib_module_names - {"numpy"} == {"runner"}
    (module,) = site.glob("runner/_core*.so")
    lines = subprocess.check_output(["readelf", "--dynamic", module], text=True).splitlines()
    needed = {line.split("[")[1].split(".so")[0] for line in lines if "NEEDED" in line}
    assert {name for name in needed if not name.startswith("ld-linux")} <= {"libc", "libm"}


def test_the_stubs_describe_the_module(package):
    stubs = {}
    exec("from __future__ import annotations\n" + Path(package.__file__).with_name("_core.pyi").read_text(), stubs)
    for name, real in vars(package._core).items():
        assert name[0] == "_" or name in stubs or name in stubs["__annotations__"]
        if isinstance(real, type):
            assert {x for x in vars(real) if x[0] != "_"} == {x for x in vars(stubs[name]) if x[0] != "_"}, name


def test_a_script_for_onnx_runtime_needs_only_its_import_changed(package):
    def script(ort):
        ort.preload_dlls(cuda=False, cudnn=False)
        ort.set_default_logger_verbosity(0)
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
        options.intra_op_num_threads = 1
        model = str(ROOT / "tests/cli/pytorch/upscaler.onnx")
        session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"], disabled_optimizers=[])
        session.disable_fallback()
        (given,), (taken,) = session.get_inputs(), session.get_outputs()
        meta = session.get_modelmeta()
        facts = [given.name, given.type, given.shape, taken.name, taken.type, meta.producer_name, meta.graph_name]
        values = np.random.default_rng(0).random((2, 3, 12, 16), np.float32)
        binding = session.io_binding()
        binding.bind_ortvalue_input(given.name, ort.OrtValue.ortvalue_from_numpy(-values))
        binding.bind_output(taken.name)
        binding.synchronize_inputs()
        session.run_with_iobinding(binding)
        binding.synchronize_outputs()
        (wrapped,) = session.run_with_ort_values(None, {given.name: ort.OrtValue.ortvalue_from_numpy(values / 2)})
        facts += [wrapped.is_tensor(), wrapped.data_type(), wrapped.device_name(), wrapped.shape()]
        plain = session.run([taken.name], {given.name: values})
        return facts, np.stack([*plain, *binding.copy_outputs_to_cpu(), wrapped.numpy()])

    (facts, got), (expected_facts, expected) = script(package), script(onnxruntime)
    assert facts == expected_facts and got.dtype == expected.dtype
    np.testing.assert_allclose(got, expected, atol=0.02)


def test_an_mnn_model_is_described_and_run(open_session, doubler):
    session = open_session(doubler.read_bytes())
    assert [(x.name, x.type) for x in session.get_inputs()] == [("x0", "tensor(float)"), ("x1", "tensor(int32)")]
    floats, integers = session.get_outputs()
    assert (floats.type, floats.shape[1], integers.type, integers.shape) == ("tensor(float)", 3, "tensor(int32)", [2])
    assert session.run([integers.name], feeds())[0].tolist() == [2, 3]
    strided = np.arange(12.0).reshape(3, 4).T[::2]
    assert np.array_equal(session.run(None, feeds() | {"x0": strided})[0], 2 * strided)


def test_arrays_outlive_later_runs_and_the_session(open_session, doubler):
    given = feeds(40000)
    with open_session(doubler) as session:
        kept = session.run(None, given)[0]
        session.run(None, given | {"x0": -given["x0"]})
    assert np.array_equal(kept, 2 * given["x0"])


def test_threads_share_a_session(open_session, doubler):
    session = open_session(doubler)

    def run(number):
        values = np.full((2, 3), number, np.float32)
        return np.array_equal(session.run(None, feeds() | {"x0": values})[0], 2 * values)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(run, range(200)))


@pytest.mark.parametrize(
    ("change", "code", "words"),
    [
        ({"x0": np.zeros((2, 4))}, 3, "2x4"),
        ({"x1": np.int64([1, 1 << 40])}, 3, "32 bits"),
        ({"x1": [0.5, 1]}, 3, "x1"),
        ({"x0": [["a"]]}, 3, "real numbers"),
        ({"x0": np.full((2, 3), 1e300)}, 3, "32 bits"),
        ({"x2": [1]}, 2, "x2"),
    ],
)
def test_bad_feeds_are_named(package, open_session, doubler, change, code, words):
    with pytest.raises(package.Error, match=words) as caught:
        open_session(doubler).run(None, feeds() | change)
    assert caught.value.exit_code == code


def test_each_failure_has_its_class(package, open_session, doubler, tmp_path, monkeypatch):
    with pytest.raises(package.BadInputError, match="missing"):
        open_session(tmp_path / "missing.mnn")
    with pytest.raises(package.NoDeviceError):
        open_session(doubler, device="no such device")
    with pytest.raises(package.UsageError, match="precision"):
        open_session(doubler, precision="fp8")
    with pytest.raises(package.UsageError, match="nothing"):
        open_session(doubler).run(["nothing"], feeds())
    with pytest.raises(package.MismatchError, match="allow_nonfinite"):
        open_session(doubler).predict(feeds() | {"x0": np.full((2, 3), np.inf)})

    monkeypatch.setenv("RUNNER_OVERRIDES", "lose-at=2")
    session = open_session(doubler)
    session.run(None, feeds())
    for _ in range(2):
        with pytest.raises(package.DeviceFailedError):
            session.run(None, feeds())
    session.close()
    with pytest.raises(package.UsageError, match="closed"):
        session.run(None, feeds())


def test_an_overflow_is_a_python_warning(package, open_session, tmp_path, monkeypatch):
    net = OnnxGraph()
    ones = np.ones((8, 8, 1, 1), np.float32)
    net.check(net.Conv(net.Conv(net.input(1, 8, 4, 4), ones), ones))
    monkeypatch.setenv("RUNNER_OVERRIDES", "pretend-gpu")
    session = open_session(net.convert(tmp_path), precision="auto")
    with pytest.warns(package.RunnerWarning, match="fp32"):
        (result,) = session.run(None, {"x0": np.full((1, 8, 4, 4), 30000, np.float32)})
    assert (result == 64 * 30000).all()


def test_predict_gives_the_command_lines_answer(site, open_session, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.open(SEVEN).transpose(Image.Transpose.ROTATE_90).save(turned := tmp_path / "turned.png", exif=exif)
    session = open_session(DIGITS, top=3)
    (expected,) = command_line(site, DIGITS, SEVEN, "--top", "3")
    assert session.predict(SEVEN) == expected and expected["top"][0]["label"] == "seven"
    for item in SEVEN.read_bytes(), Image.open(SEVEN), np.asarray(Image.open(SEVEN)), Image.open(turned):
        assert session.predict(item) == expected | {"input": None}
    (scores,) = session.predict(str(SEVEN)).arrays.values()
    assert scores.argmax() == 7

    subprocess.run(
        [site / "bin/runner", DIGITS, SEVEN, "--precision", "fp32", "-o", tmp_path / "drawn.png"], check=True
    )
    drawn = pickle.loads(pickle.dumps(open_session(DIGITS, draw=True).predict(SEVEN)))
    assert np.array_equal(drawn.picture, np.atleast_3d(Image.open(tmp_path / "drawn.png")))


def test_many_items_come_back_in_order(package, open_session, tmp_path):
    blank = np.zeros((20, 20), np.uint8)
    session = open_session(DIGITS, top=1)
    alone = [session.predict(item)["top"][0] for item in (SEVEN, blank)]
    streamed = [answer["top"][0] for answer in session.predict(iter([SEVEN, blank] * 30), batch=4)]
    assert streamed == [pytest.approx(top, abs=1e-4) for top in alone] * 30

    items = [SEVEN, tmp_path / "missing.png", np.array("text"), b"not a picture", SEVEN]
    answers = list(session.predict(items, errors="record"))
    assert [answer["status"] for answer in answers] == ["ok", "error", "error", "error", "ok"]
    assert isinstance(answers[1].error, package.BadInputError)
    with pytest.raises(package.SomeItemsFailedError, match="3 of"):
        list(session.predict(items, errors="defer"))
    stream = session.predict(items)
    assert next(stream)["status"] == "ok"
    with pytest.raises(package.BadInputError, match="missing"):
        next(stream)


def test_other_threads_run_while_it_works(open_session, tmp_path):
    """The item is a pipe that only another Python thread fills."""
    os.mkfifo(pipe := tmp_path / "pipe.png")
    writer = threading.Thread(target=pipe.write_bytes, args=[SEVEN.read_bytes()], daemon=True)
    session = open_session(DIGITS)
    writer.start()
    assert session.predict(pipe)["top"][0]["label"] == "seven"


@pytest.mark.parametrize(
    "call", ["session.predict('pipe.png')", "list(session.predict(itertools.repeat(sys.argv[2])))"]
)
def test_ctrl_c_interrupts(python, tmp_path, call):
    os.mkfifo(pipe := tmp_path / "pipe.png")
    script = f"""
import itertools, signal, sys, runner
signal.signal(signal.SIGINT, signal.default_int_handler)
session = runner.InferenceSession(sys.argv[1], cache_dir=False)
try:
    print("started", flush=True)
    {call}
except KeyboardInterrupt:
    print("interrupted", flush=True)
print(session.predict(sys.argv[2])["top"][0]["label"], flush=True)
"""
    with python("-c", script, DIGITS, SEVEN) as child:
        watchdog = threading.Timer(300, child.kill)
        watchdog.start()
        assert child.stdout.readline() == "started\n"
        time.sleep(0.3)
        child.send_signal(signal.SIGINT)
        assert child.stdout.readline() == "interrupted\n"
        if "pipe" in call:
            pipe.write_bytes(b"")
        assert child.stdout.read() == "seven\n"
        watchdog.cancel()
    assert child.returncode == 0


def test_memory_is_flat(python, doubler):
    """scripts/bench/python_calls.py makes many more calls."""
    script = """
import sys, numpy as np, runner
def cycle(sessions, calls):
    for _ in range(sessions):
        session = runner.InferenceSession(sys.argv[1], cache_dir=False)
        for _ in range(calls):
            session.run(None, {"x0": np.ones((200, 3)), "x1": [1, 2]})
    return int(open("/proc/self/statm").read().split()[1]) * 4096
before = cycle(5, 200)
print(cycle(10, 500) - before)
"""
    with python("-c", script, doubler) as child:
        assert int(child.stdout.read()) < 8 << 20  # The results alone come to 12 MB.


def test_the_driver_outlives_its_sessions(python):
    """NVIDIA's can be unloaded and loaded again only so often."""
    script = """
import sys, runner
libraries = lambda: {line.split()[-1] for line in open("/proc/self/maps") if ".so" in line}
with runner.InferenceSession(sys.argv[1], cache_dir=False):
    loaded = libraries()
print(sorted(loaded - libraries()))
"""
    with python("-c", script, DIGITS) as child:
        assert child.stdout.read() == "[]\n"


def test_the_environment_is_left_alone(python):
    """A child sees what C code has set, which `os.environ` doesn't."""
    script = """
import subprocess, sys
before = subprocess.check_output("env")
import runner
session = runner.InferenceSession(sys.argv[1], cache_dir=False)
print(session.predict(sys.argv[2])["top"][0]["label"], subprocess.check_output("env") == before)
"""
    with python("-c", script, DIGITS, SEVEN, XDG_RUNTIME_DIR="") as child:
        assert child.stdout.read() == "seven True\n"


@pytest.mark.filterwarnings("error:XDG_RUNTIME_DIR")
def test_an_unusable_scratch_folder_is_named_before_a_driver_can_crash_on_it(package, monkeypatch):
    monkeypatch.setenv("XDG_RUNTIME_DIR", "/proc")
    with pytest.raises(package.RunnerWarning, match="takes no files"):
        package.InferenceSession(DIGITS)


@pytest.mark.skipif("RUNNER_TEST_PIP" not in os.environ, reason="it builds everything again; set RUNNER_TEST_PIP=1")
def test_pip_builds_a_wheel_from_git_that_installs_anywhere(tmp_path):
    def run(*command):
        return subprocess.check_output(command, cwd=tmp_path, text=True, env=os.environ | {"PYTHONPATH": ""})

    run(sys.executable, "-m", "pip", "wheel", "--no-deps", f"git+{ROOT.as_uri()}")
    (wheel,) = tmp_path.glob("runner-*.whl")
    run(sys.executable, "-m", "venv", "fresh")
    run("fresh/bin/pip", "install", wheel)

    script = f"import runner; print(runner.__file__, runner.InferenceSession('{DIGITS}').predict('{SEVEN}')['top'][0])"
    printed = run("fresh/bin/python", "-c", script)
    assert printed.startswith(str(tmp_path / "fresh")) and "seven" in printed
    assert "seven" in run("fresh/bin/runner", DIGITS, SEVEN, "--top", "1")
    script = "import runner._core; reveal_type((runner.InferenceSession('').get_providers(), runner._core.VERSION))"
    types = run(sys.executable, "-m", "mypy", "--strict", "--python-executable", "fresh/bin/python", "-c", script)
    assert "tuple[list[str], str]" in types.replace("builtins.", "")
