"""Transcribes up to 30 seconds of English with Whisper-tiny. The WAV file has 16-bit samples at 16 kHz.

pip install huggingface_hub "tokenizers>=1"
python transcribe.py speech.wav
"""

import json
import sys
import wave
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

import runner

REPOSITORY = "Xenova/whisper-tiny"
RATE, SECONDS, WINDOW, HOP = 16000, 30, 400, 160
BANDS, LAYERS = 80, 4


def mel_filters() -> NDArray[Any]:
    """Triangles of equal area on Slaney's scale, which is linear up to 1 kHz and logarithmic above."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(RATE / 2 / 1000) / step, BANDS + 2)[:, None]
    edges = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp((mels - 15) * step))
    low, middle, high, hertz = edges[:-2], edges[1:-1], edges[2:], np.fft.rfftfreq(WINDOW, 1 / RATE)
    triangles = np.minimum((hertz - low) / (middle - low), (high - hertz) / (high - middle)).clip(0)
    return np.asarray(triangles * 2 / (high - low))


def log_mel(path: str) -> NDArray[Any]:
    """What Whisper hears: 80 bands, 100 times a second."""
    with wave.open(path) as sound:
        if (sound.getframerate(), sound.getsampwidth()) != (RATE, 2) or sound.getnframes() > RATE * SECONDS:
            sys.exit(f"{path} must have at most {SECONDS} seconds of 16-bit samples at {RATE} Hz")
        samples = np.frombuffer(sound.readframes(RATE * SECONDS), "<i2").reshape(-1, sound.getnchannels()).mean(1)
    padded = np.pad(np.pad(samples / 32768, (0, RATE * SECONDS - len(samples))), WINDOW // 2, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, WINDOW)[:-1:HOP] * np.hanning(WINDOW + 1)[:-1]
    bands = mel_filters() @ np.abs(np.fft.rfft(frames).T) ** 2
    levels = np.log10(np.maximum(bands, 1e-10))
    return np.asarray((np.maximum(levels, levels.max() - 8) + 4) / 4)[None]


def transcribe(path: str) -> list[int]:
    encoder = runner.InferenceSession(hf_hub_download(REPOSITORY, "onnx/encoder_model.onnx"))
    (heard,) = encoder.run(["last_hidden_state"], {"input_features": log_mel(path)})

    # Each run adds to the keys and values of the text. Those of the sound are computed in the first, and then kept.
    parts = [
        f"{n}.{side}.{part}" for n in range(LAYERS) for side in ("decoder", "encoder") for part in ("key", "value")
    ]
    state = {f"present.{part}": f"past_key_values.{part}" for part in parts}
    decoder = runner.InferenceSession(hf_hub_download(REPOSITORY, "onnx/decoder_model_merged.onnx"), state=state)

    rules = json.loads(Path(hf_hub_download(REPOSITORY, "generation_config.json")).read_text())
    prompt = [rules["decoder_start_token_id"], rules["lang_to_id"]["<|en|>"], rules["task_to_id"]["transcribe"]]
    prompt.append(rules["no_timestamps_token_id"])
    feeds: dict[str, Any] = {"input_ids": [prompt], "encoder_hidden_states": heard, "use_cache_branch": [False]}
    (logits,) = decoder.run(["logits"], feeds)
    logits[..., rules["begin_suppress_tokens"]] = -np.inf

    tokens: list[int] = []
    while len(prompt) + len(tokens) < rules["max_length"]:
        logits[..., rules["suppress_tokens"]] = -np.inf
        if (token := int(logits[0, -1].argmax())) == rules["eos_token_id"]:
            break
        tokens.append(token)
        feeds = {"input_ids": [[token]], "encoder_hidden_states": heard[:, :1], "use_cache_branch": [True]}
        (logits,) = decoder.run(["logits"], feeds)
    return tokens


if __name__ == "__main__":
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json")).compile()
    print(tokenizer.decode(transcribe(sys.argv[1])).strip())
