"""The examples, on their published models.

speech.wav is synthetic. Flite 2.2, Carnegie Mellon University's free synthesiser, made it:

    flite -voice slt -t "The weather is fine today." -o speech.wav
"""

import importlib
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from scripts import llama

pytestmark = pytest.mark.filterwarnings("ignore:this is a software device")


@pytest.fixture
def example(package, monkeypatch):
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    return lambda name: importlib.import_module(f"examples.python.{name}")


def test_embeddings_are_onnx_runtimes(example, monkeypatch):
    embed = example("embed")
    sentences = ["How do I bake bread?", "Knead the dough and let it rise.", "The train leaves."]
    got = embed.embed(sentences)
    assert got[0] @ got[1] > 0.3 > got[0] @ got[2]
    monkeypatch.setattr(embed, "runner", onnxruntime)
    np.testing.assert_allclose(got, embed.embed(sentences), atol=2e-3)


def test_whispers_tokens_are_pytorchs(example):
    """The expected ones are from Transformers' greedy `generate` with openai/whisper-tiny."""
    tokens = example("transcribe").transcribe(str(Path(__file__).with_name("speech.wav")))
    assert tokens == [440, 5503, 307, 2489, 965, 13]


def test_smollm2_answers(example, tmp_path, capsys):
    chat = example("chat")
    llama.convert(chat.REPOSITORY, tmp_path, bits=8)
    chat.main(str(tmp_path), "What is the capital of France?")
    assert capsys.readouterr().out == "The capital of France is Paris.\n"
