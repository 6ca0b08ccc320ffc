"""Decoding a 1B Llama with seeded 4-bit weights, against PyTorch in fp16 with a static cache and a CUDA graph.

    PYTHONPATH=build/python python3 -m scripts.bench.decoding build/llama

Both hold the same weights. A step runs from a token on the host to the next token there.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional

import runner
from examples.python import chat
from scripts import llama

SIZES = {
    "1b": llama.Sizes(16, 2048, 8192, heads=32, key_heads=8, head=64, words=128256, rotary_base=500000),
    "tiny": llama.Sizes(2, 64, 128, heads=4, key_heads=2, head=16, words=256),
}


class TorchLlama:
    """With merged projections, fused norms and attention, and no copy of shared keys."""

    def __init__(self, sizes: llama.Sizes, codes: dict[str, llama.Codes], length: int, device: str) -> None:
        self.sizes, self.dtype = sizes, torch.half if device == "cuda" else torch.float

        def matrix(*names: str) -> torch.Tensor:
            parts = []
            for name in names:
                packed, scales = (torch.from_numpy(x).to(device) for x in (codes[name].packed, codes[name].scales))
                blocks = torch.stack([packed >> 4, packed & 15], -1).reshape(*scales.shape[:2], -1).float() - 8
                parts.append((blocks * scales[..., 1:] + scales[..., :1]).flatten(1).to(self.dtype))
            return torch.cat(parts)

        groups = [[f"self_attn.{n}" for n in "qkv"], ["self_attn.o"], ["mlp.gate", "mlp.up"], ["mlp.down"]]
        self.layers = [
            [matrix(*(f"layers.{index}.{name}_proj" for name in group)) for group in groups]
            for index in range(sizes.layers)
        ]
        self.words = matrix("embed_tokens")
        self.gamma = self.words.new_ones(sizes.width)
        self.caches = self.words.new_zeros(sizes.layers, 2, 1, sizes.key_heads, length, sizes.head)
        angles = torch.from_numpy(np.arange(length)[:, None] * sizes.rates).to(device)
        signs = torch.tensor([-1, 1], device=device).repeat_interleave(sizes.head // 2)
        self.cos, self.sin = angles.cos().to(self.dtype), (angles.sin() * signs).to(self.dtype)
        self.masks = self.words.new_full((length, length), -torch.inf).triu(1)
        self.given = torch.zeros(2, dtype=torch.long, device=device)
        """The token and its position."""

    def logits(self) -> torch.Tensor:
        sizes, token, position = self.sizes, self.given[:1], self.given[1:]
        x, cos, sin, mask = self.words[token], self.cos[position], self.sin[position], self.masks[position]

        def norm(rows: torch.Tensor) -> torch.Tensor:
            return functional.rms_norm(rows, [sizes.width], self.gamma, sizes.epsilon)

        for (qkv, out, gate_up, down), (keys, values) in zip(self.layers, self.caches, strict=True):
            turned, v = (norm(x) @ qkv.T).view(-1, sizes.head).split([sizes.heads + sizes.key_heads, sizes.key_heads])
            q, k = torch.addcmul(turned * cos, turned.roll(sizes.head // 2, -1), sin).split(sizes.heads)
            keys.index_copy_(2, position, k[None, :, None])
            values.index_copy_(2, position, v[None, :, None])
            mixed = functional.scaled_dot_product_attention(
                q.view(1, sizes.key_heads, -1, sizes.head), keys, values, mask
            )
            x = torch.addmm(x, mixed.reshape(1, -1), out.T)
            gate, up = (norm(x) @ gate_up.T).chunk(2, -1)
            x = torch.addmm(x, functional.silu(gate) * up, down.T)
        return norm(x) @ self.words.T

    def stepper(self) -> Callable[[int, int], tuple[int, torch.Tensor]]:
        """Takes a token and its position. Gives the next token, and the logits on the device."""
        graph = torch.cuda.CUDAGraph() if self.given.is_cuda else None
        staged = torch.zeros(2, dtype=torch.long, pin_memory=graph is not None)
        if graph:
            for _ in range(3):
                self.logits()
            with torch.cuda.graph(graph):
                logits = self.logits()
                best = logits.argmax()

        def step(token: int, position: int) -> tuple[int, torch.Tensor]:
            staged.numpy()[:] = token, position
            self.given.copy_(staged, non_blocking=True)
            if not graph:
                return int((eager := self.logits()).argmax()), eager
            graph.replay()
            return int(best), logits

        return step


def step_ms(tokens: Callable[[], Iterator[int]], seconds: float) -> float:
    """The median time from one token to the next, in the last of as many whole texts as fit the time."""
    end = time.monotonic() + seconds
    while True:
        moments = [time.perf_counter() for _ in tokens()]
        if time.monotonic() > end:
            return 1000 * float(statistics.median(np.diff(moments)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="gets the model; an llm.mnn that is there is kept")
    parser.add_argument("--size", choices=SIZES, default="1b")
    parser.add_argument("--prompt", type=int, default=32, help="tokens")
    parser.add_argument("--tokens", type=int, default=224, help="to generate")
    parser.add_argument("--seconds", type=float, default=1.5)
    arguments = parser.parse_args()
    sizes, folder, length = SIZES[arguments.size], arguments.folder, arguments.prompt + arguments.tokens

    random, codes = np.random.default_rng(0), dict[str, llama.Codes]()

    def seeded(name: str, outputs: int, inputs: int) -> llama.Codes:
        packed = random.bit_generator.random_raw(outputs * inputs // 16)
        steps = random.uniform(0.003, 0.005, (outputs, inputs // llama.BLOCK, 1))
        codes[name] = llama.Codes(packed.view(np.uint8).reshape(outputs, -1), (steps * [0.5, 1]).astype(np.float16), 4)
        return codes[name]

    folder.mkdir(parents=True, exist_ok=True)
    net = llama.write_weights(folder, sizes, seeded, lambda _: np.ones(sizes.width))
    if not (model := folder / "llm.mnn").exists():
        net.save(model)
    prompt: list[Any] = random.integers(0, sizes.words, arguments.prompt).tolist()

    session, embed = runner.InferenceSession(model, cache_length=length), chat.embedder(folder)
    for start in prompt[:1], prompt:  # Only the first size is specialised at once, and not in the background.
        list(chat.generate(session, embed, start, 1))
    pipelines = session.get_statistics()["pipelines"]
    list(chat.generate(session, embed, prompt, arguments.tokens))
    print(f"a growing length added {session.get_statistics()['pipelines'] - pipelines} pipelines")
    ours = step_ms(lambda: chat.generate(session, embed, prompt, arguments.tokens), arguments.seconds)
    print(f"runner: {ours:.3f} ms a token on {session.get_provider_options()}")
    session.reset()
    session.run(["logits"], chat.feeds(embed(prompt[:-1]), 0))
    (got,) = session.run(["logits"], chat.feeds(embed(prompt[-1:]), len(prompt) - 1))
    session.close()

    step = TorchLlama(sizes, codes, length, "cuda" if torch.cuda.is_available() else "cpu").stepper()

    def generate() -> Iterator[int]:
        token = 0
        for position in range(length - 1):
            token, _ = step(prompt[position] if position < len(prompt) else token, position)
            if position >= len(prompt) - 1:
                yield token

    theirs = step_ms(generate, arguments.seconds)
    wanted = [step(token, position)[1] for position, token in enumerate(prompt)][-1].float().cpu().numpy()
    print(f"PyTorch: {theirs:.3f} ms a token; the runner is {theirs / ours:.2f} times as fast")
    print(f"the logits after the prompt differ by {np.linalg.norm(got - wanted) / np.linalg.norm(wanted):.2%}")


if __name__ == "__main__":
    with torch.no_grad():
        main()
