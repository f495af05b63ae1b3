"""Nets as their papers have them, which were written after the stages were tuned."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.sequences.works import HORIZON, SERIES, SMALL_VOCABULARY, TOKENS, WINDOW


class NBeats(nn.Module):
    """Oreshkin et al.'s generic one, on each series by itself."""

    def __init__(self, blocks: int = 6, width: int = 256) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(
            nn.Sequential(
                *(m for n in (WINDOW, *[width] * 3) for m in (nn.Linear(n, width), nn.ReLU())),
                nn.Linear(width, WINDOW + HORIZON),
            )
            for _ in range(blocks)
        )

    def forward(self, past: Tensor) -> Tensor:
        rest = past.transpose(1, 2).reshape(-1, WINDOW)
        future = rest[:, -1:]
        for block in self.blocks:
            backcast, forecast = block(rest).split([WINDOW, HORIZON], dim=1)
            rest, future = rest - backcast, future + forecast
        return future.reshape(-1, SERIES, HORIZON).transpose(1, 2)


class PatchTransformer(nn.Module):
    """After Nie et al.'s PatchTST, with torch.nn's encoder."""

    def __init__(self, width: int = 128, patch: int = 16) -> None:
        super().__init__()
        self.patch = patch
        patches = 2 * WINDOW // patch
        self.embedding = nn.Linear(patch, width)
        self.places = nn.Parameter(0.02 * torch.randn(patches, width))
        layer = nn.TransformerEncoderLayer(width, 8, 2 * width, 0.1, "gelu", batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 3)
        self.head = nn.Linear(patches * width, HORIZON)

    def forward(self, past: Tensor) -> Tensor:
        mean = past.mean(1, keepdim=True)
        deviation = (past.var(1, keepdim=True, unbiased=False) + 1e-5).sqrt()
        x = ((past - mean) / deviation).transpose(1, 2)
        x = functional.pad(x, (0, self.patch // 2), "replicate")
        x = self.embedding(x.unfold(2, self.patch, self.patch // 2)) + self.places
        x = self.head(self.encoder(x.flatten(0, 1)).flatten(1))
        future: Tensor = x.view(-1, SERIES, HORIZON).transpose(1, 2) * deviation + mean
        return future


class GptBlock(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.attend = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.project = nn.Sequential(nn.Linear(width, width), nn.Dropout(0.1))
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, 4 * width),
            nn.GELU("tanh"),
            nn.Linear(4 * width, width),
            nn.Dropout(0.1),
        )

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.attend(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        dropout = 0.1 if self.training else 0
        y = functional.scaled_dot_product_attention(q, k, v, dropout_p=dropout, is_causal=True)
        x = x + self.project(y.transpose(1, 2).flatten(2))
        summed: Tensor = x + self.feed_forward(x)
        return summed


class Gpt(nn.Module):
    """After Radford et al.'s GPT-2, with tied embeddings."""

    def __init__(self, width: int = 128) -> None:
        super().__init__()
        self.words = nn.Embedding(SMALL_VOCABULARY, width)
        nn.init.normal_(self.words.weight, std=0.02)
        self.places = nn.Parameter(0.01 * torch.randn(TOKENS, width))
        self.blocks = nn.Sequential(*(GptBlock(width, 4) for _ in range(4)), nn.LayerNorm(width))

    def forward(self, input_ids: Tensor, labels: Tensor) -> dict[str, Tensor]:
        x = self.blocks(self.words(input_ids) + self.places)
        logits = functional.linear(x, self.words.weight)
        return {"loss": functional.cross_entropy(logits.flatten(0, 1), labels.flatten())}
