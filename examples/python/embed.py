"""Ranks sentences by how near their meaning is to the first, with MiniLM.

pip install huggingface_hub "tokenizers>=1"
python embed.py "How do I bake bread?" "Knead the dough and let it rise." "The train leaves at six."
"""

import sys

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Padding, Tokenizer

import runner

REPOSITORY = "Xenova/all-MiniLM-L6-v2"


def embed(sentences: list[str]) -> NDArray[np.float32]:
    """Gives a vector of length 1 for each sentence."""
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json")).compile()
    encodings = tokenizer.encode_batch(sentences, padding=Padding())
    ids, mask = np.array([each.ids for each in encodings]), np.array([each.attention_mask for each in encodings])

    session = runner.InferenceSession(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
    (states,) = session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)})
    sums = (states * mask[..., None]).sum(1)
    return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True), np.float32)


if __name__ == "__main__":
    question, *answers = embed(sys.argv[1:])
    for similarity, sentence in sorted(zip(np.dot(answers, question), sys.argv[2:], strict=True), reverse=True):
        print(f"{similarity:.4f}  {sentence}")
