"""Times a model on a folder of JPEGs, beside decoding alone and a PyTorch DataLoader, and measures peak memory.

    python3 -m scripts.bench.dataset
    python3 -m scripts.bench.dataset --model yolo11n.mnn --flags='--preset yolo --task detect' --skip pytorch

It needs a Python with PyTorch for CUDA, torchvision, scikit-image, onnx and MNN. It makes the pictures and the model
in --folder, once, and prints its figures as JSON.
"""

import argparse
import json
import os
import random
import re
import shlex
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache
from itertools import cycle, islice, repeat
from pathlib import Path

import skimage
import torch
import torchvision
from PIL import Image
from torchvision import transforms

from scripts.bench import networks

FORMAT_VERSION = 1
PHOTOS = ("astronaut", "chelsea", "coffee", "rocket")
SIZES = ((500, 375), (500, 375), (375, 500), (500, 333))  # The commonest in ImageNet.
BATCH = 64
CORES = len(os.sched_getaffinity(0))


@cache
def photo(name: str) -> Image.Image:
    """Two by two copies, so that a crop of any of the sizes has a photo's detail at its own scale."""
    tile = Image.fromarray(getattr(skimage.data, name)())
    sheet = Image.new("RGB", (2 * tile.width, 2 * tile.height))
    for x in (0, tile.width):
        for y in (0, tile.height):
            sheet.paste(tile, (x, y))
    return sheet


def write_picture(folder: Path, index: int) -> None:
    chance = random.Random(index)
    source, (width, height) = photo(chance.choice(PHOTOS)), chance.choice(SIZES)
    left, top = chance.randrange(source.width - width), chance.randrange(source.height - height)
    source.crop((left, top, left + width, top + height)).save(folder / f"{index:06}.jpg", quality=95)


def make_pictures(folder: Path, count: int) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    if len(list(folder.iterdir())) != count:
        with ProcessPoolExecutor(CORES) as pool:
            list(pool.map(write_picture, repeat(folder), range(count), chunksize=100))
    return sorted(folder.iterdir())


@dataclass
class Run:
    """`steady_rate` leaves out start-up and the first tenth of the items."""

    seconds: float
    rate: float
    steady_rate: float
    peak_bytes: int = 0

    @staticmethod
    def of(start: float, end: float, marks: list[tuple[float, int]], peak_bytes: int = 0) -> "Run":
        """Each mark is a time, and the count of items that were done by then."""
        last_time, count = marks[-1]
        warm_time, warm_count = next(mark for mark in marks if mark[1] >= count / 10)
        steady_rate = (count - warm_count) / max(last_time - warm_time, 1e-9)
        return Run(round(end - start, 3), round(count / (end - start), 1), round(steady_rate, 1), peak_bytes)


def resident_bytes(process_id: int) -> int:
    """Sampled, since a child's own record of its peak starts from its parent's size."""
    found = re.search(r"VmRSS:\s*(\d+) kB", Path(f"/proc/{process_id}/status").read_text())
    return int(found[1]) * 1024 if found else 0


def time_runner(command: list[str], pictures: list[Path], count: int) -> Run:
    with tempfile.TemporaryDirectory() as scratch:
        listing, answers = Path(scratch) / "list.txt", Path(scratch) / "answers.jsonl"
        listing.write_text("".join(f"{path}\n" for path in islice(cycle(pictures), count)))
        marks, done, peak = [], 0, 0
        with answers.open("wb") as writer, answers.open("rb") as reader:
            start = time.perf_counter()
            process = subprocess.Popen([*command, "--list", str(listing), "--json", "--quiet"], stdout=writer)
            running = True
            while running:
                running = process.poll() is None
                if arrived := reader.read().count(b"\n"):
                    done += arrived
                    marks.append((time.perf_counter(), done))
                if running:
                    peak = max(peak, resident_bytes(process.pid))
                    time.sleep(0.005)
            end = time.perf_counter()
    if process.returncode != 0 or done != count:
        raise SystemExit(f"the runner exited with {process.returncode} after {done} of {count} items")
    return Run.of(start, end, marks, peak)


class Pictures(torch.utils.data.Dataset):
    """Bytes go to the GPU and are normalised there, which is PyTorch's quicker way."""

    def __init__(self, paths: list[Path]) -> None:
        self.paths = paths
        steps = [transforms.Resize(256), transforms.CenterCrop(networks.PICTURE_SIZE), transforms.PILToTensor()]
        self.transform = transforms.Compose(steps)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> torch.Tensor:
        return self.transform(Image.open(self.paths[index]).convert("RGB"))


def time_pytorch(pictures: list[Path]) -> Run:
    """Its clock starts once PyTorch is imported and the model is warm on the GPU. The runner's gets no such start."""
    on_gpu = torch.cuda.is_available()
    device, dtype = ("cuda", torch.float16) if on_gpu else ("cpu", torch.float32)
    torch.backends.cudnn.benchmark = True
    network = torchvision.models.resnet50().eval().to(device, dtype, memory_format=torch.channels_last)
    network.requires_grad_(False)
    normalise = transforms.Normalize([123.675, 116.28, 103.53], [58.395, 57.12, 57.375])

    def classify(batch: torch.Tensor) -> list[list[int]]:
        pixels = batch.to(device, non_blocking=True).to(dtype, memory_format=torch.channels_last)
        return list(network(normalise(pixels)).softmax(1).topk(5).indices.tolist())

    for size in {min(BATCH, len(pictures)), len(pictures) % BATCH or BATCH}:
        classify(torch.zeros(size, 3, networks.PICTURE_SIZE, networks.PICTURE_SIZE, dtype=torch.uint8))
    start, marks, done = time.perf_counter(), [], 0
    for batch in torch.utils.data.DataLoader(Pictures(pictures), BATCH, num_workers=CORES, pin_memory=on_gpu):
        done += len(classify(batch))
        marks.append((time.perf_counter(), done))
    return Run.of(start, marks[-1][0], marks)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runner", default=os.environ.get("RUNNER", "build/runner"))
    parser.add_argument("--folder", type=Path, default=Path("build/benchmark"))
    parser.add_argument("--model", type=Path, help="in place of an exported ResNet-50")
    parser.add_argument("--flags", default="--preset imagenet", help="for the runner")
    parser.add_argument("--earlier", help="another build, to time beside it")
    parser.add_argument("--count", type=int, default=20_000)
    parser.add_argument("--skip", nargs="*", default=[], choices=["pytorch", "tenfold"])
    arguments = parser.parse_args()

    pictures = make_pictures(arguments.folder / f"pictures-{arguments.count}", arguments.count)
    model = arguments.model or arguments.folder / "resnet50.mnn"
    if not arguments.model and not model.exists():
        networks.export("resnet50", arguments.folder)
    command = [arguments.runner, str(model), *shlex.split(arguments.flags)]

    count = len(pictures)
    runs = {"first_run": time_runner(command, pictures, count)}  # It fills the caches of files and of kernels.
    runs["decoding"] = time_runner([*command, "--decode-only"], pictures, count)
    runs["runner"] = time_runner(command, pictures, count)
    if arguments.earlier:
        time_runner([arguments.earlier, *command[1:]], pictures, count // 10)  # For its own cache of kernels.
        runs["earlier"] = time_runner([arguments.earlier, *command[1:]], pictures, count)
    if "tenfold" not in arguments.skip:
        runs["runner_tenfold"] = time_runner(command, pictures, 10 * count)
    if "pytorch" not in arguments.skip:
        runs["pytorch"] = time_pytorch(pictures)

    ours = runs["runner"]
    ratios = {
        f"{measure}_over_{peer}": round(getattr(ours, measure) / max(getattr(runs[peer], measure), 1e-9), 3)
        for peer in ("decoding", "earlier", "pytorch")
        if peer in runs
        for measure in ("rate", "steady_rate")
    }
    if "runner_tenfold" in runs:
        ratios["tenfold_peak_over_peak"] = round(runs["runner_tenfold"].peak_bytes / ours.peak_bytes, 3)
    setting = {"cores": CORES, "pictures": count, "mean_bytes": sum(path.stat().st_size for path in pictures) // count}
    figures = {name: vars(run) for name, run in runs.items()}
    print(json.dumps({"version": FORMAT_VERSION, **setting, **figures, **ratios}, indent=1))


if __name__ == "__main__":
    main()
