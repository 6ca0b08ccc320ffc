"""Networks that read text, speech, or a line of print."""

import torch
from torch import Tensor, nn

VOCABULARY = 30522


class _Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.parts = nn.ModuleList(nn.Linear(width, width) for _ in "qkv")
        self.mix = nn.Linear(width, width)

    def forward(self, x: Tensor, mask: Tensor | None) -> Tensor:
        batch, tokens, width = x.shape
        parts = [part(x).view(batch, tokens, self.heads, width // self.heads).transpose(1, 2) for part in self.parts]
        attended = nn.functional.scaled_dot_product_attention(*parts, mask)
        return self.mix(attended.transpose(1, 2).reshape(batch, tokens, width))


class _Block(nn.Module):
    def __init__(self, width: int, heads: int, norm_first: bool) -> None:
        super().__init__()
        self.norm_first = norm_first
        self.attention = _Attention(width, heads)
        self.hidden = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        if self.norm_first:
            x = x + self.attention(self.norms[0](x), mask)
            return x + self.hidden(self.norms[1](x))
        x = self.norms[0](x + self.attention(x, mask))
        return self.norms[1](x + self.hidden(x))


class TextEncoder(nn.Module):
    """BERT's shape. Token 0 is padding, and is masked."""

    def __init__(self, width: int, layers: int, tokens: int) -> None:
        super().__init__()
        self.words, self.places = nn.Embedding(VOCABULARY, width), nn.Parameter(torch.randn(tokens, width))
        self.norm = nn.LayerNorm(width)
        self.blocks = nn.ModuleList(_Block(width, 12, norm_first=False) for _ in range(layers))

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.norm(self.words(tokens) + self.places)
        mask = (tokens == 0).to(x.dtype)[:, None, None] * -1e4
        for block in self.blocks:
            x = block(x, mask)
        return x


class SpeechEncoder(nn.Module):
    """The shape of Whisper-tiny's encoder: 3,000 frames of 80 bands become 1,500 tokens."""

    def __init__(self, width: int = 384) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.Conv1d(80, width, 3, 1, 1), nn.GELU(), nn.Conv1d(width, width, 3, 2, 1), nn.GELU())
        self.places = nn.Parameter(torch.randn(1500, width))
        self.blocks = nn.Sequential(*(_Block(width, 6, norm_first=True) for _ in range(4)), nn.LayerNorm(width))

    def forward(self, bands: Tensor) -> Tensor:
        return self.blocks(self.stem(bands).transpose(1, 2) + self.places)


class LineReader(nn.Module):
    """A CRNN: convolutions turn a line 32 pixels high into a step for every four columns, which two LSTMs read."""

    def __init__(self, hidden: int = 256, letters: int = 97) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        inputs = 3
        for width, pool in ((64, 2), (128, 2), (256, 0), (256, (2, 1)), (512, 0), (512, (2, 1))):
            layers += [nn.Conv2d(inputs, width, 3, padding=1), nn.BatchNorm2d(width), nn.ReLU()]
            layers += [nn.MaxPool2d(pool)] if pool else []
            inputs = width
        self.features = nn.Sequential(*layers, nn.Conv2d(inputs, inputs, (2, 1)), nn.ReLU())
        self.reader = nn.LSTM(inputs, hidden, num_layers=2, bidirectional=True)
        self.letters = nn.Linear(2 * hidden, letters)

    def forward(self, line: Tensor) -> Tensor:
        steps = self.features(line).flatten(2).permute(2, 0, 1)
        return self.letters(self.reader(steps)[0]).transpose(0, 1)
