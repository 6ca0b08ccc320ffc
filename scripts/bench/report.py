"""The suite's results as Markdown tables and a chart. Results are records by stage, and then by model."""

import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path

from scripts.bench.workers import Record

Results = dict[str, dict[str, Record]]


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:.3g}"


def _times(results: Results, stage: str, key: str) -> dict[str, float]:
    return {model: record[key] for model, record in results.get(stage, {}).items() if key in record}


def _comparison(title: str, ours: dict[str, float], peers: dict[str, dict[str, float]]) -> str:
    if not ours:
        return ""
    header, rows, means = (
        [title, "runner"],
        [[model, _number(ms)] for model, ms in ours.items()],
        ["Geometric mean", ""],
    )
    for peer, theirs in peers.items():
        ratios = {model: theirs[model] / ms for model, ms in ours.items() if model in theirs}
        if ratios:
            header += [peer, "Speed-up"]
            means += ["", _number(statistics.geometric_mean(ratios.values()))]
            for row in rows:
                row += [_number(theirs.get(row[0])), _number(ratios.get(row[0]))]
    return table(header, [*rows, means] if any(means[1:]) else rows)


def _plans(results: Results) -> str:
    rows = []
    for model, record in results.get("batch1", {}).items():
        if memory := record.get("device_bytes"):
            megabytes = [_number(memory[part] / 1e6) for part in ("weights", "activations", "largest_live_set")]
            rows.append([model, str(record["dispatches"]), str(record["barriers"]), *megabytes])
    header = ["Batch 1", "Dispatches", "Barriers", "Weights, MB", "Activations, MB", "Largest live set, MB"]
    return table(header, rows) if rows else ""


def _other_figures(results: Results) -> str:
    rows = [
        [f"{stage}: {model}", key, f"{record[key]:.4g}"]
        for stage in ("product", "startup", "check")
        for model, record in results.get(stage, {}).items()
        for key in ("teraflops", "bare_vulkan_ms", "warm_ms", "warm_onnx_ms", "cold_ms", "relative_error")
        if key in record
    ]
    return table(["Measure", "Figure", "Value"], rows) if rows else ""


def failures(results: Results) -> list[tuple[str, str, str]]:
    return [
        (stage, model, record["error"].strip().splitlines()[-1])
        for stage, records in results.items()
        for model, record in records.items()
        if "error" in record
    ]


def markdown(results: Results) -> str:
    def times(stage: str, key: str = "gpu_ms") -> dict[str, float]:
        return _times(results, stage, key)

    ncnn = {"ncnn": times("ncnn", "host_ms")}
    sections = [
        _comparison("Batch 1, GPU ms", times("batch1"), {"PyTorch": times("pytorch1")}),
        _comparison("Batch 1, host ms", times("batch1", "host_ms"), {"PyTorch": times("pytorch1", "host_ms")} | ncnn),
        _comparison("Batch 64, GPU ms", times("batch64"), {"PyTorch": times("pytorch64")}),
        _comparison("Other kinds, GPU ms", times("kinds"), {"PyTorch": times("pytorch_kinds")}),
        _comparison("Other kinds, host ms", times("kinds", "host_ms"), {"PyTorch": times("pytorch_kinds", "host_ms")}),
        _comparison("From ONNX, GPU ms", times("onnx"), {"From MNN": times("batch1") | times("kinds")}),
        _comparison("Portable path, host ms", times("portable", "host_ms"), ncnn),
        _plans(results),
        _other_figures(results),
        "".join(f"- Failed: {stage}, {model}: {cause}\n" for stage, model, cause in failures(results)),
    ]
    return "\n".join(filter(None, sections))


def draw_chart(results: Results, path: Path) -> None:
    """Bars of batch-1 latency: on the GPU beside PyTorch, and host to host beside ncnn too."""
    import matplotlib
    from matplotlib.figure import Figure

    series = [("runner", "batch1", "#0b6bcb"), ("Compiled PyTorch", "pytorch1", "#e8833a"), ("ncnn", "ncnn", "#8a8f98")]
    models = list(_times(results, "batch1", "gpu_ms"))
    figure = Figure(figsize=(10, 1.2 + 0.6 * len(models)), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for panel, key, title in zip(panels, ("gpu_ms", "host_ms"), ("GPU time", "Host to host"), strict=True):
        for place, (label, stage, colour) in enumerate(series):
            if times := {model: ms for model, ms in _times(results, stage, key).items() if model in models}:
                rows = [models.index(model) + 0.28 * (place - 1) for model in times]
                bars = panel.barh(rows, list(times.values()), 0.26, label=label, color=colour)
                panel.bar_label(bars, fmt="%.3g", padding=2, fontsize=8)
        panel.set_xlabel(f"{title}, ms at batch 1 (shorter is faster)")
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_yticks(range(len(models)), models)
    panels[0].invert_yaxis()
    figure.legend(*panels[1].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "runner"}):
        figure.savefig(path, metadata={"Date": None})
