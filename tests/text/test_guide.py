"""The guide in docs/text.md runs as it is written, and Hugging Face's models get their padding."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file
from torch.utils.data import DataLoader

from podring import Estimator

WORDS = ["a", "fine", "film", "dull", "plot", "the"]


def write_bert():
    from transformers import BertConfig, BertModel, BertTokenizer

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    tokenizer = BertTokenizer(vocab={word: number for number, word in enumerate(words)})
    tokenizer.save_pretrained("bert")
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    torch.manual_seed(0)
    # Large weights make the result depend on each token, and so on the mask.
    config = BertConfig(vocab_size=len(words), num_hidden_layers=1, initializer_range=0.5, **sizes)
    BertModel(config).save_pretrained("bert")
    return tokenizer


@torch.no_grad()
def logits_of(model, tokenizer, texts):
    """Of each text alone, with no padding."""
    return torch.cat(
        [model.eval()(**tokenizer(text, return_tensors="pt")).logits for text in texts]
    )


def test_fine_tuning_a_text_classifier(podring, dice, pytestconfig):
    tokenizer = write_bert()
    texts = [" ".join(dice.choice(WORDS, dice.integers(1, 9))) for _ in range(60)]
    labels = [int("fine" in text) for text in texts]
    pd.DataFrame({"text": texts, "label": labels}).to_csv("reviews.csv", index=False)
    guide = (pytestconfig.rootpath / "docs/text.md").read_text()
    made = {}
    for language, text in re.findall(r"```(\w*)\n(.*?)```", guide, re.DOTALL):
        if language == "sh":
            for command in text.replace("\\\n", "").splitlines():
                podring(*shlex.split(command)[1:])
        elif language == "python":
            exec(text, made)
            if "def model_creator" in text:
                Path("model.py").write_text(text)

    expected = logits_of(made["model"], tokenizer, ["a fine film", "dull"])
    np.testing.assert_allclose(made["scores"], expected, atol=1e-4)
    model, test = made["model_creator"]({}), made["test"]
    model.load_state_dict(load_file("runs/reviews/model.safetensors"))
    served = logits_of(model, tokenizer, ["a fine film"])
    np.testing.assert_allclose(made["logits"], served, atol=1e-4)
    expected = logits_of(model, tokenizer, test.text)
    predictions = pd.read_csv("predictions.csv")
    np.testing.assert_allclose(predictions.probability_1, expected.softmax(1)[:, 1], atol=1e-4)
    loss = torch.nn.functional.cross_entropy(expected, torch.tensor(list(test.label)))
    assert json.loads(Path("scores.json").read_text())["loss"] == pytest.approx(loss, rel=1e-4)


@pytest.mark.usefixtures("podring")
def test_a_causal_language_model_takes_a_collators_batches():
    from transformers import (
        DataCollatorForLanguageModeling,
        GPT2Config,
        GPT2LMHeadModel,
    )

    tokenizer = write_bert()
    samples = [tokenizer(" ".join(WORDS[:count])) for count in (1, 2, 6, 3, 4)]
    collate = DataCollatorForLanguageModeling(tokenizer, mlm=False)
    sizes = {"n_embd": 8, "n_layer": 1, "n_head": 2, "bos_token_id": 2, "eos_token_id": 3}
    model = GPT2LMHeadModel(GPT2Config(vocab_size=len(tokenizer), use_cache=False, **sizes)).eval()
    scores = Estimator.from_torch(model=model).evaluate(DataLoader(samples, 2, collate_fn=collate))
    assert scores["val_loss"] == pytest.approx(model(**collate(samples)).loss.item(), rel=1e-5)
