"""Published models, against the results of MNN's CPU back end."""

import json

import numpy as np
import pytest

from tests.graphs import difference, run_model

# Its last Eltwise adds a 447x447 plane to a 448x448 one. MNN reads 895 values past the smaller plane's end, so that
# many expected values hold whatever an earlier layer left in that memory.
READS_OUT_OF_BOUNDS = "qr-upscale"


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_float_models(check_case, float_cases, precision):
    assert not {case.name: wrong for case in float_cases if (wrong := check_case(case, precision))}


@pytest.mark.parametrize(("folder", "precision"), [("mnn", "fp32"), ("fp16", "fp16"), ("auto", "auto")])
def test_cases_that_once_went_wrong(check_case, corpus, folder, precision):
    cases = [path.parent for path in corpus.parent.glob(f"cases/{folder}/*/case.json")]
    if not cases:
        pytest.skip("there are no such cases beside the corpus")
    overrides = {"RUNNER_OVERRIDES": "pretend-gpu"} if precision == "auto" else {}
    assert not {case.name: wrong for case in cases if (wrong := check_case(case, precision, **overrides))}


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("fp16", 2e-2)])
def test_model_that_mnn_reads_out_of_bounds(runner, corpus, precision, tolerance):
    case = corpus / READS_OUT_OF_BOUNDS
    got = run_model(runner, case / "model.mnn", np.load(case / "inputs.npz"), "--precision", precision)["fc"]
    stride = json.loads((case / "case.json").read_text())["outputs"]["fc"]["stride"]
    defined = got.ravel()[: 447 * 447 : stride]
    assert got.shape == (1, 1, 448, 448)
    assert difference(defined, np.load(case / "expected.npz")["fc"][: defined.size], tolerance) is None
