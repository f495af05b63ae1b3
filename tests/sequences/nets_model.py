"""Models of sequences, each in another of the ways that users write them."""

import math

import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

STEPS, WORDS, WIDTH, HEADS, CLASSES, SERIES = 12, 40, 40, 2, 3, 5


class Transformer(nn.Module):
    """torch.nn's layers, with causal and padding masks, and time as the first dimension."""

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(WORDS, WIDTH)
        self.encoder = nn.TransformerEncoder(
            nn.TransformerEncoderLayer(WIDTH, HEADS, 24, 0, batch_first=True), 1
        )
        self.decoder = nn.TransformerDecoderLayer(WIDTH, HEADS, 24, 0, "gelu", norm_first=True)
        self.pooling = nn.MultiheadAttention(WIDTH, HEADS)
        self.register_buffer("causal", nn.Transformer.generate_square_subsequent_mask(STEPS))
        self.head = nn.Linear(WIDTH, CLASSES)

    def forward(self, x):
        padding = x == 0
        words = self.embedding(x) * math.sqrt(WIDTH)
        memory = self.encoder(words, self.causal).transpose(0, 1)
        y = self.decoder(
            words.transpose(0, 1), memory, self.causal, memory_key_padding_mask=padding
        )
        return self.head(self.pooling(y[:1], y, y, key_padding_mask=padding)[0].mean(0))


class Gpt(nn.Module):
    """With attention written out, tied embeddings and a loss of its own."""

    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(WORDS, WIDTH)
        self.places = nn.Embedding(STEPS, WIDTH)
        self.norm = nn.RMSNorm(WIDTH)
        self.projection = nn.Linear(WIDTH, 3 * WIDTH)
        self.register_buffer("seen", torch.ones(1, 1, 20, 20).tril())

    def forward(self, x):
        h = self.words(x) + self.places(torch.arange(STEPS))
        q, k, v = (
            part.view(-1, STEPS, HEADS, WIDTH // HEADS).transpose(1, 2)
            for part in self.projection(self.norm(h)).split(WIDTH, dim=2)
        )
        scores = q @ k.transpose(-2, -1) / math.sqrt(k.size(-1))
        weights = scores.masked_fill(self.seen[:, :, :STEPS, :STEPS] == 0, -math.inf).softmax(-1)
        h = h + (weights @ v).transpose(1, 2).flatten(2)
        logits = functional.linear(h, self.words.weight) / WIDTH
        guesses = logits[:, :-1].reshape(-1, WORDS)
        loss = functional.cross_entropy(guesses, x[:, 1:].reshape(-1), ignore_index=0)
        return {"loss": loss, "logits": logits}


class PackedLayers(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(WORDS, WIDTH)
        self.lstm = nn.LSTM(WIDTH, 9, num_layers=2, batch_first=True, bidirectional=True)
        self.gru = nn.GRU(18, 7)
        self.head = nn.Linear(9 + 7 + 7, CLASSES)

    def forward(self, x):
        lengths = (x != 0).sum(1)
        words = pack_padded_sequence(self.embedding(x), lengths.cpu(), True, enforce_sorted=False)
        outputs, (_, cells) = self.lstm(words)
        outputs, last = self.gru(outputs)
        padded, _ = pad_packed_sequence(outputs, batch_first=True)
        return self.head(torch.cat([cells[-2], last[0], padded.sum(1)], dim=1))


class Patches(nn.Module):
    """Each series by itself, as a part of the batch, with batch norm among its layers."""

    def __init__(self):
        super().__init__()
        self.embedding = nn.Linear(4, WIDTH)
        self.convolution = nn.utils.parametrizations.weight_norm(
            nn.Conv1d(WIDTH, WIDTH, 2, dilation=2, bias=False)
        )
        self.norm = nn.BatchNorm1d(WIDTH)
        self.attention = nn.MultiheadAttention(WIDTH, HEADS, batch_first=True)
        self.head = nn.Linear(6 * WIDTH, CLASSES)

    def forward(self, x):
        x = (x - x.mean(1, keepdim=True).detach()) / (x.std(1, keepdim=True) + 1e-3)
        patches = functional.pad(x.transpose(1, 2), (0, 2), "replicate").unfold(2, 4, 2)
        h = self.embedding(patches).flatten(0, 1).transpose(1, 2)
        h = self.norm(h + self.convolution(functional.pad(h, (2, 0))).tanh()).transpose(1, 2)
        h = h + self.attention(h, h, h, need_weights=False)[0]
        return self.head(h.reshape(-1, SERIES, 6 * WIDTH)).mean(1)


NETS = {net.__name__: net for net in (Transformer, Gpt, PackedLayers, Patches)}


def model_creator(config):
    torch.manual_seed(0)
    return NETS[config["net"]]()
