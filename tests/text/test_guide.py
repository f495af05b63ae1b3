"""The guide in docs/text.md runs as it is written, and Hugging Face's models get their padding."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file
from torch.utils.data import DataLoader

from examples.playground import WORDS, write_bert, write_reviews
from podring import Estimator
from tests.manual.guide import follow, read


@torch.no_grad()
def logits_of(model, tokenizer, texts):
    """Of each text alone, with no padding."""
    return torch.cat(
        [model.eval()(**tokenizer(text, return_tensors="pt")).logits for text in texts]
    )


def test_fine_tuning_a_text_classifier(podring, dice):
    write_reviews(dice)
    made = follow(read("docs/text.md"), podring)

    tokenizer = made["tokenizer"]
    expected = logits_of(made["model"], tokenizer, ["a fine film", "dull"])
    np.testing.assert_allclose(made["scores"], expected, atol=1e-4)
    model, test = made["model_creator"]({}), made["test"]
    model.load_state_dict(load_file("runs/reviews/model.safetensors"))
    served = logits_of(model, tokenizer, ["a fine film"])
    np.testing.assert_allclose(made["logits"], served, atol=1e-4)
    expected = logits_of(model, tokenizer, test.text)
    predictions = pd.read_csv("sentiment.csv")
    np.testing.assert_allclose(predictions.probability_1, expected.softmax(1)[:, 1], atol=1e-4)
    loss = torch.nn.functional.cross_entropy(expected, torch.tensor(list(test.label)))
    assert json.loads(Path("scores.json").read_text())["loss"] == pytest.approx(loss, rel=1e-4)


@pytest.mark.usefixtures("podring")
def test_a_causal_language_model_takes_a_collators_batches():
    from transformers import (
        AutoTokenizer,
        DataCollatorForLanguageModeling,
        GPT2Config,
        GPT2LMHeadModel,
    )

    write_bert()
    tokenizer = AutoTokenizer.from_pretrained("bert")
    samples = [tokenizer(" ".join(WORDS[:count])) for count in (1, 2, 6, 3, 4)]
    collate = DataCollatorForLanguageModeling(tokenizer, mlm=False)
    sizes = {"n_embd": 8, "n_layer": 1, "n_head": 2, "bos_token_id": 2, "eos_token_id": 3}
    model = GPT2LMHeadModel(GPT2Config(vocab_size=len(tokenizer), use_cache=False, **sizes)).eval()
    scores = Estimator.from_torch(model=model).evaluate(DataLoader(samples, 2, collate_fn=collate))
    assert scores["val_loss"] == pytest.approx(model(**collate(samples)).loss.item(), rel=1e-5)
