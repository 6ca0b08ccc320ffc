"""Compares the runner with two references at once: MNN's CPU back end, and ONNX Runtime or a NumPy formula.

All three must agree, unless a check says which reference differs and why. It must then really differ, so that the
notes stay true. A graph that began as ONNX is also read directly, and must then give ONNX Runtime's results.
"""

from tests.graphs import OnnxGraph, difference, run_model, run_on_host
from tests.oracles import run_mnn, run_onnx

TOLERANCE = 1e-4
MNN_TOLERANCE = 2e-3  # Its exp, tanh and erf are short polynomials.


def compare_directly(runner, net, tolerance=TOLERANCE, on_device=False):
    """Runs the graph as an .onnx file, and gives ONNX Runtime's results, which it must match."""
    model = net.save(runner.folder / "model.onnx")
    source = run_onnx(model, net.inputs)
    got = (
        run_model(runner, model, net.inputs, "--precision", "fp32")
        if on_device
        else run_on_host(runner, model, net.inputs)
    )
    problems = [
        f"{check.label}: as ONNX: {problem}"
        for name, check in net.checks.items()
        if (problem := difference(got[name], source[name], tolerance))
    ]
    assert not problems, "\n".join(problems)
    return source


def compare(runner, net, *converter_flags, mnn_fails=""):
    """`mnn_fails` says why MNN can't run the model at all."""
    model = net.convert(runner.folder, *converter_flags)
    if isinstance(net, OnnxGraph):
        source = compare_directly(runner, net)
    else:
        source = {name: check.expected for name, check in net.checks.items() if check.expected is not None}
    asked = [name for name, check in net.checks.items() if not check.mnn_fails]
    mnn = {} if mnn_fails else run_mnn(model, net.inputs, asked)
    got = run_model(runner, model, net.inputs, "--precision", "fp32", "--allow-nonfinite")

    problems = []
    for name, check in net.checks.items():
        references = [
            ("the source", source, check.source_differs, TOLERANCE),
            ("MNN", mnn, check.mnn_differs, MNN_TOLERANCE),
        ]
        assert any(name in results and not excuse for _, results, excuse, _ in references), f"{check.label}: unchecked"
        for reference, results, excuse, limit in references:
            if name in results and bool(problem := difference(got[name], results[name], limit)) != bool(excuse):
                problems.append(f"{check.label}: against {reference}: {problem or 'equal, though noted to differ'}")
    assert not problems, "\n".join(problems)
    return model
