"""A seeded decoder in MNN's format, and the same in NumPy with no cache."""

from functools import cache
from zlib import crc32

import numpy as np

from scripts import llama

SIZES = llama.Sizes(layers=2, width=64, hidden=128, heads=4, key_heads=2, head=16, words=40, rotary_base=100)


@cache
def codes(name, outputs, inputs):
    return llama.Codes.of(np.random.default_rng(crc32(name.encode())).normal(size=(outputs, inputs)) / inputs**0.5, 4)


def gamma(name):
    return np.random.default_rng(crc32(name.encode())).uniform(1, 2, SIZES.width)


def embeddings(tokens):
    return codes("embed_tokens", SIZES.words, SIZES.width).floats()[tokens]


def write(folder):
    return llama.write_weights(folder, SIZES, codes, gamma).save(folder / "llm.mnn")


def feeds(tokens, position=0):
    """For the logits of every token."""
    count = len(tokens)
    return {
        "input_ids": embeddings(tokens)[:, None],
        "attention_mask": np.triu(np.full((1, 1, count, count), np.finfo(np.float32).min), 1),
        "position_ids": np.arange(position, position + count, dtype=np.int32)[None],
        "logits_index": np.int32([0]),
    }


def logits_of(tokens):
    count, half = len(tokens), SIZES.head // 2
    angles = np.arange(count)[:, None, None] * SIZES.rates

    def norm(x, name):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + SIZES.epsilon) * gamma(name)

    def linear(x, name, outputs):
        return x @ codes(name, outputs, x.shape[-1]).floats().T

    def heads(x, name, distinct):
        return np.repeat(
            linear(x, name, distinct * SIZES.head).reshape(count, distinct, -1), SIZES.heads // distinct, 1
        )

    def rotated(x):
        return x * np.cos(angles) + np.concatenate([-x[..., half:], x[..., :half]], -1) * np.sin(angles)

    x = embeddings(tokens).astype(float)
    for at in (f"layers.{index}." for index in range(SIZES.layers)):
        normal = norm(x, at + "input_layernorm")
        q = heads(normal, at + "self_attn.q_proj", SIZES.heads)
        k, v = (heads(normal, f"{at}self_attn.{n}_proj", SIZES.key_heads) for n in "kv")
        odds = np.exp(np.einsum("qhd,khd->hqk", rotated(q), rotated(k)) / SIZES.head**0.5) * np.tri(count)
        mixed = np.einsum("hqk,khd->qhd", odds / odds.sum(-1, keepdims=True), v).reshape(count, -1)
        x = x + linear(mixed, at + "self_attn.o_proj", SIZES.width)
        normal = norm(x, at + "post_attention_layernorm")
        gate, up = (linear(normal, f"{at}mlp.{n}_proj", SIZES.hidden) for n in ("gate", "up"))
        x = x + linear(gate / (1 + np.exp(-gate)) * up, at + "mlp.down_proj", SIZES.width)
    return linear(norm(x, "norm"), "embed_tokens", SIZES.words)[None].astype(np.float32)
