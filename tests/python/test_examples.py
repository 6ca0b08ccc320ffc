"""The examples, on their published models.

speech.wav is synthetic. Flite 2.2, Carnegie Mellon University's free synthesiser, made it:

    flite -voice slt -t "The weather is fine today." -o speech.wav
"""

import importlib
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

from scripts import llama

pytestmark = pytest.mark.filterwarnings("ignore:this is a software device")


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
    """The same question with no system message, which gets a long answer. The expected tokens are from Transformers'
    greedy `generate` in fp32, both with the published weights and with these 8-bit ones."""
    chat = example("chat")
    prompt = [1, 4093, 198, 1780, 314, 260, 3575, 282, 4649, 47, 2, 198, 1, 520, 9531, 198]
    expected = [504, 3575, 282, 4649, 314, 7042, 30, 7042, 314, 253, 2240, 3807, 281, 260, 5761, 599]
    expected += [282, 260, 1798, 28, 284, 357, 314, 1343, 327, 624, 2844, 22387, 28, 2642, 4679, 28]
    with open_session(smollm2, cache_length=64) as session:
        assert list(chat.generate(session, chat.embedder(smollm2.parent), prompt, 32)) == expected
