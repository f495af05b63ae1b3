"""The nets that the engine was tuned on."""

from typing import Any

from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm

from benchmarks.sequences.works import CLASSES, HORIZON, SERIES, VOCABULARY


class TemporalBlock(nn.Module):
    def __init__(self, before: int, channels: int, dilation: int) -> None:
        super().__init__()
        self.reach = 2 * dilation
        self.convolutions = nn.ModuleList(
            weight_norm(nn.Conv1d(width, channels, 3, padding=self.reach, dilation=dilation))
            for width in (before, channels)
        )
        self.dropout = nn.Dropout(0.1)
        self.shortcut = nn.Conv1d(before, channels, 1) if before != channels else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        y = x
        for convolution in self.convolutions:
            y = self.dropout(convolution(y)[:, :, : -self.reach].relu())
        summed: Tensor = y + self.shortcut(x)
        return summed.relu()


class Tcn(nn.Module):
    """Bai et al.'s, of five blocks, which see the whole window."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.blocks = nn.Sequential(
            *(TemporalBlock(channels if i else SERIES, channels, 2**i) for i in range(5))
        )
        self.head = nn.Linear(channels, HORIZON * SERIES)

    def forward(self, past: Tensor) -> Tensor:
        future: Tensor = self.head(self.blocks(past.transpose(1, 2))[:, :, -1])
        return future.view(-1, HORIZON, SERIES)


class Recurrent(nn.Module):
    def __init__(self, kind: type[nn.GRU | nn.LSTM], width: int) -> None:
        super().__init__()
        self.layers = kind(SERIES, width, num_layers=2, batch_first=True, dropout=0.1)
        self.head = nn.Linear(width, HORIZON * SERIES)

    def forward(self, past: Tensor) -> Tensor:
        future: Tensor = self.head(self.layers(past)[0][:, -1])
        return future.view(-1, HORIZON, SERIES)


def bert() -> nn.Module:
    """Hugging Face's, as it is."""
    from transformers import BertConfig, BertForSequenceClassification

    sizes: dict[str, Any] = {"hidden_size": 256, "intermediate_size": 1024, "num_hidden_layers": 4}
    sizes |= {"num_attention_heads": 4, "vocab_size": VOCABULARY, "num_labels": CLASSES}
    return BertForSequenceClassification(BertConfig(**sizes))  # type: ignore[no-untyped-call]
