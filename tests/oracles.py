"""Reference results from MNN's CPU back end and from ONNX Runtime, both in fp32 on one thread."""

import sys
import tempfile
from pathlib import Path

import numpy as np


class OracleError(RuntimeError):
    """MNN refused the model, or crashed."""


def run_onnx(model, inputs):
    """`model` is a path. Gives the outputs by name."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(str(model), options, providers=["CPUExecutionProvider"])
    return dict(zip([output.name for output in session.get_outputs()], session.run(None, inputs), strict=True))


def run_mnn(model, inputs, outputs):
    """Gives the named tensors, in the runner's axis order. MNN runs in a child process, since it may crash."""
    from scripts.mnn_tools import run_child  # The child runs this file from elsewhere.

    with tempfile.TemporaryDirectory() as scratch:
        given, result = Path(scratch, "inputs.npz"), Path(scratch, "outputs.npz")
        np.savez(given, **inputs)
        command = [sys.executable, __file__, Path(model).resolve(), given, result, *outputs]
        done = run_child(command, scratch)
        if not result.exists():
            raise OracleError(f"exit {done.returncode}:\n{(done.stdout + done.stderr)[-2000:]}")
        return dict(np.load(result))


def _run_mnn_here(model, given, result, *outputs):
    import MNN
    from MNN import expr

    inputs = dict(np.load(given))
    module = MNN.nn.load_module_from_file(model, list(inputs), list(outputs), thread_num=1)
    info = module.get_info()
    declared = dict(zip(info["inputNames"], info["inputs"], strict=True))
    host_types = {expr.float: np.float32, expr.int: np.int32, expr.uint8: np.uint8}

    def variable(name):
        like = declared[name]
        values = np.array(inputs[name], host_types[like.dtype], order="C")
        order = expr.NHWC if like.data_format == expr.NHWC else expr.NCHW
        return expr.convert(expr.const(values, list(values.shape), order, like.dtype), like.data_format)

    def array(output):
        if 0 in output.shape:
            return np.zeros(output.shape, host_types[output.dtype])
        plain = expr.convert(output, expr.NCHW) if output.data_format == expr.NC4HW4 else output
        return np.array(plain.read_as_tuple(), host_types[plain.dtype]).reshape(plain.shape)

    values = module.forward([variable(name) for name in inputs])
    np.savez(result, **{name: array(output) for name, output in zip(outputs, values, strict=True)})


if __name__ == "__main__":
    _run_mnn_here(*sys.argv[1:])
