"""What the runner is compared with: compiled PyTorch on CUDA, and ncnn on Vulkan."""

import importlib.util
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch

from scripts.bench import networks
from scripts.bench.product import relative_error
from scripts.bench.workers import Record, WaitForTurn, median_ms, wall_ms


def time_pytorch(name: str, batch: int, seconds: float, wait_for_turn: WaitForTurn) -> Record:
    """fp16, batch norm folded, channels last, cuDNN autotuned, compiled with freezing, replayed as a CUDA graph."""
    from torch._inductor import compile_fx, config

    torch.backends.cudnn.benchmark = True
    config.freezing = True
    config.compile_threads = 3
    network = networks.build(name).to("cuda", torch.half, memory_format=torch.channels_last)
    host_input = networks.inputs(name, batch).pin_memory()
    device_input = host_input.cuda().half() if host_input.is_floating_point() else host_input.cuda()
    if device_input.dim() == 4:
        device_input = device_input.contiguous(memory_format=torch.channels_last)
    # The compiler leaves recurrent layers to cuDNN, and compiles what is around them.
    recurrent = [layer for layer in network.modules() if isinstance(layer, torch.nn.RNNBase)]
    for layer in recurrent:
        layer.flatten_parameters()

    def compile_then_wait(graph: Any, examples: Any) -> Any:
        # cuDNN and Triton tune themselves on the first run, which must have the GPU to itself.
        compiled = compile_fx.compile_fx(graph, examples)
        wait_for_turn()
        return compiled

    with torch.no_grad():
        compiled = torch.compile(network, backend=compile_then_wait, fullgraph=not recurrent, dynamic=False)
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            for _ in range(3):
                compiled(device_input)
        torch.cuda.synchronize()
        with torch.cuda.graph(graph, stream=stream):
            device_output = compiled(device_input)
    host_output = torch.empty_like(device_output, dtype=torch.float, device="cpu").pin_memory()
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)

    def on_gpu() -> float:
        replays = 10  # Back to back, so that launch latency is not charged to the GPU.
        start.record()
        for _ in range(replays):
            graph.replay()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / replays

    def host_to_host() -> None:
        device_input.copy_(host_input.cuda(non_blocking=True))
        graph.replay()
        host_output.copy_(device_output.float(), non_blocking=True)
        torch.cuda.synchronize()

    return {
        "version": torch.__version__,
        "gpu_ms": median_ms(on_gpu, seconds),
        "host_ms": median_ms(lambda: wall_ms(host_to_host), seconds / 2),
    }


def _convert_with_pnnx(network: torch.nn.Module, example: torch.Tensor, folder: Path) -> None:
    package = importlib.util.find_spec("pnnx")
    if package is None or not package.submodule_search_locations:
        raise ModuleNotFoundError("the pnnx package is not installed")
    torch.jit.trace(network, example, check_trace=False).save(folder / "model.pt")
    program = Path(next(iter(package.submodule_search_locations))) / "pnnx"
    subprocess.run(
        [program, "model.pt", f"inputshape={list(example.shape)}"], cwd=folder, capture_output=True, check=True
    )


def time_ncnn(name: str, seconds: float, wait_for_turn: WaitForTurn) -> Record:
    """Batch 1, with ncnn's default fp16 options. ncnn reports no GPU time."""
    import ncnn

    network, example = networks.build(name), networks.pictures(1, seed=2)
    expected = network(example).detach().numpy()
    if ncnn.get_gpu_count() == 0:
        raise RuntimeError("ncnn sees no Vulkan device, and would use the CPU")
    net = ncnn.Net()
    net.opt.use_vulkan_compute = True
    with tempfile.TemporaryDirectory() as folder:
        _convert_with_pnnx(network, example, Path(folder))
        if net.load_param(f"{folder}/model.ncnn.param") != 0 or net.load_model(f"{folder}/model.ncnn.bin") != 0:
            raise RuntimeError("ncnn can't load the model")
    pixels = example[0].numpy()

    def infer() -> Any:
        with net.create_extractor() as extractor:
            extractor.input("in0", ncnn.Mat(pixels))
            status, output = extractor.extract("out0")
        if status != 0:
            raise RuntimeError(f"ncnn failed with status {status}")
        return np.array(output)

    wait_for_turn()
    return {
        "version": ncnn.__version__,
        "device": ncnn.get_gpu_info(ncnn.get_default_gpu_index()).device_name(),
        "relative_error": relative_error(infer(), expected),
        "host_ms": median_ms(lambda: wall_ms(infer), seconds),
    }
