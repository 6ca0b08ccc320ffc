"""The examples, on their published models.

speech.wav is synthetic. Flite 2.2, Carnegie Mellon University's free synthesiser, made it:

    flite -voice slt -t "The weather is fine today." -o speech.wav
"""

import importlib
import json
import os
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

from scripts import llama
from tests import tiny_llama
from tests.oracles import run_mnn

pytestmark = pytest.mark.filterwarnings("ignore:this is a software device")
# "What is the capital of France?" in SmolLM2's chat template with no system message, which gets a long answer.
PROMPT = [1, 4093, 198, 1780, 314, 260, 3575, 282, 4649, 47, 2, 198, 1, 520, 9531, 198]


@pytest.fixture
def example(package, monkeypatch):
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    return lambda name: importlib.import_module(f"examples.python.{name}")


def need_published(repository):
    try:
        hf_hub_download(repository, "config.json")
    except (HfHubHTTPError, LocalEntryNotFoundError) as error:
        pytest.skip(f"the hub doesn't give {repository}: {error}")


def test_embeddings_are_onnx_runtimes(example, monkeypatch):
    embed = example("embed")
    sentences = ["How do I bake bread?", "Knead the dough and let it rise.", "The train leaves."]
    got = embed.embed(sentences)
    assert got[0] @ got[1] > 0.3 > got[0] @ got[2]
    monkeypatch.setattr(embed, "runner", onnxruntime)
    np.testing.assert_allclose(got, embed.embed(sentences), atol=2e-3)


def test_whispers_tokens_are_pytorchs(example):
    """The expected ones are from Transformers' greedy `generate` with openai/whisper-tiny."""
    need_published(example("transcribe").REPOSITORY)
    tokens = example("transcribe").transcribe(str(Path(__file__).with_name("speech.wav")))
    assert tokens == [440, 5503, 307, 2489, 965, 13]


def test_embeddings_are_found_as_the_released_llmexport_lists_them(example, tmp_path):
    codes = tiny_llama.codes("embed_tokens", tiny_llama.SIZES.words, tiny_llama.SIZES.width)
    scales = codes.scales.astype(np.float32)
    (tmp_path / "llm.mnn.weight").write_bytes(bytes(8) + codes.packed.tobytes() + scales.tobytes())
    tied = [8, 8 + codes.packed.size, scales.nbytes, codes.bits, llama.BLOCK]
    config = {"hidden_size": tiny_llama.SIZES.width, "tie_embeddings": tied}
    (tmp_path / "llm_config.json").write_text(json.dumps(config))
    assert np.array_equal(example("chat").embedder(tmp_path)([7, 2])[:, 0], tiny_llama.embeddings([7, 2]))


@pytest.fixture(scope="module")
def smollm2(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        need_published(repository := "HuggingFaceTB/SmolLM2-135M-Instruct")
        return llama.convert(repository, tmp_path_factory.mktemp("smollm2"), bits=8)


def test_smollm2_answers(example, smollm2, capsys):
    """Transformers' greedy `generate` ends there too, given the model's chat template."""
    example("chat").main(str(smollm2.parent), "What is the capital of France?")
    assert capsys.readouterr().out == "The capital of France is Paris.\n"


def test_smollm2s_tokens_are_pytorchs(example, smollm2, open_session):
    """They are from Transformers' greedy `generate` in fp32, with both the published weights and these 8-bit ones."""
    chat = example("chat")
    expected = [504, 3575, 282, 4649, 314, 7042, 30, 7042, 314, 253, 2240, 3807, 281, 260, 5761, 599]
    expected += [282, 260, 1798, 28, 284, 357, 314, 1343, 327, 624, 2844, 22387, 28, 2642, 4679, 28]
    with open_session(smollm2, cache_length=64) as session:
        assert list(chat.generate(session, chat.embedder(smollm2.parent), PROMPT, 32)) == expected


@pytest.mark.skipif("LLMEXPORT_MODEL" not in os.environ, reason="llmexport needs PyTorch; set LLMEXPORT_MODEL")
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-3), ("fp16", 0.2)])
def test_the_tokens_of_an_exported_model_are_mnns(example, open_session, precision, tolerance):
    """MNN reads the whole text in one run, and must choose each token given those before it."""
    chat, model = example("chat"), Path(os.environ["LLMEXPORT_MODEL"], "llm.mnn")
    embed, text, logits = chat.embedder(model.parent), list(PROMPT), []
    with open_session(model, precision=precision, cache_length=64) as session:
        for position in [0, *range(len(PROMPT), len(PROMPT) + 31)]:
            logits.append(session.run(["logits"], chat.feeds(embed(text[position:]), position))[0].ravel())
            text.append(int(logits[-1].argmax()))
    feeds = chat.feeds(embed(text[:-1]), 0) | {"logits_index": np.int32([len(PROMPT) - 1])}
    feeds["attention_mask"] = np.nan_to_num(feeds["attention_mask"])
    expected = run_mnn(model, feeds, ["logits"])["logits"].reshape(32, -1)
    print(f"the largest difference in a logit is {np.abs(expected - logits).max():.2g}")
    leads = expected.max(1) - expected[range(32), text[len(PROMPT) :]]
    assert not leads.any(), f"MNN prefers other tokens, by {leads[leads > 0]} in their logits"
    np.testing.assert_allclose(logits, expected, atol=tolerance, rtol=0)
