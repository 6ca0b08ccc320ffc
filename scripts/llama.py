"""Writes a Llama-style decoder in MNN's format, with the inputs, the fused ops and the weights of MNN's llmexport.

    python3 -m scripts.llama HuggingFaceTB/SmolLM2-135M-Instruct smollm2/ --bits 8

It needs neither PyTorch nor MNN, whose released converter can't write FusedLinear. Tests and benchmarks give it seeded
weights.
"""

import argparse
import json
import os
import shutil
import struct
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

ROOT = Path(__file__).resolve().parents[1]
TOOLS = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "runner/toolchain/bin")
BLOCK = 64
"""Weights that share a scale."""


@dataclass(frozen=True)
class Sizes:
    layers: int
    width: int
    hidden: int
    heads: int
    key_heads: int
    head: int
    words: int
    rotary_base: float = 10000
    epsilon: float = 1e-5

    @property
    def rates(self) -> NDArray[Any]:
        """The angle by which each feature of a head turns from one position to the next."""
        return self.rotary_base ** -np.tile(np.arange(0, self.head, 2) / self.head, 2)


@dataclass(frozen=True)
class Codes:
    """A matrix as whole numbers from 0, packed into bytes, with each block's middle and step."""

    packed: NDArray[np.uint8]
    scales: NDArray[np.float16]
    bits: int

    @staticmethod
    def of(matrix: NDArray[Any], bits: int) -> "Codes":
        blocks = matrix.reshape(len(matrix), -1, BLOCK)
        least = blocks.min(-1, keepdims=True)
        step = np.maximum((blocks.max(-1, keepdims=True) - least) / (2**bits - 1), 1e-7)
        codes = np.rint((blocks - least) / step).astype(np.uint8).reshape(len(matrix), -1)
        scales = np.concatenate([least + 2 ** (bits - 1) * step, step], -1).astype(np.float16)
        return Codes(codes if bits == 8 else codes[:, ::2] << 4 | codes[:, 1::2], scales, bits)

    def floats(self) -> NDArray[Any]:
        codes = self.packed if self.bits == 8 else np.stack([self.packed >> 4, self.packed & 15], -1)
        middle, step = np.split(self.scales.astype(np.float32), 2, -1)
        blocks = codes.reshape(len(codes), -1, BLOCK).astype(np.float32) - 2 ** (self.bits - 1)
        return np.asarray(blocks * step + middle).reshape(len(codes), -1)


Matrices = Callable[[str, int, int], Codes]
"""Takes Hugging Face's name for a layer, and its outputs and inputs."""
Norms = Callable[[str], NDArray[Any]]


class Net:
    """A model in the text form of schema/mnn.fbs. Tensors are numbers."""

    def __init__(self) -> None:
        self.ops: list[dict[str, Any]] = []
        self.names: list[str] = []

    def op(
        self, kind: str, /, *inputs: int, table: str = "", outputs: int = 1, name: str = "", **parameters: Any
    ) -> Any:
        made = list(range(len(self.names), len(self.names) + outputs))
        self.names += [name] if name else [f"t{index}" for index in made]
        self.ops.append({"type": kind, "name": self.names[made[0]], "inputs": inputs, "outputs": made})
        self.ops[-1] |= {"parameters_type": table, "parameters": parameters} if table else {}
        return made[0] if outputs == 1 else made

    def input(self, name: str, shape: list[int], element: str = "Float32") -> Any:
        return self.op("Input", table="Input", name=name, shape=shape, element_type=element, layout="Nchw")

    def integers(self, *values: int) -> Any:
        return self.op("Const", table="Blob", shape=[len(values)], element_type="Int32", int32s=values)

    def reshape(self, x: int, *shape: int, name: str = "") -> Any:
        return self.op("Reshape", x, self.integers(*shape), table="Reshape", name=name)

    def save(self, path: Path) -> Path:
        """The last tensor is the output."""
        text = path.with_suffix(".text")
        text.write_text(json.dumps({"ops": self.ops, "tensor_names": self.names, "output_names": self.names[-1:]}))
        flatc = shutil.which("flatc", path=TOOLS) or "flatc"
        subprocess.run([flatc, "--binary", "-o", path.parent, ROOT / "schema/mnn.fbs", text], check=True)
        text.unlink()
        return path.with_suffix(".bin").rename(path)


def _store(codes: Codes, file: IO[bytes]) -> dict[str, Any]:
    """Appends a layer's weights to the side file, and gives its table."""
    outputs, levels = len(codes.packed), 2**codes.bits
    header = struct.pack("<BIIB", 2, outputs, codes.scales.shape[1] * BLOCK, levels % 256)
    start = file.tell()
    stream = file.write(header + np.arange(-levels // 2, levels // 2).astype(np.int8).tobytes())
    stream += file.write(codes.packed.data)
    coded = {"encoding": 1, "factor": 1, "lowest_code": 1, "asymmetric": 1, "wide_extents": True}
    return {
        "geometry": {"output_channels": outputs},
        "coded": coded | {"scales_are_half": True},
        "external": [start, stream, file.write(codes.scales.data), 0, 0],
    }


def write_weights(folder: Path, sizes: Sizes, matrices: Matrices, norms: Norms) -> Net:
    """Writes llm.mnn.weight and llm_config.json, and gives the graph to save as llm.mnn."""
    net, width, attended = Net(), sizes.width, sizes.heads * sizes.head

    def norm(name: str) -> dict[str, Any]:
        return {"axes": [-1], "epsilon": sizes.epsilon, "gamma": norms(name).tolist(), "beta": [0] * width, "rms": True}

    def linear(x: int, name: str, inputs: int) -> Any:
        return net.op("Convolution", x, table="Convolution", **_store(matrices(name, width, inputs), file))

    def fused(x: int, added: int, norm_name: str, layers: dict[str, int], gated: bool) -> Any:
        """Gives the projections, and then the sum that they were made from."""
        projections = [_store(matrices(name, outputs, width), file) for name, outputs in layers.items()]
        parameters: dict[str, Any] = {"projections": projections, "gated": gated}
        parameters |= {"normalises": True, "norm": norm(norm_name)}
        return net.op("FusedLinear", x, added, table="FusedLinear", outputs=2 if gated else 4, **parameters)

    x = net.reshape(net.input("input_ids", [1, 1, width]), -1, width, 1, 1)
    mask, positions = net.input("attention_mask", [1, 1, -1, -1]), net.input("position_ids", [1, -1], "Int32")
    first_logit = net.input("logits_index", [1], "Int32")
    rates = net.op("Const", table="Blob", shape=[sizes.head], floats=sizes.rates.tolist())
    angles = net.op("BinaryOp", net.reshape(positions, -1, 1), rates, table="Binary", kind="Multiply")
    turns = [net.op("UnaryOp", angles, table="Unary", kind=kind) for kind in ("Cos", "Sin")]
    heads: dict[str, Any] = {"heads": sizes.heads, "key_heads": sizes.key_heads, "head_size": sizes.head}
    added = net.op("ZerosLike", x)
    with (folder / "llm.mnn.weight").open("wb") as file:
        for index in range(sizes.layers):
            at = f"layers.{index}."
            layers = {f"{at}self_attn.{n}_proj": attended if n == "q" else sizes.key_heads * sizes.head for n in "qkv"}
            q, k, v, x = fused(x, added, at + "input_layernorm", layers, gated=False)
            q, k = net.op("RoPE", q, k, *turns, table="Rotary", outputs=2, **heads)
            mixed = net.op("Attention", q, k, v, mask, table="Attention", packed_output=True)
            added = linear(mixed, at + "self_attn.o_proj", attended)
            layers = {f"{at}mlp.{n}_proj": sizes.hidden for n in ("gate", "up")}
            hidden, x = fused(x, added, at + "post_attention_layernorm", layers, gated=True)
            added = linear(hidden, at + "mlp.down_proj", sizes.hidden)
        words = matrices("embed_tokens", sizes.words, width)
        head = _store(words, file)

    x = net.op("BinaryOp", x, added, table="Binary", kind="Add")
    x = net.op("StridedSlice", x, first_logit, net.integers(1 << 30), net.integers(1), table="StridedSlice")
    x = net.op("LayerNorm", net.reshape(x, -1, width), table="LayerNorm", **norm("norm"))
    x = net.op("Convolution", net.reshape(x, -1, width, 1, 1), table="Convolution", **head)
    net.reshape(x, 1, -1, sizes.words, name="logits")

    scales_at = head["external"][0] + head["external"][1]
    tied = {
        "weight_offset": scales_at - words.packed.size,
        "alpha_offset": scales_at,
        "alpha_size": words.scales.nbytes,
    }
    tied |= {"quant_bit": words.bits, "quant_block": BLOCK, "alpha_dtype": "fp16"}
    (folder / "llm_config.json").write_text(json.dumps({"hidden_size": width, "tie_embeddings": tied}))
    return net


def convert(repository: str, folder: Path, bits: int) -> Path:
    """For a model on Hugging Face whose last layer shares its weights with its embeddings."""
    import ml_dtypes  # noqa: F401 (it gives NumPy bfloat16)
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    config = json.loads(Path(hf_hub_download(repository, "config.json")).read_text())
    extras = [config.get(key) for key in ("rope_scaling", "attention_bias", "mlp_bias")]
    if config["model_type"] != "llama" or not config["tie_word_embeddings"] or any(extras):
        raise SystemExit("this takes only a plain Llama with tied embeddings; MNN's llmexport takes others")
    width, heads = config["hidden_size"], config["num_attention_heads"]
    sizes = Sizes(
        layers=config["num_hidden_layers"],
        width=width,
        hidden=config["intermediate_size"],
        heads=heads,
        key_heads=config["num_key_value_heads"],
        head=config.get("head_dim", width // heads),
        words=config["vocab_size"],
        rotary_base=config["rope_theta"],
        epsilon=config["rms_norm_eps"],
    )
    stored = load_file(hf_hub_download(repository, "model.safetensors"))

    def weights(name: str) -> NDArray[Any]:
        return np.asarray(stored[f"model.{name}.weight"], np.float32)

    folder.mkdir(parents=True, exist_ok=True)
    net = write_weights(folder, sizes, lambda name, *_: Codes.of(weights(name), bits), weights)
    return net.save(folder / "llm.mnn")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("repository")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--bits", type=int, choices=(4, 8), default=8)
    convert(**vars(parser.parse_args()))
