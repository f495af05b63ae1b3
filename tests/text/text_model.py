"""Small models of tokens, as `--config net=NAME`, whose results depend on what padding they get."""

import torch
from torch import nn

WORDS, PAD = 30, 1


class Masked(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(WORDS, 6)
        self.head = nn.Linear(6, 3)

    def forward(self, input_ids, attention_mask=None):
        if attention_mask is None:
            attention_mask = torch.ones_like(input_ids)
        total = (self.words(input_ids) * attention_mask[..., None]).sum(1)
        return self.head(total / attention_mask.sum(1, keepdim=True))


class Inverting(Masked):
    """`~mask` runs on integers too, with another result."""

    def forward(self, ids, mask, lengths):
        words = self.words(ids)
        return self.head((words - words * ~mask[..., None]).sum(1) / lengths[:, None])


class Unmasked(Masked):
    def __init__(self):
        super().__init__()
        self.words.padding_idx = PAD

    def forward(self, tokens):
        return self.head((self.words(tokens) * (tokens != PAD)[..., None]).sum(1))


class Tagger(Masked):
    def forward(self, input_ids, attention_mask):
        return self.head(self.words(input_ids) * attention_mask[..., None]).transpose(1, 2)


def model_creator(config):
    return globals()[config.get("net", "Masked")]()


def loss_creator(config):
    if config.get("loss") == "l1":
        return nn.L1Loss()
    return nn.CrossEntropyLoss(ignore_index=config.get("ignore_index", -100))
