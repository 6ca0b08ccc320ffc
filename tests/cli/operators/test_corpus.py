"""Published models, against the results of MNN's CPU back end."""

import importlib.util
import json

import numpy as np
import pytest

from tests.graphs import difference, run_model

# Its last Eltwise adds a 447x447 plane to a 448x448 one. MNN reads 895 values past the smaller plane's end, so that
# many expected values hold whatever an earlier layer left in that memory.
READS_OUT_OF_BOUNDS = "qr-upscale"


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_float_models(runner, corpus, precision, monkeypatch):
    specification = importlib.util.spec_from_file_location("corpus_check", corpus / "check.py")
    checker = importlib.util.module_from_spec(specification)
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    specification.loader.exec_module(checker)
    monkeypatch.setenv("XDG_CACHE_HOME", runner.environment["XDG_CACHE_HOME"])

    cases = [
        path.parent
        for path in sorted(corpus.glob("*/case.json"))
        if not json.loads(path.read_text())["int8_activations"]
    ]
    problems = {
        case.name: checker.check(runner.binary, case, precision) for case in cases if case.name != READS_OUT_OF_BOUNDS
    }
    assert problems
    assert not {name: problem for name, problem in problems.items() if problem}


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("fp16", 2e-2)])
def test_model_that_mnn_reads_out_of_bounds(runner, corpus, precision, tolerance):
    case = corpus / READS_OUT_OF_BOUNDS
    got = run_model(runner, case / "model.mnn", np.load(case / "inputs.npz"), "--precision", precision)["fc"]
    stride = json.loads((case / "case.json").read_text())["outputs"]["fc"]["stride"]
    defined = got.ravel()[: 447 * 447 : stride]
    assert got.shape == (1, 1, 448, 448)
    assert difference(defined, np.load(case / "expected.npz")["fc"][: defined.size], tolerance) is None
