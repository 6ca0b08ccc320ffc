"""The ops that MNN's llmexport writes."""

import subprocess

import numpy as np
import pytest
from differential import compare

from scripts.llama import Net
from tests import tiny_llama
from tests.graphs import MnnGraph, difference, run_model


def test_rotary_embedding_agrees_with_mnn(runner):
    net = MnnGraph()
    q, k = (net.input(3, heads * 8, 1, 1, layout="NC4HW4") for heads in (4, 2))
    norm = {"epsilon": 1e-6, "gamma": net.values(8), "useRMSNorm": True, "axis": [-1]}
    for rotated, norms in [(8, {}), (4, {"q_norm": norm, "k_norm": norm | {"useRMSNorm": False}})]:
        tables = net.input(1, 3, 1, rotated), net.input(1, 3, 1, rotated)
        sizes = {"rope_cut_head_dim": rotated, "num_head": 4, "kv_num_head": 2, "head_dim": 8}
        net.check(*net.op("RoPE", q, k, *tables, table="RoPEParam", outputs=2, **sizes, **norms))
    compare(runner, net)


def test_a_gated_norm_is_taken_over_each_head(runner):
    """MNN 3.6.1 can't run it."""
    random, net = np.random.default_rng(0), Net()
    x, gate, gamma = (random.normal(size=shape).astype(np.float32) for shape in [(6, 8, 1, 1), (3, 16, 1, 1), 8])
    given = net.input("x", x.shape), net.input("gate", gate.shape)
    net.op("GatedRMSNorm", *given, table="LayerNorm", name="y", epsilon=0.1, gamma=gamma.tolist(), rms=True)
    got = run_model(runner, net.save(runner.folder / "norm.mnn"), {"x": x, "gate": gate}, "--precision", "fp32")
    normal = x / np.sqrt((x * x).mean(1, keepdims=True) + 0.1) * gamma[:, None, None]
    assert difference(got["y"], normal.reshape(gate.shape) * gate / (1 + np.exp(-gate))) is None


def test_a_decoder_of_fused_ops_with_and_without_its_cache(runner):
    model, tokens = tiny_llama.write(runner.folder), [3, 1, 4, 1, 5, 9]
    expected = tiny_llama.logits_of(tokens)
    flags = ["--precision", "fp32", "--task", "raw"]
    assert difference(run_model(runner, model, tiny_llama.feeds(tokens[:3]), *flags)["logits"], expected[:, :3]) is None

    for start in (0, 3):
        np.savez(runner.folder / f"{start}.npz", **tiny_llama.feeds(tokens[start : start + 3], start))
    runner(model, "0.npz", "3.npz", "--cache-length", "6", "-o", "logits.npy", *flags)
    assert difference(np.load(runner.folder / "logits.npy").reshape(expected.shape), expected) is None


@pytest.mark.parametrize("tokens", [[3], [3, 1, 4, 1]])
def test_a_decoding_step_takes_five_waves_a_layer(runner, tokens):
    np.savez(inputs := runner.folder / "step.npz", **tiny_llama.feeds(tokens))
    command = [runner.binary.with_name("runner_step_waves"), tiny_llama.write(runner.folder), inputs]
    waves = subprocess.check_output(command, text=True).splitlines()
    first, second = (index for index, kernels in enumerate(waves) if "attention_cached" in kernels)
    assert second - first == 5, waves
