"""A small BERT from Hugging Face, as it is. The data has lists of input_ids, and labels."""

from typing import Any

import torch
from transformers import BertConfig, BertForSequenceClassification


def model_creator(config: dict[str, Any]) -> torch.nn.Module:
    width = config.get("hidden_size", 128)
    settings = {
        "vocab_size": config.get("vocab_size", 30522),
        "num_labels": config.get("num_labels", 2),
        "hidden_size": width,
        "intermediate_size": 4 * width,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
    }
    return BertForSequenceClassification(BertConfig(**settings))  # type: ignore[no-untyped-call]


def optimizer_creator(model: torch.nn.Module, config: dict[str, Any]) -> torch.optim.Optimizer:
    return torch.optim.AdamW(model.parameters(), lr=config.get("lr", 3e-4))
