"""`runner bench` reports figures that fit together, and its caches never change a result."""

import json
import time

import numpy as np
import pytest
from layer_models import random_values, three_convolutions

from scripts.layers import Net

BRIEF = ("--warmup", 0, "--duration", 0.05)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return three_convolutions(tmp_path_factory.mktemp("bench") / "model.mnn")


def bench(runner, *arguments, **options):
    (report,) = runner.json("bench", *arguments, *BRIEF, **options)
    return report


def test_the_figures_fit_together(runner, model, tmp_path):
    start = time.monotonic()
    report = bench(runner, model, "--profile", "--trace", "trace.json")
    assert 0 < report["startup_total_ms"] + report["host_ms"]["min"] < 1000 * (time.monotonic() - start)
    for times in (report["gpu_ms"], report["host_ms"]):
        assert 0 < times["min"] <= times["median"] <= times["p90"] <= times["p99"]
    assert min(report["startup_ms"].values()) >= 0
    assert sum(report["startup_ms"].values()) == pytest.approx(report["startup_total_ms"], abs=1e-3)
    memory = report["device_bytes"]
    assert memory["total"] == memory["weights"] + memory["activations"] + memory["inputs_and_outputs"]
    assert 0 < memory["largest_live_set"] <= memory["activations"] <= 1.3 * memory["largest_live_set"]

    profile = report["profile"]
    assert len(profile) == report["dispatches"]
    assert profile[-1]["wave"] == report["barriers"]
    assert {row["layer"] for row in profile} >= {"first", "middle", "last"}
    assert all(row["ms"] > 0 and row["groups"] > 0 and row["bytes_per_second"] > 0 for row in profile)
    assert report["flops"] == 2 * 6 * 7 * (8 * 27 + 8 * 8 + 5 * 8)
    spans = [event for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"] if event["ph"] == "X"]
    assert [span["name"] for span in spans] == [*report["startup_ms"], *(row["layer"] for row in profile)]
    for key, kind in [("kernel_totals", "kernel"), ("slowest_layers", "layer")]:
        totals = {total[kind]: total["ms"] for total in report[key]}
        sums = {name: sum(row["ms"] for row in profile if row[kind] == name) for name in {r[kind] for r in profile}}
        assert totals == pytest.approx(sums, abs=1e-4) and list(totals.values()) == sorted(totals.values())[::-1]
    text = runner("bench", model, "--profile", *BRIEF).stdout
    assert all(words in text for words in ("middle", "Totals by kernel", "Slowest layers", "run side by side"))


def test_a_slowdown_past_the_margin_fails(runner, model, tmp_path):
    earlier = bench(runner, model)

    def against(gpu_ms, host_ms, *flags, **options):
        times = {"gpu_ms": {"median": gpu_ms}, "host_ms": {"median": host_ms}}
        (tmp_path / "earlier.json").write_text(json.dumps(earlier | times))
        return bench(runner, model, "--baseline", "earlier.json", *flags, **options)["baseline"]["status"]

    assert against(1e6, 1e6) == "pass"
    assert against(1e-4, 1e6, status=1) == against(1e6, 1e-4, status=1) == "fail"
    assert against(1e-2, 1e-2, "--margin", 1e9) == "pass"
    assert "--batch 1" in runner("bench", model, "--baseline", "earlier.json", "--batch", 2, status=2).stderr
    (tmp_path / "earlier.json").write_text("{}")
    assert "bench --json" in runner("bench", model, "--baseline", "earlier.json", status=3).stderr


def test_work_counts_as_gpu_time_and_not_as_download_time(runner, tmp_path):
    net = Net()
    value = net.input([1, 64, 32, 32])
    for layer in range(4):
        value = net.convolution(f"layer{layer}", value, random_values(64, 64, 3, 3, seed=layer) / 24)
    net.add("mean", "Pooling", [value], "Pool", isGlobal=True, type="AVEPOOL")
    report = bench(runner, net.save(tmp_path / "heavy.mnn"))
    assert report["host_phases_ms"]["download"] < report["gpu_ms"]["min"] / 10


def test_a_batch_multiplies_the_work(runner, model, tmp_path):
    one, three = bench(runner, model), bench(runner, model, "--batch", 3)
    assert (three["batch"], three["copies"], three["flops"]) == (3, 1, 3 * one["flops"])

    net = Net()
    features = net.convolution("features", net.input([1, 3, 4, 4]), random_values(8, 3, 1, 1))
    net.add("flat", "Reshape", [features], "Reshape", dims=[1, 128], dimType="NCHW")
    fixed = net.save(tmp_path / "fixed.mnn")
    one, three = bench(runner, fixed), bench(runner, fixed, "--batch", 3)
    assert (three["copies"], three["flops"], three["barriers"]) == (3, 3 * one["flops"], one["barriers"])
    assert three["device_bytes"]["weights"] == one["device_bytes"]["weights"]


def test_an_open_size_is_never_guessed(runner, tmp_path):
    model = three_convolutions(tmp_path / "open.mnn", shape=(-1, 3, -1, -1))
    assert "--shape" in runner("bench", model, status=2).stderr
    assert bench(runner, model, "--shape", "1x3x6x7")["batch"] == 1


def test_a_weightless_model_is_timed_only_on_request(runner, tmp_path):
    net = Net()
    net.convolution("y", net.input([1, 3, 6, 7]), random_values(8, 3, 3, 3))
    del net.layers[-1]["main"]["weight"], net.layers[-1]["main"]["bias"]
    model = net.save(tmp_path / "weightless.mnn")
    assert "--random-weights" in runner("bench", model, status=3).stderr
    assert bench(runner, model, "--random-weights")["random_weights"]


def test_an_overflowing_model_is_timed_in_the_precision_that_gives_its_result(runner, model, tmp_path):
    gpu = {"RUNNER_OVERRIDES": "pretend-gpu"}
    np.save(tmp_path / "huge.npy", random_values(1, 3, 6, 7) * 6e4)
    assert bench(runner, model, env=gpu)["precision"] == "fp16"
    assert bench(runner, model, "huge.npy", env=gpu)["precision"] == "fp32"


def test_tuned_variants_are_kept_for_later_runs(runner, tmp_path):
    model = three_convolutions(tmp_path / "one.mnn", weights={"only": random_values(8, 3, 1, 1)})
    flags = (model, "--profile", "--cache-dir", "cache")
    tuned = {entry["problem"]: entry for entry in bench(runner, *flags, "--tune")["tuning"]}
    for entry in tuned.values():
        times = entry["variant_ms"]
        assert len(times) > 1
        assert times[entry["winner"]] <= 1.02 * min(times.values())
    for later in (bench(runner, *flags), bench(runner, *flags, "--tune")):
        assert "tuning" not in later
        (row,) = (row for row in later["profile"] if row["problem"])
        assert row["variant"] == tuned[row["problem"]]["winner"]
    runner("check", model, "--cache-dir", "cache")


def test_no_cache_changes_a_result(runner, model, tmp_path):
    np.save(tmp_path / "x.npy", random_values(1, 3, 6, 7))

    def result(*flags):
        runner(model, "x.npy", "-o", "y.npy", *flags)
        return (tmp_path / "y.npy").read_bytes()

    def all_pipelines_are_cached():
        report = bench(runner, model, "--cache-dir", "cache")
        return report["cached_pipelines"] == report["pipelines"] > 1

    expected = result("--no-cache")
    sharers = [runner.start(model, "x.npy", "-o", f"{n}.npy", "--cache-dir", "cache") for n in range(8)]
    for n, process in enumerate(sharers):
        process.communicate()
        assert (tmp_path / f"{n}.npy").read_bytes() == expected
    entries = sorted((tmp_path / "cache").iterdir())
    assert all_pipelines_are_cached()

    contents = [entry.read_bytes() for entry in entries]
    for damaged in ([content[:-9] for content in contents], contents[1:] + contents[:1]):
        for entry, content in zip(entries, damaged, strict=True):
            entry.write_bytes(content)
        assert result("--cache-dir", "cache") == expected
        assert all_pipelines_are_cached()
    # Permissions don't bind root, but nobody can write below a file.
    assert result("--cache-dir", "x.npy/cache") == expected
