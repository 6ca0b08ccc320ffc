"""Answers a question with SmolLM2-135M-Instruct, from a folder that MNN's llmexport or scripts/llama.py wrote.

pip install huggingface_hub "tokenizers>=1"
python chat.py smollm2/ "What is the capital of France?"
"""

import json
import sys
from collections.abc import Callable, Iterator
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

import runner

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
# The model's chat template, with its default system message.
TEMPLATE = (
    "<|im_start|>system\nYou are a helpful AI assistant named SmolLM, trained by Hugging Face<|im_end|>\n"
    "<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n"
)
CACHE_LENGTH = 512
Embedder = Callable[[list[int]], NDArray[Any]]


def embedder(folder: Path) -> Embedder:
    """The model takes embeddings. They are rows of its last layer's weights: codes, scaled block by block."""
    config = json.loads((folder / "llm_config.json").read_text())
    width, tied = config["hidden_size"], config["tie_embeddings"]
    if isinstance(tied, list):  # As llmexport 0.0.5 writes it.
        keys = "weight_offset", "alpha_offset", "alpha_size", "quant_bit", "quant_block"
        tied = dict(zip(keys, tied, strict=True), alpha_dtype="fp32")
    if (bits := tied["quant_bit"]) not in (4, 8):
        sys.exit("this example reads only 4- and 8-bit embeddings")
    weights = np.asarray(np.memmap(folder / "llm.mnn.weight", np.uint8, "r"))
    scales = weights[tied["alpha_offset"] :][: tied["alpha_size"]].view(tied["alpha_dtype"].replace("fp", "float"))
    scales = scales.reshape(-1, width // tied["quant_block"], 2)
    packed = weights[tied["weight_offset"] :][: len(scales) * width * bits // 8].reshape(*scales.shape[:2], -1)
    byte = np.arange(256)[:, None]
    codes_in_byte = (byte - 128 if bits == 8 else np.hstack([byte >> 4, byte & 15]) - 8).astype(np.float32)

    def embed(tokens: list[int]) -> NDArray[Any]:
        blocks = scales[tokens].astype(np.float32)
        codes = codes_in_byte.take(packed[tokens], 0).reshape(*blocks.shape[:2], -1)
        return np.asarray(codes * blocks[..., 1:] + blocks[..., :1]).reshape(len(tokens), 1, width)

    return embed


def feeds(embeddings: NDArray[Any], position: int) -> dict[str, NDArray[Any]]:
    places = np.arange(position, position + len(embeddings), dtype=np.int32)
    return {
        "input_ids": embeddings,
        # The mask covers only the new tokens. Whatever the cache holds is visible.
        "attention_mask": np.where(places <= places[:, None], np.float32(0), np.float32(-np.inf))[None, None],
        "position_ids": places[None],
        "logits_index": np.array([-1], np.int32),
    }


def generate(session: runner.InferenceSession, embed: Embedder, prompt: list[int], most: int) -> Iterator[int]:
    """Yields the likeliest next token, again and again."""
    session.reset()
    tokens, position = prompt, 0
    for _ in range(most):
        (logits,) = session.run(["logits"], feeds(embed(tokens), position))
        tokens, position = [int(logits.argmax())], position + len(tokens)
        yield tokens[0]


def main(folder: str, question: str) -> None:
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json")).compile()
    prompt = tokenizer.encode(TEMPLATE.format(question=question)).ids
    session = runner.InferenceSession(Path(folder, "llm.mnn"), cache_length=CACHE_LENGTH)
    answer = generate(session, embedder(Path(folder)), prompt, CACHE_LENGTH - len(prompt))
    (end,) = tokenizer.encode("<|im_end|>").ids
    print(tokenizer.decode(list(takewhile(lambda token: token != end, answer))))


if __name__ == "__main__":
    main(*sys.argv[1:])
